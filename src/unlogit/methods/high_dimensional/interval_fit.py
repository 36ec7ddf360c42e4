"""Weights as independent intervals, which takes linear time where a polytope takes cubic time."""

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from unlogit.models.model import Model
from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.options import DEFAULT_CHECK_ROWS
from unlogit.results.result import Bounds, BoundsKind
from unlogit.utils.arrays import Mask
from unlogit.verification.candidate import Candidate, Caveat, Solution, StopReason, Verification
from unlogit.verification.context import RunContext
from unlogit.verification.verifier import get_verification, summarise_check

# The bounds are widened by this fraction of each weight: about four float64 roundoffs, for the unit conversions.
_CONVERSION_ROUNDOFF = 4e-16


@dataclass(frozen=True, eq=False)
class IntervalFit:
    """The weights under one hypothesis. Interval arrays have shape (1 + terms, scores), the intercept first."""

    decoded_answers: DecodedAnswers
    model: Model
    weights: IntervalArray
    # The weights on the scale to which `tolerance` applies.
    scaled: IntervalArray
    # The scores of the base row, on that scale too.
    base: IntervalArray
    # The weights that no query can determine, because their terms are constant.
    is_constant: Mask
    # For each test row, whether it could have refuted this fit.
    is_tested: Mask
    kind: BoundsKind = "certain"

    @property
    def weight_norm(self) -> float:
        return float(np.linalg.norm(self.scaled.mid))

    @property
    def width(self) -> float:
        return float(np.linalg.norm(self.scaled.half_width)) / self.weight_norm if self.weight_norm else np.inf

    def find_wide_weights(self, tolerance: float) -> Mask:
        return np.asarray((self.scaled.half_width > self.compute_max_half_width(tolerance)).any(axis=1))

    def compute_max_half_width(self, tolerance: float) -> float:
        """Return each weight's equal share of `tolerance`."""
        return float(tolerance * self.weight_norm / np.sqrt(self.scaled.mid.size))

    def is_comparable(self, other: DecodedAnswers, any_link: bool) -> bool:
        """Whether the weights under `other` have the same meaning, and also the same link unless `any_link`."""
        own = self.decoded_answers
        own_key, other_key = (
            (
                (hypothesis.link.arrangement, hypothesis.link.is_centred, hypothesis.is_float32, hypothesis.order),
                (decoded_answers.score_count, decoded_answers.clipped_ends),
                None if any_link else (hypothesis.link, hypothesis.unit),
            )
            for decoded_answers, hypothesis in ((own, own.hypothesis), (other, other.hypothesis))
        )
        return own_key == other_key

    def compute_hull(self, alternatives: Sequence[IntervalFit]) -> IntervalFit:
        """Return this fit with intervals that also contain those of `alternatives`."""
        weights, scaled = self.weights, self.scaled
        for alternative in alternatives:
            weights, scaled = weights.compute_hull(alternative.weights), scaled.compute_hull(alternative.scaled)
        return replace(self, weights=weights, scaled=scaled)


@dataclass(eq=False)
class IntervalCandidate(Candidate, ABC):
    fit: IntervalFit

    @property
    @override
    def model(self) -> Model:
        return self.fit.model

    @property
    @override
    def decoded_answers(self) -> DecodedAnswers:
        return self.fit.decoded_answers

    @override
    def find_informative_rows(self, verification: Verification) -> Mask:
        return self.fit.is_tested

    @override
    def find_open_terms(self, bounds: Bounds, tolerance: float) -> Mask:
        fit = self.fit
        return fit.is_constant | fit.find_wide_weights(tolerance) if bounds.width > tolerance else fit.is_constant

    def build_solution(
        self, alternatives: Sequence[IntervalFit], caveats: list[Caveat], context: RunContext
    ) -> Solution:
        """Return this candidate with bounds that also cover `alternatives`."""
        fit = self.fit.compute_hull(alternatives)
        if get_verification(self, context) and summarise_check(self, context) is None:
            caveats = [*caveats, Caveat("The bounds are so wide that new answers cannot test the copy.")]
        roundoff = _CONVERSION_ROUNDOFF * np.abs(fit.weights.mid)
        bounds = Bounds((fit.weights.low - roundoff).T, (fit.weights.high + roundoff).T, fit.width, fit.kind)
        has_surplus_answers = context.oracle.answer_count > len(self.terms) + 1 or fit.kind == "sparse"
        if not (has_surplus_answers or self.is_imprecise or context.options.family or get_verification(self, context)):
            bounds = Bounds.build_infinite(bounds.low.shape)  # any link and any noise would fit so few answers
        has_queries_left = context.oracle.remaining_query_count > DEFAULT_CHECK_ROWS
        return Solution(
            replace(self, fit=fit),
            bounds,
            StopReason.STALLED if has_queries_left else StopReason.BUDGET,
            tuple(alternative.decoded_answers.hypothesis for alternative in alternatives),
            tuple(caveats),
        )
