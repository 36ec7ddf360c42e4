"""Normalised one-vs-rest on many inputs: one small non-linear fit for each term, vectorised over the terms.

`solvers.levenberg_marquardt` fits all parameters at once, at a cost that is cubic in their number.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.intervals import compute_output_cells
from unlogit.utils.arrays import Floats, Ints

_MAX_STEPS, _MAX_RESTARTS = 60, 6
# The central-difference step: about the cube root of float64's epsilon, which balances truncation and roundoff.
_DIFFERENCE_STEP = 1e-5
# A fit has converged once a step reduces the cost by less than this fraction.
_RELATIVE_TOLERANCE = 1e-3
# Linearised bounds are multiplied by this to allow for curvature. Empirical.
_CURVATURE_SAFETY_FACTOR = 2.0
# A larger half-width is outside the linearisation's validity, and is reported as infinite. Empirical.
_MAX_FIRST_ORDER_HALF_WIDTH = 0.5
# Caps the half-width of a log-probability, which is unbounded if its cell includes zero. Empirical.
_MAX_LOG_HALF_WIDTH = 5.0


def fit_term_blocks(
    compute_scores: Callable[[Floats], Floats],
    start: Floats,
    decoded_answers: DecodedAnswers,
    rows: Ints,
    slack: Floats | float,
) -> IntervalArray:
    """For each of n problems, bound the parameters whose scores (n, m, classes) give the answers at `rows` (n, m).

    `compute_scores` keeps any leading axes of the parameters (n, count). `slack` bounds the error in the known parts of
    those scores. The bounds are first-order, and an interval is empty where no parameters give the answers.
    """
    low, high = (
        end[rows]
        for end in compute_output_cells(decoded_answers.hypothesis, decoded_answers.answers, decoded_answers.quantiser)
    )
    observed = np.log((low + high) / 2).reshape(len(rows), -1)
    half_width = (np.minimum(np.log(high / np.maximum(low, 1e-300)) / 2, _MAX_LOG_HALF_WIDTH) + 2 * slack).reshape(
        len(rows), -1
    )

    def compute_log_probabilities(parameters: Floats) -> Floats:
        probabilities = special.expit(compute_scores(parameters)) + 1e-300
        return np.asarray(
            np.log(probabilities / probabilities.sum(axis=-1, keepdims=True)).reshape(*parameters.shape[:-1], -1)
        )

    def compute_jacobians(parameters: Floats) -> Floats:
        perturbations = _DIFFERENCE_STEP * identity[:, None]
        forward = compute_log_probabilities(parameters + perturbations)
        backward = compute_log_probabilities(parameters - perturbations)
        return np.moveaxis(forward - backward, 0, 2) / (2 * _DIFFERENCE_STEP)

    theta, identity = start.copy(), np.eye(start.shape[1])
    # Half-widths that span many orders of magnitude make the fit ill-conditioned, so relaxed ones are fitted first.
    relaxed_half_width, rng = np.maximum(half_width, 1e-3), np.random.default_rng(0)
    stages, remaining_restart_count = [relaxed_half_width, half_width], _MAX_RESTARTS
    while stages:
        scale = stages.pop(0)
        damping, residuals = np.full((len(rows), 1, 1), 1e-3), (observed - compute_log_probabilities(theta)) / scale
        for _ in range(_MAX_STEPS):
            jacobians, cost = compute_jacobians(theta) / scale[:, :, None], np.sum(residuals**2, axis=1)
            gram = jacobians.mT @ jacobians
            damping_matrix = damping * (np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-100) * identity
            step = np.clip(np.linalg.solve(gram + damping_matrix, jacobians.mT @ residuals[:, :, None])[:, :, 0], -2, 2)
            trial_residuals = (observed - compute_log_probabilities(theta + step)) / scale
            cost_reduction = cost - np.sum(trial_residuals**2, axis=1)
            has_improved = cost_reduction > 0
            theta[has_improved], residuals[has_improved] = (theta + step)[has_improved], trial_residuals[has_improved]
            damping = np.clip(damping * np.where(has_improved, 0.03, 30)[:, None, None], 1e-15, 1e3)
            is_stationary = (cost_reduction < _RELATIVE_TOLERANCE * cost) & (damping.ravel() < 1e-7)
            has_converged = np.where(has_improved, is_stationary, damping.ravel() > 1)
            if np.all(has_converged | (cost < 1e-6)):
                break
        if np.mean(residuals**2, axis=1).min() > 1:
            return IntervalArray.create_empty(theta)
        # If only a few problems misfit, they are at local minima, and restart from a random point.
        is_misfit = np.mean(residuals**2, axis=1) > 1
        if 0 < np.mean(is_misfit) < 0.2 and remaining_restart_count > 0:
            remaining_restart_count -= 1
            theta[is_misfit] = start[is_misfit] + rng.normal(0, 1, start[is_misfit].shape)
            stages = [relaxed_half_width, half_width]
    left, singular_values, right = np.linalg.svd(compute_jacobians(theta) / half_width[:, :, None], full_matrices=False)
    parameter_half_widths = _CURVATURE_SAFETY_FACTOR * np.abs(
        right.mT / np.maximum(singular_values, 1e-100)[:, None] @ left.mT
    ).sum(axis=2)
    parameter_half_widths[parameter_half_widths.max(axis=1) > _MAX_FIRST_ORDER_HALF_WIDTH] = np.inf
    bounds, is_misfit = IntervalArray.from_midpoint(theta, parameter_half_widths), np.mean(residuals**2, axis=1) > 1
    bounds[is_misfit] = IntervalArray.create_empty(theta[is_misfit])
    return bounds
