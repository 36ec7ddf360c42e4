"""A design matrix with many levels, stored sparse although an absent level is scaled to −1.

Adding the intercept's column to each level's column leaves zeros, so A = S T for a sparse S and T = I + e₀ offsetsᵀ.
T is upper triangular, so if Q factorises the Gram matrix of S, then Q T factorises that of A.
"""

from dataclasses import dataclass, replace
from typing import override

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from unlogit.numerics.blocks import CompressedBlock
from unlogit.numerics.matrix import Matrix
from unlogit.utils.arrays import Floats, Ints

# With fewer columns, or a larger fraction of non-zero entries in S, dense products are as fast. Empirical.
_MIN_COLUMN_COUNT, _MAX_DENSITY = 120, 0.1
# The offsets are chosen from about this many rows.
_SAMPLE_ROW_COUNT = 64


@dataclass(frozen=True, eq=False)
class IndicatorMatrix(Matrix):
    """`blocks` hold S. The first of the `offsets` is 0."""

    offsets: Floats

    @classmethod
    def from_design(cls, design: Floats) -> IndicatorMatrix | None:
        """Return None unless the first column is the intercept, and most other entries are −1."""
        is_absent = design[:: len(design) // _SAMPLE_ROW_COUNT + 1] == -1
        if design.shape[1] <= _MIN_COLUMN_COUNT or is_absent.sum() <= (1 - _MAX_DENSITY) * is_absent.size:
            return None
        if np.any(design[:, 0] != 1):
            return None
        offsets = np.where(is_absent.mean(axis=0) > 0.5, -1.0, 0.0)
        rows, columns = np.divmod(np.flatnonzero(design != offsets), design.shape[1])
        values = sparse.csr_array((design[rows, columns] - offsets[columns], (rows, columns)), design.shape)
        return cls([CompressedBlock(slice(0, len(design)), values)], values.shape, offsets)

    def gather_rows(self, row_indices: Ints, factors: Floats) -> IndicatorMatrix:
        """Return the rows of a matrix from `from_design` at `row_indices`, each multiplied by its factor."""
        values = sparse.diags_array(factors) @ self.blocks[0].values[row_indices]
        return replace(self, blocks=[CompressedBlock(slice(0, len(factors)), values)], shape=values.shape)

    @property
    def sparse_factor(self) -> Matrix:
        return Matrix(self.blocks, self.shape)

    def convert_directions(self, directions: Floats) -> Floats:
        """Return `directions` T⁻¹, which are the same linear functions in the coordinates of `sparse_factor`."""
        return np.asarray(directions - directions[:, :1] * self.offsets)

    @override
    def append_rows(self, values: Floats) -> Matrix:
        return super().append_rows(self.convert_directions(values))

    @override
    def multiply_by(self, right: Floats) -> Floats:
        converted = right.copy()
        converted[0] += self.offsets @ right
        return self.sparse_factor.multiply_by(converted)

    @override
    def multiply_transposed(self, right: Floats) -> Floats:
        product = self.sparse_factor.multiply_transposed(right)
        return np.asarray(product + np.multiply.outer(self.offsets, product[0]))

    @override
    def to_dense(self) -> Floats:
        values = self.sparse_factor.to_dense()
        return np.asarray(values + values[:, :1] * self.offsets)

    @override
    def factorise_gram(self, weights: Floats, prior: Floats | None = None) -> Floats:
        if prior is not None:  # T⁻ᵀ prior T⁻¹, as two updates in place
            vector = prior[0] - prior[0, 0] / 2 * self.offsets
            prior = blas.dger(-1.0, vector, self.offsets, a=prior.T)
            prior = blas.dger(-1.0, self.offsets, vector, a=prior, overwrite_a=True).T
        precision_root = self.sparse_factor.factorise_gram(weights, prior)
        precision_root[0] += precision_root[0, 0] * self.offsets
        return precision_root
