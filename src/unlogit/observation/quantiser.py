"""The quantisation of the answers, inferred from their values.

The inference is conservative: a step is only as fine as some answer proves it to be, so further answers can narrow an
interval but never shift it.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unlogit.models.transforms import Clip
from unlogit.utils.arrays import Floats, Ints, Mask

type Rounding = Literal["nearest", "down", "up", "toward zero"]

# Answers with up to this many significant digits are coarse: their rounding exceeds float32 roundoff, so queries
# target the rounding thresholds. Empirical.
_MAX_COARSE_DIGITS_FLOAT64, _MAX_COARSE_DIGITS_FLOAT32 = 8, 6
# The number of distinct values whose digits are counted; more add no information.
_MAX_SAMPLE_SIZE = 2000
# Some servers, such as plumber, print more digits below this value than above it.
_TAIL_THRESHOLD = 4.9e-5
# A regular step is searched for down to the smallest gap between two answers divided by this.
_MAX_GAP_DIVISOR = 64
# Fewer gaps than this could be multiples of one step by coincidence. Empirical.
_MIN_GAP_COUNT = 4
# Multiplying a power of ten by this moves it into the decade below.
_PREVIOUS_DECADE_FACTOR = 0.999
# A floor or ceiling is a quantisation level if it is within this many steps of one. Empirical.
_ON_STEP_TOLERANCE = 1e-3
# Answers count as float32 only if one has more digits than this when printed as float64. Empirical.
_MAX_SHORT_DECIMAL_DIGITS = 10
# An extreme may be clipped if it is more than this many digits shorter than the median answer. Empirical.
_CLIP_DIGIT_MARGIN = 2
# The extremes of coarse answers that span fewer steps than this may always be clipped. Empirical.
_FEW_LEVEL_COUNT = 500
# Relative storage error of a decimal in float32: just above its machine epsilon, 1.19e-7.
_FLOAT32_STORAGE_ERROR = 1.3e-7
# The same in float64: just above twice its machine epsilon, 2.2e-16.
_FLOAT64_STORAGE_ERROR = 5e-16
# Float32 values above this may have been computed as 1 − p, and so have the absolute error of 1. Empirical.
_MIN_FLOAT32_COMPLEMENT = 9e-4
# The same in float64. Empirical.
_MIN_FLOAT64_COMPLEMENT = 1e-7
# Float32's unit roundoff, 2⁻²⁴, rounded up: by this much 1 − 0.99 can fall below its decade.
_COMPLEMENT_DECADE_SLACK = 6e-8
# Relative slack that keeps a computed power of ten in its own decade. Empirical.
_RELATIVE_DECADE_SLACK = 1e-12
# The error of a gap in storage errors: one for each of its two values, times an empirical safety factor of 2.
_GAP_ERROR_FACTOR = 4
# A regular step counts only if storage error is below this fraction of it, or any gap would match. Empirical.
_MAX_STEP_ERROR = 0.01
# What two complementary probabilities can sum to, and the relative error of that sum in float32.
_PROBABILITY_UNITS, _COMPLEMENT_TOLERANCE = (1, 100, 1000), 1e-6


@dataclass(frozen=True, eq=False)
class Quantiser:
    """`steps[i]` is the step of values in the decade `first_decade + i`."""

    steps: Floats
    first_decade: int
    is_coarse: bool
    # Whether the answers are float32 numbers.
    is_float32: bool
    # The distinct answers, sorted.
    values: Floats
    # Whether the minimum answer may be a floor, and the maximum a ceiling.
    has_floor: bool = False
    has_ceiling: bool = False
    # For answers [1 − p, p]: the distinct p, sorted. A limit on p need not be an extreme of both columns together.
    positive_class_values: Floats | None = None

    @property
    def output_values(self) -> Floats:
        """The distinct answers whose extremes the floor and the ceiling are."""
        return self.values if self.positive_class_values is None else self.positive_class_values

    def find_clipped_answers(self, values: Floats) -> Mask:
        """Return a mask of the `values` (rows, columns) that are at a suspected floor or ceiling."""
        is_clipped = np.isin(values, self.output_values[[0, -1]][[self.has_floor, self.has_ceiling]])
        return is_clipped if self.positive_class_values is None else is_clipped[:, [-1] * values.shape[1]]

    @property
    def signature(self) -> tuple[object, ...]:
        """Equal for two quantisers that map every answer to the same cell."""
        steps = self.get_steps(np.logspace(-6, 6, 13)) if self.is_coarse else ()
        return (self.has_floor, self.has_ceiling, *(f"{step:.3g}" for step in steps))

    def get_steps(self, values: Floats) -> Floats:
        return get_steps_by_decade(self.steps, self.first_decade, values)

    def compute_cells(self, values: Floats, rounding: Rounding) -> tuple[Floats, Floats]:
        """Return (low, high) of the unrounded value behind each of `values`. NaN stays NaN."""
        low, high = self._invert_rounding(values, rounding)
        if self.positive_class_values is not None and values.shape[1:] == (2,):
            self._extend_clipped_cells(values[:, 1], low[:, 1], high[:, 1])
            low[np.isposinf(high[:, 1]), 0], high[np.isneginf(low[:, 1]), 0] = -np.inf, np.inf
        else:
            self._extend_clipped_cells(values, low, high)
        return low, high

    def _extend_clipped_cells(self, values: Floats, low: Floats, high: Floats) -> None:
        """Make the cells [`low`, `high`] of the `values` at a floor or ceiling one-sided, in place."""
        floor, ceiling = self.output_values[[0, -1]].tolist()
        if self.has_floor:
            is_extreme = values == floor
            inner_ends = np.maximum(high[is_extreme], self._find_clip_boundary(0))
            low[is_extreme], high[is_extreme] = Clip(low=floor).invert_intervals(low[is_extreme], inner_ends)
        if self.has_ceiling:
            is_extreme = values == ceiling
            inner_ends = np.minimum(low[is_extreme], self._find_clip_boundary(-1))
            low[is_extreme], high[is_extreme] = Clip(high=ceiling).invert_intervals(inner_ends, high[is_extreme])

    def compute_probability_cells(self, values: Floats, rounding: Rounding, unit: float) -> tuple[Floats, Floats]:
        """As `compute_cells`, for probabilities, within [0, 1]. A zero may be any value below the smallest shown."""
        low, high = self.compute_cells(values, rounding)
        interior = self.values[(self.values > _TAIL_THRESHOLD) & (self.values < unit - _TAIL_THRESHOLD)]
        if len(interior):
            lows, highs = self._invert_rounding(interior[[0, -1]], rounding)
            # A cut-off may lie within the nearest cell. If that is the only cell, a constant would then fit anything.
            zero_limit, unit_limit = (highs[0], lows[1]) if len(interior) > 1 else (lows[0], highs[1])
            high[values <= 0], low[values >= unit] = min(zero_limit, unit / 2), max(unit_limit, unit / 2)
        else:
            high[values <= 0], low[values >= unit] = unit / 2, unit / 2
        return np.clip(low / unit, 0, 1), np.clip(high / unit, 0, 1)

    def describe_precision(self, rounding: Rounding) -> str:
        if not self.is_coarse:
            return "float32" if self.is_float32 else "precise"
        non_tail = self.values[np.abs(self.values) > _TAIL_THRESHOLD]
        steps = self.get_steps(non_tail[1:-1] if len(non_tail) > 2 else self.values)
        verb = "rounded" if rounding == "nearest" else f"rounded {rounding}"
        if steps.max() < 2 * steps.min():
            return f"{verb} to {steps.max():.6g}"
        return f"{verb} to steps of {steps.min():.6g} to {steps.max():.6g}, by size"

    def _invert_rounding(self, values: Floats, rounding: Rounding) -> tuple[Floats, Floats]:
        below, above = self._get_neighbouring_steps(values)
        if not self.is_coarse:
            return values - below, values + above  # covers every rounding mode
        if rounding == "nearest":
            return values - below / 2, values + above / 2
        if rounding == "toward zero":
            return values - below * (values <= 0), values + above * (values >= 0)
        return (values.copy(), values + above) if rounding == "down" else (values - below, values.copy())

    def _get_neighbouring_steps(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the steps below and above each of `values`."""
        if self.get_steps(np.fmax.reduce(np.abs(values), None, initial=0, keepdims=True)).item() == self.steps[0]:
            return self.steps[:1], self.steps[:1]  # fixed decimals need no logarithm of each value
        # At a power of ten the step towards zero is that of the decade below.
        outward, inward = self.get_steps(np.array([values, values * _PREVIOUS_DECADE_FACTOR]))
        inward = np.where(np.abs(values) - outward / 2 < 10.0 ** _compute_decades(values), inward, outward)
        return np.where(values > 0, inward, outward), np.where(values < 0, inward, outward)

    def _find_clip_boundary(self, end: int) -> float:
        """Return the inner boundary of a clipped extreme's cell. One between levels may replace a rounded value."""
        value, neighbour = self.output_values[[end, 1 if end == 0 else -2]]
        step = self.get_steps(np.array([neighbour]))[0]
        distance_in_steps = abs(neighbour - value) / step
        if not self.is_coarse or abs(distance_in_steps - round(distance_in_steps)) < _ON_STEP_TOLERANCE:
            return float(value)
        return float(value + np.sign(neighbour - value) * step)


