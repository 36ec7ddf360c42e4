"""Parsing a request body to a tree and serialising it: JSON, form fields, multipart, CSV or plain text."""

import csv
import email.parser
import email.policy
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from urllib3 import encode_multipart_formdata

from unlogit.answers.text import parse_number
from unlogit.targets.http.messages import CSV, FORM, JSON, MULTIPART, encode_csv_rows, format_value, is_too_deep
from unlogit.targets.http.templates.slots import PLACEHOLDER
from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_NESTING

# Prefix of a placeholder that was unquoted in JSON, and so keeps the type of its value.
UNQUOTED_PREFIX = "\ufdd0"
_STRING_OR_PLACEHOLDER = re.compile(rf'"(?:[^"\\]|\\.)*+"?|{PLACEHOLDER.pattern}', re.DOTALL)


@dataclass(frozen=True)
class Body:
    """`serialise_tree` converts the filled `tree` to bytes and their content type."""

    tree: Any
    serialise_tree: Callable[[Any], tuple[bytes, str]]
    is_csv: bool = False


def parse_body(text: str, content_type: str) -> Body:
    """Parse a body. Form fields become a tuple of one-key dicts, since order matters and names may repeat."""
    media_type = content_type.partition(";")[0].strip().lower()
    stripped_text = text.lstrip()
    if not stripped_text:
        return Body(None, lambda tree: (b"", ""))
    if media_type == MULTIPART:
        return Body(_parse_multipart(text, content_type), encode_multipart)
    if "json" in media_type or re.match(r"\[|\{(?!\{)|\{\{\s*records?\s*\}\}\s*$", stripped_text):
        return Body(_parse_json(text), lambda tree: (_encode_json(tree), content_type or JSON))
    if media_type == FORM or (not media_type and "=" in text):
        return Body(parse_fields(text.strip()), lambda tree: (encode_fields(tree).encode(), content_type or FORM))
    if "csv" in media_type or "tab-separated" in media_type or (not media_type and "{{text}}" not in text):
        return _parse_csv(text.strip(), content_type or CSV)
    return Body(text, lambda tree: (format_value(tree).encode(errors="replace"), content_type or "text/plain"))


def parse_fields(text: str) -> tuple[dict[str, Any], ...]:
    return tuple({name: _parse_field_value(value)} for name, value in parse_qsl(text, keep_blank_values=True))


def encode_fields(fields: Any) -> str:
    return urlencode(_list_field_pairs(fields), quote_via=quote, errors="replace")


def encode_multipart(fields: Any) -> tuple[bytes, str]:
    return encode_multipart_formdata(
        [(name, value.encode(errors="replace")) for name, value in _list_field_pairs(fields)]
    )


def _list_field_pairs(fields: Any) -> list[tuple[str, str]]:
    return [(name, format_value(value)) for field in fields for name, value in field.items()]


def _parse_field_value(value: str) -> Any:
    return _parse_json(value) if value.startswith('{"') else value


def _parse_json(text: str) -> Any:
    quoted_text = _STRING_OR_PLACEHOLDER.sub(
        lambda match: json.dumps(UNQUOTED_PREFIX + match[1]) if match[1] else match[0], text
    )
    try:
        tree = json.loads(quoted_text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request's body is not valid JSON ({error}). Correct it.") from None
    if is_too_deep(tree):
        raise InputError(f"The request's body has more than {MAX_NESTING} levels of nesting. Simplify it.")
    return tree


def _encode_json(tree: Any) -> bytes:
    return json.dumps(tree, separators=(",", ":")).encode()


def _parse_multipart(text: str, content_type: str) -> tuple[dict[str, Any], ...]:
    message = email.parser.BytesParser(policy=email.policy.compat32).parsebytes(
        f"Content-Type: {content_type}\r\n\r\n{text}".encode(errors="replace")
    )
    parts: Any = message.get_payload() if message.is_multipart() else []
    if not parts or any(part.get_filename() is not None or part.is_multipart() for part in parts):
        raise InputError("The request's multipart body is malformed or uploads a file. Give plain form fields.")
    names = (str(part.get_param("name", "", "content-disposition")) for part in parts)
    values = (part.get_payload(decode=True).decode(errors="replace") for part in parts)
    return tuple({name: _parse_field_value(value)} for name, value in zip(names, values, strict=True))


def _parse_csv(text: str, content_type: str) -> Body:
    """Parse to a tree with `columns`, the header line or None, and `data`, a list with the first data line."""
    text = re.sub(r"\{\{\s*rows\s*\}\}", "{{row}}", text)
    first_line = text.splitlines()[0]
    delimiter = max(",;\t", key=first_line.count)
    try:
        lines = [line for line in csv.reader(text.splitlines(), delimiter=delimiter) if line]
    except csv.Error as error:
        raise InputError(f"The request's body is not valid CSV ({error}). Correct it.") from None
    has_header = len(lines) > 1 and all(parse_number(cell) is None for cell in lines[0])
    tree = {"columns": lines[0], "data": [lines[1]]} if has_header else {"columns": None, "data": [lines[0]]}
    return Body(tree, partial(_encode_csv, delimiter, content_type), is_csv=True)


def _encode_csv(delimiter: str, content_type: str, tree: Any) -> tuple[bytes, str]:
    lines = [tree["columns"], *tree["data"]] if tree["columns"] else tree["data"]
    # A cell such as {{row}} holds a list, which expands to one cell per item.
    expanded_lines = (
        [item for cell in line for item in (cell if isinstance(cell, list) else [cell])] for line in lines
    )
    return encode_csv_rows(expanded_lines, delimiter), content_type
