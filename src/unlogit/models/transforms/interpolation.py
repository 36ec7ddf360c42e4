"""A monotone, piecewise linear curve, such as scikit-learn's isotonic calibration."""

from dataclasses import dataclass
from itertools import pairwise
from typing import override

import numpy as np

from unlogit.models.expressions import Expression, apply_operator
from unlogit.models.number_format import format_term_number
from unlogit.models.transforms.tabulated import TabulatedTransform
from unlogit.utils.arrays import Floats


@dataclass(frozen=True)
class Interpolation(TabulatedTransform):
    """`values[i]` at `knots[i]`, linear between knots and constant beyond the first and the last."""

    stored_name = "interpolation"

    def __post_init__(self) -> None:
        self._validate_table(len(self.knots))

    @override
    def transform_outputs(self, outputs: Floats) -> Floats:
        return np.interp(self._convert_to_arguments(outputs), self.knots, self.values)

    @override
    def invert_intervals(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        knots, values = np.array(self.knots), np.array(self.values)
        first, last = (
            _find_first_arguments(knots, values, low),
            -_find_first_arguments(-knots[::-1], -values[::-1], -high),
        )
        return self._convert_to_outputs(first), self._convert_to_outputs(last)

    @override
    def build_expression(self, output: Expression) -> Expression:
        argument = output
        if self.is_on_logit:
            argument = apply_operator("ln", apply_operator("/", output, apply_operator("-", 1.0, output)))
        pieces: list[Expression] = [float(self.values[0])]
        for (start, low), (stop, high) in pairwise(zip(map(float, self.knots), map(float, self.values), strict=True)):
            rise = apply_operator("*", (high - low) / (stop - start), apply_operator("-", argument, start))
            pieces.append(low if low == high else apply_operator("+", low, rise))
        return self._select_piece(output, [*pieces, float(self.values[-1])])

    @override
    def format_formula(self, output: str) -> str:
        lines = (
            f"    {format_term_number(value)} at {format_term_number(knot)}"
            for knot, value in zip(self.knots, self.values, strict=True)
        )
        return f"interpolate({self._format_argument(output)},\n{',\n'.join(lines)})"

    @override
    def describe_effect(self, unit: float) -> str:
        low, high = (f"{value * unit:.6g}" for value in (self.values[0], self.values[-1]))
        return f"A monotone curve through {len(self.knots)} knots maps the score to answers from {low} to {high}."


def _find_first_arguments(knots: Floats, values: Floats, targets: Floats) -> Floats:
    """Return the lowest argument at which the curve reaches each of `targets`, which may be infinite."""
    indices = np.searchsorted(values, targets)
    upper = np.minimum(indices, len(knots) - 1)
    with np.errstate(all="ignore"):
        fractions = (values[upper] - targets) / (values[upper] - values[upper - 1])
        arguments = knots[upper] - fractions * (knots[upper] - knots[upper - 1])
    return np.where(indices == 0, -np.inf, np.where(indices == len(knots), np.inf, arguments))
