"""Batches of rows to query: dense rows, one base row plus sparse changes per row, or texts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, override

import numpy as np

from unlogit.inputs import containers, domain
from unlogit.inputs.schema import Schema
from unlogit.utils.arrays import Codes, Floats, Ints, Sparse

# Cells that are materialised at once: 16 MB of float64.
_CHUNK_CELLS = 2_000_000
# The maximum number of texts or sparse rows per call of a function.
_CHUNK_ROWS = 2_000
# A large array is hashed in blocks that fit in the CPU cache.
_HASH_BLOCK_CELLS = 50_000
# 2^64 divided by the golden ratio, as in Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_SHIFTS = np.array([32, 29, 31, 27], dtype=np.uint64)


class Batch(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take_rows(self, indices: Ints) -> Batch: ...

    @abstractmethod
    def to_codes(self) -> Codes:
        """Return the dense codes, shape (rows, inputs). With many inputs, call it on one chunk at a time."""

    @abstractmethod
    def compute_hashes(self) -> Ints:
        """Return a 64-bit hash per row. Equal rows have equal hashes in any type of batch."""

    def find_first_occurrences(self) -> Ints:
        """Return, for each row, the index of the first row that equals it."""
        _, first_indices, group_indices = np.unique(self.compute_hashes(), return_index=True, return_inverse=True)
        return np.asarray(first_indices[group_indices])

    def is_in_domain(self, schema: Schema) -> bool:
        return all(
            domain.is_in_domain(schema, self.take_rows(indices).to_codes()).all()
            for indices in self.iterate_chunks(schema)
        )

    def to_container(self, schema: Schema) -> Any:
        """Return the rows in the user's container type."""
        return containers.convert_from_codes(schema, self.to_codes())

    def to_records(self, schema: Schema) -> list[Any]:
        """Return the rows as JSON-serialisable values."""
        return containers.convert_to_records(schema, self.to_codes())

    def iterate_chunks(self, schema: Schema) -> Iterator[Ints]:
        """Yield the indices of consecutive rows, in chunks that are small enough to materialise."""
        chunk_size = self._get_chunk_size(schema)
        for start in range(0, len(self), chunk_size):
            yield np.arange(start, min(start + chunk_size, len(self)))

    def _get_chunk_size(self, schema: Schema) -> int:
        return max(1, _CHUNK_CELLS // len(schema))


@dataclass(frozen=True, eq=False)
class DenseBatch(Batch):
    array: Codes

    @override
    def __len__(self) -> int:
        return len(self.array)

    @override
    def take_rows(self, indices: Ints) -> DenseBatch:
        return DenseBatch(self.array[indices])

    @override
    def to_codes(self) -> Codes:
        return self.array

    @override
    def compute_hashes(self) -> Ints:
        blocks = np.array_split(self.array, 1 + min(self.array.size // _HASH_BLOCK_CELLS, len(self)))
        return np.concatenate([_hash_entries(block, np.arange(block.shape[1])).sum(axis=1) for block in blocks])


@dataclass(frozen=True, eq=False)
class DeltaBatch(Batch):
    """Row i is `base`, overwritten by the entries stored in row i of `changes` (CSR; explicit zeros included)."""

    base: Floats
    changes: Sparse

    @classmethod
    def from_entries(
        cls, base: Floats, input_indices: Ints, values: Floats, counts: Ints | Sequence[int]
    ) -> DeltaBatch:
        """Row i sets the next `counts[i]` entries of `input_indices` to the corresponding `values`."""
        from scipy import sparse

        row_pointers = np.r_[0, np.cumsum(counts, dtype=int)]
        return cls(base, sparse.csr_array((values, input_indices, row_pointers), (len(counts), len(base))))

    @classmethod
    def from_single_entries(cls, base: Floats, input_indices: Ints, values: Floats) -> DeltaBatch:
        return cls.from_entries(base, input_indices, values, np.ones(len(input_indices), dtype=int))

    @classmethod
    def from_rows(cls, base: Floats, rows: Codes) -> DeltaBatch:
        """Encode dense `rows` as their differences from `base`."""
        is_changed = rows != base
        return cls.from_entries(base, np.nonzero(is_changed)[1], rows[is_changed], is_changed.sum(axis=1))

    @override
    def __len__(self) -> int:
        return int(self.changes.shape[0])

    @override
    def take_rows(self, indices: Ints) -> DeltaBatch:
        return DeltaBatch(self.base, self.changes[indices])

    @override
    def to_codes(self) -> Codes:
        codes = np.tile(self.base, (len(self), 1))
        codes[np.repeat(np.arange(len(self)), np.diff(self.changes.indptr)), self.changes.indices] = self.changes.data
        return codes

    @override
    def compute_hashes(self) -> Ints:
        base_hashes, changed_indices = _hash_entries(self.base, np.arange(len(self.base))), self.changes.indices
        cumulative_hashes = np.cumsum(
            np.r_[0, _hash_entries(self.changes.data, changed_indices) - base_hashes[changed_indices]]
        )
        return np.asarray(np.diff(cumulative_hashes[self.changes.indptr]) + base_hashes.sum())

    @override
    def is_in_domain(self, schema: Schema) -> bool:
        """Linear time in the number of changes, unless there are constraints, steps, float16 or detached values."""
        is_quantised = schema.steps.any() or schema.float16_mask.any() or schema.detached_values
        if schema.constraints or is_quantised or not domain.is_in_domain(schema, self.base[None])[0]:
            return super().is_in_domain(schema)
        indices, values = self.changes.indices, self.changes.data
        in_range = (values >= schema.low[indices]) & (values <= schema.high[indices])
        matches_kind = schema.continuous[indices] | (values == np.round(values))
        with np.errstate(over="ignore"):
            matches_dtype = ~schema.float32_mask[indices] | (values == values.astype(np.float32))
        return bool(
            np.all((in_range & matches_kind & matches_dtype) | (np.isnan(values) & schema.may_be_missing[indices]))
        )

    @override
    def to_container(self, schema: Schema) -> Any:
        return containers.convert_from_codes(
            schema, self._to_sparse() if schema.container == "sparse" else self.to_codes(), copy=False
        )

    def _to_sparse(self) -> Sparse:
        from scipy import sparse

        base_rows = sparse.csr_array(np.ones((len(self), 1))) @ sparse.csr_array(self.base[None])
        change_mask = self.changes.copy()
        change_mask.data[:] = 1
        rows = base_rows - base_rows.multiply(change_mask) + self.changes
        rows.sort_indices()
        # Estimators such as scikit-learn's trees take 32-bit indices only.
        return sparse.csr_array((rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)), rows.shape)

    @override
    def _get_chunk_size(self, schema: Schema) -> int:
        if schema.container != "sparse" or schema.constraints:
            return super()._get_chunk_size(schema)
        max_entry_count = np.count_nonzero(self.base) + np.diff(self.changes.indptr).max(initial=0)
        return int(np.clip(_CHUNK_CELLS // max(max_entry_count, 1), 1, _CHUNK_ROWS))


@dataclass(frozen=True, eq=False)
class TextBatch(Batch):
    """Every text is in a text schema's domain. A text's codes are its counts of the schema's terms."""

    schema: Schema
    texts: Sequence[str]

    @override
    def __len__(self) -> int:
        return len(self.texts)

    @override
    def take_rows(self, indices: Ints) -> TextBatch:
        return TextBatch(self.schema, [self.texts[index] for index in indices.tolist()])

    @override
    def to_codes(self) -> Codes:
        return np.asarray(self.schema.splitter.count_terms(self.texts, self.schema.input_indices).toarray())

    @override
    def compute_hashes(self) -> Ints:
        digests = (blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in self.texts)
        return np.frombuffer(b"".join(digests), dtype=np.int64)

    @override
    def is_in_domain(self, schema: Schema) -> bool:
        return schema.container == "text"

    @override
    def to_container(self, schema: Schema) -> Any:
        return containers.convert_texts(schema, self.texts)

    @override
    def to_records(self, schema: Schema) -> list[Any]:
        return list(self.texts)

    @override
    def _get_chunk_size(self, schema: Schema) -> int:
        return _CHUNK_ROWS


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Join `batches` in order. If any is a `DeltaBatch`, so is the result, so that wide rows stay sparse."""
    first = batches[0]
    if len(batches) == 1:
        return first
    if isinstance(first, TextBatch):
        return TextBatch(first.schema, [text for batch in batches for text in batch.to_records(first.schema)])
    base = next((batch.base for batch in batches if isinstance(batch, DeltaBatch)), None)
    if base is None:
        return DenseBatch(np.vstack([batch.to_codes() for batch in batches]))
    from scipy import sparse

    changes = [changes for batch in batches for changes in _iterate_changes(batch, base)]
    return DeltaBatch(base, sparse.vstack(changes, format="csr"))


def _iterate_changes(batch: Batch, base: Floats) -> Iterator[Sparse]:
    if isinstance(batch, DeltaBatch) and np.array_equal(batch.base, base, equal_nan=True):
        yield batch.changes
        return
    for indices in np.array_split(np.arange(len(batch)), 1 + len(batch) * len(base) // _CHUNK_CELLS):
        yield DeltaBatch.from_rows(base, batch.take_rows(indices).to_codes()).changes


def deduplicate_rows(rows: Codes) -> Codes:
    """Return the first occurrence of each row, in the original order."""
    return np.asarray(rows[DenseBatch(rows).find_first_occurrences() == np.arange(len(rows))])


def _hash_entries(values: Floats, input_indices: Ints) -> Ints:
    """Hash each value together with its input index. Sums of the hashes may overflow and wrap around."""
    bits = (
        np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
        + input_indices.astype(np.uint64) * _HASH_MULTIPLIER
    )
    # Round values differ only in their top bits. With fewer rounds or equal shifts, their steps' hashes collide.
    for shift in _HASH_SHIFTS:
        bits ^= bits >> shift
        bits *= _HASH_MULTIPLIER
    return bits.view(np.int64)
