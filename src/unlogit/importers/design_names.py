"""The names that patsy, formulaic and R give to the columns of a design matrix.

A name is one or more factors joined by ":". A factor is an expression, such as `np.log(x)`, or a variable with one of
its levels: `C(home)[T.rent]` in patsy, `factor(home)rent` or `homerent` in R.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property

from unlogit.importers.bin_notation import EdgeErrors, ParsedBin, parse_interval, parse_level
from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import find_name, normalise_name_spelling
from unlogit.models.factors import Bin, Curve, Missing
from unlogit.models.formula.arithmetic import ScaledTerm
from unlogit.models.formula.effects import parse_scaled_term
from unlogit.models.formula.syntax import NUMBER_PATTERN, unquote_name
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_NESTING

MAX_NAME_LENGTH = 500
_FACTOR_SEPARATOR = re.compile(r"(?<!:):(?!:)| \* ")
_CALL_START = re.compile(r"(?:\w+::|pd\.|np\.)?([\w.]*)\(")
_CALL_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[()\[\],]""")
_CATEGORY_FUNCTIONS = ("C", "factor", "as.factor", "as.character", "relevel", "fct_relevel", "ordered")
_CUT_FUNCTIONS = ("cut", "qcut")
_DATA_DEPENDENT_FUNCTIONS = re.compile(r"\b(bs|ns|cr|cc|te|rcs|pspline|scale|center|standardize)\(")
_OTHER_CONTRAST = re.compile(r"\b(Sum|Poly|Helmert|Diff|contr\.(?:sum|poly|helmert))\b")
_POLYNOMIAL_CONTRAST = re.compile(r"\.[LQC]|\^[0-9]+")
_PANDAS_INTERVAL = re.compile(r"Interval\(([^,]+), ([^,]+), closed='(left|right|both|neither)'\)")
_LITERAL_BREAKS = re.compile(r"(?:(?:breaks|bins) ?= ?)?(?:c\(|\[)((?:[-+0-9e., ]|Inf|np\.inf)+)[)\]]")
_REWRITES = (
    (re.compile(r"""\bQ\((['"])(.*?)\1\)"""), r"`\2`"),
    (re.compile(rf"np\.power\(([^(),]+), ?(-?{NUMBER_PATTERN})\)"), r"((\1)^\2)"),
    (re.compile(r"np\.square\(([^(),]+)\)"), r"((\1)^2)"),
    (re.compile(r"(?<![\w`])[\w.]+\$(?=[^\W\d]|`)"), ""),  # R's data$column
)
# The significant digits to which R's cut() rounds its labels, unless it prints more: the default of `dig.lab`.
_CUT_LABEL_DIGIT_COUNT = 3
# `grade2` is the level 2 of an integer input only if that has at most this many values. Empirical.
_MAX_CODED_LEVEL_COUNT = 32


