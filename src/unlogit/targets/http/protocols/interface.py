"""The protocol interface: the inputs that a server publishes, and the request formats that it may accept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from unlogit.inputs.schema import Schema
from unlogit.targets.columns import Column, WireTable
from unlogit.targets.http.messages import Request
from unlogit.targets.http.mlmodel import Signature

type MetadataFetcher = Callable[[Request], Any]
type ReplyUnwrapper = Callable[[Any, int], list[Any]]


@dataclass(frozen=True)
class Dialect:
    """One request format. Without `unwrap_reply`, each row gets the full reply that it would get if sent alone."""

    name: str
    build_request: Callable[[list[Any]], Request]
    unwrap_reply: ReplyUnwrapper | None = None
    supports_batches: bool = True
    # Values are sent without their names.
    is_positional: bool = False


class Protocol(ABC):
    def __init__(
        self, base_request: Request, fetch_metadata: MetadataFetcher, declared_signature: Signature | None = None
    ) -> None:
        """If the user's `declared_signature` has columns, they replace those from `discover_columns`."""
        self.base_request, self.fetch_metadata = base_request, fetch_metadata
        self.declared_signature = declared_signature or Signature()

    @staticmethod
    def matches_url(base_request: Request) -> bool:
        return False

    @abstractmethod
    def iterate_dialects(self, schema: Schema) -> Iterator[Dialect]:
        """Yield the dialects to try, most likely first."""

    def discover_columns(self) -> Sequence[Column]:
        """Return the inputs that the server publishes."""
        return ()

    def get_fixed_fields(self, schema: Schema) -> tuple[Any, Any]:
        """Return the parsed query and body that every request shares, with None for the inputs' values."""
        return [{name: value} for name, value in parse_qsl(urlsplit(self.base_request.url).query, True)], None

    @cached_property
    def columns(self) -> Sequence[Column]:
        return self.declared_signature.columns or self.discover_columns()

    def build_json_dialect(
        self,
        name: str,
        build_body: Callable[[list[Any]], Any],
        unwrap_reply: ReplyUnwrapper | None = None,
        *,
        is_positional: bool = False,
    ) -> Dialect:
        return Dialect(
            name,
            lambda records: self.base_request.with_json(build_body(records)),
            unwrap_reply,
            is_positional=is_positional,
        )


def sort_dialects(table: WireTable, dialects: list[Dialect]) -> Iterator[Dialect]:
    """Put named dialects first if `table` has column names, and positional dialects first otherwise."""
    return iter(sorted(dialects, key=lambda dialect: dialect.is_positional == table.is_named))


def unwrap_predictions(reply: Any, row_count: int) -> list[Any]:
    """Return the items of `{"predictions": [...]}`, of a bare list, or of an object with one list per output."""
    if isinstance(reply, dict):
        reply = reply.get("predictions", reply.get("outputs", reply))
    if isinstance(reply, dict):
        per_row_outputs = {
            key: value for key, value in reply.items() if isinstance(value, list) and len(value) == row_count
        }
        if row_count > 1 and not per_row_outputs:
            raise ValueError
        return [
            reply | {key: value[row_index] for key, value in per_row_outputs.items()} for row_index in range(row_count)
        ]
    if isinstance(reply, str):
        raise TypeError
    return [reply] if not isinstance(reply, list) or (row_count == 1 and len(reply) > 1) else reply
