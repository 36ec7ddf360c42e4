"""Feasible regions of the parameters: ellipsoids and polytopes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.numerics.indicator_matrix import IndicatorMatrix
from unlogit.numerics.matrix import Matrix, sample_displacements, solve_gram, whiten_directions
from unlogit.numerics.support_function import bound_directions, bound_well_conditioned_directions
from unlogit.utils.arrays import Floats

# Above this many multiplications, a least-squares fit's bounds come from its ellipsoid alone.
_MAX_INFLUENCE_MULTIPLICATIONS = 1e8
# Above this many parameters the dual solver gets so few steps that more constraints per parameter tighten nothing.
_MANY_PARAMETERS, _CERTIFICATE_CONSTRAINTS_PER_PARAMETER = 120, 4


@dataclass(frozen=True, eq=False)
class Region(ABC):
    centre: Floats
    # R, where ‖R(θ − centre)‖ ≈ 1 is the region's typical size and shape. The spread of a direction c is ‖R⁻ᵀc‖.
    precision_root: Floats

    def compute_spreads(self, directions: Floats) -> Floats:
        return np.asarray(np.linalg.norm(whiten_directions(self.precision_root, directions), axis=1))

    @property
    @abstractmethod
    def radius(self) -> float:
        """The region's approximate radius, in spreads."""

    @abstractmethod
    def compute_extent(self, directions: Floats, slack: float, normaliser: Floats | None) -> tuple[Floats, Floats]:
        """Bound the decrease and increase of each direction·θ from the centre, with every interval widened by `slack`.

        In a scale-free problem, `normaliser`·θ is fixed at its value at the centre.
        """


@dataclass(frozen=True, eq=False)
class Ellipsoid(Region):
    """The region of a weighted least-squares fit. Each row of `matrix`, if given, errs by at most `half_widths`."""

    radius_in_spreads: float
    matrix: Matrix | None = None
    half_widths: Floats | None = None

    @property
    @override
    def radius(self) -> float:
        return self.radius_in_spreads

    @override
    def compute_extent(self, directions: Floats, slack: float, normaliser: Floats | None) -> tuple[Floats, Floats]:
        distance = self.radius_in_spreads * self.compute_spreads(directions)
        if self.matrix is None or self.half_widths is None:
            return distance, distance
        relative_half_widths = 1 + slack / self.half_widths
        if slack:
            distance = float(np.linalg.norm(relative_half_widths)) * self.compute_spreads(directions)
        if slack or np.prod(self.matrix.shape) * len(directions) < _MAX_INFLUENCE_MULTIPLICATIONS:
            influence = (self.matrix.to_dense() / self.half_widths[:, None]) @ solve_gram(
                self.precision_root, directions.T
            )
            distance = np.minimum(distance, relative_half_widths @ np.abs(influence))
        return distance, distance


@dataclass(frozen=True, eq=False)
class InitialGuess(Ellipsoid):
    """A starting point that has not been fitted to the answers. It has no bounds, and cannot be checked."""

    radius_in_spreads: float = np.inf


@dataclass(frozen=True, eq=False)
class Polytope(Region):
    """{θ : constraints θ ≤ limits}. Constraints far from the centre are omitted, which can only enlarge it."""

    constraints: Matrix
    limits: Floats
    parameter_scale: float

    @property
    @override
    def radius(self) -> float:
        return float(1 + 1.5 * np.sqrt(len(self.centre)))

    @override
    def compute_extent(self, directions: Floats, slack: float, normaliser: Floats | None) -> tuple[Floats, Floats]:
        blocks, gaps = self.constraints, self.limits + slack - self.constraints.multiply_by(self.centre)
        if len(self.centre) > _MANY_PARAMETERS and len(gaps):
            distances = gaps / (
                np.linalg.norm(blocks.multiply_by(sample_displacements(self.precision_root, 48)), axis=1) + 1e-300
            )
            is_near = distances <= np.sort(distances)[: _CERTIFICATE_CONSTRAINTS_PER_PARAMETER * len(self.centre)][-1]
            # The nearest constraints may all bound a rare level's weight from the same side.
            selections = [] if isinstance(blocks, IndicatorMatrix) else [is_near]
            for is_used in (*selections, np.ones_like(is_near)):
                if extent := self._compute_well_conditioned_extent(
                    blocks.take_rows(is_used), gaps[is_used], directions, normaliser
                ):
                    return extent
        constraints = blocks.to_dense()
        unbounded = np.full(len(directions), np.inf), np.full(len(directions), np.inf)
        if normaliser is None:
            return bound_directions(constraints, gaps, self.parameter_scale, directions) or unbounded
        pivot = int(np.argmax(np.abs(normaliser)))

        def restrict_to_slice(rows: Floats) -> Floats:
            return np.asarray(np.delete(rows - np.outer(rows[:, pivot], normaliser / normaliser[pivot]), pivot, axis=1))

        extent = bound_directions(
            restrict_to_slice(constraints), gaps, self.parameter_scale, restrict_to_slice(directions)
        )
        if extent is None or np.isfinite(np.stack(extent)).all():
            return extent or unbounded
        # If the slice is unbounded, the opposite slice may be feasible too, and the normaliser's sign is then unknown.
        opposite_gaps = gaps + 2 * constraints[:, pivot] * (normaliser @ self.centre) / normaliser[pivot]
        return (
            unbounded
            if bound_directions(
                restrict_to_slice(constraints), opposite_gaps, self.parameter_scale, restrict_to_slice(directions[:1])
            )
            else extent
        )

    def _compute_well_conditioned_extent(
        self, constraints: Matrix, gaps: Floats, directions: Floats, normaliser: Floats | None
    ) -> tuple[Floats, Floats] | None:
        if normaliser is not None:
            # Eliminating the normalised weight would fill in the blocks, so use a thin slab that contains the slice.
            value = float(normaliser @ self.centre)
            constraints = constraints.append_rows(np.array([normaliser, -normaliser]))
            gaps = np.r_[gaps, np.full(2, min(float(np.median(gaps)) / 10, 1e-3 * value))]
            directions = directions - np.outer(directions @ self.centre / value, normaliser)
        if isinstance(constraints, IndicatorMatrix):  # its factor is far better conditioned
            constraints, directions = constraints.sparse_factor, constraints.convert_directions(directions)
        return bound_well_conditioned_directions(constraints, gaps, self.parameter_scale, directions)
