"""Minimum description length segmentation of the scores along one input, and the breakpoints between segments."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import optimize

from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import compute_term_penalty, list_common_shapes, list_smooth_shapes
from unlogit.models.factors import Curve
from unlogit.utils.arrays import Floats, Ints, Mask

# Description lengths, in parameters, of a segment and of a point that lies on no segment.
_SEGMENT_COST = 1.5
_ISOLATED_POINT_COST = 2.2
# Extrapolating a segment past its last point amplifies the answers' error by about this factor. Empirical.
_PRECISE_EXTRAPOLATION_FACTOR = 300.0
_COARSE_EXTRAPOLATION_FACTOR = 3.0
# The largest accepted sum of squared errors, in half-widths, is linear in the number of redundant points.
_SQUARED_ERROR_PER_POINT = 0.5  # above 1/3, the variance of uniform rounding error
_SQUARED_ERROR_OFFSET = 1.3  # empirical
# Points this close, relative to their value, are about adjacent float32 numbers.
_COINCIDENCE_TOLERANCE = 3e-7
# Indices of the two columns that follow the shapes' in `_find_fitting_runs`.
_ZERO_COLUMN_INDEX, _SCORE_COLUMN_INDEX = -2, -1

# The shapes that, with a constant, span the curves of one segment.
type ShapeBasis = tuple[SearchTerm, ...]


@dataclass(frozen=True, eq=False)
class LineProfile:
    """Scores along one input, sorted by `x`. Each true score is within `half_widths` of `y`."""

    input_index: int
    x: Floats
    y: Floats
    half_widths: Floats
    is_coarse: bool

    def __len__(self) -> int:
        return len(self.x)

    def build_columns(self, shapes: Sequence[SearchTerm], x: Floats | None = None) -> Floats:
        x = self.x if x is None else x
        rows = np.broadcast_to(x[:, None], (len(x), self.input_index + 1))
        return np.array(
            [math.prod((factor.evaluate_rows(rows) for factor in shape), start=np.ones(len(x))) for shape in shapes]
        ).T

    def count_redundant_points(self, shapes: Sequence[SearchTerm], tolerance_factor: float = 1.0) -> int | None:
        """Return the residual degrees of freedom of a least-squares fit of `shapes`, or None if they do not fit."""
        columns = self.build_columns([(), *shapes]) / self.half_widths[:, None]
        columns = columns[:, np.isfinite(columns).all(axis=0)]  # a variant of a logarithm can be undefined at an end
        columns /= np.linalg.norm(columns, axis=0) + 1e-300
        weights, _, rank, _ = np.linalg.lstsq(columns, self.y / self.half_widths, rcond=1e-12)
        squared_error = np.sum((columns @ weights - self.y / self.half_widths) ** 2)
        redundant_count = len(self) - int(rank)
        is_fit = squared_error <= tolerance_factor**2 * _compute_max_squared_error(redundant_count)
        return redundant_count if is_fit else None


@dataclass(frozen=True)
class Segment:
    """The points from `first_index` to `last_index` lie on a curve in `basis`, which is None for an isolated point."""

    first_index: int
    last_index: int
    basis: ShapeBasis | None

    @property
    def point_count(self) -> int:
        return self.last_index - self.first_index + 1

    @property
    def cost(self) -> float:
        return _ISOLATED_POINT_COST if self.basis is None else _compute_basis_cost(self.basis)

    @property
    def degree(self) -> int | None:
        """The degree, or None if the segment is not a polynomial."""
        basis = self.basis or ()
        monomials = [(Curve(shape[0].input_index, power=power),) for power, shape in enumerate(basis, 1)]
        return len(basis) if list(basis) == monomials else None


@dataclass(frozen=True)
class Breakpoint:
    """Two segments meet at `x`. `order` is that of the lowest discontinuous derivative: 0 is a jump."""

    x: float
    order: int


class _BasisCatalogue:
    """Bases by increasing cost, indexed so that all can be fitted at once."""

    def __init__(self, bases: Sequence[ShapeBasis]) -> None:
        self.bases = sorted(dict.fromkeys(bases), key=_compute_basis_cost)
        self.costs = np.array([_compute_basis_cost(basis) for basis in self.bases])
        self.parameter_counts = np.array([len(basis) + 1 for basis in self.bases])
        self.shapes = list(dict.fromkeys(shape for basis in self.bases for shape in basis))
        # Per basis: its indices in `shapes`, padded with the zero column, and then the score column.
        max_size = self.parameter_counts.max() - 1
        self.column_indices = np.array(
            [
                [*map(self.shapes.index, basis), *[_ZERO_COLUMN_INDEX] * (max_size - len(basis)), _SCORE_COLUMN_INDEX]
                for basis in self.bases
            ]
        )


def segment_profile(profile: LineProfile, input_low: float) -> list[Segment]:
    """Return the segments with the shortest total description. `input_low` is the minimum of the input's range."""
    if not len(profile):
        return []
    whole_line = _fit_single_segment(profile, input_low) if len(profile) > 2 else None
    if whole_line is not None and whole_line.cost < 2 * _SEGMENT_COST + 2:
        return [whole_line]
    segments = _find_optimal_partition(profile, _build_segment_catalogue(profile.input_index, input_low))
    if whole_line is not None and whole_line.cost <= sum(segment.cost for segment in segments):
        return [whole_line]
    return segments


