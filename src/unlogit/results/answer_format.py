"""Formatting of answers and numbers for readers: with class names and units, and with enough digits to differ."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unlogit.answers.answers import Layout
from unlogit.models.model import Model

_DEFAULT_DIGIT_COUNT, _FLOAT64_DIGIT_COUNT = 6, 17
# Outside this range, positional notation has too many zeros to count.
_MIN_POSITIONAL, _MAX_POSITIONAL = 1e-7, 1e15


def format_decimal(value: float, digit_count: int = 3) -> str:
    """Format `value` to `digit_count` significant digits, without an exponent unless it is extreme."""
    text = f"{value + 0.0:.{digit_count}g}"
    is_positional = _MIN_POSITIONAL <= abs(value) < _MAX_POSITIONAL
    return np.format_float_positional(float(text), trim="-") if is_positional else text


def format_exact_value(value: Any) -> str:
    """Format a value of an input or an answer so that a float round-trips."""
    return "missing" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def format_distinct_pair(format_pair: Callable[[int], tuple[str, str]]) -> tuple[str, str]:
    """Call `format_pair` with the lowest digit count, from six, at which its two texts differ."""
    pairs = map(format_pair, range(_DEFAULT_DIGIT_COUNT, _FLOAT64_DIGIT_COUNT + 1))
    return next((pair for pair in pairs if pair[0] != pair[1]), None) or format_pair(_DEFAULT_DIGIT_COUNT)


@dataclass(frozen=True)
class AnswerFormat:
    layout: Layout = field(default_factory=Layout)
    is_percent: bool = False

    @classmethod
    def from_model(cls, model: Model) -> AnswerFormat:
        return cls(model.layout, model.unit == 100)

    @property
    def unit_suffix(self) -> str:
        return "%" if self.is_percent else ""

    def format_answer(self, answer: Any, digit_count: int | None = None) -> str:
        """Format a plain value of `Answers`. Without `digit_count`, numbers round-trip."""
        if answer is None:
            return "no answer"
        classes = self.layout.classes
        if self.layout.shape == "label":
            return str(answer)
        if isinstance(answer, list):
            names = classes if len(classes) == len(answer) else [f"column {index + 1}" for index in range(len(answer))]
            answer = dict(zip(names, answer, strict=True))
        if isinstance(answer, dict):
            return "; ".join(f"{name}: {self._format_value(value, digit_count)}" for name, value in answer.items())
        text = self._format_value(answer, digit_count)
        return f"{classes[-1]}: {text}" if classes else text

    def _format_value(self, value: Any, digit_count: int | None) -> str:
        if not isinstance(value, float) or not math.isfinite(value):
            return str(value)
        text = format_exact_value(value) if digit_count is None else format_decimal(value, digit_count)
        return text + self.unit_suffix
