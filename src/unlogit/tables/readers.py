"""Reading users' tables as DataFrames, and selecting their input columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from unlogit.inputs.schema import Schema, Spellings
from unlogit.tables import column_roles
from unlogit.tables.formats import read_sheet
from unlogit.tables.json_cells import flatten_json_columns
from unlogit.tables.schema_alignment import align_to_schema
from unlogit.tables.sheet import Sheet
from unlogit.tables.type_inference import convert_to_frame_column, infer_column_type, list_spellings
from unlogit.utils.disk import FilePath
from unlogit.utils.errors import InputError, shorten_repr


@dataclass(frozen=True, eq=False)
class Examples:
    frame: Any
    # Notes for the user on dropped and reinterpreted cells.
    notes: tuple[str, ...] = ()
    # The same mapping as `Schema.spellings`.
    spellings: Spellings = field(default_factory=dict)


def read_table(path: FilePath) -> Any:
    """Read every column of a table, with its inferred type."""
    sheet = read_sheet(path)
    return pd.DataFrame(
        {name: convert_to_frame_column(name, infer_column_type(sheet, name).column) for name in sheet.columns}
    )


def read_examples(
    path: FilePath, drop: Sequence[str] = (), keep: Sequence[str] = (), schema: Schema | None = None
) -> Examples:
    """Read the input columns of a table. With a `schema`, read that schema's inputs, in its spelling."""
    sheet = flatten_json_columns(column_roles.drop_total_row(read_sheet(path)), excluded_names=[*drop, *keep])
    return select_inputs(sheet, drop, keep, schema, is_log=False)


def select_inputs(
    sheet: Sheet,
    drop: Sequence[str],
    keep: Sequence[str],
    schema: Schema | None,
    is_log: bool,
    reserved_names: Sequence[str | None] = (),
) -> Examples:
    excluded_names = {*reserved_names, *sheet.find_columns(drop, "--drop")}
    kept_names = sheet.find_columns(keep, "--keep")
    if conflicts := kept_names & excluded_names:
        raise InputError(
            f"Column {shorten_repr(conflicts.pop())} is named by --keep and also by --drop, --answer, --by or --time. "
            "Name it once."
        )
    sheet = replace(sheet, columns={name: cells for name, cells in sheet.columns.items() if name not in excluded_names})
    if schema is not None:
        return Examples(align_to_schema(sheet, schema), sheet.notes)
    columns, spellings, notes = {}, {}, list(sheet.notes)
    for name in sheet.columns:
        if name not in kept_names:
            if reason := column_roles.get_exclusion_reason(sheet, name, is_log):
                notes.append(f"Left out column {shorten_repr(name)}: {reason}. If it is an input, use --keep.")
                continue
            if note := column_roles.get_ambiguity_note(sheet, name):
                notes.append(note)
        inferred = infer_column_type(sheet, name, keep_spellings=name in kept_names)
        columns[name] = convert_to_frame_column(name, inferred.column)
        notes += inferred.notes
        if column_spellings := list_spellings(sheet, name, inferred.column):
            spellings[name] = column_spellings
    if not columns:
        raise InputError(" ".join([f"{sheet.source} has no input columns. Add at least one.", *notes]))
    return Examples(_build_frame(columns), tuple(notes), spellings)


def _build_frame(columns: dict[str, Any]) -> Any:
    dtypes = {values.dtype.str if isinstance(values, np.ndarray) else "" for values in columns.values()}
    if len(dtypes) == 1 and "" not in dtypes:  # from a dict, pandas inspects each column, which is slow
        return pd.DataFrame(np.array(list(columns.values())).T, columns=list(columns), copy=False)
    return pd.DataFrame(columns)
