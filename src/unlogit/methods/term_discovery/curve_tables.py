"""A spline through the scores along a line, for a curve that has no formula.

Libraries put a spline's knots at equal distances or at quantiles, and such a spline is recovered exactly. Any other
curve is interpolated, with more points where the interpolation errs most.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

from unlogit.methods.term_discovery.line_scan import ScanLine
from unlogit.methods.term_discovery.score_dataset import ScoreProjection
from unlogit.methods.term_discovery.segmentation import LineProfile
from unlogit.models.factors import Level, Piecewise
from unlogit.models.splines import convert_spline, extend_knots
from unlogit.utils.arrays import Floats

# An exact spline must fit this many more points than it has weights. Empirical.
_MIN_REDUNDANT_POINT_COUNT = 12
_MAX_INTERVAL_COUNT = 40
# Beyond this condition number the points leave some weight of a spline undetermined. Empirical.
_MAX_CONDITION_NUMBER = 1e4
# The degree for smooth curves. A rough one, such as a quantile transform, is interpolated linearly.
_SMOOTH_DEGREE = 5
# By degree: the most points, and the error at which to stop, as a fraction of the line's range of scores.
_MAX_POINT_COUNTS = {_SMOOTH_DEGREE: 110, 1: 620}
_TARGET_ERRORS = {_SMOOTH_DEGREE: 3e-7, 1: 1e-3}
# A curve is smooth if the higher degree has less than this fraction of the linear interpolation's typical error.
_MAX_SMOOTH_ERROR_RATIO = 0.2
# Interpolated points are at least this fraction of the range apart. Empirical.
_MIN_RELATIVE_SPACING = 2e-5
# Each round adds up to this fraction of the points.
_GROWTH_FRACTION = 0.15


class CurveTable(NamedTuple):
    factor: Piecewise
    is_exact: bool


def tabulate_curve(line: ScanLine, projection: ScoreProjection, max_query_count: int) -> CurveTable | None:
    """Query `line` up to `max_query_count` more times. Return None if too few of its answers are bounded."""
    sampler, input_index = line.sampler, line.input_index
    known_levels, special_values = sampler.special_levels, sampler.schema.inputs[input_index].special
    levels = [Level.from_value(input_index, value) for value in special_values]
    sampler.special_levels = [*known_levels, *levels]  # which leaves them out of the line's profile
    for round_index in itertools.count():
        profile = line.build_profile(projection)
        if len(profile) < 2 * _SMOOTH_DEGREE + 4:
            return None
        if round_index < 2 and (factor := find_regular_spline(line, profile)):
            table = CurveTable(factor, is_exact=True)
            break
        profile = _drop_crowded_points(profile)
        errors = {degree: _estimate_errors(profile, degree) for degree in (1, _SMOOTH_DEGREE)}
        is_smooth = np.quantile(errors[_SMOOTH_DEGREE], 0.7) < _MAX_SMOOTH_ERROR_RATIO * np.quantile(errors[1], 0.7)
        degree = _SMOOTH_DEGREE if is_smooth else 1
        batch_size = min(
            int(_GROWTH_FRACTION * len(profile)), _MAX_POINT_COUNTS[degree] - len(profile), max_query_count
        )
        values = _choose_values(line, profile, errors[degree], degree)[: max(batch_size, 0)]
        if not (query_count := line.query_values(values)):
            spline = make_interp_spline(profile.x, profile.y - profile.y[0], degree)
            table = CurveTable(convert_spline(input_index, "spline", spline.t, spline.c, degree), is_exact=False)
            break
        max_query_count -= query_count
    # A special value keeps its own term only if it lies off the curve.
    dataset = sampler.build_dataset(projection, line.find_row_indices())
    deviations = np.abs(dataset.compute_violations(table.factor.evaluate_rows(dataset.rows) + profile.y[0]))
    max_deviation = 0.0 if table.is_exact else _TARGET_ERRORS[degree] * np.ptp(profile.y)
    off_values = dataset.rows[deviations > max_deviation, input_index]
    sampler.special_levels = list(
        dict.fromkeys([*known_levels, *(level for level in levels if level.code in off_values)])
    )
    return table


def find_regular_spline(line: ScanLine, profile: LineProfile) -> Piecewise | None:
    """Return a spline with knots at equal distances or at the examples' quantiles that fits `profile` exactly."""
    spec, examples = line.sampler.schema.inputs[line.input_index], line.sorted_examples
    max_interval_count = min(_MAX_INTERVAL_COUNT, len(profile) - _MIN_REDUNDANT_POINT_COUNT - 3)
    for interval_count in range(2, 0 if profile.is_coarse else max_interval_count + 1):
        fractions = np.linspace(0, 1, interval_count + 1)[1:-1]
        layouts = [spec.low + fractions * (spec.high - spec.low)]
        layouts += [np.quantile(examples, fractions)] if len(examples) > interval_count else []
        for interior_knots in layouts:
            if factor := fit_exact_spline(line, profile, interior_knots):
                return factor
    return None


