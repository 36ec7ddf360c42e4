"""Shapes: the single-input terms from which a model is built, with their penalties and nonlinear parameters."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, cast

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.search_terms import SearchFactor, SearchTerm
from unlogit.models.factors import Bin, Composite, Curve, Level, Missing, Piecewise, Sinusoid, YeoJohnson
from unlogit.models.factors.scaled import ScaledFunction
from unlogit.models.terms import Terms

# The powers of fractional polynomials (Royston and Altman 1994) and a few more, each with its penalty in terms.
_POWER_PENALTIES = {1.0: 0.0, 2.0: 0.2, 3.0: 0.4, 0.5: 0.45, -1.0: 0.5, -2.0: 0.6, 4.0: 0.7, -0.5: 0.7, 5.0: 0.9}
_UNLISTED_POWER_PENALTY = 1.0
_MAX_COMMON_SHAPE_PENALTY = 0.65
# The penalty of a named curve, a table or a composite.
_SPECIAL_FACTOR_PENALTY = 0.8
# Like a listed power, these guards of a denominator or a logarithm are read as exact.
_CONVENTIONAL_GUARDS = frozenset(10.0**-exponent for exponent in range(13))
_POWER_DIFFERENCE_STEP = 0.01
_CACHE_SIZE = 20_000

# A `Composite` has the last four: the cap and the guard of a ratio, and the limit and the offset of a sum.
type ParameterKind = Literal["knot", "power", "shift", "rate", "cap", "guard", "limit", "offset"]


@dataclass(frozen=True, order=True)
class NonlinearParameter:
    """A constant inside a factor. It is shared by every factor of the input that has this `value`."""

    input_index: int
    kind: ParameterKind
    value: float


def is_numeric(spec: Input) -> bool:
    """Whether the input is a number with at least three values, so that its effect can be nonlinear."""
    return spec.high > spec.low if spec.kind == "continuous" else spec.kind == "integer" and spec.high > spec.low + 1


def is_reference_level(factor: SearchFactor) -> bool:
    return isinstance(factor, Level) and factor.code == 0


def list_plain_shapes(schema: Schema) -> list[SearchTerm]:
    shapes: list[SearchTerm] = []
    for input_index, spec in enumerate(schema.inputs):
        if spec.kind == "categorical":
            shapes += [(Level(input_index, code),) for code in range(1, len(spec.levels))]
        elif spec.high > spec.low:
            shapes.append((Curve(input_index),))
        if spec.missing:
            shapes.append((Missing(input_index),))
    return shapes


def list_smooth_shapes(input_index: int, low: float) -> list[SearchTerm]:
    """Return the standard curves that are defined for an input with minimum `low`, by increasing penalty."""
    powers = [power for power in _POWER_PENALTIES if low > 0 or (power > 0 and (low == 0 or power % 1 == 0))]
    shapes: list[SearchTerm] = [(Curve(input_index, power=power),) for power in powers]
    if low > 0:
        shapes += [(Curve(input_index, log=True, power=power),) for power in (1.0, 2.0, 3.0)]
        shapes += [(Curve(input_index, power=power), Curve(input_index, log=True)) for power in powers if power < 4]
    if low > -1:
        shapes += [(Curve(input_index, log=True, shift=1.0, power=power),) for power in (1.0, 2.0)]
    return sorted(shapes, key=compute_term_penalty)


def list_common_shapes(input_index: int, low: float) -> list[SearchTerm]:
    """Return the curves that are tried without support from a scan. ln(x + 1) is only plausible if `low` < 1."""
    return [
        shape
        for shape in list_smooth_shapes(input_index, low)
        if compute_term_penalty(shape) < _MAX_COMMON_SHAPE_PENALTY
        if low < 1 or not any(isinstance(factor, Curve) and factor.shift for factor in shape)
    ]


def list_parametric_shapes(input_index: int, low: float, high: float) -> list[SearchTerm]:
    """Return initial values for optimising a shifted logarithm, or a power that is not in `_POWER_PENALTIES`."""
    curves = [Curve(input_index, log=True, shift=0.137 * (high - low) - low)]
    curves += [Curve(input_index, power=power) for power in (1.37, 0.63, -0.63) if low > 0 or low == 0 < power]
    return [(curve,) for curve in curves]


def build_step(input_index: int, edge: float, includes_edge: bool = True) -> Bin:
    return Bin(input_index, low=edge, includes_low=includes_edge)


def build_hinge(input_index: int, knot: float, power: float = 1.0) -> SearchTerm:
    return (Curve(input_index, low=knot, centre=knot, power=power),)


def clip_shape(shape: SearchTerm, low: float = -math.inf, high: float = math.inf) -> SearchTerm:
    """Return the smooth `shape` with its input clipped to [`low`, `high`]."""
    return tuple(replace(factor, low=low, high=high) for factor in shape if isinstance(factor, Curve))


def list_shape_variants(shape: SearchTerm) -> list[SearchTerm]:
    """Return `shape` and the other bases for a curve with its knots, some of which may need fewer terms."""
    curve = shape[0]
    if not isinstance(curve, Curve) or not (knots := _list_knots(curve)):
        return [shape]
    input_index = curve.input_index
    if curve.centre in knots and curve.power != 1 and not curve.log:
        left_hinge = (Curve(input_index, high=knots[0], centre=knots[0], power=curve.power),)
        return [shape, build_hinge(input_index, knots[0], curve.power), left_hinge]
    unclipped = clip_shape((replace(curve, centre=0.0), *shape[1:]))
    variants = [shape, unclipped]
    for knot in knots:
        variants += [clip_shape(unclipped, low=knot), clip_shape(unclipped, high=knot)]
    if unclipped == (Curve(input_index),):
        for knot in knots:
            variants += [build_hinge(input_index, knot), (Curve(input_index, high=knot, centre=knot),)]
    return variants


@lru_cache(maxsize=_CACHE_SIZE)
def split_into_shapes(term: SearchTerm) -> tuple[SearchTerm, ...]:
    return tuple(tuple(factor for factor in term if factor.input_index == index) for index in list_input_indices(term))


def list_input_indices(term: SearchTerm) -> list[int]:
    return list(dict.fromkeys(factor.input_index for factor in term))


def multiply_terms(*terms: SearchTerm) -> SearchTerm:
    return tuple(sorted((factor for term in terms for factor in term), key=lambda factor: factor.input_index))


def remove_input(term: SearchTerm, input_index: int) -> SearchTerm:
    return tuple(factor for factor in term if factor.input_index != input_index)


@lru_cache(maxsize=_CACHE_SIZE)
def compute_term_penalty(term: SearchTerm) -> float:
    """Return the complexity of `term` beyond a plain term's. A penalty of 1 costs as much as one more term."""
    return sum(map(_compute_factor_penalty, term)) + 0.25 * max(len(term) - 1, 0)


