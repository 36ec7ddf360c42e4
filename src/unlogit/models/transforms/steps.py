"""A step function, such as a master scale that gives each rating grade one probability of default."""

from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.models.expressions import Expression
from unlogit.models.number_format import format_term_number
from unlogit.models.transforms.tabulated import TabulatedTransform
from unlogit.utils.arrays import Floats


@dataclass(frozen=True)
class Steps(TabulatedTransform):
    """`values[i]` from `knots[i − 1]` up to but excluding `knots[i]`, so there is one more value than knots."""

    stored_name = "steps"

    def __post_init__(self) -> None:
        self._validate_table(len(self.knots) + 1)

    @override
    def transform_outputs(self, outputs: Floats) -> Floats:
        indices = np.searchsorted(self._convert_to_outputs(np.array(self.knots)), outputs, side="right")
        return np.where(np.isnan(outputs), np.nan, np.array(self.values, dtype=float)[indices])

    @override
    def invert_intervals(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        edges = self._convert_to_outputs(np.r_[-np.inf, self.knots, np.inf])
        return edges[np.searchsorted(self.values, low)], edges[np.searchsorted(self.values, high, side="right")]

    @override
    def build_expression(self, output: Expression) -> Expression:
        return self._select_piece(output, [float(value) for value in self.values])

    @override
    def format_formula(self, output: str) -> str:
        lines = [f"    {format_term_number(self.values[0])} below {format_term_number(self.knots[0])}"]
        lines += [
            f"    {format_term_number(value)} from {format_term_number(knot)}"
            for knot, value in zip(self.knots, self.values[1:], strict=True)
        ]
        return f"steps({self._format_argument(output)},\n{',\n'.join(lines)})"

    @override
    def describe_effect(self, unit: float) -> str:
        low, high = (format_term_number(value * unit) for value in (self.values[0], self.values[-1]))
        return f"A step function maps the score to {len(self.values)} values, from {low} to {high}."
