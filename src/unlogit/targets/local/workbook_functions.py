"""Replacements for the FLOOR and CEILING functions of formualizer 0.18.

Those round the binary quotient, so FLOOR(14.4, 0.1) gives 14.3. Spreadsheet programs work to 15 significant digits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

_SIGNIFICANT_DIGITS = 15


def _round_to_multiple(direction: Callable[[float], int], number: float, step: float) -> Any:
    if not number or not step:
        return 0.0
    multiple = direction(float(f"{number / step:.{_SIGNIFICANT_DIGITS}g}"))
    return float(f"{multiple * step:.{_SIGNIFICANT_DIGITS}g}")


def _round_with_signed_step(direction: Callable[[float], int], number: float, step: float) -> Any:
    if number > 0 > step:
        return _build_error("Num")
    if number and not step and direction is math.floor:
        return _build_error("Div")
    return _round_to_multiple(direction, number, step)


def _round_with_mode(direction: Callable[[float], int], number: float, step: float = 1, mode: float = 0) -> Any:
    """The sign of `step` is ignored. With a nonzero `mode`, a negative number is rounded by its magnitude."""
    return _round_to_multiple(direction, number, -abs(step) if mode and number < 0 else abs(step))


def _call_elementwise(function: Callable[..., Any], *arguments: Any) -> Any:
    """Apply a spreadsheet's rules for arguments: ranges broadcast, errors propagate, and an empty cell is 0."""
    if any(isinstance(argument, list) for argument in arguments):
        apply_function = np.frompyfunc(partial(_call_elementwise, function), len(arguments), 1)
        return apply_function(*(np.array(argument, dtype=object) for argument in arguments)).tolist()
    if error := next((argument for argument in arguments if isinstance(argument, dict)), None):
        return error
    try:
        return function(*(0.0 if argument is None else float(argument) for argument in arguments))
    except TypeError, ValueError, OverflowError:
        return _build_error("Value")


def _build_error(kind: str) -> dict[str, str]:
    return {"type": "Error", "kind": kind}


CORRECTED_FUNCTIONS = {
    prefix + name + suffix: partial(_call_elementwise, partial(function, direction))
    for prefix in ("", "_xlfn.")  # files store the newer functions with this prefix
    for name, direction in (("FLOOR", math.floor), ("CEILING", math.ceil))
    for suffix, function in (("", _round_with_signed_step), (".MATH", _round_with_mode), (".PRECISE", _round_with_mode))
}
