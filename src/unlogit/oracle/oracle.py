"""The only access to a target. It owns the domain check, the budget and the transcript.

A resumed run is replayed: queries that the log holds are answered from the log. At the first new row, the rest of the
log is added to the dataset, so no recorded answer is lost or queried twice.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, override

import numpy as np

from unlogit.answers.answers import Answers, Dataset, UnusableAnswerError
from unlogit.answers.explanations.log import ExplanationField, ExplanationLog
from unlogit.answers.explanations.scanner import FieldKey
from unlogit.answers.failures import describe_static_page, is_static_page
from unlogit.answers.field_selection import AmbiguousReplyError
from unlogit.answers.reply_parser import ReplyParser, pack_numeric_replies
from unlogit.answers.transcript import Exchange, Listener, Phase, Transcript, to_reply_list
from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DenseBatch, deduplicate_rows
from unlogit.inputs.schema import Schema
from unlogit.oracle.replay import Replay, Reply
from unlogit.results.leak import ExplanationUse
from unlogit.targets.interface import Replies, Target
from unlogit.utils.arrays import Codes, Ints, Mask
from unlogit.utils.errors import TargetError

# Extra rows queried to find which field of an ambiguous reply depends on the inputs.
_DISAMBIGUATION_ROW_COUNT = 3
# Pairs of opposite corners queried to test whether a page depends on the inputs at all.
_CORNER_PAIR_COUNT = 2
_NAN_REASON = "it answered NaN, where the link is undefined"
_UNUSABLE_ANSWER_ADVICE = ". Fix the target, or narrow the inputs to rows that it can answer."


def compute_default_budget(parameter_count: int) -> int:
    """Return the budget of a run for which none is given."""
    return 5000 + 40 * parameter_count


class _AbsentTarget(Target):
    name = "recorded answers"

    @override
    def query_batch(self, schema: Schema, batch: Batch) -> Iterator[Replies]:
        raise AssertionError("A log cannot be queried. This is a bug in unlogit.")


class Oracle:
    def __init__(
        self,
        target: Target,
        schema: Schema,
        budget: int | None,
        listeners: tuple[Listener, ...] = (),
        recorded: Transcript | None = None,
    ) -> None:
        """Each of `listeners` is called with every new exchange. `recorded` is the transcript of an earlier run."""
        self.schema, self.has_default_budget = schema, budget is None
        self.budget = compute_default_budget(len(schema)) if budget is None else budget
        self.transcript = Transcript()
        self._target, self._listeners = target, listeners
        self._parser = ReplyParser(schema, target.answer_path, target.explanation)
        self.explanation_option, self._explanation_log = target.explanation, ExplanationLog(schema, target.explanation)
        # What a method has made of each explanation.
        self.explanation_uses: dict[FieldKey, ExplanationUse] = {}
        # Called after each batch other than a check's, once its answers are in the dataset.
        self.after_query: Callable[[], None] | None = None
        self._answers: Answers | None = None
        self._rows, self._materialised_exchange_count = np.empty((0, len(schema))), 0
        self._row_buffer = self._rows
        self._queried_fingerprints: set[int] = set()
        self._replay = Replay(recorded or Transcript())
        # An answer path implies that the user has seen an answer in the page.
        self._may_be_static = target.answer_path is None
        # While set, an answer of NaN counts as a refusal, and its row is added to `nan_rows`.
        self.defers_nan_error = False
        self.nan_rows = np.empty((0, len(schema)))

    @classmethod
    def from_log(cls, schema: Schema, exchange: Exchange, answers: Answers) -> Oracle:
        """Return an oracle that holds the recorded `answers` to `exchange`, and has no budget left."""
        oracle = cls(_AbsentTarget(), schema, len(exchange))
        oracle.transcript.exchanges.append(exchange)
        oracle._answers, oracle._rows, oracle._materialised_exchange_count = answers, exchange.batch.to_codes(), 1
        return oracle

    @property
    def query_count(self) -> int:
        return len(self.transcript)

    @property
    def remaining_query_count(self) -> int:
        return max(0, self.budget - self.query_count)

    @property
    def answer_count(self) -> int:
        return 0 if self._answers is None else len(self._answers)

    @property
    def is_replay_exhausted(self) -> bool:
        """Whether every answer in a resumed run's log is in the dataset."""
        return self._replay.is_exhausted

    def raise_default_budget(self, parameter_count: int) -> None:
        """If the budget is the default, raise it to the default for `parameter_count` parameters."""
        if self.has_default_budget:
            self.budget = max(self.budget, compute_default_budget(parameter_count))

    def collect_notes(self) -> list[str]:
        refusals = [exchange for exchange in self.transcript.exchanges if exchange.refused]
        notes = [*self._parser.notes, *self._target.get_notes()]
        if refusals:
            notes.append(
                f"The target refused {sum(map(len, refusals))} rows; the result says nothing about such rows. The "
                f"first reason: {refusals[0].replies[0]}"
            )
        return notes

    def is_new(self, rows: Batch | Codes) -> Mask:
        fingerprints = (rows if isinstance(rows, Batch) else DenseBatch(rows)).compute_hashes().tolist()
        return np.array([fingerprint not in self._queried_fingerprints for fingerprint in fingerprints], dtype=bool)

    def filter_unqueried(self, rows: Codes) -> Codes:
        """Return the distinct `rows` that have not been queried, in their order."""
        rows = deduplicate_rows(rows)
        return np.asarray(rows[self.is_new(rows)])

    def get_answers(self) -> Answers:
        """Return every answer so far, in query order."""
        if self._answers is None:
            raise TargetError(f"The target answered no row. {' '.join(self.collect_notes())}")
        return self._answers

    def list_explanations(self) -> list[ExplanationField]:
        """Return the fields of the replies that may be explanations, updated with every answer so far."""
        if self._answers is None:
            return []
        return self._explanation_log.list_fields(self.transcript.answered, self._answers)

    def get_phases(self) -> Any:
        """Return the phase in which each answer was queried."""
        exchanges = self.transcript.answered
        return np.repeat([exchange.phase for exchange in exchanges], [len(exchange) for exchange in exchanges])

    def get_dataset(self) -> Dataset:
        """Return every answered row as dense codes, with its answer."""
        if new_exchanges := self.transcript.answered[self._materialised_exchange_count :]:
            new_rows = np.concatenate([exchange.batch.to_codes() for exchange in new_exchanges])
            start, stop = len(self._rows), len(self._rows) + len(new_rows)
            if stop > len(self._row_buffer):  # with room to grow, since a search for trees makes thousands of calls
                self._row_buffer = np.concatenate(
                    [self._rows, np.empty((len(new_rows) + start // 4, len(self.schema)))]
                )
            self._row_buffer[start:stop] = new_rows
            self._rows = self._row_buffer[:stop]
            self._materialised_exchange_count += len(new_exchanges)
        return Dataset(self._rows, self.get_answers())

    def query_rows(self, rows: Batch | Codes, phase: Phase) -> Ints:
        """Query as many of `rows` as the budget allows, and return the indices of those answered.

        Their answers are the last ones in `get_answers()`, in the same order.
        """
        batch = rows if isinstance(rows, Batch) else DenseBatch(rows)
        if not batch.is_in_domain(self.schema):
            raise AssertionError(
                "A query row is outside the schema's domain. This is a bug in unlogit; nothing was sent."
            )
        start_index = len(self.transcript.exchanges)
        answered_indices = self._send_batch(batch, phase)
        try:
            self._parse_replies()
        except AmbiguousReplyError:
            if self._answers is not None or not self.remaining_query_count:
                raise
            self._insert_queries(
                domain.sample_uniform(self.schema, _DISAMBIGUATION_ROW_COUNT, np.random.default_rng(0)),
                phase,
                start_index,
            )
        if self._may_be_static and self._detect_static_page() and self.remaining_query_count:
            corners = domain.sample_corners(self.schema, _CORNER_PAIR_COUNT, np.random.default_rng(0))
            opposites = domain.repair_rows(self.schema, self.schema.low + self.schema.high - corners)
            self._insert_queries(np.vstack([corners, opposites]), phase, start_index)
            if self._detect_static_page():
                raise TargetError(describe_static_page(self.transcript.answered[0].replies[0], self.answer_count))
            self._may_be_static = False
        if self.after_query is not None and phase != "check":
            self.after_query()
        return answered_indices

    def probe_row(self, row: Codes, phase: Phase) -> bool:
        """Query one `row` that the target may reject, and return whether it was answered."""
        exchanges, previous_query_count = self.transcript.exchanges, self.query_count
        try:
            return len(self.query_rows(row, phase)) > 0
        except TargetError as error:
            if error.row is None:  # an outage or a denial, not a rejection of this row
                raise
            refusal = Exchange(phase, DenseBatch(row), [str(error).splitlines()[0]], refused=True)
            if (
                self.query_count > previous_query_count
                and exchanges[-1].batch.compute_hashes()[-1] == refusal.batch.compute_hashes()[0]
            ):
                exchanges.pop()  # its unusable answer
            else:
                self._notify_listeners(refusal)
            exchanges.append(refusal)
            return False

    def raise_nan_error(self, rows: Codes) -> None:
        """Raise the deferred error for the first of `rows`, which are among `nan_rows`, if there is one."""
        if len(rows):
            record = DenseBatch(rows[:1]).to_records(self.schema)[0]
            raise TargetError(f"The target answered NaN{_UNUSABLE_ANSWER_ADVICE}", record)

    def finish_run(self) -> None:
        """Add the log's unplayed exchanges to the transcript, so that they are counted, and close the target."""
        self._append_unplayed_exchanges()
        self._target.close()

    def _insert_queries(self, rows: Codes, phase: Phase, start_index: int) -> None:
        """Query the oracle's own `rows`, and keep the caller's exchanges, those from `start_index` on, last."""
        exchanges = self.transcript.exchanges
        caller_exchanges = exchanges[start_index:]
        self._send_batch(DenseBatch(rows), phase)
        exchanges.sort(key=lambda exchange: exchange in caller_exchanges)
        self._parse_replies()

    def _detect_static_page(self) -> bool:
        if self._answers is None:
            return False
        first_reply = self.transcript.answered[0].replies[0]
        self._may_be_static = isinstance(first_reply, str) and self._answers.is_constant
        return self._may_be_static and is_static_page(first_reply, self._answers)

    def _send_batch(self, batch: Batch, phase: Phase) -> Ints:
        fingerprints = batch.compute_hashes()[: self.remaining_query_count].tolist()
        self._queried_fingerprints.update(fingerprints)
        replies = self._replay.pop_replies(fingerprints)
        new_indices = np.array([index for index in range(len(fingerprints)) if index not in replies], dtype=int)
        if len(new_indices):
            self._append_unplayed_exchanges()
            new_indices = new_indices[: max(0, self.remaining_query_count - len(replies))]
        try:
            for part in self._target.query_batch(self.schema, batch.take_rows(new_indices)) if len(new_indices) else ():
                indices = new_indices[part.row_indices]
                values = (Reply(value, part.refused) for value in to_reply_list(part.values))
                replies.update(zip(indices.tolist(), values, strict=True))
                if self._listeners:
                    self._notify_listeners(Exchange(phase, batch.take_rows(indices), part.values, part.refused))
        finally:
            answered_indices = self._record_replies(batch, phase, replies)
        return answered_indices

    def _notify_listeners(self, exchange: Exchange) -> None:
        for listener in self._listeners:
            listener(exchange)

    def _record_replies(self, batch: Batch, phase: Phase, replies: dict[int, Reply]) -> Ints:
        """Append `replies` to the transcript in the order of `batch`, whatever their order of arrival."""
        if self.defers_nan_error and (nan_indices := sorted(i for i, reply in replies.items() if _is_nan(reply))):
            self.nan_rows = np.vstack([self.nan_rows, batch.take_rows(np.array(nan_indices)).to_codes()])
            replies |= dict.fromkeys(nan_indices, Reply(_NAN_REASON, True))
        for refused in (True, False):
            indices = np.array(sorted(index for index, reply in replies.items() if reply.refused == refused), dtype=int)
            if len(indices):
                values = pack_numeric_replies([replies[index].value for index in indices.tolist()])
                self.transcript.exchanges.append(Exchange(phase, batch.take_rows(indices), values, refused))
        return indices

    def _append_unplayed_exchanges(self) -> None:
        for exchange in self._replay.pop_remaining_exchanges():
            self._queried_fingerprints.update(exchange.batch.compute_hashes().tolist())
            self.transcript.exchanges.append(exchange)

    def _parse_replies(self) -> None:
        exchanges = self.transcript.answered
        try:
            self._answers = self._parser.parse_exchanges(exchanges, self._target.classes) if exchanges else None
        except UnusableAnswerError as error:
            exchange, index = self.transcript.locate_answer(error.row_index)
            row = exchange.batch.take_rows(np.array([index])).to_records(self.schema)[0]
            advice = "" if str(error).endswith(".") else _UNUSABLE_ANSWER_ADVICE
            raise TargetError(f"The target {error}{advice}", row) from None


def _is_nan(reply: Reply) -> bool:
    value = reply.value[0] if isinstance(reply.value, list) and len(reply.value) == 1 else reply.value
    return not reply.refused and isinstance(value, float) and math.isnan(value)
