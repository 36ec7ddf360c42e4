"""The indicator of a union of levels, bins or the missing value of one input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, apply_operator
from unlogit.models.factors.bin import Bin
from unlogit.models.factors.interface import INPUT_FIELD, Factor, UnaryFactor
from unlogit.models.factors.level import Level, format_part
from unlogit.models.factors.missing import Missing
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class AnyOf(UnaryFactor):
    """1 where one of `parts` is. They are indicators of the same input."""

    parts: tuple[UnaryFactor, ...]

    stored_name = "any"
    stored_fields = (INPUT_FIELD, StoredField("parts", "parts", None))

    @override
    def __call__(self, x: Floats) -> Floats:
        return np.max([part(x) for part in self.parts], axis=0)

    @override
    def format_for_input(self, item: Input) -> str:
        return f"any({', '.join(format_part(part, item) for part in self.parts)})"

    @override
    def build_expression(self, schema: Schema) -> Expression:
        count = apply_operator("+", *(part.build_expression(schema) for part in self.parts))
        return apply_operator("if", apply_operator("<", 0.0, count), 1.0, 0.0)

    @override
    def map_inputs(self, map_factor: Callable[[UnaryFactor], UnaryFactor]) -> Factor:
        parts = tuple(map(map_factor, self.parts))
        return AnyOf(parts[0].input_index, parts)

    @override
    def validate_against(self, schema: Schema) -> None:
        for part in self.parts or (None,):
            if not isinstance(part, Bin | Level | Missing) or part.input_index != self.input_index:
                raise ValueError("a union needs levels, bins or the missing value of its own input")
            part.validate_against(schema)