@dataclass(frozen=True)
class DesignColumn:
    """`term` is None if the column is 0 on every row of the schema."""

    term: ScaledTerm | None
    edge_errors: EdgeErrors = field(default_factory=dict)
    # The inputs that the name only starts with, where the rest is not a level that the schema lists.
    guessed_input_indices: tuple[int, ...] = ()
    # The inputs of which the name has a level that the schema lacks.
    unreachable_input_indices: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class DesignNameParser:
    schema: Schema

    @cached_property
    def _indices_by_key(self) -> dict[str, set[int]]:
        indices_by_key: dict[str, set[int]] = {}
        for name, index in self.schema.input_indices.items():
            for spelling in (name, re.sub(r"[^\w.]", ".", name)):  # the second as R's make.names spells it
                indices_by_key.setdefault(normalise_name_spelling(spelling), set()).add(index)
        return indices_by_key

    def find_input(self, name: str) -> int | None:
        """Return the index of the only input that `name` denotes, in any spelling."""
        if name in self.schema.input_indices:
            return self.schema.input_indices[name]
        indices = self._indices_by_key.get(
            normalise_name_spelling(unquote_name(name) if name[-1:] == "`" else name), ()
        )
        return next(iter(indices)) if len(indices) == 1 else None

    def parse_name(self, name: str) -> DesignColumn:
        """Parse a column's name. Levels may contain ":", so each grouping of its segments is tried, finest first."""
        if len(name) > MAX_NAME_LENGTH or len(_FACTOR_SEPARATOR.findall(name)) >= MAX_NESTING:
            return DesignColumn(parse_scaled_term(name, self.schema))
        for pattern, replacement in _REWRITES:
            name = pattern.sub(replacement, name)
        separators = list(_FACTOR_SEPARATOR.finditer(name))
        starts, ends = (
            [0, *(match.end() for match in separators)],
            [*(match.start() for match in separators), len(name)],
        )
        suffix_columns = {len(starts): DesignColumn(ScaledTerm(1.0))}
        first_error = None
        for start in reversed(range(len(starts))):
            for end in sorted(suffix_columns):
                try:
                    column = self._parse_factor(name[starts[start] : ends[end - 1]])
                except InputError as error:
                    first_error = first_error or error
                    continue
                suffix_columns[start], first_error = _multiply_columns(column, suffix_columns[end]), None
                break
        if first_error is not None:
            raise first_error
        return suffix_columns[0]

    def _parse_factor(self, text: str) -> DesignColumn:
        input_index = self.find_input(text)
        if input_index is not None and self.schema.inputs[input_index].kind != "categorical":
            return DesignColumn(ScaledTerm(1.0, (Curve(input_index),)))
        if match := _DATA_DEPENDENT_FUNCTIONS.search(text):
            raise InputError(
                f"{match[1]}() depends on the training data, which the document does not hold. "
                "Write the term with its constants, as in (age - 41.2) / 11.5 or max(age - 30, 0)^3."
            )
        if (call := split_call(text)) and (call[2] or call[0] in ("poly", "is.na", "missing")):
            function, arguments, suffix = call
            if column := self._parse_call(function, arguments, suffix, text.removesuffix(suffix)):
                return column
        elif column := self._parse_name_with_level(text):
            return column
        if match := re.fullmatch(r"(.*[<>=].*?)(TRUE|\[(?:T\.)?True\])", text):  # R drops the parentheses
            text = match[1]
        return DesignColumn(parse_scaled_term(text, self.schema))

    def _parse_call(self, function: str, arguments: list[str], suffix: str, expression: str) -> DesignColumn | None:
        """Parse `expression`, which is a call of `function`, followed by `suffix`, which names one of its columns."""
        level = match[1] if (match := re.fullmatch(r"\[(?:T\.)?(.*)\]", suffix)) else suffix
        if function in _CUT_FUNCTIONS:
            return self._parse_cut(function, arguments, suffix)
        if function == "poly":
            return self._parse_polynomial(arguments, level)
        if function in _CATEGORY_FUNCTIONS:
            if match := _OTHER_CONTRAST.search(", ".join(arguments[1:])):
                raise _build_contrast_error(match[1])
            if any(re.match(r"labels ?=", argument) for argument in arguments):
                raise InputError("labels= renames the levels. Write the term with the input's own level.")
            if (inner := split_call(arguments[0])) and not inner[2]:
                return self._parse_call(inner[0], inner[1], suffix, arguments[0])
            return self._build_level_column(self._require_input(arguments[0]), level)
        if function in ("is.na", "missing") and level.lower() in ("", "true"):
            input_index = self._require_input(arguments[0])
            is_reachable = self.schema.inputs[input_index].missing
            return DesignColumn(ScaledTerm(1.0, (Missing(input_index),)) if is_reachable else None)
        if level.lower() not in ("true", "false"):
            return None
        condition = parse_scaled_term(expression, self.schema)
        return DesignColumn(condition if level.lower() == "true" else _negate_condition(condition))

    def _parse_polynomial(self, arguments: list[str], suffix: str) -> DesignColumn:
        if not any(re.fullmatch(r"raw ?= ?(T|TRUE|True)", argument) for argument in arguments):
            raise InputError("poly() is orthogonal on the training data. Refit with raw = TRUE, or with I(x^2).")
        if not re.fullmatch("[0-9]*", suffix):
            raise InputError("poly() of several inputs is not supported. Write the product of their powers.")
        return DesignColumn(parse_scaled_term(f"({arguments[0]})^{suffix or 1}", self.schema))

    def _parse_cut(self, function: str, arguments: list[str], suffix: str) -> DesignColumn:
        input_index = self._require_input(arguments[0])
        item = self.schema.inputs[input_index]
        label = match[1] if (match := re.fullmatch(r"\[(?:T\.)?([\[(I].*)\]", suffix)) else suffix
        is_from_r = match is None
        if match := _PANDAS_INTERVAL.fullmatch(label):
            opening, closing = (
                "[" if match[3] in ("left", "both") else "(",
                "]" if match[3] in ("right", "both") else ")",
            )
            label = f"{opening}{match[1]}, {match[2]}{closing}"
        parsed = parse_interval(label, input_index, item) if label[:1] in "([" else None
        if parsed is None or not isinstance(interval := parsed.factors[0], Bin):
            raise InputError(f"{function}() is read only with interval labels, such as (30,50]. Refit without labels.")
        breaks = _parse_literal_breaks(arguments[1:]) if function == "cut" else []
        edges, edge_errors = [], {}
        for edge in (interval.low, interval.high):
            error = _compute_cut_label_error(edge) if is_from_r else parsed.edge_errors.get((input_index, edge), 0.0)
            nearest = min(breaks, key=lambda value: abs(value - edge), default=math.inf)
            if abs(nearest - edge) <= error * (1 + 1e-9):
                edge = nearest  # the call has the edge unrounded
            elif error and (item.kind == "continuous" or not edge.is_integer() or error > 0.5):
                edge_errors[input_index, edge] = error
            edges.append(edge)
        return DesignColumn(ScaledTerm(1.0, (replace(interval, low=edges[0], high=edges[1]),)), edge_errors)

    def _parse_name_with_level(self, text: str) -> DesignColumn | None:
        """Parse `home[T.rent]`, `home=rent` or `homerent`. A level that the schema lists is preferred."""
        readings: list[tuple[DesignColumn, bool]] = []
        for input_index, suffix in self._iterate_input_prefixes(text):
            item = self.schema.inputs[input_index]
            match = re.fullmatch(r"\[(?:T\.)?(.*)\]|=(?!=)(.*)", suffix)
            is_explicit = match is not None and not (match[1] and parse_interval(suffix, input_index, item))
            level = (match[1] or match[2] or "") if match and is_explicit else suffix
            parsed = parse_level(level, input_index, item)
            if parsed is None or not parsed.factors:
                if _POLYNOMIAL_CONTRAST.fullmatch(level) and (item.kind == "categorical" or level[0] == "."):
                    raise _build_contrast_error("an ordered factor's polynomial")
                if parsed is None or _has_separator(level, is_bracketed=is_explicit and suffix[0] == "["):
                    continue
            is_known = bool(parsed.factors)
            if is_explicit or (is_known and item.kind in ("categorical", "boolean")):
                readings.append((_convert_to_column(parsed, input_index), is_known))
            elif item.kind == "categorical" and re.match(r"[\w(<>\[ ]", suffix):
                readings.append((DesignColumn(None, {}, (input_index,), (input_index,)), False))
            elif is_known and self.may_be_coded_level(input_index, suffix):
                readings.append(
                    (replace(_convert_to_column(parsed, input_index), guessed_input_indices=(input_index,)), True)
                )
        known_columns = {column.term: column for column, is_known in readings if is_known}
        if len(known_columns) > 1:
            raise InputError("It can be a level of several inputs. Write it as input=level.")
        return next(iter(known_columns.values()), readings[-1][0] if readings else None)

    def may_be_coded_level(self, input_index: int, suffix: str) -> bool:
        item = self.schema.inputs[input_index]
        has_few_values = item.kind == "integer" and item.high - item.low < _MAX_CODED_LEVEL_COUNT
        return has_few_values and suffix.isdecimal() and not item.name[-1:].isdecimal()

    def _iterate_input_prefixes(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield (input index, remaining text) for each input whose name starts `text`."""
        for length in range(1, len(text)):
            if (input_index := self.find_input(text[:length])) is not None:
                yield input_index, text[length:]

    def _require_input(self, name: str) -> int:
        input_index = self.find_input(name)
        if input_index is None:
            return self.schema.input_indices[find_name(unquote_name(name), self.schema.input_indices, "It", "input")]
        return input_index

    def _build_level_column(self, input_index: int, level: str) -> DesignColumn:
        item = self.schema.inputs[input_index]
        parsed = parse_level(level, input_index, item)
        if (parsed is None or not parsed.factors) and _POLYNOMIAL_CONTRAST.fullmatch(level):
            raise _build_contrast_error("an ordered factor's polynomial")
        if parsed is None or (not parsed.factors and _has_separator(level, is_bracketed=False)):
            raise InputError(f"{shorten_repr(level)} is not a value of the input {item.name!r}. Correct it.")
        return _convert_to_column(parsed, input_index)


def split_call(text: str) -> tuple[str, list[str], str] | None:
    """Split `f(a, b)rest` into ("f", ["a", "b"], "rest"), or return None if `text` does not start with a call."""
    start = _CALL_START.match(text)
    if start is None or not start[1]:
        return None
    depth, arguments, position = 1, [], start.end()
    for token in _CALL_TOKEN.finditer(text, position):
        depth += (token[0] in "([") - (token[0] in ")]")
        if depth == 0 or (depth == 1 and token[0] == ","):
            arguments.append(text[position : token.start()].strip())
            position = token.end()
        if depth == 0:
            return start[1], arguments, text[position:]
    return None


def _has_separator(level: str, is_bracketed: bool) -> bool:
    """Whether `level` may be a level followed by another factor."""
    return "]:" in level if is_bracketed else bool(_FACTOR_SEPARATOR.search(level))


def _convert_to_column(parsed: ParsedBin, input_index: int) -> DesignColumn:
    if parsed.factors:
        return DesignColumn(ScaledTerm(1.0, parsed.factors))
    return DesignColumn(None, unreachable_input_indices=(input_index,) if parsed.has_unknown_level else ())


def _multiply_columns(left: DesignColumn, right: DesignColumn) -> DesignColumn:
    return DesignColumn(
        left.term and right.term and ScaledTerm(left.term.scale * right.term.scale, left.term.term + right.term.term),
        left.edge_errors | right.edge_errors,
        left.guessed_input_indices + right.guessed_input_indices,
        left.unreachable_input_indices + right.unreachable_input_indices,
    )


def _negate_condition(condition: ScaledTerm) -> ScaledTerm:
    match condition.term:
        case (Bin() as interval,) if interval.high == math.inf:
            return ScaledTerm(
                1.0, (Bin(interval.input_index, high=interval.low, includes_high=not interval.includes_low),)
            )
        case (Bin() as interval,) if interval.low == -math.inf:
            return ScaledTerm(
                1.0, (Bin(interval.input_index, low=interval.high, includes_low=not interval.includes_high),)
            )
        case _:
            raise InputError("Only a comparison of one input with a number is read with FALSE. Write the opposite one.")


def _parse_literal_breaks(arguments: list[str]) -> list[float]:
    """Return the finite breaks of a cut() call whose second argument lists them as numbers."""
    match = _LITERAL_BREAKS.fullmatch(arguments[0]) if arguments else None
    return [float(text) for text in re.findall(rf"-?{NUMBER_PATTERN}", match[1])] if match else []


def _compute_cut_label_error(edge: float) -> float:
    """R formats labels with %g, which drops trailing zeros: "1e+03" is any number from 995 to 1005."""
    if not edge or not math.isfinite(edge):
        return 0.0
    number = Decimal(repr(edge)).normalize()
    return float(f"5e{number.adjusted() - max(len(number.as_tuple().digits), _CUT_LABEL_DIGIT_COUNT)}")


def _build_contrast_error(name: str) -> InputError:
    return InputError(f"It has {name} contrasts, which are not supported. Refit with treatment contrasts.")
