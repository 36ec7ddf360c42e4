"""Bisection of all weights in parallel, for coarse answers from one score (after Lowd and Meek 2005).

A query steps one term, and offsets the reference inputs so that the answer changes exactly if the term's weight
exceeds a trial value. Each query gives one bit, and no linear system is solved.
"""

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.high_dimensional.coarse_group_testing import BRACKET_BISECTION_COUNT, exclude_inactive_terms
from unlogit.methods.high_dimensional.contrast_log import ContrastLog, ReferenceInputs
from unlogit.methods.high_dimensional.group_testing import MIN_DENSE_FRACTION
from unlogit.methods.high_dimensional.interval_fit import IntervalFit
from unlogit.methods.high_dimensional.reference_inputs import build_offset_schema, query_offset_steps
from unlogit.methods.high_dimensional.search import SearchState
from unlogit.numerics.interval_array import IntervalArray
from unlogit.utils.arrays import Floats, Ints

# The number of sampled offset rows. With discrete inputs, only their score shifts are attainable.
_OFFSET_POOL_SIZE = 50_000
# A step is shortened until this fraction of the attainable score shift can cancel its effect.
_MAX_SHIFT_FRACTION = 0.9
_MAX_ROUND_COUNT = 70
# A weight is no longer bisected after this many consecutive rounds that barely narrowed its interval.
_MAX_STALLED_ROUNDS = 3
# One term in this many is tested for a zero weight first.
_ZERO_TEST_STRIDE = 32
# The final bracket width for group testing, as a fraction of the half-width required of a weight.
_BRACKET_WIDTH_FRACTION = 0.02


def bisect_weights(search: SearchState, reference_inputs: ReferenceInputs) -> IntervalFit | None:
    """Run rounds of one query per weight whose interval is too wide. Return None if every hypothesis is refuted."""
    contrast_log, tolerance = search.contrast_log, search.options.tolerance
    fit = search.fit_best_hypothesis()
    if fit is None:
        return None
    planner = _OffsetPlanner(contrast_log, reference_inputs, fit, search.rng)
    may_be_zero = contrast_log.is_free & fit.scaled.contains_zero[1:, 0]
    may_be_zero[reference_inputs.term_indices] = False
    if may_be_zero.mean() > 1 - MIN_DENSE_FRACTION and planner.is_continuous:
        bracket_width = fit.compute_max_half_width(tolerance) * _BRACKET_WIDTH_FRACTION * 2**BRACKET_BISECTION_COUNT
        bracket_offsets = planner.bracket_threshold(fit, bracket_width)
        exclude_inactive_terms(search, reference_inputs, np.flatnonzero(may_be_zero), bracket_offsets)
        fit = search.fit_best_hypothesis()
    stall_counts, half_widths = np.zeros(len(contrast_log.terms)), np.full(len(contrast_log.terms), np.inf)
    was_cut = np.ones(len(contrast_log.terms), dtype=bool)
    for _ in range(_MAX_ROUND_COUNT):
        if fit is None:
            break
        width = fit.width
        if width <= tolerance:
            width = fit.compute_hull(search.fit_alternatives(fit)).width
        # An alternative hypothesis that still fits at a quarter of the tolerance will not be refuted by more rounds.
        if width <= tolerance or fit.width <= tolerance / 4:
            break
        previous_half_widths, half_widths = half_widths, fit.scaled.half_width[1:, 0]
        stall_counts = np.where(
            half_widths < 0.85 * previous_half_widths, 0, stall_counts + (np.isfinite(half_widths) & was_cut)
        )
        stall_counts[reference_inputs.term_indices] = _MAX_STALLED_ROUNDS
        # The intercept and the alternative hypotheses use part of the tolerance too.
        weight_fraction = np.linalg.norm(half_widths) / fit.weight_norm / width if width < np.inf else 1.0
        max_half_width = fit.compute_max_half_width(tolerance * float(np.clip(0.97 * weight_fraction, 0.2, 1)))
        term_indices = np.flatnonzero((half_widths > max_half_width) & (stall_counts < _MAX_STALLED_ROUNDS))
        term_indices = term_indices[np.argsort(-half_widths[term_indices], kind="stable")]
        required_count = _count_required_cuts(half_widths, term_indices, max_half_width)
        term_indices = term_indices[: min(required_count, search.available_query_count)]
        was_cut = np.isin(np.arange(len(was_cut)), term_indices)
        zero_test_widths = np.where(stall_counts[term_indices] == 0, max_half_width, 0.0)
        if not len(term_indices) or not planner.query_bisection_round(fit, term_indices, zero_test_widths):
            break
        fit = search.fit_best_hypothesis()
    return fit


def _count_required_cuts(half_widths: Floats, term_indices: Ints, max_half_width: float) -> int:
    """Return how many of `term_indices` must be halved to bring the root mean square to `max_half_width`."""
    excess = np.sum(half_widths**2) - len(half_widths) * max_half_width**2
    reductions = np.cumsum(0.75 * half_widths[term_indices] ** 2)
    return int(np.searchsorted(reductions, excess)) + 1 if 0 < excess < np.inf else len(term_indices)


