"""The formula parser: from text to a syntax tree. No part of a formula is ever executed."""

import re
from dataclasses import dataclass
from typing import Literal

from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_NESTING

MAX_FORMULA_LENGTH = 200_000
NUMBER_PATTERN = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
WORD_PATTERN = r"[^\W\d²](?:[^\W²]|\.)*"
# Words with single spaces between them are one name, so "mean radius" needs no backticks.
NAME_PATTERN = rf"`(?:[^`]|``)*`|{WORD_PATTERN}(?: {WORD_PATTERN})*"
_TOKEN = re.compile(
    rf"""(?P<number>{NUMBER_PATTERN})|(?P<name>{NAME_PATTERN})|(?P<text>"[^"]*"|'[^']*')"""
    r"|(?P<symbol>\*\*|[<>=]=?|[-+*/:^~.,()\[\]−×≤≥²])|(?P<unknown>\S)"
)
_SYMBOL_ALIASES = {"**": "^", "==": "=", "−": "-", "×": "*", "≤": "<=", "≥": ">="}
# Binary operators, from the lowest precedence to the highest.
_PRECEDENCE_LEVELS: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("comparison", ("<", "<=", ">", ">=")),
    ("sum", ("+", "-")),
    ("product", ("*", "/")),
    ("interaction", (":",)),
)
Kind = Literal[
    "number", "name", "dot", "call", "level", "power", "negative", "interaction", "product", "sum", "comparison"
]


@dataclass(frozen=True)
class Node:
    """`value` is a number's digits, a name, a function's name or a level. `operators` lie between `parts`."""

    kind: Kind
    source_text: str
    value: str = ""
    parts: tuple[Node, ...] = ()
    operators: tuple[str, ...] = ()

    def build_error(self, problem: str) -> InputError:
        return InputError(f"In the formula, {shorten_repr(self.source_text, 80)} {problem}")


def parse_formula(formula: str) -> Node:
    """Return the syntax tree of the right-hand side of `formula`."""
    if len(formula) > MAX_FORMULA_LENGTH:
        raise InputError(
            f"The formula has {len(formula):,} characters; the limit is {MAX_FORMULA_LENGTH:,}. "
            "Use . for all the inputs."
        )
    parser = _Parser(formula)
    tree = parser.parse_binary(0, depth=0)
    parser.expect_symbol("")
    return tree


def unquote_name(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name


class _Parser:
    def __init__(self, formula: str) -> None:
        self.formula = formula
        self.tokens = list(_TOKEN.finditer(formula))
        self.token_index = next((index + 1 for index, token in enumerate(self.tokens) if token[0] == "~"), 0)

    def peek_token(self) -> str:
        text = self.tokens[self.token_index][0] if self.token_index < len(self.tokens) else ""
        return _SYMBOL_ALIASES.get(text, text)

    def accept_symbol(self, *symbols: str) -> str:
        symbol = self.peek_token() if self.peek_token() in symbols else ""
        if symbol:
            self.token_index += 1
        return symbol

    def expect_symbol(self, symbol: str) -> None:
        if self.peek_token() != symbol:
            raise self.build_syntax_error(repr(symbol) if symbol else "an operator such as +")
        self.token_index += 1

    def build_syntax_error(self, expected: str) -> InputError:
        if not self.peek_token():
            return InputError(f"The formula {shorten_repr(self.formula, 80)} ends too soon. Add {expected}.")
        start = self.tokens[self.token_index].start()
        return InputError(
            f"The formula has {shorten_repr(self.formula[start:], 30)} at character {start + 1}, where {expected} "
            "is expected. Correct it, or put `backticks` around a name with special characters."
        )

    def build_node(
        self, start: int, kind: Kind, value: str = "", *parts: Node, operators: tuple[str, ...] = ()
    ) -> Node:
        source_text = self.formula[self.tokens[start].start() : self.tokens[self.token_index - 1].end()]
        return Node(kind, source_text, value, parts, operators)

    def parse_binary(self, level: int, depth: int) -> Node:
        if level == len(_PRECEDENCE_LEVELS):
            return self.parse_unary(depth)
        (kind, symbols), start = _PRECEDENCE_LEVELS[level], self.token_index
        parts, operators = [self.parse_binary(level + 1, depth)], []
        while operator := self.accept_symbol(*symbols):
            operators.append(operator)
            parts.append(self.parse_binary(level + 1, depth))
        return self.build_node(start, kind, "", *parts, operators=tuple(operators)) if operators else parts[0]

    def parse_unary(self, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise InputError(f"The formula is nested more than {MAX_NESTING} deep. Simplify it.")
        start = self.token_index
        if self.accept_symbol("-"):
            return self.build_node(start, "negative", "", self.parse_unary(depth + 1))
        base = self.parse_atom(depth)
        if self.accept_symbol("²"):
            return self.build_node(start, "power", "", base, Node("number", "2", "2"))
        return (
            self.build_node(start, "power", "", base, self.parse_unary(depth + 1)) if self.accept_symbol("^") else base
        )

    def parse_atom(self, depth: int) -> Node:
        start = self.token_index
        if opening := self.accept_symbol("(", "["):
            inner = self.parse_binary(0, depth + 1)
            self.expect_symbol(")" if opening == "(" else "]")
            return inner
        if self.accept_symbol("."):
            return self.build_node(start, "dot")
        if digits := self.accept_token("number"):
            return self.build_node(start, "number", digits)
        if not (name := self.accept_token("name", "text")):
            raise self.build_syntax_error("an input or a function of one")
        if self.accept_symbol("("):
            arguments = [self.parse_binary(0, depth + 1)]
            while self.accept_symbol(","):
                arguments.append(self.parse_binary(0, depth + 1))
            self.expect_symbol(")")
            return self.build_node(start, "call", name, *arguments)
        item = self.build_node(start, "name", _strip_quotes(name))
        if not self.accept_symbol("="):
            return item
        sign = self.accept_symbol("-")
        if not (level := self.accept_token("name", "text", "number")):
            raise self.build_syntax_error("a level")
        return self.build_node(start, "level", sign + _strip_quotes(level), item)

    def accept_token(self, *kinds: str) -> str:
        if not self.peek_token() or self.tokens[self.token_index].lastgroup not in kinds:
            return ""
        self.token_index += 1
        return self.tokens[self.token_index - 1][0]


def _strip_quotes(token: str) -> str:
    return token[1:-1] if token[0] in "'\"" else unquote_name(token)
