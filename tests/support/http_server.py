"""A mock loopback server that records requests and returns the responses or faults that a test specifies."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.domain import sample_uniform
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema

SCHEMA = Schema(
    [
        Input("age", "integer", 18, 80),
        Input("income", "continuous", 10, 150),
        Input("region", "categorical", levels=("east", "north", "west")),
    ]
)
NUMERIC_SCHEMA = Schema([Input(f"x{index}", low=-1, high=1) for index in range(3)], container="array")


def compute_score(age, income, region):
    return float(1 / (1 + np.exp(-0.04 * int(age) + 0.025 * float(income) - 0.7 * (region == "north"))))


def sample_rows(row_count, schema=SCHEMA):
    return DenseBatch(sample_uniform(schema, row_count, np.random.default_rng(0)))


def compute_expected_scores(row_count):
    return [compute_score(**record) for record in sample_rows(row_count).to_records(SCHEMA)]


def collect_replies(parts, replies_by_index):
    """Store each reply in `replies_by_index` under its row index, and each refusal as a `Refusal`."""
    for part in parts:
        for index, value in zip(part.row_indices.tolist(), part.values, strict=True):
            assert index not in replies_by_index
            replies_by_index[index] = Refusal(value) if part.refused else value
    return replies_by_index


def query_endpoint(endpoint, row_count, schema=SCHEMA):
    replies = collect_replies(endpoint.query_batch(schema, sample_rows(row_count, schema)), {})
    return [replies[index] for index in range(row_count)]


@dataclass(frozen=True)
class Refusal:
    reason: str


@dataclass(frozen=True)
class RecordedRequest:
    method: str
    target: str
    headers: Any
    body: bytes
    client_port: int

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


@dataclass(frozen=True)
class Reply:
    """A `body` of bytes is sent unchanged, and any other value as JSON."""

    body: Any = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class RawResponse:
    """Chunks written directly to the socket, which is then closed."""

    chunks: Any = ()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = RecordedRequest(self.command, self.path, self.headers, body, self.client_address[1])
        path = urlsplit(self.path).path
        if self.command == "GET" and (path.endswith(".json") or path in self.server.documents):
            document = self.server.documents.get(path)
            return self.send_reply(Reply(document, 404 if document is None else 200))
        self.server.requests.append(request)
        try:
            reply = self.server.respond(request)
        except Exception as error:
            reply = Reply({"error": repr(error)}, 500)
        return self.send_reply(reply if isinstance(reply, Reply | RawResponse) else Reply(reply))

    do_GET = do_POST = do_PUT = handle_request

    def send_reply(self, reply):
        if isinstance(reply, RawResponse):
            self.close_connection = True
            for chunk in reply.chunks:
                self.wfile.write(chunk)
            return
        is_bytes = isinstance(reply.body, bytes)
        body = reply.body if is_bytes else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        default_headers = {
            "Content-Type": "text/plain" if is_bytes else "application/json",
            "Content-Length": len(body),
        }
        for name, value in (default_headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with suppress(OSError):  # the client may disconnect deliberately
            super().handle()

    def log_message(self, *arguments):
        pass


class MockServer(ThreadingHTTPServer):
    requests: list[RecordedRequest]
    request_queue_size = socket.SOMAXCONN


@contextmanager
def run_mock_server(respond, documents=None, tls=None, port=0) -> Iterator[MockServer]:
    """Run a server whose `respond` maps a `RecordedRequest` to a `Reply`, a `RawResponse` or a JSON value.

    `documents` maps paths to the bodies of GET responses. Those requests are not recorded.
    """
    with MockServer(("127.0.0.1", port), _Handler) as server:
        server.respond, server.documents, server.requests = respond, documents or {}, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve_app(app):
    """Run an ASGI application under uvicorn, and yield its URL."""
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def respond_to_record(request):
    return {"probability": compute_score(**request.json)}


def respond_to_instances(request):
    return {"predictions": [compute_score(**record) for record in request.json["instances"]]}
