"""Inference of a model's inputs from example rows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np

from unlogit.inputs.frames import build_template, convert_arrow_table, encode_frame, is_arrow_table, is_frame, is_sparse
from unlogit.inputs.input import Container, Input, Kind, check_input_count
from unlogit.inputs.text import Splitter, extract_texts
from unlogit.utils.arrays import Floats
from unlogit.utils.errors import InputError, shorten_repr

_KIND_OF_DTYPE: dict[str, Kind] = {"f": "continuous", "i": "integer", "u": "integer", "b": "boolean"}


@dataclass(frozen=True, eq=False)
class InferredFields:
    """The inferred values of the `Schema` fields of the same names."""

    inputs: list[Input]
    container: Container
    examples: Any
    template: Any


def describe_examples(rows: Any, splitter: Splitter) -> InferredFields:
    """Describe an array, DataFrame, Arrow table, sparse matrix, or list of records or texts."""
    if (texts := extract_texts(rows)) is not None:
        return _describe_texts(texts, splitter, rows[:0] if hasattr(rows, "ndim") else None)
    if is_frame(rows):
        return _describe_frame(rows, "frame", build_template(rows))
    if is_arrow_table(rows):
        frame = convert_arrow_table(rows)
        return _describe_frame(frame, "frame", build_template(frame, type(rows)))
    if is_sparse(rows):
        return _describe_matrix(rows)
    if isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        return _describe_frame(_build_frame(list(rows)), "records", None)
    array = _convert_to_array(rows)
    if array.dtype.kind in _KIND_OF_DTYPE:
        return _describe_matrix(array)
    names = [f"x{index}" for index in range(array.shape[1])]
    return _describe_frame(_build_frame(array.tolist(), columns=names), "array", array[:0])


def _describe_texts(texts: list[str], splitter: Splitter, template: Any) -> InferredFields:
    words = sorted({word for text in texts for word in splitter.split_words(text)})
    if not words:
        raise InputError(
            f"The example texts contain no word that matches token_pattern {splitter.token_pattern}. "
            "Pass other texts or another token_pattern."
        )
    inputs = [Input(word, "integer") for word in words]
    return InferredFields(inputs, "text", tuple(texts), template)


def _build_frame(rows: list[Any], columns: list[str] | None = None) -> Any:
    import pandas as pd

    return pd.DataFrame(rows, columns=columns)


def _convert_to_array(rows: Any) -> Any:
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise InputError("The example rows differ in length. Pass one value per input in each row.") from error
    if array.dtype.kind == "U" and not isinstance(rows, np.ndarray):
        array = np.array(rows, dtype=object)  # NumPy would turn the numbers of a mixed row into text
    if array.ndim != 2:
        raise InputError(
            f"The example rows must be a table of rows by inputs, or a Schema; got {shorten_repr(rows, 80)}. "
            "For a single input, reshape to (rows, 1)."
        )
    return array


def _check_shape(shape: tuple[int, int]) -> None:
    check_input_count(shape[1])
    if shape[0] == 0:
        raise InputError("There are no example rows. Pass at least two, which span each input's range.")


def _describe_matrix(matrix: Any) -> InferredFields:
    _check_shape(matrix.shape)
    is_sparse_matrix = is_sparse(matrix)
    codes = matrix.tocsr().astype(float) if is_sparse_matrix else np.asarray(matrix, dtype=float)
    if is_sparse_matrix:
        low, high = (extreme.toarray().ravel() for extreme in (codes.min(axis=0), codes.max(axis=0)))
        missing = np.zeros(len(low), dtype=bool)
    else:
        low, high, missing = np.fmin.reduce(codes), np.fmax.reduce(codes), np.isnan(codes).any(axis=0)
    ranges = zip(low.tolist(), high.tolist(), missing.tolist(), strict=True)
    kind, dtype = _KIND_OF_DTYPE[matrix.dtype.kind], matrix.dtype.name
    inputs = [
        Input(f"x{index}", kind, minimum, maximum, missing=has_missing, dtype=dtype)
        for index, (minimum, maximum, has_missing) in enumerate(ranges)
    ]
    template = matrix.tocsr()[:0].asformat(matrix.format) if is_sparse_matrix else matrix[:0]
    return InferredFields(inputs, "sparse" if is_sparse_matrix else "array", codes, template)


def _describe_frame(frame: Any, container: Container, template: Any) -> InferredFields:
    _check_shape(frame.shape)
    dtypes = frame.dtypes.tolist()
    numeric_mask = np.array([isinstance(dtype, np.dtype) and dtype.kind in _KIND_OF_DTYPE for dtype in dtypes])
    # One pass over the columns with a numeric NumPy dtype, since pandas takes 0.1 ms per column.
    numbers = frame.loc[:, numeric_mask].to_numpy(dtype=float)
    ranges = _compute_ranges(numbers)
    inputs = [
        _describe_numeric_column(str(label), dtype, *next(ranges))
        if is_numeric
        else _describe_column(str(label), frame.iloc[:, index])
        for index, (label, dtype, is_numeric) in enumerate(
            zip(frame.columns, dtypes, numeric_mask.tolist(), strict=True)
        )
    ]
    codes = np.array(numbers, order="C") if numeric_mask.all() else encode_frame(inputs, frame)
    return InferredFields(inputs, container, codes, template)


def _compute_ranges(numbers: Floats) -> Iterator[tuple[float, float, bool]]:
    """Return each column's minimum, its maximum, and whether it has a missing value."""
    low, high, missing = np.fmin.reduce(numbers), np.fmax.reduce(numbers), np.isnan(numbers).any(axis=0)
    return zip(low.tolist(), high.tolist(), missing.tolist(), strict=True)


