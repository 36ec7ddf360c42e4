"""Parsing a curl command or a raw HTTP request into the arguments of `Endpoint`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

from unlogit.targets.http.messages import is_loopback, parse_headers
from unlogit.targets.http.templates.formats import encode_multipart
from unlogit.targets.http.templates.shell import split_command
from unlogit.utils.encoding import open_text
from unlogit.utils.errors import InputError

# Large enough for one row of 100,000 inputs.
MAX_REQUEST_BYTES = 2**23

_LONG_OPTION_BY_LETTER = {
    "H": "header", "d": "data", "X": "request", "b": "cookie", "u": "user", "F": "form", "A": "user-agent",
    "e": "referer", "x": "proxy", "E": "cert", "G": "get", "o": "output", "w": "write-out", "m": "max-time",
    "c": "cookie-jar", "D": "dump-header",
}  # fmt: skip
_DATA_OPTIONS = ("data", "data-raw", "data-binary", "data-ascii", "data-urlencode", "json")
_CONNECTION_OPTIONS = {"proxy": "proxy", "cacert": "ca_bundle", "cert": "client_cert", "key": "client_key"}
_HEADER_PREFIX_BY_OPTION = {"referer": "Referer: ", "user-agent": "User-Agent: ", "header": ""}
_OPTIONS_WITH_VALUE = {
    *_LONG_OPTION_BY_LETTER.values(),
    *_DATA_OPTIONS,
    *_CONNECTION_OPTIONS,
    "url",
    "form-string",
    "oauth2-bearer",
} - {"get"}
_OPTIONS_WITH_VALUE |= {"connect-timeout", "retry", "retry-delay", "max-redirs"}
# These flags change curl's output or connection. unlogit never follows redirects and always verifies certificates.
_BOOLEAN_FLAGS = re.compile(
    r"[sSikLvfgN46#]|get|silent|show-error|include|insecure|location|verbose|fail.*|globoff|compressed|basic"
    r"|http[\d.]+|path-as-is|no-buffer|no-progress-meter|progress-bar|ipv[46]|tlsv[\d.]+"
)
_REQUEST_LINE = re.compile(r"([A-Z]+) +(\S+)(?: +HTTP/[\d.]+)?")


def parse_request(text: str) -> dict[str, Any]:
    """Return `url`, `method`, `headers`, `template` and any proxy or TLS options."""
    if len(text) > MAX_REQUEST_BYTES:
        raise InputError(f"The request is longer than {MAX_REQUEST_BYTES:,} characters. Keep one row in it.")
    text = text.encode(errors="replace").decode()  # no lone surrogates
    text = re.sub(r"\A(?:\s|\ufeff|#.*|```.*|\$ )*+", "", text)
    if re.match(r"curl(\.exe)?\s", text, re.IGNORECASE):
        return _parse_curl_command(split_command(text)[1:])
    head, *body = re.split(r"\r?\n\r?\n", text, maxsplit=1)
    request_line, *header_lines = re.split(r"\r?\n", head.strip())
    if match := _REQUEST_LINE.fullmatch(request_line.strip()):
        return _parse_raw_request(match[1], match[2], header_lines, "".join(body))
    raise InputError(
        "The request is neither a curl command nor a raw HTTP request, which starts like POST /predict HTTP/1.1. "
        "In a browser's network panel, choose Copy as cURL."
    )


def _parse_raw_request(method: str, target: str, header_lines: list[str], body: str) -> dict[str, Any]:
    headers = parse_headers(header_lines)
    if any(re.match(r"transfer-encoding|content-encoding", line, re.IGNORECASE) for line in header_lines):
        raise InputError("The request's body is chunked or compressed. Paste it as plain text, without that header.")
    host = headers.pop("host", "")
    if target.startswith("/"):
        if not host:
            raise InputError("The request has no Host header. Add one, or put the whole URL in its first line.")
        target = _add_scheme(host + target, is_plain_http=headers.get("origin") == f"http://{host}")
    return {"url": target, "method": method, "headers": headers, "template": body}


def _add_scheme(url: str, *, is_plain_http: bool = False) -> str:
    """Add a missing scheme: https, unless `is_plain_http`, a loopback host or port 80 implies http."""
    if re.match(r"\w+://|\$\{", url):
        return url
    address = re.split(r"[/?]", url)[0].rpartition("@")[2]
    host = re.sub(r":\d+$", "", address).strip("[]")
    return f"{'http' if is_plain_http or is_loopback(host) or address.endswith(':80') else 'https'}://{url}"


def _iterate_options(words: list[str]) -> Iterator[tuple[str, str]]:
    remaining_words = iter(words)
    for word in remaining_words:
        if not word.startswith("-"):
            yield "url", word
            continue
        if word.startswith("--"):
            name, _, inline_value = word[2:].partition("=")
        else:  # combined short options, such as -sSXPOST
            letters = word[1:].lstrip("sSikLvfgN46#")
            if "g" in word[1 : len(word) - len(letters)]:
                yield "globoff", ""
            while letters.startswith("G"):
                yield "get", ""
                letters = letters[1:].lstrip("sSikLvfgN46#")
            if not letters:
                continue
            name, inline_value = _LONG_OPTION_BY_LETTER.get(letters[0], letters[0]), letters[1:]
        if name in _OPTIONS_WITH_VALUE:
            if (value := inline_value or next(remaining_words, None)) is None:
                raise InputError(f"The curl command ends before the value of --{name}. Copy all of it again.")
            yield name, value
        elif _BOOLEAN_FLAGS.fullmatch(name):
            yield name, ""
        else:
            raise InputError(f"The curl command has the option {name[:20]!r}, which is not supported. Remove it.")


def _parse_curl_command(words: list[str]) -> dict[str, Any]:
    options = list(_iterate_options(words))
    values_by_option: dict[str, list[str]] = defaultdict(list)
    for name, value in options:
        values_by_option[name].append(value)
    if len(values_by_option["url"]) != 1:
        raise InputError(f"The curl command has {len(values_by_option['url'])} URLs. Give one, and check the quotes.")
    url = _add_scheme(values_by_option["url"][0])
    if not values_by_option["globoff"]:
        url = re.sub(r"\\([\[\]{}])", r"\1", url)
    header_lines = [
        prefix + value for name, prefix in _HEADER_PREFIX_BY_OPTION.items() for value in values_by_option[name]
    ]
    header_lines += [f"Authorization: Bearer {token}" for token in values_by_option["oauth2-bearer"]]
    headers = parse_headers(re.sub(r"^([\w-]+);$", r"\1:", line) for line in header_lines)
    if cookies := [
        _read_cookies(value, url) if "=" not in value else value for value in values_by_option["cookie"] if value
    ]:
        headers |= parse_headers({"cookie": "; ".join(filter(None, [*cookies, headers.get("cookie")]))})
    for user in values_by_option["user"][-1:]:
        url = url.replace("://", f"://{quote(user, safe=':${}')}@", 1)
    body = "&".join(_read_data_option(name, value) for name, value in options if name in _DATA_OPTIONS)
    if values_by_option["json"]:
        headers.setdefault("content-type", "application/json")
    if values_by_option["get"]:
        url, body = f"{url}{'&' if '?' in url else '?'}{body}", ""
    if fields := [_parse_form_field(name, value) for name, value in options if name in ("form", "form-string")]:
        if any(re.match(r"[^=]*=[@<]", value) for value in values_by_option["form"]):
            raise InputError("The curl command uploads a file. Give the inputs as plain form fields.")
        content, headers["content-type"] = encode_multipart({name: value} for name, value in fields)
        body = content.decode()
    method = values_by_option["request"][-1] if values_by_option["request"] else "POST" if body else "GET"
    connection_options = {
        option: values_by_option[name][-1] for name, option in _CONNECTION_OPTIONS.items() if values_by_option[name]
    }
    return {"url": url, "method": method, "headers": headers, "template": body, **connection_options}


def _read_data_option(option: str, value: str) -> str:
    if option == "data-urlencode":
        name, equals, content = value.partition("=")
        return name + equals + quote(content)
    if option != "data-raw" and value.startswith("@"):
        return _read_file(value[1:])
    return value


def _read_file(path: str) -> str:
    with open_text(path.replace("\0", "")) as stream:
        text = stream.read(MAX_REQUEST_BYTES + 1)
    if len(text) > MAX_REQUEST_BYTES:
        raise InputError(f"{path} is longer than {MAX_REQUEST_BYTES:,} characters. Keep one row in it.")
    return text


def _parse_form_field(option: str, field: str) -> tuple[str, str]:
    """Return the name and value. `--form` strips quotes and a `;type=` suffix; `--form-string` does not."""
    name, _, value = field.partition("=")
    if option == "form" and (quoted := re.fullmatch(r'"((?:[^"\\]|\\.)*+)"(;.*)?', value, re.DOTALL)):
        return name, re.sub(r'\\(["\\])', r"\1", quoted[1])
    return name, value.partition(";type=")[0] if option == "form" else value


def _read_cookies(path: str, url: str) -> str:
    """Return the cookies that a Netscape cookie file holds for the URL's host."""
    host, cookies = urlsplit(url).hostname or "", []
    for line in _read_file(path).splitlines():
        match line.removeprefix("#HttpOnly_").lstrip(".").split("\t"):
            case [domain, "TRUE", _, _, _, key, value] if host.endswith(f".{domain}"):
                cookies.append(f"{key}={value}")
            case [domain, _, _, _, _, key, value] if host == domain:
                cookies.append(f"{key}={value}")
            case _:
                continue
    return "; ".join(cookies)
