"""Fitting one hypothesis to a dataset, with the solver that suits it."""

import math
from dataclasses import replace

import numpy as np

from unlogit.answers.answers import Answers, Dataset
from unlogit.inputs import domain
from unlogit.models.links import LINKS
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.intervals import Intervals, compute_output_cells, compute_score_intervals
from unlogit.observation.options import Options
from unlogit.observation.quantiser import Quantiser, infer_quantiser
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.initial_horizons import find_initial_horizons, fix_initial_horizons
from unlogit.solvers.linear import fit_feasible_region
from unlogit.solvers.linearisation import fit_linearised_region, is_loose_relaxation, is_nonlinear, tighten_relaxation
from unlogit.solvers.noise import fit_noisy
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.solvers.regions import Polytope
from unlogit.solvers.score_signs import assign_score_signs
from unlogit.solvers.system import System
from unlogit.utils.threads import limit_blas_threads

# Answers that lie exactly on a plane count as exact if rounded ones would do so less than once in 100,000 times.
_MIN_EXACT_LOG_ODDS = math.log(1e5)
# Under float32, a margin below this many times the roundoff bound is a tie. Empirical.
_FLOAT32_TIE_FACTOR = 4
# Under float64, a margin below this is a tie. Empirical.
_FLOAT64_TIE_TOLERANCE = 1e-10
# A few times the slack of a coarse answer's score, relative to the score. Empirical.
_FLOAT32_CONSTANT_TOLERANCE, _FLOAT64_CONSTANT_TOLERANCE = 3e-6, 1e-12
# The lower ends of a row's probabilities may sum to this much: 1, and float32 roundoff over many classes. Empirical.
_MAX_PROBABILITY_SUM = 1 + 1e-5
# Under a rare link, the scores must spread over this fraction of the largest: over 1,000 roundoff bounds. Empirical.
_MIN_FLOAT32_SPREAD, _MIN_FLOAT64_SPREAD = 1e-2, 1e-10
# That spread is measured on at least this many scores. The square of a score must not overflow.
_MIN_SPREAD_SAMPLE_SIZE, _MAX_SCORE = 12, 1e50


@limit_blas_threads()
def fit_hypothesis(problem: Problem, hypothesis: Hypothesis, previous: Estimate | None = None) -> Estimate | None:
    """Fit `hypothesis` to `problem`, warm-started from `previous`. Return None if the answers refute it."""
    answers = hypothesis.interpret_answers(problem.dataset.answers)
    parameters = Parameters.from_link(
        hypothesis.link, hypothesis.count_scores(answers.layout), problem.design.column_count
    )
    if hypothesis.link.output_kind == "labels" and len(parameters.index) == 1:
        parameters = replace(parameters, column_metric=problem.design.example_metric)
    if previous is not None and previous.parameters.index.shape == parameters.index.shape:
        parameters, start = previous.parameters, previous.region
    else:
        start = None
    if hypothesis.noise:
        warm_estimate = None if start is None else fit_noisy(problem, hypothesis, parameters, start.centre)
        return warm_estimate or fit_noisy(problem, hypothesis, parameters, None)
    if hypothesis.link.output_kind == "probabilities" and _has_invalid_cells(hypothesis, answers, problem.quantiser):
        return None
    if is_nonlinear(hypothesis, answers):
        region = fit_linearised_region(problem, hypothesis, parameters, start)
        return None if region is None else Estimate(problem, hypothesis, answers, parameters, region, "first-order")
    intervals = compute_score_intervals(hypothesis, answers, problem.quantiser)
    if (hypothesis.link.base_family or hypothesis.free_parameters) and not _are_resolvable(intervals, hypothesis):
        return None
    if hypothesis.link.function.parity == 1:
        intervals = assign_score_signs(problem.matrix, intervals)
    if hypothesis.link.has_horizons:
        intervals = fix_initial_horizons(intervals, find_initial_horizons(problem, hypothesis))
    system = System(problem.matrix, intervals, parameters)
    region = fit_feasible_region(system, hypothesis, problem.design, problem.quantiser.is_coarse, start)
    if region is None:
        return None
    if is_loose_relaxation(problem, hypothesis):
        return tighten_relaxation(Estimate(problem, hypothesis, answers, parameters, region), previous)
    estimate = Estimate(problem, hypothesis, answers, parameters, region)
    is_degenerate = _is_degenerate_tie if hypothesis.link.output_kind == "labels" else _is_constant_at_threshold
    return None if is_degenerate(estimate) else estimate


