"""Incremental parsing of a target's raw replies into `Answers`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unlogit.answers.answers import Answers, UnusableAnswerError, build_answer_arrays
from unlogit.answers.explanations.answer_filter import ExplanationFilter
from unlogit.answers.explanations.kinds import ExplanationOption
from unlogit.answers.explanations.scanner import ReplyScanner
from unlogit.answers.field_selection import AmbiguousReplyError, choose_reader
from unlogit.answers.fields import Field, UnreadableReplyError
from unlogit.answers.reader import AnswerReader
from unlogit.answers.transcript import Exchange
from unlogit.inputs.frames import convert_arrow_table, is_arrow_table, is_frame, is_sparse
from unlogit.inputs.input import Label
from unlogit.inputs.schema import Schema
from unlogit.utils.errors import shorten_repr

# The answer's field is selected again until this many replies have been seen.
_SELECTION_REPLY_COUNT = 64
# Deeper values are replaced by None. This exceeds MAX_NESTING, so `find_fields` still rejects such a reply.
_MAX_CONVERSION_DEPTH = 128


def convert_to_replies(output: Any) -> Any:
    """Convert a function's `output` for a batch to a numeric array or a list of JSON-like values."""
    if is_sparse(output):
        output = output.toarray()
    elif is_arrow_table(output):
        output = convert_arrow_table(output)
    elif hasattr(output, "to_pylist"):  # an Arrow array
        output = output.to_pylist()
    if is_frame(output):
        if any(isinstance(name, str) for name in output.columns):
            return [_to_plain_value(record) for record in output.to_dict("records")]
    elif isinstance(output, list | tuple):
        return pack_numeric_replies([_to_plain_value(reply) for reply in output])
    array = np.array(output)
    if array.dtype.kind in "fiu" or array.ndim == 0:
        return array
    return pack_numeric_replies([_to_plain_value(reply) for reply in array.tolist()])


def pack_numeric_replies(replies: list[Any]) -> Any:
    """Return plain numbers, or equal-length lists of them, as an array, and any other `replies` unchanged."""
    if all(type(reply) is list and len(reply) == len(replies[0]) for reply in replies):
        cells = [cell for reply in replies for cell in reply]
    else:
        cells = replies
    array = np.array(replies) if all(type(cell) in (int, float) for cell in cells) else None
    return array if array is not None and array.dtype.kind in "fi" else replies


