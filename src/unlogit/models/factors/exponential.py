"""The exponential of one input."""

from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.models.expressions import Expression, build_clipped_exp
from unlogit.models.factors.scaled import ScaledFunction
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class Exponential(ScaledFunction):
    """exp(rate × (x − centre))."""

    stored_name = "exponential"

    @override
    def __call__(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.where(np.isnan(x), 0.0, np.exp(self.compute_argument(x)))

    @override
    def compute_image(self, low: float, high: float) -> tuple[float, float]:
        ends = self(np.array([low, high]))
        return float(ends.min()), float(ends.max())

    @override
    def format_for_input(self, item: Input) -> str:
        return f"exp({self.format_argument(item)})"

    @override
    def apply_to_expression(self, argument: Expression) -> Expression:
        return build_clipped_exp(self.build_argument(argument))