def locate_breakpoint(profile: LineProfile, left: Segment, right: Segment) -> Breakpoint:
    """Return the smoothest breakpoint between two adjacent segments that is consistent with the points."""
    x = profile.x
    low, high = float(x[left.last_index]), float(x[right.first_index])
    jump = Breakpoint((low + high) / 2, 0)
    if left.basis is None or right.basis is None or not (left.basis or right.basis):
        return jump
    left_weights, right_weights = _fit_segment_weights(profile, left), _fit_segment_weights(profile, right)

    def compute_difference(values: Floats) -> Floats:
        left_columns, right_columns = (
            profile.build_columns([(), *(segment.basis or ())], np.atleast_1d(values)) for segment in (left, right)
        )
        return np.asarray(right_columns @ right_weights - left_columns @ left_weights)

    amplification = _COARSE_EXTRAPOLATION_FACTOR if profile.is_coarse else _PRECISE_EXTRAPOLATION_FACTOR
    tolerance = amplification * float(profile.half_widths[left.last_index : right.first_index + 1].max())
    # A point adjacent to a knot may have been assigned to the wrong segment.
    start = float(x[max(left.first_index, left.last_index - 2)])
    end = float(x[min(right.last_index, right.first_index + 2)])
    if left.degree is not None and right.degree is not None and (degree := max(left.degree, right.degree)) > 1:
        nodes = np.linspace(x[left.first_index], x[right.last_index], degree + 1)
        difference = np.polynomial.Polynomial.fit(nodes, compute_difference(nodes), degree)
        for order in range(degree, 1, -1):
            for root in np.asarray(difference.deriv(order - 1).roots(), dtype=complex).tolist():
                is_in_range = not root.imag and start <= root.real <= end
                if is_in_range and _is_multiple_root(difference, root.real, order, end - start, tolerance):
                    return Breakpoint(float(root.real), order)
    low_difference, high_difference = compute_difference(np.array([low, high]))
    if low_difference * high_difference < 0:
        knot = optimize.brentq(lambda value: compute_difference(value)[0], low, high, xtol=1e-15 * (high - low))
    elif min(abs(low_difference), abs(high_difference)) < tolerance:
        knot = low if abs(low_difference) < abs(high_difference) else high
    else:
        return jump
    return Breakpoint(float(knot), 1)


def _is_multiple_root(
    polynomial: np.polynomial.Polynomial, x: float, multiplicity: int, radius: float, tolerance: float
) -> bool:
    """Whether the derivatives below order `multiplicity` − 1 vanish at `x`, judged over the distance `radius`."""
    magnitude = float(np.abs(polynomial(np.array([x - radius, x + radius]))).max())
    lower_order_size = sum(abs(polynomial.deriv(k)(x)) * (radius / 4) ** k for k in range(multiplicity - 1))
    return bool(lower_order_size < tolerance + 1e-7 * magnitude)


