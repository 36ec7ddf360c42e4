"""CSV and TSV. The delimiter, header and decimal mark are detected from a sample of rows; Arrow parses the file."""

import codecs
import csv
import gzip
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from unlogit.inputs.input import Label, check_input_count
from unlogit.tables.formats.formula_escaping import escape_formula
from unlogit.tables.formats.header import SAMPLE_ROW_COUNT, find_header, is_comment
from unlogit.tables.formats.malformed_lines import MalformedLines
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.number_parsing import MISSING_VALUE_TOKENS, detect_decimal_mark
from unlogit.tables.sheet import Column, Sheet, build_sheet, is_text, to_numpy_mask
from unlogit.utils.disk import open_binary
from unlogit.utils.encoding import get_encoding_notes, open_text
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.keys import mask_keys

# In order of preference: a file with semicolons often has commas in every row too.
_DELIMITERS = "\t;|,"
# The ASCII unit separator, for a single-column file, whose cells may contain any of `_DELIMITERS`.
_NO_DELIMITER = "\x1f"
_BLOCK_SIZE = 2**22
# Arrow's reader takes about 16 kB a column, which outweighs the cells of a small file with this many columns.
_MIN_WIDE_COLUMN_COUNT = 1_000
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$"
_NULL_VALUES = ["", "NaN", "None", *MISSING_VALUE_TOKENS, *map(str.upper, MISSING_VALUE_TOKENS)]


