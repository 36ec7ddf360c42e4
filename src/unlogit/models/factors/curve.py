"""Lines, hinges, caps, logarithms and powers of one input."""

import math
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.models.expressions import Expression, apply_operator, clip_expression
from unlogit.models.factors.interface import INPUT_FIELD, NumericFactor
from unlogit.models.number_format import format_term_number
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, slots=True)
class Curve(NumericFactor):
    """(f(x clipped to [`low`, `high`]) − centre) ** power, where f is the identity or ln(x + shift).

    The defaults give x. A hinge at k has `low=k, centre=k`; a cap has `high`; a cubic spline is made of hinges with
    `power=3`.
    """

    low: float = -math.inf
    high: float = math.inf
    log: bool = False
    shift: float = 0.0
    centre: float = 0.0
    power: float = 1.0

    stored_name = "curve"
    stored_fields = (
        INPUT_FIELD,
        StoredField("low", "low", float, -math.inf),
        StoredField("high", "high", float, math.inf),
        StoredField("log", "log", bool, False),
        StoredField("shift", "shift", float, 0.0),
        StoredField("centre", "centre", float, 0.0),
        StoredField("power", "power", float, 1.0),
    )

    @override
    def __call__(self, x: Floats) -> Floats:
        value = np.clip(x, self.low, self.high)
        with np.errstate(all="ignore"):
            value = ((np.log(value + self.shift) if self.log else value) - self.centre) ** self.power
        return np.where(np.isnan(x), 0.0, value)

    @override
    def compute_image(self, low: float, high: float) -> tuple[float, float]:
        """The base of the power is monotone, so the extremes are at the ends or where the base is zero."""
        ends = np.array([low, high])
        bases, values = replace(self, power=1.0)(ends), self(ends)
        has_zero_base = bases[0] < 0 < bases[1]
        if not np.isfinite(bases).all() or (has_zero_base and self.power < 0):
            return -math.inf, math.inf
        values = np.r_[values, 0.0] if has_zero_base else values
        return float(values.min()), float(values.max())

    @override
    def format_for_input(self, item: Input) -> str:
        text = item.name
        if self.low > -math.inf:
            text = f"max({text}, {format_term_number(self.low)})"
        if self.high < math.inf:
            text = f"min({text}, {format_term_number(self.high)})"
        if self.log:
            text = f"ln({_format_offset(text, self.shift)})"
        if self.centre:
            text = f"({_format_offset(text, -self.centre)})"
        return text if self.power == 1 else f"{text}^{format_term_number(self.power)}"

    @override
    def apply_to_expression(self, argument: Expression) -> Expression:
        value = clip_expression(argument, self.low, self.high)
        if self.log:
            value = apply_operator("ln", _add_constant(value, self.shift))
        value = _add_constant(value, -self.centre)
        return value if self.power == 1 else apply_operator("power", value, float(self.power))

    @override
    def list_argument_violations(self, argument: Expression) -> list[Expression]:
        violations: list[Expression] = []
        if self.log:
            log_argument = replace(self, log=False, centre=-self.shift, power=1.0).apply_to_expression(argument)
            violations.append(apply_operator("<=", log_argument, 0.0))
        base = replace(self, power=1.0).apply_to_expression(argument)
        if not float(self.power).is_integer():
            violations.append(apply_operator("<=" if self.power < 0 else "<", base, 0.0))
        elif self.power < 0:
            violations.append(apply_operator("and", apply_operator("<=", base, 0.0), apply_operator("<=", 0.0, base)))
        return violations


def _format_offset(text: str, offset: float) -> str:
    return f"{text} {'+' if offset > 0 else '-'} {format_term_number(abs(offset))}" if offset else text


def _add_constant(value: Expression, offset: float) -> Expression:
    return apply_operator("+" if offset > 0 else "-", value, abs(float(offset))) if offset else value
