"""A model as a PMML 4.4 document: a RegressionModel, or for several independent scores, a chain of them."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from unlogit.exports.outputs import build_erfc_series, get_answer_indices
from unlogit.importers.pmml.outputs import LABEL_EXTENSION
from unlogit.inputs.input import Input, Label
from unlogit.models.expressions import Apply, Expression, Read, Variable, apply_operator
from unlogit.models.factors import Curve, Factor, Level
from unlogit.models.model import Model
from unlogit.models.transforms import Clip
from unlogit.utils.errors import InputError, shorten_repr

_NAMESPACE = "http://www.dmg.org/PMML-4_4"
# By link family: the normalizationMethod of a model of one number, and that of a classification.
_NUMBER_METHODS = {"identity": "none", "log": "exp", "ovr": "logit", "ovr-unnormalised": "logit"}
_CLASS_METHODS = {
    **{name: name for name in ("logit", "probit", "cloglog", "loglog", "softmax")},
    "ordinal": "logit",
    "ordinal-probit": "probit",
    "threshold": "logit",
    "argmax": "softmax",
}
_FUNCTIONS = {"<": "lessThan", "<=": "lessOrEqual", "power": "pow"}
_DATA_TYPES = {bool: "boolean", int: "integer", float: "double", str: "string"}
# XML 1.0 has no notation for these characters.
_ILLEGAL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def encode_model(model: Model, description: str) -> bytes:
    root = _DocumentWriter(model).build_document(_ILLEGAL_CHARACTER.sub("\ufffd", description))
    indent(root)
    return tostring(root, encoding="UTF-8", xml_declaration=True) + b"\n"


class _DocumentWriter:
    def __init__(self, model: Model) -> None:
        self._model, self._schema = model, model.schema
        self._used_names = set(model.schema.names)
        self._target_name = self._reserve_name("target")
        self._derived_fields = Element("TransformationDictionary")
        self._factor_names: dict[Factor, str] = {}
        self._double_names: dict[str, str] = {}
        link, is_single = model.family, len(model.weights) == 1
        self._is_classification = link.family == "ovr" or (
            link.family in _CLASS_METHODS and (is_single or link.arrangement != "each")
        )
        if (
            link.family != "bands"
            and not self._is_classification
            and (link.arrangement != "each" or link.output_kind == "labels")
        ):
            raise InputError(f"PMML cannot express {link.description}. Export to onnx, python or sql.")

    def build_document(self, description: str) -> Element:
        model, root = self._model, Element("PMML", xmlns=_NAMESPACE, version="4.4")
        _add_element(_add_element(root, "Header", description=description), "Application", name="unlogit")
        dictionary = _add_element(root, "DataDictionary")
        for item in self._schema.inputs:
            _add_input_field(dictionary, item)
        if self._is_classification:
            optype = "ordinal" if model.family.arrangement == "ordered" else "categorical"
            _add_categorical_field(dictionary, self._target_name, model.classes_.tolist(), optype)
        else:
            _add_element(dictionary, "DataField", name=self._target_name, optype="continuous", dataType="double")
        if model.family.family == "bands":
            element = self._build_bands()
        elif self._is_classification:
            element = self._build_classification()
        else:
            element = self._build_regression()
        root.extend([self._derived_fields, element] if len(self._derived_fields) else [element])
        return root

    def _reserve_name(self, name: str) -> str:
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def _start_model(self, tag: str, function: str, is_segment: bool = False, **attributes: str) -> Element:
        """Return a model element with its MiningSchema. Only the outermost model treats the inputs."""
        element = Element(tag, functionName=function, **attributes)
        mining_schema = _add_element(element, "MiningSchema")
        for item in self._schema.inputs:
            entry = _add_element(mining_schema, "MiningField", name=item.name)
            if item.kind in ("continuous", "integer"):
                entry.set("invalidValueTreatment", "asIs")  # a number outside its range is scored, as in other exports
            if not item.missing and not is_segment:
                entry.set("missingValueTreatment", "returnInvalid")
        if not is_segment:
            _add_element(mining_schema, "MiningField", name=self._target_name, usageType="target")
        return element

    def _build_classification(self) -> Element:
        model, link = self._model, self._model.family
        classes, weights = model.classes_.tolist(), model.weights.tolist()
        if link.family == "ovr":
            element = self._start_model("MiningModel", "classification")
            self._add_class_outputs(element, classes)
            segmentation, names = self._add_segments(element)
            last = _add_element(
                _add_segment(segmentation),
                "RegressionModel",
                functionName="classification",
                normalizationMethod="simplemax",
            )
            mining_schema = _add_element(last, "MiningSchema")
            _add_element(mining_schema, "MiningField", name=self._target_name, usageType="target")
            for name, label in zip(names, classes, strict=True):
                _add_element(mining_schema, "MiningField", name=name)
                table = _add_element(last, "RegressionTable", intercept=0.0, targetCategory=label)
                _add_element(table, "NumericPredictor", name=name, coefficient=1.0)
            return element
        element = self._start_model(
            "RegressionModel", "classification", normalizationMethod=_CLASS_METHODS[link.family]
        )
        if link.output_kind == "labels":
            element.insert(0, Element("Extension", LABEL_EXTENSION))
        self._add_class_outputs(element, classes)
        if link.arrangement == "ordered":  # a table gives the probability of its class or an earlier one
            weights = (0.0 - model.weights).tolist()
        elif link.arrangement == "each":  # the first table gives the probability of its class
            classes.reverse()
        for label, row in zip(classes, [*weights, [0.0]], strict=False):
            self._add_table(element, row, targetCategory=label)
        return element

    def _add_class_outputs(self, element: Element, classes: list[Label]) -> None:
        model, output = self._model, _add_element(element, "Output")
        if not model.transforms:  # the label would be that of the probabilities before the transforms
            name, data_type = self._reserve_name("label"), _get_data_type(classes)
            _add_element(
                output, "OutputField", name=name, optype="categorical", dataType=data_type, feature="predictedValue"
            )
        if model.family.output_kind == "labels":
            return
        is_final = not model.transforms and model.unit == 1
        names = [self._reserve_name(f"probability({_format_value(label)})") for label in classes]
        for name, label in zip(names, classes, strict=True):
            _add_output_field(output, name, "probability", is_final, value=label)
        if is_final:
            return
        values = [self._apply_transforms(Variable(name)) for name in names]
        if len(model.weights) == 1:
            values[0] = apply_operator("-", 1.0, values[1])
        self._add_answers(output, [values[index] for index in get_answer_indices(model, len(values))])

    def _build_regression(self) -> Element:
        model = self._model
        if len(model.weights) > 1:
            element = self._start_model("MiningModel", "regression")
            output = _add_element(element, "Output")
            _, names = self._add_segments(element)
            self._add_answers(output, [self._apply_transforms(self._apply_link(name)) for name in names])
            return element
        method = _NUMBER_METHODS.get(model.family.family, "none")
        element = self._start_model("RegressionModel", "regression", normalizationMethod=method)
        output, name = _add_element(element, "Output"), self._reserve_name("prediction")
        clip, *others = model.transforms or (Clip(),)
        is_final = isinstance(clip, Clip) and not others and model.family.family in _NUMBER_METHODS
        _add_output_field(output, name, "predictedValue", is_final)
        if not is_final or not isinstance(clip, Clip):
            self._add_answers(output, [self._apply_transforms(self._apply_link(name))])
        elif model.transforms or model.unit != 1:
            limits = {key: limit for key, limit in (("min", clip.low), ("max", clip.high)) if math.isfinite(limit)}
            targets = _add_element(element, "Targets")
            _add_element(targets, "Target", field=self._target_name, **limits, rescaleFactor=float(model.unit))
        self._add_table(element, model.weights[0].tolist())
        return element

    def _build_bands(self) -> Element:
        model, element = self._model, self._start_model("RegressionModel", "regression")
        edges, classes = [-math.inf, *(0.0 - model.weights[:, 0]).tolist(), math.inf], model.classes_.tolist()
        if edges != sorted(set(edges)):
            raise InputError("PMML cannot express bands whose edges do not ascend. Export to onnx, python or sql.")
        output, name = _add_element(element, "Output"), self._reserve_name("score")
        _add_output_field(output, name, "predictedValue", is_final=False)
        data_type = _get_data_type(classes)
        field = _add_element(
            output, "OutputField", name=self._reserve_name("label"), optype="categorical", dataType=data_type
        )
        field.set("feature", "transformedValue")
        bins = _add_element(field, "Discretize", field=name, dataType=data_type)
        for index, label in enumerate(classes):
            margins = {"leftMargin": edges[index], "rightMargin": edges[index + 1]}
            margins = {key: edge for key, edge in margins.items() if math.isfinite(edge)}
            _add_element(
                _add_element(bins, "DiscretizeBin", binValue=label), "Interval", closure="openClosed", **margins
            )
        self._add_table(element, [0.0, *model.weights[0, 1:].tolist()])
        return element

    def _add_segments(self, element: Element) -> tuple[Element, list[str]]:
        """Add a regression for each score, and return the Segmentation and the names of their outputs."""
        segmentation = _add_element(element, "Segmentation", multipleModelMethod="modelChain")
        method = _NUMBER_METHODS.get(self._model.family.family, "none")
        names = [self._reserve_name(f"response({name})") for name in self._model.score_names]
        for name, row in zip(names, self._model.weights.tolist(), strict=True):
            regression = self._start_model("RegressionModel", "regression", is_segment=True, normalizationMethod=method)
            _add_output_field(_add_element(regression, "Output"), name, "predictedValue", is_final=False)
            self._add_table(regression, row)
            _add_segment(segmentation).append(regression)
        return segmentation, names

    def _apply_link(self, name: str) -> Expression:
        """Apply a link that PMML has no normalizationMethod for."""
        link = self._model.family
        return Variable(name) if link.family in _NUMBER_METHODS else link.function.build_expression(Variable(name))

    def _apply_transforms(self, value: Expression) -> Expression:
        for transform in self._model.transforms:
            value = transform.build_expression(value)
        return value

    def _add_answers(self, output: Element, values: list[Expression]) -> None:
        unit = float(self._model.unit)
        for index, value in enumerate(values):
            name = self._reserve_name(f"answer_{index}" if len(values) > 1 else "answer")
            field = _add_output_field(output, name, "transformedValue", is_final=True)
            self._add_expression(field, value if unit == 1 else apply_operator("*", value, unit))

    def _add_table(self, element: Element, weights: list[float], **attributes: Label) -> None:
        table = _add_element(element, "RegressionTable", intercept=weights[0], **attributes)
        for term, weight in zip(self._model.terms, weights[1:], strict=False):
            match term:
                case (Level(input_index=index, code=code),) if self._schema.categorical[index]:
                    item = self._schema.inputs[index]
                    _add_element(
                        table, "CategoricalPredictor", name=item.name, value=item.levels[int(code)], coefficient=weight
                    )
                case (factor,):
                    _add_element(table, "NumericPredictor", name=self._define_factor(factor), coefficient=weight)
                case _:
                    product = _add_element(table, "PredictorTerm", coefficient=weight)
                    for factor in term:
                        _add_element(product, "FieldRef", field=self._define_factor(factor))
        # The XML schema fixes this order.
        table[:] = sorted(
            table, key=lambda item: ("NumericPredictor", "CategoricalPredictor", "PredictorTerm").index(item.tag)
        )

    def _define_factor(self, factor: Factor) -> str:
        """Return the name of the field that holds the factor's value."""
        item = self._schema.inputs[factor.input_indices[0]]
        if factor == Curve(factor.input_indices[0]) and not item.missing and item.kind != "boolean":
            return item.name
        if factor not in self._factor_names:
            name = self._factor_names[factor] = self._reserve_name(factor.format_name(self._schema))
            field = _add_element(
                self._derived_fields, "DerivedField", name=name, optype="continuous", dataType="double"
            )
            self._add_expression(field, factor.build_expression(self._schema))
        return self._factor_names[factor]

    def _add_expression(self, parent: Element, expression: Expression) -> None:
        match expression:
            case Variable(name):
                _add_element(parent, "FieldRef", field=name)
            case Read():
                self._add_read(parent, expression)
            case Apply("if", (Apply("<", (left, right)), if_true, if_false)) if {left, right} == {if_true, if_false}:
                self._add_call(parent, "min" if if_true is left else "max", [if_false, if_true])
            case Apply("erfc", (argument,)):
                self._add_expression(parent, build_erfc_series(argument))
            case Apply("+" | "*" as operator, arguments) if len(arguments) > 2:
                # "sum" and "product" would skip a missing argument.
                self._add_call(parent, operator, [replace(expression, arguments=arguments[:-1]), arguments[-1]])
            case Apply(operator, arguments):
                self._add_call(parent, _FUNCTIONS.get(operator, operator), arguments)
            case _:
                _add_element(parent, "Constant", dataType="double").text = _format_value(float(expression))

    def _add_call(self, parent: Element, function: str, arguments: Sequence[Expression]) -> None:
        call = _add_element(parent, "Apply", function=function)
        for argument in arguments:
            self._add_expression(call, argument)

    def _add_read(self, parent: Element, read: Read) -> None:
        item = self._schema.inputs[read.input_index]
        if read.kind == "missing":
            self._add_call(parent, "isMissing", [Variable(item.name)])
        elif read.kind == "level":  # unlike "equal", "isIn" is false for a missing value
            call = _add_element(parent, "Apply", function="isIn")
            _add_element(call, "FieldRef", field=item.name)
            value = item.decode_value(read.code)
            _add_element(call, "Constant", dataType=_get_input_type(item)).text = _format_value(value)
        elif item.kind == "continuous":
            _add_element(parent, "FieldRef", field=item.name)
        else:
            self._add_expression(parent, Variable(self._define_double(item)))

    def _define_double(self, item: Input) -> str:
        """Cast an input, since evaluators multiply integers in 32 bits and have no arithmetic on booleans."""
        if item.name not in self._double_names:
            name = self._double_names[item.name] = self._reserve_name(f"double({item.name})")
            field = Element("DerivedField", name=name, optype="continuous", dataType="double")
            if item.kind == "boolean":
                _add_element(field, "NormDiscrete", field=item.name, value=True)
            else:
                _add_element(field, "FieldRef", field=item.name)
            self._derived_fields.insert(0, field)  # a field is declared before its use
        return self._double_names[item.name]


