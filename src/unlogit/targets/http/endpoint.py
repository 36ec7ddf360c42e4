"""A model behind a URL."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self, override
from urllib.parse import unquote, urlsplit

import numpy as np
from urllib3 import make_headers

from unlogit.answers.identity import Identity
from unlogit.inputs.batch import Batch
from unlogit.inputs.schema import Schema
from unlogit.observation.options import require_number
from unlogit.targets import columns
from unlogit.targets.http.client import Client
from unlogit.targets.http.dispatch import Dispatcher
from unlogit.targets.http.identity import compute_digests
from unlogit.targets.http.messages import HTTP_TOKEN, Request, check_url, is_loopback, parse_headers
from unlogit.targets.http.mlmodel import Signature, read_mlmodel
from unlogit.targets.http.negotiation import RequestFormatNegotiator
from unlogit.targets.http.protocols import choose_protocol
from unlogit.targets.http.protocols.interface import MetadataFetcher, Protocol
from unlogit.targets.http.protocols.v2 import OpenInference
from unlogit.targets.http.secrets import Secrets
from unlogit.targets.http.signing import Signer, parse_sagemaker_region
from unlogit.targets.http.templates.protocol import Template
from unlogit.targets.http.templates.request_parser import parse_request
from unlogit.targets.http.transport import ConnectionOptions, Transport, build_headers
from unlogit.targets.interface import Replies, Target
from unlogit.targets.rate_limiter import MIN_RATE, RateLimiter
from unlogit.utils.disk import FilePath
from unlogit.utils.errors import InputError

# Default requests per second and concurrency. A remote server has other users, so its defaults are low.
_LOCAL_RATE, _LOCAL_CONCURRENCY = math.inf, 4
_REMOTE_RATE, _REMOTE_CONCURRENCY = 10.0, 2
_MAX_CONCURRENCY = 256
_DEFAULT_BATCH_SIZE, _DEFAULT_TIMEOUT_SECONDS, _DEFAULT_RETRIES = 256, 30.0, 6
_MAX_TIMEOUT_SECONDS = 86_400
_MAX_PREVIEW_LENGTH = 4_000


class Endpoint(Target):
    """A model server. A standard one is recognised from its URL; any other gets one flat JSON record a request.

    `template` is a body with placeholders or example values. `answer` says where the answer is in a reply.
    `headers` is a mapping or `Name: value` lines. `${NAME}` in the URL, a header, the template or the proxy
    is taken from the environment. None stands for an option's default. docs/servers.md has the details.
    """

    def __init__(
        self,
        url: str,
        *,
        protocol: str | None = None,
        template: str | None = None,
        method: str | None = None,
        answer: str | None = None,
        headers: Mapping[str, str] | Iterable[str] | None = None,
        rate: float | None = None,
        concurrency: int | None = None,
        batch_size: int | None = None,
        timeout: float | None = None,
        retries: int | None = None,
        proxy: str | None = None,
        ca_bundle: FilePath | None = None,
        client_cert: FilePath | None = None,
        client_key: FilePath | None = None,
        aws_region: str | None = None,
        mlmodel: FilePath | None = None,
    ) -> None:
        self._secrets = secrets = Secrets()
        self._base_request = base_request = _build_base_request(
            url, method or (template and "POST"), parse_headers(headers), secrets
        )
        self.name, self.answer_path = secrets.redact_url(base_request.url), answer
        is_local = is_loopback(base_request.host)
        self.rate_limiter = RateLimiter(
            _resolve_option("rate", rate, _LOCAL_RATE if is_local else _REMOTE_RATE, MIN_RATE)
        )
        default_concurrency = _LOCAL_CONCURRENCY if is_local else _REMOTE_CONCURRENCY
        self._concurrency = int(_resolve_option("concurrency", concurrency, default_concurrency, 1, _MAX_CONCURRENCY))
        self._batch_size = int(_resolve_option("batch_size", batch_size, _DEFAULT_BATCH_SIZE, 1, 1e9))
        timeout = _resolve_option("timeout", timeout, _DEFAULT_TIMEOUT_SECONDS, 1e-3, _MAX_TIMEOUT_SECONDS)
        retries = int(_resolve_option("retries", retries, _DEFAULT_RETRIES, 0, 1_000))
        connection_options = ConnectionOptions(proxy, ca_bundle, client_cert, client_key)
        self._transport = Transport(base_request.url, connection_options, self._concurrency, timeout, secrets)
        region = aws_region or parse_sagemaker_region(base_request.host)
        self._signer = Signer(region, secrets) if region else None
        self._client = Client(self.name, self._transport, self._signer, secrets, self.rate_limiter, retries)
        declared_signature = read_mlmodel(mlmodel) if mlmodel else Signature()
        self._protocol_factory = partial(
            _build_protocol, base_request, protocol, template or "", declared_signature, secrets
        )
        self._protocol = self._protocol_factory(self._client.fetch_metadata)
        self._dispatcher: Dispatcher | None = None
        self._refinement_notes: list[str] = []

    @classmethod
    def from_request(cls, text: str, **options: Any) -> Endpoint:
        """Build an endpoint from a curl command or a raw HTTP request. `options` extend or override it."""
        parsed_options = parse_request(text)
        headers = parsed_options["headers"] | parse_headers(options.get("headers"))
        overrides = {name: value for name, value in options.items() if value is not None}
        return cls(**parsed_options | overrides | {"headers": headers})

    @override
    def __repr__(self) -> str:
        return f"Endpoint({self.name!r})"

    @override
    def query_batch(self, schema: Schema, batch: Batch) -> Iterator[Replies]:
        if self._dispatcher is None or self._dispatcher.negotiator.schema != schema:
            self._exempt_schema_strings(schema)
            iterate_dialects = partial(self._protocol.iterate_dialects, schema)
            negotiator = RequestFormatNegotiator(self._client, schema, iterate_dialects, self.answer_path)
            if self._dispatcher is not None:
                self._dispatcher.thread_pool.close()
            self._dispatcher = Dispatcher(negotiator, self._concurrency, self._batch_size)
        return self._dispatcher.dispatch_batch(batch)

    @override
    def get_schema(self) -> Schema | None:
        return columns.build_published_schema(self._protocol.columns)

    def draft(self) -> columns.SchemaDraft:
        """Return the inputs that the server or the MLmodel file declares, and what a full schema still needs."""
        return columns.SchemaDraft.from_columns(self._protocol.columns)

    @override
    def restrict_schema(self, schema: Schema) -> Schema:
        """Return `schema` without values that the server would silently change, such as 40.5 in a `long` column."""
        published = self._protocol.columns
        refined = columns.restrict_to_columns(schema, published)
        self._refinement_notes = columns.describe_schema_differences(schema, refined, published)
        return refined

    def format_preview(self, schema: Schema, batch: Batch) -> str:
        """Format the request for the first row of `batch`, as far as it is known without sending anything."""
        self._exempt_schema_strings(schema)
        dialect = next(self._protocol_factory(lambda request: None).iterate_dialects(schema))
        request = dialect.build_request(batch.take_rows(np.arange(1)).to_records(schema))
        headers = [self._secrets.format_header(name.lower(), value) for name, value in build_headers(request).items()]
        body = self._secrets.redact_value(request.body.decode(errors="replace"))
        if len(body) > _MAX_PREVIEW_LENGTH:
            body = body[:_MAX_PREVIEW_LENGTH] + "…"
        rows_text = (
            f"Up to {self._batch_size:,} rows" if dialect.supports_batches and self._batch_size > 1 else "One row"
        )
        rate = self._client.rate_limiter.rate
        rate_text = "" if math.isinf(rate) else f", at most {rate:g} a second"
        signing_text = f", signed for AWS in {self._signer.region}" if self._signer else ""
        return "\n".join(
            [
                f"{request.method} {self._secrets.redact_url(request.url, schema.names)}",
                *headers,
                "",
                body,
                "",
                f"{rows_text} a request, {self._concurrency} at a time{rate_text}{signing_text}.",
            ]
        )

    @override
    def compute_identity(self, schema: Schema) -> Identity:
        self._exempt_schema_strings(schema)
        digests = compute_digests(self._base_request, *self._protocol.get_fixed_fields(schema), self._secrets)
        protocol = self._protocol
        return Identity(digests, protocol.compute_version_1_digest(schema) if isinstance(protocol, Template) else None)

    @override
    def has_name(self, stored_name: str) -> bool:
        return self._secrets.redact_value(stored_name) == self._secrets.redact_value(self.name)

    @override
    def copy_with(self, answer_path: str | None = None, rate: float | None = None) -> Self:
        endpoint = super().copy_with(answer_path, rate)
        endpoint._client, endpoint._dispatcher = copy.copy(self._client), None
        endpoint._client.rate_limiter = endpoint.rate_limiter or self._client.rate_limiter
        return endpoint

    @override
    def get_notes(self) -> list[str]:
        notes = self._refinement_notes + (self._dispatcher.negotiator.notes if self._dispatcher else [])
        if retry_counts := self._client.retry_counts:
            causes = ", ".join(f"{count} after {cause}" for cause, count in retry_counts.most_common())
            notes.append(f"Requests were sent again: {causes}. These do not count as queries.")
        return notes

    @override
    def close(self) -> None:
        self._transport.close()
        if self._dispatcher is not None:
            self._dispatcher.thread_pool.close()

    def _exempt_schema_strings(self, schema: Schema) -> None:
        self._secrets.exempt_values([*schema.names, *(level for item in schema.inputs for level in item.levels)])


def _resolve_option(name: str, value: Any, default: float, minimum: float, maximum: float = math.inf) -> float:
    is_unlimited = value == maximum == math.inf
    require_number(name, None if is_unlimited else value, minimum, maximum)
    return default if value is None else float(value)


def _build_base_request(url: str, method: str | None, headers: dict[str, str], secrets: Secrets) -> Request:
    """Return the request without a body, with `${NAME}` expanded and the URL's userinfo moved to a header."""
    url = secrets.expand_url(str(url).strip()).encode(errors="replace").decode()
    check_url(url, "target")
    parts = urlsplit(url)
    userinfo, _, address = parts.netloc.rpartition("@")
    auth_headers = make_headers(basic_auth=unquote(userinfo) or None, basic_auth_encoding="utf-8")
    secrets.scan_request(url, auth_headers)
    headers = auth_headers | parse_headers({name: secrets.expand_variables(value) for name, value in headers.items()})
    secrets.scan_request("", headers)
    if method and not HTTP_TOKEN.fullmatch(method):
        raise InputError("method is not a valid HTTP method name. Pass one such as POST or GET.")
    method = method or ("GET" if "{{" in url else "POST")
    return Request(parts._replace(netloc=address, fragment="").geturl(), method.upper(), headers)


def _build_protocol(
    base_request: Request,
    protocol_name: str | None,
    body: str,
    declared_signature: Signature,
    secrets: Secrets,
    fetch_metadata: MetadataFetcher,
) -> Protocol:
    server_protocol = choose_protocol(base_request, protocol_name)(base_request, fetch_metadata, declared_signature)
    if "{{" in body + base_request.url:
        return Template(server_protocol, body, secrets)
    # v2 ignores an example body: its tensor shapes depend on the row count, and it can also request probabilities.
    has_example = body.strip() or base_request.method == "GET" or urlsplit(base_request.url).query
    if has_example and protocol_name is None and not isinstance(server_protocol, OpenInference):
        return Template(server_protocol, body, secrets)
    return server_protocol
