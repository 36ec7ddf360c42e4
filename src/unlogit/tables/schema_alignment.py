"""Aligning a sheet's columns with the inputs of a given schema."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlogit.inputs.containers import to_frame
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import match_names, normalise_spelling, parse_level_code
from unlogit.tables.number_parsing import MISSING_VALUE_TOKENS
from unlogit.tables.sheet import Sheet
from unlogit.tables.type_inference import read_numbers
from unlogit.utils.arrays import Floats
from unlogit.utils.errors import InputError, shorten_repr


def align_to_schema(sheet: Sheet, schema: Schema) -> Any:
    """Return a DataFrame of the schema's inputs, in the schema's order and spelling. Other columns are dropped."""
    column_names = match_names(schema.names, sheet.columns)
    if not column_names and schema.container in ("array", "sparse") and len(sheet.columns) == len(schema):
        column_names = dict(zip(schema.names, sheet.columns, strict=True))  # an array's inputs have no names
    if missing_names := [name for name in schema.names if name not in column_names]:
        raise InputError(
            f"{sheet.source} lacks the inputs {shorten_repr(missing_names)}; it has "
            f"{shorten_repr(list(sheet.columns))}. Add or rename those columns."
        )
    return to_frame(
        schema,
        np.array([_encode_column(sheet, column_names[input_spec.name], input_spec) for input_spec in schema.inputs]).T,
    )


def _encode_column(sheet: Sheet, name: str, input_spec: Input) -> Floats:
    if input_spec.kind in ("categorical", "boolean"):
        codes = _encode_levels(sheet, name, input_spec)
    else:
        codes = read_numbers(sheet, name).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if not input_spec.missing and np.isnan(codes).any():
        problem = ", but that input cannot be missing. Fill it in or remove the row."
        raise sheet.build_cell_error(name, int(np.argmax(np.isnan(codes))), problem)
    if input_spec.kind == "integer" and (is_fractional := np.nan_to_num(codes) % 1 != 0).any():
        raise sheet.build_cell_error(
            name, int(np.argmax(is_fractional)), ", but that input is an integer. Correct the cell."
        )
    return codes


def _encode_levels(sheet: Sheet, name: str, input_spec: Input) -> Floats:
    texts = sheet.columns[name].cast(pa.string())
    unique_texts = pc.unique(texts)
    unique_indices = pc.index_in(texts, unique_texts).to_numpy(zero_copy_only=False)
    codes = np.full(len(unique_texts), np.nan)
    for index, text in enumerate(unique_texts.to_pylist()):
        code = None if text is None else parse_level_code(text, input_spec)
        if code is not None:
            codes[index] = code
        elif text is not None and normalise_spelling(text) not in MISSING_VALUE_TOKENS:
            levels = shorten_repr(input_spec.levels or (False, True))
            problem = f", which is not one of its levels {levels}. Correct it, or add it to the schema."
            raise sheet.build_cell_error(name, int(np.argmax(unique_indices == index)), problem)
    return np.asarray(codes[unique_indices])
