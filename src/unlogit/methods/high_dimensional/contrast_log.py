"""The queries to a high-dimensional model, each paired with the answer that it is compared against.

An answer index is a position in `oracle.get_answers()`. A delta is the change in a term's value from the base row.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from unlogit.acquisition.initial_design import compute_coordinate_steps
from unlogit.answers.transcript import Phase
from unlogit.inputs.batch import Batch, DeltaBatch
from unlogit.models.factors import Level
from unlogit.models.terms import Terms
from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.hypothesis import Hypothesis
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Codes, Floats, Ints, Mask, Sparse


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Term `term_indices[i]` is `deltas[i]` higher in answer `after_indices[i]` than in answer `before_indices[i]`.

    With `reference_offsets`, `before_indices` is unused: the reference inputs were moved by those rows, and their
    known weights give the score before the step.
    """

    term_indices: Ints
    deltas: Floats
    after_indices: Ints
    before_indices: Ints
    reference_offsets: Floats | None = None


class InactiveGroups(NamedTuple):
    """Groups of terms that were changed together without changing the answer."""

    contrasts: Contrasts
    # The smallest effect that would have been detected, relative to the score. Infinite if nothing is known.
    detection_limit: float


@dataclass(frozen=True, eq=False)
class BracketedGroups:
    """Groups of terms whose effect on the score is less than that of moving the reference inputs by `bracket_width`."""

    term_indices: Ints
    deltas: Floats
    bracket_width: Floats


class Steps(NamedTuple):
    """For each term, the new value of its input and the resulting change in the term."""

    values: Floats
    deltas: Floats


@dataclass(frozen=True, eq=False)
class ReferenceInputs:
    """A few terms whose weights are known accurately."""

    term_indices: Ints
    # By hypothesis, shape (1 + terms, scores): the base row's scores, then the weights.
    weights: dict[Hypothesis, IntervalArray]

    def get_weights(self, hypothesis: Hypothesis) -> IntervalArray | None:
        return self.weights.get(replace(hypothesis, is_float32=False))

    def predict_scores(self, hypothesis: Hypothesis, offsets: Floats) -> IntervalArray:
        """Return the scores of the base row with the reference inputs moved by each row of `offsets`."""
        matrix = sparse.csr_array(np.column_stack([np.ones(len(offsets)), offsets]))
        return self.weights[replace(hypothesis, is_float32=False)].left_multiply(matrix)


