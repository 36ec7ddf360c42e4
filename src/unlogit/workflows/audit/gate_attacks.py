"""Every attack that the gate simulates against the target as deployed, for one seed and one budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unlogit.models.description import is_flexible
from unlogit.models.terms import Terms
from unlogit.results.audit import Gate
from unlogit.results.result import Result, Verdict
from unlogit.utils.errors import UnlogitError
from unlogit.verification.agreement import is_high_dimensional
from unlogit.workflows.audit.attack_runs import (
    AttackRounds,
    AttackRun,
    CpuDeadline,
    DeadlineExceededError,
    TracePoint,
)
from unlogit.workflows.audit.attacker import simulate_recovery
from unlogit.workflows.audit.boundary_search import search_boundary
from unlogit.workflows.audit.plain_fit import PlainAttacker
from unlogit.workflows.audit.trials import AttackSimulator, Trial

# The options of `recover` that describe the attacker's knowledge. The others concern only the live target.
_ATTACKER_OPTIONS = ("family", "answer_kind", "terms")
# A copy's disagreement is under half its relative error, so a tolerance of the allowed disagreement over this factor
# does not stop a run below the required agreement.
_TOLERANCE_SAFETY_FACTOR = 10
# Empirical: an attack that ended before it used this fraction of the budget stopped too early to pass the gate.
_MIN_USED_BUDGET_FRACTION = 0.5
# Empirical: up to this many answers per weight may be too few for any estimate, which is no failure of the solver.
_MAX_INCONCLUSIVE_QUERIES_PER_WEIGHT = 3
# The samples of each kind per seed, since a plain fit depends on its rows far more than the other attacks do.
_PLAIN_SAMPLE_COUNT = 3
LEARNED_COPY_REASON = (
    "the model is no regression that unlogit knows, so a better attack may succeed where the simulated ones did not."
)
_EARLY_STOP_REASON = "a simulated attack gave up early, which does not make the model safe."


@dataclass(eq=False)
class SeedOutcome:
    # The estimates of attackers who know only what is public, and of those who also know discovered terms.
    public_points: list[TracePoint] = field(default_factory=list)
    informed_points: list[TracePoint] = field(default_factory=list)
    # Why not reaching `gate.agreement` proves nothing, or "".
    failure_reason: str = ""
    is_timed_out: bool = False

    @property
    def points(self) -> list[TracePoint]:
        return [*self.public_points, *self.informed_points]

    @property
    def public_agreement(self) -> float:
        return max((point.agreement for point in self.public_points), default=0.0)


@dataclass(frozen=True, eq=False)
class GateAttacks:
    """`trials` are the ways to read a reply: the answer as deployed, then any decision beside it."""

    gate: Gate
    live_result: Result
    simulator: AttackSimulator
    trials: Sequence[Trial]
    deadline: CpuDeadline

    def run_attacks(self, seed: int, known_points: Sequence[TracePoint], uses_recovery: bool) -> SeedOutcome:
        """Attack until a public estimate reaches `gate.agreement`. `known_points` are the informed attacker's."""
        outcome = SeedOutcome()
        points = outcome.public_points if self._has_public_terms else outcome.informed_points
        points.extend(point for point in known_points if point.query_count <= self.gate.queries)
        try:
            for rounds, is_public in self._iterate_attacks(seed, outcome, uses_recovery):
                for point in rounds:
                    (outcome.public_points if is_public else outcome.informed_points).append(point)
                    self.deadline.raise_if_expired()
        except DeadlineExceededError:
            outcome.is_timed_out = True
        except (UnlogitError, np.linalg.LinAlgError) as error:  # the live result and the table are still valid
            outcome.failure_reason = f"the simulated run failed. {str(error).splitlines()[0]}"
        return outcome

    @property
    def _has_public_terms(self) -> bool:
        model = self.live_result.model
        return model.terms.is_linear_in_inputs or is_flexible(model) or "terms" in self.live_result.settings.options

    def _iterate_attacks(
        self, seed: int, outcome: SeedOutcome, uses_recovery: bool
    ) -> Iterator[tuple[AttackRounds, bool]]:
        """Yield each attack that `outcome` still needs, and whether it takes only public knowledge."""
        evaluation_set, model, budget = self.simulator.evaluation_set, self.live_result.model, self.gate.queries
        is_wide, examples, rng = is_high_dimensional(model), evaluation_set.examples, np.random.default_rng(seed)

        def is_below_line() -> bool:
            return outcome.public_agreement < self.gate.agreement

        if is_flexible(model):
            outcome.failure_reason = LEARNED_COPY_REASON
            for trial in self.trials:
                yield replace(self.simulator, seed=seed).start_attack(trial, self.deadline, budget), True
                plain_terms = Terms.from_schema(model.schema)
                attacker = PlainAttacker(evaluation_set, plain_terms, trial.predict, trial.threat_model)
                yield attacker.iterate_fits(budget, rng), True
            # The live run spent queries on its check, which an attacker would not.
            may_recover = self.live_result.bounds is not None and 2 * budget > self.live_result.queries
            if may_recover and uses_recovery and is_below_line():
                yield self._run_recovery(self.trials[0], seed, outcome), True
            return
        for trial in self.trials:
            if is_below_line() and not is_wide:
                yield self._run_informed_attack(trial, seed, outcome), self._has_public_terms
        term_choices = [(model.terms, self._has_public_terms)]
        if not model.terms.is_linear_in_inputs and not is_wide:
            term_choices.append((Terms.from_schema(model.schema), True))
        for terms, is_public in term_choices:
            attackers = [PlainAttacker(evaluation_set, terms, item.predict, item.threat_model) for item in self.trials]
            for index, attacker in enumerate(attackers * (1 if is_wide else _PLAIN_SAMPLE_COUNT)):
                # The first always runs, since the informed attacker stops at `gate.agreement`, and a plain fit may not.
                if index == 0 or is_below_line():
                    yield attacker.iterate_fits(budget, rng), is_public
            if is_below_line() and not is_wide and examples is not None and examples.class_count > 1:
                yield search_boundary(attackers[-1], examples, budget, self.gate.agreement, rng), is_public
        for trial in self.trials if is_wide else self.trials[: int(uses_recovery)]:
            if is_below_line():
                yield self._run_recovery(trial, seed, outcome), True

    def _run_informed_attack(self, trial: Trial, seed: int, outcome: SeedOutcome) -> AttackRounds:
        budget = self.gate.queries
        rounds = replace(self.simulator, seed=seed).start_attack(trial, self.deadline, budget)
        run = AttackRun.from_rounds(rounds, self.gate.agreement, self.deadline)
        used_query_count = max((point.query_count for point in run.trace), default=0)
        is_conclusive = budget > _MAX_INCONCLUSIVE_QUERIES_PER_WEIGHT * self.live_result.model.weights.size
        if run.stop_reason == "stalled" and is_conclusive and used_query_count < _MIN_USED_BUDGET_FRACTION * budget:
            outcome.failure_reason = _EARLY_STOP_REASON
        yield from sorted(run.trace, key=lambda point: -point.agreement)  # the best survives a timeout
        self.deadline.raise_if_expired()

    def _run_recovery(self, trial: Trial, seed: int, outcome: SeedOutcome) -> AttackRounds:
        model, settings, simulator = self.live_result.model, self.live_result.settings, self.simulator
        options: dict[str, Any] = {
            name: settings.options[name] for name in _ATTACKER_OPTIONS if name in settings.options
        }
        if trial is not self.trials[0]:
            options["answer_kind"] = trial.threat_model.answer_kind
        tolerance = min(settings.tolerance, (1 - self.gate.agreement) / _TOLERANCE_SAFETY_FACTOR)
        options |= {"budget": self.gate.queries, "tolerance": tolerance, "seed": seed, **simulator.tokeniser_options}
        result = simulate_recovery(trial.predict, model, simulator.inputs, self.deadline, **options)
        is_early = result.queries < _MIN_USED_BUDGET_FRACTION * self.gate.queries
        if result.verdict is Verdict.MISMATCH and is_early and model.terms.is_linear_in_inputs:
            outcome.failure_reason = _EARLY_STOP_REASON
        yield TracePoint(result.queries, simulator.evaluation_set.measure_populations(result.model))
