"""A logistic model on the box [−1, 1], for tests that need just one."""

import numpy as np
from scipy.special import expit, ndtr


def build_unit_box(input_count):
    return np.array([[-1.0] * input_count, [1.0] * input_count])


class LogisticTarget:
    def __init__(self, input_count=5, seed=0, size=1.0):
        rng = np.random.default_rng(seed)
        self.coef, self.intercept = size * rng.normal(size=input_count), 0.3 * float(rng.normal())
        self.box, self.rows = build_unit_box(input_count), []

    def compute_scores(self, rows):
        self.rows += [tuple(row) for row in np.asarray(rows, dtype=float)]
        return np.asarray(rows, dtype=float) @ self.coef + self.intercept

    def __call__(self, rows):
        return expit(self.compute_scores(rows))

    @property
    def weights(self):
        return np.r_[self.intercept, self.coef][None]

    @property
    def direction(self):
        return self.weights / np.abs(self.coef).max()


def compute_weight_error(result, weights):
    return np.linalg.norm(result.model.weights - weights) / np.linalg.norm(weights)


# Each maps a score and a standard normal draw to a noisy answer.
NOISES = {
    "on the output": lambda score, draw: expit(score) + 0.02 * draw,
    "clipped": lambda score, draw: np.clip(expit(score) + 0.05 * draw, 0, 1),
    "rounded": lambda score, draw: (expit(score) + 0.02 * draw).round(2),
    "on the score": lambda score, draw: expit(score + 0.2 * draw),
    "probit": lambda score, draw: ndtr(score) + 0.01 * draw,
    "linear": lambda score, draw: score + 0.2 * draw,
}
