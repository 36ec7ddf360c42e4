"""The input columns that a server publishes, and their matching to the user's schema."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.input import Input, Kind, Label, check_input_count
from unlogit.inputs.schema import Schema
from unlogit.utils.errors import InputError, shorten_repr


@dataclass(frozen=True)
class Column:
    """A published input. `kind` is its type on the wire: "categorical" means a string."""

    name: str
    kind: Kind = "continuous"
    low: float | None = None
    high: float | None = None
    levels: tuple[Label, ...] = ()
    # "float32" or "float16", where the server casts to it.
    dtype: str = ""
    # If positive, the server takes only multiples of this number.
    step: float = 0.0
    # The server uses a default where the value is left out.
    optional: bool = False
    # The key path of the value in a nested record. Empty for the top level, under `name`.
    keys: tuple[str, ...] = ()
    # The server gave no name, only an index in a tensor.
    anonymous: bool = False


def build_anonymous_columns(column_count: Any, template: Column) -> list[Column]:
    if not isinstance(column_count, int) or column_count < 1:
        return []
    check_input_count(column_count)
    return [replace(template, name=f"x{index}", anonymous=True) for index in range(column_count)]


@dataclass(frozen=True)
class SchemaDraft:
    """The published `inputs` entries of a schema file, and the fields that are `missing` from each."""

    inputs: list[dict[str, Any]]
    missing: list[str]

    @classmethod
    def from_columns(cls, columns: Sequence[Column]) -> SchemaDraft:
        inputs, missing = [], []
        for column in columns:
            kind = "categorical" if column.levels else column.kind
            entry: dict[str, Any] = {}
            if kind == "categorical":
                entry = {"levels": column.levels or None}
            elif kind != "boolean":
                entry = {"low": column.low, "high": column.high}
            if missing_keys := [key for key, value in entry.items() if value is None]:
                missing.append(f"{column.name}: {' and '.join(missing_keys)}")
            extras = {"dtype": column.dtype, "step": column.step} if "low" in entry else {}
            inputs.append(
                {"name": column.name, "kind": kind, **entry} | {key: value for key, value in extras.items() if value}
            )
        return cls(inputs, missing)


def build_published_schema(columns: Sequence[Column]) -> Schema | None:
    """Return the schema of all columns or, if an optional one lacks its range, of the required ones."""
    if SchemaDraft.from_columns(columns).missing:
        columns = [column for column in columns if not column.optional]
    draft = SchemaDraft.from_columns(columns)
    if not columns or draft.missing:
        return None
    return Schema([Input(**entry) for entry in draft.inputs], container="array" if columns[0].anonymous else "frame")


def normalise_column_name(name: str) -> str:
    """Return `name` case-folded and without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def _match_columns(schema: Schema, published: Sequence[Column]) -> Sequence[Column | None]:
    """Return the published column of each input, matched by name or, if either side has no names, by index."""
    by_name = {column.name: column for column in published if not column.anonymous}
    is_unnamed = not by_name or (schema.container in ("array", "sparse") and by_name.keys() != set(schema.names))
    if is_unnamed and len(published) == len(schema):
        return published
    unmatched = [column for name, column in by_name.items() if name not in schema.input_indices]
    by_normalised_name = {
        normalise_column_name(name): column for column in unmatched for name in (".".join(column.keys), column.name)
    }
    matches = [by_name.get(name) or by_normalised_name.pop(normalise_column_name(name), None) for name in schema.names]
    anonymous = [column for column in published if column.anonymous]
    if len(anonymous) != matches.count(None):
        return matches
    return [match or anonymous.pop(0) for match in matches]


def restrict_to_columns(schema: Schema, published: Sequence[Column]) -> Schema:
    """Return `schema` with its continuous inputs restricted to the values that the server accepts unchanged."""
    if schema.container == "text":
        return schema
    inputs = []
    for item, column in zip(schema.inputs, _match_columns(schema, published), strict=True):
        if column and item.kind == "continuous" and column.kind in ("integer", "boolean"):
            item = replace(item, kind="integer", dtype="")
        elif column and item.kind == "continuous" and column.dtype and item.low < item.high:
            item = replace(item, dtype=column.dtype)
        if column and column.step and (item.kind == "continuous" or (item.kind == "integer" and column.step % 1 == 0)):
            item = replace(item, step=column.step)
        inputs.append(item)
    if tuple(inputs) == schema.inputs:
        return schema
    restricted = replace(schema, inputs=inputs)
    is_dense = isinstance(schema.examples, np.ndarray)
    return replace(restricted, examples=domain.repair_rows(restricted, schema.examples) if is_dense else None)


