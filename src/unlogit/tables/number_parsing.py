"""Parsing locale-formatted numbers: decimal commas, thousands separators, percent and currency signs."""

import re
from collections.abc import Iterable
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from unlogit.tables.sheet import Column

# Missing values in a numeric or boolean column. In a categorical column they are levels.
MISSING_VALUE_TOKENS = ("na", "n/a", "#n/a", "nan", "<na>", "null", "none", "nil", "\\n", "-", "--", "–", "—", "?", ".")
# These patterns must be valid in both Python and Arrow (RE2).
_GROUP_SEPARATORS = " '’\u00a0\u202f"
_SYMBOLS = "[$€£¥₹%]"
_PADDED_SYMBOL = f"[{_GROUP_SEPARATORS}]?{_SYMBOLS}[{_GROUP_SEPARATORS}]?"
# The number of cells sampled to detect a file's decimal mark.
_SAMPLE_CELL_COUNT = 5_000


def _build_number_pattern(mark: str) -> str:
    group_separator = f"[{_GROUP_SEPARATORS}{_get_other_mark(mark)}]"
    integer_part = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group_separator}[0-9]{{3}})+)"
    number = f"(?:{integer_part}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]{{1,4}})?"
    return f"^(?:[-+−]?(?:{_PADDED_SYMBOL})?|{_PADDED_SYMBOL}[-−]){number}(?:{_PADDED_SYMBOL})?$"


def _get_other_mark(mark: str) -> str:
    return "." if mark == "," else ","


_NUMBER_PATTERNS = {mark: re.compile(_build_number_pattern(mark)) for mark in ".,"}


def is_number(text: str) -> bool:
    return any(pattern.match(text.strip()) for pattern in _NUMBER_PATTERNS.values())


def detect_decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """Return the decimal mark of the cells that parse with only one mark, or "" if it is undetermined."""
    detected_marks: set[str] = set()
    has_commas = False
    for cell in islice(cells, _SAMPLE_CELL_COUNT):
        marks = [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.match(cell.strip())]
        detected_marks.update(marks if len(marks) == 1 else ())
        has_commas |= bool(marks) and "," in cell
    if not detected_marks:
        return "." if delimiter == "," and not has_commas else ""
    return detected_marks.pop() if len(detected_marks) == 1 else ""


def match_numbers(texts: Column, mark: str) -> Column:
    """Return a boolean column: whether each text is a number with the decimal mark `mark`."""
    return pc.match_substring_regex(texts, _NUMBER_PATTERNS[mark].pattern)


def normalise_numbers(texts: Column, mark: str) -> Column:
    """Remove thousands separators and symbols, and use a decimal point. The digits are unchanged."""
    texts = pc.replace_substring_regex(texts, f"[{_GROUP_SEPARATORS}{_get_other_mark(mark)}]|{_SYMBOLS}|^[+]", "")
    return pc.replace_substring(pc.replace_substring(texts, "−", "-"), ",", ".")


def cast_numbers(texts: Column) -> Column:
    """Cast to int64 if every text is an integer, else to the nearest float64. Other text raises ArrowInvalid."""
    numbers = texts.cast(pa.float64())
    is_integer = pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(texts[:100], "-"))).as_py()
    try:
        return texts.cast(pa.int64()) if is_integer else numbers
    except pa.ArrowInvalid:
        return numbers
