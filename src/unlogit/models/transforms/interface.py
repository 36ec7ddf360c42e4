"""The interface of an output transform."""

from abc import ABC, abstractmethod

from unlogit.models.expressions import Expression
from unlogit.models.stored_fields import Storable
from unlogit.utils.arrays import Floats


class OutputTransform(Storable, ABC):
    """A non-decreasing function of each output. It acts before `Model.unit`, so probabilities are fractions."""

    @abstractmethod
    def transform_outputs(self, outputs: Floats) -> Floats: ...

    @abstractmethod
    def invert_intervals(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the smallest intervals that contain every output whose image lies in [low, high]."""

    @abstractmethod
    def build_expression(self, output: Expression) -> Expression:
        """Return the expression that the exports translate."""

    @abstractmethod
    def format_formula(self, output: str) -> str:
        """Return the text for an equation, given the text of the `output`."""

    @abstractmethod
    def describe_effect(self, unit: float) -> str:
        """Return a sentence for a result's notes, with numbers in the answers' `unit`."""
