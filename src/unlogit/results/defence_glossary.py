"""What each defence does, in words for a reader who does not know its name."""

import re
from dataclasses import dataclass

from unlogit.models.model import Model
from unlogit.results.answer_format import AnswerFormat, format_decimal
from unlogit.results.audit import DefenceRow


@dataclass(frozen=True)
class DefenceDescription:
    # An instruction without a full stop, such as "Return only the decision, not the probability".
    action: str
    definition: str


NO_EXPLANATION_NAME = "explain:none"
_EXPLANATION_DEFINITIONS = {
    "contributions": "Callers get the decision, and how much each input added to the score.",
    "reasons": "Callers get the decision, and the names of the inputs that counted most against them.",
}
# By the name in a defence specification: (action, definition). `{value}` is its first parameter, `{answer}` the noun.
_TEXTS = {
    "deployed": ("Change nothing", "The model as it answers today."),
    "none": ("Remove the present defence", "For comparison: the {answer} is returned in full, with no protection."),
    "round": ("Round each {answer} to the nearest {value}", "Callers no longer see the finer digits of the {answer}."),
    "confidence": (
        "Return only the likeliest class and its probability",
        "Callers no longer see the probabilities of the other classes.",
    ),
    "labels": (
        "Return only the decision, not the {answer}",
        "Callers learn the outcome, such as accept or decline, but not the {answer} behind it.",
    ),
    "reverse-sigmoid": (
        "Distort each probability with a fixed curve",
        "Each probability is shifted by a fixed curve that is meant to mislead a copier and keep the likeliest class.",
    ),
    "bands": (
        "Return one of {value} bands, not the exact {answer}",
        "The range of answers is cut into {value} equal bands, and callers get the middle of their band.",
    ),
    "noise": (
        "Add a small random error to each {answer}",
        "Each {answer} gets a random error, typically {value}, that is drawn anew for every request.",
    ),
    "keyed-noise": (
        "Add a small random error to each {answer}, always the same for the same request",
        "Each {answer} gets a random error, typically {value}, that is fixed by the request and a secret key, so "
        "repeating a request does not average it out.",
    ),
    "coarse-inputs": (
        "Round the inputs before the model sees them",
        "Each numeric input is moved to the nearest of {value} equal steps across its range.",
    ),
    "quota": ("Limit each client to {value} queries", "Each client is refused after {value} queries."),
}


def get_defence_kind(row: DefenceRow) -> str:
    """Return the row's name without its parameters."""
    return row.name.partition(":")[0]


def get_answer_noun(model: Model) -> str:
    return "probability" if model.family.output_kind == "probabilities" else "answer"


def describe_defence(row: DefenceRow, model: Model) -> DefenceDescription:
    """A defence without an entry, or a combination of several, is described by its title and has no definition."""
    kind, *parameters = row.name.split(":")
    if row.name == NO_EXPLANATION_NAME:
        return DefenceDescription("Return the decision without an explanation", "Callers learn only the outcome.")
    if kind == "explain" and parameters and parameters[0] in _EXPLANATION_DEFINITIONS:
        return DefenceDescription(f"Return only this: {row.title.lower()}", _EXPLANATION_DEFINITIONS[parameters[0]])
    is_combined = re.search(r"\+[a-z]", row.name) is not None
    if kind not in _TEXTS or is_combined or ("{value}" in "".join(_TEXTS[kind]) and not parameters):
        return DefenceDescription(f"Apply the defence “{row.title}”", "")
    value = _format_parameter(kind, float(parameters[0]), model) if parameters else ""
    return DefenceDescription(*(text.format(value=value, answer=get_answer_noun(model)) for text in _TEXTS[kind]))


def _format_parameter(kind: str, parameter: float, model: Model) -> str:
    if kind not in ("round", "noise", "keyed-noise"):
        return f"{parameter:,g}"
    size = 10**-parameter if kind == "round" else parameter
    return format_decimal(size * model.unit) + AnswerFormat.from_model(model).unit_suffix
