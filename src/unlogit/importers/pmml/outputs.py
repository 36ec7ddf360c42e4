"""The Targets and Output elements, which turn a model's prediction into its answer."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from xml.etree.ElementTree import Element

from unlogit.importers.pmml.data_fields import DataField, parse_label, read_interval
from unlogit.importers.pmml.elements import (
    build_invalid_error,
    build_unsupported_error,
    describe_element,
    get_attribute,
    get_number,
    get_single_child,
    is_false,
    validate_element,
)
from unlogit.importers.pmml.functions import is_equal
from unlogit.importers.pmml.polynomials import Polynomial, add_numbers
from unlogit.importers.pmml.prediction import Prediction
from unlogit.importers.pmml.regions import MAX_CUT, MIN_CUT
from unlogit.importers.pmml.scope import Scope
from unlogit.inputs.input import Input, Label
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Curve
from unlogit.models.links import LINKS
from unlogit.models.transforms import Clip
from unlogit.utils.errors import shorten_repr

# PMML gives every classifier probabilities. With this Extension, only its label is the answer.
LABEL_EXTENSION = {"extender": "unlogit", "name": "answer", "value": "label"}
_LABEL_LINKS = {"logit": "threshold", "softmax": "argmax"}

# One output of a prediction, by its index among those of `Model.compute_outputs`. None is the predicted label.
type Column = tuple[Prediction, int | None]


def apply_targets(model: Element, prediction: Prediction) -> Prediction:
    """The limits apply before the rescaling."""
    targets = model.findall("Targets/Target")
    if len(targets) > 1:
        raise build_unsupported_error("More than one Target")
    if not targets or not targets[0].attrib.keys() - {"field", "optype"}:
        return prediction
    if prediction.classes:
        raise build_unsupported_error("A Target that limits or rescales a classification")
    low, high = get_number(targets[0], "min", -math.inf), get_number(targets[0], "max", math.inf)
    if low > high:
        raise build_invalid_error(f"The Target has min={low:g}, which exceeds its max={high:g}")
    scale, offset = get_number(targets[0], "rescaleFactor", 1.0), get_number(targets[0], "rescaleConstant", 0.0)
    return prediction.rescale_outputs(Clip(low, high), scale, offset, "The Target")


def list_prediction_columns(model: Element, prediction: Prediction) -> dict[str, Column]:
    """Return the output fields that report the predicted value or a probability, by name."""
    columns: dict[str, Column] = {}
    for field in model.iterfind("Output/OutputField"):
        name, feature, text = get_attribute(field, "name"), field.get("feature", "predictedValue"), field.get("value")
        if feature == "predictedValue" or (feature == "probability" and text is not None):
            validate_element(field)
            if feature == "predictedValue" and not prediction.classes and field.get("dataType") == "integer":
                raise build_unsupported_error(f"The cast to integer in {describe_element(field)}")
        if feature == "predictedValue":
            columns[name] = prediction, None if prediction.classes else -1
        elif feature == "probability" and text is not None:
            if (index := find_class_index(text, prediction.classes)) is None:
                raise build_invalid_error(f"{describe_element(field)} names the unknown category {shorten_repr(text)}")
            columns[name] = prediction, index
    return columns


def find_class_index(text: str, classes: tuple[Label, ...]) -> int | None:
    leaves = (name if isinstance(name, str) else float(name) for name in classes)
    return next((index for index, leaf in enumerate(leaves) if is_equal(leaf, text)), None)


def select_answer(
    model: Element, prediction: Prediction, columns: Mapping[str, Column], notes: list[str]
) -> tuple[Prediction, dict[str, Column]]:
    """Return the answer, and the output fields that report it.

    It is the prediction, unless the document marks that as intermediate and computes its final results from it.
    """
    fields = model.findall("Output/OutputField")
    final_fields = [field for field in fields if not is_false(field, "isFinalResult")]
    computed = [field for field in final_fields if field.get("feature") in ("transformedValue", "decision")]
    is_prediction_final = any(columns.get(field.get("name", ""), (None, None))[1] is not None for field in final_fields)
    if computed and columns and not is_prediction_final:
        answer, indices = _read_computed_answer(computed, fields, columns)
        return answer, {field.get("name", ""): (answer, index) for field, index in zip(computed, indices, strict=True)}
    if computed:
        notes.append(
            f"The answer is the model's prediction. The computed output fields "
            f"{shorten_repr([field.get('name') for field in computed])} were not read."
        )
    if any(item.attrib == LABEL_EXTENSION for item in model.iterfind("Extension")) and prediction.classes:
        prediction = replace(prediction, link=LINKS[_LABEL_LINKS.get(prediction.link.family, prediction.link.family)])
    return prediction, {}


def _read_computed_answer(
    computed: list[Element], fields: list[Element], columns: Mapping[str, Column]
) -> tuple[Prediction, list[int | None]]:
    """Evaluate the `computed` fields as functions of the `columns`. All must apply the same step to their column."""
    columns = {name: column for name, column in columns.items() if column[1] is not None}
    subject = describe_element(computed[-1])
    if not columns:
        raise build_unsupported_error(f"{subject}, which is computed from the predicted label,")
    if len(computed) == 1 and (answer := _read_nonlinear_answer(computed[0], columns)):
        return answer, [None if answer.classes else -1]
    inputs = {name: DataField(name, Element("DataField"), Element("MiningField")) for name in columns}
    scope = Scope(Schema([Input(name) for name in columns]), inputs)
    for field in fields:
        if field.get("feature") in ("transformedValue", "decision"):
            scope.declarations[get_attribute(field, "name")] = field
    sources, steps = [], []
    for field in computed:
        match scope.algebra.convert_to_number(scope.read_field(field.get("name", "")), ""):
            case Polynomial((((Curve(log=False, power=1) as curve,), scale),), offset) if not scope.algebra.unanswered:
                sources.append(list(columns.values())[curve.input_index])
                steps.append((Clip(curve.low, curve.high), scale, offset - scale * curve.centre))
            case _:
                raise build_unsupported_error(f"{describe_element(field)}, which does more than limit and rescale,")
    prediction, indices = _join_columns(sources, subject)
    clip, scale, offset = steps[-1]
    if len(prediction.scores) == 1 and indices == [1, 1] and steps[0] == (clip, -scale, scale):
        steps, indices = steps[1:], [0, 1]  # the first of two classes, as the complement of the second
    elif indices != _list_answer_indices(prediction) or (len(prediction.scores) == 1 < len(indices) and clip != Clip()):
        raise build_unsupported_error(f"{subject}, as one of several final results,")
    if len(set(steps)) > 1:
        raise build_unsupported_error(f"{subject}, which is computed differently from the other final results,")
    return prediction.rescale_outputs(clip, scale, offset, subject), list(indices)


def _list_answer_indices(prediction: Prediction) -> list[int]:
    if len(prediction.scores) == 1:
        return [1 if prediction.classes else -1]
    return list(range(len(prediction.classes)))


def _join_columns(columns: list[Column], subject: str) -> tuple[Prediction, list[int]]:
    """Return one prediction that has all `columns`, which may come from several segments, and their indices."""
    predictions = [prediction for prediction, _ in columns]
    if all(prediction is predictions[0] for prediction in predictions):
        return predictions[0], [index or 0 for _, index in columns]
    forms = {replace(prediction, scores=()) for prediction in predictions}
    if len(forms) > 1 or predictions[0].classes:
        raise build_unsupported_error(f"{subject}, which reports one of several different models,")
    link = LINKS["ovr-unnormalised"] if predictions[0].link.family == "logit" else predictions[0].link
    scores, indices = tuple(prediction.scores[0] for prediction in predictions), range(len(predictions))
    return replace(predictions[0], link=link, scores=scores, classes=tuple(indices)), list(indices)


def _read_nonlinear_answer(field: Element, columns: Mapping[str, Column]) -> Prediction | None:
    """Read the exponential of a linear prediction, or its bands. Return None for any other field."""
    validate_element(field)
    expression = get_single_child(field, "expression", "Value")
    is_exponential = expression.attrib == {"function": "exp"} and [child.tag for child in expression] == ["FieldRef"]
    prediction, _ = columns.get((expression[0] if is_exponential else expression).get("field", ""), (None, None))
    if prediction is None or prediction.link.family != "identity" or prediction.clip != Clip():
        return None
    if is_exponential:
        return replace(prediction, link=LINKS["log"])
    if expression.tag != "Discretize":
        return None
    bins = expression.findall("DiscretizeBin")
    intervals = [interval for item in bins for interval in read_interval(get_single_child(item, "Interval")).intervals]
    edges = [high[0] for _, high in intervals[:-1]]
    cuts = [MIN_CUT, *((edge, True) for edge in edges), MAX_CUT]
    classes = tuple(parse_label(get_attribute(item, "binValue"), field.get("dataType", "string")) for item in bins)
    if intervals != list(pairwise(cuts)) or not 2 <= len(set(classes)) == len(intervals):
        raise build_unsupported_error(f"{describe_element(field)}, whose bins are not adjacent and closed above,")
    return Prediction(LINKS["bands"], tuple(add_numbers(prediction.scores[0], -edge) for edge in edges), classes)
