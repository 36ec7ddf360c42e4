"""Terminal output: results to stdout, all else to stderr. User-supplied text is never interpreted as markup."""

import json
import re
import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unlogit.utils import display

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMERIC_CELL = re.compile(r"[-+±<>]?\s?(\d|inf)|–|not established|$")
_UNWRAPPED_WIDTH = 10_000


def print_diagnostic(message: str) -> None:
    print(sanitise_text(message, sys.stderr), file=sys.stderr)


def print_paragraphs(*paragraphs: str) -> None:
    for paragraph in paragraphs:
        print(sanitise_text(paragraph, sys.stdout))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def print_table(source_table: display.Table) -> None:
    """Print a table with its numeric columns right-aligned."""
    cells = [[sanitise_text(cell, sys.stdout) for cell in row] for row in source_table.cells]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column_index, heading in enumerate(source_table.headings):
        is_numeric = column_index > 0 and all(_NUMERIC_CELL.match(row[column_index]) for row in cells)
        table.add_column(
            Text(sanitise_text(heading, sys.stdout)), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH)
    console.print("", table, "")


def sanitise_text(text: str, stream: Any) -> str:
    """Replace control characters, and characters that `stream` cannot encode, with "?"."""
    encoding = stream.encoding or "utf-8"
    return _CONTROL_CHARACTER.sub("?", text).encode(encoding, "replace").decode(encoding)
