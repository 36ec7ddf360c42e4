"""The base of the factors that combine many unary parts into one number."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast, override

from unlogit.inputs.schema import Schema
from unlogit.models.expressions import Expression
from unlogit.models.factors.interface import Factor, UnaryFactor


class Aggregate(Factor):
    """A dataclass with the field `parts`. A missing input zeroes its own part, not the whole factor."""

    __slots__ = ()
    parts: tuple[UnaryFactor, ...]

    @property
    @override
    def input_indices(self) -> tuple[int, ...]:
        return tuple(sorted({part.input_index for part in self.parts}))

    @override
    def is_defined_on(self, schema: Schema) -> bool:
        return all(part.is_defined_on(schema) for part in self.parts)

    @override
    def list_domain_violations(self) -> list[Expression]:
        return [violation for part in self.parts for violation in part.list_domain_violations()]

    @override
    def map_inputs(self, map_factor: Callable[[UnaryFactor], UnaryFactor]) -> Factor:
        return replace(cast(Any, self), parts=tuple(map(map_factor, self.parts)))

    @override
    def validate_against(self, schema: Schema) -> None:
        for part in self.parts:
            if not isinstance(part, UnaryFactor):
                raise ValueError(f"each part of a {self.stored_name} factor must read one input")
            part.validate_against(schema)
