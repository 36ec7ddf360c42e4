"""A hit-and-run walk inside linear constraints, for domains that rejection sampling almost never hits."""

import numpy as np

from unlogit.utils.arrays import Floats, Mask


def walk_within_constraints(
    rows: Floats,
    inequalities: tuple[Floats, Floats],
    ranges: tuple[Floats, Floats],
    is_integer: Mask,
    step_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return feasible `rows` after `step_count` steps each. Their distribution tends to the uniform one.

    A step moves one input, or two in the ratio that keeps one constraint constant. The second kind travels along
    equalities, and between the indicator columns of a category.
    """
    (matrix, limits), (low, high), rows = inequalities, ranges, rows.copy()
    row_indices = np.arange(len(rows))[:, None]
    supports = [np.flatnonzero(weights) for weights in matrix]
    for step_index in range(step_count):
        constraint_index = step_index // 2 % len(matrix)
        if not len(support := supports[constraint_index]):
            continue
        indices = support[rng.integers(len(support), size=(len(rows), 2))]
        weights = matrix[constraint_index, indices]
        is_pair = (indices[:, 0] != indices[:, 1]) & bool(step_index % 2)
        directions = np.column_stack([np.ones(len(rows)), -weights[:, 0] / weights[:, 1] * is_pair])
        values = rows[row_indices, indices]
        # Each rate × distance must stay within its slack: those of the constraints, then of both ends of each range.
        rates = np.hstack([(matrix[:, indices] * directions).sum(axis=2).T, directions, -directions])
        slacks = np.hstack([limits - rows @ matrix.T, high[indices] - values, values - low[indices]])
        rates[np.abs(rates) < 1e-14 * np.abs(matrix).max()] = 0.0
        with np.errstate(divide="ignore", invalid="ignore"):
            min_distances = np.where(rates < 0, slacks / rates, -np.inf).max(axis=1)
            max_distances = np.where(rates > 0, slacks / rates, np.inf).min(axis=1)
        margins = 0.5 * is_integer[indices[:, 0]]  # gives an integer's extreme values equal probability
        distances = min_distances - margins + (max_distances - min_distances + 2 * margins) * rng.random(len(rows))
        distances = np.where(margins > 0, np.round(distances), distances)
        moved = values + distances[:, None] * directions
        moved = np.clip(np.where(is_integer[indices], np.round(moved), moved), low[indices], high[indices])
        proposals = rows.copy()
        proposals[row_indices, indices[:, ::-1]] = moved[:, ::-1]  # the first input is written last, should both be one
        is_feasible = (proposals @ matrix.T <= limits).all(axis=1)
        rows[is_feasible] = proposals[is_feasible]
    return rows
