"""Parsing of a PMML file into elements. An element or attribute that is not listed here is refused by name."""

import io
import math
from collections.abc import Mapping
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from unlogit.utils.disk import FilePath
from unlogit.utils.encoding import open_text
from unlogit.utils.errors import InputError, shorten_repr

MAX_CHARACTERS = 2**25
MAX_ELEMENTS = 500_000
# Also the limit on nested expressions across derived fields, which keeps the recursion within Python's limit.
MAX_DEPTH = 100

MODEL_TAGS = ("RegressionModel", "GeneralRegressionModel", "Scorecard", "MiningModel")
# The standard defines these as descriptive: no evaluator's answer depends on them.
_DESCRIPTIVE_TAGS = frozenset(
    ("Header", "MiningBuildTask", "Taxonomy", "ModelStats", "ModelExplanation", "PCovMatrix", "Decisions", "Extension")
)
# The children of these are validated when they are evaluated, so that an unused field cannot cause a refusal.
_LAZY_TAGS = frozenset(("DerivedField", "OutputField", "DefineFunction"))
_EXPRESSIONS = "Constant FieldRef Apply NormContinuous NormDiscrete Discretize MapValues"
_PREDICATES = "SimplePredicate SimpleSetPredicate CompoundPredicate True False"
_MODEL_ATTRIBUTES = "modelName functionName algorithmName isScorable"
_MODEL_CHILDREN = "MiningSchema Output Targets LocalTransformations ModelVerification"
_FIELD_ATTRIBUTES = "name displayName optype dataType"

