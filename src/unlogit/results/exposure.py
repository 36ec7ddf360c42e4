"""The result of `rank_clients`: how much of a model each client in an access log could have extracted."""

from dataclasses import dataclass
from typing import Any, override

from unlogit.results.audit import NOT_ESTABLISHED
from unlogit.results.result import Result
from unlogit.utils.display import Table, format_name_list, format_percent, render_notebook_html

_MAX_LISTED_CLIENTS = 3


@dataclass(frozen=True)
class ClientRow:
    client: str
    requests: int
    # The agreement that this client's answers determine. None: not established.
    agreement: float | None
    # The 1-based index of the request that reached the threshold, among the client's requests and in the whole log.
    crossed_at: int | None = None
    log_row: int | None = None
    # The time of that request, if the log has times: as written, or in ISO 8601 if it is not text.
    crossed_time: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "client": self.client,
            "requests": self.requests,
            "agreement": self.agreement,
            "crossed_at": self.crossed_at,
            "log_row": self.log_row,
            "crossed_time": self.crossed_time,
        }


@dataclass(frozen=True, eq=False)
class Exposure:
    # The fit to the whole log.
    result: Result
    # Clients that reached the threshold come first, then by descending agreement.
    clients: tuple[ClientRow, ...]
    pooled: ClientRow
    # The agreement threshold.
    agreement: float
    notes: tuple[str, ...] = ()
    # The definition of agreement for this model.
    measure: str = ""

    @property
    def clients_above_threshold(self) -> tuple[ClientRow, ...]:
        return tuple(row for row in self.clients if row.crossed_at is not None)

    def sentence(self) -> str:
        """Return the summary text."""
        pooled, crossed = self.pooled, self.clients_above_threshold
        if pooled.agreement is None:
            return (
                "Not established: no reference copy could be built from the log, so no client could be measured. "
                "That does not clear any client."
            )
        threshold_clause = f"enough to copy the model to {self.agreement * 100:g}% agreement"
        if crossed:
            client_list = format_name_list(
                [f"{row.client} (at its request {_format_crossing(row)})" for row in crossed], _MAX_LISTED_CLIENTS
            )
            verb = "has" if len(crossed) == 1 else "have"
            client_summary = (
                f"{len(crossed):,} of {len(self.clients):,} clients {verb} seen {threshold_clause}: {client_list}."
            )
        else:
            client_summary = f"No client alone has seen {threshold_clause}."
        if unranked_names := [row.client for row in self.clients if row.agreement is None]:
            client_summary += f" Not established for {format_name_list(unranked_names, _MAX_LISTED_CLIENTS)}."
        if pooled.crossed_at is None:
            return (
                f"{client_summary} Pooled, all clients' answers give a copy that agrees to "
                f"{format_percent(pooled.agreement)}."
            )
        return f"{client_summary} Pooled, all clients had enough at request {_format_crossing(pooled)}."

    def build_table(self) -> Table:
        """The pooled row comes last."""
        headings = ("Client", "Requests", "Agreement", "Had enough after request", "Row of the log")
        rows = (*self.clients, self.pooled)
        if not any(row.crossed_time for row in rows):
            return Table(headings, [_format_cells(row) for row in rows])
        return Table((*headings, "Time"), [(*_format_cells(row), row.crossed_time or "–") for row in rows])

    def to_json(self) -> dict[str, Any]:
        return {
            "format": "unlogit-exposure",
            "version": 1,
            "summary": self.sentence(),
            "verdict": self.result.verdict.value,
            "agreement": self.agreement,
            "measure": self.measure,
            "clients": [row.to_json() for row in self.clients],
            "pooled": self.pooled.to_json(),
            "notes": list(self.notes),
        }

    @override
    def __repr__(self) -> str:
        return f"<Exposure {self.sentence()}>"

    def _repr_html_(self) -> str:
        return render_notebook_html(self.sentence(), self.build_table(), *self.notes)


def _format_crossing(row: ClientRow) -> str:
    return f"{row.crossed_at:,}, {row.crossed_time}" if row.crossed_time else f"{row.crossed_at:,}"


def _format_cells(row: ClientRow) -> tuple[str, ...]:
    return (
        row.client,
        f"{row.requests:,}",
        NOT_ESTABLISHED if row.agreement is None else format_percent(row.agreement),
        *("–" if count is None else f"{count:,}" for count in (row.crossed_at, row.log_row)),
    )
