"""The RegressionModel element."""

from collections.abc import Iterable
from functools import partial
from xml.etree.ElementTree import Element

from unlogit.importers.pmml.data_fields import DataField
from unlogit.importers.pmml.elements import (
    build_invalid_error,
    build_unsupported_error,
    get_attribute,
    get_choice,
    get_number,
    list_children,
)
from unlogit.importers.pmml.piecewise import Piecewise
from unlogit.importers.pmml.polynomials import Number, add_numbers, multiply_numbers, raise_to_power
from unlogit.importers.pmml.prediction import (
    MIRRORED_LINKS,
    Prediction,
    build_binary_prediction,
    build_ordinal_prediction,
    build_softmax_prediction,
    read_classes,
)
from unlogit.importers.pmml.scope import Scope
from unlogit.models.links import LINKS

_REGRESSION_LINKS = {"none": "identity", "exp": "log", "softmax": "logit", **{name: name for name in MIRRORED_LINKS}}


def read_regression_model(model: Element, scope: Scope, target: DataField | None) -> Prediction:
    tables = model.findall("RegressionTable")
    scores = [_read_table(table, scope) for table in tables]
    if get_choice(model, "functionName", ("regression", "classification")) == "regression":
        if len(scores) != 1:
            raise build_invalid_error(f"A regression must have one RegressionTable, got {len(scores)}")
        method = get_choice(model, "normalizationMethod", _REGRESSION_LINKS, "none")
        return Prediction(LINKS[_REGRESSION_LINKS[method]], tuple(scores))
    classes = read_classes([get_attribute(table, "targetCategory") for table in tables], target)
    if target and target.treatment.get("optype", target.declaration.get("optype")) == "ordinal":
        method = get_choice(model, "normalizationMethod", MIRRORED_LINKS, "none")
        return build_ordinal_prediction(method, scores[:-1], classes)
    method = get_choice(model, "normalizationMethod", ("softmax", *MIRRORED_LINKS), "none")
    if method == "softmax":
        return build_softmax_prediction(model, dict(zip(classes, scores, strict=True)), target)
    # Versions of the standard disagree on whether the later tables count, unless the second is the complement.
    is_complement = scores[1] == multiply_numbers(-1.0, scores[0]) and MIRRORED_LINKS[method] == method
    if len(scores) > 2 or not (scores[1] == 0.0 or is_complement):
        raise build_unsupported_error(f"normalizationMethod={method!r} with coefficients for several categories")
    return build_binary_prediction(model, method, scores[0], *classes)


def _read_table(table: Element, scope: Scope) -> Number:
    summands = [get_number(table, "intercept")]
    for predictor in list_children(table):
        if predictor.tag == "CategoricalPredictor":  # a missing value has no level, and adds nothing
            value = read_level_indicator(scope, get_attribute(predictor, "name"), get_attribute(predictor, "value"))
        elif predictor.tag == "NumericPredictor":
            value = read_power(scope, get_attribute(predictor, "name"), get_number(predictor, "exponent", 1.0))
        else:
            references = list_children(predictor)
            values = [scope.convert_to_number(scope.evaluate_expression(r), r.get("field", "")) for r in references]
            value = multiply_all(values)
        summands.append(multiply_numbers(get_number(predictor, "coefficient"), value))
    return add_numbers(*summands)


def read_level_indicator(scope: Scope, name: str, text: str) -> Number:
    return scope.algebra.convert_to_number(((region, 1.0) for region in scope.find_level_regions(name, text)), "")


def read_power(scope: Scope, name: str, exponent: float) -> Number:
    value: Piecewise = scope.read_field(name)
    if exponent != 1:
        value = scope.map_numbers(partial(raise_to_power, exponent=exponent), value)
    return scope.convert_to_number(value, name)


def multiply_all(numbers: Iterable[Number]) -> Number:
    total: Number = 1.0
    for number in numbers:
        total = multiply_numbers(total, number)
    return total
