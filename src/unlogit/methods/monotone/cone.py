"""The weights whose scores are in the order of the answers.

If a higher answer implies a higher score, each pair of answers is a linear inequality on the weights, whatever the
monotone function is. The solutions form a cone, since the score has no scale. Its analytic centre is the estimate.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from unlogit.numerics.analytic_centre import LOOSE_CENTRALITY_TOLERANCE, find_analytic_centre
from unlogit.numerics.matrix import Matrix
from unlogit.numerics.support_function import bound_directions
from unlogit.utils.arrays import Floats, Ints

# Each fit is cubic in the terms, and a search takes a hundred fits.
MAX_TERM_COUNT = 200
# The most distinct answers of a step function. Up to this many, every boundary between two has a threshold parameter.
MAX_STEP_COUNT = 64
# With more, a boundary has one only if both answers occur more often than this. Otherwise rows are compared in pairs.
_MAX_PAIRED_ROW_COUNT = 3
# The roundoff allowed in a score, for weights of norm 1: some eight float32 epsilons. Empirical.
SCORE_SLACK = 1e-6
# The scores must correlate with the ranks by this much, which excludes weights of zero. Far below any real fit.
_MIN_COVARIANCE = 0.02
# The prior gives the weights a norm near 1. A much smaller one means that only `SCORE_SLACK` admits them. Empirical.
_MIN_WEIGHT_NORM = 0.25
# The prior precision of all thresholds together, relative to that of one weight.
_THRESHOLD_PRECISION = 0.02


@dataclass(frozen=True, eq=False)
class Cone:
    """{θ : `constraints` θ ≤ `SCORE_SLACK`}, where θ is the weights, then the thresholds."""

    constraints: Floats
    # Its weights have norm 1.
    centre: Floats
    # R, where RᵀR is the barrier's Hessian at the centre.
    precision_root: Floats
    # For each boundary between consecutive ranks, a vector whose product with θ is a score on that boundary.
    boundaries: Floats
    weight_count: int

    @property
    def weights(self) -> Floats:
        return self.centre[: self.weight_count]

    @cached_property
    def boundary_scores(self) -> Floats:
        return np.asarray(self.boundaries @ self.centre)

    def build_margin_directions(self, matrix: Floats, boundary_indices: Ints) -> Floats:
        """Return the vectors whose product with θ is each row's score less that of its boundary."""
        directions = -self.boundaries[boundary_indices]
        directions[:, : self.weight_count] += matrix
        return directions

    def whiten_directions(self, directions: Floats) -> Floats:
        """Return vectors whose norms are the extents of the barrier's ellipsoid along `directions`."""
        return np.asarray(linalg.solve_triangular(self.precision_root, directions.T, trans="T").T)

    def bound_products(self, directions: Floats, pivot_index: int, slack: float) -> tuple[Floats, Floats]:
        """Bound the decrease and increase of each direction·θ from the centre, with weight `pivot_index` fixed."""
        gaps = 2 * max(slack, SCORE_SLACK / _MIN_WEIGHT_NORM / 2) - self.constraints @ self.centre
        constraints, directions = (np.delete(array, pivot_index, axis=1) for array in (self.constraints, directions))
        is_free = directions.any(axis=1)
        extents = np.zeros((2, len(directions)))
        bounds = bound_directions(constraints, gaps, 1.0, directions[is_free])
        extents[:, is_free] = np.inf if bounds is None else bounds
        return extents[0], extents[1]


def fit_cone(matrix: Floats, ranks: Ints, previous_scores: Floats | None = None) -> Cone | None:
    """Return None if no weights order the rows of `matrix` as their dense `ranks` do, or if those are all equal."""
    weight_count, centred = matrix.shape[1], matrix - matrix.mean(axis=0)
    covariances = centred.T @ (ranks - ranks.mean())
    if not np.abs(covariances).max(initial=0) > 0:
        return None
    covariances /= np.linalg.norm(covariances)
    weights = np.linalg.lstsq(centred, ranks if previous_scores is None else previous_scores, rcond=1e-8)[0]
    weights = weights / np.copysign(np.linalg.norm(weights), weights @ covariances) if weights.any() else covariances
    constraints, boundaries, thresholds = _build_constraints(matrix, ranks, matrix @ weights)
    start, count = np.r_[weights, thresholds], len(constraints)
    precisions = np.r_[np.ones(weight_count), np.full(len(thresholds), _THRESHOLD_PRECISION / (len(thresholds) or 1))]
    centre = find_analytic_centre(
        Matrix.from_dense(np.vstack([constraints, np.r_[-covariances, np.zeros(len(thresholds))]])),
        np.r_[np.full(count, SCORE_SLACK), -_MIN_COVARIANCE * _MIN_WEIGHT_NORM],
        start,
        np.full(count + 1, max((constraints @ start).max(), SCORE_SLACK)),
        np.diag(count * precisions),
        LOOSE_CENTRALITY_TOLERANCE,
    )
    if centre is None or (norm := np.linalg.norm(centre.point[:weight_count])) < _MIN_WEIGHT_NORM:
        return None
    return Cone(constraints, centre.point / norm, centre.precision_root * norm, boundaries, weight_count)


def _build_constraints(matrix: Floats, ranks: Ints, scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the constraints, the boundaries, and the thresholds that suit `scores`."""
    counts = np.bincount(ranks)
    groups = np.split(np.lexsort([scores, ranks]), np.cumsum(counts)[:-1])
    has_threshold = (np.minimum(counts[:-1], counts[1:]) > _MAX_PAIRED_ROW_COUNT) | (len(counts) <= MAX_STEP_COUNT)
    threshold_count = int(has_threshold.sum())
    # Each threshold is a further point, whose score is its parameter.
    points = linalg.block_diag(matrix, np.eye(threshold_count)) if threshold_count else matrix
    pairs, boundary_indices, thresholds = [], [], []
    for lower, upper, is_threshold in zip(groups, groups[1:], has_threshold, strict=False):
        if is_threshold:
            index = len(matrix) + len(thresholds)
            pairs += [(lower, np.full(len(lower), index)), (np.full(len(upper), index), upper)]
            thresholds.append((scores[lower[-1]] + scores[upper[0]]) / 2)
        else:
            index = lower[-1] if len(lower) <= len(upper) else upper[0]
            pairs.append((np.repeat(lower, len(upper)), np.tile(upper, len(lower))))
        boundary_indices.append(index)
    lower_indices, upper_indices = map(np.concatenate, zip(*pairs, strict=True))
    return points[lower_indices] - points[upper_indices], points[boundary_indices], np.array(thresholds)
