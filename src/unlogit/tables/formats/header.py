"""Detecting the header among the first rows of a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from unlogit.tables.number_parsing import is_number
from unlogit.utils.errors import InputError, shorten_repr

# The number of non-empty rows that are searched for the header.
SAMPLE_ROW_COUNT = 60


@dataclass(frozen=True)
class Header:
    names: list[str]
    # The index of the first data row.
    body_index: int
    notes: tuple[str, ...] = ()


def find_header(source: str, rows: Sequence[Sequence[str]]) -> Header:
    """Find the first row with a name for every used column. The first column may be an unnamed index."""
    columns_by_row = {
        row_index: column_indices
        for row_index, row in enumerate(rows)
        if (column_indices := {column_index for column_index, cell in enumerate(row) if cell.strip()})
        and not is_comment(row)
    }
    if not columns_by_row:
        raise InputError(f"{source} is empty. Give a header that names the columns, then one row per line.")
    use_counts = Counter(
        column_index
        for indices in list(columns_by_row.values())[len(columns_by_row) // 2 :]
        for column_index in indices
    )
    max_use_count = max(use_counts.values())
    used_columns = sorted(column_index for column_index, count in use_counts.items() if 2 * count >= max_use_count)
    complete_rows = (
        row_index for row_index, indices in columns_by_row.items() if indices >= set(used_columns[1:] or used_columns)
    )
    header_index = next(complete_rows, next(iter(columns_by_row)))
    if any(is_number(cell) for cell in rows[header_index]):  # possibly data, below a header with an empty cell
        header_index = next(
            (row_index for row_index in columns_by_row if 2 * len(columns_by_row[row_index]) > len(used_columns)),
            header_index,
        )
    names, cells = list(rows[header_index]), [cell.strip() for cell in rows[header_index] if cell.strip()]
    numbers = [cell for cell in cells if is_number(cell)]
    if cells == [str(index) for index in range(len(cells))]:  # as pandas names an array's columns
        return Header(names, header_index + 1)
    if numbers == cells and header_index == next(iter(columns_by_row)):
        note = f"{source} has no header, so its columns are named x0, x1 and so on."
        return Header([f"x{column_index}" for column_index in range(len(names))], header_index, (note,))
    if numbers == cells or not all(map(str.isdigit, numbers)):
        raise InputError(
            f"{source} seems to have no header: its first full row is {shorten_repr(names, 100)}. "
            "Put a row with a name for every column above it."
        )
    return Header(names, header_index + 1)


def is_comment(row: Sequence[str]) -> bool:
    return bool(row) and row[0].startswith(("# ", "sep=")) and not any(row[1:])
