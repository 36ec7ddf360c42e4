"""Selection of the field that holds the answer in a JSON-like reply.

An `AnswerReader` is the best interpretation of the replies so far. A later reply that it cannot parse may support
another interpretation, so call `choose_reader` again with that reply included before reporting an error.
"""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from unlogit.answers import field_names
from unlogit.answers.explanations.answer_filter import ExplanationFilter
from unlogit.answers.failures import JOB_ADVICE, find_error_phrase, is_job_ticket
from unlogit.answers.field_statistics import CandidateField
from unlogit.answers.fields import Field, UnreadableReplyError, find_fields
from unlogit.answers.reader import AnswerReader, apply_path
from unlogit.utils.errors import InputError, shorten_repr

# The selection uses this many of the first replies, and as many of the last.
_SAMPLE_SIZE = 64
# Later fields, in the reply's order, are reachable only with a path.
_MAX_FIELDS = 20_000
# With this many replies, a pattern in the values outweighs a field's name (empirical).
_MIN_PATTERN_REPLY_COUNT = 16
# The most fields that are compared pairwise, or listed in an error message.
_MAX_LISTED_FIELD_COUNT = 8


class AmbiguousReplyError(InputError):
    """Several fields could be the answer."""


def choose_reader(
    replies: Sequence[Any],
    records: Sequence[Any] = (),
    path: str | None = None,
    explanations: ExplanationFilter | None = None,
) -> AnswerReader:
    """Return the reader that fits `replies`. `records` are the queried rows, used to detect echoed inputs.

    One of the `explanations` is the answer only if no other could be.
    """
    if len(replies) > 2 * _SAMPLE_SIZE:
        replies, records = ([*items[:_SAMPLE_SIZE], *items[-_SAMPLE_SIZE:]] for items in (replies, records))
    if path is None and is_job_ticket(replies[0]):
        raise UnreadableReplyError(f"answered {shorten_repr(replies[0])}: a job ticket, not an answer. {JOB_ADVICE}")
    selected = [apply_path(reply, path) for reply in replies]
    candidates = _list_candidates(selected, path, explanations.is_explanation) if explanations else []
    if not (explanations and any(candidate.rank >= explanations.min_answer_rank for candidate in candidates)):
        # If no field is in every reply, use those of the first; parsing then reports the invalid reply.
        candidates = _list_candidates(selected, path) or _list_candidates(selected[:1], path)
    if not candidates:
        raise UnreadableReplyError(f"answered {shorten_repr(replies[0])}, which holds no number or label")
    candidates = _filter_preferred(candidates, lambda candidate: not candidate.is_input_echo(records))
    labels = [candidate for candidate in candidates if candidate.is_label]
    numbers = [candidate for candidate in candidates if not candidate.is_label]
    displayed = _select_answer_field(candidates)
    answer = displayed if displayed.is_label else _find_most_precise(displayed, numbers)
    notes = []
    if answer is not displayed:
        notes.append(
            f"The reply leaks precision: {displayed.field} is rounded to {displayed.decimal_count} decimals, but "
            f"{answer.field} beside it holds more, and was used instead."
        )
    is_number = answer.field.kind == "number" and not answer.is_label
    label = _find_predicted_label(answer, labels) if is_number else None
    is_at_least_half = is_number and answer.is_probability and min(answer.values) >= answer.probability_scale / 2
    class_orders = {tuple(value) for value in answer.values} if answer.field.kind == "zipped" else set()
    return AnswerReader(
        answer.field,
        path,
        label_field=label.field if label else None,
        min_confidence=answer.probability_scale / 2 if label and not _is_confidence(answer, label) else 0.0,
        is_percent=answer.is_percent,
        keys=(label.field.name or "label", answer.field.name or "confidence") if label else AnswerReader.keys,
        classes=class_orders.pop() if len(class_orders) == 1 else (),
        notes=tuple(notes),
        may_be_confidence=is_at_least_half and bool(labels) and not label,
        tolerated_phrase=find_error_phrase(replies[0]),
    )


def list_possible_answers(reply: Any, path: str | None) -> list[tuple[Field, Any]]:
    """Return each field that further replies like this one could show to be the answer, with its value."""
    try:
        candidates = _list_candidates([apply_path(reply, path)], path)
    except UnreadableReplyError:
        return []
    if any(candidate.field.is_in_text and not candidate.is_label for candidate in candidates):
        candidates = [candidate for candidate in candidates if not (candidate.field.is_in_text and candidate.is_label)]
    best = _filter_best_ranked(
        [candidate for candidate in candidates if candidate.rank > field_names.Rank.IRRELEVANT or path]
    )
    return [(candidate.field, candidate.values[0]) for candidate in best]


