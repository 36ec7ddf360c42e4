"""The request body of a nested log: which columns it holds, and the rows of a batched request."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from unlogit.inputs.spelling import normalise_name_spelling
from unlogit.tables.formats.records import build_column
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.json_cells import has_json_arrays, is_json_column, parse_container
from unlogit.tables.sheet import Sheet, is_text, trim_cells

# The keys under which servers log a request, and those under which a request holds its body.
_REQUEST_KEY = re.compile(r"(http)?req(uest)?(body|json|payload|data)?|body|payload")
_BODY_KEYS = ("body", "json", "payload")
# The keys under which a body holds its rows.
_ROW_KEYS = ("dataframerecords", "data", "instances", "inputs", "records", "rows")


def list_body_columns(sheet: Sheet, reserved_names: Sequence[str | None]) -> list[str]:
    """Return the columns inside the request body, or all if there is none. `reserved_names` are never returned."""
    names = [name for name in sheet.columns if name not in reserved_names]
    keys = {name: [normalise_name_spelling(key) for key in sheet.get_path(name)] for name in names}
    for name in names:
        if not is_json_column(sheet.columns[name]):
            keys[name].pop()  # only a container can be the body
    names = [name for name in names if keys[name] and _REQUEST_KEY.fullmatch(keys[name][0])] or names
    return [name for name in names if any(key in _BODY_KEYS for key in keys[name][1:2])] or names


def expand_batches(sheet: Sheet, answer_name: str, body_names: Sequence[str], limit: SizeLimit) -> Sheet:
    """Give each row of a batched request its own row of the sheet. Requests for one row may be among the batches."""
    array_names = [name for name in body_names if has_json_arrays(sheet.columns[name])]
    if not array_names or not is_text(sheet.columns[answer_name]):
        return sheet
    replies = [_parse_reply(text) for text in sheet.columns[answer_name].to_pylist()]
    answer_lists = [_unwrap_answers(reply) for reply in replies]
    keys = [sheet.get_path(name)[-1] for name in array_names]
    requests = [
        {key: value for key, text in zip(keys, texts, strict=True) if (value := parse_container(text))}
        for texts in zip(*(sheet.columns[name].to_pylist() for name in array_names), strict=True)
    ]
    # One array of numbers is one row, even if it is as long as the array of class probabilities.
    may_be_columnar = len(array_names) > 1 or len({len(answers) for answers in answer_lists if answers}) > 1
    batches = [_split_request(fields, may_be_columnar) for fields in requests]
    is_aligned = [
        len(rows) == len(answers) for rows, answers in zip(batches, answer_lists, strict=True) if rows and answers
    ]
    if 2 * sum(is_aligned) <= len(is_aligned):
        return sheet
    pairs_by_line = [
        (list(zip(rows, answers, strict=True)) if len(rows) == len(answers) else [])
        if rows
        else [(next(iter(fields.values()), {}), reply)]
        for fields, rows, answers, reply in zip(requests, batches, answer_lists, replies, strict=True)
    ]
    row_counts = np.array([len(pairs) for pairs in pairs_by_line])
    limit.check_shape(sheet.source, int(row_counts.sum()), len(sheet.columns))
    sheet = sheet.drop_rows(row_counts == 0, "do not have one answer for each row of their batch")
    # Repeating a cell that holds a whole batch would take memory quadratic in the batch size.
    columns = {
        name: pa.nulls(len(sheet)) if name == answer_name or has_json_arrays(cells) else cells
        for name, cells in sheet.columns.items()
    }
    untrimmed_columns = {
        name: cells for name, cells in sheet.untrimmed_columns.items() if name in columns and is_text(columns[name])
    }
    sheet = replace(sheet, columns=columns, untrimmed_columns=untrimmed_columns)
    sheet = sheet.take_rows(np.repeat(np.arange(len(sheet)), row_counts[row_counts > 0]))
    rows, answers = map(list, zip(*chain.from_iterable(pairs_by_line), strict=True))
    # The fields of a request for one row are already columns, which are merged with the batches' fields.
    row_keys = set(chain.from_iterable(row for row in rows if isinstance(row, dict)))
    merged_names = [name for name in body_names if name not in array_names and name in row_keys and name in sheet.paths]
    for name in merged_names:
        for row, value in zip(rows, sheet.columns[name].to_pylist(), strict=True):
            if isinstance(row, dict):
                row.setdefault(name, value)
    columns = {name: cells for name, cells in sheet.columns.items() if name not in {*array_names[1:], *merged_names}}
    columns[array_names[0]], columns[answer_name] = build_column(rows), trim_cells(build_column(answers))
    untrimmed_columns = {name: cells for name, cells in sheet.untrimmed_columns.items() if name in columns}
    return replace(sheet, columns=columns, untrimmed_columns=untrimmed_columns)


def _parse_reply(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text


def _unwrap_answers(reply: Any) -> list[Any]:
    """Return a reply that is an array, or the only array in it, such as "predictions"."""
    arrays = [value for value in (reply.values() if isinstance(reply, dict) else [reply]) if isinstance(value, list)]
    return arrays[0] if len(arrays) == 1 else []


def _split_request(fields: dict[str, Any], may_be_columnar: bool) -> list[Any]:
    """Return the rows that a request's `fields` hold, or [] if they are not a batch."""
    arrays = {key: value for key, value in fields.items() if isinstance(value, list)}
    tables = {key: rows for key, rows in arrays.items() if all(isinstance(row, dict | list) for row in rows)}
    if not tables:
        is_columnar = may_be_columnar and len(set(map(len, arrays.values()))) == 1
        return (
            [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)] if is_columnar else []
        )
    rows, names = (
        tables[min(tables, key=lambda key: normalise_name_spelling(key) not in _ROW_KEYS)],
        arrays.get("columns"),
    )
    if names and all(isinstance(row, list) and len(row) == len(names) for row in rows):  # pandas' "split" orientation
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    return rows