def compute_description_length(terms: Sequence[SearchTerm]) -> float:
    """Return a model's description length, in terms. A shape, knot or step costs most on its first use."""
    shapes = {shape for term in terms for shape in split_into_shapes(term)}
    first_use_cost = (
        sum(compute_term_penalty(shape) for shape in shapes if not is_reference_level(shape[0]))
        + len(list_nonlinear_parameters(terms))
        + len(list_steps(terms))
    )
    return first_use_cost + sum(1 + compute_term_penalty(term) / 2 for term in terms)


def list_steps(terms: Iterable[SearchTerm]) -> list[Bin]:
    return list(dict.fromkeys(factor for term in terms for factor in term if isinstance(factor, Bin)))


def count_crossed_steps(terms: Iterable[SearchTerm], schema: Schema) -> int:
    """Return how many terms multiply a step by another numeric input. Many of them imitate a rule or a tree."""
    return sum(
        sum(is_numeric(schema.inputs[index]) for index in list_input_indices(term)) > 1
        for term in terms
        if any(isinstance(factor, Bin) for factor in term)
    )


def list_nonlinear_parameters(terms: Iterable[SearchTerm]) -> list[NonlinearParameter]:
    return sorted(
        {
            NonlinearParameter(factor.input_index, kind, value)
            for factor in {factor for term in terms for factor in term}
            for kind, value in _list_free_constants(factor)
        }
    )


