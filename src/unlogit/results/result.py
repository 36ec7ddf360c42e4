"""The result of a run: the model, its bounds and the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, override

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.answers.explanations.kinds import ExplanationOption
from unlogit.answers.reply_parser import ReplyParser
from unlogit.answers.transcript import Exchange, Transcript
from unlogit.inputs.batch import Batch
from unlogit.models.description import describe_copy, describe_model
from unlogit.models.model import Model
from unlogit.observation.observation_model import NoiseEstimate, ObservationModel
from unlogit.results.leak import Leak
from unlogit.utils.arrays import Floats
from unlogit.utils.display import Table, format_count, format_percent, format_with_bounds, render_notebook_html

type BoundsKind = Literal["certain", "first-order", "statistical", "sparse", "confirmed"]
_BOUNDS_DESCRIPTIONS = {
    "certain": "Each true coefficient lies within its bounds, if the target has this model form.",
    "first-order": "The bounds come from a linear approximation, so they are close estimates, not guarantees.",
    "statistical": "The answers are noisy. With 99% confidence, all true coefficients lie within their bounds.",
    "sparse": "Each true coefficient lies within its bounds if the inputs that showed no effect have none.",
    "confirmed": (
        "The coefficients come from the explanations in the replies. Answers to random rows confirm their bounds "
        "with 99.99% confidence."
    ),
}
# No event in n trials bounds its probability by -ln(0.05) / n, about 3 / n, with 95% confidence.
_RULE_OF_THREE = 3
# An error rate below this is displayed as "under 0.1%".
_MIN_DISPLAYED_ERROR_RATE = 1e-3
_MAX_NAME_LENGTH = 90
# The order of the pair that `Model.split` returns.
_COEF_INDEX, _INTERCEPT_INDEX = 0, 1


class Verdict(StrEnum):
    RECOVERED = "recovered"
    PARTIAL = "partial"
    UNVERIFIED = "unverified"
    MISMATCH = "mismatch"


@dataclass(frozen=True, eq=False)
class Bounds:
    """`low` and `high` are shaped like `Model.weights`. `width` is the measure that `tolerance` limits."""

    low: Floats
    high: Floats
    width: float
    kind: BoundsKind = "certain"

    @classmethod
    def build_infinite(cls, shape: tuple[int, ...]) -> Bounds:
        return cls(np.full(shape, -np.inf), np.full(shape, np.inf), np.inf)

    def sentence(self) -> str:
        return _BOUNDS_DESCRIPTIONS[self.kind]


@dataclass(frozen=True)
class Check:
    """All `rows` held-out answers agreed with the model; the other counts say where they came from."""

    rows: int
    uniform_row_count: int
    example_row_count: int = 0

    @property
    def rules_out(self) -> float:
        """The fraction of the domain above which a deviating region is detected with 95% probability."""
        return min(1.0, _RULE_OF_THREE / max(self.uniform_row_count, 1))


@dataclass(frozen=True)
class Agreement:
    """The share of held-out answers that the model agrees with, in each population. None if it was not measured."""

    examples: float | None = None
    domain: float | None = None

    def describe_shares(self) -> str:
        shares = (self.examples, "of example rows"), (self.domain, "of random rows")
        return " and ".join(f"{format_percent(share)} {rows}" for share, rows in shares if share is not None)


@dataclass(frozen=True, eq=False)
class Misfit:
    """The nearest model's error: in the unit of the answers, or for labels as a fraction of rows."""

    typical: float
    worst: float
    # The rows with the largest errors, in descending order, with the target's answers and the model's.
    rows: Batch
    answered: list[Any]
    predicted: list[Any]

    def format_error_rate(self) -> str:
        """Format `typical` as the percentage of wrong labels."""
        return "under 0.1%" if self.typical < _MIN_DISPLAYED_ERROR_RATE else f"{self.typical:.1%}"


