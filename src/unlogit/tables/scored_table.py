"""Reading a scored table: rows with the answers that a batch system gave them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from unlogit.inputs.schema import Spellings
from unlogit.inputs.spelling import find_name, match_names
from unlogit.tables import column_roles
from unlogit.tables.formats import read_sheet
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.logged_answers import find_answered_rows, read_answers
from unlogit.tables.readers import select_inputs
from unlogit.tables.sheet import Sheet
from unlogit.utils.arrays import Mask
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_LOG_CELLS

# A table with one of these columns lists terms, even if it also has a column named like the answer, such as "points".
_TERM_HEADINGS = ("term", "variable", "characteristic", "var_name")
# A table with one of these columns and no answers lists terms, even if it has a column named like the identifier.
_WEIGHT_HEADINGS = ("feature", "predictor", "coefficient", "coef", "estimate")


@dataclass(frozen=True, eq=False)
class ScoredTable:
    name: str
    # The input columns, as a DataFrame.
    rows: Any
    # One reply for each row in `is_answered`. The other rows' answer cells are empty.
    replies: Any
    is_answered: Mask
    # A Series, or None without an identifier column.
    ids: Any = None
    path: Path | None = None
    notes: tuple[str, ...] = ()
    spellings: Spellings = field(default_factory=dict)


def read_scored_table(
    path: Path, answer: str, id_column: str | None = None, drop: Sequence[str] = (), keep: Sequence[str] = ()
) -> ScoredTable | None:
    """Return None if the table may be a documented model. `answer` may be several column names with commas."""
    sheet = column_roles.drop_total_row(read_sheet(path, limit=SizeLimit(MAX_LOG_CELLS)))
    requested_names = [answer] if sheet.match_columns(answer) else answer.split(",")
    has_answers = all(map(sheet.match_columns, requested_names))
    # A table with the identifier column holds rows, so `find_column` below reports the answer column that it lacks.
    has_row_ids = id_column and sheet.match_columns(id_column) and not any(map(sheet.match_columns, _WEIGHT_HEADINGS))
    if not (has_answers or has_row_ids) or any(map(sheet.match_columns, _TERM_HEADINGS)):
        return None
    answer_names = [sheet.find_column(name, "--answer") for name in requested_names]
    is_answered = find_answered_rows(sheet, answer_names)
    answer_sheet = replace(sheet, columns={name: sheet.columns[name] for name in answer_names}, untrimmed_columns={})
    replies = read_answers(answer_sheet.filter_rows(is_answered), answer_names)
    ids = None if id_column is None else _read_id_column(sheet, id_column)
    reserved_names = [*answer_names, None if ids is None else ids.name]
    examples = select_inputs(sheet, drop, keep, None, is_log=True, reserved_names=reserved_names)
    del sheet, answer_sheet
    pa.default_memory_pool().release_unused()
    return ScoredTable(str(path), examples.frame, replies, is_answered, ids, path, examples.notes, examples.spellings)


def split_scored_frame(frame: Any, answer: str | None, id_column: str | None) -> ScoredTable:
    if answer is None:
        raise InputError(
            "One of the two models is a DataFrame of rows with their answers. Name the answers' column with answer=."
        )
    requested_names = [answer] if match_names([answer], frame.columns) else answer.split(",")
    answer_names = [find_name(name, frame.columns, "answer", "column") for name in requested_names]
    is_answered = np.asarray(frame[answer_names].notna().any(axis=1))
    if not is_answered.any():
        raise InputError(f"The DataFrame has no answers in {shorten_repr(answer_names)}. Name another column.")
    replies = frame.loc[is_answered, answer_names[0] if len(answer_names) == 1 else answer_names]
    rows, ids = split_id_column(frame.drop(columns=answer_names), id_column)
    return ScoredTable("scored rows", rows, replies, is_answered, ids)


def split_id_column(frame: Any, id_column: str | None) -> tuple[Any, Any]:
    """Return `frame` without the identifier column, and that column or None."""
    if id_column is None:
        return frame, None
    name = find_name(id_column, frame.columns, "ids", "column")
    return frame.drop(columns=name), frame[name]


def read_ids(path: Path, id_column: str) -> Any:
    """Return the identifiers of the rows that `read_examples` reads from `path`, as written."""
    return _read_id_column(column_roles.drop_total_row(read_sheet(path, as_text=True)), id_column)


def _read_id_column(sheet: Sheet, id_column: str) -> Any:
    name = sheet.find_column(id_column, "--id")
    return sheet.columns[name].cast(pa.string()).to_pandas().rename(name)
