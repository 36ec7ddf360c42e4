"""Reading the request format for one path from an OpenAPI document."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal

from unlogit.inputs.input import Kind
from unlogit.targets.columns import Column, build_anonymous_columns
from unlogit.targets.http.messages import FORM, JSON, MULTIPART
from unlogit.utils.limits import MAX_INPUTS

_KIND_BY_TYPE: dict[str, Kind] = {
    "number": "continuous",
    "integer": "integer",
    "boolean": "boolean",
    "string": "categorical",
}
# Real request bodies are shallow. The limit also terminates cyclic references.
_MAX_DEPTH = 6
# Empirical: one ulp inside an exclusive limit of 0 would be a subnormal number.
_MIN_EXCLUSIVE_MARGIN = 1e-9
_REQUEST_ID = re.compile(r"(request|trace|correlation|transaction)[\W_]?id|id|uuid", re.IGNORECASE)
_NIL_UUID = "00000000-0000-4000-8000-000000000000"
_METADATA_NAME = re.compile(r"meta(data)?|tags|context|options|param(eter)?s|config|extras?", re.IGNORECASE)


@dataclass(frozen=True)
class Envelope:
    """A JSON object that wraps the rows under `key`, with its other required fields in `constants`."""

    key: str
    constants: Mapping[str, Any]


@dataclass(frozen=True)
class Operation:
    """A request format: one row or a list of rows, named or positional, inside `envelopes` (outermost first)."""

    columns: list[Column]
    envelopes: tuple[Envelope, ...] = ()
    supports_batches: bool = False
    # None if the document does not specify the type of a row.
    is_positional: bool | None = False
    location: Literal["json", "form", "multipart", "query"] = "json"
    method: str = "POST"
    # The required fields of a record that are not inputs, by key path.
    constants: Mapping[tuple[str, ...], Any] = field(default_factory=dict)


def find_operation(document: Any, path: str, allow_prefix: bool = True) -> Operation | None:
    """Return the operation for `path`, or None if `document`, which is untrusted, does not describe it.

    With `allow_prefix`, `path` may have a prefix that the document's routes lack, as it does behind a gateway.
    """
    try:
        routes = [route for route in document["paths"] if _matches_route(route, path, allow_prefix)]
        route = max(routes, key=lambda route: (route.count("/"), -route.count("{")))
        method = "post" if "post" in document["paths"][route] else "get"
        operation = document["paths"][route][method]
        content = _resolve_schema(operation.get("requestBody", {}), document).get("content", {})
        schemas = {
            media_type.partition(";")[0].strip().lower(): body.get("schema") for media_type, body in content.items()
        }
        if JSON in schemas:
            return _describe_body(schemas[JSON], document, (), supports_batches=False)
        if media_type := next((media_type for media_type in (FORM, MULTIPART) if media_type in schemas), None):
            record = _describe_record(_resolve_schema(schemas[media_type], document), document)
            return replace(record, location="form" if media_type == FORM else "multipart")
        unresolved_parameters = [*document["paths"][route].get("parameters", ()), *operation.get("parameters", ())]
        parameters = [_resolve_schema(parameter, document) for parameter in unresolved_parameters]
        fields = {item["name"]: item["schema"] for item in parameters if item["in"] == "query"}
        required = [item["name"] for item in parameters if item.get("required")]
        record = _describe_record({"properties": fields, "required": required}, document)
        return replace(record, location="query", method=method.upper()) if fields else None
    except LookupError, TypeError, ValueError, AttributeError, OverflowError:
        return None


def _matches_route(route: str, path: str, allow_prefix: bool) -> bool:
    expected, actual = route.split("/")[1:], path.split("/")[1:] or [""]
    if len(actual) < len(expected) or (len(actual) > len(expected) and not allow_prefix):
        return False
    pairs = zip(expected, actual[len(actual) - len(expected) :], strict=True)
    return all(
        re.fullmatch(".+".join(map(re.escape, re.split(r"\{[^}]*\}", pattern)[:3])), segment)
        for pattern, segment in pairs
    )


def _resolve_schema(node: Any, document: Any, depth: int = 0) -> Any:
    """Return the node with references followed, every part of `allOf` merged, and one of each choice taken."""
    resolved = {key: value for key, value in node.items() if key not in ("$ref", "anyOf", "oneOf", "allOf")}
    if depth > _MAX_DEPTH:
        return resolved
    parts = list(node.get("allOf", ()))
    if "$ref" in node:
        target = document
        for key in node["$ref"].removeprefix("#/").split("/"):
            target = target[key.replace("~1", "/").replace("~0", "~")]
        parts.append(target)
    parts = [_resolve_schema(part, document, depth + 1) for part in parts]
    # Recursive unions branch at every level, so nested unions get a lower depth limit.
    choice_depth = max(depth + 1, _MAX_DEPTH - 3)
    choices = [
        _resolve_schema(choice, document, choice_depth) for choice in node.get("anyOf") or node.get("oneOf") or ()
    ]
    if choices := [choice for choice in choices if choice.get("type") != "null"]:
        parts.append(_select_choice(choices))
    merged: dict[str, Any] = {}
    for part in (*parts, resolved):
        merged = _merge_schemas(merged, part)
    return merged


def _select_choice(choices: list[Any]) -> Any:
    """Return the first choice, except that a number type takes priority and a union of literals is merged."""
    if all("enum" in choice or "const" in choice for choice in choices):
        return choices[0] | {"enum": [level for choice in choices for level in _list_levels(choice)]}
    return next((choice for choice in choices if _get_type(choice) == "number"), choices[0])


def _merge_schemas(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    merged = first | second
    for key in first.keys() & second.keys():
        if key == "properties":
            shared = {
                name: {"allOf": [first[key][name], part]} for name, part in second[key].items() if name in first[key]
            }
            merged[key] = first[key] | second[key] | shared
        elif key == "required" and isinstance(first[key], list):
            merged[key] = [*first[key], *second[key]]
        elif key in ("minimum", "maximum"):
            merged[key] = (max if key == "minimum" else min)(first[key], second[key])
    return merged


def _get_type(node: Any) -> Any:
    declared = node.get("type")
    if not isinstance(declared, list):
        return declared
    return "number" if "number" in declared else next((name for name in declared if name != "null"), None)


def _is_scalar(node: Any) -> bool:
    return _get_type(node) in _KIND_BY_TYPE or "enum" in node or "const" in node


def _describe_body(node: Any, document: Any, envelopes: tuple[Envelope, ...], *, supports_batches: bool) -> Operation:
    node = _resolve_schema(node, document)
    if node.get("properties"):
        fields = {name: _resolve_schema(child, document) for name, child in node["properties"].items()}
        required = node.get("required", ())
        key = None if supports_batches or len(envelopes) >= _MAX_DEPTH else _find_rows_key(fields, required)
        if key is None:
            return replace(_describe_record(node, document), envelopes=envelopes, supports_batches=supports_batches)
        constants = {name: _get_constant(name, fields[name]) for name in required if name != key and name in fields}
        envelope = Envelope(key, {name: value for name, value in constants.items() if value is not None})
        return _describe_body(fields[key], document, (*envelopes, envelope), supports_batches=False)
    if _get_type(node) == "object":
        return Operation([], envelopes, supports_batches)
    if items := [_resolve_schema(item, document) for item in node.get("prefixItems", ())]:
        columns = [replace(_build_column(f"x{index}", item), anonymous=True) for index, item in enumerate(items)]
        return Operation(columns, envelopes, supports_batches, is_positional=True)
    item = _resolve_schema(node.get("items", {}), document)
    if _get_type(item) in ("array", "object") and not supports_batches:
        return _describe_body(item, document, envelopes, supports_batches=True)
    if _get_type(item) not in _KIND_BY_TYPE:
        return Operation([], envelopes, supports_batches=True, is_positional=None)
    column_count = node.get("minItems") if node.get("minItems") == node.get("maxItems") else None
    return Operation(
        build_anonymous_columns(column_count, _build_column("", item)), envelopes, supports_batches, is_positional=True
    )


def _find_rows_key(fields: dict[str, Any], required: Any) -> str | None:
    """Return the field that holds the rows, or None if the fields are the inputs themselves."""
    scalars = [name for name, child in fields.items() if _is_scalar(child) and _get_constant(name, child) is None]
    containers = [name for name, child in fields.items() if not _is_scalar(child)]
    containers = [name for name in containers if not _METADATA_NAME.fullmatch(name)] or ([] if scalars else containers)
    if any(name in required for name in scalars):
        return None
    candidates = [name for name in containers if name in required] or ([] if scalars else containers)
    if len(candidates) != 1:
        return None
    # Optional numbers beside a group of named fields may be inputs too.
    has_siblings = any(_get_type(fields[name]) in ("number", "integer") for name in scalars) or any(
        "properties" in fields[name] for name in containers if name != candidates[0]
    )
    return None if "properties" in fields[candidates[0]] and has_siblings else candidates[0]


def _describe_record(node: Any, document: Any) -> Operation:
    columns, constants = [], {}
    for keys, child, is_required in islice(_iterate_fields(node, document, ()), MAX_INPUTS):
        constant = _get_constant(keys[-1], child)
        if constant is None and _is_scalar(child):
            columns.append(replace(_build_column(keys[-1], child), keys=keys, optional=not is_required))
        elif constant is not None and is_required:
            constants[keys] = constant
    counts = Counter(column.name for column in columns)
    columns = [replace(column, name=".".join(column.keys)) if counts[column.name] > 1 else column for column in columns]
    return Operation(columns, constants=constants)


def _iterate_fields(
    node: Any, document: Any, keys: tuple[str, ...], ancestors: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any, bool]]:
    """Yield each field of nested objects with its keys, and whether its object requires it."""
    ancestors = (*ancestors, node["properties"])
    for name, unresolved in node["properties"].items():
        child, is_required = _resolve_schema(unresolved, document), name in node.get("required", ())
        if not child.get("properties"):
            yield (*keys, str(name)), child, is_required
        elif child["properties"] in ancestors or len(keys) >= _MAX_DEPTH:
            continue
        elif is_required or not _METADATA_NAME.fullmatch(name):
            yield from _iterate_fields(child, document, (*keys, str(name)), ancestors)


def _get_constant(name: str, node: Any) -> Any:
    """Return a fixed value for a field that cannot be an input, or None if it can be one."""
    if len(levels := _list_levels(node)) == 1:
        return levels[0]
    if _get_type(node) == "string" and not levels and _REQUEST_ID.fullmatch(name):
        return _NIL_UUID
    return {"array": [], "object": {}}.get(_get_type(node))


def _list_levels(node: Any) -> tuple[Any, ...]:
    values = node.get("enum", [node["const"]] if "const" in node else [])
    return tuple(dict.fromkeys(level for level in values if isinstance(level, str | int | float)))


def _build_column(name: str, node: Any) -> Column:
    kind = _KIND_BY_TYPE.get(_get_type(node), "categorical")
    low, high = _get_limit(node, "minimum", kind, 1), _get_limit(node, "maximum", kind, -1)
    step = float(node.get("multipleOf", 0))
    step = step if kind == "continuous" or (kind == "integer" and step > 1 and step.is_integer()) else 0.0
    return Column(name, kind, low, high, _list_levels(node), "float32" if node.get("format") == "float" else "", step)


def _get_limit(node: Any, key: str, kind: Kind, inward_sign: int) -> float | None:
    """Return the `key` limit as a closed bound. `inward_sign` is 1 for a minimum and -1 for a maximum.

    OpenAPI 3.0 marks an exclusive limit with a boolean, and 3.1 gives it as a separate number.
    """
    inclusive_limit, exclusive_limit = node.get(key), node.get(f"exclusive{key.title()}", False)
    if isinstance(exclusive_limit, bool):
        exclusive_limit = inclusive_limit if exclusive_limit else None
    limits = [] if inclusive_limit is None else [float(inclusive_limit)]
    if exclusive_limit is not None:
        is_integer = kind == "integer" and float(exclusive_limit).is_integer()
        limits.append(
            exclusive_limit + inward_sign * (1 if is_integer else max(math.ulp(exclusive_limit), _MIN_EXCLUSIVE_MARGIN))
        )
    return float(max(limits, key=lambda limit: inward_sign * limit)) if limits else None
