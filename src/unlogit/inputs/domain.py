"""Membership tests, projection and sampling for a schema's domain. Rows are codes, shape (rows, inputs)."""

from decimal import Decimal

import numpy as np

from unlogit.inputs.constrained_walk import walk_within_constraints
from unlogit.inputs.schema import Schema
from unlogit.utils.arrays import Codes, Floats, Mask
from unlogit.utils.errors import InputError

# Rounds of rejection sampling before a row that violates a constraint is taken from a walk instead.
_MAX_RESAMPLE_COUNT = 30
# The walk inside tight constraints keeps a pool of this many rows, mixed by this many steps per constrained input.
_WALK_POOL_SIZE, _MIXING_STEPS_PER_INPUT, _MAX_MIXING_STEP_COUNT = 1024, 40, 2000
# Rows taken from that pool walk this many further steps, so that continuous inputs do not repeat.
_SAMPLING_STEP_COUNT = 12
# The probability that a sampled value is missing, or a special value outside the range, if its input allows that.
_MISSING_PROBABILITY = 0.15
# Successive fractions of the distance from the anchor to the constraint boundary (empirical). The first leaves room
# for floating-point error, the others for rounding to integers, and the last gives the anchor itself.
_SHRINK_FACTORS = (1 - 1e-9, 0.95, 0.8, 0.5, 0.0)


def is_in_domain(schema: Schema, codes: Codes) -> Mask:
    """Return the mask of the rows that are in the domain."""
    is_valid = (snap_rows(schema, codes) == codes) | (np.isnan(codes) & schema.may_be_missing)
    return np.asarray(is_valid.all(axis=1) & _is_feasible(schema, codes))


def snap_rows(schema: Schema, codes: Codes) -> Codes:
    """Round each code to the nearest valid value of its input. Constraints are ignored: see `repair_rows`."""
    unsnapped, codes = codes, np.clip(codes, schema.low, schema.high)
    if not schema.continuous.all():
        codes = np.where(schema.continuous, codes, np.round(codes))
    for columns, dtype in ((schema.float32_mask, np.float32), (schema.float16_mask, np.float16)):
        if columns.any():
            rounded = codes[..., columns].astype(dtype)
            rounded = np.where(rounded > schema.high[columns], np.nextafter(rounded, -np.inf), rounded)
            codes[..., columns] = np.where(rounded < schema.low[columns], np.nextafter(rounded, np.inf), rounded)
    for index in np.flatnonzero(schema.steps).tolist():
        # Dividing integers gives the float nearest to the decimal multiple: 0.3, not 0.30000000000000004.
        numerator, denominator = Decimal(repr(float(schema.steps[index]))).as_integer_ratio()
        codes[..., index] = np.round(codes[..., index] / schema.steps[index]) * numerator / denominator
    for index, special_values in schema.detached_values.items():
        item, values = schema.inputs[index], np.asarray(unsnapped)[..., index]
        allowed = np.r_[item.low, item.high, special_values]
        nearest = allowed[np.abs(values[..., None] - allowed).argmin(axis=-1)]
        codes[..., index] = np.where((values < item.low) | (values > item.high), nearest, codes[..., index])
    return codes + 0.0  # no negative zeros


def repair_rows(schema: Schema, codes: Codes, anchor: Floats | None = None) -> Codes:
    """Snap the rows, and move those that violate a constraint towards `anchor`, a feasible row."""
    codes = snap_rows(schema, codes)
    if not schema.constraints:
        return codes
    anchor = _get_interior_row(schema) if anchor is None else anchor
    matrix, limits = schema.inequalities
    is_constrained = matrix.any(axis=0)
    for shrink_factor in _SHRINK_FACTORS:
        is_infeasible = ~_is_feasible(schema, codes)
        offsets = np.where(is_constrained, codes[is_infeasible] - anchor, 0.0)
        increase, slack = np.nan_to_num(offsets) @ matrix.T, limits - matrix @ anchor
        max_step = np.divide(slack, increase, out=np.ones_like(increase), where=increase > slack).min(
            axis=1, keepdims=True
        )
        codes[is_infeasible] = snap_rows(
            schema, np.where(is_constrained, anchor + offsets * max_step * shrink_factor, codes[is_infeasible])
        )
    return codes


def compute_central_row(schema: Schema) -> Floats:
    """Return the mean of the examples, or else the centre of the ranges, with categories at their reference levels."""
    row = (schema.low + schema.high) / 2
    for index in schema.detached_values:
        row[index] = (schema.inputs[index].low + schema.inputs[index].high) / 2
    if isinstance(schema.examples, np.ndarray):
        row = np.nan_to_num(schema.examples).sum(axis=0) / np.maximum(np.isfinite(schema.examples).sum(axis=0), 1)
    return np.asarray(repair_rows(schema, np.where(schema.categorical, 0.0, row)[None])[0])


def sample_uniform(schema: Schema, row_count: int, rng: np.random.Generator) -> Codes:
    """Sample rows uniformly from the domain."""
    codes = _map_unit_points(schema, rng.random((row_count, len(schema))), rng)
    return _resample_infeasible_rows(schema, codes, rng)


def sample_stratified(schema: Schema, row_count: int, rng: np.random.Generator) -> Codes:
    """Sample a Latin hypercube. If `row_count` > 3, it includes both endpoints of each input's range."""
    strata = rng.permuted(np.tile(np.arange(row_count)[:, None], len(schema)), axis=0)
    unit_points = (strata + rng.random(strata.shape)) / max(row_count, 1)
    if row_count > 3:
        unit_points = np.where(strata == 0, 0.0, np.where(strata == row_count - 1, 1.0, unit_points))
    return _resample_infeasible_rows(schema, _map_unit_points(schema, unit_points, rng), rng)


