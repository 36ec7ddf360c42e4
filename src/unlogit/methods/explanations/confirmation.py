"""Bounds on a model that came from explanations, which rest on answers alone.

Let δ(x) be the true score less the model's. An answer that agrees with the model at a distance m from a threshold shows
δ(x) ≥ −m or δ(x) ≤ m, depending on the side. On random rows δ is about normal, so if its standard deviation were s,
|δ| ≤ m would hold with probability at most P = 0.8 m / s, and k rows on each side would all agree with probability at
most ((1 + P) / 2)^2k. That bounds s whatever the number of inputs, as in Freivalds' test of a matrix product.
A deviation in one level or bin is not normal, so each must be visited on both sides as well.
"""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch
from unlogit.methods.explanations.boundary_rows import count_boundary_rows, find_visits, select_boundary_rows
from unlogit.methods.explanations.calibration import Calibration
from unlogit.methods.explanations.row_selection import list_cells
from unlogit.models.factors import Bin, Level, Missing
from unlogit.models.model import Model
from unlogit.numerics.matrix import compute_axes
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.options import DEFAULT_CHECK_ROWS
from unlogit.results.result import Bounds
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Codes, Floats, Ints, Mask
from unlogit.verification.candidate import BoundaryRows, Candidate, Verification
from unlogit.verification.context import RunContext

# The probability that a model outside the bounds agrees with the confirming answers.
_MISS_PROBABILITY = 1e-5
# The density of a standard normal variable at zero, doubled: √(2/π).
_NORMAL_INTERVAL_FACTOR = 0.8
# A weight's half-width in margins: 3.4, over a uniform input's standard deviation of 0.58, and a factor of about two
# for inputs that vary less on the boundary. It only sets the margin; the bounds are measured.
_HALF_WIDTH_PER_MARGIN = 10.0
# Margins exceed the roundoff of a float32 target by this factor, where the tolerance allows that.
_FLOAT32_MARGIN_FACTOR = 2.0
# An error of this many times the largest slope means that a column did not vary on the confirming rows.
_MAX_ERROR_RATIO = 1e3
# The verifier's rows that are neither examples nor split evenly between boundary rows and random ones.
_EXTREME_ROW_ALLOWANCE = 8


def compute_max_relative_margin(design: Design, tolerance: float) -> float:
    """Return the largest margin, relative to the slopes, that confirms bounds within `tolerance`."""
    return max(tolerance, 1e-12) / (_HALF_WIDTH_PER_MARGIN * math.sqrt(design.column_count))


def choose_margin(calibration: Calibration, tolerance: float) -> float:
    """Return the distance from a threshold, in explained scores, at which the model is sure of its answer."""
    score = calibration.score
    max_margin = compute_max_relative_margin(score.design, tolerance) * score.slope_norm
    float32_margin = _FLOAT32_MARGIN_FACTOR * float(score.design.bound_roundoff(score.weights[None], True)[0])
    return max(score.max_error + calibration.threshold_error, min(max_margin, float32_margin))


