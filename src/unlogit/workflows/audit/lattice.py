"""Coarsened inputs as integer step counts. A model that is linear in the raw inputs is also linear in these."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unlogit.defences.coarse_rows import compute_last_step_indices, compute_step_sizes
from unlogit.defences.outputs import Predict
from unlogit.inputs import containers, domain
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Missing
from unlogit.models.model import Model
from unlogit.models.terms import Terms


@dataclass(frozen=True, eq=False)
class Lattice:
    raw_schema: Schema

    @cached_property
    def schema(self) -> Schema:
        """`raw_schema` with each numeric input replaced by its step count."""
        raw_schema, examples = self.raw_schema, None
        inputs = [
            item if item.levels else Input(item.name, "integer", 0, max_step, missing=item.missing)
            for item, max_step in zip(raw_schema.inputs, compute_last_step_indices(raw_schema).tolist(), strict=True)
        ]
        if isinstance(raw_schema.examples, np.ndarray):
            step_counts = np.round((raw_schema.examples - raw_schema.low) / compute_step_sizes(raw_schema))
            examples = np.minimum(step_counts, compute_last_step_indices(raw_schema))
        return Schema(inputs, container="frame" if raw_schema.categorical.any() else "array", examples=examples)

    def wrap_predict(self, predict: Predict) -> Predict:
        """Return a function that converts rows of step counts to raw units and calls `predict`."""
        raw_schema, sizes = self.raw_schema, compute_step_sizes(self.raw_schema)
        return lambda rows: predict(
            containers.convert_from_codes(
                raw_schema,
                domain.snap_rows(raw_schema, raw_schema.low + sizes * containers.convert_to_codes(self.schema, rows)),
            )
        )

    def convert_to_raw_units(self, model: Model, terms: Terms) -> Model:
        """Rewrite a plain model of step counts in the plain terms of `raw_schema`, reusing `terms` if it is equal."""
        raw_schema, weights = self.raw_schema, model.weights.copy()
        plain_terms = Terms.from_schema(raw_schema)
        numeric_term_indices = np.flatnonzero(plain_terms.raw_input_indices >= 0)
        input_indices = plain_terms.raw_input_indices[numeric_term_indices]
        weights[:, 1 + numeric_term_indices] /= compute_step_sizes(raw_schema)[input_indices]
        offsets = np.zeros((len(weights), len(raw_schema)))
        offsets[:, input_indices] = weights[:, 1 + numeric_term_indices] * raw_schema.low[input_indices]
        weights[:, 0] -= offsets.sum(axis=1)
        for column_index, (factor,) in enumerate(plain_terms, 1):
            if isinstance(factor, Missing):  # a missing input has no step count, so cancel its offset
                weights[:, column_index] += offsets[:, factor.input_index]
        return replace(model, terms=terms if plain_terms.items == terms.items else plain_terms, weights=weights)
