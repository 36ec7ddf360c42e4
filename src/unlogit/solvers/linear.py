"""Fitting a hypothesis whose answers constrain the scores linearly: all but the non-linear and the noisy."""

from collections.abc import Callable

import numpy as np

from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.intervals import compute_score_slack
from unlogit.solvers.design import Design
from unlogit.solvers.least_squares import fit_least_squares, violates_interval
from unlogit.solvers.polytope import build_polytope
from unlogit.solvers.regions import Ellipsoid, Polytope, Region
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats

# The assumed magnitude of a scaled weight on the logit scale. It sets the prior, and the scale of the
# minimum slack. Empirical.
_TYPICAL_WEIGHT = 2.0
# The narrowest interval that the polytope solver handles, relative to the weights: for coarse answers, and for
# precise ones that leave some parameters undetermined. Empirical.
_MIN_COARSE_SLACK, _MIN_PRECISE_SLACK = 1e-13, 1e-8
# A least-squares refutation assumes that the weights are within this factor of the weight scale. Empirical.
_MAX_COARSE_WEIGHT_RATIO, _MAX_PRECISE_WEIGHT_RATIO = 1e5, 1e3
# Intervals per parameter in the least-squares fit that starts the polytope.
_INITIAL_INTERVALS_PER_PARAMETER = 30
# The relative slack of the initial fit, which refutes only if the roundoff bound proves smaller. Empirical.
_INITIAL_RELATIVE_SLACK = 1e-9


def fit_feasible_region(
    system: System, hypothesis: Hypothesis, design: Design, is_coarse: bool, start: Region | None = None
) -> Region | None:
    """Return the region that satisfies every interval, or None if it is empty. `start` is a previous result."""
    weight_scale, is_scale_free = _estimate_weight_scale(system, hypothesis), hypothesis.link.output_kind == "labels"

    def compute_slack(theta: Floats) -> Floats:
        link_magnitude = weight_scale if hypothesis.unit == 1 else 0.0
        link_slack = compute_score_slack(False, np.full((1, 1), link_magnitude))
        weights = system.parameters.expand_to_weights(theta)[:, : design.column_count]  # free parameters may follow
        return design.bound_roundoff(weights, hypothesis.is_float32) + link_slack

    if is_scale_free:
        return _fit_feasible_cone(system, compute_slack, start)
    two_sided_indices = np.flatnonzero(system.intervals.is_two_sided)
    if not is_coarse and len(two_sided_indices) >= len(system.parameters):
        # The slack depends on the weights, so they are first approximated, unless `start` already does that.
        initial_region = start if isinstance(start, Ellipsoid) else None
        if initial_region is None:
            initial_slack = _INITIAL_RELATIVE_SLACK * weight_scale
            widened = system.widen_by(np.full(len(system.parameters.index), initial_slack))
            initial_fit = fit_least_squares(widened, two_sided_indices)
            initial_region = initial_fit.region if initial_fit.is_determined else None
            if initial_fit.excess > 0 and compute_slack(initial_fit.region.centre).max() < initial_slack:
                return None
        if initial_region is not None:
            widened = system.widen_by(compute_slack(initial_region.centre))
            fit = fit_least_squares(widened, two_sided_indices)
            if fit.is_determined:
                return None if fit.excess > 0 or violates_interval(widened, fit.region) else fit.region
    relative_slack = _MIN_COARSE_SLACK if is_coarse else _MIN_PRECISE_SLACK
    max_weight_ratio = _MAX_COARSE_WEIGHT_RATIO if is_coarse else _MAX_PRECISE_WEIGHT_RATIO
    min_slack, prior = relative_slack * weight_scale, system.parameters.metric / weight_scale**2
    if start is None or not is_coarse:  # Newton steps from a wide polytope do not reach a very thin one
        stride = len(two_sided_indices) // (_INITIAL_INTERVALS_PER_PARAMETER * len(system.parameters)) + 1
        sample_indices = two_sided_indices[::stride]
        widened = system.widen_by(np.full(len(system.parameters.index), min_slack))
        start = fit_least_squares(widened, sample_indices, prior).region
        # With this weak prior, weights within `max_weight_ratio` of the weight scale add less than 1 to the excess.
        widened = system.widen_by(compute_slack(start.centre) + min_slack)
        if fit_least_squares(widened, sample_indices, prior / max_weight_ratio**2).excess > 1:
            return None
    return build_polytope(
        system.widen_by(compute_slack(start.centre) + min_slack), start, weight_scale, is_scale_free=False
    )


def _estimate_weight_scale(system: System, hypothesis: Hypothesis) -> float:
    if not hypothesis.link.function.has_answer_scale or hypothesis.link.output_kind == "labels":
        return _TYPICAL_WEIGHT
    ends = np.abs(np.r_[system.intervals.low, system.intervals.high])
    return float(ends[np.isfinite(ends)].max(initial=0)) or 1.0


def _fit_feasible_cone(
    system: System, compute_slack: Callable[[Floats], Floats], start: Region | None
) -> Polytope | None:
    parameter_count = len(system.parameters)
    if start is not None:
        polytope = build_polytope(
            system.widen_by(compute_slack(start.centre) + _MIN_COARSE_SLACK), start, 1.0, is_scale_free=True
        )
        if polytope is not None or len(system.design) > 4 * parameter_count:
            return polytope
    # The sum of the constraints' inward normals has a positive inner product with every point of the cone.
    intervals, score_normals = system.intervals, np.zeros((len(system.design), len(system.parameters.index)))
    signs = np.where(np.isfinite(intervals.low), 1.0, -1.0)[:, None]
    np.add.at(score_normals, (intervals.rows[:, None], intervals.scores), signs * intervals.weights)
    normal = np.tensordot(score_normals.T @ system.design, system.parameters.weight_jacobian, 2)
    ray = np.asarray(np.linalg.solve(system.parameters.metric, normal + 1e-9), dtype=float)
    ray /= np.linalg.norm(ray)
    start = Ellipsoid(ray, np.eye(parameter_count) * np.sqrt(parameter_count), 1.0)
    return build_polytope(system.widen_by(compute_slack(ray) + _MIN_COARSE_SLACK), start, 1.0, is_scale_free=True)
