"""Escaping against formula injection: a spreadsheet evaluates a cell that starts like a formula."""

import re

_ESCAPED_PREFIX = r"[=+\-@'\s]"


def escape_formula(text: str) -> str:
    return f"'{text}" if re.match(_ESCAPED_PREFIX, text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if re.match(f"'{_ESCAPED_PREFIX}", text) else text
