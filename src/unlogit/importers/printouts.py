"""The summaries that statsmodels and R print: their coefficient rows, and what their other lines state."""

import csv
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from unlogit.importers.model_statement import ModelStatement, read_model_statement
from unlogit.importers.table_columns import has_table_header
from unlogit.tables.sheet import Sheet
from unlogit.utils.errors import InputError, shorten_repr

MAX_PRINTOUT_LENGTH = 2**22
_MAX_LINE_LENGTH = 2_000
_TWO_WORD_HEADING = re.compile(r"(?i)\b(std\.?|robust|[tz]) (err|error|se|value)\b")
_SPACED_HEADER = re.compile(
    r"(?i)(?P<prefix>term|\S.* ?= ?.*\S|\S+=\S+)? ?(?P<headings>\b(?:coef\.?|estimate) (?:std\.?_?err|exp\(coef\)).*)"
)
_DELIMITED_HEADER = re.compile(
    r"(?i)(?P<prefix>[^,;]*=[^,;]*?)? ?(?P<delimiter>[,;]) ?(?P<headings>coef ?[,;] ?std_err(?: ?[,;] ?[^,;]+){4})"
)
_PREAMBLE = re.compile(r"(?m)^(?:## |#> )?\s*(?:Call:|Dep\. Variable:|Dependent Variable:)")
# R prints the columns that do not fit in the console's width as a further block.
_CONTINUATION_HEADER = re.compile(r"(?:(?:Std\._Error|[tz]_value|Pr\(>\|[tz]\|\)|[tz]) ?)+")
_NUMBER = re.compile(r"(?i)<?[-+−]?(?:(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?|nan?|inf)")
_STARS = re.compile(r" (?:\*{1,3}|\.)$")
_TABLE_END = re.compile(r"[-=]{3,}|(?:Omnibus|Skew|Signif\. codes|Notes|Warnings):|> |>$|```")
# R rounds the coefficients to a common decimal place and then formats them. In scientific notation the first rounding
# is at least one digit finer than the last digit printed (stats::printCoefmat).
_R_DOUBLE_ROUNDING_FACTOR = 1.1


@dataclass(frozen=True)
class _Header:
    """`prefix` is "term", a class as in "y=2", or empty. `delimiter` is empty for aligned columns."""

    prefix: str
    delimiter: str
    number_count: int
    coefficient_heading: str


def is_printout(text: str) -> bool:
    """Whether `text`, the start of a file, is a printed summary and not a delimited table."""
    header_lines = [line for line in text.splitlines() if _parse_header(_normalise_line(line))]
    if _PREAMBLE.search(text):
        return bool(header_lines) or not has_table_header(text)
    return any("\t" not in line for line in header_lines)


def read_printout(text: str, source: str) -> tuple[Sheet, ModelStatement]:
    """Return the rows as a sheet with the columns term, class and coefficient, and what the other lines state."""
    lines = [_normalise_line(line) for line in text.splitlines()]
    header_index, header = next(
        ((index, header) for index, line in enumerate(lines) if (header := _parse_header(line))), (len(lines), None)
    )
    statement = read_model_statement("\n".join(lines[:header_index]), source)
    if header is None:
        raise InputError(f"{source} has no table of coefficients and standard errors. Save the model's summary().")
    rows = _read_rows(lines, header_index, header, source)
    if sum(row[1] not in ("Intercept", "const") for row in rows) < statement.min_slope_count or not rows:
        raise InputError(f"{source} has {len(rows)} coefficients, fewer than its model has. Save the whole summary.")
    rows = [row for row in rows if row[1] not in statement.auxiliary_names]
    line_numbers, names, class_names, coefficients = zip(*rows, strict=True) if rows else ((),) * 4
    if header.coefficient_heading == "Estimate" and any("e" in number for number in coefficients):
        statement = replace(statement, rounding_error_factor=_R_DOUBLE_ROUNDING_FACTOR)
    columns = {"term": names, "class": class_names, header.coefficient_heading: coefficients}
    sheet = Sheet(
        source,
        {heading: pa.array(cells, pa.string()) for heading, cells in columns.items()},
        np.array(line_numbers),
        decimal_mark="," if any("," in number for number in coefficients) else ".",
        is_typed=True,
    )
    return sheet, replace(statement, omits_reference_class=any(class_names))


