"""The arithmetic in a formula: `max(sbp - 110, 0) / 20` is a number times a product of factors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import find_name, parse_level_code
from unlogit.models.factors import (
    AnyOf,
    Bin,
    Composite,
    Curve,
    Exponential,
    Factor,
    Gaussian,
    Level,
    Missing,
    Sinusoid,
    Term,
    YeoJohnson,
)
from unlogit.models.factors.interface import NumericFactor, UnaryFactor, collect_input_indices, compute_term_range
from unlogit.models.factors.ridge import Ridge
from unlogit.models.formula.syntax import Node
from unlogit.models.formula.unit_norm import parse_unit_components
from unlogit.models.splines import build_quantile_transform
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_NESTING

_LOG_BASES = {"log": 1.0, "ln": 1.0, "log10": math.log(10), "log2": math.log(2)}
_FUNCTION_NAMES = (
    "log, log10, log1p, sqrt, exp, sin, cos, yeo_johnson, quantile, min, max, clip, missing, any, tanh, "
    "gaussian, offset, norm, I, C, poly, spline or bins"
)


@dataclass(frozen=True)
class ScaledTerm:
    """`scale` times the product of `term`. With no factors, it is a plain number."""

    scale: float
    term: Term = ()


class _NotATermError(Exception):
    """Arithmetic whose result no factor can represent."""


def evaluate_node(node: Node, schema: Schema) -> ScaledTerm:
    try:
        value = _evaluate_by_kind(node, schema)
    except _NotATermError:
        raise node.build_error(
            "is not a term. A term is an input, or a sum of products of inputs, that is capped, logged, shifted and "
            "raised to a power, in that order; or a product of such."
        ) from None
    except InputError:
        raise
    except (ArithmeticError, ValueError) as error:
        raise node.build_error(f"cannot be computed ({error}). Correct its numbers.") from error
    if not math.isfinite(value.scale):
        raise node.build_error("is not finite. Correct its numbers.")
    return value


def evaluate_constant(node: Node, schema: Schema) -> float:
    value = evaluate_node(node, schema)
    if value.term:
        raise node.build_error(
            "is not a constant, but a number is expected here. Put a comparison in brackets, as in [age >= 65]."
        )
    return value.scale


def resolve_input_index(node: Node, schema: Schema, must_be_numeric: bool = False) -> int:
    if node.kind != "name":
        raise node.build_error("is not a name, but the name of an input is expected here. Correct it.")
    input_index = schema.input_indices[find_name(node.value, schema.input_indices, "The formula", "input")]
    if must_be_numeric and (item := schema.inputs[input_index]).kind == "categorical":
        raise node.build_error(f"is a category, not a number. Name a level, as in {item.name}={item.levels[-1]}.")
    return input_index


def require_defined(term: Term, schema: Schema) -> None:
    """Raise InputError if a logarithm, root or power in `term` is not finite somewhere in its inputs' ranges."""
    for factor in term:
        if not factor.is_defined_on(schema):
            inputs = [schema.inputs[input_index] for input_index in factor.input_indices]
            ranges = " and ".join(f"{item.low:g} to {item.high:g}" for item in inputs)
            raise InputError(
                f"The term {shorten_repr(factor.format_name(schema))} has no finite value somewhere in the range "
                f"{ranges}. Shift or cap the input, or narrow its range."
            )
    with np.errstate(over="ignore", invalid="ignore"):
        if len(term) > 1 and not np.isfinite(compute_term_range(term, schema)).all():
            name = " * ".join(factor.format_name(schema) for factor in term)
            raise InputError(f"The term {shorten_repr(name)} overflows in its inputs' ranges. Correct its numbers.")


