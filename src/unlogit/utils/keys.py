"""Detection of API keys and tokens in text, and masking that keeps different keys distinguishable."""

import hashlib
import re

_WORD = re.compile(r"[A-Za-z0-9_+=~-]{12,}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# Prefixes that Stripe, OpenAI, GitHub, GitLab, Slack, Hugging Face, AWS, Google and JWTs give their keys.
_VENDOR_PREFIX = re.compile(r"(?:[spr]k|gh[pousr]|glpat|xox[a-z]|hf|key|tok|token)[_-]\S*\d|AKIA|ASIA|AIza|eyJ")
_DIGIT_TRANSITION = re.compile(r"(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[A-Za-z])")
_CASE_TRANSITION = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Names such as CreditRiskModelV2 and risk-v2-2024q1 have fewer transitions than these.
_MIN_DIGIT_TRANSITIONS, _MIN_CASE_TRANSITIONS = 3, 5
_MIN_UNBROKEN_LENGTH = 24
_CREDENTIAL_NAME = re.compile(
    r"(?:api|access|secret|private|subscription|client|user|customer|licen[cs]e)[\W_]?key$"
    r"|(?:token|secret|password|passwd|authorization|credentials?|cookie|jwt)$",
    re.IGNORECASE,
)
# Providers' dashboards show this many final characters of a key.
_VISIBLE_LENGTH = 4


def is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name))


def find_keys(text: str) -> list[str]:
    """Return the words of `text` that look randomly generated."""
    return [word for word in _WORD.findall(text) if _is_key(word)]


def mask_key(key: str) -> str:
    """Return `***`, the last characters of a long key, and the first 8 hexadecimal digits of its SHA-256."""
    suffix = key[-_VISIBLE_LENGTH:] if len(key) >= 4 * _VISIBLE_LENGTH else ""
    return f"***{suffix}#{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:8]}"


def mask_keys(text: str) -> str:
    return _WORD.sub(lambda match: mask_key(match[0]) if _is_key(match[0]) else match[0], text)


def _is_key(word: str) -> bool:
    if _UUID.search(word) or _VENDOR_PREFIX.match(word):
        return True
    longest_part = max(re.split(r"[_-]", word), key=len)
    digit_transition_count = len(_DIGIT_TRANSITION.findall(longest_part))
    return (
        (digit_transition_count >= _MIN_DIGIT_TRANSITIONS and len(longest_part) >= 8)
        or digit_transition_count + len(_CASE_TRANSITION.findall(word)) >= _MIN_CASE_TRANSITIONS
        or (len(longest_part) >= _MIN_UNBROKEN_LENGTH and digit_transition_count > 0)
    )
