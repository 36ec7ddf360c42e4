"""A side that is queried: on the given rows, on further test rows, and for its recovery."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from unlogit.answers.answers import Answers, UnusableAnswerError
from unlogit.answers.identity import Identity
from unlogit.answers.reply_parser import ReplyParser, pack_numeric_replies
from unlogit.answers.transcript import Exchange, Listener, Transcript
from unlogit.inputs.batch import Batch, concatenate_batches
from unlogit.inputs.schema import Schema
from unlogit.oracle.oracle import Oracle
from unlogit.results.row_differences import AnswerPart
from unlogit.serialization import run_directory
from unlogit.serialization.given_answers import ANSWERS_FILE, RowReplies, append_row_replies, restore_row_replies
from unlogit.serialization.query_log import QueryLog
from unlogit.targets.interface import Target
from unlogit.utils.arrays import Ints, Mask
from unlogit.utils.errors import InputError, TargetError
from unlogit.workflows.comparison.sides import Records, Side
from unlogit.workflows.resume import StoredRun
from unlogit.workflows.spellings import Resolution, resolve_spellings

# Inside a side's run directory: the answers to the given rows and to the test rows.
_ROWS_DIRECTORY = "rows"
_DISCARDED_ANSWERS_FILE = "discarded-answers.jsonl"
# The first batch is a small, evenly spaced sample, so that a target that cannot answer is not sent every row.
_FIRST_BATCH_SIZE = 63


@dataclass(eq=False, kw_only=True)
class LiveSide(Side):
    target: Target
    directory: Path | None = None
    progress: Listener | None = None
    spelling_query_count: int = 0
    _given_replies: list[RowReplies] = field(default_factory=list)
    _oracle: Oracle | None = None
    _test_records: Records | None = None
    # Every query of its recoveries, also of one that failed.
    recovery_transcript: Transcript = field(default_factory=Transcript)

    @property
    def query_count(self) -> int:
        given_count = sum(len(item.row_indices) for item in self._given_replies)
        test_count = 0 if self._oracle is None else self._oracle.query_count
        return self.spelling_query_count + given_count + test_count + len(self.recovery_transcript)

    @property
    def _rows_directory(self) -> Path | None:
        return self.directory and self.directory / _ROWS_DIRECTORY

    def open_log(self, schema: Schema, rows_digest: str, resume: bool) -> None:
        """Refuse a directory that holds another run, and on resuming read its answers to the given rows."""
        if self.directory is None or (directory := self._rows_directory) is None:
            return
        identity = Identity({**self.target.compute_identity(schema).digests, "set of supplied rows": rows_digest})
        if resume:
            run_directory.require_same_run(directory, self.target.has_name, schema, identity)
        elif (directory / ANSWERS_FILE).is_file() and (directory / ANSWERS_FILE).stat().st_size:
            raise InputError(
                f"{self.directory.parent} already holds answers, which are never overwritten. Name another directory, "
                "or continue that comparison with --resume."
            )
        else:
            run_directory.require_unused_directory(self.directory)
        run_directory.open_run(directory, self.target.name, schema, identity.digests, resume)
        self._given_replies = restore_row_replies(directory / ANSWERS_FILE)

    def resolve_spellings(self, schema: Schema, budget: int | None, resume: bool) -> Resolution:
        log_path = self._rows_directory and self._rows_directory / run_directory.PROBES_FILE
        resolution = resolve_spellings(self.target, schema, budget, log_path, resume)
        self.spelling_query_count = len(resolution.probes)
        return resolution

    def query_given_rows(self, schema: Schema, rows: Batch, row_indices: Ints, first_occurrences: Ints) -> None:
        """Query the rows at `row_indices` that the log lacks. A repeated row takes its first occurrence's answer."""
        is_logged = np.zeros(len(rows), dtype=bool)
        for item in self._given_replies:
            is_logged[item.row_indices] = True
        row_indices = row_indices[~is_logged[row_indices]]
        first_batch = slice(None, None, len(row_indices) // (_FIRST_BATCH_SIZE + 1) + 1)
        self._send_given_rows(schema, rows, row_indices[first_batch])
        if len(later_indices := np.delete(row_indices, first_batch)):
            self._parse_given_replies(schema, rows)
        for chunk in rows.iterate_chunks(schema):
            self._send_given_rows(schema, rows, later_indices[chunk[0] : chunk[-1] + 1])
        answers, answered_indices = self._parse_given_replies(schema, rows)
        answer_indices = np.full(len(rows), -2)
        answer_indices[np.concatenate([item.row_indices for item in self._given_replies])] = -1
        answer_indices[answered_indices] = np.arange(len(answers))
        answer_indices = answer_indices[first_occurrences]
        if not (is_queried := answer_indices > -2).all():
            rows, answer_indices = rows.take_rows(np.flatnonzero(is_queried)), answer_indices[is_queried]
        self.records.insert(0, Records(rows, answers, answer_indices))

    def query_test_rows(self, schema: Schema, rows: Batch) -> None:
        """Query those `rows` that have no recorded answer."""
        is_new = np.ones(len(rows), dtype=bool)
        for records in self.records:
            is_new &= records.find_rows(rows) < 0
        if is_new.any():
            self.repeat_rows(schema, rows.take_rows(np.flatnonzero(is_new)))

    def repeat_rows(self, schema: Schema, rows: Batch) -> list[AnswerPart]:
        """Query `rows` whether or not they have a recorded answer, and return the new answers."""
        oracle = self._oracle = self._oracle or self._open_oracle(schema)
        row_indices = oracle.query_rows(rows, "check")
        if not len(row_indices):
            return []
        answers = oracle.get_answers()
        self.records = [records for records in self.records if records is not self._test_records]
        self._test_records = Records.from_answers(gather_answered_rows(oracle.transcript), answers)
        self.records.append(self._test_records)
        return [AnswerPart(row_indices, answers.take_rows(slice(len(answers) - len(row_indices), None)))]

    def close(self) -> None:
        if self._oracle is not None:
            self._oracle.finish_run()
        self.target.close()

    def _open_oracle(self, schema: Schema) -> Oracle:
        listeners, recorded = [self.progress] if self.progress else [], None
        if (directory := self._rows_directory) is not None:
            recorded = StoredRun.prepare_directory(directory, schema, self.target.answer_path).recorded
            listeners.insert(0, QueryLog(directory / run_directory.LOG_FILE, schema).append_exchange)
        return Oracle(self.target, schema, np.iinfo(np.int32).max, tuple(listeners), recorded)  # the caller budgets

    def _send_given_rows(self, schema: Schema, rows: Batch, row_indices: Ints) -> None:
        if not len(row_indices):
            return
        batch = rows.take_rows(row_indices)
        for part in self.target.query_batch(schema, batch):
            item = RowReplies(row_indices[part.row_indices], part.values, part.refused)
            self._given_replies.append(item)
            if self._rows_directory is not None:
                append_row_replies(self._rows_directory / ANSWERS_FILE, item)
            if self.progress is not None:
                self.progress(Exchange("check", batch.take_rows(part.row_indices), part.values, part.refused))

    def _parse_given_replies(self, schema: Schema, rows: Batch) -> tuple[Answers, Ints]:
        """Return the answers, and the indices of their rows. NaN and null are refusals."""
        items = [_drop_null_replies(item) for item in self._given_replies if not item.refused]
        if not (items := [item for item in items if len(item.row_indices)]):
            reason = next((f" The first reason: {item.replies[0]}" for item in self._given_replies if item.refused), "")
            raise TargetError(
                f"{self.name} answered none of the supplied rows. Check that they reach the model.{reason}"
            )
        row_indices = np.concatenate([item.row_indices for item in items])
        try:
            return parse_replies(schema, rows, items, self.target.answer_path, self.target.classes), row_indices
        except UnusableAnswerError as error:
            if self._rows_directory is not None and error.row_index <= _FIRST_BATCH_SIZE:
                unparsed_path = self._rows_directory / ANSWERS_FILE  # so that a resumed run asks them again
                unparsed_path.replace(self._rows_directory / _DISCARDED_ANSWERS_FILE)
            record = rows.take_rows(row_indices[[error.row_index]]).to_records(schema)[0]
            raise TargetError(
                f"The target {str(error).removesuffix('.')}. Fix the target, or leave out that row.", record
            ) from None


def gather_answered_rows(transcript: Transcript) -> Batch:
    return concatenate_batches([exchange.batch for exchange in transcript.answered])


def parse_replies(
    schema: Schema, rows: Batch, items: list[RowReplies], answer_path: str | None, classes: Any
) -> Answers:
    if answer_path is None and all(isinstance(item.replies, np.ndarray) for item in items):
        # Numbers are parsed without their rows, which need not be copied.
        exchanges = [Exchange("check", rows, item.replies) for item in items]
    else:
        exchanges = [Exchange("check", rows.take_rows(item.row_indices), item.replies) for item in items]
    return ReplyParser(schema, answer_path).parse_exchanges(exchanges, classes)


def _drop_null_replies(item: RowReplies) -> RowReplies:
    replies = item.replies
    if isinstance(replies, np.ndarray):
        is_valid: Mask = np.isfinite(replies.reshape(len(replies), -1)).all(axis=1)
        return item._replace(row_indices=item.row_indices[is_valid], replies=replies[is_valid])
    is_valid = np.array([reply is not None and reply == reply for reply in replies], dtype=bool)
    valid_replies = [reply for reply, keeps in zip(replies, is_valid.tolist(), strict=True) if keeps]
    return item._replace(row_indices=item.row_indices[is_valid], replies=pack_numeric_replies(valid_replies))
