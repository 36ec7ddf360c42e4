"""Constraint generation for a log whose matrix, with a column for each level, is too large to hold.

A subset of the rows is fitted, and rows that contradict the fit are added until none is left. Bounds from a subset
also hold for the whole log.
"""

import numpy as np

from unlogit.answers.answers import Dataset
from unlogit.models.terms import Terms
from unlogit.observation.intervals import compute_score_intervals
from unlogit.observation.options import Options
from unlogit.observation.quantiser import Quantiser, infer_quantiser
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.solvers.linearisation import is_nonlinear
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats, Ints

# The largest matrix of a subset: 400 MB.
MAX_SUBSET_CELLS = 50_000_000
# The first subset has this many rows of each level, and each pass adds up to this many for each term.
_ROWS_PER_LEVEL, _ADDED_ROWS_PER_TERM = 3, 2
# It also has this many evenly spaced rows, and as many distinct answers, which show the classes and the rounding.
_SPACED_ROW_COUNT = 200
# Rounded answers take about ten passes. Empirical.
_MAX_PASS_COUNT = 40
# Least squares leaves fitted rows outside their intervals, and other rows may be this many times as far outside.
_MAX_VIOLATION_RATIO = 2


def select_sufficient_rows(dataset: Dataset, terms: Terms, options: Options) -> Ints | None:
    """Return the indices of rows whose noise-free fit explains every other row, or None if none are found."""
    rng, quantiser = np.random.default_rng(0), infer_quantiser(dataset.answers.values, True, options.step)
    indices, hypothesis_set = _select_covering_rows(dataset, terms, rng), None
    for _ in range(_MAX_PASS_COUNT):
        if len(indices) * len(terms) > MAX_SUBSET_CELLS:
            break
        subset = dataset.take_rows(indices)
        if hypothesis_set is None or hypothesis_set.design.undetermined.any():  # new rows may determine a column
            hypothesis_set = HypothesisSet(Design.from_terms(terms).drop_collinear_columns(subset.rows), options)
        estimate = hypothesis_set.fit_best_hypothesis(subset)
        if estimate is None or is_nonlinear(estimate.hypothesis, estimate.answers):
            break
        violations = _measure_violations(estimate, dataset, quantiser)
        max_violation = _MAX_VIOLATION_RATIO * violations[indices].max() if estimate.is_exact else 0.0
        added_indices = np.setdiff1d(np.flatnonzero(violations > max_violation), indices)
        if not len(added_indices):
            return indices
        indices = np.union1d(indices, rng.permutation(added_indices)[: _ADDED_ROWS_PER_TERM * len(terms)])
    return None


def _select_covering_rows(dataset: Dataset, terms: Terms, rng: np.random.Generator) -> Ints:
    """Return rows with every level, each input's extremes and missing values, and a range of answers."""
    parts = [np.linspace(0, len(dataset) - 1, _SPACED_ROW_COUNT).astype(int)]
    for input_index, item in enumerate(terms.schema.inputs):
        column = dataset.rows[:, input_index]
        if item.kind == "categorical":
            order = rng.permutation(len(column))
            order = order[np.argsort(column[order], kind="stable")]
            ranks = np.arange(len(order)) - np.searchsorted(column[order], column[order])
            parts.append(order[ranks < _ROWS_PER_LEVEL])
        else:
            parts.append(_select_distinct_values(column, _ROWS_PER_LEVEL))
    answers = dataset.answers
    columns = [*answers.values.T[:_SPACED_ROW_COUNT], *([] if answers.labels is None else [answers.labels])]
    parts += [
        _select_distinct_values(column, max(_SPACED_ROW_COUNT // len(columns), len(answers.layout.classes), 2))
        for column in columns
    ]
    return np.unique(np.concatenate(parts))


def _select_distinct_values(column: Floats | Ints, count: int) -> Ints:
    """Return the indices of `count` evenly ranked distinct values, which include the extremes, and of a NaN."""
    values, indices = np.unique(column, return_index=True)
    present_indices = indices[~np.isnan(values)]
    ranks = np.linspace(0, len(present_indices) - 1, min(count, len(present_indices))).round().astype(int)
    return np.r_[present_indices[ranks], indices[np.isnan(values)]]


def _measure_violations(estimate: Estimate, dataset: Dataset, quantiser: Quantiser) -> Floats:
    """Return how far each row's scores lie outside the intervals that its answer allows, or 0."""
    hypothesis, design = estimate.hypothesis, estimate.design
    intervals = compute_score_intervals(hypothesis, hypothesis.interpret_answers(dataset.answers), quantiser)
    system = System(np.empty((0, design.column_count)), intervals, estimate.parameters)
    intervals = system.widen_by(design.bound_roundoff(estimate.weights, hypothesis.is_float32)).intervals
    weights = design.unscale_weights(estimate.weights)
    values = intervals.evaluate_scores(design.terms.multiply_by(dataset.rows, weights[:, 1:].T) + weights[:, 0])
    violations = np.zeros(len(dataset))
    np.maximum.at(violations, intervals.rows, np.maximum(intervals.low - values, values - intervals.high))
    return violations
