"""The format-independent form of a table file: named Arrow columns of raw cells, with line numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlogit.inputs.input import check_input_count
from unlogit.inputs.spelling import find_name, normalise_name_spelling
from unlogit.utils.arrays import Ints, Mask
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.keys import mask_keys

# An Arrow array. Strings are trimmed, and an empty cell is null.
type Column = Any
UNNAMED_PREFIX = "Unnamed: "
_WHITESPACE = " \t\r\n\u00a0\u202f\u200b\ufeff"


@dataclass(frozen=True, eq=False)
class Sheet:
    source: str
    columns: dict[str, Column]
    line_numbers: Ints
    # "." or ",", or "" if the file does not determine it.
    decimal_mark: str = "."
    # Whether the format stores types, so that a string of digits is deliberately a string.
    is_typed: bool = False
    notes: tuple[str, ...] = ()
    # The raw columns, where trimming may have changed their cells.
    untrimmed_columns: dict[str, Column] = field(default_factory=dict)
    # For a column that was inside a JSON cell: the keys that lead to it, the cell's column first.
    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def get_path(self, name: str) -> tuple[str, ...]:
        return self.paths.get(name, (name,))

    def list_aliases(self, name: str) -> list[str]:
        """Return the normalised names of a column: its own, and each suffix of its path, such as "body.score"."""
        path = self.get_path(name)
        return [normalise_name_spelling(alias) for alias in (name, *(".".join(path[i:]) for i in range(len(path))))]

    def match_columns(self, name: str) -> list[str]:
        if name in self.columns:
            return [name]
        key = normalise_name_spelling(name)
        return [column_name for column_name in self.columns if key in self.list_aliases(column_name)]

    def find_column(self, name: str, option: str) -> str:
        """Return the column that `name` denotes. `option` appears in the error if there is not exactly one."""
        matches = self.match_columns(name)
        return matches[0] if len(matches) == 1 else find_name(name, self.columns, option, f"column in {self.source}")

    def find_columns(self, names: Sequence[str], option: str) -> set[str]:
        return {self.find_column(name, option) for name in names}

    def take_rows(self, row_indices: Ints) -> Sheet:
        columns = {name: column.take(row_indices) for name, column in self.columns.items()}
        untrimmed_columns = {name: column.take(row_indices) for name, column in self.untrimmed_columns.items()}
        return replace(
            self, columns=columns, line_numbers=self.line_numbers[row_indices], untrimmed_columns=untrimmed_columns
        )

    def filter_rows(self, row_mask: Mask) -> Sheet:
        return self if row_mask.all() else self.take_rows(np.flatnonzero(row_mask))

    def drop_rows(self, row_mask: Mask, reason: str) -> Sheet:
        """Drop the rows in `row_mask`, with a note. `reason` completes "rows that"."""
        if not row_mask.any():
            return self
        note = describe_dropped_lines(self.line_numbers[row_mask].tolist(), reason)
        return replace(self.filter_rows(~row_mask), notes=(*self.notes, note))

    def build_cell_error(self, name: str, row_index: int, problem: str) -> InputError:
        """Return an error about one cell. `problem` follows the value in the message, and ends with the next step."""
        value = self.columns[name][int(row_index)].as_py()
        formatted_value = (
            "an empty cell"
            if value is None
            else shorten_repr(mask_keys(value) if isinstance(value, str) else value, 60)
        )
        return InputError(
            f"{self.source}, line {self.line_numbers[row_index]}: column {shorten_repr(name)} has "
            f"{formatted_value}{problem}"
        )


def build_sheet(source: str, names: Sequence[str], columns: Sequence[Column], line_numbers: Ints) -> Sheet:
    """Trim the cells, and drop rows of blanks or dashes, repeated header rows, and empty unnamed columns."""
    named_columns, untrimmed_columns = [], {}
    for index, (raw_name, raw_column) in enumerate(zip(names, columns, strict=True)):
        name, column = raw_name.strip(_WHITESPACE), trim_cells(raw_column)
        if name or column.null_count < len(column):
            name = name or f"{UNNAMED_PREFIX}{index}"
            named_columns.append((name, column))
            if is_text(column) and pc.any(pc.not_equal(column, raw_column)).as_py():
                untrimmed_columns[name] = raw_column
    if duplicates := [name for name, count in Counter(name for name, _ in named_columns).items() if count > 1]:
        raise InputError(
            f"{source} has more than one column named {shorten_repr(duplicates[0])}. Rename or remove one."
        )
    is_blank = np.ones(len(line_numbers), dtype=bool)
    for name, column in named_columns:
        is_filler = to_numpy_mask(pc.is_in(column, pa.array([name, "-"], column.type))) if is_text(column) else False
        is_blank &= to_numpy_mask(column.is_null()) | is_filler
        if not is_blank.any():
            break
    if is_blank.all():
        raise InputError(f"{source} has no rows. Give a header that names the columns, then one row per line.")
    check_input_count(len(named_columns))
    return Sheet(source, dict(named_columns), line_numbers, untrimmed_columns=untrimmed_columns).filter_rows(~is_blank)


def describe_dropped_lines(line_numbers: list[int], reason: str) -> str:
    return f"Left out {len(line_numbers):,} rows that {reason}, on lines {shorten_repr(line_numbers[:100], 60)}."


def is_text(column: Column) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def to_numpy_mask(flags: Column) -> Mask:
    """Convert an Arrow boolean array to a NumPy mask, with null as False."""
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False), dtype=bool)


def trim_cells(column: Column) -> Column:
    if not is_text(column):
        return column
    column = pc.utf8_trim(column, _WHITESPACE)
    return pc.if_else(pc.equal(column, ""), None, column)
