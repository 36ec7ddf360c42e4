"""The bins of a scorecard that shows only grades.

Each known bin has one representative value. On rows of representatives, an additive score is linear in the known bins,
however many edges are still unknown. If a row's answer differs from that of its representative row, an unknown edge
lies between the two, and bisection finds it.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.schema import Schema
from unlogit.methods.monotone.queries import Querier
from unlogit.methods.term_discovery.sampler import choose_bisection_value
from unlogit.models.factors import Bin, Term
from unlogit.models.terms import Terms
from unlogit.utils.arrays import Codes, Floats, Ints

# More edges than this in one input indicate a slope or a curve. Scorecards rarely have more than ten bins.
MAX_EDGE_COUNT = 15
# An edge is located to this fraction of its input's range, or exactly if it is a short decimal.
EDGE_RESOLUTION = 1e-7
# The fraction of a pool's values that are moved to an end of a bin, so that narrow bins occur.
_BIN_END_FRACTION = 0.3


@dataclass
class _InputBins:
    # For each edge, the nearest values known to lie below it and above it.
    brackets: list[tuple[float, float]]
    representatives: list[float]

    def list_cuts(self) -> list[tuple[float, bool]]:
        """Return each edge as the shorter decimal of its bracket, and whether it belongs to the upper bin."""
        return [(low, False) if len(repr(low)) < len(repr(high)) - 1 else (high, True) for low, high in self.brackets]

    def find_bins(self, values: Floats) -> Ints:
        starts = [edge if is_upper else math.nextafter(edge, math.inf) for edge, is_upper in self.list_cuts()]
        return np.searchsorted(starts, values, side="right")

    def add_edge(self, low: float, high: float) -> None:
        index, high_index = self.find_bins(np.array([low, high])).tolist()
        if index == high_index:
            self.brackets.insert(index, (low, high))
            representative = self.representatives[index]
            is_below = self.find_bins(np.array([representative]))[0] == index
            self.representatives[index : index + 1] = [representative, high] if is_below else [low, representative]


class Binning:
    def __init__(self, schema: Schema) -> None:
        self.schema, central_row = schema, domain.compute_central_row(schema)
        self._bins = {index: _InputBins([], [float(central_row[index])]) for index in list_binnable_inputs(schema)}

    @property
    def edge_counts(self) -> list[int]:
        return [len(bins.brackets) for bins in self._bins.values()]

    def build_terms(self) -> Terms:
        """Return the plain terms, with each number replaced by its bins but the first."""
        plain_terms, items = Terms.from_schema(self.schema), list[Term]()
        for term, index in zip(plain_terms, plain_terms.raw_input_indices.tolist(), strict=True):
            if index not in self._bins:
                items.append(term)
                continue
            for (low, includes_low), (high, is_upper) in pairwise([*self._bins[index].list_cuts(), (math.inf, True)]):
                items.append((Bin(index, low, high, includes_low, not is_upper),))
        return Terms(self.schema, items)

    def map_to_representatives(self, rows: Codes) -> Codes:
        mapped = rows.copy()
        for index, bins in self._bins.items():
            mapped[:, index] = np.array(bins.representatives)[bins.find_bins(rows[:, index])]
        return np.where(np.isnan(rows), np.nan, mapped)

    def insert_bin_ends(self, pool: Codes, rng: np.random.Generator) -> Codes:
        pool = pool.copy()
        for index, bins in self._bins.items():
            is_moved = rng.random(len(pool)) < _BIN_END_FRACTION
            ends = np.r_[np.ravel(bins.brackets), self.schema.low[index], self.schema.high[index]]
            pool[is_moved, index] = rng.choice(ends, is_moved.sum())
        return pool

    def locate_edges(self, rows: Codes, querier: Querier) -> None:
        """Query `rows` and their representative rows, and bisect in parallel where the two answers differ."""
        representatives = self.map_to_representatives(rows)
        keys, other_keys = np.split(querier.query_keys(np.vstack([rows, representatives])), 2)
        pairs = [
            _Pair(rows[index], representatives[index], keys[index])
            for index in np.flatnonzero(np.abs(keys - other_keys) > 0)[: len(self._bins)]
        ]
        while pairs:
            midpoints = {}
            for pair in pairs:
                if any(pair.may_share_edge(other) for other in midpoints):
                    continue
                if (midpoint := pair.choose_midpoint(self.schema)) is not None:
                    midpoints[pair] = midpoint
                elif len(indices := pair.differing_indices):
                    self._bins[int(indices[0])].add_edge(*pair.get_bracket(int(indices[0])))
            keys = querier.query_keys(np.reshape(list(midpoints.values()), (-1, len(self.schema))))
            pairs = [
                _Pair(midpoint, pair.second, key)
                if key == pair.first_key
                else _Pair(pair.first, midpoint, pair.first_key)
                for (pair, midpoint), key in zip(midpoints.items(), keys.tolist(), strict=True)
                if not math.isnan(key)
            ]


@dataclass(frozen=True, eq=False)
class _Pair:
    """Two rows in the same known bins, with different answers."""

    first: Floats
    second: Floats
    first_key: float

    @property
    def differing_indices(self) -> Ints:
        return np.flatnonzero(np.abs(self.first - self.second) > 0)

    def get_bracket(self, index: int) -> tuple[float, float]:
        low, high = sorted((float(self.first[index]), float(self.second[index])))
        return low, high

    def may_share_edge(self, other: _Pair) -> bool:
        indices = self.differing_indices
        if len(indices) != 1 or not np.array_equal(indices, other.differing_indices):
            return False
        (low, high), (other_low, other_high) = self.get_bracket(indices[0]), other.get_bracket(indices[0])
        return low < other_high and other_low < high

    def choose_midpoint(self, schema: Schema) -> Floats | None:
        """Halve the inputs that differ, and then the last one's interval. Return None once the edge is located."""
        indices, midpoint = self.differing_indices, self.first.copy()
        if len(indices) != 1:
            midpoint[indices[::2]] = self.second[indices[::2]]
            return midpoint if len(indices) else None
        index = int(indices[0])
        (low, high), item = self.get_bracket(index), schema.inputs[index]
        if schema.continuous[index] and high - low < EDGE_RESOLUTION * (item.high - item.low):
            return None
        if (value := choose_bisection_value(schema, index, low, high)) is None:
            return None
        midpoint[index] = value
        return midpoint


def list_binnable_inputs(schema: Schema) -> list[int]:
    return [index for index, item in enumerate(schema.inputs) if item.kind != "categorical" and not item.is_binary]
