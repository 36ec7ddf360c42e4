"""The non-linear fit shared by noise, normalised one-vs-rest and the surrogate of a mismatch.

Levenberg-Marquardt: each step linearises the outputs into intervals and solves for those.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unlogit.numerics.matrix import solve_gram
from unlogit.observation.intervals import Intervals
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats, Ints

_MAX_STEPS = 80
# The central-difference step: about the cube root of float64's epsilon, which balances truncation and roundoff.
_DIFFERENCE_STEP = 1e-5
# Outputs can diverge under a wrong link. They are clipped here, so that their squares stay finite.
_MAX_OUTPUT = 1e50
# Gauss-Newton moves no score by more than 1 in a step. From zero it reaches scores of ±7 within 20 steps. Empirical.
_MAX_SCORE_CHANGE, _MAX_GAUSS_NEWTON_STEPS = 1.0, 40
# It stops after this many steps that do not halve the lowest cost, or once a step is this small. Empirical.
_MAX_UNIMPROVED_STEPS, _MIN_SCORE_CHANGE = 20, 1e-9


@dataclass(frozen=True, eq=False)
class Outputs:
    """The entries (rows[i], columns[i]) of `function(scores)`. If `is_elementwise`, column k reads only score k."""

    design: Floats
    parameters: Parameters
    function: Callable[[Floats], Floats]
    rows: Ints
    columns: Ints
    is_elementwise: bool

    def compute_values(self, theta: Floats) -> Floats:
        return self._evaluate_scores(self.design @ self.parameters.expand_to_weights(theta).T)

    def linearise_at(self, theta: Floats, low: Floats, high: Floats) -> System:
        """Return the system `low` ≤ entries ≤ `high`, to first order around `theta`."""
        scores = self.design @ self.parameters.expand_to_weights(theta).T
        score_count = scores.shape[1]
        perturbations = np.ones((1, score_count)) if self.is_elementwise else np.eye(score_count)
        slopes = np.column_stack(
            [
                self._evaluate_scores(scores + _DIFFERENCE_STEP * perturbation)
                - self._evaluate_scores(scores - _DIFFERENCE_STEP * perturbation)
                for perturbation in perturbations
            ]
        )
        score_indices = (
            self.columns[:, None] if self.is_elementwise else np.tile(np.arange(score_count), (len(self.rows), 1))
        )
        tangent = Intervals(self.rows, score_indices, slopes / (2 * _DIFFERENCE_STEP), low, high)
        shift = tangent.evaluate_scores(scores) - self._evaluate_scores(scores)
        return System(
            self.design,
            Intervals(self.rows, score_indices, tangent.weights, low + shift, high + shift),
            self.parameters,
        )

    def _evaluate_scores(self, scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.clip(np.nan_to_num(self.function(scores)[self.rows, self.columns]), -_MAX_OUTPUT, _MAX_OUTPUT)


def iterate_gauss_newton(outputs: Outputs, start: Floats, observed: Floats, scale: Floats) -> Floats:
    """Return the Gauss-Newton iterate with the lowest Σ ((entry − `observed`) / `scale`)².

    Steps may raise the cost, so they follow a narrow, curved valley in which `minimise_residuals` stalls. Directions
    that the entries do not determine stay near `start`.
    """
    parameters, indices = outputs.parameters, np.arange(len(observed))
    theta, best_theta, best_cost, unimproved_count = start, start, np.inf, 0
    for _ in range(_MAX_GAUSS_NEWTON_STEPS):
        residuals = (observed - outputs.compute_values(theta)) / scale
        cost = float(residuals @ residuals)
        unimproved_count = 0 if cost < best_cost / 2 else unimproved_count + 1
        if cost < best_cost:
            best_theta, best_cost = theta, cost
        if unimproved_count > _MAX_UNIMPROVED_STEPS:
            break
        matrix = outputs.linearise_at(theta, observed, observed).build_matrix(indices)
        step = solve_gram(
            matrix.factorise_gram(1 / scale, parameters.metric), matrix.multiply_transposed(residuals / scale)
        )
        score_change = np.abs(outputs.design @ parameters.expand_to_weights(step).T).max()
        if not score_change > _MIN_SCORE_CHANGE:
            break
        theta = theta + step * min(1.0, _MAX_SCORE_CHANGE / score_change)
    return best_theta


def minimise_residuals(
    outputs: Outputs, start: Floats, low: Floats, high: Floats, scale: Floats, relative_tolerance: float = 1e-4
) -> Floats:
    """Return the parameters that minimise Σ (distance of an entry from [low, high] / scale)².

    It stops once a step reduces the cost by less than the fraction `relative_tolerance`.
    """

    def compute_residuals(theta: Floats) -> Floats:
        values = outputs.compute_values(theta)
        return np.asarray(np.clip((np.clip(values, low, high) - values) / scale, -1e100, 1e100))

    theta, residuals, damping, metric = start, compute_residuals(start), 1e-6, outputs.parameters.metric
    for _ in range(_MAX_STEPS):
        active = np.flatnonzero((residuals != 0) | (low == high))
        matrix, weights = outputs.linearise_at(theta, low, high).build_matrix(active), 1 / scale[active]
        gradient, cost = matrix.multiply_transposed(residuals[active] * weights), residuals @ residuals
        while True:
            scaled_damping = damping * max(float(np.median(weights)) ** 2 if len(active) else 1.0, 1e-100)
            trial = theta + solve_gram(matrix.factorise_gram(weights, scaled_damping * metric), gradient)
            trial_residuals = compute_residuals(trial)
            if trial_residuals @ trial_residuals < cost:
                break
            if damping > 1e4 or cost < 1e-3:
                return theta
            damping = max(damping * 30, 1e-5)
        theta, residuals, damping = trial, trial_residuals, max(damping / 10, 1e-14)
        if cost - residuals @ residuals < relative_tolerance * cost:
            break
    return theta
