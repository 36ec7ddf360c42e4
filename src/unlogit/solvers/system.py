"""Intervals on scores as linear inequalities on the free parameters."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unlogit.numerics.blocks import DenseBlock, PairBlock
from unlogit.numerics.indicator_matrix import IndicatorMatrix
from unlogit.numerics.matrix import Matrix, sample_displacements
from unlogit.observation.intervals import Intervals
from unlogit.solvers.parameters import Parameters
from unlogit.utils.arrays import Floats, Ints

# Up to this many parameters, one dense block is faster than many small ones.
_MAX_DENSE_PARAMETERS = 120
# With more scores than columns, one sparse block is faster than a dense one for each pair. Its memory is quadratic in
# the columns, hence this limit.
_MAX_SPARSE_COLUMN_COUNT = 40


@dataclass(frozen=True, eq=False)
class System:
    """low ≤ A θ ≤ high, where A is never materialised in full."""

    design: Floats
    intervals: Intervals
    parameters: Parameters

    def __len__(self) -> int:
        return len(self.intervals)

    def compute_values(self, theta: Floats) -> Floats:
        """Return A `theta`, for a vector or a matrix."""
        weights = self.parameters.expand_to_weights(theta)
        scores = self.design @ weights.T if theta.ndim == 1 else np.tensordot(self.design, weights, (1, 1))
        return self.intervals.evaluate_scores(scores)

    def estimate_spreads(self, precision_root: Floats) -> Floats:
        """Estimate each row's norm under (RᵀR)⁻¹ from a few samples: fewer if there are many rows."""
        sample_count = 12 if len(self) < 200_000 else 5
        values = self.compute_values(sample_displacements(precision_root, sample_count))
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", values, values) / sample_count))

    def widen_by(self, slack: Floats) -> System:
        """Return the system in which each score may err by its `slack`."""
        intervals = self.intervals
        interval_slack = np.einsum("ij,ij->i", np.abs(intervals.weights), slack[intervals.scores])
        return replace(
            self, intervals=replace(intervals, low=intervals.low - interval_slack, high=intervals.high + interval_slack)
        )

    def build_matrix(self, indices: Ints, signs: Floats | None = None) -> Matrix:
        """Return the rows of A at `indices`, each multiplied by its entry of `signs`."""
        selected, parameter_count = self.intervals.take_subset(indices), len(self.parameters)
        weights = selected.weights if signs is None else selected.weights * signs[:, None]
        index, has_shared_slopes = self.parameters.index, not self.parameters.is_distinct.all()
        is_pairwise = weights.shape[1] == 1 or (weights.shape[1] == 2 and not weights.sum(axis=1).any())
        if len(index) == 1 and self._indicator_matrix is not None:
            return self._indicator_matrix.gather_rows(selected.rows, weights.sum(axis=1))
        if parameter_count <= _MAX_DENSE_PARAMETERS or has_shared_slopes or not is_pairwise or len(index) == 1:
            return Matrix.from_dense(self._build_dense_rows(selected.rows, selected.scores, weights))
        first, last = selected.scores.min(axis=1), selected.scores.max(axis=1)
        # A softmax's first score has no parameters, so its pairs have only their second half.
        first = np.where(index[first, 0] < 0, last, first)
        weights = np.where(selected.scores[:, 0] == first, weights[:, 0], -weights[:, 0])
        if index.shape[1] <= min(len(index), _MAX_SPARSE_COLUMN_COUNT):
            range_indices = index[np.column_stack([first, last]), 0] // index.shape[1]
            values, range_count = weights[:, None] * self.design[selected.rows], parameter_count // index.shape[1]
            return Matrix(
                [PairBlock(slice(0, len(values)), values, range_indices, range_count)], (len(values), parameter_count)
            )
        pattern = first * len(index) + last
        order, blocks = np.argsort(pattern, kind="stable"), []
        for rows in np.split(order, np.flatnonzero(np.diff(pattern[order])) + 1) if len(indices) else ():
            plus, minus = (
                slice(index[score_index, 0], index[score_index, -1] + 1)
                for score_index in (first[rows[0]], last[rows[0]])
            )
            values = weights[rows, None] * self.design[selected.rows[rows]]
            blocks.append(DenseBlock(rows, values, plus, None if minus == plus else minus))
        return Matrix(blocks, (len(indices), parameter_count))

    @cached_property
    def _indicator_matrix(self) -> IndicatorMatrix | None:
        return IndicatorMatrix.from_design(self.design)

    def _build_dense_rows(self, rows: Ints, scores: Ints, weights: Floats) -> Floats:
        index = self.parameters.index
        if len(index) == 1:
            values = self.design[rows]
            return np.multiply(values, weights.sum(axis=1, keepdims=True), out=values)
        by_score, design = np.zeros((len(rows), len(index))), self.design[rows]
        for score, weight in zip(scores.T, weights.T, strict=True):
            by_score[np.arange(len(rows)), score] += weight
        if not self.parameters.is_distinct.all():  # an intercept for each score, and then the slopes that they share
            return np.hstack([by_score * design[:, :1], by_score.sum(axis=1, keepdims=True) * design[:, 1:]])
        return (by_score[:, index[:, 0] >= 0, None] * design[:, None]).reshape(len(rows), len(self.parameters))
