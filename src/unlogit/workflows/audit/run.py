"""The audit's entry point. Only the call to `recover` queries the live target."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unlogit.answers.transcript import Listener
from unlogit.models.description import is_flexible
from unlogit.observation.options import require_count, require_number
from unlogit.results.audit import AGREEMENT_99, AGREEMENT_999, DEFAULT_COST, DEFAULT_RATE, Audit, Gate, GateOutcome
from unlogit.results.result import Result, Verdict
from unlogit.serialization.run_lock import lock_directory
from unlogit.verification.agreement import EvaluationSet, is_high_dimensional, list_shares, require_agreement
from unlogit.verification.notes import CONSTANT_ANSWERS_NOTE
from unlogit.workflows.audit.attack_runs import AttackRun, CpuDeadline, TracePoint
from unlogit.workflows.audit.deployment import Deployment, simulate_deployment
from unlogit.workflows.audit.explanations import (
    build_explanation_trials,
    describe_explanation_choices,
    explain_undecided_leak,
    fail_gate_on_leak,
    is_explanation_row,
    list_explanation_points,
)
from unlogit.workflows.audit.gate import evaluate_gate, list_live_points
from unlogit.workflows.audit.gate_attacks import LEARNED_COPY_REASON, GateAttacks
from unlogit.workflows.audit.pricing import price_defences, run_trial
from unlogit.workflows.audit.recommendation import recommend_defence
from unlogit.workflows.audit.threshold import DecisionThreshold, resolve_threshold
from unlogit.workflows.audit.trials import AttackSimulator, Trial, find_label_trial
from unlogit.workflows.audit.utility import UtilityEvaluator
from unlogit.workflows.recover import recover

AUDIT_FILE = "audit.json"
# The default `time_limit`, up to and above `_SMALL_MODEL_MAX_INPUTS` inputs.
_SMALL_MODEL_MAX_INPUTS, _SMALL_MODEL_SECONDS, _LARGE_MODEL_SECONDS = 40, 22.0, 120.0
# The target as deployed is the most important trial, so it may use this fraction of `time_limit`.
_DEPLOYED_TIME_FRACTION = 0.4
# Attacks on a copy that agrees less with the target say little about it. Empirical.
_MIN_COPY_AGREEMENT = 0.9

# Why no defence can be priced.
_REASON_BY_VERDICT = {
    Verdict.MISMATCH: "no model form tried fits the answers. If the model has other terms, state them (--terms).",
    Verdict.UNVERIFIED: "the budget ran out before the copy was checked. Raise --budget.",
}
_CONSTANT_ANSWER_REASON = (
    "the target gave the same answer to every row. Check the request, and give rows that it tells apart."
)
_SINGLE_CLASS_REASON = "the target gave the same label to every row. Give example rows from each class."
_logger = logging.getLogger(__package__)


def audit(
    target: Any,
    inputs: Any = None,
    budget: int | None = None,
    *,
    fail_under: int | None = None,
    agreement: float = 0.99,
    threshold: float | None = None,
    rate: float | None = None,
    cost: float | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    progress: Listener | None = None,
    **options: Any,
) -> Audit:
    """Recover `target` within `budget`, then measure each defence's query cost and utility loss on the recovered model.

    fail_under, agreement: the gate fails if `fail_under` queries yield a copy with at least that `agreement`.
    threshold: the answer from which the service takes its second decision. By default it is read from replies that
        hold both a score and a decision; otherwise the likeliest class is the decision.
    rate, cost: the attacker's queries per second (10) and the price per query (0.001). They only convert query counts
        to times and prices.
    time_limit: CPU seconds for pricing the defences: 22, or 120 above 40 inputs. A larger value also extends the
        gate's limit.
    out: a directory for the live run, as `recover` writes it, and `audit.json`.

    The other arguments are those of `recover`.
    """
    require_count("fail_under", fail_under)
    require_agreement(agreement)
    require_number("threshold", threshold)
    rate, cost = DEFAULT_RATE if rate is None else rate, DEFAULT_COST if cost is None else cost
    require_number("rate", rate, minimum=1e-9)
    require_number("cost", cost, minimum=0)
    require_number("time_limit", time_limit, minimum=1e-9)
    gate = None if fail_under is None else Gate(GateOutcome.UNDECIDED, int(fail_under), float(agreement))
    with lock_directory(out, options.get("resume", False)) as directory:
        _logger.info("recovering the model")
        result = recover(target, inputs, budget, seed=seed, out=out, progress=progress, **options)
        record = Audit(result, (), "", gate, float(rate), float(cost), tuple(leak.sentence() for leak in result.leaks))
        reason = (
            _CONSTANT_ANSWER_REASON if CONSTANT_ANSWERS_NOTE in result.notes else _REASON_BY_VERDICT.get(result.verdict)
        )
        if reason and not _is_close_copy(result):
            record = _mark_not_established(record, reason)
        else:
            # The attacker of a text model starts from the example texts, not from the recovered terms.
            attacker_inputs = inputs if result.model.schema.container == "text" else result.model.schema
            tokeniser_options = {name: options[name] for name in ("token_pattern", "lowercase") if name in options}
            decision_threshold = resolve_threshold(result, threshold)
            record = _simulate_attacks(record, attacker_inputs, tokeniser_options, decision_threshold, time_limit)
        if directory is not None:
            from unlogit.serialization.run_directory import write_json

            write_json(directory / AUDIT_FILE, record.to_json())
    return record


def _is_close_copy(result: Result) -> bool:
    """Whether a mismatch's model can stand in for the target, going by the population that it matches better."""
    shares = list_shares(result.agreement)
    return result.verdict is Verdict.MISMATCH and max(shares, default=0.0) >= _MIN_COPY_AGREEMENT


