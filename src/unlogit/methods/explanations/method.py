"""The method for replies with explanations: read a score from them, calibrate it, and confirm it on the answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from unlogit.answers.explanations.kinds import split_tokens
from unlogit.answers.explanations.log import ExplanationField
from unlogit.answers.transcript import Phase
from unlogit.inputs import domain
from unlogit.methods.cutting_plane import run_cutting_plane
from unlogit.methods.explanations.boundary_rows import select_boundary_rows, select_missing_rows
from unlogit.methods.explanations.calibration import Calibration, calibrate_score
from unlogit.methods.explanations.calibration_planner import CalibrationPlanner
from unlogit.methods.explanations.confirmation import (
    ExplainedCandidate,
    choose_margin,
    compute_max_relative_margin,
    confirm_bounds,
)
from unlogit.methods.explanations.contributions import ContributionInterpretation, TotalInterpretation
from unlogit.methods.explanations.counterfactuals import BoundaryInterpretation, NormalInterpretation
from unlogit.methods.explanations.gradients import GradientInterpretation
from unlogit.methods.explanations.interpretation import ExplainedScore, Interpretation, has_label_answers
from unlogit.methods.explanations.magnitudes import MagnitudeInterpretation
from unlogit.methods.explanations.reasons import ReasonInterpretation
from unlogit.methods.explanations.rounded_contributions import RoundedContributionInterpretation
from unlogit.methods.interface import RecoveryMethod
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.observation.quantiser import infer_quantiser
from unlogit.results.leak import ExplanationUse, LeakStatus
from unlogit.results.result import Bounds
from unlogit.solvers.design import Design
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.utils.arrays import Codes
from unlogit.utils.limits import MAX_DENSE_TERMS
from unlogit.verification.candidate import Caveat, Proposals, Solution, StopReason
from unlogit.verification.context import RunContext
from unlogit.verification.verifier import count_due_rows, count_reserved_rows

# Equations take a dense matrix of the terms. Rankings take a cone, whose time is cubic, with twice the parameters.
_MAX_TERM_COUNT, _MAX_RANKED_TERM_COUNT = 2500, MAX_DENSE_TERMS
_MAX_TEST_COUNT, _MAX_TOP_UP_COUNT = 2, 3
# A test is worth its queries up to this multiple of the margin that the tolerance calls for. Empirical.
_MAX_MARGIN_RATIO = 1.15
# Explanations that disagree by less than this fraction of the slopes differ only by float32 roundoff.
_MAX_ROUNDOFF_ERROR = 1e-5
# Rows that bracket the boundary save queries only if the margin is below this fraction of the slopes. Empirical.
_MAX_BRACKET_MARGIN, _BRACKET_ROWS_PER_COLUMN = 0.1, 2
# With fewer queries left for each weight, the answers alone would give a worse estimate than the explanations do.
_MIN_HANDOVER_QUERIES_PER_COLUMN = 8
_COMPARED_ROW_COUNT = 200
_UNCONFIRMED_NOTE = (
    "The coefficients come from the explanations. No check confirmed them, so their bounds are infinite."
)
# An explanation's weights replace the centre of the answers' bounds if its error is this many times smaller.
_MIN_PRECISION_GAIN = 10
_EXPLAINED_WEIGHTS_NOTE = "The coefficients come from the explanations, and their bounds from the answers alone."
_CHANGE_WORDS = frozenset(("change", "changes", "delta", "deltas", "difference"))


class ExplanationMethod(RecoveryMethod):
    activity = "solving from explanations"

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.first_row is None or context.options.kind == "noisy" or len(context.terms) > _MAX_TERM_COUNT:
            return "it needs a live, steady target of rows, with few enough terms"
        if any(len({index for factor in term for index in factor.input_indices}) > 1 for term in context.terms):
            return "a stated term reads several inputs"
        return None if _list_usable_fields(context) else "the replies hold no explanation that can be used"

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | None]:
        return _ExplanationSearch(context).find_solution()


def _list_usable_fields(context: RunContext) -> list[ExplanationField]:
    if context.oracle.explanation_option.is_ignored:
        return []
    fields = [item for item in context.oracle.list_explanations() if item.kind is not None]
    if not fields:
        return []
    # Precise answers give a weight for each query, which reasons do not improve on.
    are_coarse = has_label_answers(context) or infer_quantiser(context.oracle.get_answers().values, False).is_coarse
    can_use_reasons = are_coarse and len(context.terms) <= _MAX_RANKED_TERM_COUNT and context.terms.is_linear_in_inputs
    return [
        item
        for item in fields
        if item.kind == "contributions" or (item.is_attributed and (item.kind != "reasons" or can_use_reasons))
    ]


@dataclass(eq=False)
class _ExplanationSearch:
    context: RunContext
    use: ExplanationUse = field(init=False)
    # The calibration with the least error that the answers have not contradicted, and its solution if it was tested.
    calibration: Calibration | None = None
    solution: Solution | None = None
    test_count: int = 0

    def find_solution(self) -> Proposals[Solution | None]:
        context, tried_fields = self.context, list[ExplanationField]()
        while item := next((item for item in _list_usable_fields(context) if item not in tried_fields), None):
            tried_fields.append(item)
            self.use = context.oracle.explanation_uses[item.key] = ExplanationUse()
            yield from self._read_field(item)
            if self.calibration is not None or not context.oracle.remaining_query_count:
                break
        if self.calibration is not None and self.calibration.has_labels and self.calibration.score.has_unit:
            self.use.scale = 1 / abs(self.calibration.slope)
        solution = self.solution
        if solution is not None and (
            solution.bounds.width <= context.options.tolerance or context.options.check_rows == 0
        ):
            return solution
        return (yield from self._finish_on_answers())

    def _read_field(self, item: ExplanationField) -> Proposals[None]:
        inconsistent, is_contradicted = list[tuple[float, Interpretation]](), False
        for interpretation in self._iterate_interpretations(item):
            yield from self._follow_interpretation(interpretation, requires_consistency=True)
            if self.calibration is not None:
                return
            if (score := self._fit_score(interpretation)) is None or math.isinf(score.relative_error):
                continue
            if not _is_consistent(score):
                inconsistent.append((score.relative_error, interpretation))
            elif isinstance(interpretation, RoundedContributionInterpretation):
                return  # the contributions do describe a linear model, but not this one
            else:
                is_contradicted = True
        if inconsistent and not is_contradicted:
            yield from self._follow_interpretation(
                min(inconsistent, key=lambda pair: pair[0])[1], requires_consistency=False
            )

    def _iterate_interpretations(self, item: ExplanationField) -> Iterator[Interpretation]:
        """Yield the interpretations of `item`, the most common first."""
        context = self.context
        design = self._build_design(context.terms)
        if item.kind == "reasons":
            yield from (ReasonInterpretation(item, design, context, flag) for flag in (False, True))
            yield MagnitudeInterpretation(item, design, context)
            yield from (
                ReasonInterpretation(item, design, context, flag, has_free_reference=True) for flag in (False, True)
            )
        elif item.kind == "gradient":
            yield GradientInterpretation(item, design, context)
        elif item.kind == "counterfactual":
            holds_changes = not _CHANGE_WORDS.isdisjoint(split_tokens(item.path))
            for flag in (holds_changes, not holds_changes):
                if context.oracle.explanation_option.norm != "l1":
                    yield NormalInterpretation(item, design, context, flag)
                yield from (
                    BoundaryInterpretation(item, design, context, flag, has_overshoot)
                    for has_overshoot in (False, True)
                )
        else:
            if item.is_attributed:
                yield from (RoundedContributionInterpretation(item, design, context, flag) for flag in (False, True))
                if not np.any(np.ptp(item.get_values(), axis=0)):  # the same in every reply, so perhaps the weights
                    yield GradientInterpretation(item, design, context)
                    return
                yield from self._iterate_additive_interpretations(item)
            yield from (TotalInterpretation(item, design, context, flag) for flag in (True, False))

    def _iterate_additive_interpretations(self, item: ExplanationField) -> Iterator[Interpretation]:
        from unlogit.methods.explanations.shapes import are_additive, discover_additive_terms  # slow to import

        context, previous_terms = self.context, list(self.context.terms)
        score = self._fit_score(ContributionInterpretation(item, self._build_design(context.terms), context))
        if context.has_stated_terms or score is None or _is_consistent(score) or not are_additive(item, context):
            return
        for _ in range(_MAX_TEST_COUNT + 1):  # later replies may show a narrow bin that the scan missed
            terms = discover_additive_terms(item, context, count_reserved_rows(context))
            if terms is None or list(terms) == previous_terms or not 0 < len(terms) <= _MAX_TERM_COUNT:
                return
            previous_terms, self.test_count = list(terms), 0
            context.oracle.raise_default_budget(len(terms))
            design = Design.from_terms(terms)
            design = (
                design.drop_collinear_columns(context.oracle.get_dataset().rows) if terms.schema.constraints else design
            )
            yield from (ContributionInterpretation(item, design, context, is_literal=flag) for flag in (True, False))

    def _build_design(self, terms: Terms) -> Design:
        may_be_collinear = self.context.has_stated_terms or terms.schema.constraints
        return (
            Design.from_domain_sample(terms, np.random.default_rng(0)) if may_be_collinear else Design.from_terms(terms)
        )

    def _fit_score(self, interpretation: Interpretation) -> ExplainedScore | None:
        self.context.oracle.list_explanations()
        return interpretation.fit_score()

    def _follow_interpretation(self, interpretation: Interpretation, requires_consistency: bool) -> Proposals[None]:
        """Set `calibration`, and `solution` if it is worth a test, unless the interpretation is refuted."""
        context, tolerance = self.context, self.context.options.tolerance
        max_margin = compute_max_relative_margin(interpretation.design, tolerance)
        is_threshold_trusted = context.oracle.explanation_option.norm is not None or isinstance(
            interpretation, ReasonInterpretation
        )
        planner = CalibrationPlanner(context, max_margin, needs_threshold_test=not is_threshold_trusted)
        while calibration := self._calibrate_interpretation(interpretation, requires_consistency, planner):
            margin, score = choose_margin(calibration, tolerance), calibration.score
            self.use.status = LeakStatus.UNCONFIRMED if _is_consistent(score) else LeakStatus.APPROXIMATE
            is_precise = margin <= _MAX_MARGIN_RATIO * max_margin * score.slope_norm
            if self._can_hand_over(calibration) and (not is_precise or _has_exact_totals(calibration)):
                self.calibration = calibration
                return
            if self.test_count >= _MAX_TEST_COUNT:
                break
            solution = yield from self._test_calibration(calibration, margin)
            refit = self._fit_score(interpretation)
            if solution is not None and (refit is None or _is_consistent(refit) or not requires_consistency):
                self.calibration, self.solution = calibration, solution
                return
            self.use.status, planner.stalled_count = LeakStatus.CONTRADICTED, 0
        if self.use.estimates:
            self.use.status = LeakStatus.CONTRADICTED

    def _calibrate_interpretation(
        self, interpretation: Interpretation, requires_consistency: bool, planner: CalibrationPlanner
    ) -> Calibration | None:
        """Query until neither the explanations nor the answers improve the model. Return None if it is refuted."""
        context, calibration_round_count = self.context, 0
        while True:
            # Replies to a calibration's rows test the interpretation, but seldom improve it, so refits become rarer.
            if is_refitted := calibration_round_count.bit_count() <= 1:
                score = self._fit_score(interpretation)
            if score is None or (requires_consistency and not _is_consistent(score)):
                return None
            calibration = calibrate_score(score, context) if math.isfinite(score.relative_error) else None
            self._record_estimates(score, calibration)
            # Calibration adds its own error, unless the explanation states the threshold.
            is_stated = calibration is not None and calibration.estimate is None
            max_error = planner.max_relative_margin / (1 if is_stated else 3)
            is_usable = score.relative_error < _MAX_BRACKET_MARGIN
            if is_refitted and self._query_rows(
                interpretation.select_rows(score, max_error), "solve", may_reserve=is_usable
            ):
                continue
            if calibration is None:
                return None
            is_usable = (
                calibration.is_imprecise and calibration.threshold_error < _MAX_BRACKET_MARGIN * score.slope_norm
            )
            if not self._query_rows(planner.select_rows(calibration), "refine", may_reserve=is_usable):
                return calibration
            calibration_round_count += 1

    def _record_estimates(self, score: ExplainedScore, calibration: Calibration | None) -> None:
        context, models = self.context, [] if calibration is None else [calibration.model]
        if score.has_intercept and score.has_unit and math.isfinite(score.deviation) and not has_label_answers(context):
            # An attacker would also try the contributions as log-odds, which noise on the answers does not protect.
            weights = score.design.unscale_weights(score.weights[None])
            models = [Model(score.design.terms, LINKS["logit"], sign * weights) for sign in (1, -1)] + models
        self.use.estimates += [(context.oracle.query_count, model) for model in models]
        if calibration is not None:
            context.record_width(score.relative_error)

    def _test_calibration(self, calibration: Calibration, margin: float) -> Proposals[Solution | None]:
        context, oracle = self.context, self.context.oracle
        candidate = ExplainedCandidate(calibration, margin, context)
        if not count_due_rows(candidate, context) or math.isinf(margin):
            bounds = Bounds.build_infinite(calibration.model.weights.shape)
            return Solution(candidate, bounds, StopReason.UNBOUNDED, caveats=(Caveat(_UNCONFIRMED_NOTE),))
        self.test_count += 1
        self.use.query_count, start_index = oracle.query_count, oracle.answer_count
        yield candidate
        for _ in range(_MAX_TOP_UP_COUNT):  # a short check, or one of many cells, leaves some unconfirmed
            rows = select_missing_rows(calibration, margin, oracle.get_dataset().rows[start_index:], context)
            if not self._query_rows(rows, "refine", may_reserve=False):
                break
        refit = calibrate_score(calibration.score, context)
        if refit is None or (refit.estimate is None) != (calibration.estimate is None):
            return None
        if refit.estimate is None:  # the same weights, but a class may have been seen for the first time
            candidate.calibration = calibration = refit
        elif not refit.is_imprecise:
            calibration = refit
        elif not _have_same_outputs(refit.model, calibration.model):
            return None
        bounds = confirm_bounds(calibration, refit, margin, np.arange(start_index, oracle.answer_count), context)
        if bounds is None:
            return None
        if bounds.width <= context.options.tolerance and self.use.status is not LeakStatus.APPROXIMATE:
            self.use.status = LeakStatus.CONFIRMED
        final = ExplainedCandidate(replace(calibration, decoded_answers=refit.decoded_answers), margin, context)
        stop_reason = StopReason.STALLED if oracle.remaining_query_count else StopReason.BUDGET
        return Solution(final, bounds, stop_reason, refit.bound_weights()[1], generalisation=candidate)

    def _can_hand_over(self, calibration: Calibration) -> bool:
        """Whether the answers alone could improve on `calibration` within the budget."""
        design = calibration.score.design
        if design.column_count > MAX_DENSE_TERMS or (calibration.has_labels and design.terms is not self.context.terms):
            return False
        per_column = _MIN_HANDOVER_QUERIES_PER_COLUMN if calibration.is_imprecise else 1
        return self.context.oracle.remaining_query_count > per_column * design.column_count

    def _finish_on_answers(self) -> Proposals[Solution | None]:
        """Solve on the answers alone, starting from rows that bracket the explained model's thresholds."""
        context, calibration = self.context, self.calibration
        if calibration is not None and not self._can_hand_over(calibration):
            return self.solution
        design = self._build_design(context.terms) if calibration is None else calibration.score.design
        if calibration is not None and calibration.is_imprecise and not _has_exact_totals(calibration):
            margin = choose_margin(calibration, context.options.tolerance)
            if margin < _MAX_BRACKET_MARGIN * calibration.score.slope_norm:
                row_count = _BRACKET_ROWS_PER_COLUMN * design.column_count
                self._query_rows(select_boundary_rows(calibration, margin / 2, row_count, context), "refine")
        elif design.terms is context.terms and not has_label_answers(context):
            return None
        if context.oracle.get_answers().is_constant or design.column_count > MAX_DENSE_TERMS:
            return None
        context.verification = None
        query_count = self.use.estimates[-1][0] if self.use.estimates else None
        solution = yield from run_cutting_plane(context, HypothesisSet(design, context.options))
        if calibration is None or solution is None:
            return solution
        if solution.bounds.width > context.options.tolerance:
            return _prefer_explained_weights(solution, calibration.score, context)
        error = _measure_shape_error(calibration.model, solution.candidate.model)
        self.use.status = LeakStatus.CONFIRMED if error <= context.options.tolerance else LeakStatus.APPROXIMATE
        self.use.query_count = query_count
        return solution

    def _query_rows(self, rows: Codes, phase: Phase, may_reserve: bool = True) -> bool:
        """Query the new `rows`, and return whether there were any. A check comes before refinement in the budget."""
        oracle = self.context.oracle
        reserved_count = count_reserved_rows(self.context) if may_reserve else 0
        rows = oracle.filter_unqueried(rows)[: oracle.remaining_query_count - reserved_count]
        if len(rows):
            oracle.query_rows(rows, phase)
        return len(rows) > 0


