"""The default tolerance, which follows the spread and the printed decimals of the answers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unlogit.observation.observation_model import ObservationModel
from unlogit.observation.quantiser import Quantiser, Rounding, infer_quantiser
from unlogit.utils.arrays import Floats
from unlogit.workflows.comparison.scored_rows import RowGaps

# From this many rows, the given rows alone set the spread of the answers.
MIN_SPREAD_ROW_COUNT = 20
# The documented default `tolerance`, as a fraction of the spread of the answers.
_RELATIVE_TOLERANCE = 1e-4
# The tolerance is at least this fraction of the answers' size: some tens of roundoffs in float32, and more in float64.
_FLOAT32_RELATIVE_ERROR, _FLOAT64_RELATIVE_ERROR = 2e-6, 1e-12
# Rounding to decimals counts as a way to print an answer if it loses at most this fraction of the spread.
_MAX_ROUNDING_FRACTION = 0.02
_MAX_SAMPLE_SIZE = 20_000
_ROUNDING_NAMES: dict[Rounding, str] = {
    "nearest": "rounded",
    "down": "rounded down",
    "up": "rounded up",
    "toward zero": "truncated",
}


class DefaultTolerance(NamedTuple):
    base: float
    # Half of the step to which one side rounds, or 0, and that side's index.
    half_step: float = 0.0
    rounded_side_index: int = 0

    @property
    def value(self) -> float:
        return self.base + self.half_step


def choose_tolerance(measurements: Sequence[RowGaps], is_documented: Sequence[bool]) -> DefaultTolerance:
    """`measurements` start with that of the given rows. The answers of a documented side are never taken as rounded."""
    values = _collect_values(measurements)
    if values is None:
        return DefaultTolerance(0.0)
    has_enough_given_rows = measurements[0].is_paired.sum() >= MIN_SPREAD_ROW_COUNT
    spread_values = _collect_values(measurements[:1]) if has_enough_given_rows else values
    spreads = [spread for side_values in spread_values or values if (spread := measure_spread(side_values))]
    size = min(float(np.nanquantile(np.abs(side_values), 0.95)) for side_values in values)
    spread, quantisers = min(spreads, default=size), [infer_quantiser(item, False) for item in values]
    relative_error = _FLOAT32_RELATIVE_ERROR if any(item.is_float32 for item in quantisers) else _FLOAT64_RELATIVE_ERROR
    base = _round_down(max(_RELATIVE_TOLERANCE * spread, relative_error * size))
    for index in (0, 1):
        step = _find_decimal_step(quantisers[index], values[index])
        is_fine = base < step / 2 <= _MAX_ROUNDING_FRACTION * spread
        if is_fine and not is_documented[index] and _is_rounded_copy(values[index], values[1 - index], step):
            return DefaultTolerance(base, step / 2, index)
    return DefaultTolerance(base)


def measure_spread(values: Floats) -> float:
    """Return the range of the middle 90% of `values`, or their whole range if that is 0."""
    low, high = np.nanquantile(values, [0.05, 0.95])
    return float(high - low or np.nanmax(values) - np.nanmin(values))


def describe_rounding(measurements: Sequence[RowGaps], tolerance: float) -> str:
    """Return a sentence if one side's answers are the other's after rounding, else ""."""
    values = _collect_values(measurements)
    if values is None or values[0].shape != values[1].shape or len(values[0]) < MIN_SPREAD_ROW_COUNT:
        return ""
    for index, (letter, other_letter) in enumerate(("AB", "BA")):
        quantiser = infer_quantiser(values[index], False)
        step = float(quantiser.get_steps(np.nanmedian(values[index])[None])[0]) if quantiser.is_coarse else 0.0
        for rounding, name in _ROUNDING_NAMES.items() if step else ():
            rounded = ObservationModel((step,), rounding=rounding).quantise_outputs(values[1 - index])
            if np.mean(np.abs(rounded - values[index]) <= min(tolerance, step / 4) + 1e-9 * step) > 0.995:
                return f"The answers of model {letter} are those of model {other_letter}, {name} to {step:.6g}."
    return ""


def _collect_values(measurements: Sequence[RowGaps]) -> tuple[Floats, Floats] | None:
    """Return both sides' values on a sample of the rows that both answered."""
    pairs = []
    for item in measurements:
        indices = np.flatnonzero(item.is_paired)
        if len(indices := indices[:: len(indices) // _MAX_SAMPLE_SIZE + 1]):
            pairs.append((item.a.values[indices], item.b.values[indices]))
    if not pairs:
        return None
    a, b = (np.vstack(side_values) for side_values in zip(*pairs, strict=True))
    return np.where(np.isinf(a), np.nan, a), np.where(np.isinf(b), np.nan, b)


def _find_decimal_step(quantiser: Quantiser, values: Floats) -> float:
    """Return the unit of the last printed decimal, which is at most 1, or 0 for answers that are not rounded to one."""
    if not quantiser.is_coarse:
        return 0.0
    step = float(quantiser.get_steps(np.nanmax(np.abs(values))[None])[0])
    return min(step, 1.0) if step > 1 or math.isclose(step, 10.0 ** round(math.log10(step)), rel_tol=1e-3) else 0.0


def _is_rounded_copy(values: Floats, other_values: Floats, step: float) -> bool:
    """Whether `values` may be the other side's, rounded to nearest. If not, a gap below the step is a real change."""
    if values.shape != other_values.shape:
        return False
    offsets = np.abs(other_values / step - np.round(other_values / step))
    errors = (values - other_values) / step
    is_truncated = max(np.mean(np.abs(errors + shift) <= 0.5) for shift in (-0.5, 0.5)) > np.mean(np.abs(errors) <= 0.5)
    return bool(np.mean(offsets > 1e-4) > 0.5 and np.nanmax(np.abs(errors)) > 0.25 and not is_truncated)


def _round_down(value: float) -> float:
    """Keep one significant digit."""
    if not 0 < value < math.inf:
        return 0.0
    exponent = math.floor(math.log10(value))
    return float(f"{math.floor(value / 10.0**exponent + 1e-9)}e{exponent}")
