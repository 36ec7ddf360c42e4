"""The analytic centre of {θ : Aθ ≤ b}, by primal-dual Newton steps from a start that may be infeasible.

It minimises −Σ log(b − Aθ) + ½ θᵀ prior θ. The prior keeps unconstrained directions finite, and unlike box constraints
it can never exclude the true parameters. See Goffin and Vial (2002) on analytic-centre cutting planes.
"""

from dataclasses import dataclass

import numpy as np

from unlogit.numerics.matrix import Matrix, solve_gram
from unlogit.utils.arrays import Floats

# Warm starts take about three steps, and cold ones on a thin polytope about forty.
_MAX_STEPS = 150
# Converged once |slack × multiplier − 1| is below this for every constraint, as dual certificates need. Empirical.
_CENTRALITY_TOLERANCE = 0.35
# The same tolerance for a point estimate, which needs less centrality. Empirical.
LOOSE_CENTRALITY_TOLERANCE = 3.0
# The largest fraction of the distance to the nearest constraint that one step may cover.
_FRACTION_TO_BOUNDARY = 0.95
# The polytope is declared empty if five consecutive step lengths sum to less than this. Empirical: on non-empty
# polytopes the sum was never seen below 0.25.
_MIN_RECENT_STEP_LENGTH = 1e-5
# A Farkas certificate must be negative by this much per constraint, far more than the prior explains. Empirical.
_FARKAS_MARGIN = 1e4
# Above this slack × multiplier the multipliers are diverging, and negative ones are tolerated. Empirical.
_DIVERGENT_COMPLEMENTARITY = 1e8


@dataclass(frozen=True, eq=False)
class Centre:
    point: Floats
    # R, where RᵀR is the barrier's Hessian: the polytope contains the ellipsoid ‖R(θ − point)‖ ≤ 1.
    precision_root: Floats


def find_analytic_centre(
    matrix: Matrix,
    limits: Floats,
    start: Floats,
    expected_slacks: Floats,
    prior: Floats | None,
    centrality_tolerance: float = _CENTRALITY_TOLERANCE,
) -> Centre | None:
    """Return the centre, or None if the polytope is empty. `expected_slacks` estimates b − Aθ at the centre."""
    point, gap = start, limits - matrix.multiply_by(start)
    slack = np.maximum(np.abs(gap), expected_slacks)
    multipliers, recent_step_lengths = 1 / slack, [1.0]
    for _ in range(_MAX_STEPS):
        precision_root = matrix.factorise_gram(np.sqrt(multipliers / slack), prior)
        primal_residual = slack - gap
        gradient = matrix.multiply_transposed((1 + multipliers * primal_residual) / slack)
        step = -solve_gram(precision_root, gradient if prior is None else gradient + prior @ point)
        constraint_step = matrix.multiply_by(step)
        slack_step = -primal_residual - constraint_step
        multiplier_step = (1 - multipliers * (slack + slack_step)) / slack
        if not np.isfinite(slack_step).all() or _is_infeasibility_certificate(
            multipliers + multiplier_step, gap, multipliers * slack
        ):
            return None
        primal_length, dual_length = (
            _compute_step_length(slack, slack_step),
            _compute_step_length(multipliers, multiplier_step),
        )
        recent_step_lengths = [*recent_step_lengths[-4:], primal_length]
        if sum(recent_step_lengths) < _MIN_RECENT_STEP_LENGTH:
            return None
        point, gap = point + primal_length * step, gap - primal_length * constraint_step
        slack, multipliers = slack + primal_length * slack_step, multipliers + dual_length * multiplier_step
        if primal_length == dual_length == 1 and np.abs(slack * multipliers - 1).max(initial=0) < centrality_tolerance:
            return Centre(point, precision_root)
    return None


def _compute_step_length(values: Floats, step: Floats) -> float:
    max_relative_decrease = -(step / values).min(initial=0)
    return (
        1.0 if max_relative_decrease <= _FRACTION_TO_BOUNDARY else float(_FRACTION_TO_BOUNDARY / max_relative_decrease)
    )


def _is_infeasibility_certificate(multipliers: Floats, gap: Floats, complementarity: Floats) -> bool:
    """Farkas' lemma: the multipliers y have Aᵀy ≈ 0 and yᵀ gap < 0, by far more than the prior explains."""
    return bool(
        multipliers @ gap < -_FARKAS_MARGIN * len(gap)
        and (multipliers.min() >= 0 or complementarity.max() > _DIVERGENT_COMPLEMENTARITY)
    )
