"""Rows that cover both the domain and the region where the examples lie."""

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.schema import Schema
from unlogit.utils.arrays import Codes


def sample_row_mixture(schema: Schema, row_count: int, rng: np.random.Generator) -> Codes:
    """Return uniform rows, rows near corners, and crossovers of two examples, in about equal numbers."""
    rows, examples = domain.sample_uniform(schema, row_count, rng), schema.dense_examples
    kinds, is_selected = rng.integers(3, size=(row_count, 1)), rng.random(rows.shape) < 0.6
    rows = np.where((kinds == 1) & is_selected, domain.sample_corners(schema, row_count, rng), rows)
    if len(examples):
        first, second = examples[rng.integers(len(examples), size=(2, row_count))]
        crossovers = np.where(is_selected, first, second)
        rows = np.where((kinds == 2) & (np.isfinite(crossovers) | schema.may_be_missing), crossovers, rows)
    return domain.repair_rows(schema, rows)


def sample_example_blends(schema: Schema, row_count: int, rng: np.random.Generator) -> Codes:
    """Return examples moved part of the way towards others, which leaves the examples themselves for a test."""
    examples = schema.dense_examples
    if len(examples) < 2:
        return examples[:0]
    first, second = examples[rng.integers(len(examples), size=(2, row_count))]
    fractions = rng.uniform(0.05, 0.5, (row_count, 1))
    is_discrete = schema.categorical | np.isnan(first + second)
    for index, item in enumerate(schema.inputs):
        is_discrete[:, index] |= np.isin(first[:, index], item.special) | np.isin(second[:, index], item.special)
    chosen = np.where(rng.random(first.shape) < fractions, second, first)
    rows = np.where(is_discrete, chosen, first + fractions * (second - first))
    return domain.repair_rows(schema, np.where(np.isnan(rows) & ~schema.may_be_missing, schema.low, rows))
