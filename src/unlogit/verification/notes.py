"""The notes of a result that do not depend on the method that found it."""

from collections.abc import Iterable

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.models.model import Model
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.labels import are_presumed_labels
from unlogit.observation.observation_model import NoiseEstimate
from unlogit.utils.display import format_name_list
from unlogit.utils.limits import MAX_DENSE_TERMS
from unlogit.verification.candidate import StopReason
from unlogit.verification.context import RunContext

CONSTANT_ANSWERS_NOTE = (
    "Every answer was the same. Check that the inputs reach the model (--dry-run shows the request), and give "
    "examples on which the target answers differently."
)
# Why the bounds are wider than the tolerance.
STOP_NOTES = {
    StopReason.BUDGET: "The budget ran out before the bounds were within the tolerance. Raise --budget.",
    StopReason.STALLED: "More queries no longer narrowed the bounds, so the run stopped.",
    StopReason.LATTICE: (
        "The score takes only certain values, because the inputs are discrete or binned. That limits how narrow the "
        "bounds can be."
    ),
    StopReason.RECORDED: "The logged answers are too few or too imprecise to bring the bounds within the tolerance.",
}
_LABEL_SCALE_NOTE = (
    "Labels do not reveal the link, the threshold or the scale, so the coefficients are known only up to a positive "
    "factor. Here the strongest term moves the score by 1 over half its range."
)
_EQUIVALENT_MODEL_NOTES = {
    "cloglog": "A survival model 1 − S^exp(score) gives the same answers; its baseline S is part of the intercept.",
    "softmax": "A one-vs-rest model with scores far below zero gives the same answers, with shifted coefficients.",
    "log": "Poisson, gamma and other log-link regressions give the same answers, so they cannot be told apart.",
}
_CHANGED_TARGET_NOTE = (
    "The target changed during the run: earlier rows now consistently get other answers. Start a new run once it is "
    "stable."
)
_RANDOM_LABELS_NOTE = (
    "Repeated rows got different labels. If they are 0 and 1, drawn with the model's probability, "
    "state that the answers are noisy (--answer-kind noisy)."
)


def describe_answers(decoded_answers: DecodedAnswers, noise: NoiseEstimate | None = None) -> str:
    hypothesis, quantiser = decoded_answers.hypothesis, decoded_answers.quantiser
    if hypothesis.link.output_kind == "labels":
        return "labels only"
    if noise:
        return f"noisy, with a standard deviation of {noise.deviation:.2g} on the {noise.on}"
    precision = quantiser.describe_precision(hypothesis.rounding)
    has_hidden_float32 = hypothesis.is_float32 and not quantiser.is_float32
    return f"{precision}, computed in float32 or the like" if has_hidden_float32 else precision


def list_model_notes(model: Model, answers: Answers) -> list[str]:
    """Return what the answers cannot show of a model of this kind."""
    link, notes = model.family, []
    if link.output_kind == "labels":
        notes.append(_LABEL_SCALE_NOTE)
    if link.output_kind == "labels" or np.isnan(answers.values).any():
        notes.append(
            "The copy knows only the classes that the target returned during the run. The target may have others."
        )
    if link.family == "logit" and answers.layout.column_count == 2:
        notes.append(
            "With two classes, softmax, one-vs-rest and ordinal regression give the same answers as logistic "
            "regression."
        )
    if link.family in _EQUIVALENT_MODEL_NOTES:
        notes.append(_EQUIVALENT_MODEL_NOTES[link.family])
    notes += [transform.describe_effect(model.unit) for transform in model.transforms]
    if model.weighting is None and len(constant_indices := np.flatnonzero(np.equal(*model.terms.ranges))):
        names = format_name_list([model.term_names[index] for index in constant_indices])
        notes.append(f"These terms never vary, so their effect is part of the intercept: {names}.")
    return notes


def list_alternative_notes(best: Hypothesis, alternatives: Iterable[Hypothesis]) -> list[str]:
    differences = dict.fromkeys(_describe_difference(other, best) for other in alternatives if other != best)
    return (
        [f"The answers also fit these alternatives, which the bounds allow for: {'; '.join(differences)}."]
        if differences
        else []
    )


def describe_unsteady_target(context: RunContext) -> str:
    if context.behaviour == "changed":
        return _CHANGED_TARGET_NOTE
    if are_presumed_labels(context.oracle.get_answers()):
        return _RANDOM_LABELS_NOTE
    if context.design is None:
        return (
            f"Repeated rows got different answers. Noise is modelled only up to {MAX_DENSE_TERMS} terms, and not for "
            "texts."
        )
    return "Repeated rows got different answers, but no model form fits them even with that noise allowed for."


def _describe_difference(alternative: Hypothesis, best: Hypothesis) -> str:
    if (alternative.link, alternative.unit) != (best.link, best.unit):
        return alternative.link.description + (f" out of {alternative.unit:g}" if alternative.unit > 1 else "")
    if alternative.is_clipped != best.is_clipped:
        return "a floor or ceiling on the answers"
    return f"noise on the {alternative.noise}" if alternative.noise else f"rounding {alternative.rounding}"
