"""A multiplier and an added constant, such as a policy fee."""

import math
from dataclasses import dataclass
from typing import override

from unlogit.models.expressions import Expression, apply_operator
from unlogit.models.number_format import format_term_number
from unlogit.models.stored_fields import StoredField
from unlogit.models.transforms.interface import OutputTransform
from unlogit.utils.arrays import Floats


@dataclass(frozen=True)
class Affine(OutputTransform):
    """scale × output + offset"""

    scale: float = 1.0
    offset: float = 0.0

    stored_name = "affine"
    stored_fields = (StoredField("scale", "scale", float, 1.0), StoredField("offset", "offset", float, 0.0))

    def __post_init__(self) -> None:
        if not (0 < self.scale < math.inf and math.isfinite(self.offset)):
            raise ValueError(
                f"an affine transform needs a positive scale and a finite offset, got {self.scale} and {self.offset}"
            )

    @override
    def transform_outputs(self, outputs: Floats) -> Floats:
        return self.scale * outputs + self.offset

    @override
    def invert_intervals(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return (low - self.offset) / self.scale, (high - self.offset) / self.scale

    @override
    def build_expression(self, output: Expression) -> Expression:
        scaled = output if self.scale == 1 else apply_operator("*", float(self.scale), output)
        return apply_operator("+", scaled, float(self.offset)) if self.offset else scaled

    @override
    def format_formula(self, output: str) -> str:
        text = output if self.scale == 1 else f"{format_term_number(self.scale)} * ({output})"
        sign = "-" if self.offset < 0 else "+"
        return f"{text} {sign} {format_term_number(abs(self.offset))}" if self.offset else text

    @override
    def describe_effect(self, unit: float) -> str:
        steps = [] if self.scale == 1 else [f"a multiplier of {format_term_number(self.scale)}"]
        steps += [f"an added constant of {format_term_number(self.offset * unit)}"] if self.offset or not steps else []
        return f"The answers include {' and '.join(steps)}, as the model's do."
