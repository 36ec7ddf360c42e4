"""Parsing the term that a row of a coefficient table names, in any supported notation."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from unlogit.importers.bin_notation import MISSING_BIN_NAMES, EdgeErrors, ParsedBin, is_level_list, parse_bin
from unlogit.importers.design_names import MAX_NAME_LENGTH, DesignNameParser
from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import find_name, normalise_name_spelling, normalise_spelling
from unlogit.models.factors import Bin, Level, Missing
from unlogit.models.formula.arithmetic import ScaledTerm, require_defined
from unlogit.models.formula.names import parse_term_name
from unlogit.utils.errors import InputError, shorten_repr

# formula: an expression, added to the others. band: one of an input's mutually exclusive bins.
# comparison: `age >= 30` without brackets, which can be either. remainder: whatever the input's other bins omit.
type Notation = Literal["formula", "band", "comparison", "remainder"]

_INTERCEPT_NAMES = ("intercept", "(intercept)", "const", "constant", "bias", "base", "basepoints", "basescore")
_REMAINDER_NAMES = ("else", "otherwise", "all other", "all others")
# Between an input's name and its bin or level: "age: 18-25", "age in [18, 25)", "region_north".
_NAME_SEPARATOR = re.compile(r" in | ?[:=_] ?| (?![-+])|(?=[\[(])|(?<![<>])(?=[<>≤≥])")


@dataclass(frozen=True)
class RowTerms:
    """The terms that share a row's coefficient."""

    terms: tuple[ScaledTerm, ...]
    notation: Notation = "formula"
    # The input of a row that may be an alternative to that input's other rows.
    input_index: int | None = None
    # What the row names but no row of the schema can reach, as written.
    unreachable_terms: tuple[str, ...] = ()
    edge_errors: EdgeErrors = field(default_factory=dict)
    # Both as in `DesignColumn`.
    guessed_input_indices: tuple[int, ...] = ()
    unreachable_input_indices: tuple[int, ...] = ()
    # Whether it is optbinning's row for special codes, which does not list them.
    is_special: bool = False


def get_intercept_name(schema: Schema) -> str:
    return "(intercept)" if "intercept" in schema.input_indices else "intercept"


