"""A gradient, of the score or of any monotone function of it, is a multiple of the slopes."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.methods.explanations.equations import EquationInterpretation, bound_rounding_errors, solve_equations
from unlogit.methods.explanations.interpretation import ExplainedScore
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Floats


@dataclass(eq=False)
class GradientInterpretation(EquationInterpretation):
    @override
    def fit_score(self) -> ExplainedScore | None:
        values = self.field.get_values()
        return fit_parallel_vectors(self.design, values, bound_rounding_errors(values, self.field.list_numbers()))

    @override
    def count_missing_replies(self) -> int:
        return 1


def fit_parallel_vectors(design: Design, vectors: Floats, half_widths: Floats) -> ExplainedScore | None:
    """Return the score whose raw slopes each of `vectors` (replies, inputs) is a multiple of.

    Return None unless every term is a numeric input that the vectors cover.
    """
    input_indices = design.terms.raw_input_indices[design.term_indices]
    if np.any(input_indices < 0) or np.isnan(vectors[:, input_indices]).any():
        return None
    vectors, half_widths = (array[:, input_indices] * design.half_ranges for array in (vectors, half_widths))
    norms, errors = np.linalg.norm(vectors, axis=1), np.linalg.norm(half_widths, axis=1) + 1e-300
    weights = np.zeros(design.column_count)
    if not np.any(norms > errors):
        return ExplainedScore(design, weights, math.inf)
    best_index = np.argmax(norms / errors)
    factors = vectors @ vectors[best_index] / norms[best_index] ** 2
    is_used = np.abs(factors) * norms[best_index] > errors
    vectors, factors = vectors[is_used], factors[is_used, None]
    # Each factor errs too, by the relative errors of its vector and of the best one.
    relative_errors = errors[is_used] / norms[is_used] + errors[best_index] / norms[best_index]
    half_widths = half_widths[is_used] + np.abs(vectors) * relative_errors[:, None] + 1e-90
    variance, is_consistent = 0.0, True
    for index in range(len(input_indices)):
        fit = solve_equations(factors, vectors[:, index], half_widths[:, index])
        assert fit is not None
        weights[1 + index], is_consistent = fit.region.centre[0], is_consistent and fit.is_consistent
        variance += fit.compute_variance(np.ones((1, 1))) / 3  # the mean square of a uniform scaled input
    return ExplainedScore(design, weights, math.sqrt(variance), is_consistent=is_consistent)
