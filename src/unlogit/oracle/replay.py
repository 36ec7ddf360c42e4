"""The recorded replies of an interrupted run, returned when a resumed run queries the same rows."""

from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np

from unlogit.answers.transcript import Exchange, Transcript


class Reply(NamedTuple):
    value: Any
    refused: bool


class Replay:
    def __init__(self, recorded: Transcript) -> None:
        self._exchanges = recorded.exchanges
        self._replies = [exchange.list_replies() for exchange in self._exchanges]
        # Row fingerprint -> (exchange index, row index) of each occurrence.
        self._unplayed: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        for exchange_index, exchange in enumerate(self._exchanges):
            for row_index, fingerprint in enumerate(exchange.batch.compute_hashes().tolist()):
                self._unplayed[fingerprint].append((exchange_index, row_index))

    def pop_replies(self, fingerprints: list[int]) -> dict[int, Reply]:
        """Return the recorded replies, keyed by index in `fingerprints`. Each is returned once."""
        replies = {}
        for index, fingerprint in enumerate(fingerprints if self._unplayed else ()):
            if self._unplayed.get(fingerprint):
                exchange_index, row_index = self._unplayed[fingerprint].popleft()
                replies[index] = Reply(
                    self._replies[exchange_index][row_index], self._exchanges[exchange_index].refused
                )
        return replies

    def pop_remaining_exchanges(self) -> list[Exchange]:
        """Remove and return the exchanges' rows that have not been replayed."""
        row_indices_by_exchange = defaultdict(list)
        for exchange_index, row_index in sorted(location for queue in self._unplayed.values() for location in queue):
            row_indices_by_exchange[exchange_index].append(row_index)
        self._unplayed.clear()
        return [
            self._exchanges[exchange_index].take_rows(np.array(row_indices))
            for exchange_index, row_indices in row_indices_by_exchange.items()
        ]

    @property
    def is_exhausted(self) -> bool:
        return not any(self._unplayed.values())
