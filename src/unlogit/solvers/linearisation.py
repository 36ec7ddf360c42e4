"""Hypotheses that are non-linear in the scores: normalised one-vs-rest, and the top class's confidence alone.

A non-linear least-squares fit gives a starting point. There the log-odds of each class are linearised, and the polytope
solver continues with slack for the curvature, so the bounds are first-order.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy import special

from unlogit.answers.answers import Answers
from unlogit.models.links import LINKS
from unlogit.numerics.matrix import compute_axes, sample_displacements
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.intervals import compute_output_cells, compute_score_intervals
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.initial_estimates import estimate_one_vs_rest_as_softmax, estimate_one_vs_rest_weights
from unlogit.solvers.least_squares import fit_least_squares
from unlogit.solvers.levenberg_marquardt import Outputs, iterate_gauss_newton, minimise_residuals
from unlogit.solvers.linear import fit_feasible_region
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.polytope import build_polytope
from unlogit.solvers.problem import Problem
from unlogit.solvers.regions import Ellipsoid, InitialGuess, Polytope, Region
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats

# The linearisation is used once the spread of a typical score is below this. Empirical.
_MAX_LINEAR_SPREAD = 0.12
# Answers per parameter before top-class confidences are fitted, and before a failed fit refutes. Empirical.
_MIN_ANSWERS_TO_FIT, _MIN_ANSWERS_TO_REFUTE = 2, 8
# For rounded, hidden or clipped one-vs-rest classes: values per parameter before a failed fit refutes. Empirical.
_MIN_VALUES_TO_REFUTE = 4
# Up to this many parameters, further starts are affordable after a fit has failed.
_MAX_RESTART_PARAMETERS = 100
# The curvature is measured over displacements of this many spreads. Empirical.
_CURVATURE_DISPLACEMENT = 3.0
# Finite differences give slopes to about 1e-10. With precise answers, a slope below this could be only that error.
_MIN_RELIABLE_SLOPE = 1e-7
# The limit on repeating the linearisation when the polytope's centre has moved too far.
_MAX_LINEARISATIONS = 5
# Multiples of the measured curvature that are tried as slack before the polytope counts as empty. Empirical.
_CURVATURE_SAFETY_FACTORS = (1, 4)
# The fraction of rows whose score spread must be below `_MAX_LINEAR_SPREAD` to replace a relaxation. Empirical.
_SPREAD_QUANTILE = 0.9
# With coarse answers, least squares gives bounds only if every score's spread is below this. Empirical.
_MAX_COARSE_SCORE_SPREAD = 3 * _MAX_LINEAR_SPREAD
# The same with precise answers. Empirical.
_MAX_PRECISE_SCORE_SPREAD = 1e-2
# A log-odds is a difference of two terms, so it is allowed the roundoff of two scores.
_LOG_ODDS_SLACK_FACTOR = 2
# The linearisation error at the centre may exceed the slack by a constraint's spread divided by this. Empirical.
_LINEARISATION_ERROR_DIVISOR = 2


def is_nonlinear(hypothesis: Hypothesis, answers: Answers) -> bool:
    if hypothesis.link.arrangement != "classes" or hypothesis.link.output_kind == "labels":
        return False
    return not hypothesis.link.is_centred or bool(np.isfinite(answers.values).sum(axis=1).max() == 1)


def is_loose_relaxation(problem: Problem, hypothesis: Hypothesis) -> bool:
    """Whether the linear intervals are too loose to select queries by: two classes must be at thresholds at once."""
    if not problem.quantiser.is_coarse or hypothesis.link.output_kind == "labels":
        return False
    if hypothesis.link.arrangement == "ordered":
        return problem.dataset.answers.layout.column_count > 3
    return hypothesis.link.is_centred and problem.design.terms.schema.continuous.sum().item() < 3


def tighten_relaxation(relaxation: Estimate, previous: Estimate | None) -> Estimate | None:
    """Replace the outer polytope of `relaxation` by the first-order one, once the linearisation is reliable."""
    problem, hypothesis = relaxation.problem, relaxation.hypothesis
    outputs, low, high = _build_log_odds_outputs(problem, hypothesis, relaxation.parameters)
    if np.quantile(_estimate_score_spreads(outputs, relaxation.region), _SPREAD_QUANTILE) > _MAX_LINEAR_SPREAD:
        return relaxation
    starts = [previous.region] if previous is not None and previous.kind == "first-order" else []
    for start in [*starts, relaxation.region]:
        if polytope := _build_linearised_polytope(problem, hypothesis, outputs, low, high, start):
            return replace(relaxation, region=polytope, kind="first-order")
    return None


def fit_linearised_region(
    problem: Problem, hypothesis: Hypothesis, parameters: Parameters, start: Region | None
) -> Region | None:
    outputs, low, high = _build_log_odds_outputs(problem, hypothesis, parameters)
    if isinstance(start, Polytope) and (
        polytope := _build_linearised_polytope(problem, hypothesis, outputs, low, high, start)
    ):
        return polytope
    has_bounded_start = start is not None and math.isfinite(start.radius)
    starts, fallback = [] if start is None else [start.centre], None
    restarts: Iterable[Floats] = ()
    if not hypothesis.link.is_centred:
        starts.append(parameters.extract_from_weights(estimate_one_vs_rest_weights(problem, hypothesis)))
        is_two_sided = np.isfinite(low) & np.isfinite(high)
        is_censored = problem.quantiser.is_coarse or is_two_sided.sum() < problem.dataset.answers.values.size
        has_few_answers = (
            len(problem.dataset) < _MIN_ANSWERS_TO_FIT * (2 if is_censored else 1) * problem.design.column_count
        )
        if has_few_answers or (is_censored and is_two_sided.sum() < _MIN_VALUES_TO_REFUTE * len(parameters)):
            fallback = InitialGuess(starts[-1], np.eye(len(parameters)))  # too few answers for a failed fit to refute
        if len(parameters) <= _MAX_RESTART_PARAMETERS:
            restarts = _iterate_one_vs_rest_restarts(problem, hypothesis, outputs, low, high, bool(is_censored))
    elif not has_bounded_start:
        # The fit to confidences has many local minima, so the labels are used until the estimate is close.
        fallback = _estimate_from_labels(problem, hypothesis, outputs, low, high, start)
        if fallback is None or len(problem.dataset) < _MIN_ANSWERS_TO_FIT * len(parameters):
            return fallback
        starts = [fallback.centre]
        fallback = fallback if len(problem.dataset) < _MIN_ANSWERS_TO_REFUTE * len(parameters) else None
    for initial_theta in chain(starts, restarts):
        region = _fit_nonlinear_least_squares(problem, hypothesis, outputs, low, high, initial_theta)
        if region is None:
            continue
        if not problem.quantiser.is_coarse:
            return region
        if np.median(_estimate_score_spreads(outputs, region)) <= _MAX_LINEAR_SPREAD:
            polytope = _build_linearised_polytope(problem, hypothesis, outputs, low, high, region)
            # While some score is outside the linearisation's validity, an empty polytope refutes nothing.
            return polytope or (None if math.isfinite(region.radius) else region)
        # Rows selected at thresholds have non-random rounding errors, so only a polytope gives bounds here.
        polytope = (
            _build_linearised_polytope(problem, hypothesis, outputs, low, high, region)
            if math.isfinite(region.radius)
            else None
        )
        return polytope or replace(region, radius_in_spreads=np.inf)
    return fallback


def _iterate_one_vs_rest_restarts(
    problem: Problem, hypothesis: Hypothesis, outputs: Outputs, low: Floats, high: Floats, is_censored: bool
) -> Iterator[Floats]:
    """Yield starts for the answers on which variable projection fails: censored, saturated or nearly constant ones."""
    theta = outputs.parameters.extract_from_weights(estimate_one_vs_rest_as_softmax(problem, hypothesis))
    if is_censored:
        yield theta
    if (is_two_sided := np.isfinite(low) & np.isfinite(high)).any():
        low, high = low[is_two_sided], high[is_two_sided]
        outputs = replace(outputs, rows=outputs.rows[is_two_sided], columns=outputs.columns[is_two_sided])
        scale = (high - low) / 2 + _compute_roundoff_slack(problem, hypothesis, outputs, theta)
        yield iterate_gauss_newton(outputs, theta, (low + high) / 2, scale)


def _estimate_from_labels(
    problem: Problem, hypothesis: Hypothesis, outputs: Outputs, low: Floats, high: Floats, start: Region | None
) -> InitialGuess | None:
    """Return the centre of the top labels' feasible cone, scaled to best fit their confidences. It has no bounds."""
    answers, argmax = problem.dataset.answers, Hypothesis(LINKS["argmax"], is_float32=hypothesis.is_float32)
    label_answers = replace(answers, labels=np.nanargmax(answers.values, axis=1))
    system = System(
        problem.matrix, compute_score_intervals(argmax, label_answers, problem.quantiser), outputs.parameters
    )
    if start is not None:
        weight_norm = np.linalg.norm(outputs.parameters.expand_to_weights(start.centre))
        start = Ellipsoid(start.centre / weight_norm, start.precision_root * weight_norm, np.inf)
    cone = fit_feasible_region(system, argmax, problem.design, True, start)
    if cone is None:
        return None

    def compute_squared_error(scale: float) -> float:
        values = outputs.compute_values(scale * cone.centre)
        return float(np.sum((special.expit(np.clip(values, low, high)) - special.expit(values)) ** 2))

    scale = min(np.geomspace(0.3, 300, 25), key=compute_squared_error)
    return InitialGuess(scale * cone.centre, cone.precision_root / scale)


