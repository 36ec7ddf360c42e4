"""Templates: JSON-like trees with slots for input values.

Slots are filled before the tree is serialised, so a value can never change the structure of the request.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unlogit.targets.columns import normalise_column_name
from unlogit.targets.http.messages import format_value
from unlogit.utils.errors import InputError, shorten_repr

PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")
_BOOLEAN_SPELLINGS = (("0", "1"), ("False", "True"), ("no", "yes"), ("No", "Yes"), ("N", "Y"), ("off", "on"))


@dataclass(frozen=True)
class ValueSlot:
    """A slot for one input's value, in the type and spelling of the `example` value that it replaces."""

    input_index: int
    example: Any = None

    def get_value(self, row: Sequence[Any]) -> Any:
        value = row[self.input_index]
        if not isinstance(self.example, str):
            return int(value) if type(value) is bool and type(self.example) is int else value
        if isinstance(value, bool):
            spellings = (pair for pair in _BOOLEAN_SPELLINGS if self.example in pair)
            false_text, true_text = next(spellings, ("false", "true"))
            return true_text if value else false_text
        return None if value is None else format_value(value)


@dataclass(frozen=True)
class RepeatedSlot:
    """A list with one `item` for each row."""

    item: Any


@dataclass(frozen=True)
class StringTemplate:
    """A string made of literal parts and slots."""

    parts: tuple[Any, ...]


class InputLookup:
    """Maps input names to indices, by exact match or else ignoring case and punctuation."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._index_by_normalised_name = {
            normalise_column_name(name): input_index for input_index, name in enumerate(names)
        }
        self._index_by_name = {name: input_index for input_index, name in enumerate(names)}

    def find_index(self, name: Any) -> int | None:
        if not isinstance(name, str):
            return None
        return self._index_by_name.get(name, self._index_by_normalised_name.get(normalise_column_name(name)))

    def build_slot(self, placeholder: str) -> Any:
        name = placeholder.strip()
        if name in self._index_by_name:
            return ValueSlot(self._index_by_name[name])
        row = [ValueSlot(input_index) for input_index in range(len(self.names))]
        record = dict(zip(self.names, row, strict=True))
        special_slots = {
            "row": row,
            "record": record,
            "rows": RepeatedSlot(row),
            "records": RepeatedSlot(record),
            "columns": self.names,
        }
        if name in special_slots:
            return special_slots[name]
        if (input_index := self.find_index(name)) is None:
            raise InputError(
                f"The template has the placeholder {shorten_repr(name, 60)}, which is none of the inputs "
                f"{shorten_repr(self.names)} and none of {', '.join(special_slots)}. Correct it."
            )
        return ValueSlot(input_index)


def parse_string_template(text: str, inputs: InputLookup, expand_variables: Callable[[str], str]) -> Any:
    """Convert the placeholders in `text` to slots. A lone list or record placeholder keeps its structure."""
    pieces = PLACEHOLDER.split(text)
    if len(pieces) == 1:
        return expand_variables(text)
    # Splitting on a pattern with one group puts the placeholder names at the odd indices.
    parts = [
        inputs.build_slot(piece) if index % 2 else expand_variables(piece)
        for index, piece in enumerate(pieces)
        if piece
    ]
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], ValueSlot) else StringTemplate(tuple(parts))


def fill_slots(node: Any, rows: Sequence[Sequence[Any]], escape: Callable[[str], str] = str) -> Any:
    if isinstance(node, ValueSlot):
        return node.get_value(rows[0])
    if isinstance(node, RepeatedSlot):
        return [fill_slots(node.item, [row]) for row in rows]
    if isinstance(node, StringTemplate):
        return "".join(
            part if isinstance(part, str) else escape(format_value(fill_slots(part, rows))) for part in node.parts
        )
    if isinstance(node, Mapping):
        return {key: fill_slots(item, rows) for key, item in node.items()}
    return [fill_slots(item, rows) for item in node] if isinstance(node, list | tuple) else node


def iterate_value_slots(node: Any, *, include_repeated: bool = True) -> Iterator[ValueSlot]:
    """Yield each `ValueSlot` in `node`. Without `include_repeated`, skip those inside a `RepeatedSlot`."""
    if isinstance(node, ValueSlot):
        yield node
    children: Any = ()
    if isinstance(node, RepeatedSlot) and include_repeated:
        children = [node.item]
    elif isinstance(node, StringTemplate):
        children = node.parts
    elif isinstance(node, Mapping | list | tuple):
        children = node.values() if isinstance(node, Mapping) else node
    for child in children:
        yield from iterate_value_slots(child, include_repeated=include_repeated)
