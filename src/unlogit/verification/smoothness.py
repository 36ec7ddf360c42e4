"""Distinguishing float32 error from a faint non-linearity.

Along a very short line, float32 errors vary as much as they do anywhere, whereas a smooth deviation hardly changes.
"""

from dataclasses import replace

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import DeltaBatch
from unlogit.inputs.schema import Schema
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Codes, Floats, Mask
from unlogit.verification.candidate import Candidate, SmoothnessTest

LINE_ROW_COUNT = 6
# The rows' spacing: too short for a curve to bend, as a fraction of each range, yet at least some 16 float32 steps,
# as a fraction of each value.
_RANGE_FRACTION, _MIN_VALUE_FRACTION = 2e-5, 2e-6
# The line is up to 9 spacings long, and must fit in half the range even of an input far from zero.
_MAX_RANGE_FRACTION = 1 / 18


def assumes_hidden_float32(candidate: Candidate) -> bool:
    """Whether the answers fit only with float32 arithmetic, which their digits do not show."""
    quantiser = candidate.decoded_answers.quantiser
    return candidate.hypothesis.is_float32 and not (quantiser.is_float32 or quantiser.is_coarse)


def has_smooth_residuals(candidate: Candidate, test: SmoothnessTest, oracle: Oracle, rng: np.random.Generator) -> bool:
    """Query `LINE_ROW_COUNT` rows on a short line, and return whether a parabola fits their residuals."""
    positions, rows = build_short_line(candidate.terms.schema, test.start_row, test.is_moved, rng)
    _, answer_indices = query_with_indices(oracle, DeltaBatch.from_rows(test.start_row, rows), "check")
    if len(answer_indices) < LINE_ROW_COUNT:
        return False
    hypothesis = replace(candidate.hypothesis, is_float32=False)
    answers = hypothesis.interpret_answers(oracle.get_answers().take_rows(answer_indices))
    decoded_answers = replace(candidate.decoded_answers, hypothesis=hypothesis, answers=answers)
    intervals = decoded_answers.intervals.take_subset(decoded_answers.intervals.is_two_sided)
    scores = candidate.model.compute_scores(rows)
    if not len(intervals) or len(intervals) % LINE_ROW_COUNT or scores.shape[1] != decoded_answers.score_count:
        return False
    residuals = ((intervals.low + intervals.high) / 2 - intervals.evaluate_scores(scores)).reshape(LINE_ROW_COUNT, -1)
    return measure_roughness(positions, residuals) < test.max_roughness


def build_short_line(
    schema: Schema, start_row: Floats, is_moved: Mask, rng: np.random.Generator
) -> tuple[Floats, Codes]:
    """Return `LINE_ROW_COUNT` positions along a short line from `start_row`, and the rows there."""
    step = np.maximum(_RANGE_FRACTION * (schema.high - schema.low), _MIN_VALUE_FRACTION * np.abs(start_row))
    step = np.minimum(step, _MAX_RANGE_FRACTION * (schema.high - schema.low))
    step *= rng.uniform(0.5, 1, len(schema)) * is_moved * np.where(start_row > (schema.high + schema.low) / 2, -1, 1)
    positions = np.cumsum(rng.uniform(0.5, 1.5, LINE_ROW_COUNT))  # uneven, or rounding errors could grow linearly
    return positions, domain.repair_rows(schema, start_row + np.outer(positions, step))


def measure_roughness(positions: Floats, values: Floats) -> float:
    """Return the largest distance of `values` (positions, columns) from a fitted parabola."""
    basis, changes = np.vander(positions, 3), values - values[0]
    return float(np.abs(changes - basis @ np.linalg.lstsq(basis, changes)[0]).max())
