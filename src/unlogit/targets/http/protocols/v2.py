"""The Open Inference Protocol, as in MLServer, KServe and Triton."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any, override

import numpy as np

from unlogit.inputs.input import Kind
from unlogit.inputs.schema import Schema
from unlogit.targets.columns import Column, WireTable
from unlogit.targets.http.bodies import JSON_LENGTH_HEADER, TENSOR_DTYPES
from unlogit.targets.http.messages import Request
from unlogit.targets.http.protocols.interface import Dialect, Protocol, sort_dialects
from unlogit.targets.tensors import Tensor, assign_inputs, list_columns

_DEFAULT_DTYPES: dict[Kind, str] = {
    "continuous": "float64",
    "integer": "int64",
    "boolean": "bool",
    "categorical": "str",
}
_DTYPES = {**TENSOR_DTYPES, "BYTES": "str"}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
# MLServer returns labels unless this output is requested. Other servers reject a request for it.
_PROBABILITY_OUTPUT_FIELDS = {"outputs": [{"name": "predict_proba"}]}


class OpenInference(Protocol):
    @staticmethod
    @override
    def matches_url(base_request: Request) -> bool:
        return bool(re.search(r"/v2/models/.+/infer/?$", base_request.path))

    @property
    def _model_path(self) -> str:
        return self.base_request.path.rstrip("/").removesuffix("/infer")

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        metadata = self.fetch_metadata(self.base_request.build_get_request(self._model_path))
        return metadata if isinstance(metadata, dict) else {}

    @cached_property
    def _tensors(self) -> list[Tensor]:
        """The input tensors in the model's metadata. Most deployments declare none."""
        try:
            inputs = self._metadata["inputs"]
            # Triton marks optional inputs only in the model's configuration.
            has_config = len(inputs) > 1 and self._metadata.get("platform")
            config = (
                self.fetch_metadata(self.base_request.build_get_request(f"{self._model_path}/config"))
                if has_config
                else None
            )
            entries = [*inputs, *(config.get("input", ()) if isinstance(config, dict) else ())]
            optional_names = {entry["name"] for entry in entries if entry.get("optional")}
            return [
                Tensor(
                    str(item["name"]),
                    _DTYPES[item["datatype"]],
                    tuple(map(int, item["shape"])),
                    item["name"] in optional_names,
                )
                for item in inputs
            ]
        except LookupError, TypeError, ValueError, OverflowError, AttributeError:
            return []

    @override
    def discover_columns(self) -> Sequence[Column]:
        return list_columns(self._tensors)

    @override
    def iterate_dialects(self, schema: Schema) -> Iterator[Dialect]:
        table = WireTable(schema, self.columns)
        extra_field_sets = [_PROBABILITY_OUTPUT_FIELDS, {}]
        if self._metadata.get("platform") and self._metadata.get("outputs"):
            extra_field_sets.reverse()  # a runtime that lists its outputs, such as Triton, returns all by default
        if any(
            isinstance(item, dict) and item.get("datatype") == "FP16" for item in self._metadata.get("outputs") or ()
        ):
            extra_field_sets = [{"parameters": {"binary_data_output": True}}]
        named_assignment = {
            Tensor(column.name, _DEFAULT_DTYPES[column.kind], (-1,)): [index]
            for index, column in enumerate(table.columns)
        }
        dtype, shape = ("str", (-1,)) if table.is_text else ("float64", (-1, -1))
        assignments = [named_assignment, {Tensor("input-0", dtype, shape): list(range(len(table.columns)))}]
        if self._tensors:
            assignments = [assign_inputs(schema, self._tensors)]
        elif not table.is_text and any(column.kind == "categorical" for column in table.columns):
            assignments = [named_assignment]
        dialects = []
        for assignment, extra_fields in product(assignments, extra_field_sets):
            is_table = assignment is named_assignment or (len(assignment) == len(table.columns) > 1)
            build_request = partial(self._build_request, table, assignment, extra_fields, is_table)
            supports_batches = all(
                tensor.get_batch_size(len(indices)) is None for tensor, indices in assignment.items()
            )
            dialects.append(
                Dialect(
                    "named columns" if is_table else "tensors",
                    build_request,
                    _split_outputs,
                    supports_batches,
                    not is_table,
                )
            )
        return sort_dialects(table, dialects)

    def _build_request(
        self,
        table: WireTable,
        assignment: dict[Tensor, list[int]],
        extra_fields: dict[str, Any],
        is_table: bool,
        records: list[Any],
    ) -> Request:
        rows, inputs, binary_data = table.build_rows(records), [], b""
        for tensor, indices in assignment.items():
            values = [row[index] for row in rows for index in indices]
            # An integer tensor cannot hold a missing value.
            dtype = "float64" if None in values and tensor.dtype != "str" and not self._tensors else tensor.dtype
            entry: dict[str, Any] = {"name": tensor.name, "shape": tensor.get_shape(len(rows), len(indices))}
            entry["datatype"] = _DATATYPES[dtype]
            if dtype == "float16":  # JSON cannot represent FP16, so use the binary data extension
                data = np.array(values, dtype=float).astype("<f2").tobytes()
                entry["parameters"], binary_data = {"binary_data_size": len(data)}, binary_data + data
            else:
                entry["data"] = [int(value) if type(value) is bool and dtype != "bool" else value for value in values]
                entry |= {"parameters": {"content_type": "str"}} if dtype == "str" else {}
            inputs.append(entry)
        content_type = {"content_type": "pd" if is_table else "str"} if is_table or table.is_text else {}
        parameters = content_type | extra_fields.get("parameters", {})
        request = self.base_request.with_json(
            {"inputs": inputs, **extra_fields, **({"parameters": parameters} if parameters else {})}
        )
        if not binary_data:
            return request
        request = replace(request, headers={**request.headers, JSON_LENGTH_HEADER: str(len(request.body))})
        return request.with_body(request.body + binary_data, "application/octet-stream")


def _split_outputs(reply: Any, row_count: int) -> list[Any]:
    """Split every output tensor by row. If there is only one output, its name is dropped."""
    outputs = {}
    for tensor in reply["outputs"]:
        data = list(tensor["data"])
        while data and isinstance(data[0], list):
            data = [value for row in data for value in row]
        column_count, remainder = divmod(len(data), row_count)
        if column_count and not remainder and (row_count == 1 or tensor.get("shape", [row_count])[0] == row_count):
            outputs[tensor["name"]] = (
                data
                if column_count == 1
                else [data[start : start + column_count] for start in range(0, len(data), column_count)]
            )
    if len(outputs) == 1:
        return outputs.popitem()[1]
    return [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]
