"""The result of an audit: the query cost and utility loss of each defence, and the gate's outcome."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, override

from unlogit.models.description import is_flexible
from unlogit.results.leak import Leak
from unlogit.results.result import Agreement, Result, Verdict
from unlogit.utils.display import Table, format_duration, format_percent, render_notebook_html, round_significant

# The agreement thresholds of `queries_99` and `queries_999`.
AGREEMENT_99, AGREEMENT_999 = 0.99, 0.999
NOT_ESTABLISHED = "not established"
# The attacker's queries per second, and the price per query.
DEFAULT_RATE, DEFAULT_COST = 10.0, 0.001


class GateOutcome(StrEnum):
    FAILED = "failed"
    PASSED = "passed"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Gate:
    """Whether `queries` queries reach `agreement`. It is true only if the gate passed."""

    outcome: GateOutcome
    queries: int
    agreement: float
    # If the gate failed, the agreement that every seed reached on both populations. Otherwise the highest that any
    # seed reached on either, or None if it was not measured.
    reached: float | None = None
    reason: str = ""
    # For each seed, the highest agreement on each population. Empty if nothing had to be simulated, or could be.
    seeds: tuple[Agreement, ...] = ()

    @property
    def margin(self) -> float | None:
        """How far `reached` is below `agreement`. A pass has a positive margin."""
        return None if self.reached is None else self.agreement - self.reached

    @property
    def has_two_populations(self) -> bool:
        return any(None not in (seed.examples, seed.domain) for seed in self.seeds)

    def describe_best_population(self) -> str:
        """Return the population on which the highest agreement was measured, or "" if there is only one."""
        if not self.has_two_populations:
            return ""
        is_on_examples = max(seed.examples or 0 for seed in self.seeds) >= max(seed.domain or 0 for seed in self.seeds)
        return " on the example rows" if is_on_examples else " on random rows"

    def __bool__(self) -> bool:
        return self.outcome is GateOutcome.PASSED

    def to_json(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome.value,
            "queries": self.queries,
            "agreement": self.agreement,
            "reached": self.reached,
            "margin": self.margin,
            "seeds": [{"examples": seed.examples, "domain": seed.domain} for seed in self.seeds],
            "reason": self.reason,
        }

    def sentence(self) -> str:
        if self.reached is None or self.outcome is GateOutcome.UNDECIDED:
            return f"Gate undecided: {self.reason}"
        if self.outcome is GateOutcome.FAILED:
            relation, seed_choice, population = "at or above", "worst", ""
        else:
            margin_points = round_significant(100 * (self.agreement - self.reached), 2)
            relation, seed_choice = f"{margin_points:g} percentage points below", "best"
            population = self.describe_best_population()
        seed_text = f" in the {seed_choice} of {len(self.seeds)} simulated attempts" if len(self.seeds) > 1 else ""
        return (
            f"Gate {self.outcome}: {self.queries:,} queries yield a copy with {format_percent(self.reached)} "
            f"agreement{population}{seed_text}, {relation} the gate's limit of {self.agreement * 100:g}%."
        )


@dataclass(frozen=True)
class UtilityLoss:
    """The utility loss for legitimate users: the mean error of an answer, and the fraction of changed decisions."""

    # None for a label-only model, and for a regression's labels.
    error: float | None
    # None for a regression without a decision threshold.
    changed: float | None


@dataclass(frozen=True)
class DefenceRow:
    # A defence specification such as "round:2", or "deployed", or "none".
    name: str
    title: str
    # The attacker's queries to 99% and 99.9% agreement. None means not established, which does not mean safe.
    queries_99: int | None
    queries_999: int | None
    loss: UtilityLoss
    # The attack, and the agreement at which it stopped if that is below 99.9%.
    method: str


@dataclass(frozen=True, eq=False)
class Audit:
    # The only run against the live target.
    result: Result
    # The target as deployed, then each applicable defence. Empty without a verified model.
    defences: tuple[DefenceRow, ...]
    recommendation: str
    gate: Gate | None
    # The attacker's queries per second, and the price per query.
    rate: float
    cost: float
    notes: tuple[str, ...] = ()
    # The definition of agreement for this model.
    measure: str = ""
    # The decision threshold in the unit of the answers, stated or read from the replies.
    threshold: float | None = None

    @property
    def queries(self) -> int:
        """The number of queries to the live target."""
        return self.result.queries

    @property
    def leaks(self) -> tuple[Leak, ...]:
        """The explanations that the live replies held."""
        return self.result.leaks

    def sentence(self) -> str:
        """Return the summary text, starting with the gate's outcome."""
        query_count = self.defences[0].queries_99 if self.defences else None
        if query_count is not None:
            model = self.result.model
            condition = (
                "" if model.terms.is_linear_in_inputs or is_flexible(model) else " once its formula's terms are known"
            )
            if self.gate is not None and self.gate.has_two_populations and self.gate.outcome is not GateOutcome.FAILED:
                condition = (
                    f" on both example rows and random rows{condition}"  # the gate's figure is for the easier one
                )
            summary = (
                f"As deployed, {query_count:,} queries copy this model to 99% agreement{condition}: "
                f"{format_duration(query_count / self.rate)} at {self.rate:g} queries a second."
            )
        elif self.defences:
            copy_text = "a copy" if self.result.verdict is Verdict.RECOVERED else "a rough copy"
            summary = (
                f"The audit's {self.queries:,} queries gave {copy_text}. How many queries it takes to reach 99% "
                "agreement is not established."
            )
        else:
            summary = (
                f"Not established: {self.queries:,} queries gave no checked copy, which does not make the model safe."
            )
        return summary if self.gate is None else f"{self.gate.sentence()} {summary}"

    def build_table(self) -> Table:
        error_heading = "Answer error" if self.result.model.family.output_kind == "numbers" else "Probability error"
        headings = ("Defence", "Queries to 99%", "Queries to 99.9%", "Time to 99%", "Price to 99%", error_heading)
        return Table((*headings, "Changed decisions"), [self._format_cells(row) for row in self.defences])

    def _format_cells(self, row: DefenceRow) -> tuple[str, ...]:
        query_count, loss = row.queries_99, row.loss
        return (
            row.title,
            *(NOT_ESTABLISHED if count is None else f"{count:,}" for count in (query_count, row.queries_999)),
            "–" if query_count is None else format_duration(query_count / self.rate),
            "–" if query_count is None else _format_price(query_count * self.cost),
            "–" if loss.error is None else f"{round_significant(loss.error, 2):g}",
            "–" if loss.changed is None else _format_fraction(loss.changed),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "format": "unlogit-audit",
            "version": 1,
            "summary": self.sentence(),
            "verdict": self.result.verdict.value,
            "queries": self.queries,
            "gate": None if self.gate is None else self.gate.to_json(),
            "leaks": [leak.to_json() for leak in self.leaks],
            "measure": self.measure,
            "threshold": self.threshold,
            "rate": self.rate,
            "cost": self.cost,
            "defences": [self._encode_row(row) for row in self.defences],
            "recommendation": self.recommendation,
            "notes": list(self.notes),
        }

    def _encode_row(self, row: DefenceRow) -> dict[str, Any]:
        content: dict[str, Any] = {
            "name": row.name,
            "title": row.title,
            "queries_99": row.queries_99,
            "queries_999": row.queries_999,
            "loss": {"error": row.loss.error, "changed": row.loss.changed},
            "method": row.method,
            "status": NOT_ESTABLISHED if row.queries_99 is None else "measured",
        }
        for suffix, count in (("99", row.queries_99), ("999", row.queries_999)):
            content[f"seconds_{suffix}"] = count and count / self.rate
            content[f"price_{suffix}"] = count and count * self.cost
        return content

    @override
    def __repr__(self) -> str:
        return f"<Audit {self.sentence()}>"

    def _repr_html_(self) -> str:
        return render_notebook_html(self.sentence(), self.build_table(), self.recommendation, *self.notes)


def _format_fraction(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction else "0"


def _format_price(amount: float) -> str:
    return f"{amount:.2g}" if 0 < amount < 0.01 else f"{amount:,.2f}"
