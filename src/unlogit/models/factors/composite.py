"""A curve or a bin of several inputs: `min(debt / max(income, 1), 12)`, `ln(a - b)` or `[paid - bill >= 0]`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, Read, apply_operator
from unlogit.models.factors.curve import Curve
from unlogit.models.factors.interface import (
    Factor,
    NumericFactor,
    UnaryFactor,
    compute_term_range,
    quote_input,
    replace_missing_with_zero,
)
from unlogit.models.number_format import format_exact_number
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Codes, Floats


@dataclass(frozen=True, slots=True)
class Composite(Factor):
    """outer(Σᵢ coefficients[i] × Π products[i]). The input index of `outer` is unused, and 0."""

    outer: NumericFactor
    coefficients: tuple[float, ...]
    products: tuple[tuple[NumericFactor, ...], ...]

    stored_name = "composite"
    stored_fields = (
        StoredField("outer", "outer", None),
        StoredField("coefficients", "coefficients", tuple[float, ...]),
        StoredField("products", "products", None),
    )

    @property
    @override
    def input_indices(self) -> tuple[int, ...]:
        return tuple(sorted({factor.input_index for product in self.products for factor in product}))

    @property
    def input_index(self) -> int:
        """The first input in the factor's name, under which a search groups it."""
        return self.products[0][0].input_index

    @override
    def evaluate_rows(self, rows: Codes) -> Floats:
        argument = np.zeros(len(rows))
        for coefficient, product in zip(self.coefficients, self.products, strict=True):
            argument += coefficient * math.prod(factor.evaluate_rows(rows) for factor in product)
        return np.where(np.isnan(rows[:, self.input_indices]).any(axis=1), 0.0, self.outer(argument))

    @override
    def compute_range(self, schema: Schema) -> tuple[float, float]:
        ends = np.zeros(2)
        for coefficient, product in zip(self.coefficients, self.products, strict=True):
            ends += np.sort(coefficient * np.array(compute_term_range(product, schema)))
        return self.outer.compute_image(*self._apply_constraints(schema, *ends.tolist()))

    @override
    def is_defined_on(self, schema: Schema) -> bool:
        are_parts_defined = all(factor.is_defined_on(schema) for product in self.products for factor in product)
        return are_parts_defined and super().is_defined_on(schema)

    @override
    def format_name(self, schema: Schema) -> str:
        text = ""
        for coefficient, product in zip(self.coefficients, self.products, strict=True):
            parts = [] if abs(coefficient) == 1 else [format_exact_number(abs(coefficient))]
            for factor in product:
                is_divisor = bool(parts) and isinstance(factor, Curve) and factor.power == -1
                shown_factor = replace(factor, power=1.0) if is_divisor else factor
                name = shown_factor.format_for_input(quote_input(schema.inputs[factor.input_index]))
                parts += [("/" if is_divisor else "*"), name] if parts else [name]
            text += f" {'-' if coefficient < 0 else '+'} {' '.join(parts)}"
        text = text.removeprefix(" + ").strip()
        outer = self.outer
        if isinstance(outer, Curve) and not outer.log and (outer.low, outer.high) == (-math.inf, math.inf):
            text = f"({text})"  # no function call encloses the sum
        return outer.format_for_input(Input(text))

    @override
    def build_expression(self, schema: Schema) -> Expression:
        value = self.outer.apply_to_expression(self._build_argument())
        return replace_missing_with_zero(value, self.input_indices, schema)

    @override
    def list_domain_violations(self) -> list[Expression]:
        inner = [item for product in self.products for factor in product for item in factor.list_domain_violations()]
        return inner + self.outer.list_argument_violations(self._build_argument())

    @override
    def map_inputs(self, map_factor: Callable[[UnaryFactor], UnaryFactor]) -> Factor:
        return replace(self, products=tuple(tuple(map(map_factor, product)) for product in self.products))

    @override
    def validate_against(self, schema: Schema) -> None:
        factors = [factor for product in self.products for factor in product]
        if len(self.coefficients) != len(self.products) or not self.products or not all(self.products):
            raise ValueError("a composite factor needs one coefficient for each of its products")
        if not all(isinstance(factor, NumericFactor) for factor in (self.outer, *factors)):
            raise ValueError("a composite factor must consist of curves and bins")
        for factor in factors:
            factor.validate_against(schema)

    def _apply_constraints(self, schema: Schema, low: float, high: float) -> tuple[float, float]:
        """Narrow the argument's range by each constraint on that very sum, as a − b ≥ 1 makes ln(a − b) defined."""
        if not schema.constraints or any(product != (Curve(product[0].input_index),) for product in self.products):
            return low, high
        direction = np.bincount([product[0].input_index for product in self.products], self.coefficients, len(schema))
        matrix, limits = schema.inequalities
        for index, limit in enumerate(limits.tolist()):
            multiple = float(matrix[index] @ direction / (direction @ direction or 1.0))
            if multiple and np.allclose(matrix[index], multiple * direction, rtol=1e-12, atol=0):
                low, high = (low, min(high, limit / multiple)) if multiple > 0 else (max(low, limit / multiple), high)
        return low, high

    def _build_argument(self) -> Expression:
        summands = []
        for coefficient, product in zip(self.coefficients, self.products, strict=True):
            values = [factor.apply_to_expression(Read("number", factor.input_index)) for factor in product]
            # The order of `evaluate_rows`, so that a row on a bin's edge falls on the same side.
            summands.append(apply_operator("*", float(coefficient), apply_operator("*", *values)))
        return apply_operator("+", *summands)
