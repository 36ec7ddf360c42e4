"""Stopping criteria for the search, so that a forest or a neural network is rejected after few queries."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from unlogit.methods.term_discovery.interval_regression import TermFit
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import (
    compute_description_length,
    count_crossed_steps,
    is_numeric,
    list_nonlinear_parameters,
    list_plain_shapes,
    list_steps,
)
from unlogit.methods.term_discovery.stepwise import factorise_least_squares

# The search stops after this many rounds in which the held-out error has not fallen to this fraction of its minimum.
_MAX_STALLED_ROUNDS = 3
_REQUIRED_ERROR_RATIO = 0.6
# The error of a nearly feasible fit cannot fall much, so its round counts as this fraction of a stalled round.
_NEARLY_FEASIBLE_ROUND_WEIGHT = 0.3
# Subtracted from `stalled_rounds` when a scan finds a new shape.
_NEW_SHAPE_CREDIT = 0.4
# If every line was exact and smooth, the search continues until it has this many rows per pair of shapes, up to a cap.
_ROWS_PER_SHAPE_PAIR = 3
_MAX_REQUIRED_ROW_COUNT = 700
# A fit to rounded answers is rejected when it outgrows its shortest description by this margin and factor. Empirical.
_EXTRA_TERM_MARGIN = 6
_MAX_GROWTH_FACTOR = 1.3
# A weight below this many standard errors is insignificant. Empirical.
_MIN_SIGNIFICANT_RATIO = 5
# Ambiguous curves in this many inputs, with this relative misfit on this many rows, indicate a network. Empirical.
_NETWORK_INPUT_COUNT = 8
_NETWORK_ROW_COUNT = 100
_NETWORK_RELATIVE_MISFIT = 0.02
# Fits that are infeasible despite this many crossed steps, in this many rounds, imitate a rule. Empirical.
_RULE_CROSSED_STEP_COUNT = 20
_RULE_ROUND_COUNT = 3
# The most failed checks, and the most for crossed steps on rounded answers, each of which takes seconds. Empirical.
_MAX_CHECK_COUNT, _MAX_RULE_CHECK_COUNT = 8, 3
# A relative misfit is on a plateau if a round does not reduce it to this fraction. Empirical.
_PLATEAU_MISFIT_RATIO = 0.85
# A plateau above this relative misfit, on coarse answers to many inputs, indicates a forest. Empirical.
_FOREST_RELATIVE_MISFIT = 0.2
# One above this relative misfit, despite this many knots and powers, indicates a network. Empirical.
_KNOTTED_RELATIVE_MISFIT, _NETWORK_KNOT_COUNT = 0.05, 7
# The first round is judged against this one, since each takes seconds on a forest.
_INITIAL_RELATIVE_MISFIT = 0.35


@dataclass
class ProgressTracker:
    # The weighted number of rounds since the held-out error last fell.
    stalled_rounds: float = 0.0
    # How many fits have gone to `verify_terms`.
    check_count: int = 0
    _min_error: float = math.inf
    _min_description_length: float = math.inf
    _rule_round_count: int = 0
    _relative_misfit: float = _INITIAL_RELATIVE_MISFIT

    def record_error(self, held_out_error: float, fit: TermFit) -> None:
        if held_out_error < _REQUIRED_ERROR_RATIO * self._min_error:
            self._min_error, self.stalled_rounds = held_out_error, 0.0
        else:
            self.stalled_rounds += 1 if fit.is_underfit else _NEARLY_FEASIBLE_ROUND_WEIGHT

    def record_new_shapes(self) -> None:
        self.stalled_rounds = max(0.0, self.stalled_rounds - _NEW_SHAPE_CREDIT)

    def record_check(self) -> None:
        self.check_count += 1
        self._min_error, self.stalled_rounds = math.inf, 0.0

    def has_exhausted_checks(self, fit: TermFit) -> bool:
        may_imitate_rule = fit.dataset.is_coarse and count_crossed_steps(fit.terms, fit.dataset.schema) > 1
        return self.check_count >= (_MAX_RULE_CHECK_COUNT if may_imitate_rule else _MAX_CHECK_COUNT)

    def has_stalled(self, fit: TermFit, shapes: list[SearchTerm]) -> bool:
        dataset = fit.dataset
        previous_misfit, self._relative_misfit = self._relative_misfit, fit.misfit / dataset.score_scale
        if self._relative_misfit > max(_get_max_plateau_misfit(fit), _PLATEAU_MISFIT_RATIO * previous_misfit):
            return True
        row_count, is_at_limit = dataset.is_scattered.sum(), self.stalled_rounds >= _MAX_STALLED_ROUNDS
        if not fit.is_feasible and count_crossed_steps(fit.terms, dataset.schema) >= _RULE_CROSSED_STEP_COUNT:
            self._rule_round_count += 1
            if self._rule_round_count >= _RULE_ROUND_COUNT:
                return True
        # Within float32 error, three or four curves fit any smooth line.
        shape_counts = Counter(shape[0].input_index for shape in shapes).values()
        is_ambiguous = dataset.is_low_precision and sum(count > 2 for count in shape_counts) > len(shape_counts) / 2
        if is_ambiguous and len(shape_counts) > _NETWORK_INPUT_COUNT and row_count >= _NETWORK_ROW_COUNT:
            return fit.misfit > _NETWORK_RELATIVE_MISFIT * dataset.score_scale or is_at_limit
        if dataset.is_coarse or is_ambiguous or list_steps(shapes):
            return is_at_limit
        shape_count = len({*shapes, *list_plain_shapes(dataset.schema)})
        # Answers that are often 0 or 1 may come from an override rule, which no line shows.
        max_row_count = _MAX_REQUIRED_ROW_COUNT if dataset.is_bounded.mean() > 0.9 else _MAX_REQUIRED_ROW_COUNT // 3
        return bool(is_at_limit and row_count >= min(_ROWS_PER_SHAPE_PAIR * shape_count**2 / 2, max_row_count))

    def is_only_approximation(self, fit: TermFit) -> bool:
        """A correct list of terms stops growing. An approximation of another model class grows with the dataset."""
        dataset = fit.dataset
        if not dataset.is_low_precision or fit.is_underfit or dataset.is_scattered.sum() < 3 * len(fit.terms):
            return False
        if not dataset.is_coarse:  # true terms are far above float32 error; an approximation's decay into it
            errors = np.linalg.norm(factorise_least_squares(fit).r_inverse, axis=1) * np.sqrt(len(dataset))
            insignificant_count = np.sum(np.abs(fit.weights) < _MIN_SIGNIFICANT_RATIO * errors)
            return bool(insignificant_count > _EXTRA_TERM_MARGIN + len(fit.terms) / 10)
        # Small differences between groups are legitimately found one at a time, so only numeric factors count.
        is_numeric_input = [is_numeric(spec) for spec in dataset.schema.inputs]
        numeric_terms = {tuple(factor for factor in term if is_numeric_input[factor.input_index]) for term in fit.terms}
        length = compute_description_length(list(numeric_terms))
        self._min_description_length = min(self._min_description_length, length)
        return length > _MAX_GROWTH_FACTOR * (self._min_description_length + _EXTRA_TERM_MARGIN)


def _get_max_plateau_misfit(fit: TermFit) -> float:
    """Return the relative misfit above which a plateau ends the search."""
    if not fit.dataset.is_coarse:
        return math.inf
    if len(list_nonlinear_parameters(fit.terms)) >= _NETWORK_KNOT_COUNT:
        return _KNOTTED_RELATIVE_MISFIT
    has_many_inputs = sum(map(is_numeric, fit.dataset.schema.inputs)) > _NETWORK_INPUT_COUNT
    return _FOREST_RELATIVE_MISFIT if has_many_inputs else math.inf