def _fit_segment_weights(profile: LineProfile, segment: Segment) -> Floats:
    points = slice(segment.first_index, segment.last_index + 1)
    columns = profile.build_columns([(), *(segment.basis or ())], profile.x[points]) / profile.half_widths[points, None]
    norms = np.linalg.norm(columns, axis=0)
    scaled_scores = (profile.y / profile.half_widths)[points]
    return np.asarray(np.linalg.lstsq(columns / norms, scaled_scores, rcond=1e-15)[0] / norms)


def _fit_single_segment(profile: LineProfile, input_low: float) -> Segment | None:
    """Return the lowest-cost segment that fits every point, or None."""
    catalogues = _build_whole_line_catalogues(profile.input_index, input_low)
    has_plateau = not profile.is_coarse and not np.diff(profile.y).all()
    best = None
    for catalogue in catalogues[:1] if has_plateau else catalogues:
        if best is None or best.cost > catalogue.costs[0]:
            basis_indices = np.flatnonzero(_find_fitting_runs(profile, catalogue, 1)[:, 0, -1])
            if len(basis_indices) and (best is None or catalogue.costs[basis_indices[0]] < best.cost):
                best = Segment(0, len(profile) - 1, catalogue.bases[basis_indices[0]])
    return best


def _find_optimal_partition(profile: LineProfile, catalogue: _BasisCatalogue) -> list[Segment]:
    """Minimise the total cost by dynamic programming over the segments' endpoints."""
    point_count = len(profile)
    is_fit = _find_fitting_runs(profile, catalogue, point_count)
    # Per run, the lowest-cost basis that fits. Where none does, index −1 selects the appended infinite cost.
    basis_indices = np.where(is_fit.any(axis=0), is_fit.argmax(axis=0), -1)
    run_costs = np.r_[catalogue.costs, np.inf][basis_indices]
    run_costs[:, 0] = _ISOLATED_POINT_COST
    suffix_costs, best_offsets = np.zeros(point_count + 1), np.zeros(point_count, dtype=int)
    for start in reversed(range(point_count)):
        total_costs = run_costs[start, : point_count - start] + suffix_costs[start + 1 :]
        best_offsets[start] = np.argmin(total_costs)
        suffix_costs[start] = total_costs[best_offsets[start]]
    segments, start = [], 0
    while start < point_count:
        offset = int(best_offsets[start])
        basis = catalogue.bases[basis_indices[start, offset]] if offset else None
        segments.append(Segment(start, start + offset, basis))
        start += offset + 1
    return segments


