"""Numeric explanations as linear equations, solved by the weighted least squares that precise answers use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.explanations.interpretation import ExplainedScore, Interpretation
from unlogit.observation.intervals import build_single_score_intervals, compute_score_slack
from unlogit.observation.quantiser import infer_quantiser
from unlogit.solvers.least_squares import fit_least_squares
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.regions import Region
from unlogit.solvers.system import System
from unlogit.utils.arrays import Codes, Floats

# An error that is uniform within a half-width has this standard deviation, in half-widths.
_UNIFORM_DEVIATION = 1 / math.sqrt(3)
# An interpretation ends after this many queries for each weight, and this many more. Labels alone take about 15 each.
_MAX_QUERIES_PER_COLUMN, _MAX_EXTRA_QUERY_COUNT = 4, 30
# Equations that disagree need this many replies before their residuals measure the error.
_MIN_INCONSISTENT_REPLY_COUNT = 8


@dataclass(frozen=True, eq=False)
class EquationFit:
    region: Region
    is_consistent: bool
    # The standard deviation of the equations' errors, in half-widths.
    error_scale: float

    def compute_variance(self, directions: Floats) -> float:
        """Return the mean variance of the linear functions `directions` of the solution."""
        return float(np.mean((self.error_scale * self.region.compute_spreads(directions)) ** 2))


def build_system(matrix: Floats, low: Floats, high: Floats) -> System:
    """Return low ≤ `matrix` θ ≤ high, for the solvers that otherwise take intervals on scores."""
    parameters = Parameters(np.arange(matrix.shape[1])[None], is_centred=False)
    return System(matrix, build_single_score_intervals(low[:, None], high[:, None]), parameters)


def solve_equations(matrix: Floats, values: Floats, half_widths: Floats) -> EquationFit | None:
    """Solve `matrix` θ = `values`, each within its half-width. Return None if θ is undetermined."""
    surplus_count = len(matrix) - matrix.shape[1]
    if surplus_count < 0:
        return None
    fit = fit_least_squares(build_system(matrix, values - half_widths, values + half_widths), np.arange(len(matrix)))
    if not fit.is_determined:
        return None
    is_consistent = fit.excess <= 0
    residual_scale = math.sqrt(max(fit.excess + len(matrix), 0) / max(surplus_count, 1))
    return EquationFit(fit.region, is_consistent, _UNIFORM_DEVIATION if is_consistent else residual_scale)


def bound_rounding_errors(values: Floats, printed_numbers: Sequence[Sequence[float]]) -> Floats:
    """Return the half-width of each of `values`, from the digits of all `printed_numbers` and from roundoff."""
    numbers = np.array([number for row in printed_numbers for number in row])
    quantiser, magnitudes = infer_quantiser(numbers[:, None], False), np.abs(np.nan_to_num(values))
    roundoff = compute_score_slack(quantiser.is_float32, magnitudes.reshape(-1, 1)).reshape(values.shape)
    return quantiser.get_steps(magnitudes) / 2 * np.isfinite(values) + roundoff


@dataclass(eq=False)
class EquationInterpretation(Interpretation):
    """An interpretation whose error falls with the square root of the number of replies."""

    @override
    def select_rows(self, score: ExplainedScore, max_relative_error: float) -> Codes:
        oracle, reply_count = self.context.oracle, len(self.field.entries)
        max_row_count = _MAX_QUERIES_PER_COLUMN * self.design.column_count + _MAX_EXTRA_QUERY_COUNT - oracle.query_count
        if math.isinf(score.deviation):
            row_count = min(self.count_missing_replies(), max_row_count)
        elif not score.is_consistent and reply_count < _MIN_INCONSISTENT_REPLY_COUNT:
            row_count = min(_MIN_INCONSISTENT_REPLY_COUNT - reply_count, max_row_count)
        else:
            ratio = min(score.relative_error / max_relative_error, 1e6)
            missing_count = math.ceil(reply_count * (ratio**2 - 1))
            if missing_count > max_row_count:  # answers must finish the job, and each halving here saves them a bit
                missing_count = min(self.design.column_count // 2 - reply_count, max_row_count)
            row_count = min(missing_count, reply_count)
        schema = self.design.terms.schema
        return self.sample_rows(row_count) if row_count > 0 else np.empty((0, len(schema)))

    def count_missing_replies(self) -> int:
        """Return how many more replies to ask for while a weight is undetermined."""
        return max(1, self.design.column_count - len(self.field.entries))

    def sample_rows(self, row_count: int) -> Codes:
        return domain.sample_stratified(self.design.terms.schema, row_count, self.context.rng)
