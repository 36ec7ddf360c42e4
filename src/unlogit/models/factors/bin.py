"""The indicator of an interval of one input."""

import math
from dataclasses import dataclass
from typing import override

from unlogit.inputs.input import Input
from unlogit.models.expressions import Expression, apply_operator, build_indicator
from unlogit.models.factors.interface import INPUT_FIELD, NumericFactor
from unlogit.models.number_format import format_exact_number
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class Bin(NumericFactor):
    """1 where x lies between `low` and `high`. By default the lower edge belongs to the bin."""

    low: float = -math.inf
    high: float = math.inf
    includes_low: bool = True
    includes_high: bool = False

    stored_name = "bin"
    stored_fields = (
        INPUT_FIELD,
        StoredField("low", "low", float, -math.inf),
        StoredField("high", "high", float, math.inf),
        StoredField("includes_low", "includes_low", bool, True),
        StoredField("includes_high", "includes_high", bool, False),
    )

    @override
    def __call__(self, x: Floats) -> Floats:
        above = x >= self.low if self.includes_low else x > self.low
        below = x <= self.high if self.includes_high else x < self.high
        return (above & below).astype(float)

    @override
    def format_for_input(self, item: Input) -> str:
        # Any rounding of an edge would move some rows to another bin.
        low, high = format_exact_number(self.low), format_exact_number(self.high)
        if self.high == math.inf:
            return f"[{item.name} {'>=' if self.includes_low else '>'} {low}]"
        start = f"{low} {'<=' if self.includes_low else '<'} " if self.low > -math.inf else ""
        return f"[{start}{item.name} {'<=' if self.includes_high else '<'} {high}]"

    @override
    def apply_to_expression(self, argument: Expression) -> Expression:
        conditions = []
        if self.low > -math.inf:
            conditions.append(apply_operator("<=" if self.includes_low else "<", float(self.low), argument))
        if self.high < math.inf:
            conditions.append(apply_operator("<=" if self.includes_high else "<", argument, float(self.high)))
        return build_indicator(apply_operator("and", *conditions)) if conditions else 1.0
