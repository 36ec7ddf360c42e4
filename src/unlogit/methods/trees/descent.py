"""Finding the terms of a sum of trees, by moving mispredicted rows towards a base row.

Any such sum is a unique sum of corner boxes: conjunctions of "this input lies beyond this threshold, seen from the base
row". A mispredicted row that is predicted rightly once any input moves nearer to the base is the corner of a missing
box, and its residual is that box's weight. A box that was wrongly added is found again, with the opposite weight.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from unlogit.methods.trees.box_sum import BoxSum
from unlogit.methods.trees.boxes import Condition
from unlogit.methods.trees.scheduler import MISSING, Search
from unlogit.methods.trees.thresholds import InputThresholds, Threshold, replace_value
from unlogit.utils.arrays import Floats, Ints, Mask

# A row starts at most this many descents that end without a new box, so that the search ends.
_MAX_FAILURE_COUNT = 8
# A condition is as likely in the next box as its count in earlier boxes to this power. Empirical.
_USE_EXPONENT = 0.7
# The inputs that are reset together hold this many required ones on average, so both outcomes are about as likely.
_GROUP_SIZE = 0.7
# The expected number of a box's conditions is the mean over this many boxes, and at least this many are yet to come.
_RECENT_BOX_COUNT, _MIN_EXPECTED_COUNT = 50, 0.3
_MAX_SIMILAR_ROW_COUNT = 30


@dataclass(eq=False)
class _Descent:
    # The answer to the simplest mispredicted row so far.
    index: int
    # By input: the box's conditions so far, with the threshold of each that has one.
    conditions: dict[int, tuple[Condition, Threshold | None]] = field(default_factory=dict)


class DescentPlanner:
    def __init__(self, box_sum: BoxSum, thresholds: list[InputThresholds]) -> None:
        self.box_sum, self.scheduler, self.thresholds = box_sum, box_sum.scheduler, thresholds
        self._base = box_sum.base_row.copy()
        self._running: list[_Descent] = []
        self._failure_counts = Counter[int]()
        # By (input, value): how many boxes have that level or missing value.
        self._use_counts = Counter[tuple[int, float]]()
        # For each row, the number of inputs in which it differs from the base row.
        self._distances = np.zeros(0, dtype=int)

    def iterate_searches(self, may_start: Callable[[], bool]) -> Iterator[Search[None] | None]:
        """Yield descents from the simplest mispredicted rows, until there is none or `may_start` is false."""
        while (index := self._choose_start() if may_start() else None) is not None or self._running:
            yield None if index is None else self._find_box(_Descent(index))

    def _get_row(self, descent: _Descent) -> Floats:
        return self.scheduler.rows[descent.index]

    def _choose_start(self) -> int | None:
        """Skip the rows that a running descent's box probably explains."""
        rows = self.scheduler.rows
        self._distances = np.r_[self._distances, (rows[len(self._distances) :] != self._base).sum(axis=1)]
        is_wrong = self.box_sum.find_errors()
        is_wrong[[index for index, count in self._failure_counts.items() if count >= _MAX_FAILURE_COUNT]] = False
        indices = np.flatnonzero(is_wrong)
        for descent in self._running:
            row = self._get_row(descent)
            moved = np.flatnonzero(row != self._base)
            indices = indices[~self._share_direction(rows[indices[:, None], moved], row, moved).all(axis=1)]
        for descent in self._running:
            indices = indices[~self._share_residual(indices, descent.index)]
        return int(indices[np.argmin(self._distances[indices])]) if len(indices) else None

    def _share_direction(self, values: Floats, row: Floats, input_indices: Ints) -> Mask:
        """Return which `values` of `input_indices` differ from the base row's in the way that `row` does."""
        own, base = row[input_indices], self._base[input_indices]
        is_level = self.scheduler.schema.categorical[input_indices] | (own == MISSING)
        return np.where(
            is_level, values == own, np.where(own > base, (values > base) & (values < MISSING), values < base)
        )

    def _share_residual(self, indices: Ints, index: int) -> Mask:
        box_sum = self.box_sum
        gaps = np.abs(box_sum.get_residuals(indices) - box_sum.get_residuals(index))
        return np.asarray((gaps <= box_sum.get_tolerances(indices) + box_sum.get_tolerances(index)).all(axis=1))

    def _find_box(self, descent: _Descent) -> Search[None]:
        start_index = descent.index
        self._running.append(descent)
        try:
            yield from self._try_common_part(descent)
            yield from self._reset_inputs(descent)
            yield from self._find_conditions(descent)
        finally:
            self._running.remove(descent)
        term_count = len(self.box_sum.terms)
        if self.box_sum.is_wrong(descent.index):
            self._add_box(descent)
        self._failure_counts[start_index] += len(self.box_sum.terms) == term_count

    def _add_box(self, descent: _Descent) -> None:
        if len(descent.conditions) < np.sum(self._get_row(descent) != self._base):
            return  # another descent's box interrupted this one
        self.box_sum.absorb_residual(tuple(sorted(item[0] for item in descent.conditions.values())), descent.index)
        for condition, threshold in descent.conditions.values():
            if threshold is None:
                self._use_counts[condition.input_index, condition.low] += 1
            else:
                threshold.use_count += 1

    def _accept_answer(self, descent: _Descent, index: int) -> bool:
        """Move the descent to answer `index`, if that is mispredicted too."""
        if is_wrong := self.box_sum.is_wrong(index):
            descent.index = index
        return is_wrong

    def _try_values(self, descent: _Descent, input_indices: int | list[int], values: float | Floats) -> Search[bool]:
        return self._accept_answer(descent, (yield replace_value(self._get_row(descent), input_indices, values)))

    def _try_common_part(self, descent: _Descent) -> Search[None]:
        """Rows with the same residual probably lie in the same box, and then so does what they share."""
        indices, common = np.flatnonzero(self.box_sum.find_errors()), self._get_row(descent)
        all_inputs = np.arange(len(common))
        for other in self.scheduler.rows[
            indices[self._share_residual(indices, descent.index)][:_MAX_SIMILAR_ROW_COUNT]
        ]:
            if (is_shared := self._share_direction(other, common, all_inputs) & (common != self._base)).any():
                nearer = np.where(common > self._base, np.minimum(common, other), np.maximum(common, other))
                common = np.where(is_shared, nearer, self._base)
        self._accept_answer(descent, (yield common))

    def _is_level(self, input_index: int, value: float) -> bool:
        return bool(self.scheduler.schema.categorical[input_index]) or value == MISSING

    def _weigh_input(self, input_index: int, value: float) -> float:
        """Return how likely the missing box is to read an input that has `value`, up to a common factor."""
        if self._is_level(input_index, value):
            return float((1 + self._use_counts[input_index, value]) ** _USE_EXPONENT)
        items = self.thresholds[input_index].list_between(self._base[input_index], value)
        return float((1 + sum(item.use_count for item in items)) ** _USE_EXPONENT)

    def _reset_inputs(self, descent: _Descent) -> Search[None]:
        """Reset inputs to the base row's values while the row stays mispredicted, by generalised binary splitting."""
        row, base = self._get_row(descent), self._base
        weights = {index: self._weigh_input(index, row[index]) for index in np.flatnonzero(row != base).tolist()}
        undecided, required_count = sorted(weights, key=weights.__getitem__), 0
        mean_count = np.mean([len(term.box) or 1 for term in self.box_sum.terms[-_RECENT_BOX_COUNT:]])

        def count_least_likely(indices: list[int], fraction: float) -> int:
            sums = np.cumsum([weights[index] for index in indices])
            return max(1, int(np.sum(sums <= fraction * sums[-1])))

        while len(undecided) > (0 if required_count else 1) and self.box_sum.is_wrong(descent.index):
            count = count_least_likely(undecided, _GROUP_SIZE / max(_MIN_EXPECTED_COUNT, mean_count - required_count))
            group, undecided = undecided[:count], undecided[count:]
            if (yield from self._try_values(descent, group, base[group])):
                continue
            while len(group) > 1:
                count = count_least_likely(group, 0.6)
                half, rest = group[:count], group[count:]
                if (yield from self._try_values(descent, half, base[half])):
                    group = rest
                else:
                    group, undecided = half, rest + undecided
            required_count += 1

    def _find_conditions(self, descent: _Descent) -> Search[None]:
        """Move each numeric input to its threshold. One query confirms all those that are known already."""
        row, inner = self._get_row(descent), dict[int, Threshold | None]()
        for index in np.flatnonzero(row != self._base).tolist():
            if self._is_level(index, row[index]):
                descent.conditions[index] = Condition(index, float(row[index]), float(row[index])), None
            elif self.box_sum.is_wrong(descent.index):
                inner[index] = yield from self._find_cell(descent, index)
        known = {index: threshold for index, threshold in inner.items() if threshold}
        values = np.array([self._get_sides(index, threshold)[1] for index, threshold in known.items()])
        are_confirmed = yield from self._try_values(descent, list(known), values)
        for index, threshold in inner.items():
            if not (threshold and are_confirmed):
                threshold = yield from self._find_threshold(descent, index, threshold)
            if threshold:
                condition = Condition.from_cut(index, threshold.cut, threshold.cut > self._base[index])
                descent.conditions[index] = condition, threshold

    def _get_sides(self, input_index: int, threshold: Threshold) -> tuple[float, float]:
        """Return the values beside `threshold`: the one on the base row's side, and the one beyond."""
        sides = threshold.low, threshold.high
        return sides if threshold.cut > self._base[input_index] else sides[::-1]

    def _find_cell(self, descent: _Descent, input_index: int) -> Search[Threshold | None]:
        """Move into the first cell between known thresholds that is mispredicted, and return its inner threshold."""
        items = self.thresholds[input_index].list_between(self._base[input_index], self._get_row(descent)[input_index])
        # Cell k lies beyond k of the thresholds.
        sums = np.cumsum([0.0, 1.0, *(1 + item.use_count**_USE_EXPONENT for item in items)])
        first, last = 0, len(items)
        while first < last:
            cell = first + int(np.argmin(np.abs(sums[first + 1 : last + 1] - (sums[first] + sums[last + 1]) / 2)))
            is_wrong = yield from self._try_values(descent, input_index, self._get_sides(input_index, items[cell])[0])
            first, last = (first, cell) if is_wrong else (cell + 1, last)
        return items[first - 1] if first else None

    def _find_threshold(self, descent: _Descent, input_index: int, inner: Threshold | None) -> Search[Threshold | None]:
        """Return `inner` or a new threshold in the cell beyond it, or None if the row needs no threshold here."""
        thresholds = self.thresholds[input_index]
        while self.box_sum.is_wrong(descent.index) and self._get_row(descent)[input_index] != self._base[input_index]:
            near_value = self._get_sides(input_index, inner)[1] if inner else float(self._base[input_index])
            if inner and (yield from self._try_values(descent, input_index, near_value)):
                return inner
            if (row := self._get_row(descent))[input_index] == near_value:
                return inner
            has_waited = yield from thresholds.wait_for_bisections(near_value, row[input_index])
            if thresholds.list_between(near_value, row[input_index]):
                previous, inner = inner, (yield from self._find_cell(descent, input_index))
                has_waited |= inner is not previous
            if not has_waited:
                return (
                    yield from thresholds.bisect_threshold(
                        self._get_row(descent), near_value, lambda index: self._accept_answer(descent, index)
                    )
                )
        return None
