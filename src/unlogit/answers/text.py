"""Parsing of formatted numbers: as a whole string, in a sentence, or on an HTML page."""

import html
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

_GROUPED = r"[1-9]\d{0,2}(?:,\d{3}){1,6}(?:\.\d{1,40})?(?!\d|\s?%)"
_DIGITS = rf"(?:(?P<grouped>{_GROUPED})|\d{{1,40}}(?:[.,]\d{{1,400}})?|\.\d{{1,400}})(?:[eE][-+]?\d{{1,3}})?"
_NUMBER = rf"(?P<sign>[-+−]?)[$€£]?(?P<digits>{_DIGITS})(?P<percent>\s?%)?"
_STANDALONE_NUMBER = re.compile(_NUMBER)
# Not part of a word, a version, a date, a time or a bound such as "<5%".
_EMBEDDED_NUMBER = re.compile(rf"(?<![\w.,<>≤≥/-])(?<!\d:)(?<![<>]=)(?>{_NUMBER})(?!\w|[-.:/]\d)")
_HIDDEN_MARKUP = re.compile(r"<(script|style|head)\b.*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)", re.DOTALL | re.IGNORECASE)
_INLINE_TAG = re.compile(r"</?(?:a|b|i|u|em|strong|span|font|mark|code|small)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"<[/!a-zA-Z][^<>]*>")
# An integer counts as a number only after one of these prefixes. "Class 1" is a label.
_VALUE_PREFIX = re.compile(r"(?:[:=]|\b(?:is|of|score)|\n)\s*$", re.IGNORECASE)
# The maximum number of characters before a number that form its caption.
_MAX_CAPTION_LENGTH = 40


type _SlotKind = Literal["percent", "number", "line"]


@dataclass(frozen=True, slots=True)
class TextSlot:
    """A location in a text: entry `index` of its `count` percentages, other numbers or lines of words."""

    kind: _SlotKind
    index: int
    count: int
    caption: str = field(default="", compare=False)


def parse_number(text: str) -> int | float | None:
    """Parse a string that is exactly one number, such as `0.62`, `73,2 %` or `$1,250`. Return None otherwise."""
    match = _STANDALONE_NUMBER.fullmatch(text.strip())
    if not match:
        return None
    digits = match["digits"].replace(",", "" if match["grouped"] else ".")
    magnitude = int(digits) if digits.isdigit() and not match["percent"] else float(digits)
    return -magnitude if match["sign"] in ("-", "−") else magnitude


def split_numbers(text: str) -> list[str] | None:
    """Return the items of a printed array or CSV line, such as `[0.2 0.8]`, or None unless all are numbers."""
    items = re.split(r"[\s,;]+", text.strip("[]() \t\r\n"))
    return items if all(parse_number(item) is not None for item in items) else None


def is_markup(text: str) -> bool:
    return bool(_TAG.search(text))


@lru_cache(maxsize=16)
def get_visible_text(text: str) -> str:
    """Return the non-empty lines that a browser would show."""
    if is_markup(text):
        text = html.unescape(_TAG.sub("\n", _INLINE_TAG.sub(" ", _HIDDEN_MARKUP.sub("", text))))
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


@lru_cache(maxsize=512)
def extract_slots(text: str) -> dict[TextSlot, str]:
    """Return the visible content of `text` by slot. Lines have their numbers removed."""
    text = get_visible_text(text)
    items_by_kind: dict[_SlotKind, list[tuple[str, str]]] = {"percent": [], "number": []}
    fragments, start = [], 0
    for match in _EMBEDDED_NUMBER.finditer(text):
        prefix = text[max(start, match.start() - _MAX_CAPTION_LENGTH) : match.start()]
        if match[0].isdigit() and match.start() and not _VALUE_PREFIX.search(prefix):
            continue
        items_by_kind["percent" if match["percent"] else "number"].append(
            (match[0], prefix.strip().rpartition("\n")[2])
        )
        fragments.append(text[start : match.start()])
        start = match.end()
    lines = ("".join(fragments) + text[start:]).splitlines()
    items_by_kind["line"] = [(line.strip(), "") for line in lines if line.strip()]
    return {
        TextSlot(kind, index, len(items), caption): value
        for kind, items in items_by_kind.items()
        for index, (value, caption) in enumerate(items)
    }
