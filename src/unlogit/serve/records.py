"""The request format: the OpenAPI document for a schema, and parsing of a request's records."""

import math
from typing import Any

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DenseBatch, TextBatch
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.utils.errors import InputError, shorten_repr

MAX_REQUEST_ROWS = 10_000
PREDICT_PATH, OPENAPI_PATH = "/predict", "/openapi.json"
_TEXT_FIELD = "text"
_JSON_TYPES: dict[type, str] = {float: "number", int: "integer", bool: "boolean", str: "string", type(None): "null"}


def build_openapi_document(schema: Schema) -> dict[str, Any]:
    fields: dict[str, Any] = {_TEXT_FIELD: {"type": "string"}}
    if schema.container != "text":
        fields = {item.name: _build_field_schema(item) for item in schema.inputs}
    record = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    body_schema = {"oneOf": [record, {"type": "array", "items": record, "maxItems": MAX_REQUEST_ROWS}]}
    operation = {
        "requestBody": {"required": True, "content": {"application/json": {"schema": body_schema}}},
        "responses": {"200": {"description": "One answer for each record."}},
    }
    info = {"title": "unlogit serve", "version": "1"}
    return {"openapi": "3.1.0", "info": info, "paths": {PREDICT_PATH: {"post": operation}}}


def _build_field_schema(item: Input) -> dict[str, Any]:
    if item.kind == "categorical":
        levels = [*item.levels, None] if item.missing else list(item.levels)
        return {"type": list(dict.fromkeys(_JSON_TYPES[type(level)] for level in levels)), "enum": levels}
    json_type = _JSON_TYPES[type(item.decode_value(item.low))]
    limits = (
        {}
        if item.kind == "boolean"
        else {"minimum": item.decode_value(item.low), "maximum": item.decode_value(item.high)}
    )
    return {"type": [json_type, "null"] if item.missing else json_type, **limits}


def parse_records(schema: Schema, records: list[Any]) -> Batch:
    if not 0 < len(records) <= MAX_REQUEST_ROWS:
        raise InputError(f"The request has {len(records):,} records. Send between 1 and {MAX_REQUEST_ROWS:,}.")
    names = {_TEXT_FIELD} if schema.container == "text" else schema.input_indices.keys()
    for record in records:
        if not isinstance(record, dict):
            raise InputError(f"A record is {shorten_repr(record, 60)}. Send an object with a field for each input.")
        if mismatched_names := sorted(record.keys() ^ names):
            raise InputError(
                f"These fields are missing or unknown: {shorten_repr(mismatched_names)}. {OPENAPI_PATH} lists the "
                "inputs."
            )
    if schema.container == "text":
        texts = [record[_TEXT_FIELD] for record in records]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"The field {_TEXT_FIELD!r} is not a string. Send a JSON string.")
        return TextBatch(schema, texts)
    codes = np.array(
        [[_encode_value(item, record[item.name]) for item in schema.inputs] for record in records], dtype=float
    )
    codes = domain.snap_rows(schema, codes)
    if not domain.is_in_domain(schema, codes).all():
        raise InputError("A record violates a constraint between inputs. Send values that satisfy the schema.")
    return DenseBatch(codes)


def _encode_value(item: Input, value: Any) -> float:
    if value is None and item.missing:
        return math.nan
    if value in item.levels:
        return item.levels.index(value)
    is_in_range = not item.levels and isinstance(value, int | float) and item.low <= value <= item.high
    if is_in_range and (item.kind == "continuous" or value % 1 == 0):
        return float(value)
    raise InputError(
        f"Input {item.name!r} is {shorten_repr(value, 60)}. Send a value that fits "
        f"{shorten_repr(_build_field_schema(item))}."
    )
