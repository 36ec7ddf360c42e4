"""The mean and covariance of a polytope, by parallel expectation propagation (Minka 2001).

A cut through the mean divides the volume almost evenly. One through the analytic centre does so less, since redundant
constraints repel that centre. The moments guide queries and point estimates; no bound depends on them.
"""

import numpy as np
from scipy import special
from scipy.linalg import lapack

from unlogit.numerics.analytic_centre import Centre
from unlogit.numerics.matrix import compute_axes, solve_gram
from unlogit.utils.arrays import Floats

# It takes 3 to 10 iterations for the mean to move by less than this many standard deviations. Empirical.
_MAX_ITERATIONS, _TOLERANCE = 30, 0.02
# Undamped parallel updates oscillate. Each constraint starts from this fraction of its barrier term. Empirical.
_DAMPING, _INITIAL_PRECISION = 0.6, 0.6
# Beyond this z-score a truncated normal's variance is lost to roundoff.
_MAX_Z_SCORE = 30
# A cavity keeps this fraction of the precision, even if its constraint alone bounds a direction.
_MIN_CAVITY_FRACTION = 1e-6


def approximate_moments(constraints: Floats, limits: Floats, centre: Centre, prior: Floats) -> Centre | None:
    """Approximate N(0, `prior`⁻¹) within {θ : constraints θ ≤ limits}, starting from the analytic `centre`.

    Return None unless the mean is inside the polytope.
    """
    # In these coordinates the centre is 0, its precision is the identity, and each constraint is row · x ≤ 1.
    axes = compute_axes(centre.precision_root)
    rows = constraints @ axes / (limits - constraints @ centre.point)[:, None]
    prior_precision, prior_shift = axes.T @ prior @ axes, -axes.T @ (prior @ centre.point)
    precisions, shifts = np.full(len(rows), _INITIAL_PRECISION), np.full(len(rows), -_INITIAL_PRECISION)
    mean, precision_root = np.zeros(len(axes)), np.eye(len(axes))
    for iteration in range(_MAX_ITERATIONS):
        precision_root, failed = lapack.dpotrf((rows.T * precisions) @ rows + prior_precision)
        if failed:
            return None
        previous_mean, mean = mean, solve_gram(precision_root, rows.T @ shifts + prior_shift)
        if iteration and np.mean((precision_root @ (mean - previous_mean)) ** 2) < _TOLERANCE**2:
            break
        variances = np.sum((rows @ compute_axes(precision_root)) ** 2, axis=1) + 1e-100
        cavity_precisions = np.maximum(1 / variances - precisions, _MIN_CAVITY_FRACTION / variances)
        cavity_shifts = rows @ mean / variances - shifts
        means, tilted_precisions = _truncate_normals(cavity_shifts / cavity_precisions, cavity_precisions)
        precisions += _DAMPING * (tilted_precisions - cavity_precisions - precisions)
        shifts += _DAMPING * (means * tilted_precisions - cavity_shifts - shifts)
    if not (np.isfinite(mean).all() and np.all(rows @ mean < 1)):
        return None
    return Centre(centre.point + axes @ mean, precision_root @ centre.precision_root)


def _truncate_normals(means: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """Return the means and precisions of normal distributions, given that each value is at most 1."""
    deviations = precisions**-0.5
    z_scores = np.clip((1 - means) / deviations, -_MAX_Z_SCORE, _MAX_Z_SCORE)
    hazards = np.sqrt(2 / np.pi) / special.erfcx(-z_scores / np.sqrt(2))
    return means - deviations * hazards, precisions / (1 - hazards * (hazards + z_scores))
