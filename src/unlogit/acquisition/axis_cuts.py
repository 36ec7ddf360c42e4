"""Queries that make the feasible region a box, for the last few bits of a plain model with one score.

Bounds are the region's bounding box. Cuts in dense directions leave a rounded polytope, whose bounding box is several
times wider than a cube of its volume: about 2 wasted queries per weight for 30 weights. Here each row differs from one
base row in a single input, and in a pivot input that puts its score on a threshold. Such cuts bisect one weight each,
and are independent, so one batch can hold a cut for every weight.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from unlogit.acquisition.initial_design import compute_coordinate_steps
from unlogit.acquisition.level_sets import find_nearest, find_score_thresholds
from unlogit.inputs import domain
from unlogit.inputs.batch import DeltaBatch
from unlogit.observation.hypothesis import Hypothesis
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.regions import Polytope
from unlogit.utils.arrays import Codes, Floats, Ints

# With fewer parameters, a bounding box wastes less than the base row's cuts cost. Empirical.
_MIN_PARAMETER_COUNT = 8
# A step leaves at most this fraction of the pivot's range to be made up by it, since the estimate will still move.
_MAX_PIVOT_FRACTION = 0.8
# A base row's probability has at most this score, so that its steps are not saturated.
_MAX_BASE_SCORE = 1.0
# No cut is made at a probability that is this near to 0 or 1.
_TAIL_PROBABILITY = 0.06
# A direction is cut if its share of the width is this multiple of the median share. Empirical.
_MIN_RELATIVE_SHARE = 0.9
# It gets a parallel cut for each such multiple, up to a limit. The base row needs them. Empirical.
_RELATIVE_SHARE_PER_CUT, _MAX_PARALLEL_CUT_COUNT = 2.5, 2
# The last batch aims to remove this much more of the squared width than required, to avoid another round trip.
_SURPLUS_SHARE = 0.03
# For each direction. Well-spread directions have at most about 3. Empirical.
_MAX_CONDITION_NUMBER = 30
# A uniform distribution's half-width in standard deviations.
_SPREADS_PER_HALF_WIDTH = math.sqrt(3)
# With many parameters the bounds are slow, and are computed only within this multiple of the target width.
_MANY_PARAMETERS, _MAX_MEASURED_WIDTH_RATIO = 50, 1.6


def supports_axis_cuts(estimate: Estimate) -> bool:
    terms = estimate.design.terms
    input_indices = terms.raw_input_indices[estimate.design.term_indices]
    is_continuous = (input_indices >= 0) & terms.schema.continuous[input_indices]
    return (
        isinstance(estimate.region, Polytope)
        and estimate.kind == "certain"
        and estimate.problem.quantiser.is_coarse
        and not estimate.hypothesis.free_parameters
        and len(estimate.weights) == 1
        and len(estimate.parameters) >= _MIN_PARAMETER_COUNT
        and terms.is_linear_in_inputs
        and not terms.schema.constraints
        and bool(estimate.weights[0, 1:][is_continuous].any())  # such an input is the pivot
    )


@dataclass(frozen=True, eq=False)
class AxisDesign:
    """A base row, then one step per term. They stay fixed, so that successive cuts are parallel."""

    rows: Codes
    pivot_index: int
    # The rows suit only the scores of this hypothesis.
    hypothesis: Hypothesis

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> AxisDesign:
        schema, thresholds = estimate.design.terms.schema, _list_thresholds(estimate)
        centre = domain.snap_rows(schema, np.where(schema.categorical, 0, (schema.low + schema.high) / 2))
        upper_limits = np.where(schema.continuous, schema.high, centre)
        effects = _compute_step_effects(estimate, centre, np.arange(len(schema)), upper_limits)
        pivot_index = int(np.argmax(np.abs(effects)))
        pivot_effect, effects[pivot_index] = effects[pivot_index], 0
        max_gap = _MAX_PIVOT_FRACTION * abs(pivot_effect)
        base = _move_to_threshold(estimate, centre, effects, thresholds)
        input_indices, values = compute_coordinate_steps(schema, base, 1.0)
        step_effects = _compute_step_effects(estimate, base, input_indices, values)
        base_score = estimate.compute_scores(base[None])[0]
        scores = base_score + step_effects
        is_too_long = np.abs(find_nearest(thresholds, scores) - scores) > max_gap
        fractions = np.ones(len(schema))
        fractions[input_indices[is_too_long]] = max_gap / np.maximum(np.abs(step_effects[is_too_long]), max_gap)
        # The pivot's own step goes to the farthest threshold in reach. With labels, its weight only sets the scale.
        gaps = np.where(np.abs(thresholds - base_score) < max_gap, thresholds - base_score, 0)
        pivot_fraction = gaps[np.argmax(np.abs(gaps))] / pivot_effect
        input_indices, values = compute_coordinate_steps(schema, base, fractions)
        is_pivot_step = (input_indices == pivot_index) & ~np.isnan(values)
        values[is_pivot_step] = centre[pivot_index] + pivot_fraction * (upper_limits - centre)[pivot_index]
        is_kept = ~is_pivot_step | (estimate.normaliser is None)
        steps = DeltaBatch.from_single_entries(base, input_indices[is_kept], values[is_kept])
        return cls(np.vstack([base, steps.to_codes()]), pivot_index, estimate.hypothesis)

    def select_queries(self, estimate: Estimate, target_width: float) -> Codes:
        """Return cuts towards `target_width`, or none if the pivot cannot reach distinct thresholds."""
        posterior, schema = estimate.posterior, estimate.design.terms.schema
        thresholds = find_nearest(_list_thresholds(estimate), posterior.compute_scores(self.rows)[:, 0])
        rows = self._move_pivot(posterior, self.rows, thresholds)
        width = estimate_box_width(estimate, target_width)
        if not domain.is_in_domain(schema, rows).all() or not math.isfinite(width):
            return rows[:0]
        directions = estimate.design.build_matrix(rows)
        # Two rows coincide if the pivot moves both to one threshold, and a weight is then left uncut.
        if np.linalg.cond(directions) > _MAX_CONDITION_NUMBER * len(directions):
            return rows[:0]
        spreads = posterior.region.compute_spreads(directions)
        shares = _compute_width_shares(estimate, directions, spreads, _uses_bounds(estimate, target_width))
        cut_counts = _allocate_cuts(shares, 1 - (target_width / width) ** 2)
        indices = np.repeat(np.arange(len(rows)), cut_counts)
        quantiles = np.concatenate([np.linspace(0, 1, count + 2)[1:-1] for count in cut_counts])
        required_scores = thresholds[indices] + spreads[indices] * special.ndtri(quantiles)
        return domain.repair_rows(schema, self._move_pivot(posterior, rows[indices], required_scores))

    def _move_pivot(self, estimate: Estimate, rows: Codes, required_scores: Floats) -> Codes:
        schema, index = estimate.design.terms.schema, self.pivot_index
        effects = _compute_step_effects(
            estimate, self.rows[0], np.array([index, index]), np.array([schema.low[index], schema.high[index]])
        )
        slope = (effects[1] - effects[0]) / (schema.high - schema.low)[index]
        moved_rows = rows.copy()
        moved_rows[:, index] += (required_scores - estimate.compute_scores(rows)[:, 0]) / slope
        return moved_rows


def estimate_box_width(estimate: Estimate, target_width: float) -> float:
    """Return the bounds' width, or a cheap, low estimate of it while it is far above `target_width`."""
    if _uses_bounds(estimate, target_width):
        return estimate.own_bounds.width
    return _SPREADS_PER_HALF_WIDTH * estimate.posterior.spread


