"""The tables and rows of a comparison's page."""

from collections.abc import Sequence
from typing import Any

from unlogit.models.number_format import format_exact_number
from unlogit.report.tables import PageRow, PageTable, describe_omission
from unlogit.results import row_display
from unlogit.results.comparison import Comparison, TermDifference, build_term_table
from unlogit.results.evidence import TestedRange
from unlogit.utils.display import Table, format_name_list

_MAX_TABLE_ROW_COUNT, _MAX_LISTED_ROW_COUNT, _MAX_WHOLE_ROW_COUNT, _MAX_LEVEL_COUNT = 400, 20, 3, 30
_KIND_DESCRIPTIONS = {
    "document": "A documented model",
    "model": "A formula supplied in Python",
    "result": "A copy from an earlier run",
    "table": "A table of rows with their answers",
    "live": "A model that was queried",
}


def build_differences(comparison: Comparison) -> dict[str, Any]:
    omission = describe_omission(comparison.differing_row_count - _MAX_LISTED_ROW_COUNT, "rows", "differences.csv")
    return {
        "terms": _build_term_table(comparison.terms),
        "coefficients": _build_term_table(comparison.coefficients),
        "has_side_effects": any(term.follows_from for term in comparison.terms),
        "has_arbitrary_scale": comparison.compares_decisions,
        "given_rows": PageTable.from_table(
            row_display.build_given_row_table(comparison, _MAX_LISTED_ROW_COUNT), omission
        ),
        "whole_rows": [
            *row_display.list_given_rows(comparison, _MAX_WHOLE_ROW_COUNT),
            *row_display.list_test_rows(comparison, _MAX_WHOLE_ROW_COUNT),
        ],
        "ranges": _build_range_table(comparison),
        "coverage": _build_coverage_table(comparison),
    }


def build_side_table(comparison: Comparison) -> PageTable:
    sides = zip(row_display.MODEL_LABELS, comparison.names, comparison.evidence.sides, strict=True)
    rows = [
        PageRow((f"{label}: {name}", side.sha256 or "no file"), note=_KIND_DESCRIPTIONS[side.kind])
        for label, name, side in sides
    ]
    return PageTable(("Model", "SHA-256 of its file"), rows)


def _build_term_table(terms: Sequence[TermDifference]) -> PageTable:
    table = build_term_table(terms[:_MAX_TABLE_ROW_COUNT])
    rows = [
        PageRow(cells, tag=f"may just follow from {term.follows_from}" if term.follows_from else "")
        for term, cells in zip(terms, table.cells, strict=False)
    ]
    return PageTable(table.headings, rows, describe_omission(len(terms) - len(rows), "terms", "comparison.json"))


def _build_range_table(comparison: Comparison) -> PageTable:
    ranges = comparison.evidence.ranges
    cells = [
        (row_display.format_input_name(item.name, comparison.schema[item.name].unit), _format_range(item))
        for item in ranges[:_MAX_TABLE_ROW_COUNT]
    ]
    omission = describe_omission(len(ranges) - len(cells), "inputs", "comparison.json")
    return PageTable.from_table(Table(("Input", "Values"), cells), omission)


def _build_coverage_table(comparison: Comparison) -> PageTable:
    coverage = comparison.evidence.coverage
    cells = [
        (item.term, *(f"{count:,}" for count in (item.given_count, item.test_count, item.differing_count)))
        for item in coverage[:_MAX_TABLE_ROW_COUNT]
    ]
    headings = ("Term", "Supplied rows", "Generated test rows", "Rows that differ")
    omission = describe_omission(len(coverage) - len(cells), "terms", "comparison.json")
    return PageTable.from_table(Table(headings, cells), omission)


def _format_range(item: TestedRange) -> str:
    values = [str(level) for level in item.levels]
    if item.low is not None and item.high is not None:
        values = [f"{format_exact_number(item.low)} to {format_exact_number(item.high)}"]
    return format_name_list([*values, *["missing"] * item.has_missing], _MAX_LEVEL_COUNT)