def _mark_not_established(record: Audit, reason: str) -> Audit:
    return replace(
        record,
        gate=None
        if record.gate is None
        else replace(record.gate, reason="there is no checked copy on which to simulate attacks."),
        recommendation=f"No defence could be tested, because {reason} Until then, treat the model as exposed.",
    )


def _simulate_attacks(
    record: Audit,
    inputs: Any,
    tokeniser_options: dict[str, Any],
    threshold: DecisionThreshold,
    time_limit: float | None,
) -> Audit:
    """Return `record` with its defences, gate and recommendation, taking the recovered model as the true one."""
    result, gate, true_model = record.result, record.gate, record.result.model
    seed = result.settings.seed
    is_small = len(true_model.schema) <= _SMALL_MODEL_MAX_INPUTS
    default_seconds = _SMALL_MODEL_SECONDS if is_small else _LARGE_MODEL_SECONDS
    seconds = time_limit or default_seconds
    deadline, rng = CpuDeadline.from_seconds(seconds), np.random.default_rng([seed, 1])
    queried_rows = None
    if not is_high_dimensional(true_model):
        queried_rows = np.vstack([exchange.batch.to_codes() for exchange in result.transcript.answered])
    output_threshold = None if threshold.value is None else threshold.value / true_model.unit
    if true_model.family.output_kind == "probabilities" and output_threshold == 0.5:
        output_threshold = None  # the likeliest class
    evaluation_set = EvaluationSet.from_model(true_model, rng, queried_rows, output_threshold)
    if true_model.family.output_kind == "labels" and (
        len(true_model.layout.classes) < 2 or not evaluation_set.has_decisions
    ):
        return _mark_not_established(record, _SINGLE_CLASS_REASON)

    deployment = simulate_deployment(result, rng)
    simulator = AttackSimulator(evaluation_set, inputs, seed, tokeniser_options)
    trials = simulator.build_trials(deployment, result.answers)
    utility_evaluator = UtilityEvaluator.from_model(true_model, rng, output_threshold)
    required_agreement = AGREEMENT_999 if gate is None else max(AGREEMENT_999, gate.agreement)
    deployed_deadline = CpuDeadline.from_seconds(_DEPLOYED_TIME_FRACTION * seconds)
    explanation_points = list_explanation_points(result, evaluation_set)
    deployed_trials, known_points = [trials[0]], list_live_points(result) + explanation_points
    deployed_runs = run_trial(simulator, trials[0], required_agreement, deployed_deadline)
    if threshold.is_in_replies and not deployment.is_undefended and (label_trial := find_label_trial(trials)):
        # An exact decision beside a coarse or noisy score gives away more than the score.
        deployed_trials.append(label_trial)
        known_points += run_trial(simulator, label_trial, required_agreement, deployed_deadline)[0].trace
    deployed_runs = [replace(run, trace=run.trace + known_points) for run in deployed_runs]
    pricing_seconds = deadline.remaining_seconds
    if gate is not None:
        gate_deadline = CpuDeadline.from_seconds(max(seconds, default_seconds))
        attacks = GateAttacks(gate, result, simulator, deployed_trials, gate_deadline)
        if (failed_gate := fail_gate_on_leak(gate, explanation_points)) is not None:
            gate = failed_gate
        else:
            undecided_reason = explain_undecided_leak(result) or _find_undecided_reason(deployment, threshold)
            gate, deployed_runs = evaluate_gate(attacks, deployed_runs, undecided_reason)
        gate = _limit_to_copy(gate, result) if result.verdict is Verdict.MISMATCH else gate
    pricing_deadline = CpuDeadline.from_seconds(pricing_seconds)
    if result.leaks:
        trials = [_add_leak_to_trial(trials[0], explanation_points), *trials[1:]]
        trials += build_explanation_trials(simulator, trials)
    rows = price_defences(simulator, trials, deployed_runs, utility_evaluator, pricing_deadline)
    notes = (threshold.note, _describe_example_exposure(deployed_runs, rows[0].queries_99))
    low, high = evaluation_set.output_range
    defence_rows = [row for row in rows if not is_explanation_row(row)]
    recommendation = recommend_defence(defence_rows, record.rate, float(np.max(high - low)))
    return replace(
        record,
        defences=tuple(rows),
        recommendation=f"{describe_explanation_choices(rows)} {recommendation}" if result.leaks else recommendation,
        gate=gate,
        notes=(
            *record.notes,
            *filter(None, notes),
            *_build_notes(result, evaluation_set, utility_evaluator, deployment),
        ),
        threshold=threshold.value,
        measure=evaluation_set.measure,
    )


