"""Rows that exercise every term of a model, and both sides of every edge."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import deduplicate_rows
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Composite, Curve, Factor, Level, Term
from unlogit.models.model import Model
from unlogit.utils.arrays import Codes, Floats

_POOL_SIZE = 2000
# Each product of factors is non-zero in this many rows, where the domain allows that.
_ROWS_PER_TERM = 2
# Rows this near an edge of several inputs are still further from it than the roundoff of any implementation.
_BISECTION_COUNT = 12


def list_breakpoints(terms: Iterable[Term], schema: Schema) -> dict[int, list[float]]:
    """Return, by input index, the sorted bin edges, knots and special values of `terms`."""
    breakpoints: dict[int, set[float]] = defaultdict(set)
    for factor in _iterate_unary_factors(terms):
        if isinstance(factor, Bin | Curve):
            breakpoints[factor.input_index] |= {edge for edge in (factor.low, factor.high) if math.isfinite(edge)}
        elif isinstance(factor, Level) and not schema.categorical[factor.input_index]:
            breakpoints[factor.input_index].add(factor.code)
    return {index: sorted(values) for index, values in sorted(breakpoints.items()) if values}


def list_boundary_values(schema: Schema, input_index: int, edges: Sequence[float], resolution: float = 0.0) -> Floats:
    """Return the `edges`, the nearest values on both sides, and the midpoints between them.

    Those values are multiples of `resolution`, or without one the adjacent floats.
    """
    resolution = resolution or schema.steps[input_index] or float(not schema.continuous[input_index])
    midpoints = np.add(edges[1:], edges[:-1]) / 2
    if not resolution:
        dtype = np.float32 if schema.float32_mask[input_index] else np.float64
        adjacent = [np.nextafter(np.array(edges, dtype=dtype), dtype(limit)) for limit in (-np.inf, np.inf)]
        return np.unique(np.r_[edges, *adjacent, midpoints])
    numerator, denominator = Decimal(repr(float(resolution))).as_integer_ratio()
    multiples = np.round(np.array(edges) / resolution, 6)
    counts = np.r_[
        np.ceil(multiples) - 1, np.round(multiples), np.floor(multiples) + 1, np.round(midpoints / resolution)
    ]
    return np.unique(counts * numerator / denominator)


def build_term_rows(
    model: Model,
    rng: np.random.Generator,
    resolutions: Mapping[int, float] | None = None,
    round_rows: Callable[[Codes], Codes] = lambda rows: rows,
    extra_values: Mapping[int, Sequence[float]] | None = None,
) -> Codes:
    """Return rows in the domain that each differ in one input from a row whose answer is far from saturation."""
    schema, resolutions = model.schema, resolutions or {}
    pool = round_rows(domain.sample_stratified(schema, _POOL_SIZE, rng))
    base_rows = _select_base_rows(model, schema.dense_examples if len(schema.dense_examples) > 1 else pool, rng)
    breakpoints, blocks = list_breakpoints(model.terms, schema), []
    for index in sorted({index for term in model.terms for factor in term for index in factor.input_indices}):
        item = schema.inputs[index]
        values = np.arange(len(item.levels)) if item.levels else np.array([item.low, item.high, *item.special])
        if index in breakpoints:
            values = np.r_[values, list_boundary_values(schema, index, breakpoints[index], resolutions.get(index, 0.0))]
        values = np.r_[np.unique(np.r_[values, (extra_values or {}).get(index, [])]), [np.nan] * item.missing]
        blocks.append(_vary_input(model, base_rows, index, values))
    for term in model.terms:
        if len(term) > 1 or isinstance(term[0], Composite):
            blocks.append(_exercise_product(model, term, pool, resolutions))
    rows = np.vstack([base_rows[:1], *blocks])
    return deduplicate_rows(rows[domain.is_in_domain(schema, rows)])


def _iterate_unary_factors(terms: Iterable[Term]) -> Iterator[Factor]:
    for factor in (factor for term in terms for factor in term):
        yield from _iterate_unary_factors(factor.products) if isinstance(factor, Composite) else [factor]


def _measure_saturation(model: Model, rows: Codes) -> Floats:
    """Return larger values for the rows whose answer responds less to a change of the score."""
    scores = model.compute_scores(rows)
    if model.family.output_kind != "numbers":
        return np.nan_to_num(model.family.compute_margins(scores), nan=np.inf)
    return np.nan_to_num(np.abs(scores - np.nanmedian(scores, axis=0)).max(axis=1), nan=np.inf)


def _select_base_rows(model: Model, rows: Codes, rng: np.random.Generator) -> Codes:
    rows = rows[rng.permutation(len(rows))[:_POOL_SIZE]]
    return rows[np.lexsort([_measure_saturation(model, rows), np.isnan(rows).any(axis=1)])[:32]]


def _vary_input(model: Model, base_rows: Codes, input_index: int, values: Floats) -> Codes:
    """Put each value into the first base row in which the constraints allow it."""
    rows = np.repeat(base_rows[None], len(values), axis=0)
    rows[:, :, input_index] = values[:, None]
    is_allowed = domain.is_in_domain(model.schema, rows.reshape(-1, rows.shape[2])).reshape(len(values), -1)
    return rows[np.arange(len(values)), is_allowed.argmax(axis=1)]


def _exercise_product(model: Model, term: Term, pool: Codes, resolutions: Mapping[int, float]) -> Codes:
    """Return rows in which `term` is not zero, and their variants on both sides of each of its edges."""
    schema, rows = model.schema, pool.copy()
    for factor in term:  # copy the inputs of rows that satisfy each factor, so that a narrow product is reached too
        active_rows = pool[factor.evaluate_rows(pool) != 0]
        is_inactive = factor.evaluate_rows(rows) == 0
        if len(active_rows):
            source_rows = active_rows[np.arange(is_inactive.sum()) % len(active_rows)]
            rows[np.ix_(is_inactive, factor.input_indices)] = source_rows[:, factor.input_indices]
    rows = rows[
        np.all([factor.evaluate_rows(rows) != 0 for factor in term], axis=0) & domain.is_in_domain(schema, rows)
    ]
    rows = rows[np.argsort(_measure_saturation(model, rows))[:_ROWS_PER_TERM]] if len(rows) else rows
    blocks = [rows]
    for index, edges in list_breakpoints([term], schema).items() if len(rows) else ():
        blocks.append(
            _vary_input(model, rows, index, list_boundary_values(schema, index, edges, resolutions.get(index, 0.0)))
        )
    for factor in term:
        if isinstance(factor, Composite) and len(rows):
            blocks.append(_bracket_composite_edges(schema, factor, rows[0], pool))
    return np.vstack(blocks)


def _bracket_composite_edges(schema: Schema, factor: Composite, base_row: Floats, pool: Codes) -> Codes:
    """Bisect between two rows of `pool` for the rows just on either side of each edge of `factor.outer`."""
    argument, columns = replace(factor, outer=Curve(0)), list(factor.input_indices)
    rows = np.tile(base_row, (len(pool), 1))
    rows[:, columns] = pool[:, columns]
    rows = rows[~np.isnan(rows[:, columns]).any(axis=1)]
    values, pairs = argument.evaluate_rows(rows), [np.empty((0, len(schema)))]
    for edge in list_breakpoints([(factor.outer,)], schema).get(0, ()):
        if not len(rows) or not values.min() < edge <= values.max():
            continue
        ends = rows[
            [np.argmax(np.where(values < edge, values, -np.inf)), np.argmin(np.where(values >= edge, values, np.inf))]
        ]
        for _ in range(_BISECTION_COUNT):
            middle = domain.snap_rows(schema, ends.mean(axis=0, keepdims=True))
            ends[int(argument.evaluate_rows(middle)[0] >= edge)] = middle[0]
        pairs.append(ends)
    return np.vstack(pairs)
