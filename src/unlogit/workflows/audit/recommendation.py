"""The recommendation text that summarises the table of defences."""

from collections.abc import Sequence

from unlogit.results.audit import DefenceRow
from unlogit.results.audit_advice import choose_defence, has_acceptable_loss, list_candidates, list_effective_defences
from unlogit.utils.display import format_duration, round_significant

# The error that counts as accurate, over the answer range.
_MAX_RELATIVE_ERROR = 0.02


def recommend_defence(rows: Sequence[DefenceRow], rate: float, answer_range: float) -> str:
    """`rows[0]` is the target as deployed, and `rate` is the attacker's queries per second."""
    deployed_count = rows[0].queries_99
    candidates, effective = list_candidates(rows), list_effective_defences(rows)
    measured = [row for row in candidates if row.queries_99 is not None]
    acceptable = list(filter(has_acceptable_loss, effective))
    accurate = [
        row
        for row in acceptable
        if not _is_label_only(row) and (row.loss.error or 0) <= _MAX_RELATIVE_ERROR * answer_range
    ]
    best = choose_defence(rows)
    sentences = []
    if best is None:
        sentences.append("No defence that was measured makes copying much harder than it is today.")
    else:
        subject = (
            "The best trade-off" if acceptable else "Every defence that helps changes many decisions. The strongest"
        )
        baseline = f" instead of {deployed_count:,}" if deployed_count else ""
        sentences.append(
            f"{subject} is {_format_title(best)}: a 99% copy then takes {_get_query_count(best):,} queries{baseline}."
        )
        sentences.append(_describe_utility_loss(best))
        if accurate and best not in accurate:
            best_accurate = max(accurate, key=_get_query_count)
            sentences.append(
                f"If users need accurate answers, {_format_title(best_accurate)} "
                f"makes it {_get_query_count(best_accurate):,}."
            )
    if effective and (ineffective := [row for row in measured if row not in effective]):
        sentences.append(f"Little or nothing is gained by {_join_titles(ineffective)}.")
    if unmeasured := [row for row in candidates if row.queries_99 is None]:
        sentences.append(f"Protection by {_join_titles(unmeasured)} is not established, so do not count on it.")
    query_count = _get_query_count(best) if best else deployed_count
    if query_count is not None:
        sentences.append(
            f"{'Even then, a' if best else 'A'} copy takes {format_duration(query_count / rate)}, so control who may "
            f"query the model: authenticate clients, keep each one's quota well under {query_count:,} queries, and "
            "look for heavy users in the access log."
        )
    return " ".join(sentences)


def _is_label_only(row: DefenceRow) -> bool:
    return row.name.partition(":")[0] == "labels"


def _get_query_count(row: DefenceRow) -> int:
    return row.queries_99 or 0


def _format_title(row: DefenceRow) -> str:
    return row.title[0].lower() + row.title[1:]


def _join_titles(rows: Sequence[DefenceRow]) -> str:
    *others, last = map(_format_title, rows)
    return f"{', '.join(others)} or {last}" if others else last


def _describe_utility_loss(row: DefenceRow) -> str:
    error, changed_fraction = row.loss.error, row.loss.changed
    clauses = [] if error is None else [f"answers are off by {round_significant(error, 2):g} on average"]
    if _is_label_only(row):
        clauses = ["the scores are gone" if error is None else "the probabilities are gone"]
    if changed_fraction is not None:
        clauses.append(f"{changed_fraction:.1%} of decisions change" if changed_fraction else "no decision changes")
    return f"For ordinary users, {' and '.join(clauses)}."
