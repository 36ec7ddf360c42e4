"""The agreement of a copy on a log's own rows, leaving out those to which it was fitted."""

from dataclasses import dataclass

import numpy as np

from unlogit.inputs.batch import DenseBatch
from unlogit.models.model import Model
from unlogit.utils.arrays import Codes, Floats, Ints
from unlogit.verification.agreement import MAX_ERROR_FRACTION, EvaluationSet

# As many rows as `EvaluationSet` draws from the domain.
_MAX_ROW_COUNT = 20_000
# Half a disagreement is added to each class (Jeffreys' prior), so that a few rows cannot establish a high agreement.
_PRIOR_DISAGREEMENT_COUNT = 0.5
# A copy is tested on at least this many rows for each disagreement that the threshold allows, or on half of all.
_ROWS_PER_ALLOWED_DISAGREEMENT = 3


@dataclass(frozen=True, eq=False)
class Traffic:
    """A sample of the distinct rows of a log. Copies must have the terms and the link of `true_model`."""

    true_model: Model
    term_matrix: Floats
    outputs: Floats
    # For each row of the log, its index in the sample, or the sample's size if it is not there.
    sample_indices: Ints
    # The largest error of each output that counts as agreement, or None if decisions count.
    max_errors: Floats | None
    min_test_row_count: int

    @classmethod
    def from_rows(cls, domain: EvaluationSet, rows: Codes, required_agreement: float) -> Traffic:
        _, first_indices, distinct_indices = np.unique(
            DenseBatch(rows).compute_hashes(), return_index=True, return_inverse=True
        )
        selected = np.random.default_rng(0).permutation(len(first_indices))[:_MAX_ROW_COUNT]
        sample_indices = np.full(len(first_indices), len(selected))
        sample_indices[selected] = np.arange(len(selected))
        model, sample = domain.true_model, rows[first_indices[selected]]
        outputs = model.compute_outputs(model.compute_scores(sample))
        output_range = np.diff(np.quantile(outputs, [0.01, 0.99], axis=0), axis=0)[0]
        max_errors = None if domain.has_decisions else MAX_ERROR_FRACTION * output_range
        test_row_count = min(round(_ROWS_PER_ALLOWED_DISAGREEMENT / (1 - required_agreement)), len(sample) // 2)
        term_matrix = model.terms.build_matrix(sample)
        return cls(model, term_matrix, outputs, sample_indices[distinct_indices], max_errors, test_row_count)

    def count_testable_rows(self, row_indices: Ints) -> int:
        """Return the length of the longest prefix of `row_indices` that leaves enough rows to test a fit to it."""
        indices, first_positions = np.unique(self.sample_indices[row_indices], return_index=True)
        first_positions = np.sort(first_positions[indices < len(self.outputs)])
        max_count = len(self.outputs) - self.min_test_row_count
        return len(row_indices) if len(first_positions) <= max_count else int(first_positions[max_count])

    def measure_agreement(self, copy: Model, fitted_row_indices: Ints) -> float:
        """Return the agreement on the other rows, or 0 if they all have one class."""
        is_tested = np.ones(len(self.outputs) + 1, dtype=bool)
        is_tested[self.sample_indices[fitted_row_indices]] = False
        is_tested = is_tested[:-1]
        outputs = copy.compute_outputs(self.term_matrix @ copy.weights[:, 1:].T + copy.weights[:, 0])
        if self.max_errors is None:
            classes = self.outputs.argmax(axis=1)
            is_correct = outputs.argmax(axis=1) == classes
        else:
            classes = np.zeros(len(outputs), dtype=int)
            is_correct = (np.abs(outputs - self.outputs) <= self.max_errors).all(axis=1)
        row_counts = np.bincount(classes[is_tested])
        if np.count_nonzero(row_counts) < (2 if self.max_errors is None else 1):
            return 0.0
        correct_counts = np.bincount(classes[is_tested], is_correct[is_tested])
        fractions = (correct_counts + _PRIOR_DISAGREEMENT_COUNT) / (row_counts + 2 * _PRIOR_DISAGREEMENT_COUNT)
        return float(fractions[row_counts > 0].mean())
