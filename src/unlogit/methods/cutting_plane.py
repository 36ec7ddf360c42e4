"""The cutting-plane loop for one list of terms: fit, query where the region is widest, and refit."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.clip_search import SINGLE_CLIPPED_ANSWER_NOTE, fit_with_rare_clip
from unlogit.methods.polytope_candidate import PolytopeCandidate
from unlogit.methods.query_planner import QueryPlanner, has_short_label_budget
from unlogit.observation.hypothesis import Hypothesis
from unlogit.solvers.bounds_envelope import BoundsEnvelope
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.utils.arrays import Floats
from unlogit.verification.candidate import Caveat, Proposals, Solution, StopReason
from unlogit.verification.context import RunContext
from unlogit.verification.float32_probe import MAX_PROBE_QUERY_COUNT, ProbeOutcome, probe_float32_cast
from unlogit.verification.verifier import (
    count_due_rows,
    get_verification,
    is_refuted,
    is_smoothness_test_due,
    summarise_check,
)

# How often the target width is quartered in order to refute an alternative hypothesis.
_MAX_TIGHTENING_COUNT = 3
# The answers beyond one for each term that are needed before every hypothesis counts as refuted. Empirical.
_MIN_SURPLUS_ANSWER_COUNT = 30
# A region has made progress once one of its sizes has fallen to this fraction.
_PROGRESS_FRACTION = 0.6
# The loop ends after this many iterations without a query. A run needs about five. Empirical.
_MAX_IDLE_ITERATION_COUNT = 12
# Queries that are kept for repeating a row, without which a refutation cannot tell noise from another form.
_REPEAT_QUERY_COUNT = 1
# If labels are asked among the examples, their check gets this fraction of the budget. Empirical.
_MAX_CHECK_FRACTION = 0.2
_UNTESTED_FORM_NOTE = (
    "Every answer was needed to solve for the coefficients, so any link and any noise would fit, and the bounds are "
    "infinite. Allow more answers, or state the link (--family) for bounds that assume it and no noise."
)
_UNREPEATED_ROWS_NOTE = "No row was sent twice, so a wrong model form cannot be told from noise."


@dataclass(frozen=True, eq=False)
class PolytopeSolution(Solution):
    envelope: BoundsEnvelope = field(kw_only=True)


def run_cutting_plane(context: RunContext, hypothesis_set: HypothesisSet) -> Proposals[PolytopeSolution | None]:
    """Refine to `hypothesis_set.options.tolerance`. Return None if the answers refute every hypothesis."""
    oracle, options = context.oracle, hypothesis_set.options
    context.history.clear()
    planner, progress = QueryPlanner(context, hypothesis_set, options.tolerance), _StallDetector(options.tolerance)
    tightening_count, has_no_new_rows, can_probe = 0, False, options.kind is None
    iteration_counts = Counter[int]()  # by query count
    for estimate in iterate_estimates(context, hypothesis_set):
        oracle.raise_default_budget(len(estimate.parameters))
        candidate = planner.build_candidate(estimate)
        width = planner.estimate_width(estimate)
        due_row_count = _reserve_test_rows(candidate, context, is_too_wide=width > options.tolerance)
        iteration_counts[oracle.query_count] += 1
        is_idle = iteration_counts[oracle.query_count] > _MAX_IDLE_ITERATION_COUNT
        spare_query_count = oracle.remaining_query_count - min(due_row_count, options.get_min_check_row_count(True))
        if can_probe and spare_query_count >= MAX_PROBE_QUERY_COUNT and candidate.needs_float32_probe:
            can_probe = False
            outcome = probe_float32_cast(oracle, candidate.terms.schema, candidate.find_steepest_row())
            if outcome is ProbeOutcome.NOISE:
                return None
            if outcome is ProbeOutcome.FLOAT64_INPUTS:
                hypothesis_set.replace_design(replace(hypothesis_set.design, has_float64_inputs=True))
            continue
        # Without the probe, noise or another form could pass as a float32 cast that the answers do not show.
        has_untested_cast = can_probe and not context.is_recorded and candidate.hides_cast
        context.record_width(width)
        is_stalled = has_no_new_rows or progress.is_stalled(estimate, oracle.query_count)
        required_width = planner.get_required_width(estimate, is_test_due=due_row_count > 0)
        if context.is_recorded:
            stop_reason = StopReason.RECORDED
        elif width <= required_width:
            stop_reason = StopReason.TOLERANCE
        elif oracle.remaining_query_count <= due_row_count:
            stop_reason = StopReason.BUDGET
        else:
            stop_reason = StopReason.STALLED if is_stalled else None
        if is_idle:  # as when two hypotheses displace each other
            stop_reason = StopReason.STALLED if stop_reason in (None, StopReason.TOLERANCE) else stop_reason
            return build_solution(estimate, hypothesis_set, stop_reason, context, has_untested_cast)
        if due_row_count and (stop_reason or estimate.is_exact):
            yield candidate
            has_no_new_rows = False
            progress.discount_queries(due_row_count)
        elif estimate.is_exact and is_smoothness_test_due(candidate, context):
            yield candidate
            if is_refuted(candidate, context):
                return None
        elif stop_reason is None:
            has_no_new_rows = not planner.query_batch(
                estimate, width, required_width, oracle.remaining_query_count - due_row_count
            )
        else:
            best = hypothesis_set.fit_best_hypothesis(oracle.get_dataset(), force_comparison=True)
            if best is None or best.hypothesis != estimate.hypothesis:
                continue
            solution = build_solution(best, hypothesis_set, stop_reason, context, has_untested_cast)
            is_final = solution.bounds.width <= options.tolerance or solution.envelope.is_untested
            if stop_reason is not StopReason.TOLERANCE or is_final:
                return solution
            if not oracle.remaining_query_count:
                return replace(solution, stop_reason=StopReason.BUDGET)
            own_width = solution.envelope.own_bounds.width
            can_refute_alternative = any(_are_separable(best.hypothesis, other) for other in solution.alternatives)
            if own_width > planner.target_width:
                measured_width = max(own_width, width) if math.isfinite(own_width) else 4 * width
                planner.calibrate_width(best, measured_width)
            elif tightening_count < _MAX_TIGHTENING_COUNT and can_refute_alternative:
                planner.aim_at_alternatives(own_width / 4)
                tightening_count += 1
            else:
                return replace(solution, stop_reason=_refine_stop_reason(StopReason.STALLED, best))
    return None


def run_if_feasible(context: RunContext, hypothesis_set: HypothesisSet) -> Proposals[PolytopeSolution | None]:
    """As `run_cutting_plane`, but make no query unless a hypothesis fits the answers so far."""
    hypothesis_set.assume_clip(True)
    estimate = hypothesis_set.fit_best_hypothesis(context.oracle.get_dataset())
    hypothesis_set.assume_clip(False)
    return None if estimate is None else (yield from run_cutting_plane(context, hypothesis_set))


def iterate_estimates(context: RunContext, hypothesis_set: HypothesisSet) -> Iterator[Estimate]:
    """Yield the best estimate on the answers so far, until they refute every hypothesis. The caller queries."""
    oracle, design = context.oracle, hypothesis_set.design
    while True:
        estimate = hypothesis_set.fit_best_hypothesis(oracle.get_dataset())
        min_query_count = design.column_count + _MIN_SURPLUS_ANSWER_COUNT
        if oracle.get_answers().values.shape[1] > 2:
            min_query_count += design.column_count  # steps from one row cannot show what one-vs-rest's scores share
        missing_count = min(min_query_count - oracle.query_count, oracle.remaining_query_count - _REPEAT_QUERY_COUNT)
        if estimate is None and missing_count > 0:
            # A small sample can give a wrong quantisation step or omit a class, so it refutes nothing.
            rows = domain.sample_stratified(design.terms.schema, missing_count, context.rng)
            oracle.query_rows(oracle.filter_unqueried(rows), "identify")
            estimate = hypothesis_set.fit_best_hypothesis(oracle.get_dataset())
        if (estimate := estimate or fit_with_rare_clip(context, hypothesis_set)) is None:
            return
        yield estimate


def _reserve_test_rows(candidate: PolytopeCandidate, context: RunContext, is_too_wide: bool) -> int:
    """Return the number of test rows that are due. If they would exhaust the budget, `candidate` requests fewer."""
    row_count = count_due_rows(candidate, context)
    reduced_count = context.oracle.remaining_query_count - _REPEAT_QUERY_COUNT
    if (
        row_count
        and is_too_wide
        and context.options.check_rows is None
        and has_short_label_budget(candidate.estimate, context)
    ):
        # No check could make it recovered, so most of the queries go to the copy.
        max_count = max(context.options.get_min_check_row_count(True), int(_MAX_CHECK_FRACTION * context.oracle.budget))
        candidate.requested_row_count = row_count = min(row_count, max_count)
    is_reducible = context.options.check_rows is None and not candidate.is_imprecise
    if is_reducible and row_count > reduced_count >= context.options.get_min_check_row_count(False):
        candidate.requested_row_count = row_count = reduced_count
    return row_count


def build_solution(
    estimate: Estimate,
    hypothesis_set: HypothesisSet,
    stop_reason: StopReason,
    context: RunContext,
    has_untested_cast: bool = False,
) -> PolytopeSolution:
    """Bound the weights under every hypothesis that fits. Makes no query."""
    candidate = PolytopeCandidate(estimate)
    verification, is_checked = get_verification(candidate, context), summarise_check(candidate, context) is not None
    resolution = math.inf
    if verification and is_checked and (estimate.is_exact or verification.candidate.hypothesis == estimate.hypothesis):
        resolution = verification.resolution
    caveats = candidate.list_caveats(context.is_recorded, context.options.kind)
    if context.is_recorded and verification:
        is_checked = candidate.is_testable and bool(candidate.find_informative_rows(verification).any())
        if candidate.noise and context.diagnose_behaviour() != "noisy":
            caveats.append(Caveat(_UNREPEATED_ROWS_NOTE, prevents_recovered=True))
    envelope = BoundsEnvelope.from_estimate(estimate, hypothesis_set, resolution, is_checked)
    if has_untested_cast:
        envelope = replace(envelope, is_untested=True)
    if envelope.is_untested:
        caveats.append(Caveat(_UNTESTED_FORM_NOTE))
    caveats += _describe_free_parameters(envelope)
    if hypothesis_set.assumes_clip:
        caveats.append(Caveat(SINGLE_CLIPPED_ANSWER_NOTE, prevents_recovered=True))
    return PolytopeSolution(
        candidate,
        envelope.bounds,
        _refine_stop_reason(stop_reason, estimate),
        envelope.alternative_hypotheses,
        tuple(caveats),
        envelope=envelope,
    )


def _describe_free_parameters(envelope: BoundsEnvelope) -> list[Caveat]:
    estimate = envelope.best_estimate
    if estimate.joint_region is None or not estimate.is_imprecise:
        return []
    hypothesis, titles = estimate.hypothesis, {"scale": "multiplier", "offset": "added constant", "power": "λ"}
    # Another rounding mode shifts an added constant by up to a step.
    limits = [
        item.joint_region.bound_values()
        for item in (estimate, *envelope.alternative_estimates)
        if item.hypothesis.link.name == hypothesis.link.name and item.joint_region is not None
    ]
    radii = np.abs(np.vstack(limits) - hypothesis.get_free_values()).max(axis=0)
    details = " and the ".join(
        f"{titles[name]} to ±{radius:.2g}" for name, radius in zip(hypothesis.free_parameters, radii, strict=True)
    )
    return [
        Caveat(
            f"The answers determine the {details}. The copy has the value of fewest digits that fits, and the bounds "
            "allow for the others."
        )
    ]


@dataclass
class _StallDetector:
    tolerance: float
    # The query count and the region's sizes at the last progress.
    _query_count: int = 0
    _sizes: Floats | float = math.inf
    # Each (hypothesis, parameter count) so far. Only a new one restarts the count, or two could alternate forever.
    _seen: set[tuple[Hypothesis, int]] = field(default_factory=set)

    def is_stalled(self, estimate: Estimate, query_count: int) -> bool:
        # If some weights can never be known, the others are still refined until they are within the tolerance.
        parameter_count = len(estimate.parameters)
        sizes = np.array([estimate.spread, max(estimate.typical_spread, self.tolerance / (5 * parameter_count))])
        hypothesis = estimate.hypothesis  # new values of its free parameters do not make it another one
        tracked = hypothesis.replace_free_values(np.ones(len(hypothesis.free_parameters))), parameter_count
        if np.any(sizes < _PROGRESS_FRACTION * self._sizes) or tracked not in self._seen:
            self._query_count, self._sizes = query_count, sizes
            self._seen.add(tracked)
            return False
        max_stalled_queries = 2 * estimate.design.column_count + 20 if estimate.is_exact else 6 * parameter_count + 80
        return not estimate.hypothesis.noise and query_count - self._query_count > max_stalled_queries

    def discount_queries(self, query_count: int) -> None:
        """Exclude test rows, which are not meant to shrink the region."""
        self._query_count += query_count


def _refine_stop_reason(stop_reason: StopReason, estimate: Estimate) -> StopReason:
    is_lattice = estimate.problem.quantiser.is_coarse and not estimate.design.terms.schema.continuous.any()
    return StopReason.LATTICE if stop_reason is StopReason.STALLED and is_lattice else stop_reason


def _are_separable(best: Hypothesis, alternative: Hypothesis) -> bool:
    """Under the identity link, rounding down is indistinguishable from rounding with a lower intercept."""
    return not best.link.family == alternative.link.family == "identity"
