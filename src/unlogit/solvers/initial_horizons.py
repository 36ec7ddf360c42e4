"""Horizons before the first event, such as time 0, at which the cumulative hazard is 0 on every row.

Their intercept is −∞, so the answers bound it only from above. It is fixed at a value that gives the same answers,
which keeps the other weights exactly determined.
"""

from dataclasses import replace

import numpy as np

from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.intervals import Intervals
from unlogit.solvers.problem import Problem
from unlogit.utils.arrays import Mask

# The score of the first row. exp(score) stays below float64's roundoff while other rows score up to 60 more.
_FIXED_SCORE = -100.0


def find_initial_horizons(problem: Problem, hypothesis: Hypothesis) -> Mask:
    """Return a mask of the answers' columns that are precisely the output of a score of −∞ on every row."""
    answers = problem.dataset.answers.values
    is_initial = (answers == hypothesis.compute_outputs(np.full((1, 1), -np.inf))).all(axis=0)
    return is_initial & (not is_initial.all() and not problem.quantiser.is_coarse)


def fix_initial_horizons(intervals: Intervals, is_initial: Mask) -> Intervals:
    is_fixed = is_initial[intervals.scores[:, 0]] & (intervals.rows == 0)
    low, high = (np.where(is_fixed, _FIXED_SCORE, end) for end in (intervals.low, intervals.high))
    return replace(intervals, low=low, high=high)
