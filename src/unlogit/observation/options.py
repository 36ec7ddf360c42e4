"""The options of a run, validated before any query is sent."""

import math
import re
from dataclasses import dataclass, replace
from numbers import Integral, Real

from unlogit.models.links import LINKS, MAX_POWER, POWER_TRANSFORMS
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.output_forms import Forms, apply_forms, list_stated_forms
from unlogit.utils.errors import InputError, shorten_repr

DEFAULT_CHECK_ROWS = 32
# Example rows are added to the default test, up to this many. Chosen at random, they would miss a rule on 15% of the
# examples once in 180 runs; `select_example_rows` spreads them so that a simple rule is missed far less often.
DEFAULT_EXAMPLE_ROW_COUNT = 32
_ANSWER_KINDS = ("precise", "float32", "rounded", "truncated", "labels", "noisy")
_ANSWER_KIND_PATTERN = re.compile(rf"({'|'.join(_ANSWER_KINDS)})(?:(?<=ed):(\d*\.?\d+(?:e-?\d+)?))?")
# The fewest precise answers that count as a check; each tests many digits. Empirical.
_MIN_PRECISE_CHECK_ROWS = 5
# The same for coarse or noisy answers. Empirical.
_MIN_IMPRECISE_CHECK_ROWS = 12


@dataclass(frozen=True)
class Options:
    tolerance: float = 1e-3
    # A link's name, or a key of `LINKS`.
    family: str | None = None
    # One of the kinds above; "rounded" and "truncated" may add their step, as in "rounded:0.05".
    answer_kind: str | None = None
    check_rows: int | None = None
    # If given, they replace the common links. A method sets them.
    forms: Forms = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance, Real) and 0 <= self.tolerance < math.inf):
            raise InputError(
                f"tolerance must be a finite number of at least 0, got {self.tolerance!r}. "
                "Pass a small number, such as 1e-3."
            )
        if self.family is not None and self.family not in LINKS and self.family not in POWER_TRANSFORMS:
            raise InputError(
                f"family must be one of {', '.join([*LINKS, *POWER_TRANSFORMS])}, got {self.family!r}. "
                f"A λ from -{MAX_POWER:g} to {MAX_POWER:g} may follow the last two, as in box-cox:0.25."
            )
        if self.answer_kind is not None and not _ANSWER_KIND_PATTERN.fullmatch(self.answer_kind):
            raise InputError(
                f"answer_kind must be one of {', '.join(_ANSWER_KINDS)}, got {self.answer_kind!r}. "
                "A step may follow, as in rounded:0.05."
            )
        require_count("check_rows", self.check_rows, minimum=0)

    @property
    def kind(self) -> str | None:
        return self.answer_kind and self.answer_kind.partition(":")[0]

    @property
    def step(self) -> float | None:
        """The stated quantisation step: 0 for precise answers, None if it is to be inferred."""
        if self.kind == "precise":
            return 0.0
        return float(self.answer_kind.partition(":")[2]) if self.answer_kind and ":" in self.answer_kind else None

    def get_min_check_row_count(self, is_imprecise: bool) -> int:
        """Return the fewest fresh answers that count as a check. A coarse or noisy answer tests only about one bit."""
        return min(
            _MIN_IMPRECISE_CHECK_ROWS if is_imprecise else _MIN_PRECISE_CHECK_ROWS,
            self.check_rows or DEFAULT_CHECK_ROWS,
        )

    def filter_hypotheses(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        """Keep the hypotheses that match the options. Labels hide the link, so `family` does not exclude them."""
        if forms := self.forms or list_stated_forms(self.family):
            label_hypotheses = [item for item in hypotheses if item.link.family == "threshold" and not self.forms]
            hypotheses = apply_forms(forms, hypotheses) + label_hypotheses
        elif self.family is not None:
            arrangement = LINKS[self.family].arrangement
            hypotheses = [
                hypothesis
                for hypothesis in hypotheses
                if self.family in (hypothesis.link.name, hypothesis.link.family)
                or (hypothesis.link.output_kind == "labels" and hypothesis.link.arrangement in (arrangement, "each"))
                or (hypothesis.link.family == "logit" and self.family in ("softmax", "ovr", "ordinal"))
            ]
        if self.kind in ("precise", "rounded", "truncated", "noisy"):
            hypotheses = [hypothesis for hypothesis in hypotheses if hypothesis.link.output_kind != "labels"]
        if self.kind in ("rounded", "truncated"):
            allowed_roundings = ("nearest",) if self.kind == "rounded" else ("down", "toward zero")
            hypotheses = [
                hypothesis for hypothesis in hypotheses if hypothesis.rounding in allowed_roundings
            ] or hypotheses
        return (
            [replace(hypothesis, is_float32=True) for hypothesis in hypotheses]
            if self.kind == "float32"
            else hypotheses
        )


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= minimum):
        raise InputError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def require_number(name: str, value: object, minimum: float = -math.inf, maximum: float = math.inf) -> None:
    if value is None or (isinstance(value, Real) and math.isfinite(value) and minimum <= float(value) <= maximum):
        return
    if maximum < math.inf:
        range_text = f" from {minimum:g} to {maximum:,.0f}"
    elif minimum > -math.inf:
        range_text = f" of at least {minimum:g}"
    else:
        range_text = ""
    raise InputError(f"{name} must be a finite number{range_text}, got {shorten_repr(value)}.")
