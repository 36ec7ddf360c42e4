"""Whether a document's rounded weights and bin edges explain a difference."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.models.model import Model
from unlogit.utils.arrays import Codes, Floats, Ints, Mask
from unlogit.utils.display import format_name_list
from unlogit.workflows.comparison.scored_rows import RowGaps
from unlogit.workflows.comparison.scoring import Assessment
from unlogit.workflows.comparison.sides import Side, predict_answers

# The fit evaluates this many rows once per rounded weight, for each of at most this many steps.
_MAX_WEIGHT_COUNT, _MAX_FITTED_ROW_COUNT, _MAX_STEP_COUNT = 300, 600, 30
# The finite-difference step of that fit, as a fraction of a weight's rounding error.
_DIFFERENCE_STEP = 1e-2
# Rounded answers determine the fitted weights only so well that gaps may reach this multiple of the tolerance.
_FIT_TOLERANCE_FACTOR = 1.5
# A row this many rounding errors from a printed edge lies outside them, also in float32.
_EDGE_LIMIT_FACTOR = 1.1
# Edges are not tried as the cause of more differing rows than this.
_MAX_EDGE_ROW_COUNT = 20_000
# A weight that is printed more precisely than this counts as exact.
_MIN_RELATIVE_ERROR = 1e-10
# Whole points are exact, although their last digit would allow this error.
_INTEGER_ROUNDING_ERROR = 0.5
# Between a printed edge and the real one lies at most this fraction of the input's range, or the edge has moved.
_MAX_NEGLIGIBLE_EDGE_FRACTION = 1e-3

# The maximum rounding error of each printed edge, by (input index, edge).
type EdgeErrors = Mapping[tuple[int, float], float]


class PrintedPrecision(NamedTuple):
    # By measurement: the rows that count as differing, and the test rows that a rounded edge exempts.
    differing_indices: list[Ints]
    exempt_indices: list[Ints]
    remarks: tuple[str, ...] = ()


def review_printed_precision(
    sides: Sequence[Side], assessment: Assessment, differing: list[Ints], negligible_edges: EdgeErrors
) -> PrintedPrecision:
    """Say if a document's rounding explains every difference. Only test rows beside `negligible_edges` are exempt."""
    no_indices = [indices[:0] for indices in differing]
    for side_index, (letter, side) in enumerate(zip("ab", sides, strict=True)):
        if side.document is None or side.model is None or not any(map(len, differing)):
            continue
        reviewer = _Reviewer(side.model, side_index, assessment)
        is_explained, edges = reviewer.explain_by_edges(differing, side.document.edge_errors)
        unexplained = [indices[~mask] for indices, mask in zip(differing, is_explained, strict=True)]
        names = format_name_list(list(dict.fromkeys(side.model.schema.names[index] for index, _ in edges)))
        causes = [f"bin edges for {names}"] if edges else []
        if any(map(len, unexplained)):
            explained = [indices[mask] for indices, mask in zip(differing, is_explained, strict=True)]
            if not reviewer.explain_by_weights(side.document.rounding_errors, unexplained, explained):
                continue
            causes.append("weights")
        remark = f"They differ only by the printed precision of model {letter.upper()}'s {' and '.join(causes)}"
        if causes[-1] != "weights" and not len(differing[0]) and all(edge in negligible_edges for edge in edges):
            return PrintedPrecision(no_indices, differing, (f"{remark}, which affects no supplied row.",))
        return PrintedPrecision(differing, no_indices, (f"{remark}.",))
    return PrintedPrecision(differing, no_indices)


def select_negligible_edges(edge_errors: EdgeErrors, schema: Schema) -> EdgeErrors:
    """Return the edges whose rounding moves almost no row. A whole number is taken to be meant exactly."""
    ranges = schema.high - schema.low
    return {
        (index, edge): error
        for (index, edge), error in edge_errors.items()
        if edge % 1 and 0 < error <= _MAX_NEGLIGIBLE_EDGE_FRACTION * ranges[index]
    }


def list_edge_limits(edge_errors: EdgeErrors) -> dict[int, list[float]]:
    """Return, by input index, the values just beyond where the rounding of each edge allows the real one to be."""
    limits = defaultdict(list)
    for (index, edge), error in edge_errors.items():
        limits[index] += [edge + sign * _EDGE_LIMIT_FACTOR * error for sign in (-1, 1) if error]
    return limits


def find_rows_near_edges(rows: Codes, edge_errors: EdgeErrors) -> Mask:
    is_near = np.zeros(len(rows), dtype=bool)
    for (index, edge), error in edge_errors.items():
        is_near |= np.abs(rows[:, index] - edge) <= error
    return is_near


