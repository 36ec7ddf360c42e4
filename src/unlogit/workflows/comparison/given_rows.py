"""The rows that the user gave, which both sides score first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unlogit.answers.identity import compute_digest
from unlogit.inputs.batch import Batch, DeltaBatch, DenseBatch, TextBatch
from unlogit.inputs.frames import is_sparse
from unlogit.inputs.schema import Schema
from unlogit.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class GivenRows:
    rows: Batch
    # A Series of identifiers, and the index of the DataFrame that held the rows.
    ids: Any = None
    frame_index: Any = None

    @classmethod
    def from_schema(cls, schema: Schema, ids: Any = None, frame_index: Any = None) -> GivenRows:
        """Take the schema's examples. `ids` is a sequence with one identifier for each."""
        rows = convert_examples(schema)
        if ids is None:
            return cls(rows, None, frame_index)
        import pandas as pd

        if len(ids) != len(rows):
            raise InputError(f"There are {len(rows):,} rows and {len(ids):,} ids. Give one identifier for each row.")
        return cls(rows, pd.Series(ids), frame_index)

    def compute_digest(self) -> str:
        return compute_digest(self.rows.compute_hashes().tobytes())


def convert_examples(schema: Schema) -> Batch:
    if schema.container == "text":
        return TextBatch(schema, schema.examples or ())
    if is_sparse(schema.examples):
        return DeltaBatch(np.zeros(len(schema)), schema.examples)
    return DenseBatch(schema.dense_examples)
