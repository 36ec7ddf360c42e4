"""Rows on which to evaluate copies: uniform ones, the examples, extreme ones, and more of a rare class."""

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DeltaBatch, DenseBatch, TextBatch
from unlogit.inputs.frames import is_sparse
from unlogit.inputs.schema import Schema
from unlogit.models.model import Model
from unlogit.utils.arrays import Codes, Floats, Ints
from unlogit.utils.limits import MAX_DENSE_TERMS

_MAX_CELL_COUNT, _CHUNK_CELL_COUNT = 6_000_000, 250_000
_WALK_STEP_COUNT = 40
# The inputs or words that each row of a sparse or text model sets.
_NONZERO_COUNT = 30
# Fewer example rows than this define the ranges, but are no sample of real traffic. Empirical.
_MIN_EXAMPLE_COUNT = 20
# An output this far below a threshold, relative to it, is on it: a recovered 599.9999999999 is 600 points. Empirical.
_THRESHOLD_TOLERANCE = 1e-9


def sample_evaluation_rows(schema: Schema, row_count: int, rng: np.random.Generator) -> Batch:
    """Return uniform rows or, if those would be too large to materialise, rows that set a few inputs or words."""
    if schema.container == "text":
        word_indices = rng.integers(len(schema), size=(row_count, _NONZERO_COUNT)).tolist()
        return TextBatch(schema, [" ".join(schema.names[index] for index in indices) for indices in word_indices])
    if schema.container != "sparse" or len(schema) <= MAX_DENSE_TERMS or schema.constraints:
        rows = np.empty((min(row_count, max(200, _MAX_CELL_COUNT // len(schema))), len(schema)))
        for chunk in np.array_split(rows, 1 + rows.size // _CHUNK_CELL_COUNT):  # sampling makes several copies
            chunk[:] = domain.sample_uniform(schema, len(chunk), rng)
        return DenseBatch(rows)
    stride = len(schema) // _NONZERO_COUNT  # one input from each stride, so that none is set twice
    indices = (np.arange(_NONZERO_COUNT) * stride + rng.integers(stride, size=(row_count, _NONZERO_COUNT))).ravel()
    values = domain.sample_uniform(schema, 8, rng)[rng.integers(8, size=len(indices)), indices]
    base = domain.snap_rows(schema, np.zeros(len(schema)))
    return DeltaBatch.from_entries(base, indices, values, [_NONZERO_COUNT] * row_count)


def sample_example_rows(schema: Schema, max_row_count: int, rng: np.random.Generator) -> Batch | None:
    """Return up to `max_row_count` example rows in their order, or None if they are too few to represent traffic."""
    examples: Batch
    if schema.container == "text":
        examples = TextBatch(schema, schema.examples or ())
    elif is_sparse(schema.examples):
        examples = DeltaBatch(np.zeros(len(schema)), schema.examples)
    else:
        examples = DenseBatch(schema.dense_examples)
        max_row_count = min(max_row_count, max(200, _MAX_CELL_COUNT // len(schema)))
    if len(examples) > max_row_count:
        examples = examples.take_rows(np.sort(rng.choice(len(examples), max_row_count, replace=False)))
    if isinstance(examples, DenseBatch):
        examples = examples.take_rows(np.flatnonzero(domain.is_in_domain(schema, examples.array)))
    return examples if len(examples) >= _MIN_EXAMPLE_COUNT else None


def compute_cutoff(threshold: float) -> float:
    """Return the lowest output of a recovered model that counts as reaching `threshold`."""
    return threshold - _THRESHOLD_TOLERANCE * abs(threshold)


def decide_classes(outputs: Floats, threshold: float | None = None) -> Ints:
    """Return the index of each row's largest output or, with a `threshold`, 1 where the last output reaches it."""
    if threshold is None:
        return np.asarray(outputs.argmax(axis=1))
    return np.asarray(outputs[:, -1] >= compute_cutoff(threshold), dtype=int)


def predict_class_indices(model: Model, codes: Codes, threshold: float | None = None) -> Ints:
    return decide_classes(model.compute_outputs(model.compute_scores(codes)), threshold)


def find_extreme_rows(model: Model) -> Codes:
    """Return the rows that minimise and maximise each score, if the inputs act additively."""
    schema, base = model.schema, domain.compute_central_row(model.schema)
    rows = np.tile(base, (2 * len(model.weights), 1))
    for input_index, item in enumerate(schema.inputs):
        line = np.tile(base, (len(item.levels) or 9, 1))
        line[:, input_index] = np.linspace(item.low, item.high, len(line))
        scores = model.compute_scores(domain.snap_rows(schema, line))
        rows[:, input_index] = line[np.r_[scores.argmin(axis=0), scores.argmax(axis=0)], input_index]
    return domain.repair_rows(schema, rows)


def walk_within_class(
    model: Model, rows: Codes, class_index: int, rng: np.random.Generator, threshold: float | None = None
) -> Codes:
    """Spread `rows` over one class: resample a few inputs or perturb all, and keep the moves that stay in it."""
    schema = model.schema
    pool = domain.sample_uniform(schema, 2 * len(rows), rng)
    for step_index in range(_WALK_STEP_COUNT):
        first, second = np.split(pool[rng.permutation(len(pool))], 2)
        if step_index % 2:
            proposals = np.where(rng.random(rows.shape) < 2 / (len(schema) + 1), first, rows)
        else:
            step_sizes = 10 ** rng.uniform(-3, 0, (len(rows), 1))
            moved = rows + np.nan_to_num(first - second) * schema.continuous * step_sizes
            proposals = np.where((moved >= schema.low) & (moved <= schema.high), moved, rows)
        proposals = domain.repair_rows(schema, proposals)
        is_in_class = predict_class_indices(model, proposals, threshold) == class_index
        rows = np.where(is_in_class[:, None], proposals, rows)
    return rows
