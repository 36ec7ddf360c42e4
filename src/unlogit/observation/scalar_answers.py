"""Answers that are one number each, also where that is the second of two probabilities."""

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.observation.quantiser import infer_quantiser
from unlogit.utils.arrays import Floats, Ints

# How far two probabilities may sum from their unit, as a fraction of it: two decimals' rounding.
_SUM_TOLERANCE = 0.011
# The error of an answer computed in float32, as a fraction of the largest: some eight epsilons. Empirical.
_FLOAT32_TOLERANCE = 1e-6


def extract_scalar_answers(answers: Answers) -> Floats | None:
    """Return None for labels, for several outputs, and if a reply omits a class."""
    values = answers.values
    if answers.labels is not None or not 1 <= values.shape[1] <= 2 or not np.isfinite(values).all():
        return None
    if values.shape[1] == 2:
        unit = infer_scalar_unit(answers)
        if unit is None or np.abs(values.sum(axis=1) / unit - 1).max() > _SUM_TOLERANCE:
            return None
    return values[:, -1]


def infer_scalar_unit(answers: Answers) -> float | None:
    """Return the value of a probability of 1, or None if the answers are plain numbers."""
    values = answers.values
    unit = 100.0 if answers.layout.percent or (values.shape[1] == 2 and values.max() > 1) else 1.0
    return unit if values.min() >= 0 and values.max() <= unit else None


def infer_scalar_step(answers: Answers, stated_step: float | None) -> float:
    """Return the largest error of an answer's representation: its rounding step, float32's, or 0."""
    quantiser, values = infer_quantiser(answers.values, False, stated_step), answers.values[:, -1]
    if quantiser.is_coarse:
        return float(np.median(quantiser.get_steps(values[np.abs(values) >= np.median(np.abs(values))])))
    return _FLOAT32_TOLERANCE * float(np.abs(values).max()) if quantiser.is_float32 else 0.0


def rank_by_middle(values: Floats) -> Ints:
    """Order the rows of `values` by distance from the middle of their range, which is furthest from saturation."""
    distances = np.abs(values - (values.min(axis=0) + values.max(axis=0)) / 2).max(axis=1)
    return np.argsort(distances, kind="stable")
