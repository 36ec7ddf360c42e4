"""An explanation that was found in the target's replies, and what it gave away."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from unlogit.answers.explanations.kinds import ExplanationKind
from unlogit.models.model import Model

_NOUNS = {
    "contributions": "contributions",
    "gradient": "a gradient",
    "counterfactual": "a counterfactual",
    "reasons": "ranked reasons",
    None: "values that may be an explanation",
}


class LeakStatus(StrEnum):
    # The model was read from the explanation, and fresh answers bounded its error.
    CONFIRMED = "confirmed"
    # A model was read from it, but the budget, noise or a coarse domain left it unconfirmed.
    UNCONFIRMED = "unconfirmed"
    # The explanations are rounded or noisy, and gave a model that is near the true one.
    APPROXIMATE = "approximate"
    # The answers refuted the model read from it.
    CONTRADICTED = "contradicted"
    # No model was read from it.
    UNUSED = "unused"


@dataclass(eq=False)
class ExplanationUse:
    """What a method has made of one field so far."""

    status: LeakStatus = LeakStatus.UNUSED
    query_count: int | None = None
    scale: float | None = None
    estimates: list[tuple[int, Model]] = field(default_factory=list)


@dataclass(frozen=True)
class Leak:
    # None if neither the field's name nor an option says what it holds.
    kind: ExplanationKind | None
    # The field's keys, joined by dots.
    path: str
    status: LeakStatus
    # The replies that held the field, and the most entries that one had.
    reply_count: int
    max_entry_count: int
    # Whether any entry could be attributed to an input.
    is_attributed: bool = True
    # The queries after which the model was tested.
    query_count: int | None = None
    # With labels only: the factor that turns the model's weights into the explanation's unit.
    scale: float | None = None
    # (query count, the model read from the field by then) over the run. It is not stored.
    estimates: tuple[tuple[int, Model], ...] = field(default=(), compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "path": self.path,
            "status": self.status.value,
            "replies": self.reply_count,
            "entries": self.max_entry_count,
            "attributed": self.is_attributed,
            "queries": self.query_count,
            "scale": self.scale,
        }

    def sentence(self) -> str:
        return f"The replies hold {_NOUNS[self.kind]} ({self.path}). {self._describe_status()}"

    def _describe_status(self) -> str:
        if self.status is LeakStatus.CONFIRMED:
            query_text = "1 query" if self.query_count == 1 else f"{self.query_count:,} queries"
            unit_text = (
                f" To get the coefficients in the explanation's unit, multiply them by {self.scale:.10g}."
                if self.scale
                else ""
            )
            return f"That leaks the model: {query_text} gave it, and the answers confirmed it.{unit_text}"
        if self.status is LeakStatus.UNCONFIRMED:
            return "That leaks a model, but the answers did not confirm its coefficients to the tolerance."
        if self.status is LeakStatus.APPROXIMATE:
            return "That leaks the model approximately. The bounds come from the answers alone."
        if self.status is LeakStatus.CONTRADICTED:
            return "The answers contradict the model that it describes, which may be another or an earlier one."
        if self.kind is None:
            return "If they are, they may leak the model: state their kind (--explanation)."
        if self.kind == "reasons" and not self.is_attributed:
            return "They may leak the model, but name no input: state each code's input (--reason-codes)."
        return "No model was read from that field, but it may still leak one."
