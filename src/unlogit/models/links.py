"""Links: how linear scores become a model's outputs.

`LINKS` lists them in the order in which they are preferred when several fit. A power transform has a link for each λ,
which is looked up as in `LINKS["box-cox:0.25"]`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, override

import numpy as np
from scipy import special

from unlogit.models import link_functions as functions
from unlogit.models.link_functions import LinkFunction
from unlogit.models.number_format import format_exact_number
from unlogit.utils.arrays import Floats

# each: one score per output. classes: one score per class, and the classes compete.
# ordered: one score per boundary between ordered classes, all with the same slopes.
type Arrangement = Literal["each", "classes", "ordered"]

POWER_TRANSFORMS = {
    "box-cox": ("Box-Cox", functions.build_box_cox),
    "yeo-johnson": ("Yeo-Johnson", functions.build_yeo_johnson),
}
# The largest |λ|. Beyond it, float64 scores keep few digits of ordinary answers.
MAX_POWER = 8.0


@dataclass(frozen=True)
class Link:
    family: str
    name: str
    description: str
    function: LinkFunction
    arrangement: Arrangement = "each"
    output_kind: Literal["numbers", "probabilities", "labels"] = "probabilities"
    # The text in equations, where it is more than the function's.
    custom_formula: str = ""
    # For a link that is tried only once the common ones are refuted: the common family that takes the same answers.
    base_family: str = ""
    # Whether the scores are those of one model at several horizons, which differ only in their intercepts.
    has_horizons: bool = False
    # The λ of a power transform.
    power: float | None = None

    @override
    def __repr__(self) -> str:
        return f"Link({self.family!r})"

    @override
    def __reduce__(self) -> tuple[Callable[[str], Link], tuple[str]]:
        return _get_link, (self.family,)

    @property
    def is_centred(self) -> bool:
        """Whether the outputs are invariant to a shift of all scores, which are therefore centred to sum to zero."""
        return self.arrangement == "classes" and self.family != "ovr"

    @property
    def has_shared_slopes(self) -> bool:
        return self.arrangement == "ordered" or self.has_horizons

    @property
    def formula(self) -> str:
        return self.custom_formula or self.function.formula

    def apply_inverse_link(self, scores: Floats) -> Floats:
        return self.function.apply_inverse_link(scores)

    def apply_link(self, outputs: Floats) -> Floats:
        return self.function.apply_link(outputs)

    def compute_outputs(self, scores: Floats) -> Floats:
        """Map `scores` (rows, scores) to outputs (rows, outputs). Labels are one-hot."""
        with np.errstate(over="ignore"):
            if self.arrangement == "each":
                return self.apply_inverse_link(scores)
            if self.arrangement == "ordered":
                return self._compute_ordinal_probabilities(scores)
            if self.output_kind == "labels":
                return np.asarray(np.eye(scores.shape[1])[scores.argmax(axis=1)])
            return np.asarray(special.softmax(scores if self.is_centred else special.log_expit(scores), axis=1))

    def compute_margins(self, scores: Floats) -> Floats:
        """Return each row's gap between its two largest scores, or its smallest absolute score."""
        if self.arrangement == "classes":
            return np.asarray(np.diff(np.sort(scores, axis=1)[:, -2:], axis=1)[:, 0])
        return np.asarray(np.abs(scores).min(axis=1))

    def _compute_ordinal_probabilities(self, scores: Floats) -> Floats:
        """Score k gives P(class > k). Each tail is computed from its own side, to avoid cancellation."""
        edge = np.full((len(scores), 1), np.inf)
        upper, lower = np.hstack([edge, scores]), np.hstack([scores, -edge])
        from_above = self.apply_inverse_link(upper) - self.apply_inverse_link(lower)
        return np.where(lower > 0, self.apply_inverse_link(-lower) - self.apply_inverse_link(-upper), from_above)


def expand_binary_probabilities(probabilities: Floats) -> Floats:
    """Expand a single column, the probability of the second of two classes, to both classes."""
    return np.hstack([1 - probabilities, probabilities]) if probabilities.shape[1] == 1 else probabilities


@lru_cache(maxsize=256)
def build_power_link(name: str, power: float) -> Link:
    """`name` is a key of `POWER_TRANSFORMS`."""
    title, build_function = POWER_TRANSFORMS[name]
    description = f"linear regression of a {title} target (λ = {power:.6g})"
    family = f"{name}:{format_exact_number(power)}"
    return _build_rare_link(family, description, build_function(power), name=name, power=power)


