"""User-edited tables with a fixed header: schemas and coefficient tables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from unlogit.inputs.input import Label
from unlogit.inputs.spelling import BOOLEANS, match_names, normalise_spelling
from unlogit.tables.formats import read_sheet
from unlogit.tables.formats.formula_escaping import unescape_formula
from unlogit.tables.sheet import Sheet
from unlogit.utils.disk import FilePath
from unlogit.utils.errors import InputError, shorten_repr


def read_fixed_header_sheet(path: FilePath, headings: Mapping[str, Sequence[str]], required: Sequence[str]) -> Sheet:
    """Read a sheet of strings whose columns are exactly the keys of `headings`. Each value lists that key's aliases."""
    sheet = read_sheet(path, as_text=True)
    columns = {}
    for heading, aliases in headings.items():
        matches = list(match_names([heading, *aliases], sheet.columns).values())
        if not matches and heading in required:
            raise InputError(
                f"{path} has no column {heading!r}; it has {shorten_repr(list(sheet.columns))}. "
                f"Use the column names {', '.join(headings)}."
            )
        columns[heading] = (sheet.columns[matches[0]] if matches else pa.nulls(len(sheet))).cast(pa.string())
    return replace(sheet, columns=columns)


def get_cell_texts(sheet: Sheet, heading: str) -> list[str]:
    """Return a column's cells, with "" for an empty cell."""
    cells = [text or "" for text in sheet.columns[heading].to_pylist()]
    return cells if sheet.is_typed else list(map(unescape_formula, cells))


def format_labels(labels: Sequence[Label]) -> str:
    """Join `labels` with " | " if `parse_labels` inverts that, else format them as a JSON array."""
    text = " | ".join(map(str, labels))
    is_lossless = repr(parse_labels(text)) == repr(list(labels)) and text.isprintable()
    return text if is_lossless else json.dumps(list(labels), ensure_ascii=False)


def parse_labels(text: str) -> list[Any]:
    if isinstance(json_value := _try_parse_json(text), list):
        return json_value
    separator = next((mark for mark in "|;" if mark in text), ",")
    parts = [part.strip() for part in text.split(separator) if part.strip()]
    values = [BOOLEANS.get(normalise_spelling(part), _try_parse_json(part)) for part in parts]
    return values if all(isinstance(value, int | float) for value in values) else parts


def _try_parse_json(text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return None
