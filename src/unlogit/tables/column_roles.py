"""Distinguishing input columns from indexes, identifiers, timestamps and labels.

A column that is certainly not an input is dropped with a note. An ambiguous one raises an error that requests --drop
or --keep.
"""

import re
from dataclasses import replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from unlogit.inputs.spelling import normalise_spelling
from unlogit.tables.number_parsing import is_number
from unlogit.tables.sheet import UNNAMED_PREFIX, Column, Sheet, is_text
from unlogit.tables.type_inference import MAX_CODE_LEVEL_COUNT
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.keys import find_keys, is_credential_name, mask_keys

_INDEX_NAME = re.compile(
    r"unnamed \d+|index level \d+|index|idx|row( ?(id|names?|number|num|no))?|id|u?uid|guid|#|nr|no"
)
_IDENTIFIER_NAME = re.compile(r".* (id|uuid|guid|key)|id .*|(customer|user|client|patient|request|passenger)id")
_CLIENT_NAME = re.compile(r"\b(client|user|caller|consumer|tenant|key|auth|session)\b")
_LABEL_NAME = re.compile(
    r"target|labels?|outcome|ground truth|prediction|y (true|pred|test|train|hat)"
    r"|(true|predicted|class) (label|class)"
)
_LIKELY_LABEL_NAME = re.compile(
    r"class|result|response|output|answer|decision|diagnosis|species|default(ed)?|churn(ed)?|survived|approved"
    r"|(is )?fraud|predicted|pred|prob(a|ability)?"
)
_TOTAL_CELL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?")
_TIMESTAMP_NAME = re.compile(r"timestamp|ts|datetime|(created|logged|received|requested) at")
_REQUEST_TIME_NAME = re.compile(
    r"((request|event|start|log|inference) )?(timestamp|ts|time|date ?time|date)( (utc|local|iso8601|unix|ms|ns))?"
    r"|asctime|(created|logged|received|requested|started)( at)?"
)
_SERVER_FIELD_NAME = re.compile(
    r"(latency|duration|elapsed|response time) (ms|us|ns)|(http status|status code)( code)?|(http )?user agent"
    r"|remote (addr|address|ip)|client ip"
)
_DATE_CELL = r"^([0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4})([ T][0-9]{1,2}:.*)?$"
# With fewer rows, a real input's values may all be distinct by chance.
_MIN_IDENTIFIER_ROW_COUNT = 10


def drop_total_row(sheet: Sheet) -> Sheet:
    """Drop the last row if it is labelled as a total."""
    column = next((cells for cells in sheet.columns.values() if cells[-1].is_valid), None)
    if (
        column is None
        or not is_text(column)
        or not _TOTAL_CELL.fullmatch(normalise_spelling(last_cell := column[-1].as_py()))
    ):
        return sheet
    if not 0 < pc.index(column, last_cell).as_py() == len(sheet) - 1:
        return sheet  # a level that other rows have too
    note = f"Left out line {sheet.line_numbers[-1]}, which starts with {last_cell!r}."
    return replace(sheet.filter_rows(sheet.line_numbers < sheet.line_numbers[-1]), notes=(*sheet.notes, note))


