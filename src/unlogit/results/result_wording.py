"""A result's verdict in words for a reader who does not know unlogit."""

import math

from unlogit.models.description import describe_model
from unlogit.models.model import Model
from unlogit.results.answer_format import AnswerFormat, format_decimal
from unlogit.results.result import Check, Result, Verdict
from unlogit.utils.display import format_count, format_percent

# A smaller relative width of the bounds is displayed as "under" this one.
_MIN_DISPLAYED_WIDTH = 1e-5


def describe_outcome(result: Result) -> str:
    """Return one sentence that says how far the model was copied."""
    answers = f"{result.queries:,} of its answers"
    return {
        Verdict.RECOVERED: f"This model was copied from {answers}.",
        Verdict.PARTIAL: f"This model was copied from {answers}, but not with the precision or checks required.",
        Verdict.UNVERIFIED: f"A copy of this model was built from {answers}, but it was not checked.",
        Verdict.MISMATCH: f"Only an approximate copy of this model could be built from {answers}.",
    }[result.verdict]


def describe_copy_quality(result: Result) -> str:
    """Return sentences on the copy's form, and on how it did on answers that it was not built from."""
    form = describe_model(result.model)
    if result.verdict is Verdict.MISMATCH:
        sentences = ["No model form that unlogit tried reproduces the answers exactly.", describe_agreement(result)]
        return " ".join(filter(None, [*sentences, describe_misfit(result)]))
    if result.check is None:
        return f"The copy assumes that the model has the form of {form}. Too few answers were left to test that."
    return f"The model has the form of {form}. {describe_check(result, result.check)}"


def describe_check(result: Result, check: Check) -> str:
    if not check.rows:
        return "Every possible row was queried."
    # A check passes if the bounds allow each answer, which says little while they are wide.
    outcome = "matched every one" if result.verdict is Verdict.RECOVERED else "none fell outside its margin of error"
    return f"The copy was tested on {format_count(check.rows, 'answer')} that it was not built from, and {outcome}."


def describe_score(model: Model) -> str:
    return model.describe_score().replace("the target returns", "the model returns")


def describe_agreement(result: Result) -> str:
    shares = (result.agreement.examples, "the example rows"), (result.agreement.domain, "random rows")
    clauses = [f"{format_percent(share)} of {rows}" for share, rows in shares if share is not None]
    return f"In a test, the copy agreed with the model on {' and '.join(clauses)}." if clauses else ""


def describe_misfit(result: Result) -> str:
    if result.misfit is None:
        return ""
    if result.model.family.output_kind == "labels":
        return f"It gives the wrong decision on {format_largest_error(result)} of the rows tested."
    is_probability = result.model.family.output_kind == "probabilities"
    return f"Its {'probability' if is_probability else 'answer'} is off by up to {format_largest_error(result)}."


def format_largest_error(result: Result) -> str:
    """Format a mismatch's largest error or, for labels, its error rate."""
    assert result.misfit is not None
    if result.model.family.output_kind != "labels":
        return format_decimal(result.misfit.worst) + AnswerFormat.from_model(result.model).unit_suffix
    return result.misfit.format_error_rate()


def format_uncertainty(width: float) -> str:
    """Format `Bounds.width` as a percentage."""
    if not math.isfinite(width):
        return "unlimited"
    prefix = "under " if width < _MIN_DISPLAYED_WIDTH else ""
    return f"{prefix}{format_decimal(100 * max(width, _MIN_DISPLAYED_WIDTH), 2)}%"
