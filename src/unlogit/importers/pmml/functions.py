"""PMML's built-in functions, on leaves that are neither missing nor invalid."""

import math
import operator
from collections.abc import Callable
from functools import partial

from unlogit.importers.pmml.elements import build_invalid_error, build_unsupported_error, parse_number
from unlogit.importers.pmml.piecewise import Leaf, Piecewise
from unlogit.importers.pmml.polynomials import (
    NotRepresentableError,
    Number,
    Polynomial,
    add_numbers,
    clip_number,
    divide_numbers,
    multiply_numbers,
    raise_to_power,
    solve_equation,
    take_logarithm,
)
from unlogit.importers.pmml.regions import MAX_CUT, MIN_CUT, build_subset
from unlogit.utils.errors import shorten_repr

COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "equal": operator.eq,
    "notEqual": operator.ne,
    "lessThan": operator.lt,
    "lessOrEqual": operator.le,
    "greaterThan": operator.gt,
    "greaterOrEqual": operator.ge,
}


def require_number(leaf: Leaf) -> Number:
    number = parse_number(leaf) if isinstance(leaf, str) else leaf
    if not isinstance(number, float | Polynomial):
        raise build_invalid_error(f"The text {shorten_repr(leaf, 60)} is used as a number")
    return number


def is_equal(left: float | str, right: float | str) -> bool:
    """Texts are compared exactly. A text equals a number if it denotes it."""
    if isinstance(left, str) == isinstance(right, str):
        return left == right
    return parse_number(left) == right if isinstance(left, str) else parse_number(str(right)) == left


def compare_leaves(name: str, left: Leaf, right: Leaf) -> Leaf | Piecewise:
    if isinstance(left, float | str) and isinstance(right, float | str):
        if name in ("equal", "notEqual"):
            return float(is_equal(left, right) == (name == "equal"))
        if isinstance(left, str) and isinstance(right, str):
            raise build_unsupported_error(f"{name} on the texts {shorten_repr((left, right), 80)}")
    left, right, compare = require_number(left), require_number(right), COMPARISONS[name]
    if isinstance(left, Polynomial) and isinstance(right, Polynomial):
        left, right = _subtract_numbers(left, right), 0.0
    if isinstance(left, Polynomial) and not isinstance(right, Polynomial):
        return _split_at_value(left, right, lambda sign: compare(sign, 0))
    if isinstance(right, Polynomial) and not isinstance(left, Polynomial):
        return _split_at_value(right, left, lambda sign: compare(0, sign))
    return float(compare(_require_constant(left), _require_constant(right)))


def _split_at_value(number: Polynomial, value: float, select_leaf: Callable[[int], bool]) -> Leaf | Piecewise:
    """`select_leaf` takes the sign of `number` − `value`."""
    if math.isinf(value):
        return float(select_leaf(-1 if value > 0 else 1))
    axis, low, high, is_increasing = solve_equation(number, value)
    cuts, signs = (MIN_CUT, (low, False), (high, True), MAX_CUT), (-1, 0, 1) if is_increasing else (1, 0, -1)
    return [({axis: build_subset(*cuts[i : i + 2])}, float(select_leaf(sign))) for i, sign in enumerate(signs)]


def _select_by_order(name: str, left: Number, right: Number, if_true: Number, if_false: Number) -> Leaf | Piecewise:
    condition = compare_leaves(name, left, right)
    if isinstance(condition, list):
        return [(region, if_true if leaf else if_false) for region, leaf in condition]
    return if_true if condition else if_false


def select_extreme(is_maximum: bool, left: Number, right: Number) -> Leaf | Piecewise:
    number, limit = (left, right) if isinstance(left, Polynomial) else (right, left)
    if isinstance(number, Polynomial) and not isinstance(limit, Polynomial):
        if math.isinf(limit):
            return number if is_maximum == (limit < 0) else limit
        return clip_number(number, limit, is_lower_limit=is_maximum)
    return _select_by_order("greaterThan" if is_maximum else "lessThan", left, right, left, right)


def _subtract_numbers(left: Number, right: Number) -> Number:
    return add_numbers(left, multiply_numbers(-1.0, right))


def _require_constant(number: Number) -> float:
    if isinstance(number, Polynomial):
        raise NotRepresentableError
    return number


# By name: the argument count, and the function of numbers.
ARITHMETIC: dict[str, tuple[int, Callable[..., Leaf | Piecewise]]] = {
    "+": (2, add_numbers),
    "-": (2, _subtract_numbers),
    "*": (2, multiply_numbers),
    "/": (2, divide_numbers),
    "pow": (2, lambda base, exponent: raise_to_power(base, _require_constant(exponent))),
    "threshold": (2, partial(compare_leaves, "greaterThan")),
    "sqrt": (1, lambda x: raise_to_power(x, 0.5)),
    "ln": (1, take_logarithm),
    "ln1p": (1, lambda x: take_logarithm(add_numbers(x, 1.0))),
    "log10": (1, lambda x: divide_numbers(take_logarithm(x), math.log(10))),
    "exp": (1, lambda x: math.exp(_require_constant(x))),
    "abs": (1, lambda x: _select_by_order("lessThan", x, 0.0, multiply_numbers(-1.0, x), x)),
    "not": (1, lambda x: float(not _require_constant(x))),
}
# Functions of any number of arguments, as a function of two numbers. They skip missing arguments.
AGGREGATES: dict[str, Callable[..., Leaf | Piecewise]] = {
    "sum": add_numbers,
    "product": multiply_numbers,
    "min": partial(select_extreme, False),
    "max": partial(select_extreme, True),
}
