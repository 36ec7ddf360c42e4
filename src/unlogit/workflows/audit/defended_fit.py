"""Nonlinear least squares on a model composed with a known defence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from unlogit.solvers.levenberg_marquardt import Outputs, minimise_residuals
from unlogit.solvers.parameters import Parameters
from unlogit.utils.arrays import Floats


class DefendedFit(NamedTuple):
    squared_error: float
    free_parameters: Floats


def fit_defended_answers(
    compute_answers: Callable[[Floats], Floats],
    matrix: Floats,
    parameters: Parameters,
    answers: Floats,
    initial_parameters: Floats,
    residual_scales: float | Floats,
    relative_tolerance: float | None = None,
) -> DefendedFit:
    """Fit `answers` (rows, columns) on the design `matrix` (rows, design columns).

    `compute_answers` maps scores to defended answers. The solver measures residuals in units of `residual_scales`,
    one in all or one for each row. `relative_tolerance` is that of `minimise_residuals`.
    """
    row_indices, column_indices = np.indices(answers.shape).reshape(2, -1)
    outputs = Outputs(matrix, parameters, compute_answers, row_indices, column_indices, is_elementwise=False)
    observed = answers.ravel()
    scales = np.broadcast_to(residual_scales, len(answers))[row_indices]
    tolerance = relative_tolerance or 1e-2 / len(observed) ** 0.5
    free_parameters = minimise_residuals(outputs, initial_parameters, observed, observed, scales, tolerance)
    return DefendedFit(float(np.sum((outputs.compute_values(free_parameters) - observed) ** 2)), free_parameters)


def compute_clipped_noise_mean(probabilities: Floats, sigma: float) -> Floats:
    """Return E[clip(p + e, 0, 1)] for each probability p, where e ~ N(0, sigma²). Only the clipping biases it."""

    def compute_rectified_mean(values: Floats) -> Floats:
        z = values / sigma
        return np.asarray(values * special.ndtr(z) + sigma * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))

    return compute_rectified_mean(probabilities) - compute_rectified_mean(probabilities - 1)
