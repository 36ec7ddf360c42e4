"""Decoding a response body to JSON-like values, and splitting a batch reply into one reply per row."""

import csv
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
from urllib3 import HTTPHeaderDict

from unlogit.answers.text import parse_number
from unlogit.targets.http.messages import Response, is_too_deep
from unlogit.utils.errors import TargetError
from unlogit.utils.limits import MAX_NESTING

# Every reply is stored, so a text reply is limited to roughly the size of a large result page.
_MAX_TEXT_LENGTH = 2**20
# Open Inference Protocol: the header with the length of the JSON part, and the NumPy dtype of each datatype.
JSON_LENGTH_HEADER = "inference-header-content-length"
TENSOR_DTYPES = {
    "BOOL": "bool",
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
}


class UnsplittableError(Exception):
    """The reply does not hold one answer for each row."""


def decode_response(response: Response) -> Any:
    """Return parsed JSON, the records of a CSV table, or else the text. Raise ValueError for any other body."""
    if JSON_LENGTH_HEADER in response.headers:
        return _decode_binary_tensors(response)
    text, content_type = response.text.strip(), response.headers.get("content-type", "").lower()
    try:
        value = json.loads(text)
        if isinstance(value, str) and value.startswith(("[", "{")):
            with suppress(ValueError):  # scoring scripts often return JSON that the server encodes again
                value = json.loads(value)
    except RecursionError:
        raise _build_nesting_error() from None
    except ValueError:
        is_malformed_json = "json" in content_type and text.startswith(("{", "[", "<"))
        if is_malformed_json or not text or "\0" in text or len(text) > _MAX_TEXT_LENGTH:
            raise
        return (_parse_csv_records(text) if "csv" in content_type else None) or text
    if is_too_deep(value):
        raise _build_nesting_error()
    return value


def _decode_binary_tensors(response: Response) -> Any:
    """Return the JSON part of an Open Inference reply, with the numeric tensors that follow it as `data`."""
    offset = int(response.headers[JSON_LENGTH_HEADER])
    reply = decode_response(Response(response.status, HTTPHeaderDict(), response.body[:offset]))
    try:
        for tensor in reply["outputs"]:
            size = tensor.get("parameters", {}).get("binary_data_size", 0)
            dtype, data, offset = (
                TENSOR_DTYPES.get(tensor["datatype"]),
                response.body[offset : offset + size],
                offset + size,
            )
            tensor.setdefault("data", np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).tolist() if dtype else [])
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError from error
    return reply


def _build_nesting_error() -> TargetError:
    return TargetError(
        f"The server's reply has more than {MAX_NESTING} levels of nesting. Check that the URL is the model's."
    )


def _parse_csv_records(text: str) -> list[dict[str, str]] | None:
    """Return the rows as records, or None unless a non-numeric header line precedes a row with numbers."""
    try:
        header, *rows = csv.reader(text.splitlines())
    except csv.Error:
        return None
    has_numbers = [any(parse_number(cell) is not None for cell in row) for row in (header, *rows[:1])]
    return [dict(zip(header, row, strict=False)) for row in rows] if has_numbers == [False, True] else None


def split_batch_reply(reply: Any, single_reply: Any, row_count: int) -> list[Any]:
    """Split `reply` into `row_count` replies, each shaped like `single_reply`, the reply to a one-row batch."""
    if isinstance(reply, str):
        reply = _split_text_reply(reply, single_reply)
    parts = _split_json_reply(reply, single_reply, row_count)
    if parts is None:
        raise UnsplittableError
    return parts


def _split_text_reply(text: str, single_reply: Any) -> Any:
    """Split a text reply, which has one line per row or, for plain numbers, may have all rows on one line."""
    if isinstance(single_reply, str):
        return None if "\n" in single_reply else text.splitlines()
    return [parse_number(cell) if parse_number(cell) is not None else cell for cell in re.split(r"[\s,]+", text)]


def _split_json_reply(reply: Any, single_reply: Any, row_count: int) -> list[Any] | None:
    """Return one part of `reply` per row, or None if its size does not scale with `row_count`."""
    if isinstance(reply, dict) and isinstance(single_reply, dict):
        parts = {
            key: _split_json_reply(value, single_reply.get(key), row_count)
            for key, value in reply.items()
            if key in single_reply
        }
        if not any(parts.values()):
            return None
        return [
            {key: part[row_index] if part else reply[key] for key, part in parts.items()}
            for row_index in range(row_count)
        ]
    if not isinstance(reply, list) or not reply:
        return None
    if not isinstance(single_reply, list):
        return reply if len(reply) == row_count else None  # the server unwraps a batch of one
    item_count = len(single_reply)
    if (
        len(reply) == row_count
        and item_count > 1
        and isinstance(reply[0], list)
        and not isinstance(single_reply[0], list)
    ):
        return reply
    if len(reply) == row_count * item_count:
        return [reply[row_index * item_count : (row_index + 1) * item_count] for row_index in range(row_count)]
    columns = [
        _split_json_reply(item, single_item, row_count) for item, single_item in zip(reply, single_reply, strict=False)
    ]
    if len(reply) != item_count or not all(columns):
        return None
    return [list(row) for row in zip(*filter(None, columns), strict=True)]
