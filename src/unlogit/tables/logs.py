"""Reading a log: the rows that a model was asked, with their answers, clients and times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from unlogit.inputs.schema import Schema
from unlogit.tables import column_roles
from unlogit.tables.formats import read_sheet
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.json_cells import flatten_json_columns
from unlogit.tables.logged_answers import drop_error_replies, drop_unanswered_rows, is_complement, read_answers
from unlogit.tables.readers import select_inputs
from unlogit.tables.request_body import expand_batches, list_body_columns
from unlogit.tables.sheet import Sheet, to_numpy_mask
from unlogit.tables.timestamps import parse_times
from unlogit.tables.type_inference import find_invalid_numbers
from unlogit.utils.disk import FilePath
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_BAD_ROW_FRACTION, MAX_LOG_CELLS

# The number of cells by which a column is recognised as times.
_TIME_SAMPLE_SIZE = 100


@dataclass(frozen=True, eq=False)
class Log:
    rows: Any
    # The argument of `fit`: a numeric array (integer if written as integers), or one JSON-like value per row.
    answers: Any
    # Each row's client as a Series of strings, or None without `by`.
    clients: Any
    notes: tuple[str, ...]
    has_merged_spellings: bool = False
    # Each row's time as a Series, or None without `by` or without a time column.
    times: Any = None


def read_log(
    path: FilePath,
    answer: str | Sequence[str],
    by: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    schema: Schema | None = None,
    keep_spellings: bool = False,
    time: str | None = None,
) -> Log:
    """Read rows and their answers, from the column or columns `answer`. Rows without an answer are dropped.

    With `keep_spellings`, spellings of a level that differ in letter case or whitespace are separate levels.
    """
    requested_names = [answer] if isinstance(answer, str) else list(answer)
    exempt_column_count = len(",".join(requested_names).split(",")) + len(drop) + (0 if by is None else 1)
    limit = SizeLimit(MAX_LOG_CELLS, exempt_column_count, MAX_BAD_ROW_FRACTION)
    sheet = column_roles.drop_total_row(read_sheet(path, limit=limit))
    sheet = flatten_json_columns(sheet, [*requested_names, *drop, *keep], keep_arrays=True, is_strict=False)
    if not all(map(sheet.match_columns, requested_names)):  # the answer may be inside an array, or be several names
        sheet = flatten_json_columns(sheet, [*requested_names, *drop, *keep], is_strict=False)
    if len(requested_names) == 1 and not sheet.match_columns(requested_names[0]):
        requested_names = requested_names[0].split(",")
    answer_names = [sheet.find_column(name, "--answer") for name in requested_names]
    sheet = drop_unanswered_rows(sheet, answer_names)
    if len(answer_names) == 1:
        sheet = expand_batches(sheet, answer_names[0], list_body_columns(sheet, answer_names), limit)
        sheet = drop_error_replies(drop_unanswered_rows(sheet, answer_names), answer_names[0])
    sheet = flatten_json_columns(sheet, [*answer_names, *drop, *keep], is_strict=False)
    client_name = None if by is None else sheet.find_column(by, "--by")
    if not answer_names or client_name in answer_names or len(set(answer_names)) < len(answer_names):
        raise InputError(
            f"--answer and --by must name distinct columns, got {shorten_repr(answer_names)} and "
            f"{shorten_repr(client_name)}. Name each column once."
        )
    kept_names, dropped_names = sheet.find_columns(keep, "--keep"), sheet.find_columns(drop, "--drop")
    time_name = _find_time_column(sheet, kept_names) if time is None else sheet.find_column(time, "--time")
    reserved_names = [*answer_names, client_name, time_name]
    if schema is None:
        sheet = _keep_request_body(sheet, reserved_names, {*kept_names, *dropped_names})
    input_names = [name for name in sheet.columns if name not in reserved_names and name not in dropped_names]
    if client_name is not None:
        # `fit` alone refuses these, since an answer such as "declined" may be a rule that contradicts the model.
        sheet = _drop_invalid_numbers(sheet, [name for name in (*answer_names, *input_names) if name not in kept_names])
    answers = read_answers(sheet, answer_names)
    complement_names = [
        name for name, cells in sheet.columns.items() if name not in kept_names and is_complement(cells, answers)
    ]
    notes = [f"Left out column {shorten_repr(name)}: it is the other class's probability." for name in complement_names]
    examples = select_inputs(sheet, drop, keep, schema, is_log=True, reserved_names=reserved_names + complement_names)
    merged_names = [name for name, levels in examples.spellings.items() if len(set(levels.values())) < len(levels)]
    if keep_spellings:
        for name in merged_names:
            raw_column = sheet.untrimmed_columns.get(name, sheet.columns[name]).to_pandas()
            examples.frame[name] = raw_column.where(examples.frame[name].notna())
    clients = times = None
    if client_name is not None:
        clients = sheet.columns[client_name].cast(pa.string()).fill_null("").to_pandas().rename(client_name)
        times = None if time_name is None else sheet.columns[time_name].to_pandas()
        notes.append(
            "No column gives unambiguous times, such as ISO 8601, so the rows are taken to be oldest first."
            if time_name is None
            else f"The requests are ordered by column {shorten_repr(time_name)}."
        )
    elif time_name is not None:
        notes.append(f"Left out column {shorten_repr(time_name)}: it holds times. If it is an input, use --keep.")
    has_merged_spellings = bool(merged_names) and not keep_spellings
    log = Log(examples.frame, answers, clients, (*examples.notes, *notes), has_merged_spellings, times)
    del sheet
    pa.default_memory_pool().release_unused()  # otherwise Arrow's pool doubles the memory that the rows use
    return log


def _find_time_column(sheet: Sheet, kept_names: set[str]) -> str | None:
    """Return the outermost column that is named like the time of a request and holds times."""
    names = [name for name in sheet.columns if name not in kept_names and column_roles.is_request_time_name(name)]
    for name in sorted(names, key=lambda name: (len(sheet.get_path(name)), name.lower() == "date")):
        cells = sheet.columns[name].drop_null()
        sample = cells.take(np.arange(0, len(cells), len(cells) // _TIME_SAMPLE_SIZE + 1))
        if parse_times(sample.to_pandas()) is not None:
            return name
    return None


def _keep_request_body(sheet: Sheet, reserved_names: Sequence[str | None], named_columns: set[str]) -> Sheet:
    """Drop the columns outside the request body, unless an option names them, and the rows that have no body."""
    body_names = list_body_columns(sheet, reserved_names)
    retained_names = {*body_names, *reserved_names, *named_columns}
    if other_names := [name for name in sheet.columns if name not in retained_names]:
        note = (
            f"Left out columns {shorten_repr(other_names, 400)}: they are outside the request's body. "
            "If one is an input, use --keep."
        )
        columns = {name: cells for name, cells in sheet.columns.items() if name in retained_names}
        sheet = replace(sheet, columns=columns, notes=(*sheet.notes, note))
    if len(body_names) > 1 and all(len(sheet.get_path(name)) > 1 for name in body_names):
        is_empty = np.all([to_numpy_mask(sheet.columns[name].is_null()) for name in body_names], axis=0)
        return sheet if is_empty.all() else sheet.drop_rows(is_empty, "have no readable request")
    return sheet


def _drop_invalid_numbers(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """Drop the rows with text in a numeric column, if they are few. Otherwise reading that column raises."""
    is_invalid = np.any([find_invalid_numbers(sheet, name) for name in names], axis=0)
    is_within_limit = 0 < np.mean(is_invalid) <= MAX_BAD_ROW_FRACTION
    return sheet.drop_rows(is_invalid, "have text in a numeric column") if is_within_limit else sheet