def _list_candidates(
    replies: Sequence[Any], path: str | None, is_excluded: Callable[[Field], bool] | None = None
) -> list[CandidateField]:
    """Return the fields that every reply has. A list or mapping that is parsed as a group replaces its items."""
    candidates: list[CandidateField] = []
    group_keys: dict[Any, tuple[Any, ...]] = {}
    for field in list(islice(find_fields(replies[0]), _MAX_FIELDS)):
        if (is_excluded and is_excluded(field)) or any(
            _is_group_member(field, group_keys, depth) for depth in range(len(field.path) + 1)
        ):
            continue
        if field.kind == "label" and candidates and candidates[-1].field.path == field.path:
            # Strings such as "0" and "1" stay labels; other numerals are numbers.
            if not (isinstance(field.get_raw_value(replies[0]), str) and candidates[-1].is_class_index):
                continue
            candidates.pop()
        values = [field.try_parse(reply) for reply in replies]
        if None in values:
            continue
        candidate = CandidateField(field, values, _has_percent(field, replies))
        if field.kind not in ("number", "label"):
            if not _is_group(candidate, is_selected=path is not None and not field.path):
                continue
            group_keys[field.path] = field.keys if field.kind in ("named", "zipped") else ()
        if field.kind != "label" or not {"error", "errors"} & set(field.names):
            candidates.append(candidate)
    return candidates


def _is_group_member(field: Field, group_keys: dict[Any, tuple[Any, ...]], depth: int) -> bool:
    keys = group_keys.get(field.path[:depth])
    return keys is not None and (not keys or (depth < len(field.path) and field.path[depth] in keys))


def _has_percent(field: Field, replies: Sequence[Any]) -> bool:
    value = field.get_raw_value(replies[0])
    if field.kind in ("named", "zipped") and isinstance(value, dict):
        value = value[field.keys[1]]
    return field.kind != "label" and bool(re.search(r"\d\s?%(?:$|['\"][,\])}])", str(value).strip()))


def _is_group(group: CandidateField, *, is_selected: bool) -> bool:
    """Whether several numbers form one answer, rather than being separate fields."""
    kind, first_value = group.field.kind, group.values[0]
    if kind == "columns":  # but not (1, 0.93), a label and its confidence
        is_label_pair = all([type(number) for number in row] == [int, float] for row in group.rows)
        return len(first_value) > 1 and (group.is_distribution or not is_label_pair)
    if kind == "named":
        return group.is_distribution
    if kind != "mapping":
        return len(first_value) > 1 or (kind == "pairs" and isinstance(next(iter(first_value)), str))
    if any(value.keys() != first_value.keys() for value in group.values):
        return group.is_probability
    if not any(isinstance(key, str) and not key.isdigit() for key in first_value):
        return True
    if any(field_names.extract_class_name(str(key)) for key in first_value) or len(first_value) == 1:
        return False
    ranks = [field_names.rank_field([str(key)]) for key in first_value]
    is_declared = is_selected or field_names.is_number_name(group.field.name)
    has_unranked_keys = all(rank == field_names.Rank.UNKNOWN for rank in ranks)
    if group.is_distribution:
        return group.is_varying or is_declared or has_unranked_keys
    return has_unranked_keys and (is_declared or group.is_top_k)


def _filter_preferred(
    candidates: list[CandidateField], predicate: Callable[[CandidateField], bool]
) -> list[CandidateField]:
    """Return the candidates that satisfy `predicate`, or all of them if none does."""
    if len(candidates) == 1:
        return candidates
    return [candidate for candidate in candidates if predicate(candidate)] or candidates


def _filter_best_ranked(candidates: list[CandidateField]) -> list[CandidateField]:
    max_rank = max((candidate.rank for candidate in candidates), default=None)
    return [candidate for candidate in candidates if candidate.rank == max_rank]


