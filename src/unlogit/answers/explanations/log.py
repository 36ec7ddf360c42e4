"""The explanations in a transcript, by field. They are read from the raw replies, which the query log stores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from unlogit.answers import field_names
from unlogit.answers.answers import Answers
from unlogit.answers.explanations.input_names import WILDCARD
from unlogit.answers.explanations.kinds import ExplanationKind, ExplanationOption, split_tokens
from unlogit.answers.explanations.scanner import Entry, FieldKey, Path, ReplyScanner, format_path, may_be_probabilities
from unlogit.answers.text import extract_slots, parse_number
from unlogit.answers.transcript import Exchange
from unlogit.inputs.input import Input, Label
from unlogit.inputs.schema import Schema
from unlogit.utils.arrays import Floats, Ints

_KIND_ORDER = ("contributions", "gradient", "counterfactual", "reasons", None)
_ECHO_WORDS = frozenset(("input", "inputs", "request", "echo"))
# Texts that name no input need this many distinct values to say more than a decision does: if they are named as
# reasons, and if they are not.
_MIN_NAMED_CODE_COUNT, _MIN_UNNAMED_CODE_COUNT = 3, 8
# An unnamed field must cover half of the inputs, or this many.
_SUFFICIENT_INPUT_COUNT = 4
# A sentence may give the answer with an interval.
_MAX_ANSWER_NUMBER_COUNT = 3
# A value repeats an input if it is within this fraction of it: a few float32 roundoffs.
_ECHO_TOLERANCE = 1e-6


@dataclass(eq=False)
class ExplanationField:
    """One field's entries in each reply that has any."""

    key: FieldKey
    # None if neither the field's name nor the option says what it holds.
    kind: ExplanationKind | None
    schema: Schema
    answer_indices: list[int] = field(default_factory=list)
    entries: list[list[Entry]] = field(default_factory=list)
    # NaN where a reply has no base value.
    base_values: list[float] = field(default_factory=list)
    # Whether every value so far repeats the queried row, or the answer.
    is_echo: bool = True
    # Whether the field has been found to say more than the answer does.
    is_informative: bool = False
    _values: list[Floats] = field(default_factory=list)

    @property
    def path(self) -> str:
        return format_path(self.key.template)

    @property
    def container(self) -> Path:
        """The path up to the first wildcard, which the columns of one list of records share."""
        template = self.key.template
        return template[: template.index(WILDCARD)] if WILDCARD in template else template

    @property
    def is_attributed(self) -> bool:
        """Whether any entry belongs to a known input."""
        return any(entry.input_index is not None for entries in self.entries for entry in entries)

    def get_values(self) -> Floats:
        """Return shape (replies, inputs), NaN for an absent input. A counterfactual's levels are codes.

        Otherwise the entries of one input, such as its one-hot columns, are added.
        """
        for entries in self.entries[len(self._values) :]:
            values = np.full(len(self.schema), np.nan)
            for input_index, value, _ in entries:
                if input_index is not None and self.kind == "counterfactual":
                    values[input_index] = _encode_value(self.schema.inputs[input_index], value)
                elif input_index is not None:
                    values[input_index] = _to_float(value) + (0 if math.isnan(known := values[input_index]) else known)
            self._values.append(values)
        return np.array(self._values).reshape(-1, len(self.schema))

    def list_numbers(self) -> list[list[float]]:
        """Return each reply's numbers as they were printed, whether or not they belong to a known input."""
        return [[_to_float(entry.value) for entry in entries] for entries in self.entries]

    def list_rankings(self) -> list[tuple[int | None, ...]]:
        """Return the input of each reason, the strongest first. None stands for a code that names no input."""
        return [tuple(entry.input_index for entry in entries) for entries in self.entries]

    def get_answer_indices(self) -> Ints:
        return np.array(self.answer_indices, dtype=int)


