"""Running sequential searches side by side, so that one request carries a row of each."""

from collections.abc import Callable, Generator, Iterator

import numpy as np

from unlogit.inputs import domain
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Codes, Floats, Ints

# A search yields a row and receives the index of its answer. It yields None to wait for one round.
type Search[Outcome] = Generator[Floats | None, int, Outcome]

# The index for a row that is outside the domain or was refused.
NO_ANSWER = -1
# Searches compare values, which NaN defeats, so their rows hold this for a missing one.
MISSING = np.inf
# The greatest value that is not missing.
MAX_VALUE = float(np.finfo(float).max)
_ROUNDOFF = 1e-13


def encode_missing(rows: Codes) -> Floats:
    return np.where(np.isnan(rows), MISSING, rows)


def decode_missing(rows: Floats) -> Codes:
    return np.where(rows == MISSING, np.nan, rows)


class Scheduler:
    """`rows[i]` is the row of the oracle's answer i. No row is queried twice."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.schema = oracle, oracle.schema
        # Searches stop when the run has made this many queries.
        self.query_limit = oracle.budget
        # Each is called once `rows` has grown.
        self.listeners: list[Callable[[], None]] = []
        self.rows = np.empty((0, len(self.schema)))
        self._buffer, self._indices = self.rows, dict[bytes, int]()
        self.read_new_rows()

    @property
    def remaining_query_count(self) -> int:
        return max(0, min(self.query_limit, self.oracle.budget) - self.oracle.query_count)

    def read_new_rows(self) -> None:
        start, stop = len(self.rows), self.oracle.answer_count
        if stop > len(self._buffer):
            self._buffer = np.vstack([self.rows, np.empty((2 * stop - start, len(self.schema)))])
        self._buffer[start:stop] = encode_missing(self.oracle.get_dataset().rows[start:])
        self.rows = self._buffer[:stop]
        self._indices.update((row.tobytes(), index) for index, row in enumerate(self.rows[start:], start))
        for listener in self.listeners:
            listener()

    def find_row(self, row: Floats) -> int | None:
        """Return the index of the answer to `row`, or None if it has not been queried."""
        return self._indices.get(row.tobytes())

    def have_same_answer(self, first_index: int, second_index: int) -> bool:
        """Sums can differ in their last bits, depending on the size of the batch."""
        matrix = self.oracle.get_answers().take_rows(np.array([first_index, second_index])).to_matrix()
        return bool(np.all(np.abs(matrix[0] - matrix[1]) <= _ROUNDOFF * np.abs(matrix[0])))

    def query_rows(self, rows: Floats) -> Ints:
        """Return the index of each row's answer."""
        new_rows = np.array(list({row.tobytes(): row for row in rows if self.find_row(row) is None}.values()))
        if len(new_rows):
            codes = decode_missing(new_rows)
            is_valid = domain.is_in_domain(self.schema, codes)
            is_sent = is_valid & (is_valid.cumsum() <= self.remaining_query_count)
            if is_sent.any():
                self.oracle.query_rows(codes[is_sent], "solve")
                self.read_new_rows()
            for row in new_rows[is_sent | ~is_valid]:
                self._indices.setdefault(row.tobytes(), NO_ANSWER)
        return np.array([self._indices.get(row.tobytes(), NO_ANSWER) for row in rows], dtype=int)

    def run_searches(self, searches: Iterator[Search[object] | None], concurrency: int) -> None:
        """Run `searches` until they end or the queries do. A None among them means that none is ready this round."""
        pending, is_exhausted = dict[Search[object], Floats | None](), False
        while self.remaining_query_count and (pending or not is_exhausted):
            while len(pending) < concurrency and not is_exhausted:
                search = next(searches, StopIteration)
                is_exhausted = search is StopIteration
                if not isinstance(search, Generator):
                    break
                self._advance_search(search, None, pending)
            self.query_rows(np.array([row for row in pending.values() if row is not None]))
            for search, row in list(pending.items()):
                if (index := NO_ANSWER if row is None else self.find_row(row)) is not None:
                    self._advance_search(search, index, pending)
        for search in pending:
            search.close()

    def _advance_search(
        self, search: Search[object], index: int | None, pending: dict[Search[object], Floats | None]
    ) -> None:
        """Resume `search` until it needs a new query, waits or ends."""
        try:
            row = next(search) if index is None else search.send(index)
            while row is not None and (index := self.find_row(row)) is not None:
                row = search.send(index)
            pending[search] = row
        except StopIteration:
            pending.pop(search, None)
