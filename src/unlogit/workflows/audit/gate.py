"""The release gate: what a given number of queries reaches against the target as deployed, over several seeds.

It fails if every seed gives a copy that reaches `Gate.agreement` on both populations. It passes if no attack of any
seed reaches it on either population, and another seed is unlikely to. Anything else is undecided.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unlogit.models.description import is_flexible
from unlogit.results.audit import AGREEMENT_999, Gate, GateOutcome
from unlogit.results.result import Agreement, Result, Verdict
from unlogit.utils.display import format_percent
from unlogit.verification.agreement import list_shares
from unlogit.workflows.audit.attack_runs import AttackRun, TracePoint
from unlogit.workflows.audit.gate_attacks import GateAttacks, SeedOutcome

_SEED_COUNT = 5
_LOWER_COUNT_ADVICE = "To get a decision, set a lower count (--fail-under)."
# The 95% prediction interval for one more seed, in standard deviations of five: t(0.975, 4) × √(1 + 1/5).
_PREDICTION_INTERVAL_FACTOR = 3.04
_logger = logging.getLogger(__package__)


def evaluate_gate(
    attacks: GateAttacks, deployed_runs: Sequence[AttackRun], undecided_reason: str
) -> tuple[Gate, list[AttackRun]]:
    """Return the gate, and `deployed_runs` with its estimates. The two share their evidence, so they cannot conflict.

    `undecided_reason`, unless it is empty, says why the simulation cannot pass the gate.
    """
    gate, live_result = attacks.gate, attacks.live_result
    if any(point.query_count <= gate.queries for point in list_live_points(live_result)):
        return replace(gate, outcome=GateOutcome.FAILED, reached=1.0), list(deployed_runs)
    outcomes: list[SeedOutcome] = []
    seeds = np.random.SeedSequence(attacks.simulator.seed).generate_state(_SEED_COUNT).tolist()
    for index, seed in enumerate(seeds):
        _logger.info("simulating the gate's seed %d of %d", index + 1, _SEED_COUNT)
        # `recover` is slow and rarely the best attack, so it is repeated only where it could make every seed reach.
        uses_recovery = all(outcome.public_agreement >= gate.agreement for outcome in outcomes)
        known_points = deployed_runs[index].trace if index < len(deployed_runs) else ()
        outcomes.append(attacks.run_attacks(seed, known_points, uses_recovery))
        if is_flexible(live_result.model) and outcomes[-1].public_agreement >= gate.agreement:
            outcomes = outcomes[-1:]  # no attack on such a model can pass the gate, so one copy decides it
            break
        if outcomes[-1].is_timed_out:
            break
    if len(outcomes) > 1 and outcomes[-1].is_timed_out and _have_all_reached(outcomes[:-1], gate):
        outcomes.pop()  # a copy has been shown, and no seed contradicts it
    runs = [
        replace(run, trace=(*run.trace, *outcomes[index % len(outcomes)].points))
        for index, run in enumerate(deployed_runs)
    ]
    if (
        gate.queries > live_result.queries
        and not is_flexible(live_result.model)
        and not (live_result.bounds and math.isfinite(live_result.bounds.width))
    ):
        undecided_reason = (
            "some coefficients of the audit's copy could not be bounded, so the gate cannot pass. Raise --budget."
        )
    return decide_gate(gate, outcomes, undecided_reason), runs


def list_live_points(result: Result) -> tuple[TracePoint, ...]:
    """Return the live run as an attack, if its bounds are narrow enough to count as reaching every agreement."""
    bounds = result.bounds
    is_exact = result.verdict is Verdict.RECOVERED and bounds is not None and bounds.width <= 1 - AGREEMENT_999
    return (TracePoint(result.queries, Agreement(domain=1.0)),) if is_exact else ()


def _have_all_reached(outcomes: Sequence[SeedOutcome], gate: Gate) -> bool:
    return all(outcome.public_agreement >= gate.agreement for outcome in outcomes)


def decide_gate(gate: Gate, outcomes: Sequence[SeedOutcome], undecided_reason: str) -> Gate:
    gate = replace(gate, seeds=tuple(_find_best_shares(outcome.points) for outcome in outcomes))
    if _have_all_reached(outcomes, gate):
        return replace(gate, outcome=GateOutcome.FAILED, reached=min(item.public_agreement for item in outcomes))
    best_shares = [max(list_shares(agreement), default=0.0) for agreement in gate.seeds]
    if max(best_shares) >= gate.agreement:
        reason = _explain_conflict(gate, outcomes)
    elif outcomes[-1].is_timed_out:
        reason = f"simulating {gate.queries:,} queries took too long. Raise --time-limit, or lower --fail-under."
        return replace(gate, reason=reason)
    else:
        failure_reason = next((outcome.failure_reason for outcome in outcomes if outcome.failure_reason), "")
        reason = undecided_reason or failure_reason or _explain_narrow_margin(gate, best_shares)
    outcome = GateOutcome.UNDECIDED if reason else GateOutcome.PASSED
    return replace(gate, outcome=outcome, reached=max(best_shares), reason=reason)


def _find_best_shares(points: Sequence[TracePoint]) -> Agreement:
    example_shares = [share for point in points if (share := point.populations.examples) is not None]
    domain_shares = [share for point in points if (share := point.populations.domain) is not None]
    return Agreement(max(example_shares, default=None), max(domain_shares, default=None))


def _explain_conflict(gate: Gate, outcomes: Sequence[SeedOutcome]) -> str:
    subject, advice = f"{gate.queries:,} queries reach {gate.agreement * 100:g}% agreement", _LOWER_COUNT_ADVICE
    if reached_count := sum(outcome.public_agreement >= gate.agreement for outcome in outcomes):
        return f"{subject} in {reached_count} of {len(outcomes)} simulated attempts. {advice}"
    if any(point.agreement >= gate.agreement for outcome in outcomes for point in outcome.informed_points):
        return f"{subject} for an attacker who knows or guesses the model's terms. {advice}"
    best = _find_best_shares([point for outcome in outcomes for point in outcome.points])
    return (
        f"{subject} on one kind of row, but no copy does on both kinds: the best agree on {best.describe_shares()}. "
        f"{advice}"
    )


def _explain_narrow_margin(gate: Gate, best_shares: Sequence[float]) -> str:
    """Return why another seed might reach `gate.agreement`, or "". Disagreement is assumed log-normal."""
    log_errors = np.log1p(-np.array(best_shares))
    if log_errors.mean() - _PREDICTION_INTERVAL_FACTOR * log_errors.std(ddof=1) > math.log1p(-gate.agreement):
        return ""
    return (
        f"{gate.queries:,} queries yield from {format_percent(min(best_shares))} to "
        f"{format_percent(max(best_shares))} agreement{gate.describe_best_population()} in {len(best_shares)} "
        f"simulated attempts, so another may reach {gate.agreement * 100:g}%. {_LOWER_COUNT_ADVICE}"
    )
