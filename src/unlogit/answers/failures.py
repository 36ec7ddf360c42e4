"""Detection of replies with a success status but no answer: error pages, exception text and job tickets."""

import re
from collections.abc import Mapping
from typing import Any

from unlogit.answers import field_names
from unlogit.answers.answers import Answers
from unlogit.answers.text import get_visible_text, is_markup
from unlogit.utils.errors import shorten_repr
from unlogit.utils.keys import find_keys

_ERROR_PHRASE = re.compile(
    r"\b(?:[cx]srf|(?:token|session|page) (?:has |is )?(?:expired|invalid|missing)|traceback|internal server error"
    r"|(?:error|http) [45]\d\d|[45]\d\d (?:error|not found|forbidden|bad \w+)|page not found"
    r"|unauthori[sz]ed (?:access|request)|please (?:log|sign) ?in|captcha|too many requests|rate limit(?:ed)?"
    r"|quota exceeded|under maintenance|service (?:is )?(?:temporarily )?unavailable|something went wrong"
    r"|an error (?:has )?occurred|invalid api key)\b|^error:",
    re.IGNORECASE | re.MULTILINE,
)
# What `str(exception)` gives in a scoring script. A KeyError gives only the quoted key.
_EXCEPTION_TEXT = re.compile(
    r"^'\w+'$|\b[A-Z]\w*(?:Error|Exception)\b|has no attribute|not (?:subscriptable|iterable)|indices must be"
    r"|could not convert|argument must be|Expected \dD array|is expecting \d+ features|unexpected keyword"
)
_JOB_KEY = re.compile(r"(?:job|task|event|ticket|operation|execution)[\W_]?(?:id|arn|url|name)?", re.IGNORECASE)
_WAITING_STATE = re.compile(r"(?:in[\W_])?(?:queued?|progress)|submitted|starting|running|processing", re.IGNORECASE)
_MESSAGE_KEYS = frozenset({"error", "status", "success", "ok", "code", "message", "detail", "id", "request_id"})
# A page without an error phrase counts as static after this many equal answers (empirical). The limit for labels is
# higher, since a working model can return the same label for many rows.
_STATIC_NUMBER_ROWS, _STATIC_LABEL_ROWS = 8, 40
JOB_ADVICE = (
    "Name the route that returns the score itself, or wrap the job API in a function that waits for it. "
    "If a field is the answer after all, name it with --answer."
)


def find_error_phrase(reply: Any) -> str | None:
    match = _ERROR_PHRASE.search(get_visible_text(reply)) if isinstance(reply, str) else None
    return match[0] if match else None


def is_error_message(reply: Any) -> bool:
    """Whether the whole reply reports a failure. False for markup, which may have an error phrase and an answer."""
    if isinstance(reply, str):
        return not is_markup(reply) and bool(_EXCEPTION_TEXT.search(reply) or find_error_phrase(reply))
    if not isinstance(reply, Mapping) or not {key for key in reply if reply[key] is not None} <= _MESSAGE_KEYS:
        return False
    return bool(reply.get("error")) or any(isinstance(text, str) and is_error_message(text) for text in reply.values())


def is_job_ticket(reply: Any) -> bool:
    """Whether the reply identifies a job to be polled, and has no field that could be an answer."""
    if isinstance(reply, str):
        return find_keys(reply) == [reply] and not reply.isdigit()
    if not isinstance(reply, Mapping):
        return False
    ranks = {str(key): field_names.rank_field([str(key)]) for key, value in reply.items() if value is not None}
    best_rank = max(ranks.values(), default=field_names.Rank.ANSWER)
    has_job_key = any(map(_JOB_KEY.fullmatch, ranks))
    states = [value for value in reply.values() if isinstance(value, str)]
    # "pending" may also be a decision, so it counts only together with a job identifier.
    is_waiting = any(
        _WAITING_STATE.fullmatch(state) or (has_job_key and state.lower() == "pending") for state in states
    )
    has_only_identifiers = best_rank == field_names.Rank.IRRELEVANT and (has_job_key or ranks.keys() == {"id"})
    return has_only_identifiers or (
        is_waiting and best_rank < field_names.Rank.ANSWER and (has_job_key or "id" in ranks)
    )


def is_static_page(first_reply: Any, answers: Answers) -> bool:
    """Whether the replies are a page with a constant answer, and an error phrase or at least `row_limit` rows."""
    if not isinstance(first_reply, str) or not (find_error_phrase(first_reply) or is_markup(first_reply)):
        return False
    is_informative_number = answers.labels is None and answers.values[0, 0] not in (0, 1, 100)
    row_limit = _STATIC_NUMBER_ROWS if is_informative_number else _STATIC_LABEL_ROWS
    return (find_error_phrase(first_reply) is not None or len(answers) >= row_limit) and answers.is_constant


def describe_static_page(page: str, row_count: int) -> str:
    return (
        f"The target gave the same answer to {row_count} different rows, on a page that says "
        f"{shorten_repr(' '.join(get_visible_text(page).split()))}. If that is an error or a login page, copy the "
        "request again with a fresh session. If it holds the answer, pass its path with --answer."
    )
