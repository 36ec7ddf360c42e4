"""Terms: the products of factors in which a model is linear."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.models.factors import Curve, Factor, Level, Missing, Term
from unlogit.models.factors.interface import compute_term_range
from unlogit.utils.arrays import Codes, Floats, Ints

# More derived terms than this, as a sum of trees has, are filled in several times faster as contiguous columns.
_MAX_ROW_MAJOR_TERM_COUNT = 100
# With more levels than this, a product looks their weights up.
_MAX_EXPANDED_LEVEL_COUNT = 64
# Rows are scored in chunks of this many terms' values, since a model of trees has thousands of terms.
_MAX_CELL_COUNT = 10_000_000


@dataclass(frozen=True, eq=False)
class Terms:
    """A model's terms, in the order of its coefficients. The intercept is not among them."""

    schema: Schema
    items: Sequence[Term]

    @classmethod
    def from_schema(cls, schema: Schema) -> Terms:
        """Build one term per numeric input and per level but the first, then one per input that may be missing."""
        items: list[Term] = []
        for input_index, item in enumerate(schema.inputs):
            if item.kind == "categorical":
                items += [(Level(input_index, code),) for code in range(1, len(item.levels))]
            else:
                items.append((Curve(input_index),))
        return cls(schema, items + [(Missing(int(i)),) for i in np.flatnonzero(schema.may_be_missing)])

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Term]:
        return iter(self.items)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(" * ".join(factor.format_name(self.schema) for factor in term) for term in self)

    @cached_property
    def raw_input_indices(self) -> Ints:
        """For each term, the index of the input that it equals, or −1."""
        first_indices = (term[0].input_indices[0] for term in self)
        return np.array(
            [index if term == (Curve(index),) else -1 for term, index in zip(self, first_indices, strict=True)],
            dtype=int,
        )

    @cached_property
    def _derived_indices(self) -> list[int]:
        return [int(term_index) for term_index in np.flatnonzero(self.raw_input_indices < 0)]

    @cached_property
    def is_linear_in_inputs(self) -> bool:
        """Whether the score is additive over the inputs and linear in every numeric input."""
        derived_terms = (self.items[term_index] for term_index in self._derived_indices)
        return all(len(term) == 1 and self._is_plain_indicator(term[0]) for term in derived_terms)

    def _is_plain_indicator(self, factor: Factor) -> bool:
        """A level of a number, such as a special code, is a non-linear function of it."""
        if not isinstance(factor, Level):
            return isinstance(factor, Missing)
        item = self.schema.inputs[factor.input_index]
        return item.kind == "categorical" or item.is_binary

    @cached_property
    def ranges(self) -> tuple[Floats, Floats]:
        """The minimum and maximum of each term on the domain, ignoring constraints."""
        low, high = self.schema.low[self.raw_input_indices], self.schema.high[self.raw_input_indices]
        for term_index in self._derived_indices:
            low[term_index], high[term_index] = compute_term_range(self.items[term_index], self.schema)
        return low, high

    def build_matrix(self, codes: Codes) -> Floats:
        """The terms' values, shape (rows, terms)."""
        if self._many_levels:
            (indices, terms), matrix = self._terms_without_many_levels, np.zeros((len(codes), len(self)))
            matrix[:, indices] = terms.build_matrix(codes)
            for input_index, (term_indices, level_codes) in self._many_levels.items():
                rows, columns = np.divmod(np.flatnonzero(codes[:, [input_index]] == level_codes), len(level_codes))
                matrix[rows, term_indices[columns]] = 1
            return matrix
        if len(self._derived_indices) == len(self) > _MAX_ROW_MAJOR_TERM_COUNT:
            codes, matrix = np.asfortranarray(codes), np.empty((len(codes), len(self)), order="F")
        else:
            matrix = codes.take(self.raw_input_indices, axis=1)
            matrix[np.isnan(matrix)] = 0.0
        values: dict[Factor, Floats] = {}
        for kind, factors in self._factors_by_kind.items():
            values.update(zip(factors, kind.evaluate_factors(factors, codes), strict=True))
        for term_index in self._derived_indices:
            matrix[:, term_index] = math.prod(values[factor] for factor in self.items[term_index])
        return matrix

    def multiply_by(self, codes: Codes, weights: Floats) -> Floats:
        """Return `build_matrix(codes) @ weights`, without holding the whole matrix or a column for each level."""
        indices, terms = self._terms_without_many_levels if self._many_levels else (slice(None), self)
        chunk_size = 1 + _MAX_CELL_COUNT // (1 + len(terms))
        chunks = (codes[start : start + chunk_size] for start in range(0, max(len(codes), 1), chunk_size))
        product = np.concatenate([terms.build_matrix(chunk) @ weights[indices] for chunk in chunks])
        for input_index, (term_indices, level_codes) in self._many_levels.items():
            level_count = len(self.schema.inputs[input_index].levels)
            table = np.zeros((level_count + 1, *weights.shape[1:]))  # the last row is for a missing or unknown level
            np.add.at(table, level_codes, weights[term_indices])
            column = codes[:, input_index]
            product += table[np.where((column >= 0) & (column < level_count), column, level_count).astype(int)]
        return product

    @cached_property
    def _many_levels(self) -> dict[int, Ints]:
        """For each category with many indicator terms, their indices and their codes: shape (2, terms)."""
        groups: dict[int, list[tuple[int, int]]] = {}
        for term_index in self._derived_indices:
            factor, *others = self.items[term_index]
            if isinstance(factor, Level) and not others and self.schema.categorical[factor.input_index]:
                groups.setdefault(factor.input_index, []).append((term_index, int(factor.code)))
        return {index: np.array(pairs).T for index, pairs in groups.items() if len(pairs) > _MAX_EXPANDED_LEVEL_COUNT}

    @cached_property
    def _terms_without_many_levels(self) -> tuple[Ints, Terms]:
        indices = np.setdiff1d(np.arange(len(self)), np.hstack([*self._many_levels.values()])[0])
        return indices, Terms(self.schema, [self.items[index] for index in indices])

    @cached_property
    def _factors_by_kind(self) -> dict[type[Factor], list[Factor]]:
        """The distinct factors of the derived terms."""
        groups: dict[type[Factor], list[Factor]] = {}
        for factor in dict.fromkeys(factor for index in self._derived_indices for factor in self.items[index]):
            groups.setdefault(type(factor), []).append(factor)
        return groups
