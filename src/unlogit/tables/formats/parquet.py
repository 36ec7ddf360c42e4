"""Parquet. Columns keep their types; lists and structures become JSON text, as in JSON Lines."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from unlogit.inputs.input import Label
from unlogit.tables.formats.records import build_column
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.sheet import Column, Sheet, build_sheet, is_text
from unlogit.utils.disk import open_binary
from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_FILE_BYTES


def read_file(source: str, as_text: bool, limit: SizeLimit) -> Sheet:
    with open_binary(source) as file:
        parquet_file = parquet.ParquetFile(file)
        _check_metadata(source, parquet_file.metadata, limit)
        table = parquet_file.read()
    columns = [_convert_to_scalar_column(column) for column in table.columns]
    return replace(build_sheet(source, table.column_names, columns, np.arange(len(table)) + 1), is_typed=True)


def encode_table(header: Sequence[str], rows: Sequence[Sequence[Label | None]], suffix: str) -> bytes:
    content = io.BytesIO()
    columns = [build_column(list(column)) for column in zip(*rows, strict=True)]
    parquet.write_table(pa.table(columns, list(header)), content)
    return content.getvalue()


def _check_metadata(source: str, metadata: Any, limit: SizeLimit) -> None:
    limit.check_shape(source, metadata.num_rows, metadata.num_columns)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    # A list column holds more values than rows.
    value_count = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
    SizeLimit().check_shape(source, value_count, 1)
    if (byte_count := sum(group.total_byte_size for group in groups)) > 2 * MAX_FILE_BYTES:
        raise InputError(
            f"{source} decompresses to {byte_count:,} bytes; the limit is {2 * MAX_FILE_BYTES:,}. "
            "Use a subset of its rows."
        )


def _convert_to_scalar_column(column: Column) -> Column:
    column_type, types = column.type, pa.types
    if types.is_dictionary(column_type):
        return _convert_to_scalar_column(column.cast(column_type.value_type))
    if types.is_nested(column_type):
        return build_column(column.to_pylist(maps_as_pydicts="strict"))
    if (
        is_text(column)
        or types.is_floating(column_type)
        or types.is_integer(column_type)
        or types.is_boolean(column_type)
    ):
        return column
    return column.cast(pa.string())