def _evaluate_by_kind(node: Node, schema: Schema) -> ScaledTerm:
    if node.kind == "number":
        return ScaledTerm(float(node.value))
    if node.kind == "name" and node.value in ("pi", "np.pi") and node.value not in schema.input_indices:
        return ScaledTerm(math.pi)
    if node.kind == "name":
        return ScaledTerm(1.0, (Curve(resolve_input_index(node, schema, must_be_numeric=True)),))
    if node.kind == "level":
        return ScaledTerm(1.0, (_evaluate_level(node, schema),))
    if node.kind == "comparison":
        return ScaledTerm(1.0, (_evaluate_comparison(node, schema),))
    if node.kind == "call":
        return _evaluate_call(node, schema)
    if len(components := parse_unit_components(node, schema)) == 1:
        return ScaledTerm(1.0, tuple(components))
    operands = [evaluate_node(part, schema) for part in node.parts]
    if node.kind == "negative":
        return _negate_value(operands[0])
    if node.kind == "power":
        return _raise_to_power(operands[0], evaluate_constant(node.parts[1], schema))
    if node.kind == "dot":
        raise _NotATermError
    steps = zip(node.operators, operands[1:], strict=True)
    return reduce(lambda left, step: _OPERATORS[step[0]](left, step[1]), steps, operands[0])


def _evaluate_level(node: Node, schema: Schema) -> Level:
    input_index = resolve_input_index(node.parts[0], schema)
    item = schema.inputs[input_index]
    code = parse_level_code(node.value, item)
    if code is None or not item.allows_code(code):
        allowed_text = f"one of {shorten_repr(item.levels)}" if item.levels else "a number in its range"
        raise node.build_error(f"names a value that the input does not take. Use {allowed_text}.")
    return Level(input_index, code)


def _evaluate_comparison(node: Node, schema: Schema) -> Factor:
    values = [evaluate_node(part, schema) for part in node.parts]
    if len(values) == 2 and all(value.term for value in values):  # a < b is a − b < 0
        values = [_add_values(values[0], _negate_value(values[1])), ScaledTerm(0.0)]
    argument_indices = [index for index, value in enumerate(values) if value.term]
    if len(argument_indices) != 1 or len(values) > 3 or (len(values) == 3 and argument_indices != [1]):
        raise node.build_error("must compare one input with numbers, as in [30 <= age < 50]. Correct it.")
    bin_factor = Bin(0)
    for index, operator in enumerate(node.operators):
        is_edge_first = index < argument_indices[0]
        edge = values[index if is_edge_first else index + 1].scale
        if operator.startswith("<") == is_edge_first:
            bin_factor = replace(bin_factor, low=edge, includes_low=operator.endswith("="))
        else:
            bin_factor = replace(bin_factor, high=edge, includes_high=operator.endswith("="))
    if bin_factor.low > bin_factor.high or len({operator[0] for operator in node.operators}) > 1:
        raise node.build_error("is not a range. Write the lower edge first, as in [30 <= age < 50].")
    argument = values[argument_indices[0]]
    input_index = argument.term[0].input_indices[0]
    if argument == ScaledTerm(1.0, (Curve(input_index),)):
        return replace(bin_factor, input_index=input_index)
    return replace(_build_sum(argument), outer=bin_factor)


def _evaluate_ridge(node: Node, schema: Schema) -> Ridge:
    """Return the tanh of a sum whose summands each read at most one input."""
    summands = zip(("+", *node.operators), node.parts, strict=True) if node.kind == "sum" else [("+", node)]
    bias, coefficients, parts = 0.0, list[float](), list[UnaryFactor]()
    for operator, summand in summands:
        value = evaluate_node(summand, schema)
        scale = value.scale if operator == "+" else -value.scale
        match value.term:
            case ():
                bias += scale
            case (UnaryFactor() as part,):
                coefficients.append(scale)
                parts.append(part)
            case _:
                raise summand.build_error("must read one input, as each summand of tanh(1 + 0.2 * age - bmi) does.")
    if not parts or not math.isfinite(bias):
        raise _NotATermError
    return Ridge(bias, tuple(coefficients), tuple(parts))


def _evaluate_gaussian(node: Node, schema: Schema) -> Gaussian:
    axes = [_evaluate_ridge(part, schema) for part in node.parts]
    if any(len(axis.parts) > 1 for axis in axes):
        raise node.build_error("must read one input in each argument, as in gaussian(-4 + 0.1 * age, -5 + 0.2 * bmi).")
    offsets, slopes = tuple(axis.bias for axis in axes), tuple(axis.coefficients[0] for axis in axes)
    return Gaussian(offsets, slopes, tuple(axis.parts[0] for axis in axes))


