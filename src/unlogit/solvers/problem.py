"""A dataset prepared for fitting."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unlogit.answers.answers import Dataset
from unlogit.observation.quantiser import Quantiser
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Floats

_SAMPLE_ROW_COUNT = 2000


@dataclass(frozen=True, eq=False)
class Problem:
    """What all hypotheses share. `matrix` is the design matrix of the dataset's rows."""

    design: Design
    dataset: Dataset
    matrix: Floats
    quantiser: Quantiser

    def subsample_rows(self, row_count: int) -> Problem:
        """Return about `row_count` evenly spaced answers at most, including every distinct label."""
        if len(self.dataset) <= row_count:
            return self
        answers, row_indices = (
            self.dataset.answers,
            np.arange(0, len(self.dataset), len(self.dataset) // row_count + 1),
        )
        if answers.values.shape[1] == 1 and len(self.quantiser.values) < row_count:
            row_indices = np.union1d(row_indices, np.unique(answers.values, return_index=True)[1])
        return Problem(self.design, self.dataset.take_rows(row_indices), self.matrix[row_indices], self.quantiser)

    @property
    def sample(self) -> Problem:
        """A subset that refutes most hypotheses quickly. Its refutations also hold for the whole dataset."""
        return self._subsample if len(self.dataset) > 10 * _SAMPLE_ROW_COUNT else self

    @cached_property
    def _subsample(self) -> Problem:
        """Caching `self` would make a reference cycle, and keep the matrix until a full garbage collection."""
        return self.subsample_rows(_SAMPLE_ROW_COUNT + 20 * self.design.column_count)
