"""Which parts of a reply are explanations, so that none of them is taken for the answer."""

from collections.abc import Sequence
from typing import Any

from unlogit.answers import field_names
from unlogit.answers.explanations.scanner import Path, ReplyScanner, may_be_probabilities
from unlogit.answers.fields import Field


class ExplanationFilter:
    def __init__(self, scanner: ReplyScanner) -> None:
        self._scanner, self._reply_count = scanner, 0
        self._is_named = True
        self._leaf_paths, self._container_paths = set[Path](), set[Path]()

    def add_replies(self, replies: Sequence[Any]) -> None:
        """Scan those of `replies`, a growing list, that have not been scanned."""
        for scanned in map(self._scanner.scan_reply, replies[self._reply_count :]):
            for (template, is_text), entries in scanned.entries.items():
                names = [step for step in template[-2:] if isinstance(step, str)]
                is_answer_name = any(field_names.rank_field([name]) == field_names.Rank.ANSWER for name in names)
                hint = self._scanner.find_hint(template)
                is_named = hint is not None and (hint.is_conclusive or len(entries) > 1)
                if is_named or not (is_text or len(entries) < 2 or is_answer_name or may_be_probabilities(entries)):
                    self._is_named &= is_named
                    new_paths = {entry.path for entry in [*entries, *scanned.base_values]} - self._leaf_paths
                    self._leaf_paths |= new_paths
                    self._container_paths.update(path[:length] for path in new_paths for length in range(1, len(path)))
        self._reply_count = max(self._reply_count, len(replies))

    @property
    def is_empty(self) -> bool:
        return not self._leaf_paths

    @property
    def min_answer_rank(self) -> field_names.Rank:
        """The rank that another field needs to be preferred. It is higher if only a layout suggests an explanation."""
        return field_names.Rank.UNKNOWN if self._is_named else field_names.Rank.ANSWER

    def is_explanation(self, field: Field) -> bool:
        if field.kind not in ("number", "label", "named") and field.path in self._container_paths:
            return True
        return any(field.path[:length] in self._leaf_paths for length in range(1, len(field.path) + 1))
