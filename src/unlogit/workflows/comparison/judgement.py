"""The only place where a comparison gets its verdict and its `Comparison`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unlogit.answers.answers import Layout
from unlogit.inputs.batch import Batch, concatenate_batches
from unlogit.inputs.schema import Schema
from unlogit.results.answer_format import AnswerFormat, format_decimal
from unlogit.results.comparison import Comparison, DecisionChanges
from unlogit.results.result import Settings
from unlogit.results.result_wording import describe_copy_quality, describe_score
from unlogit.results.row_differences import RowDifferences
from unlogit.utils.arrays import Floats, Ints
from unlogit.utils.display import format_count, format_name_list
from unlogit.utils.errors import InputError
from unlogit.workflows.comparison.answer_scale import apply_threshold
from unlogit.workflows.comparison.comparator import MAX_COUNTEREXAMPLES, Comparator
from unlogit.workflows.comparison.condition import find_condition
from unlogit.workflows.comparison.evidence import collect_evidence
from unlogit.workflows.comparison.explanation import Explanation, explain_sides
from unlogit.workflows.comparison.given_rows import GivenRows
from unlogit.workflows.comparison.printed_precision import PrintedPrecision, review_printed_precision
from unlogit.workflows.comparison.scored_rows import RowGaps
from unlogit.workflows.comparison.scoring import Assessment
from unlogit.workflows.comparison.sides import Side
from unlogit.workflows.comparison.term_coverage_rows import list_breakpoints
from unlogit.workflows.comparison.tolerance import describe_rounding

# A condition names the differing inputs if at most this many agreeing rows meet it for each differing one.
_MAX_CONDITION_ERROR_RATIO = 0.1
# An uncertainty below this fraction of the default tolerance is floating-point error.
_NEGLIGIBLE_UNCERTAINTY_FRACTION = 1e-3


class _Counterexamples(NamedTuple):
    rows: Batch
    answers_a: list[Any]
    answers_b: list[Any]


def build_comparison(comparator: Comparator, given: GivenRows, settings: Settings) -> Comparison:
    scorer, assessment = comparator.scorer, comparator.scorer.assess_rows()
    sides, schema, measurements = scorer.sides, scorer.schema, assessment.measurements
    _require_threshold(assessment)
    notes, given_gaps = list(comparator.notes), measurements[0]
    changes = _find_decision_changes(assessment, scorer.threshold, notes)
    differing = assessment.find_differing_rows()
    if (
        changes is not None and scorer.requested_tolerance is None
    ):  # the tolerance for rounding does not cover a changed decision
        is_changed = (np.nan_to_num(changes) != 0) & (given_gaps.excess_gaps > assessment.default_tolerance.base)
        indices = np.union1d(differing[0], np.flatnonzero(is_changed))
        differing[0] = indices[np.argsort(-given_gaps.gaps[indices], kind="stable")]
    precision = review_printed_precision(sides, assessment, differing, comparator.negligible_edges)
    differing = precision.differing_indices
    obstacle, tolerance = _find_obstacle(comparator, assessment, differing), assessment.tolerance
    has_difference = any(map(len, differing))
    if not has_difference and (uncertainty := _measure_uncertainty(assessment)):
        notes.append(
            f"A saved copy is too imprecise to rule out a difference below {format_decimal(tolerance + uncertainty)}."
        )
        if scorer.requested_tolerance is None:
            tolerance += uncertainty
        else:
            obstacle = obstacle or "a saved copy is not precise enough to confirm that tolerance"
    same = None if obstacle else not has_difference
    explanation = Explanation()
    if not comparator.is_rows_only and all(side.is_verified for side in sides):
        rows = np.empty((0, 0)) if schema.container == "text" else comparator.candidate_rows
        explanation = explain_sides(sides[0], sides[1], schema, rows, assessment.scale, assessment.tolerance)
    terms = () if same else explanation.differences
    documented_terms = [term for side in sides if side.model and side.is_documented for term in side.model.terms]
    edges = list_breakpoints(documented_terms, schema)
    condition = find_condition(schema, given.rows, differing[0], given_gaps.is_covered, edges)
    input_names = {name for term in terms for name in term.inputs}
    if (
        condition
        and not explanation.coefficients
        and condition.other_count <= _MAX_CONDITION_ERROR_RATIO * condition.differing_count
    ):
        input_names = set(condition.inputs)
    evidence, untested = collect_evidence(sides, schema, measurements, differing)
    counterexamples = _collect_counterexamples(measurements, differing)
    return Comparison(
        same,
        tuple(sorted(input_names, key=lambda name: (schema.input_indices.get(name, len(schema)), name))),
        terms,
        schema,
        *counterexamples,
        _find_largest_gap(measurements, precision),
        tolerance,
        len(given.rows),
        int(given_gaps.is_covered.sum()),
        sum(int(item.is_covered.sum()) for item in measurements[1:]),
        RowDifferences(
            given.rows,
            given_gaps.scored.parts,
            differing[0],
            given_gaps.gaps[differing[0]],
            given.ids,
            given.frame_index,
        ),
        evidence,
        condition,
        None if changes is None else _count_decision_changes(changes, scorer.threshold or 0.0),
        not comparator.covers_domain,
        assessment.scale.compares_decisions,
        obstacle,
        (*precision.remarks, *_list_remarks(comparator, assessment, same, untested)),
        explanation.coefficients,
        untested,
        (*notes, *explanation.notes, *_list_notes(comparator, assessment, untested, bool(terms))),
        scorer.query_count,
        (sides[0].result, sides[1].result),
        settings,
        (_find_answer_format(sides, assessment, 0), _find_answer_format(sides, assessment, 1)),
    )


def _find_answer_format(sides: Sequence[Side], assessment: Assessment, side_index: int) -> AnswerFormat:
    answers = (item for gaps in assessment.measurements for item in gaps.scored.list_answers(side_index))
    layout, model = next((item.layout for item in answers), Layout()), sides[side_index].model
    return AnswerFormat(layout, layout.percent or (model is not None and model.unit == 100))


def _require_threshold(assessment: Assessment) -> None:
    scale, given = assessment.scale, assessment.measurements
    has_numbers = any(not side.has_labels for side in scale.sides)
    if (
        scale.compares_decisions
        and has_numbers
        and math.isnan(scale.threshold)
        and not any(item.is_covered.any() for item in given)
    ):
        raise InputError(
            "threshold is required when one model gives labels and the other scores. Pass the score at which the "
            "label changes as threshold (--threshold)."
        )


def _find_obstacle(comparator: Comparator, assessment: Assessment, differing: list[Ints]) -> str:
    """Return why neither verdict is established, as a clause, or ""."""
    scorer, measurements = comparator.scorer, assessment.measurements
    if any(map(len, differing)):
        for letter, choice in comparator.link_choices.items():
            if family := choice.agreeing_family:
                return (
                    f"the models agree if model {letter.upper()}'s link is {family}. "
                    f"If its documentation says so, pass --link {family}"
                )
        largest_excess = max(item.excess_gaps.max(initial=-np.inf) for item in measurements)
        if comparator.noise_bound and largest_excess <= assessment.tolerance + comparator.noise_bound:
            return "that may be noise: one model's answers vary as much when the same row is sent again"
        return ""
    if scorer.outside_row_count:
        return f"the schema does not allow {format_count(scorer.outside_row_count, 'supplied row')} to be sent"
    if not measurements[0].is_covered.all():
        if any(side.kind != "live" and not side.is_predictable for side in scorer.sides):
            return "one model has no recorded answer for the other rows"
        return "the query budget did not cover the other rows. Raise --budget"
    if _are_answers_constant(measurements):
        return "every answer was the same, so the inputs may not reach the models"
    if not comparator.covers_domain:
        return ""
    for letter, side in zip("ab", scorer.sides, strict=True):
        if not side.is_exact:
            return f"unlogit could not copy model {letter.upper()} exactly, so they may differ on other rows"
    limit = assessment.default_tolerance.base
    if comparator.model_gap > (
        limit
        if scorer.requested_tolerance is None
        else max(assessment.tolerance, limit * _NEGLIGIBLE_UNCERTAINTY_FRACTION)
    ):
        return "unlogit's copies of them differ on some rows, and no real answer confirmed that"
    return ""


def _are_answers_constant(measurements: list[RowGaps]) -> bool:
    values = [np.nan_to_num(item.a.values[item.is_paired]) for item in measurements if item.is_paired.any()]
    return not values or (sum(map(len, values)) > 1 and all((item == values[0][0]).all() for item in values))


def _measure_uncertainty(assessment: Assessment) -> float:
    """Return how far predicted answers may be from the real ones, or 0 if that is negligible."""
    if assessment.scale.compares_decisions:
        return 0.0
    uncertainty = max(
        float((item.a.allowances + item.b.allowances)[item.is_paired].max(initial=0))
        for item in assessment.measurements
    )
    limit = max(assessment.tolerance, _NEGLIGIBLE_UNCERTAINTY_FRACTION * assessment.default_tolerance.base)
    return uncertainty if uncertainty > limit else 0.0


def _find_decision_changes(assessment: Assessment, threshold: float | None, notes: list[str]) -> Floats | None:
    """Return 1 for each given row that reaches `threshold` only under b, −1 only under a, and NaN if not scored."""
    given, scale = assessment.measurements[0], assessment.scale
    if threshold is None:
        return None
    if not given.is_paired.any():
        notes.append("Changed decisions are counted on supplied rows, and none was scored. Give rows, not a schema.")
        return None
    pairs = list(zip((given.a.values, given.b.values), scale.sides, strict=True))
    if any(
        (values.shape[1] > 1 and not side.binary_unit) or (side.has_labels and len(side.classes) > 2)
        for values, side in pairs
    ):
        notes.append("Changed decisions were not counted: a threshold needs a single number for each row.")
        return None
    a, b = (
        values[:, -1] if scale.compares_decisions else apply_threshold(values[:, -1], threshold) for values, _ in pairs
    )
    return b - a


def _count_decision_changes(changes: Floats, threshold: float) -> DecisionChanges:
    return DecisionChanges(
        threshold, int(np.isfinite(changes).sum()), int(np.sum(changes > 0)), int(np.sum(changes < 0))
    )


def _collect_counterexamples(measurements: list[RowGaps], differing: list[Ints]) -> _Counterexamples:
    batches, gaps, answers_a, answers_b = [], [], [], []
    for measurement, indices in zip(measurements, differing, strict=True):
        indices = indices[:MAX_COUNTEREXAMPLES]
        batches.append(measurement.scored.rows.take_rows(indices))
        gaps += measurement.gaps[indices].tolist()
        answers_a += measurement.scored.list_plain_answers(0, indices)
        answers_b += measurement.scored.list_plain_answers(1, indices)
    order = np.argsort(-np.array(gaps), kind="stable")[:MAX_COUNTEREXAMPLES]
    return _Counterexamples(
        concatenate_batches(batches).take_rows(order),
        [answers_a[index] for index in order],
        [answers_b[index] for index in order],
    )


def _find_largest_gap(measurements: list[RowGaps], precision: PrintedPrecision) -> float:
    gaps = (np.delete(item.gaps, exempt) for item, exempt in zip(measurements, precision.exempt_indices, strict=True))
    return max(float(np.fmax.reduce(item, initial=0.0)) for item in gaps)


def _list_remarks(
    comparator: Comparator, assessment: Assessment, same: bool | None, untested: tuple[str, ...]
) -> list[str]:
    scorer, default = comparator.scorer, assessment.default_tolerance
    remarks = [choice.remark for choice in comparator.link_choices.values()]
    if same is False and not assessment.scale.compares_decisions:
        remarks.append(describe_rounding(assessment.measurements, default.base))
    elif default.half_step and scorer.requested_tolerance is None:
        remarks.append(
            f"The tolerance allows for model {'AB'[default.rounded_side_index]}'s rounding "
            f"to {2 * default.half_step:g}."
        )
    if untested:
        remarks.append(f"No row tested {format_count(len(untested), 'documented term')}.")
    for letter, side in zip("AB", scorer.sides, strict=True):
        if (
            side.is_predictable
            and side.result is not None
            and _has_narrower_ranges(side.result.model.schema, scorer.schema)
        ):
            remarks.append(f"Model {letter} was copied on narrower input ranges, and is extrapolated beyond them.")
        if same and side.is_log and comparator.covers_domain:
            remarks.append(f"Model {letter} was copied from a log, so nothing is claimed about rows unlike the log's.")
    return list(filter(None, remarks))


def _has_narrower_ranges(own: Schema, shared: Schema) -> bool:
    pairs = ((own[item.name], item) for item in shared.inputs if item.name in own.input_indices and not item.levels)
    return shared.container != "text" and any(
        item.low < own_item.low or item.high > own_item.high for own_item, item in pairs
    )


def _list_notes(
    comparator: Comparator, assessment: Assessment, untested: tuple[str, ...], has_differing_terms: bool
) -> list[str]:
    sides, notes = comparator.scorer.sides, []
    if untested:
        notes.append(f"Not tested: {format_name_list(untested, 30)}. Give rows or a schema that reach them.")
    for letter, side, side_scale in zip("AB", sides, assessment.scale.sides, strict=True):
        if side.result is not None and not side.is_exact and side.kind != "table":
            notes.append(f"Model {letter} could not be copied exactly. {describe_copy_quality(side.result)}")
        notes += [f"Model {letter}: {note}" for note in (side.document.notes if side.document else ())]
        if side.model and side.is_verified:
            notes += [f"Model {letter}: {item.describe_effect(side.model.unit)}" for item in side.model.transforms]
        if side_scale.factor != 1:
            notes.append(
                f"One model answers in percent, so model {letter}'s answers were multiplied by {side_scale.factor:g}."
            )
    if assessment.scale.compares_decisions:
        notes.append("At least one model returns only a decision, so the decisions were compared.")
    if has_differing_terms and sides[0].model and (score_description := describe_score(sides[0].model)):
        notes.append(score_description)
    return notes
