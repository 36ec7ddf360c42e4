"""Inferring a column's type: numeric, boolean or categorical."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unlogit.inputs.input import Label
from unlogit.inputs.spelling import BOOLEANS, normalise_spelling
from unlogit.tables import number_parsing
from unlogit.tables.sheet import Column, Sheet, is_text, to_numpy_mask
from unlogit.utils.arrays import Mask
from unlogit.utils.errors import shorten_repr

# The maximum number of distinct digit strings that may be category codes rather than numbers.
MAX_CODE_LEVEL_COUNT = 20
_RANGE_LABEL = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?\+|\d+ ?[-–] ?\d+")
_POSTCODE = re.compile(r"(.*[ _])?(zip([ _]?code)?|post(al)?[ _]?code|plz)")
# pandas writes an integer column with missing values as 1.0, 2.0. This many integral values rule out chance.
_MIN_INTEGRAL_VALUE_COUNT = 3


@dataclass(frozen=True, eq=False)
class InferredColumn:
    column: Column
    notes: tuple[str, ...] = ()


def infer_column_type(sheet: Sheet, name: str, keep_spellings: bool = False) -> InferredColumn:
    """Cast a column to its inferred type. With `keep_spellings`, ambiguous text is categorical and is not merged."""
    column = sheet.columns[name]
    inferred = _infer_text_type(sheet, name, keep_spellings) if is_text(column) else InferredColumn(column)
    return replace(inferred, column=_restore_integer_type(_normalise_non_finite(sheet, name, inferred.column)))


def convert_to_frame_column(name: str, column: Column) -> Any:
    if pa.types.is_integer(column.type) and _POSTCODE.fullmatch(normalise_spelling(name)):
        return column.dictionary_encode().to_pandas()
    if pa.types.is_integer(column.type) and column.null_count:
        return column.cast(pa.int64()).to_pandas(types_mapper=lambda _: pd.Int64Dtype())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.to_numpy(zero_copy_only=False)  # one Series per column is slow for a wide table
    return column.to_pandas()


def list_spellings(sheet: Sheet, name: str, inferred_column: Column) -> dict[str, Label]:
    """Map each spelling in the file to its level, most frequent first. Return {} if no spelling changed."""
    raw_column = sheet.untrimmed_columns.get(name, sheet.columns[name])
    if not is_text(raw_column) or not (is_text(inferred_column) or pa.types.is_boolean(inferred_column.type)):
        return {}
    pairs = pa.table({"spelling": raw_column, "level": inferred_column}).drop_null()
    counts = pairs.group_by(["spelling", "level"]).aggregate([([], "count_all")])
    rows = counts.sort_by([("count_all", "descending"), ("spelling", "ascending")]).to_pylist()
    spellings = {row["spelling"]: row["level"] for row in rows}
    return spellings if any(spelling != level for spelling, level in spellings.items()) else {}


def normalise_number_column(sheet: Sheet, name: str) -> Column:
    """Return a numeric column as strings in the notation that `float` parses. Missing values are null."""
    texts = replace_placeholders_with_null(sheet.columns[name].cast(pa.string()))
    matches_by_mark = {mark: to_numpy_mask(number_parsing.match_numbers(texts, mark)) for mark in ".,"}
    is_present = to_numpy_mask(texts.is_valid())
    marks = [mark for mark in ".," if (matches_by_mark[mark] == is_present).all()]
    if not marks:
        likely_mark = max(matches_by_mark, key=lambda mark: (matches_by_mark[mark].sum(), mark == sheet.decimal_mark))
        raise sheet.build_cell_error(
            name,
            int(np.argmax(is_present & ~matches_by_mark[likely_mark])),
            f", which is not a number with the decimal mark {likely_mark!r}. Correct it or leave the cell empty.",
        )
    if len(marks) == 2:
        if not sheet.decimal_mark and (is_ambiguous := to_numpy_mask(pc.match_substring_regex(texts, "[.,]"))).any():
            raise sheet.build_cell_error(
                name,
                int(np.argmax(is_ambiguous)),
                ", where the mark may be a decimal mark or a thousands separator. "
                "Save the file with comma delimiters, decimal points and no thousands separators.",
            )
        marks = [sheet.decimal_mark or "."]
    return number_parsing.normalise_numbers(texts, marks[0])


def read_numbers(sheet: Sheet, name: str) -> Column:
    """Parse a column that must be numeric, without loss of precision."""
    column = sheet.columns[name]
    if is_text(column):
        plain_numbers = _try_cast_plain_numbers(sheet, column)
        column = (
            number_parsing.cast_numbers(normalise_number_column(sheet, name))
            if plain_numbers is None
            else plain_numbers
        )
    return _normalise_non_finite(sheet, name, column)


def find_invalid_numbers(sheet: Sheet, name: str) -> Mask:
    """Return which cells hold other text, in a column that is intended as numeric."""
    column, is_invalid = sheet.columns[name], np.zeros(len(sheet), dtype=bool)
    if not is_text(column):
        return is_invalid
    texts = replace_placeholders_with_null(column)
    unique_texts = pc.unique(texts).drop_null()
    if not _is_numeric(texts, unique_texts, sheet.is_typed, keep_spellings=False):
        return is_invalid
    return to_numpy_mask(pc.is_in(texts, unique_texts.filter(~_match_any_notation(unique_texts))))


def has_percent(column: Column) -> bool:
    return is_text(column) and bool(pc.any(pc.ends_with(column, "%")).as_py())


def _try_cast_plain_numbers(sheet: Sheet, texts: Column) -> Column | None:
    try:
        numbers = number_parsing.cast_numbers(texts)
    except pa.ArrowInvalid:
        return None
    return numbers if sheet.decimal_mark == "." or pa.types.is_integer(numbers.type) else None


def _infer_text_type(sheet: Sheet, name: str, keep_spellings: bool) -> InferredColumn:
    column = sheet.columns[name]
    if pc.any(pc.match_substring_regex(column[:10_000], "^0[0-9]+$")).as_py():
        return _merge_spellings(sheet, name, keep_spellings)  # codes such as "01", or zip codes
    if not sheet.is_typed and (plain_numbers := _try_cast_plain_numbers(sheet, column)) is not None:
        return InferredColumn(plain_numbers)
    texts = replace_placeholders_with_null(column)
    unique_texts = pc.unique(texts).drop_null()
    if 0 < len(unique_texts) <= MAX_CODE_LEVEL_COUNT and all(
        text.lower() in BOOLEANS for text in unique_texts.to_pylist()
    ):
        booleans = pa.array([BOOLEANS[text.lower()] for text in unique_texts.to_pylist()])
        return InferredColumn(booleans.take(pc.index_in(texts, unique_texts)))
    if not _is_numeric(texts, unique_texts, sheet.is_typed, keep_spellings):
        inferred = _merge_spellings(sheet, name, keep_spellings)
        if sheet.is_typed and pc.all(pc.ascii_is_decimal(unique_texts)).as_py():
            return replace(
                inferred, notes=(f"Column {shorten_repr(name)} holds numbers as text, so it is a category.",)
            )
        return inferred
    numbers = read_numbers(sheet, name)
    if not has_percent(column):
        return InferredColumn(numbers)
    _require_consistent_percent(sheet, name)
    note = f"Column {shorten_repr(name)} is in percent, and is read as written: 45% is 45, not 0.45."
    return InferredColumn(numbers, (note,))


def _require_consistent_percent(sheet: Sheet, name: str) -> None:
    lacks_percent = to_numpy_mask(
        pc.invert(pc.match_substring_regex(replace_placeholders_with_null(sheet.columns[name]), "%$|^0$"))
    )
    if lacks_percent.any():
        raise sheet.build_cell_error(
            name, int(np.argmax(lacks_percent)), ", while others have a % sign. Use it in every cell or in none."
        )


def _match_any_notation(texts: Column) -> Mask:
    return to_numpy_mask(pc.or_(number_parsing.match_numbers(texts, "."), number_parsing.match_numbers(texts, ",")))


def _is_numeric(texts: Column, unique_texts: Column, is_typed: bool, keep_spellings: bool) -> bool:
    """Return whether the column is intended as numeric, so that a non-numeric cell is an error."""
    is_number = _match_any_notation(unique_texts)
    numbers, non_numbers = unique_texts.filter(is_number), unique_texts.filter(~is_number)
    may_be_codes = len(numbers) <= MAX_CODE_LEVEL_COUNT and pc.all(pc.ascii_is_decimal(numbers)).as_py()
    if not len(non_numbers):
        return len(numbers) > 0 and not (is_typed and may_be_codes)
    non_number_count = int(to_numpy_mask(pc.is_in(texts, non_numbers)).sum())
    if keep_spellings or 2 * non_number_count > len(texts) - texts.null_count:
        return False
    return not may_be_codes or (
        non_number_count == len(non_numbers) and not all(map(_RANGE_LABEL.fullmatch, non_numbers.to_pylist()))
    )


def replace_placeholders_with_null(texts: Column) -> Column:
    return pc.if_else(
        pc.is_in(pc.ascii_lower(texts), pa.array(number_parsing.MISSING_VALUE_TOKENS, texts.type)), None, texts
    )


def _merge_spellings(sheet: Sheet, name: str, keep_spellings: bool) -> InferredColumn:
    """Merge levels that differ only in letter case or whitespace into their most frequent spelling."""
    column = sheet.columns[name]
    value_counts = pc.value_counts(column.drop_null())
    counts = dict(zip(value_counts.field("values").to_pylist(), value_counts.field("counts").to_pylist(), strict=True))
    groups = defaultdict(list)
    style_counts = Counter(map(_get_case_style, counts))
    for level in sorted(
        counts, key=lambda level: (-counts[level], -style_counts[_get_case_style(level)], level.isupper())
    ):
        groups[normalise_spelling(level)].append(level)
    if keep_spellings or len(groups) == len(counts):
        return InferredColumn(column)
    level_by_spelling = {level: levels[0] for levels in groups.values() for level in levels}
    replacements = {level: canonical for level, canonical in level_by_spelling.items() if level != canonical}
    for level, canonical in replacements.items():
        # Case can be significant in short codes (the genotypes AA, Aa and aa), unless one spelling is rare.
        if (
            len(level) <= 2
            and normalise_spelling(level) != "no"
            and 4 * counts[level] > counts[canonical]
            and counts[level] > 1
        ):
            raise sheet.build_cell_error(
                name,
                pc.index(column, level).as_py(),
                f" and elsewhere {canonical!r}. If they are one level, use one spelling; if two, name the column "
                "with --keep.",
            )
    merged_column = pa.array(list(level_by_spelling.values())).take(
        pc.index_in(column, pa.array(list(level_by_spelling), column.type))
    )
    return InferredColumn(
        merged_column, (f"In column {shorten_repr(name)}, these are read alike: {shorten_repr(replacements)}.",)
    )


def _get_case_style(text: str) -> tuple[bool, bool]:
    return text.isupper(), text.islower()


def _normalise_non_finite(sheet: Sheet, name: str, column: Column) -> Column:
    """Raise InputError for an infinite value, and replace NaN with null."""
    if pa.types.is_floating(column.type) and not np.isfinite(column.to_numpy(zero_copy_only=False)).all():
        if (is_infinite := to_numpy_mask(pc.is_inf(column))).any():
            raise sheet.build_cell_error(
                name, int(np.argmax(is_infinite)), ". Give a finite number or leave the cell empty."
            )
        return pc.if_else(pc.is_nan(column), None, column)
    return column


def _restore_integer_type(column: Column) -> Column:
    """Cast a float column with missing values to int64 if all its values are integral."""
    if pa.types.is_float64(column.type) and 0 < column.null_count <= len(column) - _MIN_INTEGRAL_VALUE_COUNT:
        try:
            return column.cast(pa.int64())
        except pa.ArrowInvalid:
            return column
    return column
