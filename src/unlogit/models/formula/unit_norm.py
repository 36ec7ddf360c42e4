"""Inputs over a norm in a formula: `age / norm(.)`, `a / norm1(a, b)`, and `. / norm(.)` for every component."""

from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import find_name
from unlogit.models.factors.unit_component import NORM_NAMES, UnitComponent, list_numeric_indices
from unlogit.models.formula.syntax import Node

_ORDERS_BY_NAME = {name: order for order, name in NORM_NAMES.items()}


def parse_unit_components(node: Node, schema: Schema) -> list[UnitComponent]:
    """Return the components that `node` states, or an empty list if it is no division by a norm."""
    if node.operators != ("/",) or node.parts[1].kind != "call" or node.parts[1].value not in _ORDERS_BY_NAME:
        return []
    numerator, norm = node.parts
    norm_indices = tuple(sorted({index for part in norm.parts for index in _resolve_indices(part, schema)}))
    input_indices = norm_indices if numerator.kind == "dot" else _resolve_indices(numerator, schema)
    if len(norm_indices) < 2 or not set(input_indices) <= set(norm_indices):
        raise node.build_error("needs a norm of several numbers, including its numerator, as in a / norm(a, b).")
    return [UnitComponent(index, norm_indices, _ORDERS_BY_NAME[norm.value]) for index in input_indices]


def _resolve_indices(node: Node, schema: Schema) -> tuple[int, ...]:
    if node.kind == "dot":
        return list_numeric_indices(schema)
    if node.kind == "name":
        index = schema.input_indices[find_name(node.value, schema.input_indices, "The formula", "input")]
        if not (schema.categorical[index] or schema.may_be_missing[index]):
            return (index,)
    raise node.build_error("cannot be part of a norm. Name a number that is never missing, or use . for all of them.")