def get_steps_by_decade(steps: Floats, first_decade: int, values: Floats) -> Floats:
    """Return the step at each of `values`, where `steps[i]` applies in the decade `first_decade + i`."""
    return steps[np.clip(_compute_decades(values) - first_decade, 0, len(steps) - 1)]


def infer_quantiser(answers: Floats, has_surplus_answers: bool, step: float | None = None) -> Quantiser:
    """Infer the quantiser of `answers`. `step`, if given, is the quantisation step, or 0 for precise answers.

    `has_surplus_answers` means that there are more answers than the fit needs, so treating the two extremes as possibly
    clipped costs little.
    """
    values, counts = np.unique(answers[np.isfinite(answers)], return_counts=True)
    if not len(values):  # labels
        values, counts = np.zeros(1), np.ones(1, dtype=int)
    with np.errstate(over="ignore"):
        is_float32 = bool(np.all(values.astype(np.float32) == values))
    interior = values[1:-1] if len(values) > 2 else values  # a floor or ceiling need not be a quantisation level
    interior = interior[interior != 0]
    # Neighbouring pairs, since every k-th level alone would show a step k times too large.
    interior = interior[np.arange(len(interior)) // 2 % (len(interior) // _MAX_SAMPLE_SIZE + 1) == 0]
    if not len(interior):
        interior = np.ones(1)
    is_float32 = is_float32 and bool(
        np.any(_count_significant_digits(interior, is_float32=False) > _MAX_SHORT_DECIMAL_DIGITS)
    )
    if len(interior) == 1 < len(values) and np.ptp(values) < abs(interior[0]) / 2:  # such as 0.5 between 0.49 and 0.51
        interior = values[values != 0]
    digits = _count_significant_digits(interior, is_float32)
    first_decade, steps = _infer_steps_by_decade(interior, digits)
    regular_step = _infer_regular_step(interior, is_float32) if step is None else step
    max_coarse_digits = _MAX_COARSE_DIGITS_FLOAT32 if is_float32 else _MAX_COARSE_DIGITS_FLOAT64
    is_coarse = regular_step > 0 or (step is None and digits.max() <= max_coarse_digits)
    if is_coarse and not regular_step and len(interior) <= _MIN_GAP_COUNT:
        # A few answers that are all multiples of 0.05 do not prove a step of 0.01.
        multiples, all_multiples = (
            np.round(np.clip(item / steps[0], -1e15, 1e15)).astype(int) for item in (interior, values)
        )
        gaps = [np.gcd.reduce(np.diff(item)) for item in (multiples, all_multiples) if len(item) > 2]
        regular_step = steps[0] * max([np.gcd.reduce([*multiples, 100]), *gaps])
    if step is not None:
        steps = (
            np.full_like(steps, step) if step else np.finfo(float).eps * 10.0 ** (first_decade + np.arange(len(steps)))
        )
    elif _are_float16(interior):
        # The spacing of float16 at the top of each decade. Below 1e-4 it is that of the subnormal numbers.
        decade_ends = np.clip(
            10.0 ** (first_decade + 1 + np.arange(len(steps))) * _PREVIOUS_DECADE_FACTOR,
            1e-4,
            np.finfo(np.float16).max / 2,
        )
        steps, is_coarse = np.spacing(decade_ends.astype(np.float16)).astype(float), True
    quantiser = Quantiser(np.maximum(steps, regular_step), first_decade, bool(is_coarse), is_float32, values)
    if _are_complementary(answers, quantiser):
        values, counts = np.unique(answers[:, 1], return_counts=True)
        quantiser = replace(quantiser, positive_class_values=values)
    may_be_clipped = [False, False]
    if len(values) > 2:
        has_few_digits = _count_significant_digits(values[[0, -1]], is_float32) < np.median(digits) - _CLIP_DIGIT_MARGIN
        is_repeated, has_few_levels = counts[[0, -1]] > 1, np.ptp(values) < _FEW_LEVEL_COUNT * quantiser.steps[0]
        may_be_clipped = (
            has_few_digits
            | (is_repeated | has_surplus_answers | has_few_levels if is_coarse else is_repeated & has_surplus_answers)
        ).tolist()
    return replace(quantiser, has_floor=may_be_clipped[0], has_ceiling=may_be_clipped[1])


def _are_complementary(answers: Floats, quantiser: Quantiser) -> bool:
    """Whether `answers` are two columns [1 − p, p], in some unit and within their rounding."""
    if answers.shape[1:] != (2,) or not len(answers):
        return False
    sums, steps = answers.sum(axis=1), quantiser.get_steps(answers).max(axis=1)
    return any(np.all(np.abs(sums - unit) <= steps + _COMPLEMENT_TOLERANCE * unit) for unit in _PROBABILITY_UNITS)


def _are_float16(values: Floats) -> bool:
    """Whether all are float16 numbers, and some too long in decimal to have been rounded to that."""
    with np.errstate(over="ignore"):
        are_representable = bool(np.all(values.astype(np.float16) == values))
    return are_representable and bool(
        np.any(_count_significant_digits(values, is_float32=False) > _MAX_COARSE_DIGITS_FLOAT64)
    )


def _compute_decades(values: Floats) -> Ints:
    magnitude = np.fmin(np.fmax(np.abs(values), 0), 1e308)
    magnitude = magnitude + np.where(
        (magnitude > _MIN_FLOAT32_COMPLEMENT) & (magnitude < 0.2),
        _COMPLEMENT_DECADE_SLACK,
        _RELATIVE_DECADE_SLACK * magnitude,
    )
    return np.asarray(np.floor(np.log10(np.maximum(magnitude, 1e-290))), dtype=int)


def _bound_storage_error(values: Floats, is_float32: bool) -> Floats:
    """Bound the floating-point error of a short decimal. One computed as 1 − p has the absolute error of 1."""
    magnitude = np.abs(values)
    if is_float32:
        return np.asarray(
            _FLOAT32_STORAGE_ERROR * np.where(magnitude > _MIN_FLOAT32_COMPLEMENT, np.maximum(magnitude, 1), magnitude)
        )
    return np.asarray(
        _FLOAT64_STORAGE_ERROR * np.where(magnitude > _MIN_FLOAT64_COMPLEMENT, np.maximum(magnitude, 1), magnitude)
    )


def _count_significant_digits(values: Floats, is_float32: bool) -> Ints:
    """Return the fewest significant digits that represent each value within its storage error."""
    steps = 10.0 ** (_compute_decades(values)[:, None] - np.arange(17))
    rounding_errors = np.abs(values[:, None] - np.round(values[:, None] / steps) * steps)
    return np.asarray(
        1
        + np.argmax(
            (rounding_errors <= _bound_storage_error(values, is_float32)[:, None]) | (np.arange(17) == 16), axis=1
        )
    )


def _infer_steps_by_decade(values: Floats, digits: Ints) -> tuple[int, Floats]:
    """Return the first decade and the step in each decade, for fixed decimals and significant digits alike.

    The step never decreases with magnitude, and increases at most tenfold per decade.
    """
    decades = _compute_decades(values)
    first_decade = int(decades.min())
    exponents = np.full(min(decades.max() + 20, 300) - first_decade + 1, np.inf)
    np.minimum.at(exponents, np.minimum(decades, 300) - first_decade, decades - digits + 1)
    exponents = np.minimum.accumulate(exponents[::-1])[::-1]
    decade_offsets = np.arange(len(exponents))
    start = max(0, -4 - first_decade) if decades.max() >= -4 else 0  # steps in the tail do not limit the others
    exponents[start:] = np.minimum.accumulate((exponents - decade_offsets)[start:]) + decade_offsets[start:]
    return first_decade, 10.0**exponents


def _infer_regular_step(values: Floats, is_float32: bool) -> float:
    """Return the largest step that divides every gap between `values`, or 0."""
    gaps, storage_error = np.diff(values), _GAP_ERROR_FACTOR * _bound_storage_error(values, is_float32).max()
    gaps = gaps[gaps > storage_error]
    if len(gaps) < _MIN_GAP_COUNT:
        return 0.0
    steps = gaps.min() / np.arange(1, _MAX_GAP_DIVISOR + 1)
    multiples = gaps / steps[:, None]
    allowed_error = storage_error / steps[:, None] * (1 + gaps / gaps.min())
    is_common_step = np.all(
        (np.abs(multiples - np.round(multiples)) <= allowed_error) & (allowed_error < _MAX_STEP_ERROR), axis=1
    )
    return float(gaps.sum() / np.round(multiples[is_common_step][0]).sum()) if is_common_step.any() else 0.0
