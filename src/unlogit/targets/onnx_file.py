"""An ONNX file as a target. It is only run: its weights are never read."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, override

import numpy as np
import onnxruntime

from unlogit.inputs.batch import Batch
from unlogit.inputs.input import Label
from unlogit.inputs.schema import Schema
from unlogit.targets import columns
from unlogit.targets.function import FunctionTarget
from unlogit.targets.interface import Replies, Target
from unlogit.targets.tensors import Tensor, assign_inputs, list_columns
from unlogit.utils.errors import InputError, shorten_repr

_DTYPES = {"float": "float32", "double": "float64", "string": "str"}
# skl2onnx's zipmap="columns" names a class's output with "i" before a number, or "s" before a text.
_CLASS_OUTPUT = re.compile(r"i(-?\d+)|s(.+)")


class OnnxTarget(Target):
    def __init__(self, path: Path, name: str) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        self.name = name
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._tensors = [_describe_input(item) for item in self._session.get_inputs()]
        outputs = self._session.get_outputs()
        self._numeric_output_names = [output.name for output in outputs if re.search("float|double", output.type)]
        self._label_output_name = next(
            (output.name for output in outputs if output.name not in self._numeric_output_names), None
        )
        # By column index: the label returned when that column was the largest.
        self._labels_by_column: dict[int, Label] = {}
        # For a single score output with a label, as in a linear SVM: the highest score seen with each label.
        self._highest_scores: dict[Label, float] = {}

    @override
    def restrict_schema(self, schema: Schema) -> Schema:
        # The solvers detect a cast to float32 by themselves.
        published = [replace(item, dtype=item.dtype.replace("float32", "")) for item in list_columns(self._tensors)]
        return columns.restrict_to_columns(schema, published)

    @override
    def query_batch(self, schema: Schema, batch: Batch) -> Iterator[Replies]:
        if schema.container == "text":
            raise InputError(f"{self.name} does not accept texts. Wrap it in a function, and pass module:function.")
        run = partial(self._run_frame, assign_inputs(schema, self._tensors))
        return FunctionTarget(run, rate_limiter=self.rate_limiter).query_batch(
            Schema(schema.inputs, schema.constraints), batch
        )

    @override
    def get_notes(self) -> list[str]:
        if len(self._highest_scores) != 2:
            return []
        label = max(self._highest_scores, key=self._highest_scores.__getitem__)
        return [f"The score is for class {shorten_repr(label, 60)}, which the file gives where the score is high."]

    def _run_frame(self, assignment: dict[Tensor, list[int]], frame: Any) -> Any:
        arrays = {tensor: _convert_columns(frame.iloc[:, indices], tensor) for tensor, indices in assignment.items()}
        batch_sizes = (tensor.get_batch_size(array.shape[1]) for tensor, array in arrays.items())
        batch_size = next(filter(None, batch_sizes), len(frame))
        replies: list[Any] = []
        for start in range(0, len(frame), batch_size):
            # The last row is repeated to fill a batch of fixed size.
            row_indices = np.minimum(np.arange(start, start + batch_size), len(frame) - 1)
            feed = {
                tensor.name: array[row_indices].reshape(tensor.get_shape(batch_size, array.shape[1]))
                for tensor, array in arrays.items()
            }
            replies.extend(self._run_feed(feed, batch_size))
        return replies[: len(frame)]

    def _run_feed(self, feed: dict[str, Any], row_count: int) -> Any:
        names = [*self._numeric_output_names, *filter(None, [self._label_output_name])]
        outputs = dict(zip(names, self._session.run(names, feed), strict=True))
        labels = outputs.pop(self._label_output_name) if self._label_output_name else None
        outputs = {name: _split_rows(values, row_count) for name, values in outputs.items()}
        if not outputs:
            return _split_rows(labels, row_count)
        if len(outputs) == 1:
            (values,) = outputs.values()
            self._infer_classes(values, labels)
            return values
        matches = [_CLASS_OUTPUT.fullmatch(name) for name in outputs]
        classes = [int(match[1]) if match[1] else match[2] for match in matches if match]
        keys = classes if len(classes) == len(outputs) and labels is not None else list(outputs)
        rows = zip(
            *(np.squeeze(values, 1) if np.shape(values)[1:] == (1,) else values for values in outputs.values()),
            strict=True,
        )
        return [dict(zip(keys, row, strict=True)) for row in rows]

    def _infer_classes(self, values: Any, labels: Any) -> None:
        """Set `classes` for a plain output tensor, once each column has been the largest in some row."""
        if self.classes or labels is None or np.ndim(values) != 2 or np.size(labels) != len(values):
            return
        if values.shape[1] == 1:
            for label, score in zip(np.ravel(labels).tolist(), values[:, 0].tolist(), strict=True):
                self._highest_scores[label] = max(score, self._highest_scores.get(label, score))
        self._labels_by_column.update(zip(values.argmax(axis=1).tolist(), np.ravel(labels).tolist(), strict=True))
        if len(set(self._labels_by_column.values())) == values.shape[1] > 1:
            self.classes = [self._labels_by_column[index] for index in range(values.shape[1])]


def _describe_input(item: Any) -> Tensor:
    element = item.type.removeprefix("tensor(").removesuffix(")")
    # ONNX Runtime reports an undeclared shape as that of a scalar.
    shape = tuple(size if isinstance(size, int) else -1 for size in item.shape) or (-1, -1)
    return Tensor(item.name, _DTYPES.get(element, element), shape)


def _convert_columns(frame: Any, tensor: Tensor) -> Any:
    if tensor.dtype == "str":  # ONNX has no missing text; converters use the empty string
        return frame.astype(object).fillna("").to_numpy(dtype=str).astype(object)
    if not tensor.dtype.startswith("float") and frame.isna().to_numpy().any():
        raise ValueError(f"The {tensor.dtype} input {tensor.name!r} cannot hold a missing value.")
    return frame.to_numpy().astype(tensor.dtype)


def _split_rows(values: Any, row_count: int) -> Any:
    """Add the batch axis to an output, which a graph for a single vector omits."""
    is_unbatched = isinstance(values, np.ndarray) and values.shape[:1] != (row_count,)
    return values.reshape(row_count, -1) if is_unbatched else values
