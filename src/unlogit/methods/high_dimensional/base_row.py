"""The search for a base row: one whose answer is unsaturated or, for labels, one next to the decision boundary."""

from dataclasses import dataclass

import numpy as np

from unlogit.acquisition.initial_design import LOW_BUDGET_WIDTH_FACTOR, compute_relative_score_widths
from unlogit.answers.answers import Answers
from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DeltaBatch
from unlogit.inputs.frames import is_sparse
from unlogit.inputs.schema import Schema
from unlogit.models.links import expand_binary_probabilities
from unlogit.observation.labels import are_few_integers
from unlogit.observation.options import Options
from unlogit.observation.quantiser import infer_quantiser
from unlogit.observation.units import guess_probability_unit
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Codes, Floats, Ints, Mask

# A sampled row changes at most about this many inputs, which keeps it sparse and the transcript small.
_MAX_SPARSE_CHANGE_COUNT = 1_000
_MAX_DENSE_CHANGE_COUNT = 10_000
# The number of integer answers needed to distinguish class labels from integer scores. Empirical.
_MIN_EXPLORATION_ROW_COUNT = 48
# The most rows queried in search of a different answer.
_MAX_EXPLORATION_ROW_COUNT = 400
# About 20 bisections find the input that changes the answer, and the rest locate the change within its range.
_MAX_BISECTION_COUNT = 40
# A coarse answer is most informative when the classes other than the likeliest have at least this total probability.
_MIN_MINORITY_PROBABILITY = 0.15


@dataclass(frozen=True, eq=False)
class BaseRow:
    row: Floats
    # The index of the base row's answer in `oracle.get_answers()`.
    answer_index: int
    # The rows queried during the search, and the indices of their answers.
    explored_rows: Codes
    explored_answer_indices: Ints
    has_labels: bool = False
    # For two labels: a row that differs from `base` in one input and has the other label.
    opposite_row: Floats | None = None


def choose_sparse_initial_row(schema: Schema, rng: np.random.Generator) -> Batch | None:
    """Return the feasible row nearest to zero if the examples are sparse, else None to use the default first row."""
    if schema.container != "sparse":
        return None
    zeros = domain.repair_rows(schema, np.zeros((1, len(schema))))
    return DeltaBatch.from_rows(zeros[0], zeros)


def sample_varied_rows(
    schema: Schema, base: Floats, row_count: int, rng: np.random.Generator, corners: bool = False
) -> Codes:
    """Sample stratified rows, or corners. Beyond `get_max_change_count` inputs, a random subset differs from `base`."""
    rows = (
        domain.sample_corners(schema, row_count, rng) if corners else domain.sample_stratified(schema, row_count, rng)
    )
    if (max_change_count := get_max_change_count(schema)) < len(schema):
        is_changed = rng.random(rows.shape) < max_change_count / len(schema)
        rows = domain.repair_rows(schema, np.where(is_changed, rows, base), base)
    return rows


def get_max_change_count(schema: Schema) -> int:
    return _MAX_SPARSE_CHANGE_COUNT if schema.container == "sparse" else _MAX_DENSE_CHANGE_COUNT


def sample_example_rows(schema: Schema, row_count: int, rng: np.random.Generator) -> Codes:
    """Sample up to `row_count` examples without replacement."""
    if schema.examples is None:
        return np.empty((0, len(schema)))
    rows = schema.examples[rng.permutation(schema.examples.shape[0])[:row_count]]
    return np.asarray(domain.repair_rows(schema, np.nan_to_num(rows.toarray() if is_sparse(rows) else rows)))


def find_base_row(
    oracle: Oracle, schema: Schema, initial_row: Floats, options: Options, rng: np.random.Generator
) -> BaseRow:
    """`initial_row` was already queried. It is the base row if it qualifies or the budget has no spare query."""
    sampler = _BaseRowSampler(oracle, schema, initial_row, options)
    while len(sampler.answer_indices) < _MAX_EXPLORATION_ROW_COUNT and not sampler.is_complete():
        row_count = min(1 + len(sampler.answer_indices), 8)
        examples = sample_example_rows(schema, row_count, rng)
        corners = sample_varied_rows(schema, initial_row, row_count, rng, corners=True)
        if not sampler.query_rows(np.vstack([examples, corners])):
            break
    assessment = sampler.assess_rows()
    if assessment.saturation.min() > 1 and np.ptp(assessment.classes):
        other_class_index = int(np.argmax(assessment.classes != assessment.classes[0]))
        near_index, far_index = _bisect_boundary(sampler, other_class_index, rng)
        assessment = sampler.assess_rows()
        has_two_answers = oracle.get_answers().take_rows(sampler.answer_indices).distinct_count == 2
        if (assessment.has_labels or has_two_answers) and assessment.saturation.min() > 1:
            return sampler.build_base_row(near_index, has_labels=True, opposite_row=sampler.rows[far_index])
    return sampler.build_base_row(int(np.argmin(np.maximum(assessment.saturation, 1))), assessment.has_labels)


@dataclass(frozen=True, eq=False)
class _RowAssessment:
    # One value per row. A row qualifies as a base row if its value is at most 1.
    saturation: Floats
    # Each row's likeliest class, which tells its side of a decision boundary.
    classes: Ints
    has_labels: bool


