"""The DataDictionary and the MiningSchema: each input's valid values, and the treatment of the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import Element

from unlogit.importers.pmml.elements import (
    PmmlError,
    build_invalid_error,
    get_attribute,
    get_choice,
    get_number,
    parse_number,
)
from unlogit.importers.pmml.functions import compare_leaves, require_number, select_extreme
from unlogit.importers.pmml.piecewise import Algebra, Leaf, Piecewise, build_constant
from unlogit.importers.pmml.polynomials import Polynomial
from unlogit.importers.pmml.regions import (
    MAX_CUT,
    MIN_CUT,
    MISSING_VALUES,
    PRESENT_VALUES,
    Region,
    Subset,
    build_level_subset,
    build_subset,
    contains_rows,
    is_reachable,
    unite_subsets,
)
from unlogit.inputs.input import Input, Label
from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import match_label, match_names
from unlogit.models.factors import Curve
from unlogit.utils.errors import shorten_repr

NUMERIC_TYPES = ("double", "float", "integer", "boolean")
DATA_TYPES = ("string", *NUMERIC_TYPES)
# The attributes of a MiningField that change no value.
PASSIVE_ATTRIBUTES = frozenset(("name", "usageType", "optype", "importance"))
_CLOSURES = ("closedClosed", "closedOpen", "openClosed", "openOpen")
_INVALID_TREATMENTS = ("returnInvalid", "asIs", "asMissing", "asValue")
_OUTLIER_TREATMENTS = ("asIs", "asMissingValues", "asExtremeValues")


def read_interval(element: Element) -> Subset:
    closure = get_choice(element, "closure", _CLOSURES)
    low, high = get_number(element, "leftMargin", -math.inf), get_number(element, "rightMargin", math.inf)
    if low > high:
        raise build_invalid_error(f"An Interval has leftMargin={low:g}, which exceeds its rightMargin={high:g}")
    return build_subset(
        (low, closure.startswith("open")) if low > -math.inf else MIN_CUT,
        (high, closure.endswith("Closed")) if high < math.inf else MAX_CUT,
    )


def parse_leaf(text: str | None, data_type: str) -> Leaf:
    return text if text is None or data_type == "string" else require_number(text)


def parse_label(text: str, data_type: str) -> Label:
    number = parse_number(text) if data_type in NUMERIC_TYPES else None
    if number is None:
        return text
    if data_type == "boolean":
        return bool(number)
    return int(number) if data_type == "integer" and number.is_integer() else number


@dataclass(frozen=True)
class DataField:
    """A field's declaration, and its entry in the MiningSchema. Either element is empty if the file has none."""

    name: str
    declaration: Element
    treatment: Element

    @property
    def data_type(self) -> str:
        """The declared type, or "" if the file has no DataDictionary."""
        return get_choice(self.declaration, "dataType", DATA_TYPES) if self.declaration.attrib else ""

    @property
    def is_continuous(self) -> bool:
        return self.declaration.get("optype") == "continuous" and self.data_type not in ("string", "boolean")

    @cached_property
    def valid_range(self) -> Subset:
        return unite_subsets(map(read_interval, self.declaration.iterfind("Interval")))

    def list_values(self, status: str = "valid") -> list[str]:
        return [
            get_attribute(value, "value")
            for value in self.declaration.iterfind("Value")
            if get_choice(value, "property", ("valid", "invalid", "missing"), "valid") == status
        ]

    def list_labels(self) -> tuple[Label, ...]:
        return tuple(dict.fromkeys(parse_label(text, self.data_type) for text in self.list_values()))

    def build_input(self) -> Input | None:
        """Return the input with the declared range or levels, or None if there are none."""
        if self.data_type == "boolean":
            return Input(self.name, "boolean")
        ends = [(low[0], high[0], low[1], not high[1]) for low, high in self.valid_range.intervals]
        if not ends:
            return Input(self.name, "categorical", levels=labels) if (labels := self.list_labels()) else None
        low, high, excludes_low, excludes_high = max(ends, key=lambda item: item[1] - item[0])
        if not math.isfinite(high - low):
            return None
        return Input(
            self.name,
            "integer" if self.data_type == "integer" else "continuous",
            math.nextafter(low, high) if excludes_low else low,
            math.nextafter(high, low) if excludes_high else high,
            special=tuple(value for value, other, *_ in ends if value == other != low),
        )


