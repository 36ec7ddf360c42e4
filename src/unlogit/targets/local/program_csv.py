"""The CSV that a program reads, and the parsing of what it writes."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unlogit.answers import field_names
from unlogit.tables.number_parsing import cast_numbers, is_number, match_numbers, normalise_numbers
from unlogit.targets.local.table_target import format_row_count
from unlogit.utils.errors import shorten_repr

_MISSING_TOKENS = ("", "na", "n/a", "#n/a", "nan", "-nan", "<na>", "null", "undefined")
_BOOLEAN_TOKENS = ("true", "false")
# Two integers that could be one number with a decimal comma. A pair such as 0,1 is two indicators.
_DECIMAL_COMMA = re.compile(r"-?\d+,\d{2,}(?:[eE][-+]?\d+)?")
_SAMPLE_ROW_COUNT = 100


class OutputFormatError(Exception):
    """The message continues a sentence whose subject is the program."""


def encode_csv(table: Any) -> bytes:
    """Quote only the cells that need it, since a script may split lines at commas. Arrow's writer quotes all text."""
    lines = pc.binary_join_element_wise(*map(_format_column, table.columns), ",")
    if table.num_columns == 1:
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # readers skip an empty line
    header = ",".join(_format_column(pa.array(table.column_names)).to_pylist())
    return "\n".join([header, *lines.to_pylist(), ""]).encode()


def _format_column(column: Any) -> Any:
    if pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    elif pa.types.is_string(column.type):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        column = pc.if_else(pc.match_substring_regex(column, '[",\r\n]'), quoted, column)
    return column.cast(pa.string()).fill_null("")


class OutputParser:
    """Parses the successive outputs of one program, which either all have a header or all lack one."""

    def __init__(self) -> None:
        self.has_header: bool | None = None
        self._numeric_names: set[str] = set()

    def parse_output(self, text: str, row_count: int) -> Any:
        """Return an Arrow table of `row_count` rows of text. Without a header, the columns are named by index."""
        records, decimal_mark = _split_records(text)
        first_index = next((index for index, record in enumerate(records) if record), len(records))
        non_empty_records = list(filter(None, records))
        has_header = self._detect_header(non_empty_records, row_count)
        body = non_empty_records[has_header:]
        if len(body) != row_count:  # an empty line may be a missing answer
            body = records[first_index + 1 if has_header else 0 :]
        if len(body) != row_count:
            raise OutputFormatError(_describe_row_count(non_empty_records, has_header, row_count))
        self.has_header = has_header
        header = non_empty_records[0] if has_header else []
        column_count = len(non_empty_records[0]) if non_empty_records else 1
        if not has_header and column_count == 2 and _has_decimal_commas(body):
            raise OutputFormatError(
                f"wrote {','.join(non_empty_records[0])!r}, which is two columns or a number with a decimal comma. "
                "Write a decimal point, or a header."
            )
        body = [record or [""] * column_count for record in body]
        if invalid_record := next((record for record in body if len(record) != column_count), None):
            raise OutputFormatError(
                f"wrote {shorten_repr(invalid_record)}, with {len(invalid_record)} columns, but its first line has "
                f"{column_count}. Write the same columns in every line, and numbers with a decimal point."
            )
        names = [name.strip() for name in header] or list(map(str, range(column_count)))
        cells = pa.array(body, pa.list_(pa.string())).flatten()
        # pandas and R write their row index under an empty name.
        indices = [index for index, name in enumerate(names) if name] or range(column_count)
        columns = [_normalise_cells(cells[index::column_count], decimal_mark) for index in indices]
        return pa.table(columns, names=[names[index] for index in indices])

    def _detect_header(self, records: Sequence[list[str]], row_count: int) -> bool:
        if self.has_header is not None or not records:
            return bool(self.has_header and records)
        first_record, *body = records[:_SAMPLE_ROW_COUNT]
        if len(records) == row_count + 1:
            # pandas names columns by their index, and a classifier by its integer classes.
            are_names = first_record == ["0"] or len(first_record) > 1
            has_integer_names = are_names and all(re.fullmatch(r"-?\d*", cell) for cell in first_record)
            return any(map(_is_word, first_record)) or (has_integer_names and any(map(_is_numeric, records[-1])))
        return any(
            _is_word(name)
            and name not in (cells := [record[index] for record in body if index < len(record)])
            and (any(map(_is_numeric, cells)) or field_names.rank_field([name]) == field_names.Rank.ANSWER)
            and (len(records) != row_count or name.isidentifier() or len(first_record) > 1)
            for index, name in enumerate(first_record)
        )

    def convert_column(self, name: str, texts: Any) -> Any:
        """Return the column as integers, floats or booleans if every cell that is not missing is one."""
        with suppress(pa.ArrowInvalid):
            # Among numbers this is Python's missing value, and among labels it is a class.
            numbers = _cast_with_nulls(pc.if_else(pc.equal(texts, "None"), None, texts))
            if numbers.null_count < len(numbers) or name in self._numeric_names:
                self._numeric_names.add(name)
                return numbers
        lowercase = pc.ascii_lower(texts)
        is_boolean = pc.all(pc.is_in(lowercase.drop_null(), pa.array(_BOOLEAN_TOKENS))).as_py()
        return pc.equal(lowercase, "true") if is_boolean else texts


