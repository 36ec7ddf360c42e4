"""The solvers' coordinates: linearly independent terms, scaled to [−1, 1]."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from unlogit.inputs import domain
from unlogit.inputs.special_values import sample_evenly
from unlogit.models.terms import Terms
from unlogit.numerics.indicator_matrix import IndicatorMatrix
from unlogit.observation.intervals import compute_score_slack
from unlogit.utils.arrays import Codes, Floats, Ints, Mask

# A scaled column is collinear if its residual on the earlier columns has a smaller norm than this. Empirical.
_COLLINEARITY_TOLERANCE = 1e-6
# The number of rows of a long log that are processed at once.
_CHUNK_ROW_COUNT = 50_000
# The tolerance grows in proportion once a column's norm times this exceeds 1. Empirical.
_COLLINEARITY_NORM_FACTOR = 1e-3
# A weight is undetermined if its component in a null vector exceeds this. Empirical.
_NULL_SPACE_TOLERANCE = 1e-7
# Cholesky may replace QR if every pivot has this fraction of its column's norm, far above its roundoff.
_MIN_CHOLESKY_PIVOT = 1e-3
# A term that is centred anywhere in its range is at most twice its half-range from zero.
_MAX_CENTRED_MAGNITUDE = 2
_MIN_EXAMPLE_COUNT = 30
# The least standard deviation of a scaled column, so that a rare level's weight still has a prior.
_MIN_DEVIATION = 0.1
# The prior precision of the mean example's score, relative to that of a standardised weight. Empirical.
_INTERCEPT_PRECISION = 1.0
# A penalised fit gives correlated inputs similar weights, so this much of the prior has their correlation. Empirical.
_CORRELATED_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class Design:
    """Columns are the intercept, then the terms at `term_indices`. The other terms' weights are fixed at zero."""

    terms: Terms
    term_indices: Ints
    # Which raw weights (the intercept first) the rows leave undetermined.
    undetermined: Mask
    # Whether the target is known to read its inputs in float64, so that any float32 arithmetic follows their centring.
    has_float64_inputs: bool = False

    @classmethod
    def from_terms(cls, terms: Terms) -> Design:
        low, high = terms.ranges
        is_constant = low == high
        return cls(terms, np.flatnonzero(~is_constant), np.r_[np.any(is_constant & (low != 0)), is_constant])

    @classmethod
    def from_domain_sample(cls, terms: Terms, rng: np.random.Generator) -> Design:
        """Build a design for `terms` that may be collinear on the whole domain, as a formula's can be."""
        row_count = 2000 + 10 * len(terms)
        rows = [
            domain.sample_stratified(terms.schema, row_count, rng),
            domain.sample_corners(terms.schema, row_count // 4, rng),
        ]
        return cls.from_terms(terms).drop_collinear_columns(np.vstack(rows))

    @property
    def column_count(self) -> int:
        return 1 + len(self.term_indices)

    @cached_property
    def midpoints(self) -> Floats:
        return np.asarray(np.mean(self.terms.ranges, axis=0)[self.term_indices])

    @cached_property
    def half_ranges(self) -> Floats:
        return np.asarray(np.diff(self.terms.ranges, axis=0)[0, self.term_indices] / 2)

    def build_matrix(self, codes: Codes) -> Floats:
        matrix = np.ones((len(codes), self.column_count))
        for start in range(0, len(codes), _CHUNK_ROW_COUNT):  # in chunks, to hold only one copy of a long log
            chunk = slice(start, start + _CHUNK_ROW_COUNT)
            values = self.terms.build_matrix(codes[chunk])
            values = values if len(self.term_indices) == len(self.terms) else values[:, self.term_indices]
            values -= self.midpoints
            np.divide(values, self.half_ranges, out=matrix[chunk, 1:])
        return matrix

    @cached_property
    def example_rows(self) -> Codes:
        """A sample of the examples in the domain, or none if they are too few to describe a population."""
        rows = sample_evenly(self.terms.schema.dense_examples)
        rows = rows[domain.is_in_domain(self.terms.schema, rows)]
        return rows if len(rows) >= _MIN_EXAMPLE_COUNT else rows[:0]

    @cached_property
    def example_metric(self) -> Floats | None:
        """The prior precision of the weights of a model that was fitted to standardised rows like the examples."""
        if not len(self.example_rows):
            return None
        matrix = self.build_matrix(self.example_rows)
        means = matrix.mean(axis=0)
        centred = (matrix - means)[:, 1:]
        variances = np.maximum(centred.var(axis=0), _MIN_DEVIATION**2)
        covariance = (1 - _CORRELATED_FRACTION) * np.diag(variances) + _CORRELATED_FRACTION * centred.T @ centred / len(
            matrix
        )
        slope_precision = np.linalg.inv(covariance) * np.outer(variances, variances)
        return np.asarray(np.outer(means, means) * _INTERCEPT_PRECISION + linalg.block_diag(0, slope_precision))

    def unscale_weights(self, scaled_weights: Floats) -> Floats:
        """Convert `scaled_weights` (scores, columns) to raw weights (scores, 1 + terms)."""
        return self.assemble_weights(scaled_weights @ self.raw_intercept_row, scaled_weights[:, 1:], 0.0)

    def assemble_weights(self, intercepts: Floats, slopes: Floats, fill_value: float) -> Floats:
        """Arrange raw `intercepts` and scaled `slopes` as `Model.weights`, with `fill_value` for dropped terms."""
        weights = np.full((len(slopes), 1 + len(self.terms)), fill_value)
        weights[:, 0], weights[:, 1 + self.term_indices] = intercepts, slopes / self.half_ranges
        return weights

    @cached_property
    def raw_intercept_row(self) -> Floats:
        """The design row at which every term is zero."""
        return np.asarray(np.r_[1.0, -self.midpoints / self.half_ranges])

    def bound_roundoff(self, scaled_weights: Floats, is_float32: bool, min_summand: float = 0.0) -> Floats:
        """Bound the roundoff of each score as a target computes it. `min_summand` is added to each summand."""
        max_magnitudes = 1 + np.abs(self.midpoints) / self.half_ranges
        raw_summands = min_summand + np.column_stack(
            [np.abs(scaled_weights @ self.raw_intercept_row), np.abs(scaled_weights[:, 1:]) * max_magnitudes]
        )
        if not (is_float32 and self.has_float64_inputs):
            return compute_score_slack(is_float32, raw_summands)
        centred_summands = min_summand + _MAX_CENTRED_MAGNITUDE * np.abs(scaled_weights)
        return compute_score_slack(False, raw_summands) + compute_score_slack(True, centred_summands)

    def drop_collinear_columns(self, codes: Codes) -> Design:
        """Drop each column that is collinear with earlier ones on `codes`, and mark all involved as undetermined."""
        if len(codes) > _CHUNK_ROW_COUNT and self.drop_collinear_columns(codes[:_CHUNK_ROW_COUNT]) is self:
            return self
        chunks = (codes[start : start + _CHUNK_ROW_COUNT] for start in range(0, len(codes), _CHUNK_ROW_COUNT))
        columns = np.vstack([_compute_triangular_factor(self.build_matrix(chunk)) for chunk in chunks])
        min_norms = _COLLINEARITY_TOLERANCE * np.maximum(1, _COLLINEARITY_NORM_FACTOR * np.linalg.norm(columns, axis=0))
        if columns.shape == (self.column_count,) * 2 and np.all(np.abs(columns.diagonal()) > min_norms):
            return self  # one triangular factor, whose diagonal holds the residuals' norms
        basis, independent_indices = np.empty((len(columns), 0)), []
        for column_index, column in enumerate(columns.T):
            residual = column - basis @ (basis.T @ column)
            residual -= basis @ (basis.T @ residual)
            if np.linalg.norm(residual) > min_norms[column_index]:
                basis = np.column_stack([basis, residual / np.linalg.norm(residual)])
                independent_indices.append(column_index)
        if len(independent_indices) == self.column_count:
            return self
        null_space = np.delete(np.eye(self.column_count), independent_indices, axis=1)
        null_space[independent_indices] = -np.linalg.lstsq(
            columns[:, independent_indices], columns @ null_space, rcond=None
        )[0]
        undetermined = self.undetermined.copy()
        undetermined[1 + self.term_indices] |= (np.abs(null_space[1:]) > _NULL_SPACE_TOLERANCE).any(axis=1)
        undetermined[0] |= (np.abs(self.raw_intercept_row @ null_space) > _NULL_SPACE_TOLERANCE).any()
        return replace(
            self,
            term_indices=self.term_indices[np.array(independent_indices[1:], dtype=int) - 1],
            undetermined=undetermined,
        )


def _compute_triangular_factor(matrix: Floats) -> Floats:
    if (indicator_matrix := IndicatorMatrix.from_design(matrix)) is not None:
        factor = indicator_matrix.factorise_gram(np.ones(len(matrix)))
        if np.all(np.abs(factor.diagonal()) > _MIN_CHOLESKY_PIVOT * np.linalg.norm(factor, axis=0)):
            return factor
    return np.array(linalg.qr(matrix, mode="r")[0][: matrix.shape[1]])