@dataclass(frozen=True)
class _Sample:
    """The first rows of a file, parsed with one candidate delimiter."""

    delimiter: str
    rows: list[list[str]]
    # The zero-based line index at which each row starts, then the index after the last row.
    line_offsets: list[int]

    @property
    def column_count(self) -> int:
        """The modal number of cells in a row."""
        lengths = [len(row) for row in self.rows if "".join(row).strip() and not is_comment(row)]
        return mode(reversed(lengths[len(lengths) // 3 :])) if lengths else 0

    @property
    def regular_row_count(self) -> int:
        """The number of rows with `column_count` cells, or 0 for a single column."""
        column_count = self.column_count
        return sum(len(row) == column_count for row in self.rows) if column_count > 1 else 0


def read_file(source: str, as_text: bool, limit: SizeLimit) -> Sheet:
    with open_text(source, newline="") as stream:
        text = stream.read(_BLOCK_SIZE) + stream.readline()
        is_complete = not stream.read(1)
        encoding, encoding_notes = stream.encoding, get_encoding_notes(source, stream)
        byte_count = stream.buffer.seek(0, os.SEEK_END)
    if "\0" in text:
        raise InputError(f"{source} is not a text file. Save it as CSV, or give it the suffix of its format.")
    sample = _detect_delimiter(text, source)
    header = find_header(source, sample.rows)
    body = sample.rows[header.body_index :]
    column_count = replace(sample, rows=body).column_count or len(header.names)
    check_input_count(column_count)
    if any(name.strip() for name in header.names[column_count:]):
        column_count = len(header.names)
    names = (header.names + [""] * column_count)[:column_count]
    mark = detect_decimal_mark((cell for row in body for cell in row), sample.delimiter.replace(_NO_DELIMITER, ","))
    notes = header.notes + encoding_notes
    if not is_complete and byte_count > limit.max_cell_count:
        limit.check_shape(
            source, _estimate_row_count(source, sample.delimiter, column_count) - header.body_index, column_count
        )
    if is_complete and column_count >= _MIN_WIDE_COLUMN_COUNT and mark == "." and not as_text:
        lines = text.splitlines()[sample.line_offsets[header.body_index] :]
        if (columns := _parse_numeric_lines(lines, sample.delimiter, column_count)) is not None:
            line_numbers = sample.line_offsets[header.body_index] + 1 + np.arange(len(lines))
            return replace(build_sheet(source, names, columns, line_numbers), notes=notes)
    mean_row_length = sum(len(cell) + 1 for row in sample.rows for cell in row) // len(sample.rows)
    reader = _ArrowReader(
        source,
        encoding,
        sample.delimiter,
        mark,
        sample.line_offsets[header.body_index],
        mean_row_length,
        limit.max_malformed_fraction,
    )
    try:
        table, line_numbers, line_notes = reader.read_rows(
            _guess_column_types(body, column_count, "" if as_text else mark)
        )
    except pa.ArrowInvalid:
        table, line_numbers, line_notes = reader.read_rows([pa.string()] * column_count)
    sheet = build_sheet(source, names, [_strip_padded_quotes(column) for column in table.columns], line_numbers)
    _require_closed_quotes(source, table, line_numbers)
    _require_named_columns(sheet, names)
    return replace(sheet, decimal_mark=mark, notes=notes + line_notes)


def encode_table(header: Sequence[str], rows: Sequence[Sequence[Label | None]], suffix: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",")
    writer.writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows]
    )
    # Excel decodes UTF-8 only after a byte-order mark.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", "backslashreplace")


def encode_frame(frame: Any, include_header: bool) -> bytes:
    """Encode a DataFrame as CSV, much faster than `encode_table`. The header starts with a byte-order mark."""
    columns = []
    for _, column in frame.items():
        if column.dtype.kind not in "fiub":
            column = column.astype(object).map(_format_text_cell, na_action="ignore").astype("str")
        columns.append(pa.array(column, from_pandas=True))
    stream = io.BytesIO()
    table = pa.table(columns, names=[escape_formula(str(name)) for name in frame.columns])
    arrow_csv.write_csv(table, stream, arrow_csv.WriteOptions(include_header=include_header))
    return (codecs.BOM_UTF8 if include_header else b"") + stream.getvalue()


def _format_text_cell(cell: object) -> str:
    text = str(cell).encode(errors="backslashreplace").decode()
    return escape_formula(text) if isinstance(cell, str) else text


def _estimate_row_count(source: str, delimiter: str, column_count: int) -> int:
    """Estimate the row count without parsing. Quoted cells inflate either count, but seldom both."""
    line_count = delimiter_count = 0
    with open_text(source) as stream:
        while block := stream.read(_BLOCK_SIZE):
            line_count += block.count("\n")
            delimiter_count += block.count(delimiter)
    return min(line_count, delimiter_count // (column_count - 1)) if column_count > 1 else line_count


def _parse_numeric_lines(lines: list[str], delimiter: str, column_count: int) -> list[Column] | None:
    """Return the columns as slices of shared arrays, or None unless every cell is a plain number."""
    rows = [line.split(delimiter) for line in lines]
    if {len(row) for row in rows} != {column_count}:
        return None
    cells = pa.array(chain.from_iterable(zip(*rows, strict=True)), pa.string())
    if not pc.all(pc.match_substring_regex(cells, _PLAIN_NUMBER)).as_py():
        return None
    has_fraction = to_numpy_mask(pc.match_substring_regex(cells, "[.eE]")).reshape(column_count, -1).any(axis=1)
    floats = cells.cast(pa.float64())
    integers = floats.cast(pa.int64(), safe=False)
    return [
        (floats if is_float else integers).slice(index * len(rows), len(rows))
        for index, is_float in enumerate(has_fraction.tolist())
    ]


def _guess_column_types(rows: list[list[str]], column_count: int, decimal_mark: str) -> list[Any]:
    """Guess the column types. Arrow parses floats several times faster, and in less memory, given their type."""
    float_pattern = re.compile(rf"-?[0-9]+{re.escape(decimal_mark)}[0-9]+(e[+-]?[0-9]+)?")
    columns = list(zip_longest(*rows, [""] * column_count, fillvalue=""))[:column_count]
    return [
        pa.float64() if decimal_mark and any(map(float_pattern.fullmatch, cells)) else pa.string() for cells in columns
    ]


def _detect_delimiter(text: str, source: str) -> _Sample:
    samples = [_parse_sample(text, delimiter) for delimiter in _DELIMITERS if delimiter in text]
    best_sample = max([_parse_sample(text, _NO_DELIMITER), *samples], key=lambda sample: sample.regular_row_count)
    if not best_sample.rows and text.strip():
        raise InputError(f"{source} starts with a cell too long to be a name. Check its delimiters and quotes.")
    return best_sample


def _parse_sample(text: str, delimiter: str) -> _Sample:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows, line_offsets, non_empty_row_count = [], [0], 0
    try:
        for row in reader:
            rows.append(row)
            line_offsets.append(reader.line_num)
            if any(row):
                non_empty_row_count += 1
            if non_empty_row_count == SAMPLE_ROW_COUNT:
                break
    except csv.Error:  # an unterminated cell: the wrong delimiter, or an error that Arrow will report
        pass
    return _Sample(delimiter, rows, line_offsets)


@dataclass(frozen=True)
class _ArrowReader:
    source: str
    encoding: str
    delimiter: str
    decimal_mark: str
    skipped_line_count: int
    mean_row_length: int
    max_malformed_fraction: float

    def read_rows(self, types: list[Any]) -> tuple[Any, Any, tuple[str, ...]]:
        """Return the rows below the header as an Arrow table, their line numbers, and notes on skipped lines."""
        malformed_lines, skipped_line_numbers = MalformedLines(self.max_malformed_fraction), list[int]()
        fatal_errors: list[InputError] = []

        def handle_invalid_row(row: Any) -> str:
            skipped_line_numbers.append(row.number)
            try:
                if self._is_data_row(row):
                    malformed_lines.add_line(row.number, self._build_row_error(row))
            except InputError as error:  # Arrow discards an exception in this callback
                fatal_errors.append(error)
            return "error" if fatal_errors else "skip"

        names = [str(index) for index in range(len(types))]
        read_options = arrow_csv.ReadOptions(
            use_threads=False,  # Arrow reports line numbers only when single-threaded
            block_size=min(max(_BLOCK_SIZE, 64 * self.mean_row_length), 2**30),
            skip_rows=self.skipped_line_count,
            column_names=names,
            encoding=self.encoding,
        )
        parse_options = arrow_csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=handle_invalid_row,
        )
        convert_options = arrow_csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            null_values=_NULL_VALUES,
            decimal_point=self.decimal_mark or ".",
        )
        with open_binary(self.source) as file:
            compression = "gzip" if isinstance(file, gzip.GzipFile) else None
        try:
            # Arrow reads ahead on a thread of its own, so it is not given a Python file.
            stream = pa.input_stream(self.source, compression=compression)
            table = arrow_csv.read_csv(stream, read_options, parse_options, convert_options)
        except pa.ArrowInvalid as error:
            if fatal_errors:
                raise fatal_errors[0] from error
            raise
        line_numbers = self.skipped_line_count + 1 + np.arange(len(table) + len(skipped_line_numbers))
        line_numbers = line_numbers[~np.isin(line_numbers, skipped_line_numbers)][: len(table)]
        return table, line_numbers, malformed_lines.build_notes(len(table))

    def _build_row_error(self, row: Any) -> InputError:
        return InputError(
            f"{self.source}, line {row.number}: {shorten_repr(mask_keys(row.text[:200]), 80)} has "
            f"{row.actual_columns} cells between {self.delimiter!r}, where {row.expected_columns} are "
            "expected. Complete or remove that line, and quote any cell that contains the delimiter."
        )

    def _is_data_row(self, row: Any) -> bool:
        return bool(row.text.strip(f' \t"\x1a{self.delimiter}')) and not row.text.startswith("#")


