"""Azure Machine Learning's online endpoints."""

from collections.abc import Iterator
from typing import Any, override

from unlogit.inputs.schema import Schema
from unlogit.targets.columns import WireTable
from unlogit.targets.http.messages import Request
from unlogit.targets.http.protocols.interface import Dialect, Protocol, sort_dialects


class Azure(Protocol):
    @staticmethod
    @override
    def matches_url(base_request: Request) -> bool:
        return base_request.host.endswith(".inference.ml.azure.com")

    @override
    def iterate_dialects(self, schema: Schema) -> Iterator[Dialect]:
        table = WireTable(schema, self.columns)

        def build_frame_body(rows: list[Any]) -> Any:
            return {
                "input_data": {"columns": table.names, "index": list(range(len(rows))), "data": table.build_rows(rows)}
            }

        # MLflow models take `input_data`. A scoring script defines its own format: automated ML takes `Inputs`, and
        # Azure's sample scripts take `data`.
        dialects = [
            self.build_json_dialect("input_data with columns", build_frame_body),
            self.build_json_dialect("Inputs", lambda rows: {"Inputs": {"data": table.build_records(rows)}}),
            self.build_json_dialect("data with names", lambda rows: {"data": table.build_records(rows)}),
            self.build_json_dialect(
                "input_data", lambda rows: {"input_data": table.build_instances(rows)}, is_positional=True
            ),
            self.build_json_dialect("data", lambda rows: {"data": table.build_instances(rows)}, is_positional=True),
        ]
        return sort_dialects(table, dialects)
