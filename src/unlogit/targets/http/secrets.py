"""Credentials: expansion from environment variables, detection, and redaction from all output."""

import base64
import html
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from unlogit.answers.field_selection import list_possible_answers
from unlogit.targets.http.messages import parse_cookies
from unlogit.utils.errors import InputError
from unlogit.utils.keys import find_keys

REDACTED = "***"
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SENSITIVE_NAME = re.compile(
    r"key(?!word)|token|secret|passw|passph|pwd|auth(?!or$)"
    r"|sig$|signature|credential|session|jwt|[cx]srf|^(pass|code|sid|pin)$",
    re.IGNORECASE,
)
# A name such as model_key selects a model, however secret its value may be.
_SELECTOR_NAME = re.compile(r"model|version|variant|routing|partition", re.IGNORECASE)
_OPAQUE_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.~+/=-]{16,}", re.ASCII)
# A name and its value inside a string: in XML, a query string or embedded JSON.
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]++)["']?\s*[=:>]\s*["']?([^\s"'<>&,;]+)""")
_TOKEN_ROUTE = re.compile(r"(api[-_]?)?(key|token|secret)s?|(web)?hooks?", re.IGNORECASE)
# Values that a class label or an answer could equal: words with an optional short number, or a number.
_POSSIBLE_ANSWER = re.compile(r"(?=.{1,40}$)(?:[^\W\d_]+[ _-]?)*+\d{0,3}|[-\d.]+")
_PUBLIC_HEADER = re.compile(r"accept.*|content-type|user-agent|origin|host|sec-.*|cache-control|pragma|priority")
# These parameters select a model, so their values are shown. Any other parameter might be an API key.
_PUBLIC_PARAMETER = re.compile(r"(api|model)?[-_]?(model|name|version|v|variant|format|output)", re.IGNORECASE)
# A shorter value is a secret only if its name is sensitive, and is redacted only as a whole word.
_MIN_SECRET_LENGTH = 8
# A smaller integer in a reply is treated as an answer, such as a points score, even if it equals a secret.
_MIN_INTEGER_SECRET = 100_000
_MAX_COOKIES = 16


class Secrets:
    """The credentials of one endpoint, redacted in each encoding in which a server might echo them."""

    def __init__(self) -> None:
        self._known_secrets: frozenset[str] = frozenset()
        self._likely_secrets: frozenset[str] = frozenset()
        # The values of environment variables whose names suggest a credential.
        self._environment_secrets: frozenset[str] = frozenset()
        self._cookies: deque[str] = deque()

    def add_cookie(self, value: str) -> None:
        """Register a cookie that the server set. Only the latest are kept, since some change in every reply."""
        if len(value) >= _MIN_SECRET_LENGTH and value not in self._likely_secrets:
            self._cookies.append(value)
            expired = {self._cookies.popleft()} if len(self._cookies) > _MAX_COOKIES else set()
            self._likely_secrets = (self._likely_secrets | {value}) - expired

    def add_secrets(self, *values: str) -> None:
        self._known_secrets = self._known_secrets.union(values)

    def scan_value(self, name: str, value: str, *, is_private: bool = False) -> None:
        """Register `value` if it or `name` suggests a credential. With `is_private`, its length is sufficient."""
        if _SENSITIVE_NAME.search(name) and len(value) > 2:
            self.add_secrets(value)
        elif _OPAQUE_TOKEN.fullmatch(value) or (is_private and len(value) >= _MIN_SECRET_LENGTH):
            self._likely_secrets |= {value}

    def exempt_values(self, values: Iterable[object]) -> None:
        """Stop treating `values` as likely secrets, such as the schema's levels in an example request."""
        self._likely_secrets = self._likely_secrets.difference(values)

    def is_credential(self, keys: Sequence[str], value: str) -> bool:
        """Whether the value under `keys` is known only to authenticate. A random-looking value may be a model id."""
        if unquote(value) in self._environment_secrets:
            return True
        if any(map(_SELECTOR_NAME.search, keys)) or (keys[-1:] == ("code",) and len(value) < _MIN_SECRET_LENGTH):
            return False
        return any(map(_SENSITIVE_NAME.search, keys))

    def remove_credentials(self, text: str) -> str:
        """Return the text without the values of variables that are named as credentials."""
        return str(_redact_secrets(text, self._environment_secrets))

    def expand_variables(self, text: str, escape: Callable[[str], str] = str) -> str:
        """Replace each `${NAME}` in `text` with that environment variable, and register its value as a secret."""

        def replace_variable(match: re.Match[str]) -> str:
            if not (value := os.environ.get(match[1], "").strip()):
                raise InputError(f"The environment variable {match[1]} is not set. Export it and run again.")
            self.scan_value("secret", value)
            if len(value) >= _MIN_SECRET_LENGTH and self.is_credential((match[1],), value):
                self._environment_secrets |= {value}
            return escape(value)

        return _VARIABLE.sub(replace_variable, text)

    def expand_url(self, url: str) -> str:
        """Expand variables in `url`, percent-encoded in the userinfo and query. Elsewhere one may hold a full URL."""
        address, question_mark, query = url.partition("?")
        userinfo, at_sign, address = address.rpartition("@")
        escape = partial(quote_plus, errors="replace")
        expanded_userinfo = self.expand_variables(userinfo, partial(quote, safe="", errors="replace"))
        return (
            expanded_userinfo
            + at_sign
            + self.expand_variables(address)
            + question_mark
            + self.expand_variables(query, escape)
        )

    def scan_request(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        for parent, segment in pairwise(unquote(parts.path).split("/")):
            self._scan_text(segment)
            if _TOKEN_ROUTE.fullmatch(parent) and len(segment) >= _MIN_SECRET_LENGTH:
                self._likely_secrets |= {segment}
        for name, value in parse_qsl(parts.query):
            if "{{" not in value and not _PUBLIC_PARAMETER.fullmatch(name):
                self.scan_value(name, value, is_private=True)
                self.scan_value(name, value.replace(" ", "+"), is_private=True)
        for name, value in headers.items():
            if _PUBLIC_HEADER.fullmatch(name):
                continue
            self.scan_value(name, value, is_private=True)
            scheme, _, credential = value.partition(" ")
            if name == "cookie":
                for key, content in parse_cookies(value).items():
                    self.scan_value(key, content.strip('"'), is_private=True)
            elif credential:
                self.scan_value(name, credential.strip())
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    user, _, password = base64.b64decode(credential).decode().partition(":")
                    self.add_secrets(f"{user}:{password}", password or user)
                    self.scan_value("user", user)

    def scan_body(self, body: Any) -> None:
        """Register secrets among the fixed values of a parsed body. Every ancestor key counts as a value's name."""
        for keys, value in iterate_leaves(body):
            if isinstance(value, str) or type(value) is int:
                self.scan_value(next(filter(_SENSITIVE_NAME.search, keys), ""), str(value))
                self._scan_text(str(value))

    def redact_value(self, value: Any) -> Any:
        """Return `value`, a string or parsed JSON, with credentials replaced by `REDACTED`."""
        return _redact_secrets(value, self._known_secrets | self._likely_secrets)

    def redact_reply(self, reply: Any, answer_path: str | None) -> Any:
        """Like `redact_value`, but keep any secret that is also the answer in `reply` or one of its class labels."""
        secrets, redacted_reply = self._known_secrets | self._likely_secrets, self.redact_value(reply)
        if redacted_reply is reply or redacted_reply == reply:
            return reply
        possible_answers = _select_possible_answers(self._known_secrets, self._likely_secrets)
        reply_by_secret = {value: _redact_secrets(reply, frozenset({value})) for value in possible_answers}
        reply_by_secret = {value: trial_reply for value, trial_reply in reply_by_secret.items() if trial_reply != reply}
        answers = list_possible_answers(reply, answer_path) if reply_by_secret else []
        answer_values = {
            value
            for value, trial_reply in reply_by_secret.items()
            if list_possible_answers(trial_reply, answer_path) != answers
        }
        return _redact_secrets(reply, secrets - answer_values) if answer_values else redacted_reply

    def redact_url(self, url: str, public_names: Iterable[str] = ()) -> str:
        """Return `url` without userinfo, and with query values redacted unless they are known to be public."""
        parts, names = urlsplit(url), set(public_names)
        pairs = []
        for pair in filter(None, parts.query.split("&")):
            name, equals, _ = pair.partition("=")
            is_public = name in names or _PUBLIC_PARAMETER.fullmatch(name)
            pairs.append(pair if is_public else f"{name}={REDACTED}" if equals else REDACTED)
        redacted_parts = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="&".join(pairs), fragment="")
        return str(self.redact_value(redacted_parts.geturl()))

    def format_header(self, name: str, value: str) -> str:
        return f"{name.title()}: {self.redact_value(value) if _PUBLIC_HEADER.fullmatch(name) else REDACTED}"

    def _scan_text(self, text: str) -> None:
        self._likely_secrets = self._likely_secrets.union(find_keys(text))
        for name, value in _ASSIGNMENT.findall(text):
            if _SENSITIVE_NAME.search(name):
                self.scan_value(name, value)