@dataclass(eq=False)
class ExplainedCandidate(Candidate):
    calibration: Calibration
    margin: float
    context: RunContext

    @property
    @override
    def model(self) -> Model:
        return self.calibration.model

    @property
    @override
    def decoded_answers(self) -> DecodedAnswers:
        return self.calibration.decoded_answers

    @property
    @override
    def is_imprecise(self) -> bool:
        return self.calibration.is_imprecise

    @property
    @override
    def default_row_count(self) -> int:
        return max(DEFAULT_CHECK_ROWS, 2 * count_boundary_rows(self.calibration) + _EXTREME_ROW_ALLOWANCE)

    @override
    def is_covered_by(self, verification: Verification) -> bool:
        return verification.candidate is self

    @override
    def find_informative_rows(self, verification: Verification) -> Mask:
        return np.ones(len(verification.answer_indices), dtype=bool)

    @override
    def find_open_terms(self, bounds: Bounds, tolerance: float) -> Mask:
        design, weights = self.calibration.score.design, self.calibration.scaled_weights
        is_open = design.undetermined.copy()
        if bounds.width > tolerance:
            columns = np.r_[0, 1 + design.term_indices]
            half_widths = (bounds.high - bounds.low).max(axis=0)[columns] / 2 * np.r_[1.0, design.half_ranges]
            is_open[columns] |= half_widths > tolerance * np.linalg.norm(weights[0]) / np.sqrt(design.column_count)
        return is_open

    @override
    def propose_boundary_rows(self, test_row_count: int, rng: np.random.Generator) -> BoundaryRows:
        row_count = min(count_boundary_rows(self.calibration), max(test_row_count, 0) // 2)
        rows = select_boundary_rows(self.calibration, self.margin, row_count, self.context)
        return BoundaryRows(DenseBatch(rows), self.margin * abs(self.calibration.slope))


def confirm_bounds(
    calibration: Calibration, refit: Calibration, margin: float, fresh_indices: Ints, context: RunContext
) -> Bounds | None:
    """Return the bounds that the answers at `fresh_indices` confirm, or None if any answer contradicts the model.

    `calibration` was fixed before those answers, and `refit` is the same score calibrated on all answers.
    """
    design, weights, rows = calibration.score.design, calibration.scaled_weights, context.oracle.get_dataset().rows
    intervals, matrix = refit.decoded_answers.intervals, design.build_matrix(rows)
    predicted = intervals.evaluate_scores(matrix @ weights.T)
    # How far the true score may lie above the model's and below it, for each interval.
    limits = np.array([intervals.high - predicted, predicted - intervals.low])
    min_distance = margin * abs(calibration.slope)
    if not calibration.is_imprecise:
        limits = np.abs(limits) + calibration.score.max_error * abs(calibration.slope)
    elif limits.min(initial=0) < -min_distance:
        return None
    else:  # a nearer row may disagree with a right model, so its agreement shows nothing
        limits[limits < min_distance] = np.inf
    is_fresh = np.isin(intervals.rows, fresh_indices)
    deviation = _bound_deviation(limits[:, is_fresh])
    if math.isinf(deviation):
        return Bounds.build_infinite(calibration.model.weights.shape)
    near_matrix = matrix[intervals.rows[is_fresh & (limits.min(axis=0) <= deviation / _NORMAL_INTERVAL_FACTOR)]]
    errors = _bound_slope_errors(calibration, deviation, near_matrix, limits, rows[intervals.rows])
    offset_errors = np.array(
        [
            max(deviation, limits[:, intervals.scores[:, 0] == index].min(axis=1, initial=np.inf).max())
            for index in range(len(weights))
        ]
    )
    return _assemble_bounds(calibration, refit, errors, offset_errors, near_matrix)


def _bound_deviation(limits: Floats) -> float:
    """Bound δ's standard deviation by the best count k of the nearest rows: on each side, or on both at once."""
    counts = np.arange(1, limits.shape[1] + 1)
    one_sided = 2 * _MISS_PROBABILITY ** (1 / (2 * counts)) - 1
    distances = np.r_[np.sort(limits, axis=1).max(axis=0), np.sort(limits.max(axis=0))]
    probabilities = np.r_[one_sided, _MISS_PROBABILITY ** (1 / counts)]
    is_valid = probabilities > 0
    return float(np.min(_NORMAL_INTERVAL_FACTOR * distances[is_valid] / probabilities[is_valid], initial=np.inf))


def _bound_slope_errors(
    calibration: Calibration, deviation: float, near_matrix: Floats, limits: Floats, rows: Codes
) -> Floats:
    """Return the half-width of each scaled slope."""
    design, slopes = calibration.score.design, np.abs(calibration.scaled_weights[0, 1:])
    terms = [design.terms.items[index] for index in design.term_indices.tolist()]
    is_indicator = np.array([isinstance(term[0], Bin | Level | Missing) for term in terms])
    # A slope's error moves δ by the part of its column that the other columns do not explain.
    sample_rows = domain.sample_stratified(design.terms.schema, 4 * len(slopes) + 400, np.random.default_rng(0))
    sample = design.build_matrix(sample_rows)[:, 1:][:, ~is_indicator]
    errors, spreads = np.zeros(len(slopes)), near_matrix[:, 1:].std(axis=0) + 1e-50
    if sample.size:
        centred = np.vstack([sample - sample.mean(axis=0), 1e-9 * np.eye(sample.shape[1])])
        inflation = np.linalg.norm(compute_axes(np.linalg.qr(centred, mode="r")), axis=1)
        errors[~is_indicator] = deviation * inflation * np.linalg.norm(centred, axis=0) / spreads[~is_indicator]
    pivot = int(np.argmax(slopes))
    if calibration.has_labels and not is_indicator[pivot]:
        # On the boundary, a column varies on its own only as far as the largest slope's column can make up for it.
        errors = np.where(is_indicator, errors, np.hypot(errors, deviation * slopes / spreads[pivot]))
    cells = list_cells(design.terms)
    for input_index, values in cells.items():
        visits = find_visits(rows, {input_index: values})
        distance = np.where(visits, limits[:, :, None], np.inf).min(axis=1).max()
        is_own = is_indicator & np.array([term[0].input_indices[0] == input_index for term in terms])
        # A weight is the difference of two cells, and an indicator's scaled weight is half of its raw one.
        errors[is_own] = max(deviation, distance)
    if calibration.has_labels and is_indicator[pivot]:
        errors += (slopes + 1e-50) * errors[pivot]
    return np.where(errors > _MAX_ERROR_RATIO * slopes.max(), np.inf, errors)


def _assemble_bounds(
    calibration: Calibration, refit: Calibration, slope_errors: Floats, offset_errors: Floats, near_matrix: Floats
) -> Bounds:
    design, weights = calibration.score.design, calibration.scaled_weights
    shape = calibration.model.weights.shape
    if not np.isfinite(np.r_[offset_errors, slope_errors]).all():
        return Bounds.build_infinite(shape)
    if calibration.has_labels:  # another slope may be the largest, and normalising by it would shrink every weight
        excess = np.max(np.abs(weights[0, 1:]) + slope_errors * (np.abs(weights[0, 1:]) < 1 - 1e-12)) - 1
        scale_errors = np.abs(weights) * np.clip(excess, 0, 1)
    else:
        scale_errors = np.abs(refit.bound_weights()[0] - weights).max(axis=0)
    # δ is known at the mean of the confirming rows, and the slopes' errors carry it to any other row.
    mean_row = near_matrix.mean(axis=0)[1:]

    def bound_score_errors(row: Floats) -> Floats:
        distances = np.abs(row[1:] - mean_row)
        is_moved, is_used = distances > 0, row != 0
        slope_part = slope_errors[is_moved] @ distances[is_moved]
        return offset_errors + slope_part + scale_errors[:, is_used] @ np.abs(row[is_used])

    errors = slope_errors + scale_errors[:, 1:]
    half_widths = design.assemble_weights(bound_score_errors(design.raw_intercept_row), errors, 0.0)
    half_widths[:, design.undetermined] = np.inf
    central_errors = offset_errors + np.linalg.norm(slope_errors[mean_row != 0] * mean_row[mean_row != 0])
    width = np.linalg.norm(np.r_[central_errors + scale_errors[:, 0], errors[0]]) / np.linalg.norm(
        np.r_[weights[:, 0], weights[0, 1:]]
    )
    raw_weights = calibration.model.weights
    return Bounds(raw_weights - half_widths, raw_weights + half_widths, float(width), "confirmed")
