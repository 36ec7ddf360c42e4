"""Shared support for unlogit's JSON documents: format and version checks, validation, and strict JSON encoding."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from unlogit.utils.disk import FilePath
from unlogit.utils.encoding import read_text
from unlogit.utils.errors import InputError, shorten_repr

FORMAT_VERSION = 1
_NON_FINITE_NAMES = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}


class StoredRecord(BaseModel):
    """The base class of stored records. An unknown key, most often a misspelling, is a validation error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def validate_document[Document: BaseModel](
    document_class: type[Document], data: Any, kind: str, advice: str, max_version: int = FORMAT_VERSION
) -> Document:
    """Validate `data` as a document of the format `unlogit-<kind>`. `advice` is appended to error messages."""
    if not isinstance(data, Mapping) or data.get("format", f"unlogit-{kind}") != f"unlogit-{kind}":
        raise InputError(f"This is not an unlogit {kind}: it holds {shorten_repr(data, 80)}. {advice}")
    if isinstance(version := data.get("version"), int) and version > max_version:
        raise InputError(
            f"This {kind} has version {version}, and this unlogit reads up to {max_version}. Upgrade unlogit."
        )
    try:
        return document_class.model_validate(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first_error["loc"])
        value_text = "" if first_error["type"] == "missing" else f", found {shorten_repr(first_error['input'], 60)}"
        raise InputError(
            f"The {kind} is invalid at {key_path[1:]}: {first_error['msg']}{value_text}. {advice}"
        ) from error


def read_json(path: FilePath) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct the syntax at that position.") from error


def encode_numbers(values: Any) -> Any:
    """Encode a number or array as strict JSON. Non-finite values become "Infinity", "-Infinity" or "NaN"."""
    array = np.asarray(values, dtype=float)
    cells = array.astype(object)
    is_non_finite = ~np.isfinite(array)
    cells[is_non_finite] = [_NON_FINITE_NAMES[str(value)] for value in array[is_non_finite].tolist()]
    return cells.tolist()


def encode_value(value: Any) -> Any:
    """Encode a value as strict JSON. Non-finite floats and non-string keys are tagged for `decode_value`."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"$number": encode_numbers(value)}
    if isinstance(value, np.ndarray | np.generic):
        return encode_value(value.tolist())
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode_value(item) for key, item in value.items()}
        return {"$pairs": encode_value(list(value.items()))}
    if isinstance(value, list | tuple):
        return [encode_value(item) for item in value]
    return value if value is None or isinstance(value, str | int) else str(value)


def decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$number" in value:
        return float(value["$number"])
    if "$pairs" in value:
        return dict(decode_value(value["$pairs"]))
    return {key: decode_value(item) for key, item in value.items()}
