"""Rounded contributions of continuous inputs. A query at rounding thresholds halves every input's error at once."""

import math
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.explanations.contributions import ContributionInterpretation
from unlogit.methods.explanations.equations import EquationFit, build_system, solve_equations
from unlogit.methods.explanations.interpretation import ExplainedScore
from unlogit.observation.quantiser import infer_quantiser
from unlogit.solvers.polytope import build_polytope
from unlogit.utils.arrays import Codes, Floats

# Narrower intervals, relative to the contributions, are roundoff and not rounding.
_MIN_RELATIVE_HALF_WIDTH = 1e-7
# The error of a polytope's analytic centre in two dimensions, in spreads. Empirical.
_ERROR_PER_SPREAD = 1.0
_MAX_STALLED_ROUND_COUNT, _PROGRESS_FRACTION = 3, 0.75


@dataclass(eq=False)
class RoundedContributionInterpretation(ContributionInterpretation):
    """As `ContributionInterpretation` unless the contributions are rounded and every term is a continuous input."""

    # By input index: (intercept, slope) of the contribution in the scaled input.
    _lines: dict[int, Floats] = field(default_factory=dict, init=False)
    _min_error: float = field(default=math.inf, init=False)
    _stalled_round_count: int = field(default=0, init=False)

    @override
    def fit_score(self) -> ExplainedScore | None:
        self._lines.clear()
        return super().fit_score()

    @override
    def fit_input(self, input_index: int, matrix: Floats, values: Floats, half_widths: Floats) -> EquationFit | None:
        fit, schema = solve_equations(matrix, values, half_widths), self.design.terms.schema
        is_line = schema.continuous[input_index] and matrix.shape[1] == 2 and self.design.terms.is_linear_in_inputs
        if fit is None or not (fit.is_consistent and is_line):
            return fit
        scale = float(np.abs(values).max() + half_widths.max())
        if half_widths.max() < _MIN_RELATIVE_HALF_WIDTH * scale:
            return fit
        system = build_system(matrix, values - half_widths, values + half_widths)
        if (polytope := build_polytope(system, fit.region, 10 * scale, is_scale_free=False)) is None:
            return fit
        self._lines[input_index] = polytope.centre
        return fit if len(values) <= 2 else replace(fit, region=polytope, error_scale=_ERROR_PER_SPREAD)

    @property
    @override
    def can_use_rounded_base_value(self) -> bool:
        return not self._is_refinable or len(self.field.entries) <= 2

    @property
    def _is_refinable(self) -> bool:
        return len(self._lines) == self.design.column_count - 1

    @override
    def select_rows(self, score: ExplainedScore, max_relative_error: float) -> Codes:
        design, schema = self.design, self.design.terms.schema
        if not self._is_refinable or score.relative_error <= max_relative_error:
            return super().select_rows(score, max_relative_error)
        self._stalled_round_count += 1
        if score.relative_error < _PROGRESS_FRACTION * self._min_error:
            self._min_error, self._stalled_round_count = score.relative_error, 0
        if self._stalled_round_count > _MAX_STALLED_ROUND_COUNT:  # a weight is too small to reach a threshold
            return np.empty((0, len(schema)))
        intercepts, slopes = np.array(list(self._lines.values())).T
        scaled = np.array([[-1.0], [1.0]]) * self.context.rng.uniform(0.8, 1, (2, len(slopes)))
        contributions = intercepts + slopes * scaled
        quantiser = infer_quantiser(np.concatenate(self.field.list_numbers())[:, None], False)
        steps, inward = quantiser.get_steps(contributions), -np.sign(slopes * scaled)
        thresholds = inward * (np.ceil(inward * contributions / steps - 0.5) + 0.5) * steps
        scaled = np.clip((thresholds - intercepts) / np.where(slopes == 0, 1e-300, slopes), -1, 1)
        rows = np.tile(schema.low, (2, 1))
        rows[:, list(self._lines)] = design.midpoints + scaled * design.half_ranges
        return domain.repair_rows(schema, rows)