def _describe_numeric_column(name: str, dtype: Any, low: float, high: float, missing: bool) -> Input:
    if math.isnan(low):
        raise InputError(f"Column {name!r} has only missing values. Fill it in, or drop it.")
    return Input(name, _KIND_OF_DTYPE[dtype.kind], low, high, missing=missing, dtype=_get_dtype_name(dtype))


@cache
def _get_dtype_name(dtype: Any) -> str:
    """Return NumPy's name, also for pandas' nullable and Arrow-backed types."""
    return getattr(dtype, "numpy_dtype", dtype).name


def _describe_column(name: str, column: Any) -> Input:
    non_missing = column.dropna().infer_objects()
    missing = len(non_missing) < len(column)
    if non_missing.empty:
        raise InputError(f"Column {name!r} has only missing values. Fill it in, or drop it.")
    if non_missing.dtype.kind in "mMc":
        raise InputError(f"Column {name!r} has dtype {non_missing.dtype}. Convert it to numbers, or drop it.")
    if non_missing.dtype.name == "category":
        levels = non_missing.cat.remove_unused_categories().cat.categories.tolist()
        return Input(name, "categorical", levels=tuple(levels), missing=missing)
    if non_missing.dtype.kind in _KIND_OF_DTYPE:
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        return _describe_numeric_column(name, non_missing.dtype, *next(_compute_ranges(numbers[:, None])))
    values = non_missing.tolist()
    if all(isinstance(value, Decimal) for value in values):
        # An Arrow decimal has a fixed scale.
        scale = getattr(getattr(column.dtype, "pyarrow_dtype", None), "scale", None)
        step = float(Decimal(10) ** -scale) if scale is not None else 0.0
        return Input(name, "continuous", float(min(values)), float(max(values)), missing=missing, step=step)
    if unsupported := [value for value in values if not isinstance(value, str | int | float)]:
        raise InputError(f"Column {name!r} contains {shorten_repr(unsupported[0], 60)}. Use numbers, booleans or text.")
    levels = sorted(set(values), key=lambda level: (isinstance(level, str), level))
    return Input(name, "categorical", levels=tuple(levels), missing=missing)
