"""Finding a side's model, so that a difference can be explained by term. A model must fit all of the side's answers."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.answers.transcript import Transcript
from unlogit.inputs.batch import Batch
from unlogit.inputs.schema import Schema
from unlogit.models.terms import Terms
from unlogit.observation.options import Options
from unlogit.results.result import Result, Settings
from unlogit.results.row_differences import AnswerPart
from unlogit.serialization import run_directory
from unlogit.utils.arrays import Mask
from unlogit.utils.errors import InputError, UnlogitError
from unlogit.verification.verdict import refute_result
from unlogit.workflows.comparison.answer_scale import infer_scale
from unlogit.workflows.comparison.live_side import LiveSide, gather_answered_rows
from unlogit.workflows.comparison.rebinding import rebind_model
from unlogit.workflows.comparison.scored_rows import ScoredRows
from unlogit.workflows.comparison.sides import Records, Side
from unlogit.workflows.comparison.tolerance import choose_tolerance
from unlogit.workflows.fit import fit_log
from unlogit.workflows.recover import run_with_log

# A new attempt starts with up to this many rows that contradict the last model, and there are this many attempts.
_MAX_CONTRADICTING_ROW_COUNT, _MAX_DISCOVERY_COUNT = 12, 3
# A scored table is fitted on about this many cells.
_MAX_FITTED_CELL_COUNT = 300_000

# Marks the rows that a model need not fit.
type RowFilter = Callable[[Batch], Mask]


class Hint(NamedTuple):
    """The other side's terms, which are tried before any are discovered, and what the answers so far establish."""

    terms: Terms
    family: str | None = None
    answer_kind: str | None = None


class _Contradiction(NamedTuple):
    rows: Batch
    answers: Answers


def recover_live_side(
    side: LiveSide, schema: Schema, settings: Settings, hint: Hint | None, is_exempt: RowFilter
) -> None:
    """Set the side's `result` and `model`. Each attempt replays the earlier ones, and `settings.budget` counts all."""
    contradiction = None
    for attempt_hint in [hint] * (hint is not None) + [None] * _MAX_DISCOVERY_COUNT:
        result = _run_attempt(side, schema, settings, attempt_hint, contradiction and contradiction.rows)
        _adopt_result(side, schema, result)
        contradiction = _find_contradiction(side, is_exempt)
        if contradiction is not None:
            side.result = refute_result(result, *contradiction)
        is_final = side.is_exact if attempt_hint else contradiction is None
        if is_final or (settings.budget is not None and result.queries >= settings.budget):
            break
    assert side.result is not None
    if side.directory is not None:
        run_directory.write_result(side.directory, side.result)
    if exchanges := result.transcript.answered:
        side.records.append(
            Records.from_answers(gather_answered_rows(result.transcript), result.parse_answers(exchanges))
        )


def fit_table_side(side: Side, schema: Schema, tolerance: float, hint: Hint | None) -> None:
    """Set the side's `result` and `model` if a fit of its rows is checked."""
    records = side.records[0]
    indices = np.flatnonzero(records.answer_indices >= 0)
    indices = indices[:: len(indices) * len(schema) // _MAX_FITTED_CELL_COUNT + 1]
    fitted_schema = replace(schema, examples=records.rows.take_rows(indices).to_codes())
    replies = records.answers.take_rows(records.answer_indices[indices]).to_plain_values()
    for attempt_hint in filter(None, [hint, Hint(Terms.from_schema(schema))]):
        terms, family, answer_kind = attempt_hint
        with suppress(InputError):  # the table is too wide to fit
            result = fit_log(fitted_schema, replies, tolerance, family=family, answer_kind=answer_kind, terms=terms)[0]
            _adopt_result(side, schema, result)
            if (
                side.is_verified
                and result.noise is None
                and _find_contradiction(side, lambda rows: np.zeros(len(rows), dtype=bool)) is None
            ):
                return
    side.result = side.model = None


def refute_contradicted_side(side: Side, is_exempt: RowFilter) -> None:
    """Make the side's result a mismatch if answers since its recovery contradict it."""
    if side.result is not None and (contradiction := _find_contradiction(side, is_exempt)):
        side.result = refute_result(side.result, *contradiction)
        if isinstance(side, LiveSide) and side.directory is not None:
            run_directory.write_result(side.directory, side.result)


def _adopt_result(side: Side, schema: Schema, result: Result) -> None:
    side.result, side.model = result, rebind_model(result.model, schema, side.name)


def _run_attempt(
    side: LiveSide, schema: Schema, settings: Settings, hint: Hint | None, initial_rows: Batch | None
) -> Result:
    terms, family, answer_kind = hint or (None, None, None)
    directory, recorded = side.directory, Transcript(list(side.recovery_transcript.exchanges))
    if directory is not None:
        directory.mkdir(exist_ok=True)
        (directory / run_directory.RESULT_FILE).unlink(missing_ok=True)  # or resuming would keep a refuted result
    options = Options(settings.tolerance, family, answer_kind)
    try:
        result = run_with_log(
            side.target, schema, terms, options, settings, directory, True, side.progress, recorded, initial_rows
        )
    except UnlogitError as error:
        side.recovery_transcript = error.transcript or side.recovery_transcript
        raise
    side.recovery_transcript = result.transcript
    return result


def _find_contradiction(side: Side, is_exempt: RowFilter) -> _Contradiction | None:
    """Return some of the side's recorded rows that its checked model answers wrongly, of both large and small error."""
    if side.result is None or not side.is_verified or side.result.noise is not None:
        return None
    for records in side.records:
        row_indices = np.flatnonzero(records.answer_indices >= 0)
        observed = AnswerPart(row_indices, records.answers.take_rows(records.answer_indices[row_indices]))
        scored = ScoredRows(records.rows, ([observed], [side.predict_rows(records.rows)]))
        measurement = scored.measure_gaps(infer_scale(scored.list_answers(0), scored.list_answers(1), None))
        indices = measurement.find_differing_rows(choose_tolerance([measurement], (True, True)).value)
        indices = indices[np.isfinite(measurement.gaps[indices])]
        if len(indices := indices[~is_exempt(records.rows.take_rows(indices))]):
            indices = indices[:: len(indices) // _MAX_CONTRADICTING_ROW_COUNT + 1]
            return _Contradiction(
                records.rows.take_rows(indices), records.answers.take_rows(records.answer_indices[indices])
            )
    return None
