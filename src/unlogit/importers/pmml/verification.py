"""The ModelVerification element: rows with the answers that the document's producer computed."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from unlogit.importers.pmml.data_fields import DataField, read_data_fields
from unlogit.importers.pmml.elements import (
    PmmlError,
    build_invalid_error,
    get_attribute,
    get_number,
    parse_number,
    read_table_rows,
    remove_prefix,
)
from unlogit.importers.pmml.mapping import find_model_element, map_document
from unlogit.importers.pmml.outputs import find_class_index
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.utils.arrays import Floats
from unlogit.utils.errors import shorten_repr

# The standard's defaults.
_DEFAULT_PRECISION, _DEFAULT_ZERO_THRESHOLD = 1e-6, 1e-16
# The mapping folds rescalings into the weights, which changes the roundoff, while producers ask for as little as
# 1e-15. Relative to the largest expected value. Empirical.
_RELATIVE_ROUNDOFF = 1e-11


def verify_document(root: Element) -> list[str]:
    """Raise PmmlError unless the mapped model reproduces every verification row. Return notes."""
    model_element = find_model_element(root)
    element = model_element.find("ModelVerification")
    if element is None or not (rows := read_table_rows(element)):
        return []
    fields = {
        get_attribute(field, "field"): field for field in element.iterfind("VerificationFields/VerificationField")
    }
    cells = {
        name: [row.get(remove_prefix(field.get("column", name))) or None for row in rows]
        for name, field in fields.items()
    }
    # The rows may lie outside the user's schema, so the document is mapped on a schema of their own.
    inputs, _ = read_data_fields(root, model_element)
    encoded = [_encode_column(field, cells.get(name, [None] * len(rows))) for name, field in inputs.items()]
    if not encoded:
        raise build_invalid_error("The ModelVerification needs a MiningSchema that lists the inputs")
    schema, codes = Schema([item for item, _ in encoded]), np.column_stack([column for _, column in encoded])
    mapped = map_document(root, schema)
    is_unanswered = mapped.find_unanswered_rows(codes)
    names = [name for name in fields if name in mapped.columns and name not in inputs]
    outputs_by_prediction: dict[int, Floats] = {}
    for name in names:
        prediction, index = mapped.columns[name]
        if id(prediction) not in outputs_by_prediction:
            model = prediction.build_model(schema)
            with np.errstate(all="ignore"):
                outputs = model.compute_outputs(model.compute_scores(codes)) * model.unit
            outputs_by_prediction[id(prediction)] = np.where(is_unanswered[:, None], np.nan, outputs)
        outputs = outputs_by_prediction[id(prediction)]
        if index is None:
            is_correct = _compare_labels(
                cells[name], outputs, [find_class_index(t or "", prediction.classes) for t in cells[name]]
            )
        else:
            is_correct = _compare_numbers(cells[name], outputs[:, index], fields[name])
        if not all(is_correct):
            row_index = is_correct.index(False)
            row = outputs[row_index]
            actual = prediction.classes[int(row.argmax())] if index is None else float(row[index])
            raise PmmlError(
                f"The model disagrees with {is_correct.count(False)} of its {len(rows)} ModelVerification rows. In row "
                f"{row_index + 1}, {shorten_repr(name, 60)} is {shorten_repr(cells[name][row_index], 60)}, but the "
                f"model gives {'no answer' if np.isnan(row).any() else repr(actual)}. Check whether the file was "
                "edited after it was exported, or run it in a PMML evaluator and pass that as the target."
            )
    notes = [f"The model reproduces the document's {len(rows):,} verification rows."] if names else []
    if unchecked_names := [name for name in fields if name not in names and name not in inputs]:
        notes.append(f"The verification fields {shorten_repr(unchecked_names)} were not checked.")
    return notes


def _encode_column(field: DataField, texts: list[str | None]) -> tuple[Input, Floats]:
    numbers = [math.nan if text is None else parse_number(text) for text in texts]
    is_missing = None in texts
    if field.data_type != "string" and all(number is not None and not math.isinf(number) for number in numbers):
        codes = np.array(numbers, dtype=float)
        present = codes[~np.isnan(codes)] if any(texts) else np.zeros(1)
        return Input(field.name, low=present.min(), high=present.max(), missing=is_missing), codes
    levels = {text: code for code, text in enumerate(dict.fromkeys(filter(None, texts)))}
    item = Input(field.name, "categorical", levels=tuple(levels) or ("",), missing=is_missing)
    return item, np.array([levels.get(text, math.nan) for text in texts], dtype=float)


def _compare_labels(texts: list[str | None], outputs: Floats, indices: list[int | None]) -> list[bool]:
    """Either class of a tie is correct. An empty cell states no expectation."""
    return [
        text is None or (index is not None and bool(row[index] >= row.max() * (1 - _RELATIVE_ROUNDOFF)))
        for text, index, row in zip(texts, indices, outputs, strict=True)
    ]


def _compare_numbers(texts: list[str | None], actual: Floats, field: Element) -> list[bool]:
    expected = np.array([parse_number(text or "") for text in texts], dtype=float)
    threshold = get_number(field, "zeroThreshold", _DEFAULT_ZERO_THRESHOLD)
    roundoff = _RELATIVE_ROUNDOFF * np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    is_close = (
        np.abs(actual - expected) <= get_number(field, "precision", _DEFAULT_PRECISION) * np.abs(expected) + roundoff
    )
    is_close |= np.maximum(np.abs(actual), np.abs(expected)) <= threshold
    # An empty cell expects no answer, unless the whole column is empty.
    is_close |= np.isnan(expected) & (np.isnan(actual) | (not any(texts)))
    return is_close.tolist()
