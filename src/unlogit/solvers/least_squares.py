"""Weighted least squares for precise answers, whose intervals are narrow enough to fit by their midpoints."""

from dataclasses import dataclass

import numpy as np

from unlogit.numerics.matrix import solve_gram
from unlogit.solvers.regions import Ellipsoid
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats, Ints

# The fit is rank deficient if a pivot is below this fraction of its column's norm. Empirical.
_RANK_TOLERANCE = 1e-11
# The smallest half-width relative to the largest midpoint: about float64's unit roundoff.
_MIN_RELATIVE_HALF_WIDTH = 1e-16
# Only this many of the largest violations are tested against the region, to limit the cost.
_MAX_TESTED_VIOLATIONS = 200


@dataclass(frozen=True, eq=False)
class LeastSquaresFit:
    region: Ellipsoid
    is_determined: bool
    # Σ (error / half-width)² minus the interval count. It is at most 0 for the true parameters, so also for this fit.
    excess: float


def fit_least_squares(system: System, indices: Ints, prior: Floats | None = None) -> LeastSquaresFit:
    """Fit the midpoints of the two-sided intervals at `indices`, weighted by their inverse half-widths."""
    low, high = system.intervals.low[indices], system.intervals.high[indices]
    matrix, midpoint = system.build_matrix(indices), (low + high) / 2
    half_width = np.maximum((high - low) / 2, _MIN_RELATIVE_HALF_WIDTH * np.abs(midpoint).max(initial=0) + 1e-100)
    precision_root = matrix.factorise_gram(1 / half_width, prior)
    is_determined = bool(
        np.all(np.abs(precision_root.diagonal()) > _RANK_TOLERANCE * np.linalg.norm(precision_root, axis=0))
    )
    centre, residual = np.zeros(len(precision_root)), midpoint
    for _ in range(3 if is_determined else 0):  # iterative refinement removes the factorisation's error
        gradient = matrix.multiply_transposed(residual / half_width**2)
        centre = centre + solve_gram(precision_root, gradient if prior is None else gradient - prior @ centre)
        residual = midpoint - matrix.multiply_by(centre)
    excess = float(np.sum((residual / half_width) ** 2)) - len(indices) if is_determined else 0.0
    return LeastSquaresFit(
        Ellipsoid(centre, precision_root, float(np.sqrt(len(indices))), matrix, half_width), is_determined, excess
    )


def violates_interval(system: System, region: Ellipsoid) -> bool:
    """Whether some interval, one-sided ones included, lies wholly outside the region."""
    values = system.compute_values(region.centre)
    violations = np.maximum(system.intervals.low - values, values - system.intervals.high)
    worst_indices = np.flatnonzero(violations > 0)
    worst_indices = worst_indices[np.argsort(-violations[worst_indices])[:_MAX_TESTED_VIOLATIONS]]
    return bool(
        len(worst_indices)
        and np.any(
            violations[worst_indices]
            > region.radius * region.compute_spreads(system.build_matrix(worst_indices).to_dense())
        )
    )
