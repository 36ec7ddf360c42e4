"""The indicator of a missing value."""

from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, Read, build_indicator
from unlogit.models.factors.interface import INPUT_FIELD, UnaryFactor
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class Missing(UnaryFactor):
    """1 where the input is missing."""

    stored_name = "missing"
    stored_fields = (INPUT_FIELD,)

    @override
    def __call__(self, x: Floats) -> Floats:
        return np.isnan(x).astype(float)

    @override
    def format_for_input(self, item: Input) -> str:
        return f"missing({item.name})"

    @override
    def build_expression(self, schema: Schema) -> Expression:
        return build_indicator(Read("missing", self.input_index))
