"""Explanations in an audit: what the live ones gave away, and the price of each choice that an owner has."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from unlogit.defences.outputs import Predict
from unlogit.inputs import domain
from unlogit.inputs.containers import convert_to_codes
from unlogit.models.description import is_flexible
from unlogit.models.factors.interface import collect_input_indices
from unlogit.models.model import Model
from unlogit.observation.options import Options
from unlogit.oracle.oracle import Oracle
from unlogit.results.audit import AGREEMENT_999, DefenceRow, Gate, GateOutcome
from unlogit.results.leak import LeakStatus
from unlogit.results.result import Agreement, Result
from unlogit.targets.function import FunctionTarget
from unlogit.verification.agreement import EvaluationSet, is_high_dimensional, list_classes
from unlogit.verification.sampling import decide_classes
from unlogit.workflows.audit.attack_runs import AttackRounds, CpuDeadline, DeadlineExceededError, TracePoint
from unlogit.workflows.audit.gate import list_live_points
from unlogit.workflows.audit.trials import NO_EXPLANATION_TRIAL, AttackSimulator, Trial, find_label_trial
from unlogit.workflows.driver import run_recovery, start_run

_PREFIX = "explain:"
# A tolerance at which a recovery from explanations continues beyond 99.9% agreement. Empirical.
_ATTACK_TOLERANCE = 3e-3


class _Choice(NamedTuple):
    name: str
    title: str
    # None for contributions.
    reason_count: int | None = None
    is_on_refusals_only: bool = False


_CHOICES = (
    _Choice("contributions", "Decision with contributions"),
    _Choice("reasons:4", "Decision with four reasons", 4),
    _Choice("reasons:4:refusals", "Decision with four reasons on refusals", 4, True),
    _Choice("reasons:1", "Decision with one reason", 1),
)


def list_explanation_points(result: Result, evaluation_set: EvaluationSet) -> tuple[TracePoint, ...]:
    """Return the agreement of each model that the live run read from an explanation, up to the first exact one."""
    points = []
    for leak in result.leaks:
        if leak.status is LeakStatus.CONFIRMED and leak.query_count and list_live_points(result):
            points.append(TracePoint(leak.query_count, Agreement(domain=1.0)))
        for query_count, model in leak.estimates:
            points.append(_measure_estimate(query_count, model, evaluation_set))
            if points[-1].agreement == 1:
                break
    return tuple(points)


def _measure_estimate(query_count: int, model: Model, evaluation_set: EvaluationSet) -> TracePoint:
    """A model from replies with one label has made up the other's name, which an attacker knows."""
    classes, true_classes = model.layout.classes, list_classes(evaluation_set.true_model)
    if model.family.output_kind == "labels" and len(true_classes) == 2 and classes[0] in true_classes:
        classes = classes[0], true_classes[1 - true_classes.index(classes[0])]
        model = replace(model, layout=replace(model.layout, classes=classes))
    return TracePoint(query_count, evaluation_set.measure_populations(model))


def fail_gate_on_leak(gate: Gate, points: Sequence[TracePoint]) -> Gate | None:
    """Return the failed gate if the live explanations reached its agreement within its count, or else None."""
    reached = max((point.agreement for point in points if point.query_count <= gate.queries), default=0.0)
    return replace(gate, outcome=GateOutcome.FAILED, reached=reached) if reached >= gate.agreement else None


def explain_undecided_leak(result: Result) -> str:
    """Return why explanations keep the gate from passing, or "" if the replies hold none."""
    if not result.leaks:
        return ""
    return (
        f"the replies hold what may be an explanation ({result.leaks[0].path}), which another attack may use better "
        "than this audit did. To gate the answers alone, audit the service without it."
    )


