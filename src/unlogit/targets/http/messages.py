"""Immutable requests and responses, and validation of user-supplied URLs and headers."""

import csv
import io
import ipaddress
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from urllib3 import HTTPHeaderDict

from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_NESTING

JSON = "application/json"
CSV = "text/csv"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# These headers describe one connection or one body, so a copied value would be wrong for other requests.
_PER_MESSAGE_HEADERS = frozenset(
    {"content-length", "transfer-encoding", "connection", "keep-alive", "accept-encoding", "te", "expect"}
)


@dataclass(frozen=True, repr=False)
class Request:
    """Header names are in lower case."""

    url: str
    method: str = "POST"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""

    def with_body(self, body: bytes, content_type: str) -> Request:
        return replace(self, headers={**self.headers, "content-type": content_type}, body=body)

    def with_json(self, value: Any) -> Request:
        return self.with_body(json.dumps(value, separators=(",", ":")).encode(), JSON)

    def build_get_request(self, path: str) -> Request:
        """Return a GET request for `path` on the same server, with the same credentials."""
        headers = {name: value for name, value in self.headers.items() if name != "content-type"}
        return Request(urlsplit(self.url)._replace(path=path).geturl(), "GET", headers)

    @property
    def path(self) -> str:
        return urlsplit(self.url).path

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""


@dataclass(frozen=True, repr=False)
class Response:
    status: int
    headers: HTTPHeaderDict
    body: bytes

    @property
    def text(self) -> str:
        charset = re.search(r'charset="?([\w-]+)', self.headers.get("content-type", ""), re.IGNORECASE)
        try:
            text = self.body.decode(charset[1] if charset else "utf-8", "replace")
        except LookupError, ValueError:  # the charset is not a known text encoding
            text = self.body.decode(errors="replace")
        return text.removeprefix("\ufeff")


def is_too_deep(parsed: Any) -> bool:
    nodes = [parsed]
    for _ in range(MAX_NESTING + 1):
        nested = (item.values() if type(item) is dict else item for item in nodes if type(item) in (dict, list))
        if not (nodes := [child for children in nested for child in children]):
            return False
    return True


def format_value(value: Any) -> str:
    """Format `value` for a form field, a URL or a CSV cell."""
    if isinstance(value, list):
        return ",".join(map(format_value, value))
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def encode_csv_rows(rows: Iterable[Iterable[Any]], delimiter: str = ",") -> bytes:
    lines = []
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter).writerow(
            map(format_value, row)
        )  # with a CRLF terminator, it quotes both CR and LF
        lines.append(line.getvalue().removesuffix("\r\n"))
    return "\n".join(lines).encode(errors="replace")


def parse_headers(source: Mapping[str, str] | Iterable[str] | None) -> dict[str, str]:
    """Parse a mapping or `Name: value` lines. Errors omit header values, which may be secret."""
    if isinstance(source, Mapping):
        source = [f"{name}:{value}" for name, value in source.items()]
    headers = {}
    for line_number, line in enumerate([source] if isinstance(source, str) else source or (), 1):
        name, colon, value = line.partition(":")
        name, value = name.strip().lower(), value.strip()
        if not colon or not HTTP_TOKEN.fullmatch(name):
            raise InputError(f"Header {line_number} is not of the form 'Name: value'. Correct it.")
        if re.search(r"[^\t\x20-\x7e\xa0-\xff]", value):
            raise InputError(f"The header {name} contains a line break or a character that HTTP forbids. Remove it.")
        if name not in _PER_MESSAGE_HEADERS:
            headers[name] = value
    return headers


def parse_cookies(header: str) -> dict[str, str]:
    pairs = (cookie.strip().partition("=") for cookie in header.split(";") if cookie.strip())
    return {name: value for name, _, value in pairs}


def check_url(url: str, role: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\x00-\x1f\x7f]", url) or re.search(r"[\s{}]", parts.netloc):
        raise InputError(
            f"The {role} is not a valid URL. Write it as http://host:port/path or https://host/path, "
            "with special characters in a password percent-encoded."
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
