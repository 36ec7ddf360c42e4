"""Formatting of numbers and tables for the terminal, the report and notebooks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from html import escape

# A notebook shows this many rows of a table.
_NOTEBOOK_ROWS = 30
# Keeps floating-point error from flooring an exact value, such as 0.29, one digit too low (empirical).
_FLOOR_SLACK = 1e-7
# An estimate is displayed as 0 if its bounds contain 0 and are narrower than this (empirical).
_ZERO_DISPLAY_WIDTH = 1e-9
_TIME_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))


@dataclass(frozen=True)
class Table:
    """Cells are plain text. The first column holds row labels, and the others hold numbers."""

    headings: tuple[str, ...]
    cells: Sequence[tuple[str, ...]]


def format_percent(fraction: float) -> str:
    """Round down, so that a `fraction` below a threshold is never displayed as reaching it."""
    digits = 2 if fraction > 0.99 else 1
    return f"{math.floor(fraction * 10 ** (digits + 2) + _FLOOR_SLACK) / 10**digits:g}%"


def format_duration(seconds: float) -> str:
    unit, unit_seconds = next((pair for pair in _TIME_UNITS if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds / unit_seconds:,.0f} {unit}" if seconds >= 1 else "< 1 s"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_name_list(names: Sequence[str], max_count: int = 12) -> str:
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")


def round_significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def format_with_bounds(value: float, *bounds: float) -> tuple[str, ...]:
    """Format `value` to six significant digits, then its `bounds` (if any), rounded outward so that they still hold."""
    numbers = [value]
    if bounds:
        contexts = (Context(prec=6, rounding=rounding) for rounding in (ROUND_FLOOR, ROUND_CEILING))
        numbers += [
            float(context.create_decimal_from_float(bound)) for context, bound in zip(contexts, bounds, strict=True)
        ]
        if bounds[0] <= 0 <= bounds[1] and bounds[1] - bounds[0] < _ZERO_DISPLAY_WIDTH:
            numbers[0] = 0.0
    return tuple(f"{number + 0.0:.6g}" for number in numbers)


def render_notebook_html(headline: str, table: Table | None = None, *paragraphs: str) -> str:
    html = f"<p><strong>{escape(headline)}</strong></p>"
    if table is not None and table.cells:
        rows = [("th", table.headings), *(("td", row) for row in table.cells[:_NOTEBOOK_ROWS])]
        lines = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in rows)
        html += f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
        if (hidden_row_count := len(table.cells) - _NOTEBOOK_ROWS) > 0:
            paragraphs = (f"{hidden_row_count:,} more rows are not shown.", *paragraphs)
    html += "".join(f"<p>{escape(text)}</p>" for text in paragraphs)
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
