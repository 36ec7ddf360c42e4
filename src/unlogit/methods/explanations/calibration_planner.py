"""The queries that fix an explained score's link, scale and thresholds."""

import math
from dataclasses import dataclass

import numpy as np

from unlogit.methods.explanations.boundary_rows import select_boundary_rows
from unlogit.methods.explanations.calibration import Calibration
from unlogit.methods.explanations.confirmation import choose_margin
from unlogit.methods.explanations.row_selection import select_rows_at_scores
from unlogit.utils.arrays import Codes
from unlogit.verification.context import RunContext

# Calibration ends after this many queries that do not reduce its error to this fraction.
_MAX_STALLED_QUERY_COUNT, _PROGRESS_FRACTION = 8, 0.7
# The first rows of a calibration are this fraction of the slopes' norm from the first answer. Empirical.
_FIRST_STEP_FRACTION = 0.1


@dataclass(eq=False)
class CalibrationPlanner:
    context: RunContext
    max_relative_margin: float
    # Whether two rows should test a stated threshold, which a service may have moved, before a whole check does.
    needs_threshold_test: bool
    stalled_count: int = 0
    min_error: float = math.inf

    def select_rows(self, calibration: Calibration) -> Codes:
        context, score, estimate = self.context, calibration.score, calibration.estimate
        no_rows = np.empty((0, len(context.terms.schema)))
        if estimate is None:
            if not self.needs_threshold_test:
                return no_rows
            self.needs_threshold_test = False
            return select_boundary_rows(calibration, choose_margin(calibration, context.options.tolerance), 2, context)
        error = calibration.threshold_error if calibration.is_imprecise else math.inf
        if error < _PROGRESS_FRACTION * self.min_error:
            self.min_error, self.stalled_count = error, 0
        self.stalled_count += 1
        is_precise = error <= max(self.max_relative_margin * score.slope_norm / 2, 2 * score.max_error)
        is_constant = context.oracle.get_answers().is_constant
        if (
            (is_precise and not is_constant)
            or estimate.has_surplus_values
            or self.stalled_count > _MAX_STALLED_QUERY_COUNT
        ):
            return no_rows
        if is_constant and calibration.has_labels:  # the other class lies at one extreme
            targets = score.weights[0] + (-1) ** self.stalled_count * np.abs(score.weights[1:]).sum(keepdims=True)
        elif context.oracle.answer_count < 3 and not calibration.has_labels:
            # Near the first row, which is central, a probability is least likely to be saturated.
            step = (-1) ** context.oracle.answer_count * score.slope_norm * _FIRST_STEP_FRACTION
            targets = score.compute_scores(context.oracle.get_dataset().rows[:1]) + step
        else:
            targets = calibration.select_scores(context.rng)
        tolerance = min(error / 20, 1e-3 * score.slope_norm)
        return select_rows_at_scores(score, targets, tolerance, context) if len(targets) else no_rows
