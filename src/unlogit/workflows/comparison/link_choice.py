"""The link of a document that states none. The other side's link is never taken as the documented one."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unlogit.inputs.batch import Batch
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.utils.errors import InputError, shorten_repr

# Scores are not log-odds if their median lies outside this range, or their standard deviation exceeds this. Empirical.
_LOG_ODDS_RANGE, _MAX_LOG_ODDS_DEVIATION = (-15.0, 5.0), 25.0
_SINGLE_SCORE_FAMILIES = ("logit", "identity", "probit", "log", "cloglog", "loglog")
_MULTIPLE_SCORE_FAMILIES = ("softmax", "ovr", "ovr-unnormalised", "identity")
# Another link explains the rows better only if it makes the typical gap smaller by this factor. Empirical.
_MIN_IMPROVEMENT_FACTOR = 2


class LinkFit(NamedTuple):
    """How well the document agrees with the other side under one link."""

    # The upper quartile. Where most answers are near 0 or 1, the median favours whichever link saturates sooner.
    typical_gap: float
    differing_count: int


class LinkChoice(NamedTuple):
    model: Model
    # Completes a sentence about the comparison.
    remark: str
    # A link, other than the assumed one, under which no row differs.
    agreeing_family: str | None = None


def apply_link(model: Model, family: str) -> Model:
    """Return `model` with the link that the user states."""
    families = _list_families(model)
    if family not in (
        *families,
        *(["ordinal", "ordinal-probit", "argmax"] if len(model.weights) > 1 else ["threshold"]),
    ):
        raise InputError(f"link must be one of {', '.join(families)} for this model, got {shorten_repr(family)}.")
    link, layout = LINKS[family], model.layout
    if link.output_kind == "labels":
        layout = replace(layout, shape="label", column_count=0)
    elif link.arrangement == "ordered":
        layout = replace(layout, column_count=len(model.weights) + 1)
    return replace(model, family=link, layout=layout)


def assume_link(model: Model, rows: Batch) -> Model:
    """Return `model` with the link that its own scores suggest: they are log-odds unless they are too large."""
    if model.family.family not in ("logit", "softmax"):  # the document's kind implies one, as hazard ratios do
        return model
    scores = model.compute_batch_scores(rows)
    low, high = _LOG_ODDS_RANGE
    are_log_odds = low < np.median(scores) < high and np.std(scores) < _MAX_LOG_ODDS_DEVIATION
    return apply_link(model, _list_families(model)[0] if are_log_odds or len(model.weights) > 1 else "identity")


def choose_link(model: Model, letter: str, measure_fit: Callable[[Model], LinkFit]) -> LinkChoice:
    """Keep the assumed link of `model`, unless the sides differ under every link and another explains them better."""
    assumed = model.family.family
    unstated_text = f"Model {letter.upper()} does not state its link (how its score becomes an answer)"
    assumption = f"{unstated_text}, so it was taken as {assumed}."
    fits = {assumed: measure_fit(model)}
    if not fits[assumed].differing_count:
        return LinkChoice(model, assumption)
    fits |= {family: measure_fit(apply_link(model, family)) for family in _list_families(model) if family != assumed}
    if agreeing_family := next((family for family, fit in fits.items() if not fit.differing_count), None):
        return LinkChoice(model, assumption, agreeing_family)
    best = min(fits, key=lambda family: fits[family].typical_gap)
    if _MIN_IMPROVEMENT_FACTOR * fits[best].typical_gap >= fits[assumed].typical_gap:
        return LinkChoice(model, assumption)
    return LinkChoice(
        apply_link(model, best), f"{unstated_text}. The models differ under every link; {best} comes nearest."
    )


def _list_families(model: Model) -> tuple[str, ...]:
    return _MULTIPLE_SCORE_FAMILIES if len(model.weights) > 1 else _SINGLE_SCORE_FAMILIES
