"""The GeneralRegressionModel element."""

from collections import defaultdict
from xml.etree.ElementTree import Element

from unlogit.importers.pmml.data_fields import DataField, parse_label
from unlogit.importers.pmml.elements import (
    build_invalid_error,
    build_unsupported_error,
    get_attribute,
    get_choice,
    get_number,
)
from unlogit.importers.pmml.polynomials import Number, add_numbers, multiply_numbers
from unlogit.importers.pmml.prediction import (
    MIRRORED_LINKS,
    Prediction,
    build_binary_prediction,
    build_ordinal_prediction,
    build_softmax_prediction,
    read_classes,
)
from unlogit.importers.pmml.regression import multiply_all, read_level_indicator, read_power
from unlogit.importers.pmml.scope import Scope
from unlogit.inputs.input import Label
from unlogit.models.links import LINKS, MAX_POWER, build_power_link
from unlogit.models.transforms import Clip
from unlogit.utils.errors import shorten_repr

_OFFSET_ATTRIBUTES = ("offsetValue", "offsetVariable")
# By function and model type: which of the attributes that change the answer apply. Evaluators differ on the others.
_MODEL_TYPES = {
    "regression": {"regression": (), "generalLinear": (), "generalizedLinear": (*_OFFSET_ATTRIBUTES, "trialsValue")},
    "classification": {
        "multinomialLogistic": (),
        "generalizedLinear": _OFFSET_ATTRIBUTES,
        "ordinalMultinomial": _OFFSET_ATTRIBUTES,
    },
}
_POWER_LINKS = {0.0: "log", 1.0: "identity", 0.5: "sqrt", -1.0: "inverse", -2.0: "inverse-square"}


def read_general_regression_model(model: Element, scope: Scope, target: DataField | None) -> Prediction:
    function = get_choice(model, "functionName", _MODEL_TYPES)
    model_type = get_choice(model, "modelType", _MODEL_TYPES[function])
    for name in (*_OFFSET_ATTRIBUTES, "trialsValue"):
        if name in model.attrib and name not in _MODEL_TYPES[function][model_type]:
            raise build_unsupported_error(f"The attribute {name} with modelType={model_type!r} for {function}")
    scores = _read_scores(model, scope, target)
    offset: Number = get_number(model, "offsetValue", 0.0)
    if name := model.get("offsetVariable"):
        offset = read_power(scope, name, 1.0)
    if function == "classification":
        return _read_classification(model, scores, offset, target)
    if scores.keys() - {None}:
        raise build_invalid_error("A PCell of a regression has a targetCategory")
    prediction = _apply_link(model, add_numbers(scores.get(None, 0.0), offset))
    return prediction.rescale_outputs(Clip(), get_number(model, "trialsValue", 1.0), 0.0, "trialsValue")


def _apply_link(model: Element, score: Number) -> Prediction:
    if model.get("modelType") != "generalizedLinear":
        name = get_choice(model, "linkFunction", ("identity",), "identity")
    elif (name := get_choice(model, "linkFunction", ("identity", "log", "power", *MIRRORED_LINKS))) == "power":
        power = get_number(model, "linkParameter")
        if abs(power) > MAX_POWER:
            raise build_unsupported_error(f"linkParameter={power:g}, whose magnitude exceeds {MAX_POWER:g},")
        if power not in _POWER_LINKS:  # score^(1 / λ) is the inverse Box-Cox transform of (score − 1) / λ
            return Prediction(
                build_power_link("box-cox", power), (multiply_numbers(1 / power, add_numbers(score, -1.0)),)
            )
        name = _POWER_LINKS[power]
    return Prediction(LINKS[name], (score,))


