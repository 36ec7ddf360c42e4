"""Inferring the slots of a request that has example values instead of placeholders."""

import re
from collections.abc import Iterator
from typing import Any

from unlogit.answers.text import parse_number
from unlogit.targets.http.templates.slots import (
    InputLookup,
    RepeatedSlot,
    StringTemplate,
    ValueSlot,
    iterate_value_slots,
)
from unlogit.utils.errors import InputError

_TEXT_KEY = re.compile(r"texts?|inputs?|instances|message|review|comment|content|sentence|document|query|q|data")
# A list under one of these keys may have one item per input by coincidence.
_METADATA_KEYS = ("shape", "index", "columns", "fields", "names", "classes", "labels")


def insert_named_slots(node: Any, inputs: InputLookup) -> Any:
    """Insert a slot wherever a key, the `name` of a name-value pair, or a column list matches an input."""
    if isinstance(node, tuple):
        return tuple(insert_named_slots(item, inputs) for item in node)
    if isinstance(node, list):
        items = [insert_named_slots(item, inputs) for item in node]
        is_batch = items and len({slot.input_index for slot in iterate_value_slots(items[0])}) == len(inputs.names)
        return RepeatedSlot(items[0]) if is_batch else items
    if not isinstance(node, dict):
        return node
    header = next((value for value in node.values() if _is_header(value, inputs)), None)
    result: dict[Any, Any] = {}
    for key, value in node.items():
        input_index = inputs.find_index(node.get("name") if key in ("value", "data") and "name" in node else key)
        if input_index is not None and _is_scalar(value):
            result[key] = ValueSlot(input_index, value)
        elif input_index is not None and _is_scalar_list(value):
            result[key] = RepeatedSlot(ValueSlot(input_index, value[0]))
        elif header and key not in _METADATA_KEYS and value is not header:
            result[key] = _build_row_slots(value, [inputs.find_index(name) for name in header]) or value
        else:
            result[key] = insert_named_slots(value, inputs)
    return result


def insert_positional_slots(tree: Any, input_count: int) -> Any:
    """Replace the only list of `input_count` values in `tree` with slots, if there is one."""
    input_indices: list[int | None] = list(range(input_count))
    candidates = [
        (path, slots) for path, node in _iterate_nodes(tree) if (slots := _build_row_slots(node, input_indices))
    ]
    candidates = [(path, slots) for path, slots in candidates if not set(path) & set(_METADATA_KEYS)]
    outermost = [item for item in candidates if not any(item[0][:-1] == path != item[0] for path, _ in candidates)]
    return _replace_unique_candidate(tree, outermost)


def insert_text_slot(tree: Any) -> Any:
    """Replace the string in `tree` that is most likely the text to score with a slot."""
    candidates = []
    for path, node in _iterate_nodes(tree):
        if isinstance(node, str):
            is_list_item = len(path) > 2 and path[-1] == 0
            candidates.append(
                (path[:-1], RepeatedSlot(ValueSlot(0)), node) if is_list_item else (path, ValueSlot(0), node)
            )
    key_matches = [item for item in candidates if _TEXT_KEY.fullmatch(str(item[0][-1]).lower())]
    best_candidates = key_matches or [item for item in candidates if " " in item[2]] or candidates
    return _replace_unique_candidate(tree, [(path, slot) for path, slot, _ in best_candidates])


def _replace_unique_candidate(tree: Any, candidates: list[tuple[tuple[Any, ...], Any]]) -> Any:
    if len(candidates) > 1:
        raise InputError(
            f"The request has {len(candidates)} fields that could hold the inputs. "
            "Mark the correct one with {{row}}, {{rows}} or {{text}}."
        )
    return _replace_at_path(tree, *candidates[0]) if candidates else tree


def _replace_at_path(node: Any, path: tuple[Any, ...], slot: Any) -> Any:
    if not path:
        return slot
    if isinstance(node, dict):
        return node | {path[0]: _replace_at_path(node[path[0]], path[1:], slot)}
    return type(node)(
        _replace_at_path(item, path[1:], slot) if index == path[0] else item for index, item in enumerate(node)
    )


def _iterate_nodes(node: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    yield path, node
    if isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _iterate_nodes(child, (*path, key))


def _build_row_slots(node: Any, input_indices: list[int | None]) -> Any:
    """Return slots for a row or a list of rows whose values are the inputs at `input_indices`, or None."""
    if isinstance(node, str) and len(input_indices) > 1:
        values = node.split(",")
        if len(values) == len(input_indices) and all(parse_number(value) is not None for value in values):
            return StringTemplate((_build_row_slots(values, input_indices),))
    if isinstance(node, list) and node and isinstance(node[0], list):
        return (row := _build_row_slots(node[0], input_indices)) and RepeatedSlot(row)
    if _is_scalar_list(node) and len(node) == len(input_indices):
        return [
            value if input_index is None else ValueSlot(input_index, value)
            for input_index, value in zip(input_indices, node, strict=True)
        ]
    return None


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list | tuple)


def _is_scalar_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_scalar, value))


def _is_header(value: Any, inputs: InputLookup) -> bool:
    return _is_scalar_list(value) and len({inputs.find_index(name) for name in value} - {None}) == len(inputs.names)