def _normalise_line(line: str) -> str:
    """Collapse whitespace, and remove the comment marks of knitr and reprex."""
    return " ".join(re.sub(r"^(?:##|#>)(?= |$)", "", line).split())


def _parse_header(line: str) -> _Header | None:
    if len(line) > _MAX_LINE_LENGTH:
        return None
    line = _TWO_WORD_HEADING.sub(r"\1_\2", line.replace('"', ""))
    if match := _DELIMITED_HEADER.fullmatch(line.rstrip(",; ")):
        return _Header(match["prefix"] or "", match["delimiter"], 6, "coef")
    if match := _SPACED_HEADER.fullmatch(line):
        headings = match["headings"].split()
        return _Header(match["prefix"] or "", "", len(headings), headings[0])
    return None


def _read_rows(lines: list[str], header_index: int, header: _Header, source: str) -> list[tuple[int, str, str, str]]:
    """Return (line number, term, class, coefficient) for each row below the header."""
    rows: list[tuple[int, str, str, str]] = []
    names: set[str] = set()
    is_in_table, is_after_row = True, False
    for line_number, line in enumerate(lines[header_index + 1 :], header_index + 2):
        if next_header := _parse_header(line):
            if "=" not in next_header.prefix or "=" not in header.prefix:
                raise InputError(
                    f"{source}, line {line_number}: a second table of coefficients starts. Keep one model."
                )
            header, is_in_table, is_after_row = next_header, True, False
            continue
        row = _split_row(line, header)
        if row is not None and (is_in_table or row[0] not in names):
            if not is_in_table and not _TABLE_END.match(line) and not row[0].endswith(":"):
                raise InputError(
                    f"{source}, line {line_number}: {shorten_repr(row[0])} has a coefficient, but other text "
                    "separates it from the table. Remove that text."
                )
            if is_in_table:
                rows.append((line_number, row[0], header.prefix.partition("=")[2].strip(), row[1]))
                names.add(row[0])
                is_after_row = True
        elif not line.strip(",; ") or line.startswith("<chr>") or (not rows and _TABLE_END.match(line)):
            is_after_row = False
        elif is_in_table and not (re.fullmatch("-+", line) and "=" in header.prefix):
            is_continued = _CONTINUATION_HEADER.fullmatch(_TWO_WORD_HEADING.sub(r"\1_\2", line))
            is_stars_row = line.rstrip("*. ") in names  # R's significance stars, as a block of their own
            if (is_after_row or not rows) and not (_TABLE_END.match(line) or is_continued or is_stars_row):
                raise InputError(
                    f"{source}, line {line_number}: {shorten_repr(line, 80)} is not a term followed by "
                    f"{header.number_count} numbers. Save the whole summary, with each row on one line."
                )
            is_in_table = False
    return rows


def _split_row(line: str, header: _Header) -> tuple[str, str] | None:
    """Return a row's term and coefficient. Terms can contain the delimiter, so cells are counted from the right."""
    if len(line) > _MAX_LINE_LENGTH:
        return None
    if header.delimiter:
        cells = next(csv.reader([line.rstrip(header.delimiter)], delimiter=header.delimiter), [])
    else:
        cells = re.sub(r"< (?=[0-9.]+e-[0-9]+$)", "<", _STARS.sub("", line)).split(" ")
        cells = cells[1:] if header.prefix == "term" and cells[0].strip('"').isdecimal() else cells  # a row number
    numbers = [cell.strip() for cell in cells[-header.number_count :]]
    if len(cells) <= header.number_count or not all(map(_NUMBER.fullmatch, numbers)):
        return None
    name = (header.delimiter or " ").join(cells[: -header.number_count]).strip()
    if len(name) > 1 and name[0] == name[-1] == '"':
        name = name[1:-1].replace('\\"', '"')
    return name, numbers[0]
