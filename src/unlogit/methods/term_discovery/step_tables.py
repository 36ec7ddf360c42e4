"""Additive step functions with hundreds of bins, such as an Explainable Boosting Machine's.

Each bin's score costs one query on its input's line. Once the scores on both sides of an edge are known, a probe
between them has two likely outcomes. So one row can probe several inputs.

Binning libraries cut midway between adjacent training values, so the examples' midpoints are probed first.
"""

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unlogit.methods.term_discovery.edges import choose_step_between
from unlogit.methods.term_discovery.line_scan import ScanLine
from unlogit.methods.term_discovery.sampler import choose_bisection_value, find_adjacent_value
from unlogit.methods.term_discovery.score_dataset import ScoreProjection
from unlogit.methods.term_discovery.subset_sums import (
    MAX_PROBES_PER_ROW,
    Measurement,
    Probe,
    group_probes,
    measure_effects,
    measure_in_chains,
)
from unlogit.models.factors import Piecewise
from unlogit.utils.arrays import Codes, Floats

# The most probes in a row if they only confirm edges, so that each has one likely outcome.
_MAX_CONFIRMATIONS_PER_ROW = 32
# An integer input with at most this many values is a table of them, even if no two have the same score.
_MAX_TABULATED_VALUE_COUNT = 150
# A line is a step function if most of this many points have the score of a point this fraction of the range away.
_FLATNESS_POINT_COUNT, _FLATNESS_DISTANCE = 5, 1e-5
# Brackets are bisected to this fraction of the range, and further only if that takes at most this many queries.
_RELATIVE_RESOLUTION, _MAX_FINISHING_QUERY_COUNT = 2.0**-18, 1500
# The probes that then reach adjacent floats, which have 52 bits.
_FINISHING_PROBE_COUNT = 34
# A kind of probe that finds a further bin more often than this is queried in chains. Empirical.
_MAX_SUMMED_FAILURE_RATE = 0.25
# Midpoints start with this many failures, since the first few lie in a tail and are no guide to the rest.
_PRIOR_FAILURE_COUNT = 8
# Edges count as lying at midpoints once this many were found there for each that was not.
_MIN_CONFIRMATION_ODDS = 100
# The examples' midpoints are abandoned once they are an edge less often than this. Empirical.
_MIN_MIDPOINT_HIT_RATE = 0.15
# Each round probes at most this many brackets of an input, so that those rates are learned early.
_MAX_BATCH_SIZE = 128


# How the value was chosen, the streak at the bracket's ends, and the logarithm of the midpoints in the bracket.
type _ProbeKind = tuple[str, int, int]


class StepTables(NamedTuple):
    factors: list[Piecewise]
    # The brackets that remain wider than two adjacent values.
    open_edge_count: int


class _Probe(NamedTuple):
    table: _Table
    x: float
    # The scores at both ends of the bracket.
    outcomes: tuple[float, float]
    # Probes of one kind find a further bin about equally often.
    kind: _ProbeKind


