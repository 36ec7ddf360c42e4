"""Projecting the answers through a link onto one score interval per row.

All of a model's scores share their terms, so several scores are combined with fixed, incommensurate weights: the
mixture contains every term that any score contains.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from unlogit.answers.answers import Answers, Dataset
from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.search_terms import SearchFactor, SearchTerm
from unlogit.observation.hypothesis import Hypothesis, enumerate_hypotheses
from unlogit.observation.intervals import compute_output_cells, compute_score_intervals
from unlogit.observation.options import Options
from unlogit.observation.quantiser import Quantiser, infer_quantiser
from unlogit.utils.arrays import Codes, Floats, Ints, Mask

# The arithmetic error allowed on a score, relative to the largest score. Empirical: both are well above the unit
# roundoff, because a calculator's summands can be far larger than their sum.
_FLOAT64_RELATIVE_ERROR = 2e-12
FLOAT32_RELATIVE_ERROR = 2e-6
# A half-width, relative to `score_scale`, between the float64 and float32 errors above.
_LOW_PRECISION_THRESHOLD = 1e-8
# An extreme answer that this many scattered rows share is a floor or a ceiling.
_MIN_CLIPPED_ROW_COUNT = 3
# An irrational multiple of π, so no two classes get the same weight in a mixture.
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


@dataclass(frozen=True, eq=False)
class ScoreDataset:
    """Each row's score lies in [`low`, `high`], widened by `arithmetic_error`. Precise answers have low = high."""

    schema: Schema
    rows: Codes
    low: Floats
    high: Floats
    arithmetic_error: Floats
    # True for randomly sampled rows. The others lie on scan lines, and carry little information about products.
    is_scattered: Mask
    is_coarse: bool
    _factor_cache: dict[SearchFactor, Floats] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def select_rows(self, selection: Ints | Mask | slice) -> ScoreDataset:
        arrays = (self.rows, self.low, self.high, self.arithmetic_error)
        rows, low, high, error = (array[selection] for array in arrays)
        return ScoreDataset(self.schema, rows, low, high, error, self.is_scattered[selection], self.is_coarse)

    @cached_property
    def is_bounded(self) -> Mask:
        return np.isfinite(self.low) & np.isfinite(self.high)

    @cached_property
    def midpoints(self) -> Floats:
        """The midpoint of each interval, or its only finite endpoint."""
        low = np.where(np.isinf(self.low), self.high, self.low)
        high = np.where(np.isinf(self.high), self.low, self.high)
        return np.where(np.isinf(low), 0.0, low) / 2 + np.where(np.isinf(high), 0.0, high) / 2

    @cached_property
    def half_widths(self) -> Floats:
        return (self.high - self.low) / 2 + self.arithmetic_error

    @cached_property
    def score_scale(self) -> float:
        """The standard deviation of the bounded scores, or 1 if that is zero."""
        return float(np.std(self.midpoints[self.is_bounded]) if self.is_bounded.any() else 0.0) or 1.0

    @cached_property
    def median_half_width(self) -> float:
        return float(np.median(self.half_widths[self.is_bounded])) if self.is_bounded.any() else self.score_scale

    @property
    def is_low_precision(self) -> bool:
        """Whether the answers are rounded or float32, so that a scan cannot identify shapes with certainty."""
        return self.median_half_width > _LOW_PRECISION_THRESHOLD * self.score_scale

    def compute_violations(self, scores: Floats) -> Floats:
        """Return the signed distance from each score to its interval: positive if the score is too low."""
        return np.asarray(np.clip(scores, self.low - self.arithmetic_error, self.high + self.arithmetic_error) - scores)

    def compute_slacks(self, scores: Floats) -> Floats:
        """Return the slacks of all upper limits, then of all lower limits: shape (2 × rows,)."""
        return np.asarray(np.r_[self.high + self.arithmetic_error - scores, scores - self.low + self.arithmetic_error])

    def interpolate_half_widths(self, scores: Floats) -> Floats:
        """Estimate the half-width that an answer would have at each of `scores`."""
        order = np.argsort(self.midpoints)
        half_widths = np.minimum(self.half_widths, self.score_scale)
        return np.asarray(np.interp(scores, self.midpoints[order], half_widths[order]))

    def build_columns(self, terms: list[SearchTerm] | tuple[SearchTerm, ...]) -> Floats:
        """Return the design matrix, shape (rows, terms). The empty term is the intercept."""
        matrix = np.ones((len(terms), len(self)))
        for column, term in zip(matrix, terms, strict=True):
            for factor in term:
                if factor not in self._factor_cache:
                    self._factor_cache[factor] = factor.evaluate_rows(self.rows)
                column *= self._factor_cache[factor]
        return matrix.T


