"""Under a hypothesis, every answer constrains a score, or a difference of scores, to an interval."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from unlogit.answers.answers import Answers
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.quantiser import Quantiser
from unlogit.utils.arrays import Floats, Ints, Mask

# IEEE 754 unit roundoffs.
_FLOAT64_ROUNDOFF, _FLOAT32_ROUNDOFF = 2.0**-53, 2.0**-24
# Error of a link function's own arithmetic, in units of roundoff. ONNX Runtime's logistic needs 3.
_LINK_ROUNDOFFS = 6
# Of a row's most probable classes, this many are paired with each other, and this many anchors with every class.
MAX_PAIRED_CLASSES, ANCHOR_CLASS_COUNT = 12, 3
# Safety factor on the roundoff of a score in float32. Empirical.
_FLOAT32_SAFETY_FACTOR = 1.5
# The same in float64, whose precision leaves a margin for long chains of operations. Empirical.
_FLOAT64_SAFETY_FACTOR = 16.0
# Each summand of a score contributes one roundoff, and the largest this many more. Empirical.
_LARGEST_SUMMAND_ROUNDOFFS = 3
# Absolute slack on a probability, just above float64's smallest normal number (2e-308), to cover underflow.
_UNDERFLOW_SLACK = 1e-300
# Relative tolerance of the test that a probability was computed as 1 − p: a few float64 roundoffs.
_MULTIPLE_TOLERANCE = 1e-15
# From this many intervals, a sparse product is faster than gathering their scores. Empirical.
_MIN_SPARSE_INTERVAL_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class Intervals:
    """low[i] ≤ Σⱼ weights[i, j] × (score number scores[i, j] of row rows[i]) ≤ high[i]."""

    rows: Ints
    scores: Ints
    weights: Floats
    low: Floats
    high: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def take_subset(self, selection: Ints | Mask) -> Intervals:
        return Intervals(
            self.rows[selection],
            self.scores[selection],
            self.weights[selection],
            self.low[selection],
            self.high[selection],
        )

    def evaluate_scores(self, scores: Floats) -> Floats:
        """Return the constrained quantities, given every row's `scores`. Trailing axes of `scores` are kept."""
        flat = scores.reshape(scores.shape[0] * scores.shape[1], *scores.shape[2:])
        indices = self.rows[:, None] * scores.shape[1] + self.scores
        if len(self) < _MIN_SPARSE_INTERVAL_COUNT or flat.ndim > 2:
            return np.asarray(np.einsum("ij,ij...->i...", self.weights, flat.take(indices, axis=0)))
        row_starts = np.arange(0, indices.size + 1, indices.shape[1])
        return np.asarray(
            sparse.csr_array((self.weights.ravel(), indices.ravel(), row_starts), (len(self), len(flat))) @ flat
        )

    @property
    def is_two_sided(self) -> Mask:
        return np.isfinite(self.low) & np.isfinite(self.high)


def compute_output_cells(hypothesis: Hypothesis, answers: Answers, quantiser: Quantiser) -> tuple[Floats, Floats]:
    """Return (low, high) of each output of the link; a probability as a fraction. Binary ones get one column."""
    values, roundoff = answers.values, _get_unit_roundoff(hypothesis.is_float32) * _LINK_ROUNDOFFS
    if not hypothesis.is_clipped:
        quantiser = replace(quantiser, has_floor=False, has_ceiling=False)
    if hypothesis.link.output_kind == "numbers":
        low, high = quantiser.compute_cells(values, hypothesis.rounding)
        affine, magnitude = hypothesis.affine, hypothesis.link.function.roundoff_magnitude
        slack = roundoff * (np.abs(values) + abs(affine.offset) + affine.scale * magnitude) + hypothesis.affine_error
        if hypothesis.link.has_horizons:
            slack += _UNDERFLOW_SLACK
        return affine.invert_intervals(low - slack, high + slack)
    low, high = quantiser.compute_probability_cells(values, hypothesis.rounding, hypothesis.unit)
    slack = roundoff * _compute_error_scale(hypothesis, values / hypothesis.unit) + _UNDERFLOW_SLACK
    low, high = np.maximum(low - slack, 0), np.minimum(high + slack, 1)
    is_hidden = np.isnan(values)
    if hypothesis.is_binary:
        is_complement = is_hidden[:, -1:]
        return np.where(is_complement, 1 - high[:, :1], low[:, -1:]), np.where(
            is_complement, 1 - low[:, :1], high[:, -1:]
        )
    if is_hidden.any():
        max_hidden = np.nanmin(high, axis=1, keepdims=True)
        if hypothesis.link.arrangement != "each":
            max_hidden = np.minimum(max_hidden, np.maximum(1 - np.nansum(low, axis=1, keepdims=True), 0) + roundoff)
        low, high = np.where(is_hidden, 0.0, low), np.where(is_hidden, max_hidden, high)
    return low, high


