"""The thresholds of the numeric inputs, and the bisection that finds one."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from unlogit.inputs.special_values import sample_evenly
from unlogit.methods.term_discovery.sampler import snap_input_values
from unlogit.methods.term_discovery.shapes import compute_last_digit_unit, find_shortest_decimal
from unlogit.methods.trees.scheduler import NO_ANSWER, Scheduler, Search
from unlogit.utils.arrays import Floats

# A threshold on a continuous input is bisected to this fraction of the input's range.
RESOLUTION = 2.0**-16
# With a long tail, the range counts as at most this many interquartile ranges.
_MAX_RANGE_IN_QUARTILES = 64
# Bisection goes on while the bracket holds values with the examples' decimals, if they are at most this many.
_MAX_DECIMAL_VALUE_COUNT = 16
_DECIMAL_SAMPLE_SIZE = 50


@dataclass(eq=False)
class Threshold:
    """The answer changes somewhere between the values `low` and `high`. The model changes at x ≥ `cut`."""

    low: float
    high: float
    cut: float
    # How many terms have it, which makes it likelier in the next.
    use_count: int = 0


class InputThresholds:
    """The known thresholds of one numeric input, in ascending order."""

    def __init__(self, scheduler: Scheduler, input_index: int) -> None:
        self.scheduler, self.schema, self.input_index = scheduler, scheduler.schema, input_index
        self.items: list[Threshold] = []
        self._open_brackets: list[list[float]] = []

    @property
    def has_open_brackets(self) -> bool:
        """Whether the input has a value between the two sides of some threshold."""
        return any(item.low < self._snap_value((item.low + item.high) / 2) < item.high for item in self.items)

    def list_between(self, first: float, second: float) -> list[Threshold]:
        """Return the thresholds that separate two values, in order from `first`."""
        start, stop = (bisect.bisect_right(self.items, value, key=lambda item: item.cut) for value in (first, second))
        return self.items[start:stop] if start <= stop else self.items[stop:start][::-1]

    def wait_for_bisections(self, first: float, second: float) -> Search[bool]:
        """Wait while another search bisects between two values, since it may find the same threshold."""
        low, high, has_waited = min(first, second), max(first, second), False
        while any(start < high and low < stop for start, stop in self._open_brackets):
            has_waited = True
            yield None
        return has_waited

    def bisect_threshold(
        self, row: Floats, other_value: float, is_like_row: Callable[[int], bool]
    ) -> Search[Threshold]:
        """Find where `is_like_row` of an answer's index stops holding, from `row` towards `other_value`."""
        own_value = float(row[self.input_index])
        bracket, own_end = sorted((own_value, other_value)), int(own_value > other_value)
        self._open_brackets.append(bracket)
        try:
            while (value := self._choose_value(*bracket)) is not None:
                index = yield replace_value(row, self.input_index, value)
                bracket[own_end if index != NO_ANSWER and is_like_row(index) else 1 - own_end] = value
        finally:
            self._open_brackets = [other for other in self._open_brackets if other is not bracket]
        return self._add_threshold(*bracket)

    def _add_threshold(self, low: float, high: float) -> Threshold:
        for item in self.list_between(low, high):
            item.low, item.high = max(item.low, low), min(item.high, high)
            return item
        cut = find_shortest_decimal(low, high)
        if not self.schema.continuous_without_step[self.input_index]:
            cut = self._snap_value(cut) if low < self._snap_value(cut) else high
        threshold = Threshold(low, high, cut if cut > low else float(np.nextafter(low, np.inf)))
        bisect.insort(self.items, threshold, key=lambda item: item.cut)
        # A row inside an earlier bracket can reveal a second cut there. Each side must stay between the cuts.
        for first, second in pairwise(self.items):
            first.high = first.high if first.high < second.cut else max(first.cut, second.low)
            second.low = second.low if second.low >= first.cut else first.high
        return threshold

    def _choose_value(self, low: float, high: float) -> float | None:
        """Trees split between training values, and often midway, so the examples' quantiles come first."""
        values, width = self._example_values, high - low
        start, stop = np.searchsorted(values, low, "right"), np.searchsorted(values, high)
        proposals = values[start:stop][(stop - start) // 2 :][:1].tolist()
        if width > self._resolution:
            if 0 < start == stop < len(values):
                midpoint = float(f"{(values[start - 1] + values[start]) / 2:.12g}")
                offset = {low: 0.9, high: -0.9}.get(midpoint, 0.0) * self._resolution
                proposals.append(midpoint + offset)
            proposals += [find_shortest_decimal(low + 0.35 * width, high - 0.35 * width), low + width / 2]
        elif width < _MAX_DECIMAL_VALUE_COUNT * self._decimal_step:
            proposals.append(float(f"{round((low + width / 2) / self._decimal_step) * self._decimal_step:.14g}"))
        if width <= self._resolution:  # an answered row inside the bracket would contradict one of the possible cuts
            answered = self.scheduler.rows[:, self.input_index]
            inner = np.unique(answered[(low < answered) & (answered < high)])
            proposals += inner[len(inner) // 2 :][:1].tolist()
        return next((value for value in map(self._snap_value, proposals) if low < value < high), None)

    def _snap_value(self, value: float) -> float:
        return float(snap_input_values(self.schema, self.input_index, np.array([value]))[0])

    @cached_property
    def _example_values(self) -> Floats:
        values = sample_evenly(self.schema.dense_examples)[:, self.input_index]
        return np.unique(values[np.isfinite(values)])

    @cached_property
    def _resolution(self) -> float:
        item, values = self.schema.inputs[self.input_index], self._example_values
        spread = float(np.ptp(np.quantile(values, [0.25, 0.75]))) if len(values) > 4 else np.inf
        return RESOLUTION * min(item.high - item.low, _MAX_RANGE_IN_QUARTILES * spread)

    @cached_property
    def _decimal_step(self) -> float:
        """The unit of the last digit that real values have."""
        if not self.schema.continuous_without_step[self.input_index]:
            return float(self.schema.steps[self.input_index]) or 1.0
        sample = self._example_values[:: 1 + len(self._example_values) // _DECIMAL_SAMPLE_SIZE]
        return min((compute_last_digit_unit(value) for value in sample.tolist() if value), default=0.0)


def replace_value(row: Floats, input_index: int | list[int], value: float | Floats) -> Floats:
    row = row.copy()
    row[input_index] = value
    return row