@dataclass(eq=False)
class _Table:
    line: ScanLine
    # The line's score at each known value. Points in one bin have the very same number.
    scores: dict[float, float]
    # By known value: how many probes in a row, up to this one, found no further bin.
    streaks: Counter[float] = field(default_factory=Counter)
    # Values that were probed without a usable answer.
    skipped_values: set[float] = field(default_factory=set)
    _values_below: dict[float, float] = field(default_factory=dict)

    @cached_property
    def midpoints(self) -> Floats:
        examples = self.line.sampler.schema.dense_examples[:, self.line.input_index]
        values = np.unique(examples[np.isfinite(examples)])
        midpoints = (values[1:] + values[:-1]) / 2
        is_continuous = self.line.sampler.schema.continuous[self.line.input_index]
        return np.unique(self.line.snap_values(midpoints if is_continuous else np.ceil(midpoints)))

    def list_brackets(self) -> list[tuple[float, float]]:
        return [
            pair for pair in itertools.pairwise(sorted(self.scores)) if self.scores[pair[0]] != self.scores[pair[1]]
        ]

    def find_value_below(self, value: float) -> float:
        if value not in self._values_below:
            adjacent = find_adjacent_value(self.line.sampler.schema, self.line.input_index, value, -np.inf)
            self._values_below[value] = float(self.line.snap_values([adjacent])[0])
        return self._values_below[value]

    def list_open_brackets(self) -> list[tuple[float, float]]:
        return [(low, high) for low, high in self.list_brackets() if low < self.find_value_below(high) < high]

    def plan_probe(self, low: float, high: float, trusts_midpoints: bool, resolution: float) -> _Probe | None:
        start, stop = np.searchsorted(self.midpoints, low, "right"), np.searchsorted(self.midpoints, high)
        if stop > start:
            x, kind = float(self.midpoints[(start + stop) // 2]), "midpoint"
        elif trusts_midpoints and high in self.midpoints[stop : stop + 1]:
            x, kind = self.find_value_below(high), "below midpoint"
        elif len(examples := self.line.find_examples_between(low, high)):
            x, kind = float(examples[len(examples) // 2]), "bisection"
        elif high - low > resolution * self.line.input_range:
            x, kind = choose_bisection_value(self.line.sampler.schema, self.line.input_index, low, high), "bisection"
        else:
            return None
        if x is None or x in self.skipped_values:
            return None
        # A wide bracket probably holds further bins, unless the probes at its ends found none.
        streak = min(max(self.streaks[low], self.streaks[high]), 3)
        return _Probe(self, x, (self.scores[low], self.scores[high]), (kind, streak, int(stop - start).bit_length()))

    def build_factor(self) -> Piecewise:
        schema, input_index, first = self.line.sampler.schema, self.line.input_index, min(self.scores)
        pieces = {first: 0.0}
        for low, high in self.list_brackets():
            step = choose_step_between(schema, input_index, low, high)
            edge = step.low if step.includes_low else np.nextafter(step.low, np.inf)
            pieces[edge] = self.scores[high] - self.scores[first]
        return Piecewise.from_arrays(
            input_index, "steps", np.array(list(pieces)), np.array([*pieces.values()])[:, None]
        )


def is_step_function(line: ScanLine, projection: ScoreProjection) -> bool:
    """Query beside a few points of `line`, and return whether a table of steps can describe it."""
    profile, schema, input_index = line.build_profile(projection), line.sampler.schema, line.input_index
    step = schema.steps[input_index] or float(not schema.continuous[input_index])
    if profile.is_coarse or len(profile) < _FLATNESS_POINT_COUNT:
        return False
    if line.input_range < _MAX_TABULATED_VALUE_COUNT * step:
        return True
    # A curve can have a plateau too, so the test is made where the score changes.
    changing_x = profile.x[:-1][np.diff(profile.y) != 0]
    x = changing_x if len(changing_x) >= _FLATNESS_POINT_COUNT else profile.x
    values = x[np.linspace(0, len(x), _FLATNESS_POINT_COUNT + 2)[1:-1].astype(int)]
    neighbours = line.snap_values(values + max(step, _FLATNESS_DISTANCE * line.input_range))
    line.query_values(neighbours)
    profile = line.build_profile(projection)
    return bool(np.mean(np.interp(values, profile.x, profile.y) == np.interp(neighbours, profile.x, profile.y)) > 0.5)


def tabulate_steps(
    lines: list[ScanLine], projection: ScoreProjection, pairs: Collection[tuple[int, int]] = ()
) -> StepTables:
    """Find the bins of `lines`, which share their anchor. Their inputs are additive, except for `pairs` of them."""
    search = _StepSearch([_start_table(line, projection) for line in lines], projection, pairs)
    search.bisect_brackets(_RELATIVE_RESOLUTION)
    open_counts = [len(table.list_open_brackets()) for table in search.tables]
    row_count = _FINISHING_PROBE_COUNT * max(*open_counts, sum(open_counts) / MAX_PROBES_PER_ROW)
    if row_count <= min(_MAX_FINISHING_QUERY_COUNT, lines[0].sampler.remaining_query_count / 2):
        search.bisect_brackets(0.0)
    open_edge_count = sum(len(table.list_open_brackets()) for table in search.tables)
    return StepTables([table.build_factor() for table in search.tables], open_edge_count)


def _start_table(line: ScanLine, projection: ScoreProjection) -> _Table:
    line.query_values([line.anchor[line.input_index]])
    dataset = line.sampler.build_dataset(projection, line.find_row_indices())
    dataset = dataset.select_rows(dataset.is_bounded)
    scores = dict(zip(dataset.rows[:, line.input_index].tolist(), dataset.midpoints.tolist(), strict=True))
    return _Table(line, scores)


@dataclass
class _StepSearch:
    tables: list[_Table]
    projection: ScoreProjection
    pairs: Collection[tuple[int, int]]
    # By kind of probe: how many were answered, and how many of those found a further bin.
    _probe_counts: Counter[_ProbeKind] = field(default_factory=Counter)
    _failure_counts: Counter[_ProbeKind] = field(default_factory=Counter)
    # How often the value below a midpoint did (True) or did not show an edge at the midpoint.
    _midpoint_hits: Counter[bool] = field(default_factory=Counter)
    # By a row's bytes: its index among the first `_indexed_count` answers.
    _row_indices: dict[bytes, int] = field(default_factory=dict)
    _indexed_count: int = 0

    def bisect_brackets(self, resolution: float) -> None:
        while self.tables[0].line.sampler.remaining_query_count:
            trusts_midpoints = self._midpoint_hits[True] + 5 > _MIN_MIDPOINT_HIT_RATE * self._midpoint_hits.total()
            probes = list[_Probe]()
            for table in self.tables:
                plans = (table.plan_probe(*pair, trusts_midpoints, resolution) for pair in table.list_open_brackets())
                probes += sorted(filter(None, plans), key=lambda probe: probe.kind[0] != "midpoint")[:_MAX_BATCH_SIZE]
            if not probes:
                return
            # Each stage waits for the one before, so that every input has such probes to share a row.
            if uncertain := [
                probe for probe in probes if self._estimate_failure_rate(probe) > _MAX_SUMMED_FAILURE_RATE
            ]:
                self._query_probes(uncertain, len(self.tables), measure_in_chains)
            elif bisections := [probe for probe in probes if probe.kind[0] != "below midpoint"]:
                self._query_probes(bisections, MAX_PROBES_PER_ROW, measure_effects)
            elif self._are_edges_at_midpoints:
                self._query_probes(probes, _MAX_CONFIRMATIONS_PER_ROW, measure_effects, outcome_count=1)
            else:
                sample = probes[:: 1 + len(probes) // (2 * _MIN_CONFIRMATION_ODDS)]
                self._query_probes(sample, MAX_PROBES_PER_ROW, measure_effects)

    @property
    def _are_edges_at_midpoints(self) -> bool:
        return self._midpoint_hits[True] > _MIN_CONFIRMATION_ODDS * (1 + self._midpoint_hits[False])

    def _estimate_failure_rate(self, probe: _Probe) -> float:
        prior_count = _PRIOR_FAILURE_COUNT * (probe.kind[0] == "midpoint")
        return (self._failure_counts[probe.kind] + prior_count) / (self._probe_counts[probe.kind] + prior_count + 1)

    def _query_probes(
        self, probes: list[_Probe], group_size: int, measure: Measurement, outcome_count: int = 2
    ) -> None:
        """Take the first `outcome_count` of each probe's outcomes as likely."""
        anchor = self.tables[0].line.anchor
        # Without a usable answer to the anchor, scores cannot be added.
        anchor_score = float(self._query_scores(anchor[None])[0][0])
        anchor_score, group_size = (0.0, 1) if np.isnan(anchor_score) else (anchor_score, group_size)
        plans = {
            Probe(
                {probe.table.line.input_index: probe.x},
                tuple(score - anchor_score for score in probe.outcomes[:outcome_count]),
            ): probe
            for probe in probes
        }

        def query_effects(rows: Codes) -> tuple[Floats, Floats]:
            scores, errors = self._query_scores(rows)
            return scores - anchor_score, errors

        effects = measure(anchor, group_probes(plans, group_size, self.pairs), query_effects)
        for plan, probe in plans.items():
            if plan not in effects:
                probe.table.skipped_values.add(probe.x)
                continue
            score = effects[plan].value + anchor_score
            nearest = min(probe.outcomes, key=lambda outcome: abs(outcome - score))
            self._record_score(probe, nearest if abs(nearest - score) <= effects[plan].error else score)

    def _query_scores(self, rows: Codes) -> tuple[Floats, Floats]:
        sampler = self.tables[0].line.sampler
        sampler.query_rows(rows)
        dataset = sampler.build_dataset(self.projection, np.arange(sampler.oracle.answer_count))
        start, self._indexed_count = self._indexed_count, len(dataset)
        self._row_indices.update((row.tobytes(), index) for index, row in enumerate(dataset.rows[start:], start))
        indices = np.array([self._row_indices.get(row.tobytes(), -1) for row in rows], dtype=int)
        indices[~dataset.is_bounded[indices]] = -1
        return np.r_[dataset.midpoints, np.nan][indices], np.r_[dataset.half_widths, 0.0][indices]

    def _record_score(self, probe: _Probe, score: float) -> None:
        is_new_bin = score not in probe.outcomes
        probe.table.scores[probe.x], probe.table.streaks[probe.x] = score, 0 if is_new_bin else probe.kind[1] + 1
        self._probe_counts[probe.kind] += 1
        self._failure_counts[probe.kind] += is_new_bin
        if probe.kind[0] == "below midpoint":
            self._midpoint_hits[score == probe.outcomes[0]] += 1
