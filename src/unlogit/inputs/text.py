"""Text vectorisation as in scikit-learn: tokenising, counting terms and weighting the counts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from unlogit.utils.arrays import Floats, Sparse
from unlogit.utils.errors import InputError, shorten_repr

DEFAULT_TOKEN_PATTERN = r"(?u)\b\w\w+\b"

# The frequency of a term that occurs n times: n, 1, or 1 + ln n.
type Frequency = Literal["count", "binary", "sublinear"]


@dataclass(frozen=True)
class Splitter:
    """A tokeniser. With `bigrams`, pairs of adjacent words are terms too, after `skipped` words are removed."""

    token_pattern: str = DEFAULT_TOKEN_PATTERN
    lowercase: bool = True
    bigrams: bool = False
    skipped: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        try:
            groups = re.compile(self.token_pattern).groups
        except (re.error, TypeError, RecursionError, OverflowError) as error:
            raise InputError(
                f"token_pattern {shorten_repr(self.token_pattern)} is not a regular expression ({error}). Correct it."
            ) from None
        if groups > 1:
            raise InputError(f"token_pattern has {groups} capturing groups. Use at most one, and (?:...) for others.")

    def split_words(self, text: str) -> list[str]:
        return [word for word in re.findall(self.token_pattern, text.lower() if self.lowercase else text) if word]

    def list_bigrams(self, words: Sequence[str]) -> list[tuple[str, str]]:
        return list(pairwise(word for word in words if word not in self.skipped))

    def count_terms(self, texts: Sequence[str], term_indices: Mapping[str, int]) -> Sparse:
        """Count each term of `term_indices` in each text. Return shape (texts, terms)."""
        from scipy import sparse

        column_indices, row_pointers = list[int](), [0]
        for text in texts:
            terms = self.split_words(text)
            if self.bigrams:
                terms += map(" ".join, self.list_bigrams(terms))
            column_indices += [term_indices[term] for term in terms if term in term_indices]
            row_pointers.append(len(column_indices))
        counts = sparse.csr_array(
            (np.ones(len(column_indices)), column_indices, row_pointers), (len(texts), len(term_indices))
        )
        counts.sum_duplicates()
        return counts


@dataclass(frozen=True, eq=False)
class Weighting:
    """Maps term counts to the values that the weights multiply. `norm` is 2 for L2, 1 for L1 and 0 for none.

    `idf` is known only up to a common factor. It is 0 for a term that the model ignores, and 1 for every
    other if there is no norm, since it then merges into the weight.
    """

    frequency: Frequency
    norm: int
    idf: Floats

    @property
    def description(self) -> str:
        counts = "counts" if self.frequency == "count" else f"{self.frequency} counts"
        return f"TF-IDF of {counts} with L{self.norm} normalisation" if self.norm else counts

    def __call__(self, counts: Sparse) -> Sparse:
        values = compute_term_frequencies(counts, self.frequency)
        values.data *= self.idf[values.indices]
        if self.norm:
            norms = values.power(self.norm).sum(axis=1) ** (1 / self.norm)
            values.data /= np.repeat(np.where(norms > 0, norms, 1), np.diff(values.indptr))
        return values


def compute_term_frequencies(counts: Sparse, frequency: Frequency) -> Sparse:
    from scipy import sparse

    values = sparse.csr_array(counts, dtype=float, copy=True)
    if frequency == "sublinear":
        values.data = 1 + np.log(values.data)
    elif frequency == "binary":
        values.data = np.ones_like(values.data)
    return values


def extract_texts(rows: Any) -> list[str] | None:
    """Return the texts in a flat list, set, array or Series, with "" for missing values; None for anything else."""
    if isinstance(rows, set | frozenset):
        rows = sorted(rows, key=str)
    if not (isinstance(rows, list | tuple) or getattr(rows, "ndim", 0) == 1):
        return None
    items = list(rows)
    if not any(isinstance(item, str) for item in items):
        return None
    for entry_number, item in enumerate(items, 1):
        if not (isinstance(item, str) or item is None or str(item) in ("nan", "<NA>")):
            raise InputError(f"Entry {entry_number} of the texts is {shorten_repr(item, 60)}. Pass only strings.")
    return [str(item) if isinstance(item, str) else "" for item in items]


def require_texts(rows: Any) -> list[str]:
    texts = [rows] if isinstance(rows, str) else extract_texts(rows)
    if texts is None:
        raise InputError(f"This model takes texts; got {shorten_repr(rows, 80)}. Pass a list of texts.")
    return texts
