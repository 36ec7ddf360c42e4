"""Sending one request over a keep-alive connection, with limits on response time and size."""

import http.client
import io
import ipaddress
import logging
import ssl
import threading
import time
import urllib.request
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, override
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from unlogit.targets.http.messages import Request, Response, check_url, is_loopback
from unlogit.targets.http.secrets import Secrets
from unlogit.utils.disk import FilePath
from unlogit.utils.errors import InputError, TargetError
from unlogit.utils.limits import MAX_REPLY_BYTES

_USER_AGENT = f"unlogit/{version('unlogit')}"


class NoReplyError(Exception):
    """The connection failed, possibly transiently."""


class ReplyTimeoutError(NoReplyError):
    """The response was not complete within the timeout."""


@dataclass(frozen=True, repr=False)
class ConnectionOptions:
    """Proxy and TLS settings."""

    proxy: str | None = None
    ca_bundle: FilePath | None = None
    client_cert: FilePath | None = None
    client_key: FilePath | None = None


class _DeadlineReader(io.RawIOBase):
    """Applies one deadline to all reads. A socket timeout is per read, so a slow stream would never reach it."""

    def __init__(self, sock: Any, stream: Any) -> None:
        self._sock, self._stream = sock, stream
        self._deadline = time.monotonic() + sock.gettimeout()

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Any) -> Any:
        if (remaining_seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._sock.settimeout(remaining_seconds)
        return self._stream.readinto(buffer)

    @override
    def close(self) -> None:
        self._stream.close()
        super().close()


class _DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp.detach()))


class _Connection(HTTPConnection):
    """Sends headers and body in one write, because a second write would wait for the GIL behind other threads."""

    response_class = _DeadlineResponse
    _write_buffer: list[bytes] | None = None

    @override
    def request(self, *args: Any, **kwargs: Any) -> None:
        chunks = self._write_buffer = []
        try:
            super().request(*args, **kwargs)
        finally:
            self._write_buffer = None
        self.send(b"".join(chunks))

    @override
    def send(self, data: Any) -> None:
        if self._write_buffer is None:
            super().send(data)
        else:
            self._write_buffer.append(data)


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection  # ty: ignore[invalid-assignment]


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection  # ty: ignore[invalid-assignment]


# urllib3 logs each URL with its query, which may contain an API key. Suppress its logging for these requests only.
_thread_state = threading.local()
for _logger in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_logger).addFilter(lambda record: not getattr(_thread_state, "is_sending", False))


class Transport:
    def __init__(
        self, url: str, connection_options: ConnectionOptions, connection_count: int, timeout: float, secrets: Secrets
    ) -> None:
        self._timeout, self._has_ca_bundle = timeout, bool(connection_options.ca_bundle)
        is_https = urlsplit(url).scheme == "https"
        options: dict[str, Any] = {
            "maxsize": connection_count,
            "ssl_context": _build_tls_context(connection_options) if is_https else None,
        }
        proxy = (
            secrets.expand_variables(connection_options.proxy) if connection_options.proxy else find_system_proxy(url)
        )
        self._manager = _build_proxy_manager(proxy, options, secrets) if proxy else urllib3.PoolManager(**options)
        self._manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}  # ty: ignore[invalid-assignment]

    def send_request(self, request: Request) -> Response:
        _thread_state.is_sending = True
        try:
            return self._fetch_response(request)
        except (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError) as error:
            raise self._translate_error(error) from None
        finally:
            _thread_state.is_sending = False

    def close(self) -> None:
        self._manager.clear()

    def _fetch_response(self, request: Request) -> Response:
        response = self._manager.urlopen(
            request.method,
            request.url,
            body=request.body or None,
            headers=build_headers(request),
            timeout=urllib3.Timeout(total=self._timeout),
            retries=False,
            redirect=False,
            preload_content=False,
        )
        try:
            content_length = response.length_remaining or 0
            body = b"" if content_length > MAX_REPLY_BYTES else response.read(MAX_REPLY_BYTES + 1)
            if max(content_length, len(body)) > MAX_REPLY_BYTES:
                raise TargetError(
                    f"The server's reply is larger than the limit of {MAX_REPLY_BYTES:,} bytes. "
                    "Check that the URL is the model's, or lower --batch-size."
                )
            response.read(1)  # reading to EOF detects a truncated body and releases the connection
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()
        return Response(response.status, response.headers, body)

    def _translate_error(self, error: Exception) -> Exception:
        errors = urllib3.exceptions
        if isinstance(error, errors.SSLError | ssl.SSLError) and "EOF" not in str(error):
            advice = "For a private authority give --ca-bundle"
            if self._has_ca_bundle:
                advice = "Check that the given bundle holds the authority of the server's certificate, for this host"
            return TargetError(
                f"The TLS connection failed: {error}. {advice}; if the server requires a certificate, give "
                "--client-cert; if it serves plain HTTP, use http://."
            )
        if isinstance(error, errors.NewConnectionError | errors.ProxyError):
            proxy_text = " through the proxy" if isinstance(error, errors.ProxyError) else ""
            return NoReplyError(f"could not be reached{proxy_text} ({error.__cause__ or error})")
        if isinstance(error, errors.TimeoutError | TimeoutError):
            return ReplyTimeoutError(f"did not finish a reply within {self._timeout:g} s")
        return NoReplyError(f"sent an incomplete or invalid response ({error})")


def build_headers(request: Request) -> dict[str, str]:
    user_agent = f"{request.headers.get('user-agent', '')} {_USER_AGENT}".strip()
    headers = {"accept": "*/*", **request.headers, "user-agent": user_agent, "accept-encoding": "gzip"}
    return {name.title(): value for name, value in headers.items()}


def find_system_proxy(url: str) -> str | None:
    parts = urlsplit(url)
    host, proxies = parts.hostname or "", urllib.request.getproxies()
    exempt_networks = proxies.get("no", "").split(",")
    if is_loopback(host) or urllib.request.proxy_bypass(parts.netloc):
        return None
    if any(_is_in_network(host, network.strip()) for network in exempt_networks):
        return None
    return proxies.get(parts.scheme) or proxies.get("all")


def _is_in_network(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


def _build_proxy_manager(proxy: str, options: dict[str, Any], secrets: Secrets) -> urllib3.PoolManager:
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if proxy.lower().startswith("socks"):
        raise InputError(
            "SOCKS proxies are not supported. Give an HTTP proxy with --proxy, or list the host in NO_PROXY."
        )
    check_url(proxy, "proxy")
    parts = urlsplit(proxy)
    userinfo, _, address = parts.netloc.rpartition("@")
    headers = urllib3.make_headers(proxy_basic_auth=unquote(userinfo) or None, proxy_basic_auth_encoding="utf-8")
    secrets.scan_request("", headers)
    return urllib3.ProxyManager(f"{parts.scheme}://{address}", proxy_headers=headers, **options)


def _build_tls_context(connection_options: ConnectionOptions) -> ssl.SSLContext:
    description = f"the CA bundle {connection_options.ca_bundle}"
    try:
        context = ssl.create_default_context(cafile=connection_options.ca_bundle)
        if connection_options.ca_bundle:
            # A CA made by plain `openssl req -x509` has no key usage extension. curl accepts it.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        description = f"the client certificate {connection_options.client_cert} with its key"
        if connection_options.client_cert:
            context.load_cert_chain(connection_options.client_cert, connection_options.client_key, password="")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {description}: {error}. Give unencrypted PEM files.") from None
    return context