def _are_resolvable(intervals: Intervals, hypothesis: Hypothesis) -> bool:
    """Whether no interval is empty, and typical scores differ by much more than the roundoff of the largest.

    A power can map most answers to nearly one score, and a constant would then fit them within its roundoff.
    """
    if np.any(intervals.low > intervals.high):
        return False
    ends, is_bounded = np.abs([intervals.low, intervals.high]), intervals.is_two_sided
    magnitude = np.where(np.isfinite(ends), ends, 0).max(initial=0 if hypothesis.link.function.has_answer_scale else 1)
    scores = np.sort(intervals.low[is_bounded] + intervals.high[is_bounded]) / 2
    if len(scores) < _MIN_SPREAD_SAMPLE_SIZE:
        return bool(magnitude < _MAX_SCORE)
    min_spread = (_MIN_FLOAT32_SPREAD if hypothesis.is_float32 else _MIN_FLOAT64_SPREAD) * magnitude
    return bool(magnitude < _MAX_SCORE and np.ptp(np.quantile(scores, [0.1, 0.9])) > min_spread)


def _has_invalid_cells(hypothesis: Hypothesis, answers: Answers, quantiser: Quantiser) -> bool:
    """Whether the probabilities cannot come from `hypothesis`, although their intervals might be feasible."""
    if quantiser.is_coarse and len(quantiser.values) == 2:
        # If one cell contains the other, as 0 and 1 rounded up do, a constant fits any pattern of the two answers.
        low, high = quantiser.compute_probability_cells(quantiser.values, hypothesis.rounding, hypothesis.unit)
        if low[0] >= low[1] or high[0] >= high[1]:
            return True
    if hypothesis.link.arrangement == "each":
        return False
    # The intervals constrain only ratios, which even [1, 1, 1] satisfies.
    return bool(compute_output_cells(hypothesis, answers, quantiser)[0].sum(axis=1).max() > _MAX_PROBABILITY_SUM)


def _is_constant_at_threshold(estimate: Estimate) -> bool:
    """Whether an output is constant within its slack yet has two answers. On their threshold it fits any pattern."""
    values, link = estimate.answers.values, estimate.hypothesis.link
    if not estimate.problem.quantiser.is_coarse:
        return False
    tolerance = _FLOAT32_CONSTANT_TOLERANCE if estimate.hypothesis.is_float32 else _FLOAT64_CONSTANT_TOLERANCE
    tolerance *= (
        float(np.nanmax(np.abs(values)))
        if link.family == "identity"
        else max(estimate.weight_norm, float(not link.function.has_answer_scale))
    )
    is_constant = np.abs(estimate.weights[:, 1:]).max(axis=1, initial=0) < tolerance
    if not is_constant.any():
        return False
    has_variation = np.array([len(np.unique(column[np.isfinite(column)])) == 2 for column in values.T])
    if link.arrangement == "each":
        return bool((is_constant & has_variation[-len(is_constant) :]).any())
    return bool(is_constant.all() and has_variation.any())


def _is_degenerate_tie(estimate: Estimate) -> bool:
    """Whether the scores tie on a whole region of the domain. Such a fit matches any labels there, so is vacuous."""
    scores = estimate.compute_scores(domain.sample_uniform(estimate.design.terms.schema, 256, np.random.default_rng(0)))
    tie_tolerance = (
        _FLOAT32_TIE_FACTOR * estimate.float32_slack if estimate.hypothesis.is_float32 else _FLOAT64_TIE_TOLERANCE
    )
    return bool(np.sum(estimate.hypothesis.link.compute_margins(scores) < tie_tolerance) > 1)


def build_problem(design: Design, dataset: Dataset, options: Options) -> Problem:
    quantiser = infer_quantiser(dataset.answers.values, len(dataset) > design.column_count + 4, options.step)
    return Problem(design, dataset, design.build_matrix(dataset.rows), quantiser)


def can_test_exactness(problem: Problem) -> bool:
    """Whether coarse answers have enough distinct values and surplus rows for `fit_exact_plane`."""
    quantiser, values = problem.quantiser, problem.dataset.answers.values
    is_interior = (values > quantiser.values[0]) & (
        values < quantiser.values[-1]
    )  # the extremes may be a floor and a ceiling
    return (
        quantiser.is_coarse
        and len(quantiser.values) > 5
        and is_interior.all(axis=1).sum() >= 2 * problem.design.column_count
    )


def fit_exact_plane(problem: Problem, options: Options) -> Estimate | None:
    """Fit coarse answers as precise ones, or return None.

    Round weights on integer inputs give answers that look rounded, yet lie exactly on a plane. Weights that merely
    round to that plane fill about 1 / (n! × Π ranges) of a unit cube. Where that is below exp(−`_MIN_EXACT_LOG_ODDS`),
    the answers are treated as exact.
    """
    design, precise_options = problem.design, replace(options, answer_kind="precise")
    if np.log(np.maximum(2 * design.half_ranges, 1)).sum() + math.lgamma(design.column_count + 1) < _MIN_EXACT_LOG_ODDS:
        return None
    for subproblem in dict.fromkeys([problem.sample, problem]):
        if (
            estimate := fit_hypothesis(
                build_problem(design, subproblem.dataset, precise_options), Hypothesis(LINKS["identity"])
            )
        ) is None:
            break
    return None if estimate is None or isinstance(estimate.region, Polytope) else estimate