class _BaseRowSampler:
    """The rows queried so far, and the indices of their answers."""

    def __init__(self, oracle: Oracle, schema: Schema, initial_row: Floats, options: Options) -> None:
        self.oracle = oracle
        self.schema = schema
        self._initial_row = initial_row
        row_count = min(oracle.answer_count, 1)
        self.rows, self.answer_indices = initial_row[None][:row_count], np.arange(row_count)
        # A budget of about one query per input has none to spare. A smaller one cannot step every input anyway.
        self._has_spare_budget = (
            not len(schema) <= oracle.remaining_query_count < len(schema) + _MIN_EXPLORATION_ROW_COUNT
        )
        self._has_declared_labels = options.kind == "labels"

    def query_rows(self, rows: Codes) -> int:
        """Query those of `rows` that are new, and return the number of answers."""
        # Steps start from the levels of the initial row, so a base row must keep them.
        rows = np.where(self.schema.categorical | np.isnan(rows), self._initial_row, rows)
        rows = rows[self.oracle.is_new(rows)]
        row_indices, answer_indices = query_with_indices(
            self.oracle, DeltaBatch.from_rows(self._initial_row, rows), "identify"
        )
        self.rows = np.vstack([self.rows, rows[row_indices]])
        self.answer_indices = np.r_[self.answer_indices, answer_indices]
        return len(answer_indices)

    def assess_rows(self) -> _RowAssessment:
        answers = self.oracle.get_answers().take_rows(self.answer_indices)
        return _assess_answers(answers, self._has_declared_labels, self._has_spare_budget)

    def is_complete(self) -> bool:
        """Return whether a row qualifies, two rows bracket a boundary, or more rows are unlikely to help."""
        if not len(self.answer_indices):
            return False
        assessment = self.assess_rows()
        has_min_rows = len(self.answer_indices) >= _MIN_EXPLORATION_ROW_COUNT
        may_be_integer_scores = (
            assessment.has_labels and not self._has_declared_labels and self.oracle.get_answers().labels is None
        )
        has_bracket = bool(np.ptp(assessment.classes)) and (has_min_rows or not may_be_integer_scores)
        min_saturation = assessment.saturation.min()
        return bool(min_saturation <= 1 or has_bracket or (has_min_rows and min_saturation < np.inf))

    def build_base_row(self, row_index: int, has_labels: bool, opposite_row: Floats | None = None) -> BaseRow:
        answer_index = int(self.answer_indices[row_index])
        return BaseRow(self.rows[row_index], answer_index, self.rows, self.answer_indices, has_labels, opposite_row)


def _bisect_boundary(sampler: _BaseRowSampler, far_index: int, rng: np.random.Generator) -> tuple[int, int]:
    """Bisect between row 0 and the row at `far_index`. Return the index of the nearest row on each side."""
    near_index = 0
    start_row, end_row = sampler.rows[[near_index, far_index]]
    input_order = rng.permutation(np.flatnonzero(start_row != end_row))
    low, high = 0.0, float(len(input_order))
    for _ in range(_MAX_BISECTION_COUNT):
        is_single_input = high - low <= 1
        position = (low + high) / 2 if is_single_input else (low + high) // 2
        if is_single_input and sampler.oracle.get_answers().layout.shape == "label":
            break
        if not sampler.query_rows(_interpolate_path(sampler.schema, start_row, end_row, input_order, position)):
            break
        assessment = sampler.assess_rows()
        if assessment.saturation.min() <= 1:
            break
        if assessment.classes[-1] == assessment.classes[0]:
            low, near_index = position, len(sampler.rows) - 1
        else:
            high, far_index = position, len(sampler.rows) - 1
    return near_index, far_index


def _interpolate_path(schema: Schema, start_row: Floats, end_row: Floats, input_order: Ints, position: float) -> Codes:
    """Return `start_row` with the first `position` inputs of `input_order` moved to `end_row`, the last in part."""
    fractions = np.zeros(len(start_row))
    fractions[input_order] = np.clip(position - np.arange(len(input_order)), 0, 1)
    row = np.where(fractions == 1, end_row, start_row + fractions * (end_row - start_row))
    return domain.repair_rows(schema, row[None], start_row)


def _assess_answers(answers: Answers, has_declared_labels: bool, has_spare_budget: bool) -> _RowAssessment:
    values, layout = answers.values, answers.layout
    classes = np.unique(answers.to_matrix(), axis=0, return_inverse=True)[1]
    may_be_labels = are_few_integers(answers) and (len(answers) > 1 or has_spare_budget)
    if has_declared_labels or layout.shape == "label" or may_be_labels:
        return _RowAssessment(np.full(len(answers), np.inf), classes, has_labels=True)
    unit = guess_probability_unit(answers)
    probabilities = np.nan_to_num(values / unit)
    if layout.shape in ("number", "columns"):
        probabilities = expand_binary_probabilities(probabilities)
    minority_probabilities = 1 - probabilities.max(axis=1)
    min_probability = _MIN_MINORITY_PROBABILITY if unit == 1 or layout.percent else 1e-3
    is_outside_unit_interval = (probabilities.min() < 0) | (minority_probabilities.min() < 0)
    is_usable: Mask = (minority_probabilities > min_probability) | is_outside_unit_interval
    quantiser = infer_quantiser(values, has_surplus_answers=False)
    if quantiser.is_coarse or quantiser.is_float32 or np.isnan(values).any():
        saturation = _MIN_MINORITY_PROBABILITY / np.maximum(minority_probabilities, 1e-300)
        if not has_spare_budget:
            is_usable |= minority_probabilities > 0
    else:
        saturation = compute_relative_score_widths(answers) / (1 if has_spare_budget else LOW_BUDGET_WIDTH_FACTOR)
    saturation = np.where(is_usable, 1.0, np.where(minority_probabilities > 0, saturation, np.inf))
    return _RowAssessment(saturation, probabilities.argmax(axis=1), has_labels=False)