class _OffsetPlanner:
    """Finds offsets of the reference inputs that shift the score by a requested amount."""

    def __init__(
        self, contrast_log: ContrastLog, reference_inputs: ReferenceInputs, fit: IntervalFit, rng: np.random.Generator
    ) -> None:
        self._contrast_log = contrast_log
        self._reference_inputs = reference_inputs
        self._schema = build_offset_schema(contrast_log, reference_inputs.term_indices)
        reference_count = len(reference_inputs.term_indices)
        unit_offsets = np.vstack([np.zeros(reference_count), np.eye(reference_count)])
        scores = reference_inputs.predict_scores(fit.decoded_answers.hypothesis, unit_offsets).mid
        self._intercepts, self._slopes = scores[0], scores[1:, 0] - scores[0, 0]
        extremes = [np.where(sign * self._slopes > 0, self._schema.high, self._schema.low) for sign in (-1, 1)]
        offsets = np.vstack([domain.sample_uniform(self._schema, _OFFSET_POOL_SIZE, rng), *extremes])
        self._offsets = offsets[np.argsort(offsets @ self._slopes)]
        self._shifts = self._offsets @ self._slopes

    @property
    def is_continuous(self) -> bool:
        return bool(self._schema.continuous_without_step.all())

    def query_bisection_round(self, fit: IntervalFit, term_indices: Ints, zero_test_widths: Floats) -> int:
        """Make one query per term, and return the number of answers.

        `zero_test_widths` is the required scaled half-width, or 0 to skip the zero test for a stalled term.
        """
        contrast_log = self._contrast_log
        typical_slope = np.ptp(self._shifts) / len(self._slopes)
        scaled_trials = _choose_trial_weights(fit.scaled[1:, 0], term_indices, zero_test_widths, typical_slope)
        trial_weights = scaled_trials / contrast_log.half_ranges[term_indices]
        values, deltas = contrast_log.compute_steps(term_indices, 1.0)
        input_indices = contrast_log.input_indices[term_indices]
        # Setting a numeric input to missing also removes that input's contribution to the score.
        for index in np.flatnonzero(np.isnan(values) & ~contrast_log.terms.schema.categorical[input_indices]):
            numeric_index = np.flatnonzero(contrast_log.terms.raw_input_indices == input_indices[index])[0]
            numeric_weight = fit.scaled.mid[1 + numeric_index, 0] / contrast_log.half_ranges[numeric_index]
            trial_weights[index] -= numeric_weight * contrast_log.base[contrast_log.input_indices[numeric_index]]
        trial_effects = trial_weights * deltas
        thresholds = self._choose_thresholds(fit, trial_effects)
        max_effects = np.where(trial_effects > 0, thresholds - self._shifts[0], self._shifts[-1] - thresholds)
        fractions = np.clip(_MAX_SHIFT_FRACTION * max_effects / (np.abs(trial_effects) + 1e-300), 1e-9, 1)
        shortened_deltas = contrast_log.compute_steps(term_indices, fractions).deltas
        offsets = self._find_offsets(thresholds - trial_weights * shortened_deltas)
        return query_offset_steps(contrast_log, self._reference_inputs, term_indices, fractions, offsets)

    def bracket_threshold(self, fit: IntervalFit, width: float) -> Floats:
        """Return two rows of offsets whose scores are `width` apart, centred on a threshold."""
        centre = self._find_offsets(self._choose_thresholds(fit, np.zeros(1)))[0]
        return np.asarray(centre + np.outer([-width / 2, width / 2], self._slopes / (self._slopes @ self._slopes)))

    def _choose_thresholds(self, fit: IntervalFit, trial_effects: Floats) -> Floats:
        """Return, for each effect, the most easily attained score shift at which the answer changes."""
        by_score = [fit.decoded_answers.list_thresholds(index) - value for index, value in enumerate(self._intercepts)]
        thresholds = np.unique(np.concatenate(by_score))
        indices = np.searchsorted(thresholds, trial_effects + np.median(self._shifts))
        return np.asarray(thresholds[np.clip(indices, 0, len(thresholds) - 1)])

    def _find_offsets(self, shifts: Floats) -> Floats:
        """Interpolate between the two nearest sampled offsets, or take the nearer one if the inputs are discrete."""
        upper_indices = np.clip(np.searchsorted(self._shifts, shifts), 1, len(self._shifts) - 1)
        lower_indices = upper_indices - 1
        gaps = np.maximum(self._shifts[upper_indices] - self._shifts[lower_indices], 1e-300)
        fractions = np.clip((shifts - self._shifts[lower_indices]) / gaps, 0, 1)[:, None]
        if not self.is_continuous:
            fractions = np.round(fractions)
        offsets = self._offsets[lower_indices] * (1 - fractions) + self._offsets[upper_indices] * fractions
        return domain.snap_rows(self._schema, offsets)


def _choose_trial_weights(
    slopes: IntervalArray, term_indices: Ints, zero_test_widths: Floats, typical_slope: float
) -> Floats:
    """Return the midpoint of a bounded interval, and double the finite end of a half-bounded one.

    Trial values on either side of zero confirm a zero weight in two queries. One term in `_ZERO_TEST_STRIDE` tries
    them, and the other terms do so if most of that sample is zero.
    """
    low, high, is_bounded = (
        slopes.low[term_indices],
        slopes.high[term_indices],
        np.isfinite(slopes.half_width)[term_indices],
    )
    with np.errstate(invalid="ignore"):
        doubled = np.where(
            np.isinf(high), low + np.maximum(np.abs(low), typical_slope), high - np.maximum(np.abs(high), typical_slope)
        )
        unbounded_trials = np.where(np.isinf(low) & np.isinf(high), typical_slope / 16, doubled)
        trials = np.where(is_bounded, (low + high) / 2, unbounded_trials)
    sample = slopes[::_ZERO_TEST_STRIDE]
    is_mostly_zero = np.mean(sample.contains_zero & (sample.half_width <= 2 * zero_test_widths.max())) > 0.5
    is_sampled = term_indices % _ZERO_TEST_STRIDE == 0
    is_zero_test = (is_mostly_zero | is_sampled) & (low < 0) & (high > 0) & (zero_test_widths > 0)
    return np.where(is_zero_test, np.where(high > -low, zero_test_widths, -zero_test_widths) / 3, trials)
