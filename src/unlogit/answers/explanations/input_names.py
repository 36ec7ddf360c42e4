"""Matching the keys and the texts of a reply with the inputs that they name."""

from functools import cached_property
from typing import NamedTuple

from unlogit.answers.explanations.kinds import split_tokens
from unlogit.inputs.schema import Schema

WILDCARD = "*"
# The names of more inputs than this are matched only exactly, since indexing their words would take long.
_MAX_INDEXED_INPUT_COUNT = 5000


class KeyMatch(NamedTuple):
    input_index: int
    # The key with the input's name, and any level, replaced by the wildcard: "shap_age" gives "shap_*".
    template: str


class InputNames:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._key_matches: dict[str, KeyMatch | None] = {}

    def match_key(self, key: str) -> KeyMatch | None:
        """Match an input's name, or the name of a column derived from it, such as `cat__region_north`."""
        if key not in self._key_matches:
            self._key_matches[key] = self._compute_key_match(key)
        return self._key_matches[key]

    def find_mentions(self, text: str) -> list[int]:
        """Return the indices of the inputs that `text` names, in order."""
        if (input_index := self._exact_indices.get(text)) is not None:
            return [input_index]
        return list(dict.fromkeys(input_index for input_index, _, _ in self._find_spans(split_tokens(text))))

    def _compute_key_match(self, key: str) -> KeyMatch | None:
        if (input_index := self._exact_indices.get(key)) is not None:
            return KeyMatch(input_index, WILDCARD)
        # scikit-learn's ColumnTransformer prefixes each column with a transformer's name and two underscores.
        tokens = split_tokens(key.split("__", 1)[-1])
        for input_index, start, stop in self._find_spans(tokens):
            suffix, item = tokens[stop:], self._schema.inputs[input_index]
            for level in sorted((split_tokens(str(level)) for level in item.levels), key=len, reverse=True):
                if suffix[: len(level)] == level:
                    suffix = suffix[len(level) :]
                    break
            return KeyMatch(input_index, "_".join((*tokens[:start], WILDCARD, *suffix)))
        return None

    def _find_spans(self, tokens: tuple[str, ...]) -> list[tuple[int, int, int]]:
        """Return (input index, start, stop) of each name in `tokens`. The longest name at a position wins."""
        spans, start = [], 0
        while start < len(tokens):
            for stop in range(min(len(tokens), start + self._max_token_count), start, -1):
                if (input_index := self._token_indices.get(tokens[start:stop])) is not None:
                    spans.append((input_index, start, stop))
                    start = stop - 1
                    break
            start += 1
        return spans

    @cached_property
    def _exact_indices(self) -> dict[str, int]:
        # A text model's inputs are words, which any key may equal by chance.
        return {} if self._schema.container == "text" else self._schema.input_indices

    @cached_property
    def _token_indices(self) -> dict[tuple[str, ...], int]:
        names = self._exact_indices if len(self._schema) <= _MAX_INDEXED_INPUT_COUNT else {}
        return {split_tokens(name): index for name, index in names.items() if any(map(str.isalpha, name))}

    @cached_property
    def _max_token_count(self) -> int:
        return max(map(len, self._token_indices), default=0)
