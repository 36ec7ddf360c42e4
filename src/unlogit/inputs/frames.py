"""Detection of the user's table types and encoding of their columns, independent of a schema."""

import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from unlogit.inputs.input import Input
from unlogit.utils.arrays import Codes, Floats
from unlogit.utils.errors import InputError, shorten_repr

# Keys of a template's `attrs`.
_MISSING_VALUES, DECIMAL_NAMES, TABLE_TYPE = "missing_values", "decimal_names", "table_type"


def is_frame(rows: Any) -> bool:
    return "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].DataFrame)


def is_arrow_table(rows: Any) -> bool:
    """Whether `rows` is a table of Arrow, or of a library that exports to it, such as Polars."""
    return hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns") and not is_frame(rows)


def convert_arrow_table(table: Any) -> Any:
    """Return an Arrow-backed DataFrame, which keeps each column's exact type."""
    import pandas as pd
    import pyarrow as pa

    return pa.table(table).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


def is_sparse(rows: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(rows))


def encode_frame(inputs: Sequence[Input], frame: Any) -> Codes:
    if not any(item.levels for item in inputs) and all(dtype.kind in "fiub" for dtype in set(frame.dtypes)):
        return np.array(frame.to_numpy(dtype=float, na_value=np.nan), order="C")  # one pass, for many inputs
    return np.column_stack([encode_column(item, frame.iloc[:, index]) for index, item in enumerate(inputs)])


def encode_column(item: Input, values: Any) -> Floats:
    import pandas as pd

    column = pd.Series(values)
    if item.kind != "categorical":
        try:
            # Arrow's own cast of a decimal is not always the nearest float.
            column = column.astype(object) if column.dtype.kind == "O" else column
            return np.asarray(column.to_numpy(dtype=float, na_value=np.nan))
        except (TypeError, ValueError) as error:
            raise InputError(f"Input {item.name!r} must be numeric ({error}). Correct that value.") from error
    codes = pd.Index(item.levels, dtype=object).get_indexer(column.astype(object))
    is_unknown = (codes < 0) & column.notna().to_numpy()
    if is_unknown.any():
        raise InputError(
            f"Input {item.name!r} has the value {shorten_repr(column[is_unknown].iloc[0])}, which is not one of its "
            f"levels {shorten_repr(item.levels)}. Correct it, or add it to the examples."
        )
    return np.where(codes < 0, np.nan, codes)


def build_template(frame: Any, table_type: type | None = None) -> Any:
    """Return `frame` without rows. Its `attrs` record what dtypes omit, so that queries match the examples' types."""
    template, missing_values, decimal_names = frame.iloc[:0].copy(), {}, []
    for index in np.flatnonzero(frame.dtypes.to_numpy() == np.dtype(object)).tolist():
        name, column = str(frame.columns[index]), frame.iloc[:, index]
        missing_values.update((name, value) for value in column[column.isna()].iloc[:1])
        decimal_names += [name for value in column.dropna().iloc[:1] if isinstance(value, Decimal)]
    template.attrs = {_MISSING_VALUES: missing_values, DECIMAL_NAMES: decimal_names, TABLE_TYPE: table_type}
    return template


def get_missing_value(name: str, dtype: Any, attributes: Mapping[str, Any]) -> Any:
    """Return the examples' missing value: NaN, None or pandas' NA. scikit-learn treats them as distinct categories."""
    return attributes.get(_MISSING_VALUES, {}).get(name, getattr(dtype, "na_value", np.nan))
