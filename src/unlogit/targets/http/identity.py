"""Digests of the parts of a request that may select a model, excluding credentials."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from unlogit.answers.identity import compute_digest
from unlogit.targets.http.messages import Request, parse_cookies
from unlogit.targets.http.secrets import Secrets, iterate_leaves

# These headers describe the client or a single request, and differ between copies from a browser.
_TRANSIENT_HEADER = re.compile(
    r"user-agent|sec-.*|cache-control|pragma|priority|dnt|referer|cookie|baggage|(.*-)?date"
    r"|.*(request|correlation|trace|span)-?(id|parent|state)|sentry-trace|idempotency-key"
)
_TRANSIENT_PARAMETER = re.compile(r"x-(amz|goog)-(date|expires)|expires", re.IGNORECASE)
# Session cookies have arbitrary names, but are at least this long.
_MIN_SESSION_LENGTH = 16


def compute_digests(base_request: Request, query: Any, body: Any, secrets: Secrets) -> dict[str, str | None]:
    """Return `Identity.digests`. `query` and `body` are parsed, with None in place of the inputs' values."""
    values: dict[str, list[Any]] = defaultdict(list)
    credential_parts = set()
    for part, value, is_credential in _iterate_parts(base_request, query, body, secrets):
        values[part].append(value)
        if is_credential:
            credential_parts.add(part)
    return {
        secrets.redact_value(part): None
        if part in credential_parts
        else compute_digest(secrets.remove_credentials(json.dumps(items)))
        for part, items in values.items()
    }


def _iterate_parts(base_request: Request, query: Any, body: Any, secrets: Secrets) -> Iterator[tuple[str, Any, bool]]:
    url = urlsplit(base_request.url)
    yield "method", base_request.method, False
    yield "host", url.netloc, False
    for index, segment in enumerate(url.path.split("/")[1:], 1):
        yield f"path segment {index}", segment, secrets.is_credential((), segment)
    for name, value in base_request.headers.items():
        if not _TRANSIENT_HEADER.fullmatch(name):
            # A multipart boundary is random.
            yield f"header {name}", value.partition("; boundary=")[0], secrets.is_credential((name,), value)
    for name, value in parse_cookies(base_request.headers.get("cookie", "")).items():
        yield f"cookie {name}", value, len(value) >= _MIN_SESSION_LENGTH or secrets.is_credential((name,), value)
    for keys, value in iterate_leaves(query):
        is_exempt = bool(_TRANSIENT_PARAMETER.fullmatch(keys[0])) or secrets.is_credential(keys, str(value))
        yield f"query parameter {'.'.join(keys)}", value, is_exempt
    for keys, value in iterate_leaves(body):
        if value is not None:
            yield f"request body field {'.'.join(keys)}".strip(), value, secrets.is_credential(keys, str(value))
