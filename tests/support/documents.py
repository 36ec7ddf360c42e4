"""Checks that a documented model gives the answers of the model that it documents."""

import numpy as np

from unlogit.importers.documents import read_document
from unlogit.inputs.containers import convert_to_codes


def read_document_text(directory, text, schema, suffix=".csv"):
    path = directory / f"model{suffix}"
    path.write_text(text, encoding="utf-8")
    return read_document(path, schema)


def assert_scores_within_rounding(documented, rows, expected_scores, tolerance=1e-9):
    """Assert that the documented scores are as close to `expected_scores` as the printed digits imply."""
    model = documented.model
    codes = convert_to_codes(model.schema, rows)
    values = np.column_stack([np.ones(len(codes)), model.terms.build_matrix(codes)])
    gaps = np.abs(model.compute_scores(codes) - np.asarray(expected_scores).reshape(len(codes), -1))
    np.testing.assert_array_less(gaps, np.abs(values) @ documented.rounding_errors.T + tolerance)