def sample_corners(schema: Schema, row_count: int, rng: np.random.Generator) -> Codes:
    """Sample rows with each numeric input at an endpoint of its range, and each category at a random level."""
    unit_points = rng.random((row_count, len(schema)))
    return repair_rows(
        schema, _map_unit_points(schema, np.where(schema.categorical, unit_points, np.round(unit_points)), rng)
    )


def _map_unit_points(schema: Schema, unit_points: Floats, rng: np.random.Generator) -> Codes:
    margin = np.where(schema.continuous, 0.0, 0.5)  # gives a discrete input's endpoints equal probability
    codes = (schema.low - margin) * (1 - unit_points) + (schema.high + margin) * unit_points
    for index, special_values in schema.detached_values.items():
        item, row_count = schema.inputs[index], len(codes)
        values = item.low - margin[index] + (item.high - item.low + 2 * margin[index]) * unit_points[:, index]
        is_special = rng.random(row_count) < _MISSING_PROBABILITY
        codes[:, index] = np.where(is_special, rng.choice(special_values, row_count), values.clip(item.low, item.high))
    codes = snap_rows(schema, codes)
    if schema.may_be_missing.any():
        codes[schema.may_be_missing & (rng.random(unit_points.shape) < _MISSING_PROBABILITY)] = np.nan
    return codes


def _resample_infeasible_rows(schema: Schema, codes: Codes, rng: np.random.Generator) -> Codes:
    if not schema.constraints:
        return codes
    for _ in range(_MAX_RESAMPLE_COUNT):
        if not (is_infeasible := ~_is_feasible(schema, codes)).any():
            return codes
        codes[is_infeasible] = _map_unit_points(schema, rng.random((int(is_infeasible.sum()), len(schema))), rng)
    row_indices, is_constrained = np.flatnonzero(~_is_feasible(schema, codes)), schema.inequalities[0].any(axis=0)
    if len(row_indices):
        pool = _get_walk_pool(schema)
        walked = _walk_rows(schema, pool[rng.integers(len(pool), size=len(row_indices))], _SAMPLING_STEP_COUNT, rng)
        codes[np.ix_(row_indices, is_constrained)] = walked
    return repair_rows(schema, codes)


def _get_walk_pool(schema: Schema) -> Floats:
    """Return the constrained inputs of rows that are spread evenly inside the constraints."""
    if "_walk_pool" not in vars(schema):  # stored like a cached_property of the frozen schema
        start = _get_interior_row(schema)[schema.inequalities[0].any(axis=0)]
        step_count = min(_MIXING_STEPS_PER_INPUT * len(start), _MAX_MIXING_STEP_COUNT)
        rows = np.tile(start, (_WALK_POOL_SIZE, 1))
        vars(schema)["_walk_pool"] = _walk_rows(schema, rows, step_count, np.random.default_rng(0))
    return np.asarray(vars(schema)["_walk_pool"])


def _walk_rows(schema: Schema, rows: Floats, step_count: int, rng: np.random.Generator) -> Floats:
    matrix, limits = schema.inequalities
    indices = np.flatnonzero(matrix.any(axis=0))
    ranges, is_integer = (schema.low[indices], schema.high[indices]), ~schema.continuous[indices]
    return walk_within_constraints(rows, (matrix[:, indices], limits), ranges, is_integer, step_count, rng)


def _is_feasible(schema: Schema, codes: Codes) -> Mask:
    """Return the mask of feasible rows. A constraint that involves a missing value is satisfied."""
    if not schema.constraints:
        return np.ones(len(codes), dtype=bool)
    matrix, limits = schema.inequalities
    involves_missing = np.isnan(codes) @ (matrix != 0).T
    return np.asarray(((np.nan_to_num(codes) @ matrix.T <= limits) | involves_missing).all(axis=1))


def _get_interior_row(schema: Schema) -> Floats:
    """Return the feasible row that maximises the minimum slack, relative to the input ranges."""
    if "_interior" not in vars(schema):  # stored like a cached_property of the frozen schema
        vars(schema)["_interior"] = _solve_interior_row(schema)
    return np.asarray(vars(schema)["_interior"])


def _solve_interior_row(schema: Schema) -> Floats:
    from scipy.optimize import linprog

    matrix, limits = schema.inequalities
    # Continuous inputs and the constraints are rescaled, since the solver's tolerances are absolute.
    half_ranges, identity = (schema.high - schema.low) / 2, np.eye(len(schema))
    scales = np.where(schema.continuous & (half_ranges > 0), half_ranges, 1.0)
    box_margins = half_ranges * schema.continuous  # a two-valued input is always at an end of its range
    normals = np.column_stack(
        [
            np.vstack([matrix, identity, -identity]) * scales,
            np.r_[np.abs(matrix) @ half_ranges, box_margins, box_margins],
        ]
    )
    norms = np.abs(normals).max(axis=1) + 1e-300
    solution = linprog(
        np.r_[np.zeros(len(schema)), -1.0],
        A_ub=normals / norms[:, None],
        b_ub=np.r_[limits - matrix @ schema.low, 2 * half_ranges, np.zeros(len(schema))] / norms,
        bounds=[*((0, high) for high in (2 * half_ranges / scales).tolist()), (0, 1)],
        integrality=np.r_[~schema.continuous, False],
    )
    row = snap_rows(schema, schema.low + solution.x[None, :-1] * scales) if solution.success else None
    if row is None or not _is_feasible(schema, row)[0]:
        raise InputError("The schema's constraints and input ranges are infeasible together. Relax one of them.")
    return np.asarray(row[0])
