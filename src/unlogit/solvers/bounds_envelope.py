"""Bounds that hold under every hypothesis that the answers have not refuted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unlogit.observation.hypothesis import Hypothesis
from unlogit.results.result import Bounds
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet

# Below this, one-vs-rest differs from softmax by less than float64 roundoff. Empirical.
_MIN_SLOPE_NORM = 1e-5


@dataclass(frozen=True, eq=False)
class BoundsEnvelope:
    best_estimate: Estimate
    # The bounds of `best_estimate` under its own hypothesis alone.
    own_bounds: Bounds
    alternative_estimates: tuple[Estimate, ...]
    # Any target may contain a float32 cast. One that changes a score by more than this has been ruled out.
    resolution: float
    # Hypotheses that also fit, but whose weights mean something else. Only infinite bounds cover them.
    incomparable_hypotheses: tuple[Hypothesis, ...] = ()
    # Whether no answer has tested the hypothesis, so that any link and any noise would fit.
    is_untested: bool = False

    @classmethod
    def from_estimate(
        cls, best_estimate: Estimate, hypothesis_set: HypothesisSet, resolution: float, is_checked: bool
    ) -> BoundsEnvelope:
        resolution = 0.0 if hypothesis_set.options.kind == "precise" else resolution
        own_bounds = best_estimate.compute_bounds(_compute_hidden_float32_slack(best_estimate, resolution))
        if not np.isfinite(np.stack([own_bounds.low, own_bounds.high])).any():
            return cls(best_estimate, own_bounds, (), resolution)
        if not (is_checked or best_estimate.is_imprecise or best_estimate.has_surplus_values):
            return cls(best_estimate, own_bounds, (), resolution, is_untested=hypothesis_set.options.family is None)
        alternatives = tuple(hypothesis_set.fit_alternatives(best_estimate))
        is_float64 = best_estimate.is_exact and not best_estimate.hypothesis.is_float32
        if is_checked and is_float64 and best_estimate.slope_norm > _MIN_SLOPE_NORM:
            # Another form that fits to sixteen digits is the same function, unless the scores hardly vary.
            return cls(best_estimate, own_bounds, alternatives, resolution)
        incomparable_hypotheses = tuple(hypothesis_set.list_incomparable_hypotheses(best_estimate))
        return cls(best_estimate, own_bounds, alternatives, resolution, incomparable_hypotheses)

    @property
    def alternative_hypotheses(self) -> tuple[Hypothesis, ...]:
        return (*(alternative.hypothesis for alternative in self.alternative_estimates), *self.incomparable_hypotheses)

    @cached_property
    def bounds(self) -> Bounds:
        return self._compute_union(self.own_bounds, Estimate.compute_bounds)

    def compute_bounds_with(self, compute_bounds: Callable[[Estimate, float], Bounds]) -> Bounds:
        """Return the envelope with `compute_bounds` replacing `Estimate.compute_bounds`, to add other uncertainty."""
        return self._compute_union(
            compute_bounds(self.best_estimate, _compute_hidden_float32_slack(self.best_estimate, self.resolution)),
            compute_bounds,
        )

    def _compute_union(self, own_bounds: Bounds, compute_bounds: Callable[[Estimate, float], Bounds]) -> Bounds:
        if self.is_untested or self.incomparable_hypotheses:
            return replace(Bounds.build_infinite(own_bounds.low.shape), kind=own_bounds.kind)
        if not self.alternative_estimates:
            return own_bounds
        other_bounds = [
            compute_bounds(alternative, _compute_hidden_float32_slack(alternative, self.resolution))
            for alternative in self.alternative_estimates
        ]
        return unite_bounds(self.best_estimate, own_bounds, other_bounds)


def _compute_hidden_float32_slack(estimate: Estimate, resolution: float) -> float:
    return (
        0.0 if estimate.hypothesis.is_float32 or estimate.hypothesis.noise else min(estimate.float32_slack, resolution)
    )


def unite_bounds(estimate: Estimate, own_bounds: Bounds, other_bounds: list[Bounds]) -> Bounds:
    """Return `own_bounds` widened to contain `other_bounds`, with the width relative to `estimate`."""
    low = np.min([bounds.low for bounds in (own_bounds, *other_bounds)], axis=0)
    high = np.max([bounds.high for bounds in (own_bounds, *other_bounds)], axis=0)
    width = max(own_bounds.width, estimate.compute_relative_width(low, high))
    return replace(own_bounds, low=low, high=high, width=width)