def _to_plain_value(value: Any, depth: int = 0) -> Any:
    if depth > _MAX_CONVERSION_DEPTH:
        return None
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif hasattr(value, "model_dump"):
        value = value.model_dump()
    if hasattr(value, "items"):
        return {_to_plain_value(key): _to_plain_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_plain_value(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value).__name__ == "NAType":  # avoids importing pandas
        return None
    return float(value) if hasattr(value, "__float__") else str(value)


class ReplyParser:
    """Parses a growing list of exchanges. Each reply is parsed once, unless the selected reader changes."""

    def __init__(self, schema: Schema, path: str | None = None, explanation: ExplanationOption | None = None) -> None:
        self._schema, self._path = schema, path
        self._explanation_filter = ExplanationFilter(ReplyScanner(schema, explanation or ExplanationOption()))
        self._reader: AnswerReader | None = None
        self._selection_reply_count = 0
        self._parsed_answers: dict[Exchange, list[Any]] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        return () if self._reader is None else self._reader.notes

    def parse_exchanges(self, exchanges: Sequence[Exchange], classes: Sequence[Label] = ()) -> Answers:
        """Return the answers. The `row_index` of an UnusableAnswerError counts the rows of all `exchanges`."""
        if self._path is None and all(isinstance(item.replies, np.ndarray) for item in exchanges):
            return build_answer_arrays(_concatenate_arrays([item.replies for item in exchanges]), classes)
        try:
            return self._parse_with_reader(self._update_reader(exchanges), exchanges, classes)
        except UnusableAnswerError as error:
            # A late reply can show that the earlier ones were parsed wrongly, so select the reader again with it.
            replies = _flatten_replies(exchanges)
            failed_replies = replies[error.row_index : error.row_index + 1]
            if not self._reselect_reader([*replies, *failed_replies]) or self._reader is None:
                raise
            return self._parse_with_reader(self._reader, exchanges, classes)

    def _reselect_reader(self, replies: list[Any], field: Field | None = None) -> bool:
        """Select a reader for `replies`, and return whether it changed. If `field` is given, the reader must use it."""
        try:
            reader = self._choose_reader(replies, ())
        except UnreadableReplyError, AmbiguousReplyError:
            return False
        if reader == self._reader or field not in (None, reader.field):
            return False
        self._reader, self._parsed_answers = reader, {}
        return True

    def _choose_reader(self, replies: list[Any], records: Sequence[Any]) -> AnswerReader:
        if self._path is None:
            self._explanation_filter.add_replies(replies[:_SELECTION_REPLY_COUNT])
        return choose_reader(
            replies, records, self._path, None if self._explanation_filter.is_empty else self._explanation_filter
        )

    def _parse_with_reader(
        self, reader: AnswerReader, exchanges: Sequence[Exchange], classes: Sequence[Label]
    ) -> Answers:
        parsed_answers = list[Any]()
        for exchange in exchanges:
            if exchange not in self._parsed_answers:
                self._parsed_answers[exchange] = _parse_replies(reader, exchange.list_replies(), len(parsed_answers))
            parsed_answers += self._parsed_answers[exchange]
        answers = build_answer_arrays(parsed_answers, reader.classes or classes)
        return replace(answers, layout=replace(answers.layout, percent=reader.is_percent, keys=reader.keys))

    def _update_reader(self, exchanges: Sequence[Exchange]) -> AnswerReader:
        reply_count = min(sum(map(len, exchanges)), _SELECTION_REPLY_COUNT)
        if self._reader is None or reply_count > self._selection_reply_count:
            replies, records = list[Any](), list[Any]()
            for exchange in exchanges:
                row_indices = np.arange(min(len(exchange), reply_count - len(replies)))
                replies += exchange.list_replies()[: len(row_indices)]
                records += (
                    exchange.batch.take_rows(row_indices).to_records(self._schema) if len(self._schema) < 1000 else []
                )
            try:
                reader = self._choose_reader(replies, records)
            except UnreadableReplyError as error:
                if self._reader is None:
                    raise UnusableAnswerError(0, str(error)) from None
                reader = self._reader  # parsing with it reports the invalid reply
            if reader != self._reader:
                self._parsed_answers.clear()
            self._reader, self._selection_reply_count = reader, reply_count
        elif self._reader.may_be_confidence:
            self._reselect_reader(_flatten_replies(exchanges), self._reader.field)
        return self._reader


def _flatten_replies(exchanges: Sequence[Exchange]) -> list[Any]:
    return [reply for exchange in exchanges for reply in exchange.list_replies()]


def _parse_replies(reader: AnswerReader, replies: list[Any], offset: int) -> list[Any]:
    parsed_answers = []
    for row_index, reply in enumerate(replies, offset):
        try:
            parsed_answers.append(reader.read_answer(reply))
        except UnreadableReplyError as error:
            raise UnusableAnswerError(row_index, str(error)) from None
    return parsed_answers


def _concatenate_arrays(arrays: list[Any]) -> Any:
    row_index = 0
    for array in arrays:
        if array.shape[1:] != arrays[0].shape[1:]:
            raise UnusableAnswerError(
                row_index,
                f"answered {shorten_repr(array[0].tolist())}, a different shape from its first answer "
                f"{shorten_repr(arrays[0][0].tolist())}",
            )
        row_index += len(array)
    return np.concatenate(arrays)
