"""A scorecard formatted as a table of points for each bin and level."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from unlogit.inputs.input import Input
from unlogit.models.expansion import expand_piecewise_factors
from unlogit.models.factors import Bin, Level, Missing, UnaryFactor
from unlogit.models.model import Model

# Points within this fraction of the largest weight from an integer differ from it only by roundoff. Empirical.
_INTEGER_TOLERANCE = 1e-11


@dataclass(frozen=True)
class PointsRow:
    """What one bin or level of an input adds to the score. The row for the base points has no `input`."""

    input: str
    bin: str
    points: float


def points_table(model: Model) -> list[PointsRow] | None:
    """The base points, then every bin and level. None unless the score is a sum of such points, some for bins."""
    model = expand_piecewise_factors(model)
    factors = [term[0] for term in model.terms if len(term) == 1 and isinstance(term[0], UnaryFactor)]
    step_factors = [
        factor
        for factor in factors
        if isinstance(factor, Bin | Level | Missing) or model.schema.inputs[factor.input_index].is_binary
    ]
    if (
        len(model.weights) > 1
        or len(step_factors) < len(model.terms)
        or not any(isinstance(factor, Bin) for factor in factors)
    ):
        return None
    by_input: dict[int, dict[UnaryFactor, float]] = defaultdict(dict)
    for factor, weight in zip(factors, model.weights[0, 1:].tolist(), strict=True):
        by_input[factor.input_index][factor] = weight
    rows = [PointsRow("", "base", _round_near_integer(float(model.weights[0, 0]), model))]
    for input_index, weights in sorted(by_input.items()):
        item = model.schema.inputs[input_index]
        for label, value in _list_cases(input_index, item, list(weights)):
            points = sum(weight * float(factor(np.array([value]))[0]) for factor, weight in weights.items())
            rows.append(PointsRow(item.name, label, _round_near_integer(points, model)))
    return rows


def _list_cases(input_index: int, item: Input, factors: list[UnaryFactor]) -> list[tuple[str, float]]:
    """Return the name of each bin or level, with a value that lies in it."""
    if item.kind == "categorical" or item.is_binary:
        cases = [(str(item.decode_value(code)), float(code)) for code in range(int(item.high) + 1)]
    else:
        special_values = sorted(factor.code for factor in factors if isinstance(factor, Level))
        cells = partition_by_edges(input_index, [factor for factor in factors if isinstance(factor, Bin)])
        cases = [
            (cell.format_for_input(item)[1:-1] if len(cells) > 1 else "other", _pick_value_in(cell, special_values))
            for cell in cells
        ]
        cases += [(Level(input_index, value).format_for_input(item), value) for value in special_values]
    if item.missing or Missing(input_index) in factors:
        cases.append(("missing", math.nan))
    return cases


def partition_by_edges(input_index: int, bins: list[Bin]) -> list[Bin]:
    """Return the partition of an input by the edges of `bins`, in ascending order."""
    # Each cut is an edge, and whether the edge itself lies below the cut.
    cuts = {
        cut
        for bin_factor in bins
        for cut in ((bin_factor.low, not bin_factor.includes_low), (bin_factor.high, bin_factor.includes_high))
    }
    ordered = [(-math.inf, False), *sorted(cut for cut in cuts if math.isfinite(cut[0])), (math.inf, False)]
    return [
        Bin(input_index, low, high, not low_is_below, high_is_below)
        for (low, low_is_below), (high, high_is_below) in itertools.pairwise(ordered)
    ]


def _pick_value_in(cell: Bin, special_values: list[float]) -> float:
    if cell.low == -math.inf:
        value, direction = math.nextafter(cell.high, -math.inf), -math.inf
    else:
        value, direction = cell.low if cell.includes_low else math.nextafter(cell.low, math.inf), math.inf
    return math.nextafter(value, direction) if value in special_values else value


def _round_near_integer(points: float, model: Model) -> float:
    """Round `points` if it is an integer up to the solver's roundoff."""
    return (
        float(round(points)) if abs(points - round(points)) < _INTEGER_TOLERANCE * abs(model.weights).max() else points
    )
