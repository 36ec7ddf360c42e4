"""The result of a comparison: whether two models are the same, and where they differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, override

from unlogit.inputs.batch import Batch
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Term
from unlogit.results.answer_format import AnswerFormat, format_decimal, format_distinct_pair
from unlogit.results.evidence import Evidence
from unlogit.results.result import Result, Settings
from unlogit.results.row_differences import Condition, RowDifferences
from unlogit.utils.display import Table, format_count, format_name_list

# Two coefficients this close, relative to their size, differ only by the solver's roundoff. Empirical.
_ROUNDOFF_TOLERANCE = 1e-11


@dataclass(frozen=True)
class TermDifference:
    """A term's coefficient on each side, with both models written in the same terms."""

    term: str
    inputs: tuple[str, ...]
    a: float
    b: float
    # The range of the change in the score that this difference alone causes over the domain.
    effect: float
    # The class or output of that score; empty if the model has one score.
    score: str = ""
    # The differing term whose change can account for this one's, because the source centres its inputs; or "".
    follows_from: str = ""
    # Empty for the intercept and for a word.
    factors: Term = field(default=(), compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "term": self.term,
            "inputs": list(self.inputs),
            "a": self.a,
            "b": self.b,
            "effect": self.effect,
            "score": self.score,
            "follows_from": self.follows_from or None,
        }


@dataclass(frozen=True)
class DecisionChanges:
    """Of `rows` given rows, `raised` reach the threshold only under b, and `lowered` only under a."""

    threshold: float
    rows: int
    raised: int
    lowered: int

    @property
    def changed(self) -> int:
        return self.raised + self.lowered

    def to_json(self) -> dict[str, Any]:
        return {
            "threshold": self.threshold,
            "rows": self.rows,
            "raised": self.raised,
            "lowered": self.lowered,
            "changed": self.changed,
        }