def read_data_fields(root: Element, model: Element) -> tuple[dict[str, DataField], DataField | None]:
    """Return the model's inputs by name, and its target field."""
    declarations = {get_attribute(field, "name"): field for field in root.iterfind("DataDictionary/DataField")}
    entries = model.findall("MiningSchema/MiningField")
    if model.find("MiningSchema") is None:
        entries = [Element("MiningField", name=name) for name in declarations]
    inputs, targets = {}, []
    for entry in entries:
        name, usage = get_attribute(entry, "name"), entry.get("usageType", "active")
        field = DataField(name, declarations.get(name, Element("DataField")), entry)
        if usage == "active":
            inputs[name] = field
        elif usage in ("target", "predicted"):
            targets.append(field)
    if len(targets) > 1:
        raise build_invalid_error(f"The model has several target fields, {shorten_repr([f.name for f in targets])}")
    return inputs, next(iter(targets), None)


def match_input_indices(names: Sequence[str], schema: Schema) -> dict[str, int]:
    """Match fields to inputs by name, or by index if the rows have no column names."""
    if schema.container in ("array", "sparse") and schema.names[0] == "x0" and "x0" not in names and names:
        if len(names) != len(schema):  # names do not help: a document's x1 is usually the first column
            raise PmmlError(
                f"The model has {len(names)} inputs, but the rows have {len(schema)} unnamed columns. "
                f"Name the columns {shorten_repr(list(names))}."
            )
        return {name: index for index, name in enumerate(names)}
    return {name: schema.input_indices[match] for name, match in match_names(names, schema.names).items()}


def build_input_value(field: DataField, input_index: int, schema: Schema) -> Piecewise:
    """Return an input's value before any treatment."""
    item = schema.inputs[input_index]
    pieces: Piecewise = [({input_index: PRESENT_VALUES}, Polynomial((((Curve(input_index),), 1.0),)))]
    if item.kind == "categorical":
        leaves = [_convert_level(level, field) for level in item.levels]
        pieces = [({input_index: build_level_subset(code)}, leaf) for code, leaf in enumerate(leaves)]
    elif item.kind == "boolean" and field.data_type == "string":
        texts = field.list_values()
        indices = [match_label(text, texts) for text in ("false", "true")]
        if None not in indices:  # such as "no" and "yes"
            pieces = [({input_index: build_level_subset(code)}, texts[i or 0]) for code, i in enumerate(indices)]
    return [*pieces, ({input_index: MISSING_VALUES}, None)] if item.missing else pieces


def _convert_level(level: Label, field: DataField) -> float | str:
    if not isinstance(level, str):
        return float(level)
    number = parse_number(level) if field.data_type in NUMERIC_TYPES else None
    return level if number is None else number


