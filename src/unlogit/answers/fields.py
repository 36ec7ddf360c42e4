"""Enumeration and parsing of the fields of a reply that could hold an answer."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, override

from unlogit.answers import field_names
from unlogit.answers.text import TextSlot, extract_slots, parse_number, split_numbers
from unlogit.utils.errors import shorten_repr
from unlogit.utils.limits import MAX_NESTING

type PathStep = str | int | TextSlot
type FieldKind = Literal["number", "label", "columns", "mapping", "named", "pairs", "zipped"]

# A longer list of heterogeneous items is data, not a set of fields.
_MAX_ITEMS = 16
_KIND_DESCRIPTIONS = {"number": "number", "label": "label", "columns": "list of numbers"}


class UnreadableReplyError(Exception):
    """A reply holds no answer where one was expected. The message reads "answered X, which ..."."""


@dataclass(frozen=True, slots=True)
class Field:
    """A value at `path`. Four kinds give a number per class.

    mapping: `{"a": 0.2, "b": 0.8}`; named: those `keys` of a larger object; pairs: a list of items whose
    `keys` index the class and its number; zipped: an object whose `keys` hold lists of classes and numbers.
    """

    path: tuple[PathStep, ...]
    kind: FieldKind
    keys: tuple[Any, ...] = ()

    @property
    def names(self) -> list[str]:
        """The keys and captions along `path`."""
        steps = (*self.path, *self.keys[1:]) if self.kind == "zipped" else self.path
        names = (step.caption if isinstance(step, TextSlot) else step for step in steps)
        return [name for name in names if isinstance(name, str) and name]

    @property
    def name(self) -> str:
        return (self.names or [""])[-1]

    @property
    def is_in_text(self) -> bool:
        return bool(self.path) and isinstance(self.path[-1], TextSlot)

    @override
    def __str__(self) -> str:
        """The path in the syntax of `--answer`."""
        if self.path and isinstance(slot := self.path[-1], TextSlot):
            if slot.kind == "line":
                return f"line {slot.index + 1} of the text"
            return f"re:{re.escape(slot.caption)}.*?([-0-9.]+{'%' if slot.kind == 'percent' else ''})"
        return "".join(map(_format_step, self.path)).removeprefix(".") or "@"

    def get_raw_value(self, reply: Any) -> Any:
        for step in self.path:
            reply = _get_child(reply, step)
        return reply

    def try_parse(self, reply: Any) -> Any:
        """Return the parsed value, or None if `reply` has no value of this `kind` at `path`."""
        try:
            return self._convert_value(self.get_raw_value(reply))
        except LookupError, TypeError, ValueError, AttributeError, OverflowError:
            return None

    def parse_value(self, reply: Any) -> Any:
        if (value := self.try_parse(reply)) is None:
            location = f" at {self}" if self.path else ""
            expected = _KIND_DESCRIPTIONS.get(self.kind, "number for each class")
            raise UnreadableReplyError(f"answered {shorten_repr(reply)}, which holds no {expected}{location}")
        return value

    def _convert_value(self, value: Any) -> Any:
        if self.kind == "number":
            return _to_number(value)
        if self.kind == "label":
            return _to_label(value)
        value = decode_value(value)
        if self.kind == "columns":
            return [_to_number(item) for item in _unwrap_list(value)]
        if self.kind == "mapping":
            pairs = list(value.items())
        elif self.kind == "named":
            pairs = [(field_names.extract_class_name(key) or key, value[key]) for key in self.keys]
        elif self.kind == "pairs":
            pairs = [(item[self.keys[0]], item[self.keys[1]]) for item in _unwrap_list(value)]
        else:
            pairs = list(zip(*(_unwrap_list(value[key]) for key in self.keys), strict=True))
        mapping = {_to_class_name(name): _to_number(number) for name, number in pairs}
        if not 0 < len(mapping) == len(pairs):
            raise ValueError
        return mapping


def find_fields(reply: Any, path: tuple[PathStep, ...] = ()) -> Iterator[Field]:
    """Yield every candidate field of `reply`. `Field.try_parse` shows which of them are valid."""
    if len(path) > MAX_NESTING:
        raise UnreadableReplyError(f"answered with more than {MAX_NESTING} levels of nesting")
    value = decode_value(reply)
    steps: list[Any] = []
    if isinstance(value, Mapping):
        yield from _find_group_fields(value, path)
        steps = list(value)
    elif isinstance(value, list | tuple):
        if len(value) > 1:
            yield Field(path, "columns")
        pairs = [Field(path, "pairs", keys) for keys in _find_pair_keys(value)]
        yield from pairs
        if len(value) <= _MAX_ITEMS:
            steps = list(range(len(value)))
    else:
        if isinstance(value, str) and not (path and isinstance(path[-1], TextSlot)) and _is_prose(value, path):
            steps = list(extract_slots(value))
        else:
            yield from (Field(path, "number"), Field(path, "label"))
    for step in steps:
        yield from find_fields(_get_child(value, step), (*path, step))


def _is_prose(text: str, path: tuple[PathStep, ...]) -> bool:
    if parse_number(text) is not None or re.search("label|class|category|band", str(path[-1:]), re.I):
        return False
    return list(extract_slots(text).values()) != [text.strip()]


def _find_group_fields(value: Mapping[Any, Any], path: tuple[PathStep, ...]) -> Iterator[Field]:
    yield Field(path, "mapping")
    numeric_keys = [key for key in value if isinstance(key, str) and _is_number(value[key])]
    class_keys = [key for key in numeric_keys if field_names.extract_class_name(key)]
    unranked_keys = [key for key in numeric_keys if field_names.rank_field([key]) == field_names.Rank.UNKNOWN]
    for keys in (class_keys, unranked_keys if len(unranked_keys) < len(value) else []):
        if len(keys) > 1:
            yield Field(path, "named", tuple(sorted(keys)))
    list_keys = [key for key in value if isinstance(value[key], list | tuple)][:_MAX_ITEMS]
    for class_key in list_keys:
        if re.search("class|label|categor|name|field", str(class_key), re.IGNORECASE):
            yield from (Field(path, "zipped", (class_key, key)) for key in list_keys if key != class_key)


def _find_pair_keys(items: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the keys of the class and of its number, if `items` could be a list of such pairs."""
    first_item = items[0] if items else None
    if isinstance(first_item, list | tuple) and len(first_item) == 2:
        if isinstance(first_item[0], str | int) and isinstance(first_item[1], float | str):
            yield 0, 1
        elif isinstance(first_item[1], str):
            yield 1, 0
    elif isinstance(first_item, Mapping) and len(items) > 1:
        keys = [key for key in first_item if isinstance(key, str)][:_MAX_ITEMS]
        number_keys = [key for key in keys if _is_number(first_item[key]) and not field_names.is_label_name(key)]
        label_keys = [key for key in keys if key not in number_keys] or number_keys
        label_key = max(label_keys, key=field_names.is_label_name, default=None)
        if value_keys := [key for key in number_keys if key != label_key]:
            yield label_key, max(value_keys, key=lambda key: field_names.rank_field([key]))


