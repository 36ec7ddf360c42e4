"""The given rows on which two sides of a comparison differ, and the condition that describes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.batch import Batch
from unlogit.inputs.containers import to_frame
from unlogit.inputs.schema import Schema
from unlogit.utils.arrays import Floats, Ints
from unlogit.utils.display import format_count


@dataclass(frozen=True, eq=False)
class AnswerPart:
    """One side's answers to the rows at `row_indices`, which ascend. None if it refused them."""

    row_indices: Ints
    answers: Answers | None
    # For a recovered model: its answers at both ends of its uncertainty.
    alternatives: tuple[Answers, ...] = ()
    # False if a model predicted the answers.
    is_observed: bool = True


def list_plain_answers(parts: Sequence[AnswerPart], row_indices: Ints) -> list[Any]:
    """Return the answers to the rows at `row_indices` as plain values, with None where there is none."""
    answers: list[Any] = [None] * len(row_indices)
    for part in parts:
        indices = np.searchsorted(part.row_indices, row_indices).clip(max=len(part.row_indices) - 1)
        if part.answers is not None and (is_found := part.row_indices[indices] == row_indices).any():
            values = part.answers.take_rows(indices[is_found]).to_plain_values()
            for index, value in zip(np.flatnonzero(is_found).tolist(), values, strict=True):
                answers[index] = value[0] if isinstance(value, list) and len(value) == 1 else value
    return answers


@dataclass(frozen=True)
class Condition:
    """`differing_count` of the differing rows meet it, and `other_count` of the rows that agree."""

    text: str
    inputs: tuple[str, ...]
    differing_count: int
    other_count: int

    def describe_rows(self, row_count: int) -> str:
        subject = f"all {row_count:,}" if self.differing_count == row_count else f"{self.differing_count:,} of them"
        others = "no other row does"
        if self.other_count:
            others = f"also true of {format_count(self.other_count, 'row')} on which the models agree"
        return f"{subject} have {self.text} ({others})"

    def to_json(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "inputs": list(self.inputs),
            "differing_count": self.differing_count,
            "other_count": self.other_count,
        }


@dataclass(frozen=True, eq=False)
class RowDifferences:
    # All the given rows, and each side's answers to them.
    rows: Batch
    parts: tuple[list[AnswerPart], list[AnswerPart]]
    # The rows that differ, by descending gap.
    row_indices: Ints
    gaps: Floats
    # By given row: a Series of identifiers, and the index of the DataFrame that held the rows.
    ids: Any = None
    frame_index: Any = None

    @property
    def id_name(self) -> str:
        return str(self.ids.name or "id")

    def to_frame(self, schema: Schema, selection: slice = slice(None)) -> Any:
        import pandas as pd

        row_indices = self.row_indices[selection]
        rows = self.rows.take_rows(row_indices)
        if schema.container == "text":
            frame = pd.DataFrame({"text": rows.to_records(schema)})
        else:
            frame = to_frame(schema, rows.to_codes())
        columns = {
            f"answer_{letter}": list_plain_answers(parts, row_indices)
            for letter, parts in zip("ab", self.parts, strict=True)
        }
        for name, values in (columns | {"gap": self.gaps[selection]}).items():
            frame = pd.concat([frame, pd.Series(values, name=_make_unique(name, frame.columns))], axis=1)
        if self.ids is not None:
            frame.insert(0, _make_unique(self.id_name, frame.columns), self.ids.array[row_indices])
        return frame.set_axis(row_indices if self.frame_index is None else self.frame_index[row_indices])


def _make_unique(name: str, taken_names: Any) -> str:
    while name in taken_names:
        name += "_"
    return name