def _cast_with_nulls(texts: Any) -> Any:
    return pc.if_else(texts.is_null(), None, cast_numbers(texts.fill_null("0")))


def _normalise_cells(cells: Any, decimal_mark: str) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    if decimal_mark == ",":
        is_decimal = pc.and_(match_numbers(cells, ","), pc.match_substring_regex(cells, r",[\deE+-]*$"))
        cells = pc.if_else(is_decimal, normalise_numbers(cells, ","), cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING_TOKENS)), None, cells)


def _split_records(text: str) -> tuple[list[list[str]], str]:
    """Return the records, of which an empty line's is empty, and the possible decimal mark."""
    first_line, last_line = text.lstrip().partition("\n")[0], text.rstrip().rpartition("\n")[2]
    if first_line.startswith(("{", "[")):  # JSON or a printed list, which the reply parser reads
        return [[line] if line.strip() else [] for line in text.removesuffix("\n").split("\n")], "."
    unquoted_line = re.sub(r'"[^"]*"', "", first_line)
    delimiter = next((mark for mark in "\t;,|" if mark in unquoted_line), ",")
    words = last_line.split()
    if delimiter not in unquoted_line and len(words) > 1 and all(map(_is_numeric, words[1:])):
        return [line.split() for line in text.removesuffix("\n").split("\n")], "."
    try:
        records = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise OutputFormatError(f"wrote output that is not CSV ({error}). Write one line for each row.") from None
    return records, "." if delimiter == "," else ","


def _has_decimal_commas(records: Sequence[list[str]]) -> bool:
    sample = [",".join(record) for record in records[:_SAMPLE_ROW_COUNT] if record]
    return any(map(_DECIMAL_COMMA.fullmatch, sample)) and all(map(is_number, sample))


def _is_numeric(cell: str) -> bool:
    return is_number(cell) or cell.strip().lower().lstrip("+-") in ("inf", "infinity")


def _is_word(cell: str) -> bool:
    return not _is_numeric(cell) and cell.strip().lower() not in (*_MISSING_TOKENS, *_BOOLEAN_TOKENS, "none")


def _describe_row_count(records: Sequence[list[str]], has_header: bool, row_count: int) -> str:
    lines = [shorten_repr(",".join(record), 80) for record in (*records[:1], *records[1:][-1:])]
    sample = "".join(
        f" Its {position} line is {line}." for position, line in zip(("first", "last"), lines, strict=False)
    )
    answer_count = len(records) - has_header
    return (
        f"wrote {answer_count:,} answer{'' if answer_count == 1 else 's'} for {format_row_count(row_count)}.{sample} "
        "It must skip the header of its input, write one line for each row (NA if it has no answer) to standard "
        "output, and send other messages to standard error."
    )


def find_reordered_input(outputs: Any, inputs: Any) -> str | None:
    """Return an input whose repetition in `outputs` has the same values in another order, or None."""
    for name in inputs.column_names:
        if name in outputs.column_names:
            repeated, sent = outputs.column(outputs.column_names.index(name)), inputs[name]
            with suppress(pa.ArrowInvalid):
                repeated = repeated.cast(pa.float64() if pa.types.is_floating(sent.type) else sent.type)
                if pa.types.is_floating(sent.type):  # a program may parse or print them with fewer digits
                    repeated, sent = (column.cast(pa.float32()) for column in (repeated, sent))
                if not repeated.equals(sent) and repeated.sort().equals(sent.sort()):
                    return name
    return None