def _list_thresholds(estimate: Estimate) -> Floats:
    """Leave out the tails of a probability: an answer of 0 or 1 may also cover the next cell, so it cuts nothing."""
    thresholds = find_score_thresholds(estimate)[0]
    if estimate.hypothesis.link.output_kind != "probabilities":
        return thresholds
    probabilities = estimate.hypothesis.link.compute_outputs(thresholds[:, None])[:, -1]
    is_central = np.abs(probabilities - 0.5) < 0.5 - _TAIL_PROBABILITY
    return thresholds[is_central] if is_central.any() else thresholds


def _uses_bounds(estimate: Estimate, target_width: float) -> bool:
    is_near = _SPREADS_PER_HALF_WIDTH * estimate.posterior.spread < _MAX_MEASURED_WIDTH_RATIO * target_width
    return is_near or len(estimate.parameters) <= _MANY_PARAMETERS


def _move_to_threshold(estimate: Estimate, centre: Floats, effects: Floats, thresholds: Floats) -> Floats:
    """Move as few inputs as possible from `centre`, since each one's error adds to that of the intercept.

    `effects` holds the change of the score if an input moves to its upper limit, or 0 if it must not move.
    """
    schema, row, score = estimate.design.terms.schema, centre.copy(), estimate.compute_scores(centre[None])[0]
    max_score = _MAX_BASE_SCORE if estimate.hypothesis.link.output_kind == "probabilities" else np.inf
    gap = (find_nearest(thresholds, np.clip(score, -max_score, max_score)) - score)[0]
    for index in np.argsort(-np.abs(effects))[: np.count_nonzero(effects)]:
        fraction = np.clip(gap / effects[index], -1, 1)
        row[index] += fraction * (schema.high[index] - centre[index])
        gap -= fraction * effects[index]
    return domain.snap_rows(schema, row)


def _compute_step_effects(estimate: Estimate, base: Floats, input_indices: Ints, values: Floats) -> Floats:
    rows = np.tile(base, (len(values) + 1, 1))
    rows[np.arange(1, len(rows)), input_indices] = values
    scores = estimate.compute_scores(rows)[:, 0]
    return np.asarray(scores[1:] - scores[0])


def _compute_width_shares(estimate: Estimate, directions: Floats, spreads: Floats, uses_bounds: bool) -> Floats:
    """Return each direction's share of the bounds' squared width, if the region is a box along `directions`."""
    if estimate.normaliser is not None:
        directions = np.vstack([directions, estimate.normaliser])
    errors = np.abs(np.linalg.pinv(directions))[:, : len(spreads)] * spreads  # (weights, directions)
    half_widths = errors.sum(axis=1)
    if uses_bounds:  # their intercept is the raw one, so only their slopes are used
        slopes = estimate.compute_scaled_half_widths(estimate.own_bounds.low, estimate.own_bounds.high)[0, 1:]
        half_widths[1:] = slopes * half_widths[1:].sum() / slopes.sum()
    shares = half_widths @ errors
    return np.asarray(shares / shares.sum())


def _allocate_cuts(shares: Floats, required_share: float) -> Ints:
    """Return each direction's cut count: the largest shares first, until they would remove `required_share`."""
    relative_shares = shares / np.median(shares)
    cut_counts = np.clip(relative_shares / _RELATIVE_SHARE_PER_CUT, 1, _MAX_PARALLEL_CUT_COUNT).astype(int)
    cut_counts[relative_shares < _MIN_RELATIVE_SHARE] = 0
    order = np.argsort(-shares)
    removed_shares = (shares * (1 - 1 / (cut_counts + 1) ** 2))[order]
    cut_counts[order[np.cumsum(removed_shares) - removed_shares > required_share + _SURPLUS_SHARE]] = 0
    return cut_counts
