"""An HTTP client with rate limiting, bounded retries, cookies and classification of error statuses."""

import re
import threading
from collections import Counter
from dataclasses import replace
from typing import Any

from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from unlogit.answers.failures import JOB_ADVICE, is_error_message
from unlogit.targets.http.bodies import decode_response
from unlogit.targets.http.messages import Request, Response, parse_cookies
from unlogit.targets.http.secrets import Secrets
from unlogit.targets.http.signing import Signer
from unlogit.targets.http.transport import NoReplyError, ReplyTimeoutError, Transport
from unlogit.targets.rate_limiter import RateLimiter
from unlogit.utils.errors import TargetError, shorten_repr

_TRANSIENT_STATUSES = frozenset({408, 425, 429, 502, 503, 504})
# Statuses for a row that the server cannot score. SageMaker and Azure ML use 424.
_REJECTION_STATUSES = frozenset({400, 406, 409, 415, 422, 424, 500})
_TOO_LARGE_STATUSES = frozenset({413, 414})
_CREDENTIALS_ADVICE = "Check the credentials (-H 'Authorization: ...') and that you may query this model."
_ADVICE_BY_STATUS = {
    401: _CREDENTIALS_ADVICE,
    403: _CREDENTIALS_ADVICE,
    404: "Check the URL's path and the model's name.",
    405: "Check the URL, or give a request that works with --request.",
    407: "Put the proxy's user and password in --proxy.",
    429: "Lower --rate, and continue with --resume.",
}
_RESUME_ADVICE = "When the server is available again, continue with --resume."
_ACCEPTED_STATUS = 202
_AWS_STATUSES = {"ThrottlingException": 429, "ExpiredTokenException": 403, "IncompleteSignatureException": 403}
_EXPIRED_COOKIE = re.compile(r";\s*(max-age=(0|-\d+)\s*(;|$)|expires=[^;]*1970)", re.IGNORECASE)
# Exponential backoff: the delay doubles from the initial value up to the maximum.
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 8.0
# A longer Retry-After ends the run, which can be resumed later.
_MAX_RETRY_AFTER_SECONDS = 300.0
# HTTP 500 more often means an invalid row than a transient fault, and timeouts are slow, so both get few retries.
_MAX_HTTP_500_RETRIES, _MAX_TIMEOUT_RETRIES = 2, 1


