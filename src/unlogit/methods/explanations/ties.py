"""Contributions as linear functions of the parameters, and rows on which as many as possible are estimated to tie."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from unlogit.inputs import domain
from unlogit.methods.explanations.interpretation import InputColumns, list_input_columns
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Floats, Ints, Mask, Sparse

_LEVEL_GRID_SIZE = 64
# Rows of one round tie under parameters that are displaced by this many spreads, so that they differ. Empirical.
_BATCH_JITTER = 0.7


class _Values(NamedTuple):
    """The values among which each input chooses: its levels, or the limits of its range, and a missing value."""

    # Shape (values, inputs). An input with fewer values repeats them.
    rows: Floats
    matrix: Floats


@dataclass(frozen=True, eq=False)
class ContributionModel:
    """The parameters are the scaled weights and then, for a free reference, an offset for every input but the first."""

    design: Design
    inputs: list[InputColumns]
    # The design row at which every contribution is zero, before the offsets.
    reference: Floats
    has_offsets: bool
    # Whether contributions are ranked by size. The parameters are then the slopes' magnitudes.
    is_absolute: bool = False

    @classmethod
    def from_design(cls, design: Design, has_offsets: bool) -> Self:
        schema = design.terms.schema
        rows = schema.dense_examples if len(schema.dense_examples) else domain.compute_central_row(schema)[None]
        return cls(design, list_input_columns(design), design.build_matrix(rows).mean(axis=0), has_offsets)

    @property
    def parameter_count(self) -> int:
        return self.design.column_count + self.has_offsets * (len(self.inputs) - 1)

    @cached_property
    def _owners(self) -> Ints:
        """For each parameter, the position of its input in `inputs`; −1 for the intercept."""
        owners = np.r_[np.full(self.design.column_count, -1), 1 : len(self.inputs)][: self.parameter_count]
        for position, item in enumerate(self.inputs):
            owners[item.column_indices] = position
        return owners

    @cached_property
    def _is_owned(self) -> Sparse:
        """Shape (inputs, parameters), with 1 where the parameter belongs to the input."""
        return sparse.csr_array(self._owners == np.arange(len(self.inputs))[:, None], dtype=float)

    def compute_contributions(self, matrix: Floats, parameters: Floats) -> Floats:
        """Return shape (rows, inputs) for the design `matrix`."""
        return self.sum_features(self.build_features(matrix).T, parameters).T

    def sum_features(self, features: Floats, parameters: Floats) -> Floats:
        """Return the contributions (inputs, rows), given `features` (parameters, rows)."""
        return np.asarray(self._is_owned @ (features * parameters[:, None]))

    def build_differences(self, matrix: Floats, row_indices: Ints, winners: Ints, losers: Ints) -> Sparse:
        """Return one input's contribution less another's at each of `row_indices`, as a function of the parameters."""
        signs = (self._is_owned[winners] - self._is_owned[losers]).tocoo()
        features = self.build_features(matrix)[row_indices[signs.row], signs.col]
        return sparse.csr_array((signs.data * features, signs.coords), signs.shape)

    @cached_property
    def reference_row(self) -> Floats:
        """`reference` in the inputs' units, if every term is a numeric input."""
        design, row = self.design, self.design.terms.schema.low.copy()
        row[design.terms.raw_input_indices[design.term_indices]] = (
            design.midpoints + self.reference[1:] * design.half_ranges
        )
        return row

    @cached_property
    def values(self) -> _Values:
        schema = self.design.terms.schema
        columns = [
            [*(range(len(item.levels)) if item.levels else (item.low, item.high)), *[np.nan] * item.missing]
            for item in schema.inputs
        ]
        rows = np.array([np.resize(column, max(map(len, columns))) for column in columns], dtype=float).T
        if self.is_absolute:
            is_low = 2 * self.reference_row < schema.low + schema.high
            rows = np.array([self.reference_row, np.where(is_low, schema.high, schema.low)])
        return _Values(rows, self.design.build_matrix(rows))

    def build_features(self, matrix: Floats) -> Floats:
        features = np.abs(matrix - self.reference) if self.is_absolute else matrix - self.reference
        return np.hstack([features, np.ones((len(matrix), self.parameter_count - matrix.shape[1]))])


