"""Rows with both sides' answers, and the gaps between those."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.batch import Batch
from unlogit.results.row_differences import AnswerPart, list_plain_answers
from unlogit.utils.arrays import Floats, Ints, Mask
from unlogit.workflows.comparison.answer_scale import AnswerScale


class SideValues(NamedTuple):
    """One side's answers on the shared scale, by row."""

    values: Floats
    # How far the side's real answer may be from a predicted one.
    allowances: Floats
    is_answered: Mask
    is_refused: Mask
    is_observed: Mask


@dataclass(frozen=True, eq=False)
class ScoredRows:
    rows: Batch
    parts: tuple[list[AnswerPart], list[AnswerPart]]

    @cached_property
    def hashes(self) -> Ints:
        return self.rows.compute_hashes()

    def list_answers(self, side_index: int) -> list[Answers]:
        return [part.answers for part in self.parts[side_index] if part.answers is not None]

    def list_plain_answers(self, side_index: int, row_indices: Ints) -> list[Any]:
        return list_plain_answers(self.parts[side_index], row_indices)

    def measure_gaps(self, scale: AnswerScale, threshold_margin: float = 0.0) -> RowGaps:
        """A number within `threshold_margin` of the threshold agrees with either label."""
        a, b = (_convert_parts(self.parts[index], len(self.rows), scale, index, threshold_margin) for index in (0, 1))
        gaps = np.where(a.is_answered & b.is_answered, scale.compute_gaps(a.values, b.values), np.nan)
        gaps[a.is_refused & b.is_refused] = 0.0
        gaps[(a.is_refused & b.is_answered) | (a.is_answered & b.is_refused)] = np.inf
        return RowGaps(self, a, b, gaps)


@dataclass(frozen=True, eq=False)
class RowGaps:
    scored: ScoredRows
    a: SideValues
    b: SideValues
    # NaN where a side was not asked, and infinite where only one gives an answer.
    gaps: Floats

    @property
    def is_covered(self) -> Mask:
        return ~np.isnan(self.gaps)

    @property
    def is_paired(self) -> Mask:
        return self.a.is_answered & self.b.is_answered

    @property
    def excess_gaps(self) -> Floats:
        """The gaps that the uncertainty of predicted answers cannot explain, or −∞ for an uncovered row."""
        with np.errstate(invalid="ignore"):
            excess = self.gaps - self.a.allowances - self.b.allowances
        return np.where(np.isnan(excess), -np.inf, excess)

    def find_differing_rows(self, tolerance: float) -> Ints:
        """Return the indices of the rows that differ by more than `tolerance`, by descending gap."""
        indices = np.flatnonzero(self.excess_gaps > tolerance)
        return indices[np.argsort(-self.gaps[indices], kind="stable")]


def _convert_parts(
    parts: Sequence[AnswerPart], row_count: int, scale: AnswerScale, side_index: int, threshold_margin: float
) -> SideValues:
    side = SideValues(np.empty((row_count, 0)), np.zeros(row_count), *np.zeros((3, row_count), dtype=bool))
    for part in parts:
        indices = part.row_indices
        if part.answers is None:
            side.is_refused[indices] = True
            continue
        values = scale.convert_answers(side_index, part.answers)
        if not side.values.shape[1]:
            side = side._replace(values=np.full((row_count, values.shape[1]), np.nan))
        if values.shape[1] != side.values.shape[1]:
            continue  # a model of another shape than the side's real answers predicts nothing
        side.values[indices], side.is_answered[indices], side.is_observed[indices] = values, True, part.is_observed
        alternatives = [scale.convert_answers(side_index, answers) for answers in part.alternatives]
        if threshold_margin:
            alternatives += [
                scale.convert_answers(side_index, part.answers, sign * threshold_margin) for sign in (-1, 1)
            ]
        for alternative in alternatives:
            side.allowances[indices] = np.fmax(side.allowances[indices], scale.compute_gaps(values, alternative))
    return side
