"""Boxes: conjunctions of conditions on single inputs."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.methods.trees.scheduler import MAX_VALUE, MISSING
from unlogit.models.factors import AnyOf, Bin, Level, Missing, Term, UnaryFactor
from unlogit.utils.arrays import Floats, Mask


class Condition(NamedTuple):
    """`low` ≤ x ≤ `high`. A missing value is above every other."""

    input_index: int
    low: float
    high: float

    @classmethod
    def from_cut(cls, input_index: int, cut: float, is_above: bool) -> Condition:
        if is_above:
            return cls(input_index, cut, MAX_VALUE)
        return cls(input_index, -np.inf, float(np.nextafter(cut, -np.inf)))

    def evaluate_rows(self, rows: Floats) -> Mask:
        values = rows[:, self.input_index]
        return (self.low <= values) & (values <= self.high)

    def build_factor(self, schema: Schema) -> UnaryFactor:
        """The condition must not hold for both numbers and missing values."""
        if self.low == MISSING:
            return Missing(self.input_index)
        item = schema.inputs[self.input_index]
        if item.kind == "categorical" or (item.is_binary and (self.low > 0 or self.high < 1)):
            return Level(self.input_index, int(max(self.low, 0)))
        low, includes_low = _shorten_edge(self.low, -np.inf)
        high, includes_high = _shorten_edge(self.high, np.inf) if self.high < MAX_VALUE else (np.inf, False)
        return Bin(self.input_index, low, high, includes_low, includes_high)


type Box = tuple[Condition, ...]


def evaluate_box(box: Sequence[Condition], rows: Floats) -> Mask:
    is_inside = np.ones(len(rows), dtype=bool)
    for condition in box:
        is_inside &= condition.evaluate_rows(rows)
    return is_inside


def _shorten_edge(value: float, outward: float) -> tuple[float, bool]:
    """Return the shorter of an inclusive edge and the equivalent exclusive one, and whether it is inclusive."""
    neighbour = float(np.nextafter(value, outward))
    return (neighbour, False) if len(repr(neighbour)) < len(repr(value)) else (value, True)


def build_path_term(path: list[tuple[Condition, bool]], schema: Schema) -> Term:
    """Return one factor for each input, in the order of their first splits."""
    order = [condition.input_index for condition, _ in path]
    groups = groupby(sorted(path, key=lambda step: order.index(step[0].input_index)), lambda step: step[0].input_index)
    return tuple(_build_input_factor(input_index, list(steps), schema) for input_index, steps in groups)


def _build_input_factor(input_index: int, steps: list[tuple[Condition, bool]], schema: Schema) -> UnaryFactor:
    def is_allowed(value: float) -> bool:
        return all((condition.low <= value <= condition.high) == is_met for condition, is_met in steps)

    item = schema.inputs[input_index]
    if item.kind == "categorical":
        conditions = [Condition(input_index, code, code) for code in range(len(item.levels)) if is_allowed(code)]
    else:
        cuts = [(condition.low, is_met) for condition, is_met in steps if condition.low < MISSING]
        low = max((cut for cut, is_met in cuts if is_met), default=-np.inf)
        stop = min((cut for cut, is_met in cuts if not is_met), default=np.inf)
        high = MAX_VALUE if stop == np.inf else float(np.nextafter(stop, -np.inf))
        low = float(schema.low[input_index]) if (low, stop) == (-np.inf, np.inf) else low
        conditions = [Condition(input_index, low, high)] if low <= high and is_allowed(high) else []
    parts = [condition.build_factor(schema) for condition in conditions]
    parts += [Missing(input_index)] if item.missing and is_allowed(MISSING) else []
    return parts[0] if len(parts) == 1 else AnyOf(input_index, tuple(parts))
