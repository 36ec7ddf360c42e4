"""Grouping the values of one reply into fields that may be explanations.

A field is a path in which the name of an input, or the position in a list, is replaced by a wildcard. That covers
mappings by input, lists of records or pairs, parallel lists, and flat keys such as `shap_age` or `reason_1`.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from unlogit.answers import field_names
from unlogit.answers.explanations.input_names import WILDCARD, InputNames
from unlogit.answers.explanations.kinds import ExplanationOption, NameHint, find_name_hint, is_base_value_name
from unlogit.answers.fields import decode_value
from unlogit.answers.text import parse_number
from unlogit.inputs.input import Label
from unlogit.inputs.schema import Schema
from unlogit.utils.limits import MAX_NESTING

type Path = tuple[str | int, ...]

# A longer text is a page, in which the names of inputs are captions and not reasons.
_MAX_REASON_LENGTH = 500
_PAGE_KEYWORDS = re.compile(
    r"\b(shap|shapley|contributions?|attributions?|counterfactual|reason codes?|reasons(?=[:<]))\b", re.IGNORECASE
)
_RANK_KEYS = ("rank", "order", "position", "priority")
# Rounded probabilities may sum to this much.
_MAX_SUM = 1.02
_DIGITS = re.compile(r"\d+")
# An unnamed list of fewer numbers than this is more likely an interval than a value for each input.
_MIN_UNNAMED_LIST_LENGTH = 3


class FieldKey(NamedTuple):
    template: Path
    # Whether the entries are texts that name inputs, and not values that belong to inputs.
    is_text: bool


class Entry(NamedTuple):
    # None if the entry could not be attributed to an input.
    input_index: int | None
    value: Label
    path: Path


@dataclass
class ScannedReply:
    entries: dict[FieldKey, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    base_values: list[Entry] = field(default_factory=list)


@lru_cache(maxsize=4096)
def format_path(path: Path) -> str:
    """Return dotted keys, without a final wildcard."""
    return ".".join(map(str, path)).removesuffix(f".{WILDCARD}") or "@"


def may_be_probabilities(entries: Sequence[Entry]) -> bool:
    """Whether the entries could be all or the largest of the classes' probabilities, or their percentages."""
    numbers = [entry.value for entry in entries if isinstance(entry.value, int | float)]
    total = sum(numbers)
    return (
        len(numbers) == len(entries)
        and min(numbers) >= 0
        and (total <= _MAX_SUM or 1 / _MAX_SUM <= total / 100 <= _MAX_SUM)
    )


