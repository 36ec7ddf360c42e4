"""The polytope of parameters that satisfy every interval, and its analytic centre.

Only a working set of the constraints nearest the centre is used. That keeps each step cheap for any number of answers,
and redundant constraints would bias the analytic centre.
"""

import numpy as np

from unlogit.numerics.analytic_centre import LOOSE_CENTRALITY_TOLERANCE, Centre, find_analytic_centre
from unlogit.solvers.regions import Polytope, Region
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats, Ints

_CONSTRAINTS_PER_PARAMETER = 10
_MIN_CONSTRAINT_COUNT = 40
# From this many intervals, the spreads cost as much as a Newton step, and are reused while the region's size is stable.
_MANY_INTERVALS = 10_000
_MAX_PASSES, _MAX_RESELECTIONS = 60, 5
# In a scale-free problem, a constraint at this distance from the origin keeps the scale from collapsing to zero.
_MIN_SCALE = 0.7
# The expected slack, in spreads, of a constraint through the previous centre. Empirical: it saves most Newton steps.
_EXPECTED_SLACK_SPREADS = 1.5
_SIGNS = np.array([[1.0], [-1.0]])


def build_polytope(system: System, start: Region, parameter_scale: float, is_scale_free: bool) -> Polytope | None:
    """Return the polytope, starting from `start`, or None if no parameters satisfy every interval.

    `parameter_scale` is the parameters' assumed magnitude, which matters only where the answers leave them
    undetermined.
    """
    if np.any(system.intervals.low > system.intervals.high):
        return None
    # Shape (2, intervals): the upper limits, and then the lower ones negated. An infinite one is never selected.
    bounds = np.array([system.intervals.high, -system.intervals.low])
    finite_count = int(np.isfinite(bounds).sum())
    working_set_size = min(
        finite_count, max(_MIN_CONSTRAINT_COUNT, _CONSTRAINTS_PER_PARAMETER * len(system.parameters))
    )
    centre, working_set = Centre(start.centre, start.precision_root), np.zeros(bounds.shape, dtype=bool)
    gaps = bounds - _SIGNS * system.compute_values(centre.point)
    needs_reselection = False
    for pass_index in range(_MAX_PASSES):
        if pass_index == 0 or needs_reselection or len(system) < _MANY_INTERVALS:
            spreads = np.maximum(system.estimate_spreads(centre.precision_root), 1e-15 * parameter_scale)
        if needs_reselection:  # otherwise the working set only grows, so the loop cannot cycle
            working_set[:] = False
        working_set.flat[_find_smallest_indices((gaps / spreads).ravel(), working_set_size)] = True
        sides, interval_indices = np.nonzero(working_set)
        constraints, limits = system.build_matrix(interval_indices, _SIGNS[sides, 0]), bounds[sides, interval_indices]
        expected_slacks = _EXPECTED_SLACK_SPREADS * spreads[interval_indices]
        if is_scale_free:
            metric = system.parameters.metric
            ray = centre.point / np.sqrt(centre.point @ metric @ centre.point)
            new_centre = find_analytic_centre(
                constraints.append_rows(-(metric @ ray)[None]),
                np.r_[limits, -_MIN_SCALE],
                ray,
                np.r_[expected_slacks, 0.1],
                (len(limits) + 1) * metric,
                LOOSE_CENTRALITY_TOLERANCE,
            )
        else:
            new_centre = find_analytic_centre(
                constraints,
                limits,
                centre.point,
                expected_slacks,
                system.parameters.metric / parameter_scale**2,
                LOOSE_CENTRALITY_TOLERANCE,
            )
        if new_centre is None:
            return None
        shrinkage = float(
            np.mean(np.log(np.abs(new_centre.precision_root.diagonal() / centre.precision_root.diagonal())))
        )
        centre, gaps = new_centre, bounds - _SIGNS * system.compute_values(new_centre.point)
        # If the region shrank greatly, the working set was selected with outdated distances.
        needs_reselection = shrinkage > 1 and pass_index < _MAX_RESELECTIONS and len(limits) < finite_count
        if gaps.min(initial=1) > 0 and not needs_reselection:
            return Polytope(
                centre.point,
                centre.precision_root,
                constraints,
                limits,
                max(parameter_scale, np.abs(centre.point).max()),
            )
    return None


def _find_smallest_indices(values: Floats, count: int) -> Ints:
    return np.arange(len(values)) if len(values) <= count else np.argpartition(values, count)[:count]