def _build_log_odds_outputs(
    problem: Problem, hypothesis: Hypothesis, parameters: Parameters
) -> tuple[Outputs, Floats, Floats]:
    """Return each class's log-odds as a function of the scores, and the (low, high) that the answers imply."""
    low, high = special.logit(
        compute_output_cells(hypothesis, hypothesis.interpret_answers(problem.dataset.answers), problem.quantiser)
    )
    rows, columns = np.nonzero(np.isfinite(low) | np.isfinite(high))
    outputs = Outputs(
        problem.matrix, parameters, lambda scores: _compute_log_odds(hypothesis, scores), rows, columns, False
    )
    return outputs, low[rows, columns], high[rows, columns]


def _compute_log_odds(hypothesis: Hypothesis, scores: Floats) -> Floats:
    probabilities = np.maximum(hypothesis.link.compute_outputs(scores), 1e-300)
    return np.asarray(np.log(probabilities) - np.log(probabilities @ (1 - np.eye(probabilities.shape[1]))))


def _compute_roundoff_slack(problem: Problem, hypothesis: Hypothesis, outputs: Outputs, theta: Floats) -> float:
    weights = outputs.parameters.expand_to_weights(theta)
    return _LOG_ODDS_SLACK_FACTOR * float(problem.design.bound_roundoff(weights, hypothesis.is_float32, 1.0).max())


