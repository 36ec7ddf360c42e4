"""Sets of rows, as boxes with a union of intervals on each axis."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Composite
from unlogit.models.number_format import format_exact_number
from unlogit.utils.arrays import Codes, Floats, Mask

# A point between numbers: (x, False) is just below x, and (x, True) is just above it.
type Cut = tuple[float, bool]
type Interval = tuple[Cut, Cut]
# An input's index, or a function of several inputs.
type Axis = int | Composite
# The rows that lie in every subset. An absent axis is unrestricted.
type Region = Mapping[Axis, Subset]

MIN_CUT: Cut = (-math.inf, False)
MAX_CUT: Cut = (math.inf, False)
_MAX_DESCRIBED_INTERVALS = 5


@dataclass(frozen=True)
class Subset:
    """The values of one axis. `intervals` are sorted and disjoint."""

    intervals: tuple[Interval, ...] = ()
    has_missing: bool = False

    def __bool__(self) -> bool:
        return bool(self.intervals) or self.has_missing

    def intersect_with(self, other: Subset) -> Subset:
        shorter, longer = sorted((self.intervals, other.intervals), key=len)
        intervals = []
        for low, high in shorter:
            index = bisect_right(longer, low, key=lambda interval: interval[1])
            while index < len(longer) and longer[index][0] < high:
                intervals.append((max(low, longer[index][0]), min(high, longer[index][1])))
                index += 1
        return Subset(tuple(intervals), self.has_missing and other.has_missing)

    def contains_values(self, values: Floats) -> Mask:
        is_inside = np.isnan(values) & self.has_missing
        for interval in self.intervals:
            is_inside |= convert_to_bin(0, interval)(values) > 0
        return is_inside


MISSING_VALUES = Subset((), True)
PRESENT_VALUES = Subset(((MIN_CUT, MAX_CUT),))


def build_subset(low: Cut, high: Cut) -> Subset:
    return Subset(((low, high),) if low < high else ())


def build_level_subset(code: int) -> Subset:
    """Adjacent levels have adjacent intervals, so that their union is a single one."""
    return build_subset((code, False), (code + 1, False))


def unite_subsets(subsets: Iterable[Subset]) -> Subset:
    subsets = list(subsets)
    intervals: list[Interval] = []
    for low, high in sorted(interval for subset in subsets for interval in subset.intervals):
        if intervals and low <= intervals[-1][1]:
            intervals[-1] = (intervals[-1][0], max(high, intervals[-1][1]))
        else:
            intervals.append((low, high))
    return Subset(tuple(intervals), any(subset.has_missing for subset in subsets))


def intersect_regions(first: Region, second: Region) -> Region | None:
    """Return None if the intersection is empty."""
    if not first or not second:
        return first or second
    region = dict(first)
    for axis, subset in second.items():
        region[axis] = subset.intersect_with(first[axis]) if axis in first else subset
        if not region[axis]:
            return None
    return region


def convert_to_bin(input_index: int, interval: Interval) -> Bin:
    (low, excludes_low), (high, includes_high) = interval
    return Bin(input_index, low, high, not excludes_low, includes_high)


def round_to_integers(interval: Interval) -> tuple[float, float]:
    """Return the least and the greatest integer in `interval`. If there is none, the first exceeds the second."""
    (low, excludes_low), (high, includes_high) = interval
    return (
        float(np.floor(low) + 1 if excludes_low else np.ceil(low)),
        float(np.floor(high) if includes_high else np.ceil(high) - 1),
    )


def list_codes(subset: Subset) -> list[int]:
    """Return the integers in a bounded subset."""
    return [code for low, high in map(round_to_integers, subset.intervals) for code in range(int(low), int(high) + 1)]


def restrict_to_domain(axis: Axis, subset: Subset, schema: Schema) -> Subset:
    """Return the values of `subset` that rows of `schema` can have, ignoring constraints."""
    if isinstance(axis, Composite):
        low, high = axis.compute_range(schema)
        return subset.intersect_with(build_subset((low, False), (high, True)) if low <= high else PRESENT_VALUES)
    item = schema.inputs[axis]
    ranges = [(item.low, item.high), *((value, value) for value in item.special)]
    domain = unite_subsets(Subset((((low, False), (high, True)),), item.missing) for low, high in ranges)
    subset = subset.intersect_with(domain)
    if item.kind == "continuous":
        return subset
    ends = map(round_to_integers, subset.intervals)
    return replace(subset, intervals=tuple(((low, False), (high, True)) for low, high in ends if low <= high))


def is_reachable(region: Region, schema: Schema) -> bool:
    return all(restrict_to_domain(axis, subset, schema) for axis, subset in region.items())


def contains_rows(region: Region, rows: Codes) -> Mask:
    is_inside = np.ones(len(rows), dtype=bool)
    for axis, subset in region.items():
        is_inside &= subset.contains_values(axis.evaluate_rows(rows) if isinstance(axis, Composite) else rows[:, axis])
    return is_inside


def describe_region(region: Region, schema: Schema) -> str:
    """Return a condition such as "age is missing and 0 <= pay < 5", for the rows of `schema` in `region`."""
    conditions = []
    for axis, subset in region.items():
        item = Input(axis.format_name(schema)) if isinstance(axis, Composite) else schema.inputs[axis]
        subset = restrict_to_domain(axis, subset, schema)
        if item.kind == "categorical":
            texts = [f"{item.name} is {item.levels[code]!r}" for code in list_codes(subset)]
        else:
            texts = [_describe_interval(item, interval) for interval in subset.intervals]
        texts = texts[:_MAX_DESCRIBED_INTERVALS] + [f"{item.name} is missing"] * subset.has_missing
        conditions.append(f"({' or '.join(texts)})" if len(texts) > 1 and len(region) > 1 else " or ".join(texts))
    return " and ".join(conditions) or "the inputs have any values"


def _describe_interval(item: Input, interval: Interval) -> str:
    (low, _), (high, _) = interval
    if low == high:
        return f"{item.name} = {format_exact_number(low)}"
    return convert_to_bin(0, interval).format_for_input(item)[1:-1]
