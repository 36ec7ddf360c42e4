"""Why one noise-free model does not fit a log: a change of model, a few bad rows, rounded inputs or noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from unlogit.inputs.batch import DenseBatch
from unlogit.models.factors import Curve
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.numerics.matrix import Matrix
from unlogit.observation.labels import are_declared_labels, are_presumed_labels
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.fitting import build_problem
from unlogit.solvers.problem import Problem
from unlogit.utils.arrays import Floats, Ints
from unlogit.utils.display import format_name_list
from unlogit.utils.limits import MAX_BAD_ROW_FRACTION
from unlogit.verification.context import RunContext
from unlogit.verification.repeats import are_signs_predictable, is_sorted_by_answer
from unlogit.workflows.recorded.consensus import (
    Consensus,
    find_consensus,
    find_interior_answers,
    fit_exactly,
    fit_mixture_difference,
)
from unlogit.workflows.recorded.input_rounding import RoundedInput, find_explaining_inputs, format_input_names

# Rows that were selected for fitting a model are evidence of it only if they are this many, beyond those for each
# parameter: one if the answers are precise, and two if coarse. Empirical.
_MIN_SURPLUS_ROW_COUNT, _COARSE_ROWS_PER_PARAMETER = 8, 2
# Noise that leaves most rounded answers unchanged moves few of the others by this many steps. Empirical.
_MAX_NOISE_DISTANCE = 3
# An error this many times the 90th percentile is not noise: for Laplace noise its probability is 1e-20.
_MAX_NOISE_RATIO, _NOISE_QUANTILE = 20, 0.9
# Beyond this score, noise on the score barely moves a probability. Empirical.
_MAX_UNSATURATED_SCORE = 3.0
# The shortest end of a log that is tested for a change.
_MIN_SEGMENT_ROW_COUNT = 30
# A fit to the distances between repeats leaves 0.5 of their norm under uniform noise, and 0.6 under normal noise.
_MAX_UNEXPLAINED_DISTANCE = 0.3
# The pairs of repeats that keep that fit from overfitting, and their median distance in steps. Empirical.
_PAIRS_PER_PARAMETER, _MIN_PAIR_COUNT, _MIN_PAIR_DISTANCE = 8, 20, 1.5
# Keeps the normal equations non-singular.
_RIDGE_PENALTY = 1e-9
# Noise may differ between rows, so this many repeats must agree to rule it out. Empirical.
_MIN_STEADY_REPEAT_COUNT = 5
# Products are searched among this many inputs, on this many rows.
_MAX_PRODUCT_INPUT_COUNT, _PRODUCT_ROW_COUNT = 40, 2000
_MAX_LISTED_ROW_COUNT = 5
_CHANGE_NOTE = "The model changed within the log, or the log mixes several models. Fit each model's rows separately."
_TERMS_NOTE = "If the model has other terms, state them (--terms)."
_NOISE_NOTE = "If its answers carry noise, say so (--answer-kind noisy)."


@dataclass(eq=False)
class LogDiagnosis:
    """Each test runs on first use."""

    context: RunContext
    # Set once a noisy fit has been rejected: the note that says why.
    noise_refutation: str | None = None
    _gross_error_indices: Ints | None = None

    @cached_property
    def problem(self) -> Problem:
        assert self.context.design is not None
        return build_problem(self.context.design, self.context.oracle.get_dataset(), self.context.options)

    @cached_property
    def is_label_only(self) -> bool:
        answers, answer_kind = self.problem.dataset.answers, self.context.options.kind
        return are_declared_labels(answers, answer_kind) or are_presumed_labels(answers)

    @cached_property
    def consensus(self) -> Consensus | None:
        """The rows that one model fits, if they are too many to do so by chance."""
        consensus = find_consensus(self.problem, self.context.options, self.is_label_only)
        return consensus if consensus and self._is_overdetermined(consensus.estimate) else None

    @cached_property
    def bad_row_indices(self) -> Ints | None:
        """The few rows without which one model fits, or None if there are no such rows."""
        outlier_indices = None if self.consensus is None else np.flatnonzero(~self.consensus.is_inlier)
        max_count = max(1, MAX_BAD_ROW_FRACTION * len(self.problem.dataset))
        for indices in (outlier_indices, self._gross_error_indices):
            if indices is not None and 0 < len(indices) <= max_count:
                return indices
        return None

    def refute_noise(self, estimate: Estimate) -> bool:
        """Return whether the log contradicts independent noise around `estimate`, and record why."""
        if self.context.diagnose_behaviour() == "changed" or self._has_second_model:
            self.noise_refutation = _CHANGE_NOTE
        elif self._has_distant_outliers:
            self.noise_refutation = self._describe_consensus()
        elif len(indices := _find_gross_errors(estimate)):
            self._gross_error_indices = indices
            self.noise_refutation = (
                f"These rows are far outside the noise of the others: {format_row_numbers(indices)}."
            )
        elif _has_change_point(estimate) or _are_repeats_deterministic(estimate):
            self.noise_refutation = _CHANGE_NOTE
        return self.noise_refutation is not None

    @cached_property
    def rounded_inputs(self) -> list[RoundedInput]:
        """The inputs whose rounding could explain the mismatch."""
        if self.context.behaviour == "changed" or self.context.options.kind == "noisy":
            return []
        return find_explaining_inputs(self.problem, self.context.options)

    def list_advice(self, nearest: Model) -> list[str]:
        """Return the causes of a mismatch that the answers allow, each with the next step."""
        if self.noise_refutation or self.context.behaviour == "changed":
            return [self.noise_refutation or _CHANGE_NOTE]
        # If rounding explains the misfit, it is so slight that almost any further term would absorb it.
        if not self.rounded_inputs and (name := self._find_missing_product(nearest)):
            return [f"Every answer fits once the term {name} is added. State the terms with it (--terms)."]
        if self._has_second_model:
            return [self._describe_consensus(), _TERMS_NOTE]
        notes = []
        if self._has_distant_outliers or (self.is_label_only and self.bad_row_indices is not None):
            notes.append(self._describe_consensus())
        if inputs := self.rounded_inputs:
            notes.append(
                f"The answers fit if these are rounded inputs: {format_input_names(inputs)}. "
                "If they are, log them in full."
            )
        return [*notes, f"{_TERMS_NOTE} {_NOISE_NOTE}" if self._may_be_noisy() else _TERMS_NOTE]

    def _is_overdetermined(self, estimate: Estimate) -> bool:
        problem = estimate.problem
        rows = problem.dataset.rows if self.is_label_only else problem.dataset.rows[find_interior_answers(problem)]
        rows_per_parameter = _COARSE_ROWS_PER_PARAMETER if problem.quantiser.is_coarse else 1
        required_count = rows_per_parameter * estimate.min_row_count + _MIN_SURPLUS_ROW_COUNT
        return len(np.unique(DenseBatch(rows).compute_hashes())) >= required_count

    @cached_property
    def _has_second_model(self) -> bool:
        if self.is_label_only or self.consensus is None or self.consensus.is_inlier.all():
            return False
        outliers = self.problem.dataset.take_rows(~self.consensus.is_inlier)
        estimate = fit_exactly(self.problem.design, outliers, self.context.options)
        return estimate is not None and self._is_overdetermined(estimate)

    @cached_property
    def _has_distant_outliers(self) -> bool:
        """Whether most rows outside the consensus miss it by far. Noise would give more near misses."""
        if self.is_label_only or self.consensus is None:
            return False
        is_distant = self.consensus.distances[~self.consensus.is_inlier] > _MAX_NOISE_DISTANCE
        return bool(2 * is_distant.sum() > len(is_distant))

    def _describe_consensus(self) -> str:
        assert self.consensus is not None
        indices, link = np.flatnonzero(~self.consensus.is_inlier), self.consensus.estimate.hypothesis.link
        note = (
            f"One model ({link.description}) fits {len(self.problem.dataset) - len(indices):,} rows exactly, "
            f"but not these: {format_row_numbers(indices)}."
        )
        if self.bad_row_indices is None:
            return f"{note} The model changed within the log, or it has a rule for those rows. Fit them separately."
        return f"{note} If those requests failed, leave them out."

    def _may_be_noisy(self) -> bool:
        if self.context.options.kind == "noisy" or self.context.behaviour != "steady" or self._has_distant_outliers:
            return False
        is_repeat = np.ones(len(self.problem.dataset), dtype=bool)
        is_repeat[self.context.distinct_answer_indices] = False
        if not self.is_label_only:
            is_repeat &= find_interior_answers(self.problem)
        return bool(is_repeat.sum() < (_MIN_STEADY_REPEAT_COUNT if self.problem.quantiser.is_coarse else 1))

    def _find_missing_product(self, nearest: Model) -> str | None:
        """Return the name of a product or square of inputs with which every answer fits, or None."""
        terms, sample = self.context.terms, self.problem.subsample_rows(_PRODUCT_ROW_COUNT)
        schema, rows = terms.schema, sample.dataset.rows
        indices = np.flatnonzero(~schema.categorical & ~schema.may_be_missing).tolist()
        if self.is_label_only or len(nearest.weights) > 1 or not 0 < len(indices) <= _MAX_PRODUCT_INPUT_COUNT:
            return None
        with np.errstate(all="ignore"):
            scores = nearest.family.apply_link(sample.dataset.answers.values[:, -1] / nearest.unit)
        pairs, is_finite = list(combinations_with_replacement(indices, 2)), np.isfinite(scores)
        columns = np.column_stack([scores, *(rows[:, i] * rows[:, j] for i, j in pairs)])[is_finite]
        matrix = sample.matrix[is_finite]
        residuals = columns - matrix @ np.linalg.lstsq(matrix, columns)[0]
        norms = np.linalg.norm(residuals[:, 1:], axis=0) + 1e-9 * np.linalg.norm(columns[:, 1:], axis=0) + 1e-300
        first, second = pairs[np.argmax(np.abs(residuals[:, 0] @ residuals[:, 1:]) / norms)]
        extended = Terms(schema, [*terms, (Curve(first), Curve(second))])
        design = Design.from_terms(extended).drop_collinear_columns(self.problem.dataset.rows)
        estimate = fit_exactly(design, self.problem.dataset, self.context.options)
        if estimate is None or len(self.context.distinct_answer_indices) < 2 * estimate.min_row_count:
            return None
        return f"{schema.names[first]}^2" if first == second else f"{schema.names[first]}:{schema.names[second]}"


def format_row_numbers(indices: Ints) -> str:
    shown = format_name_list([f"{index + 1:,}" for index in indices[:_MAX_LISTED_ROW_COUNT].tolist()])
    return shown + (
        f" and {len(indices) - _MAX_LISTED_ROW_COUNT:,} more" if len(indices) > _MAX_LISTED_ROW_COUNT else ""
    )


def _compute_residuals(estimate: Estimate) -> tuple[Floats, Floats]:
    """Return each answer minus the fitted output, and the answers' steps, in the answers' unit: (rows, outputs)."""
    model, values = estimate.build_model(), estimate.answers.values
    outputs = model.compute_outputs(estimate.problem.matrix @ estimate.weights.T) * model.unit
    return np.nan_to_num(values - outputs[:, -values.shape[1] :]), estimate.problem.quantiser.get_steps(values)


def _find_gross_errors(estimate: Estimate) -> Ints:
    """Return the rows whose errors are too large for the noise that the rows with unsaturated outputs show."""
    (residuals, steps), link = _compute_residuals(estimate), estimate.hypothesis.link
    scores = estimate.problem.matrix @ estimate.weights.T
    errors = np.abs(residuals) - steps
    if link.family == "log" and estimate.hypothesis.noise == "score":
        errors /= np.maximum(np.exp(scores), estimate.answers.values)
    errors, is_unsaturated = errors.max(axis=1), find_interior_answers(estimate.problem)
    if link.output_kind != "numbers":
        is_unsaturated &= link.compute_margins(scores) < _MAX_UNSATURATED_SCORE
    if is_unsaturated.sum() < _MIN_SEGMENT_ROW_COUNT:
        return np.empty(0, dtype=int)
    typical_error = np.quantile((errors + steps.max(axis=1))[is_unsaturated], _NOISE_QUANTILE)
    return np.flatnonzero(errors > _MAX_NOISE_RATIO * typical_error)


def _has_change_point(estimate: Estimate) -> bool:
    """Return whether the signs of the residuals depend on the inputs differently at one end of the log."""
    problem, (residuals, steps) = estimate.problem, _compute_residuals(estimate)
    if is_sorted_by_answer(problem.dataset.answers):
        return False
    is_informative = find_interior_answers(problem)
    matrix, signs = (
        problem.matrix[is_informative],
        (np.sign(residuals) * (2 * np.abs(residuals) > steps))[is_informative],
    )
    if len(matrix) < 2 * _MIN_SEGMENT_ROW_COUNT:
        return False
    signs -= matrix @ np.linalg.lstsq(matrix, signs)[0]  # skewed noise has a non-zero median
    return any(are_signs_predictable(matrix[segment], signs[segment]) for segment in _list_segments(len(matrix)))


def _are_repeats_deterministic(estimate: Estimate) -> bool:
    """Return whether the inputs determine how far apart a row's two answers are, as for two models in any order."""
    problem, values = estimate.problem, estimate.answers.values[:, -1]
    first_indices = DenseBatch(problem.dataset.rows).find_first_occurrences()
    is_interior = find_interior_answers(problem)
    later = np.flatnonzero((values != values[first_indices]) & is_interior & is_interior[first_indices])
    later = later[np.unique(first_indices[later], return_index=True)[1]]
    if len(estimate.weights) > 1 or len(later) < _PAIRS_PER_PARAMETER * len(estimate.parameters) + _MIN_PAIR_COUNT:
        return False
    pairs, link = values[[later, first_indices[later]]], estimate.hypothesis.link
    steps = problem.quantiser.get_steps(pairs).max(axis=0)
    if np.median(np.ptp(pairs, axis=0) / steps) < _MIN_PAIR_DISTANCE:  # noise below a step also gives equal distances
        return False
    with np.errstate(all="ignore"):
        distances = np.nan_to_num(np.ptp(link.apply_link(pairs / estimate.hypothesis.unit), axis=0), posinf=0)
    # Each distance is weighted by the slope of the inverse link, so that rounding has the same effect on all.
    weights = np.divide(np.ptp(pairs, axis=0), distances, out=np.zeros(len(later)), where=distances > 0)
    weights /= weights.max() + 1e-300
    distances, prior = distances * weights, _RIDGE_PENALTY * estimate.parameters.metric
    fitted = np.abs(fit_mixture_difference(Matrix.from_dense(problem.matrix[later]), distances, weights, prior))
    return bool(np.linalg.norm(distances - fitted) < _MAX_UNEXPLAINED_DISTANCE * np.linalg.norm(distances))


def _list_segments(row_count: int) -> Iterator[slice]:
    while (row_count := row_count // 2) >= _MIN_SEGMENT_ROW_COUNT:
        yield from (slice(row_count), slice(-row_count, None))
