"""MLflow's scoring server, and Databricks."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, override

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.targets.columns import Column, WireTable
from unlogit.targets.http.messages import Request
from unlogit.targets.http.mlmodel import Signature, parse_signature
from unlogit.targets.http.protocols.generic_json import GenericJson
from unlogit.targets.http.protocols.interface import Dialect, Protocol, unwrap_predictions
from unlogit.targets.tensors import Tensor, assign_inputs


class MLflow(Protocol):
    @staticmethod
    @override
    def matches_url(base_request: Request) -> bool:
        return base_request.path.rstrip("/").endswith("/invocations")

    @cached_property
    def _probe_reply(self) -> Any:
        """MLflow has no signature route, but its error for a table with no rows or columns includes the signature."""
        return self.fetch_metadata(self.base_request.with_json({"dataframe_split": {"columns": [], "data": []}}))

    @cached_property
    def _signature(self) -> Signature:
        if self.declared_signature.columns or not isinstance(self._probe_reply, dict):
            return self.declared_signature
        return parse_signature(str(self._probe_reply.get("message")))

    @cached_property
    def _fallback_protocol(self) -> GenericJson | None:
        """The protocol of a non-MLflow server, if this is one: every SageMaker container also serves /invocations."""
        if self._signature.columns or (isinstance(self._probe_reply, dict) and "error_code" in self._probe_reply):
            return None
        protocol = GenericJson(self.base_request, self.fetch_metadata)
        return protocol if protocol.operation else None

    @override
    def discover_columns(self) -> Sequence[Column]:
        return self._fallback_protocol.columns if self._fallback_protocol else self._signature.columns

    @override
    def iterate_dialects(self, schema: Schema) -> Iterator[Dialect]:
        if self._fallback_protocol:
            yield from self._fallback_protocol.iterate_dialects(schema)
            return
        table, signature = WireTable(schema, self.columns), self._signature
        if signature.tensors:
            assignment = assign_inputs(schema, signature.tensors)
            is_positional = any(len(indices) > 1 for indices in assignment.values())
            yield self.build_json_dialect(
                "inputs", partial(_build_tensors, table, assignment), unwrap_predictions, is_positional=is_positional
            )
            return
        is_unnamed = bool(self.columns) and self.columns[0].anonymous
        labels = signature.labels if is_unnamed and len(signature.labels) == len(table.names) else table.names
        frame_dialect = self.build_json_dialect(
            "dataframe_split",
            lambda rows: {"dataframe_split": {"columns": labels, "data": table.build_rows(rows)}},
            unwrap_predictions,
            is_positional=is_unnamed,
        )
        if not (self.columns or table.is_named):
            yield self.build_json_dialect(
                "inputs", lambda rows: {"inputs": table.build_instances(rows)}, unwrap_predictions, is_positional=True
            )
        # Without a signature, a model that accepts arrays also accepts frames. One that rejects the frame expects other
        # names, and MLflow hides that error, so positional values would silently map to the wrong columns.
        yield frame_dialect


def _build_tensors(table: WireTable, assignment: dict[Tensor, list[int]], records: list[Any]) -> Any:
    rows = np.array(table.build_rows(records), dtype=object)
    tensors = {
        tensor.name: rows[:, indices].reshape(tensor.get_shape(len(rows), len(indices))).tolist()
        for tensor, indices in assignment.items()
    }
    return {"inputs": tensors.get("", tensors)}
