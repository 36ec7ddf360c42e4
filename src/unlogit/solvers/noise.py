"""Answers with independent random noise: maximum likelihood, with 99% simultaneous confidence intervals.

Rows that were queried twice measure the noise itself. A hypothesis is refuted when its residuals exceed that noise.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.batch import DenseBatch
from unlogit.numerics.matrix import compute_axes, whiten_directions
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.quantiser import Quantiser
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.initial_estimates import estimate_initial_parameters
from unlogit.solvers.levenberg_marquardt import Outputs, minimise_residuals
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.solvers.regions import Ellipsoid
from unlogit.solvers.residuals import Residuals
from unlogit.utils.arrays import Floats, Mask

# An output this many standard deviations from a floor or ceiling counts as unclipped: a normal tail of 0.6%.
_CLIP_MARGIN_DEVIATIONS = 2.5
# The intervals rely on a linearisation, which needs every parameter's standard error below this. Empirical.
_MAX_LINEAR_STANDARD_ERROR = 0.5
# With few values for each parameter, saturated answers draw the scores outwards for 80 steps that gain little. Many
# parameters make those slow, so the fit then stops at a larger relative decrease. Empirical.
_MANY_PARAMETERS, _FEW_VALUES_PER_PARAMETER, _TOLERANCE, _LOOSE_TOLERANCE = 90, 3, 1e-6, 1e-2
# Keeps the normal equations non-singular while some parameters are undetermined.
_RIDGE_PENALTY = 1e-12
# The leverages sum to the rank, so a sum within this of the parameter count means full rank.
_MAX_LEVERAGE_DEFICIT = 0.5
# A coarse extreme that makes up less than this fraction of the answers is not a floor or ceiling. Empirical.
_MIN_CLIPPED_FRACTION = 0.005
# If no more than this fraction of the entries is unclipped, all entries are used. Empirical.
_MIN_UNCLIPPED_FRACTION = 0.2


def fit_outputs(
    problem: Problem, hypothesis: Hypothesis, parameters: Parameters, start: Floats | None = None
) -> Floats:
    """Return the parameters of an unweighted least-squares fit to the answers themselves."""
    outputs, observed = _build_noisy_outputs(
        problem, hypothesis, hypothesis.interpret_answers(problem.dataset.answers), parameters
    )
    start = estimate_initial_parameters(problem, hypothesis, parameters) if start is None else start
    is_slow = len(parameters) > _MANY_PARAMETERS and len(observed) < _FEW_VALUES_PER_PARAMETER * len(parameters)
    scales = np.full(len(observed), np.std(observed) + 1e-100)
    return minimise_residuals(outputs, start, observed, observed, scales, _LOOSE_TOLERANCE if is_slow else _TOLERANCE)


def fit_noisy(
    problem: Problem, hypothesis: Hypothesis, parameters: Parameters, start: Floats | None
) -> Estimate | None:
    answers = hypothesis.interpret_answers(problem.dataset.answers)
    all_outputs, observed = _build_noisy_outputs(problem, hypothesis, answers, parameters)
    if not np.isfinite(observed).all() or len(observed) == 0:
        return None
    theta = fit_outputs(problem, hypothesis, parameters, start)
    is_unclipped = _find_unclipped_entries(problem.quantiser, all_outputs.compute_values(theta), observed)
    outputs = replace(all_outputs, rows=all_outputs.rows[is_unclipped], columns=all_outputs.columns[is_unclipped])
    if not is_unclipped.all():
        theta = minimise_residuals(
            outputs,
            theta,
            observed[is_unclipped],
            observed[is_unclipped],
            np.full(is_unclipped.sum(), np.std(observed)),
            _TOLERANCE,
        )
    errors = observed[is_unclipped] - outputs.compute_values(theta)
    matrix = outputs.linearise_at(theta, errors, errors).build_matrix(np.arange(len(errors)))
    precision_root = matrix.factorise_gram(np.ones(len(errors)), _RIDGE_PENALTY * parameters.metric)
    # A row's probabilities sum to 1, so one of them is not independent.
    dependent_fraction = 0.0 if hypothesis.link.arrangement == "each" else 1 / answers.values.shape[1]
    independent_value_count = len(errors) * (1 - dependent_fraction)
    residuals = Residuals(
        errors,
        outputs.rows,
        whiten_directions(precision_root, matrix.to_dense()),
        independent_value_count - len(parameters),
    )
    steps = (
        problem.quantiser.get_steps(answers.values[outputs.rows, -1])
        / hypothesis.unit
        / _compute_answer_slopes(hypothesis, answers, outputs)
    )
    repeat_groups = DenseBatch(problem.dataset.rows).compute_hashes()[outputs.rows] + outputs.columns
    if residuals.has_lack_of_fit(repeat_groups, float(np.mean(steps**2)) / 12):
        return None
    deviation = float(np.sqrt(residuals.variance))
    is_linear = hypothesis.link.family == "identity" or hypothesis.noise == "score"
    is_determined = (
        residuals.degrees_of_freedom >= 2 and residuals.leverage.sum() > len(parameters) - _MAX_LEVERAGE_DEFICIT
    )
    is_reliable = is_determined and (
        is_linear or deviation * np.linalg.norm(compute_axes(precision_root), axis=1).max() < _MAX_LINEAR_STANDARD_ERROR
    )
    region = Ellipsoid(
        theta,
        precision_root / deviation,
        residuals.compute_critical_value(compute_axes(precision_root)) if is_reliable else np.inf,
    )
    # On the scale of the answers, so that noise on the score and on the output can be compared.
    mean_squared_error = float(np.mean((observed - all_outputs.compute_values(theta)) ** 2)) + 1e-200
    log_likelihood = (
        -len(observed) / 2 * np.log(mean_squared_error)
        - np.log(hypothesis.unit * _compute_answer_slopes(hypothesis, answers, all_outputs)).sum()
    )
    noise = deviation * (hypothesis.unit if hypothesis.noise == "output" else 1)
    return Estimate(problem, hypothesis, answers, parameters, region, "statistical", noise, float(log_likelihood))


def _build_noisy_outputs(
    problem: Problem, hypothesis: Hypothesis, answers: Answers, parameters: Parameters
) -> tuple[Outputs, Floats]:
    """The noisy quantities as functions of the scores, and their observed values."""
    observed, link = answers.values / hypothesis.unit, hypothesis.link
    function: Callable[[Floats], Floats] = hypothesis.compute_outputs
    if hypothesis.is_binary:
        observed = np.nanmean(np.column_stack([1 - observed[:, :-1], observed[:, -1]]), axis=1, keepdims=True)
    rows, columns = np.nonzero(np.isfinite(observed))
    if hypothesis.noise == "score":
        with np.errstate(all="ignore"):
            observed, function = link.apply_link(observed), np.asarray
            if link.is_centred:
                observed = observed - observed.mean(axis=1, keepdims=True)
    return Outputs(problem.matrix, parameters, function, rows, columns, link.arrangement == "each"), observed[
        rows, columns
    ]


def _compute_answer_slopes(hypothesis: Hypothesis, answers: Answers, outputs: Outputs) -> Floats:
    """Return the derivative of each answer with respect to its noisy quantity."""
    if hypothesis.noise != "score":
        return np.ones(len(outputs.rows))
    values = np.nan_to_num(answers.values / hypothesis.unit, nan=0.5)[
        outputs.rows, -1 if hypothesis.is_binary else outputs.columns
    ]
    score, inverse_link = hypothesis.link.apply_link(values), hypothesis.link.apply_inverse_link
    return np.maximum((inverse_link(score + 1e-4) - inverse_link(score - 1e-4)) / 2e-4, 1e-100)


def _find_unclipped_entries(quantiser: Quantiser, fitted: Floats, observed: Floats) -> Mask:
    """Return a mask of the entries far enough from a floor or ceiling that their noise is still symmetric."""
    margin = _CLIP_MARGIN_DEVIATIONS * np.sqrt(np.mean((observed - fitted) ** 2))
    is_unclipped = np.ones(len(observed), dtype=bool)
    for limit, sign in ((observed.min(), 1), (observed.max(), -1)):
        if np.sum(observed == limit) > 2 and not (
            quantiser.is_coarse and np.mean(observed == limit) < _MIN_CLIPPED_FRACTION
        ):
            is_unclipped &= sign * (fitted - limit) > margin
    return (
        is_unclipped
        if is_unclipped.sum() > _MIN_UNCLIPPED_FRACTION * len(observed)
        else np.ones(len(observed), dtype=bool)
    )
