"""Generation of texts that tokenise into exactly the intended words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.utils.errors import InputError, shorten_repr

_DELIMITERS = (" ", "\n", ",", ";", "|", "/", "")
# Out-of-vocabulary tokens. The first that the token pattern matches as one word is used.
_FILLERS = ("zqxjvkw", "ZQXJVKW", "9081726354", "#zqxjvkw", "zqx", "ʬ")
# In words. A long sum of rounded weights has bounds too wide to test a model.
_MAX_PASSAGE_LENGTH = 12


@dataclass(frozen=True)
class TextGenerator:
    delimiter: str
    # An out-of-vocabulary word. Alone it gives the intercept, since servers often reject an empty text.
    filler: str
    # Whether `filler` may be inserted between words, to keep them from forming a bigram.
    can_separate: bool = True

    @classmethod
    def from_schema(cls, schema: Schema) -> TextGenerator:
        tokenise = schema.splitter.split_words
        sample = [word for word in schema.names[:: len(schema) // 50 + 1] if tokenise(word) == [word]] * 2
        delimiters = (delimiter for delimiter in _DELIMITERS if sample and tokenise(delimiter.join(sample)) == sample)
        delimiter = next(delimiters, None)
        if delimiter is None:
            raise InputError(
                f"token_pattern does not match words such as {shorten_repr(schema.names[0], 40)} when they are joined "
                "into a new text. Pass a token_pattern that matches a whole word by itself."
            )
        fillers = (word for word in _FILLERS if tokenise(word) == [word] and word not in schema.input_indices)
        filler = next(fillers, "")
        return cls(delimiter, filler, bool(filler))

    def disable_separation(self) -> TextGenerator:
        """Return a copy that never inserts `filler` between words."""
        return TextGenerator(self.delimiter, self.filler, False)

    def join_adjacent(self, words: Iterable[str]) -> str:
        return self.delimiter.join(words)

    def join_separated(self, parts: Iterable[str]) -> str:
        """Join `parts` with `filler` between them if `can_separate`, so that they form no new bigram."""
        separator = f"{self.delimiter}{self.filler}{self.delimiter}" if self.can_separate else self.delimiter
        return separator.join(parts)


def sample_word_lists(
    words: Sequence[str], list_count: int, rng: np.random.Generator, max_draw_count: int = 8
) -> list[list[str]]:
    """Sample lists of `words`. Some words are repeated, which tests the term-frequency function."""
    word_lists = []
    for draw_count in rng.integers(2, max_draw_count + 1, list_count):
        word_indices = rng.integers(len(words), size=draw_count)
        repeated_indices = np.repeat(word_indices, rng.geometric(0.6, len(word_indices)))
        word_lists.append([words[int(index)] for index in rng.permutation(repeated_indices)])
    return word_lists


def sample_passages(
    examples: Sequence[Sequence[str]], passage_count: int, rng: np.random.Generator
) -> list[Sequence[str]]:
    """Sample sequences of adjacent words from the tokenised `examples`."""
    example_indices = rng.integers(len(examples), size=passage_count).tolist() if examples else []
    sources = [examples[index] for index in example_indices]
    lengths = rng.integers(2, _MAX_PASSAGE_LENGTH + 1, len(sources)).tolist()
    starts = [int(rng.integers(max(len(words) - size, 0) + 1)) for words, size in zip(sources, lengths, strict=True)]
    return [words[start : start + size] for words, start, size in zip(sources, starts, lengths, strict=True)]
