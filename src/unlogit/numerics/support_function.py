"""Upper bounds on a polytope's support function in many directions, each with a dual certificate.

Any y ≥ 0 with Aᵀy = c proves cᵀθ ≤ bᵀy. Douglas-Rachford splitting improves y for all directions together, at two
matrix products a step. The last iterate is corrected to be dual feasible, so stopping early only loosens the bounds.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import linalg

from unlogit.numerics.analytic_centre import Centre, find_analytic_centre
from unlogit.numerics.matrix import Matrix, compute_axes, whiten_directions
from unlogit.utils.arrays import Floats

# Scaled weights are assumed to lie in a box of this many times the largest estimate, as docs/method.md states.
_MAX_WEIGHT_RATIO = 1e5
# A bound beyond this fraction of the box may depend on that assumption, and is reported as infinite. Empirical.
_MAX_BOX_FRACTION = 1e-3
# A slack is at least this fraction of its summands: about 10,000 float64 roundoffs, so it keeps four digits.
_MIN_RELATIVE_SLACK = 1e-12
# A dual bound is enlarged by this fraction for each unit of the condition number, up to this fraction.
_ROUNDOFF_PER_CONDITION_NUMBER, _MAX_ROUNDOFF_MARGIN = 1e-14, 0.01
# With fewer parameters, removing those that no constraint reads saves no time.
_MIN_REDUCED_PARAMETER_COUNT = 60
# Limits on the iterations. On 600 parameters, doubling `_MIN_STEPS` tightens the bounds by a fifth.
_MAX_STEPS, _MIN_STEPS, _MAX_MULTIPLICATIONS = 80, 6, 6e9
# Empirical: the bounds change little within a factor of two of `_STEP_SIZE`.
_STEP_SIZE, _OVER_RELAXATION, _POLISHING_STEPS = 0.4, 1.7, 3
# Directions are processed in chunks whose multipliers fit in the processor's cache.
_MAX_CHUNK_ELEMENTS = 500_000
# Chunks are processed in parallel. Each thread holds several copies of its chunk.
_MAX_THREADS = 4
# The float32 normal equations are used only if no parameter's variance is inflated more by the others. Empirical.
_MAX_VARIANCE_INFLATION = 1e5


def bound_directions(
    constraints: Floats, gaps: Floats, parameter_scale: float, directions: Floats
) -> tuple[Floats, Floats] | None:
    """Bound the decrease and increase of each direction·x over {x : constraints x ≤ gaps}, or None if it is empty.

    `parameter_scale` is the magnitude of the parameters that x displaces.
    """
    parameter_count, box_limit = constraints.shape[1], _MAX_WEIGHT_RATIO * parameter_scale
    if parameter_count == 0:
        return np.zeros(len(directions)), np.zeros(len(directions))
    if parameter_count > max(_MIN_REDUCED_PARAMETER_COUNT, 2 * len(constraints)):
        return _bound_in_row_space(constraints, gaps, parameter_scale, directions)
    constraints, gaps = (
        np.vstack([constraints, np.eye(parameter_count), -np.eye(parameter_count)]),
        np.r_[gaps, np.full(2 * parameter_count, box_limit)],
    )

    def find_centre(limits: Floats) -> Centre | None:
        matrix, expected_slacks = Matrix.from_dense(constraints), np.maximum(np.abs(limits), 1e-300)
        return find_analytic_centre(matrix, limits, np.zeros(parameter_count), expected_slacks, None)

    if (centre := find_centre(gaps)) is None:
        return None
    # An unbounded direction puts the centre far away, where roundoff can exceed the slacks of the other directions.
    min_slack = _MIN_RELATIVE_SLACK * np.abs(constraints) @ np.abs(centre.point)
    if np.any(gaps - constraints @ centre.point < min_slack):
        gaps = gaps + _MIN_RELATIVE_SLACK * box_limit * np.abs(constraints).sum(axis=1)  # enough anywhere in the box
        if (centre := find_centre(gaps)) is None:
            return None
    slack = gaps - constraints @ centre.point
    basis, precision_root = linalg.qr(
        constraints / slack[:, None], mode="economic", overwrite_a=True, check_finite=False
    )
    whitened = whiten_directions(precision_root, directions)
    norms = np.linalg.norm(whitened, axis=1)
    decrease, increase = _minimise_dual_bounds(Matrix.from_dense(basis), np.ones(len(basis)), None, whitened, norms)
    # Beside an unbounded direction, the factorisation is ill-conditioned and `shift` cancels most of a bound.
    pivots = np.abs(precision_root.diagonal())
    margin = 1 + min(_ROUNDOFF_PER_CONDITION_NUMBER * pivots.max() / pivots.min(), _MAX_ROUNDOFF_MARGIN)
    decrease, increase = margin * decrease, margin * increase
    shift, max_finite_extent = directions @ centre.point, _MAX_BOX_FRACTION * box_limit * np.abs(directions).max(axis=1)
    decrease, increase = decrease - shift, increase + shift
    return np.where(decrease > max_finite_extent, np.inf, decrease), np.where(
        increase > max_finite_extent, np.inf, increase
    )


def _bound_in_row_space(
    constraints: Floats, gaps: Floats, parameter_scale: float, directions: Floats
) -> tuple[Floats, Floats] | None:
    """`bound_directions` for few constraints, which bound no direction outside the span of their rows."""
    basis, scale = linalg.qr(constraints.T, mode="economic")[0], parameter_scale * np.sqrt(constraints.shape[1])
    coordinates = directions @ basis
    residuals = np.linalg.norm(directions - coordinates @ basis.T, axis=1)
    is_spanned = residuals <= _MIN_RELATIVE_SLACK * np.linalg.norm(directions, axis=1)
    extent = np.full((2, len(directions)), np.inf)
    if is_spanned.any():
        if (spanned := bound_directions(constraints @ basis, gaps, scale, coordinates[is_spanned])) is None:
            return None
        extent[:, is_spanned] = np.array(spanned) + residuals[is_spanned] * _MAX_WEIGHT_RATIO * scale
    return extent[0], extent[1]


def bound_well_conditioned_directions(
    constraints: Matrix, gaps: Floats, parameter_scale: float, directions: Floats
) -> tuple[Floats, Floats] | None:
    """A faster `bound_directions` that keeps the blocks and needs no QR. None if unbounded or ill-conditioned."""
    parameter_count = constraints.shape[1]
    centre = find_analytic_centre(
        constraints,
        gaps,
        np.zeros(parameter_count),
        np.abs(gaps),
        np.eye(parameter_count) / (_MAX_WEIGHT_RATIO * parameter_scale) ** 2,
    )
    if centre is None:
        return None
    weights = 1 / (gaps - constraints.multiply_by(centre.point))
    precision_root = constraints.factorise_gram(weights)
    if not precision_root.diagonal().all():
        return None
    with np.errstate(over="ignore", invalid="ignore"):  # the next test rejects an overflow
        covariance = (inverse_root := compute_axes(precision_root)) @ inverse_root.T
    variances = covariance.diagonal()
    is_bounded = variances.max() < (_MAX_BOX_FRACTION * _MAX_WEIGHT_RATIO * parameter_scale) ** 2  # else the prior acts
    if not (is_bounded and np.max(variances * np.sum(precision_root**2, axis=0)) < _MAX_VARIANCE_INFLATION):
        return None
    decrease, increase = _minimise_dual_bounds(
        constraints, weights, covariance, directions, np.linalg.norm(directions @ inverse_root, axis=1)
    )
    shift = directions @ centre.point
    return (decrease - shift, increase + shift) if np.isfinite([decrease, increase]).all() else None


def _minimise_dual_bounds(
    constraints: Matrix, weights: Floats, covariance: Floats | None, directions: Floats, norms: Floats
) -> Floats:
    """Approximately minimise Σy over y ≥ 0 with Aᵀy = c, for c = −direction and +direction. Shape (2, directions).

    A is the weighted `constraints`, and `covariance` is (AᵀA)⁻¹, or None for the identity. `norms` are the norms of
    `directions` under `covariance`.
    """
    scale = weights.max()  # float32 has a small range
    float64_projector, float32_projector = (
        _Projector(constraints.scale_and_regroup(weights / scale, dtype), covariance, scale) for dtype in (float, "f4")
    )
    constraint_count = constraints.shape[0]
    # Aᵀ null_vector = 0. At the exact analytic centre it is all ones.
    null_vector = 1 + float64_projector.compute_correction(0.0, np.ones((constraint_count, 1)))
    if null_vector.min() <= 0:
        return np.full((2, len(directions)), np.inf)
    unit_directions = directions.T / (scale * np.maximum(norms, 1e-300))
    right_sides = np.hstack([-unit_directions, unit_directions])
    step_count = int(
        np.clip(
            _MAX_MULTIPLICATIONS / (float64_projector.multiplication_count * right_sides.shape[1]),
            _MIN_STEPS,
            _MAX_STEPS,
        )
    )

    def compute_dual_bounds(right_side: Floats) -> Floats:
        multipliers = _optimise_multipliers(float32_projector, right_side.astype(np.float32), step_count).astype(float)
        multipliers += float64_projector.compute_correction(right_side, multipliers)
        null_coefficient = np.maximum(-(multipliers / null_vector).min(axis=0), 0)
        return np.asarray(multipliers.sum(axis=0) + null_coefficient * null_vector.sum())

    chunks = np.array_split(
        right_sides, 1 + right_sides.shape[1] // max(64, _MAX_CHUNK_ELEMENTS // constraint_count), axis=1
    )
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as executor:
        return np.asarray(np.concatenate(list(executor.map(compute_dual_bounds, chunks))).reshape(2, -1) * norms)


class _Projector:
    def __init__(self, constraints: Matrix, covariance: Floats | None, scale: float) -> None:
        self.constraints, dtype = constraints, constraints.blocks[0].values.dtype
        self._covariance = None if covariance is None else (covariance * scale**2).astype(dtype)
        self.multiplication_count = 2 * sum(block.values.size for block in constraints.blocks) + (
            0 if covariance is None else covariance.size
        )

    def compute_correction(self, right_side: Floats | float, multipliers: Floats) -> Floats:
        """Return the minimum-norm change to the multipliers y after which Aᵀy = `right_side`."""
        residual = right_side - self.constraints.multiply_transposed(multipliers)
        return self.constraints.multiply_by(residual if self._covariance is None else self._covariance @ residual)


def _optimise_multipliers(projector: _Projector, right_side: Any, step_count: int) -> Floats:
    """Return multipliers y ≥ 0, shape (constraints, directions), with Aᵀy ≈ `right_side`."""
    constraint_count = projector.constraints.shape[0]
    step_size = _STEP_SIZE / constraint_count**0.5
    z = (
        2 * np.maximum(projector.compute_correction(right_side, np.zeros((constraint_count, 1), right_side.dtype)), 0)
        - step_size
    )
    for _ in range(step_count):  # in place, since a pass over these arrays costs as much as a product
        reflected = np.abs(z)
        reflected -= step_size
        change = projector.compute_correction(right_side, reflected)
        change -= np.minimum(z, 0, out=reflected)
        change -= step_size
        change *= _OVER_RELAXATION
        z += change
    multipliers = np.maximum(z, 0, out=z)
    for _ in range(_POLISHING_STEPS):  # alternating projections reduce the final correction
        multipliers += _OVER_RELAXATION * projector.compute_correction(right_side, multipliers)
        np.maximum(multipliers, 0, out=multipliers)
    return np.asarray(multipliers)
