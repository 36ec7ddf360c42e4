"""Fast least squares over a few nonlinear parameters, with the linear weights projected out (Golub and Pereyra 1973).

It screens hundreds of candidate curves. Only those that fit go on to the interval regression.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from unlogit.methods.term_discovery.interval_regression import RANK_TOLERANCE
from unlogit.methods.term_discovery.score_dataset import ScoreDataset
from unlogit.methods.term_discovery.search_terms import SearchFactor, SearchTerm
from unlogit.utils.arrays import Codes, Floats

_MAX_STEP_COUNT = 25
# The forward difference step, relative to a parameter's magnitude.
_DIFFERENCE_STEP = 1e-7
# The iteration ends when a step leaves more than this fraction of the squared error.
_STALLED_ERROR_RATIO = 0.99

type FactorBuilder = Callable[[Floats], Sequence[SearchFactor]]


@dataclass(frozen=True, eq=False)
class ProjectedProblem:
    """The weighted `residual` of the bounded scores on the orthonormal `basis`."""

    rows: Codes
    row_weights: Floats
    basis: Floats
    residual: Floats
    # An upper bound on the squared error of the true model.
    max_noise: float

    @classmethod
    def from_terms(cls, dataset: ScoreDataset, terms: Sequence[SearchTerm]) -> ProjectedProblem:
        dataset = dataset.select_rows(dataset.is_bounded)
        row_weights = 1 / np.hypot(dataset.half_widths, 3 * dataset.median_half_width)
        max_noise = float(np.sum((dataset.half_widths * row_weights) ** 2))
        problem = cls(
            dataset.rows, row_weights, np.empty((len(dataset), 0)), dataset.midpoints * row_weights, max_noise
        )
        return problem._project_out_columns(dataset.build_columns([(), *terms]) * row_weights[:, None])

    @property
    def squared_error(self) -> float:
        return float(self.residual @ self.residual)

    @property
    def redundant_row_count(self) -> int:
        return self.basis.shape[0] - self.basis.shape[1]

    def add_factors(self, factors: Sequence[SearchFactor]) -> ProjectedProblem:
        return self._project_out_columns(self._build_columns(factors)) if factors else self

    def compute_single_errors(self, factors: Sequence[SearchFactor]) -> Floats:
        """Return the squared error with each of `factors` added alone."""
        columns = self._orthogonalise_columns(self._build_columns(factors))
        reductions = (self.residual @ columns) ** 2 / (np.sum(columns**2, axis=0) + RANK_TOLERANCE**2)
        return np.asarray(self.squared_error - reductions)

    def compute_residual(self, factors: Sequence[SearchFactor]) -> Floats:
        directions = self._find_new_directions(self._build_columns(factors))
        return np.asarray(self.residual - directions @ (self.residual @ directions))

    def minimise_error(self, build_factors: FactorBuilder, starts: Sequence[Sequence[float]]) -> tuple[Floats, float]:
        """Run Gauss-Newton from the best of `starts`. Return the parameters and their squared error."""
        trials = [(np.array(start), self.compute_residual(build_factors(np.array(start)))) for start in starts]
        values, residual = min(trials, key=lambda trial: trial[1] @ trial[1])
        for _ in range(_MAX_STEP_COUNT if len(values) else 0):
            error, deltas = residual @ residual, _DIFFERENCE_STEP * (np.abs(values) + 1e-6)
            differences = [self.compute_residual(build_factors(values + delta)) - residual for delta in np.diag(deltas)]
            step = -deltas * np.linalg.lstsq(np.column_stack(differences), residual, rcond=1e-8)[0]
            for step_size in (1.0, 0.3, 0.05):
                trial_residual = self.compute_residual(build_factors(values + step_size * step))
                if trial_residual @ trial_residual < error:
                    values, residual = values + step_size * step, trial_residual
                    break
            if residual @ residual > _STALLED_ERROR_RATIO * error:
                break
        return values, float(residual @ residual)

    def _build_columns(self, factors: Sequence[SearchFactor]) -> Floats:
        with np.errstate(all="ignore"):
            return np.column_stack([factor.evaluate_rows(self.rows) * self.row_weights for factor in factors])

    def _orthogonalise_columns(self, columns: Floats) -> Floats:
        """Scale `columns` to unit norm and remove `basis` from them. A column that is not finite becomes zero."""
        with np.errstate(all="ignore"):
            columns = columns / np.sqrt(np.sum(columns**2, axis=0))
        columns = np.where(np.isfinite(columns).all(axis=0), columns, 0.0)
        return np.asarray(columns - self.basis @ (self.basis.T @ columns))

    def _find_new_directions(self, columns: Floats) -> Floats:
        left, singular_values, _ = np.linalg.svd(self._orthogonalise_columns(columns), full_matrices=False)
        return np.asarray(left[:, singular_values > RANK_TOLERANCE])

    def _project_out_columns(self, columns: Floats) -> ProjectedProblem:
        directions = self._find_new_directions(columns)
        residual = self.residual - directions @ (self.residual @ directions)
        return replace(self, basis=np.column_stack([self.basis, directions]), residual=residual)
