"""A Gaussian kernel around one point, of which a kernel machine's copy is a sum."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self, override

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, apply_operator, build_clipped_exp, build_negation
from unlogit.models.factors.aggregate import Aggregate
from unlogit.models.factors.interface import UnaryFactor
from unlogit.models.factors.level import format_part
from unlogit.models.number_format import format_exact_number
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Codes, Floats


@dataclass(frozen=True, slots=True)
class Gaussian(Aggregate):
    """exp(−Σᵢ (offsets[i] + slopes[i] × parts[i])²)."""

    offsets: tuple[float, ...]
    slopes: tuple[float, ...]
    parts: tuple[UnaryFactor, ...]

    stored_name = "gaussian"
    stored_fields = (
        StoredField("offsets", "offsets", tuple[float, ...]),
        StoredField("slopes", "slopes", tuple[float, ...]),
        StoredField("parts", "parts", None),
    )

    @override
    def evaluate_rows(self, rows: Codes) -> Floats:
        return next(iter(self.evaluate_factors([self], rows)))

    @classmethod
    @override
    def evaluate_factors(cls, factors: Sequence[Self], rows: Codes) -> Iterable[Floats]:
        from scipy.spatial.distance import cdist  # slow to import

        for (slopes, parts), group in groupby(factors, key=lambda factor: (factor.slopes, factor.parts)):
            points = np.column_stack([part.evaluate_rows(rows) for part in parts]) * slopes
            yield from np.exp(-cdist(-np.array([factor.offsets for factor in group]), points, "sqeuclidean"))

    @override
    def compute_range(self, schema: Schema) -> tuple[float, float]:
        return 0.0, 1.0

    @override
    def format_name(self, schema: Schema) -> str:
        axes = (
            f"{format_exact_number(offset)} + {format_exact_number(slope)} * "
            + format_part(part, schema.inputs[part.input_index])
            for offset, slope, part in self._list_axes()
        )
        return f"gaussian({', '.join(axes)})"

    @override
    def build_expression(self, schema: Schema) -> Expression:
        distances = (
            apply_operator("+", float(offset), apply_operator("*", float(slope), part.build_expression(schema)))
            for offset, slope, part in self._list_axes()
        )
        squares = (apply_operator("*", distance, distance) for distance in distances)
        return build_clipped_exp(build_negation(apply_operator("+", *squares)))

    @override
    def validate_against(self, schema: Schema) -> None:
        if not 0 < len(self.parts) == len(self.offsets) == len(self.slopes):
            raise ValueError("a Gaussian factor needs one offset and one slope for each of its parts")
        if not all(map(math.isfinite, (*self.offsets, *self.slopes))):
            raise ValueError("a Gaussian factor's offsets and slopes must be finite")
        super().validate_against(schema)

    def _list_axes(self) -> list[tuple[float, float, UnaryFactor]]:
        return list(zip(self.offsets, self.slopes, self.parts, strict=True))
