"""A model's declared input tensors, and the assignment of the user's inputs to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unlogit.inputs.input import Kind
from unlogit.inputs.schema import Schema
from unlogit.targets.columns import Column, build_anonymous_columns, normalise_column_name
from unlogit.utils.errors import InputError, shorten_repr

_KINDS: dict[str, Kind] = {"int": "integer", "uint": "integer", "bool": "boolean", "str": "categorical"}


@dataclass(frozen=True)
class Tensor:
    """`dtype` is NumPy's name, or "str". In `shape`, -1 is a dimension of any size."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    optional: bool = False

    @property
    def has_batch_axis(self) -> bool:
        return len(self.shape) > 1 or self.shape == (-1,)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape[1:] if self.has_batch_axis else self.shape

    @property
    def column_count(self) -> int | None:
        """The number of values in a row, if it is fixed."""
        return None if -1 in self.row_shape else math.prod(self.row_shape)

    def get_batch_size(self, column_count: int) -> int | None:
        """Return the number of rows that the tensor must hold, or None for any."""
        if not self.has_batch_axis or (self.shape == (-1,) and column_count > 1):
            return 1
        return None if self.shape[0] == -1 else self.shape[0]

    def get_shape(self, row_count: int, column_count: int) -> list[int]:
        if self.shape == (-1,):
            return [row_count * column_count]
        row_shape = self.row_shape if self.column_count else (*[1] * (len(self.row_shape) - 1), column_count)
        return [row_count, *row_shape] if self.has_batch_axis else list(row_shape)


def build_column(name: str, dtype: str) -> Column:
    kind: Kind = next((kind for prefix, kind in _KINDS.items() if dtype.startswith(prefix)), "continuous")
    return Column(name, kind, dtype=dtype if dtype in ("float16", "float32") else "")


def list_columns(tensors: Sequence[Tensor]) -> list[Column]:
    """Return a named column for each tensor of one value per row, and anonymous ones for the wider tensors."""
    columns, anonymous_count = [], 0
    for tensor in tensors:
        column = build_column(tensor.name, tensor.dtype)
        if tensor.column_count == 1:
            columns.append(column)
        elif not tensor.optional:
            anonymous_columns = build_anonymous_columns(tensor.column_count, column)
            columns += [
                replace(item, name=f"x{anonymous_count + index}") for index, item in enumerate(anonymous_columns)
            ]
            anonymous_count += len(anonymous_columns)
    return columns


def assign_inputs(schema: Schema, tensors: Sequence[Tensor]) -> dict[Tensor, list[int]]:
    """Return the input indices of each tensor that is sent: by name if it holds one value, else in their order."""
    required = [tensor for tensor in tensors if not tensor.optional]
    if schema.container == "text":
        return {(required or tensors)[0]: [0]}
    indices = {normalise_column_name(name): index for index, name in enumerate(schema.names)} | schema.input_indices
    matches = {tensor: indices.get(tensor.name, indices.get(normalise_column_name(tensor.name))) for tensor in tensors}
    assignment = {
        tensor: [index] for tensor, index in matches.items() if index is not None and tensor.column_count == 1
    }
    remaining = sorted(set(range(len(schema))).difference(*assignment.values()))
    unmatched = [tensor for tensor in required if tensor not in assignment]
    if (
        len(unmatched) == 1
        and len(required) == 1
        and (unmatched[0].column_count is None or unmatched[0].shape == (-1,))
    ):
        return assignment | {unmatched[0]: remaining}
    missing_names = [tensor.name for tensor in unmatched if tensor.column_count == 1]
    if missing_names and len(required) > 1 and schema.container in ("frame", "records"):
        raise InputError(f"The model takes the inputs {shorten_repr(missing_names)}, which the rows lack. Add them.")
    fixed_column_count = sum(tensor.column_count or 0 for tensor in unmatched)
    dynamic_tensor_count = sum(tensor.column_count is None for tensor in unmatched)
    if unmatched and not (
        fixed_column_count == len(remaining) or (dynamic_tensor_count == 1 and fixed_column_count < len(remaining))
    ):
        raise InputError(
            f"The model takes {fixed_column_count + len(assignment)} inputs, and the rows have {len(schema)}. "
            "Pass exactly the model's input columns."
        )
    dynamic_column_count = len(remaining) - fixed_column_count
    for tensor in unmatched:
        column_count = tensor.column_count or dynamic_column_count
        assignment[tensor], remaining = remaining[:column_count], remaining[column_count:]
    return assignment
