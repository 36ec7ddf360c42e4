"""Bounds for a few totals that were fitted as exact, but have the decimals of a rounded score."""

from dataclasses import replace

import numpy as np

from unlogit.methods.polytope_candidate import PolytopeCandidate
from unlogit.observation.hypothesis import enumerate_hypotheses
from unlogit.solvers.bounds_envelope import unite_bounds
from unlogit.solvers.fitting import build_problem, fit_hypothesis
from unlogit.utils.arrays import Floats
from unlogit.verification.candidate import Solution, StopReason
from unlogit.verification.context import RunContext

# Totals with more decimals than this are precise.
_MAX_DECIMAL_COUNT = 8


def allow_for_rounding(solution: Solution, context: RunContext) -> Solution:
    """Widen the bounds to every link and rounding mode under which the same terms give these answers."""
    candidate, dataset = solution.candidate, context.oracle.get_dataset()
    step = infer_decimal_step(np.unique(dataset.answers.values))
    if not step or not isinstance(candidate, PolytopeCandidate) or candidate.hypothesis.link.family != "identity":
        return solution
    design = candidate.estimate.design
    problem = build_problem(design, dataset, replace(context.options, answer_kind=f"rounded:{step!r}"))
    # Many answers with two values would be read only as labels.
    distinct_answers = dataset.answers.take_rows(np.unique(dataset.answers.values, return_index=True)[1])
    hypotheses = enumerate_hypotheses(distinct_answers, problem.quantiser, np.ones((len(distinct_answers), 1)))
    estimates = [
        estimate
        for hypothesis in context.options.filter_hypotheses(hypotheses)
        if hypothesis.link.output_kind != "labels"
        if (estimate := fit_hypothesis(problem, replace(hypothesis, is_clipped=False)))
    ]
    bounds = unite_bounds(candidate.estimate, solution.bounds, [estimate.compute_bounds() for estimate in estimates])
    is_too_wide = solution.stop_reason is StopReason.TOLERANCE and bounds.width > context.options.tolerance
    return replace(
        solution,
        bounds=bounds,
        stop_reason=StopReason.STALLED if is_too_wide else solution.stop_reason,
        alternatives=tuple(item.hypothesis for item in estimates if item.hypothesis.link != candidate.hypothesis.link),
    )


def infer_decimal_step(values: Floats) -> float:
    """Return the coarsest step, such as 0.01 or 0.05, to which `values` may be rounded, or 0 if precise."""
    for decimal_count in range(_MAX_DECIMAL_COUNT + 1):
        multiples = values * 10.0**decimal_count
        if np.abs(multiples).max() < 1e12 and np.allclose(multiples, multiples.round(), rtol=1e-14, atol=0):
            factor = np.gcd.reduce([*multiples.round().astype(int), 100]) if decimal_count else 1
            return float(factor / 10**decimal_count)
    return 0.0
