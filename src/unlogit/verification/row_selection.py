"""Test rows for a table of inputs: example rows, mixtures of their values, extremes, and every level.

Users' rows cover little of the box that their ranges span, so a rule that decides a fifth of them can be absent from
every uniform row.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DeltaBatch, DenseBatch, concatenate_batches, deduplicate_rows
from unlogit.inputs.frames import is_sparse
from unlogit.inputs.schema import Schema
from unlogit.inputs.special_values import MAX_INPUT_COUNT, MIN_EXAMPLE_COUNT, find_common_values, sample_evenly
from unlogit.models.factors import Bin, Level, Term
from unlogit.models.factors.interface import collect_input_indices
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.utils.arrays import Codes, Floats, Mask

# Example rows are selected from a random pool of this many per test row, within this many cells.
_POOL_FACTOR, _MAX_POOL_CELLS = 12, 2_000_000
# The random rules that the selected rows should meet, and the fractions of the pool that a rule may cover.
_RULE_COUNT, _MIN_RULE_FRACTION, _MAX_RULE_FRACTION = 1200, 0.01, 0.4
# A rule's weight falls by this factor each time that a selected row meets it.
_REPEAT_DISCOUNT = 0.25
# Where each bin is visited, as fractions of its width.
_BIN_POSITIONS = (0.02, 0.3, 0.6, 0.98)
# A region that holds less than this fraction of the uniform rows gets up to this many rows of its own.
_MAX_RARE_FRACTION, _MAX_ROWS_PER_REGION = 0.15, 32
# Extreme rows are selected from this many corners, within this many cells.
_CORNER_COUNT, _MAX_CORNER_CELLS = 256, 100_000


def count_examples(schema: Schema) -> int:
    examples = schema.examples
    return 0 if examples is None else len(examples) if schema.container == "text" else examples.shape[0]


def select_example_rows(
    schema: Schema, row_count: int, is_new: Callable[[Batch], Mask], rng: np.random.Generator
) -> Batch:
    """Return up to `row_count` unqueried examples, spread so that few simple rules are met by none of them."""
    pool_size = max(row_count, min(_POOL_FACTOR * row_count, _MAX_POOL_CELLS // len(schema)))
    indices = rng.choice(count_examples(schema), min(pool_size, count_examples(schema)), replace=False)
    if not row_count or not len(indices):
        return DenseBatch(np.empty((0, len(schema))))
    if is_sparse(schema.examples):
        base = domain.snap_rows(schema, np.zeros(len(schema)))
        rows = (domain.repair_rows(schema, schema.examples[[index]].toarray()) for index in indices[:row_count])
        return concatenate_batches([DeltaBatch.from_rows(base, row) for row in rows])
    pool = deduplicate_rows(schema.examples[indices])
    pool = pool[domain.is_in_domain(schema, pool) & is_new(DenseBatch(pool))]
    return DenseBatch(pool if len(pool) <= row_count else pool[_cover_random_rules(pool, schema, row_count, rng)])


def sample_mixed_rows(schema: Schema, row_count: int, rng: np.random.Generator) -> Codes:
    """Return a Latin hypercube of the examples' quantiles. It is empty if the examples are too few or too wide."""
    examples = sample_evenly(schema.dense_examples)
    if len(examples) < MIN_EXAMPLE_COUNT or len(schema) > MAX_INPUT_COUNT or not row_count:
        return np.empty((0, len(schema)))
    strata = rng.permuted(np.tile(np.arange(row_count)[:, None], len(schema)), axis=0)
    ranks = ((strata + rng.random(strata.shape)) / row_count * len(examples)).astype(int)
    rows = np.take_along_axis(np.sort(examples, axis=0), ranks, axis=0)
    return domain.repair_rows(schema, np.where(np.isnan(rows) & ~schema.may_be_missing, schema.low, rows))


