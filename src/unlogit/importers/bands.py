"""Making the bins of one input mutually exclusive, as a scorecard means them, or refusing them.

A model adds its terms, but a scorecard selects one row for each input. The two agree only if the bins are disjoint.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from unlogit.importers.bin_notation import contains_value
from unlogit.importers.term_rows import Notation
from unlogit.inputs.input import Input
from unlogit.models.factors import Bin, Factor, Level, Term
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_LEVELS


@dataclass(frozen=True)
class Coefficient:
    """The weight of one term in one score, and the row that states it."""

    score_name: str
    term: Term
    weight: float
    rounding_error: float
    notation: Notation
    line_number: int
    text: str


def resolve_bands(
    coefficients: list[Coefficient], item: Input, has_points: bool
) -> tuple[list[Coefficient], list[str]]:
    """Return coefficients whose sum is the row that applies, and notes. All are indicators of `item`, in one score."""
    bands = [(band, factor) for band in coefficients if isinstance(factor := band.term[0], Bin)]
    others = [band for band in coefficients if not isinstance(band.term[0], Bin)]
    notes: list[str] = []
    if overlap := _find_overlap(bands, item):
        if len(bands) > MAX_LEVELS:  # resolving them takes quadratic time
            raise InputError(
                f"line {bands[0][0].line_number}: {item.name!r} has {len(bands):,} bins that overlap; the limit is "
                f"{MAX_LEVELS:,}. Write disjoint bins."
            )
        extents = [_compute_extent(interval, item) for _, interval in bands]
        # A last bin that only closes the other end shows that the bins are alternatives.
        is_closed = min(low for low, _ in extents) == -math.inf and max(high for _, high in extents) == math.inf
        are_comparisons = all(band.notation == "comparison" for band, _ in bands)
        is_selection = is_closed or (has_points and not are_comparisons)
        if is_selection and (trimmed_bands := _apply_first_match(bands, item)):
            bands = trimmed_bands
            notes.append(f"The bins of {item.name!r} overlap, so each value takes the first bin that matches it.")
        elif are_comparisons and not has_points:
            return coefficients, [f"The conditions on {item.name!r} overlap, and their coefficients are added."]
        else:
            first, second = sorted(overlap, key=lambda band: band.line_number)
            raise InputError(
                f"lines {first.line_number} and {second.line_number}: the bins {shorten_repr(first.text)} and "
                f"{shorten_repr(second.text)} overlap. Write disjoint bins such as [18, 25), or write steps that add "
                f"up as terms in brackets, such as [{item.name} >= 25]."
            )
    for index, other in enumerate(others):
        for band, interval in bands:
            is_exclusive = has_points or band.notation == "band"
            if is_exclusive and isinstance(level := other.term[0], Level) and contains_value(interval, level.code):
                error = other.rounding_error + band.rounding_error
                others[index] = replace(other, weight=other.weight - band.weight, rounding_error=error)
                notes.append(
                    f"{shorten_repr(other.text)} takes precedence over the bin {shorten_repr(band.text)}, so its term "
                    "has the difference of their weights."
                )
    resolved = [*(replace(band, term=(interval,)) for band, interval in bands), *others]
    return sorted(resolved, key=lambda band: band.line_number), notes


def find_gaps(factors: list[Factor], item: Input, within_range: bool = True) -> list[Bin]:
    """Return the intervals of the numeric input `item` that have values but none of the bins in `factors`."""
    intervals = sorted((factor for factor in factors if isinstance(factor, Bin)), key=lambda interval: interval.low)
    codes = {factor.code for factor in factors if isinstance(factor, Level)}
    input_index = intervals[0].input_index
    gaps, covered = [], Bin(input_index, high=-math.inf)
    for interval in [*intervals, Bin(input_index, low=math.inf)]:
        gap = Bin(input_index, covered.high, interval.low, not covered.includes_high, not interval.includes_low)
        low, high = _compute_extent(gap, item)
        if within_range:
            low, high = max(low, item.low), min(high, item.high)
        value_count = high - low + 1 if item.kind != "continuous" or low == high else math.inf
        # With a step of 0.01, nothing lies between bins that end at 9.99 and start at 10.
        is_within_step = not (gap.includes_low or gap.includes_high) and gap.high - gap.low < 1.5 * item.step
        if (
            low <= high
            and low < math.inf
            and high > -math.inf
            and sum(low <= code <= high for code in codes) < value_count
            and not is_within_step
        ):
            gaps.append(gap)
        covered = max(covered, interval, key=lambda candidate: (candidate.high, candidate.includes_high))
    return gaps


def _compute_extent(interval: Bin, item: Input) -> tuple[float, float]:
    """Return the smallest and largest value of the input's type in `interval`."""
    low, high = interval.low, interval.high
    if math.isfinite(low):
        low = low if interval.includes_low else math.nextafter(low, math.inf)
        low = low if item.kind == "continuous" else math.ceil(low)
    if math.isfinite(high):
        high = high if interval.includes_high else math.nextafter(high, -math.inf)
        high = high if item.kind == "continuous" else math.floor(high)
    return low, high


def _find_overlap(bands: list[tuple[Coefficient, Bin]], item: Input) -> tuple[Coefficient, Coefficient] | None:
    extents = [(_compute_extent(interval, item), band) for band, interval in bands]
    ordered = sorted((pair for pair in extents if pair[0][0] <= pair[0][1]), key=lambda pair: pair[0])
    return next(((below[1], above[1]) for below, above in pairwise(ordered) if above[0][0] <= below[0][1]), None)


def _apply_first_match(bands: list[tuple[Coefficient, Bin]], item: Input) -> list[tuple[Coefficient, Bin]] | None:
    """Trim from each one-sided bin the earlier bins at its open end. Return None unless that removes all overlap."""
    trimmed_bands: list[tuple[Coefficient, Bin]] = []
    for band, interval in bands:
        low, high = _compute_extent(interval, item)
        inner_bins = [
            earlier
            for _, earlier in trimmed_bands
            if low <= (extent := _compute_extent(earlier, item))[0] and extent[1] <= high
        ]
        if inner_bins:
            extents = sorted(_compute_extent(inner, item) for inner in inner_bins)
            if any(_get_next_value(below[1], item) < above[0] for below, above in pairwise(extents)):
                return None  # the rest of `interval` is not one interval
            first, last = min(inner_bins, key=lambda inner: inner.low), max(inner_bins, key=lambda inner: inner.high)
            if low == first.low == -math.inf:
                interval = replace(interval, low=last.high, includes_low=not last.includes_high)
            elif high == last.high == math.inf:
                interval = replace(interval, high=first.low, includes_high=not first.includes_low)
            low, high = _compute_extent(interval, item)
            if low > high:
                return None
        trimmed_bands.append((band, interval))
    return None if _find_overlap(trimmed_bands, item) else trimmed_bands


def _get_next_value(value: float, item: Input) -> float:
    return math.nextafter(value, math.inf) if item.kind == "continuous" else value + 1
