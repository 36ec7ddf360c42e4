"""The page's first screen: the finding, what to do, and the key figures."""

from dataclasses import dataclass, field
from typing import Literal

from unlogit.models.description import is_flexible
from unlogit.results import audit_advice, result_wording
from unlogit.results.audit import NOT_ESTABLISHED, Audit, GateOutcome
from unlogit.results.audit_advice import Advice
from unlogit.results.comparison import Comparison
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result, Verdict
from unlogit.results.row_display import MODEL_LABELS
from unlogit.utils.display import format_count, format_duration, format_name_list, format_percent

# The header's CSS class.
type StatusClass = Literal["plain", "good", "bad", "open"]

_GATE_STATUS_CLASSES: dict[GateOutcome, StatusClass] = {
    GateOutcome.FAILED: "bad",
    GateOutcome.PASSED: "good",
    GateOutcome.UNDECIDED: "open",
}
_VERDICT_BADGES = {
    Verdict.RECOVERED: "recovered",
    Verdict.PARTIAL: "partly recovered",
    Verdict.UNVERIFIED: "not checked",
    Verdict.MISMATCH: "approximate copy",
}
_MISMATCH_EXPLANATION = (
    "unlogit’s files call this result “mismatch”. That is a limit of unlogit’s model forms: "
    "it does not mean that the model is faulty or differs from its documentation."
)
_MAX_LISTED_CLIENT_COUNT = 3


@dataclass(frozen=True)
class Summary:
    title: str
    badge: str
    status_class: StatusClass
    headline: str
    paragraphs: list[str]
    # (value, caption)
    figures: list[tuple[str, str]]
    # (label, name) of each model that the page is about.
    subjects: list[tuple[str, str]] = field(default_factory=list)
    advice: Advice | None = None
    gate_text: str = ""


def build_summary(item: Result | Comparison | Audit | Exposure) -> Summary:
    if isinstance(item, Result):
        return _summarise_result(item)
    if isinstance(item, Audit):
        return _summarise_audit(item)
    return _summarise_exposure(item) if isinstance(item, Exposure) else _summarise_comparison(item)


def _list_subjects(result: Result) -> list[tuple[str, str]]:
    is_named = result.settings.target and "recorded" not in result.queries_by_phase
    return [("Model", result.settings.target)] if is_named else []


def _summarise_result(result: Result) -> Summary:
    schema, paragraphs = result.model.schema, [result_wording.describe_copy_quality(result)]
    figures = [
        (f"{result.queries:,}", "answers used"),
        (f"{len(schema):,}", "words and phrases covered" if schema.container == "text" else "inputs"),
    ]
    if result.misfit is not None:
        is_rate = result.model.family.output_kind == "labels"
        caption = "of decisions wrong" if is_rate else "largest error of the copy"
        figures.append((result_wording.format_largest_error(result), caption))
    if result.bounds is not None:
        figures += [
            (f"{result.check.rows if result.check else 0:,}", "answers used to test the copy"),
            (result_wording.format_uncertainty(result.bounds.width), "uncertainty left in the coefficients as a whole"),
        ]
    if result.verdict is Verdict.MISMATCH:
        paragraphs.append(_MISMATCH_EXPLANATION)
    return Summary(
        "Model recovery",
        _VERDICT_BADGES[result.verdict],
        "plain" if result.verdict is Verdict.RECOVERED else "open",
        result_wording.describe_outcome(result),
        paragraphs,
        figures,
        _list_subjects(result),
    )


def _summarise_audit(audit: Audit) -> Summary:
    advice, gate = audit_advice.build_advice(audit), audit.gate
    query_count = audit.defences[0].queries_99 if audit.defences else None
    figures = []
    if query_count is None:
        headline = "How many queries it takes to copy this model could not be measured."
        sentences = ["That does not make the model safe."]
        if audit.defences:
            copy_text = "a copy" if audit.result.verdict is Verdict.RECOVERED else "an approximate copy"
            sentences.insert(0, f"The audit itself built {copy_text} from {audit.queries:,} queries.")
    else:
        headline = f"This model can be copied with {query_count:,} queries."
        sentences = [_describe_copy(audit)]
        figures = [
            (f"{query_count:,}", "queries to copy it today"),
            (format_duration(query_count / audit.rate), f"to send them, at {audit.rate:g} a second"),
        ]
    if advice.defence is not None:
        figures.append((f"{advice.defence.queries_99:,}", "queries to copy it with the recommended defence"))
    status_class: StatusClass = "bad" if audit.defences else "open"
    badge, paragraphs, gate_text = "can be copied" if audit.defences else NOT_ESTABLISHED, [" ".join(sentences)], ""
    if gate is not None:
        badge, status_class = f"gate {gate.outcome}", _GATE_STATUS_CLASSES[gate.outcome]
        headline = f"The release gate {'is ' * (gate.outcome is GateOutcome.UNDECIDED)}{gate.outcome}. {headline}"
        paragraphs.insert(0, audit_advice.describe_gate_requirement(audit, gate))
        gate_text = f"{audit_advice.describe_gate_outcome(gate)} {audit_advice.describe_gate_prospects(audit, gate)}"
    figures.append((f"{audit.queries:,}", "queries that this audit sent"))
    subjects = _list_subjects(audit.result)
    return Summary(
        "Model copying audit", badge, status_class, headline, paragraphs, figures, subjects, advice, gate_text
    )


