"""From the rows of a coefficient table to the weights of terms, with what the schema and the table do not share."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from decimal import Decimal

import pyarrow.compute as pc

from unlogit.importers.bands import Coefficient, find_gaps, resolve_bands
from unlogit.importers.bin_notation import EdgeErrors
from unlogit.importers.printed_numbers import compute_column_rounding_errors, convert_ratio
from unlogit.importers.table_columns import Measure
from unlogit.importers.term_rows import RowParser, RowTerms
from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import normalise_spelling
from unlogit.models.factors import Bin, Curve, Factor, Level, Missing
from unlogit.models.formula.arithmetic import ScaledTerm
from unlogit.tables.fixed_header import get_cell_texts
from unlogit.tables.sheet import Sheet
from unlogit.tables.type_inference import normalise_number_column
from unlogit.utils.errors import InputError, shorten_repr

REFERENCE_NOTE = "reference"
_REFERENCE_CELL = r"(?i)^(1([.,]0*)? ?)?\(?ref(erence|\.)?\)?$"
_GROUPED_NUMBER = re.compile(r"(?<![0-9.])[1-9][0-9]{0,2}\.[0-9]{3}(?![0-9])")
# Significance stars, and a confidence interval in brackets.
_NUMBER_SUFFIX = r"([0-9])\**( ?[(\[][^()\[\]]*[0-9] ?(-|–|,|;|to) ?[^()\[\]]*[)\]])?\**$"


@dataclass
class TableContents:
    coefficients: list[Coefficient] = field(default_factory=list)
    edge_errors: EdgeErrors = field(default_factory=dict)
    unreachable_terms: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Row:
    index: int
    text: str
    class_name: str
    weight: float
    rounding_error: float
    parsed: RowTerms


def read_table_contents(sheet: Sheet, measure: Measure, schema: Schema) -> TableContents:
    """Read a sheet that has the columns of `CoefficientColumns.sheet`."""
    contents = TableContents()
    rows = _expand_remainders(_parse_rows(sheet, measure, schema, contents.notes), sheet, schema)
    _require_distinct_terms(rows, sheet)
    _require_supported_guesses(rows, sheet, schema, contents.notes)
    band_groups: dict[tuple[str, int], list[Coefficient]] = defaultdict(list)
    for row in rows:
        contents.unreachable_terms += row.parsed.unreachable_terms
        for key, error in row.parsed.edge_errors.items():
            contents.edge_errors[key] = min(error, contents.edge_errors.get(key, math.inf))
        input_index = row.parsed.input_index
        group = contents.coefficients if input_index is None else band_groups[row.class_name, input_index]
        group += [
            Coefficient(
                row.class_name,
                scaled.term,
                row.weight * scaled.scale,
                row.rounding_error * abs(scaled.scale),
                row.parsed.notation,
                int(sheet.line_numbers[row.index]),
                row.text,
            )
            for scaled in row.parsed.terms
        ]
    for (_, input_index), group in band_groups.items():
        try:
            resolved, notes = resolve_bands(group, schema.inputs[input_index], has_points=measure == "points")
        except InputError as error:
            raise InputError(f"{sheet.source}, {error}") from error
        contents.coefficients += resolved
        contents.notes += notes
    contents.coefficients.sort(key=lambda coefficient: coefficient.line_number)
    contents.notes += _describe_unlisted_values(rows, sheet, schema) + _describe_special_rows(rows)
    return contents


def _parse_rows(sheet: Sheet, measure: Measure, schema: Schema, notes: list[str]) -> list[_Row]:
    names, bins, class_names, row_notes = (get_cell_texts(sheet, key) for key in ("term", "bin", "class", "note"))
    for index in range(1, len(names)):
        if bins[index] and not names[index]:
            names[index] = names[index - 1]  # a points table names each input once, beside its first bin
    parser = RowParser(schema, names, bins)
    names_with_intervals = {name for name, text in zip(names, bins, strict=True) if text[:1] in tuple("[(<>")}
    cells = get_cell_texts(sheet, "coefficient")
    rows, aliased_names = [], []
    for index, value in enumerate(_read_weights(sheet, measure)):
        name = names[index]
        if not (value and value[0]) and (normalise_spelling(row_notes[index]) == REFERENCE_NOTE or not name):
            continue
        if cells[index] == "NA" and measure == "coefficient":  # R's notation for a collinear term
            aliased_names.append(name)
            continue
        if value is None:
            raise sheet.build_cell_error("coefficient", index, ". Give a finite number: 0 if the term has no effect.")
        if measure == "points" and not bins[index] and name in names_with_intervals:
            raise sheet.build_cell_error(
                "bin", index, f", but {shorten_repr(name)} has bins. Write the bin, or missing."
            )
        if sheet.decimal_mark == "," and _GROUPED_NUMBER.search(bins[index]):
            raise sheet.build_cell_error(
                "bin", index, ", where the point may separate thousands. Remove it, or add a decimal."
            )
        try:
            parsed = parser.parse_row(index)
        except InputError as error:
            is_known_input = parser.design_parser.find_input(name) is not None
            heading = "bin" if bins[index] and is_known_input else "term"
            raise sheet.build_cell_error(heading, index, f", which is not a term. {error}") from error
        text = f"{name}: {bins[index]}" if bins[index] else name
        rows.append(_Row(index, text, class_names[index], *value, parsed))
    if aliased_names:
        notes.append(
            f"The coefficients of {shorten_repr(aliased_names, 200)} are NA, and count as 0, as in R's predict()."
        )
    return rows


def _read_weights(sheet: Sheet, measure: Measure) -> list[tuple[float, float] | None]:
    """Return each row's weight and its rounding error, or None for a cell without a finite number."""
    is_ratio = measure.endswith("ratio")
    cells = sheet.columns["coefficient"]
    are_references = pc.match_substring_regex(cells, _REFERENCE_CELL).to_pylist()
    cells = pc.replace_substring_regex(pc.replace_substring_regex(cells, _REFERENCE_CELL, "0"), _NUMBER_SUFFIX, r"\1")
    texts = normalise_number_column(replace(sheet, columns={"coefficient": cells}), "coefficient").to_pylist()
    numbers = {index: Decimal(text) for index, text in enumerate(texts) if text and math.isfinite(float(text))}
    weights: list[tuple[float, float] | None] = [None] * len(texts)
    for (index, number), error in zip(
        numbers.items(), compute_column_rounding_errors([*numbers.values()]), strict=True
    ):
        if not is_ratio:
            weights[index] = float(number), error
        elif are_references[index] or str(number) == "1":
            weights[index] = 0.0, 0.0
        elif float(number) > error:
            weights[index] = convert_ratio(float(number), error)
        else:
            raise sheet.build_cell_error(
                "coefficient", index, f", but each {measure} must be positive. Print more digits, or give coefficients."
            )
    return weights


