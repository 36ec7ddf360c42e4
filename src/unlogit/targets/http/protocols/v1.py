"""`:predict`, as in KServe's first protocol, TensorFlow Serving and Vertex AI."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, override
from urllib.parse import unquote

from unlogit.inputs.schema import Schema
from unlogit.targets.columns import WireTable
from unlogit.targets.http.messages import Request
from unlogit.targets.http.protocols.interface import Dialect, Protocol, sort_dialects, unwrap_predictions


class PredictV1(Protocol):
    @staticmethod
    @override
    def matches_url(base_request: Request) -> bool:
        return unquote(base_request.path).lower().endswith((":predict", ":rawpredict"))

    @override
    def iterate_dialects(self, schema: Schema) -> Iterator[Dialect]:
        tables = [WireTable(schema, self.columns)]
        if any(column.kind == "boolean" for column in tables[0].columns):
            # TensorFlow Serving takes true and false only for a DT_BOOL tensor.
            tables.append(WireTable(schema, self.columns, numeric_booleans=True))
        dialects = [dialect for table in tables for dialect in self._list_dialects(table)]
        if (
            unquote(self.base_request.path).lower().endswith(":rawpredict")
        ):  # Vertex AI passes any body to the container
            record_dialect = self.build_json_dialect("a record", lambda rows: tables[0].build_records(rows)[0])
            dialects.append(replace(record_dialect, supports_batches=False))
        return sort_dialects(tables[0], dialects)

    def _list_dialects(self, table: WireTable) -> list[Dialect]:
        def build_list_instances(rows: list[Any]) -> Any:  # KServe makes a data frame of each instance
            records = table.build_records(rows)
            return {"instances": [{name: [value] for name, value in record.items()} for record in records]}

        return [
            self.build_json_dialect(
                "named instances", lambda rows: {"instances": table.build_records(rows)}, unwrap_predictions
            ),
            self.build_json_dialect("named lists", build_list_instances, unwrap_predictions),
            self.build_json_dialect(
                "instances",
                lambda rows: {"instances": table.build_instances(rows)},
                unwrap_predictions,
                is_positional=True,
            ),
        ]