class ReplyScanner:
    def __init__(self, schema: Schema, option: ExplanationOption) -> None:
        self._schema, self._option, self._names = schema, option, InputNames(schema)
        self._min_unnamed_count = max(len(schema), _MIN_UNNAMED_LIST_LENGTH)

    def scan_reply(self, reply: Any) -> ScannedReply:
        scanned = ScannedReply()
        self._visit_value(reply, (), (), None, scanned)
        return scanned

    def is_stated(self, template: Path) -> bool:
        """Whether `template` lies at or below the option's path."""
        return self._option.path is not None and f"{format_path(template)}.".startswith(f"{self._option.path}.")

    def find_hint(self, template: Path) -> NameHint | None:
        if self.is_stated(template):
            return NameHint(self._option.kind, True)
        hint = find_name_hint(template)
        # No input can be matched for a text model, so the name alone must decide.
        return hint._replace(is_conclusive=True) if hint and self._schema.container == "text" else hint

    def _visit_value(self, value: Any, path: Path, template: Path, input_index: int | None, out: ScannedReply) -> None:
        if isinstance(value, str) and len(value) > 1:
            value = decode_value(value)
        if value is None or len(path) > MAX_NESTING:
            return
        if isinstance(value, Mapping):
            self._visit_mapping(value, path, template, input_index, out)
        elif isinstance(value, list | tuple):
            self._visit_list(value, path, template, input_index, out)
        elif input_index is not None:
            out.entries[FieldKey(template, False)].append(Entry(input_index, value, path))
        elif isinstance(value, str) and (value in self._option.reason_codes or parse_number(value) is None):
            self._add_text(value, path, template, out)
        elif not isinstance(value, bool):
            self._add_number(value, path, template, out)

    def _visit_mapping(
        self, mapping: Mapping[Any, Any], path: Path, template: Path, input_index: int | None, out: ScannedReply
    ) -> None:
        column_indices = next(filter(None, map(self._match_column_names, mapping.values())), None)
        if input_index is None and len(mapping) >= self._min_unnamed_count and not self._has_conclusive_name(template):
            entries = [Entry(None, item, (*path, key)) for key, item in mapping.items() if self._is_unnamed(key, item)]
            if len(entries) >= self._min_unnamed_count:
                out.entries[FieldKey((*template, WILDCARD), False)] += entries
        for key, item in mapping.items():
            if match := self._names.match_key(str(key)):
                self._visit_value(item, (*path, key), (*template, match.template), match.input_index, out)
            elif column_indices and _is_column(item, len(column_indices)) and not self._match_column_names(item):
                for position, (cell, cell_index) in enumerate(zip(item, column_indices, strict=True)):
                    self._visit_value(cell, (*path, key, position), (*template, str(key), WILDCARD), cell_index, out)
            else:
                self._visit_value(item, (*path, key), (*template, str(key)), input_index, out)

    def _visit_list(
        self, items: Sequence[Any], path: Path, template: Path, input_index: int | None, out: ScannedReply
    ) -> None:
        hint, input_count = self.find_hint(template), len(self._schema)
        is_numeric = len(items) > 1 and all(map(_is_number, items))
        is_code_list = hint is not None and hint.kind == "reasons" and all(isinstance(item, int) for item in items)
        # The shap package gives a classifier's values with a row for each input and a column for each class.
        is_matrix = len(items) == input_count > 2 and all(_is_column(item, 2) and _is_number(item[0]) for item in items)
        if input_index is None and (is_numeric or is_matrix) and not (is_code_list or _is_base_value_path(path)):
            if not self._has_conclusive_name(template) and len(items) < self._min_unnamed_count:
                return
            for position, item in enumerate(items):
                if len(items) == input_count:
                    self._visit_value(item, (*path, position), (*template, WILDCARD), position, out)
                else:
                    out.entries[FieldKey((*template, WILDCARD), False)].append(Entry(None, item, (*path, position)))
            return
        for position, item in sorted(enumerate(items), key=lambda pair: _get_rank(pair[1])):
            if input_index is None and self._visit_record(item, (*path, position), (*template, WILDCARD), out):
                continue
            is_nested = isinstance(item, list | tuple) or (
                isinstance(item, Mapping) and any(self._names.match_key(str(key)) for key in item)
            )
            step = position if is_nested or input_index is not None else WILDCARD
            self._visit_value(item, (*path, position), (*template, step), input_index, out)

    def _visit_record(self, record: Any, path: Path, template: Path, out: ScannedReply) -> bool:
        """Attribute a record or a pair to the input that one of its texts names. Return whether one does."""
        if isinstance(record, Mapping):
            cells = dict(record)
        elif isinstance(record, list | tuple) and 1 < len(record) <= 3 and any(map(_is_number, record)):
            cells = dict(enumerate(record))
        else:
            return False
        for name_key, name in cells.items():
            if isinstance(name, str | int) and len(input_indices := self._find_inputs(str(name))) == 1:
                if isinstance(name, int) and str(name) not in self._option.reason_codes:
                    continue
                out.entries[FieldKey(template, True)].append(Entry(input_indices[0], name, (*path, name_key)))
                for key, cell in cells.items():
                    if key != name_key and key not in _RANK_KEYS:
                        self._visit_value(cell, (*path, key), (*template, key), input_indices[0], out)
                return True
        return False

    def _add_text(self, text: str, path: Path, template: Path, out: ScannedReply) -> None:
        if len(text) > _MAX_REASON_LENGTH and text not in self._option.reason_codes:
            if keyword := _PAGE_KEYWORDS.search(text):
                out.entries[FieldKey((*template, keyword[0].lower()), True)].append(Entry(None, hash(text), path))
            return
        hint, input_indices = self.find_hint(template), self._find_inputs(text)
        if input_indices or (text and ((hint and hint.is_conclusive) or template[-1:] == (WILDCARD,))):
            key = FieldKey(_replace_digits(template), True)
            out.entries[key] += [Entry(input_index, text, path) for input_index in input_indices or [None]]

    def _add_number(self, number: Label, path: Path, template: Path, out: ScannedReply) -> None:
        if _is_base_value_path(path):
            out.base_values.append(Entry(None, number, path))
        elif (hint := self.find_hint(template)) is None or not hint.is_conclusive:
            return
        elif hint.kind == "reasons" and not isinstance(number, float):
            if template[-1] not in _RANK_KEYS:
                self._add_text(str(number), path, template, out)
        elif field_names.rank_field([str(template[-1])]) == field_names.Rank.UNKNOWN or self.is_stated(template):
            key = template if WILDCARD in template or not self.find_hint(template[:-1]) else (*template[:-1], WILDCARD)
            out.entries[FieldKey(_replace_digits(key), False)].append(Entry(None, number, path))

    def _has_conclusive_name(self, template: Path) -> bool:
        return (hint := self.find_hint(template)) is not None and hint.is_conclusive

    def _is_unnamed(self, key: Any, value: Any) -> bool:
        """Whether `value` is a number whose key says nothing about it."""
        is_unranked = isinstance(value, float) and field_names.rank_field([str(key)]) == field_names.Rank.UNKNOWN
        return is_unranked and self._names.match_key(str(key)) is None

    def _find_inputs(self, text: str) -> list[int]:
        if (name := self._option.reason_codes.get(text)) is not None:
            return [self._schema.input_indices[name]]
        return self._names.find_mentions(text) if len(text) <= _MAX_REASON_LENGTH else []

    def _match_column_names(self, items: Any) -> list[int | None] | None:
        """Return the input that each of `items` names, if most are such names."""
        if not isinstance(items, list | tuple) or not items or not all(isinstance(item, str) for item in items):
            return None
        indices = [None if (match := self._names.match_key(item)) is None else match.input_index for item in items]
        return indices if 2 * indices.count(None) < len(indices) else None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_column(value: Any, length: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == length


def _is_base_value_path(path: Path) -> bool:
    return is_base_value_name(next((step for step in reversed(path) if isinstance(step, str)), ""))


def _get_rank(item: Any) -> float:
    ranks = (item.get(key) for key in _RANK_KEYS) if isinstance(item, Mapping) else ()
    return next(filter(_is_number, ranks), 0)


@lru_cache(maxsize=4096)
def _replace_digits(template: Path) -> Path:
    """Give numbered keys, such as `reason_1` and `reason_2`, one template."""
    return tuple(_DIGITS.sub(WILDCARD, step) if isinstance(step, str) else step for step in template)
