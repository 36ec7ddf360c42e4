"""Conversion between the user's containers (frames, arrays, records, sparse matrices, texts) and codes."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from unlogit.inputs.frames import (
    DECIMAL_NAMES,
    TABLE_TYPE,
    convert_arrow_table,
    encode_column,
    encode_frame,
    get_missing_value,
    is_arrow_table,
    is_frame,
    is_sparse,
)
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.inputs.text import require_texts
from unlogit.utils.arrays import Codes, Floats, Sparse
from unlogit.utils.errors import InputError, shorten_repr

_DEFAULT_DTYPES = {"continuous": "float64", "integer": "int64", "boolean": "bool"}


def convert_to_codes(schema: Schema, rows: Any) -> Codes:
    """Return the codes of `rows`. Named columns are matched by name, and others by index."""
    if schema.container == "text":
        return np.asarray(count_terms(schema, rows).toarray())
    rows = _convert_to_frame(rows)
    if is_frame(rows):
        column_indices = {str(label): index for index, label in enumerate(rows.columns)}
        missing_names = [name for name in schema.names if name not in column_indices]
        if not missing_names:
            return encode_frame(schema.inputs, rows.iloc[:, [column_indices[name] for name in schema.names]])
        if schema.container in ("frame", "records"):
            raise InputError(f"The rows lack the inputs {shorten_repr(missing_names)}. Add these columns.")
    if is_sparse(rows):
        rows = rows.toarray()
    array = np.atleast_2d(np.asarray(rows, dtype=object if schema.categorical.any() else None))
    if array.ndim != 2 or array.shape[1] != len(schema):
        raise InputError(f"The rows must have shape (row_count, {len(schema)}), got {array.shape}. Pass every input.")
    if array.dtype.kind in "fiub":
        return np.asarray(array, dtype=float)
    return np.column_stack([encode_column(*pair) for pair in zip(schema.inputs, array.T, strict=True)])


def _convert_to_frame(rows: Any) -> Any:
    """Return records or an Arrow table as a DataFrame, and any other container unchanged."""
    if is_arrow_table(rows):
        return convert_arrow_table(rows)
    if isinstance(rows, Mapping):
        rows = [rows]
    if isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        import pandas as pd

        return pd.DataFrame(list(rows))
    return rows


def count_terms(schema: Schema, texts: Any) -> Sparse:
    return schema.splitter.count_terms(require_texts(texts), schema.input_indices)


def convert_to_records(schema: Schema, codes: Codes) -> list[Any]:
    """Return one JSON-serialisable record per row, with None for a missing value; for a text schema, one text."""
    if schema.container == "text":
        return [
            " ".join(schema.names[index] for index in np.repeat(np.arange(len(row)), row)) for row in codes.astype(int)
        ]
    cells = codes.astype(object)
    for input_index in np.flatnonzero(~schema.continuous | np.isnan(codes).any(axis=0)).tolist():
        cells[:, input_index] = [
            schema.inputs[input_index].decode_value(code) for code in codes[:, input_index].tolist()
        ]
    return [dict(zip(schema.names, row, strict=True)) for row in cells.tolist()]


def convert_from_codes(schema: Schema, codes: Any, copy: bool = True) -> Any:
    """Convert dense or sparse `codes` to the container type, column names and dtypes of the example rows.

    If `copy` is False, the result may share memory with `codes`.
    """
    template = schema.template
    if schema.container == "sparse":
        from scipy import sparse

        return sparse.csr_matrix(codes) if template is None else type(template)(codes, dtype=template.dtype)
    if is_sparse(codes):
        codes = codes.toarray()
    if schema.container == "text":
        return convert_texts(schema, convert_to_records(schema, codes))
    if schema.container == "records":
        return convert_to_records(schema, codes)
    if schema.container == "frame":
        frame, table_type = to_frame(schema, codes), getattr(template, "attrs", {}).get(TABLE_TYPE)
        return frame if table_type is None else _convert_from_frame(frame, table_type)
    if schema.categorical.any() or (template is not None and template.dtype == object):
        rows = [
            [np.nan if cell is None else cell for cell in row.values()] for row in convert_to_records(schema, codes)
        ]
        dtype = object if template is None else template.dtype
        return np.array(rows, dtype=dtype).reshape(codes.shape)
    return codes.astype(float if template is None else template.dtype, copy=copy)


def _convert_from_frame(frame: Any, table_type: Any) -> Any:
    import pyarrow as pa

    if table_type in (pa.Table, pa.RecordBatch):
        return table_type.from_pandas(frame, preserve_index=False)
    return table_type(pa.Table.from_pandas(frame, preserve_index=False))


def convert_texts(schema: Schema, texts: Sequence[str]) -> Any:
    """Return `texts` in the container type of the example texts: a list, an array or a Series."""
    template = schema.template
    if template is None:
        return list(texts)
    if isinstance(template, np.ndarray):
        return np.array(texts, dtype=str if template.dtype.kind == "U" else template.dtype)
    return type(template)(texts, name=template.name, dtype=None if template.dtype == "category" else template.dtype)


def to_frame(schema: Schema, codes: Codes) -> Any:
    import pandas as pd

    template = schema.template if is_frame(schema.template) else None
    dtypes = [None] * len(schema) if template is None else list(template.dtypes)
    if template is not None and len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype):
        is_representable = dtypes[0].kind == "f" or (dtypes[0].kind in "iub" and not np.isnan(codes).any())
        if is_representable and not schema.categorical.any():  # a single block is faster with many inputs
            return pd.DataFrame(codes.astype(dtypes[0]), columns=template.columns, copy=False)
    if template is None and {item.dtype or _DEFAULT_DTYPES.get(item.kind) for item in schema.inputs} == {"float64"}:
        return pd.DataFrame(codes, columns=list(schema.names), copy=True)
    attributes = {} if template is None else template.attrs
    columns = {
        item.name: _decode_column(item, codes[:, index], dtypes[index], attributes)
        for index, item in enumerate(schema.inputs)
    }
    frame = pd.DataFrame(columns)
    if template is not None:
        frame.columns = template.columns
    return frame


def _decode_column(item: Input, codes: Floats, dtype: Any, attributes: Mapping[str, Any]) -> Any:
    import pandas as pd

    is_missing = np.isnan(codes)
    missing_value = get_missing_value(item.name, dtype, attributes)
    values: Any = codes
    if item.name in attributes.get(DECIMAL_NAMES, ()) or getattr(dtype, "type", None) is Decimal:
        values = [missing_value if math.isnan(code) else Decimal(repr(code)) for code in codes.tolist()]
    elif item.kind == "categorical":
        values = np.array([*item.levels, missing_value], dtype=object)[
            np.where(is_missing, -1, codes).astype(int)
        ].tolist()
    elif item.kind == "boolean" and is_missing.any():
        values = [missing_value if math.isnan(code) else bool(code) for code in codes.tolist()]
        dtype = object if isinstance(dtype, np.dtype | None) else dtype
    elif not is_missing.any():
        values = codes.astype(item.dtype or _DEFAULT_DTYPES[item.kind])
    elif isinstance(dtype, np.dtype) and dtype.kind in "iub":
        dtype = None  # integer and boolean dtypes cannot hold a missing value
    elif isinstance(dtype, np.dtype) and dtype.kind == "O":
        values = [missing_value if math.isnan(code) else item.decode_value(code) for code in codes.tolist()]
    has_dtype = (
        isinstance(values, np.ndarray) and isinstance(dtype, np.dtype) and values.dtype == dtype != np.dtype("O")
    )
    return values if has_dtype else pd.Series(values, dtype=dtype)
