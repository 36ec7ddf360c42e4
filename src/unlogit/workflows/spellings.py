"""Detecting whether a target expects a file's own spellings of its levels, or the normalised ones.

The reader trims spaces, merges letter case and turns "TRUE" into a boolean. A model may have been trained on either
form, and usually scores the other as an unknown level without an error. So both are tried on the same rows. The
file's spelling is used unless the target rejects it, ignores it, or provably reads it as the normalised one.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unlogit.acquisition.initial_design import choose_initial_row
from unlogit.answers.failures import find_error_phrase, is_job_ticket
from unlogit.answers.field_selection import list_possible_answers
from unlogit.answers.transcript import Probe, Transcript, to_reply_list
from unlogit.inputs import containers, domain, frames
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.input import Input, Label
from unlogit.inputs.schema import Schema
from unlogit.observation.quantiser import infer_quantiser
from unlogit.targets.interface import Target
from unlogit.utils.arrays import Codes, Floats
from unlogit.utils.errors import TargetError, UnlogitError, shorten_repr

# The maximum number of changed spellings probed per input. Equal answers prove nothing about the unprobed ones.
_MAX_SPELLINGS = 8
# Coarse answers show a difference only near a threshold. These corners and bisection steps locate one.
_CORNER_PAIRS, _BISECTION_STEPS = 4, 10
_MAX_PROBES = 500

# The answers to the probe rows with one value of an input, or None if the target rejects that value.
type _Signature = tuple[str, ...] | None


@dataclass(frozen=True)
class Resolution:
    schema: Schema
    probes: Sequence[Probe] = ()
    notes: tuple[str, ...] = ()


class _ProbingStoppedError(Exception):
    """The probe budget is exhausted, or the replies contain no answer."""


def resolve_spellings(
    target: Target, schema: Schema, budget: int | None, log_path: Path | None = None, resume: bool = False
) -> Resolution:
    """Return the schema in the spellings to use. It uses at most half of `budget`, and logs to `log_path`."""
    if not schema.spellings:
        return Resolution(schema)
    from unlogit.serialization.query_log import append_lines, format_probe, read_probes, replace_lines

    recorded = read_probes(log_path) if log_path and resume else []
    recorded = recorded if any(not probe.refused for probe in recorded) else []  # the target was failing
    if log_path is not None:
        replace_lines(log_path, map(format_probe, recorded))

    def log_probe(probe: Probe) -> None:
        if log_path is not None:
            append_lines(log_path, [format_probe(probe)])

    prober = _Prober(target, schema, recorded, _MAX_PROBES if budget is None else budget // 2, log_probe)
    # Where probing stops early, a boolean stays one and a text is sent as written.
    chosen = {name: dict(spellings) for name, spellings in schema.spellings.items() if schema[name].kind != "boolean"}
    try:
        with suppress(_ProbingStoppedError):
            prober.find_accepted_convention()
            for name in schema.spellings:
                chosen[name] = prober.choose_spellings(name)
    except UnlogitError as error:
        error.transcript = Transcript(probes=list(prober.probes.values()))
        raise
    chosen = {name: spellings for name, spellings in chosen.items() if spellings}
    notes = tuple(
        f"The levels of {shorten_repr(name)} were sent as the file spells them: {shorten_repr(list(spellings))}."
        for name, spellings in chosen.items()
    )
    return Resolution(_apply_spellings(schema, chosen), list(prober.probes.values()), notes)


def adopt_spellings(schema: Schema, model_schema: Schema) -> Schema:
    """Return the schema in the file's spellings for those inputs in which a stored model has them."""
    chosen = {}
    for name in schema.spellings.keys() & model_schema.input_indices.keys():
        known = {text: level for text, level in schema.spellings[name].items() if text in model_schema[name].levels}
        if any(text != level for text, level in known.items()):
            chosen[name] = known
    undecided = {name: spellings for name, spellings in schema.spellings.items() if name not in chosen}
    return replace(_apply_spellings(schema, chosen), spellings=undecided) if chosen else schema


