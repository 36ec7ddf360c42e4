"""Recovering one decision tree.

Each round induces a tree from the answers. A split without a witness is tested, which gives it one or finds another
condition. Each leaf is queried at its corners, until its rows span the region that its ancestors give it.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from unlogit.methods.trees.boxes import Condition
from unlogit.methods.trees.induction import Node, TreeInducer, Witness
from unlogit.methods.trees.scheduler import MAX_VALUE, MISSING, NO_ANSWER, Scheduler, Search
from unlogit.methods.trees.thresholds import InputThresholds, Threshold, replace_value
from unlogit.utils.arrays import Floats, Ints

_CONCURRENCY = 64
# A leaf whose answer others share may hide one of them, which a corner finds with probability 2^−depth. Empirical.
_SHARED_LEAF_CORNER_COUNT = 16
_MAX_CORNERS_PER_ROUND = 3
# A pair of near rows is selected from this many rows of each side.
_PAIR_POOL_SIZE = 40
_MAX_SEARCHES_PER_LEAF = 4
_MAX_ATTEMPT_COUNT = 2


@dataclass(frozen=True, eq=False)
class Region:
    """For each input: the least and the greatest value of a leaf, and its levels or missing value."""

    low: Floats
    high: Floats
    levels: dict[int, list[float]]


class TreeSearch:
    def __init__(self, scheduler: Scheduler, thresholds: list[InputThresholds], rng: np.random.Generator) -> None:
        self.scheduler, self.schema, self.thresholds, self._rng = scheduler, scheduler.schema, thresholds, rng
        self.conditions: list[Condition] = []
        self.leaves: list[Node] = []
        self._condition_thresholds: dict[int, Threshold] = {}
        self._witnesses: list[Witness] = []
        self._corner_indices: list[int] = []
        self._attempt_counts = Counter[object]()

    def induce_tree(self) -> tuple[TreeInducer, list[Node]]:
        """Set `leaves` from the answers so far."""
        self.scheduler.read_new_rows()
        rows = self.scheduler.rows
        is_met = np.array([condition.evaluate_rows(rows) for condition in self.conditions], dtype=bool)
        inducer = TreeInducer(
            np.ascontiguousarray(is_met.reshape(-1, len(rows)).T), self._number_answers(), self._witnesses
        )
        nodes = list(inducer.iterate_nodes())
        self.leaves = [node for node in nodes if node.condition_index is None]
        return inducer, nodes

    def refine_tree(self) -> bool:
        """Induce a tree and query to test it. Return whether anything was left to test."""
        (inducer, nodes), query_count = self.induce_tree(), self.scheduler.oracle.query_count
        searches, corners, unconfirmed_paths = list[Search[None]](), list[Floats](), set[tuple[tuple[int, bool], ...]]()
        is_corner = np.isin(np.arange(len(inducer.classes)), self._corner_indices)
        for node in nodes:
            if any(node.path[:depth] in unconfirmed_paths for depth in range(len(node.path))):
                continue  # its ancestor may be replaced
            key = frozenset(node.path), node.condition_index
            if not node.is_established and self._attempt_counts[key] < _MAX_ATTEMPT_COUNT:
                unconfirmed_paths.add(node.path)
                self._attempt_counts[key] += 1
                searches += self._plan_searches(node, inducer.classes)
            elif node.condition_index is None:
                min_count = _SHARED_LEAF_CORNER_COUNT * inducer.is_shared[inducer.classes[node.row_indices[0]]]
                corners += self._choose_corners(node, min_count - int(is_corner[node.row_indices].sum()))
        self._corner_indices += self.scheduler.query_rows(np.array(corners)).tolist()
        self.scheduler.run_searches(iter(searches), _CONCURRENCY)
        return self.scheduler.oracle.query_count > query_count or bool(unconfirmed_paths)

    def find_threshold_witness(self) -> Witness | None:
        """Search between two random rows with different answers. Return None unless a threshold separates them."""
        classes, (first, *others) = self._number_answers(), self._rng.permutation(len(self.scheduler.rows)).tolist()
        second, witness_count = (
            next((index for index in others if classes[index] != classes[first]), first),
            len(self._witnesses),
        )
        self.scheduler.run_searches(iter([self._find_witness(first, second)]), 1)
        return self.get_latest_threshold_witness() if len(self._witnesses) > witness_count else None

    def get_latest_threshold_witness(self) -> Witness | None:
        """Return the latest witness, if it is that of a threshold."""
        return next((item for item in self._witnesses[-1:] if item.condition_index in self._condition_thresholds), None)

    def _number_answers(self) -> Ints:
        return np.unique(self.scheduler.oracle.get_answers().to_matrix(), axis=0, return_inverse=True)[1]

    def _find_region(self, node: Node) -> Region:
        schema = self.schema
        low, high = schema.low.copy(), schema.high.copy()
        levels = {
            index: [*map(float, range(len(item.levels))), *[MISSING] * item.missing]
            for index, item in enumerate(schema.inputs)
            if item.levels or item.missing
        }
        for condition_index, is_met in node.path:
            index, start, stop = self.conditions[condition_index]
            if index in levels:
                levels[index] = [level for level in levels[index] if (start <= level <= stop) == is_met]
            if (threshold := self._condition_thresholds.get(condition_index)) and is_met:
                low[index] = max(low[index], threshold.high)
            elif threshold:
                high[index] = min(high[index], threshold.low)
            elif is_met and start == MISSING:
                low[index], high[index] = MISSING, -MISSING
        return Region(low, high, levels)

    def _choose_corners(self, leaf: Node, min_count: int) -> list[Floats]:
        """Return rows of the leaf's region, with the extreme values and the levels that its rows lack."""
        region, rows, rng = self._find_region(leaf), self.scheduler.rows[leaf.row_indices], self._rng
        has_ends = ~self.schema.categorical & (region.low <= region.high)
        lacks_low = has_ends & (rows.min(axis=0) > region.low)
        lacks_high = has_ends & (np.where(rows == MISSING, -np.inf, rows).max(axis=0) < region.high)
        lacking = {index: set(levels) - set(rows[:, index].tolist()) for index, levels in region.levels.items()}
        corners = list[Floats]()
        while len(corners) < _MAX_CORNERS_PER_ROUND and (
            len(corners) < min_count or lacks_low.any() or lacks_high.any() or any(lacking.values())
        ):
            is_high = np.where(lacks_low == lacks_high, rng.random(len(has_ends)) < 0.5, lacks_high)
            corner = np.where(has_ends, np.where(is_high, region.high, region.low), rows[rng.integers(len(rows))])
            for index, levels in lacking.items():
                if levels or self.schema.categorical[index]:
                    corner[index] = rng.choice(sorted(levels) or region.levels[index])
                    levels.discard(corner[index])
            lacks_low, lacks_high = lacks_low & (corner != region.low), lacks_high & (corner != region.high)
            corners.append(corner)
        return corners

    def _plan_searches(self, node: Node, classes: Ints) -> list[Search[None]]:
        indices, rng = node.row_indices, self._rng
        if node.condition_index is not None:
            is_first = self.conditions[node.condition_index].evaluate_rows(self.scheduler.rows[indices])
            pair = self._find_near_pair(indices[is_first], indices[~is_first], classes)
            pair = pair or self._find_near_pair(indices, indices, classes)
            return [self._find_witness(*pair, node.condition_index)] if pair else []
        distinct = rng.permutation(np.unique(classes[indices]))
        pairs = (
            self._find_near_pair(indices[classes[indices] == value], indices[classes[indices] != value], classes)
            for value in distinct[: min(len(distinct) - 1, _MAX_SEARCHES_PER_LEAF)]
        )
        return [self._find_witness(*pair) for pair in pairs if pair]

    def _find_near_pair(self, first: Ints, second: Ints, classes: Ints) -> tuple[int, int] | None:
        """Return two rows with different answers that differ in few inputs."""
        first, second = (self._rng.permutation(indices)[:_PAIR_POOL_SIZE] for indices in (first, second))
        rows = self.scheduler.rows
        distances = (rows[first, None] != rows[second]).sum(axis=2) + np.where(
            classes[first, None] == classes[second], np.inf, 0
        )
        row, column = np.unravel_index(np.argmin(distances), distances.shape)
        return (int(first[row]), int(second[column])) if np.isfinite(distances[row, column]) else None

    def _find_witness(self, first: int, second: int, suspect_index: int | None = None) -> Search[None]:
        """Bring two rows with different answers together, until one condition separates them."""
        rows = self.scheduler
        suspects = [] if suspect_index is None else [self.conditions[suspect_index].input_index]
        while len(differing := np.flatnonzero(rows.rows[first] != rows.rows[second]).tolist()) > 1:
            moved = [index for index in suspects if index in differing] or differing[: len(differing) // 2]
            row = replace_value(rows.rows[first], moved, rows.rows[second, moved])
            if suspects and (threshold := self._condition_thresholds.get(suspect_index or 0)):
                row[moved] = np.clip(row[moved], threshold.low, threshold.high)
            suspects = []
            if (index := (yield row)) == NO_ANSWER:
                return
            first, second = (index, second) if self.scheduler.have_same_answer(index, first) else (first, index)
        if not differing:
            return
        (input_index,) = differing
        values = rows.rows[[first, second], input_index].tolist()
        if self.schema.categorical[input_index]:
            self._add_witnesses([Condition(input_index, value, value) for value in values], first, second)
        elif MISSING in values:
            self._add_witnesses([Condition(input_index, MISSING, MISSING)], first, second)
        else:
            yield from self._find_threshold(first, second, input_index, self._condition_thresholds.get(suspect_index))

    def _find_threshold(self, first: int, second: int, input_index: int, suspect: Threshold | None) -> Search[None]:
        rows, thresholds, pair = self.scheduler, self.thresholds[input_index], [first, second]

        def record_answer(index: int) -> bool:
            is_like_first = self.scheduler.have_same_answer(index, pair[0])
            pair[not is_like_first] = index
            return is_like_first

        while True:
            low, high = sorted(rows.rows[pair, input_index].tolist())
            items = thresholds.list_between(low, high)
            ends = [end for item in items for end in (item.low, item.high) if low < end < high]
            preferred = [end for end in ends if suspect and end in (suspect.low, suspect.high)]
            if ends:
                value = preferred[0] if preferred else ends[len(ends) // 2]
                if (index := (yield replace_value(rows.rows[pair[0]], input_index, value))) == NO_ANSWER:
                    return
                record_answer(index)
            elif items or not (yield from thresholds.wait_for_bisections(low, high)):
                break
        if items:
            threshold = items[0]
        else:
            other_value = float(rows.rows[pair[1], input_index])
            threshold = yield from thresholds.bisect_threshold(rows.rows[pair[0]], other_value, record_answer)
        # A tree sends missing values to either side.
        ends = (MAX_VALUE, MISSING) if self.schema.may_be_missing[input_index] else (MAX_VALUE,)
        for index in self._add_witnesses([Condition(input_index, threshold.cut, end) for end in ends], *pair):
            self._condition_thresholds[index] = threshold

    def _add_witnesses(self, conditions: list[Condition], first: int, second: int) -> list[int]:
        self.conditions += [condition for condition in conditions if condition not in self.conditions]
        indices = [self.conditions.index(condition) for condition in conditions]
        self._witnesses += [Witness(index, first, second) for index in indices]
        return indices