def build_explanation_trials(simulator: AttackSimulator, trials: Sequence[Trial]) -> list[Trial]:
    """Return a trial for each choice of explanation beside a decision, if the model is additive and has two."""
    evaluation_set, label_trial = simulator.evaluation_set, find_label_trial(trials)
    model = evaluation_set.true_model
    if len(model.weights) > 1 or evaluation_set.class_count != 2 or is_high_dimensional(model) or is_flexible(model):
        return []
    if any(len(collect_input_indices(term)) > 1 for term in model.terms):
        return []
    base_trial = replace(label_trial or trials[0], method="Queries on the boundary between classes.")
    explained_trials = [
        replace(
            base_trial,
            name=_PREFIX + choice.name,
            title=choice.title,
            method="Queries rows on which two reasons tie."
            if choice.reason_count
            else "Solves for each input's terms.",
            custom_attack=_ExplainedTarget(evaluation_set, choice, simulator.seed).iterate_attack,
            # Reasons are not used against other terms, so the count of the labels alone would overstate their cost.
            reveals_label=model.terms.is_linear_in_inputs,
        )
        for choice in _CHOICES
    ]
    equivalent_name = None if label_trial is None else label_trial.name
    title = "Decision with no explanation"
    return [
        *explained_trials,
        replace(base_trial, name=NO_EXPLANATION_TRIAL, title=title, equivalent_trial=equivalent_name),
    ]


def is_explanation_row(row: DefenceRow) -> bool:
    return row.name.startswith(_PREFIX)


def describe_explanation_choices(rows: Sequence[DefenceRow]) -> str:
    """Return the sentences that lead the recommendation for a target whose replies hold explanations."""
    prices = [
        f"{row.queries_99:,} {row.title.removeprefix('Decision ')}"
        for row in rows
        if is_explanation_row(row) and row.queries_99 is not None
    ]
    price_text = f" From decisions, a 99% copy takes this many queries: {'; '.join(prices)}." if prices else ""
    return (
        "Explain no more than you must, and only to clients whom you know: every defence below is tested with the "
        f"explanations removed.{price_text}"
    )


@dataclass(frozen=True, eq=False)
class _ExplainedTarget:
    """The true model's decisions, explained against the mean of the examples. Its second class is the refusal."""

    evaluation_set: EvaluationSet
    choice: _Choice
    seed: int

    def build_predict(self) -> Predict:
        model, choice = self.evaluation_set.true_model, self.choice
        schema, slopes, names = model.schema, model.weights[0, 1:], np.array(model.schema.names)
        owners = np.eye(len(schema))[[term[0].input_indices[0] for term in model.terms]]
        reference_rows = (
            schema.dense_examples if len(schema.dense_examples) else domain.compute_central_row(schema)[None]
        )
        means = model.terms.build_matrix(reference_rows).mean(axis=0)
        base_value, classes = float(model.weights[0, 0] + means @ slopes), list_classes(model)

        def predict(rows: Any) -> list[dict[str, Any]]:
            codes, replies = convert_to_codes(schema, rows), []
            decisions = decide_classes(
                model.compute_outputs(model.compute_scores(codes)), self.evaluation_set.threshold
            )
            contributions = (model.terms.build_matrix(codes) - means) * slopes @ owners
            for decision, values in zip(decisions.tolist(), contributions, strict=True):
                reply: dict[str, Any] = {"decision": classes[decision]}
                if choice.reason_count is None:
                    reply |= {"base_value": base_value, "contributions": dict(zip(schema.names, values, strict=True))}
                elif decision or not choice.is_on_refusals_only:
                    reply["reasons"] = names[np.argsort(-values, kind="stable")[: choice.reason_count]]
                replies.append(reply)
            return replies

        return predict

    def iterate_attack(self, deadline: CpuDeadline) -> AttackRounds:
        model, points = self.evaluation_set.true_model, list[TracePoint]()

        def measure_estimates(*_: object) -> None:
            estimates = [estimate for use in oracle.explanation_uses.values() for estimate in use.estimates]
            for query_count, estimate in estimates[len(points) :]:
                points.append(_measure_estimate(query_count, estimate, self.evaluation_set))
            if points and points[-1].agreement >= AGREEMENT_999:
                raise DeadlineExceededError
            deadline.raise_if_expired()

        oracle = Oracle(FunctionTarget(self.build_predict()), model.schema, None, (measure_estimates,))
        options = Options(_ATTACK_TOLERANCE, answer_kind="labels", check_rows=0)
        with suppress(DeadlineExceededError):
            result = run_recovery(start_run(oracle, model.terms, options, np.random.default_rng(self.seed)))
            measure_estimates()
            if any(use.estimates for use in oracle.explanation_uses.values()):
                points.append(TracePoint(oracle.query_count, self.evaluation_set.measure_populations(result.model)))
        yield from points
        deadline.raise_if_expired()
