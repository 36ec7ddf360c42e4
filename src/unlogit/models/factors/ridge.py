"""A tanh unit: the hyperbolic tangent of a linear combination of several inputs."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, apply_operator, build_clipped_exp
from unlogit.models.factors.aggregate import Aggregate
from unlogit.models.factors.interface import UnaryFactor
from unlogit.models.factors.level import format_part
from unlogit.models.number_format import format_exact_number
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Codes, Floats


@dataclass(frozen=True, slots=True)
class Ridge(Aggregate):
    """tanh(bias + Σᵢ coefficients[i] × parts[i])."""

    bias: float
    coefficients: tuple[float, ...]
    parts: tuple[UnaryFactor, ...]

    stored_name = "ridge"
    stored_fields = (
        StoredField("bias", "bias", float),
        StoredField("coefficients", "coefficients", tuple[float, ...]),
        StoredField("parts", "parts", None),
    )

    @override
    def evaluate_rows(self, rows: Codes) -> Floats:
        summands = (
            weight * part.evaluate_rows(rows) for weight, part in zip(self.coefficients, self.parts, strict=True)
        )
        return np.tanh(self.bias + sum(summands))

    @override
    def compute_range(self, schema: Schema) -> tuple[float, float]:
        return -1.0, 1.0

    @override
    def format_name(self, schema: Schema) -> str:
        text = format_exact_number(self.bias)
        for coefficient, part in zip(self.coefficients, self.parts, strict=True):
            name = format_part(part, schema.inputs[part.input_index])
            text += f" {'-' if coefficient < 0 else '+'} {format_exact_number(abs(coefficient))} * {name}"
        return f"tanh({text})"

    @override
    def build_expression(self, schema: Schema) -> Expression:
        summands = (
            apply_operator("*", 2.0 * coefficient, part.build_expression(schema))
            for coefficient, part in zip(self.coefficients, self.parts, strict=True)
        )
        exponential = build_clipped_exp(apply_operator("+", 2.0 * self.bias, *summands))
        return apply_operator("-", 1.0, apply_operator("/", 2.0, apply_operator("+", 1.0, exponential)))

    @override
    def validate_against(self, schema: Schema) -> None:
        if not self.parts or len(self.coefficients) != len(self.parts):
            raise ValueError("a ridge factor needs one coefficient for each of its parts")
        if not all(map(math.isfinite, (self.bias, *self.coefficients))):
            raise ValueError("a ridge factor's bias and coefficients must be finite")
        super().validate_against(schema)
