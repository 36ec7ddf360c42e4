"""A schema document as a table: one input per row, with the constraints in a separate column."""

import json
from itertools import zip_longest
from typing import Any

from unlogit.inputs.spelling import match_label, normalise_spelling
from unlogit.tables.fixed_header import format_labels, get_cell_texts, parse_labels, read_fixed_header_sheet
from unlogit.tables.formats import write_table
from unlogit.tables.sheet import Sheet
from unlogit.tables.type_inference import read_numbers
from unlogit.utils.disk import FilePath

_HEADING_ALIASES = {
    "name": ("input", "feature", "variable"),
    "kind": ("type",),
    "low": ("min", "minimum"),
    "high": ("max", "maximum"),
    "levels": ("categories", "values"),
    "missing": ("nullable",),
    "unit": ("units",),
    "dtype": (),
    "constraints": ("constraint",),
    "count": (),
    "container": (),
    "step": (),
    "special": (),
    "spellings": (),
}
# These columns are written only if an input uses them.
_OPTIONAL_HEADINGS = ("count", "container", "step", "special", "spellings")
_KIND_ALIASES = {
    **dict.fromkeys(("float", "real", "number", "numeric"), "continuous"),
    **dict.fromkeys(("int", "whole"), "integer"),
    **dict.fromkeys(("bool", "binary"), "boolean"),
    **dict.fromkeys(("category", "string", "text"), "categorical"),
}


def write_schema_table(document: dict[str, Any], path: FilePath, overwrite: bool) -> None:
    rows = [
        {**(entry or {}), "constraints": constraint}
        for entry, constraint in zip_longest(document["inputs"], document["constraints"])
    ]
    for row in rows:
        row["levels"] = format_labels(row["levels"]) if row.get("levels") else None
        if "special" in row:
            row["special"] = format_labels(row["special"])
        if "spellings" in row:
            row["spellings"] = json.dumps(row["spellings"], ensure_ascii=False)
    if document["container"] != "frame":
        rows[0]["container"] = document["container"]
    header = [key for key in _HEADING_ALIASES if key not in _OPTIONAL_HEADINGS or any(key in row for row in rows)]
    write_table(path, header, [[row.get(key) for key in header] for row in rows], overwrite)


def read_schema_table(path: FilePath) -> dict[str, Any]:
    sheet = read_fixed_header_sheet(path, _HEADING_ALIASES, required=["name"])
    cells: dict[str, list[Any]] = {
        key: [text or None for text in get_cell_texts(sheet, key)] for key in _HEADING_ALIASES
    }
    constraints, containers = (list(filter(None, cells.pop(key))) for key in ("constraints", "container"))
    cells |= {key: read_numbers(sheet, key).to_pylist() for key in ("low", "high", "count", "step")}
    rows = [
        {key: cell for key, cell in zip(cells, row, strict=True) if cell is not None}
        for row in zip(*cells.values(), strict=True)
    ]
    return {
        "container": normalise_spelling(containers[0]) if containers else "frame",
        "inputs": [_parse_entry(sheet, row_index, row) for row_index, row in enumerate(rows) if row],
        "constraints": constraints,
    }


def _parse_entry(sheet: Sheet, row_index: int, row: dict[str, Any]) -> dict[str, Any]:
    if "name" not in row:
        raise sheet.build_cell_error("name", row_index, ". Name the input, or remove the row.")
    for key in row.keys() & {"kind", "dtype"}:
        row[key] = normalise_spelling(row[key])
    if row.get("kind") in _KIND_ALIASES:
        row["kind"] = _KIND_ALIASES[row["kind"]]
    for key in row.keys() & {"levels", "special"}:
        row[key] = parse_labels(row[key])
    if "spellings" in row:
        try:
            row["spellings"] = json.loads(row["spellings"])
        except ValueError, RecursionError:
            raise sheet.build_cell_error(
                "spellings", row_index, ". Write a JSON object, or leave the cell empty."
            ) from None
    if "missing" in row:
        row["missing"] = match_label(row["missing"], (False, True))
        if row["missing"] is None:
            raise sheet.build_cell_error("missing", row_index, ". Write true or false.")
    return row
