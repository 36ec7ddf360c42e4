"""The power transform of Yeo and Johnson (2000), which is the default of scikit-learn's `PowerTransformer`."""

from dataclasses import dataclass
from typing import override

import numpy as np
from scipy import special

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, apply_operator, build_negation, clip_below
from unlogit.models.factors.interface import INPUT_FIELD, NumericFactor, quote_input
from unlogit.models.number_format import format_exact_number
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class YeoJohnson(NumericFactor):
    """((1 + x)^power − 1) / power for x ≥ 0. Below 0 it is mirrored, with 2 − power."""

    power: float

    stored_name = "yeo_johnson"
    stored_fields = (INPUT_FIELD, StoredField("power", "power", float))

    @override
    def __call__(self, x: Floats) -> Floats:
        return special.boxcox1p(np.fmax(x, 0), self.power) - special.boxcox1p(np.fmax(-x, 0), 2 - self.power)

    @override
    def compute_image(self, low: float, high: float) -> tuple[float, float]:
        ends = self(np.array([low, high]))
        return float(ends[0]), float(ends[1])

    @override
    def format_name(self, schema: Schema) -> str:
        return self.format_for_input(quote_input(schema.inputs[self.input_index]))

    @override
    def format_for_input(self, item: Input) -> str:
        return f"yeo_johnson({item.name}, {format_exact_number(self.power)})"

    @override
    def apply_to_expression(self, argument: Expression) -> Expression:
        return apply_operator(
            "-", _build_branch(argument, self.power), _build_branch(build_negation(argument), 2 - self.power)
        )


def _build_branch(argument: Expression, power: float) -> Expression:
    """Return the transform of `argument` where that is positive, and 0 elsewhere."""
    base = apply_operator("+", clip_below(argument, 0.0), 1.0)
    if power == 0:
        return apply_operator("ln", base)
    return apply_operator("/", apply_operator("-", apply_operator("power", base, float(power)), 1.0), float(power))
