"""Expressing a stored model, and its recorded rows, in the inputs of a comparison."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from unlogit.inputs.batch import Batch, DenseBatch
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Level, Term, UnaryFactor
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.utils.errors import InputError, shorten_repr


class _AbsentLevelError(Exception):
    """A term has a level that the comparison's schema lacks, so it is zero on every row."""


def rebind_model(model: Model, schema: Schema, side_name: str) -> Model:
    """Return `model` as a function of rows of `schema`. Inputs match by name, or by position if either is unnamed."""
    model_schema = model.schema
    if "text" in (model_schema.container, schema.container):
        if model_schema.container != schema.container:
            raise InputError(
                f"{side_name} and inputs differ in kind: one has texts, the other rows. Give matching inputs."
            )
        return model
    if model_schema.inputs == schema.inputs:
        return replace(model, terms=Terms(schema, model.terms.items))
    matches_by_position = (
        len(model_schema) == len(schema)
        and "array" in (model_schema.container, schema.container)
        and not set(model_schema.names) <= set(schema.names)
    )

    def rebind_factor(factor: UnaryFactor) -> UnaryFactor:
        item = model_schema.inputs[factor.input_index]
        index = factor.input_index if matches_by_position else schema.input_indices.get(item.name)
        if index is None or (item.kind == "categorical") != (schema.inputs[index].kind == "categorical"):
            raise InputError(
                f"{side_name} uses the {item.kind} input {item.name!r}, but inputs has no such input. "
                "Add it to the example rows or the schema."
            )
        if not isinstance(factor, Level) or item.kind != "categorical":
            return replace(factor, input_index=index)
        levels = schema.inputs[index].levels
        if unknown_levels := [level for level in levels if level not in item.levels]:
            raise InputError(
                f"{side_name} has no levels {shorten_repr(unknown_levels)} for the input {item.name!r}. "
                "Remove the rows with those levels from inputs."
            )
        if item.levels[int(factor.code)] not in levels:
            raise _AbsentLevelError
        return Level(index, levels.index(item.levels[int(factor.code)]))

    terms_by_column: dict[int, Term] = {}
    for column_index, term in enumerate(model.terms, 1):
        with suppress(_AbsentLevelError):
            terms_by_column[column_index] = tuple(factor.map_inputs(rebind_factor) for factor in term)
    terms = Terms(schema, list(terms_by_column.values()))
    return replace(model, terms=terms, weights=model.weights[:, [0, *terms_by_column]])


def rebind_rows(rows: Batch, source: Schema, schema: Schema) -> Batch | None:
    """Return `rows` of `source` as rows of `schema`, or None if the inputs differ. An unknown level becomes −1."""
    if schema.container == "text" or [(item.name, item.levels) for item in source.inputs] == [
        (item.name, item.levels) for item in schema.inputs
    ]:
        return rows
    if set(source.names) != set(schema.names):
        return None
    codes = rows.to_codes()[:, [source.input_indices[name] for name in schema.names]]
    for index in np.flatnonzero(schema.categorical).tolist():
        item = schema.inputs[index]
        level_codes = [item.levels.index(level) if level in item.levels else -1 for level in source[item.name].levels]
        if not level_codes:
            return None
        codes[:, index] = np.array([*level_codes, np.nan])[np.nan_to_num(codes[:, index], nan=-1).astype(int)]
    return DenseBatch(codes)