# By tag: the supported attributes, and the supported children.
_GRAMMAR_TEXTS = {
    "PMML": ("version x-baseVersion", f"DataDictionary TransformationDictionary {' '.join(MODEL_TAGS)}"),
    "DataDictionary": ("numberOfFields", "DataField"),
    "DataField": (f"{_FIELD_ATTRIBUTES} taxonomy isCyclic", "Interval Value"),
    "Interval": ("closure leftMargin rightMargin", ""),
    "Value": ("value displayValue property", ""),
    "TransformationDictionary": ("", "DerivedField DefineFunction"),
    "LocalTransformations": ("", "DerivedField"),
    "DerivedField": (_FIELD_ATTRIBUTES, f"{_EXPRESSIONS} Value"),
    "DefineFunction": (_FIELD_ATTRIBUTES, f"{_EXPRESSIONS} ParameterField"),
    "ParameterField": (_FIELD_ATTRIBUTES, ""),
    "Constant": ("dataType missing", ""),
    "FieldRef": ("field mapMissingTo", ""),
    "Apply": ("function mapMissingTo defaultValue invalidValueTreatment", _EXPRESSIONS),
    "NormContinuous": ("field mapMissingTo outliers", "LinearNorm"),
    "LinearNorm": ("orig norm", ""),
    "NormDiscrete": ("field value mapMissingTo method", ""),
    "Discretize": ("field mapMissingTo defaultValue dataType", "DiscretizeBin"),
    "DiscretizeBin": ("binValue", "Interval"),
    "MapValues": ("mapMissingTo defaultValue outputColumn dataType", "FieldColumnPair InlineTable"),
    "FieldColumnPair": ("field column", ""),
    "InlineTable": ("", "row"),
    "MiningSchema": ("", "MiningField"),
    "MiningField": (
        "name usageType optype importance outliers lowValue highValue missingValueReplacement missingValueTreatment "
        "invalidValueTreatment invalidValueReplacement",
        "",
    ),
    "Output": ("", "OutputField"),
    "OutputField": (
        f"{_FIELD_ATTRIBUTES} targetField feature value rank isFinalResult "
        "ruleFeature algorithm rankBasis rankOrder isMultiValued",
        f"{_EXPRESSIONS} Value",
    ),
    "Targets": ("", "Target"),
    "Target": ("field optype min max rescaleConstant rescaleFactor", "TargetValue"),
    "TargetValue": ("value displayValue priorProbability defaultValue", ""),
    "ModelVerification": ("recordCount fieldCount", "VerificationFields InlineTable"),
    "VerificationFields": ("", "VerificationField"),
    "VerificationField": ("field column precision zeroThreshold", ""),
    "RegressionModel": (
        f"{_MODEL_ATTRIBUTES} modelType targetFieldName normalizationMethod",
        f"{_MODEL_CHILDREN} RegressionTable",
    ),
    "RegressionTable": ("intercept targetCategory", "NumericPredictor CategoricalPredictor PredictorTerm"),
    "NumericPredictor": ("name exponent coefficient", ""),
    "CategoricalPredictor": ("name value coefficient", ""),
    "PredictorTerm": ("name coefficient", "FieldRef"),
    "GeneralRegressionModel": (
        f"{_MODEL_ATTRIBUTES} modelType targetVariableName targetReferenceCategory cumulativeLink linkFunction "
        "linkParameter trialsValue distribution distParameter offsetVariable offsetValue modelDF",
        f"{_MODEL_CHILDREN} ParameterList FactorList CovariateList PPMatrix ParamMatrix",
    ),
    "ParameterList": ("", "Parameter"),
    "Parameter": ("name label referencePoint", ""),  # only Cox regression reads the reference point
    "FactorList": ("", "Predictor"),
    "CovariateList": ("", "Predictor"),
    "Predictor": ("name contrastMatrixType", "Categories"),
    "Categories": ("", "Category"),
    "Category": ("value", ""),
    "PPMatrix": ("", "PPCell"),
    "PPCell": ("value predictorName parameterName", ""),
    "ParamMatrix": ("", "PCell"),
    "PCell": ("targetCategory parameterName beta df", ""),
    "Scorecard": (
        f"{_MODEL_ATTRIBUTES} initialScore useReasonCodes reasonCodeAlgorithm baselineScore baselineMethod",
        f"{_MODEL_CHILDREN} Characteristics",
    ),
    "Characteristics": ("", "Characteristic"),
    "Characteristic": ("name reasonCode baselineScore", "Attribute"),
    "Attribute": ("reasonCode partialScore", f"{_PREDICATES} ComplexPartialScore"),
    "ComplexPartialScore": ("", _EXPRESSIONS),
    "SimplePredicate": ("field operator value", ""),
    "SimpleSetPredicate": ("field booleanOperator", "Array"),
    "CompoundPredicate": ("booleanOperator", _PREDICATES),
    "Array": ("n type", ""),
    "True": ("", ""),
    "False": ("", ""),
    "MiningModel": (_MODEL_ATTRIBUTES, f"{_MODEL_CHILDREN} Segmentation"),
    "Segmentation": ("multipleModelMethod missingPredictionTreatment", "Segment"),
    "Segment": ("id weight", "True RegressionModel GeneralRegressionModel Scorecard"),  # a chain ignores the weight
}
_GRAMMAR = {tag: tuple(frozenset(text.split()) for text in texts) for tag, texts in _GRAMMAR_TEXTS.items()}
# An element has at most one of each of these, and a second one would otherwise be ignored.
_SINGLE_TAGS = frozenset(
    f"{_MODEL_CHILDREN} DataDictionary TransformationDictionary InlineTable VerificationFields ParameterList "
    "FactorList CovariateList PPMatrix ParamMatrix Characteristics ComplexPartialScore Array Segmentation".split()
)
_ADVICE = "Export the model without it, or run it in a PMML evaluator and pass that as the target."


class PmmlError(InputError):
    """An error in a document. `PmmlDocument` adds the file's name to the message."""


def build_unsupported_error(subject: str) -> PmmlError:
    return PmmlError(f"{subject} is not supported. {_ADVICE}")


def build_invalid_error(problem: str) -> PmmlError:
    return PmmlError(f"{problem}. Correct the file, or export the model again.")


def parse_document(path: FilePath) -> Element:
    """Return the validated root element. Tags have no namespace."""
    with open_text(path) as stream:
        text = stream.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise PmmlError(f"The file has more than the limit of {MAX_CHARACTERS:,} characters. Use a smaller model.")
    try:
        root = _parse_elements(text.lstrip())
    except DefusedXmlException:
        raise PmmlError("The file declares a DTD or an entity, which unlogit never expands. Remove it.") from None
    except ParseError as error:
        raise build_invalid_error(f"The file is not well-formed XML ({error})") from None
    if root.tag != "PMML":
        raise PmmlError(f"The root element is {shorten_repr(root.tag, 60)}, not PMML. Pass a PMML file.")
    validate_element(root)
    return root