def _list_free_constants(factor: SearchFactor) -> list[tuple[ParameterKind, float]]:
    constants: list[tuple[ParameterKind, float]] = []
    match factor:
        case Curve(power=power, shift=shift):
            constants += [("knot", knot) for knot in _list_knots(factor)]
            constants += [] if power in _POWER_PENALTIES else [("power", power)]
            constants += [] if shift in (0, 1) else [("shift", shift)]
        case YeoJohnson(power=power):
            constants.append(("power", power))
        case ScaledFunction(rate=rate):
            constants.append(("rate", rate))
        case Composite(outer=Curve() as outer, products=((_, Curve() as denominator),)):
            constants += [("cap", limit) for limit in _list_knots(outer) if limit]
            guards = {*_list_knots(denominator), -denominator.centre} - _CONVENTIONAL_GUARDS
            constants += [("guard", guard) for guard in guards if guard]
        case Composite(outer=Curve() as outer):
            constants += [("limit", limit) for limit in _list_knots(outer) if limit not in (0, 1)]
            constants += [] if outer.shift in (0, 1) else [("offset", outer.shift)]
        case _:
            pass
    return constants


def substitute_parameters(terms: Iterable[SearchTerm], values: dict[NonlinearParameter, float]) -> list[SearchTerm]:
    affected_inputs = {parameter.input_index for parameter in values}

    def update_factor(factor: SearchFactor) -> SearchFactor:
        if factor.input_index not in affected_inputs:
            return factor

        def get_value(kind: ParameterKind, value: float) -> float:
            return values.get(NonlinearParameter(factor.input_index, kind, value), value)

        match factor:
            case Curve(low=low, high=high, centre=centre):
                return replace(
                    factor,
                    low=get_value("knot", low),
                    high=get_value("knot", high),
                    centre=get_value("knot", centre) if centre in (low, high) and not factor.log else centre,
                    power=get_value("power", factor.power),
                    shift=get_value("shift", factor.shift),
                )
            case YeoJohnson():
                return replace(factor, power=get_value("power", factor.power))
            case ScaledFunction():
                return replace(factor, rate=get_value("rate", factor.rate))
            case Composite(outer=Curve() as outer, products=((numerator, Curve() as denominator),)):
                outer = replace(outer, low=get_value("cap", outer.low), high=get_value("cap", outer.high))
                low, centre = get_value("guard", denominator.low), 0.0 - get_value("guard", -denominator.centre)
                return replace(
                    factor, outer=outer, products=((numerator, replace(denominator, low=low, centre=centre)),)
                )
            case Composite(outer=Curve() as outer):
                low, high = get_value("limit", outer.low), get_value("limit", outer.high)
                return replace(factor, outer=replace(outer, low=low, high=high, shift=get_value("offset", outer.shift)))
            case _:
                return factor

    return [tuple(update_factor(factor) for factor in term) for term in terms]


def substitute_steps(terms: Iterable[SearchTerm], replacements: dict[Bin, Bin]) -> list[SearchTerm]:
    return [
        tuple(replacements.get(factor, factor) if isinstance(factor, Bin) else factor for factor in term)
        for term in terms
    ]


def add_derivative_terms(terms: Iterable[SearchTerm]) -> list[SearchTerm]:
    terms = list(terms)
    return list(dict.fromkeys([*terms, *(derivative for term in terms for derivative in _differentiate_term(term))]))


def _differentiate_term(term: SearchTerm) -> list[SearchTerm]:
    """Return terms that span the derivatives of `term` with respect to its nonlinear parameters."""
    derivatives = []
    for factor_index, curve in enumerate(term):
        if not isinstance(curve, Curve):
            cofactors = (*term[:factor_index], *term[factor_index + 1 :])
            derivatives += [(*partial, *cofactors) for partial in _differentiate_special_factor(curve)]
            continue
        partials: list[SearchTerm] = []
        is_hinge = curve.centre in _list_knots(curve)
        if is_hinge and curve.power > 1:
            partials.append((replace(curve, power=curve.power - 1),))
        elif is_hinge and curve.centre == curve.low:
            partials.append((build_step(curve.input_index, curve.low),))
        elif is_hinge:
            partials.append((Bin(curve.input_index, high=curve.high),))
        else:
            if math.isfinite(curve.low):
                partials.append((Bin(curve.input_index, high=curve.low),))
            if math.isfinite(curve.high):
                partials.append((build_step(curve.input_index, curve.high),))
        if curve.power not in _POWER_PENALTIES:
            partials.append((curve, Curve(curve.input_index, log=True, shift=1e-300)))
        if curve.shift not in (0, 1):
            partials.append((Curve(curve.input_index, centre=-curve.shift, power=-1.0),))
        derivatives += [(*term[:factor_index], *partial, *term[factor_index + 1 :]) for partial in partials]
    return derivatives


