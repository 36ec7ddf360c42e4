"""Level sets: equations on a row's scores that put it where its answer is most informative, usually a threshold."""

from abc import ABC, abstractmethod
from typing import NamedTuple, override

import numpy as np

from unlogit.numerics.matrix import sample_displacements
from unlogit.observation.intervals import (
    ANCHOR_CLASS_COUNT,
    MAX_PAIRED_CLASSES,
    compute_output_cells,
    compute_score_intervals,
)
from unlogit.solvers.estimate import Estimate
from unlogit.utils.arrays import Floats, Ints, Mask

# Precise and noisy answers are most informative near this score: the link is steep, and the scale is identifiable.
_STEEP_SCORE = 1.0
# A fraction of the rows go to this score in the tail, where links differ.
_TAIL_SCORE = 2.8
_TAIL_FRACTION = 0.13
# Ties among more classes than this are rarely feasible, and cost more to find.
_MAX_TIED_CLASS_COUNT = 10
_FINITE_DIFFERENCE_STEP = 1e-6
# Classes are put at thresholds in order of their log-spread, from this many samples, plus noise of this scale.
_SPREAD_SAMPLE_COUNT, _PRIORITY_NOISE = 16, 0.5
# Where the anchor classes take some of a row's equations, it gets at least this many. Empirical.
_MIN_ANCHORED_EQUATION_COUNT = 8


class LinearisedEquations(NamedTuple):
    """An unused equation is zero in both arrays."""

    # Shape (rows, equations, scores).
    jacobians: Floats
    # The required value less the current value, shape (rows, equations).
    residuals: Floats


class LevelSet(ABC):
    """One system of equations per row. `offsets`, shape (rows, equations), shifts each equation off its threshold."""

    offsets: Floats

    @abstractmethod
    def linearise_equations(self, scores: Floats, row_indices: Ints) -> LinearisedEquations:
        """Linearise the equations of the rows at `row_indices` at their `scores`."""

    @abstractmethod
    def snap_to_thresholds(self, scores: Floats) -> None:
        """Move each row's level set to the thresholds nearest to its `scores`."""

    def compute_distances(self, scores: Floats, residuals: Floats) -> Floats:
        """Return each row's distance from an informative position."""
        return np.asarray(np.abs(residuals[:, :2]).max(axis=1))


class ScoreLevelSet(LevelSet):
    """One score per row equals one of its `thresholds`, such as a value at which the answer is known to change."""

    def __init__(self, thresholds: list[Floats], row_count: int, rng: np.random.Generator, snap: bool = True) -> None:
        self._thresholds, self._snap = thresholds, snap
        self._score_indices = rng.integers(len(thresholds), size=row_count)
        self._required_scores, self.offsets = np.zeros(row_count), np.zeros((row_count, 1))
        for score_index, score_thresholds in enumerate(thresholds):
            uses_score = self._score_indices == score_index
            self._required_scores[uses_score] = rng.choice(score_thresholds, np.sum(uses_score))

    @override
    def linearise_equations(self, scores: Floats, row_indices: Ints) -> LinearisedEquations:
        gradients = np.eye(len(self._thresholds))[self._score_indices[row_indices]]
        residuals = self._required_scores[row_indices] - np.sum(scores * gradients, axis=1)
        return LinearisedEquations(gradients[:, None], residuals[:, None] + self.offsets[row_indices])

    @override
    def snap_to_thresholds(self, scores: Floats) -> None:
        if not self._snap:
            return
        for score_index, score_thresholds in enumerate(self._thresholds):
            uses_score = self._score_indices == score_index
            self._required_scores[uses_score] = find_nearest(score_thresholds, scores[uses_score, score_index])


class TieLevelSet(LevelSet):
    """The scores of `tie_sizes[i]` classes differ by normal draws of scale `gap_scale`. A scale of 0 ties them."""

    def __init__(self, class_count: int, tie_sizes: Ints, gap_scale: float, rng: np.random.Generator) -> None:
        self._class_indices = np.argsort(rng.random((len(tie_sizes), class_count)), axis=1)[:, : tie_sizes.max()]
        self._is_used = np.arange(1, tie_sizes.max()) < tie_sizes[:, None]
        self._gaps = gap_scale * rng.normal(size=self._is_used.shape)
        self.offsets = np.zeros(self._is_used.shape)

    @override
    def linearise_equations(self, scores: Floats, row_indices: Ints) -> LinearisedEquations:
        one_hot = np.eye(scores.shape[1])[self._class_indices[row_indices]]
        jacobians = (one_hot[:, 1:] - one_hot[:, :1]) * self._is_used[row_indices, :, None]
        required_gaps = (self._gaps[row_indices] + self.offsets[row_indices]) * self._is_used[row_indices]
        return LinearisedEquations(jacobians, required_gaps - np.einsum("res,rs->re", jacobians, scores))

    @override
    def snap_to_thresholds(self, scores: Floats) -> None:
        self._class_indices = np.argsort(-scores, axis=1)[:, : self._class_indices.shape[1]]

    @override
    def compute_distances(self, scores: Floats, residuals: Floats) -> Floats:
        """Add the margin of any higher-scoring class outside the tie, which would make the tie uninformative."""
        tied_scores = np.take_along_axis(scores, self._class_indices[: len(scores)], axis=1)
        margins = scores.max(axis=1) - tied_scores.max(axis=1)
        return np.asarray(super().compute_distances(scores, residuals) + margins)


