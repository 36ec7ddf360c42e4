"""JSON Lines, or a JSON list of records. A cell that holds a list or an object stays JSON text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json, to_json

from unlogit.inputs.input import Label
from unlogit.tables.formats.malformed_lines import MalformedLines
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.sheet import Column, Sheet, build_sheet
from unlogit.utils.encoding import get_encoding_notes, open_text
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.keys import mask_keys

# The maximum number of rows held as Python objects at once.
_CHUNK_ROW_COUNT = 2_000
# The number of lines that distinguish JSON Lines from one document.
_HEAD_LINE_COUNT = 20


def read_file(source: str, as_text: bool, limit: SizeLimit) -> Sheet:
    chunks_by_name: dict[str, list[Column]] = {}
    line_numbers: list[int] = []
    malformed_lines = MalformedLines(limit.max_malformed_fraction)
    with open_text(source) as stream:
        records = _read_records(stream, source, malformed_lines)
        while chunk := dict(islice(records, _CHUNK_ROW_COUNT)):
            limit.check_shape(source, len(line_numbers) + len(chunk), len(set(chunks_by_name).union(*chunk.values())))
            chunk_columns = build_columns(list(chunk.values()))
            for name in chunks_by_name | chunk_columns:
                chunks_by_name.setdefault(name, [pa.nulls(len(line_numbers))]).append(
                    chunk_columns.get(name, pa.nulls(len(chunk)))
                )
            line_numbers += chunk
        notes = get_encoding_notes(source, stream) + malformed_lines.build_notes(len(line_numbers))
    columns = [_concatenate_chunks(chunks_by_name[name]) for name in chunks_by_name]
    return replace(
        build_sheet(source, list(chunks_by_name), columns, np.array(line_numbers)), is_typed=True, notes=notes
    )


def encode_table(header: Sequence[str], rows: Sequence[Sequence[Label | None]], suffix: str) -> bytes:
    finite_rows = [[str(cell) if cell in (np.inf, -np.inf) else cell for cell in row] for row in rows]
    lines = [json.dumps(dict(zip(header, row, strict=True))) for row in finite_rows]
    return ("[\n" + ",\n".join(lines) + "\n]\n" if suffix == ".json" else "\n".join(lines) + "\n").encode()


def build_columns(records: Sequence[dict[str, Any]]) -> dict[str, Column]:
    names = dict.fromkeys(chain.from_iterable(records))
    return {name: build_column([record.get(name) for record in records]) for name in names}


def build_column(values: list[Any]) -> Column:
    """Build a typed column from values of one scalar type, and a column of strings or JSON from any others."""
    value_types = set(map(type, values)) - {type(None)}
    if value_types in ({float}, {bool}, {str}, set()):
        return pa.array(values)
    if value_types <= {int, float} and all(value is None or abs(value) < 2**53 for value in values):
        return pa.array(values)
    return pa.array([value if value is None or isinstance(value, str) else _encode_json(value) for value in values])


def _encode_json(value: Any) -> str:
    return to_json(value, bytes_mode="hex", fallback=str).decode()


def _read_records(
    texts: Iterable[str], source: str, malformed_lines: MalformedLines
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each record with its line number, or with its row number if the file is one JSON document."""
    lines = ((number, text) for number, text in enumerate(texts, 1) if text.strip())
    head = list(islice(lines, _HEAD_LINE_COUNT))
    if _is_document([text.strip() for _, text in head]):
        location = f"{source}, line {head[0][0]}" if len(head) == 1 else source
        document = _parse_json("".join(text for _, text in chain(head, lines)), location)
        for number, value in enumerate(_list_rows(document), 1):
            yield number, _require_object(value, f"{source}, row {number}")
    else:
        for number, text in chain(head, lines):
            location = f"{source}, line {number}"
            try:
                yield number, _require_object(_parse_json(text, location), location)
            except InputError as error:
                malformed_lines.add_line(number, error)


def _is_document(lines: list[str]) -> bool:
    """Return whether the first `lines` of a file start one document. A log may start with a banner in brackets."""
    if len(lines) < 2:
        return len(lines) == 1
    has_object_lines = sum(line[0] + line[-1] == "{}" for line in lines[1:]) > max(1, len(lines) / 2)
    return not has_object_lines and (lines[0].startswith("[") or lines[0].endswith(("{", "[", ",", ":")))


def _list_rows(document: Any) -> list[Any]:
    """Return the rows of a document in any orientation that pandas' `to_json` or `to_dict` writes."""
    if not isinstance(document, dict) or not document:
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    match document:
        case {"schema": {"fields": list()}, "data": list(rows)}:
            return rows
        case {"columns": list(names), "data": list(rows)} if all(_has_length(row, len(names)) for row in rows):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case _ if isinstance(values[0], list) and all(_has_length(value, len(values[0])) for value in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        case _ if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            if all(map(str.isdigit, document)) and not all(map(str.isdigit, values[0])):
                return values  # orient="index"
            return [{name: column[index] for name, column in document.items()} for index in values[0]]
        case _:
            return [document]


def _has_length(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length


def _parse_json(text: str, location: str) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        raise InputError(
            f"{location}: {shorten_repr(mask_keys(text.strip()[:200]), 60)} is not JSON ({error}). "
            "Give one JSON object per line."
        ) from error


def _require_object(value: Any, location: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(
            f"{location}: {shorten_repr(value, 60)} is not a JSON object. Give each row as an object keyed by column "
            "name."
        )
    return value


def _concatenate_chunks(chunks: list[Column]) -> Column:
    types = {chunk.type for chunk in chunks} - {pa.null()}
    if len(types) == 1:
        common_type = types.pop()
    elif types == {pa.int64(), pa.float64()}:
        common_type = pa.float64()
    else:
        common_type = pa.string()
    return pa.chunked_array([chunk.cast(common_type) for chunk in chunks], common_type)
