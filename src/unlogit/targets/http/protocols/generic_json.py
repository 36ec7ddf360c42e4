"""Any other JSON API: the format in its OpenAPI document, or else one flat record per request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, override
from urllib.parse import urlencode, urlsplit

from urllib3 import encode_multipart_formdata

from unlogit.inputs.schema import Schema
from unlogit.targets.columns import Column, WireTable
from unlogit.targets.http.messages import FORM, Request, format_value
from unlogit.targets.http.openapi import Operation, find_operation
from unlogit.targets.http.protocols.interface import Dialect, Protocol, sort_dialects

# The first path is FastAPI's and plumber's, and the second is BentoML's.
_DOCUMENT_PATHS = ("/openapi.json", "/docs.json")
_MAX_PREFIX_SEGMENTS = 3


class GenericJson(Protocol):
    @staticmethod
    @override
    def matches_url(base_request: Request) -> bool:
        return True

    @cached_property
    def operation(self) -> Operation | None:
        """The operation from the root OpenAPI document, or else from an application mounted at a path prefix."""
        path, root_documents = self.base_request.path, []
        for document_path in _DOCUMENT_PATHS:
            root_documents.append(self.fetch_metadata(self.base_request.build_get_request(document_path)))
            if operation := find_operation(root_documents[-1], path, allow_prefix=False):
                return operation
        segments = path.rstrip("/").split("/")[:-1][: _MAX_PREFIX_SEGMENTS + 1]
        prefixes = ("/".join(segments[:segment_count]) for segment_count in range(2, len(segments) + 1))
        documents = chain(
            (
                self.fetch_metadata(self.base_request.build_get_request(prefix + _DOCUMENT_PATHS[0]))
                for prefix in prefixes
            ),
            root_documents,
        )
        return next(filter(None, (find_operation(document, path) for document in documents)), None)

    @override
    def discover_columns(self) -> Sequence[Column]:
        return self.operation.columns if self.operation else ()

    @override
    def iterate_dialects(self, schema: Schema) -> Iterator[Dialect]:
        table, operation = WireTable(schema, self.columns), self.operation
        # Parameters that match no input are options, and the inputs go in a body that the document omits.
        if operation and (
            operation.location == "json" or set(table.names) & {column.name for column in operation.columns}
        ):
            yield from sort_dialects(
                table, [self._build_dialect(table, variant) for variant in _list_variants(operation, table)]
            )
            if operation.location != "query":
                return
        # plumber documents a handler's arguments as query strings, but also accepts them in a JSON record.
        yield self._build_dialect(WireTable(schema, self.declared_signature.columns), Operation([]))

    def _build_dialect(self, table: WireTable, operation: Operation) -> Dialect:
        is_positional = bool(operation.is_positional)
        name = ("rows" if operation.supports_batches else "a row") + (
            " of bare values" if is_positional else " with names"
        )
        build_request = partial(self._build_request, table, operation)
        return Dialect(
            f"{name} ({operation.location})",
            build_request,
            supports_batches=operation.supports_batches,
            is_positional=is_positional,
        )

    def _build_request(self, table: WireTable, operation: Operation, records: list[Any]) -> Request:
        rows = (
            table.build_instances(records)
            if operation.is_positional
            else table.build_nested_records(records, operation.constants)
        )
        if operation.location == "json":
            body = rows if operation.supports_batches else rows[0]
            for envelope in reversed(operation.envelopes):
                body = {**envelope.constants, envelope.key: body}
            return self.base_request.with_json(body)
        values = {name: format_value(value) for name, value in rows[0].items() if value is not None}
        if operation.location == "multipart":
            return self.base_request.with_body(*encode_multipart_formdata(values))
        fields = urlencode(values)
        if operation.location == "form":
            return self.base_request.with_body(fields.encode(), FORM)
        parts = urlsplit(self.base_request.url)
        url = parts._replace(query="&".join(filter(None, (parts.query, fields)))).geturl()
        return replace(self.base_request, url=url, method=operation.method)


def _list_variants(operation: Operation, table: WireTable) -> list[Operation]:
    """Return the formats that `operation` may stand for. BentoML describes a matrix as a list of numbers."""
    if operation.is_positional is None:
        return [replace(operation, is_positional=is_positional) for is_positional in (False, True)]
    if operation.is_positional and not operation.supports_batches:
        batched = replace(operation, supports_batches=True)
        return [batched] if table.is_text else [operation, batched]
    return [operation]
