"""Heuristics that rank a reply's fields by name. `field_statistics` supplies the evidence from their values."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache


def _build_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_CONFIDENCE_WORDS = _build_word_set("confidence conf certainty")
_NUMERIC_WORDS = _CONFIDENCE_WORDS | _build_word_set(
    "p prob probs proba probas probability probabilities likelihood chance score scores risk points logit "
    "logits odds margin percent percentage pct pd propensity estimate estimated confidences"
)
_LABEL_WORDS = _build_word_set(
    "label labels class classes category prediction predictions predicted predict pred result results "
    "outcome decision verdict target y yhat output outputs answer sentiment winner"
)
_AUXILIARY_WORDS = _build_word_set(
    "status message msg detail details success ok debug info note description version model name type code "
    "unit units warning lower upper min max ci std stderr se count n"
)
_IRRELEVANT_WORDS = _build_word_set(
    "id ids uuid guid trace time times timing timings timestamp ts t date at ms millis milliseconds us ns "
    "sec secs seconds elapsed latency duration took runtime threshold cutoff version index seed nonce "
    "remaining quota shape error errors"
)
# Fields nested under one of these keys describe the request, not the answer.
_METADATA_KEYS = _build_word_set(
    "input inputs request echo features feature params parameters meta metadata usage timing timings shap "
    "explanation explanations contributions importance importances reasons error errors "
    "auth authorization credentials headers password secret"
)
_CLASS_FIELD = re.compile(
    r"(?:class_?)?(?:prob[a-z]*|p|score|confidence)(?:[_.: (]+|(?=\d))(?P<after>.+?)\)?"
    r"|(?P<before>.+?)[_. ]+(?:prob[a-z]*|score)",
    re.IGNORECASE,
)


class Rank(IntEnum):
    IRRELEVANT = 0  # identifiers, timings, settings and echoed requests
    AUXILIARY = 1  # status, version, interval ends and debug output
    UNKNOWN = 2
    ANSWER = 3


@lru_cache(maxsize=4096)
def _split_words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def rank_field(names: Sequence[str]) -> Rank:
    """Rank how likely the field at the key path `names`, outermost first, is to be the answer."""
    if any(words and words[-1] in _METADATA_KEYS for words in map(_split_words, names)):
        return Rank.IRRELEVANT
    leaf_rank = _rank_name(names[-1]) if names else Rank.UNKNOWN
    return min(leaf_rank, Rank.AUXILIARY) if any("debug" in _split_words(name) for name in names) else leaf_rank


def _rank_name(name: str) -> Rank:
    words = _split_words(name)
    if not words:
        return Rank.UNKNOWN
    if words[-1] in _IRRELEVANT_WORDS and words[0] not in ("predicted", "estimated", "class", "label"):
        return Rank.IRRELEVANT
    if not {"lower", "upper", "ci", "std"}.isdisjoint(words):
        return Rank.AUXILIARY
    if any(word in _NUMERIC_WORDS or word in _LABEL_WORDS for word in words):
        return Rank.ANSWER
    return Rank.AUXILIARY if words[-1] in _AUXILIARY_WORDS else Rank.UNKNOWN


def is_irrelevant(name: str) -> bool:
    """Whether `name` denotes an identifier, a timing or a setting."""
    return _rank_name(name) == Rank.IRRELEVANT


def is_label_name(name: str) -> bool:
    words = _split_words(name)
    return bool(words) and (
        words[-1] in ("label", "class", "category", "level", "band")
        or (_NUMERIC_WORDS.isdisjoint(words) and (words[0] == "is" or not _LABEL_WORDS.isdisjoint(words)))
    )


def is_number_name(name: str) -> bool:
    return not _NUMERIC_WORDS.isdisjoint(_split_words(name)) and not is_label_name(name)


def is_confidence_name(name: str) -> bool:
    return not _CONFIDENCE_WORDS.isdisjoint(_split_words(name))


def extract_class_name(name: str) -> str | None:
    """Return the class name in a field name such as `Probability_a`, `p1` or `spam_prob`, or None."""
    match = _CLASS_FIELD.fullmatch(name[:200])
    return match and (match["after"] or match["before"])
