"""A floor, a ceiling or both, such as a minimum premium."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.models.expressions import Expression, clip_expression
from unlogit.models.number_format import format_term_number
from unlogit.models.stored_fields import StoredField
from unlogit.models.transforms.interface import OutputTransform
from unlogit.utils.arrays import Floats


@dataclass(frozen=True)
class Clip(OutputTransform):
    low: float = -math.inf
    high: float = math.inf

    stored_name = "clip"
    stored_fields = (StoredField("low", "low", float, -math.inf), StoredField("high", "high", float, math.inf))

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise ValueError(f"a clip's low, {self.low}, must not exceed its high, {self.high}")

    @override
    def transform_outputs(self, outputs: Floats) -> Floats:
        return np.clip(outputs, self.low, self.high)

    @override
    def invert_intervals(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return np.where(low <= self.low, -np.inf, low), np.where(high >= self.high, np.inf, high)

    @override
    def build_expression(self, output: Expression) -> Expression:
        return clip_expression(output, self.low, self.high)

    @override
    def format_formula(self, output: str) -> str:
        if self.low > -math.inf:
            output = f"max({output}, {format_term_number(self.low)})"
        return f"min({output}, {format_term_number(self.high)})" if self.high < math.inf else output

    @override
    def describe_effect(self, unit: float) -> str:
        limits = [format_term_number(limit * unit) for limit in (self.low, self.high) if math.isfinite(limit)]
        return f"The answers stop at {' and '.join(limits)}, as the model's do."
