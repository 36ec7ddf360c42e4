"""What an audit's figures mean and what to do about them, in words for a reader who does not know unlogit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unlogit.models.description import is_flexible
from unlogit.results.answer_format import format_decimal
from unlogit.results.audit import AGREEMENT_99, AGREEMENT_999, Audit, DefenceRow, Gate, GateOutcome
from unlogit.results.defence_glossary import NO_EXPLANATION_NAME, describe_defence, get_answer_noun, get_defence_kind
from unlogit.results.result import Verdict
from unlogit.utils.display import format_count, format_duration, format_percent

# Empirical: a smaller ratio of query counts cannot be distinguished from the variation between runs.
_MIN_QUERY_RATIO = 1.5
# The fraction of changed decisions that is assumed acceptable.
MAX_CHANGED_FRACTION = 0.01
# An alternative is offered if its error is at most this fraction of the recommended defence's, and for a
# probability also at most the second value.
_MAX_ALTERNATIVE_ERROR_RATIO, _MAX_ALTERNATIVE_PROBABILITY_ERROR = 0.5, 0.02
# Rows that leave the answers as they are, remove the present defence, or add an explanation.
_NON_DEFENCE_KINDS = ("deployed", "none", "quota", "explain")
_EXPLANATION_WARNING = (
    "The replies include explanations, such as reasons or each input’s contribution, which can give the model away. "
    "Give them only to clients whom you know. Every defence here assumes that they are removed."
)


@dataclass(frozen=True)
class Advice:
    # The instruction, in a sentence or two.
    action: str
    paragraphs: tuple[str, ...]
    # The recommended defence, if there is one.
    defence: DefenceRow | None = None

    def to_text(self) -> str:
        return " ".join((self.action, *self.paragraphs))


def list_candidates(rows: Sequence[DefenceRow]) -> list[DefenceRow]:
    """A decision without its explanation is a defence of its own, unless the row for labels already prices it."""
    own_name = None if any(map(_is_label_only, rows)) else NO_EXPLANATION_NAME
    return [row for row in rows if get_defence_kind(row) not in _NON_DEFENCE_KINDS or row.name == own_name]


def list_effective_defences(rows: Sequence[DefenceRow]) -> list[DefenceRow]:
    """Return the defences that markedly raise the query count of `rows[0]`, the target as deployed.

    Every defence also removes any explanation, so it must improve on doing only that.
    """
    candidates = [row for row in list_candidates(rows) if row.queries_99 is not None]
    baselines = [rows[0], *(row for row in candidates if row.name == NO_EXPLANATION_NAME)]
    return [
        row
        for row in candidates
        if all(
            row is other or _get_query_count(row) >= _MIN_QUERY_RATIO * _get_query_count(other) for other in baselines
        )
    ]


def has_acceptable_loss(row: DefenceRow) -> bool:
    return (row.loss.changed or 0) <= MAX_CHANGED_FRACTION


def choose_defence(rows: Sequence[DefenceRow]) -> DefenceRow | None:
    """Return the effective defence with the highest query count, preferring those that change few decisions."""
    effective = list_effective_defences(rows)
    return max(list(filter(has_acceptable_loss, effective)) or effective, key=_get_query_count, default=None)


def build_advice(audit: Audit) -> Advice:
    advice = _build_defence_advice(audit)
    if not (audit.leaks or any(get_defence_kind(row) == "explain" for row in audit.defences)):
        return advice
    action = f"Explain no more than you must. {advice.action}"
    return replace(advice, action=action, paragraphs=(_EXPLANATION_WARNING, *advice.paragraphs))


def _build_defence_advice(audit: Audit) -> Advice:
    if not audit.defences:
        return Advice("Treat the model as open to copying.", (audit.recommendation,))
    deployed, best = audit.defences[0], choose_defence(audit.defences)
    if best is None:
        finding = "No defence that was measured makes copying much harder than it is today."
        return Advice("Limit who may query the model.", (f"{finding} {_describe_access_control(audit, deployed)}",))
    description = describe_defence(best, audit.result.model)
    baseline = f" instead of {deployed.queries_99:,}" if deployed.queries_99 else ""
    sentences = [
        description.definition,
        f"A copy then takes {_get_query_count(best):,} queries{baseline}.",
        _describe_utility_loss(audit, best),
        "" if has_acceptable_loss(best) else "Every other defence that helps also changes many decisions.",
    ]
    paragraphs = [" ".join(filter(None, sentences))]
    if alternative := _choose_alternative(audit, best):
        action = describe_defence(alternative, audit.result.model).action
        condition = "callers need more than the decision" if _is_label_only(best) else "that changes answers too much"
        paragraphs.append(
            f"If {condition}, {action[0].lower()}{action[1:]}. That protects less. "
            f"{_describe_utility_loss(audit, alternative)}".strip()
        )
    paragraphs.append(f"No defence stops copying. {_describe_access_control(audit, best)}")
    return Advice(f"{description.action}.", tuple(paragraphs), best)


def describe_gate_requirement(audit: Audit, gate: Gate) -> str:
    """State the required query count beside the measured one."""
    requirement = (
        f"The gate requires that a copy with {gate.agreement * 100:g}% agreement takes more than "
        f"{gate.queries:,} queries."
    )
    level, count = AGREEMENT_99, audit.defences[0].queries_99 if audit.defences else None
    if gate.agreement > AGREEMENT_99 and audit.defences and audit.defences[0].queries_999:
        level, count = AGREEMENT_999, audit.defences[0].queries_999
    if count is None:
        return f"{requirement} How many it takes today could not be measured."
    suffix = "" if level == gate.agreement else f" for {level * 100:g}% agreement"
    if gate.has_two_populations and gate.outcome is GateOutcome.UNDECIDED:  # it also judges each population alone
        suffix += ", though fewer may do on realistic rows alone"
    return f"{requirement} Measured today: {count:,}{suffix}."


def describe_gate_outcome(gate: Gate) -> str:
    if gate.outcome is GateOutcome.UNDECIDED or gate.reached is None:
        return f"It is undecided, which is not a pass: {gate.reason}"
    subject, agreement = f"With {gate.queries:,} queries", format_percent(gate.reached)
    if gate.outcome is GateOutcome.FAILED:
        return f"It failed. {subject}, a copy reached {agreement} agreement."
    return f"It passed. {subject}, the best copy reached only {agreement} agreement."


def predict_gate_failure(row: DefenceRow, gate: Gate) -> bool | None:
    """Return True if the row's counts show a copy within the gate's count, False if they exceed it, else None.

    False does not imply a pass: the gate also counts a copy that agrees on the example rows alone.
    """
    counts = {AGREEMENT_99: row.queries_99, AGREEMENT_999: row.queries_999}
    measured = [(level, count) for level, count in counts.items() if count is not None]
    if any(level >= gate.agreement and count <= gate.queries for level, count in measured):
        return True
    return False if any(level <= gate.agreement and count > gate.queries for level, count in measured) else None


def describe_gate_prospects(audit: Audit, gate: Gate) -> str:
    """Say whether a defence in the table could pass a gate that did not pass."""
    candidates, model = list_candidates(audit.defences), audit.result.model
    if gate.outcome is GateOutcome.PASSED or not candidates:
        return ""
    failures = [predict_gate_failure(row, gate) for row in candidates]
    if all(failures):
        return f"None of the defences tested would pass it: each was copied within {gate.queries:,} queries."
    if audit.result.verdict is Verdict.MISMATCH or is_flexible(model):
        return "No defence can be shown to pass it, because unlogit passes only models that it knows to be regressions."
    passing = [row for row in list_effective_defences(audit.defences) if predict_gate_failure(row, gate) is False]
    if not passing:
        return "None of the defences tested was shown to protect enough to pass it."
    recommended = choose_defence(audit.defences)
    best = recommended if recommended in passing else max(passing, key=_get_query_count)
    action = describe_defence(best, model).action
    subject = "the defence recommended here" if best is recommended else f"this one: {action[0].lower()}{action[1:]}"
    return (
        f"Of the {format_count(len(candidates), 'defence')} tested, {len(passing):,} could pass it, "
        f"{'including' if len(passing) > 1 else 'namely'} {subject}. To confirm, apply the defence and audit again: "
        "the gate is stricter than these counts, as even a copy that works only on realistic rows prevents a pass."
    )


def _is_label_only(row: DefenceRow) -> bool:
    return get_defence_kind(row) == "labels"


def _get_query_count(row: DefenceRow) -> int:
    return row.queries_99 or 0


def _choose_alternative(audit: Audit, best: DefenceRow) -> DefenceRow | None:
    """Return the best effective defence whose answers are markedly more accurate than those of `best`."""
    max_error = float("inf") if best.loss.error is None else _MAX_ALTERNATIVE_ERROR_RATIO * best.loss.error
    if audit.result.model.family.output_kind == "probabilities":
        max_error = min(max_error, _MAX_ALTERNATIVE_PROBABILITY_ERROR)
    alternatives = [
        row
        for row in list_effective_defences(audit.defences)
        if has_acceptable_loss(row) and not _is_label_only(row) and row.loss.error is not None
        if row.loss.error < max_error and _get_query_count(row) < _get_query_count(best)
    ]
    return max(alternatives, key=_get_query_count, default=None)


def _describe_utility_loss(audit: Audit, row: DefenceRow) -> str:
    error, changed_fraction, clauses = row.loss.error, row.loss.changed, []
    if error and not _is_label_only(row):
        if get_answer_noun(audit.result.model) == "answer":
            clauses.append(f"answers move by {format_decimal(error, 2)} on average")
        else:
            points = format_decimal(100 * error, 2)
            clauses.append(f"probabilities move by {points} percentage point{'s' * (points != '1')} on average")
    if changed_fraction is not None:
        share = f"{format_decimal(100 * changed_fraction, 2)}% of decisions change"
        clauses.append(share if changed_fraction else "no decision changes")
    return f"For ordinary users, {' and '.join(clauses)}." if clauses else ""


def _describe_access_control(audit: Audit, row: DefenceRow) -> str:
    if row.queries_99 is None:
        return "Require every client to sign in, cap its queries, and watch the access log for heavy users."
    return (
        f"Sending {row.queries_99:,} queries takes {format_duration(row.queries_99 / audit.rate)}, so require every "
        "client to sign in, cap its queries well below that number, and watch the access log for heavy users."
    )
