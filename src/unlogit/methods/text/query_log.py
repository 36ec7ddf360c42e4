"""The queried texts, and the purpose of each.

A text index is a position in `TextQueryLog.texts`. An answer index is a position in `oracle.get_answers()`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from scipy import sparse

from unlogit.answers.transcript import Phase
from unlogit.inputs.batch import TextBatch
from unlogit.inputs.input import Input
from unlogit.methods.text.text_generator import TextGenerator
from unlogit.models.terms import Terms
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Ints, Sparse

# Marks an absent entry in an array of text or term indices.
NO_INDEX = -1


class TextStyle(IntEnum):
    """In order of the assumptions that a text tests. The first style that a model fails shows what it lacks."""

    # Only terms that have been measured.
    COMPOSED = 0
    # Adjacent words, which may form bigrams.
    CONTIGUOUS = 1
    # An unmodified example, which the target may tokenise differently.
    VERBATIM = 2
    # May contain terms outside the candidate vocabulary, so it refutes no hypothesis.
    AUXILIARY = 3


@dataclass(frozen=True)
class Anchors:
    """Words with large weights, which are solved first. The other terms' IDF is measured relative to theirs."""

    score_index: int
    # The term indices of the anchors that raise and lower that score, by decreasing signal-to-noise ratio.
    positive: tuple[int, ...]
    negative: tuple[int, ...]

    @property
    def primary(self) -> list[int]:
        """The root anchor, whose IDF is defined as 1, then one of the opposite sign if there is any, then a third."""
        return [*self.positive[:1], *self.negative[:1], *self.positive[1:], *self.negative[1:]][:3]


class TextQueryLog:
    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self.generator = TextGenerator.from_schema(oracle.schema)
        self.terms = Terms.from_schema(oracle.schema)
        # For each term, the shortest text that contains it.
        self.term_texts = list(oracle.schema.names)
        self.texts: list[str] = []
        # For each text: its answer index, its style, and its count of each term.
        self.answer_indices = np.empty(0, dtype=int)
        self.styles = np.empty(0, dtype=int)
        self.term_counts: Sparse = sparse.csr_array((0, len(self.terms)))
        self._index_by_text: dict[str, int] = {}
        # The text index of the filler alone, whose score is the intercept.
        self.baseline_index = NO_INDEX
        self.check_indices = np.empty(0, dtype=int)
        self.anchors: Anchors | None = None
        # For each term: the text index of the term alone; up to two anchors that were appended to that text; and the
        # text indices with the first anchor and with both.
        self.single_term_indices = np.full(len(self.terms), NO_INDEX)
        self.pair_anchors = np.full((len(self.terms), 2), NO_INDEX)
        self.pair_text_indices = np.full((len(self.terms), 2), NO_INDEX)

    @property
    def word_count(self) -> int:
        """The single words come first among the terms, and any bigrams after them."""
        return len(self.oracle.schema)

    @property
    def primary_anchors(self) -> Ints:
        return np.array(self.anchors.primary if self.anchors else [], dtype=int)

    def find_anchor_texts(self) -> Ints:
        """Return the indices of the composed texts that contain only primary anchors."""
        is_other_term = np.ones(len(self.terms))
        is_other_term[self.primary_anchors] = 0
        return np.flatnonzero((self.term_counts @ is_other_term == 0) & (self.styles == TextStyle.COMPOSED))

    def group_remaining_terms(self) -> list[Ints]:
        """Return the queried terms other than primary anchors in solve order: words, then the bigrams made of them."""
        term_indices = np.setdiff1d(np.flatnonzero(self.single_term_indices != NO_INDEX), self.primary_anchors)
        is_word = term_indices < self.word_count
        return [group for group in (term_indices[is_word], term_indices[~is_word]) if len(group)]

    def query_texts(self, texts: Sequence[str], phase: Phase, style: TextStyle = TextStyle.COMPOSED) -> Ints:
        """Return each text's index, or `NO_INDEX` if it got no answer. No text is queried twice."""
        new_texts = [text for text in dict.fromkeys(texts) if self.is_new(text)]
        row_indices, answer_indices = query_with_indices(self.oracle, TextBatch(self.oracle.schema, new_texts), phase)
        answered_texts = [new_texts[row_index] for row_index in row_indices.tolist()]
        self.add_texts(answered_texts, answer_indices, [style] * len(answered_texts))
        return np.array([self._index_by_text.get(text, NO_INDEX) for text in texts], dtype=int)

    def add_texts(self, texts: Sequence[str], answer_indices: Ints, styles: Sequence[TextStyle]) -> Ints:
        """Record new texts that the oracle has answered, and return their text indices."""
        start = len(self.texts)
        self._index_by_text |= {text: index for index, text in enumerate(texts, start)}
        self.texts += texts
        self.answer_indices = np.r_[self.answer_indices, answer_indices]
        self.styles = np.r_[self.styles, np.array(styles, dtype=int)]
        self.term_counts = sparse.vstack([self.term_counts, self._count_terms(texts)], format="csr")
        return np.arange(start, len(self.texts))

    def is_new(self, text: str) -> bool:
        return text not in self._index_by_text

    def query_single_terms(self, term_indices: Ints) -> None:
        self.single_term_indices[term_indices] = self.query_texts(
            [self.term_texts[index] for index in term_indices], "solve"
        )

    def get_prefix_indices(self, term_indices: Ints, pair_index: int) -> Ints:
        """Return the indices of the texts to which anchor number `pair_index` (0 or 1) of each term is appended."""
        return self.single_term_indices[term_indices] if pair_index == 0 else self.pair_text_indices[term_indices, 0]

    def query_pairs(self, term_indices: Ints, anchor_indices: Ints, pair_index: int) -> None:
        """Query each term's prefix text with its anchor appended."""
        pairs = zip(self.get_prefix_indices(term_indices, pair_index).tolist(), anchor_indices.tolist(), strict=True)
        texts = [
            self.generator.join_separated((self.texts[text_index], self.term_texts[anchor_index]))
            for text_index, anchor_index in pairs
        ]
        self.pair_text_indices[term_indices, pair_index] = self.query_texts(texts, "solve")
        self.pair_anchors[term_indices, pair_index] = anchor_indices

    def add_bigrams(self, pairs: Sequence[tuple[str, str]], stop_words: frozenset[str]) -> Ints:
        """Add `pairs` to the terms, and return the indices of those that are new."""
        schema, previous_term_count = self.terms.schema, len(self.terms)
        new_pairs = {" ".join(pair): pair for pair in pairs if " ".join(pair) not in schema.input_indices}
        inputs = [*schema.inputs, *(Input(name, "integer") for name in new_pairs)]
        splitter = replace(schema.splitter, bigrams=True, skipped=stop_words)
        self.terms = Terms.from_schema(replace(schema, inputs=inputs, splitter=splitter))
        self.oracle.raise_default_budget(len(self.terms))
        self.term_texts += map(self.generator.join_adjacent, new_pairs.values())
        self.single_term_indices = np.r_[self.single_term_indices, np.full(len(new_pairs), NO_INDEX)]
        padding = np.full((len(new_pairs), 2), NO_INDEX)
        self.pair_anchors = np.vstack([self.pair_anchors, padding])
        self.pair_text_indices = np.vstack([self.pair_text_indices, padding])
        self.term_counts = self._count_terms(self.texts)
        return np.arange(previous_term_count, len(self.terms))

    def _count_terms(self, texts: Sequence[str]) -> Sparse:
        return self.terms.schema.splitter.count_terms(texts, self.terms.schema.input_indices)
