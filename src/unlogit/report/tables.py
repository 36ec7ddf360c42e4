"""The page's table type, and its tables of defences, clients and queries."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unlogit.results import audit_advice
from unlogit.results.audit import NOT_ESTABLISHED, Audit, DefenceRow
from unlogit.results.defence_glossary import describe_defence
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result
from unlogit.utils.display import Table

_MAX_CLIENT_COUNT = 50
# The terminal's headings and cells, with the page's words for them.
_PLAIN_TEXTS = {
    "Queries to 99%": "Queries for a 99% copy",
    "Queries to 99.9%": "Queries for a 99.9% copy",
    "Time to 99%": "Attacker’s time",
    "Price to 99%": "Attacker’s cost",
    "Answer error": "Average change in the answer",
    "Probability error": "Average change in probability",
    "Changed decisions": "Decisions changed",
    "Agreement": "Agreement of its copy",
    "Row of the log": "That request’s row in the log",
    "Time": "That request’s time",
    NOT_ESTABLISHED: "not measured",
}
_PHASE_PURPOSES = {
    "identify": "Finding out how the model answers",
    "solve": "Working out the coefficients",
    "discover": "Searching for ranges, curves and rules",
    "refine": "Working out the coefficients",
    "check": "Testing the copy",
}


@dataclass(frozen=True)
class Bar:
    """The ends of a bar, and of the line for its bounds, in percent of the cell's width."""

    start: float
    end: float
    bounds: tuple[float, float] | None = None
    is_negative: bool = False


@dataclass(frozen=True)
class PageRow:
    cells: tuple[str, ...]
    # A short status beside the first cell, and sentences below it.
    tag: str = ""
    note: str = ""
    bar: Bar | None = None
    is_emphasised: bool = False


@dataclass(frozen=True)
class PageTable:
    headings: tuple[str, ...]
    rows: Sequence[PageRow]
    # Says what the table omits and where to find it, or is empty.
    omission: str = ""
    # The heading of the column of bars; empty if there is none.
    bar_heading: str = ""

    @classmethod
    def from_table(cls, table: Table, omission: str = "") -> PageTable:
        return cls(table.headings, [PageRow(cells) for cells in table.cells], omission)


def describe_omission(omitted_count: int, noun: str, file_name: str) -> str:
    return f"Not shown: {omitted_count:,} more {noun}. They are in {file_name}." if omitted_count > 0 else ""


def build_defence_table(audit: Audit) -> PageTable:
    table, recommended = _reword_table(audit.build_table()), audit_advice.choose_defence(audit.defences)
    max_count = max(row.queries_99 or 1 for row in audit.defences)
    rows = []
    for row, cells in zip(audit.defences, table.cells, strict=True):
        definition = describe_defence(row, audit.result.model).definition
        note = f"{definition} The attacker: {row.method}".strip()
        bar = None if row.queries_99 is None else Bar(0, math.ceil(100 * row.queries_99 / max_count))
        rows.append(PageRow(cells, _describe_status(audit, row, row is recommended), note, bar, row is recommended))
    return PageTable(table.headings, rows)


def _describe_status(audit: Audit, row: DefenceRow, is_recommended: bool) -> str:
    if row not in audit_advice.list_candidates(audit.defences):
        return ""
    if row.queries_99 is None:
        return "not measured, so do not rely on it"
    statuses = ["recommended"] * is_recommended
    if row not in audit_advice.list_effective_defences(audit.defences):
        statuses.append("little or no gain")
    elif not audit_advice.has_acceptable_loss(row):
        statuses.append(f"changes over {audit_advice.MAX_CHANGED_FRACTION:.0%} of decisions")
    if audit.gate is not None and audit_advice.predict_gate_failure(row, audit.gate):
        statuses.append("would not pass the gate")
    return "; ".join(statuses)


def build_client_table(exposure: Exposure) -> PageTable:
    pooled = replace(exposure.pooled, client="All clients together")
    table = _reword_table(replace(exposure, clients=exposure.clients[:_MAX_CLIENT_COUNT], pooled=pooled).build_table())
    rows = [PageRow(cells, is_emphasised=index == len(table.cells)) for index, cells in enumerate(table.cells, 1)]
    omission = describe_omission(len(exposure.clients) - _MAX_CLIENT_COUNT, "clients, all less exposed", "clients.json")
    return PageTable(table.headings, rows, omission)


def build_query_table(result: Result) -> PageTable:
    counts = Counter[str]()
    for phase, count in result.queries_by_phase.items():
        counts[_PHASE_PURPOSES.get(phase, phase)] += count
    cells = [(purpose, f"{count:,}") for purpose, count in counts.items()]
    return PageTable.from_table(Table(("Purpose", "Queries"), cells))


def _reword_table(table: Table) -> Table:
    """The first column may hold the user's names, so it is left as it is."""
    headings, *cells = (
        (row[0], *(_PLAIN_TEXTS.get(text, text) for text in row[1:])) for row in (table.headings, *table.cells)
    )
    return Table(headings, cells)
