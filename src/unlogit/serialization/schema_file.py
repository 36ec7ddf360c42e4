"""The editable schema file: JSON, or a table with one input per row."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from unlogit.inputs.input import Container, Input, Kind, Label, check_input_count
from unlogit.inputs.schema import Schema
from unlogit.serialization.constraints import format_constraint, parse_constraints
from unlogit.serialization.documents import FORMAT_VERSION, StoredRecord, encode_value, read_json, validate_document
from unlogit.serialization.stored_records import SplitterRecord
from unlogit.utils.disk import FilePath, write_atomically
from unlogit.utils.errors import InputError, shorten_repr

# Shorter sequences of identical inputs are listed individually, which is easier to edit.
_MIN_GROUP_SIZE = 100
_NUMBERED_NAME = re.compile(r"(.*?)(0|[1-9][0-9]{0,8})", re.DOTALL)


class _InputRecord(StoredRecord):
    """One input or, with `count`, a sequence of identical inputs with consecutive names: x0, x1, ..."""

    name: str
    count: int = Field(default=1, ge=1)
    kind: Kind | None = None
    low: float | None = None
    high: float | None = None
    levels: list[Label] | None = None
    missing: bool = False
    unit: str = ""
    dtype: str = ""
    step: float = 0.0
    special: tuple[float, ...] = ()
    spellings: dict[str, Label] = Field(default_factory=dict)


class _SchemaDocument(StoredRecord):
    format: str = ""
    version: Literal[1] = 1
    container: Container = "frame"
    inputs: list[_InputRecord]
    constraints: list[str] = Field(default_factory=list)
    splitter: SplitterRecord = Field(default_factory=SplitterRecord)


def encode_schema(schema: Schema) -> dict[str, Any]:
    constraints = [format_constraint(constraint) for constraint in schema.constraints]
    entries = (_encode_input(input_spec, schema.spellings.get(input_spec.name, {})) for input_spec in schema.inputs)
    document = _build_document(entries, constraints, schema.container)
    if schema.container == "text":
        document["splitter"] = encode_value(SplitterRecord.from_splitter(schema.splitter).model_dump())
    return document


def decode_schema(data: Any) -> Schema:
    data = {"inputs": data} if isinstance(data, list) else data
    document = validate_document(_SchemaDocument, data, "schema", "Correct it, or generate one with `unlogit schema`.")
    check_input_count(sum(entry.count for entry in document.inputs))
    _require_complete_entries(document.inputs)
    inputs = [input_spec for entry in document.inputs for input_spec in _expand_entry(entry)]
    inputs_by_name = {input_spec.name: input_spec for input_spec in inputs}
    constraints = [
        constraint for text in document.constraints for constraint in parse_constraints(text, inputs_by_name)
    ]
    spellings = {
        entry.name: entry_spellings for entry in document.inputs if (entry_spellings := _select_spellings(entry))
    }
    return Schema(
        inputs, constraints, document.container, splitter=document.splitter.build_splitter(), spellings=spellings
    )


def write_schema(schema: Schema, path: FilePath, overwrite: bool = False) -> None:
    _write_document(encode_schema(schema), path, overwrite)


def write_draft_schema(inputs: Sequence[str | Mapping[str, Any]], path: FilePath, overwrite: bool = False) -> None:
    """Write an incomplete schema for the user to edit. Each input is a name, or a mapping of its known keys."""
    entries = []
    for item in inputs:
        entry = {"name": item} if isinstance(item, str) else {"name": item["name"], **encode_value(item)}
        kind = entry.setdefault("kind", "categorical" if entry.get("levels") else "continuous")
        entries.append(entry | {key: entry.get(key) for key in _get_required_keys(kind)})
    _write_document(_build_document(entries, [], "frame"), path, overwrite)


def read_schema(path: FilePath) -> Schema:
    if _is_json_path(path):
        data = read_json(path)
    else:
        from unlogit.serialization.schema_table import read_schema_table

        data = read_schema_table(path)
    try:
        return decode_schema(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _is_json_path(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (".json", "")


def _write_document(document: dict[str, Any], path: FilePath, overwrite: bool) -> None:
    if not _is_json_path(path):
        from unlogit.serialization.schema_table import write_schema_table

        return write_schema_table(document, path, overwrite)
    lines = []
    for key, value in document.items():
        text = json.dumps(value)
        if isinstance(value, list) and value:  # one input or constraint per line
            text = "[\n" + ",\n".join(f"    {json.dumps(item, ensure_ascii=False)}" for item in value) + "\n  ]"
        lines.append(f'  "{key}": {text}')
    return write_atomically(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode(errors="backslashreplace"), overwrite)


def _build_document(entries: Iterable[dict[str, Any]], constraints: list[str], container: str) -> dict[str, Any]:
    return {
        "format": "unlogit-schema",
        "version": FORMAT_VERSION,
        "container": container,
        "inputs": [entry for group in _group_entries(entries) for entry in _compress_group(group)],
        "constraints": constraints,
    }


def _encode_input(input_spec: Input, spellings: Mapping[str, Label]) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": input_spec.name, "kind": input_spec.kind}
    if input_spec.kind == "categorical":
        entry["levels"] = encode_value(input_spec.levels)
    elif input_spec.kind == "continuous":
        entry.update(low=input_spec.low, high=input_spec.high)
    elif input_spec.kind == "integer" or input_spec.low == input_spec.high:
        entry.update(low=int(input_spec.low), high=int(input_spec.high))
    optional_fields = {
        "missing": bool(input_spec.missing),
        "unit": input_spec.unit,
        "dtype": input_spec.dtype,
        "step": input_spec.step,
        "special": [input_spec.decode_value(value) for value in input_spec.special],
        "spellings": dict(spellings),
    }
    return entry | {key: value for key, value in optional_fields.items() if value}


def _group_entries(entries: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Group consecutive entries that differ only by an incrementing numeric suffix."""
    group: list[dict[str, Any]] = []
    for entry in entries:
        if group and entry != group[0] | {"name": _increment_name(group[0]["name"], len(group))}:
            yield group
            group = []
        group.append(entry)
    yield group