@dataclass(eq=False)
class ContrastLog:
    oracle: Oracle
    terms: Terms
    base: Floats
    # The index of the base row's answer.
    base_answer_index: int
    contrasts: list[Contrasts] = field(default_factory=list)
    inactive_groups: list[InactiveGroups] = field(default_factory=list)
    bracketed_groups: list[BracketedGroups] = field(default_factory=list)
    # Batches and their answer indices. They determine no weight, but can refute a hypothesis.
    test_batches: list[tuple[Batch, Ints]] = field(default_factory=list)
    # Collinear rows: each one's position along the line, and its answer index. The first is at position 0.
    line_probes: list[tuple[Floats, Ints]] = field(default_factory=list)
    # The answer indices of the verifier's test rows, which are also in `test_batches`.
    check_answer_indices: Ints = field(default_factory=lambda: np.empty(0, dtype=int))
    reference_inputs: ReferenceInputs | None = None
    # Whether the answers on the reference inputs alone refuted every hypothesis.
    is_reference_fit_refuted: bool = False
    _test_delta_cache: dict[Batch, Sparse] = field(default_factory=dict)

    @cached_property
    def input_indices(self) -> Ints:
        """The index of each term's input."""
        return np.array([term[0].input_indices[0] for term in self.terms], dtype=int)

    @cached_property
    def is_numeric(self) -> Mask:
        return self.terms.raw_input_indices >= 0

    @cached_property
    def half_ranges(self) -> Floats:
        low, high = self.terms.ranges
        return (high - low) / 2

    @property
    def is_measured(self) -> Mask:
        """Which terms have a contrast of their own."""
        is_measured = np.zeros(len(self.terms), dtype=bool)
        for contrasts in self.contrasts:
            is_measured[contrasts.term_indices] = True
        return is_measured

    @cached_property
    def is_free(self) -> Mask:
        """Which terms are numeric, non-constant and unconstrained, so that any subset of them can change together."""
        is_constrained = np.asarray(self.terms.schema.inequalities[0].any(axis=0))
        return np.asarray(self.is_numeric & (self.half_ranges > 0) & ~is_constrained[self.input_indices])

    def get_latest_contrasts(self, with_offsets: bool) -> Contrasts:
        """Return each term's last step from the base row, with or without reference offsets. No step has delta 0."""
        term_count = len(self.terms)
        reference_count = len(self.reference_inputs.term_indices) if self.reference_inputs and with_offsets else 0
        deltas, after_indices = np.zeros(term_count), np.zeros(term_count, dtype=int)
        offsets = np.zeros((term_count, reference_count))
        for contrasts in self.contrasts:
            if (contrasts.reference_offsets is not None) == with_offsets:
                is_from_base = (contrasts.before_indices == self.base_answer_index) | with_offsets
                term_indices = contrasts.term_indices[is_from_base]
                deltas[term_indices] = contrasts.deltas[is_from_base]
                after_indices[term_indices] = contrasts.after_indices[is_from_base]
                offsets[contrasts.term_indices] = (
                    0 if contrasts.reference_offsets is None else contrasts.reference_offsets
                )
        return Contrasts(
            np.arange(term_count), deltas, after_indices, np.full(term_count, self.base_answer_index), offsets
        )

    def compute_steps(self, term_indices: Ints, fractions: Floats | float) -> Steps:
        """Step each term from the base row. A numeric input moves `fractions` of the distance to its farther limit."""
        schema, input_indices, is_numeric = (
            self.terms.schema,
            self.input_indices[term_indices],
            self.is_numeric[term_indices],
        )
        input_fractions = np.zeros(len(schema))
        input_fractions[input_indices[is_numeric]] = np.broadcast_to(fractions, len(term_indices))[is_numeric]
        changed_indices, changed_values = compute_coordinate_steps(schema, self.base, input_fractions)
        is_numeric_change = ~schema.categorical[changed_indices] & ~np.isnan(changed_values)
        stepped_row = self.base.copy()
        stepped_row[changed_indices[is_numeric_change]] = changed_values[is_numeric_change]
        values = stepped_row[input_indices]
        for index in np.flatnonzero(~is_numeric):
            factor = self.terms.items[term_indices[index]][0]
            values[index] = factor.code if isinstance(factor, Level) else np.nan
        return Steps(values, np.where(is_numeric, values - self.base[input_indices], 1.0))

    def query_steps(self, term_indices: Ints, fractions: Floats | float, phase: Phase) -> int:
        """Query one step per term, record the contrasts, and return the number of answers."""
        values, deltas = self.compute_steps(term_indices, fractions)
        batch = DeltaBatch.from_single_entries(self.base, self.input_indices[term_indices], values)
        nonzero_indices = np.flatnonzero(deltas)
        row_indices, after_indices = query_with_indices(self.oracle, batch.take_rows(nonzero_indices), phase)
        step_indices, before_indices = nonzero_indices[row_indices], np.full_like(after_indices, self.base_answer_index)
        self.contrasts.append(
            Contrasts(term_indices[step_indices], deltas[step_indices], after_indices, before_indices)
        )
        return len(after_indices)

    def query_test_rows(self, rows: Codes, phase: Phase) -> Ints:
        """Query `rows`, append them to `test_batches`, and return the indices of those that were answered."""
        batch = DeltaBatch.from_rows(self.base, rows)
        row_indices, answer_indices = query_with_indices(self.oracle, batch, phase)
        self.test_batches.append((batch.take_rows(row_indices), answer_indices))
        return row_indices

    def set_base(self, row: Floats, answer_index: int) -> None:
        self.base = row
        self.base_answer_index = answer_index
        self._test_delta_cache = {}

    def compute_row_deltas(self, rows: Codes) -> Sparse:
        """Return each term's change from the base row, shape (rows, terms)."""
        return sparse.csr_array(self.terms.build_matrix(rows) - self.terms.build_matrix(self.base[None]))

    def compute_central_deltas(self) -> Sparse:
        """Return the deltas of the centre of the numeric ranges, shape (1, terms)."""
        schema = self.terms.schema
        return self.compute_row_deltas(np.where(schema.categorical, self.base, (schema.low + schema.high) / 2)[None])

    def compute_batch_deltas(self, batch: Batch) -> Sparse:
        chunk_deltas = [
            self.compute_row_deltas(batch.take_rows(chunk).to_codes())
            for chunk in batch.iterate_chunks(self.terms.schema)
        ]
        return sparse.vstack([sparse.csr_array((0, len(self.terms))), *chunk_deltas], format="csr")

    def compute_test_deltas(self) -> Sparse:
        for batch, _ in self.test_batches:
            if batch not in self._test_delta_cache:
                self._test_delta_cache[batch] = self.compute_batch_deltas(batch)
        return sparse.vstack([self._test_delta_cache[batch] for batch, _ in self.test_batches], format="csr")
