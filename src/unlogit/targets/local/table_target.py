"""The batching, timeout and failure handling that the local targets share."""

import hashlib
import threading
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

import numpy as np
import pyarrow as pa

from unlogit.inputs.batch import Batch
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.observation.options import require_count, require_number
from unlogit.targets.interface import Replies, Target
from unlogit.utils.arrays import Floats, Ints
from unlogit.utils.errors import TargetError

DEFAULT_TIMEOUT_SECONDS = 60.0
_MIN_TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS = 1e-3, 86_400
# Cells in one table: 16 MB of float64.
_MAX_TABLE_CELLS = 2_000_000
# The only column of a text model's table.
_TEXT_COLUMN = "text"


class ScoringError(Exception):
    """The target failed on a table, possibly because of a single row."""


class TableTarget(Target):
    """Scores `batch_size` rows at a time, each time within `timeout` seconds."""

    default_batch_size = 50_000

    def __init__(self, timeout: float | None, batch_size: int | None) -> None:
        require_number("timeout", timeout, _MIN_TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS)
        require_count("batch_size", batch_size)
        self._timeout = DEFAULT_TIMEOUT_SECONDS if timeout is None else float(timeout)
        self._batch_size = int(batch_size or self.default_batch_size)

    @abstractmethod
    def _score_table(self, schema: Schema, inputs: Any) -> list[Replies]:
        """Return the replies to the Arrow table `inputs`, or raise ScoringError."""

    @override
    def query_batch(self, schema: Schema, batch: Batch) -> Iterator[Replies]:
        column_count = 1 if schema.container == "text" else len(schema)
        chunk_size = max(1, min(self._batch_size, _MAX_TABLE_CELLS // column_count))
        for start in range(0, len(batch), chunk_size):
            yield from self._query_chunk(schema, batch, np.arange(start, min(start + chunk_size, len(batch))))

    def _query_chunk(self, schema: Schema, batch: Batch, row_indices: Ints) -> Iterator[Replies]:
        """Bisect a failing chunk, so that the error names a row and the rows before it are answered."""
        if self.rate_limiter is not None:
            self.rate_limiter.wait_for_turn()
        chunk = batch.take_rows(row_indices)
        try:
            parts = self._score_table(schema, _build_input_table(schema, chunk))
        except ScoringError as error:
            if len(chunk) == 1:
                raise TargetError(str(error), chunk.to_records(schema)[0]) from None
        else:
            yield from (Replies(row_indices[part.row_indices], part.values, part.refused) for part in parts)
            return
        for half in np.array_split(row_indices, 2):
            yield from self._query_chunk(schema, batch, half)

    def _describe_timeout(self, row_count: int) -> str:
        return (
            f"{self.name} did not answer {format_row_count(row_count)} within the timeout of {self._timeout:g} s, and "
            "was stopped. Raise --timeout or lower --batch-size (in Python, timeout= and batch_size=)."
        )

    @contextmanager
    def _enforce_timeout(self, interrupt: Callable[[], None], row_count: int) -> Generator[None]:
        """Call `interrupt` from another thread at the timeout, and replace the resulting error with a TargetError."""
        expired = threading.Event()

        def handle_timeout() -> None:
            expired.set()
            interrupt()

        timer = threading.Timer(self._timeout, handle_timeout)
        timer.start()
        try:
            yield
        except Exception:
            if not expired.is_set():
                raise
        finally:
            timer.cancel()
            timer.join()
        if expired.is_set():
            raise TargetError(self._describe_timeout(row_count))


def format_row_count(row_count: int) -> str:
    return f"{row_count:,} row{'' if row_count == 1 else 's'}"


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _build_input_table(schema: Schema, batch: Batch) -> Any:
    if schema.container == "text":
        return pa.table({_TEXT_COLUMN: pa.array(batch.to_records(schema), pa.string())})
    columns: Any = np.asfortranarray(batch.to_codes()).T
    return pa.table({item.name: _decode_column(item, columns[index]) for index, item in enumerate(schema.inputs)})


def _decode_column(item: Input, codes: Floats) -> Any:
    is_missing = np.isnan(codes)
    if item.kind == "continuous":
        return pa.array(codes, mask=is_missing)
    integers = pa.array(np.nan_to_num(codes).astype(np.int64), mask=is_missing)
    if item.kind != "categorical":
        return integers.cast(pa.bool_()) if item.kind == "boolean" else integers
    level_types = set(map(type, item.levels))
    has_common_type = len(level_types) == 1 or level_types == {int, float}
    return pa.array(item.levels if has_common_type else list(map(str, item.levels))).take(integers)