class ProbabilityLevelSet(LevelSet):
    """The probabilities of `equation_counts[i]` classes equal quantisation `thresholds`.

    Until `snap_to_thresholds` is called it delegates to `initial`, which makes several classes likely.
    """

    def __init__(
        self, estimate: Estimate, initial: LevelSet, equation_counts: Ints, thresholds: Floats, rng: np.random.Generator
    ) -> None:
        self._link = estimate.hypothesis.link
        self._initial = initial
        self._estimate = estimate
        self._equation_counts, self._thresholds, self._rng = equation_counts, thresholds, rng
        self._reported_class_count = int(np.isfinite(estimate.answers.values).sum(axis=1).max())
        self._required_log_probabilities: Floats | None = None

    @override
    def linearise_equations(self, scores: Floats, row_indices: Ints) -> LinearisedEquations:
        if self._required_log_probabilities is None:
            return self._initial.linearise_equations(scores, row_indices)
        class_indices, is_used = self._class_indices[row_indices], self._is_used[row_indices]

        def compute_log_probabilities(trial_scores: Floats) -> Floats:
            return np.log(np.take_along_axis(self._link.compute_outputs(trial_scores), class_indices, axis=1) + 1e-300)

        current = compute_log_probabilities(scores)
        if self._link.family == "softmax":  # differences would take time quadratic in the classes
            jacobians = np.eye(scores.shape[1])[class_indices] - self._link.compute_outputs(scores)[:, None]
        else:
            steps = _FINITE_DIFFERENCE_STEP * np.eye(scores.shape[1])
            differences = np.stack([compute_log_probabilities(scores + step) - current for step in steps], axis=2)
            jacobians = differences / _FINITE_DIFFERENCE_STEP
        residuals = self._required_log_probabilities[row_indices] + self.offsets[row_indices] - current
        return LinearisedEquations(jacobians * is_used[:, :, None], residuals * is_used)

    @override
    def snap_to_thresholds(self, scores: Floats) -> None:
        probabilities, max_equation_count = self._link.compute_outputs(scores), self._equation_counts.max()
        ranks = np.argsort(np.argsort(-probabilities))
        is_visible = (probabilities > self._thresholds[0] / 2) & (ranks < self._reported_class_count)
        self._class_indices = self._order_classes(ranks, is_visible)[:, :max_equation_count]
        self._is_used = np.take_along_axis(is_visible, self._class_indices, 1) & (
            np.arange(max_equation_count) < self._equation_counts[:, None]
        )
        selected_probabilities = np.take_along_axis(probabilities, self._class_indices, axis=1)
        self._required_log_probabilities = np.log(find_nearest(self._thresholds, selected_probabilities))
        self.offsets = np.zeros(self._is_used.shape)

    def _order_classes(self, ranks: Ints, is_visible: Mask) -> Ints:
        """Return each row's classes in the order in which they are put at thresholds: the visible ones first."""
        priorities, estimate = _PRIORITY_NOISE * self._rng.gumbel(size=ranks.shape), self._estimate
        if self._link.family != "softmax" or ranks.shape[1] <= MAX_PAIRED_CLASSES:
            return np.lexsort([-priorities, ~is_visible])
        displacements = sample_displacements(estimate.region.precision_root, _SPREAD_SAMPLE_COUNT)
        priorities += np.log(np.linalg.norm(estimate.parameters.expand_to_weights(displacements), axis=(1, 2)))
        # A cut is sharp only between two classes that are both at a threshold, and that the solver pairs.
        priorities += ranks < MAX_PAIRED_CLASSES
        order = np.lexsort([-priorities, ranks >= ANCHOR_CLASS_COUNT, ~is_visible])
        # Rows are selected by their first equation, which should be an uncertain class's.
        swapped = [0, min(ANCHOR_CLASS_COUNT, self._equation_counts.max() - 1)]
        order[:, swapped] = order[:, swapped[::-1]]
        return order


