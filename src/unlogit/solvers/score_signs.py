"""The signs of scores that an even link hides: a square gives the same answer for score and −score."""

from dataclasses import replace

import numpy as np

from unlogit.observation.intervals import Intervals
from unlogit.utils.arrays import Floats

_START_COUNT, _MAX_STEP_COUNT = 12, 20
# A score's sign counts as unknown within this many times the fit's largest residual of zero. Empirical.
_UNKNOWN_SIGN_RESIDUALS = 3.0


def assign_score_signs(matrix: Floats, intervals: Intervals) -> Intervals:
    """Mirror the `intervals` of absolute scores on the rows where the best linear fit is negative."""
    low, high = intervals.low.copy(), intervals.high.copy()
    for score_index in np.unique(intervals.scores):
        is_own = intervals.scores[:, 0] == score_index
        is_fitted = is_own & intervals.is_two_sided & (intervals.low > 0)
        if not is_fitted.any():
            continue
        sizes, half_widths = (high + low)[is_fitted] / 2, (high - low)[is_fitted] / 2
        weights, residual = _fit_absolute_scores(matrix[intervals.rows[is_fitted]], sizes)
        scores = matrix[intervals.rows] @ weights
        is_mirrored = is_own & (scores < 0)
        # A misfit far above the intervals' widths refutes the link, and unknown signs must not hide it.
        is_unknown = is_own & (intervals.high < _UNKNOWN_SIGN_RESIDUALS * min(residual, half_widths.max()))
        low[is_mirrored], high[is_mirrored] = -intervals.high[is_mirrored], -intervals.low[is_mirrored]
        low[is_unknown], high[is_unknown] = -intervals.high[is_unknown], intervals.high[is_unknown]
    return replace(intervals, low=low, high=high)


def _fit_absolute_scores(matrix: Floats, sizes: Floats) -> tuple[Floats, float]:
    """Return the weights that minimise ‖|matrix · weights| − sizes‖ by alternation, and their largest residual.

    The first start has all scores positive. The others negate the rows with the smallest sizes, or those on one side
    of a random plane.
    """
    pseudoinverse, rng = np.linalg.pinv(matrix), np.random.default_rng(0)
    thresholds = np.quantile(sizes, np.linspace(0, 0.5, _START_COUNT))
    is_negative = np.hstack(
        [sizes[:, None] < thresholds, matrix @ rng.normal(size=(matrix.shape[1], _START_COUNT)) < 0]
    )
    for _ in range(_MAX_STEP_COUNT):
        weights = pseudoinverse @ np.where(is_negative, -sizes[:, None], sizes[:, None])
        scores = matrix @ weights
        if np.array_equal(is_negative, is_negative := scores < 0):
            break
    residuals = np.abs(scores) - sizes[:, None]
    best_index = int(np.argmin(np.linalg.norm(residuals, axis=0)))
    orientation = -1 if is_negative[:, best_index].mean() > 0.5 else 1
    return orientation * weights[:, best_index], float(np.abs(residuals[:, best_index]).max())
