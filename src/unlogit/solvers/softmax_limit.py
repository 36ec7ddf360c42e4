"""Telling softmax from normalised one-vs-rest.

One-vs-rest becomes softmax as all its scores fall, so some such model fits any softmax. Only one like a trained model,
whose sigmoids sum to about 1, counts as another explanation of the answers.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from unlogit.numerics.matrix import sample_displacements
from unlogit.observation.hypothesis import Hypothesis
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.fitting import fit_hypothesis
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.regions import InitialGuess
from unlogit.utils.arrays import Floats

# One-vs-rest whose sigmoids typically sum to less than this counts as softmax. Empirical.
_MIN_SIGMOID_SUM = 0.3
# A curvature of more spreads than this would have shown, so one-vs-rest is not fitted. Empirical.
_MAX_FITTED_CURVATURE = 100
_DISPLACEMENT_COUNT = 12
_MAX_ROW_COUNT = 2000


def is_softmax_limit(estimate: Estimate) -> bool:
    if estimate.hypothesis.link.family != "ovr":
        return False
    sigmoids = special.expit(estimate.problem.matrix @ estimate.weights.T)
    return bool(np.median(sigmoids.sum(axis=1)) < _MIN_SIGMOID_SUM)


def fit_tangent_one_vs_rest(softmax_estimate: Estimate, hypothesis: Hypothesis) -> Estimate | None:
    """Fit the one-vs-rest `hypothesis` from the trained-like model that is tangent to `softmax_estimate`."""
    if measure_one_vs_rest_curvature(softmax_estimate) > _MAX_FITTED_CURVATURE:
        return None
    weights = _compute_tangent_weights(softmax_estimate)
    parameters = Parameters.from_link(hypothesis.link, *weights.shape)
    start = InitialGuess(parameters.extract_from_weights(weights), np.eye(len(parameters)))
    previous = replace(softmax_estimate, hypothesis=hypothesis, parameters=parameters, region=start)
    return fit_hypothesis(softmax_estimate.problem, hypothesis, previous)


def measure_one_vs_rest_curvature(estimate: Estimate) -> float:
    """Return how far the one-vs-rest model that is tangent to the softmax `estimate` lies from it, in spreads."""
    matrix = estimate.problem.subsample_rows(_MAX_ROW_COUNT + 2 * estimate.design.column_count).matrix
    curved = special.log_expit(matrix @ _compute_tangent_weights(estimate).T)
    curved -= curved.mean(axis=1, keepdims=True)
    curvature = curved - matrix @ np.linalg.lstsq(matrix, curved)[0]
    displacements = sample_displacements(estimate.region.precision_root, _DISPLACEMENT_COUNT)
    spreads = np.sqrt(np.mean((matrix @ estimate.parameters.expand_to_weights(displacements)) ** 2, axis=2)).T
    return float(np.sqrt(np.mean((curvature / spreads) ** 2)))


def _compute_tangent_weights(softmax_estimate: Estimate) -> Floats:
    """At a sigmoid of 1 / K, its logarithm has a slope of 1 − 1 / K."""
    class_count = len(softmax_estimate.weights)
    weights = softmax_estimate.weights * class_count / (class_count - 1)
    weights[:, 0] -= np.log(class_count - 1)
    return weights
