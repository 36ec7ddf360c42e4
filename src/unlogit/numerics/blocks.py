"""Groups of a matrix's rows that are stored without their zeros."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from scipy import sparse

from unlogit.utils.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Block(ABC):
    """The matrix's `rows`, with one row of `values` for each."""

    rows: Ints | slice
    values: Floats

    def take_rows(self, row_mask: Mask, new_rows: Ints) -> Self:
        return replace(self, rows=new_rows, values=self.values[row_mask])

    def scale_values(self, weights: Floats) -> Floats:
        return self.values * weights[:, None]

    @abstractmethod
    def multiply_by(self, right: Floats) -> Floats: ...

    @abstractmethod
    def add_transposed_product(self, product: Floats, right: Floats) -> None: ...

    @abstractmethod
    def add_gram(self, gram: Floats, weights: Floats) -> None:
        """Add Aᵀ diag(weights²) A to `gram`. Only the lower triangle is complete."""

    @abstractmethod
    def fill_rows(self, dense_matrix: Floats) -> None: ...


@dataclass(frozen=True, eq=False)
class DenseBlock(Block):
    """`values` in the columns `plus`, −`values` in the later columns `minus`, and zero elsewhere."""

    plus: slice
    minus: slice | None = None

    @override
    def multiply_by(self, right: Floats) -> Floats:
        return self.values @ (right[self.plus] if self.minus is None else right[self.plus] - right[self.minus])

    @override
    def add_transposed_product(self, product: Floats, right: Floats) -> None:
        part = self.values.T @ right
        product[self.plus] += part
        if self.minus is not None:
            product[self.minus] -= part

    @override
    def add_gram(self, gram: Floats, weights: Floats) -> None:
        weighted = self.scale_values(weights)
        part = weighted.T @ weighted
        gram[self.plus, self.plus] += part
        if self.minus is not None:
            gram[self.minus, self.minus] += part
            gram[self.minus, self.plus] -= part

    @override
    def fill_rows(self, dense_matrix: Floats) -> None:
        dense_matrix[self.rows, self.plus] = self.values
        if self.minus is not None:
            dense_matrix[self.rows, self.minus] = -self.values


@dataclass(frozen=True, eq=False)
class PairBlock(Block):
    """As `DenseBlock`, but each row has its own two of `range_count` equal ranges of columns."""

    # Shape (rows, 2): the indices of the two ranges. They are equal if the row has no second range.
    range_indices: Ints
    range_count: int

    @override
    def take_rows(self, row_mask: Mask, new_rows: Ints) -> Self:
        return replace(self, rows=new_rows, values=self.values[row_mask], range_indices=self.range_indices[row_mask])

    @override
    def multiply_by(self, right: Floats) -> Floats:
        return np.asarray(self._compressed_rows @ right)

    @override
    def add_transposed_product(self, product: Floats, right: Floats) -> None:
        product += self._compressed_rows.T @ right

    @override
    def add_gram(self, gram: Floats, weights: Floats) -> None:
        (row_count, width), (plus, minus) = self.values.shape, self.range_indices.T
        # A row adds its outer product to two tiles on the diagonal, and subtracts it from one below.
        tile_indices, tile_weights = self._tiles[1], np.outer(weights**2, [1, 1, -1])
        tile_weights[plus == minus, 1:] = 0
        shape, column_starts = (len(self._tiles[0]), row_count), 3 * np.arange(row_count + 1)
        sums = sparse.csc_array((tile_weights.ravel(), tile_indices, column_starts), shape) @ self._outer_products
        tile_rows, tile_columns = np.divmod(self._tiles[0], self.range_count)
        tiled_gram = gram.reshape(self.range_count, width, self.range_count, width)
        tiled_gram[tile_rows, :, tile_columns] += sums.reshape(-1, width, width)

    @override
    def fill_rows(self, dense_matrix: Floats) -> None:
        dense_matrix[self.rows] = self._compressed_rows.toarray()

    @cached_property
    def _tiles(self) -> tuple[Ints, Ints]:
        """The flat indices of the Gram matrix's tiles in use, and which of them each row's three are."""
        tiles = self.range_indices[:, [0, 1, 1]] * self.range_count + self.range_indices[:, [0, 1, 0]]
        return np.unique(tiles.ravel(), return_inverse=True)

    @cached_property
    def _outer_products(self) -> Floats:
        return np.einsum("ri,rj->rij", self.values, self.values).reshape(-1, self.values.shape[1] ** 2)

    @cached_property
    def _compressed_rows(self) -> sparse.csr_array:
        (row_count, width), (plus, minus) = self.values.shape, self.range_indices.T
        entries = np.hstack([self.values, np.where((plus == minus)[:, None], 0, -self.values)])
        columns = self.range_indices[:, :, None] * width + np.arange(width)
        row_starts = 2 * width * np.arange(row_count + 1)
        return sparse.csr_array((entries.ravel(), columns.ravel(), row_starts), (row_count, self.range_count * width))


@dataclass(frozen=True, eq=False)
class CompressedBlock(Block):
    """`values` is a sparse array of all the columns."""

    @override
    def scale_values(self, weights: Floats) -> Any:
        return sparse.diags_array(weights) @ self.values

    @override
    def multiply_by(self, right: Floats) -> Floats:
        return np.asarray(self.values @ right)

    @override
    def add_transposed_product(self, product: Floats, right: Floats) -> None:
        product += self.values.T @ right

    @override
    def add_gram(self, gram: Floats, weights: Floats) -> None:
        weighted = self.scale_values(weights)
        product = (weighted.T @ weighted).tocoo()
        gram[product.coords] += product.data

    @override
    def fill_rows(self, dense_matrix: Floats) -> None:
        dense_matrix[self.rows] = sparse.csr_array(self.values).toarray()
