"""The HTTP layer of the practice server."""

import json
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, override

from unlogit.defences import QuotaExceededError
from unlogit.serve.records import OPENAPI_PATH, PREDICT_PATH
from unlogit.utils.errors import InputError, UnlogitError

MAX_REQUEST_BYTES = 2**23
_LOOPBACK_HOST_PATTERN = re.compile(r"(localhost|127(\.\d+){3}|\[?::1\]?)(:\d+)?", re.IGNORECASE)
_IDLE_TIMEOUT_SECONDS = 60


class HttpListener(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(
        self, host: str, port: int, build_reply: Callable[[Any], Any], openapi_document: dict[str, Any]
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.build_reply, self.openapi_document, self.connections = build_reply, openapi_document, set[socket.socket]()
        self.is_loopback = bool(_LOOPBACK_HOST_PATTERN.fullmatch(host))
        super().__init__((host, port), _RequestHandler)

    @override
    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer would also look up the host's name, which can take seconds

    @override
    def server_close(self) -> None:
        super().server_close()
        for connection in list(self.connections):  # keep-alive connections would otherwise still be served
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _RequestHandler(BaseHTTPRequestHandler):
    server: HttpListener  # ty: ignore[incompatible-mutable-override]
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _IDLE_TIMEOUT_SECONDS

    @override
    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # the client disconnected
            super().handle()
        self.server.connections.discard(self.connection)

    @override
    def parse_request(self) -> bool:
        """On loopback, reject a Host header that is not a loopback name. This prevents DNS rebinding."""
        if not super().parse_request():
            return False
        if self.server.is_loopback and not _LOOPBACK_HOST_PATTERN.fullmatch(self.headers.get("Host", "localhost")):
            self._send_error_reply(
                HTTPStatus.MISDIRECTED_REQUEST, "Address this server as localhost or 127.0.0.1.", close_connection=True
            )
            return False
        return True

    def do_GET(self) -> None:
        if self.path == OPENAPI_PATH:
            self._send_json(HTTPStatus.OK, self.server.openapi_document)
        else:
            self._send_error_reply(
                HTTPStatus.NOT_FOUND, f"POST a record to {PREDICT_PATH}. {OPENAPI_PATH} lists the inputs."
            )

    def do_POST(self) -> None:
        content_length = self.headers.get("Content-Length", "")
        if not content_length.isdecimal() or "Transfer-Encoding" in self.headers:
            self._send_error_reply(HTTPStatus.LENGTH_REQUIRED, "Send a Content-Length header.", close_connection=True)
        elif float(content_length) > MAX_REQUEST_BYTES:
            self._send_error_reply(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"Send at most {MAX_REQUEST_BYTES:,} bytes.", close_connection=True
            )
        else:
            self._handle_prediction(self.rfile.read(int(float(content_length))))

    @override
    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log, which would slow the server over thousands of queries."""

    def _handle_prediction(self, content: bytes) -> None:
        if self.path.partition("?")[0] not in (PREDICT_PATH, "/"):
            return self._send_error_reply(HTTPStatus.NOT_FOUND, f"POST to {PREDICT_PATH}.")
        try:
            body = json.loads(content)
        except ValueError, RecursionError:
            return self._send_error_reply(HTTPStatus.BAD_REQUEST, "The body is not JSON. Send one flat JSON record.")
        try:
            return self._send_json(HTTPStatus.OK, self.server.build_reply(body))
        except QuotaExceededError as error:
            return self._send_error_reply(HTTPStatus.FORBIDDEN, str(error))  # not 429: waiting would not help
        except InputError as error:
            return self._send_error_reply(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        except (UnlogitError, ValueError) as error:  # the model raised, or its output is not valid in JSON
            return self._send_error_reply(HTTPStatus.INTERNAL_SERVER_ERROR, f"The model failed. {error}")

    def _send_error_reply(self, status: HTTPStatus, reason: str, close_connection: bool = False) -> None:
        self._send_json(status, {"error": reason}, close_connection)

    def _send_json(self, status: HTTPStatus, content: Any, close_connection: bool = False) -> None:
        body = json.dumps(content, allow_nan=False).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