class ExplanationLog:
    """Scans a growing list of exchanges. Each reply is scanned once, unless the exchanges are reordered."""

    def __init__(self, schema: Schema, option: ExplanationOption) -> None:
        self.option, self._schema, self._scanner = option, schema, ReplyScanner(schema, option)
        self._exchanges: list[Exchange] = []
        self._fields: dict[FieldKey, ExplanationField] = {}
        self._reply_count = 0

    def list_fields(self, exchanges: Sequence[Exchange], answers: Answers) -> list[ExplanationField]:
        """Return the fields that may be explanations, the most revealing kind first. `answers` are the exchanges'."""
        if list(exchanges[: len(self._exchanges)]) != self._exchanges:
            self._exchanges, self._fields, self._reply_count = [], {}, 0
        for exchange in exchanges[len(self._exchanges) :]:
            if not isinstance(exchange.replies, np.ndarray):
                self._scan_exchange(exchange, answers)
            self._exchanges.append(exchange)
            self._reply_count += len(exchange)
        fields = [item for item in self._fields.values() if self._is_explanation(item)]
        return sorted(fields, key=_rank_field)

    def _scan_exchange(self, exchange: Exchange, answers: Answers) -> None:
        for row_index, reply in enumerate(exchange.replies):
            if isinstance(reply, int | float) or (isinstance(reply, str) and reply in answers.layout.classes):
                continue  # a bare answer
            scanned, answer_index = self._scanner.scan_reply(reply), self._reply_count + row_index
            for key, entries in scanned.entries.items():
                if key not in self._fields:
                    self._fields[key] = ExplanationField(key, self._infer_kind(key), self._schema)
                item = self._fields[key]
                if item.is_echo and not _repeats_answer(entries, answers, answer_index):
                    item.is_echo = self._repeats_row(item, entries, exchange, row_index)
                if item.is_echo and item.entries:  # one echo is kept, to compare the next with
                    continue
                item.answer_indices.append(answer_index)
                item.entries.append(entries)
                item.base_values.append(_to_float(scanned.base_values[-1].value) if scanned.base_values else math.nan)

    def _infer_kind(self, key: FieldKey) -> ExplanationKind | None:
        hint, option = self._scanner.find_hint(key.template), self.option
        if option.kind and option.path is None and (hint is None or hint.kind is None):
            return option.kind if key.is_text == (option.kind == "reasons") else None
        if hint is None:
            return None
        if key.is_text:
            return "reasons"
        return "contributions" if hint.kind in (None, "reasons") else hint.kind

    def _repeats_row(self, item: ExplanationField, entries: list[Entry], exchange: Exchange, row_index: int) -> bool:
        if self._schema.container == "text" or entries[0].input_index is None or (item.key.is_text and item.kind):
            return False
        row = exchange.batch.take_rows(np.array([row_index])).to_codes()[0]
        if item.key.is_text:  # a sentence that always names the same inputs, with their values and the answer
            numbers = [parse_number(text) for text in extract_slots(str(entries[0].value)).values()]
            new_numbers = [number for number in numbers if number and not np.isclose(row, number, rtol=0.01).any()]
            is_same_order = [entry.input_index for entry in entries] == [
                entry.input_index for entry in [*item.entries, entries][0]
            ]
            return is_same_order and len(new_numbers) <= _MAX_ANSWER_NUMBER_COUNT
        return all(
            input_index is not None and _is_echoed(self._schema.inputs[input_index], value, float(row[input_index]))
            for input_index, value, _ in entries
        )

    def _is_explanation(self, item: ExplanationField) -> bool:
        if item.is_informative or item.is_echo:
            return item.is_informative
        hint = self._scanner.find_hint(item.key.template)
        names = [step for step in item.key.template if isinstance(step, str) and step != WILDCARD]
        if hint is None and any(not _ECHO_WORDS.isdisjoint(split_tokens(name)) for name in names):
            return False
        input_count = len({entry.input_index for entries in item.entries for entry in entries} - {None})
        distinct_count = len({tuple(entry[:2] for entry in entries) for entries in item.entries})
        is_named, max_length = hint is not None and hint.is_conclusive, max(map(len, item.entries))
        has_enough_inputs = input_count >= max(2, min(len(self._schema) / 2, _SUFFICIENT_INPUT_COUNT))
        is_plain_name = not names or field_names.rank_field(names[-1:]) != field_names.Rank.ANSWER
        if not item.key.is_text:
            numbers = item.list_numbers()
            is_distribution = all(map(may_be_probabilities, item.entries))
            is_list = not input_count and max_length > 1 and (is_named or is_plain_name)
            is_large = has_enough_inputs or is_list or (hint is not None and input_count >= 2 - is_named)
            is_numeric = item.kind == "counterfactual" or any(map(math.isfinite, numbers[0]))
            # Constant numbers under a name that indicates an explanation may be the weights themselves.
            suggests_explanation = hint is not None or (
                not is_distribution and (distinct_count > 1 or len(numbers) == 1)
            )
            is_explanation = is_large and is_numeric and suggests_explanation
        elif input_count:
            is_explanation = (hint is not None or has_enough_inputs) and (distinct_count > 1 or len(item.entries) == 1)
        else:
            min_count = _MIN_NAMED_CODE_COUNT if is_named else _MIN_UNNAMED_CODE_COUNT
            has_missing_entries = len(item.entries) < self._reply_count
            is_explanation = (is_named or is_plain_name) and distinct_count + has_missing_entries >= min_count
        item.is_informative = is_explanation and len(item.entries) > 1  # one reply does not show whether it varies
        return is_explanation


def _rank_field(item: ExplanationField) -> tuple[int, bool, int]:
    """Of one value for each class, the last comes first, since the base value that is kept is the last too."""
    class_index = next((step for step in reversed(item.key.template) if isinstance(step, int)), 0)
    return _KIND_ORDER.index(item.kind), not item.is_attributed, -class_index * (item.kind == "contributions")


def _to_float(value: Label) -> float:
    number = parse_number(value) if isinstance(value, str) else value
    return float(number) if isinstance(number, int | float) and abs(number) < 1e100 else math.nan


def _encode_value(item: Input, value: Label) -> float:
    if item.kind != "categorical":
        return _to_float(value)
    return next((float(code) for code, level in enumerate(item.levels) if str(level) == str(value)), math.nan)


def _is_echoed(item: Input, value: Label, code: float) -> bool:
    """Whether `value` is the input's own value, as given or rounded."""
    number = _encode_value(item, value)
    is_rounded = item.kind == "continuous" and any(number == round(code, digits) != 0 for digits in range(2, 7))
    return math.isnan(code) or is_rounded or math.isclose(number, code, rel_tol=_ECHO_TOLERANCE)


def _repeats_answer(entries: list[Entry], answers: Answers, answer_index: int) -> bool:
    known = {*answers.values[answer_index].tolist(), *answers.layout.classes}
    return all(entry.value in known for entry in entries)
