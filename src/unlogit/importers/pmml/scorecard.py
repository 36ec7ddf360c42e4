"""The Scorecard element, and its predicates. A predicate is 1, 0, or missing where it is unknown."""

import re
from functools import partial, reduce
from xml.etree.ElementTree import Element

from unlogit.importers.pmml.data_fields import DataField
from unlogit.importers.pmml.elements import (
    build_invalid_error,
    describe_element,
    get_attribute,
    get_choice,
    get_number,
    get_single_child,
    list_children,
    parse_number,
)
from unlogit.importers.pmml.functions import COMPARISONS
from unlogit.importers.pmml.piecewise import Invalid, Leaf, Piecewise, build_constant
from unlogit.importers.pmml.polynomials import Polynomial, add_numbers, split_number
from unlogit.importers.pmml.prediction import Prediction
from unlogit.importers.pmml.scope import Scope
from unlogit.models.links import LINKS

# A quoted text, in which \" is a quotation mark, or a word.
_ARRAY_ITEM = re.compile(r'"((?:\\"|[^"])*+)"|(\S+)')


def read_scorecard(model: Element, scope: Scope, _: DataField | None) -> Prediction:
    get_choice(model, "functionName", ("regression",))
    characteristics = model.findall("Characteristics/Characteristic")
    if not characteristics:
        raise build_invalid_error("The Scorecard has no Characteristic")
    values = [_read_characteristic(item, index, scope) for index, item in enumerate(characteristics, 1)]
    scores = [scope.convert_to_number(value, "ComplexPartialScore") for value in values]
    # An attribute of 0 points is a documented bin too.
    indicators = (
        scope.convert_to_number([(region, 1.0 if leaf == 0 else leaf) for region, leaf in value], "ComplexPartialScore")
        for value in values
    )
    return Prediction(
        LINKS["identity"],
        (add_numbers(get_number(model, "initialScore", 0.0), *scores),),
        listed_terms=tuple(term for indicator in indicators for term, _ in split_number(indicator)),
    )


def _read_characteristic(characteristic: Element, number: int, scope: Scope) -> Piecewise:
    """The first attribute whose predicate is true gives the score."""
    algebra, name = scope.algebra, characteristic.get("name", f"characteristic {number}")
    attributes = characteristic.findall("Attribute")
    conditions = [
        _evaluate_predicate(get_single_child(attribute, "predicate", "ComplexPartialScore"), scope)
        for attribute in attributes
    ]
    for condition in conditions:
        scope.convert_to_number([piece for piece in condition if isinstance(piece[1], Invalid)], name)
    *partition, unmatched = algebra.partition_by_conditions(conditions)
    algebra.unanswered += [(region, f"no Attribute of {name!r} matches") for region in unmatched]
    pieces: Piecewise = []
    for index, (attribute, regions) in enumerate(zip(attributes, partition, strict=True)):
        if not regions and any(leaf == 1.0 for _, leaf in conditions[index]):  # a level is recorded by its predicate
            is_default = attribute.find("True") is not None
            scope.unreachable_terms[f"{name}: {'any other value' if is_default else f'attribute {index + 1}'}"] = None
        if (formula := attribute.find("ComplexPartialScore")) is not None:
            value = scope.evaluate_definition(formula)
        else:
            value = build_constant(get_number(attribute, "partialScore"))
        pieces += [piece for region in regions for piece in algebra.restrict_value(value, region)]
    return pieces


def _evaluate_predicate(predicate: Element, scope: Scope) -> Piecewise:
    algebra = scope.algebra
    if predicate.tag in ("True", "False"):
        return build_constant(float(predicate.tag == "True"))
    if predicate.tag == "CompoundPredicate":
        operator = get_choice(predicate, "booleanOperator", ("and", "or", "xor", "surrogate"))
        if not (values := [_evaluate_predicate(child, scope) for child in list_children(predicate)]):
            raise build_invalid_error("A CompoundPredicate has no predicate")
        return reduce(partial(algebra.map_leaves, partial(_join_predicates, operator)), values)
    name = get_attribute(predicate, "field")
    value = scope.read_field(name)
    if predicate.tag == "SimpleSetPredicate":
        is_positive = get_choice(predicate, "booleanOperator", ("isIn", "isNotIn")) == "isIn"
        texts = _parse_array(get_single_child(predicate, "Array"))
        scope.record_absent_levels(name, texts)
        is_member = algebra.map_leaves(
            partial(_test_membership, scope, texts, {*texts, *map(parse_number, texts)}), value
        )
        return is_member if is_positive else algebra.map_leaves(partial(_join_predicates, "xor", 1.0), is_member)
    operator = get_choice(predicate, "operator", ("isMissing", "isNotMissing", *COMPARISONS))
    if operator == "isMissing":
        scope.record_missing_branch(name, value)
    if operator not in COMPARISONS:
        return algebra.map_leaves(
            lambda leaf: leaf if isinstance(leaf, Invalid) else float((leaf is None) == (operator == "isMissing")),
            value,
        )
    text = get_attribute(predicate, "value")
    if operator in ("equal", "notEqual"):
        scope.record_absent_levels(name, [text])
    return scope.compare_with_text(operator, value, text)


def _test_membership(scope: Scope, texts: list[str], members: set[Leaf], leaf: Leaf) -> Leaf | Piecewise:
    if not isinstance(leaf, Polynomial):
        return float(leaf in members) if isinstance(leaf, float | str) else leaf
    conditions = (scope.compare_with_text("equal", build_constant(leaf), text) for text in texts)
    return reduce(partial(scope.algebra.map_leaves, max), conditions, build_constant(0.0))


def _join_predicates(operator: str, left: Leaf, right: Leaf) -> Leaf:
    if isinstance(left, Invalid) or isinstance(right, Invalid):
        return Invalid.OPERATION
    if operator == "surrogate":
        return right if left is None else left
    deciding_value = {"and": 0.0, "or": 1.0}.get(operator)
    if deciding_value is not None and deciding_value in (left, right):
        return deciding_value
    if left is None or right is None:
        return None
    return float(left != right) if operator == "xor" else left


def _parse_array(array: Element) -> list[str]:
    texts = [word or quoted.replace('\\"', '"') for quoted, word in _ARRAY_ITEM.findall(array.text or "")]
    if get_number(array, "n", len(texts)) != len(texts):
        raise build_invalid_error(f"An {describe_element(array)} has n={array.get('n')}, but {len(texts)} values")
    return texts