def _fit_nonlinear_least_squares(
    problem: Problem, hypothesis: Hypothesis, outputs: Outputs, low: Floats, high: Floats, theta: Floats
) -> Ellipsoid | None:
    """Return the least-squares fit from `theta`, or None if its residuals exceed the intervals' half-widths."""
    is_two_sided = np.isfinite(low) & np.isfinite(high)
    midpoint, half_width = np.zeros((2, len(low)))
    midpoint[is_two_sided], half_width[is_two_sided] = (
        (low[is_two_sided] + high[is_two_sided]) / 2,
        (high[is_two_sided] - low[is_two_sided]) / 2,
    )
    half_width[~is_two_sided] = np.median(half_width[is_two_sided]) if is_two_sided.any() else 1.0
    target_intervals = np.where(is_two_sided, midpoint, low), np.where(is_two_sided, midpoint, high)
    # Half-widths that span many orders of magnitude make the fit ill-conditioned, so `min_scale` falls in stages.
    for min_scale in (0.1, 1e-5, 0.0):
        scale = np.maximum(half_width + _compute_roundoff_slack(problem, hypothesis, outputs, theta), min_scale)
        theta = minimise_residuals(outputs, theta, *target_intervals, scale, relative_tolerance=3e-3)
        values = outputs.compute_values(theta)
        if min_scale < 0.1 and np.sum(((np.clip(values, *target_intervals) - values) / scale) ** 2) > len(low):
            return None
    slack = _compute_roundoff_slack(problem, hypothesis, outputs, theta)
    system, two_sided_indices = outputs.linearise_at(theta, low - slack, high + slack), np.flatnonzero(is_two_sided)
    fit = fit_least_squares(system, two_sided_indices, outputs.parameters.metric / 4)
    # A linearised bound is invalid far from the solution, or where only the prior determines a parameter.
    is_reliable = _estimate_score_spreads(outputs, fit.region).max() < (
        _MAX_COARSE_SCORE_SPREAD if problem.quantiser.is_coarse else _MAX_PRECISE_SCORE_SPREAD
    )
    is_reliable &= fit.region.compute_spreads(np.eye(len(theta))).max() < _MAX_LINEAR_SPREAD
    if is_reliable and not problem.quantiser.is_coarse:
        unweighted = system.build_matrix(two_sided_indices).factorise_gram(
            np.ones(len(two_sided_indices)), np.eye(len(theta)) * _MIN_RELIABLE_SLOPE**4
        )
        independent_value_count = np.minimum(
            np.bincount(outputs.rows[is_two_sided]), len(outputs.parameters.index) - 1
        ).sum()
        # With no more independent values than parameters, distant parameters can give identical answers.
        is_reliable = (
            independent_value_count > len(theta) and np.abs(compute_axes(unweighted)).max() * _MIN_RELIABLE_SLOPE < 1
        )
    return Ellipsoid(theta, fit.region.precision_root, fit.region.radius if is_reliable else np.inf)


