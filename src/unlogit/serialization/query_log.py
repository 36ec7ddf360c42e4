"""`queries.jsonl`: one line per query, appended as answers arrive. docs/runs.md describes the format."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from unlogit.answers.reply_parser import pack_numeric_replies
from unlogit.answers.transcript import Exchange, Phase, Probe, Transcript
from unlogit.inputs.batch import Batch, DeltaBatch, DenseBatch, TextBatch
from unlogit.inputs.schema import Schema
from unlogit.serialization.documents import decode_value, encode_value
from unlogit.utils.arrays import Floats
from unlogit.utils.disk import write_atomically
from unlogit.utils.encoding import open_text
from unlogit.utils.errors import InputError

# Up to this many inputs, each line stores its full row and is self-contained.
_MAX_FULL_ROW_INPUT_COUNT = 50
RESUME_ADVICE = "Free disk space or correct the permissions, then continue with --resume."


class _LoggedQuery(NamedTuple):
    phase: Phase
    is_refused: bool
    # The base row, if `row` holds only the changes to it.
    base: Floats | None
    # A text, a vector of codes, or the changed codes keyed by input index.
    row: Any
    reply: Any


class QueryLog:
    def __init__(self, path: Path, schema: Schema) -> None:
        self._path, self._schema = path, schema
        self._base: Floats | None = None

    def append_exchange(self, exchange: Exchange) -> None:
        append_lines(self._path, self.format_lines(exchange))

    def format_lines(self, exchange: Exchange) -> Iterator[str]:
        for row, reply in zip(self._encode_rows(exchange.batch), exchange.list_replies(), strict=True):
            yield format_line({"phase": exchange.phase, **row}, reply, exchange.refused)

    def _encode_rows(self, batch: Batch) -> Iterator[dict[str, Any]]:
        schema = self._schema
        if not isinstance(batch, DeltaBatch) or len(schema) <= _MAX_FULL_ROW_INPUT_COUNT:
            for chunk in batch.iterate_chunks(schema):
                yield from ({"row": record} for record in batch.take_rows(chunk).to_records(schema))
            return
        offsets, input_indices, values = batch.changes.indptr, batch.changes.indices, batch.changes.data
        for start, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
            line = {"changes": self._build_record(input_indices[start:end], values[start:end])}
            if self._base is not batch.base:
                self._base, nonzero_indices = batch.base, np.flatnonzero(batch.base)
                line = {"base": self._build_record(nonzero_indices, batch.base[nonzero_indices]), **line}
            yield line

    def _build_record(self, input_indices: Any, codes: Floats) -> dict[str, Any]:
        input_specs = [self._schema.inputs[index] for index in input_indices.tolist()]
        return {
            input_spec.name: input_spec.decode_value(code)
            for input_spec, code in zip(input_specs, codes.tolist(), strict=True)
        }


def format_line(fields: dict[str, Any], reply: Any, is_refused: bool) -> str:
    return json.dumps({**fields, "refused" if is_refused else "answer": encode_value(reply)}) + "\n"


def append_lines(path: Path, lines: Iterable[str]) -> None:
    try:
        with path.open("a", encoding="utf-8", newline="\n") as file:
            file.writelines(lines)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. {RESUME_ADVICE}") from error


def replace_lines(path: Path, lines: Iterable[str]) -> None:
    write_atomically(path, "".join(lines).encode(), overwrite=True, advice=RESUME_ADVICE)


def read_entries[Entry](path: Path, parse: Callable[[dict[str, Any]], Entry]) -> list[Entry]:
    """Parse each complete line of a log. Return [] if `path` does not exist."""
    entries = []
    with open_text(path) if path.exists() else nullcontext(()) as lines:
        for line_number, line in enumerate(lines, 1):
            try:
                if line.strip() and not _is_truncated(line):
                    entries.append(parse(json.loads(line)))
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                raise InputError(
                    f"Line {line_number} of {path} is corrupt ({error!r}). Restore the file, or delete that line."
                ) from None
    return entries


def read_probes(path: Path) -> list[Probe]:
    return read_entries(path, lambda entry: Probe(dict(entry["row"]), _get_reply(entry), "refused" in entry))


def format_probe(probe: Probe) -> str:
    return format_line({"phase": "identify", "row": probe.record}, probe.reply, probe.refused)


def read_transcript(path: Path, schema: Schema) -> Transcript:
    """Read every complete line of the log. An answer of NaN counts as a refusal."""
    base = np.zeros(len(schema))

    def parse_entry(entry: dict[str, Any]) -> _LoggedQuery:
        nonlocal base
        if "base" in entry:
            base = _build_full_row(schema, entry["base"])
        return _parse_query(schema, entry, base)

    queries = read_entries(path, parse_entry)
    exchanges = []
    for (phase, is_refused, _), group in groupby(
        queries, lambda query: (query.phase, query.is_refused, id(query.base))
    ):
        _, _, bases, rows, replies = zip(*group, strict=True)
        batch = _build_full_batch(schema, rows) if bases[0] is None else _build_changes_batch(bases[0], rows)
        exchanges.append(
            Exchange(phase, batch, list(replies) if is_refused else pack_numeric_replies(list(replies)), is_refused)
        )
    return Transcript(exchanges)


def _get_reply(entry: dict[str, Any]) -> Any:
    return decode_value(entry["refused"] if "refused" in entry else entry["answer"])


def _is_truncated(line: str) -> bool:
    """Return whether a killed process cut `line` short. Valid JSON without a newline, as editors leave, is complete."""
    if line.endswith("\n"):
        return False
    try:
        json.loads(line)
    except ValueError, RecursionError:
        return True
    return False


def _parse_query(schema: Schema, entry: dict[str, Any], base: Floats) -> _LoggedQuery:
    if entry["phase"] not in get_args(Phase.__value__):
        raise ValueError(f"unknown phase {entry['phase']!r}")
    reply = _get_reply(entry)
    is_refused = "refused" in entry or not all(map(_is_valid_answer, reply if isinstance(reply, list) else [reply]))
    if schema.container == "text":
        if not isinstance(entry["row"], str):
            raise TypeError(f"row must be a string, got {type(entry['row']).__name__}")
        return _LoggedQuery(entry["phase"], is_refused, None, entry["row"], reply)
    if "changes" in entry:
        return _LoggedQuery(entry["phase"], is_refused, base, _encode_record(schema, entry["changes"]), reply)
    return _LoggedQuery(entry["phase"], is_refused, None, _build_full_row(schema, entry["row"]), reply)


def _is_valid_answer(value: Any) -> bool:
    return value is not None and (not isinstance(value, float) or math.isfinite(value))


def _encode_record(schema: Schema, record: dict[str, Any]) -> dict[int, float]:
    codes = {}
    for name, value in record.items():
        levels = schema[name].levels
        codes[schema.input_indices[name]] = np.nan if value is None else float(levels.index(value) if levels else value)
    return codes


def _build_full_row(schema: Schema, record: dict[str, Any]) -> Floats:
    row, codes = np.zeros(len(schema)), _encode_record(schema, record)
    row[list(codes)] = list(codes.values())
    return row


def _build_full_batch(schema: Schema, rows: tuple[Any, ...]) -> Batch:
    return TextBatch(schema, rows) if schema.container == "text" else DenseBatch(np.array(rows))


def _build_changes_batch(base: Floats, rows: tuple[dict[int, float], ...]) -> DeltaBatch:
    input_indices = np.array([index for row in rows for index in row], dtype=int)
    values = np.array([value for row in rows for value in row.values()], dtype=float)
    return DeltaBatch.from_entries(base, input_indices, values, [len(row) for row in rows])
