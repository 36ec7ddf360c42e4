"""Cells that contain JSON, such as a log's requests and replies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow.compute as pc
from pydantic_core import from_json

from unlogit.inputs.spelling import normalise_name_spelling
from unlogit.tables.formats.records import build_columns
from unlogit.tables.sheet import Column, Sheet, is_text, trim_cells
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_NESTING

# A column is classified by this many of its first non-null cells.
_SAMPLE_CELL_COUNT = 5


def is_json_column(column: Column) -> bool:
    """Return whether at least half of the first cells are JSON objects or arrays. "[18, 25)" is neither."""
    texts = column.drop_null()[:_SAMPLE_CELL_COUNT].to_pylist() if is_text(column) else []
    return 0 < len(texts) <= 2 * sum(parse_container(text) is not None for text in texts)


def has_json_arrays(column: Column) -> bool:
    return is_json_column(column) and bool(pc.any(pc.starts_with(column, "[")).as_py())


def parse_container(text: str | None) -> dict[str, Any] | list[Any] | None:
    """Return the JSON object or array in `text`, or None if it holds neither."""
    try:
        return from_json(text) if text and text[0] in "{[" else None
    except ValueError:
        return None


def decode_json_cells(sheet: Sheet, name: str) -> list[Any]:
    values: list[Any] = []
    try:
        for text in sheet.columns[name].to_pylist():
            values.append(None if text is None else from_json(text))
    except ValueError as error:
        raise sheet.build_cell_error(name, len(values), f", which is not JSON ({error}). Correct that cell.") from error
    return values


def flatten_json_columns(
    sheet: Sheet, excluded_names: Sequence[str], keep_arrays: bool = False, is_strict: bool = True
) -> Sheet:
    """Replace each JSON column that `excluded_names` does not name with one column per key.

    A new column is named "key", or "column.key" if the key is a duplicate or an array index. Unless `is_strict`, a cell
    that is not JSON gives nulls.
    """
    excluded_keys = set(map(normalise_name_spelling, excluded_names))
    for _ in range(MAX_NESTING):
        json_names = [
            name
            for name, cells in sheet.columns.items()
            if is_json_column(cells)
            and excluded_keys.isdisjoint(sheet.list_aliases(name))
            and not (keep_arrays and has_json_arrays(cells))
        ]
        if not json_names:
            return sheet
        columns: dict[str, Column] = {}
        untrimmed_columns = {name: cells for name, cells in sheet.untrimmed_columns.items() if name not in json_names}
        paths = dict(sheet.paths)
        for name, cells in sheet.columns.items():
            if name not in json_names:
                columns[name] = cells
                continue
            values = decode_json_cells(sheet, name) if is_strict else map(parse_container, cells.to_pylist())
            for key, key_column in build_columns([_convert_to_object(value) for value in values]).items():
                is_qualified = key in columns or key in sheet.columns or key.isdigit()
                column_name = f"{name}.{key}" if is_qualified else key
                columns[column_name], untrimmed_columns[column_name] = trim_cells(key_column), key_column
                paths[column_name] = (*sheet.get_path(name), key)
        sheet = replace(sheet, columns=columns, untrimmed_columns=untrimmed_columns, paths=paths)
    raise InputError(
        f"{sheet.source} has columns {shorten_repr(json_names)} nested deeper than {MAX_NESTING} levels. Flatten them."
    )


def _convert_to_object(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else {}
