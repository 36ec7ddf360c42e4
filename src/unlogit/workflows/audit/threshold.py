"""The service's decision threshold: the caller's, or one read from replies that hold a score and a decision."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from unlogit.answers import field_names
from unlogit.answers.field_statistics import CandidateField
from unlogit.answers.fields import UnreadableReplyError, find_fields
from unlogit.results.result import Result
from unlogit.utils.arrays import Floats, Mask
from unlogit.utils.errors import InputError

_MAX_REPLY_COUNT, _MAX_FIELD_COUNT = 5000, 200
# Empirical: the fraction of the rarer decision's replies that may lie on the wrong side of a threshold, as they do if
# the recovered model is imprecise.
_MAX_MISPLACED_FRACTION = 0.1
# A field whose name does not say that it is a decision needs this many replies. One that is independent of the score
# is then separated by it with a probability of 2 / C(n, k): 1% if both values occur at least twice.
_MIN_UNNAMED_REPLY_COUNT, _MIN_UNNAMED_VALUE_COUNT = 20, 2
_MAX_SIGNIFICANT_DIGITS = 17
_DECISION_NAME = re.compile("decision|verdict", re.IGNORECASE)


@dataclass(frozen=True)
class DecisionThreshold:
    # In the unit of the answers. None if the likeliest class is the decision, or there is no decision.
    value: float | None = None
    # Whether each reply holds the decision beside the score.
    is_in_replies: bool = False
    # False if the replies hold a decision that no single threshold is known to give.
    is_established: bool = True
    note: str = ""


def resolve_threshold(result: Result, stated_threshold: float | None) -> DecisionThreshold:
    model = result.model
    if model.family.output_kind == "labels":
        note = "The target answers with decisions, so the threshold was not used."
        return DecisionThreshold(note="" if stated_threshold is None else note)
    is_single_score = len(model.weights) == 1
    if stated_threshold is None:
        return _read_threshold(result) if is_single_score else DecisionThreshold()
    if not is_single_score:
        raise InputError(
            f"threshold needs a model with one score, but the target has {len(model.weights)}. Leave it out."
        )
    if model.family.output_kind == "probabilities" and not 0 < stated_threshold < model.unit:
        raise InputError(
            f"threshold must be greater than 0 and less than {model.unit:g} for the target's probabilities, "
            f"got {stated_threshold:g}. Pass it in the unit of the answers, such as threshold={0.3 * model.unit:g}."
        )
    note = f"Decisions are taken at a threshold of {stated_threshold:g}."
    return DecisionThreshold(float(stated_threshold), _read_threshold(result).is_in_replies, note=note)


def _read_threshold(result: Result) -> DecisionThreshold:
    model, exchanges = result.model, result.transcript.answered
    if model.layout.shape == "confidence" or isinstance(exchanges[0].replies, np.ndarray):
        return DecisionThreshold()
    replies = list(islice((reply for item in exchanges for reply in item.list_replies()), _MAX_REPLY_COUNT))
    rows = result.transcript.gather_rows(np.arange(len(replies)))
    # The model's outputs, since the decision is usually taken before the displayed score is rounded or perturbed.
    scores = model.compute_outputs(model.compute_batch_scores(rows))[:, -1] * model.unit
    displayed_scores = result.parse_answers(exchanges).values[: len(replies), -1]
    is_probability, unexplained = model.family.output_kind == "probabilities", None
    for candidate in sorted(_iterate_label_fields(replies), key=lambda item: not _is_decision_name(item)):
        is_first_value = np.array([value == candidate.values[0] for value in candidate.values])
        is_named, rarer_count = _is_decision_name(candidate), min(is_first_value.sum(), (~is_first_value).sum())
        has_evidence = is_named or (
            len(replies) >= _MIN_UNNAMED_REPLY_COUNT and rarer_count >= _MIN_UNNAMED_VALUE_COUNT
        )
        if len(set(candidate.values)) == 2 and has_evidence and (gap := _find_gap(scores, is_first_value)):
            low, high = gap
            lower, upper = sorted((displayed_scores[is_first_value], displayed_scores[~is_first_value]), key=np.mean)
            if result.observation_model.is_rounded and lower.max() < upper.min():  # it may follow the rounding
                low, high = min(low, float(lower.max())), max(high, float(upper.min()))
            value = (
                model.unit / 2 if is_probability and low <= model.unit / 2 <= high else _choose_round_number(low, high)
            )
            note = (
                f"Decisions are taken at a threshold of {value:g}, read from the replies: {candidate.field} changes "
                f"between {low:.4g} and {high:.4g}. If it is another, pass it (--threshold)."
            )
            return DecisionThreshold(value, is_in_replies=True, note=note)
        # A constant field may be a status, unless its name says otherwise.
        is_decision = candidate.is_varying or _DECISION_NAME.search(candidate.field.name)
        if is_named and is_decision and unexplained is None:
            unexplained = candidate
    if unexplained is None:
        return DecisionThreshold()
    note = (
        f"The replies hold a decision ({unexplained.field}), but do not show one threshold at which it changes. Pass "
        "the service's threshold (--threshold)."
    )
    return DecisionThreshold(is_established=False, note=note)


def _iterate_label_fields(replies: list[Any]) -> Iterator[CandidateField]:
    with suppress(UnreadableReplyError):
        for field in islice(find_fields(replies[0]), _MAX_FIELD_COUNT):
            if field.kind not in ("label", "number") or None in (values := [*map(field.try_parse, replies)]):
                continue
            candidate = CandidateField(field, values, is_percent=False)
            is_label = candidate.is_label or candidate.is_class_index
            if is_label and candidate.rank >= field_names.Rank.AUXILIARY:
                yield candidate


def _is_decision_name(candidate: CandidateField) -> bool:
    """Whether the field is named like a decision, and has fewer values than a formatted score would."""
    is_few_valued = len(set(candidate.values)) <= max(2, len(candidate.values) // 4)
    is_answer = candidate.rank == field_names.Rank.ANSWER and not candidate.field.is_in_text
    return is_answer and is_few_valued and field_names.is_label_name(candidate.field.name)


def _find_gap(scores: Floats, decisions: Mask) -> tuple[float, float] | None:
    """Return the scores on either side of the split that best separates the `decisions`, or None if none does."""
    order = np.argsort(scores)
    scores, decisions = scores[order], decisions[order]
    error_counts = (np.cumsum(decisions) + np.sum(~decisions) - np.cumsum(~decisions))[:-1]
    error_counts = np.minimum(error_counts, len(scores) - error_counts)  # either decision may be the upper one
    index = int(error_counts.argmin())
    if error_counts[index] > _MAX_MISPLACED_FRACTION * min(decisions.sum(), (~decisions).sum()):
        return None
    # Misplaced replies show how imprecise the scores are, so the gap spans them.
    is_misplaced = (decisions == (decisions[: index + 1].mean() > 0.5)) != (np.arange(len(scores)) <= index)
    near_scores = scores[np.r_[index, index + 1, np.flatnonzero(is_misplaced)]]
    return float(near_scores.min()), float(near_scores.max())


def _choose_round_number(low: float, high: float) -> float:
    """Return the number above `low` and up to `high` with the fewest digits, counting a final 5 as half of one."""
    midpoint, tolerance = (low + high) / 2, 1e-6 * (high - low)
    max_exponent = math.ceil(math.log10(max(abs(low), abs(high), 1e-300)))
    for exponent in range(max_exponent, max_exponent - _MAX_SIGNIFICANT_DIGITS, -1):
        for step in (10.0**exponent, 10.0**exponent / 2):
            if low + tolerance < (value := round(round(midpoint / step) * step, 1 - exponent)) <= high + tolerance:
                return value
    return midpoint