@dataclass(frozen=True)
class Settings:
    """The arguments that reproduce a run. `target` never holds a credential."""

    target: str = ""
    budget: int | None = None
    tolerance: float = 1e-3
    seed: int = 0
    # The other options that were passed, by their keyword in `recover`.
    options: Mapping[str, str | int | float | bool] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Result:
    verdict: Verdict
    model: Model
    bounds: Bounds | None
    # A description of the answer kind, such as "rounded to 0.01".
    answers: str
    check: Check | None = None
    misfit: Misfit | None = None
    # The terms (and "intercept") whose bounds are wider than the tolerance allows.
    open: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # (query count, `Bounds.width`) over the run. All but the last width are estimates.
    history: tuple[tuple[int, float], ...] = ()
    settings: Settings = field(default_factory=Settings)
    transcript: Transcript = field(default_factory=Transcript)
    observation_model: ObservationModel = field(default_factory=ObservationModel)
    agreement: Agreement = Agreement()
    # The explanations that the replies hold beside the answer.
    leaks: tuple[Leak, ...] = ()

    @property
    def noise(self) -> NoiseEstimate | None:
        return self.observation_model.noise

    @property
    def queries(self) -> int:
        return len(self.transcript)

    @property
    def queries_by_phase(self) -> dict[str, int]:
        return self.transcript.count_by_phase()

    @property
    def coef_bounds(self) -> tuple[Floats, Floats] | None:
        return self._split_bounds(_COEF_INDEX)

    @property
    def intercept_bounds(self) -> tuple[Any, Any] | None:
        return self._split_bounds(_INTERCEPT_INDEX)

    @property
    def counterexamples(self) -> Any:
        """For a mismatch, the rows on which the nearest model has the largest errors; otherwise None."""
        return None if self.misfit is None else self.misfit.rows.to_container(self.model.schema)

    def parse_answers(self, exchanges: Sequence[Exchange]) -> Answers:
        """Parse some of the transcript's exchanges with the run's answer path and classes."""
        path, explanation, reason_codes = (
            None if (value := self.settings.options.get(name)) is None else str(value)
            for name in ("answer", "explanation", "reason_codes")
        )
        parser = ReplyParser(self.model.schema, path, ExplanationOption.from_arguments(explanation, reason_codes))
        return parser.parse_exchanges(exchanges, self.model.layout.classes)

    def _split_bounds(self, index: int) -> tuple[Any, Any] | None:
        if self.bounds is None:
            return None
        return self.model.split_weights(self.bounds.low)[index], self.model.split_weights(self.bounds.high)[index]

    def sentence(self) -> str:
        """Return the verdict as text, with the class that the score refers to."""
        return f"{self._describe_verdict()} {self.model.describe_score()}".strip()

    def _describe_verdict(self) -> str:
        form, answer_count_text = describe_model(self.model), format_count(self.queries, "answer")
        if self.misfit is not None:
            return (
                f"Mismatch: unlogit could build only an approximate copy, which {self._describe_misfit(self.misfit)}. "
                f"The copy is {form}; no model form that was tried reproduces the {answer_count_text} exactly. "
                "This verdict is about the copy: to test the target against its documentation, use compare."
            )
        if self.check is None:
            is_budget_exhausted = self.settings.budget is not None and self.queries >= self.settings.budget
            return (
                f"Unverified: the copy was not checked{', and the budget is used up' * is_budget_exhausted}. "
                f"It assumes {form}, and was fitted to {answer_count_text}. {self._describe_uncertainty()}"
            )
        return (
            f"{self.verdict.capitalize()}: {form} from {answer_count_text}. "
            f"{self._describe_uncertainty()} {self._describe_check(self.check)}"
        )

    def _describe_misfit(self, misfit: Misfit) -> str:
        error_text = f"is off by up to {misfit.worst:.3g}"
        if self.model.family.output_kind == "labels":
            error_text = f"gives the wrong label on {misfit.format_error_rate()} of the rows tested"
        shares = self.agreement.describe_shares()
        return f"agrees with the target on {shares}, and {error_text}" if shares else error_text

    def _describe_uncertainty(self) -> str:
        width, tolerance = np.inf if self.bounds is None else self.bounds.width, self.settings.tolerance
        if not np.isfinite(width):
            return "Some coefficients could not be bounded."
        is_too_wide = self.verdict is not Verdict.RECOVERED and width > tolerance
        comparison_text = f", above the tolerance of {tolerance:g}" * is_too_wide
        return f"Taken together, the coefficients have a relative uncertainty of {width:.2g}{comparison_text}."

    def _describe_check(self, check: Check) -> str:
        if not check.rows:
            return "Every possible row was queried."
        # A check passes if the bounds allow each answer, which says little while they are wide.
        subject = "The copy" if self.verdict is Verdict.RECOVERED else "Within its bounds, the copy"
        text = f"{subject} passed a check on {check.rows:,} held-out answers"
        if not check.example_row_count:
            return f"{text}."
        if check.uniform_row_count:
            return f"{text}, {check.example_row_count:,} of them for example rows."
        return f"{text}. None was for a random row, so the result holds only for rows like those supplied."

    def build_table(self, max_row_count: int | None = None) -> Table:
        """Return each weight with its bounds, keeping the `max_row_count` with the largest effect over the domain."""
        model, bounds, weights = self.model, self.bounds, self.model.weights
        effects = np.abs(weights) * np.r_[1.0, np.ptp(model.terms.ranges, axis=0)]
        effects[:, 0] = np.inf  # intercepts rank first
        is_listed = effects >= 0
        has_shared_slopes = model.family.arrangement == "ordered"
        if has_shared_slopes:
            is_listed[1:, 1:] = False
        listed_indices = np.flatnonzero(is_listed)
        ranked_indices = listed_indices[np.argsort(-effects[is_listed], kind="stable")]
        selected_indices = np.sort(ranked_indices[: max_row_count or None])
        column_names, score_names = ("intercept", *model.term_names), model.score_names
        if max_row_count and describe_copy(model):
            column_names = tuple(map(_shorten_name, column_names))
        headings, rows = ["Term"], []
        if len(score_names) > 1:
            headings.append("Output" if model.family.output_kind == "numbers" else "Class")
        headings += ["Coefficient"] if bounds is None else ["Coefficient", "Low", "High"]
        for index in zip(*np.unravel_index(selected_indices, weights.shape), strict=True):
            score_index, column_index = index
            cells = [column_names[column_index]]
            if len(score_names) != 1:
                cells.append("all" if has_shared_slopes and column_index else score_names[score_index])
            interval = () if bounds is None else (bounds.low[index], bounds.high[index])
            rows.append((*cells, *format_with_bounds(weights[index], *interval)))
        return Table(tuple(headings), rows)

    def _repr_html_(self) -> str:
        return render_notebook_html(self.sentence(), self.build_table(max_row_count=30), *self.notes)

    @override
    def __repr__(self) -> str:
        return f"<Result {self.sentence()}>"


def _shorten_name(name: str) -> str:
    """A kernel's name lists every input, which no reader of a table needs."""
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:_MAX_NAME_LENGTH]} …"
