"""Reasons ranked by the size of their contributions. They give the slopes' magnitudes, and labels the signs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import override

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.explanations.interpretation import ExplainedScore, compute_label_signs
from unlogit.methods.explanations.reasons import ReasonInterpretation
from unlogit.methods.explanations.ties import ContributionModel
from unlogit.utils.arrays import Codes, Floats

_MAX_BISECTION_COUNT, _MAX_CORNER_COUNT = 30, 64


@dataclass(eq=False)
class MagnitudeInterpretation(ReasonInterpretation):
    """For numeric inputs whose reference is the mean of the examples. Otherwise the problem is not convex."""

    _magnitudes: ExplainedScore | None = field(default=None, init=False)
    _slope_signs: Floats | None = field(default=None, init=False)
    _sign_search: Iterator[Codes] | None = field(default=None, init=False)

    @cached_property
    @override
    def model(self) -> ContributionModel:
        return replace(ContributionModel.from_design(self.design, has_offsets=False), is_absolute=True)

    @override
    def get_label_signs(self) -> None:
        return None

    @override
    def fit_score(self) -> ExplainedScore | None:
        is_numeric = np.all(self.design.terms.raw_input_indices >= 0) and compute_label_signs(self.context) is not None
        self._magnitudes = super().fit_score() if is_numeric else None
        if self._magnitudes is None or self._slope_signs is None:
            return None if self._magnitudes is None else self.build_undetermined_score()
        return replace(self._magnitudes, weights=np.r_[0.0, self._magnitudes.weights[1:] * self._slope_signs])

    @override
    def select_rows(self, score: ExplainedScore, max_relative_error: float) -> Codes:
        assert self._magnitudes is not None
        schema = self.design.terms.schema
        if self._sign_search is None:
            if len(rows := super().select_rows(self._magnitudes, max_relative_error)):
                return self._reflect_values(rows)
            self._sign_search = self._search_signs(self._magnitudes)
        return next(self._sign_search, np.empty((0, len(schema))))

    def _reflect_values(self, rows: Codes) -> Codes:
        """Mirror random values in the reference, which keeps a tie and varies the label."""
        schema, reference = self.design.terms.schema, self.model.reference_row
        reflected = 2 * reference - rows
        is_reflected = (reflected >= schema.low) & (reflected <= schema.high) & schema.continuous
        return domain.repair_rows(
            schema, np.where(is_reflected & (self.context.rng.random(rows.shape) < 0.5), reflected, rows)
        )

    def _search_signs(self, magnitudes: ExplainedScore) -> Iterator[Codes]:
        """Bisect to the boundary, and then move one input at a time across it or away from it."""
        schema, oracle, design = self.design.terms.schema, self.context.oracle, self.design
        for _ in range(_MAX_CORNER_COUNT):
            if not oracle.get_answers().is_constant:
                break
            yield domain.sample_corners(schema, 1, self.context.rng)
        if (signs := compute_label_signs(self.context)) is None or not np.ptp(signs):
            return
        ends = oracle.get_dataset().rows[[signs.argmin(), signs.argmax()]]
        min_effect = max(float(np.abs(magnitudes.weights[1:]).min()), magnitudes.max_error)
        for _ in range(_MAX_BISECTION_COUNT):
            max_gap = np.abs(np.diff(design.build_matrix(ends), axis=0)[0]) @ np.abs(magnitudes.weights)
            midpoint = domain.repair_rows(schema, ends.mean(axis=0, keepdims=True))
            if max_gap < min_effect or not oracle.is_new(midpoint)[0]:
                break
            yield midpoint
            ends[int(self._find_label_sign(midpoint[0]) > 0)] = midpoint[0]
        far_limits = np.where(2 * ends[0] < schema.low + schema.high, schema.high, schema.low)
        input_indices = design.terms.raw_input_indices[design.term_indices]
        rows = domain.repair_rows(schema, np.where(np.eye(len(schema), dtype=bool)[input_indices], far_limits, ends[0]))
        yield rows
        self._slope_signs = np.sign(far_limits - ends[0])[input_indices] * [*map(self._find_label_sign, rows)]
        yield domain.sample_uniform(schema, 1, self.context.rng)  # a round, so that the signed score is fitted

    def _find_label_sign(self, row: Floats) -> float:
        signs = compute_label_signs(self.context)
        indices = np.flatnonzero((self.context.oracle.get_dataset().rows == row).all(axis=1))
        return -1.0 if signs is None or not len(indices) else float(signs[indices[-1]])