def _strip_padded_quotes(column: Column) -> Column:
    """Remove quotes that follow a space, which Arrow treats as part of the cell."""
    if not is_text(column) or not pc.any(pc.starts_with(column, ' "')).as_py():
        return column
    return pc.replace_substring_regex(column, r'^ "(.*)" *$', r"\1")


def _require_closed_quotes(source: str, table: Any, line_numbers: Any) -> None:
    """Reject an unclosed quote, which would silently merge all later rows into one cell."""
    last_cell = table.columns[-1][-1].as_py()
    if isinstance(last_cell, str) and "\n" in last_cell.rstrip() and last_cell.endswith("\n"):
        raise InputError(f"{source}, line {line_numbers[-1]}: a quote opens and is never closed. Close or remove it.")


def _require_named_columns(sheet: Sheet, names: list[str]) -> None:
    """Reject rows longer than the header, because the alignment of names and columns is ambiguous."""
    last_name = list(sheet.columns)[-1]
    if last_name not in map(str.strip, names) and not names[-1].strip() and last_name.endswith(f" {len(names) - 1}"):
        row_index = int(np.argmax(sheet.columns[last_name].is_valid().to_numpy(zero_copy_only=False)))
        raise sheet.build_cell_error(
            last_name, row_index, ", but no name in the header. Name every column, the index too."
        )
