"""Ranked reasons as inequalities between contributions, and the rows at which the estimated contributions tie.

An input's contribution is the sum of its terms, less their value at a reference row. The weights that satisfy every
ranking and every label form a cone, as they do for labels alone, but one ranking cuts it many times.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.explanations.interpretation import (
    ExplainedScore,
    Interpretation,
    compute_label_signs,
    list_input_columns,
)
from unlogit.methods.explanations.row_selection import select_rows_at_scores
from unlogit.methods.explanations.sparse_system import build_inequalities
from unlogit.methods.explanations.ties import ContributionModel, TiePlanner
from unlogit.models.links import LINKS
from unlogit.numerics.matrix import sample_displacements
from unlogit.observation.hypothesis import Hypothesis
from unlogit.solvers.linear import fit_feasible_region
from unlogit.solvers.regions import Region
from unlogit.utils.arrays import Codes, Floats, Ints

# Contributions this close, for parameters of unit norm, may be ranked either way: zero weights tie exactly.
_TIE_TOLERANCE = 3e-8
# Only this many inequalities for each parameter, the nearest, are materialised.
_CONSTRAINTS_PER_PARAMETER = 14
_MAX_PASS_COUNT = 12
# With slopes below this norm, only the tolerance of a tie keeps the cone from being empty.
_MIN_SLOPE_NORM = 1e-3
# The error of the analytic centre, in spreads of its Hessian. Empirical.
_ERROR_PER_SPREAD = 2.5
_DISPLACEMENT_COUNT = 32
# A search is slow above this many queries for each weight and each halving of the error. Labels take about 1.2.
_MAX_QUERIES_PER_HALVING = 0.7
# It ends if it is no faster than labels, after this many queries for each weight. Empirical.
_START_QUERIES_PER_COLUMN = 5
# One round of queries has a row for this many parameters.
_PARAMETERS_PER_ROW = 40
# The search has stalled if its error has not fallen to this fraction within this many queries for each weight.
_PROGRESS_FRACTION, _STALLED_QUERIES_PER_COLUMN, _MIN_STALLED_QUERY_COUNT = 0.6, 2, 20


class _Comparisons(NamedTuple):
    """On the row at `answer_indices`, the contribution at `winners` is at least that at `losers`."""

    answer_indices: Ints
    winners: Ints
    losers: Ints


@dataclass(eq=False)
class ReasonInterpretation(Interpretation):
    # Whether the reasons support each reply's own label. Otherwise they always point towards one, such as a refusal.
    follows_label: bool = False
    # Whether the reference row is unknown. Otherwise it is the mean of the examples.
    has_free_reference: bool = False
    _region: Region | None = field(default=None, init=False)
    # 1 if the reasons point towards the second class and −1 if the first. 0 until the labels are used.
    _orientation: float = field(default=0.0, init=False)
    _comparisons: list[Ints] = field(default_factory=list, init=False)
    _progress: tuple[int, float] = field(default=(0, math.inf), init=False)

    @cached_property
    def model(self) -> ContributionModel:
        return ContributionModel.from_design(self.design, self.has_free_reference)

    def get_label_signs(self) -> Floats | None:
        """Return the signs of the labels, if those constrain the parameters."""
        return compute_label_signs(self.context)

    @override
    def fit_score(self) -> ExplainedScore | None:
        signs, answer_count = self.get_label_signs(), self.context.oracle.answer_count
        if self.follows_label and signs is None:
            return None
        matrix, comparisons = self.design.build_matrix(self.context.oracle.get_dataset().rows), self._list_comparisons()
        if not len(comparisons.winners):
            return self.build_undetermined_score()
        # Newton steps do not reach a thin cone from far away, so a first fit takes the answers in growing prefixes.
        row_count = answer_count if self._region is not None else int(comparisons.answer_indices[0]) + 1
        while (region := self._fit_prefix(matrix[:row_count], comparisons, signs)) and row_count < answer_count:
            row_count = min(answer_count, row_count + 1 + row_count // 4)
        if region is None:
            return None
        weights = region.centre[: self.design.column_count]
        errors = self.sample_matrix @ self._sample_displacements(region)[: len(weights)]
        deviation = _ERROR_PER_SPREAD * float(np.sqrt(np.mean(errors**2)))
        return ExplainedScore(self.design, weights, deviation, has_intercept=bool(self._orientation))

    @override
    def select_rows(self, score: ExplainedScore, max_relative_error: float) -> Codes:
        context, schema, region = self.context, self.design.terms.schema, self._region
        query_count, signs = context.oracle.query_count, self.get_label_signs()
        if score.relative_error < _PROGRESS_FRACTION * self._progress[1] or not self._progress[0]:
            self._progress = query_count, score.relative_error
        max_stalled_count = _STALLED_QUERIES_PER_COLUMN * self.design.column_count + _MIN_STALLED_QUERY_COUNT
        # Confirmation needs a far smaller error than bounds from labels do, so a slow search leaves the rest to those.
        halving_count = -math.log2(min(score.relative_error, 0.5))
        if query_count > _MAX_QUERIES_PER_HALVING * self.design.column_count * halving_count:
            max_relative_error = max(max_relative_error, context.options.tolerance)
        is_too_slow = query_count > self.design.column_count * (_START_QUERIES_PER_COLUMN + halving_count)
        if (
            is_too_slow
            or score.relative_error <= max_relative_error
            or query_count - self._progress[0] > max_stalled_count
        ):
            return np.empty((0, len(schema)))
        row_count = max(1, self.model.parameter_count // _PARAMETERS_PER_ROW)
        if region is None:
            return domain.sample_corners(schema, row_count, context.rng)
        is_one_sided = bool(self._orientation) and (self.follows_label or self._is_for_one_label(signs))
        planner = TiePlanner(self.model, region.centre, self._sample_displacements(region), is_one_sided)
        is_boundary_row = context.rng.random(row_count) < (0 if signs is None else planner.unranked_variance_fraction)
        rows = [planner.select_tie(context.rng, row_count > 1) for _ in range(int(np.sum(~is_boundary_row)))]
        if is_boundary_row.any():
            # Until both labels have been seen, the intercept is unknown, so rows go to the extremes.
            targets = np.zeros(int(is_boundary_row.sum()))
            if not self._orientation:
                targets += context.rng.uniform(-1, 1, len(targets)) * np.abs(score.weights).sum()
            rows += list(select_rows_at_scores(score, targets, score.deviation / 10, context))
        rows = context.oracle.filter_unqueried(domain.repair_rows(schema, np.array(rows)))
        return rows if len(rows) else domain.sample_uniform(schema, row_count, context.rng)

    def _is_for_one_label(self, signs: Floats | None) -> bool:
        return signs is not None and len(set(signs[self.field.get_answer_indices()].tolist())) == 1

    def _list_comparisons(self) -> _Comparisons:
        positions = {item.input_index: position for position, item in enumerate(list_input_columns(self.design))}
        start = len(self._comparisons)
        for answer_index, ranking in zip(
            self.field.answer_indices[start:], self.field.list_rankings()[start:], strict=True
        ):
            listed = [positions[input_index] for input_index in dict.fromkeys(ranking) if input_index in positions]
            # A code that names no input may stand for any of the unlisted ones.
            unlisted = [] if None in ranking or not listed else sorted(set(positions.values()) - set(listed))
            winners, losers = listed[:-1] + listed[-1:] * len(unlisted), listed[1:] + unlisted
            self._comparisons.append(np.array([[answer_index] * len(winners), winners, losers], dtype=int))
        return _Comparisons(*np.hstack(self._comparisons))

    def _fit_prefix(self, matrix: Floats, comparisons: _Comparisons, signs: Floats | None) -> Region | None:
        """Fit the answers that `matrix` has rows for, and keep the region as the next fit's start."""
        comparisons = _Comparisons(*(item[comparisons.answer_indices < len(matrix)] for item in comparisons))
        signs = None if signs is None else signs[: len(matrix)]
        if self.follows_label and signs is not None:
            is_swapped = signs[comparisons.answer_indices] < 0
            winners, losers = np.where(is_swapped, comparisons[:0:-1], comparisons[1:])
            comparisons = _Comparisons(comparisons.answer_indices, winners, losers)
        for orientation in self._list_orientations(matrix, signs):
            label_rows = matrix[:0] if signs is None or not orientation else matrix * (orientation * signs)[:, None]
            if region := self._fit_cone(matrix, comparisons, label_rows):
                self._region, self._orientation = region, orientation
                return region
        return None

    def _list_orientations(self, matrix: Floats, signs: Floats | None) -> list[float]:
        if signs is None or not np.ptp(signs) or self._region is None:
            return [0.0]
        if self.follows_label:
            return [1.0]
        explained_signs = signs[[index for index in self.field.answer_indices if index < len(signs)]]
        scores = matrix @ self._region.centre[: matrix.shape[1]]
        evidence = (scores - scores.mean()) @ signs if np.ptp(explained_signs) else explained_signs[0]
        likeliest = self._orientation or math.copysign(1, evidence)
        return [likeliest, -likeliest]

    def _fit_cone(self, matrix: Floats, comparisons: _Comparisons, label_rows: Floats) -> Region | None:
        model, region = self.model, self._region
        label_rows = np.pad(label_rows, ((0, 0), (0, model.parameter_count - matrix.shape[1])))
        if model.is_absolute:  # the parameters are magnitudes
            label_rows = np.eye(model.parameter_count)[1:]
        answer_indices, winners, losers = comparisons
        is_used = np.full(len(winners), region is None)
        winner_cells, loser_cells = (item * len(matrix) + answer_indices for item in (winners, losers))
        used_count = min(_CONSTRAINTS_PER_PARAMETER * model.parameter_count, len(winners))
        features = np.ascontiguousarray(model.build_features(matrix).T)

        def compute_gaps(parameters: Floats) -> Floats:
            contributions = model.sum_features(features, parameters).ravel()
            return contributions.take(winner_cells) - contributions.take(loser_cells)

        for _ in range(_MAX_PASS_COUNT):
            if region is not None:
                displacements = sample_displacements(region.precision_root, 6).T
                spreads = np.sqrt(sum(compute_gaps(item) ** 2 for item in displacements)) + 1e-300
                distances = (compute_gaps(region.centre) + _TIE_TOLERANCE) / spreads
                is_used[np.argpartition(distances, used_count - 1)[:used_count]] = True
            rows = model.build_differences(matrix, answer_indices[is_used], winners[is_used], losers[is_used])
            system = build_inequalities(rows, label_rows, -_TIE_TOLERANCE)
            region = fit_feasible_region(system, Hypothesis(LINKS["threshold"]), self.design, True, region)
            if region is None or np.linalg.norm(region.centre[1 : matrix.shape[1]]) < _MIN_SLOPE_NORM:
                return None
            if compute_gaps(region.centre).min() > -2 * _TIE_TOLERANCE:
                return region
        return None

    def _sample_displacements(self, region: Region) -> Floats:
        """Return displacements (parameters, samples) of the centre, without their change of scale."""
        displacements = sample_displacements(region.precision_root, _DISPLACEMENT_COUNT)
        is_slope = np.isin(np.arange(len(region.centre)), np.arange(1, self.design.column_count))
        slopes = region.centre * is_slope
        displacements = displacements - np.outer(region.centre, slopes @ displacements / (slopes @ slopes))
        if self.get_label_signs() is None:
            displacements[0] = 0  # the answers fix the intercept afterwards
        return displacements
