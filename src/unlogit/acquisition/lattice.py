"""Rows near a threshold when the inputs are discrete: integers, booleans, categories and bins.

The inputs are partitioned into two halves that no term spans. A score is then the sum of one partial score from
each half, so sorting the partial scores finds the best of all pairs (meet in the middle).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from unlogit.acquisition.level_sets import LevelSet
from unlogit.inputs import domain
from unlogit.models.terms import Terms
from unlogit.solvers.estimate import Estimate
from unlogit.utils.arrays import Codes, Floats, Ints, Mask

# The pair is drawn from this many of the nearest ranks, so that equal level sets get different rows.
_RANK_CHOICE_COUNT = 4


class _SortedScores(NamedTuple):
    values: Floats
    row_indices: Ints


def search_lattice(
    estimate: Estimate, rows: Codes, level_set: LevelSet, pool_size: int, rng: np.random.Generator
) -> Codes:
    """Return, for each of `rows`, a row of the domain that nearly satisfies the first equation of its level set."""
    schema = estimate.design.terms.schema
    samples = np.vstack(
        [domain.sample_uniform(schema, pool_size // 2, rng), domain.sample_corners(schema, pool_size // 2, rng)]
    )
    crossovers = np.where(rng.random(samples.shape) < 0.5, samples, samples[::-1])
    is_left, base = _partition_inputs(estimate.design.terms, rng), samples[:1]
    half_rows = [np.where(is_varied, np.vstack([samples, crossovers]), base) for is_varied in (is_left, ~is_left)]
    partial_scores = [estimate.compute_scores(half) for half in half_rows]
    partial_scores[1] -= estimate.compute_scores(base)
    # On a small lattice most half rows repeat, so deduplicate them by a random projection of their scores.
    direction = rng.normal(size=partial_scores[0].shape[1])
    unique_indices = [np.unique(partial @ direction, return_index=True)[1] for partial in partial_scores]
    partial_scores = [partial[indices] for partial, indices in zip(partial_scores, unique_indices, strict=True)]
    scores = estimate.compute_scores(rows)
    jacobians, residuals = level_set.linearise_equations(scores, np.arange(len(rows)))
    required_scores = residuals[:, 0] + np.sum(jacobians[:, 0] * scores, axis=1)
    nearest_rows = rows.copy()
    sorted_by_gradient: dict[bytes, list[_SortedScores]] = {}
    for row_index, (gradient, required_score) in enumerate(zip(jacobians[:, 0], required_scores, strict=True)):
        key = gradient.tobytes()
        if key not in sorted_by_gradient:
            sorted_by_gradient[key] = [
                _sort_scores(partial @ gradient, indices)
                for partial, indices in zip(partial_scores, unique_indices, strict=True)
            ]
        left, right = sorted_by_gradient[key]
        match_indices = np.searchsorted((right.values[1:] + right.values[:-1]) / 2, required_score - left.values)
        distances = np.abs(left.values + right.values[match_indices] - required_score)
        rank = min(int(rng.integers(_RANK_CHOICE_COUNT) ** 2), len(distances) - 1)
        pair_index = np.argpartition(distances, rank)[rank]
        left_row = half_rows[0][left.row_indices[pair_index]]
        right_row = half_rows[1][right.row_indices[match_indices[pair_index]]]
        nearest_rows[row_index] = np.where(is_left, left_row, right_row)
    return domain.repair_rows(schema, nearest_rows)


def _sort_scores(values: Floats, row_indices: Ints) -> _SortedScores:
    order = np.argsort(values)
    return _SortedScores(values[order], row_indices[order])


def _partition_inputs(terms: Terms, rng: np.random.Generator) -> Mask:
    """Split the inputs into two groups of similar cardinality, such that no term or constraint spans both."""
    schema = terms.schema
    edges = [(term[0].input_indices[0], index) for term in terms for factor in term for index in factor.input_indices]
    edges += [
        (int(input_indices[0]), int(other_index))
        for coefficients in schema.inequalities[0]
        if len(input_indices := np.flatnonzero(coefficients))
        for other_index in input_indices
    ]
    graph = sparse.coo_array(
        (np.ones(len(edges)), tuple(np.array(edges, dtype=int).reshape(-1, 2).T)), (len(schema),) * 2
    )
    _, component_indices = csgraph.connected_components(graph, directed=False)
    bits = np.bincount(component_indices, np.where(schema.continuous, 10.0, np.log2(schema.high - schema.low + 1)))
    is_left = np.zeros(len(bits), dtype=bool)
    left_bits = right_bits = 0.0
    for component_index in np.argsort(-bits * rng.uniform(0.5, 1.5, len(bits))):
        if left_bits <= right_bits:
            is_left[component_index] = True
            left_bits += bits[component_index]
        else:
            right_bits += bits[component_index]
    return np.asarray(is_left[component_indices])
