"""Definitions of the technical words that a page uses, including those in the run's own notes."""

import re

# (heading, the pattern that shows its use, definition)
_ENTRIES = (
    (
        "Agreement",
        r"agreement|agreed with",
        "The share of rows on which a copy takes the same decision as the model, with each class counting equally. "
        "Without decisions, the share on which the copy is off by under 1% of the range of answers.",
    ),
    ("Bin", r"bins?", "A range of an input’s values that all get the same points."),
    ("Bounds", r"bounds", "The lowest and the highest value that a coefficient can have, given the answers seen."),
    ("Box", r"box(?:es)?(?!-)", "A rule of a tree model: a set of conditions that adds a fixed amount to the score."),
    ("Budget", r"budget", "The most queries that a run may send."),
    ("Coefficient", r"coefficients?|weights?", "Also called a weight: the number by which a term is multiplied."),
    (
        "Example rows",
        r"example rows?|supplied rows?",
        "Also called supplied rows: the real rows that were given to unlogit.",
    ),
    ("exp", r"exp", "The exponential function, written EXP in a spreadsheet."),
    ("Intercept", r"intercept", "The score before any term is added."),
    ("interpolate", r"interpolate", "Join the listed points with straight lines, and read off the value at the score."),
    ("Kernel, tanh unit", r"kernels?|tanh", "A building block of a flexible formula that imitates a model’s answers."),
    ("Label", r"labels?", "A decision, such as accept or decline, without a probability."),
    ("Link", r"link|logit", "The formula that turns the score into the answer. Logit turns it into a probability."),
    ("Monotone calibration", r"monotone", "A curve that turns the score into the answer and keeps the rows’ order."),
    ("Query", r"quer(?:y|ies)", "One row of inputs sent to the model, which returns one answer."),
    (
        "Random rows",
        r"random rows|test rows?|domain",
        "Rows that unlogit generates within the range of every input. Many are unlike real rows.",
    ),
    ("Release gate", r"gate", "A check that blocks a release if too few queries are enough to copy the model."),
    ("Score", r"scores?", "The intercept plus each term times its coefficient. The answer is computed from it."),
    ("Target", r"the target", "The model that was examined."),
    ("Term", r"terms?", "One part of the model’s formula: an input, a category, a range, or a combination of those."),
    ("TF-IDF", r"tf-idf", "A way to count the words of a text that gives rare words more weight."),
    ("Tolerance", r"tolerance", "The precision that the run was asked to reach."),
)
_PATTERNS = [re.compile(rf"\b(?:{pattern})\b") for _, pattern, _ in _ENTRIES]


def list_definitions(html: str) -> list[tuple[str, str]]:
    """Return (heading, definition) for each entry that the text of `html` uses."""
    words = re.sub(r"<[^>]*>", " ", html).lower()
    return [(entry[0], entry[2]) for entry, pattern in zip(_ENTRIES, _PATTERNS, strict=True) if pattern.search(words)]
