"""Candidate rows on which two models may differ, and a local search for the largest difference. It makes no query."""

from collections.abc import Callable, Sequence

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import deduplicate_rows
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Term
from unlogit.utils.arrays import Codes, Floats
from unlogit.workflows.comparison.term_coverage_rows import list_boundary_values, list_breakpoints

# Limits on the stratified sample: its rows, and its rows times inputs.
_MAX_ROWS, _MAX_CELLS = 3000, 4_000_000
_ROWS_PER_BOUNDARY_VALUE = 12
# The local search replaces each row of the population by the best of its variants, once per generation.
_POPULATION_SIZE, _GENERATION_COUNT, _VARIANT_COUNT = 24, 20, 24


def generate_candidate_rows(schema: Schema, terms: Sequence[Term], rng: np.random.Generator) -> Codes:
    """Return stratified rows, corners, examples, and rows at and next to each breakpoint, for off-by-one errors."""
    row_count = int(np.clip(_MAX_CELLS // len(schema), 8, _MAX_ROWS))
    stratified_rows = domain.sample_stratified(schema, row_count, rng)
    blocks = [stratified_rows, domain.sample_corners(schema, row_count // 3, rng), get_example_rows(schema)[:row_count]]
    for input_index, edges in list_breakpoints(terms, schema).items():
        values = list_boundary_values(schema, input_index, edges)
        rows = stratified_rows[rng.integers(len(stratified_rows), size=len(values) * _ROWS_PER_BOUNDARY_VALUE)]
        rows[:, input_index] = np.repeat(values, _ROWS_PER_BOUNDARY_VALUE)
        blocks.append(domain.snap_rows(schema, rows))
    rows = np.vstack(blocks)
    return deduplicate_rows(rows[domain.is_in_domain(schema, rows)])


def get_example_rows(schema: Schema) -> Codes:
    """Return the examples as a dense matrix. Sparse examples are truncated to `_MAX_CELLS`."""
    rows = schema.examples
    if rows is None:
        return np.empty((0, len(schema)))
    return np.asarray(rows if isinstance(rows, np.ndarray) else rows[: _MAX_CELLS // len(schema)].toarray())


def maximise_over_rows(
    schema: Schema, rows: Codes, objective: Callable[[Codes], Floats], rng: np.random.Generator
) -> Codes:
    """Improve the best of `rows` by crossover with the others, and return them by descending `objective`."""
    initial_population = population = rows[np.argsort(-objective(rows), kind="stable")[:_POPULATION_SIZE]]
    generation_count = _GENERATION_COUNT if len(rows) >= _POPULATION_SIZE * _VARIANT_COUNT else 0
    for _ in range(generation_count):
        source_rows = rows[rng.integers(len(rows), size=(len(population), _VARIANT_COUNT))]
        is_replaced = rng.random(source_rows.shape) < max(1.5 / len(schema), 0.1)
        is_replaced[:, 0] = False  # the first variant is the unchanged row
        variants = np.where(is_replaced, source_rows, population[:, None])
        variant_rows = variants.reshape(-1, len(schema))
        values = np.where(domain.is_in_domain(schema, variant_rows), objective(variant_rows), -np.inf)
        population = variants[np.arange(len(population)), values.reshape(len(population), -1).argmax(axis=1)]
    best_rows = deduplicate_rows(np.vstack([population, initial_population]))
    return best_rows[np.argsort(-objective(best_rows), kind="stable")]
