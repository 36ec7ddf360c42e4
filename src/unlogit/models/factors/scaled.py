"""The base of the factors that apply a function to `rate` × (x − `centre`)."""

from dataclasses import dataclass
from typing import override

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, apply_operator
from unlogit.models.factors.curve import Curve
from unlogit.models.factors.interface import INPUT_FIELD, NumericFactor, quote_input
from unlogit.models.number_format import format_exact_number
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class ScaledFunction(NumericFactor):
    rate: float = 1.0
    centre: float = 0.0

    stored_fields = (INPUT_FIELD, StoredField("rate", "rate", float, 1.0), StoredField("centre", "centre", float, 0.0))

    @override
    def format_name(self, schema: Schema) -> str:
        return self.format_for_input(quote_input(schema.inputs[self.input_index]))

    def compute_argument(self, x: Floats) -> Floats:
        return self.rate * (x - self.centre)

    def format_argument(self, item: Input) -> str:
        text = item.name
        if self.centre:
            text = f"{text} {'-' if self.centre > 0 else '+'} {format_exact_number(abs(self.centre))}"
        if self.rate == 1:
            return text
        return f"{format_exact_number(self.rate)} * {f'({text})' if self.centre else text}"

    def build_argument(self, argument: Expression) -> Expression:
        centred = Curve(self.input_index, centre=self.centre).apply_to_expression(argument)
        return centred if self.rate == 1 else apply_operator("*", float(self.rate), centred)