def _get_child(value: Any, step: PathStep) -> Any:
    if isinstance(step, TextSlot):
        return extract_slots(value)[step]
    value = decode_value(value)
    if isinstance(value, str):
        raise TypeError
    return value[step]


def decode_value(value: Any) -> Any:
    """Convert NumPy values to plain ones, and decode a string that holds JSON or a list of numbers."""
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else value
    if value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except ValueError, RecursionError:
            pass
    return value if parse_number(value) is not None else split_numbers(value) or value


def _unwrap_list(value: Any) -> Any:
    while isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], list):
        if len(value[0]) == 2 and isinstance(value[0][0], str) and not _is_number(value[0][0]):
            break  # a single pair
        value = value[0]
    if not isinstance(value, list | tuple) or not value:
        raise TypeError
    return value


def _is_number(value: Any) -> bool:
    try:
        _to_number(value)
    except TypeError, OverflowError:
        return False
    return True


def _to_number(value: Any) -> int | float:
    value = parse_number(value) if isinstance(value, str) else decode_value(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError
    return float(value) if abs(value) > 2**53 else value


def _to_class_name(value: Any) -> str | int | float:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, str | int | float):
        raise TypeError
    return value


def _to_label(value: Any) -> str | int | float:
    label = _to_class_name(value)
    if isinstance(label, str):
        if isinstance(parse_number(label), float) or not label.strip():
            raise TypeError
    elif label != int(label):
        raise TypeError
    return label


def _format_step(step: PathStep) -> str:
    if not isinstance(step, str):
        return f"[{step}]"
    return f".{step}" if re.fullmatch(r"[A-Za-z_]\w*", step, re.ASCII) else f".{json.dumps(step)}"