def _add_element(parent: Element, tag: str, **attributes: Label) -> Element:
    return SubElement(parent, tag, {name: _format_value(value) for name, value in attributes.items()})


def _add_segment(segmentation: Element) -> Element:
    segment = _add_element(segmentation, "Segment", id=len(segmentation) + 1)
    _add_element(segment, "True")
    return segment


def _add_output_field(output: Element, name: str, feature: str, is_final: bool, **attributes: Label) -> Element:
    field = _add_element(
        output, "OutputField", name=name, optype="continuous", dataType="double", feature=feature, **attributes
    )
    if not is_final:
        field.set("isFinalResult", "false")
    return field


def _add_input_field(dictionary: Element, item: Input) -> None:
    if item.kind in ("categorical", "boolean"):
        _add_categorical_field(dictionary, item.name, item.levels or (False, True), "categorical")
        return
    field = _add_element(dictionary, "DataField", name=item.name, optype="continuous", dataType=_get_input_type(item))
    for low, high in [(item.low, item.high), *((value, value) for value in item.special)]:
        _add_element(field, "Interval", closure="closedClosed", leftMargin=low, rightMargin=high)


def _add_categorical_field(dictionary: Element, name: str, labels: Sequence[Label], optype: str) -> None:
    texts = [_format_value(label) for label in labels]
    if len(set(texts)) < len(texts):
        raise InputError(
            f"PMML cannot distinguish the values {shorten_repr(labels)} of {name!r}, since they are equal as texts. "
            "Export to python instead."
        )
    field = _add_element(dictionary, "DataField", name=name, optype=optype, dataType=_get_data_type(labels))
    for text in texts:
        _add_element(field, "Value", value=text)


def _get_input_type(item: Input) -> str:
    if item.kind == "categorical":
        return _get_data_type(item.levels)
    values = (item.low, item.high, *item.special)
    return (
        "boolean"
        if item.kind == "boolean"
        else _get_data_type([int(v) if item.kind == "integer" else v for v in values])
    )


def _get_data_type(labels: Sequence[Label]) -> str:
    """Evaluators hold an integer in 32 bits."""
    types = {float if type(label) is int and abs(label) >= 2**31 else type(label) for label in labels}
    return (
        "double" if types == {int, float} else _DATA_TYPES.get(types.pop(), "string") if len(types) == 1 else "string"
    )


def _format_value(value: Label | None) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if _ILLEGAL_CHARACTER.search(text):
        raise InputError(f"XML cannot hold a control character in {shorten_repr(text)}. Export to python instead.")
    return text
