"""The functions from a score to an output, each with its inverse, its expression and its formula."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from scipy import special

from unlogit.models.expressions import (
    Expression,
    apply_operator,
    build_clipped_exp,
    build_indicator,
    build_negation,
    clip_below,
)
from unlogit.models.number_format import format_term_number
from unlogit.utils.arrays import Floats, Mask

type Function = Callable[[Floats], Floats]

# A root of a negative base is undefined, so smaller bases are raised to this, and outputs and exports stay finite.
_MIN_BASE = 1e-30
# The polynomial degree at which the arctangent series is accurate to 1e-15.
_ARCTANGENT_DEGREE = 18


@dataclass(frozen=True, eq=False)
class LinkFunction:
    """A function from a score to an output, in each form that is needed. It is monotone on positive scores."""

    apply_inverse_link: Function
    apply_link: Function
    build_expression: Callable[[Expression], Expression]
    formula: str
    # The outputs of the monotone branch.
    output_range: tuple[float, float] = (-math.inf, math.inf)
    is_decreasing: bool = False
    # 1 if f(−score) = f(score) is a second branch, and −1 if f(−score) = −f(score) is. Otherwise 0.
    parity: int = 0
    # Whether the scores' magnitude depends on the unit of the answers.
    has_answer_scale: bool = False
    # The constant that a target subtracts in computing an output, whose roundoff a small output inherits.
    roundoff_magnitude: float = 0.0

    def find_undefined_scores(self, scores: Floats) -> Mask:
        """Return a mask of the `scores` at which a target takes the root of a negative number, and answers NaN."""
        with np.errstate(all="ignore"):
            ends = self.apply_link(np.array(self.output_range))
        return ((scores < ends.min()) | (scores > ends.max())) & (not self.parity)

    def invert_intervals(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the scores whose outputs lie in [low, high]. An empty interval has its low end above its high end.

        Under an even function these are the positive scores, unless the interval reaches the output of 0.
        """
        minimum, maximum = self.output_range
        is_mirrored = (high < 0) & (self.parity == -1)
        is_split = (low < 0) & (high >= 0) & is_mirrored.any()  # two rays, whose hull is every score
        low, high = np.where(is_mirrored, -high, low), np.where(is_mirrored, -low, high)
        with np.errstate(all="ignore"):
            first, last = (self.apply_link(np.clip(end, minimum, maximum)) for end in (low, high))
        outward = math.inf if self.is_decreasing else -math.inf
        first = np.where(low <= minimum, -last if self.parity == 1 else outward, first)
        last = np.where(high >= maximum, -outward, last)
        first, last = (last, first) if self.is_decreasing else (first, last)
        first, last = np.where(is_mirrored, -last, first), np.where(is_mirrored, -first, last)
        is_empty = (high <= minimum) | (low >= maximum)
        first, last = np.where(is_empty, 1.0, first), np.where(is_empty, 0.0, last)
        return np.where(is_split, -np.inf, first), np.where(is_split, np.inf, last)


