"""A hypothesis fitted to the answers: its model and its bounds."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.models.model import Model
from unlogit.numerics.analytic_centre import Centre
from unlogit.numerics.matrix import compute_axes, sample_displacements
from unlogit.numerics.polytope_moments import approximate_moments
from unlogit.observation.hypothesis import Hypothesis
from unlogit.results.result import Bounds, BoundsKind
from unlogit.solvers.design import Design
from unlogit.solvers.initial_horizons import find_initial_horizons
from unlogit.solvers.output_parameters import JointRegion, fit_joint_region
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.solvers.regions import Ellipsoid, Polytope, Region
from unlogit.utils.arrays import Codes, Floats
from unlogit.utils.threads import limit_blas_threads

# The size of a region with many parameters is estimated from this many random directions.
_SAMPLED_AXIS_COUNT = 32
# First-order bounds with a larger relative width are outside the linearisation's validity, so infinite. Empirical.
_MAX_FIRST_ORDER_WIDTH = 0.5
# Relative error of converting scaled weights to raw ones: about four float64 unit roundoffs (1.1e-16).
_UNSCALING_ROUNDOFF = 4e-16
# With more parameters, a polytope's moments take longer than its fit.
_MAX_POSTERIOR_PARAMETERS = 120


@dataclass(frozen=True, eq=False)
class Estimate:
    problem: Problem
    hypothesis: Hypothesis
    # The answers after `Hypothesis.interpret_answers`.
    answers: Answers
    parameters: Parameters
    region: Region
    kind: BoundsKind = "certain"
    # With noise: its standard deviation, and the fit's log-likelihood.
    noise: float = 0.0
    log_likelihood: float = 0.0

    @property
    def design(self) -> Design:
        return self.problem.design

    @cached_property
    def weights(self) -> Floats:
        """The scaled weights (scores, columns). With labels only, their scale is arbitrary."""
        return self.parameters.expand_to_weights(self.region.centre)

    @property
    def is_imprecise(self) -> bool:
        return self.problem.quantiser.is_coarse or self.hypothesis.noise is not None

    @property
    def is_exact(self) -> bool:
        """Whether precise answers have fixed every parameter."""
        return not self.is_imprecise and isinstance(self.region, Ellipsoid) and bool(np.isfinite(self.region.radius))

    def compute_scores(self, codes: Codes) -> Floats:
        return self.design.build_matrix(codes) @ self.weights.T

    @property
    def float32_slack(self) -> float:
        """The bound on float32 roundoff in a score, or in a difference of two."""
        return float(self.design.bound_roundoff(self.weights, True).max()) * (2 if self.parameters.is_centred else 1)

    @property
    def slope_norm(self) -> float:
        return float(np.linalg.norm(self.weights[:, 1:]))

    @property
    def has_surplus_values(self) -> bool:
        """For precise answers: whether they fix every parameter with a value to spare, which noise would not fit."""
        if not isinstance(self.region, Ellipsoid) or not self.is_exact:
            return False
        return self.region.matrix is None or self.region.matrix.shape[0] > len(self.parameters) + len(
            self.hypothesis.free_parameters
        )

    def build_model(self) -> Model:
        weights = self.design.unscale_weights(self.weights / self._scale)
        if self.hypothesis.link.output_kind == "labels" and len(self.answers.layout.classes) == 1:
            weights = -np.eye(*weights.shape)  # a constant score, since only one class has been seen
        hypothesis, layout = self.hypothesis, self.answers.layout
        return Model(
            self.design.terms, hypothesis.link, weights, layout, hypothesis.unit, transforms=hypothesis.transforms
        )

    @property
    def posterior(self) -> Estimate:
        """This estimate with the polytope's mean and covariance in place of its analytic centre, where affordable."""
        return self._posterior or self

    @cached_property
    @limit_blas_threads()
    def _posterior(self) -> Estimate | None:
        """Caching `self` would make a reference cycle, and keep the region until a full garbage collection."""
        region, parameters = self.region, self.parameters
        is_affordable = self.problem.quantiser.is_coarse and len(parameters) <= _MAX_POSTERIOR_PARAMETERS
        is_whole_region = self.kind == "certain" and not self.hypothesis.free_parameters
        if not (isinstance(region, Polytope) and is_affordable and is_whole_region):
            return None
        has_labels = self.hypothesis.link.output_kind == "labels"
        if not has_labels and len(self.answers) < 2 * self.min_row_count:  # any point of so wide a region will do
            return None
        if has_labels:  # a cone, in which the prior's typical norm is the centre's
            prior = parameters.metric * len(parameters) / (region.centre @ parameters.metric @ region.centre)
        else:
            prior = parameters.metric / region.parameter_scale**2
        moments = approximate_moments(
            region.constraints.to_dense(), region.limits, Centre(region.centre, region.precision_root), prior
        )
        if moments is None:
            return None
        return replace(self, region=replace(region, centre=moments.point, precision_root=moments.precision_root))

    @cached_property
    def joint_region(self) -> JointRegion | None:
        """The region of the weights and the hypothesis's free parameters. None if it has no first-order bounds."""
        return fit_joint_region(self.problem, self.hypothesis) if self.hypothesis.free_parameters else None

    @cached_property
    @limit_blas_threads()
    def spread(self) -> float:
        """The region's relative size. Times `region.radius`, it cheaply approximates `compute_bounds().width`."""
        precision_root, parameters = self.region.precision_root, self.parameters
        displacements = (
            sample_displacements(precision_root, _SAMPLED_AXIS_COUNT) / np.sqrt(_SAMPLED_AXIS_COUNT)
            if len(precision_root) > 4 * _SAMPLED_AXIS_COUNT
            else compute_axes(precision_root)
        )
        if self.normaliser is not None:
            displacements = displacements - np.outer(self.region.centre / self._scale, self.normaliser @ displacements)
        return self._compute_relative_norm(parameters.expand_to_weights(displacements)[parameters.is_distinct])

    @property
    def typical_spread(self) -> float:
        """The geometric mean of the region's axes, relative to the weights."""
        return self._compute_relative_norm(
            np.exp(-np.log(np.abs(self.region.precision_root.diagonal())).mean(keepdims=True))
        )

    @limit_blas_threads()
    def compute_bounds(self, slack: float = 0.0) -> Bounds:
        """Return the bounds, with every interval widened by `slack` beyond what the hypothesis requires."""
        design, jacobian, distinct = self.design, self.parameters.weight_jacobian, self.parameters.is_distinct
        directions = np.vstack([jacobian[distinct], design.raw_intercept_row @ jacobian])
        values, kind = directions @ self.region.centre, "first-order" if self.hypothesis.free_parameters else self.kind
        if not self.hypothesis.free_parameters:
            decrease, increase = self.region.compute_extent(directions, slack, self.normaliser)
        elif self.joint_region is not None:
            decrease, increase = self.joint_region.compute_extent(directions, slack, self.region.centre)
        else:
            decrease = increase = np.full(len(directions), np.inf)
        ends, distinct_count = np.array([values - decrease, values + increase]) / self._scale, distinct.sum()
        scaled = np.empty((2, *distinct.shape))
        scaled[:, distinct] = ends[:, :distinct_count]
        scaled, intercepts = np.where(distinct, scaled, scaled[:, :1]), ends[:, distinct_count:]
        if self.normaliser is not None:
            # Another slope may be the largest, and normalising by it would shrink every weight.
            max_slope = np.abs(scaled[:, :, 1:]).max(initial=1)
            scaled, intercepts = _extend_by_division(scaled, max_slope), _extend_by_division(intercepts, max_slope)
        low, high = (design.assemble_weights(intercepts[end], scaled[end, :, 1:], 0.0) for end in (0, 1))
        rounding = _UNSCALING_ROUNDOFF * np.abs(self.build_model().weights)
        low, high = low - rounding, high + rounding
        low[:, design.undetermined], high[:, design.undetermined] = -np.inf, np.inf
        if self.hypothesis.link.has_horizons:
            is_initial = find_initial_horizons(self.problem, self.hypothesis)
            low[is_initial, 0], high[is_initial, 0] = -np.inf, np.inf
        width = self._compute_relative_norm((scaled[1] - scaled[0])[distinct] / 2 * self._scale)
        if kind == "first-order" and width > _MAX_FIRST_ORDER_WIDTH:
            return Bounds(np.full_like(low, -np.inf), np.full_like(high, np.inf), np.inf, kind)
        return Bounds(low, high, width, kind)

    @cached_property
    def own_bounds(self) -> Bounds:
        return self.compute_bounds()

    def compute_scaled_half_widths(self, low: Floats, high: Floats) -> Floats:
        """Return the half-widths of raw bounds in scaled units. The raw intercept's replaces the scaled one's."""
        half_widths = (
            (high - low)[:, np.r_[0, 1 + self.design.term_indices]]
            / 2
            * np.r_[1.0, self.design.half_ranges]
            * self._scale
        )
        if self.design.undetermined[0]:
            half_widths[:, 0] = 0
        return np.asarray(half_widths)

    def compute_relative_width(self, low: Floats, high: Floats) -> float:
        return self._compute_relative_norm(self.compute_scaled_half_widths(low, high)[self.parameters.is_distinct])

    @cached_property
    def weight_norm(self) -> float:
        return float(np.linalg.norm(self.weights[self.parameters.is_distinct]))

    @property
    def min_row_count(self) -> int:
        """The fewest rows that could determine every parameter if the answers were precise."""
        values_per_answer = len(self.weights)
        if self.hypothesis.link.arrangement == "classes" and self.hypothesis.link.output_kind != "labels":
            shown_class_count = int(np.isfinite(self.answers.values).sum(axis=1).max())
            values_per_answer = max(1, shown_class_count - 1)
        row_count = max(self.design.column_count, -(-len(self.parameters) // values_per_answer))
        return row_count + len(self.hypothesis.free_parameters)

    @property
    def cuts_per_query(self) -> float:
        """The approximate number of times that one selected query halves the region, for coarse answers."""
        if self.hypothesis.link.output_kind == "labels":
            return (1 + math.log2(len(self.weights))) / 2 if self.parameters.is_centred else 1.0
        return max(1, len(self.parameters) // self.min_row_count * 5 // 9)

    def _compute_relative_norm(self, distances: Floats) -> float:
        return float(np.linalg.norm(distances) / self.weight_norm) if self.weight_norm else np.inf

    @cached_property
    def normaliser(self) -> Floats | None:
        """With labels only: the largest slope, as a function of the parameters that is positive at the centre."""
        if self.hypothesis.link.output_kind != "labels":
            return None
        first_column = int(self.design.column_count > 1)
        slopes = self.parameters.weight_jacobian[:, first_column:].reshape(-1, len(self.parameters))
        values = slopes @ self.region.centre
        largest_index = np.argmax(np.abs(values))
        return np.asarray(slopes[largest_index] * np.copysign(1, values[largest_index]))

    @property
    def _scale(self) -> float:
        return 1.0 if self.normaliser is None else float(self.normaliser @ self.region.centre) or 1.0


def _extend_by_division(ends: Floats, divisor: float) -> Floats:
    """Return the hull of the intervals `ends` (2, ...) and the same intervals divided by `divisor`."""
    divided = np.divide(ends, divisor, out=ends.copy(), where=np.isfinite(ends))
    return np.array([np.minimum(ends[0], divided[0]), np.maximum(ends[1], divided[1])])