@dataclass(frozen=True, eq=False)
class TiePlanner:
    model: ContributionModel
    centre: Floats
    # Samples of the centre's error, shape (parameters, samples).
    displacements: Floats
    # Whether reasons are given, in this direction, only for rows with a positive score.
    is_one_sided: bool

    def select_tie(self, rng: np.random.Generator, is_jittered: bool) -> Floats:
        """Return a row that ties at the contribution of a value whose contribution is uncertain."""
        weights = (self._variances * self._is_rankable).ravel() ** 2 + 1e-300
        index = np.unravel_index(rng.choice(len(weights), p=weights / weights.sum()), self._variances.shape)
        mixture = rng.normal(size=self.displacements.shape[1]) / np.sqrt(self.displacements.shape[1])
        parameters = self.centre + is_jittered * _BATCH_JITTER * self.displacements @ mixture
        contributions = self.model.compute_contributions(self.model.values.matrix, parameters)
        return self._build_row(contributions, max(float(contributions[index]), self._min_level))

    @property
    def unranked_variance_fraction(self) -> float:
        """The fraction of the uncertainty that only labels can reduce: the intercept's and favourable levels'."""
        is_numeric = ~self.model.design.terms.schema.categorical[self._input_indices]
        # One rankable limit of a number fixes its slope.
        is_unranked = ~self._is_rankable & ~(is_numeric & self._is_rankable.any(axis=0))
        intercept_variance = np.mean((self.model.reference @ self.displacements[: len(self.model.reference)]) ** 2)
        unranked = np.sum((self._variances * is_unranked).max(axis=0)) + intercept_variance
        return float(unranked / (unranked + np.sum((self._variances * self._is_rankable).max(axis=0)) + 1e-300))

    @cached_property
    def _input_indices(self) -> Ints:
        return np.array([item.input_index for item in self.model.inputs])

    @cached_property
    def _contributions(self) -> Floats:
        return self.model.compute_contributions(self.model.values.matrix, self.centre)

    @cached_property
    def _variances(self) -> Floats:
        matrix = self.model.values.matrix
        errors = np.array([self.model.compute_contributions(matrix, item) for item in self.displacements.T])
        if self.model.has_offsets:  # a shift of all contributions changes no ranking
            errors -= np.median(errors, axis=(1, 2), keepdims=True)
        return np.mean(errors**2, axis=0)

    @cached_property
    def _min_level(self) -> float:
        """The lowest level to which every contribution can be held while the row still gets reasons."""
        contributions = self._contributions
        level = float(contributions.min(axis=0).max())
        if not self.is_one_sided:
            return level
        levels = np.linspace(level, contributions.max(), _LEVEL_GRID_SIZE)
        rows = np.array([self._build_row(contributions, item) for item in levels.tolist()])
        scores = self.model.design.build_matrix(rows) @ self.centre[: self.model.design.column_count]
        return float(levels[min(np.searchsorted(scores, 0.0), len(levels) // 2)])

    @cached_property
    def _is_rankable(self) -> Mask:
        """Which values can tie at the top. A number's lower limit stands for its values down to `_min_level`."""
        is_rankable = self._contributions + np.sqrt(self._variances) >= self._min_level
        is_numeric = ~self.model.design.terms.schema.categorical[self._input_indices]
        return is_rankable | (is_numeric & is_rankable.any(axis=0) & self.model.has_offsets)

    def _build_row(self, contributions: Floats, level: float) -> Floats:
        """Give each input the value whose contribution is nearest to `level` from below."""
        schema, indices = self.model.design.terms.schema, self._input_indices
        values, row = self.model.values.rows[:, indices], schema.low.copy()
        gaps = np.where(contributions <= level + np.sqrt(self._variances), np.abs(level - contributions), np.inf)
        value_indices = np.where(np.isfinite(gaps).any(axis=0), gaps.argmin(axis=0), contributions.argmin(axis=0))
        row[indices] = values[value_indices, np.arange(len(indices))]
        rise = contributions[1] - contributions[0]
        fractions = (level - contributions[0]) / np.where(rise == 0, 1e-300, rise)
        is_solved = ~schema.categorical[indices] & (fractions >= 0) & (fractions <= 1)
        is_solved &= ~np.isnan(row[indices]) | (gaps.min(axis=0) > np.sqrt(self._variances).max(axis=0))
        solved = values[0] + np.clip(fractions, 0, 1) * (values[1] - values[0])
        solved = np.where(schema.continuous[indices], solved, np.sign(rise) * np.floor(np.sign(rise) * solved + 1e-9))
        row[indices] = np.where(is_solved, solved, row[indices])
        return row
