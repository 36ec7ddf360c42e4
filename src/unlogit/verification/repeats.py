"""Repeated rows, which distinguish noise and a replaced model from a model that is merely not linear."""

from typing import Literal

import numpy as np
from scipy import special

from unlogit.answers.answers import Answers, Dataset
from unlogit.inputs.batch import DenseBatch
from unlogit.observation.quantiser import infer_quantiser
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Floats, Ints, Mask

type Behaviour = Literal["steady", "noisy", "changed"]

# How far a target's arithmetic can move an answer between two batches, relative to the largest answer. Empirical.
_FLOAT64_BATCH_TOLERANCE, _FLOAT32_BATCH_TOLERANCE = 1e-11, 2e-6
# The probability that one test of signs takes noise for a change of model. A log gets a few dozen tests.
_CHANGE_SIGNIFICANCE_LEVEL = 1e-5


def query_repeats(oracle: Oracle) -> Behaviour:
    """Early rows reveal a replaced model. Late rows lie near thresholds, where noise survives rounding."""
    quantiser = infer_quantiser(oracle.get_answers().values, has_surplus_answers=False)
    early_count, late_count, max_round_count = (5, 8, 4) if quantiser.is_coarse else (2, 2, 2)
    all_indices, refine_indices = np.arange(oracle.answer_count), np.flatnonzero(oracle.get_phases() == "refine")
    late_indices = (refine_indices if len(refine_indices) else all_indices)[-late_count:]
    answer_indices = np.union1d(all_indices[:early_count], late_indices)
    for round_index in range(max_round_count):
        row_indices = np.empty(0, dtype=int)
        if oracle.remaining_query_count:
            row_indices = oracle.query_rows(oracle.transcript.gather_rows(answer_indices), "identify")
        repeat_indices = np.arange(oracle.answer_count - len(row_indices), oracle.answer_count)
        is_changed = _find_changed_answers(
            oracle.get_answers().to_matrix(), answer_indices[row_indices], repeat_indices, quantiser.is_float32
        )
        if round_index == 0 and not is_changed.any():
            return "steady"
        if round_index > 0 and (is_changed.any() or not len(row_indices)):
            return "noisy"
        answer_indices = repeat_indices[is_changed] if round_index == 0 else repeat_indices
    return "changed" if is_changed.size > 1 or not quantiser.is_coarse else "noisy"


def classify_logged_repeats(dataset: Dataset) -> Behaviour:
    """Noise is as likely to raise the answer to a repeated row as to lower it, whatever the row. A change is not."""
    answers = dataset.answers.to_matrix()
    is_float32 = infer_quantiser(dataset.answers.values, has_surplus_answers=False).is_float32
    first_indices = DenseBatch(dataset.rows).find_first_occurrences()
    is_changed = _find_changed_answers(answers, first_indices, np.arange(len(dataset)), is_float32)
    if not is_changed.any():
        return "steady"
    # One pair for each row, its first answer and its last, so that the pairs are independent.
    last_indices = np.zeros(len(dataset), dtype=int)
    np.maximum.at(last_indices, first_indices, np.arange(len(dataset)))
    last_indices = np.intersect1d(last_indices, np.flatnonzero(is_changed))
    if not len(last_indices) or is_sorted_by_answer(dataset.answers):
        return "noisy"
    signs, rows = np.sign(answers[last_indices] - answers[first_indices[last_indices]]), dataset.rows[last_indices]
    matrix = np.column_stack([np.ones(len(rows)), np.nan_to_num(rows)])
    return "changed" if are_signs_predictable(matrix, signs) else "noisy"


def is_sorted_by_answer(answers: Answers) -> bool:
    """Return whether a column of `answers` is monotonic, so that their order says nothing about time."""
    differences = np.diff(answers.to_matrix(), axis=0)
    return bool((((differences >= 0).all(axis=0) | (differences <= 0).all(axis=0)) & differences.any(axis=0)).any())


def are_signs_predictable(matrix: Floats, signs: Floats) -> bool:
    """Return whether a column of `signs` depends on `matrix`, or on just its first column, the intercept.

    For independent random signs, the squared norm of their projection has at most about a χ² distribution's tail.
    """
    for columns in (matrix[:, :1], matrix / (np.abs(matrix).max(axis=0) + 1e-300)):
        coefficients, _, rank, _ = np.linalg.lstsq(columns, signs)
        if special.chdtrc(rank, np.sum((columns @ coefficients) ** 2, axis=0).max()) < _CHANGE_SIGNIFICANCE_LEVEL:
            return True
    return False


def _find_changed_answers(answers: Floats, first_indices: Ints, repeat_indices: Ints, is_float32: bool) -> Mask:
    tolerance = (_FLOAT32_BATCH_TOLERANCE if is_float32 else _FLOAT64_BATCH_TOLERANCE) * np.abs(answers).max()
    return np.asarray(np.abs(answers[first_indices] - answers[repeat_indices]).max(axis=1) > tolerance)