def _find_fitting_runs(profile: LineProfile, catalogue: _BasisCatalogue, start_count: int) -> Mask:
    """Return a mask [basis, start, n]: whether the basis fits the n + 1 points from `start` and is overdetermined.

    Givens rotations update the QR factorisations of all runs at once, one point at a time.
    """
    point_count, max_size = len(profile), catalogue.column_indices.shape[1] - 1
    basis_count = len(catalogue.bases)
    columns = np.column_stack([profile.build_columns(catalogue.shapes), np.zeros(point_count), profile.y])
    table = columns[:, catalogue.column_indices].transpose(2, 1, 0)
    basis_indices, starts = (indices.ravel() for indices in np.indices((basis_count, start_count)))
    r_factors, squared_errors = np.zeros((max_size + 1, max_size + 2, len(starts))), np.zeros(len(starts))
    is_fit = np.zeros((basis_count, start_count, point_count), dtype=bool)
    is_coincident = np.diff(profile.x) <= _COINCIDENCE_TOLERANCE * np.abs(profile.x[1:]) + 1e-30
    cumulative_coincidences = np.r_[0, np.cumsum(is_coincident)]
    for offset in range(point_count):
        differences = table[:, basis_indices, starts + offset] - table[:, basis_indices, starts]
        row = np.vstack([np.ones(len(starts)), differences])
        row /= profile.half_widths[starts + offset]
        for k, r_row in enumerate(r_factors):
            norm = np.hypot(r_row[k], row[k])
            cos, sin = np.where(norm > 0, r_row[k], 1) / np.where(norm > 0, norm, 1), row[k] / (norm + 1e-300)
            r_row[k:], row[k:] = cos * r_row[k:] + sin * row[k:], cos * row[k:] - sin * r_row[k:]
        squared_errors += row[-1] ** 2
        redundant_counts = offset + 1 - catalogue.parameter_counts[basis_indices]
        is_within_tolerance = squared_errors <= _compute_max_squared_error(redundant_counts)
        # Points that almost coincide confirm a constant, but any curve passes through both.
        coincident_counts = cumulative_coincidences[starts + offset] - cumulative_coincidences[starts]
        is_confirmed = redundant_counts > coincident_counts * (catalogue.parameter_counts[basis_indices] > 1)
        is_fit[basis_indices, starts, offset] = is_confirmed & is_within_tolerance
        is_active = (squared_errors <= _compute_max_squared_error(point_count)) & (starts + offset + 1 < point_count)
        basis_indices, starts = basis_indices[is_active], starts[is_active]
        r_factors, squared_errors = r_factors[:, :, is_active], squared_errors[is_active]
        if not len(starts):
            break
    return is_fit


def _compute_max_squared_error(redundant_count: Floats | Ints | int) -> Floats:
    return np.asarray(_SQUARED_ERROR_PER_POINT * redundant_count + _SQUARED_ERROR_OFFSET)


def _compute_basis_cost(basis: ShapeBasis) -> float:
    """A polynomial is penalised once, for its most complex shape, and any other basis for every shape."""
    penalties = [compute_term_penalty(shape) for shape in basis]
    penalty = max(penalties, default=0) / 2 if _is_polynomial_basis(basis) else sum(penalties)
    return _SEGMENT_COST + 1 + len(basis) + penalty


def _is_polynomial_basis(basis: ShapeBasis) -> bool:
    """Whether `basis` is the powers 1, 2, ... of x or of ln(x)."""
    curves = [shape[0] for shape in basis if len(shape) == 1 and isinstance(shape[0], Curve)]
    has_consecutive_powers = [curve.power for curve in curves] == list(range(1, len(basis) + 1))
    return has_consecutive_powers and len({curve.log for curve in curves}) < 2


def _list_polynomial_bases(input_index: int, input_low: float, max_degree: int) -> list[ShapeBasis]:
    """Return the polynomials in x, from the constant upwards, and then those in ln(x) if it is defined."""
    return [
        tuple((Curve(input_index, log=is_log, power=float(power)),) for power in range(1, degree + 1))
        for is_log in ((False, True) if input_low > 0 else (False,))
        for degree in range(1 if is_log else 0, max_degree + 1)
    ]


@lru_cache(maxsize=64)
def _build_segment_catalogue(input_index: int, input_low: float) -> _BasisCatalogue:
    single_curves = [(shape,) for shape in list_common_shapes(input_index, input_low) if len(shape) == 1]
    return _BasisCatalogue([*_list_polynomial_bases(input_index, input_low, 3), *single_curves])


@lru_cache(maxsize=64)
def _build_whole_line_catalogues(input_index: int, input_low: float) -> list[_BasisCatalogue]:
    """Return a small catalogue and a large one of costlier bases, which can usually be skipped."""
    shapes, common_shapes = list_smooth_shapes(input_index, input_low), list_common_shapes(input_index, input_low)
    simple_bases = [*_list_polynomial_bases(input_index, input_low, 2), *((shape,) for shape in shapes)]
    complex_bases = [
        *_list_polynomial_bases(input_index, input_low, 5)[3:],
        *itertools.combinations(shapes, 2),
        *itertools.combinations(common_shapes, 3),
    ]
    return [_BasisCatalogue(simple_bases), _BasisCatalogue(complex_bases)]
