"""The interface of a factor. All but `Missing` and `Ridge` are zero where an input that they read is missing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self, override

import numpy as np

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression, Read, apply_operator
from unlogit.models.stored_fields import Storable, StoredField
from unlogit.utils.arrays import Codes, Floats

type Term = tuple[Factor, ...]
type UnaryTerm = tuple[UnaryFactor, ...]

INPUT_FIELD = StoredField("input", "input_index", int)


class Factor(Storable, ABC):
    """Implementations are immutable and compare by value."""

    __slots__ = ()

    @property
    @abstractmethod
    def input_indices(self) -> tuple[int, ...]: ...

    @abstractmethod
    def evaluate_rows(self, rows: Codes) -> Floats: ...

    @abstractmethod
    def compute_range(self, schema: Schema) -> tuple[float, float]:
        """Return an interval that contains every value on the domain's rows without missing inputs."""

    @abstractmethod
    def format_name(self, schema: Schema) -> str:
        """Return a name that a coefficient table's reader parses back to an equivalent factor."""

    @abstractmethod
    def build_expression(self, schema: Schema) -> Expression:
        """Return the expression that the exports translate."""

    @abstractmethod
    def map_inputs(self, map_factor: Callable[[UnaryFactor], UnaryFactor]) -> Factor:
        """Return this factor with `map_factor` applied to each part that reads an input."""

    @abstractmethod
    def validate_against(self, schema: Schema) -> None:
        """Raise ValueError if a stored factor cannot apply to rows of `schema`."""

    @classmethod
    def evaluate_factors(cls, factors: Sequence[Self], rows: Codes) -> Iterable[Floats]:
        """Evaluate each of `factors`. A kind whose factors share work overrides this."""
        return (factor.evaluate_rows(rows) for factor in factors)

    def list_domain_violations(self) -> list[Expression]:
        """Return the conditions under which the factor is undefined."""
        return []

    def is_defined_on(self, schema: Schema) -> bool:
        """Whether the factor is finite over the inputs' ranges."""
        return bool(np.isfinite(self.compute_range(schema)).all())


@dataclass(frozen=True, slots=True)
class UnaryFactor(Factor):
    """A factor that reads one input."""

    input_index: int

    @abstractmethod
    def __call__(self, x: Floats) -> Floats: ...

    @abstractmethod
    def format_for_input(self, item: Input) -> str: ...

    @property
    @override
    def input_indices(self) -> tuple[int, ...]:
        return (self.input_index,)

    @override
    def evaluate_rows(self, rows: Codes) -> Floats:
        return self(rows[:, self.input_index])

    @override
    def compute_range(self, schema: Schema) -> tuple[float, float]:
        return self.compute_image(float(schema.low[self.input_index]), float(schema.high[self.input_index]))

    def compute_image(self, low: float, high: float) -> tuple[float, float]:
        """Return an interval that contains the values on [low, high]. The default suits indicators."""
        return 0.0, 1.0

    @override
    def format_name(self, schema: Schema) -> str:
        return self.format_for_input(schema.inputs[self.input_index])

    @override
    def map_inputs(self, map_factor: Callable[[UnaryFactor], UnaryFactor]) -> Factor:
        return map_factor(self)

    @override
    def validate_against(self, schema: Schema) -> None:
        if not 0 <= self.input_index < len(schema):
            raise ValueError(f"a factor's input index {self.input_index} is out of range")


@dataclass(frozen=True, slots=True)
class NumericFactor(UnaryFactor):
    """A function of one number, which can also be applied to a computed value."""

    @abstractmethod
    def apply_to_expression(self, argument: Expression) -> Expression: ...

    def list_argument_violations(self, argument: Expression) -> list[Expression]:
        return []

    @override
    def build_expression(self, schema: Schema) -> Expression:
        value = self.apply_to_expression(Read("number", self.input_index))
        return replace_missing_with_zero(value, self.input_indices, schema)

    @override
    def list_domain_violations(self) -> list[Expression]:
        return self.list_argument_violations(Read("number", self.input_index))


def replace_missing_with_zero(value: Expression, input_indices: tuple[int, ...], schema: Schema) -> Expression:
    for input_index in input_indices:
        if schema.inputs[input_index].missing:
            value = apply_operator("if", Read("missing", input_index), 0.0, value)
    return value


def quote_input(item: Input) -> Input:
    """Return an input whose name a formula reads as one token."""
    return Input(item.name if item.name.isidentifier() else f"`{item.name.replace('`', '``')}`")


def collect_input_indices(term: Term) -> frozenset[int]:
    return frozenset(input_index for factor in term for input_index in factor.input_indices)


def compute_term_range(term: Term, schema: Schema) -> tuple[float, float]:
    ends = np.ones(1)
    for factor in term:
        products = np.outer(ends, factor.compute_range(schema))
        ends = np.array([products.min(), products.max()])
    return float(ends.min()), float(ends.max())


def build_term_expression(term: Term, schema: Schema) -> Expression:
    return apply_operator("*", *(factor.build_expression(schema) for factor in term))
