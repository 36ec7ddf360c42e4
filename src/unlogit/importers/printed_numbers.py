"""The precision of numbers as a document prints them."""

import math
from collections.abc import Sequence
from decimal import Decimal

# If any number has this many significant digits, the table is unrounded and its 0.5 is exact too. Empirical.
_UNROUNDED_DIGIT_COUNT = 12


def compute_rounding_error(number: Decimal) -> float:
    """Return half a unit in the last decimal place of `number`."""
    return float(f"5e{int(number.as_tuple().exponent) - 1}")


def compute_column_rounding_errors(numbers: Sequence[Decimal]) -> list[float]:
    """Return the maximum rounding error of each number in one column."""
    is_unrounded = any(len(number.as_tuple().digits) >= _UNROUNDED_DIGIT_COUNT for number in numbers)
    min_error = min((compute_rounding_error(number) for number in numbers if number), default=0.0)
    errors = []
    for number in numbers:
        # "0" and "0.0" are how any table writes zero, while "0.0000" is a small number, rounded.
        is_plain_zero = not number and int(number.as_tuple().exponent) >= -1
        error = min_error if is_plain_zero else compute_rounding_error(number)
        errors.append(min(error, abs(float(number)) * 10.0 ** (1 - _UNROUNDED_DIGIT_COUNT)) if is_unrounded else error)
    return errors


def convert_ratio(ratio: float, rounding_error: float) -> tuple[float, float]:
    """Return the logarithm of `ratio` and its maximum error, which is on the lower side."""
    return math.log(ratio), -math.log1p(-rounding_error / ratio)
