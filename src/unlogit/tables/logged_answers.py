"""Converting the answer columns of a log to the `answers` argument of `fit`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlogit.tables import type_inference
from unlogit.tables.json_cells import decode_json_cells, is_json_column, parse_container
from unlogit.tables.sheet import Column, Sheet, is_text, to_numpy_mask
from unlogit.utils.arrays import Mask
from unlogit.utils.errors import InputError, shorten_repr

# The number of rows sampled to classify a column.
_SAMPLE_ROW_COUNT = 1_000
# Two float32 probabilities sum to 1 within this.
_SUM_TOLERANCE = 1e-6
# The keys under which servers report a failed request.
_ERROR_KEYS = ("error", "errors", "error_code", "detail")


def drop_unanswered_rows(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """Drop the rows in which all the columns `names` are missing, as after a failed request."""
    return sheet.drop_rows(~find_answered_rows(sheet, names), "have no answer")


def find_answered_rows(sheet: Sheet, names: Sequence[str]) -> Mask:
    has_answer = np.any([_mask_present_cells(sheet.columns[name]) for name in names], axis=0)
    if not has_answer.any():
        raise InputError(f"{sheet.source} has no answers in {shorten_repr(list(names))}. Name another column.")
    return np.asarray(has_answer)


def drop_error_replies(sheet: Sheet, name: str) -> Sheet:
    """Drop the rows whose JSON reply is an error message, unless all are."""
    if not is_json_column(column := sheet.columns[name]):
        return sheet
    is_error = np.array([_is_error_reply(parse_container(text)) for text in column.to_pylist()])
    return sheet if is_error.all() else sheet.drop_rows(is_error, "have an error in place of an answer")


def read_answers(sheet: Sheet, names: Sequence[str]) -> Any:
    answer_columns = [_read_answer_column(sheet, name) for name in names]
    if len(answer_columns) == 1:
        return answer_columns[0]
    if all(isinstance(column, np.ndarray) for column in answer_columns):
        return np.column_stack(answer_columns)
    values = [column.tolist() if isinstance(column, np.ndarray) else column for column in answer_columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)]


def is_complement(column: Column, answers: Any) -> bool:
    """Return whether `column` is the other class's probability: `column + answers` is always 1 or always 100."""
    if not (pa.types.is_floating(column.type) and isinstance(answers, np.ndarray) and answers.ndim == 1):
        return False
    totals = column[:_SAMPLE_ROW_COUNT].to_numpy(zero_copy_only=False) + answers[:_SAMPLE_ROW_COUNT]
    is_unit_total = math.isclose(totals[0], 1, rel_tol=_SUM_TOLERANCE) or math.isclose(
        totals[0], 100, rel_tol=_SUM_TOLERANCE
    )
    return (
        is_unit_total and len(set(answers[:_SAMPLE_ROW_COUNT])) > 2 and np.allclose(totals, totals[0], _SUM_TOLERANCE)
    )


def _is_error_reply(reply: Any) -> bool:
    """Return whether `reply` is not JSON, or reports an error. A class named "error" has a float."""
    if not isinstance(reply, dict):
        return reply is None
    return any(reply.get(key) and not isinstance(reply[key], float) for key in _ERROR_KEYS)


def _mask_present_cells(column: Column) -> Any:
    is_missing = to_numpy_mask(column.is_null(nan_is_null=True))
    if is_text(column) and pc.any(pc.match_substring_regex(column[:_SAMPLE_ROW_COUNT], "^[-0-9.,]*[0-9]")).as_py():
        is_missing = to_numpy_mask(type_inference.replace_placeholders_with_null(column).is_null())
    return ~is_missing


def _read_answer_column(sheet: Sheet, name: str) -> Any:
    if is_json_column(sheet.columns[name]):
        return decode_json_cells(sheet, name)
    column = type_inference.infer_column_type(sheet, name).column
    if column.null_count:
        problem = ", though the row has other answers. Fill it in or remove the row."
        raise sheet.build_cell_error(name, int(np.argmax(to_numpy_mask(column.is_null()))), problem)
    if is_text(column) or pa.types.is_boolean(column.type):
        return column.to_pylist()
    if type_inference.has_percent(sheet.columns[name]):
        return [f"{number_text}%" for number_text in type_inference.normalise_number_column(sheet, name).to_pylist()]
    return np.array(column.to_numpy(zero_copy_only=False))