def get_exclusion_reason(sheet: Sheet, name: str, is_log: bool) -> str | None:
    """Return why the column is not an input, or None if it is one. Raise InputError if it is ambiguous."""
    column, normalised_name = sheet.columns[name], _normalise_name(name)
    if column.null_count == len(column):
        return "it is empty"
    if _TIMESTAMP_NAME.fullmatch(normalised_name) or _is_date_column(column):
        return "it holds dates or times"
    if len(sheet.columns) == 1:
        return None
    if is_log and _SERVER_FIELD_NAME.fullmatch(normalised_name):
        return "it describes the connection"
    if _has_credentials(name, column):
        return "it holds keys or tokens"
    if _LABEL_NAME.fullmatch(normalised_name) or (
        normalised_name == "y" and not {"x", "z"} & set(map(_normalise_name, sheet.columns))
    ):
        return "it is a label"
    if _INDEX_NAME.fullmatch(normalised_name) and _is_unique_key(column):
        return "it is an index or identifier"
    if _IDENTIFIER_NAME.fullmatch(normalised_name) and _is_unique_key(column):
        if len(column) >= _MIN_IDENTIFIER_ROW_COUNT or _is_row_counter(column):
            return "it is an identifier"
        raise _build_ambiguity_error(sheet, name, "may be an identifier")
    if name.startswith(UNNAMED_PREFIX) or normalised_name == "id":
        raise _build_ambiguity_error(sheet, name, "may be an index or identifier, though its values repeat")
    if not is_log and _LIKELY_LABEL_NAME.fullmatch(normalised_name) and name == list(sheet.columns)[-1]:
        raise _build_ambiguity_error(sheet, name, "may be the label that the model predicts")
    if _is_free_text(column):
        raise _build_ambiguity_error(
            sheet,
            name,
            f"holds text that seldom repeats, such as {shorten_repr(mask_keys(_sample_cells(column)[0]), 40)}",
        )
    return None


def is_request_time_name(name: str) -> bool:
    return bool(_REQUEST_TIME_NAME.fullmatch(_normalise_name(name)))


def get_ambiguity_note(sheet: Sheet, name: str) -> str | None:
    """Return a note if a column that is kept as an input resembles an identifier or a label."""
    normalised_name, column = _normalise_name(name), sheet.columns[name]
    has_ambiguous_name = _IDENTIFIER_NAME.fullmatch(normalised_name) or _LIKELY_LABEL_NAME.fullmatch(normalised_name)
    if has_ambiguous_name or (len(column) >= _MIN_IDENTIFIER_ROW_COUNT and _is_row_counter(column)):
        return f"Column {shorten_repr(name)} is taken for an input. If the model does not take it, use --drop."
    return None


def _build_ambiguity_error(sheet: Sheet, name: str, reason: str) -> InputError:
    formatted_name = shorten_repr(name)
    return InputError(
        f"{sheet.source}: column {formatted_name} {reason}. Exclude it with --drop {formatted_name}, "
        f"or use --keep {formatted_name} if it is an input."
    )


@lru_cache(maxsize=1)
def _normalise_name(name: str) -> str:
    """Convert a name to lower-case words: CustomerID and customer_id both give "customer id"."""
    return " ".join(re.findall(r"[^\W_]+|#", normalise_spelling(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def _sample_cells(column: Column) -> list[str]:
    return [str(value) for value in column.drop_null()[: 2 * MAX_CODE_LEVEL_COUNT].to_pylist()]


def _is_date_column(column: Column) -> bool:
    return is_text(column) and all(re.match(_DATE_CELL, text) for text in _sample_cells(column))


def _has_credentials(name: str, column: Column) -> bool:
    """Return whether the column contains credentials, which as levels of an input would leak into every output."""
    if not is_text(column) or all(map(is_number, sample := _sample_cells(column))):
        return False
    return is_credential_name(name) or (
        bool(_CLIENT_NAME.search(_normalise_name(name))) and any(map(find_keys, sample))
    )


def _is_unique_key(column: Column) -> bool:
    """Return whether the values are unique integers or unique strings."""
    has_fractions = any(is_number(text) and not re.fullmatch(r"\d+(\.0)?", text) for text in _sample_cells(column))
    return not has_fractions and not pa.types.is_boolean(column.type) and len(pc.unique(column)) == len(column)


def _is_row_counter(column: Column) -> bool:
    sample = _sample_cells(column)
    return any(sample == [str(start + index) for index in range(len(sample))] for start in (0, 1))


def _is_free_text(column: Column) -> bool:
    if not is_text(column) or 2 * sum(map(is_number, sample := _sample_cells(column))) >= len(sample):
        return False
    distinct_count = pc.count_distinct(column).as_py()
    if (
        any(character.isdigit() for character in sample[0])
        and distinct_count == len(column) >= _MIN_IDENTIFIER_ROW_COUNT
    ):
        return True
    return bool(distinct_count > MAX_CODE_LEVEL_COUNT and distinct_count > 0.9 * (len(column) - column.null_count))
