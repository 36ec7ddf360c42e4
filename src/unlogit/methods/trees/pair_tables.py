"""Which pairs of numbers interact, and the table of steps of each pair, line by line."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from unlogit.methods.term_discovery.subset_sums import MAX_PROBES_PER_ROW, Probe, group_probes, measure_effects
from unlogit.methods.trees.boxes import Condition
from unlogit.methods.trees.scheduler import NO_ANSWER, Scheduler
from unlogit.methods.trees.score_decoder import ScoreDecoder
from unlogit.methods.trees.thresholds import replace_value
from unlogit.models.factors import Piecewise, Term
from unlogit.utils.arrays import Floats

type Pair = tuple[int, int]

# A pair with this many knots at one end of its partner seldom has others at the other end. Empirical.
_DENSE_KNOT_COUNT = 30


def find_pairs(scheduler: Scheduler, decoder: ScoreDecoder, base_index: int, indices: list[int]) -> list[Pair]:
    """Return the pairs of `indices` that interact, by bisection. The first of each is in the most pairs."""
    schema, base_row = scheduler.schema, scheduler.rows[base_index]
    examples = schema.dense_examples
    middle = np.nanmedian(examples, axis=0) if len(examples) else (schema.low + schema.high) / 2
    far_row = np.where(base_row > middle, schema.low, schema.high)

    def find_partners(index: int, others: list[int]) -> list[int]:
        if not others:
            return []
        rows = [replace_value(base_row, moved, far_row[moved]) for moved in ([*others, index], others, [index])]
        answers = np.r_[base_index, scheduler.query_rows(np.array(rows))]
        scores = decoder.decode_scores(answers)
        if NO_ANSWER in answers or (scores[0] + scores[1] - scores[2] - scores[3]).contains_zero.all():
            return []
        halves = others[: len(others) // 2], others[len(others) // 2 :]
        return others if len(others) == 1 else [other for half in halves for other in find_partners(index, half)]

    pairs = [(index, other) for k, index in enumerate(indices) for other in find_partners(index, indices[:k])]
    counts = Counter(index for pair in pairs for index in pair)
    return [pair if counts[pair[0]] >= counts[pair[1]] else (pair[1], pair[0]) for pair in pairs]


@dataclass(eq=False)
class _Line:
    """A pair's effect at `values` of input `index`, with its other input at `partner_value`."""

    index: int
    partner: int
    partner_value: float
    values: Floats
    # The effect on the previous line, from which this one differs by few steps.
    expected: Floats
    # By position in `values`: the effect less the expected one. Positions on one step have the very same number.
    changes: dict[int, float] = field(default_factory=dict)

    def plan_probes(self) -> dict[Probe, tuple[int, tuple[float, ...]]]:
        """Return each probe with its position and its likely changes."""
        changes, last = self.changes, len(self.values) - 1
        plans = [(position, (0.0,)) for position in {0, last} - changes.keys()] or [
            ((low + high) // 2, (changes[low], changes[high]))
            for low, high in pairwise(sorted(changes))
            if high - low > 1 and changes[low] != changes[high]
        ]
        return {
            Probe(
                {self.partner: self.partner_value, self.index: float(self.values[position])},
                tuple(change + float(self.expected[position]) for change in likely_changes),
            ): (position, likely_changes)
            for position, likely_changes in plans
        }

    def fill_changes(self) -> Floats:
        positions = sorted(self.changes)
        return np.repeat([self.changes[position] for position in positions], np.diff([*positions, len(self.values)]))


class PairTables:
    """The lines of all pairs are bisected side by side, so that their probes share rows."""

    def __init__(
        self, scheduler: Scheduler, decoder: ScoreDecoder, base_index: int, tables: list[Piecewise], pairs: list[Pair]
    ) -> None:
        self._scheduler, self._decoder, self._base_index, self._pairs = scheduler, decoder, base_index, pairs
        self._base_row = scheduler.rows[base_index].copy()
        # By input: its effect through the base row. Each knot is a value of its piece.
        self._tables = {table.input_index: table for table in tables}

    def build_terms(self) -> list[Term]:
        """Return a term for each step of a pair's first input: its indicator times its change, as a table."""
        knots = self._find_knots(self._pairs) | self._find_knots([(second, first) for first, second in self._pairs])
        effects = {(first, second): np.zeros(len(knots[second, first])) for first, second in self._pairs}
        terms = {pair: list[Term]() for pair in self._pairs}
        for position in range(max((len(knots[pair]) for pair in self._pairs), default=0)):
            lines = [
                _Line(second, first, float(knots[first, second][position]), knots[second, first], effect)
                for (first, second), effect in effects.items()
                if position < len(knots[first, second])
            ]
            for line, changes in zip(lines, self._bisect_lines(lines), strict=True):
                effects[line.partner, line.index], is_knot = line.expected + changes, np.r_[True, np.diff(changes) != 0]
                table = Piecewise.from_arrays(line.index, "steps", line.values[is_knot], changes[is_knot, None])
                condition = Condition.from_cut(line.partner, line.partner_value if position else -np.inf, is_above=True)
                terms[line.partner, line.index].append((condition.build_factor(self._scheduler.schema), table))
        return [term for pair_terms in terms.values() for term in pair_terms]

    def _find_knots(self, pairs: list[Pair]) -> dict[Pair, Floats]:
        """Return the knots of each pair's first input at which its effect changes, at either end of the second."""
        all_knots = {index: np.array(table.knots) for index, table in self._tables.items()}
        is_active = {pair: np.arange(len(all_knots[pair[0]])) == 0 for pair in pairs}
        for is_far in (True, False):
            lines = []
            for index, partner in pairs:
                end = 0 if (self._base_row[partner] > np.median(all_knots[partner])) == is_far else -1
                if is_active[index, partner].sum() < _DENSE_KNOT_COUNT:
                    knots = all_knots[index]
                    lines.append(_Line(index, partner, float(all_knots[partner][end]), knots, np.zeros(len(knots))))
            for line, changes in zip(lines, self._bisect_lines(lines), strict=True):
                is_active[line.index, line.partner][1:] |= np.diff(changes) != 0
        return {pair: all_knots[pair[0]][is_active[pair]] for pair in pairs}

    def _bisect_lines(self, lines: list[_Line]) -> list[Floats]:
        """Return each line's changes, taking them as constant between two equal ones."""
        for line in lines:  # the single tables explain every row with only one input away from the base row
            line.changes[int(np.searchsorted(line.values[1:], self._base_row[line.index], "right"))] = 0.0
        while plans := {probe: (line, *plan) for line in lines for probe, plan in line.plan_probes().items()}:
            groups = group_probes(plans, MAX_PROBES_PER_ROW, self._pairs)
            effects = measure_effects(self._base_row, groups, self._query_residuals)
            for probe, (line, position, likely_changes) in plans.items():
                value, error = effects.get(probe, (probe.likely_effects[0], np.inf))
                change = value - float(line.expected[position])
                nearest = min((*likely_changes, *line.changes.values()), key=lambda item: abs(item - change))
                line.changes[position] = nearest if abs(nearest - change) <= 2 * error else change
        return [line.fill_changes() for line in lines]

    def _query_residuals(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return what the single tables leave of each score, or NaN if there is no answer, and its error."""
        indices = np.r_[self._base_index, self._scheduler.query_rows(rows)]
        scores, all_rows = self._decoder.decode_scores(indices), np.vstack([self._base_row, rows])
        moved = np.flatnonzero((rows != self._base_row).any(axis=0)).tolist()
        residuals = scores.mid[:, 0] - sum(self._tables[index](all_rows[:, index]) for index in moved)
        return np.where(indices == NO_ANSWER, np.nan, residuals - residuals[0])[1:], scores.half_width[1:, 0]
