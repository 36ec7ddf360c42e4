"""The mapping of a document's model, or chain of models, to a `Model` on the rows of a schema."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

import numpy as np

from unlogit.importers.pmml.data_fields import PASSIVE_ATTRIBUTES, DataField, match_input_indices, read_data_fields
from unlogit.importers.pmml.elements import (
    MODEL_TAGS,
    PmmlError,
    build_invalid_error,
    build_unsupported_error,
    get_attribute,
    get_choice,
    get_number,
    get_single_child,
    is_false,
    list_children,
)
from unlogit.importers.pmml.general_regression import read_general_regression_model
from unlogit.importers.pmml.outputs import Column, apply_targets, list_prediction_columns, select_answer
from unlogit.importers.pmml.piecewise import build_constant
from unlogit.importers.pmml.polynomials import NotRepresentableError, Polynomial
from unlogit.importers.pmml.prediction import Prediction, read_classes
from unlogit.importers.pmml.regions import Region, contains_rows, describe_region, is_reachable
from unlogit.importers.pmml.regression import read_regression_model
from unlogit.importers.pmml.scope import Scope
from unlogit.importers.pmml.scorecard import read_scorecard
from unlogit.inputs.schema import Schema
from unlogit.models.formula.arithmetic import require_defined
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.transforms import Clip
from unlogit.utils.arrays import Codes, Mask
from unlogit.utils.errors import shorten_repr

_READERS: dict[str, Callable[[Element, Scope, DataField | None], Prediction]] = {
    "RegressionModel": read_regression_model,
    "GeneralRegressionModel": read_general_regression_model,
    "Scorecard": read_scorecard,
}


@dataclass(frozen=True, eq=False)
class MappedModel:
    """`model` equals the document on every row outside `unanswered`."""

    model: Model
    # The regions in which the document has no answer, each with the reason.
    unanswered: list[tuple[Region, str]]
    # The target field and the output fields, by name.
    columns: dict[str, Column]
    unreachable_terms: tuple[str, ...]
    notes: tuple[str, ...]

    def find_unanswered_rows(self, rows: Codes) -> Mask:
        is_unanswered = np.zeros(len(rows), dtype=bool)
        for region, _ in self.unanswered:
            is_unanswered |= contains_rows(region, rows)
        return is_unanswered

    def require_answers(self) -> None:
        """Raise InputError if the document has no answer for some row of the schema."""
        schema = self.model.schema
        for region, reason in self.unanswered:
            if is_reachable(region, schema):
                raise PmmlError(
                    f"The model computes no answer where {describe_region(region, schema)}, because {reason}. "
                    "Leave such rows out of the example rows or the schema, or complete the model."
                )
        for term in self.model.terms:
            require_defined(term, schema)


def find_model_element(root: Element) -> Element:
    models = [child for child in root if child.tag in MODEL_TAGS]
    if len(models) != 1:
        raise PmmlError(f"The file has {len(models)} models. Save one of {', '.join(MODEL_TAGS[:3])} in each file.")
    if any(is_false(element, "isScorable") for element in models[0].iter() if element.tag in MODEL_TAGS):
        raise PmmlError('The model has isScorable="false", so it must not be used for scoring. Export a scorable one.')
    return models[0]


def map_document(root: Element, schema: Schema) -> MappedModel:
    if schema.container == "text":
        raise PmmlError("A PMML model reads named inputs, not texts. Pass a table of example rows.")
    element = find_model_element(root)
    inputs, target = read_data_fields(root, element)
    scope, columns = Scope(schema, inputs), dict[str, Column]()
    scope.declare_fields(root.find("TransformationDictionary"))
    try:
        prediction = _read_model(element, scope, target, columns)
    except NotRepresentableError:
        raise build_unsupported_error("A predictor that is no product of bins, levels, hinges and powers") from None
    answer, answer_columns = select_answer(element, prediction, columns, scope.notes)
    if target is not None:
        columns[target.name] = prediction, None if prediction.classes else -1
    return MappedModel(
        answer.build_model(schema),
        scope.algebra.unanswered,
        columns | answer_columns,
        tuple(scope.unreachable_terms),
        (*scope.notes, *_describe_types(inputs, schema)),
    )


def _read_model(element: Element, scope: Scope, target: DataField | None, columns: dict[str, Column]) -> Prediction:
    """Return the element's prediction, and add its output fields to `columns`."""
    scope.declare_fields(element.find("LocalTransformations"))
    if element.tag == "MiningModel":
        prediction = _read_chain(element, scope, target, columns)
    elif element.get("normalizationMethod") == "simplemax" and columns:
        prediction = _read_one_versus_rest(element, target, columns)
    else:
        prediction = _READERS[element.tag](element, scope, target)
    prediction = apply_targets(element, prediction)
    columns.update(list_prediction_columns(element, prediction))
    return prediction


def _read_chain(element: Element, scope: Scope, target: DataField | None, columns: dict[str, Column]) -> Prediction:
    """Each segment can read the outputs of the earlier ones, and the last gives the prediction."""
    segmentation = element.find("Segmentation")
    if segmentation is None or not (segments := segmentation.findall("Segment")):
        raise build_invalid_error("The MiningModel has no Segment")
    get_choice(segmentation, "multipleModelMethod", ("modelChain",))
    for segment in segments:
        model = get_single_child(segment, "model", "True")
        for entry in model.iterfind("MiningSchema/MiningField"):
            for name, value in entry.attrib.items():
                if name not in PASSIVE_ATTRIBUTES and value != "asIs":
                    raise build_unsupported_error(f"The attribute {name} of a Segment's MiningField")
        prediction = _read_model(model, scope, target, columns)
        for field in model.iterfind("Output/OutputField"):
            name = get_attribute(field, "name")
            is_linear = prediction.link.family == "identity" and prediction.clip == Clip()
            if name in columns and is_linear:
                score = prediction.scores[0]
                score = replace(score, has_branches=True) if isinstance(score, Polynomial) else score
                scope.values[name] = build_constant(score)
            elif field.get("feature") == "transformedValue":
                scope.declarations[name] = field
    return prediction


def _read_one_versus_rest(element: Element, target: DataField | None, columns: dict[str, Column]) -> Prediction:
    """Read a table for each class that passes on an earlier segment's logistic output, to be normalised."""
    tables, scores = element.findall("RegressionTable"), []
    for table in tables:
        predictors = list_children(table)
        source, _ = columns.get(predictors[0].get("name", "") if predictors else "", (None, None))
        is_plain = [
            (item.tag, get_number(item, "coefficient"), get_number(item, "exponent", 1.0)) for item in predictors
        ] == [("NumericPredictor", 1.0, 1.0)] and not get_number(table, "intercept")
        if not is_plain or source is None or source != Prediction(LINKS["logit"], source.scores):
            raise build_unsupported_error("normalizationMethod='simplemax', except on logistic segments,")
        scores += source.scores
    classes = read_classes([get_attribute(table, "targetCategory") for table in tables], target)
    return Prediction(LINKS["ovr"], tuple(scores), tuple(classes))


def _describe_types(inputs: dict[str, DataField], schema: Schema) -> list[str]:
    """Return notes on the declared types that an evaluator would convert the schema's values to."""
    indices = match_input_indices(list(inputs), schema)
    continuous_fields = [inputs[name] for name, index in indices.items() if schema.continuous[index]]
    notes = []
    for data_type, effect in (("integer", "fractions were scored as they are"), ("float", "float64 was used")):
        if names := [field.name for field in continuous_fields if field.data_type == data_type]:
            notes.append(f"The document declares {shorten_repr(names)} as {data_type}, but {effect}.")
    return notes