def _select_answer_field(candidates: list[CandidateField]) -> CandidateField:
    """Return the most informative of the fields that could be the answer, or raise AmbiguousReplyError."""
    candidates = _filter_preferred(candidates, lambda candidate: candidate.rank > field_names.Rank.IRRELEVANT)
    if len(candidates[0].values) >= _MIN_PATTERN_REPLY_COUNT:
        candidates = _filter_preferred(candidates, lambda candidate: candidate.is_varying)
    best = _filter_best_ranked(candidates)
    if all(candidate.is_label for candidate in best):
        # A number with an unranked name is preferred to a label if it is a probability, and competes with it otherwise.
        numbers = [item for item in candidates if not item.is_label and item.rank == field_names.Rank.UNKNOWN]
        numbers = [item for item in numbers if item.is_varying or len(item.values) == 1]
        best = [item for item in numbers if item.is_probability and item.probability_scale == 1] or best + numbers
    else:
        best = [candidate for candidate in best if not candidate.is_label]
    best = _filter_preferred(best, lambda candidate: candidate.is_varying)
    best = _filter_preferred(best, lambda item: item.field.kind not in ("number", "label") and item.is_distribution)
    if all(candidate.is_label for candidate in best):
        best = _filter_preferred(best, lambda candidate: not field_names.is_confidence_name(candidate.field.name))
        # Several encodings of one label, such as a class's index and its name, are one answer.
        joint_value_count = len(set(zip(*(candidate.values for candidate in best), strict=True)))
        most_specific = [candidate for candidate in best if len(set(candidate.values)) == joint_value_count]
        if most_specific and (
            joint_value_count > 1 or best[0].rank == field_names.Rank.ANSWER or best[0].field.is_in_text
        ):
            return most_specific[0]
    elif len(best) <= _MAX_LISTED_FIELD_COUNT and not any(candidate.is_label for candidate in best):
        for candidate in best:
            if all(other.is_derived_from(candidate) for other in best):
                return min(best, key=lambda other: other.decimal_count)
        # Points or odds that are monotone in the only probability field are the same answer.
        probabilities = [item for item in best if item.is_probability and item.probability_scale == 1]
        if len(probabilities) == 1 and all(other.is_monotone_in(probabilities[0]) for other in best):
            return probabilities[0]
    if len(best) == 1:
        return best[0]
    listing = "".join(
        f"\n  {item.field}  (such as {shorten_repr(item.values[0], 60)})" for item in best[:_MAX_LISTED_FIELD_COUNT]
    )
    raise AmbiguousReplyError(
        f"The reply has {len(best)} fields that could be the answer:{listing}\n"
        "Name one with --answer (in Python, answer=): a JMESPath, or re: and a regular expression."
    )


def _find_most_precise(displayed: CandidateField, numbers: list[CandidateField]) -> CandidateField:
    sources = [
        source
        for source in numbers
        if source.decimal_count > displayed.decimal_count
        and not field_names.is_irrelevant(source.field.name)
        and displayed.is_derived_from(source)
    ]
    return max(sources, key=lambda source: source.decimal_count, default=displayed)


def _find_predicted_label(number: CandidateField, labels: list[CandidateField]) -> CandidateField | None:
    """Return the label whose confidence is `number`, or None if the replies show `number` to be a plain number."""
    has_confidence_name = field_names.is_confidence_name(number.field.name)
    if not number.is_probability or not (number.probability_scale == 1 or number.is_percent or has_confidence_name):
        return None
    labels = [label for label in labels if label.rank >= field_names.Rank.UNKNOWN or label.is_varying]
    labels = [
        label
        for label in labels
        if label.rank > field_names.Rank.IRRELEVANT and (label.is_varying or not label.field.is_in_text)
    ]
    if not labels:
        return None
    label = _filter_preferred(_filter_best_ranked(labels), lambda candidate: candidate.is_varying)[0]
    if _is_confidence(number, label):
        return label
    if min(number.values) < number.probability_scale / 2:
        return None
    # Both interpretations fit. Keeping the label loses nothing, and `min_confidence` detects a wrong choice.
    is_thresholded = (
        label.is_varying and len(label.values) >= _MIN_PATTERN_REPLY_COUNT and number.is_partitioned_by(label)
    )
    return label if not is_thresholded and (label.rank == field_names.Rank.ANSWER or not label.field.name) else None


def _is_confidence(number: CandidateField, label: CandidateField) -> bool:
    """Whether the replies rule out that `label` is a function of `number`."""
    class_count, min_probability = len(set(label.values)), min(number.values) / number.probability_scale
    if number.is_partitioned_by(label):
        # Too few classes have been seen to explain a low value; only the field name can indicate a confidence.
        is_binary = set(label.values) in ({0}, {0, 1})
        is_small_sample = len(label.values) < _MIN_PATTERN_REPLY_COUNT or class_count == 1
        return (
            min_probability < 0.5
            and is_small_sample
            and not is_binary
            and field_names.is_confidence_name(number.field.name)
        )
    # The predicted class has probability at least 1/K. Allow for as many unseen classes as seen ones.
    return min_probability >= (1 / (2 * class_count) if label.rank < field_names.Rank.ANSWER else 0) and (
        min_probability >= 0.5 or not label.field.is_in_text
    )
