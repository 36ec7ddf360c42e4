"""Expression trees over one row, which the Python, SQL and ONNX exports translate."""

import math
from dataclasses import dataclass, field
from typing import Literal

type Operator = Literal["+", "-", "*", "/", "<", "<=", "and", "if", "exp", "ln", "power", "erfc", "floor", "sin"]

# exp overflows, or underflows, a little beyond this; Python and some databases then raise an error.
MAX_EXPONENT = 700.0


@dataclass(frozen=True)
class Read:
    """An input's numeric value, whether it is missing, or whether it has the level that `code` encodes."""

    kind: Literal["number", "missing", "level"]
    input_index: int
    code: float = 0


@dataclass(frozen=True, eq=False)
class Apply:
    """An operator call. Only "+", "*" and "and" are variadic. Of "if", only the selected branch counts."""

    operator: Operator
    arguments: tuple[Expression, ...]


@dataclass(frozen=True)
class Variable:
    """A score (at depth 0), or an intermediate value computed from variables of lower depth."""

    name: str
    depth: int = field(default=0, compare=False)


type Expression = float | Read | Apply | Variable


def apply_operator(operator: Operator, *arguments: Expression) -> Expression:
    is_single_operand = len(arguments) == 1 and operator in ("+", "*", "and")
    return arguments[0] if is_single_operand else Apply(operator, arguments)


def clip_below(value: Expression, low: Expression) -> Expression:
    return apply_operator("if", apply_operator("<", value, low), low, value)


def clip_above(value: Expression, high: Expression) -> Expression:
    return apply_operator("if", apply_operator("<", high, value), high, value)


def clip_expression(value: Expression, low: float, high: float) -> Expression:
    """Clip `value` to those of `low` and `high` that are finite."""
    if low > -math.inf:
        value = clip_below(value, float(low))
    return clip_above(value, float(high)) if high < math.inf else value


def build_indicator(condition: Expression) -> Expression:
    return apply_operator("if", condition, 1.0, 0.0)


def build_negation(value: Expression) -> Expression:
    return apply_operator("-", 0.0, value)


def build_clipped_exp(value: Expression) -> Expression:
    clipped_below = clip_below(value, -MAX_EXPONENT)
    return apply_operator(
        "exp", apply_operator("if", apply_operator("<", MAX_EXPONENT, value), MAX_EXPONENT, clipped_below)
    )