def _expand_remainders(rows: list[_Row], sheet: Sheet, schema: Schema) -> list[_Row]:
    """Give each row "else" the levels or intervals that its input's other rows omit."""
    expanded_rows = []
    for row in rows:
        input_index = row.parsed.input_index
        if row.parsed.notation != "remainder" or input_index is None:
            expanded_rows.append(row)
            continue
        item = schema.inputs[input_index]
        siblings = [
            other for other in rows if (other.class_name, other.parsed.input_index) == (row.class_name, input_index)
        ]
        factors = [scaled.term[0] for other in siblings for scaled in other.parsed.terms]
        remainder: list[Factor]
        if item.kind in ("categorical", "boolean") and not any(isinstance(factor, Bin) for factor in factors):
            levels = (Level(input_index, code) for code in range(int(item.low), int(item.high) + 1))
            remainder = [level for level in levels if level not in factors]
        elif any(isinstance(factor, Bin) for factor in factors):
            remainder = [*find_gaps(factors, item, within_range=False)]
        else:
            remainder = [Bin(input_index)]
        terms = tuple(ScaledTerm(1.0, (factor,)) for factor in remainder)
        unreachable_terms = () if terms else row.parsed.unreachable_terms
        expanded_rows.append(replace(row, parsed=RowTerms(terms, "band", input_index, unreachable_terms)))
    return expanded_rows


def _require_distinct_terms(rows: list[_Row], sheet: Sheet) -> None:
    first_row_indices: dict[tuple[str, frozenset[object], int], int] = {}
    for row in rows:
        for scaled in row.parsed.terms:
            key = normalise_spelling(row.class_name), frozenset(scaled.term), len(scaled.term)
            if (first_index := first_row_indices.setdefault(key, row.index)) != row.index:
                heading = "bin" if sheet.columns["bin"][row.index].is_valid else "term"
                raise sheet.build_cell_error(
                    heading, row.index, f", which line {sheet.line_numbers[first_index]} has too. Keep one of them."
                )


