"""Inequalities of which most read only two inputs' weights, so that a Newton step costs little more than a Cholesky."""

from dataclasses import dataclass
from typing import override

import numpy as np
from scipy import sparse

from unlogit.methods.explanations.equations import build_system
from unlogit.numerics.blocks import CompressedBlock, DenseBlock
from unlogit.numerics.matrix import Matrix
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats, Ints, Sparse

# Above this fraction of non-zero entries, dense products are faster. Empirical.
_MAX_DENSITY = 0.02


def build_inequalities(sparse_rows: Sparse, dense_rows: Floats, low: float) -> System:
    """Return the system in which each row's product with the parameters is at least `low`."""
    rows = np.vstack([sparse_rows.toarray(), dense_rows])
    system = build_system(rows, np.full(len(rows), low), np.full(len(rows), np.inf))
    if sparse_rows.nnz > _MAX_DENSITY * np.prod(sparse_rows.shape):
        return system
    return _SparseSystem(system.design, system.intervals, system.parameters, sparse_rows)


@dataclass(frozen=True, eq=False)
class _SparseSystem(System):
    """`sparse_rows` are the first rows of `design`. Each row has one interval, of weight 1."""

    sparse_rows: Sparse

    @override
    def compute_values(self, theta: Floats) -> Floats:
        return np.concatenate([self.sparse_rows @ theta, self.design[self.sparse_rows.shape[0] :] @ theta])

    @override
    def build_matrix(self, indices: Ints, signs: Floats | None = None) -> Matrix:
        signs = np.ones(len(indices)) if signs is None else signs
        is_sparse, columns = indices < self.sparse_rows.shape[0], slice(0, self.design.shape[1])
        sparse_values = sparse.diags_array(signs[is_sparse]) @ self.sparse_rows[indices[is_sparse]]
        dense_values = signs[~is_sparse, None] * self.design[indices[~is_sparse]]
        blocks = [
            CompressedBlock(np.flatnonzero(is_sparse), sparse_values),
            DenseBlock(np.flatnonzero(~is_sparse), dense_values, columns),
        ]
        return Matrix(blocks, (len(indices), self.design.shape[1]))
