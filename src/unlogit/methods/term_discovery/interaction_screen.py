"""A test that spares the search for terms on a target in which all inputs interact, such as a network.

The third difference across three groups of inputs is zero unless some term reads all three. So it is zero for most
triples of groups in a regression, even a full quadratic one.
"""

from itertools import product

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.term_discovery.sampler import DiscoverySampler
from unlogit.methods.term_discovery.score_dataset import ScoreProjection
from unlogit.methods.term_discovery.shapes import is_numeric
from unlogit.observation.scalar_answers import rank_by_middle
from unlogit.utils.arrays import Codes

# This many disjoint triples must all interact. So fewer than three times as many inputs are not tested.
_TRIPLE_COUNT = 3
_CORNERS = np.array(list(product((False, True), repeat=3)))
_SIGNS = (-1.0) ** _CORNERS.sum(axis=1)


def has_dense_interactions(sampler: DiscoverySampler, projections: list[ScoreProjection]) -> bool:
    """A regression costs at most 8 queries here, unless its first triple happens to interact."""
    schema = sampler.schema
    indices = [index for index, item in enumerate(schema.inputs) if is_numeric(item)]
    if len(indices) < 3 * _TRIPLE_COUNT:
        indices = np.flatnonzero(schema.high > schema.low).tolist()
    if len(indices) < 3 * _TRIPLE_COUNT or schema.constraints:
        return False
    dataset = sampler.oracle.get_dataset()
    base_row = dataset.rows[rank_by_middle(dataset.answers.values)[0]]
    base_row = np.where(np.isnan(base_row), domain.compute_central_row(schema), base_row)
    far_row = np.where(2 * base_row < schema.low + schema.high, schema.high, schema.low)
    moved_row = domain.snap_rows(schema, (base_row + far_row)[None] / 2)[0]
    moved_row = np.where(moved_row == base_row, far_row, moved_row)
    for triple in np.array_split(sampler.rng.spawn(1)[0].permutation(indices), _TRIPLE_COUNT):
        rows = np.tile(base_row, (len(_CORNERS), 1))
        rows[:, triple] = np.where(_CORNERS[:, np.arange(len(triple)) % 3], moved_row[triple], base_row[triple])
        if not _has_third_difference(sampler, projections, rows):
            return False
    return True


def _has_third_difference(sampler: DiscoverySampler, projections: list[ScoreProjection], rows: Codes) -> bool:
    sampler.query_rows(rows)
    are_equal = (sampler.oracle.get_dataset().rows[:, None] == rows).all(axis=2)
    if not are_equal.any(axis=0).all():
        return False
    for projection in projections:
        corners = sampler.build_dataset(projection.replace_precision(is_float32=True)).select_rows(
            are_equal.argmax(axis=0)
        )
        if not abs(_SIGNS @ corners.midpoints) > corners.half_widths.sum():
            return False
    return True
