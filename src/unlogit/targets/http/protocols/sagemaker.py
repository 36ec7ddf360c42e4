"""Amazon SageMaker endpoints. The container, not the service, defines the request format."""

from collections.abc import Iterator
from typing import override

from unlogit.inputs.schema import Schema
from unlogit.targets.columns import WireTable
from unlogit.targets.http.messages import CSV, Request, encode_csv_rows
from unlogit.targets.http.protocols.interface import Dialect, Protocol
from unlogit.targets.http.signing import parse_sagemaker_region


class SageMaker(Protocol):
    @staticmethod
    @override
    def matches_url(base_request: Request) -> bool:
        return parse_sagemaker_region(base_request.host) is not None

    @override
    def iterate_dialects(self, schema: Schema) -> Iterator[Dialect]:
        table = WireTable(schema, self.columns)
        if table.is_text:
            yield self.build_json_dialect("instances", lambda rows: {"instances": rows})
            yield self.build_json_dialect("inputs", lambda rows: {"inputs": rows})
            return
        # The built-in algorithms and the scikit-learn container take CSV without a header.
        yield Dialect(
            "CSV",
            lambda rows: self.base_request.with_body(encode_csv_rows(table.build_rows(rows)), CSV),
            is_positional=True,
        )
        # The scikit-learn container squeezes a CSV of one row to one dimension, and then rejects it.
        yield self.build_json_dialect("rows", table.build_rows, is_positional=True)
        yield self.build_json_dialect(
            "features",
            lambda rows: {"instances": [{"features": row} for row in table.build_rows(rows)]},
            is_positional=True,
        )
        yield self.build_json_dialect(
            "dataframe_records", lambda rows: {"dataframe_records": table.build_records(rows)}
        )
