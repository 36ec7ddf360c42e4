"""The record of a target's queries and replies."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from unlogit.inputs.batch import Batch, concatenate_batches
from unlogit.utils.arrays import Ints

type Phase = Literal["identify", "solve", "discover", "refine", "check", "recorded"]


@dataclass(frozen=True, eq=False)
class Exchange:
    """Rows and their replies: a numeric array, or one JSON-like value per row.

    If `refused`, the target rejected these rows and each reply is its reason.
    """

    phase: Phase
    batch: Batch
    replies: Any
    refused: bool = False

    def __len__(self) -> int:
        return len(self.batch)

    def list_replies(self) -> list[Any]:
        return to_reply_list(self.replies)

    def take_rows(self, indices: Ints) -> Exchange:
        is_array = isinstance(self.replies, np.ndarray)
        replies = self.replies[indices] if is_array else [self.replies[index] for index in indices.tolist()]
        return replace(self, batch=self.batch.take_rows(indices), replies=replies)


@dataclass(frozen=True)
class Probe:
    """One record with the target's reply, or with its reason if it was `refused`."""

    record: dict[str, Any]
    reply: Any
    refused: bool = False


# A callback that receives each exchange as it arrives.
type Listener = Callable[[Exchange], None]


@dataclass(eq=False)
class Transcript:
    exchanges: list[Exchange] = field(default_factory=list)
    # The queries that detected how the target spells levels. Their rows need not be in the run's schema.
    probes: list[Probe] = field(default_factory=list)
    # `Identity.digests` of the target, where they are known.
    target_digests: Mapping[str, str | None] | None = None
    # How many exchanges have been counted, the last of them, and their rows.
    _counted: tuple[int, Exchange | None, int] = field(default=(0, None, 0), init=False, repr=False)

    def __len__(self) -> int:
        """Count only the new exchanges, unless the list was changed other than by appending."""
        exchanges, (exchange_count, last_exchange, row_count) = self.exchanges, self._counted
        if exchange_count > len(exchanges) or (exchange_count and exchanges[exchange_count - 1] is not last_exchange):
            exchange_count = row_count = 0
        row_count += sum(map(len, exchanges[exchange_count:]))
        self._counted = len(exchanges), exchanges[-1] if exchanges else None, row_count
        return row_count + len(self.probes)

    @property
    def answered(self) -> list[Exchange]:
        return [exchange for exchange in self.exchanges if not exchange.refused]

    def locate_answer(self, answer_index: int) -> tuple[Exchange, int]:
        """Return the exchange that holds an answer, and the answer's index in it."""
        for exchange in self.answered:
            if answer_index < len(exchange):
                return exchange, answer_index
            answer_index -= len(exchange)
        raise IndexError(answer_index)

    def gather_rows(self, answer_indices: Ints) -> Batch:
        """Return the rows of the answers at `answer_indices`, which must be ascending and distinct."""
        exchanges, batches, start = self.answered, [], 0
        for exchange in exchanges:
            first, last = np.searchsorted(answer_indices, [start, start + len(exchange)]).tolist()
            if last - first == len(exchange):
                batches.append(exchange.batch)
            elif last > first:
                batches.append(exchange.batch.take_rows(answer_indices[first:last] - start))
            start += len(exchange)
        return concatenate_batches(batches or [exchanges[0].batch.take_rows(answer_indices)])

    def count_by_phase(self) -> dict[str, int]:
        counts: Counter[str] = Counter("identify" for _ in self.probes)
        for exchange in self.exchanges:
            counts[exchange.phase] += len(exchange)
        return dict(counts)


def to_reply_list(replies: Any) -> list[Any]:
    """Return an array or a list of replies as a list of plain values."""
    return list(replies.tolist() if isinstance(replies, np.ndarray) else replies)