def _compress_group(group: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return group if len(group) < _MIN_GROUP_SIZE else [{"name": group[0]["name"], "count": len(group), **group[0]}]


def _increment_name(name: str, offset: int) -> str | None:
    """Return `name` with `offset` added to its numeric suffix, or None if it has none."""
    match = _NUMBERED_NAME.fullmatch(name)
    return f"{match[1]}{int(match[2]) + offset}" if match else None


def _infer_kind(entry: _InputRecord) -> Kind:
    return entry.kind or ("categorical" if entry.levels else "continuous")


def _select_spellings(entry: _InputRecord) -> dict[str, Label]:
    """Return the spellings of those levels that the entry still has after editing."""
    levels = [False, True] if _infer_kind(entry) == "boolean" else entry.levels or []
    return {spelling: level for spelling, level in entry.spellings.items() if level in levels}


def _get_required_keys(kind: str) -> tuple[str, ...]:
    if kind == "categorical":
        return ("levels",)
    return () if kind == "boolean" else ("low", "high")


def _require_complete_entries(entries: list[_InputRecord]) -> None:
    names_by_missing_keys: dict[str, list[str]] = {}
    for entry in entries:
        if missing_keys := [key for key in _get_required_keys(_infer_kind(entry)) if getattr(entry, key) in (None, [])]:
            names_by_missing_keys.setdefault(" and ".join(missing_keys), []).append(entry.name)
    if names_by_missing_keys:
        details = "; ".join(f"{keys} for {shorten_repr(names)}" for keys, names in names_by_missing_keys.items())
        raise InputError(f"The schema is not complete. Fill in {details}.")


def _expand_entry(entry: _InputRecord) -> Iterator[Input]:
    kind = _infer_kind(entry)
    low, high = 0.0 if entry.low is None else entry.low, 1.0 if entry.high is None else entry.high
    problem = ""
    if entry.levels and kind != "categorical":
        problem = f"is {kind} but has levels. Make it categorical, or remove them"
    elif kind == "boolean" and (low < 0 or high > 1):
        problem = "is boolean but ranges beyond 0 and 1. Make it an integer, or remove the range"
    elif entry.dtype and not _is_dtype_compatible(entry.dtype, kind, low, high):
        problem = f"has the dtype {shorten_repr(entry.dtype)}, which cannot hold its values. Remove the dtype"
    elif entry.count > 1 and _increment_name(entry.name, 1) is None:
        problem = "has a count, so its name must end in the first index, such as x0"
    if problem:
        raise InputError(f"Input {shorten_repr(entry.name)} {problem}.")
    levels = tuple(entry.levels or ())
    for offset in range(entry.count):
        name = _increment_name(entry.name, offset) if offset else None
        yield Input(
            name or entry.name,
            kind,
            low,
            high,
            levels,
            entry.missing,
            entry.unit,
            entry.dtype,
            entry.step,
            entry.special,
        )


def _is_dtype_compatible(dtype: str, kind: Kind, low: float, high: float) -> bool:
    """Return whether `dtype` represents `kind` and the range. After an edit it may not, which would corrupt queries."""
    if re.fullmatch(r"u?int(8|16|32|64)", dtype):
        return kind != "continuous" and np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max
    return dtype in ("float16", "float32", "float64") or (dtype in ("bool", "boolean") and kind == "boolean")
