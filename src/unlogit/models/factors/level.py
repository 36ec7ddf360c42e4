"""The indicator of one level of an input."""

from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, Read, build_indicator
from unlogit.models.factors.interface import INPUT_FIELD, UnaryFactor, quote_input
from unlogit.models.number_format import format_exact_number
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class Level(UnaryFactor):
    """1 where the input has the level that `code` encodes, or for a number, the value `code`."""

    code: float

    stored_name = "level"
    stored_fields = (INPUT_FIELD, StoredField("code", "code", int | float))

    @classmethod
    def from_value(cls, input_index: int, value: float) -> Level:
        """Return the indicator of a number's special `value`, which is stored as an integer if it is one."""
        return cls(input_index, int(value) if float(value).is_integer() else value)

    @override
    def __call__(self, x: Floats) -> Floats:
        return np.asarray(x == self.code, dtype=float)

    @override
    def format_for_input(self, item: Input) -> str:
        value = format_exact_number(self.code) if item.kind == "continuous" else item.decode_value(self.code)
        return f"{item.name}={value}"

    @override
    def build_expression(self, schema: Schema) -> Expression:
        return build_indicator(Read("level", self.input_index, self.code))

    @override
    def validate_against(self, schema: Schema) -> None:
        super().validate_against(schema)
        item = schema.inputs[self.input_index]
        if not item.allows_code(self.code):
            raise ValueError(f"level code {self.code} is out of range for input {item.name!r}")


def format_part(part: UnaryFactor, item: Input) -> str:
    """Return the name of `part` inside another factor's name, where a formula must read each name as one token."""
    if not isinstance(part, Level):
        return part.format_for_input(quote_input(item))
    if item.kind == "categorical":
        return f"[{quote_input(item).name}={quote_input(Input(str(item.decode_value(part.code)))).name}]"
    return f"[{quote_input(item).name}={format_exact_number(part.code)}]"