class RejectedError(Exception):
    """The server rejected the rows of a request. `detail` is its full response text, redacted."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.detail = detail


class TooLargeError(RejectedError):
    """The request was too large."""


class StoppedError(Exception):
    """The request was not sent because `Client.stop_event` is set."""


class Client:
    """Shared by all threads. A retry delay for one request postpones all requests."""

    def __init__(
        self,
        name: str,
        transport: Transport,
        signer: Signer | None,
        secrets: Secrets,
        rate_limiter: RateLimiter,
        max_retries: int,
    ) -> None:
        self.stop_event = threading.Event()
        self.retry_counts: Counter[str] = Counter()
        self.secrets, self.rate_limiter = secrets, rate_limiter
        self._name, self._transport, self._signer, self._max_retries = name, transport, signer, max_retries
        self._lock = threading.Lock()
        self._has_responded = False
        # Cookies set by the server. None marks a deleted cookie.
        self._cookies: dict[str, str | None] = {}

    def send_query(self, request: Request, *, is_single_row: bool, accepts_any_text: bool) -> Any:
        """Return the decoded reply, which may still contain echoed credentials.

        Raise RejectedError for a reply that is an error message, unless it is a string and `accepts_any_text` is true.
        """
        response = self._send_with_retries(request, self._max_retries, is_single_row=is_single_row)
        if response.status == _ACCEPTED_STATUS:
            raise TargetError(
                f"{self._name} answered HTTP 202 {self._format_body(response)}: a job ticket. {JOB_ADVICE}"
            )
        if not 200 <= response.status < 300:
            raise self._build_status_error(response)
        try:
            reply = decode_response(response)
        except ValueError:
            raise TargetError(
                f"{self._name} answered {self._format_body(response)}, which is neither valid JSON nor a short text. "
                "Check that the URL is the model's."
            ) from None
        if not (accepts_any_text and isinstance(reply, str)) and is_error_message(reply):
            raise RejectedError(self._format_body(response), self.secrets.redact_value(str(reply)))
        return reply

    def fetch_metadata(self, request: Request) -> Any:
        """Return the decoded, redacted body of a metadata response, even with an error status, or None."""
        is_speculative = request.method == "GET"  # gateways return arbitrary statuses for unknown paths
        response = self._send_with_retries(
            request, min(self._max_retries, 1) if is_speculative else self._max_retries, is_single_row=False
        )
        if not is_speculative and response.status in (401, 403):
            raise self._build_status_error(response)
        try:
            return self.secrets.redact_value(decode_response(response))
        except ValueError, TargetError:
            return None

    def _send_with_retries(self, request: Request, max_retries: int, *, is_single_row: bool) -> Response:
        retry_counts: Counter[str] = Counter()
        while True:
            if not self.rate_limiter.wait_for_turn(self.stop_event):
                raise StoppedError
            try:
                response = self._send_once(request)
            except NoReplyError as error:
                is_timeout = isinstance(error, ReplyTimeoutError)
                cause = "timeout" if is_timeout else "lost connection"
                # If the server has never responded, a wrong address is more likely than a restart.
                retry_limit = _MAX_TIMEOUT_RETRIES if is_timeout or not self._has_responded else max_retries
                if retry_counts[cause] >= retry_limit or retry_counts.total() >= max_retries:
                    advice = (
                        _RESUME_ADVICE if self._has_responded else "Check the address, and that the server is running."
                    )
                    advice = "Raise --timeout, or lower --batch-size." if is_timeout else advice
                    raise TargetError(f"{self._name} {self.secrets.redact_value(str(error))}. {advice}") from None
                # The first failure is usually a keep-alive connection that the server has closed.
                delay_seconds = _compute_backoff(retry_counts[cause] - 1) if retry_counts[cause] else 0.0
            else:
                self._has_responded, cause, status = True, f"HTTP {response.status}", _get_effective_status(response)
                retry_after = _parse_retry_after(response) if status >= 400 else None
                is_transient = status in _TRANSIENT_STATUSES or (status == 500 and retry_after is not None)
                may_be_transient = status == 500 and is_single_row and retry_counts[cause] < _MAX_HTTP_500_RETRIES
                if not (is_transient or may_be_transient) or retry_counts.total() >= max_retries:
                    return response
                if retry_after and retry_after > _MAX_RETRY_AFTER_SECONDS:
                    raise TargetError(
                        f"{self._name} sent a Retry-After of {retry_after:,.0f} s, above the limit of "
                        f"{_MAX_RETRY_AFTER_SECONDS:g} s. {_RESUME_ADVICE}"
                    )
                if retry_after is not None:
                    delay_seconds = retry_after
                else:
                    delay_seconds = _compute_backoff(retry_counts.total()) if is_transient else 0.0
            retry_counts[cause] += 1
            with self._lock:
                self.retry_counts[cause] += 1
            self.rate_limiter.postpone_starts(delay_seconds)

    def _send_once(self, request: Request) -> Response:
        with self._lock:
            if self._cookies:
                cookies = {**parse_cookies(request.headers.get("cookie", "")), **self._cookies}
                header = "; ".join(f"{name}={value}" for name, value in cookies.items() if value is not None)
                request = replace(request, headers={**request.headers, "cookie": header})
        response = self._transport.send_request(self._signer.sign_request(request) if self._signer else request)
        for line in response.headers.getlist("set-cookie"):
            name, _, value = line.partition(";")[0].strip().partition("=")
            with self._lock:
                self.secrets.add_cookie(value)
                self._cookies[name] = None if not value or _EXPIRED_COOKIE.search(line) else value
        return response

    def _build_status_error(self, response: Response) -> Exception:
        status, description = _get_effective_status(response), f"HTTP {response.status} {self._format_body(response)}"
        if status in _TOO_LARGE_STATUSES:
            return TooLargeError(description)
        if status in _REJECTION_STATUSES:
            return RejectedError(description, self.secrets.redact_value(response.text))
        if 300 <= status < 400:
            location = response.headers.get("location", "").partition("?")[0].rpartition("@")[2]
            return TargetError(
                f"{self._name} redirects (HTTP {status}) to {shorten_repr(self.secrets.redact_value(location))}. "
                "unlogit follows no redirect: if that is the model and not a login page, give its URL."
            )
        return TargetError(f"{self._name} answered {description}. {_ADVICE_BY_STATUS.get(status, _RESUME_ADVICE)}")

    def _format_body(self, response: Response) -> str:
        return shorten_repr(" ".join(self.secrets.redact_value(response.text).split(maxsplit=200)), 400)


def _compute_backoff(retry_count: int) -> float:
    return min(_INITIAL_BACKOFF_SECONDS * 2.0 ** min(retry_count, 16), _MAX_BACKOFF_SECONDS)


def _get_effective_status(response: Response) -> int:
    """Return the standard status for the error, where AWS or TorchServe sends a different one."""
    aws_error = response.headers.get("x-amzn-errortype", "").partition(":")[0]
    if response.status == 400 and aws_error in _AWS_STATUSES:
        return _AWS_STATUSES[aws_error]
    is_handler_failure = response.status == 503 and b"InternalServerException" in response.body  # TorchServe
    return 500 if is_handler_failure else response.status


def _parse_retry_after(response: Response) -> float | None:
    """Return the delay in seconds, or None. Retry-After holds either a number of seconds or a date."""
    value = response.headers.get("retry-after", "").strip()
    try:
        return float(value) if value[:1].isdigit() else Retry().parse_retry_after(value)
    except ValueError, OverflowError, InvalidHeader:
        return None