def _apply_spellings(schema: Schema, chosen: Mapping[str, Mapping[Any, Label]]) -> Schema:
    """Return the schema with these spellings as the levels, in the order of the levels that they were read as."""
    inputs, examples, template = list(schema.inputs), schema.dense_examples.copy(), schema.template
    for name, spellings in chosen.items():
        item, index = schema[name], schema.input_indices[name]
        groups = [[text for text in spellings if spellings[text] == level] or [level] for level in _list_levels(item)]
        levels = tuple(dict.fromkeys(text for group in groups for text in group))
        inputs[index] = Input(name, "categorical", levels=levels, missing=item.missing)
        codes = np.array([*(levels.index(group[0]) for group in groups), np.nan])
        examples[:, index] = codes[np.nan_to_num(examples[:, index] - item.low, nan=-1).astype(int)]
        if item.kind == "boolean" and frames.is_frame(template):
            template = template.astype({name: "str"})
    constraints = [item for item in schema.constraints if not chosen.keys() & item.weights.keys()]
    examples = examples if len(examples) else schema.examples
    return replace(schema, inputs=inputs, constraints=constraints, examples=examples, template=template, spellings={})


def _list_levels(item: Input) -> list[Any]:
    return [item.decode_value(code) for code in range(int(item.low), int(item.high) + 1)]


