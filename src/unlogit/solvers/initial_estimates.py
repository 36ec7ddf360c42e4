"""Starting points for the non-linear fit."""

import numpy as np
from scipy import special

from unlogit.observation.hypothesis import Hypothesis
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.utils.arrays import Floats

# Rows per term on which one-vs-rest's normalising constants are solved for, and the iteration limit.
_ROWS_PER_TERM, _MAX_STEPS = 5, 60
# With few rows, only the damping keeps the normal equations non-singular.
_MIN_DAMPING = 1e-9
# The relative weight of a probability at a floor or ceiling, which may be far from the true one.
_CLIPPED_WEIGHT = 0.03
# Under a log link, smaller answers than this fraction of the largest are raised to it, so that they keep some weight.
_MIN_RELATIVE_ANSWER = 1e-12


def estimate_initial_parameters(problem: Problem, hypothesis: Hypothesis, parameters: Parameters) -> Floats:
    """Fit linear least squares to the link of the answers, clipped to where the link is finite."""
    answers, link = hypothesis.interpret_answers(problem.dataset.answers), hypothesis.link
    if link.arrangement == "classes":
        return parameters.extract_from_weights(_estimate_softmax_weights(problem, hypothesis.unit))
    observed = (answers.values / hypothesis.unit - hypothesis.affine.offset) / hypothesis.affine.scale
    if hypothesis.is_binary:
        observed = np.where(np.isnan(observed[:, -1:]), 1 - observed[:, :1], observed[:, -1:])
    elif link.arrangement == "ordered":
        observed = 1 - np.cumsum(observed, axis=1)[:, :-1]
    if link.family == "log":
        return parameters.extract_from_weights(_estimate_log_link_weights(problem.matrix, np.nan_to_num(observed)))
    if link.output_kind == "numbers" and link.base_family:
        observed = np.clip(observed, *np.add(link.function.output_range, np.array([1e-3, -1e-3]) * np.nanstd(observed)))
    elif link.family != "identity":
        observed = np.clip(observed, 1e-3 * np.nanmax(observed), 0.999)
    with np.errstate(all="ignore"):
        observed_scores = np.nan_to_num(link.apply_link(observed), posinf=0, neginf=0)
        weights = np.linalg.lstsq(problem.matrix, observed_scores, rcond=1e-9)[0].T
    if link.has_shared_slopes:
        weights[:, 1:] = weights[:, 1:].mean(axis=0)
    return parameters.extract_from_weights(np.asarray(weights, dtype=float))


def estimate_one_vs_rest_weights(problem: Problem, hypothesis: Hypothesis) -> Floats:
    """Estimate the weights (classes, columns) by variable projection.

    Normalisation hides one number per row, the top class's score. Those are the unknowns: given them, every class's
    score follows, and must be linear in the terms.
    """
    values = problem.dataset.answers.values
    if np.isfinite(values).sum(axis=1).max() < 2:
        return estimate_one_vs_rest_as_softmax(problem, hypothesis)
    subproblem = problem.subsample_rows(_ROWS_PER_TERM * problem.design.column_count + 50)
    probabilities = np.nan_to_num(subproblem.dataset.answers.values)
    ratios = np.clip(probabilities / (probabilities.max(axis=1, keepdims=True) + 1e-300), 1e-300, 1)
    weights = probabilities / np.maximum(problem.quantiser.get_steps(probabilities), 0.02 * probabilities + 1e-300)
    quantiser = problem.quantiser
    for limit in quantiser.values[[0, -1]][[quantiser.has_floor, quantiser.has_ceiling]]:
        weights[probabilities == limit] *= _CLIPPED_WEIGHT if np.sum(probabilities == limit) > 2 else 1
    pseudoinverses = np.array(
        [
            np.linalg.pinv(subproblem.matrix * class_weights[:, None], 1e-6) * class_weights
            for class_weights in weights.T
        ]
    )
    residual_projectors = weights.T[:, :, None] * (np.eye(len(ratios)) - subproblem.matrix @ pseudoinverses)
    projector_grams = residual_projectors.transpose(0, 2, 1) @ residual_projectors

    def compute_scores(top_scores: Floats) -> Floats:
        return np.asarray((np.log(ratios) - np.log(1 - ratios + np.exp(-top_scores)[:, None])).T)

    def compute_cost(top_scores: Floats) -> float:
        return float(np.sum((residual_projectors @ compute_scores(top_scores)[:, :, None]) ** 2))

    top_scores, damping = np.zeros(len(ratios)), 1.0
    for _ in range(_MAX_STEPS):
        slopes = special.expit(-top_scores - np.log(np.maximum(1 - ratios.T, 1e-300)))
        gradient = np.sum(slopes * (projector_grams @ compute_scores(top_scores)[:, :, None])[:, :, 0], axis=0)
        hessian = np.einsum("ki,kij,kj->ij", slopes, projector_grams, slopes) + damping * np.eye(len(ratios))
        trial = np.clip(top_scores - np.linalg.solve(hessian, gradient), -30, 30)
        if compute_cost(trial) < compute_cost(top_scores):
            top_scores, damping = trial, max(damping / 4, _MIN_DAMPING)
        else:
            damping *= 8
    return np.asarray((pseudoinverses @ compute_scores(top_scores)[:, :, None])[:, :, 0])


def estimate_one_vs_rest_as_softmax(problem: Problem, hypothesis: Hypothesis) -> Floats:
    weights = _estimate_softmax_weights(problem, hypothesis.unit)
    weights[:, 0] -= np.log(len(weights))  # one class in K is the positive one
    return weights


def _estimate_log_link_weights(matrix: Floats, observed: Floats) -> Floats:
    """Weight each logarithm by its answer, since noise changes the logarithm of a large answer least."""
    positive = np.maximum(observed, _MIN_RELATIVE_ANSWER * np.abs(observed).max() + 1e-300)
    positive = np.maximum(positive, -observed.min())  # the size of the noise, if it makes answers negative
    return np.array(
        [np.linalg.lstsq(matrix * column[:, None], column * np.log(column))[0] for column in positive.T], dtype=float
    )


def _estimate_softmax_weights(problem: Problem, unit: float) -> Floats:
    """Return centred weights (classes, columns). Hidden classes share the remaining probability equally."""
    probabilities = problem.dataset.answers.values / unit
    is_hidden = np.isnan(probabilities)
    hidden_probability = (1 - np.nansum(probabilities, axis=1, keepdims=True)) / np.maximum(
        is_hidden.sum(axis=1, keepdims=True), 1
    )
    log_probabilities = np.log(np.maximum(np.where(is_hidden, hidden_probability, probabilities), 1e-3))
    gram = problem.matrix.T @ problem.matrix + 1e-6 * np.eye(problem.design.column_count)
    return np.asarray(
        np.linalg.solve(gram, problem.matrix.T @ (log_probabilities - log_probabilities.mean(axis=1, keepdims=True))).T
    )
