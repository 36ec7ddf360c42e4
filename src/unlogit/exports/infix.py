"""Format expressions as source text for languages with infix operators."""

from abc import ABC, abstractmethod

from unlogit.models.expressions import Apply, Expression, Read, Variable
from unlogit.models.model import Model

# Operators that are not listed are formatted as function calls or with their own parentheses.
_PRECEDENCE = {"and": 1, "<": 2, "<=": 2, "+": 3, "-": 3, "*": 4, "/": 4}


class InfixFormatter(ABC):
    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def format_leaf(self, expression: float | Read | Variable) -> str: ...

    @abstractmethod
    def format_call(self, call: Apply) -> str: ...

    def format_expression(self, expression: Expression, parent_precedence: int = 0) -> str:
        """Parenthesise the result if its operator's precedence is below `parent_precedence`."""
        if not isinstance(expression, Apply):
            return self.format_leaf(expression)
        if (precedence := _PRECEDENCE.get(expression.operator)) is None:
            return self.format_call(expression)
        first, *others = expression.arguments
        parts = [
            self.format_expression(first, precedence),
            *(self.format_expression(other, precedence + 1) for other in others),
        ]
        text = f" {expression.operator} ".join(parts)
        return f"({text})" if precedence < parent_precedence else text
