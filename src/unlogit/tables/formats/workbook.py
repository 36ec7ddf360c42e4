"""Excel workbooks. Cells are converted to strings, so numbers stored as text are parsed like numeric cells."""

import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, BinaryIO

import numpy as np
import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell

from unlogit.inputs.input import Label
from unlogit.tables.formats.formula_escaping import escape_formula
from unlogit.tables.formats.header import SAMPLE_ROW_COUNT, find_header
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.number_parsing import detect_decimal_mark
from unlogit.tables.sheet import Sheet, build_sheet
from unlogit.utils.disk import open_binary
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_FILE_BYTES

# A workbook is about 50 times slower to read than CSV, so its limit is lower: about a minute of parsing.
MAX_UNPACKED_BYTES = MAX_FILE_BYTES // 8
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f]")
_MAX_COLUMN_WIDTH = 60
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >]")
# Sentinel for a formula without a cached value.
_UNCALCULATED = object()


def read_file(source: str, as_text: bool, limit: SizeLimit) -> Sheet:
    with open_binary(source) as file:
        rows_by_title = _read_worksheets(file, source)
    # Skip cover sheets, which have at most one cell per row.
    table_titles = [
        title
        for title, rows_by_line in rows_by_title.items()
        if any(sum(map(bool, row)) > 1 for row in rows_by_line.values())
    ]
    title = next(iter(table_titles or rows_by_title), "")
    rows_by_line = rows_by_title.get(title, {})
    limit.check_shape(source, len(rows_by_line), max(map(len, rows_by_line.values()), default=0))
    _require_cached_values(source, rows_by_line)
    rows = [[_format_cell(cell) for cell in row] for row in rows_by_line.values()]
    header = find_header(source, rows[:SAMPLE_ROW_COUNT])
    cells = list(zip_longest(header.names, *rows[header.body_index :], fillvalue=""))
    columns = [pa.array(column[1:], pa.string()) for column in cells]
    sheet = build_sheet(
        source, [column[0] for column in cells], columns, np.array(list(rows_by_line))[header.body_index :]
    )
    has_floats = any(isinstance(cell, float) for row in rows_by_line.values() for cell in row)
    mark = "." if has_floats else detect_decimal_mark((cell for row in rows[:SAMPLE_ROW_COUNT] for cell in row), "")
    notes = header.notes
    if len(table_titles) > 1:
        notes += (f"{source} has several sheets. The first table, {shorten_repr(title)}, was read.",)
    return replace(sheet, decimal_mark=mark, notes=notes)


def encode_table(header: Sequence[str], rows: Sequence[Sequence[Label | None]], suffix: str) -> bytes:
    workbook = openpyxl.Workbook(write_only=True)
    worksheet = workbook.create_sheet("unlogit")
    worksheet.freeze_panes = "A2"
    for column_number, column in enumerate(zip(header, *rows[:SAMPLE_ROW_COUNT], strict=True), 1):
        width = min(max(len(_format_cell(cell)) for cell in column) + 2, _MAX_COLUMN_WIDTH)
        worksheet.column_dimensions[openpyxl.utils.get_column_letter(column_number)].width = width
    table = [[_build_cell(worksheet, cell) for cell in row] for row in [header, *rows]]
    for row in table:
        worksheet.append(row)
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


def _build_cell(worksheet: Any, value: Label | None) -> Any:
    if isinstance(value, float) and np.isfinite(value):
        # openpyxl would write 16 digits of a float, and float64 needs 17.
        cell = WriteOnlyCell(worksheet, repr(float(value)))
        cell.data_type = "n"
        return cell
    if isinstance(value, float):
        value = str(value)
    if isinstance(value, str) and _CONTROL_CHARACTER.search(value):
        raise InputError(f"A workbook cannot hold the control character in {shorten_repr(value)}. Write a CSV file.")
    return escape_formula(value) if isinstance(value, str) else value


def _read_worksheets(file: BinaryIO, source: str) -> dict[str, dict[int, tuple[Any, ...]]]:
    """Return the non-empty rows of each visible, non-empty worksheet, keyed by title and then by line number."""
    try:
        archive = zipfile.ZipFile(file)
        byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count <= MAX_UNPACKED_BYTES:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
                worksheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
                has_formulas = any(_FORMULA_TAG.search(archive.read(name)) for name in archive.namelist())
                formula_workbook = openpyxl.load_workbook(file, read_only=True) if has_formulas else None
                rows_by_title = {
                    worksheet.title: _read_worksheet_rows(
                        worksheet, formula_workbook[worksheet.title] if formula_workbook else None
                    )
                    for worksheet in worksheets
                    if worksheet.sheet_state == "visible"
                }
            return {title: rows_by_line for title, rows_by_line in rows_by_title.items() if rows_by_line}
    except Exception as error:  # openpyxl propagates any exception of its zip and XML parsers
        raise InputError(f"{source} is not a readable xlsx file: {shorten_repr(error)}. Save it again.") from error
    raise InputError(
        f"{source} decompresses to {byte_count:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}. Save it as CSV."
    )


def _read_worksheet_rows(worksheet: Any, formula_worksheet: Any) -> dict[int, tuple[Any, ...]]:
    worksheet.reset_dimensions()  # the stated size is often wrong
    rows = worksheet.iter_rows(values_only=True)
    if formula_worksheet is not None:
        formula_worksheet.reset_dimensions()
        row_pairs = zip(worksheet.iter_rows(), formula_worksheet.iter_rows(), strict=True)
        rows = (tuple(map(_get_cached_value, *pair, strict=True)) for pair in row_pairs)
    return {line_number: tuple(row) for line_number, row in enumerate(rows, 1) if any(cell is not None for cell in row)}


def _get_cached_value(cell: Any, formula_cell: Any) -> Any:
    # A formula whose result is the empty string has the type "str".
    is_uncalculated = cell.value is None and cell.data_type == "n" and formula_cell.data_type == "f"
    return _UNCALCULATED if is_uncalculated else cell.value


def _require_cached_values(source: str, rows_by_line: dict[int, tuple[Any, ...]]) -> None:
    for line_number, row in rows_by_line.items():
        if _UNCALCULATED in row:
            address = f"{openpyxl.utils.get_column_letter(row.index(_UNCALCULATED) + 1)}{line_number}"
            raise InputError(
                f"{source}, cell {address}: the formula has no stored value. Open the file in a spreadsheet program "
                "and save it, so that its formulas are calculated."
            )


def _format_cell(cell: Any) -> str:
    return "" if cell is None else str(cell)
