"""A table of polynomial pieces of one input: hundreds of bins, a spline or a quantile transform as one factor."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, apply_operator
from unlogit.models.factors.bin import Bin
from unlogit.models.factors.curve import Curve
from unlogit.models.factors.interface import INPUT_FIELD, NumericFactor, Term
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Floats

# A range is widened by this fraction of its width, for the roundoff of extremes inside a piece. Empirical.
_RANGE_MARGIN = 1e-9


@dataclass(frozen=True)
class Piecewise(NumericFactor):
    """Σₖ coefficients[i][k] × (x − knots[i])ᵏ from `knots[i]` up to the next knot.

    The first and the last piece extend without limit. The name holds only `label`, so a coefficient table lists
    `expand_to_terms` in its place.
    """

    label: str
    knots: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]

    stored_name = "piecewise"
    stored_fields = (
        INPUT_FIELD,
        StoredField("label", "label", str),
        StoredField("knots", "knots", tuple[float, ...]),
        StoredField("coefficients", "coefficients", tuple[tuple[float, ...], ...]),
    )

    @classmethod
    def from_arrays(cls, input_index: int, label: str, knots: Floats, coefficients: Floats) -> Piecewise:
        """`coefficients` has shape (knots, degree + 1)."""
        return cls(input_index, label, tuple(knots.tolist()), tuple(map(tuple, coefficients.tolist())))

    @override
    def __hash__(self) -> int:
        """Searches hash a factor thousands of times, so only a few of its numbers count."""
        return hash((self.input_index, self.label, len(self.knots), self.coefficients[-1:]))

    @override
    def __repr__(self) -> str:
        return f"Piecewise({self.input_index}, {self.label!r}, {len(self.knots)} pieces)"

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.knots), np.array(self.coefficients)

    @override
    def __call__(self, x: Floats) -> Floats:
        knots, coefficients = self._arrays
        indices = np.searchsorted(knots[1:], x, "right")
        values = np.polynomial.polynomial.polyval(x - knots[indices], coefficients[indices].T, tensor=False)
        return np.where(np.isnan(x), 0.0, values)

    @override
    def compute_image(self, low: float, high: float) -> tuple[float, float]:
        knots, coefficients = self._arrays
        points = [np.array([low, high]), knots, np.nextafter(knots, -np.inf)]
        if coefficients.shape[1] > 2:
            derivatives = np.polynomial.polynomial.polyder(coefficients, axis=1)
            points += [knot + np.roots(row[::-1]).real for knot, row in zip(knots, derivatives, strict=True)]
        values = self(np.clip(np.concatenate(points), low, high))
        margin = _RANGE_MARGIN * np.ptp(values)
        return float(values.min() - margin), float(values.max() + margin)

    @override
    def format_for_input(self, item: Input) -> str:
        return f"{self.label}({item.name})"

    @override
    def apply_to_expression(self, argument: Expression) -> Expression:
        return self._build_search_tree(argument, 0, len(self.knots))

    @override
    def validate_against(self, schema: Schema) -> None:
        super().validate_against(schema)
        lengths = set(map(len, self.coefficients))
        if len(self.coefficients) != len(self.knots) or len(lengths) != 1 or 0 in lengths:
            raise ValueError("a piecewise factor needs the same number of coefficients for each of its knots")
        if not self.label.isidentifier() or not np.all(np.diff(self.knots) > 0):
            raise ValueError("a piecewise factor needs an identifier as its label, and ascending knots")

    def expand_to_terms(self) -> list[tuple[float, Term]]:
        """Return the weights and the products of bins and powers whose sum equals this factor."""
        index, edges = self.input_index, (-math.inf, *self.knots[1:], math.inf)
        return [
            (weight, (Bin(index, low, high), Curve(index, centre=knot, power=float(power)))[: 2 if power else 1])
            for low, high, knot, row in zip(edges, edges[1:], self.knots, self.coefficients, strict=False)
            for power, weight in enumerate(row)
            if weight or not power
        ]

    def _build_search_tree(self, argument: Expression, start: int, stop: int) -> Expression:
        if stop - start > 1:
            middle = (start + stop) // 2
            return apply_operator(
                "if",
                apply_operator("<", argument, float(self.knots[middle])),
                self._build_search_tree(argument, start, middle),
                self._build_search_tree(argument, middle, stop),
            )
        offset = Curve(self.input_index, centre=self.knots[start]).apply_to_expression(argument)
        value: Expression = 0.0
        for weight in map(float, reversed(self.coefficients[start])):
            value = weight if value == 0.0 else apply_operator("+", weight, apply_operator("*", offset, value))
        return value
