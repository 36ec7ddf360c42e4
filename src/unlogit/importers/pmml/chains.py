"""The MiningModel element as a chain: each segment can read the earlier outputs, and the last gives the prediction."""

from dataclasses import replace
from xml.etree.ElementTree import Element

from unlogit.importers.pmml.data_fields import PASSIVE_ATTRIBUTES, DataField
from unlogit.importers.pmml.elements import (
    build_invalid_error,
    build_unsupported_error,
    get_attribute,
    get_choice,
    get_number,
    get_single_child,
    list_children,
)
from unlogit.importers.pmml.outputs import Column, read_nonlinear_output
from unlogit.importers.pmml.piecewise import build_constant
from unlogit.importers.pmml.polynomials import Polynomial, multiply_numbers
from unlogit.importers.pmml.prediction import MIRRORED_LINKS, Prediction, read_classes
from unlogit.importers.pmml.scope import Scope
from unlogit.models.links import LINKS
from unlogit.models.transforms import Clip


def list_segment_models(element: Element) -> list[Element]:
    segmentation = element.find("Segmentation")
    if segmentation is None or not (segments := segmentation.findall("Segment")):
        raise build_invalid_error("The MiningModel has no Segment")
    get_choice(segmentation, "multipleModelMethod", ("modelChain",))
    models = [get_single_child(segment, "model", "True") for segment in segments]
    for entry in segmentation.iter("MiningField"):
        for name, value in entry.attrib.items():
            if name not in PASSIVE_ATTRIBUTES and value != "asIs":
                raise build_unsupported_error(f"The attribute {name} of a Segment's MiningField")
    return models


def publish_outputs(model: Element, scope: Scope, columns: dict[str, Column]) -> None:
    """Let later segments read the output fields of `model`. Only a linear one can be a predictor among others."""
    for field in model.iterfind("Output/OutputField"):
        name = get_attribute(field, "name")
        if scope.declarations.setdefault(name, field) is not field:
            raise build_invalid_error(f"More than one field is named {name!r}")
        if name in columns and columns[name][0].is_linear:
            score = columns[name][0].scores[0]
            score = replace(score, has_branches=True) if isinstance(score, Polynomial) else score
            scope.values[name] = build_constant(score)
        elif field.get("feature") == "transformedValue" and (prediction := read_nonlinear_output(field, columns)):
            columns[name] = prediction, None if prediction.classes else -1


def read_combining_model(model: Element, target: DataField | None, columns: dict[str, Column]) -> Prediction | None:
    """Read a RegressionModel that only rescales one nonlinear output, or normalises logistic ones, or return None."""
    tables = model.findall("RegressionTable")
    sources = [source for table in tables if (source := _find_source(table, columns))]
    if not sources or len(sources) < len(tables):
        return None
    steps = [(get_number(list_children(table)[0], "coefficient"), get_number(table, "intercept")) for table in tables]
    form = model.get("functionName"), model.get("normalizationMethod", "none")
    if form == ("regression", "none") and len(sources) == 1:
        return sources[0].rescale_outputs(Clip(), *steps[0], "The last Segment")
    are_logistic = all(source == Prediction(LINKS["logit"], source.scores) for source in sources)
    if form != ("classification", "simplemax") or not are_logistic or set(steps) != {(1.0, 0.0)}:
        return None
    classes = read_classes([get_attribute(table, "targetCategory") for table in tables], target)
    return Prediction(LINKS["ovr"], tuple(source.scores[0] for source in sources), tuple(classes))


def _find_source(table: Element, columns: dict[str, Column]) -> Prediction | None:
    """Return the earlier nonlinear output that is the table's only predictor, as a prediction of one number."""
    predictors = list_children(table)
    if [item.tag for item in predictors] != ["NumericPredictor"] or get_number(predictors[0], "exponent", 1.0) != 1:
        return None
    source, index = columns.get(get_attribute(predictors[0], "name"), (None, None))
    if source is None or index is None or source.is_linear or len(source.scores) > 1:
        return None
    if index == 0:  # the first of two classes
        source = replace(
            source, link=LINKS[MIRRORED_LINKS[source.link.family]], scores=(multiply_numbers(-1.0, source.scores[0]),)
        )
    return replace(source, classes=())