def find_extreme_corners(model: Model, row_count: int, rng: np.random.Generator) -> Codes:
    """Return corners with the lowest and the highest first score, where a floor, a ceiling or another band would be."""
    schema = model.schema
    corner_count = min(_CORNER_COUNT, _MAX_CORNER_CELLS // len(schema))
    if schema.container in ("text", "sparse") or corner_count < 2 * row_count or not row_count:
        return np.empty((0, len(schema)))
    corners = deduplicate_rows(domain.sample_corners(schema, corner_count, rng))
    order = np.argsort(model.compute_scores(corners)[:, 0])
    return corners[np.r_[order[: row_count // 2], order[::-1][: row_count // 2]]]


def sample_rare_regions(terms: Terms, known_rows: Codes, max_row_count: int, rng: np.random.Generator) -> Codes:
    """Return rows inside each region where a bin or a special code applies, if uniform rows seldom fall there.

    The other inputs vary uniformly, which reveals a further condition of the rule. A region's inputs are copied from
    those of `known_rows` that lie in it.
    """
    schema, regions = terms.schema, dict[Term, None]()
    for term in terms:
        indicators = tuple(factor for factor in term if isinstance(factor, Bin | Level))
        if not all(schema.categorical[factor.input_index] for factor in indicators):
            regions[indicators] = None
    indicator_terms, blocks = Terms(schema, list(regions)), [np.empty((0, len(schema)))]
    if not regions:
        return blocks[0]
    fractions = indicator_terms.build_matrix(domain.sample_uniform(schema, 200, rng)).mean(axis=0)
    is_inside = indicator_terms.build_matrix(known_rows) > 0
    region_indices = np.flatnonzero((fractions < _MAX_RARE_FRACTION) & is_inside.any(axis=0))
    row_count = min(_MAX_ROWS_PER_REGION, max_row_count // max(len(region_indices), 1))
    for region_index in region_indices.tolist():
        rows = domain.sample_stratified(schema, row_count, rng)
        input_indices = sorted(collect_input_indices(indicator_terms.items[region_index]))
        source_rows = known_rows[rng.choice(np.flatnonzero(is_inside[:, region_index]), row_count)]
        rows[:, input_indices] = source_rows[:, input_indices]
        blocks.append(domain.repair_rows(schema, rows))
    return np.vstack(blocks)


def list_required_values(schema: Schema) -> dict[int, Floats]:
    """Return, by input index, the values that a test must visit: levels, special and common values, and NaN."""
    examples, required = sample_evenly(schema.dense_examples), {}
    has_distribution = len(examples) >= MIN_EXAMPLE_COUNT and len(schema) <= MAX_INPUT_COUNT
    for index, item in enumerate(schema.inputs):
        if item.kind == "categorical":
            values = [*range(len(item.levels))]
        else:
            values = [*item.special, *(find_common_values(examples[:, index]) if has_distribution else ())]
        if values or item.missing:
            required[index] = np.unique([*values, np.nan] if item.missing else values).astype(float)
    return required


def add_term_values(required: dict[int, Floats], terms: Terms) -> dict[int, Floats]:
    """Add both ends and the middle of every bin, so that a narrow one is tested beside several other values."""
    schema, edges_by_input = terms.schema, defaultdict(set)
    for factor in () if terms.is_linear_in_inputs else {factor for term in terms for factor in term}:
        if isinstance(factor, Bin):
            edges_by_input[factor.input_index] |= {factor.low, factor.high} - {-np.inf, np.inf}
    required = dict(required)
    for index, input_edges in edges_by_input.items():
        ends = np.unique([schema.low[index], *input_edges, schema.high[index]])
        rows = np.tile(schema.low, (len(_BIN_POSITIONS) * (len(ends) - 1), 1))
        rows[:, index] = (ends[:-1, None] + np.outer(np.diff(ends), _BIN_POSITIONS)).ravel()
        required[index] = np.union1d(required.get(index, []), domain.snap_rows(schema, rows)[:, index])
    return required


def find_unvisited_values(batch: Batch, required: dict[int, Floats]) -> dict[int, Floats]:
    if not required:
        return {}
    rows, unvisited = batch.to_codes(), {}
    for index, values in required.items():
        is_visited = np.isin(values, rows[:, index]) | (np.isnan(values) & np.isnan(rows[:, index]).any())
        if not is_visited.all():
            unvisited[index] = values[~is_visited]
    return unvisited


def insert_unvisited_values(
    rows: Codes, is_editable: Mask, required: dict[int, Floats], rng: np.random.Generator
) -> Codes:
    """Return `rows` with unvisited values in the last editable cells that are not a required value's only visit."""
    rows = rows.copy()
    for index, values in find_unvisited_values(DenseBatch(rows), required).items():
        column = np.nan_to_num(rows[:, index], nan=np.inf)
        order = np.argsort(is_editable, kind="stable")  # a visit in a fixed row frees the editable ones
        is_only_visit = np.zeros(len(rows), dtype=bool)
        is_only_visit[order[np.unique(column[order], return_index=True)[1]]] = True
        is_only_visit &= np.isin(column, np.nan_to_num(required[index], nan=np.inf))
        row_indices = np.flatnonzero(is_editable & ~is_only_visit)[::-1][: len(values)]
        rows[row_indices, index] = rng.permutation(values)[: len(row_indices)]
    return rows


def _cover_random_rules(pool: Codes, schema: Schema, row_count: int, rng: np.random.Generator) -> list[int]:
    """Greedy set cover of random conjunctions of one to three conditions, each a range of quantiles or one value."""
    pool, shape = np.nan_to_num(pool, nan=np.inf), (3, _RULE_COUNT)
    input_indices = rng.integers(len(schema), size=shape)
    first, second = pool[rng.integers(len(pool), size=(2, *shape)), input_indices]
    kinds = np.where(schema.categorical[input_indices], 0, rng.integers(4, size=shape))
    low = np.choose(kinds, [first, first, -np.inf, np.minimum(first, second)])
    high = np.choose(kinds, [first, np.inf, first, np.maximum(first, second)])
    is_unused = np.arange(3)[:, None] > rng.integers(3, size=_RULE_COUNT)
    values = pool.T[input_indices]
    is_met = (((low[..., None] <= values) & (values <= high[..., None])) | is_unused[..., None]).all(axis=0)
    fractions = is_met.mean(axis=1)
    is_plausible = (fractions >= max(_MIN_RULE_FRACTION, 1.5 / len(pool))) & (fractions <= _MAX_RULE_FRACTION)
    matrix, weights = is_met[is_plausible].astype(np.float32), np.ones(int(is_plausible.sum()), dtype=np.float32)
    selected: list[int] = []
    for _ in range(row_count):
        gains = weights @ matrix
        gains[selected] = -1
        selected.append(int(np.argmax(gains)))
        weights[matrix[:, selected[-1]] > 0] *= _REPEAT_DISCOUNT
    return selected
