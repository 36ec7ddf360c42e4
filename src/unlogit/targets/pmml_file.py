"""A PMML file as a target. The document is mapped to a model, of which the methods see only the answers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, override

import numpy as np

from unlogit.importers.pmml import PmmlDocument
from unlogit.importers.pmml.data_fields import match_input_indices
from unlogit.importers.pmml.elements import parse_number
from unlogit.importers.pmml.mapping import MappedModel
from unlogit.inputs.batch import Batch
from unlogit.inputs.containers import convert_to_codes
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.targets import columns
from unlogit.targets.function import FunctionTarget
from unlogit.targets.interface import Replies, Target
from unlogit.utils.errors import TargetError


class PmmlTarget(Target):
    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._document = PmmlDocument(path)
        self._mapped: MappedModel | None = None

    @override
    def get_schema(self) -> Schema | None:
        return self._document.build_schema()

    @override
    def restrict_schema(self, schema: Schema) -> Schema:
        """Keep to integers, or to the listed values, where the DataDictionary allows a number no others."""
        fields = self._document.inputs
        integer_columns = []
        for name, index in match_input_indices(list(fields), schema).items():
            field, item = fields[name], schema.inputs[index]
            if item.kind not in ("continuous", "integer"):
                continue
            if field.data_type == "integer":
                integer_columns.append(columns.Column(item.name, "integer"))
            if (
                field.treatment.get("invalidValueTreatment", "returnInvalid") == "returnInvalid"
                and not field.valid_range
            ):
                schema = _restrict_to_values(schema, index, list(map(parse_number, field.list_values())))
        if integer_columns and schema.container != "text":
            by_name = {column.name: column for column in integer_columns}
            schema = columns.restrict_to_columns(schema, [by_name.get(n, columns.Column(n)) for n in schema.names])
        self._map_model(schema)
        return schema

    @override
    def query_batch(self, schema: Schema, batch: Batch) -> Iterator[Replies]:
        mapped = self._map_model(schema)
        if (is_unanswered := mapped.find_unanswered_rows(batch.to_codes())).any():
            row = batch.take_rows(np.flatnonzero(is_unanswered)[:1]).to_records(schema)[0]
            raise TargetError(f"{self.name} computes no answer for a row. Keep to its valid values.", row)
        return FunctionTarget(partial(_score_rows, mapped), rate_limiter=self.rate_limiter).query_batch(schema, batch)

    @override
    def get_notes(self) -> list[str]:
        return [*self._document.notes, *(self._mapped.notes if self._mapped else ())]

    def _map_model(self, schema: Schema) -> MappedModel:
        if self._mapped is None or self._mapped.model.schema != schema:
            self._mapped = self._document.map_model(schema)
            model = self._mapped.model
            self.classes = model.layout.classes if model.family.output_kind == "probabilities" else ()
        return self._mapped


def _score_rows(mapped: MappedModel, rows: Any) -> Any:
    """A classifier answers with the probability of every class."""
    model = mapped.model
    scores = model.compute_scores(convert_to_codes(model.schema, rows))
    if model.layout.classes and model.family.output_kind == "probabilities":
        return model.compute_outputs(scores) * model.unit
    return model.format_answers(scores)


def _restrict_to_values(schema: Schema, input_index: int, values: list[float | None]) -> Schema:
    """Make a numeric input categorical, unless `values` fill its range or an example has another value."""
    item = schema.inputs[input_index]
    levels = sorted({value for value in values if value is not None and item.allows_code(value)})
    examples = schema.dense_examples.copy()
    column = examples[:, input_index]
    is_complete = item.kind == "integer" and len(levels) == item.high - item.low + 1
    if not levels or is_complete or not (np.isin(column, levels) | np.isnan(column)).all():
        return schema
    examples[:, input_index] = np.where(np.isnan(column), np.nan, np.searchsorted(levels, column))
    labels = tuple(map(int, levels)) if item.kind == "integer" else tuple(levels)
    inputs = list(schema.inputs)
    inputs[input_index] = Input(item.name, "categorical", levels=labels, missing=item.missing, unit=item.unit)
    return replace(schema, inputs=inputs, examples=examples if len(examples) else None)
