"""A protocol defined by a user-supplied request template."""

import html
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, override
from urllib.parse import quote, urlsplit

from unlogit.answers.identity import compute_digest
from unlogit.inputs.schema import Schema
from unlogit.targets.columns import Column, WireTable
from unlogit.targets.http.messages import Request
from unlogit.targets.http.protocols.interface import Dialect, Protocol
from unlogit.targets.http.secrets import Secrets, iterate_leaves
from unlogit.targets.http.templates import slot_inference
from unlogit.targets.http.templates.formats import UNQUOTED_PREFIX, encode_fields, parse_body, parse_fields
from unlogit.targets.http.templates.slots import (
    PLACEHOLDER,
    InputLookup,
    RepeatedSlot,
    fill_slots,
    iterate_value_slots,
    parse_string_template,
)
from unlogit.utils.errors import InputError, shorten_repr


class Template(Protocol):
    """`server_protocol` is the protocol selected for the URL. It still discovers the published inputs."""

    def __init__(self, server_protocol: Protocol, body: str, secrets: Secrets) -> None:
        super().__init__(
            server_protocol.base_request, server_protocol.fetch_metadata, server_protocol.declared_signature
        )
        self._server_protocol, self._secrets, self._body_text = server_protocol, secrets, body
        self._url = urlsplit(self.base_request.url)
        self._body = parse_body(body, self.base_request.headers.get("content-type", ""))
        self._query = parse_fields(self._url.query)

    @property
    def _is_bodyless_post(self) -> bool:
        """Whether this is a POST without a body, whose query holds either inputs by name or only options."""
        return self._body.tree is None and self.base_request.method != "GET" and "{{" not in self.base_request.url

    @override
    def discover_columns(self) -> Sequence[Column]:
        return self._server_protocol.discover_columns()

    @override
    def iterate_dialects(self, schema: Schema) -> Iterator[Dialect]:
        table = WireTable(schema, self.declared_signature.columns)
        inputs = InputLookup(table.names)
        path = parse_string_template(self._url.path, inputs, str)
        tree, is_positional = self._insert_slots((self._query, self._body.tree), inputs, table)
        used_indices = {value_slot.input_index for value_slot in iterate_value_slots((path, tree))}
        if not used_indices and self._is_bodyless_post:
            yield from self._server_protocol.iterate_dialects(schema)
            return
        if missing_names := [name for input_index, name in enumerate(inputs.names) if input_index not in used_indices]:
            raise InputError(
                f"The request has no field for the inputs {shorten_repr(missing_names)}. Name its fields after the "
                f"inputs, add placeholders such as {{name}}, {{row}} or {{rows}}, or remove those inputs."
            )
        self._secrets.scan_body(self.get_fixed_fields(schema))
        yield Dialect(
            "the given request",
            partial(self._build_request, table, path, tree),
            supports_batches=not any(iterate_value_slots((path, tree), include_repeated=False)),
            is_positional=is_positional,
        )

    @override
    def get_fixed_fields(self, schema: Schema) -> tuple[Any, Any]:
        table = WireTable(schema, self.declared_signature.columns)
        tree, _ = self._insert_slots((self._query, self._body.tree), InputLookup(table.names), table)
        query, body = fill_slots(tree, [[None] * len(table.names)])
        return query, body

    def compute_version_1_digest(self, schema: Schema) -> str:
        """Return the body digest as version 1 of run.json computed it, with that version's redaction rules."""
        secrets, (_, body) = Secrets(), self.get_fixed_fields(schema)
        secrets.expand_variables(self._body_text)
        for keys, value in iterate_leaves(body):
            if isinstance(value, str) or type(value) is int:
                secrets.scan_value(keys[-1] if keys else "", str(value))
        return compute_digest(json.dumps(secrets.redact_value(body), sort_keys=True))

    def _insert_slots(self, tree: Any, inputs: InputLookup, table: WireTable) -> tuple[Any, bool]:
        """Return the query and body with slots inserted, and whether the slots were inferred by position."""
        query, body = tree = self._parse_placeholders(tree, inputs)
        if self._body.is_csv and any(iterate_value_slots(body)):
            return (query, body | {"data": RepeatedSlot(body["data"][0])}), False
        if any(iterate_value_slots(tree)) or PLACEHOLDER.search(self._url.path):
            return tree, False
        if any(iterate_value_slots(named_tree := slot_inference.insert_named_slots(tree, inputs))):
            return named_tree, False
        if self._is_bodyless_post:
            return tree, False
        if table.is_text:
            return slot_inference.insert_text_slot(tree), False
        if self._body.is_csv and body["columns"]:
            return tree, False  # the CSV header does not match the inputs
        return slot_inference.insert_positional_slots(tree, len(inputs.names)), True

    def _parse_placeholders(self, node: Any, inputs: InputLookup) -> Any:
        if isinstance(node, str):
            if node.startswith(UNQUOTED_PREFIX):
                return inputs.build_slot(node.removeprefix(UNQUOTED_PREFIX))
            return parse_string_template(node, inputs, self._secrets.expand_variables)
        if isinstance(node, dict):
            return {key: self._parse_placeholders(item, inputs) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return type(node)(self._parse_placeholders(item, inputs) for item in node)
        return node

    def _build_request(self, table: WireTable, path: Any, tree: Any, records: list[Any]) -> Request:
        rows, (query, body) = table.build_rows(records), tree
        url = self._url._replace(path=fill_slots(path, rows, _escape_segment))
        if query != self._query:  # an unchanged query is not re-encoded, which would break a signed URL
            url = url._replace(query=encode_fields(fill_slots(query, rows)))
        request = replace(self.base_request, url=url.geturl())
        is_xml = "xml" in self.base_request.headers.get("content-type", "")
        content, content_type = self._body.serialise_tree(fill_slots(body, rows, html.escape if is_xml else str))
        return request.with_body(content, content_type) if content_type else request


def _escape_segment(value: str) -> str:
    if value in (".", ".."):
        raise InputError(f"The value {value!r} is not a valid URL path segment. Send that input in the query or body.")
    return quote(value, safe=",", errors="replace")
