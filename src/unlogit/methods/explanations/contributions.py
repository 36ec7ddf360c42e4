"""Contributions, such as SHAP values or a scorecard's points, as equations on the weights."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np
from scipy import special

from unlogit.answers.explanations.log import ExplanationField
from unlogit.inputs import domain
from unlogit.methods.explanations.equations import (
    EquationFit,
    EquationInterpretation,
    bound_rounding_errors,
    solve_equations,
)
from unlogit.methods.explanations.interpretation import ExplainedScore, compute_label_signs, list_input_columns
from unlogit.observation.intervals import compute_score_slack
from unlogit.utils.arrays import Codes, Floats


@dataclass(eq=False)
class ContributionInterpretation(EquationInterpretation):
    """An input's contribution is the sum of its terms, less a constant. Two replies determine a numeric input's."""

    # Whether each reply explains its own label, so that the sign changes with the label.
    follows_label: bool = False
    # Whether short decimals are exact, as a scorecard's points are.
    is_literal: bool = False

    @override
    def fit_score(self) -> ExplainedScore | None:
        values, base_values = self.field.get_values(), np.array(self.field.base_values)
        half_widths = bound_contribution_errors(self.field, values, self.is_literal)
        if self.follows_label:
            if (signs := compute_label_signs(self.context)) is None:
                return None
            signs = signs[self.field.get_answer_indices()]
            values, base_values = values * signs[:, None], base_values * signs
        matrix, weights = self.design.build_matrix(self.get_explained_rows()), np.zeros(self.design.column_count)
        variance, is_consistent = 0.0, True
        for input_index, column_indices in list_input_columns(self.design):
            is_listed, columns = np.isfinite(values[:, input_index]), np.r_[0, column_indices]
            equations = np.column_stack([matrix[:, columns], values[:, input_index]])[is_listed]
            # A repeated equation repeats its rounding error, so it adds nothing.
            equations, indices = np.unique(equations, axis=0, return_index=True)
            fit = self.fit_input(
                input_index, equations[:, :-1], equations[:, -1], half_widths[is_listed, input_index][indices]
            )
            if fit is None:
                variance = math.inf
                continue
            weights[columns] += fit.region.centre
            variance += fit.compute_variance(self.sample_matrix[:, columns])
            is_consistent &= fit.is_consistent
        if has_intercept := bool(np.isfinite(base_values[0])):
            weights[0] += base_values[0]
            # One number does not show its rounding, so that of the contributions is assumed if it fits.
            step = 2 * float(np.median(half_widths[np.isfinite(values)]))
            if abs(math.remainder(base_values[0], step)) < step / 100:
                has_intercept = self.can_use_rounded_base_value
                variance += has_intercept * step**2 / 12
        return ExplainedScore(self.design, weights, math.sqrt(variance), has_intercept, is_consistent, has_unit=True)

    def fit_input(self, input_index: int, matrix: Floats, values: Floats, half_widths: Floats) -> EquationFit | None:
        """Fit one input's contributions. `matrix` has a constant and that input's columns."""
        return solve_equations(matrix, values, half_widths)

    @property
    def can_use_rounded_base_value(self) -> bool:
        """Whether a rounded base value locates the threshold as precisely as the slopes are known."""
        return True

    @override
    def count_missing_replies(self) -> int:
        max_column_count = max(len(item.column_indices) for item in list_input_columns(self.design))
        return max(1, 1 + max_column_count - len(self.field.entries))

    @override
    def sample_rows(self, row_count: int) -> Codes:
        """Give each input its least explained levels, or the limits of its range in turn."""
        schema, rng, values = self.design.terms.schema, self.context.rng, self.field.get_values()
        rows, explained_rows = domain.sample_corners(schema, row_count, rng), self.get_explained_rows()
        # Short of the limits, since a repeated value would repeat its rounding error.
        rows += np.where(schema.categorical, 0, (schema.low + schema.high) / 2 - rows) * rng.random(rows.shape) / 4
        if not self.design.terms.is_linear_in_inputs:
            rows = super().sample_rows(row_count)
        is_truncated = np.isnan(values).any()
        for input_index, item in enumerate(schema.inputs):
            is_listed = np.isfinite(values[:, input_index])
            seen = explained_rows[is_listed, input_index]
            if item.levels:
                counts = np.bincount(seen[np.isfinite(seen)].astype(int), minlength=len(item.levels))
                is_determined = bool(counts.all())
                codes = np.resize(np.argsort(counts + rng.random(len(counts))), row_count)
                rows[:, input_index] = rng.permutation(codes)
            else:
                is_determined = len(np.unique(seen[np.isfinite(seen)])) > 1
                if len(seen) == 1:
                    rows[0, input_index] = item.high if 2 * seen[0] < item.low + item.high else item.low
            if item.missing and not np.isnan(seen).any():
                rows[-1, input_index], is_determined = np.nan, False
            if is_truncated and is_determined:
                rows[:, input_index] = _find_neutral_value(seen, values[is_listed, input_index], bool(item.levels))
        return domain.repair_rows(schema, rows)


@dataclass(eq=False)
class TotalInterpretation(EquationInterpretation):
    """The contributions add up to the score, or to its probability, whatever each of them belongs to."""

    is_probability: bool = False

    @override
    def fit_score(self) -> ExplainedScore | None:
        numbers, base_values = self.field.list_numbers(), np.array(self.field.base_values)
        if len(set(map(len, numbers))) > 1 or not np.isfinite(summands := np.array(numbers)).all():
            return None
        has_intercept = bool(np.isfinite(base_values).all())
        summands = np.column_stack([summands, base_values]) if has_intercept else summands
        totals, half_widths = summands.sum(axis=1), bound_rounding_errors(summands, numbers).sum(axis=1)
        matrix = self.design.build_matrix(self.get_explained_rows())
        if self.is_probability:
            if not has_intercept or np.any(np.abs(totals - 0.5) > 0.5 + half_widths):
                return None
            is_unsaturated = np.abs(totals - 0.5) < 0.5 - 2 * half_widths
            totals, half_widths, matrix = totals[is_unsaturated], half_widths[is_unsaturated], matrix[is_unsaturated]
            totals, half_widths = special.logit(totals), half_widths / (totals * (1 - totals))
        if (fit := solve_equations(matrix, totals, half_widths)) is None:
            return self.build_undetermined_score()
        deviation = math.sqrt(fit.compute_variance(self.sample_matrix))
        return ExplainedScore(self.design, fit.region.centre, deviation, has_intercept, fit.is_consistent, True)

    @override
    def sample_rows(self, row_count: int) -> Codes:
        """A probability saturates in most of a wide domain, so stay near the centre of the examples."""
        schema, rows = self.design.terms.schema, super().sample_rows(row_count)
        if not self.is_probability:
            return rows
        centre = domain.compute_central_row(schema)
        return domain.repair_rows(schema, np.where(schema.continuous, centre + (rows - centre) / 8, rows))


def bound_contribution_errors(field: ExplanationField, values: Floats, is_literal: bool) -> Floats:
    """Return the half-width of each of the field's `values`, shape (replies, inputs)."""
    schema = field.schema
    # A contribution is a difference, whose roundoff is that of the input's raw magnitude.
    offsets = 1 + np.abs(schema.high + schema.low) / np.where(schema.high > schema.low, schema.high - schema.low, 1)
    magnitudes = np.abs(np.nan_to_num(values)).max(axis=0, initial=0) * offsets
    roundoff = compute_score_slack(False, np.maximum(magnitudes, 1e-9 * magnitudes.max())[:, None]) + 1e-90
    if is_literal:
        return np.broadcast_to(roundoff, values.shape)
    input_indices = [entry.input_index for entry in field.entries[0] if entry.input_index is not None]
    summand_counts = np.maximum(np.bincount(input_indices, minlength=len(schema)), 1)
    return bound_rounding_errors(values, field.list_numbers()) * summand_counts + roundoff


def _find_neutral_value(codes: Floats, contributions: Floats, is_categorical: bool) -> float:
    """Return the value with the smallest contribution, which leaves a list of the largest to the other inputs."""
    is_present = np.isfinite(codes)
    codes, contributions = codes[is_present], contributions[is_present]
    if is_categorical or not np.ptp(contributions):
        return float(codes[np.argmin(np.abs(contributions))])
    return float(np.polyfit(contributions, codes, 1)[1])