def fit_exact_spline(line: ScanLine, profile: LineProfile, interior_knots: Floats) -> Piecewise | None:
    """Return the cubic or quadratic spline on `interior_knots` that fits `profile`, or None."""
    spec, scores = line.sampler.schema.inputs[line.input_index], profile.y - profile.y[0]
    row_weights = profile.half_widths.min() / profile.half_widths
    for degree in (3, 2):
        knots = extend_knots(np.unique(np.r_[spec.low, interior_knots, spec.high]), degree)
        matrix = BSpline.design_matrix(profile.x, knots, degree, extrapolate=True).toarray()
        weights, _, _, singular_values = np.linalg.lstsq(matrix * row_weights[:, None], scores * row_weights)
        is_determined = singular_values[0] < _MAX_CONDITION_NUMBER * singular_values[-1]
        if is_determined and np.all(np.abs(matrix @ weights - scores) <= profile.half_widths):
            return convert_spline(line.input_index, "spline", knots, weights, degree)
    return None


def _drop_crowded_points(profile: LineProfile) -> LineProfile:
    """An interpolation through two almost equal values would amplify the roundoff of their scores."""
    is_kept = np.r_[True, np.diff(profile.x) > _MIN_RELATIVE_SPACING * np.ptp(profile.x)]
    return replace(profile, x=profile.x[is_kept], y=profile.y[is_kept], half_widths=profile.half_widths[is_kept])


def _estimate_errors(profile: LineProfile, degree: int) -> Floats:
    """Return each point's distance from the interpolation of every other point, which errs more than that of all."""
    errors, point_count = np.zeros(len(profile)), len(profile)
    for parity in (0, 1):
        indices = np.unique(np.r_[0, np.arange(parity, point_count, 2), point_count - 1])
        spline = make_interp_spline(profile.x[indices], profile.y[indices], degree)
        errors = np.maximum(errors, np.abs(spline(profile.x) - profile.y))
    return errors


def _choose_values(line: ScanLine, profile: LineProfile, errors: Floats, degree: int) -> list[float]:
    """Return a new value in each interval whose error is above the target, the largest error first."""
    widths = np.diff(profile.x)
    # Of two intervals beside a point, the wider one causes most of its error.
    shares = widths / np.maximum(np.r_[widths[1:], widths[-1]], np.r_[widths[0], widths[:-1]])
    priorities = np.maximum(errors[1:], errors[:-1]) * np.minimum(shares, 1) ** 2
    min_error = max(_TARGET_ERRORS[degree] * np.ptp(profile.y), 4 * np.median(profile.half_widths))
    indices, values = np.argsort(-priorities)[: np.sum(priorities > min_error)], []
    for low, high in zip(profile.x[indices], profile.x[indices + 1], strict=True):
        examples = line.find_examples_between(low, high) if degree == 1 else ()  # a quantile transform's knots
        values.append(examples[len(examples) // 2] if len(examples) else (low + high) / 2)
    snapped = line.snap_values(values)
    return snapped[~np.isin(snapped, line.find_queried_values())].tolist()
