"""Weighted sums of terms, and the functions of them that a model's factors can represent."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

from unlogit.importers.pmml.elements import PmmlError
from unlogit.importers.pmml.regions import Axis
from unlogit.models.factors import Composite, Curve, Factor, Term
from unlogit.models.factors.interface import NumericFactor
from unlogit.utils.limits import MAX_NESTING

MAX_TERMS = 100_000
# Rearranging a formula changes its value by a few roundoffs. Empirical.
_RELATIVE_ROUNDOFF = 4 * sys.float_info.epsilon


@dataclass(frozen=True)
class Polynomial:
    """`constant` + Σ weight × term, with at least one term. A constant alone is a float."""

    summands: tuple[tuple[Term, float], ...]
    constant: float = 0.0
    # Whether the arithmetic was rearranged, so that it rounds differently from the document's.
    is_rearranged: bool = False
    # Whether indicator terms stand for branches. An input may then be missing, where a `Composite` would be zero.
    has_branches: bool = False


type Number = float | Polynomial


class NotRepresentableError(Exception):
    """No factor represents the result."""


def split_number(number: Number) -> list[tuple[Term, float]]:
    """Return the summands, and the constant as the weight of the empty term unless it is zero."""
    summands, constant = (number.summands, number.constant) if isinstance(number, Polynomial) else ((), number)
    return [*summands, ((), constant)] if constant else list(summands)


def build_number(summands: Iterable[tuple[Term, float]], *operands: Number, is_rearranged: bool = False) -> Number:
    """Add up `summands`. The result inherits the flags of `operands`."""
    weights: dict[Term, float] = {}
    for term, weight in summands:
        weights[term] = weights.get(term, 0.0) + weight
        if len(weights) > MAX_TERMS:
            raise PmmlError(f"The model expands to more than the limit of {MAX_TERMS:,} terms. Use a smaller model.")
    constant = weights.pop((), 0.0)
    if not (nonzero := tuple(item for item in weights.items() if item[1])):
        return constant
    polynomials = [operand for operand in operands if isinstance(operand, Polynomial)]
    return Polynomial(
        nonzero,
        constant,
        is_rearranged or any(operand.is_rearranged for operand in polynomials),
        any(operand.has_branches for operand in polynomials),
    )


def add_numbers(*numbers: Number) -> Number:
    total = build_number((summand for number in numbers for summand in split_number(number)), *numbers)
    match total:
        case Polynomial((((Curve(log=False, centre=0, power=1) as curve,), weight),), constant) if constant:
            if -constant / weight in (curve.low, curve.high):  # a hinge keeps its usual form
                return build_number([((replace(curve, centre=-constant / weight),), weight)], total)
    return total


def multiply_numbers(left: Number, right: Number) -> Number:
    if not isinstance(left, Polynomial) and not isinstance(right, Polynomial):
        return left * right
    lefts, rights = split_number(left), split_number(right)
    if len(lefts) * len(rights) > MAX_TERMS:
        raise NotRepresentableError
    products = ((multiply_terms(a, b), a_weight * b_weight) for a, a_weight in lefts for b, b_weight in rights)
    is_distributed = len(lefts) * len(rights) > 1 and -1.0 not in (left, right)
    return build_number(products, left, right, is_rearranged=is_distributed)


def multiply_terms(left: Term, right: Term) -> Term:
    """The factors are in the order of their inputs, so that equal products are equal terms."""
    if len(left) + len(right) > MAX_NESTING:
        raise NotRepresentableError
    return tuple(sorted(left + right, key=lambda factor: factor.input_indices)) if left and right else left + right


def divide_numbers(left: Number, right: Number) -> Number:
    if isinstance(right, Polynomial):
        left, right = multiply_numbers(left, raise_to_power(right, -1.0)), 1.0
    if not right:
        raise ZeroDivisionError
    return build_number(((term, weight / right) for term, weight in split_number(left)), left, is_rearranged=True)


def raise_to_power(base: Number, exponent: float) -> Number:
    if not isinstance(base, Polynomial):
        return math.pow(base, exponent)
    if exponent in (0, 1):
        return base if exponent else 1.0
    (term, weight), *others = base.summands
    is_integer = exponent.is_integer()
    if is_integer and not others and not base.constant and all(curves := list(map(_get_outer_curve, term))):
        powers = (cast(Curve, curve).power * exponent for curve in curves)
        factors = tuple(_replace_outer_curve(factor, power=power) for factor, power in zip(term, powers, strict=True))
        return build_number([(factors, math.pow(weight, exponent))], base)
    factor, curve, scale = _convert_to_factor(base, allows_log=True, allows_negative_scale=is_integer)
    factor = _replace_outer_curve(factor, centre=curve.centre - base.constant / scale, power=exponent)
    return build_number([((factor,), math.pow(scale, exponent))], base)


def take_logarithm(number: Number) -> Number:
    if not isinstance(number, Polynomial):
        return math.log(number)
    factor, curve, scale = _convert_to_factor(number, allows_log=False, allows_negative_scale=False)
    factor = _replace_outer_curve(factor, log=True, shift=number.constant / scale - curve.centre, centre=0.0)
    return build_number([((factor,), 1.0), ((), math.log(scale))], number)


def clip_number(number: Polynomial, limit: float, is_lower_limit: bool) -> Number:
    factor, curve, scale = _convert_to_factor(number, allows_log=False, allows_negative_scale=True)
    edge = _solve_for_edge(limit, number.constant - scale * curve.centre, scale)
    select_edge = max if is_lower_limit == (scale > 0) else min
    factor = _replace_outer_curve(factor, low=select_edge(curve.low, edge), high=select_edge(curve.high, edge))
    return add_numbers(build_number([((factor,), scale)], number), number.constant)


def solve_equation(number: Polynomial, value: float) -> tuple[Axis, float, float, bool]:
    """Return an axis, the interval on it where `number` equals `value`, and whether `number` increases along it."""
    (term, weight), *others = number.summands
    input_index = term[0].input_indices[0]
    if not others and term == (Curve(input_index),) and not number.has_branches:
        edge = _solve_for_edge(value, number.constant, weight)
        return input_index, edge, edge, weight > 0
    edge = _solve_for_edge(value, number.constant, 1.0)
    # 3 × 10⁻¹ exceeds 0.3 in floating point, although the document's 3 / 10 equals it.
    margin = _RELATIVE_ROUNDOFF * max(abs(value), abs(number.constant)) if number.is_rearranged else 0.0
    return _build_composite(number), edge - margin, edge + margin, True


def _solve_for_edge(value: float, offset: float, scale: float) -> float:
    """Return the shortest decimal within roundoff of (value − offset) / scale, so that x / 10 ≤ 0.3 is x ≤ 3."""
    edge = (value - offset) / scale
    if not math.isfinite(edge) or (abs(scale) == 1 and not (offset and value)):
        return edge + 0.0
    margin = _RELATIVE_ROUNDOFF * (abs(value) + abs(offset)) / abs(scale)
    candidates = (0.0, *(float(f"{edge:.{digit_count}g}") for digit_count in range(1, 18)))
    return next(candidate for candidate in candidates if abs(candidate - edge) <= margin)


def _get_outer_curve(factor: Factor) -> Curve | None:
    outer = factor.outer if isinstance(factor, Composite) else factor
    return outer if isinstance(outer, Curve) else None


def _replace_outer_curve(factor: Factor, **changes: Any) -> Factor:
    curve = replace(cast(Curve, _get_outer_curve(factor)), **changes)
    return replace(factor, outer=curve) if isinstance(factor, Composite) else curve


def _convert_to_factor(
    number: Polynomial, allows_log: bool, allows_negative_scale: bool
) -> tuple[Factor, Curve, float]:
    """Write the summands as scale × factor, and return the factor, its outer curve, whose power is 1, and the scale."""
    (term, weight), *others = number.summands
    curve = None if others or len(term) > 1 or number.has_branches else _get_outer_curve(term[0])
    if curve and curve.power == 1 and (allows_log or not curve.log) and (allows_negative_scale or weight > 0):
        return term[0], curve, weight
    return _build_composite(number), Curve(0), 1.0


def _build_composite(number: Polynomial) -> Composite:
    products, coefficients = zip(*number.summands, strict=True)
    if number.has_branches or not all(isinstance(factor, NumericFactor) for term in products for factor in term):
        raise NotRepresentableError
    return Composite(Curve(0), coefficients, products)
