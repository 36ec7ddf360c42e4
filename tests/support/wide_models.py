"""Planted models with many inputs."""

from dataclasses import dataclass

import numpy as np
from scipy import special

_INVERSE_LINKS = {
    "logit": lambda scores: special.expit(scores[:, 0]),
    "probit": lambda scores: special.ndtr(scores[:, 0]),
    "identity": lambda scores: scores[:, 0],
    "log": lambda scores: np.exp(scores[:, 0]),
    "softmax": lambda scores: special.softmax(scores, axis=1),
    "ovr": lambda scores: special.softmax(special.log_expit(scores), axis=1),
    "ordinal": lambda scores: -np.diff(special.expit(scores), axis=1, prepend=1, append=0),
    "threshold": lambda scores: (scores[:, 0] > 0).astype(int),
    "argmax": lambda scores: scores.argmax(axis=1),
}


@dataclass(frozen=True)
class PlantedWideModel:
    """`weights` is shaped like `Model.weights`."""

    weights: np.ndarray
    link: str = "logit"

    def __call__(self, rows):
        return self.apply_inverse_link(rows @ self.weights[:, 1:].T + self.weights[:, 0])

    def apply_inverse_link(self, scores):
        return _INVERSE_LINKS[self.link](scores)

    def compute_relative_error(self, result):
        return float(np.linalg.norm(result.model.weights - self.weights) / np.linalg.norm(self.weights))

    def is_within_bounds(self, result):
        return bool(np.all((result.bounds.low <= self.weights) & (self.weights <= result.bounds.high)))


def plant_wide_model(input_count, link="logit", nonzero_count=None, score_count=1, weight_scale=None, seed=0):
    rng = np.random.default_rng(1000 + seed)
    if weight_scale is None:
        weight_scale = 1 if nonzero_count else 2 / np.sqrt(input_count)
    weights = rng.normal(0, weight_scale, (score_count, 1 + input_count))
    weights[:, 0] = rng.normal(0, 0.5, score_count)
    if nonzero_count:
        weights[:, 1 + rng.permutation(input_count)[nonzero_count:]] = 0
    if link == "ordinal":
        weights[:], weights[:, 0] = weights[0], np.linspace(1, -1, score_count)
    if link in ("softmax", "argmax"):
        weights -= weights.mean(axis=0)
    if link == "threshold":
        weights /= np.abs(weights[:, 1:]).max()
    return PlantedWideModel(weights, link)


def make_range_examples(input_count, low=-1.0, high=1.0):
    """Return two example rows that give every input the range from `low` to `high`."""
    return np.array([[low] * input_count, [high] * input_count])