class RowParser:
    """Parses the rows of one table. `names` and `bins` are its term and bin columns, with "" for an empty cell."""

    def __init__(self, schema: Schema, names: list[str], bins: list[str]) -> None:
        self.schema, self.names, self.bins = schema, names, bins
        self.design_parser = DesignNameParser(schema)
        self.names_with_lists = {name for name, text in zip(names, bins, strict=True) if is_level_list(text)}
        self.special_row_indices = _find_special_rows(names, bins)

    def parse_row(self, row_index: int) -> RowTerms:
        name = self.names[row_index]
        if not name:
            raise InputError("Name the term, or remove the row.")
        input_index = self.design_parser.find_input(name)
        if input_index is None and normalise_name_spelling(name) in _INTERCEPT_NAMES:
            return RowTerms((ScaledTerm(1.0),))
        if not self.bins[row_index]:
            return self._parse_name(name, is_input=input_index is not None)
        if input_index is None:
            input_index = self.schema.input_indices[find_name(name, self.schema.input_indices, "It", "input")]
        return self._parse_bin_cell(row_index, input_index)

    def _parse_bin_cell(self, row_index: int, input_index: int) -> RowTerms:
        name, text, item = self.names[row_index], self.bins[row_index], self.schema.inputs[input_index]
        prefers_lists = name in self.names_with_lists
        parsed = parse_bin(text, input_index, item, prefers_lists)
        is_plain_special = normalise_spelling(text) == "special"
        is_unknown = parsed is None or not parsed.factors or (prefers_lists and is_plain_special)
        if is_unknown and normalise_spelling(text) in _REMAINDER_NAMES:
            return RowTerms((), "remainder", input_index, (f"{name}: {text}",))
        if is_unknown and (is_plain_special or row_index in self.special_row_indices):
            # Codes inside the range may have been inferred from the examples, so only those outside it are stated.
            codes = [code for code in item.special if is_plain_special and not item.low <= code <= item.high]
            levels = tuple(Level(input_index, code if item.kind == "continuous" else int(code)) for code in codes)
            parsed = ParsedBin(levels, () if levels else (text,))
            return replace(_build_band_row(name, parsed, input_index), is_special=True, unreachable_input_indices=())
        if parsed is None:
            raise InputError(f"Write {shorten_repr(text)} as one of that input's levels, or as a bin such as [18, 25).")
        return _build_band_row(name, parsed, input_index)

    def _parse_name(self, name: str, is_input: bool) -> RowTerms:
        if term := parse_term_name(name, self.schema):
            require_defined(term, self.schema)
            if any(
                isinstance(factor, Missing) and not self.schema.inputs[factor.input_index].missing for factor in term
            ):
                return RowTerms((), unreachable_terms=(name,))
            level = term[0] if len(term) == 1 and isinstance(term[0], Level) else None
            return RowTerms((ScaledTerm(1.0, term),), input_index=level.input_index if level else None)
        band_row = None if is_input else self._parse_name_with_bin(name)
        if band_row is not None:
            return band_row
        column = self.design_parser.parse_name(name)
        if column.term is not None and not column.term.term:
            raise InputError("Name an input, or write intercept.")
        terms = () if column.term is None else (column.term,)
        row = RowTerms(
            terms,
            "formula",
            None,
            () if terms else (name,),
            column.edge_errors,
            column.guessed_input_indices,
            column.unreachable_input_indices,
        )
        match terms:
            case (ScaledTerm(1.0, (Bin() as interval,)),) if not re.search(r"[\[(]|TRUE$", name):  # 25 <= age < 40
                return replace(row, notation="comparison", input_index=interval.input_index)
            case _:
                return row

    def _parse_name_with_bin(self, text: str) -> RowTerms | None:
        """Parse the first split of `text` into an input's name and a bin or level."""
        for separator in _NAME_SEPARATOR.finditer(text[:MAX_NAME_LENGTH]):
            name, bin_text = text[: separator.start()], text[separator.end() :]
            input_index = self.design_parser.find_input(name)
            if input_index is None or bin_text in self.schema.input_indices:
                continue
            if not separator[0] and bin_text.startswith("[") and bin_text.endswith("]") and is_level_list(bin_text):
                continue  # patsy's home[T.rent]
            parsed = parse_bin(bin_text, input_index, self.schema.inputs[input_index])
            # After "_" or a space, text that is no known level may be the rest of another input's name.
            is_explicit = (
                separator[0] in (": ", " : ", " = ", " in ") or normalise_spelling(bin_text) in MISSING_BIN_NAMES
            )
            if parsed is not None and (parsed.factors or is_explicit):
                row = _build_band_row(name, parsed, input_index)
                if separator[0] == "_" and self._is_plain_value(parsed, input_index):  # income_2 may be a square
                    if not self.design_parser.may_be_coded_level(input_index, bin_text):
                        continue
                    return replace(row, guessed_input_indices=(input_index,))
                is_comparison = bin_text.startswith(tuple("<>≤≥")) and ":" not in separator[0]
                return replace(row, notation="comparison") if is_comparison else row
        return None

    def _is_plain_value(self, parsed: ParsedBin, input_index: int) -> bool:
        """Whether `parsed` is one value of a numeric input, and not a special one."""
        item = self.schema.inputs[input_index]
        codes = [factor.code for factor in parsed.factors if isinstance(factor, Level)]
        return item.kind in ("integer", "continuous") and any(code not in item.special for code in codes)


def _build_band_row(name: str, parsed: ParsedBin, input_index: int) -> RowTerms:
    terms = tuple(ScaledTerm(1.0, (factor,)) for factor in parsed.factors)
    unreachable_terms = tuple(f"{name}: {part}" for part in parsed.unreachable_parts)
    return RowTerms(
        terms,
        "band",
        input_index,
        unreachable_terms,
        parsed.edge_errors,
        unreachable_input_indices=(input_index,) if parsed.has_unknown_level else (),
    )


def _find_special_rows(names: list[str], bins: list[str]) -> set[int]:
    """Return the rows between an input's last bin and its row "Missing", where optbinning names groups of codes."""
    special_row_indices: set[int] = set()
    for end in (index for index, text in enumerate(bins) if text == "Missing"):
        start = end
        while start and names[start - 1] == names[end] and re.fullmatch(r"(?!Missing$)[^\W\d][\w -]*", bins[start - 1]):
            start -= 1
        last_bin = bins[start - 1] if start and names[start - 1] == names[end] else ""
        if last_bin.endswith(", inf)") or is_level_list(last_bin):
            special_row_indices.update(range(start, end))
    return special_row_indices