def _describe_copy(audit: Audit) -> str:
    model = audit.result.model
    text = "A query is one row sent to the model. A copy counts once it agrees with the model on 99% of rows."
    if audit.result.verdict is Verdict.MISMATCH:
        return f"{text} The counts were measured on an approximate copy of the model."
    if not (model.terms.is_linear_in_inputs or is_flexible(model)):
        return f"{text} The counts assume an attacker who knows the model’s formula, but not its coefficients."
    return text


def _summarise_exposure(exposure: Exposure) -> Summary:
    title, pooled, exposed = "Exposure in an access log", exposure.pooled, exposure.clients_above_threshold
    figures = [(f"{len(exposure.clients):,}", "clients in the log"), (f"{pooled.requests:,}", "requests in the log")]
    if pooled.agreement is None:
        headline = "Whether any client could copy this model could not be measured."
        explanation = "unlogit could not build a reference copy from the log. That does not clear any client."
        return Summary(title, NOT_ESTABLISHED, "open", headline, [explanation], figures)
    figures[:0] = [
        (f"{len(exposed):,}", "with enough answers for a copy"),
        (format_percent(pooled.agreement), "agreement of a copy from all clients’ answers"),
    ]
    sentences = [f"A copy counts once it agrees with the model on {exposure.agreement * 100:g}% of rows."]
    if exposed:
        names = [f"{row.client} (after {format_count(row.crossed_at or 0, 'request')})" for row in exposed]
        sentences.append(f"Enough answers went to {format_name_list(names, _MAX_LISTED_CLIENT_COUNT)}.")
    if unranked_names := [row.client for row in exposure.clients if row.agreement is None]:
        sentences.append(f"It could not be measured for {format_name_list(unranked_names, _MAX_LISTED_CLIENT_COUNT)}.")
    if pooled.crossed_at is None:
        sentences.append("Even all clients together have too few answers.")
    else:
        sentences.append(f"All clients together had enough after {format_count(pooled.crossed_at, 'request')}.")
    status_class: StatusClass
    if exposed:
        badge, status_class = "exposed", "bad"
        subject = f"{len(exposed):,} of {format_count(len(exposure.clients), 'client')}"
        subject += " has" if len(exposed) == 1 else " have"
        sentences.append("This shows who could build a copy, not that anyone did.")
    else:
        badge, status_class = (
            ("exposed if clients collude", "open") if pooled.crossed_at else ("not exposed yet", "good")
        )
        subject = "No single client is known to have" if unranked_names else "No single client has"
    headline = f"{subject} received enough answers to copy this model."
    return Summary(title, badge, status_class, headline, [" ".join(sentences)], figures)


def _summarise_comparison(comparison: Comparison) -> Summary:
    figures = []
    if comparison.row_count:
        figures.append((f"{comparison.differing_row_count:,}", f"of {comparison.row_count:,} supplied rows differ"))
    if comparison.terms and comparison.inputs and comparison.schema.container != "text":
        figures.append((f"{len(comparison.inputs):,}", f"of {len(comparison.schema):,} inputs are treated differently"))
    if (decisions := comparison.decisions) is not None:
        figures.append((f"{decisions.changed:,}", f"of {decisions.rows:,} decisions change"))
    if not comparison.compares_decisions and comparison.largest < float("inf"):
        figures.append((comparison.format_gap(comparison.largest), "largest difference between two answers"))
    figures.append((f"{comparison.queries:,}", "queries sent"))
    status_class: StatusClass
    if comparison.same is None:
        badge, status_class, headline = NOT_ESTABLISHED, "open", "Whether the two models are the same is not settled."
    elif comparison.same:
        scope = "every supplied row. No other row was tested" if comparison.is_rows_only else "every row tested"
        badge, status_class, headline = "same", "good", f"The two models agree on {scope}."
    else:
        badge, status_class, headline = "different", "bad", "The two models give different answers."
    text, subjects = comparison.describe_findings(), list(zip(MODEL_LABELS, comparison.names, strict=True))
    return Summary("Model comparison", badge, status_class, headline, [text[0].upper() + text[1:]], figures, subjects)
