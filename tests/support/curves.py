"""Planted models whose knots, powers and shifts are not short decimals."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from support.calculators import build_continuous_input
from unlogit import Schema
from unlogit.methods.term_discovery.shapes import list_nonlinear_parameters, substitute_parameters
from unlogit.models.terms import Terms

SCHEMA = Schema([build_continuous_input(name, 1, 100) for name in "abc"])
SHAPES = {
    "hinge": lambda a, b, c, knot, **_: [a, np.maximum(a - knot[0], 0), b, c],
    "clip": lambda a, b, c, knot, **_: [np.clip(a, *knot), b, c],
    "power": lambda a, b, c, power, **_: [a ** power[0], b, c],
    "shift": lambda a, b, c, shift, **_: [np.log(a + shift[0]), b, c],
    "product": lambda a, b, c, knot, **_: [a, np.maximum(a - knot[0], 0), b, c, np.maximum(a - knot[0], 0) * b],
    "two knots": lambda a, b, c, knot, **_: [a, np.maximum(a - knot[0], 0), np.minimum(b, knot[1]), c],
}
INVERSE_LINKS = {
    "logit": lambda scores: special.expit(scores[:, 0]),
    "probit": lambda scores: special.ndtr(scores[:, 0]),
    "softmax": lambda scores: special.softmax(scores, axis=1),
}
PRECISIONS = {
    "2 decimals": lambda answers: answers.round(2),
    "3 decimals": lambda answers: answers.round(3),
    "float32": lambda answers: answers.astype(np.float32),
    "float64": lambda answers: answers,
}
# A sum of squares over 500 scores of order 1: far above float64 roundoff, and far below any wrong term's error.
_MAX_SQUARED_ERROR = 1e-18


@dataclass
class NonlinearTarget:
    shape: str
    link: str
    precision: str
    seed: int

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.parameters = {
            "knot": rng.uniform([20, 60], [45, 85]),
            "power": [rng.choice(rng.uniform([0.2, 1.15], [0.4, 1.8]))],
            "shift": [rng.uniform(3, 20)],
        }
        self.reference_rows = rng.uniform(1, 100, (500, 3))
        sample = self._build_columns(self.reference_rows)
        size = (sample.shape[1], 3 if self.link == "softmax" else 1)
        weights = rng.choice([-1, 1], size) * rng.uniform(0.7, 2, size) / np.ptp(sample, axis=0)[:, None]
        self.weights = weights - weights.mean(axis=1, keepdims=True) if self.link == "softmax" else weights
        self.column_means = sample.mean(axis=0)

    @classmethod
    def from_seed(cls, seed):
        rng = np.random.default_rng([seed, 1])
        return cls(*(str(rng.choice(list(names))) for names in (SHAPES, INVERSE_LINKS, PRECISIONS)), seed)

    def __call__(self, rows):
        return PRECISIONS[self.precision](INVERSE_LINKS[self.link](self._compute_scores(rows)))

    def compute_true_weights(self, result):
        """Return the weights of `result`'s terms with the true parameters, or None if they span another model."""
        terms = result.model.terms
        true_values = {parameter: self._find_true_value(parameter) for parameter in list_nonlinear_parameters(terms)}
        matrix = np.insert(
            Terms(SCHEMA, substitute_parameters(terms, true_values)).build_matrix(self.reference_rows), 0, 1, axis=1
        )
        weights, squared_errors, *_ = np.linalg.lstsq(matrix, self._compute_scores(self.reference_rows), rcond=None)
        is_exact = squared_errors.size and squared_errors.max() < _MAX_SQUARED_ERROR
        return weights.T if result.model.link == self.link and is_exact else None

    def _find_true_value(self, parameter):
        return float(min(self.parameters[parameter.kind], key=lambda value: abs(value - parameter.value)))

    def _build_columns(self, rows):
        return np.column_stack(SHAPES[self.shape](*np.asarray(rows, dtype=float).T, **self.parameters))

    def _compute_scores(self, rows):
        return (self._build_columns(rows) - self.column_means) @ self.weights