def choose_level_set(
    estimate: Estimate, row_count: int, continuous_count: int, rng: np.random.Generator
) -> LevelSet | None:
    """Return a level set for rows with `continuous_count` free inputs, or None if all scores are equally useful."""
    hypothesis, quantiser, score_count = estimate.hypothesis, estimate.problem.quantiser, len(estimate.weights)
    has_thresholds = quantiser.is_coarse and not hypothesis.noise
    if hypothesis.link.arrangement == "classes":
        max_tie_size = max(2, min(score_count, _MAX_TIED_CLASS_COUNT, continuous_count + 1))
        tie_sizes = rng.integers(2, max_tie_size + 1, size=row_count)
        is_top_class_only = np.isfinite(estimate.answers.values).sum(axis=1).max() <= 1
        if hypothesis.link.output_kind == "labels" or (is_top_class_only and np.isinf(estimate.region.radius)):
            # A tie of all classes is most informative, but leaves the weights undetermined within the span of the
            # other classes' weights. That is about this fraction of them, so as many rows get a smaller tie.
            is_partial_tie = rng.random(row_count) < 2.2 * score_count / (continuous_count + 1)
            return TieLevelSet(score_count, np.where(is_partial_tie, tie_sizes, max_tie_size), 0.0, rng)
        if has_thresholds and len(thresholds := _find_probability_thresholds(estimate)):
            tie_sizes = np.maximum(tie_sizes, rng.integers(2, max_tie_size + 1, size=row_count))
            min_equation_count = _MIN_ANCHORED_EQUATION_COUNT if score_count > MAX_PAIRED_CLASSES else 0
            # Many equations with no input to spare rarely have a solution inside the ranges.
            max_equation_count = continuous_count - (
                score_count > MAX_PAIRED_CLASSES and continuous_count > min_equation_count
            )
            equation_counts = np.minimum(
                np.maximum(tie_sizes, min_equation_count), max(1, min(max_equation_count, score_count - 1))
            )
            near_tie = TieLevelSet(score_count, tie_sizes, 0.7, rng)
            return ProbabilityLevelSet(estimate, near_tie, equation_counts, thresholds, rng)
        return TieLevelSet(score_count, tie_sizes, 1.0, rng)
    if hypothesis.link.output_kind == "labels":
        return ScoreLevelSet([np.zeros(1)] * score_count, row_count, rng)
    magnitudes = np.where(rng.random(row_count) < _TAIL_FRACTION, _TAIL_SCORE, _STEEP_SCORE)
    steep_scores = magnitudes * rng.choice([-1, 1], row_count) * rng.uniform(0.6, 1.4, row_count)
    steep_level_set = ScoreLevelSet([steep_scores] * score_count, row_count, rng, snap=False)
    if has_thresholds and estimate.kind == "first-order":
        thresholds = _find_probability_thresholds(estimate)
        return ProbabilityLevelSet(estimate, steep_level_set, np.ones(row_count, dtype=int), thresholds, rng)
    if has_thresholds:
        return ScoreLevelSet(find_score_thresholds(estimate), row_count, rng)
    if quantiser.has_floor or quantiser.has_ceiling:  # only values between the limits are known to be unclipped
        unclipped_outputs = quantiser.output_values[1:-1] / hypothesis.unit
        with np.errstate(all="ignore"):
            scores = hypothesis.link.apply_link(unclipped_outputs)
        is_unsaturated = (hypothesis.link.output_kind == "numbers") | (np.abs(scores) < 2 * _TAIL_SCORE)
        scores = scores[np.isfinite(scores) & is_unsaturated]
        return ScoreLevelSet([scores] * score_count, row_count, rng, snap=False) if len(scores) else steep_level_set
    return steep_level_set if hypothesis.link.output_kind == "probabilities" else None


def find_score_thresholds(estimate: Estimate) -> list[Floats]:
    """Return, for each score, the sorted values at which an answer is known to change, or [0] if there are none."""
    intervals = compute_score_intervals(estimate.hypothesis, estimate.answers, estimate.problem.quantiser)
    endpoints, score_indices = np.r_[intervals.low, intervals.high], np.tile(intervals.scores[:, 0], 2)
    thresholds = [
        np.unique(endpoints[np.isfinite(endpoints) & (score_indices == score_index)])
        for score_index in range(len(estimate.weights))
    ]
    return [values if len(values) else np.zeros(1) for values in thresholds]


def _find_probability_thresholds(estimate: Estimate) -> Floats:
    """Return the sorted probabilities at which an answer is known to change."""
    cell_edges = np.array(compute_output_cells(estimate.hypothesis, estimate.answers, estimate.problem.quantiser))
    return np.unique(np.round(cell_edges[(cell_edges > 1e-6) & (cell_edges < 1 - 1e-6)], 12))


def find_nearest(sorted_thresholds: Floats, values: Floats) -> Floats:
    midpoints = (sorted_thresholds[1:] + sorted_thresholds[:-1]) / 2
    return np.asarray(sorted_thresholds[np.searchsorted(midpoints, values)])
