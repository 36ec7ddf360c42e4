"""The edges of a piecewise constant target, from equal and unequal answers alone.

Rounding or a floor can hide a small step from a scan, and an edge that is bisected by predicted scores then goes wrong
too. Two rows that differ in one input and in their answers bracket an edge under any link.
"""

import numpy as np

from unlogit.methods.term_discovery.edges import choose_step_between
from unlogit.methods.term_discovery.sampler import DiscoverySampler, choose_bisection_value
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.utils.arrays import Codes, Floats

# Each anchor rounds differently, so a step of half a rounding step hides from all of them once in 2^3.
_ANCHOR_COUNT = 3
# More edges than this in one input indicate a curve or a forest.
_MAX_EDGE_COUNT = 16


def find_exact_steps(sampler: DiscoverySampler, input_indices: list[int]) -> list[SearchTerm] | None:
    """Return a step for each edge, or None if the queries run out or the edges are too many."""
    schema, dataset = sampler.schema, sampler.oracle.get_dataset()
    scattered = dataset.take_rows(sampler.is_scattered & ~np.isnan(dataset.rows).any(axis=1))
    values = scattered.answers.values[:, 0]
    if not len(values):
        return None
    # The higher answers lie clear of a minimum, and their steps are the largest.
    quantiles = np.quantile(np.unique(values), np.linspace(0.7, 0.9, _ANCHOR_COUNT), method="nearest")
    edges = {index: set[tuple[float, float]]() for index in input_indices}
    for anchor in [None, *(scattered.rows[np.argmax(values == quantile)] for quantile in quantiles)]:
        probes = [] if anchor is None else [_build_bin_ends(sampler, anchor, index, edges[index]) for index in edges]
        while True:
            if probes and not len(sampler.query_rows(np.vstack(probes))) and not sampler.remaining_query_count:
                return None
            probes = [row for index in edges for row in _plan_bisections(sampler, index, edges[index])]
            if max(map(len, edges.values())) > _MAX_EDGE_COUNT:
                return None
            if not probes or not sampler.oracle.is_new(np.vstack(probes)).any():
                break
    return [(choose_step_between(schema, index, *edge),) for index in edges for edge in sorted(edges[index])]


def _build_bin_ends(sampler: DiscoverySampler, anchor: Floats, index: int, edges: set[tuple[float, float]]) -> Codes:
    rows = np.tile(anchor, (2 + 2 * len(edges), 1))
    rows[:, index] = [sampler.schema.low[index], *np.ravel(list(edges)), sampler.schema.high[index]]
    return rows


def _plan_bisections(sampler: DiscoverySampler, index: int, edges: set[tuple[float, float]]) -> list[Floats]:
    """Add the brackets that are closed to `edges`, and return a row inside each other one that they do not explain."""
    dataset = sampler.oracle.get_dataset()
    dataset = dataset.take_rows(np.isfinite(dataset.rows[:, index]))
    x, others = dataset.rows[:, index], np.nan_to_num(np.delete(dataset.rows, index, axis=1), nan=np.inf)
    order, answers = np.lexsort([x, *others.T]), dataset.answers.values[:, 0]
    pairs = np.c_[order[:-1], order[1:]]
    pairs = pairs[(others[order[:-1]] == others[order[1:]]).all(axis=1) & (np.diff(answers[order]) != 0)]
    probes, covered = [], list(edges)
    for first, second in pairs[np.argsort(x[pairs[:, 1]] - x[pairs[:, 0]], kind="stable")]:
        low, high = float(x[first]), float(x[second])
        if any(start < high and low < stop for start, stop in covered):
            continue
        covered.append((low, high))
        if (value := choose_bisection_value(sampler.schema, index, low, high)) is None:
            edges.add((low, high))
        else:
            probes.append(np.where(np.arange(len(sampler.schema)) == index, value, dataset.rows[first]))
    return probes