class _Prober:
    """Rows are codes of the normalised schema. `_verbatim_inputs` are sent in the file's spelling."""

    def __init__(
        self, target: Target, schema: Schema, recorded: list[Probe], budget: int, listener: Callable[[Probe], None]
    ) -> None:
        self.probes = {json.dumps(probe.record): probe for probe in recorded}
        self._target, self._schema, self._budget, self._listener = target, schema, budget, listener
        self._base_row = choose_initial_row(schema, np.random.default_rng(0))
        self._verbatim_inputs: set[str] = set()
        self._answer_values: list[float] = []

    def find_accepted_convention(self) -> None:
        names = set(self._schema.spellings)
        booleans = {name for name in names if self._schema[name].kind == "boolean"}
        for convention in (set[str](), names - booleans, names, booleans):
            self._verbatim_inputs = convention
            if self._query_answer(self._base_row) is not None:
                return
        raise _ProbingStoppedError

    def choose_spellings(self, name: str) -> dict[str, Label]:
        """Return the file's spellings that are to be levels, or none if the normalised levels are."""
        chosen = self._compare_spellings(name, self._base_row[None])
        if chosen is None:
            chosen = self._compare_spellings(name, self._find_threshold_rows())
        if chosen is None:
            chosen = {} if self._schema[name].kind == "boolean" else dict(self._schema.spellings[name])
        self._verbatim_inputs = self._verbatim_inputs | {name} if chosen else self._verbatim_inputs - {name}
        return chosen

    def _compare_spellings(self, name: str, rows: Codes) -> dict[str, Label] | None:
        """As `choose_spellings`, or None if the answers to `rows` are too coarse to decide."""
        item, spellings = self._schema[name], self._schema.spellings[name]
        changed = [text for text, level in spellings.items() if text != level]
        sample, is_complete = changed[:_MAX_SPELLINGS], len(changed) <= _MAX_SPELLINGS
        changed_levels = [spellings[text] for text in sample]
        levels = dict.fromkeys([*_list_levels(item)[:2], *changed_levels])
        normalised = {level: self._query_signature(rows, name, level) for level in levels}
        is_accepted = None not in normalised.values()
        has_variation = len(set(normalised.values())) > 1
        if item.kind == "boolean" and is_accepted and has_variation:
            return {}
        texts = [text for text, level in spellings.items() if text in sample or (text == level and level in levels)]
        verbatim = {text: self._query_signature(rows, name, text) for text in texts}
        accepted = {text: level for text, level in spellings.items() if verbatim.get(text, ()) is not None}
        if not accepted.keys() & sample:
            return {}
        if not is_accepted:
            return accepted
        is_precise = (
            bool(self._answer_values)
            and not infer_quantiser(np.array(self._answer_values), has_surplus_answers=False).is_coarse
        )
        has_changed_level_variation = len({normalised[level] for level in changed_levels}) > 1
        is_ignored = len(set(verbatim.values())) == 1
        if is_ignored and has_variation and (is_precise or has_changed_level_variation):
            return {}
        if any(signature not in (None, normalised[spellings[text]]) for text, signature in verbatim.items()):
            return accepted
        is_renaming = len(set(spellings.values())) == len(spellings)
        if is_precise or (has_changed_level_variation and is_renaming):
            return {} if is_complete else accepted
        return None

    def _find_threshold_rows(self) -> Codes:
        """Return two nearby rows with different answers, or the base row and some corners if none are found."""
        schema = self._schema
        corners = domain.sample_corners(schema, _CORNER_PAIRS, np.random.default_rng(0))
        corners = np.stack([corners, schema.low + schema.high - corners], axis=1).reshape(-1, len(schema))
        is_numeric = ~schema.categorical & (schema.continuous | (schema.high - schema.low > 1))
        is_varied = (is_numeric if is_numeric.any() else True) & ~np.isnan(corners)
        corners = domain.repair_rows(schema, np.where(is_varied, corners, self._base_row))
        near, near_answer = self._base_row, self._query_answer(self._base_row)
        far = next((row for row in corners if self._query_answer(row) not in (None, near_answer)), None)
        if far is None:
            return np.vstack([near, corners[:_CORNER_PAIRS]])
        for _ in range(_BISECTION_STEPS):
            middle = domain.repair_rows(schema, np.reshape((near + far) / 2, (1, -1)))[0]
            near, far = (middle, far) if self._query_answer(middle) == near_answer else (near, middle)
        return np.vstack([near, far])

    def _query_signature(self, rows: Codes, name: str, value: Label) -> _Signature:
        answers = [self._query_answer(rows[index], {name: value}) for index in range(len(rows))]
        return tuple(answer or "" for answer in answers) if any(answers) else None

    def _query_answer(self, row: Floats, changes: Mapping[str, Label] | None = None) -> str | None:
        """Return the row's answer in a form that can be compared, or None if it is rejected."""
        (record,) = containers.convert_to_records(self._schema, row[None])
        for name in self._verbatim_inputs:
            spellings = self._schema.spellings[name]
            record[name] = next((text for text in spellings if spellings[text] == record[name]), record[name])
        record |= changes or {}
        if (key := json.dumps(record)) not in self.probes:
            if len(self.probes) >= self._budget:
                raise _ProbingStoppedError
            self.probes[key] = self._send_record(record)
            self._listener(self.probes[key])
        probe, path = self.probes[key], self._target.answer_path
        if probe.refused:
            return None
        if path is None and (is_job_ticket(probe.reply) or find_error_phrase(probe.reply)):
            raise _ProbingStoppedError
        answers = [value for field, value in list_possible_answers(probe.reply, path) if field.name not in record]
        groups = (value.values() if isinstance(value, dict) else np.ravel(value).tolist() for value in answers)
        numbers = [number for group in groups for number in group if isinstance(number, float)]
        if not answers or not np.isfinite(numbers).all():
            return None
        self._answer_values += numbers
        return repr(answers)

    def _send_record(self, record: dict[str, Any]) -> Probe:
        # A text input lists both spellings, so that a server's request format is negotiated only once.
        levels = {
            name: {**spellings, **{level: level for level in self._schema[name].levels}}
            for name, spellings in self._schema.spellings.items()
            if isinstance(record[name], str)
        }
        schema = _apply_spellings(replace(self._schema, examples=None), levels)
        codes = containers.convert_to_codes(replace(schema, container="records"), record)
        try:
            (replies,) = self._target.query_batch(schema, DenseBatch(codes))
        except TargetError as error:
            if error.row is None:  # an outage or a denial, not a rejection of this row
                raise
            return Probe(record, str(error).splitlines()[0], refused=True)
        return Probe(record, to_reply_list(replies.values)[0], replies.refused)