def _require_supported_guesses(rows: list[_Row], sheet: Sheet, schema: Schema, notes: list[str]) -> None:
    """R joins an input's name and its level, so `HomeValue` or `Age2` may instead be an input that the schema lacks."""
    numeric_indices = {
        factor.input_index
        for row in rows
        for scaled in row.parsed.terms
        for factor in scaled.term
        if isinstance(factor, Curve)
    }
    guessed_names: dict[str, list[str]] = defaultdict(list)
    for position, row in enumerate(rows):
        for input_index in row.parsed.guessed_input_indices:
            item = schema.inputs[input_index]
            is_supported = len(item.levels) < 2 or _has_known_sibling(rows, position, input_index, len(item.name))
            if input_index in numeric_indices or not is_supported:
                raise sheet.build_cell_error(
                    "term",
                    row.index,
                    f", which is neither an input nor a known level of {item.name!r}. Add the input, or write the "
                    f"term as {item.name}=level.",
                )
            guessed_names[item.name].append(row.text)
    notes += [f"{shorten_repr(texts, 200)} were read as levels of {name!r}." for name, texts in guessed_names.items()]


def _has_known_sibling(rows: list[_Row], position: int, input_index: int, name_length: int) -> bool:
    """Whether a row adjoins a known level of the input that is written alike, as the levels of one factor are."""
    text = rows[position].text
    for step in (-1, 1):
        index = position
        while 0 <= index < len(rows) and input_index in rows[index].parsed.guessed_input_indices:
            index += step
        for scaled in rows[index].parsed.terms if 0 <= index < len(rows) else ():
            has_level = any(isinstance(factor, Level) and factor.input_index == input_index for factor in scaled.term)
            has_same_style = len(scaled.term) == 1 and _get_level_style(text[name_length:]) == _get_level_style(
                rows[index].text[name_length:]
            )
            if has_level and (has_same_style or ":" in text):
                return True
    return False


def _get_level_style(suffix: str) -> tuple[str, bool]:
    """Return the separator that starts `suffix`, if any, and whether the level is capitalised."""
    level = suffix.lstrip("_ .[")
    return suffix.removesuffix(level), level[:1].isupper()


def _describe_unlisted_values(rows: list[_Row], sheet: Sheet, schema: Schema) -> list[str]:
    """Describe the values that no row lists, unless they are clearly the reference."""
    factors_by_input: dict[int, list[Factor]] = defaultdict(list)
    # An input with a row that scores 0, or with a level that the schema lacks, may have its reference elsewhere.
    indices_with_reference, band_indices = set[int](), set[int]()
    for row in rows:
        factors = [scaled.term[0] for scaled in row.parsed.terms if len(scaled.term) == 1]
        for factor in factors:
            if isinstance(factor, Bin | Level | Missing | Curve):
                factors_by_input[factor.input_index].append(factor)
                if row.weight == 0 and isinstance(factor, Bin | Level):
                    indices_with_reference.add(factor.input_index)
        indices_with_reference.update(row.parsed.unreachable_input_indices)
        for input_index in row.parsed.unreachable_input_indices:
            factors_by_input.setdefault(input_index, [])
        if row.parsed.notation == "band" and row.parsed.input_index is not None:
            band_indices.add(row.parsed.input_index)
    notes = []
    for input_index, factors in factors_by_input.items():
        item = schema.inputs[input_index]
        if item.kind == "categorical":
            codes = {factor.code for factor in factors if isinstance(factor, Level)}
            unlisted = [str(level) for code, level in enumerate(item.levels) if code not in codes]
            if not codes and len(unlisted) > 1 and input_index in indices_with_reference:
                raise InputError(
                    f"{sheet.source} has levels of {item.name!r}, but none of {shorten_repr(item.levels)}. "
                    "Spell the levels as the inputs do."
                )
        elif input_index in band_indices and any(isinstance(factor, Bin) for factor in factors):
            unlisted = [gap.format_for_input(item) for gap in find_gaps(factors, item)]
        else:
            unlisted = []
        if len(unlisted) > 1 or (unlisted and input_index in indices_with_reference):
            notes.append(
                f"The document lists no weight for {shorten_repr(unlisted, 200)} of {item.name!r}, so each scores 0."
            )
        if item.missing and Missing(input_index) not in factors:
            notes.append(f"The document does not say how a missing {item.name!r} is scored, so it scores 0.")
    return notes


def _describe_special_rows(rows: list[_Row]) -> list[str]:
    special_rows = [row for row in rows if row.parsed.is_special]
    notes = [
        f"{shorten_repr(row.text)} was applied to the special values that the schema states outside the input's range."
        for row in special_rows
        if row.parsed.terms
    ]
    if len(notes) < len(special_rows):
        notes.append(
            "The rows for special codes do not list the codes, so they were not applied. If the model has any, write "
            "them in the bin column, as in [-999 -998]."
        )
    return notes
