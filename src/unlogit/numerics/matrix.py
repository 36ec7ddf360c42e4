"""Block matrices, and operations on the triangular factor R of a precision matrix RᵀR."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from unlogit.numerics.blocks import Block, DenseBlock
from unlogit.utils.arrays import Floats, Mask

# Cholesky squares the condition number, so QR is used if a pivot is below this fraction of its column's norm.
# Empirical.
_MIN_RELATIVE_PIVOT = 3e-6


@dataclass(frozen=True, eq=False)
class Matrix:
    """Blocks that share no rows. With many classes, a row involves only two of them."""

    blocks: Sequence[Block]
    shape: tuple[int, int]

    @classmethod
    def from_dense(cls, values: Floats) -> Matrix:
        return cls(
            [DenseBlock(slice(0, len(values)), values, slice(0, values.shape[1]))], (len(values), values.shape[1])
        )

    @property
    def is_dense(self) -> bool:
        return (
            len(self.blocks) == 1
            and isinstance(block := self.blocks[0], DenseBlock)
            and block.values.shape[1] == self.shape[1]
        )

    def append_rows(self, values: Floats) -> Matrix:
        if self.is_dense:
            return Matrix.from_dense(np.vstack([self.blocks[0].values, values]))
        row_count, column_count = self.shape
        block = DenseBlock(slice(row_count, row_count + len(values)), values, slice(0, column_count))
        return replace(self, blocks=[*self.blocks, block], shape=(row_count + len(values), column_count))

    def take_rows(self, row_mask: Mask) -> Matrix:
        new_indices = np.cumsum(row_mask) - 1
        parts = ((block, row_mask[block.rows]) for block in self.blocks)
        blocks = [block.take_rows(block_mask, new_indices[block.rows][block_mask]) for block, block_mask in parts]
        return replace(self, blocks=blocks, shape=(int(row_mask.sum()), self.shape[1]))

    def scale_and_regroup(self, weights: Floats, dtype: Any = float) -> Matrix:
        """Multiply each row by its weight, and make each block's rows contiguous for fast matrix products."""
        blocks, start = [], 0
        for block in self.blocks:
            values = block.scale_values(weights[block.rows]).astype(dtype, copy=False)
            blocks.append(replace(block, rows=slice(start, start := start + values.shape[0]), values=values))
        return replace(self, blocks=blocks)

    def multiply_by(self, right: Floats) -> Floats:
        """Return A @ `right`, for a vector or a matrix."""
        if self.is_dense:
            return self.blocks[0].values @ right
        product = np.empty((self.shape[0], *right.shape[1:]), right.dtype)
        for block in self.blocks:
            product[block.rows] = block.multiply_by(right)
        return product

    def multiply_transposed(self, right: Floats) -> Floats:
        if self.is_dense:
            return self.blocks[0].values.T @ right
        product = np.zeros((self.shape[1], *right.shape[1:]), right.dtype)
        for block in self.blocks:
            block.add_transposed_product(product, right[block.rows])
        return product

    def to_dense(self) -> Floats:
        if self.is_dense:
            return self.blocks[0].values
        values = np.zeros(self.shape)
        for block in self.blocks:
            block.fill_rows(values)
        return values

    def factorise_gram(self, weights: Floats, prior: Floats | None = None) -> Floats:
        """Return upper triangular R with RᵀR = Aᵀ diag(weights²) A + prior. R is singular if that sum is."""
        column_count = self.shape[1]
        gram = np.zeros((column_count, column_count)) if prior is None else prior.copy()
        for block in self.blocks:
            block.add_gram(gram, weights[block.rows])  # the lower triangle, which LAPACK sees as the upper
        column_norms = np.sqrt(gram.diagonal())
        precision_root, failed = lapack.dpotrf(gram.T, overwrite_a=True)
        if not failed and np.all(precision_root.diagonal() > _MIN_RELATIVE_PIVOT * column_norms):
            return np.asarray(precision_root)
        prior_root = np.zeros((column_count, column_count)) if prior is None else linalg.cholesky(prior)
        stack = np.vstack([self.to_dense() * weights[:, None], prior_root])
        return np.asarray(linalg.qr(stack, mode="r", overwrite_a=True, check_finite=False)[0][:column_count])


def solve_gram(precision_root: Floats, vector: Floats) -> Floats:
    """Return (RᵀR)⁻¹ `vector`."""
    return np.asarray(lapack.dpotrs(precision_root, vector)[0])


def whiten_directions(precision_root: Floats, directions: Floats) -> Floats:
    """Transform `directions` (k, parameters) so that RᵀR becomes the identity and their norms are their spreads."""
    return np.asarray(lapack.dtrtrs(precision_root, directions.T, trans=1)[0].T)


def compute_axes(precision_root: Floats) -> Floats:
    """Return R⁻¹ (parameters, parameters): displacements whose outer products sum to (RᵀR)⁻¹."""
    return np.asarray(lapack.dtrtri(precision_root)[0])


def sample_displacements(precision_root: Floats, sample_count: int) -> Floats:
    """Return deterministic pseudo-random displacements (parameters, `sample_count`) with covariance (RᵀR)⁻¹."""
    return np.asarray(
        lapack.dtrtrs(
            precision_root, np.random.default_rng(len(precision_root)).normal(size=(len(precision_root), sample_count))
        )[0]
    )