def _estimate_score_spreads(outputs: Outputs, region: Region) -> Floats:
    """For each row, the spread of its least certain score."""
    displacements = outputs.parameters.expand_to_weights(sample_displacements(region.precision_root, 24))
    return np.asarray(np.sqrt(np.mean((outputs.design @ displacements) ** 2, axis=2)).max(axis=0))


def _build_linearised_polytope(
    problem: Problem, hypothesis: Hypothesis, outputs: Outputs, low: Floats, high: Floats, region: Region
) -> Polytope | None:
    """Return the polytope of a linearisation that is accurate at the polytope's own centre, or None."""
    for _ in range(_MAX_LINEARISATIONS):
        displacements, centre_values = (
            _CURVATURE_DISPLACEMENT * sample_displacements(region.precision_root, 8).T,
            outputs.compute_values(region.centre),
        )
        opposite_sums = [
            outputs.compute_values(region.centre + displacement) + outputs.compute_values(region.centre - displacement)
            for displacement in displacements
        ]
        curvature = np.abs(np.array(opposite_sums) / 2 - centre_values).max(axis=0)
        for safety_factor in _CURVATURE_SAFETY_FACTORS:
            slack = safety_factor * curvature + _compute_roundoff_slack(problem, hypothesis, outputs, region.centre)
            system = outputs.linearise_at(region.centre, low - slack, high + slack)
            if polytope := build_polytope(system, region, 2.0, is_scale_free=False):
                break
        else:
            return None
        error = (
            outputs.compute_values(polytope.centre)
            - centre_values
            - system.compute_values(polytope.centre - region.centre)
        )
        if np.all(
            np.abs(error) <= slack + system.estimate_spreads(polytope.precision_root) / _LINEARISATION_ERROR_DIVISOR
        ):
            return polytope
        region = polytope
    return None
