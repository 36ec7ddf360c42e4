"""The reverse sigmoid of Lee, Edwards, Molloy and Su (2019)."""

import math

import numpy as np
from scipy import special

from unlogit.defences.outputs import Predict, require_parameter, wrap_predict
from unlogit.utils.arrays import Floats

DEFAULT_BETA, DEFAULT_GAMMA = 1.0, 0.1


def reverse_sigmoid(predict: Predict, beta: float = DEFAULT_BETA, gamma: float = DEFAULT_GAMMA) -> Predict:
    """Move extreme probabilities towards 0.5 non-monotonically, so that the mapping is not one-to-one."""
    require_parameter(0 < beta <= 1, "The reverse sigmoid's beta", beta, "greater than 0 and at most 1")
    require_parameter(0 < gamma < math.inf, "The reverse sigmoid's gamma", gamma, "positive and finite, such as 0.1")
    return wrap_predict(
        predict, lambda _, predictions: apply_reverse_sigmoid(predictions.get_class_probabilities(), beta, gamma)
    )


def apply_reverse_sigmoid(probabilities: Floats, beta: float = DEFAULT_BETA, gamma: float = DEFAULT_GAMMA) -> Floats:
    perturbed = perturb_probability(special.logit(probabilities), beta, gamma)
    return np.asarray(perturbed / perturbed.sum(axis=1, keepdims=True))


def perturb_probability(log_odds: Floats, beta: float = DEFAULT_BETA, gamma: float = DEFAULT_GAMMA) -> Floats:
    """Return one class's perturbed probability, before normalisation across classes."""
    return np.asarray(np.maximum(special.expit(log_odds) - beta * (special.expit(gamma * log_odds) - 0.5), 0))
