"""Rows on which two models answer differently, formatted whole and at full precision so that they can be replayed."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.results.answer_format import AnswerFormat, format_exact_value
from unlogit.results.comparison import Comparison
from unlogit.results.result import Result
from unlogit.results.row_differences import list_plain_answers
from unlogit.utils.display import Table

MAX_INPUT_COUNT, MAX_TEXT_LENGTH = 200, 5000
MODEL_LABELS = ("Model A", "Model B")


@dataclass(frozen=True)
class DisplayedRow:
    title: str
    # (whose answer, the answer)
    answers: list[tuple[str, str]]
    # (input name with its unit, value, whether the models differ in that input)
    values: list[tuple[str, str, bool]]
    # The row as JSON; None if `values` are not the whole row.
    json_text: str | None
    # Says what `values` omit, or is empty.
    omission: str = ""


def list_given_rows(comparison: Comparison, max_count: int) -> list[DisplayedRow]:
    """Return the given rows that differ most, titled with their row numbers and identifiers."""
    differences = comparison.row_differences
    row_indices = differences.row_indices[:max_count]
    titles = [f"Supplied row {index + 1:,}" for index in row_indices.tolist()]
    if differences.ids is not None:
        titles = [
            f"{title} ({differences.id_name} {row_id})"
            for title, row_id in zip(titles, differences.ids.array[row_indices], strict=True)
        ]
    answers = [list_plain_answers(parts, row_indices) for parts in differences.parts]
    records = differences.rows.take_rows(row_indices).to_records(comparison.schema)
    return _build_compared_rows(comparison, titles, records, answers)


def list_test_rows(comparison: Comparison, max_count: int) -> list[DisplayedRow]:
    """Return the counterexamples that are not given rows."""
    differences, rows = comparison.row_differences, comparison.rows
    given_hashes = differences.rows.take_rows(differences.row_indices[: len(rows)]).compute_hashes()
    indices = np.flatnonzero(~np.isin(rows.compute_hashes(), given_hashes))[:max_count]
    titles = [f"Generated test row {number}" for number in range(1, len(indices) + 1)]
    answers = [[side[index] for index in indices.tolist()] for side in (comparison.answers_a, comparison.answers_b)]
    return _build_compared_rows(comparison, titles, rows.take_rows(indices).to_records(comparison.schema), answers)


def list_misfit_rows(result: Result, max_count: int) -> list[DisplayedRow]:
    if (misfit := result.misfit) is None:
        return []
    schema, answer_format = result.model.schema, AnswerFormat.from_model(result.model)
    records = misfit.rows.take_rows(np.arange(min(len(misfit.rows), max_count))).to_records(schema)
    return [
        _build_row(
            f"Row {number}",
            [("The model", answer_format.format_answer(answer)), ("The copy", answer_format.format_answer(prediction))],
            record,
            schema,
        )
        for number, (record, answer, prediction) in enumerate(
            zip(records, misfit.answered, misfit.predicted, strict=False), 1
        )
    ]


def build_given_row_table(comparison: Comparison, max_count: int) -> Table:
    """List the given rows that differ most: row number, identifier and both answers."""
    differences = comparison.row_differences
    row_indices = differences.row_indices[:max_count]
    headings, columns = ["Row"], [[f"{index + 1:,}" for index in row_indices.tolist()]]
    if differences.ids is not None:
        headings.append(differences.id_name)
        columns.append([str(row_id) for row_id in differences.ids.array[row_indices]])
    answers = (list_plain_answers(parts, row_indices) for parts in differences.parts)
    pairs = map(comparison.format_answer_pair, *answers, strict=True)
    return Table((*headings, *MODEL_LABELS), [(*cells, *pair) for *cells, pair in zip(*columns, pairs, strict=True)])


def _build_compared_rows(
    comparison: Comparison, titles: Sequence[str], records: Sequence[Any], answers: Sequence[Sequence[Any]]
) -> list[DisplayedRow]:
    sides = list(zip(MODEL_LABELS, comparison.answer_formats, answers, strict=True))
    return [
        _build_row(
            title,
            [(label, answer_format.format_answer(values[index])) for label, answer_format, values in sides],
            record,
            comparison.schema,
            frozenset(comparison.inputs),
        )
        for index, (title, record) in enumerate(zip(titles, records, strict=True))
    ]


def _build_row(
    title: str, answers: list[tuple[str, str]], record: Any, schema: Schema, marked_names: Collection[str] = ()
) -> DisplayedRow:
    if isinstance(record, str):
        values, omitted_count, noun = (
            [("text", record[:MAX_TEXT_LENGTH], False)],
            len(record) - MAX_TEXT_LENGTH,
            "characters",
        )
    else:
        inputs, omitted_count, noun = schema.inputs, len(schema) - MAX_INPUT_COUNT, "inputs"
        if omitted_count > 0:
            inputs = sorted(inputs, key=lambda item: (item.name not in marked_names, not record[item.name]))
        values = [
            (format_input_name(item.name, item.unit), format_exact_value(record[item.name]), item.name in marked_names)
            for item in inputs[:MAX_INPUT_COUNT]
        ]
    if omitted_count > 0:
        return DisplayedRow(title, answers, values, None, f"{omitted_count:,} more {noun} are not shown.")
    return DisplayedRow(title, answers, values, json.dumps(record, ensure_ascii=False, default=str))


def format_input_name(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name