@dataclass(frozen=True)
class ScoreProjection:
    """A map from answers to score intervals."""

    hypothesis: Hypothesis
    # Treat short decimals as exact sums of points, not as rounded values.
    is_literal: bool = False
    # Multiplies the default arithmetic error.
    tolerance_factor: float = 1.0
    # Selects the weights that combine several scores. A term can nearly cancel in any one mixture.
    mixture_index: int = 0

    def tighten_tolerance(self) -> ScoreProjection:
        """Return the projection to use after the cutting-plane loop refutes terms that are feasible under this one."""
        return replace(self, tolerance_factor=self.tolerance_factor / 8, mixture_index=self.mixture_index + 1)

    def replace_precision(self, is_float32: bool) -> ScoreProjection:
        return replace(self, hypothesis=replace(self.hypothesis, is_float32=is_float32))

    def project_answers(
        self, schema: Schema, dataset: Dataset, quantiser: Quantiser, is_scattered: Mask
    ) -> ScoreDataset:
        hypothesis = self.hypothesis
        if self.is_literal:
            zero_steps = np.zeros_like(quantiser.steps)
            quantiser = replace(quantiser, steps=zero_steps, is_coarse=False)
        if self.is_literal or not hypothesis.is_clipped:
            quantiser = replace(quantiser, has_floor=False, has_ceiling=False)
        low, high = _mix_score_intervals(
            hypothesis, hypothesis.interpret_answers(dataset.answers), quantiser, self.mixture_index
        )
        high = np.maximum(low, high)  # a wrong link can give an empty interval
        is_bounded = np.isfinite(low) & np.isfinite(high)
        min_magnitude = 0.0 if hypothesis.link.family == "identity" else 1.0
        magnitude = np.abs(np.r_[low[is_bounded], high[is_bounded]]).max(initial=min_magnitude)
        relative_error = FLOAT32_RELATIVE_ERROR if hypothesis.is_float32 else _FLOAT64_RELATIVE_ERROR
        arithmetic_error = np.full(len(low), self.tolerance_factor * relative_error * (magnitude or 1.0))
        if not quantiser.is_coarse:
            arithmetic_error[is_bounded] += (high[is_bounded] - low[is_bounded]) / 2
            low[is_bounded] = high[is_bounded] = (high[is_bounded] + low[is_bounded]) / 2
        return ScoreDataset(schema, dataset.rows, low, high, arithmetic_error, is_scattered, quantiser.is_coarse)


def infer_discovery_quantiser(dataset: Dataset, options: Options, is_scattered: Mask, for_line: bool) -> Quantiser:
    """Infer the quantiser, keeping a floor or ceiling only where a cap on one input would not explain it.

    A scan repeats answers, so with `for_line` the scattered rows must confirm the limit.
    """
    quantiser = infer_quantiser(dataset.answers.values, has_surplus_answers=True, step=options.step)
    rows = dataset.rows[is_scattered]

    def is_output_limit(value: float) -> bool:
        has_value = (dataset.answers.values[is_scattered] == value).any(axis=1)
        if has_value.sum() < _MIN_CLIPPED_ROW_COUNT or has_value.all():
            return not for_line
        inside, outside = rows[has_value], rows[~has_value]
        return not np.any((inside.max(axis=0) < outside.min(axis=0)) | (inside.min(axis=0) > outside.max(axis=0)))

    has_floor = quantiser.has_floor and is_output_limit(quantiser.output_values[0])
    has_ceiling = quantiser.has_ceiling and is_output_limit(quantiser.output_values[-1])
    return replace(quantiser, has_floor=has_floor, has_ceiling=has_ceiling)


def enumerate_projections(answers: Answers, options: Options) -> list[ScoreProjection]:
    """Return the projections that are compatible with `answers`, the most common first."""
    quantiser = infer_quantiser(answers.values, True, options.step)
    return [
        ScoreProjection(hypothesis)
        for hypothesis in options.filter_hypotheses(
            enumerate_hypotheses(answers, quantiser, np.ones((len(answers), 1)))
        )
        if hypothesis.link.output_kind != "labels" and hypothesis.link.family != "ovr"
        if hypothesis.link.family != "identity" or hypothesis.rounding == "nearest" or options.kind == "truncated"
    ]


def _mix_score_intervals(
    hypothesis: Hypothesis, answers: Answers, quantiser: Quantiser, mixture_index: int
) -> tuple[Floats, Floats]:
    score_count = hypothesis.count_scores(answers.layout)
    weights = np.cos(_GOLDEN_ANGLE * np.arange(score_count) + 1 + mixture_index)
    if score_count == 1 or hypothesis.link.arrangement == "ordered":  # the slopes are shared, and must not cancel
        weights = np.ones(score_count)
    if hypothesis.link.is_centred:
        weights -= weights.mean()
        with np.errstate(divide="ignore"):
            low, high = np.log(compute_output_cells(hypothesis, answers, quantiser))
    else:
        intervals = compute_score_intervals(hypothesis, answers, quantiser)
        low, high = np.full((len(answers), score_count), -np.inf), np.full((len(answers), score_count), np.inf)
        indices = intervals.rows, intervals.scores[:, 0]
        low[indices], high[indices] = intervals.low, intervals.high
    with np.errstate(invalid="ignore"):
        mixed_low, mixed_high = np.where(weights > 0, low, high) @ weights, np.where(weights > 0, high, low) @ weights
    return np.where(np.isfinite(mixed_low), mixed_low, -np.inf), np.where(np.isfinite(mixed_high), mixed_high, np.inf)