def iterate_leaves(node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each scalar of parsed JSON with its key path. `{"name": N, "value": V}` yields V under the key N."""
    if isinstance(node, Mapping):
        name_key = next((key for key in ("name", "key") if "value" in node and isinstance(node.get(key), str)), None)
        for key, child in node.items():
            if key != name_key:
                yield from iterate_leaves(child, (*keys, node[name_key] if name_key and key == "value" else str(key)))
    elif isinstance(node, list | tuple):
        for child in node:
            yield from iterate_leaves(child, keys)
    else:
        yield keys, node


@lru_cache(maxsize=8)
def _select_possible_answers(known_secrets: frozenset[str], likely_secrets: frozenset[str]) -> list[str]:
    weak_credentials = [
        value for value in known_secrets if _POSSIBLE_ANSWER.fullmatch(value) or len(value) < _MIN_SECRET_LENGTH
    ]
    return weak_credentials + [value for value in likely_secrets - known_secrets if not find_keys(value)]


def _redact_secrets(value: Any, secrets: frozenset[str]) -> Any:
    pattern = _compile_pattern(secrets)
    return _redact_matches(value, pattern) if pattern else value


def _redact_matches(value: Any, pattern: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return pattern.sub(REDACTED, value)
    if isinstance(value, list):
        return [item if type(item) is float else _redact_matches(item, pattern) for item in value]
    if isinstance(value, dict):
        return {_redact_matches(key, pattern): _redact_matches(item, pattern) for key, item in value.items()}
    is_key = type(value) is int and value >= _MIN_INTEGER_SECRET and pattern.fullmatch(str(value))
    return REDACTED if is_key else value


@lru_cache(maxsize=64)
def _compile_pattern(values: frozenset[str]) -> re.Pattern[str] | None:
    encodings = {encoded for value in values if value for encoded in _list_encodings(value)}
    # A match inside a longer number is coincidental, and redacting it would corrupt an answer.
    patterns = [
        rf"(?<![^\W_])(?<!\d\.){re.escape(encoded)}(?![^\W_]|\.\d)"
        if len(encoded) < _MIN_SECRET_LENGTH or not encoded.strip("0123456789.")
        else re.escape(encoded)
        for encoded in sorted(encodings, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns)) if patterns else None


def _list_encodings(value: str) -> set[str]:
    data = value.encode(errors="replace")
    escaped = json.dumps(value)[1:-1]
    return {
        value,
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
        html.escape(value),
        escaped,
        escaped.replace("/", r"\/"),
        repr(value)[1:-1],
        base64.b64encode(data).decode().rstrip("="),
    }
