"""Splitting a batch into concurrent requests, adapting the request size and isolating rejected rows."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from unlogit.inputs.batch import Batch
from unlogit.inputs.schema import Schema
from unlogit.targets.http.bodies import UnsplittableError
from unlogit.targets.http.client import RejectedError, TooLargeError
from unlogit.targets.http.negotiation import RequestFormatNegotiator
from unlogit.targets.http.workers import TaskGroup, ThreadPool
from unlogit.targets.interface import Replies
from unlogit.utils.arrays import Ints
from unlogit.utils.errors import AllRowsRejectedError, TargetError

# This many consecutive rejections indicate a fault in the server or the request format, not in the rows.
_MAX_REJECTIONS_BEFORE_ANSWER, _MAX_REJECTIONS_AFTER_ANSWER = 5, 40
# A request holds at most about 1 MB of numbers, which is under every hosted service's limit.
_MAX_VALUES_PER_REQUEST = 50_000


class Dispatcher:
    """The first request has one row and the second has two, so that a wrong request format costs few queries."""

    def __init__(self, negotiator: RequestFormatNegotiator, concurrency: int, batch_size: int) -> None:
        self.negotiator = negotiator
        self.thread_pool, self._concurrency = ThreadPool(concurrency), concurrency
        # Rows per request. The hard limit is known to apply; the soft limit is lowered after unexplained rejections.
        self._hard_limit = self._soft_limit = max(1, min(batch_size, _MAX_VALUES_PER_REQUEST // len(negotiator.schema)))
        self._max_answered_row_count = 0
        self._rejection_count = 0

    def dispatch_batch(self, batch: Batch) -> Iterator[Replies]:
        records = _RecordCache(batch, self.negotiator.schema)
        pending_chunks = deque(batch.iterate_chunks(self.negotiator.schema))
        # A recorded refusal is never queried again, so refusals are deferred until the server is known to work.
        deferred_refusals: list[Replies] = []
        failure: BaseException | None = None
        stop_event = self.negotiator.client.stop_event
        stop_event.clear()
        with TaskGroup[Ints](self.thread_pool, stop_event) as tasks:
            while tasks.active_count or (pending_chunks and not stop_event.is_set()):
                while pending_chunks and not stop_event.is_set() and tasks.active_count < self._get_concurrency():
                    row_indices = _pop_chunk(pending_chunks, self._get_request_size())
                    tasks.submit_task(
                        row_indices, partial(self.negotiator.query_records, records.get_records(row_indices))
                    )
                if not tasks.active_count:
                    break
                row_indices, outcome = tasks.wait_for_result()
                if not isinstance(outcome, Exception):
                    self._max_answered_row_count = max(self._max_answered_row_count, len(row_indices))
                    self._rejection_count = 0
                    yield Replies(row_indices, outcome)
                    yield from deferred_refusals
                    deferred_refusals = []
                elif len(row_indices) > 1 and isinstance(outcome, RejectedError | UnsplittableError):
                    self._reduce_request_size(len(row_indices), outcome)
                    pending_chunks.extendleft(reversed(np.array_split(row_indices, 2)))
                elif not stop_event.is_set():
                    if isinstance(outcome, RejectedError):
                        deferred_refusals.append(Replies(row_indices, [str(outcome)], refused=True))
                        outcome = self._record_rejection(
                            outcome, records.get_records(row_indices)[0], is_last_row=not pending_chunks
                        )
                    if failure := outcome:
                        stop_event.set()
        if tasks.is_interrupted:
            raise KeyboardInterrupt
        if failure:
            raise failure
        yield from deferred_refusals

    def _get_request_size(self) -> int:
        if not self.negotiator.supports_batches:
            return 1
        return min(self._soft_limit, 2) if self._max_answered_row_count == 1 else self._soft_limit

    def _get_concurrency(self) -> int:
        is_trial = self._max_answered_row_count < min(self._get_request_size(), 2)
        return 1 if is_trial else self._concurrency

    def _reduce_request_size(self, row_count: int, cause: Exception) -> None:
        half_row_count = (row_count + 1) // 2
        if isinstance(cause, TooLargeError):
            self._hard_limit = min(self._hard_limit, half_row_count)
        elif isinstance(cause, UnsplittableError):
            self._hard_limit = 1
        elif row_count > self._max_answered_row_count:  # some servers return 400 or 500 for an oversized batch
            self._soft_limit = min(self._soft_limit, max(half_row_count, self._max_answered_row_count))
        self._soft_limit = min(self._soft_limit, self._hard_limit)

    def _record_rejection(self, reason: RejectedError, row: Any, *, is_last_row: bool) -> TargetError | None:
        """Count a rejected row, and return the error to raise if the rejection limit is reached."""
        self._soft_limit = self._hard_limit  # an invalid row explains the rejected batches
        self._rejection_count += 1
        if self._max_answered_row_count and self._rejection_count >= _MAX_REJECTIONS_AFTER_ANSWER:
            message = (
                f"The server rejected {self._rejection_count} consecutive rows, the last with {reason}. "
                "If it is failing, continue with --resume later; if the rows are at fault, narrow the inputs' ranges."
            )
        elif not self._max_answered_row_count and (
            is_last_row or self._rejection_count >= _MAX_REJECTIONS_BEFORE_ANSWER
        ):
            message = (
                f"The server rejected every row that it was sent: {reason}\nCheck the inputs' names, types and "
                "ranges. --dry-run shows the request; --protocol, --request or --template changes its format."
            )
        else:
            return None
        self._rejection_count = 0
        error_type = TargetError if self._max_answered_row_count else AllRowsRejectedError
        return error_type(message, row)


class _RecordCache:
    """Converts a batch to records in blocks: row by row is slow, and the whole batch may not fit in memory."""

    def __init__(self, batch: Batch, schema: Schema) -> None:
        self._batch, self._schema = batch, schema
        self._block_start, self._block = 0, list[Any]()

    def get_records(self, consecutive_indices: Ints) -> list[Any]:
        start, end = int(consecutive_indices[0]), int(consecutive_indices[-1]) + 1
        if start < self._block_start or end > self._block_start + len(self._block):
            prefetch_end = min(start + _MAX_VALUES_PER_REQUEST // len(self._schema), len(self._batch))
            self._block_start = start
            self._block = self._batch.take_rows(np.arange(start, max(end, prefetch_end))).to_records(self._schema)
        return self._block[start - self._block_start : end - self._block_start]


def _pop_chunk(pending_chunks: deque[Ints], max_row_count: int) -> Ints:
    row_indices = pending_chunks.popleft()
    if len(row_indices) > max_row_count:
        pending_chunks.appendleft(row_indices[max_row_count:])
    return row_indices[:max_row_count]
