"""The fields that a model can read, and the evaluation of the expressions that derive them."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from xml.etree.ElementTree import Element

from unlogit.importers.pmml.data_fields import (
    DATA_TYPES,
    DataField,
    InputTreatment,
    build_input_value,
    is_in_subset,
    match_input_indices,
    parse_leaf,
    read_interval,
    treat_outliers,
)
from unlogit.importers.pmml.elements import (
    MAX_DEPTH,
    PmmlError,
    build_invalid_error,
    build_unsupported_error,
    describe_element,
    get_attribute,
    get_choice,
    get_number,
    get_single_child,
    is_false,
    list_children,
    parse_number,
    read_table_rows,
    remove_prefix,
    validate_element,
)
from unlogit.importers.pmml.functions import (
    AGGREGATES,
    ARITHMETIC,
    COMPARISONS,
    compare_leaves,
    is_equal,
    require_number,
)
from unlogit.importers.pmml.piecewise import Algebra, Invalid, Leaf, Piecewise, build_constant
from unlogit.importers.pmml.polynomials import (
    NotRepresentableError,
    Number,
    Polynomial,
    add_numbers,
    clip_number,
    multiply_numbers,
)
from unlogit.importers.pmml.regions import Region, intersect_regions
from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import find_name
from unlogit.utils.errors import shorten_repr

# Beyond this many combinations of pieces, a sum keeps its operands' branches as indicator terms.
_MAX_CROSSED_PIECES = 64


class Scope:
    """Evaluates fields on all rows of `schema` at once. A field is evaluated when it is first read."""

    def __init__(self, schema: Schema, inputs: Mapping[str, DataField]) -> None:
        self.algebra = Algebra(schema)
        self.notes: list[str] = []
        # The documented levels and branches that no row of the schema has, in order.
        self.unreachable_terms: dict[str, None] = {}
        self.values: ChainMap[str, Piecewise] = ChainMap()
        # The elements that declare fields and functions, by name.
        self.declarations: dict[str, Element] = {name: field.declaration for name, field in inputs.items()}
        self._functions: dict[str, Element] = {}
        self._inputs = inputs
        self._depth = 0
        self._level_indices: dict[str, tuple[Piecewise, dict[Leaf, list[Region]]]] = {}
        for name, input_index in match_input_indices(list(inputs), schema).items():
            self.values[name] = build_input_value(inputs[name], input_index, schema)
            self.apply_treatment(inputs[name])

    def apply_treatment(self, field: DataField) -> None:
        value = self.read_field(field.name)
        if "missingValueReplacement" in field.treatment.attrib:
            self.record_missing_branch(field.name, value)
        self.values[field.name] = InputTreatment(field, self.algebra, self.notes).treat_value(value)

    def declare_fields(self, parent: Element | None) -> None:
        """Add the derived fields and functions among the children of `parent`."""
        for element in [] if parent is None else list_children(parent):
            declarations = self._functions if element.tag == "DefineFunction" else self.declarations
            if declarations.setdefault(name := get_attribute(element, "name"), element) is not element:
                raise build_invalid_error(f"More than one field or function is named {shorten_repr(name, 60)}")

    def read_field(self, name: str) -> Piecewise:
        if name in self.values:
            return self.values[name]
        element, schema = self.declarations.get(name), self.algebra.schema
        if element is not None and element.tag in ("DerivedField", "OutputField"):
            self.values.maps[-1][name] = self.evaluate_definition(element)
            return self.values[name]
        if self._inputs and element is None:
            raise build_invalid_error(f"The field {shorten_repr(name, 60)} is neither an active input nor derived")
        # A file without a DataDictionary and a MiningSchema reads the inputs as they are.
        input_index = schema.input_indices[find_name(name, schema.names, "The model", "input")]
        if element is not None:
            raise build_invalid_error(f"More than one field matches the input {schema.names[input_index]!r}")
        field = DataField(name, Element("DataField"), Element("MiningField"))
        return self.values.maps[-1].setdefault(name, build_input_value(field, input_index, schema))

    def find_level_regions(self, name: str, text: str) -> list[Region]:
        """Return the regions in which the field `name` has the value `text`."""
        value = self.read_field(name)
        if self._level_indices.get(name, (None,))[0] is not value:
            self._level_indices[name] = value, {}
            for region, leaf in value:
                key = Invalid.RESULT if isinstance(leaf, Polynomial | Invalid) else leaf
                self._level_indices[name][1].setdefault(key, []).append(region)
        regions_by_leaf = self._level_indices[name][1]
        if Invalid.RESULT in regions_by_leaf:
            condition = self.compare_with_text("equal", value, text)
            reason = f"{name!r} is invalid"
            self.algebra.unanswered += [(region, reason) for region, leaf in condition if isinstance(leaf, Invalid)]
            return [region for region, leaf in condition if leaf == 1.0]
        regions = [region for key in {text, parse_number(text)} - {None} for region in regions_by_leaf.get(key, ())]
        if not regions:
            self.unreachable_terms[f"{name}={text}"] = None
        return regions

    def compare_with_text(self, name: str, value: Piecewise, text: str) -> Piecewise:
        """The result is missing where `value` is."""
        return self._map_present(lambda leaf: compare_leaves(name, leaf, text), value)

    def record_absent_levels(self, name: str, texts: Iterable[str]) -> None:
        leaves = {leaf for _, leaf in self.read_field(name)}
        if not any(isinstance(leaf, Polynomial) for leaf in leaves):
            leaves.discard(None)
            absent_texts = (text for text in texts if text not in leaves and parse_number(text) not in leaves)
            self.unreachable_terms.update(dict.fromkeys(f"{name}={text}" for text in absent_texts))

    def record_missing_branch(self, name: str, value: Piecewise) -> None:
        if all(leaf is not None for _, leaf in value):
            self.unreachable_terms[f"missing({name})"] = None

    def evaluate_definition(self, element: Element) -> Piecewise:
        """Evaluate the expression of a derived field, a function or an output field, and cast it to its type."""
        validate_element(element)
        expression = get_single_child(element, "expression", "Value", "ParameterField")
        try:
            return self._cast_value(self.evaluate_expression(expression), element, expression)
        except NotRepresentableError:
            raise build_unsupported_error(
                f"{describe_element(element)}, which is no sum of products of bins, levels, hinges, logarithms and "
                "powers,"
            ) from None

    def _cast_value(self, value: Piecewise, element: Element, expression: Element) -> Piecewise:
        if "dataType" not in element.attrib or get_choice(element, "dataType", DATA_TYPES) == "string":
            return value
        value = self._map_present(require_number, value)
        if element.get("dataType") == "integer":
            has_fraction = any(isinstance(leaf, float) and not leaf.is_integer() for _, leaf in value)
            is_computed = any(isinstance(leaf, Polynomial) for _, leaf in value)
            if has_fraction or (is_computed and not self._has_integer_type(expression)):
                raise build_unsupported_error(f"The cast to integer in {describe_element(element)}")
        return value

    def _has_integer_type(self, expression: Element) -> bool:
        if expression.tag == "FieldRef":
            return self.declarations.get(expression.get("field", ""), expression).get("dataType") == "integer"
        if expression.tag == "Constant" and "dataType" not in expression.attrib:
            return (expression.text or "").strip().lstrip("+-").isdecimal()
        function, arguments = expression.get("function", ""), list_children(expression)
        if function in ("+", "-", "*", "/", "abs", "pow", "threshold", "if", *AGGREGATES):
            return all(map(self._has_integer_type, arguments[function == "if" :]))
        return self._functions.get(function, expression).get("dataType") == "integer"

    def evaluate_expression(self, element: Element) -> Piecewise:
        self.algebra.count_operations(1)
        if self._depth >= MAX_DEPTH:
            raise PmmlError(
                f"{describe_element(element)} is circular, or is nested more than the limit of {MAX_DEPTH} deep. "
                "Correct or simplify the derived fields."
            )
        self._depth += 1
        try:
            if element.tag == "Constant":
                return build_constant(_parse_constant(element))
            return self._evaluate_call(element) if element.tag == "Apply" else self._evaluate_transformation(element)
        finally:
            self._depth -= 1

    def _map_present(self, function: Callable[..., Leaf | Piecewise], *values: Piecewise) -> Piecewise:
        """As `Algebra.map_leaves`, but an invalid or missing argument is the result."""
        return self.algebra.map_leaves(partial(_call_if_present, function), *values)

    def map_numbers(self, function: Callable[..., Leaf | Piecewise], *values: Piecewise) -> Piecewise:
        """As `_map_present`, for a function of numbers. An arithmetic error gives an invalid result."""
        return self._map_present(partial(_compute_leaf, function), *values)

    def convert_to_number(self, value: Piecewise, name: str) -> Number:
        """Return a predictor's terms. The model has no answer where it is missing."""
        pieces = [(region, require_number(leaf) if isinstance(leaf, str) else leaf) for region, leaf in value]
        return self.algebra.convert_to_number(pieces, f"{shorten_repr(name, 60)} is then missing or invalid")

    def _evaluate_transformation(self, element: Element) -> Piecewise:
        pairs = element.findall("FieldColumnPair") if element.tag == "MapValues" else [element]
        names = [get_attribute(pair, "field") for pair in pairs]
        values = [self.read_field(name) for name in names]
        data_type = get_choice(element, "dataType", DATA_TYPES, "string")
        default = parse_leaf(element.get("defaultValue"), data_type)
        transform: Callable[..., Leaf | Piecewise]
        match element.tag:
            case "FieldRef":
                data_type = self.declarations.get(names[0], element).get("dataType", "string")
                if "mapMissingTo" not in element.attrib:
                    return values[0]
                transform = lambda leaf: leaf  # noqa: E731
            case "NormDiscrete":
                get_choice(element, "method", ("indicator",), "indicator")
                self.record_absent_levels(names[0], [text := get_attribute(element, "value")])
                transform, data_type = partial(compare_leaves, "equal", text), "double"
            case "NormContinuous":
                transform, data_type = partial(self._interpolate_leaf, element), "double"
            case "Discretize":
                transform = partial(self._discretize_leaf, element, data_type, default)
            case _:
                transform = self._build_lookup(element, names, data_type, default)
        replacement = parse_leaf(element.get("mapMissingTo"), data_type)
        for name, value in zip(names, values, strict=True):
            if replacement is not None:
                self.record_missing_branch(name, value)
        return self.algebra.map_leaves(partial(_call_if_present, transform, if_missing=replacement), *values)

    def _interpolate_leaf(self, element: Element, leaf: Leaf) -> Piecewise:
        points = [(get_number(point, "orig"), get_number(point, "norm")) for point in element.iterfind("LinearNorm")]
        if len(points) < 2 or any(left[0] >= right[0] for left, right in pairwise(points)):
            raise build_invalid_error(f"{describe_element(element)} needs two or more LinearNorm, in ascending order")
        slopes = [(right[1] - left[1]) / (right[0] - left[0]) for left, right in pairwise(points)]

        def interpolate_number(x: Number) -> Number:
            parts = [points[0][1], multiply_numbers(slopes[0], add_numbers(x, -points[0][0]))]
            for (knot, _), (before, after) in zip(points[1:-1], pairwise(slopes), strict=True):
                clipped = clip_number(x, knot, is_lower_limit=True) if isinstance(x, Polynomial) else max(x, knot)
                parts.append(multiply_numbers(after - before, add_numbers(clipped, -knot)))
            return add_numbers(*parts)

        treatment = get_choice(element, "outliers", ("asIs", "asMissingValues", "asExtremeValues"), "asIs")
        value = treat_outliers(self.algebra, leaf, treatment, points[0][0], points[-1][0])
        return self._map_present(interpolate_number, value)

    def _discretize_leaf(self, element: Element, data_type: str, default: Leaf, leaf: Leaf) -> Piecewise:
        bins, value = element.findall("DiscretizeBin"), build_constant(require_number(leaf))
        subsets = (read_interval(get_single_child(item, "Interval")) for item in bins)
        return self._select_first_result(
            (is_in_subset(self.algebra, value, subset) for subset in subsets),
            [*(parse_leaf(get_attribute(item, "binValue"), data_type) for item in bins), default],
        )

    def _build_lookup(
        self, element: Element, names: list[str], data_type: str, default: Leaf
    ) -> Callable[..., Piecewise]:
        columns = [get_attribute(pair, "column") for pair in element.iterfind("FieldColumnPair")]
        columns = [remove_prefix(column) for column in (*columns, get_attribute(element, "outputColumn"))]
        try:
            rows = [[row[column] for column in columns] for row in read_table_rows(element)]
        except KeyError as error:
            raise build_invalid_error(f"A row of MapValues lacks the column {error}") from None
        if len({tuple(row[:-1]) for row in rows}) < len(set(map(tuple, rows))):
            raise build_invalid_error(f"MapValues of {shorten_repr(names)} maps one key to several values")
        for index, name in enumerate(names):
            self.record_absent_levels(name, (row[index] for row in rows))

        def look_up_leaves(*leaves: Number | str) -> Piecewise:
            self.algebra.count_operations(len(rows) // 8)  # a comparison is much cheaper than a step
            matches = rows
            for index, leaf in enumerate(leaves):
                if not isinstance(leaf, Polynomial):
                    matches = [row for row in matches if is_equal(leaf, row[index])]
            values = [build_constant(leaf) for leaf in leaves]
            conditions = (
                self.algebra.map_leaves(
                    lambda *results: float(all(results)),
                    *map(partial(self.compare_with_text, "equal"), values, row[:-1], strict=True),
                )
                for row in matches
            )
            return self._select_first_result(
                conditions, [*(parse_leaf(row[-1], data_type) for row in matches), default]
            )

        return look_up_leaves

    def _select_first_result(self, conditions: Iterable[Piecewise], results: Sequence[Leaf]) -> Piecewise:
        partition = self.algebra.partition_by_conditions(conditions)
        return [(region, result) for result, regions in zip(results, partition, strict=True) for region in regions]

    def _evaluate_call(self, element: Element) -> Piecewise:
        name, children = get_attribute(element, "function"), list_children(element)
        arguments = [self.evaluate_expression(child) for child in children]
        replacement, default = (_parse_untyped(element.get(key)) for key in ("mapMissingTo", "defaultValue"))
        if name in ("isMissing", "isNotMissing") and children and children[0].tag == "FieldRef":
            self.record_missing_branch(children[0].get("field", ""), arguments[0])
        if name == "/" and self._has_integer_type(element):
            raise PmmlError(
                "Apply '/' divides two integers, which some evaluators truncate and others do not. "
                'Give one of them dataType="double".'
            )
        result = self._apply_function(element, name, arguments, replacement)
        if replacement is not None and name != "if":
            for argument in arguments:
                result = self.algebra.map_leaves(lambda a, b: replacement if b is None else a, result, argument)
        treatment = get_choice(element, "invalidValueTreatment", ("returnInvalid", "asIs", "asMissing"), "asIs")
        defaulted = (None, Invalid.RESULT) if treatment == "asMissing" else (None,)
        if default is None and treatment != "asMissing":
            return result
        return self.algebra.map_leaves(lambda leaf: default if leaf in defaulted else leaf, result)

    def _apply_function(self, element: Element, name: str, arguments: list[Piecewise], replacement: Leaf) -> Piecewise:
        algebra = self.algebra
        match name, arguments:
            case "if", [condition, if_true, *others] if len(others) < 2:
                branches = [others[0] if others else build_constant(None), if_true]
                if replacement is not None:
                    branches = [algebra.map_leaves(lambda a: replacement if a is None else a, b) for b in branches]
                return algebra.map_leaves(partial(_select_branch, branches, replacement), condition)
            case "isMissing" | "isNotMissing", [value]:
                return algebra.map_leaves(
                    lambda leaf: leaf if isinstance(leaf, Invalid) else float((leaf is None) == (name == "isMissing")),
                    value,
                )
            case "isIn" | "isNotIn", [value, *members]:
                conditions = [self._map_present(partial(compare_leaves, "equal"), value, item) for item in members]
                join_conditions = partial(_join_conditions, True)
                is_member = reduce(partial(algebra.map_leaves, join_conditions), conditions, build_constant(0.0))
                return algebra.map_leaves(partial(_report_membership, name == "isIn"), value, is_member)
            case "and" | "or", [_, _, *_]:
                return reduce(partial(algebra.map_leaves, partial(_join_conditions, name == "or")), arguments)
            case _, [_, _] if name in COMPARISONS:
                compare = partial(_call_if_present, partial(compare_leaves, name), if_missing=Invalid.OPERATION)
                return algebra.map_leaves(compare, *arguments)
            case _, [_, *_] if name in AGGREGATES:
                return reduce(partial(self._combine_values, name, partial(_aggregate_leaves, name)), arguments)
            case _, [first, *others] if name in ARITHMETIC and ARITHMETIC[name][0] == len(arguments):
                function = partial(_call_if_present, partial(_compute_leaf, ARITHMETIC[name][1]))
                if others:
                    return self._combine_values(name, function, first, *others)
                return algebra.map_leaves(function, first)
            case _ if name in self._functions:
                return self._call_defined_function(self._functions[name], arguments)
            case _:
                raise build_unsupported_error(f"{describe_element(element)} with {len(arguments)} argument(s)")

    def _combine_values(
        self, name: str, function: Callable[..., Leaf | Piecewise], left: Piecewise, right: Piecewise
    ) -> Piecewise:
        if (
            name in ("+", "-", "sum")
            and min(len(left), len(right)) > 1
            and len(left) * len(right) > _MAX_CROSSED_PIECES
        ):
            left, right = map(self.algebra.collapse_branches, (left, right))
        return self.algebra.map_leaves(function, left, right)

    def _call_defined_function(self, function: Element, arguments: list[Piecewise]) -> Piecewise:
        parameters = {get_attribute(item, "name"): item for item in function.iterfind("ParameterField")}
        if len(parameters) != len(arguments):
            raise build_invalid_error(f"{describe_element(function)} takes {len(parameters)} argument(s)")
        outer_values, outer_declarations = self.values, self.declarations
        # A parameter without a type takes its argument's, which may be integer.
        untyped = Element("ParameterField", dataType="integer")
        self.declarations = {name: item if "dataType" in item.attrib else untyped for name, item in parameters.items()}
        self.values = ChainMap(dict(zip(parameters, arguments, strict=True)))
        try:
            return self.evaluate_definition(function)
        finally:
            self.values, self.declarations = outer_values, outer_declarations


def _parse_constant(element: Element) -> Leaf:
    text = element.text or ""
    if "missing" in element.attrib and not is_false(element, "missing"):
        return None
    if "dataType" not in element.attrib:
        return _parse_untyped(text) if text else None
    data_type = get_choice(element, "dataType", DATA_TYPES)
    return parse_leaf(text, data_type) if text or data_type == "string" else None


def _parse_untyped(text: str | None) -> Leaf:
    return text if text is None or (number := parse_number(text)) is None else number


def _call_if_present(
    function: Callable[..., Leaf | Piecewise], *leaves: Leaf, if_missing: Leaf = None
) -> Leaf | Piecewise:
    for leaf in leaves:
        if isinstance(leaf, Invalid):
            return Invalid.OPERATION
    return if_missing if None in leaves else function(*leaves)


def _compute_leaf(function: Callable[..., Leaf | Piecewise], *leaves: Leaf) -> Leaf | Piecewise:
    numbers = [require_number(leaf) for leaf in leaves]
    try:
        return function(*numbers)
    except PmmlError:
        raise
    except ArithmeticError, ValueError:
        return Invalid.RESULT


def _aggregate_leaves(name: str, left: Leaf, right: Leaf) -> Leaf | Piecewise:
    if left is None or right is None:
        return right if left is None else left
    return _call_if_present(partial(_compute_leaf, AGGREGATES[name]), left, right)


def _convert_to_condition(leaf: Leaf) -> Leaf | Piecewise:
    if leaf is None or isinstance(leaf, Invalid):
        return Invalid.OPERATION
    return compare_leaves("notEqual", require_number(leaf), 0.0)


def _select_branch(branches: Sequence[Piecewise], replacement: Leaf, condition: Leaf) -> Leaf | Piecewise:
    if condition is None and replacement is not None:
        return replacement
    result = _convert_to_condition(condition)
    if not isinstance(result, list):
        return result if isinstance(result, Invalid) else branches[result == 1.0]
    return [
        (common, leaf)
        for region, is_true in result
        for other, leaf in branches[is_true == 1.0]
        if (common := intersect_regions(region, other)) is not None
    ]


def _join_conditions(is_disjunction: bool, left: Leaf, right: Leaf) -> Leaf | Piecewise:
    """`right` is not evaluated if `left` decides the result."""
    right_result = _convert_to_condition(right)
    undecided = right_result if isinstance(right_result, list) else build_constant(right_result)
    decided = build_constant(float(is_disjunction))
    return _select_branch([undecided, decided] if is_disjunction else [decided, undecided], None, left)


def _report_membership(is_positive: bool, leaf: Leaf, is_member: Leaf) -> Leaf:
    """A missing value is a member of no set."""
    if leaf is None:
        return float(not is_positive)
    return is_member if isinstance(is_member, Invalid) else float(bool(is_member) == is_positive)
