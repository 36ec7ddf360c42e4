"""The rows that a comparison has had scored, within its budget. The given rows come first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DenseBatch
from unlogit.inputs.schema import Schema
from unlogit.targets.http import Endpoint
from unlogit.utils.arrays import Ints, Mask
from unlogit.utils.errors import InputError
from unlogit.workflows.comparison.answer_scale import AnswerScale, infer_scale
from unlogit.workflows.comparison.live_side import LiveSide
from unlogit.workflows.comparison.scored_rows import RowGaps, ScoredRows
from unlogit.workflows.comparison.sides import Side
from unlogit.workflows.comparison.tolerance import DefaultTolerance, choose_tolerance

# Without a budget, a server is sent at most this many of the given rows.
DEFAULT_REMOTE_ROW_COUNT = 10_000
# If the budget does not cover the given rows, they take this fraction of it, and the rest explains what they show.
_GIVEN_ROW_BUDGET_FRACTION = 0.75
# On a row that was aimed at the threshold, a number this near it, relative to it, agrees with either label.
_THRESHOLD_RELATIVE_MARGIN = 1e-4


class Assessment(NamedTuple):
    """The gaps on all rows so far, starting with the given rows."""

    scale: AnswerScale
    measurements: list[RowGaps]
    default_tolerance: DefaultTolerance
    tolerance: float

    def find_differing_rows(self) -> list[Ints]:
        return [item.find_differing_rows(self.tolerance) for item in self.measurements]

    @property
    def has_difference(self) -> bool:
        return any(map(len, self.find_differing_rows()))


@dataclass(eq=False)
class Scorer:
    sides: Sequence[Side]
    schema: Schema
    requested_tolerance: float | None
    threshold: float | None
    budget: int | None
    rng: np.random.Generator
    scored: list[ScoredRows] = field(default_factory=list)
    # The given rows that the schema does not allow a live side to be asked.
    outside_row_count: int = 0

    @property
    def live_sides(self) -> list[LiveSide]:
        return [side for side in self.sides if isinstance(side, LiveSide)]

    @property
    def query_count(self) -> int:
        return sum(side.query_count for side in self.live_sides)

    @property
    def remaining_query_count(self) -> int | None:
        return None if self.budget is None else max(0, self.budget - self.query_count)

    def count_rows_within_budget(self, row_count: int, budget_fraction: float = 1.0) -> int:
        """Return how many of `row_count` rows can be sent to every live side."""
        if (remaining_count := self.remaining_query_count) is None or not self.live_sides:
            return row_count
        return min(row_count, int(budget_fraction * remaining_count) // len(self.live_sides))

    def score_given_rows(self, rows: Batch, is_rows_only: bool) -> None:
        if self.live_sides and len(rows):
            first_occurrences, is_allowed = rows.find_first_occurrences(), self._find_allowed_rows(rows)
            self.outside_row_count = int(np.sum(~is_allowed))
            indices = np.flatnonzero(is_allowed & (first_occurrences == np.arange(len(rows))))
            if (row_limit := self._compute_row_limit(len(indices), is_rows_only)) < len(indices):
                indices = np.sort(self.rng.permutation(indices)[:row_limit])
            for side in self.live_sides if len(indices) else ():
                side.query_given_rows(self.schema, rows, indices, first_occurrences)
        self.scored.append(self._score_rows(rows))

    def score_test_rows(self, rows: Batch, query_limit: int | None = None) -> None:
        """Add the new `rows` of the domain. Live sides are asked the first `query_limit`, by default all."""
        hashes = rows.compute_hashes()
        is_new = (rows.find_first_occurrences() == np.arange(len(rows))) & self._find_allowed_rows(rows)
        for scored in self.scored:
            is_new &= ~np.isin(hashes, scored.hashes)
        if not is_new.any():
            return
        rows = rows.take_rows(np.flatnonzero(is_new))
        query_count = self.count_rows_within_budget(min(len(rows), len(rows) if query_limit is None else query_limit))
        for side in self.live_sides if query_count else ():
            side.query_test_rows(self.schema, rows.take_rows(np.arange(query_count)))
        self.scored.append(self._score_rows(rows))

    def score_uniform_rows(self, row_count: int, budget_fraction: float) -> None:
        if self.schema.container != "text" and (row_count := self.count_rows_within_budget(row_count, budget_fraction)):
            self.score_test_rows(DenseBatch(domain.sample_stratified(self.schema, row_count, self.rng)))

    def rescore_rows(self) -> None:
        """Take up a changed model, or answers that have been recorded since."""
        self.scored = [self._score_rows(scored.rows) for scored in self.scored]

    def assess_rows(self, scored_rows: Sequence[ScoredRows] | None = None) -> Assessment:
        scored_rows = self.scored if scored_rows is None else scored_rows
        answers = [[item for scored in scored_rows for item in scored.list_answers(index)] for index in (0, 1)]
        for side, side_answers in zip(self.sides, answers, strict=True):
            if not side_answers:
                raise InputError(
                    f"{side.name} has no answer to any row of these inputs, and no checked model to predict one. "
                    "Give the rows that it answered, or a larger budget."
                )
        models = [side.model for side in self.sides if side.model and side.is_verified]
        units = [model.unit for model in models if model.family.output_kind == "probabilities"]
        scale = infer_scale(answers[0], answers[1], self.threshold, units)
        margin = _THRESHOLD_RELATIVE_MARGIN * np.nan_to_num(abs(scale.threshold)) * scale.compares_decisions
        measurements = [scored.measure_gaps(scale, margin * bool(index)) for index, scored in enumerate(scored_rows)]
        if scale.compares_decisions:
            return Assessment(scale, measurements, DefaultTolerance(0.0), 0.0)
        default = choose_tolerance(measurements, [side.is_documented for side in self.sides])
        return Assessment(
            scale,
            measurements,
            default,
            default.value if self.requested_tolerance is None else self.requested_tolerance,
        )

    def _score_rows(self, rows: Batch) -> ScoredRows:
        return ScoredRows(rows, (self.sides[0].answer_rows(rows), self.sides[1].answer_rows(rows)))

    def _find_allowed_rows(self, rows: Batch) -> Mask:
        if not isinstance(rows, DenseBatch) or not len(rows):
            return np.full(len(rows), rows.is_in_domain(self.schema))
        chunks = rows.iterate_chunks(self.schema)
        return np.concatenate(
            [domain.is_in_domain(self.schema, rows.array[chunk[0] : chunk[-1] + 1]) for chunk in chunks]
        )

    def _compute_row_limit(self, row_count: int, is_rows_only: bool) -> int:
        if self.budget is None:
            is_remote = any(isinstance(side.target, Endpoint) for side in self.live_sides)
            return DEFAULT_REMOTE_ROW_COUNT if is_remote else row_count
        budget = self.budget - sum(side.spelling_query_count for side in self.live_sides)
        row_limit = budget // len(self.live_sides)
        return (
            row_limit if is_rows_only or row_limit >= row_count else max(1, int(_GIVEN_ROW_BUDGET_FRACTION * row_limit))
        )