def _build_rare_link(
    family: str,
    description: str,
    function: LinkFunction,
    name: str = "",
    has_horizons: bool = False,
    power: float | None = None,
) -> Link:
    return Link(
        family,
        name or family,
        description,
        function,
        output_kind="numbers",
        base_family="identity",
        has_horizons=has_horizons,
        power=power,
    )


# The leaves of a tree hold probabilities themselves, 0 and 1 among them. No regression is tried with it.
PROBABILITY_LINK = Link("probability", "identity", "a sum of terms that is itself the probability", functions.IDENTITY)


def _find_unlisted_link(family: object) -> Link | None:
    if family == PROBABILITY_LINK.family:
        return PROBABILITY_LINK
    match = re.fullmatch(r"([a-z-]+):(-?[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)", str(family))
    is_valid = match and match[1] in POWER_TRANSFORMS and abs(float(match[2])) <= MAX_POWER
    return build_power_link(match[1], float(match[2]) + 0.0) if match and is_valid else None


class _LinkRegistry(dict[str, Link]):
    """Iterates over the links without a parameter, and also looks up power transforms and `PROBABILITY_LINK`."""

    def __missing__(self, family: str) -> Link:
        if (link := _find_unlisted_link(family)) is None:
            raise KeyError(family)
        return link

    @override
    def __contains__(self, family: object) -> bool:
        return super().__contains__(family) or _find_unlisted_link(family) is not None


def _get_link(family: str) -> Link:
    return LINKS[family]


_SOFTMAX_FORMULA = "exp(score) / the sum of exp(score) over the classes"
_OVR_FORMULA = f"{functions.LOGIT.formula}, scaled so that the classes add up to 1"
_BANDS_FORMULA = "the highest band whose score is above 0, else the lowest"
_ARGMAX_FORMULA = "the class with the largest score"

LINKS = _LinkRegistry(
    (link.family, link)
    for link in (
        Link("logit", "logit", "logistic regression", functions.LOGIT),
        Link("softmax", "softmax", "softmax regression", functions.LOG, "classes", custom_formula=_SOFTMAX_FORMULA),
        Link("ovr-unnormalised", "ovr", "one-vs-rest logistic regression, not normalised", functions.LOGIT),
        Link("identity", "identity", "linear regression", functions.IDENTITY, output_kind="numbers"),
        Link("probit", "probit", "probit regression", functions.PROBIT),
        Link("cloglog", "cloglog", "complementary log-log regression", functions.CLOGLOG),
        Link("log", "log", "log-link regression", functions.LOG, output_kind="numbers"),
        Link("loglog", "loglog", "log-log regression", functions.LOGLOG),
        Link("ordinal", "ordinal", "proportional-odds regression", functions.LOGIT, "ordered"),
        Link("ordinal-probit", "ordinal-probit", "ordered probit regression", functions.PROBIT, "ordered"),
        Link(
            "ovr",
            "ovr",
            "one-vs-rest logistic regression, normalised",
            functions.LOGIT,
            "classes",
            custom_formula=_OVR_FORMULA,
        ),
        Link("threshold", "threshold", "a linear score against a threshold", functions.UNIT_STEP, "each", "labels"),
        Link(
            "bands", "bands", "a linear score cut into bands", functions.UNIT_STEP, "ordered", "labels", _BANDS_FORMULA
        ),
        Link(
            "argmax",
            "argmax",
            "the largest of several linear scores",
            functions.IDENTITY,
            "classes",
            "labels",
            _ARGMAX_FORMULA,
        ),
        Link("cauchit", "cauchit", "cauchit regression", functions.CAUCHIT, base_family="logit"),
        _build_rare_link("log1p", "linear regression of a log1p target", functions.LOG1P),
        _build_rare_link("sqrt", "square-root-link regression", functions.SQUARE_ROOT),
        _build_rare_link("inverse", "inverse-link regression", functions.INVERSE),
        _build_rare_link("inverse-square", "inverse-square-link regression", functions.INVERSE_SQUARE),
        _build_rare_link("survival", "proportional-hazards survival", functions.SURVIVAL, has_horizons=True),
        _build_rare_link(
            "incidence", "proportional-hazards cumulative incidence", functions.CLOGLOG, has_horizons=True
        ),
        _build_rare_link("scaled-logit", "logistic regression, scaled to an amount", functions.LOGIT, name="logit"),
    )
)
