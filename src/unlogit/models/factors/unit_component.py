"""One component of a row that is scaled to unit norm, as by scikit-learn's `Normalizer`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, override

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, Read, apply_operator, build_negation, clip_below
from unlogit.models.factors.curve import Curve
from unlogit.models.factors.interface import INPUT_FIELD, Factor, UnaryFactor, quote_input
from unlogit.models.stored_fields import StoredField
from unlogit.utils.arrays import Codes, Floats

type NormOrder = Literal[1, 2]

NORM_NAMES: dict[NormOrder, str] = {2: "norm", 1: "norm1"}
# Added to the sum of powers, so that a row of zeros stays zero. It is below the roundoff of any other row.
_MIN_POWER_SUM = 1e-300


@dataclass(frozen=True, slots=True)
class UnitComponent(Factor):
    """x[input_index] / ‖x[norm_indices]‖, in the L1 or L2 norm. None of these inputs may be missing."""

    input_index: int
    # Not hashed, since a model has as many components as inputs.
    norm_indices: tuple[int, ...] = field(hash=False)
    order: NormOrder = 2

    stored_name = "unit component"
    stored_fields = (
        INPUT_FIELD,
        StoredField("inputs", "norm_indices", tuple[int, ...]),
        StoredField("order", "order", Literal[1, 2], 2),
    )

    @property
    @override
    def input_indices(self) -> tuple[int, ...]:
        return self.norm_indices

    @override
    def evaluate_rows(self, rows: Codes) -> Floats:
        return rows[:, self.input_index] / self.compute_norms(rows)

    def compute_norms(self, rows: Codes) -> Floats:
        power_sums = np.sum(np.abs(rows.take(self.norm_indices, axis=1)) ** self.order, axis=1)
        return np.asarray((power_sums + _MIN_POWER_SUM) ** (1 / self.order))

    @override
    def compute_range(self, schema: Schema) -> tuple[float, float]:
        """The component is monotone in its own input, and in the magnitude of the others."""
        smallest = np.clip(0.0, schema.low, schema.high)
        largest = np.maximum(np.abs(schema.low), np.abs(schema.high))
        rows = np.array([smallest, smallest, largest, largest])
        rows[:, self.input_index] = [schema.low[self.input_index], schema.high[self.input_index]] * 2
        values = self.evaluate_rows(rows)
        return float(values.min()), float(values.max())

    @override
    def format_name(self, schema: Schema) -> str:
        is_whole_row = self.norm_indices == list_numeric_indices(schema)
        arguments = (
            "." if is_whole_row else ", ".join(quote_input(schema.inputs[index]).name for index in self.norm_indices)
        )
        return f"{quote_input(schema.inputs[self.input_index]).name} / {NORM_NAMES[self.order]}({arguments})"

    @override
    def build_expression(self, schema: Schema) -> Expression:
        return apply_operator("/", Read("number", self.input_index), _build_norm(self.norm_indices, self.order))

    @override
    def map_inputs(self, map_factor: Callable[[UnaryFactor], UnaryFactor]) -> Factor:
        own_index, *norm_indices = (
            map_factor(Curve(index)).input_index for index in (self.input_index, *self.norm_indices)
        )
        return replace(self, input_index=own_index, norm_indices=tuple(sorted(norm_indices)))

    @override
    def validate_against(self, schema: Schema) -> None:
        if self.input_index not in self.norm_indices or not set(self.norm_indices) <= set(list_numeric_indices(schema)):
            raise ValueError("a unit component's norm must include its input, and only numbers that are never missing")


def list_numeric_indices(schema: Schema) -> tuple[int, ...]:
    """Return the inputs that `norm(.)` covers: the numbers that are never missing."""
    return tuple(np.flatnonzero(~schema.categorical & ~schema.may_be_missing).tolist())


@lru_cache(maxsize=4)
def _build_norm(norm_indices: tuple[int, ...], order: NormOrder) -> Expression:
    """Cached, so that an export that shares equal objects computes the norm once."""
    values = [Read("number", index) for index in norm_indices]
    if order == 1:
        return apply_operator("+", *(clip_below(value, build_negation(value)) for value in values), _MIN_POWER_SUM)
    squares = (apply_operator("*", value, value) for value in values)
    return apply_operator("power", apply_operator("+", *squares, _MIN_POWER_SUM), 0.5)