def _parse_elements(text: str) -> Element:
    depth = element_count = 0
    for event, element in iterparse(io.StringIO(text), ("start", "end"), forbid_dtd=True):
        if event == "end":
            depth -= 1
            element.tag = element.tag.rpartition("}")[2]
            continue
        depth, element_count = depth + 1, element_count + 1
        if depth > MAX_DEPTH or element_count > MAX_ELEMENTS:
            raise PmmlError(
                f"The file exceeds the limit of {MAX_ELEMENTS:,} elements, nested at most {MAX_DEPTH} deep. "
                "Use a smaller model."
            )
    return element


def validate_element(element: Element) -> None:
    """Raise PmmlError for the first unsupported attribute or descendant."""
    attributes, child_tags = _GRAMMAR[element.tag]
    for name, value in element.attrib.items():
        if name not in attributes and not name.startswith("{http://www.w3.org/"):
            raise build_unsupported_error(f"The attribute {name[:60]}={shorten_repr(value, 60)} of {element.tag}")
    seen_tags = set()
    for child in list_children(element):
        if child.tag not in child_tags:
            raise build_unsupported_error(f"The element {child.tag[:60]} in {element.tag}")
        if child.tag in seen_tags and child.tag in _SINGLE_TAGS:
            raise build_invalid_error(f"{element.tag} has more than one {child.tag}")
        seen_tags.add(child.tag)
        if child.tag not in _LAZY_TAGS and child.tag != "row":
            validate_element(child)


def list_children(element: Element) -> list[Element]:
    return [child for child in element if child.tag not in _DESCRIPTIVE_TAGS]


def get_single_child(element: Element, description: str, *excluded_tags: str) -> Element:
    children = [child for child in list_children(element) if child.tag not in excluded_tags]
    if len(children) != 1:
        raise build_invalid_error(f"{describe_element(element)} must have one {description}, got {len(children)}")
    return children[0]


def describe_element(element: Element) -> str:
    name = element.get("name") or element.get("field") or element.get("function")
    return f"{element.tag} {shorten_repr(name, 60)}" if name else element.tag


def get_attribute(element: Element, name: str) -> str:
    if (value := element.get(name)) is None:
        raise build_invalid_error(f"{describe_element(element)} lacks the attribute {name}")
    return value


def get_number(element: Element, name: str, default: float | None = None) -> float:
    """Return a finite number. Only an attribute whose `default` is infinite may have that value."""
    if default is not None and name not in element.attrib:
        return default
    text = get_attribute(element, name)
    number = parse_number(text)
    if number is None or not (math.isfinite(number) or number == default):
        raise build_invalid_error(
            f"{describe_element(element)} has {name}={shorten_repr(text, 60)}, which is not a finite number"
        )
    return number


def parse_number(text: str) -> float | None:
    """Return the number that `text` denotes, with 1 for true and 0 for false, or None."""
    try:
        number = float({"true": "1", "false": "0"}.get(text.strip().lower(), text))
    except ValueError:
        return None
    return None if math.isnan(number) or "_" in text else number


def get_choice(element: Element, name: str, choices: tuple[str, ...] | Mapping[str, object], default: str = "") -> str:
    """Return an attribute that is one of `choices`. Without a `default`, it is required."""
    value = element.get(name, default) if default else get_attribute(element, name)
    if value not in choices:
        raise build_unsupported_error(f"{name}={shorten_repr(value, 60)} in {describe_element(element)}")
    return value


def is_false(element: Element, name: str) -> bool:
    return parse_number(element.get(name, "true")) == 0


def read_table_rows(element: Element) -> list[dict[str, str]]:
    """Return the rows of the element's InlineTable, by column name without a prefix."""
    return [{cell.tag: cell.text or "" for cell in row} for row in element.iterfind("InlineTable/row")]


def remove_prefix(column_name: str) -> str:
    return column_name.rpartition(":")[2]