def _read_classification(
    model: Element, scores: dict[Label | None, Number], offset: Number, target: DataField | None
) -> Prediction:
    if target is None:
        raise build_invalid_error("The classification has no target field in its MiningSchema")
    classes = read_classes(target.list_values(), target)
    if unknown_classes := scores.keys() - {None, *classes}:
        raise build_invalid_error(f"A PCell has the unknown targetCategory {shorten_repr(unknown_classes.pop())}")
    is_ordinal = model.get("modelType") == "ordinalMultinomial"
    references = classes[-1:] if is_ordinal else [name for name in classes if name not in scores]
    if (text := model.get("targetReferenceCategory")) is not None:
        if is_ordinal and [parse_label(text, target.data_type)] != references:
            raise build_unsupported_error("An ordinal model whose targetReferenceCategory is not the last category")
        references = [parse_label(text, target.data_type)]
    if len(references) != 1 or references[0] not in classes or scores.get(references[0], 0.0) != 0.0:
        raise build_invalid_error("The model needs one reference category without coefficients")
    others = [name for name in classes if name != references[0]]
    if is_ordinal:
        cumulative_scores = [add_numbers(scores.get(name, 0.0), scores.get(None, 0.0), offset) for name in others]
        return build_ordinal_prediction(get_choice(model, "cumulativeLink", MIRRORED_LINKS), cumulative_scores, classes)
    if len(others) == 1 and others[0] not in scores and None in scores:
        scores = {others[0]: scores[None]}
    if None in scores or not scores.keys() >= set(others):
        raise build_invalid_error("Each category but the reference needs its own PCell elements")
    if model.get("modelType") == "multinomialLogistic":
        return build_softmax_prediction(model, {name: scores.get(name, 0.0) for name in classes}, target)
    if len(others) > 1:
        raise build_unsupported_error("modelType='generalizedLinear' with more than two categories")
    link_name = get_choice(model, "linkFunction", MIRRORED_LINKS)
    return build_binary_prediction(model, link_name, add_numbers(scores[others[0]], offset), others[0], references[0])


def _read_scores(model: Element, scope: Scope, target: DataField | None) -> dict[Label | None, Number]:
    """Return the sum of the cells of each target category. The cells without a category are under None."""
    parameters = _read_parameters(model, scope)
    summands: dict[Label | None, list[Number]] = defaultdict(list)
    for cell in model.iterfind("ParamMatrix/PCell"):
        name, text = get_attribute(cell, "parameterName"), cell.get("targetCategory")
        if name not in parameters:
            raise build_invalid_error(f"A PCell names the unknown parameter {shorten_repr(name, 60)}")
        category = None if text is None else parse_label(text, target.data_type if target else "string")
        summands[category].append(multiply_numbers(get_number(cell, "beta"), multiply_all(parameters[name])))
    if not summands:
        raise build_invalid_error("The model has no PCell")
    return {category: add_numbers(*numbers) for category, numbers in summands.items()}


def _read_parameters(model: Element, scope: Scope) -> dict[str, list[Number]]:
    """Return the values whose product each parameter multiplies."""
    factors = {get_attribute(item, "name"): item for item in model.iterfind("FactorList/Predictor")}
    covariate_names = {item.get("name") for item in model.iterfind("CovariateList/Predictor")}
    parameters = {get_attribute(item, "name"): list[Number]() for item in model.iterfind("ParameterList/Parameter")}
    checked_names = set()
    for cell in model.iterfind("PPMatrix/PPCell"):
        name, values = get_attribute(cell, "predictorName"), parameters.get(get_attribute(cell, "parameterName"))
        if values is None or (name in factors) == (name in covariate_names):
            raise build_invalid_error(
                f"The PPCell of {shorten_repr(name, 60)} must name a Parameter, and either a factor or a covariate"
            )
        if name not in factors:
            values.append(read_power(scope, name, get_number(cell, "value")))
            continue
        if name not in checked_names:
            checked_names.add(name)
            get_choice(factors[name], "contrastMatrixType", ("Indicator", "indicator"), "Indicator")
            # Unlike a CategoricalPredictor, a missing factor makes the answer missing.
            scope.convert_to_number([piece for piece in scope.read_field(name) if piece[1] is None], name)
        values.append(read_level_indicator(scope, name, get_attribute(cell, "value")))
    return parameters
