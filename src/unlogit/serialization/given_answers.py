"""`answers.jsonl`: a side's replies to the given rows, one line per batch. docs/runs.md describes the format."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unlogit.answers.reply_parser import pack_numeric_replies
from unlogit.answers.transcript import to_reply_list
from unlogit.serialization.documents import decode_value, encode_value
from unlogit.serialization.query_log import append_lines, read_entries, replace_lines
from unlogit.utils.arrays import Ints

ANSWERS_FILE = "answers.jsonl"


class RowReplies(NamedTuple):
    """Replies to the given rows at `row_indices`. If `refused`, each is the reason."""

    row_indices: Ints
    replies: Any
    refused: bool


def append_row_replies(path: Path, item: RowReplies) -> None:
    append_lines(path, [_format_line(item)])


def restore_row_replies(path: Path) -> list[RowReplies]:
    """Read the log, and rewrite it without a truncated last line or the refusals that no answer follows."""
    items = read_entries(path, _parse_entry)
    while items and items[-1].refused:  # they may be an outage
        items.pop()
    replace_lines(path, map(_format_line, items))
    return items


def _format_line(item: RowReplies) -> str:
    replies = to_reply_list(item.replies)
    is_plain = isinstance(item.replies, np.ndarray) and np.isfinite(item.replies).all()
    key = "refused" if item.refused else "answers"
    return json.dumps({"rows": item.row_indices.tolist(), key: replies if is_plain else encode_value(replies)}) + "\n"


def _parse_entry(entry: dict[str, Any]) -> RowReplies:
    is_refused = "refused" in entry
    replies = decode_value(entry["refused" if is_refused else "answers"])
    if len(replies) != len(entry["rows"]):
        raise ValueError("rows and answers differ in length")
    return RowReplies(np.array(entry["rows"], dtype=int), pack_numeric_replies(replies), is_refused)
