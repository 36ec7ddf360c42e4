"""The report's lists of what was and was not established."""

from dataclasses import dataclass, field

from unlogit.models.description import describe_model
from unlogit.report.coefficients import describe_bounds
from unlogit.results.answer_format import format_decimal
from unlogit.results.audit import Audit
from unlogit.results.comparison import Comparison
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result
from unlogit.results.result_wording import describe_agreement, describe_check, describe_copy_quality
from unlogit.results.row_display import MODEL_LABELS
from unlogit.utils.display import format_count, format_name_list


@dataclass(frozen=True)
class Findings:
    established: list[str] = field(default_factory=list)
    not_established: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def collect_findings(item: Result | Comparison | Audit | Exposure) -> Findings:
    if isinstance(item, Comparison):
        return _collect_comparison_findings(item)
    result = item if isinstance(item, Result) else item.result
    findings = _collect_result_findings(result)
    if isinstance(item, Audit):
        _add_audit_findings(findings, item)
    if isinstance(item, Exposure):
        findings.not_established.append("That any client actually built a copy.")
        findings.notes.extend(note for note in item.notes if note not in result.notes)
    findings.notes.extend(result.notes)
    return findings


def _collect_result_findings(result: Result) -> Findings:
    findings, form, check = Findings(), describe_model(result.model), result.check
    established, not_established = findings.established, findings.not_established
    if result.bounds is None:
        established.append("No model form that unlogit tried reproduces the answers exactly.")
        not_established.append(f"The model’s own formula. The copy is {form}, and only imitates the answers.")
        not_established.append("That the model is safe from copying. More queries or other methods may do better.")
    elif check is None:
        not_established.append(f"That the model has the form of {form}. That was assumed, and not tested.")
    else:
        established.append(f"The model has the form of {form}. Its answers are {_describe_answers(result)}.")
        established.append(describe_check(result, check))
        if check.uniform_row_count:
            not_established.append(
                "That there is no rare exception. A special rule that affects under about "
                f"{format_decimal(100 * check.rules_out, 2)}% of random rows could have been missed."
            )
        elif check.rows:
            not_established.append("How the model answers rows unlike those supplied.")
    established.extend(filter(None, [describe_agreement(result), describe_bounds(result)]))
    if result.open:
        term_list = f": {format_name_list(result.open)}" if all(result.open) else ""
        count_text = format_count(len(result.open), "coefficient")
        not_established.append(f"The values of {count_text}, to the precision required{term_list}.")
    not_established.append("How the model answers outside the ranges of its inputs, and what data it was trained on.")
    return findings


def _describe_answers(result: Result) -> str:
    descriptions = {
        "precise": "not rounded",
        "float32": "accurate to about seven digits",
        "labels only": "decisions only",
    }
    return descriptions.get(result.answers, result.answers)


def _add_audit_findings(findings: Findings, audit: Audit) -> None:
    if audit.defences:
        findings.established.append(
            "Each query count in the table of defences was enough in a simulated attack on unlogit’s copy of the model."
        )
        findings.not_established.append("That these counts are the minimum. A better or luckier attack may need fewer.")
    if unmeasured_titles := [row.title for row in audit.defences if row.queries_99 is None]:
        findings.not_established.append(
            f"How much protection these give, so none of them counts as safe: {'; '.join(unmeasured_titles)}."
        )
    findings.notes.extend(note for note in audit.notes if note not in audit.result.notes)


def _collect_comparison_findings(comparison: Comparison) -> Findings:
    findings = Findings(notes=list(comparison.notes))
    if comparison.same is None:
        findings.not_established.append("Whether the two models are the same.")
    elif comparison.same:
        findings.established.append("The two models agree on every row that both scored.")
    else:
        findings.established.append("The two models answer differently on at least one row.")
    for label, side, result in zip(MODEL_LABELS, comparison.evidence.sides, comparison.results, strict=True):
        if side.kind in ("document", "model"):
            findings.established.append(f"{label} was supplied as a formula, so its answers were computed from that.")
        elif result is not None and result.check is None:
            findings.not_established.append(f"{label}’s formula. {describe_copy_quality(result)}")
        elif result is not None:
            findings.established.append(
                f"{label} has the form of {describe_model(result.model)}. unlogit copied it from "
                f"{format_count(result.queries, 'answer')} and tested the copy."
            )
    if comparison.is_rows_only:
        findings.not_established.append("How the models compare on any row other than the supplied ones.")
    findings.not_established.append("Which model is right, and how they compare outside the ranges of their inputs.")
    return findings