def describe_schema_differences(schema: Schema, restricted: Schema, published: Sequence[Column]) -> list[str]:
    """Return notes on the differences between the user's `schema` and the `published` columns."""
    notes = []
    pairs = zip(schema.inputs, restricted.inputs, strict=True)
    if integer_names := [item.name for item, restricted_item in pairs if item.kind != restricted_item.kind]:
        notes.append(
            f"The server takes whole numbers for {shorten_repr(integer_names)}, so only whole numbers were sent."
        )
    if published and not any(column.anonymous for column in published) and schema.container != "text":
        matches = _match_columns(schema, published)
        matched_names = {column.name for column in matches if column}
        if unsent_names := [
            column.name for column in published if column.optional and column.name not in matched_names
        ]:
            notes.append(
                f"The server also takes {shorten_repr(unsent_names)}. The copy holds only for their default values."
            )
        if unlisted_names := [name for name, column in zip(schema.names, matches, strict=True) if column is None]:
            notes.append(f"The server does not list the inputs {shorten_repr(unlisted_names)}, and may ignore them.")
    return notes


class WireTable:
    """Converts records to the server's column names and types. A text model has one input, `text`."""

    def __init__(self, schema: Schema, published: Sequence[Column] = (), numeric_booleans: bool = False) -> None:
        self.is_text = schema.container == "text"
        self.is_named = schema.container in ("frame", "records")
        self._casts: list[tuple[int, Column]] = []
        if self.is_text:
            text_columns = [column for column in published if column.kind == "categorical" and not column.levels]
            self.columns = text_columns if len(text_columns) == 1 else [Column("text", "categorical")]
        else:
            self.columns = []
            for index, (item, match) in enumerate(zip(schema.inputs, _match_columns(schema, published), strict=True)):
                default_column = Column(item.name, _get_wire_kind(item))
                column = match or default_column
                if column.anonymous:
                    column = replace(column, name=item.name)
                if numeric_booleans and column.kind == "boolean":
                    column = replace(column, kind="integer")
                self.columns.append(column)
                if column.kind != default_column.kind:
                    self._casts.append((index, column))
        self.names = [column.name for column in self.columns]

    def build_rows(self, records: list[Any]) -> list[list[Any]]:
        rows = [[record] if self.is_text else list(record.values()) for record in records]
        for index, column in self._casts:
            for row in rows:
                row[index] = _cast_value(row[index], column)
        return rows

    def build_records(self, records: list[Any]) -> list[dict[str, Any]]:
        return [dict(zip(self.names, row, strict=True)) for row in self.build_rows(records)]

    def build_nested_records(self, records: list[Any], constants: Mapping[tuple[str, ...], Any]) -> list[Any]:
        """Return each row as an object with every value under its column's keys, beside the `constants`."""
        paths = [*constants, *(column.keys or (column.name,) for column in self.columns)]
        nested_records = []
        for row in self.build_rows(records):
            nested_records.append(record := {})
            for keys, value in zip(paths, [*constants.values(), *row], strict=True):
                parent: dict[str, Any] = record
                for key in keys[:-1]:
                    parent = parent.setdefault(key, {})
                parent[keys[-1]] = value
        return nested_records

    def build_instances(self, records: list[Any]) -> list[Any]:
        """Return each row without names: a list of values, or the text itself."""
        return records if self.is_text else self.build_rows(records)


def _get_wire_kind(item: Input) -> Kind:
    kinds: dict[type, Kind] = {int: "integer", float: "continuous", bool: "boolean"}
    level_kinds = {kinds.get(type(level), item.kind) for level in item.levels}
    return level_kinds.pop() if len(level_kinds) == 1 else item.kind


def _cast_value(value: Any, column: Column) -> Any:
    if value is None:
        return None
    if column.kind == "categorical":
        return value if isinstance(value, str) else json.dumps(value)
    try:
        number = float(value)
    except ValueError:
        return value  # the server reports the invalid value
    if column.kind == "continuous":
        return number
    if not number.is_integer():
        raise InputError(
            f"The server takes whole numbers for {shorten_repr(column.name)} and may truncate {number:g} silently. "
            "Make that input an integer in the example rows or the schema."
        )
    return bool(number) if column.kind == "boolean" and number in (0, 1) else int(number)
