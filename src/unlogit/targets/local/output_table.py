"""Conversion of a target's output table, with one row for each input row, to replies."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlogit.answers import field_names
from unlogit.inputs.spelling import normalise_name_spelling
from unlogit.targets.interface import Replies
from unlogit.utils.arrays import Ints, Mask
from unlogit.utils.errors import TargetError

# An answer that overwrites an input can equal it on fewer rows by chance. Empirical.
ECHO_CHECK_ROW_COUNT = 16


def drop_echoed_inputs(outputs: Any, input_names: Collection[str], answer_path: str | None) -> Any:
    """Drop the columns that repeat an input, by name, so that every batch keeps the same columns.

    A column such as `score` may have been overwritten with the answer. It is kept for the reply parser to judge.
    """
    input_keys, names = set(map(normalise_name_spelling, input_names)), outputs.column_names
    last_indices = {name: index for index, name in enumerate(names)}
    kept_indices = [
        index
        for name, index in last_indices.items()
        if normalise_name_spelling(name) not in input_keys
        or name == answer_path
        or names.count(name) > 1
        or field_names.rank_field([name]) == field_names.Rank.ANSWER
    ]
    has_answer = not all(field_names.is_irrelevant(names[index]) for index in kept_indices)
    return outputs.select(sorted(kept_indices if has_answer else last_indices.values()))


def require_answer_column(outputs: Any, inputs: Any, target_name: str) -> None:
    """Reject `outputs` that only repeat several inputs, of which the reply parser would take one as the answer."""
    output_rows, input_rows = outputs[:ECHO_CHECK_ROW_COUNT], inputs[:ECHO_CHECK_ROW_COUNT]
    is_conclusive = outputs.num_columns > 1 and len(output_rows) == ECHO_CHECK_ROW_COUNT
    if is_conclusive and all(
        name in inputs.column_names and output_rows[name].to_pylist() == input_rows[name].to_pylist()
        for name in outputs.column_names
    ):
        raise TargetError(f"{target_name} returns its inputs and nothing else. Add a column with the answer.")


def list_answer_columns(outputs: Any, answer_path: str | None) -> list[str]:
    """Return the columns that are the likeliest to hold the answer."""
    if answer_path in outputs.column_names:
        return [str(answer_path)]
    ranks = {
        field.name: (field_names.rank_field([field.name]), is_numeric(field) or field_names.is_number_name(field.name))
        for field in outputs.schema
    }
    max_rank = max(ranks.values())
    return [name for name, rank in ranks.items() if rank == max_rank]


def build_replies(
    outputs: Any, row_indices: Ints, answer_path: str | None, has_names: bool, missing_reason: str
) -> list[Replies]:
    """Row i of `outputs` answers `row_indices[i]`. A row without an answer is rejected with `missing_reason`."""
    is_missing = np.all([_find_missing(outputs[name]) for name in list_answer_columns(outputs, answer_path)], axis=0)
    answered = outputs.filter(pa.array(~is_missing))
    if has_names and (answer_path is not None or answered.num_columns > 1):
        values = answered.to_pylist()
    elif answer_path is None and all(is_numeric(column) and not column.null_count for column in answered.columns):
        values = np.column_stack([column.to_numpy() for column in answered.columns])
        values = values[:, 0] if answered.num_columns == 1 else values
    else:
        columns = [column.to_pylist() for column in answered.columns]
        values = columns[0] if len(columns) == 1 else [list(row) for row in zip(*columns, strict=True)]
    replies = [Replies(row_indices[~is_missing], values)] if len(answered) else []
    return replies + reject_rows(row_indices[is_missing], missing_reason)


def reject_rows(row_indices: Ints, reason: str) -> list[Replies]:
    return [Replies(row_indices, [reason] * len(row_indices), refused=True)] if len(row_indices) else []


def is_numeric(column: Any) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type)


def _find_missing(column: Any) -> Mask:
    is_present = pc.is_finite(column).fill_null(False) if is_numeric(column) else column.is_valid()
    return ~np.asarray(is_present, dtype=bool)