def _evaluate_union(node: Node, schema: Schema) -> AnyOf:
    parts = list[UnaryFactor]()
    for part in node.parts:
        match evaluate_node(part, schema):
            case ScaledTerm(1.0, (Bin() | Level() | Missing() as factor,)) if (
                not parts or factor.input_index == parts[0].input_index
            ):
                parts.append(factor)
            case _:
                raise node.build_error("must list levels or bins of one input, as in any([age < 25], missing(age)).")
    return AnyOf(parts[0].input_index, tuple(parts))


def normalise_function_name(node: Node) -> str:
    """Return the canonical function name. NumPy's and R's aliases are accepted: np.log, pmax, is.na."""
    name = node.value.removeprefix("np.").lower()
    aliases = {"pmax": "max", "maximum": "max", "pmin": "min", "minimum": "min", "is.na": "missing"}
    return aliases.get(name, name)


def _evaluate_call(node: Node, schema: Schema) -> ScaledTerm:
    name = normalise_function_name(node)
    if name == "tanh" and len(node.parts) == 1:
        return ScaledTerm(1.0, (_evaluate_ridge(node.parts[0], schema),))
    if name == "gaussian" and node.parts:
        return ScaledTerm(1.0, (_evaluate_gaussian(node, schema),))
    if name == "any" and node.parts:
        return ScaledTerm(1.0, (_evaluate_union(node, schema),))
    if name == "missing" and len(node.parts) == 1:
        input_index = resolve_input_index(node.parts[0], schema)
        if not schema.inputs[input_index].missing:
            raise node.build_error("is about an input that is never missing. Allow that in the schema, or remove it.")
        return ScaledTerm(1.0, (Missing(input_index),))
    if name == "quantile" and len(node.parts) == 1:
        transform = build_quantile_transform(schema, resolve_input_index(node.parts[0], schema, must_be_numeric=True))
        if transform is None:
            raise node.build_error("needs example rows in which the input varies. Pass the training rows.")
        return ScaledTerm(1.0, (transform,))
    if name == "yeo_johnson" and len(node.parts) == 2:
        input_index = resolve_input_index(node.parts[0], schema, must_be_numeric=True)
        return ScaledTerm(1.0, (YeoJohnson(input_index, evaluate_constant(node.parts[1], schema)),))
    match name, [evaluate_node(part, schema) for part in node.parts]:
        case "i" | "offset", [value]:
            return value
        case "sqrt", [value]:
            return _raise_to_power(value, 0.5)
        case "exp" | "sin" | "cos", [value]:
            return _apply_scaled_function(node, name, value)
        case "log1p", [value]:
            return _take_logarithm(_add_values(value, ScaledTerm(1.0)))
        case _, [value] if name in _LOG_BASES:
            return _divide_values(_take_logarithm(value), ScaledTerm(_LOG_BASES[name]))
        case "min" | "max", [first, second]:
            return _clip_value(first, second, is_lower_limit=name == "max")
        case "clip", [value, low, high]:
            return _clip_value(_clip_value(value, low, is_lower_limit=True), high, is_lower_limit=False)
        case _:
            raise node.build_error(f"is not a known function with that many arguments. Use {_FUNCTION_NAMES}.")


def _apply_scaled_function(node: Node, name: str, value: ScaledTerm) -> ScaledTerm:
    match value.term:
        case ():
            return ScaledTerm(getattr(math, name)(value.scale))
        case (Curve(input_index=index, centre=centre) as curve,) if curve == Curve(index, centre=centre):
            if name == "exp":
                return ScaledTerm(1.0, (Exponential(index, value.scale, centre),))
            return ScaledTerm(1.0, (Sinusoid(index, value.scale, centre, is_cosine=name == "cos"),))
        case _:
            raise node.build_error(f"must apply to one scaled and shifted input, as in {name}(0.5 * (x - 3)).")


def _get_outer_curve(factor: Factor) -> Curve:
    """Return the curve that `factor` applies last."""
    outer = factor.outer if isinstance(factor, Composite) else factor
    if not isinstance(outer, Curve):
        raise _NotATermError
    return outer


def _replace_outer_curve(factor: Factor, **changes: Any) -> Factor:
    curve = replace(_get_outer_curve(factor), **changes)
    return replace(factor, outer=curve) if isinstance(factor, Composite) else curve