def _add_leak_to_trial(trial: Trial, explanation_points: tuple[TracePoint, ...]) -> Trial:
    method = "Reads the model from the explanations, or from the answers if that is cheaper."
    return replace(
        trial, title=f"{trial.title[:-1]}, explained)", method=method if explanation_points else trial.method
    )


def _limit_to_copy(gate: Gate, result: Result) -> Gate:
    """Attacks on an approximate copy never pass a gate, and fail it only if that copy reaches its agreement."""
    if gate.outcome is GateOutcome.PASSED:
        return replace(gate, outcome=GateOutcome.UNDECIDED, reason=LEARNED_COPY_REASON)
    if gate.outcome is GateOutcome.FAILED and max(list_shares(result.agreement)) < gate.agreement:
        reason = f"the copy that was attacked agrees on only {result.agreement.describe_shares()}. Raise --budget."
        return replace(gate, outcome=GateOutcome.UNDECIDED, reason=reason)
    return gate


def _find_undecided_reason(deployment: Deployment, threshold: DecisionThreshold) -> str:
    """Return why no simulation against `deployment` can pass the gate, or ""."""
    if not deployment.is_faithful:
        return "the simulation could not reproduce how the model answers, and the real answers may reveal more."
    if not threshold.is_established:
        return "the threshold of the decision in the replies is not known. Pass it (--threshold)."
    return ""


def _describe_example_exposure(deployed_runs: list[AttackRun], query_count: int | None) -> str:
    """Return a note if fewer queries than `query_count` copied the model on the example rows alone."""
    points = (point for run in deployed_runs for point in run.trace)
    counts = [point.query_count for point in points if (point.populations.examples or 0) >= AGREEMENT_99]
    if not counts or (query_count is not None and min(counts) >= query_count):
        return ""
    return (
        "On the example rows alone, the best attack on the model as deployed reached 99% agreement after "
        f"{min(counts):,} queries."
    )


def _build_notes(
    result: Result, evaluation_set: EvaluationSet, utility_evaluator: UtilityEvaluator, deployment: Deployment
) -> tuple[str, ...]:
    output_kind, notes = result.model.family.output_kind, list[str]()
    if output_kind == "labels":
        notes.append(
            "Labels hide the probabilities, so defences that change them cannot be tested. Each would give away more "
            "than labels do now."
        )
    if evaluation_set.threshold is not None and not evaluation_set.has_decisions:
        notes.append("No row crosses the threshold, so copies are judged by their answers and labels are not tested.")
    elif output_kind == "numbers" and evaluation_set.threshold is None:
        notes.append("The model gives numbers, so defences that need classes do not apply.")
    elif output_kind == "probabilities" and not evaluation_set.has_decisions:
        notes.append("The same class wins everywhere, so labels alone would tell users nothing and are not tested.")
    if not deployment.is_undefended and output_kind != "labels":
        notes.append("Each defence is tested in place of the present way of answering, and the quota on top of it.")
    if result.verdict is Verdict.MISMATCH:
        notes.append(f"Every figure is for the copy, which agrees on {result.agreement.describe_shares()}.")
    if is_flexible(result.model):
        notes.append("The attacker trains a flexible model. A better attack may need fewer queries.")
    elif not result.model.terms.is_linear_in_inputs:
        notes.append("The attacker is assumed to know the model's terms. Finding them takes more queries.")
    if is_high_dimensional(result.model):
        notes.append("With this many inputs, each count is that of a complete recovery. Fewer queries may be enough.")
    if result.verdict is Verdict.PARTIAL:
        notes.append(
            "The audit's copy is less precise than required, so every figure is for a model near the real one."
        )
    if not deployment.is_faithful:
        notes.append("How the model rounds or perturbs its answers could be simulated only roughly.")
    if not utility_evaluator.uses_examples:
        notes.append(
            "There are too few example rows to show what ordinary users send, so random rows were used instead."
        )
    return tuple(notes)
