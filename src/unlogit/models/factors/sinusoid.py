"""The sine or the cosine of one input, as in seasonal terms."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.models.expressions import Expression, apply_operator
from unlogit.models.factors.scaled import ScaledFunction
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class Sinusoid(ScaledFunction):
    """sin(rate × (x − centre)), or the cosine."""

    is_cosine: bool = False

    stored_name = "sinusoid"
    stored_fields = (*ScaledFunction.stored_fields, StoredField("cosine", "is_cosine", bool, False))

    @override
    def __call__(self, x: Floats) -> Floats:
        return np.where(np.isnan(x), 0.0, (np.cos if self.is_cosine else np.sin)(self.compute_argument(x)))

    @override
    def compute_image(self, low: float, high: float) -> tuple[float, float]:
        ends = np.array([low, high])
        # In half periods after a maximum, so that even integers are maxima and odd ones minima.
        start, end = np.sort(self.compute_argument(ends)) / math.pi - (0.0 if self.is_cosine else 0.5)
        first_index = np.ceil(start)
        extremes = [1 - 2 * (index % 2) for index in (first_index, first_index + 1) if index <= end]
        values = np.r_[self(ends), extremes]
        return float(values.min()), float(values.max())

    @override
    def format_for_input(self, item: Input) -> str:
        return f"{'cos' if self.is_cosine else 'sin'}({self.format_argument(item)})"

    @override
    def apply_to_expression(self, argument: Expression) -> Expression:
        angle = self.build_argument(argument)
        return apply_operator("sin", apply_operator("+", angle, math.pi / 2) if self.is_cosine else angle)