class _Reviewer:
    """Compares variations of one side's documented model with the other side's answers."""

    def __init__(self, model: Model, side_index: int, assessment: Assessment) -> None:
        self._model, self._side_index, self._assessment = model, side_index, assessment

    def explain_by_edges(
        self, differing: list[Ints], edge_errors: EdgeErrors
    ) -> tuple[list[Mask], list[tuple[int, float]]]:
        """Return which `differing` rows agree once a printed edge moves within its rounding, and those edges."""
        counts = [len(indices) for indices in differing]
        is_explained, edges = np.zeros(sum(counts), dtype=bool), []
        if edge_errors and sum(counts) <= _MAX_EDGE_ROW_COUNT:
            rows, expected = self._gather_rows(differing)
            for (index, edge), error in edge_errors.items():
                near_indices = np.flatnonzero(find_rows_near_edges(rows, {(index, edge): error}))
                moved, agrees = rows[near_indices], np.zeros(len(near_indices), dtype=bool)
                for sign in (-1, 1) if len(near_indices) else ():
                    moved[:, index] = edge + sign * error
                    agrees |= (
                        self._compute_gaps(self._model, moved, expected[near_indices]) <= self._assessment.tolerance
                    )
                # If only rows on the edge itself differ, the edge is exact and closed on the wrong side.
                if np.any(rows[near_indices[agrees], index] != edge):
                    is_explained[near_indices[agrees]] = True
                    edges.append((index, edge))
        return np.split(is_explained, np.cumsum(counts)[:-1]), edges

    def explain_by_weights(self, errors: Floats, differing: list[Ints], excluded: list[Ints]) -> bool:
        """Whether weights that round to the printed ones reproduce the other side on all rows but `excluded`."""
        assessment, is_rounded = (
            self._assessment,
            (errors > _MIN_RELATIVE_ERROR * np.abs(self._model.weights)) & (errors != _INTEGER_ROUNDING_ERROR),
        )
        pairs = list(zip(assessment.measurements, differing, excluded, strict=True))
        if assessment.scale.compares_decisions or not 0 < is_rounded.sum() <= _MAX_WEIGHT_COUNT:
            return False
        if not all(np.isfinite(item.gaps[indices]).all() for item, indices, _ in pairs):
            return False
        paired = [
            np.setdiff1d(np.flatnonzero(item.is_paired), indices, assume_unique=True) for item, _, indices in pairs
        ]
        samples = [
            np.union1d(indices[:: len(indices) // _MAX_FITTED_ROW_COUNT + 1], worst[: _MAX_FITTED_ROW_COUNT // 10])
            for indices, worst in zip(paired, differing, strict=True)
        ]
        model = self._fit_weights(errors * is_rounded, *self._gather_rows(samples))
        limit = _FIT_TOLERANCE_FACTOR * max(assessment.tolerance, assessment.default_tolerance.value)
        # Without the fit, gaps that are already within the limit would pass as the rounding of any weight.
        limit = min(
            limit,
            max(
                assessment.default_tolerance.value,
                max(item.gaps[indices].max(initial=0) for item, indices, _ in pairs) / 2,
            ),
        )
        return all(
            self._compute_gaps(model, *self._gather_rows([chunk], [item])).max() <= limit
            for item, indices in zip(assessment.measurements, paired, strict=True)
            for chunk in np.array_split(indices, 1 + len(indices) // _MAX_EDGE_ROW_COUNT)
            if len(chunk)
        )

    def _fit_weights(self, errors: Floats, rows: Codes, expected: Floats) -> Model:
        from scipy.optimize import least_squares

        is_rounded, matrix = errors > 0, np.column_stack([np.ones(len(rows)), self._model.terms.build_matrix(rows)])

        def adjust_weights(fractions: Floats) -> Floats:
            weights = self._model.weights.copy()
            weights[is_rounded] += (fractions - 1) * errors[is_rounded]
            return weights

        def compute_residuals(fractions: Floats) -> Floats:
            residuals = self._convert_scores(matrix @ adjust_weights(fractions).T) - expected
            return np.nan_to_num(residuals.ravel()) / (self._assessment.default_tolerance.value or 1.0)

        start = np.ones(int(is_rounded.sum()))  # not 0, as SciPy's finite-difference step is relative
        solution = least_squares(
            compute_residuals, start, bounds=(0, 2), x_scale="jac", diff_step=_DIFFERENCE_STEP, max_nfev=_MAX_STEP_COUNT
        )
        return replace(self._model, weights=adjust_weights(solution.x))

    def _gather_rows(self, row_indices: list[Ints], measurements: list[RowGaps] | None = None) -> tuple[Codes, Floats]:
        """Return the rows at `row_indices` of each measurement, with the other side's values."""
        pairs = [
            pair
            for pair in zip(measurements or self._assessment.measurements, row_indices, strict=True)
            if len(pair[1])
        ]
        return (
            np.vstack([item.scored.rows.take_rows(indices).to_codes() for item, indices in pairs]),
            np.vstack([(item.b, item.a)[self._side_index].values[indices] for item, indices in pairs]),
        )

    def _convert_scores(self, scores: Floats) -> Floats:
        return self._assessment.scale.convert_answers(self._side_index, predict_answers(self._model, scores))

    def _compute_gaps(self, model: Model, rows: Codes, expected: Floats) -> Floats:
        return self._assessment.scale.compute_gaps(self._convert_scores(model.compute_scores(rows)), expected)
