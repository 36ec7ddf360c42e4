"""Builders of small PMML documents."""

import math
from xml.sax.saxutils import escape, quoteattr


def build_element(tag, *children, **attributes):
    text = "".join(f" {name}={quoteattr(str(value))}" for name, value in attributes.items())
    return f"<{tag}{text}>{''.join(children)}</{tag}>"


def build_call(function, *arguments, **attributes):
    """An argument is an element, a field's name or a number."""

    def convert_argument(argument):
        if not isinstance(argument, str):
            return build_element("Constant", repr(argument))
        return argument if argument.startswith("<") else build_element("FieldRef", field=argument)

    return build_element("Apply", *map(convert_argument, arguments), function=function, **attributes)


def build_interval(closure, low=-math.inf, high=math.inf):
    margins = {name: edge for name, edge in (("leftMargin", low), ("rightMargin", high)) if math.isfinite(edge)}
    return build_element("Interval", closure=closure, **margins)


def build_predicate(field, operator, value=None):
    return build_element("SimplePredicate", field=field, operator=operator, **{} if value is None else {"value": value})


def build_table(intercept, *predictors, category=None, **coefficients):
    numeric = [build_element("NumericPredictor", name=name, coefficient=value) for name, value in coefficients.items()]
    attributes = {} if category is None else {"targetCategory": category}
    return build_element("RegressionTable", *numeric, *predictors, intercept=intercept, **attributes)


def build_inline_table(rows):
    cells = (
        [build_element(name, escape(str(value))) for name, value in row.items() if value is not None] for row in rows
    )
    return build_element("InlineTable", *(build_element("row", *row) for row in cells))


def build_document(schema, tag, *children, values=(), treatments=(), classes=(), optype="categorical", **attributes):
    """`values` holds the children of each DataField, and `treatments` the attributes of each MiningField, by name."""
    types = {"continuous": "double", "integer": "integer", "boolean": "boolean", "categorical": "string"}
    fields = [
        build_element(
            "DataField",
            dict(values).get(item.name, ""),
            name=item.name,
            optype="categorical" if item.levels else "continuous",
            dataType=types[item.kind],
        )
        for item in schema.inputs
    ]
    labels = [build_element("Value", value=name) for name in classes]
    target_type = (
        {"optype": optype, "dataType": "string"} if classes else {"optype": "continuous", "dataType": "double"}
    )
    entries = [build_element("MiningField", name=name, **dict(treatments).get(name, {})) for name in schema.names]
    mining_schema = build_element("MiningSchema", *entries, build_element("MiningField", name="y", usageType="target"))
    function = "classification" if classes else "regression"
    return build_element(
        "PMML",
        build_element("Header"),
        build_element("DataDictionary", *fields, build_element("DataField", *labels, name="y", **target_type)),
        build_element(tag, mining_schema, *children, functionName=function, **attributes),
        xmlns="http://www.dmg.org/PMML-4_4",
        version="4.4",
    )


def build_characteristic(name, *attributes):
    """Each attribute is a predicate with its points, or with the expression that computes them."""
    elements = [
        build_element("Attribute", predicate, build_element("ComplexPartialScore", points))
        if isinstance(points, str)
        else build_element("Attribute", predicate, partialScore=points)
        for predicate, points in attributes
    ]
    return build_element("Characteristic", *elements, name=name)