def _convert_to_linear_factor(value: ScaledTerm) -> tuple[Factor, Curve]:
    """Return the product of `value.term` as one factor, and that factor's outer curve, whose power is 1."""
    factor = value.term[0]
    if len(collect_input_indices(value.term)) > 1 and len(value.term) > 1:
        factor = _build_sum(ScaledTerm(1.0, value.term))
    elif len(value.term) > 1 or _get_outer_curve(factor).power != 1:
        raise _NotATermError
    return factor, _get_outer_curve(factor)


def _build_sum(*values: ScaledTerm) -> Composite:
    coefficients: list[float] = []
    products: list[tuple[NumericFactor, ...]] = []
    for value in values:
        match value.term:
            case (Composite(outer=outer) as inner,) if outer == Curve(0):
                coefficients += [value.scale * coefficient for coefficient in inner.coefficients]
                products += inner.products
            case term if all(isinstance(factor, NumericFactor) for factor in term):
                coefficients.append(value.scale)
                products.append(cast("tuple[NumericFactor, ...]", term))
            case _:
                raise _NotATermError
    if len(products) > MAX_NESTING:
        raise _NotATermError
    return Composite(Curve(0), tuple(coefficients), tuple(products))


def _negate_value(value: ScaledTerm) -> ScaledTerm:
    return replace(value, scale=-value.scale)


def _add_values(left: ScaledTerm, right: ScaledTerm) -> ScaledTerm:
    value, offset = (left, right) if left.term else (right, left)
    if offset.term:
        return ScaledTerm(1.0, (_build_sum(left, right),))
    if not value.term:
        return ScaledTerm(value.scale + offset.scale)
    factor, curve = _convert_to_linear_factor(value)
    return ScaledTerm(value.scale, (_replace_outer_curve(factor, centre=curve.centre - offset.scale / value.scale),))


def _multiply_values(left: ScaledTerm, right: ScaledTerm) -> ScaledTerm:
    if len(left.term) + len(right.term) > MAX_NESTING:
        raise _NotATermError
    return ScaledTerm(left.scale * right.scale, left.term + right.term)


def _divide_values(left: ScaledTerm, right: ScaledTerm) -> ScaledTerm:
    quotient = _multiply_values(left, _raise_to_power(replace(right, scale=1.0), -1.0))
    return replace(quotient, scale=quotient.scale / right.scale)


def _raise_to_power(value: ScaledTerm, exponent: float) -> ScaledTerm:
    factors: list[Factor] = []
    for factor in value.term:
        power = _get_outer_curve(factor).power
        # sqrt(x²) is |x|, which no `Curve` represents.
        if not exponent or not (power % 2 or exponent.is_integer()):
            raise _NotATermError
        factors.append(_replace_outer_curve(factor, power=power * exponent))
    return ScaledTerm(math.pow(value.scale, exponent), tuple(factors))


def _take_logarithm(value: ScaledTerm) -> ScaledTerm:
    if not value.term:
        return ScaledTerm(math.log(value.scale))
    factor, curve = _convert_to_linear_factor(value)
    if curve.log or value.scale <= 0:
        raise _NotATermError
    return ScaledTerm(
        1.0, (_replace_outer_curve(factor, log=True, shift=0.0 - curve.centre, centre=0.0 - math.log(value.scale)),)
    )


def _clip_value(first: ScaledTerm, second: ScaledTerm, is_lower_limit: bool) -> ScaledTerm:
    value, limit = (first, second) if first.term else (second, first)
    if limit.term:
        raise _NotATermError
    if not value.term:
        return ScaledTerm((max if is_lower_limit else min)(value.scale, limit.scale))
    factor, curve = _convert_to_linear_factor(value)
    edge = curve.centre + limit.scale / value.scale
    edge = math.exp(edge) - curve.shift if curve.log else edge
    select_edge = max if is_lower_limit == (value.scale > 0) else min
    return ScaledTerm(
        value.scale,
        (_replace_outer_curve(factor, low=select_edge(curve.low, edge), high=select_edge(curve.high, edge)),),
    )


_OPERATORS: dict[str, Callable[[ScaledTerm, ScaledTerm], ScaledTerm]] = {
    "+": _add_values,
    "-": lambda left, right: _add_values(left, _negate_value(right)),
    "*": _multiply_values,
    ":": _multiply_values,
    "/": _divide_values,
}
