"""Negotiating the request format (a `Dialect`) with a server, and sending queries in it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from unlogit.inputs.schema import Schema
from unlogit.targets.http.bodies import UnsplittableError, split_batch_reply
from unlogit.targets.http.client import Client, RejectedError
from unlogit.targets.http.protocols.interface import Dialect
from unlogit.utils.errors import TargetError, shorten_repr

# A server that validates feature names must not get positional values instead: they could map to the wrong columns, and
# the coefficients would be reported under the wrong names.
_FEATURE_NAME_ERROR = re.compile(r"feature.names|columns are missing|missing inputs|not in index", re.IGNORECASE)


class RequestFormatNegotiator:
    """Until a dialect is selected, `query_records` must be called with one record and from one thread."""

    def __init__(
        self, client: Client, schema: Schema, iterate_dialects: Callable[[], Iterator[Dialect]], answer_path: str | None
    ) -> None:
        self._answer_path = answer_path
        self.client, self.schema = client, schema
        self.notes: list[str] = []
        self._iterate_dialects = iterate_dialects
        self._dialect: Dialect | None = None
        self._single_reply: Any = None

    @property
    def supports_batches(self) -> bool:
        return self._dialect is not None and self._dialect.supports_batches

    def query_records(self, records: list[Any]) -> list[Any]:
        """Return one reply per record, with credentials redacted."""
        if self._dialect is None:
            replies = self._negotiate_dialect(records)
        else:
            replies = self._query_in_dialect(self._dialect, records)
        return [self.client.secrets.redact_reply(reply, self._answer_path) for reply in replies]

    def _query_in_dialect(self, dialect: Dialect, records: list[Any]) -> list[Any]:
        row_count = len(records)
        reply = self.client.send_query(
            dialect.build_request(records), is_single_row=row_count == 1, accepts_any_text=self._answer_path is not None
        )
        if dialect.unwrap_reply is None:
            if self._dialect is None:
                self._single_reply = reply
            return [reply] if row_count == 1 else split_batch_reply(reply, self._single_reply, row_count)
        try:
            replies = dialect.unwrap_reply(reply, row_count)
        except LookupError, TypeError, ValueError:
            replies = []
        if len(replies) == row_count:
            return replies
        if row_count > 1:
            raise UnsplittableError
        raise TargetError(
            f"The server answered {shorten_repr(self.client.secrets.redact_value(reply))}, which does not match the "
            "protocol's reply format. Choose another with --protocol, or give a working request with --request."
        )

    def _negotiate_dialect(self, records: list[Any]) -> list[Any]:
        """Try each dialect until one is answered, and return that reply so that no row is queried twice."""
        dialect_by_reason: dict[str, str] = {}
        has_names = self.schema.container in ("frame", "records")
        has_sent_names = requires_names = False
        for dialect in self._iterate_dialects():
            if dialect.is_positional and requires_names:
                continue
            try:
                replies = self._query_in_dialect(dialect, records)
            except RejectedError as error:
                dialect_by_reason.setdefault(str(error), dialect.name)
                has_sent_names |= has_names and not dialect.is_positional
                requires_names |= has_sent_names and bool(_FEATURE_NAME_ERROR.search(error.detail))
                continue
            if dialect.is_positional and has_names:
                self.notes.append(
                    "The server takes values without names. They were sent in the order of the inputs, and "
                    "the coefficients have the right names only if that is the model's order."
                )
            self._dialect = dialect
            return replies
        raise RejectedError("; ".join(f"as {name}, {reason}" for reason, name in dialect_by_reason.items()))
