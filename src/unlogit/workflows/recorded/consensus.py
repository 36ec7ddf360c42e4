"""The largest subset of a log that one noise-free model fits.

Least trimmed squares (Rousseeuw and Van Driessen 2006) proposes a core of rows. The exact solver then fits the core,
and admits each other row that it can. The subset always has an exact fit, but it need not be the largest that has one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from unlogit.answers.answers import Answers, Dataset
from unlogit.methods.surrogate.classifier import train_classifier
from unlogit.models.model import Model
from unlogit.numerics.matrix import Matrix, solve_gram
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.intervals import compute_score_intervals
from unlogit.observation.labels import extract_top_labels
from unlogit.observation.options import Options
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.fitting import build_problem
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.solvers.linearisation import is_nonlinear
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats, Mask
from unlogit.utils.limits import MAX_BAD_ROW_FRACTION
from unlogit.utils.threads import limit_blas_threads
from unlogit.verification.misfit import compute_errors
from unlogit.workflows.recorded.score_system import build_score_system, find_impossible_answers

# The fraction of rows that the trimmed fit keeps. Below a half, so that the larger of two models always has it.
CORE_FRACTION = 0.4
# The trimmed fit uses this many rows, plus this many for each column.
_MIN_SAMPLE_ROW_COUNT, _SAMPLE_ROWS_PER_COLUMN = 1000, 5
_MAX_CONCENTRATION_STEPS = 12
# A concentration step that leaves more than this fraction of the trimmed error is the last.
_CONVERGED_ERROR_FRACTION = 0.97
# Each step keeps the rows within this multiple of the trimmed error, so that it keeps most rare levels. Empirical.
_CONCENTRATION_FACTOR = 1.5
# Relative to the weights of the rows. A level that is trimmed entirely keeps its previous weight.
_DAMPING = 1e-9
# The cores that are tried: the rows within these multiples of the largest error that the trimmed fit keeps.
_CORE_ERROR_FACTORS = (30, 2.5, 1)
# The rows that are tried next: those within these fractions of the region's radius from their intervals.
_ADMISSION_RADII = (1.0, 0.1, 0.0)
_MAX_ADMISSION_ROUNDS = 6


@dataclass(frozen=True, eq=False)
class Consensus:
    # The fit to the inliers.
    estimate: Estimate
    is_inlier: Mask
    # Each row's distance from its interval, in widths of that interval.
    distances: Floats


@limit_blas_threads()
def find_consensus(problem: Problem, options: Options, is_label_only: bool) -> Consensus | None:
    """Return a subset of at least `CORE_FRACTION` of the rows that fits exactly, or None if none is found."""
    options = replace(options, answer_kind=None) if options.kind == "noisy" else options
    cores = _propose_label_cores(problem) if is_label_only else _propose_numeric_cores(problem, options)
    if (fitted := _fit_first_feasible(problem, options, cores)) is None:
        return None
    estimate, is_inlier = fitted
    distances, radii = _measure_distances(estimate, problem)
    for _ in range(_MAX_ADMISSION_ROUNDS):
        supersets = (is_inlier | (radii <= radius) for radius in _ADMISSION_RADII)
        if not (fitted := _fit_first_feasible(problem, options, supersets, int(is_inlier.sum()))):
            break
        estimate, is_inlier = fitted
        distances, radii = _measure_distances(estimate, problem)
    return Consensus(estimate, is_inlier, distances)


def fit_exactly(design: Design, dataset: Dataset, options: Options) -> Estimate | None:
    options = replace(options, answer_kind=None) if options.kind == "noisy" else options
    estimate = HypothesisSet(design, options).fit_best_hypothesis(dataset)
    return None if estimate is None or find_impossible_answers(estimate, estimate.answers).any() else estimate


def _fit_first_feasible(
    problem: Problem, options: Options, subsets: Iterator[Mask], excluded_size: int = 0
) -> tuple[Estimate, Mask] | None:
    """Fit each of the nested `subsets` in turn, but no size twice, and not `excluded_size`."""
    tried_sizes = {0, excluded_size, len(problem.dataset)} if excluded_size else {0}
    for subset in subsets:
        if subset.sum() not in tried_sizes:
            tried_sizes.add(int(subset.sum()))
            if estimate := fit_exactly(problem.design, problem.dataset.take_rows(subset), options):
                return estimate, subset
    return None


def _take_sample(problem: Problem) -> Problem:
    """Return random rows in their order. Evenly spaced ones could alias with alternating servers."""
    row_count = _MIN_SAMPLE_ROW_COUNT + _SAMPLE_ROWS_PER_COLUMN * problem.design.column_count
    indices = np.sort(np.random.default_rng(0).permutation(len(problem.dataset))[:row_count])
    return replace(problem, dataset=problem.dataset.take_rows(indices), matrix=problem.matrix[indices])


def _propose_label_cores(problem: Problem) -> Iterator[Mask]:
    """Yield the rows that a classifier predicts, once it is trained without those that it first missed."""
    labels = np.asarray(extract_top_labels(problem.dataset.answers).labels)
    is_core = np.ones(len(labels), dtype=bool)
    for _ in range(2):
        indices = np.flatnonzero(is_core)
        indices = indices[:: len(indices) // (20 * _MIN_SAMPLE_ROW_COUNT) + 1]
        classes, class_indices = np.unique(labels[indices], return_inverse=True)
        if len(classes) < 2 or problem.design.column_count < 2:
            return
        scores = problem.matrix @ train_classifier(problem.matrix[indices, 1:], class_indices).T
        is_core = labels == classes[scores.argmax(axis=1) if len(classes) > 2 else (scores[:, 0] > 0).astype(int)]
    yield is_core


def _propose_numeric_cores(problem: Problem, options: Options) -> Iterator[Mask]:
    sample, design, dataset = _take_sample(problem), problem.design, problem.dataset
    # An error code such as −1 must not rule out a link, so the links are listed without the extreme answers.
    values = np.nan_to_num(sample.dataset.answers.values)
    low, high = np.quantile(values, [MAX_BAD_ROW_FRACTION, 1 - MAX_BAD_ROW_FRACTION], method="nearest")
    is_typical = ((values >= min(low, 0)) & (values <= max(high, 1))).all(axis=1)
    if is_typical.mean() > CORE_FRACTION:
        sample = build_problem(design, sample.dataset.take_rows(is_typical), options)
    hypotheses = dict.fromkeys(
        replace(hypothesis, rounding="nearest")
        for hypothesis in HypothesisSet(design, options).list_hypotheses(sample)
        if hypothesis.link.output_kind != "labels" and not is_nonlinear(hypothesis, dataset.answers)
    )

    def compute_model_errors(model: Model, rows: Dataset) -> Floats:
        return compute_errors(model, model.compute_scores(rows.rows), rows.answers)

    def compute_trimmed_error(model: Model) -> float:
        errors = compute_model_errors(model, sample.dataset)[find_interior_answers(sample)]
        return float(np.sort(errors)[_count_core_rows(len(errors), design.column_count) - 1])

    if find_interior_answers(sample).sum() <= design.column_count:
        return
    models = [model for hypothesis in hypotheses for model in _fit_trimmed_models(sample, hypothesis)]
    if models:
        model = min(models, key=compute_trimmed_error)
        errors, trimmed_error = compute_model_errors(model, dataset), compute_trimmed_error(model)
        yield from (errors <= factor * trimmed_error for factor in _CORE_ERROR_FACTORS)


def find_interior_answers(problem: Problem) -> Mask:
    """Return the rows whose answers are not at an extreme, where a floor, a ceiling or saturation hides any error."""
    values, (low, high) = problem.dataset.answers.values, problem.quantiser.values[[0, -1]]
    return np.asarray(((values > low) & (values < high)).any(axis=1))


def _count_core_rows(row_count: int, parameter_count: int) -> int:
    return min(row_count, parameter_count + int(np.ceil(CORE_FRACTION * max(row_count - parameter_count, 0))))


def _fit_trimmed_models(problem: Problem, hypothesis: Hypothesis) -> Iterator[Model]:
    """Yield the least trimmed squares fit from each of several starts."""
    design, answers = problem.design, hypothesis.interpret_answers(problem.dataset.answers)
    parameters = Parameters.from_link(hypothesis.link, hypothesis.count_scores(answers.layout), design.column_count)
    intervals = compute_score_intervals(hypothesis, answers, problem.quantiser)
    intervals = intervals.take_subset(intervals.is_two_sided)
    if len(intervals) <= len(parameters):
        return
    matrix = System(problem.matrix, intervals, parameters).build_matrix(np.arange(len(intervals)))
    midpoints, widths = (intervals.low + intervals.high) / 2, intervals.high - intervals.low + 1e-300
    weights, core_count = np.minimum(np.median(widths) / widths, 1), _count_core_rows(len(intervals), len(parameters))

    def refit_subset(theta: Floats, subset: Mask) -> Floats:
        precision_root = matrix.factorise_gram(weights * subset, _DAMPING * parameters.metric)
        for _ in range(2):  # iterative refinement removes the damping's bias
            residuals = midpoints - matrix.multiply_by(theta)
            theta = theta + solve_gram(precision_root, matrix.multiply_transposed(residuals * weights**2 * subset))
        return theta

    overall = refit_subset(np.zeros(len(parameters)), np.ones(len(intervals), dtype=bool))
    residuals, positions = midpoints - matrix.multiply_by(overall), intervals.rows / len(problem.dataset)
    # A second model is at one end of the log, or else interleaved with the first.
    starts = [positions >= 0, positions < CORE_FRACTION, positions > 1 - CORE_FRACTION]
    is_first_model = (
        residuals * fit_mixture_difference(matrix, residuals * weights, weights, _DAMPING * parameters.metric) > 0
    )
    for subset in (*starts, is_first_model, ~is_first_model):
        theta, previous_error = overall, np.inf
        for _ in range(_MAX_CONCENTRATION_STEPS):
            theta = refit_subset(theta, subset)
            errors = np.abs(midpoints - matrix.multiply_by(theta)) * weights
            trimmed_error = np.partition(errors, core_count - 1)[core_count - 1]
            if trimmed_error >= _CONVERGED_ERROR_FRACTION * previous_error:
                break
            subset, previous_error = errors <= _CONCENTRATION_FACTOR * trimmed_error, trimmed_error
        raw_weights = design.unscale_weights(parameters.expand_to_weights(theta))
        yield Model(design.terms, hypothesis.link, raw_weights, answers.layout, hypothesis.unit)


def fit_mixture_difference(matrix: Matrix, residuals: Floats, weights: Floats, prior: Floats) -> Floats:
    """Fit the weighted `residuals` as ± one linear function, as they are from the mean of two models, and return it.

    This is phase retrieval: power iteration for a start, then alternating minimisation (Yi et al. 2014).
    """
    precision_root = matrix.factorise_gram(weights, prior)

    def project_values(values: Floats) -> Floats:
        return weights * matrix.multiply_by(solve_gram(precision_root, matrix.multiply_transposed(weights * values)))

    ranks, difference = np.argsort(np.argsort(np.abs(residuals))) / len(residuals), weights
    for _ in range(_MAX_CONCENTRATION_STEPS):
        difference = project_values(ranks**2 * difference / (np.abs(difference).max() + 1e-300))
    for _ in range(_MAX_CONCENTRATION_STEPS):
        difference = project_values(np.sign(difference) * np.abs(residuals))
    return difference


def _measure_distances(estimate: Estimate, problem: Problem) -> tuple[Floats, Floats]:
    """Return each row's distance from its intervals: in their widths, and in radii of the estimate's region."""
    hypothesis, region = estimate.hypothesis, estimate.region
    answers = hypothesis.interpret_answers(problem.dataset.answers)
    is_impossible = find_impossible_answers(estimate, answers)
    if hypothesis.link.output_kind == "labels":
        known_classes = estimate.answers.layout.classes
        class_indices = [known_classes.index(name) if name in known_classes else -1 for name in answers.layout.classes]
        labels = np.array(class_indices)[answers.labels]
        answers, is_impossible = Answers(answers.values, np.maximum(labels, 0), estimate.answers.layout), labels < 0
    system = build_score_system(estimate, problem.matrix, answers)
    intervals, values = system.intervals, system.compute_values(region.centre)
    with np.errstate(all="ignore"):
        violations = np.maximum(np.maximum(intervals.low - values, values - intervals.high), 0)
        widths = intervals.high - intervals.low
        widths[~intervals.is_two_sided] = (
            np.median(widths[intervals.is_two_sided]) if intervals.is_two_sided.any() else 1
        )
        units = (widths, region.radius * system.estimate_spreads(region.precision_root))
        distances, radii = np.tile(np.where(is_impossible, np.inf, 0.0), (2, 1))
        for maxima, unit in zip((distances, radii), units, strict=True):
            np.fmax.at(maxima, intervals.rows, violations / unit)
    return distances, radii
