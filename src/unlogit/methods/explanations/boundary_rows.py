"""Random rows just beside a threshold, which between them visit every cell on both sides."""

import math
from typing import NamedTuple

import numpy as np

from unlogit.inputs.batch import DenseBatch
from unlogit.methods.explanations.calibration import Calibration
from unlogit.methods.explanations.row_selection import Cells, list_cells, select_rows_at_scores
from unlogit.utils.arrays import Codes, Floats, Mask
from unlogit.verification.context import RunContext

# Twelve rows on each side bound the standard deviation of the model's error by 3.4 margins.
_MIN_ROW_COUNT = 24
# Rows on both sides for each value of the input that has most, and a quarter more, since they are selected greedily.
_ROWS_PER_CELL = 2.5
_POOL_FACTOR = 10
# A row is aimed to within this fraction of the margin.
_AIM_TOLERANCE = 0.05
# On a coarse lattice the nearest rows lie within the margin, so they are aimed at these multiples of it in turn.
_DISTANCE_FACTORS = (1, 2, 4)
# A row counts as near if it is at most this many times as far from its threshold as the pool's nearest quarter.
_MAX_DISTANCE_RATIO = 3.0
# A cell's weight in the greedy cover falls by this factor with each visit.
_VISIT_DISCOUNT = 1e-3


class _Pool(NamedTuple):
    rows: Codes
    # Each row's explained score less its threshold.
    offsets: Floats


def count_boundary_rows(calibration: Calibration) -> int:
    if not calibration.is_imprecise:
        return 0
    cell_count = max(map(len, list_cells(calibration.model.terms).values()), default=0)
    return max(_MIN_ROW_COUNT, math.ceil(_ROWS_PER_CELL * cell_count), 4 * len(calibration.model.weights))


def select_boundary_rows(calibration: Calibration, margin: float, row_count: int, context: RunContext) -> Codes:
    """Return up to `row_count` rows `margin` to either side of a threshold."""
    schema, cells = calibration.model.schema, list_cells(calibration.model.terms)
    pool_size = row_count * (1 if schema.continuous_without_step.all() and not cells else _POOL_FACTOR)
    pool = _build_pool(calibration, margin, pool_size, context)
    visits, selected = find_visits(pool.rows, cells), list[int]()
    for is_on_side in (pool.offsets > 0, pool.offsets < 0):
        selected += _cover_cells(pool, visits, is_on_side, np.ones(visits.shape[1]), (row_count + 1) // 2, 0.0)
    return pool.rows[selected[:row_count]]


def select_missing_rows(calibration: Calibration, margin: float, known_rows: Codes, context: RunContext) -> Codes:
    """Return the rows that `known_rows` lack for a confirmation: enough on each side, and every cell on both."""
    required_count, cells = count_boundary_rows(calibration), list_cells(calibration.model.terms)
    pool = _build_pool(calibration, margin, required_count * (_POOL_FACTOR if cells else 1), context)
    if not len(pool.rows):
        return pool.rows
    differences = calibration.score.compute_scores(known_rows)[:, None] - calibration.thresholds
    offsets = np.take_along_axis(differences, np.abs(differences).argmin(axis=1)[:, None], axis=1)[:, 0]
    max_distance = _MAX_DISTANCE_RATIO * np.quantile(np.abs(pool.offsets), 0.25)
    visits, selected = find_visits(pool.rows, cells), list[int]()
    for side in (1, -1):
        is_near, is_on_side = (side * offsets >= margin) & (side * offsets <= max_distance), side * pool.offsets > 0
        weights = ~find_visits(known_rows[is_near], cells).any(axis=0) * 1.0
        indices = _cover_cells(pool, visits, is_on_side, weights, len(pool.rows), 0.5)
        nearest = [index for index in np.argsort(np.abs(pool.offsets)).tolist() if is_on_side[index]]
        selected += list(dict.fromkeys(indices + nearest))[
            : max(len(indices), _MIN_ROW_COUNT // 2 - int(is_near.sum()))
        ]
    return pool.rows[selected]


def find_visits(rows: Codes, cells: Cells) -> Mask:
    """Return shape (rows, cells): whether a row has the cell's value."""
    blocks = [np.empty((len(rows), 0), dtype=bool)]
    for index, values in cells.items():
        blocks.append((rows[:, [index]] == values) | (np.isnan(rows[:, [index]]) & np.isnan(values)))
    return np.hstack(blocks)


def _build_pool(calibration: Calibration, margin: float, row_count: int, context: RunContext) -> _Pool:
    """Return up to `row_count` new rows that are aimed just beyond `margin`, and lie no nearer."""
    score, rng = calibration.score, context.rng
    if not row_count or not len(calibration.thresholds):
        return _Pool(np.empty((0, len(calibration.model.schema))), np.empty(0))
    thresholds, sides = rng.choice(calibration.thresholds, row_count), np.resize([1.0, -1.0], row_count)
    tolerance = _AIM_TOLERANCE * margin
    distances = margin + rng.uniform(1, 4, row_count) * tolerance
    for factor in _DISTANCE_FACTORS:
        rows = select_rows_at_scores(score, thresholds + sides * factor * distances, tolerance, context)
        offsets = score.compute_scores(rows) - thresholds
        if all(np.mean(side * offsets >= margin) > 1 / 8 for side in (1, -1)):
            break
    is_usable = (np.abs(offsets) >= margin) & context.oracle.is_new(rows)
    is_usable &= DenseBatch(rows).find_first_occurrences() == np.arange(row_count)
    return _Pool(rows[is_usable], offsets[is_usable])


def _cover_cells(
    pool: _Pool, visits: Mask, is_available: Mask, weights: Floats, max_row_count: int, min_gain: float
) -> list[int]:
    """Greedy set cover of the cells by their `weights`. A row twice as far as a near one counts for a quarter."""
    distances, is_available, selected = np.abs(pool.offsets), is_available.copy(), list[int]()
    closeness = 1 / np.maximum(distances / (np.quantile(distances, 0.25) if len(distances) else 1.0), 1) ** 2
    while len(selected) < max_row_count and is_available.any():
        gains = visits @ weights
        index = int(np.argmax(is_available * closeness * (gains + 1e-9)))
        if gains[index] < min_gain:
            break
        weights = np.where(visits[index], _VISIT_DISCOUNT * weights, weights)
        is_available[index] = False
        selected.append(index)
    return selected