class InputTreatment:
    """Applies a field's treatment of missing values, invalid values and outliers."""

    def __init__(self, field: DataField, algebra: Algebra, notes: list[str]) -> None:
        self._field, self._algebra, self._notes = field, algebra, notes
        self._entry = field.treatment
        self._invalid_treatment = get_choice(self._entry, "invalidValueTreatment", _INVALID_TREATMENTS, "returnInvalid")
        self._outlier_treatment = get_choice(self._entry, "outliers", _OUTLIER_TREATMENTS, "asIs")

    def treat_value(self, value: Piecewise) -> Piecewise:
        algebra, entry = self._algebra, self._entry
        if not len(self._field.declaration) and entry.attrib.keys() <= PASSIVE_ATTRIBUTES:
            return value
        statuses = self._classify_value(value)
        if self._invalid_treatment == "returnInvalid":
            self._record_invalid_regions([region for region, status in statuses if status == "invalid"], value)
        treated = algebra.map_leaves(self._treat_leaf, value, statuses)
        if entry.get("missingValueTreatment") == "returnInvalid":
            reason = f'{self._field.name!r} has missingValueTreatment="returnInvalid"'
            algebra.unanswered += [(region, reason) for region, leaf in treated if leaf is None]
        replacement = parse_leaf(entry.get("missingValueReplacement"), self._field.data_type or "string")
        return algebra.map_leaves(lambda leaf: replacement if leaf is None else leaf, treated)

    def _classify_value(self, value: Piecewise) -> Piecewise:
        """Return "valid", "invalid" or "missing" for each region."""
        field, algebra = self._field, self._algebra
        statuses = ("missing", "invalid", "valid")
        texts = {status: set(field.list_values(status)) for status in statuses}
        numbers = {status: set(map(parse_number, texts[status])) - {None} for status in statuses}
        default_status = "invalid" if texts["valid"] or field.valid_range else "valid"

        def classify_leaf(leaf: Leaf) -> Leaf | Piecewise:
            if leaf is None:
                return "missing"
            if isinstance(leaf, str):
                default = "invalid" if field.data_type in NUMERIC_TYPES else default_status
                return next((status for status in statuses if leaf in texts[status]), default)
            conditions = [
                (status, compare_leaves("equal", leaf, number)) for status in statuses for number in numbers[status]
            ]
            values = [(status, item if isinstance(item, list) else build_constant(item)) for status, item in conditions]
            values.append(("valid", is_in_subset(algebra, build_constant(leaf), field.valid_range)))
            partition = algebra.partition_by_conditions(condition for _, condition in values)
            results = [*(status for status, _ in values), default_status]
            return [(region, status) for status, regions in zip(results, partition, strict=True) for region in regions]

        def classify_listed_or_other_leaf(leaf: Leaf) -> Leaf | Piecewise:
            listed_status = next((status for status in statuses if leaf in numbers[status]), None)
            return listed_status if isinstance(leaf, float) and listed_status else classify_leaf(leaf)

        return algebra.map_leaves(classify_listed_or_other_leaf, value)

    def _record_invalid_regions(self, regions: list[Region], value: Piecewise) -> None:
        """Tolerate the numbers between a field's listed values, which are in the schema only as part of a range."""
        field, schema = self._field, self._algebra.schema
        examples = schema.dense_examples
        has_range = any(isinstance(leaf, Polynomial) for _, leaf in value)
        is_listed = has_range and field.list_values() and not field.valid_range and len(examples)
        is_reached = any(is_reachable(region, schema) for region in regions)
        if is_listed and is_reached and not any(contains_rows(region, examples).any() for region in regions):
            self._notes.append(
                f"The document accepts only {shorten_repr(field.list_labels())} for {field.name!r}. Any other number "
                "was read as a level without a coefficient. To test only these, make the input categorical."
            )
            return
        reason = f"the DataDictionary makes that value of {field.name!r} invalid"
        self._algebra.unanswered += [(region, reason) for region in regions]

    def _treat_leaf(self, leaf: Leaf, status: Leaf) -> Leaf | Piecewise:
        if status == "missing" or (status == "invalid" and self._invalid_treatment == "asMissing"):
            return None
        if status == "invalid" and self._invalid_treatment == "asValue":
            return parse_leaf(get_attribute(self._entry, "invalidValueReplacement"), self._field.data_type or "string")
        is_rejected = status == "invalid" and self._invalid_treatment == "returnInvalid"
        if isinstance(leaf, str) and is_rejected and self._field.data_type in NUMERIC_TYPES:
            return None
        if self._outlier_treatment == "asIs" or (status == "invalid" and not is_rejected):
            return leaf
        low, high = get_number(self._entry, "lowValue", -math.inf), get_number(self._entry, "highValue", math.inf)
        if low > high:
            raise build_invalid_error(f"MiningField {self._field.name!r} has a lowValue above its highValue")
        return treat_outliers(self._algebra, leaf, self._outlier_treatment, low, high)


def treat_outliers(algebra: Algebra, leaf: Leaf, treatment: str, low: float, high: float) -> Piecewise:
    value = build_constant(require_number(leaf))
    if treatment == "asMissingValues":
        is_inside = is_in_subset(algebra, value, build_subset((low, False), (high, True)))
        return algebra.map_leaves(lambda number, condition: number if condition else None, value, is_inside)
    if treatment == "asExtremeValues":
        value = algebra.map_leaves(lambda number: select_extreme(True, number, low), value)
        return algebra.map_leaves(lambda number: select_extreme(False, number, high), value)
    return value


def is_in_subset(algebra: Algebra, value: Piecewise, subset: Subset) -> Piecewise:
    """Return 1 where `value`, which is never missing, lies in `subset`, and else 0."""
    result = build_constant(0.0)
    for (low, excludes_low), (high, includes_high) in subset.intervals:
        limits = (
            ("greaterThan" if excludes_low else "greaterOrEqual", low),
            ("lessOrEqual" if includes_high else "lessThan", high),
        )
        conditions = [
            algebra.map_leaves(compare_leaves, build_constant(name), value, build_constant(limit))
            for name, limit in limits
        ]
        result = algebra.map_leaves(lambda known, above, below: known or above * below, result, *conditions)
    return result