def _prefer_explained_weights(solution: Solution, score: ExplainedScore, context: RunContext) -> Solution:
    """Where the answers leave wide bounds, a precise explanation within them is a better estimate than their centre."""
    calibration, bounds, centre = calibrate_score(score, context), solution.bounds, solution.candidate.model
    if (
        calibration is None
        or score.relative_error > bounds.width / _MIN_PRECISION_GAIN
        or score.relative_error > _MAX_BRACKET_MARGIN
    ):
        return solution
    model = calibration.model
    if not _have_same_outputs(model, centre) or np.any((model.weights < bounds.low) | (model.weights > bounds.high)):
        return solution
    candidate, caveats = (
        ExplainedCandidate(calibration, 0.0, context),
        (*solution.caveats, Caveat(_EXPLAINED_WEIGHTS_NOTE)),
    )
    return Solution(candidate, bounds, solution.stop_reason, solution.alternatives, caveats, solution.candidate)


def _have_same_outputs(model: Model, other: Model) -> bool:
    return (model.family, model.layout, model.unit) == (other.family, other.layout, other.unit)


def _measure_shape_error(model: Model, reference: Model) -> float:
    """Return the sine of the angle between the two models' scores on random rows."""
    rows = domain.sample_uniform(model.schema, _COMPARED_ROW_COUNT, np.random.default_rng(0))
    correlation = np.corrcoef(model.compute_scores(rows)[:, 0], reference.compute_scores(rows)[:, 0])[0, 1]
    return math.sqrt(max(1 - correlation**2, 0))


def _is_consistent(score: ExplainedScore) -> bool:
    return score.is_consistent or score.relative_error < _MAX_ROUNDOFF_ERROR


def _has_exact_totals(calibration: Calibration) -> bool:
    """Whether the answers may be exact sums of a card's points, which the dense solver tells from rounded ones."""
    model = calibration.model
    return model.family.family == "identity" and calibration.is_imprecise and not model.terms.is_linear_in_inputs