def build_box_cox(power: float) -> LinkFunction:
    """The inverse of (output^λ − 1) / λ, where λ is `power`."""
    if not power:
        return LOG

    def apply_inverse_link(scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(
                power * scores > -1, special.inv_boxcox(scores, power), np.float64(_MIN_BASE) ** (1 / power)
            )

    def build_expression(score: Expression) -> Expression:
        base = clip_below(apply_operator("+", 1.0, apply_operator("*", power, score)), _MIN_BASE)
        return build_clipped_exp(apply_operator("/", apply_operator("ln", base), power))

    return LinkFunction(
        apply_inverse_link,
        lambda outputs: special.boxcox(outputs, power),
        build_expression,
        _format_box_cox(power),
        (0.0, math.inf),
        has_answer_scale=True,
    )


def build_yeo_johnson(power: float) -> LinkFunction:
    """Box-Cox of 1 + output with λ = `power`, and for negative outputs its mirror image with 2 − λ."""
    upper, lower = build_box_cox(power), build_box_cox(2 - power)

    def apply_inverse_link(scores: Floats) -> Floats:
        sizes = np.abs(scores)
        return np.where(scores < 0, 1 - lower.apply_inverse_link(sizes), upper.apply_inverse_link(sizes) - 1)

    def apply_link(outputs: Floats) -> Floats:
        sizes = np.abs(outputs)
        return np.where(outputs < 0, -special.boxcox1p(sizes, 2 - power), special.boxcox1p(sizes, power))

    def build_expression(score: Expression) -> Expression:
        negative = apply_operator("-", 1.0, lower.build_expression(build_negation(score)))
        positive = apply_operator("-", upper.build_expression(score), 1.0)
        return apply_operator("if", apply_operator("<", score, 0.0), negative, positive)

    formula = f"({upper.formula} - 1 if score >= 0, else 1 - {lower.formula.replace('score', '|score|')})"
    return LinkFunction(
        apply_inverse_link, apply_link, build_expression, formula, has_answer_scale=True, roundoff_magnitude=1.0
    )


def _format_box_cox(power: float) -> str:
    base = f"1 {'-' if power < 0 else '+'} {format_term_number(abs(power))} * score"
    return f"({base})^(1 / {format_term_number(power)})"


def _build_cauchy_distribution(score: Expression) -> Expression:
    """Not every runtime has an arctangent: atan|s| = π/4 + u P(2u² − 1), where u = (|s| − 1) / (|s| + 1)."""
    u = apply_operator(
        "-", 1.0, apply_operator("/", 2.0, apply_operator("+", 1.0, clip_below(score, build_negation(score))))
    )
    argument = apply_operator("-", apply_operator("*", 2.0, apply_operator("power", u, 2.0)), 1.0)
    first, *others = _compute_arctangent_coefficients()
    series = reduce(
        lambda total, c: apply_operator("+", apply_operator("*", total, argument), c),
        others,
        apply_operator("+", first),
    )
    half = apply_operator("+", 0.25, apply_operator("/", apply_operator("*", u, series), math.pi))
    sign = apply_operator("if", apply_operator("<", score, 0.0), -1.0, 1.0)
    return apply_operator("+", 0.5, apply_operator("*", sign, half))


@cache
def _compute_arctangent_coefficients() -> list[float]:
    """Return P's coefficients, the highest power first, from a Chebyshev interpolant."""
    chebyshev = np.polynomial.chebyshev
    series = chebyshev.chebinterpolate(
        lambda v: np.arctan(np.sqrt((v + 1) / 2)) / np.sqrt((v + 1) / 2), _ARCTANGENT_DEGREE
    )
    return [float(value) for value in chebyshev.cheb2poly(series)[::-1]]


def _compute_reciprocal(values: Floats) -> Floats:
    return 1 / np.where(values == 0, _MIN_BASE, values)


def _build_reciprocal(score: Expression) -> Expression:
    is_zero = apply_operator("and", apply_operator("<=", score, 0.0), apply_operator("<=", 0.0, score))
    return apply_operator("/", 1.0, apply_operator("if", is_zero, _MIN_BASE, score))


def _build_logistic(score: Expression) -> Expression:
    return apply_operator("/", 1.0, apply_operator("+", 1.0, build_clipped_exp(build_negation(score))))


def _build_double_exponential(score: Expression) -> Expression:
    """exp(−exp(score))"""
    return build_clipped_exp(build_negation(build_clipped_exp(score)))


IDENTITY = LinkFunction(
    lambda scores: scores, lambda outputs: outputs, lambda score: score, "score", has_answer_scale=True
)
LOG = LinkFunction(np.exp, np.log, build_clipped_exp, "exp(score)", (0.0, math.inf))
LOGIT = LinkFunction(special.expit, special.logit, _build_logistic, "1 / (1 + exp(-score))", (0.0, 1.0))
PROBIT = LinkFunction(
    special.ndtr,
    special.ndtri,
    lambda score: apply_operator("/", apply_operator("erfc", apply_operator("/", score, -math.sqrt(2))), 2.0),
    "Phi(score)",
)
CLOGLOG = LinkFunction(
    lambda scores: -np.expm1(-np.exp(scores)),
    lambda outputs: np.log(-np.log1p(-outputs)),
    lambda score: apply_operator("-", 1.0, _build_double_exponential(score)),
    "1 - exp(-exp(score))",
    (0.0, 1.0),
    roundoff_magnitude=1.0,
)
LOGLOG = LinkFunction(
    lambda scores: np.exp(-np.exp(-scores)),
    lambda outputs: -np.log(-np.log(outputs)),
    lambda score: _build_double_exponential(build_negation(score)),
    "exp(-exp(-score))",
)
UNIT_STEP = LinkFunction(
    lambda scores: (scores > 0).astype(float),
    lambda outputs: outputs,
    lambda score: build_indicator(apply_operator("<", 0.0, score)),
    "the second class if score > 0, else the first",
)
CAUCHIT = LinkFunction(
    lambda scores: np.arctan2(1, -scores) / np.pi,
    lambda outputs: np.copysign(1 / np.tan(np.pi * np.minimum(outputs, 1 - outputs)), outputs - 0.5),
    _build_cauchy_distribution,
    "1/2 + atan(score) / pi",
    (0.0, 1.0),
    roundoff_magnitude=0.5,
)
SQUARE_ROOT = LinkFunction(
    np.square,
    np.sqrt,
    lambda score: apply_operator("*", score, score),
    "score^2",
    (0.0, math.inf),
    parity=1,
    has_answer_scale=True,
)
INVERSE = LinkFunction(
    _compute_reciprocal,
    _compute_reciprocal,
    _build_reciprocal,
    "1 / score",
    (0.0, math.inf),
    is_decreasing=True,
    has_answer_scale=True,
    parity=-1,
)
INVERSE_SQUARE = LinkFunction(
    lambda scores: np.maximum(scores, _MIN_BASE) ** -0.5,
    lambda outputs: outputs**-2.0,
    lambda score: apply_operator("power", clip_below(score, _MIN_BASE), -0.5),
    "1 / sqrt(score)",
    (0.0, math.inf),
    is_decreasing=True,
    has_answer_scale=True,
)
LOG1P = LinkFunction(
    np.expm1,
    np.log1p,
    lambda score: apply_operator("-", build_clipped_exp(score), 1.0),
    "exp(score) - 1",
    (-1.0, math.inf),
    roundoff_magnitude=1.0,
)
SURVIVAL = LinkFunction(
    lambda scores: np.exp(-np.exp(scores)),
    lambda outputs: np.log(-np.log(outputs)),
    _build_double_exponential,
    "exp(-exp(score))",
    (0.0, 1.0),
    is_decreasing=True,
)
