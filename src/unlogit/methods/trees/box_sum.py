"""A sum of weighted boxes, with its residual on every answer."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from unlogit.methods.trees.boxes import Box, evaluate_box
from unlogit.methods.trees.scheduler import NO_ANSWER, Scheduler
from unlogit.methods.trees.score_decoder import ScoreDecoder
from unlogit.numerics.interval_array import IntervalArray
from unlogit.utils.arrays import Floats, Ints, Mask, Sparse

# A prediction may miss by this many times its weights' errors, added in quadrature. Empirical.
_ERROR_FACTOR = 2.5
# Keeps the normal equations definite where two boxes hold the same rows.
_PRIOR_WEIGHT = 1e-9


@dataclass(eq=False)
class BoxTerm:
    box: Box
    # The answer at the box's corner nearest to the base row, which gave the weight.
    corner_index: int


class BoxSum:
    """Term 0 is the intercept, and its corner is the base row. A term that cancels keeps its index, at weight 0."""

    def __init__(self, scheduler: Scheduler, decoder: ScoreDecoder, base_index: int) -> None:
        self.scheduler, self.decoder, self.scores = scheduler, decoder, decoder.decode_scores()
        self.terms, self.term_indices = [BoxTerm((), base_index)], dict[Box, int]({(): 0})
        self.weights = self.scores.mid[[base_index]]
        self._variances = np.array([self.scores.half_width[base_index].max() ** 2])
        self.predictions = np.tile(self.weights, (len(scheduler.rows), 1))
        self._predicted_variances = np.tile(self._variances, len(scheduler.rows))
        # Every box's conditions as (input, low, high), padded with ones that always hold.
        self._conditions = np.empty((1, 0, 3))
        scheduler.listeners.append(self._read_new_rows)

    @property
    def base_row(self) -> Floats:
        return self.scheduler.rows[self.terms[0].corner_index]

    @property
    def is_active(self) -> Mask:
        return np.asarray(self.weights.any(axis=1) | (np.arange(len(self.weights)) == 0))

    def get_residuals(self, indices: Ints | int | slice) -> Floats:
        return np.asarray(self.scores.mid[indices] - self.predictions[indices])

    def get_tolerances(self, indices: Ints | int | slice) -> Floats:
        """Return how far a residual may be from its true value."""
        half_widths = (self.scores.high[indices] - self.scores.low[indices]) / 2
        return np.asarray(half_widths + _ERROR_FACTOR * np.sqrt(self._predicted_variances[indices])[..., None])

    def find_errors(self, indices: Ints | int | slice = slice(None)) -> Mask:
        """Return which answers the sum contradicts."""
        predictions = self.predictions[indices]
        margins = _ERROR_FACTOR * np.sqrt(self._predicted_variances[indices])[..., None]
        is_outside = (predictions + margins < self.scores.low[indices]) | (
            predictions - margins > self.scores.high[indices]
        )
        return np.asarray(is_outside.any(axis=-1))

    def is_wrong(self, index: int) -> bool:
        return index != NO_ANSWER and bool(self.find_errors(index))

    def evaluate_terms(self, rows: Floats) -> Mask:
        """Return which boxes hold each row, shape (rows, terms)."""
        is_inside = np.ones((len(rows), len(self.terms)), dtype=bool)
        for input_indices, low, high in self._conditions.transpose(1, 2, 0):
            values = rows[:, input_indices.astype(int)]
            is_inside &= (low <= values) & (values <= high)
        return is_inside

    def absorb_residual(self, box: Box, corner_index: int) -> None:
        """Add the residual of answer `corner_index` to the weight of `box`."""
        if (index := self.term_indices.get(box)) is None:
            index = self._append_term(BoxTerm(box, corner_index))
        weight = self.weights[index] + self.get_residuals(corner_index)
        variance = np.minimum(self.scores.half_width[corner_index], np.abs(weight).max()).max() ** 2
        if np.all(np.abs(weight) <= self.get_tolerances(corner_index)) and self.weights[index].any():
            weight, variance = 0 * weight, 0.0
        is_inside = evaluate_box(box, self.scheduler.rows)
        self.predictions[is_inside] += weight - self.weights[index]
        self._predicted_variances[is_inside] += variance - self._variances[index]
        self.weights[index], self._variances[index] = weight, variance

    def build_matrix(self, row_indices: Ints, term_indices: Ints) -> Sparse:
        rows = np.asfortranarray(self.scheduler.rows[row_indices])
        columns = [np.flatnonzero(evaluate_box(self.terms[index].box, rows)) for index in term_indices.tolist()]
        starts = np.cumsum([0, *map(len, columns)])
        return sparse.csc_array((np.ones(starts[-1]), np.concatenate(columns), starts), (len(rows), len(columns)))

    def refit_weights(self) -> None:
        """Spread the answers' rounding errors by weighted least squares, on the answers that the sum explains."""
        term_indices = np.flatnonzero(self.is_active)
        matrix = self.build_matrix(np.arange(len(self.predictions)), term_indices).tocsr()
        # Rows in the same boxes share their rounding error, so they count as one.
        _, groups, counts = np.unique(self.predictions[:, 0], return_inverse=True, return_counts=True)
        precisions = np.where(self.find_errors(), 0.0, 1 / self.scores.half_width.max(axis=1) / np.sqrt(counts[groups]))
        weighted, variances = sparse.diags_array(precisions) @ matrix, self._variances[term_indices]
        gram = (weighted.T @ weighted).toarray()
        gram[np.diag_indices_from(gram)] += _PRIOR_WEIGHT * (gram.diagonal() + 1 / variances.max())
        scales = np.outer(*[gram.diagonal() ** -0.5] * 2)
        covariance = linalg.inv(gram * scales, assume_a="pos") * scales
        residuals = self.get_residuals(slice(None)) * precisions[:, None]
        self.weights[term_indices] += covariance @ (weighted.T @ residuals)
        # A box whose corner saturates has a vague weight at first, which would hide the errors of every row in it.
        self._variances[term_indices] = np.minimum(variances, covariance.diagonal())
        self.predictions = matrix @ self.weights[term_indices]
        self._predicted_variances = matrix @ self._variances[term_indices]

    def _append_term(self, term: BoxTerm) -> int:
        width = max(self._conditions.shape[1], len(term.box))
        conditions = np.full((len(self.terms) + 1, width, 3), [0, -np.inf, np.inf])
        conditions[:-1, : self._conditions.shape[1]], conditions[-1, : len(term.box)] = self._conditions, term.box
        self._conditions, self.term_indices[term.box] = conditions, len(self.terms)
        self.weights, self._variances = np.vstack([self.weights, 0 * self.weights[:1]]), np.r_[self._variances, 0.0]
        self.terms.append(term)
        return len(self.terms) - 1

    def _read_new_rows(self) -> None:
        start = len(self.predictions)
        if len(rows := self.scheduler.rows[start:]):
            is_inside = self.evaluate_terms(rows)
            self.scores = IntervalArray.from_concatenation(self.scores, self.decoder.decode_scores(slice(start, None)))
            self.predictions = np.vstack([self.predictions, is_inside @ self.weights])
            self._predicted_variances = np.r_[self._predicted_variances, is_inside @ self._variances]
