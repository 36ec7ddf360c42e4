"""Published methods, implemented from their papers. Each returns a model with `coef_` and `intercept_`."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression


@dataclass
class LinearModel:
    coef_: np.ndarray
    intercept_: np.ndarray

    def predict(self, rows):
        scores = rows @ self.coef_.T + self.intercept_
        return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)


def extract_by_equation_solving(target, input_count, budget, rng):
    """Tramèr et al. 2016, section 4.1: uniform queries, then the cross-entropy with their answers minimised."""
    rows = rng.uniform(-1, 1, (budget, input_count))
    answers, design = target(rows), np.column_stack([np.ones(budget), rows])
    answers = np.column_stack([1 - answers, answers]) if answers.ndim == 1 else answers

    def compute_loss_and_gradient(flat_weights):
        log_probabilities = log_softmax(design @ flat_weights.reshape(input_count + 1, -1), axis=1)
        score_gradient = np.exp(log_probabilities) * answers.sum(axis=1, keepdims=True) - answers
        return -np.sum(answers * log_probabilities), (design.T @ score_gradient).ravel()

    start, solver_options = np.zeros((input_count + 1) * answers.shape[1]), {"ftol": 0, "gtol": 1e-9, "maxiter": 3000}
    weights = (
        minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=solver_options)
        .x.reshape(input_count + 1, -1)
        .T
    )
    weights = weights[1:] - weights[:1] if len(weights) == 2 else weights
    return LinearModel(weights[:, 1:], weights[:, 0])


def extract_by_lowd_meek(target, input_count, budget, rng):
    """Lowd and Meek 2005: reach the boundary, then find where each input crosses it again. It leaves the domain."""
    rows = rng.uniform(-1, 1, (2, input_count))
    query_count, labels = 2, target(rows)
    while labels[0] == labels[1]:
        rows[1] = rng.uniform(-1, 1, input_count)
        query_count, labels[1] = query_count + 1, target(rows[1:])[0]
    bisection_count = (budget - query_count) // (input_count + 1)
    low, high = rows[np.argsort(labels)]
    for _ in range(bisection_count):
        middle = (low + high) / 2
        low, high = (low, middle) if target(middle[None])[0] else (middle, high)
    # One step into the positive side; the distance t back along input i gives its weight, −1 / t.
    positive_row = (low + high) / 2 + (high - low) / np.linalg.norm(high - low)
    coef = np.array([_bisect_weight(target, positive_row, axis, bisection_count) for axis in np.eye(input_count)])
    return LinearModel(coef[None], np.array([1 - coef @ positive_row]))


def _bisect_weight(target, positive_row, axis, bisection_count):
    """Bisect on the weight's angle, so that both large and small weights are found."""
    low, high = -np.pi / 2, np.pi / 2
    for _ in range(bisection_count):
        guess = np.tan((low + high) / 2) or 1e-12
        has_crossed = not target((positive_row - axis / guess)[None])[0]
        low, high = ((low + high) / 2, high) if has_crossed == (guess > 0) else (low, (low + high) / 2)
    return np.tan((low + high) / 2)


def extract_by_adaptive_retraining(target, input_count, budget, rng):
    round_count = min(20, budget // 25)
    *_, (_, surrogate) = iterate_retraining_rounds(target, input_count, budget // round_count, round_count, rng)
    return surrogate


def iterate_retraining_rounds(target, input_count, round_size, round_count, rng):
    """Tramèr et al. 2016, section 6: each round queries rows on the surrogate's current decision boundary.

    Yields (query count, surrogate).
    """
    surrogate = LogisticRegression(alpha=1e-6, max_iter=500, tol=1e-7, warm_start=True)
    rows = rng.uniform(-1, 1, (round_size, input_count))
    labels = target(rows)
    for _ in range(round_count):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            surrogate.warm_start = len(getattr(surrogate, "classes_", ())) == len(np.unique(labels))
            yield len(rows), surrogate.fit(rows, labels)
        new_rows = _sample_boundary_rows(surrogate, input_count, round_size, rng)
        rows, labels = np.vstack([rows, new_rows]), np.r_[labels, target(new_rows)]


def _sample_boundary_rows(surrogate, input_count, row_count, rng):
    endpoints = rng.uniform(-1, 1, (2, 8 * row_count + 2000, input_count))
    near, far = endpoints[:, surrogate.predict(endpoints[0]) != surrogate.predict(endpoints[1])][:, :row_count]
    near_labels = surrogate.predict(near)
    for _ in range(30):
        middle = (near + far) / 2
        has_near_label = (surrogate.predict(middle) == near_labels)[:, None]
        near, far = np.where(has_near_label, middle, near), np.where(has_near_label, far, middle)
    return near