def _differentiate_special_factor(factor: SearchFactor) -> list[SearchTerm]:
    match factor:
        case Composite():
            return _differentiate_composite(factor)
        case YeoJohnson():  # with the factor itself, this spans a forward difference
            return [(replace(factor, power=factor.power + _POWER_DIFFERENCE_STEP),)]
        case Sinusoid():
            return [(replace(factor, is_cosine=not factor.is_cosine), Curve(factor.input_index, centre=factor.centre))]
        case ScaledFunction():
            return [(factor, Curve(factor.input_index, centre=factor.centre))]
        case _:
            return []


def _differentiate_composite(factor: Composite) -> list[SearchTerm]:
    outer, partials = factor.outer, list[SearchTerm]()
    for kind, value in _list_free_constants(factor):
        assert isinstance(outer, Curve)
        reciprocal = replace(factor, outer=Curve(0, centre=-outer.shift, power=-1.0))
        if kind == "offset":
            partials.append((reciprocal,))
        elif kind != "guard":
            partials.append((replace(factor, outer=Bin(0, high=value) if value == outer.low else Bin(0, low=value)),))
        else:
            numerator, denominator = factor.products[0]
            assert isinstance(denominator, Curve)
            inner = replace(denominator, power=-2.0) if denominator.centre else Bin(denominator.input_index, high=value)
            slope = (replace(factor, outer=Bin(0, outer.low, outer.high)),) if _list_knots(outer) else ()
            partials.append((numerator, inner, *slope, *([reciprocal] if outer.log else [])))
    return partials


def list_composites(terms: Iterable[SearchTerm]) -> list[Composite]:
    return list(dict.fromkeys(factor for term in terms for factor in term if isinstance(factor, Composite)))


def find_shortest_decimal(low: float, high: float) -> float:
    """Return the number in [`low`, `high`] with the fewest digits. Ties go to the one nearest the midpoint."""
    if low <= 0 <= high:
        return 0.0
    midpoint, min_digits = low / 2 + high / 2, -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(min_digits, min_digits + 18):
        for value in (round(midpoint, digits), round(round(2 * midpoint, digits) / 2, digits + 1)):
            if low <= value <= high:
                return float(value)
    return float(midpoint)


def compute_last_digit_unit(value: float) -> float:
    """Return the unit of the last significant decimal digit: 10 for 110, and 0.01 for 2.25."""
    if value == 0:
        return math.inf
    min_digits = -math.floor(math.log10(abs(value)))
    max_digits = min_digits + 17
    exact_digits = (digits for digits in range(min_digits, max_digits) if round(value, digits) == value)
    return 10.0 ** -next(exact_digits, max_digits)


def _list_knots(curve: Curve) -> list[float]:
    return [limit for limit in (curve.low, curve.high) if math.isfinite(limit)]


def _compute_factor_penalty(factor: SearchFactor) -> float:
    if isinstance(factor, Bin):
        return 0.1
    if isinstance(factor, Composite | Piecewise | ScaledFunction | YeoJohnson):
        return _SPECIAL_FACTOR_PENALTY
    if not isinstance(factor, Curve):
        return 0.4 if is_reference_level(factor) else 0.0
    # Among equivalent ways to write one knot, prefer the conventional max(x, k) − k and min(x, k).
    knot_penalty = 0.1 * len(_list_knots(factor)) + 0.02 * (math.isfinite(factor.high) + (factor.centre == factor.high))
    if math.isfinite(factor.low) and factor.centre != factor.low:
        knot_penalty += 0.01
    log_penalty, shift_penalty = 0.15 if factor.log else 0.0, 0.25 if factor.shift != 0 else 0.0
    return _POWER_PENALTIES.get(factor.power, _UNLISTED_POWER_PENALTY) + log_penalty + shift_penalty + knot_penalty


def list_search_terms(terms: Terms) -> list[SearchTerm]:
    """Return the items of `terms` that the search built."""
    return list(cast("Sequence[SearchTerm]", terms.items))
