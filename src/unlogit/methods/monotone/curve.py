"""The monotone curve from scores to answers: where to query it, and its knots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unlogit.methods.monotone.cone import SCORE_SLACK, Cone
from unlogit.methods.monotone.ranking import rank_values
from unlogit.utils.arrays import Floats, Mask

# Float64 roundoff in a score with weights of norm 1, with a wide margin. Empirical.
EXACT_SCORE_ERROR = 1e-12
# Triples determine the weights once this many more than the weights are collinear. Empirical.
_MIN_SURPLUS_TRIPLE_COUNT = 8
# The error of a score is taken as this many median residuals. The check tests it. Empirical.
_ERROR_PER_RESIDUAL = 40
# Each iteration of the robust fit shrinks its scale by this factor, which takes it from 1e-3 to roundoff.
_SCALE_FACTOR, _ITERATION_COUNT = 0.4, 30
# A plateau is this many times as wide as one rounding step at the mean slope, and this fraction of all scores.
_MIN_PLATEAU_STEP_COUNT, _MIN_PLATEAU_FRACTION = 4, 1e-3
# Any sigmoid is flat within this fraction of the range from its limits.
_TAIL_FRACTION = 0.1


def polish_weights(cone: Cone, matrix: Floats, values: Floats) -> tuple[Floats, float]:
    """Return better weights than the cone's centre, and the error of their scores, which may be infinite.

    On a straight piece of the curve, the middle of three consecutive answers interpolates the scores of the other two.
    That is a linear equation in the weights. Reweighted least squares discards the triples that span a knot.
    """
    ranks = rank_values(values)
    _, indices, counts = np.unique(ranks, return_index=True, return_counts=True)
    is_single = counts == 1
    middles = 1 + np.flatnonzero(is_single[:-2] & is_single[1:-1] & is_single[2:])
    lower, middle, upper = (indices[middles + offset] for offset in (-1, 0, 1))
    fractions = ((values[middle] - values[lower]) / (values[upper] - values[lower]))[:, None]
    equations = matrix[middle] - (1 - fractions) * matrix[lower] - fractions * matrix[upper]
    equations = equations[np.linalg.norm(equations, axis=1) > SCORE_SLACK]
    if len(equations) < (min_count := cone.weight_count + _MIN_SURPLUS_TRIPLE_COUNT):
        return cone.weights, np.inf
    weights, pivot_index = cone.weights.copy(), int(np.abs(cone.weights).argmax())
    is_free = np.arange(len(weights)) != pivot_index
    scale = float(np.quantile(np.abs(equations @ weights), 0.75))
    for _ in range(_ITERATION_COUNT):
        residuals = equations @ weights
        scale = max(scale * _SCALE_FACTOR, np.quantile(np.abs(residuals), 0.5), EXACT_SCORE_ERROR / 100)
        row_weights = 1 / (1 + (residuals / scale) ** 2)
        weights[is_free] -= np.linalg.lstsq(equations[:, is_free] * row_weights[:, None], residuals * row_weights)[0]
    # The result must still order the answers.
    scores = (matrix @ weights)[np.lexsort([matrix @ weights, ranks])]
    if np.max(np.maximum.accumulate(scores) - scores) > SCORE_SLACK:
        return cone.weights, np.inf
    residuals = np.abs(equations @ weights)
    score_error = max(_ERROR_PER_RESIDUAL * float(np.median(residuals)), EXACT_SCORE_ERROR)
    inliers = equations[residuals < score_error / 10][:, is_free]
    is_determined = len(inliers) >= min_count and np.linalg.matrix_rank(inliers, SCORE_SLACK) == is_free.sum()
    return (weights, score_error) if is_determined else (cone.weights, np.inf)


def has_plateaus(scores: Floats, values: Floats, step: float) -> bool:
    """Whether the curve is flat in two places, away from its tails and by more than rounding to `step` explains."""
    ranks, fractions = rank_values(values), (values - values.min()) / np.ptp(values)
    lows, highs = np.full(ranks.max() + 1, np.inf), np.full(ranks.max() + 1, -np.inf)
    is_central = (fractions > _TAIL_FRACTION) & (fractions < 1 - _TAIL_FRACTION)
    np.minimum.at(lows, ranks[is_central], scores[is_central])
    np.maximum.at(highs, ranks[is_central], scores[is_central])
    min_fraction = max(_MIN_PLATEAU_FRACTION, _MIN_PLATEAU_STEP_COUNT * step / np.ptp(values))
    return bool(is_central.any() and np.sum(highs - lows > min_fraction * np.ptp(scores[is_central])) >= 2)


@dataclass(frozen=True, eq=False)
class CurvePoints:
    """Answers by ascending score. A gap is the interval between two consecutive points."""

    scores: Floats
    values: Floats
    score_error: float
    # The error that is accepted in a value.
    tolerance: float

    @classmethod
    def from_answers(cls, scores: Floats, values: Floats, score_error: float, tolerance: float) -> CurvePoints:
        # Sorting both apart undoes any inversion within `score_error`.
        scores, values = np.sort(scores), np.sort(values)
        is_distinct = np.r_[True, np.diff(scores) > EXACT_SCORE_ERROR]
        return cls(scores[is_distinct], values[is_distinct], score_error, tolerance)

    @cached_property
    def _slopes(self) -> Floats:
        return np.diff(self.values) / np.diff(self.scores)

    @cached_property
    def _neighbour_slopes(self) -> Floats:
        """The slopes of the gaps before and after each gap, shape (2, gaps)."""
        return np.array([np.r_[np.nan, self._slopes[:-1]], np.r_[self._slopes[1:], np.nan]])

    @cached_property
    def is_resolved(self) -> Mask:
        """Whether each gap is flat, too narrow to split, or continues the line of a neighbour."""
        widths, slopes = np.diff(self.scores), self._slopes
        errors = np.abs(self._neighbour_slopes - slopes) * widths
        is_straight = (errors <= 2 * (self.tolerance + slopes * self.score_error)).any(axis=0)
        is_narrow = widths < 4 * max(self.score_error, SCORE_SLACK / 4)
        return np.asarray(is_straight | is_narrow | (np.diff(self.values) <= self.tolerance))

    def find_corners(self) -> tuple[Floats, Floats]:
        """Return the point in each gap where the lines of its two neighbours meet, or NaN."""
        (before, after), widths = self._neighbour_slopes, np.diff(self.scores)
        with np.errstate(all="ignore"):
            offsets = widths * (self._slopes - after) / (before - after)
            values = np.where(
                before < after, self.values[:-1] + before * offsets, self.values[1:] - after * (widths - offsets)
            )
        is_inside = (offsets > EXACT_SCORE_ERROR) & (offsets < widths - EXACT_SCORE_ERROR)
        is_inside &= np.r_[False, self.is_resolved[:-1]] & np.r_[self.is_resolved[1:], False]
        return np.where(is_inside, self.scores[:-1] + offsets, np.nan), values

    def plan_queries(self, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Return the low end, the score to query and the high end of each unresolved gap."""
        lows, highs, corners = self.scores[:-1], self.scores[1:], self.find_corners()[0]
        # An exact midpoint could make evenly spaced steps look like a line.
        targets = np.where(np.isnan(corners), lows + (highs - lows) * rng.uniform(0.4, 0.6, len(lows)), corners)
        return lows[~self.is_resolved], targets[~self.is_resolved], highs[~self.is_resolved]

    def sample_sloped_scores(self, count: int, rng: np.random.Generator) -> Floats:
        """Return scores inside the resolved gaps that rise, more often in wide ones. Empty if there are none."""
        widths = np.diff(self.scores) * (self.is_resolved & (np.diff(self.values) > self.tolerance))
        if not widths.any():
            return np.zeros(0)
        indices = rng.choice(len(widths), count, p=widths / widths.sum())
        return self.scores[indices] + widths[indices] * rng.random(count)

    def find_knots(self, max_error: float, has_corners: bool) -> tuple[Floats, Floats]:
        """Return few knots whose interpolation is within `max_error` of every point."""
        scores, values = self.scores, self.values
        if has_corners:
            corners, corner_values = self.find_corners()
            indices = np.flatnonzero(np.isfinite(corners))
            scores = np.insert(scores, indices + 1, corners[indices])
            values = np.maximum.accumulate(np.insert(values, indices + 1, corner_values[indices]))
        kept = [0]
        while (start := kept[-1]) < len(scores) - 1:
            widths, rises = scores[start + 1 :] - scores[start], values[start + 1 :] - values[start]
            slopes = rises / widths
            errors = max_error + slopes * self.score_error / 2
            min_slopes, max_slopes = (
                np.maximum.accumulate(slopes - errors / widths),
                np.minimum.accumulate(slopes + errors / widths),
            )
            ends = np.flatnonzero((min_slopes <= slopes) & (slopes <= max_slopes))
            flat_count = int(np.sum(rises == 0))
            # A plateau keeps its exact value, although a slightly tilted line would reach a little further.
            is_plateau = flat_count > 1 and widths[flat_count - 1] > 0.9 * widths[ends[-1]]
            kept.append(start + (flat_count if is_plateau else 1 + int(ends[-1])))
        # The curve is constant beyond its ends.
        kept = kept[int(values[kept[0]] == values[kept[1]]) : len(kept) - int(values[kept[-1]] == values[kept[-2]])]
        return scores[kept], values[kept]
