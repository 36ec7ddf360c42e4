"""Parsing and formatting linear constraints: "hdl <= total - 20", "0.5 * debt + `monthly rent` < income"."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Constraint
from unlogit.inputs.spelling import find_name
from unlogit.models.formula.syntax import NAME_PATTERN, NUMBER_PATTERN, WORD_PATTERN, unquote_name
from unlogit.utils.errors import InputError, shorten_repr

_SUMMAND = re.compile(
    rf"\s*+(?P<relation><=?|>=?|≤|≥)?\s*+(?P<sign>[-+−])?\s*+(?P<number>{NUMBER_PATTERN})?"
    rf"(?:\s*+[*×]?\s*+(?P<name>{NAME_PATTERN})(?:\s*+(?P<operator>[*×/])\s*+(?P<factor>{NUMBER_PATTERN}))?)?\s*+"
)
# Weights keyed by input name. The constant has the key None.
_LinearExpression = dict[str | None, float]


def format_constraint(constraint: Constraint) -> str:
    left = [(weight, name) for name, weight in constraint.weights.items() if weight >= 0]
    right = [(-weight, name) for name, weight in constraint.weights.items() if weight < 0]
    return f"{_format_sum(left, 0.0)} <= {_format_sum(right, constraint.at_most)}"


def _format_sum(summands: list[tuple[float, str]], constant: float) -> str:
    parts = []
    for weight, name in summands:
        formatted_name = name if re.fullmatch(WORD_PATTERN, name) else "`" + name.replace("`", "``") + "`"
        parts.append(formatted_name if weight == 1 else f"{_format_exact_number(weight)} * {formatted_name}")
    if not parts:
        return _format_exact_number(constant)
    return " + ".join(parts) + (
        f" {'+' if constant > 0 else '-'} {_format_exact_number(abs(constant))}" if constant else ""
    )


def _format_exact_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def parse_constraints(text: str, inputs: Mapping[str, Input]) -> list[Constraint]:
    """Return one constraint per comparison in `text`, so "a <= b <= c" gives two."""
    sides: list[_LinearExpression] = [defaultdict(float)]
    relations: list[str] = []
    offset = 0
    while offset < len(text):
        match = _SUMMAND.match(text, offset)
        has_valid_prefix = match and (match["relation"] or match["sign"] if offset else not match["relation"])
        if not match or not has_valid_prefix or not (match["number"] or match["name"]):
            raise _build_parse_error(text, f"from {shorten_repr(text[offset:], 40)} on")
        if match["relation"]:
            relations.append(match["relation"])
            sides.append(defaultdict(float))
        name = match["name"] and find_name(unquote_name(match["name"]), inputs, "A constraint", "input")
        sides[-1][name] += _parse_weight(match)
        offset = match.end()
    if not relations:
        raise _build_parse_error(text, "because it has no <= or >=")
    return [
        _build_constraint(*pair, relation, inputs, text)
        for pair, relation in zip(pairwise(sides), relations, strict=True)
    ]


def _parse_weight(match: re.Match[str]) -> float:
    weight, factor = float(match["number"] or 1), float(match["factor"] or 1)
    if match["operator"] == "/":
        factor = 1 / factor if factor else math.inf
    return weight * factor * (1 if match["sign"] in (None, "+") else -1)


def _build_constraint(
    left: _LinearExpression, right: _LinearExpression, relation: str, inputs: Mapping[str, Input], text: str
) -> Constraint:
    lower, upper = (left, right) if relation[0] in "<≤" else (right, left)
    weights = {name: lower.get(name, 0.0) - upper.get(name, 0.0) for name in lower | upper if name is not None}
    limit = upper.get(None, 0.0) - lower.get(None, 0.0)
    if not weights or not all(map(math.isfinite, [limit, *weights.values()])):
        raise _build_parse_error(text, "because it needs an input and finite numbers")
    if relation in ("<", ">"):
        is_integer_valued = all(inputs[name].kind != "continuous" and weights[name].is_integer() for name in weights)
        limit = math.ceil(limit) - 1.0 if is_integer_valued else math.nextafter(limit, -math.inf)
    return Constraint(weights, limit)


def _build_parse_error(text: str, reason: str) -> InputError:
    return InputError(
        f"The constraint {shorten_repr(text)} cannot be read {reason}. Compare two sums of inputs, such as "
        '"hdl <= total - 20", with `backticks` around names that are not identifiers.'
    )