def compute_score_intervals(hypothesis: Hypothesis, answers: Answers, quantiser: Quantiser) -> Intervals:
    """Return the intervals on scores that the interpreted `answers` imply, before `compute_score_slack` is added."""
    link = hypothesis.link
    if answers.labels is not None and link.output_kind == "labels":
        return _build_label_intervals(hypothesis, answers.labels, hypothesis.count_scores(answers.layout))
    low, high = compute_output_cells(hypothesis, answers, quantiser)
    with np.errstate(divide="ignore", invalid="ignore"):
        if link.arrangement == "classes":
            return _build_log_ratio_intervals(np.log(low), np.log(high), np.isnan(answers.values), quantiser.is_coarse)
        if link.arrangement == "ordered":
            # P(class > k) is bounded both by the sum of the classes above k and by the sum of the others.
            from_above = [link.apply_link(np.minimum(_sum_higher_classes(end), 1)) for end in (low, high)]
            from_below = [
                -link.apply_link(np.minimum(_sum_higher_classes(end[:, ::-1])[:, ::-1], 1)) for end in (high, low)
            ]
            return build_single_score_intervals(
                np.maximum(from_above[0], from_below[0]), np.minimum(from_above[1], from_below[1])
            )
        if link.base_family:
            return build_single_score_intervals(*link.function.invert_intervals(low, high))
        if link.family == "log":
            # No score gives a cell without positive values, such as 0 after rounding up, so its interval is empty.
            low, high = np.where(high > 0, np.maximum(low, 0), 1.0), np.maximum(high, _UNDERFLOW_SLACK)
        return build_single_score_intervals(link.apply_link(low), link.apply_link(high))


def compute_score_slack(is_float32: bool, summands: Floats) -> Floats:
    """Bound the target's roundoff in each score. `summands` (scores, terms) bounds each summand's magnitude."""
    safety_factor = _FLOAT32_SAFETY_FACTOR if is_float32 else _FLOAT64_SAFETY_FACTOR
    return np.asarray(
        _get_unit_roundoff(is_float32)
        * safety_factor
        * (summands.sum(axis=1) + _LARGEST_SUMMAND_ROUNDOFFS * summands.max(axis=1))
    )


def build_single_score_intervals(low: Floats, high: Floats) -> Intervals:
    """Intervals on single scores, from two arrays of shape (rows, scores)."""
    rows, scores = np.nonzero(~(np.isneginf(low) & np.isposinf(high)))
    return Intervals(rows, scores[:, None], np.ones((len(rows), 1)), low[rows, scores], high[rows, scores])


def _get_unit_roundoff(is_float32: bool) -> float:
    return _FLOAT32_ROUNDOFF if is_float32 else _FLOAT64_ROUNDOFF


def _compute_error_scale(hypothesis: Hypothesis, probabilities: Floats) -> Floats:
    """Return the magnitude that roundoff scales with: relative to a probability p, or 1 if p came from 1 − q."""
    if hypothesis.is_float32 and hypothesis.link.arrangement != "classes":
        return np.ones_like(probabilities)
    if hypothesis.link.arrangement == "ordered" or hypothesis.link.family == "cauchit":  # 1/2 + atan(score) / π
        return np.ones_like(probabilities)
    multiples = probabilities / (_get_unit_roundoff(hypothesis.is_float32) / 2)
    is_multiple = np.abs(multiples - np.round(multiples)) <= _MULTIPLE_TOLERANCE * multiples
    return np.where(
        is_multiple & (multiples > 0.5), 1.0, probabilities * (1 + np.abs(np.log(np.maximum(probabilities, 1e-300))))
    )


def _sum_higher_classes(probabilities: Floats) -> Floats:
    return np.cumsum(probabilities[:, ::-1], axis=1)[:, -2::-1]


def _build_label_intervals(hypothesis: Hypothesis, labels: Ints, score_count: int) -> Intervals:
    score_indices = np.arange(score_count)
    if hypothesis.link.arrangement != "classes":
        low = np.where(score_indices == labels[:, None] - 1, 0.0, -np.inf)
        return build_single_score_intervals(low, np.where(score_indices == labels[:, None], 0.0, np.inf))
    rows, losers = np.nonzero(score_indices != labels[:, None])
    return _build_difference_intervals(rows, labels[rows], losers, np.zeros(len(rows)), np.full(len(rows), np.inf))


def _build_log_ratio_intervals(low: Floats, high: Floats, is_hidden: Mask, is_coarse: bool) -> Intervals:
    """Differences of scores are log-ratios of probabilities. For coarse answers, every pair adds information."""
    row_count, class_count = low.shape
    order = np.argsort(-np.where(is_hidden, -np.inf, np.maximum(low, -1e300)), axis=1, kind="stable")
    first, second = np.triu_indices(class_count, 1)
    is_paired = (first < ANCHOR_CLASS_COUNT) | (second < MAX_PAIRED_CLASSES) if is_coarse else first == 0
    first, second = first[is_paired], second[is_paired]
    low, high, is_hidden = (np.take_along_axis(values, order, axis=1) for values in (low, high, is_hidden))
    minimum, maximum = low.take(second, 1) - high.take(first, 1), high.take(second, 1) - low.take(first, 1)
    if is_hidden.any():
        maximum = np.where(is_hidden[:, second] & ~is_hidden[:, first], np.minimum(maximum, 0), maximum)
    rows, plus, minus = np.repeat(np.arange(row_count), len(first)), order.take(second, 1), order.take(first, 1)
    intervals = _build_difference_intervals(rows, plus.ravel(), minus.ravel(), minimum.ravel(), maximum.ravel())
    is_bounded = np.isfinite(intervals.low) | np.isfinite(intervals.high)
    return intervals if is_bounded.all() else intervals.take_subset(is_bounded)


def _build_difference_intervals(rows: Ints, plus: Ints, minus: Ints, low: Floats, high: Floats) -> Intervals:
    return Intervals(rows, np.column_stack([plus, minus]), np.tile([1.0, -1.0], (len(rows), 1)), low, high)
