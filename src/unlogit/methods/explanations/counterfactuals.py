"""A nearest counterfactual lies on the decision boundary. Under the L2 norm, the step to it is also the normal."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np

from unlogit.methods.explanations.equations import EquationInterpretation, bound_rounding_errors, solve_equations
from unlogit.methods.explanations.gradients import fit_parallel_vectors
from unlogit.methods.explanations.interpretation import ExplainedScore, compute_label_signs
from unlogit.observation.intervals import compute_score_slack
from unlogit.utils.arrays import Codes, Floats, Ints


class _Counterfactuals(NamedTuple):
    answer_indices: Ints
    rows: Codes
    points: Codes
    half_widths: Floats


@dataclass(eq=False)
class _CounterfactualInterpretation(EquationInterpretation):
    # Whether the field holds the changes to the row, and not the new values.
    holds_changes: bool = False

    def read_counterfactuals(self) -> _Counterfactuals:
        """Return those that differ from their rows. An input that a reply omits is unchanged."""
        schema, rows, values = self.design.terms.schema, self.get_explained_rows(), self.field.get_values()
        points = np.where(np.isnan(values), rows, values + rows * ~schema.categorical if self.holds_changes else values)
        is_changed = (points != rows) & np.isfinite(values)
        is_number = is_changed & ~schema.categorical
        magnitudes = np.maximum(np.abs(schema.low), np.abs(schema.high)) + np.abs(np.nan_to_num(points))
        half_widths = bound_rounding_errors(values, [values[is_number].tolist()]) * is_number
        half_widths += compute_score_slack(False, np.ones((1, 1))) * magnitudes / 8
        is_used = is_changed.any(axis=1)
        return _Counterfactuals(
            *(item[is_used] for item in (self.field.get_answer_indices(), rows, points, half_widths))
        )


@dataclass(eq=False)
class NormalInterpretation(_CounterfactualInterpretation):
    """One reply gives the slopes, and the intercept too unless the points overshoot the boundary."""

    @override
    def fit_score(self) -> ExplainedScore | None:
        _, rows, points, half_widths = self.read_counterfactuals()
        if not len(rows):
            return self.build_undetermined_score()
        steps = points - rows
        is_sparse = len(rows[0]) > 1 and np.count_nonzero(steps, axis=1).max() == 1  # as under the L1 norm
        score = None if is_sparse else fit_parallel_vectors(self.design, steps, half_widths)
        if score is None or math.isinf(score.deviation):
            return score
        offsets = score.compute_scores(points)
        score = replace(score, weights=np.r_[-np.median(offsets), score.weights[1:]])
        return replace(score, has_intercept=bool(np.ptp(offsets) <= 2 * score.max_error))

    @override
    def count_missing_replies(self) -> int:
        return 1


@dataclass(eq=False)
class BoundaryInterpretation(_CounterfactualInterpretation):
    """Under any norm, each point gives one equation. It takes one reply for each slope."""

    # Whether the points lie a constant score beyond the boundary, which is then one more unknown.
    has_overshoot: bool = False

    @override
    def fit_score(self) -> ExplainedScore | None:
        answer_indices, _, points, half_widths = self.read_counterfactuals()
        matrix, column_count = self.design.build_matrix(points), self.design.column_count
        if self.has_overshoot:
            signs = compute_label_signs(self.context)
            if signs is None or len(set(signs[answer_indices].tolist())) < 2:
                return None
            matrix = np.column_stack([matrix, signs[answer_indices]])
        if len(matrix) < matrix.shape[1] - 1:
            return self.build_undetermined_score()
        # The equations are homogeneous, so the largest slope is fixed at 1.
        null_vector = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])[2][-1]
        pivot = 1 + int(np.argmax(np.abs(null_vector[1:column_count])))
        input_indices = self.design.terms.raw_input_indices[self.design.term_indices]
        scaled_errors = half_widths[:, input_indices] * (input_indices >= 0) / self.design.half_ranges
        errors = scaled_errors @ np.abs(null_vector[1:column_count]) / (abs(null_vector[pivot]) + 1e-300)
        fit = solve_equations(np.delete(matrix, pivot, axis=1), -matrix[:, pivot], errors + 1e-15)
        if fit is None:
            return self.build_undetermined_score()
        sample_matrix = np.pad(self.sample_matrix, ((0, 0), (0, int(self.has_overshoot))))
        deviation = math.sqrt(fit.compute_variance(np.delete(sample_matrix, pivot, axis=1)))
        weights = np.insert(fit.region.centre, pivot, 1.0)[:column_count]
        return ExplainedScore(self.design, weights, deviation, True, fit.is_consistent)

    @override
    def count_missing_replies(self) -> int:
        return max(1, self.design.column_count - 1 - len(self.read_counterfactuals().rows))