@dataclass(frozen=True, eq=False)
class Comparison:
    # True: the sides agree. False: there is a counterexample. None: not established.
    same: bool | None
    # The inputs whose terms differ.
    inputs: tuple[str, ...]
    # The terms that differ, the most informative first.
    terms: tuple[TermDifference, ...]
    schema: Schema
    # The counterexamples by descending gap, and each side's answers to them.
    rows: Batch
    answers_a: list[Any]
    answers_b: list[Any]
    # The largest gap found, and the largest gap that counts as equal, in the unit of side a.
    largest: float
    tolerance: float
    # The rows that were given, those of them that both sides scored, and the other rows that both scored.
    given_row_count: int
    row_count: int
    test_row_count: int
    row_differences: RowDifferences
    evidence: Evidence
    condition: Condition | None = None
    decisions: DecisionChanges | None = None
    # Whether `same` applies only to the given rows.
    is_rows_only: bool = False
    # Whether a side gives only labels, so that a gap is a changed decision.
    compares_decisions: bool = False
    # Why `same` is None, as a clause.
    obstacle: str = ""
    # Sentences that qualify or explain the verdict. They disclose no coefficient.
    remarks: tuple[str, ...] = ()
    # Every term with its weight on both sides, if both have a checked model.
    coefficients: tuple[TermDifference, ...] = ()
    # The documented terms that no scored row exercised.
    untested: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # The total number of queries that this comparison made to live targets.
    queries: int = 0
    # None for a side that is a documented model, or that was not recovered.
    results: tuple[Result | None, Result | None] = (None, None)
    settings: Settings = field(default_factory=Settings)
    answer_formats: tuple[AnswerFormat, AnswerFormat] = (AnswerFormat(), AnswerFormat())

    @property
    def names(self) -> tuple[str, str]:
        """The sides' names, which are distinct even if both were given under the same one."""
        a, b = (side.name for side in self.evidence.sides)
        return (a, b) if a != b else (f"{a} (first argument)", f"{b} (second argument)")

    @property
    def counterexamples(self) -> Any:
        """`rows` in the same kind of container as the inputs."""
        return self.rows.to_container(self.schema)

    @property
    def differing_row_count(self) -> int:
        return len(self.row_differences.row_indices)

    @cached_property
    def differences(self) -> Any:
        """A DataFrame of the given rows that differ, by descending gap, with both answers."""
        return self.row_differences.to_frame(self.schema)

    def sentence(self) -> str:
        """Return the summary text."""
        headline = {True: "Same", False: "Different", None: "Not established"}[self.same]
        return f"{headline}: {self.describe_findings()}"

    def describe_findings(self) -> str:
        """Return the summary text without its headline. It starts in lower case."""
        parts = [self._describe_rows()]
        if self.same is False and self.inputs:
            noun = "words" if self.schema.container == "text" else "inputs"
            parts.append(f"Of the {noun}, the models differ in {format_name_list(self.inputs)}.")
        if self.same is False and self.answers_a:
            texts = self.format_answer_pair(self.answers_a[0], self.answers_b[0])
            answer_a, answer_b = (f"({text})" if ":" in text else text for text in texts)
            parts.append(f"On the worst row found, model A gives {answer_a} and model B gives {answer_b}.")
        if (decisions := self.decisions) is not None:
            parts.append(
                f"With a threshold of {decisions.threshold:g}, the decision changes on {decisions.changed:,} of "
                f"{format_count(decisions.rows, 'supplied row')}."
            )
        return " ".join([*parts, *self.remarks])

    def format_answer_pair(self, answer_a: Any, answer_b: Any) -> tuple[str, str]:
        """Format both sides' answers to one row, with enough digits to show that they differ."""
        format_a, format_b = self.answer_formats
        return format_distinct_pair(
            lambda count: (format_a.format_answer(answer_a, count), format_b.format_answer(answer_b, count))
        )

    def format_gap(self, gap: float) -> str:
        return format_decimal(gap) + self.answer_formats[0].unit_suffix

    def _describe_rows(self) -> str:
        obstacle = f", but {self.obstacle}" if self.obstacle else ""
        scored_text = format_count(self.row_count, "supplied row")
        if self.row_count < self.given_row_count:
            supplied_text = format_count(self.given_row_count, "supplied row")
            scored_text = f"the {self.row_count:,} rows that both models scored (out of {supplied_text})"
        if self.differing_row_count:
            condition = "" if self.condition is None else f"; {self.condition.describe_rows(self.differing_row_count)}"
            return f"{self._describe_limit()} on {self.differing_row_count:,} of {scored_text}{condition}{obstacle}."
        if self.compares_decisions:
            agreement = "the two models give the same decision"
        elif self.tolerance:
            agreement = f"the two models agree to within {self.format_gap(self.tolerance)}"
        else:
            agreement = "the two models give equal answers"
        scored_text = f"all {scored_text}" if 1 < self.row_count == self.given_row_count else scored_text
        if len(self.rows) or self.same is False:
            prefix = f"{agreement} on {scored_text}; however, " if self.row_count else ""
            return f"{prefix}{self._describe_limit()} on {'other' if prefix else 'some'} rows{obstacle}."
        if not self.row_count + self.test_row_count:
            return "no row was scored by both models."
        counts = [scored_text] * bool(self.row_count)
        counts += [format_count(self.test_row_count, "generated test row")] * bool(self.test_row_count)
        text = f"{agreement} on {' and '.join(counts)}{obstacle}"
        if self.same and self.tolerance:
            text += f"; the largest difference found is {self.format_gap(self.largest)}"
        return f"{text}. This holds for those rows alone." if self.same and self.is_rows_only else f"{text}."

    def _describe_limit(self) -> str:
        if self.compares_decisions:
            return "the decisions differ"
        has_smaller_gaps = bool((self.row_differences.gaps <= self.tolerance).any())
        limit = f" by more than {self.format_gap(self.tolerance)}" if self.tolerance else ""
        return f"the answers differ{limit}{', or the decision changes,' if has_smaller_gaps else ''}"

    def to_json(self) -> dict[str, Any]:
        evidence = self.evidence.to_json()
        for side, result in zip(evidence["sides"], self.results, strict=True):
            side["verdict"] = result and result.verdict.value
        return {
            "format": "unlogit-comparison",
            "version": 1,
            "same": self.same,
            "summary": self.sentence(),
            "rows_only": self.is_rows_only,
            "given_row_count": self.given_row_count,
            "row_count": self.row_count,
            "differing_row_count": self.differing_row_count,
            "test_row_count": self.test_row_count,
            "condition": self.condition and self.condition.to_json(),
            "inputs": list(self.inputs),
            "terms": [term.to_json() for term in self.terms],
            "counterexamples": [
                {"row": row, "a": a, "b": b}
                for row, a, b in zip(self.rows.to_records(self.schema), self.answers_a, self.answers_b, strict=True)
            ],
            "largest": self.largest if math.isfinite(self.largest) else None,
            "tolerance": self.tolerance,
            "decisions": self.decisions and self.decisions.to_json(),
            "untested": list(self.untested),
            "queries": self.queries,
            "notes": list(self.notes),
            **evidence,
            "coefficients": [term.to_json() for term in self.coefficients],
        }

    @override
    def __repr__(self) -> str:
        return f"<Comparison {self.sentence()}>"


def build_term_table(terms: Sequence[TermDifference]) -> Table:
    headings = ("Term", "Model A", "Model B", "B minus A", "Effect on the score")
    return Table(headings, [_format_term_cells(term) for term in terms])


def _format_term_cells(term: TermDifference) -> tuple[str, ...]:
    if math.isclose(term.a, term.b, rel_tol=_ROUNDOFF_TOLERANCE):
        term = replace(term, b=term.a, effect=0.0)
    return (
        f"{term.term} ({term.score})" if term.score else term.term,
        *format_distinct_pair(lambda count: (f"{term.a:.{count}g}", f"{term.b:.{count}g}")),
        *(f"{value:.3g}" for value in (term.b - term.a, term.effect)),
    )
