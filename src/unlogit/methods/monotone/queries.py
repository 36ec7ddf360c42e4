"""The search's interface to the oracle, which keeps queries in reserve for the check."""

from dataclasses import dataclass, field

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.input import Label
from unlogit.methods.monotone.ranking import extract_keys
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Codes, Floats, Ints


@dataclass(frozen=True)
class Querier:
    oracle: Oracle
    reserved_query_count: int
    _label_keys: dict[Label, int] = field(default_factory=dict)

    @property
    def remaining_query_count(self) -> int:
        return max(0, self.oracle.remaining_query_count - self.reserved_query_count)

    def query_indices(self, rows: Codes) -> Ints:
        """Return the index of each row's answer, or −1 if it is outside the domain, refused or over the budget."""
        oracle, indices = self.oracle, np.full(len(rows), -1)
        row_indices = np.flatnonzero(domain.is_in_domain(oracle.schema, rows))
        if not len(row_indices):
            return indices
        first_indices, inverse = np.unique(DenseBatch(rows[row_indices]).find_first_occurrences(), return_inverse=True)
        distinct_rows, answer_indices = rows[row_indices[first_indices]], np.full(len(first_indices), -1)
        sent_indices = np.flatnonzero(np.cumsum(oracle.is_new(distinct_rows)) <= self.remaining_query_count)
        if len(sent_indices):
            answered, found = query_with_indices(oracle, DenseBatch(distinct_rows[sent_indices]), "refine")
            answer_indices[sent_indices[answered]] = found
        indices[row_indices] = answer_indices[inverse]
        return indices

    def query_keys(self, rows: Codes) -> Floats:
        """Return numbers that are equal for equal answers, and NaN for a row without one."""
        indices, answers = self.query_indices(rows), self.oracle.get_answers()
        keys = extract_keys(answers)
        if keys is not None and answers.layout.shape == "label":  # a new label can renumber the others
            keys = np.array(
                [self._label_keys.setdefault(name, len(self._label_keys)) for name in answers.layout.classes]
            )[answers.labels]
        return np.full(len(rows), np.nan) if keys is None else np.where(indices >= 0, keys[indices], np.nan)
