"""The stored form of factors and output transforms: `{stored_name: {key: value}}`, without defaults."""

from functools import cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from unlogit.models.factors import FACTOR_TYPES, Factor
from unlogit.models.stored_fields import REQUIRED, Storable
from unlogit.models.transforms import TRANSFORM_TYPES, OutputTransform


def encode_part(part: Storable) -> dict[str, Any]:
    """Defaults are omitted, which includes every infinite edge."""
    values = ((field, getattr(part, field.attribute)) for field in part.stored_fields)
    return {part.stored_name: {field.key: _encode_nested(value) for field, value in values if value != field.default}}


def decode_factor(record: dict[str, Any]) -> Factor:
    return _decode_part(record, FACTOR_TYPES)


def decode_transform(record: dict[str, Any]) -> OutputTransform:
    return _decode_part(record, TRANSFORM_TYPES)


def _encode_nested(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encode_nested(item) for item in value]
    if isinstance(value, Storable):
        return encode_part(value)
    return value.item() if isinstance(value, np.generic) else value


def _decode_nested(value: Any) -> Any:
    return tuple(map(_decode_nested, value)) if isinstance(value, list) else decode_factor(value)


def _decode_part[T: Storable](record: Any, part_types: tuple[type[T], ...]) -> T:
    """Raise ValueError, TypeError or KeyError if `record` is invalid."""
    ((name, values),) = dict(record).items()
    part_type = {part_type.stored_name: part_type for part_type in part_types}[name]
    if unknown_keys := set(values) - {field.key for field in part_type.stored_fields}:
        raise ValueError(f"a {name} has the unknown keys {sorted(unknown_keys)}")
    arguments = {}
    for field in part_type.stored_fields:
        value = values[field.key] if field.key in values or field.default is REQUIRED else field.default
        is_nested = field.value_type is None
        arguments[field.attribute] = (
            _decode_nested(value) if is_nested else _get_adapter(field.value_type).validate_python(value)
        )
    return part_type(**arguments)


@cache
def _get_adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)
