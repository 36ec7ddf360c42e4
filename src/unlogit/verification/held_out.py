"""A model's agreement with answers that it was not fitted to, as `agreement.py` defines it for two models."""

from dataclasses import replace

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.batch import Batch
from unlogit.models.model import Model
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.labels import extract_top_labels
from unlogit.observation.observation_model import ObservationModel
from unlogit.results.result import Agreement
from unlogit.solvers.fitting import build_problem, fit_hypothesis
from unlogit.utils.arrays import Floats, Ints, Mask
from unlogit.verification.agreement import MAX_ERROR_FRACTION, find_class_indices
from unlogit.verification.candidate import Population, Verification
from unlogit.verification.context import RunContext
from unlogit.verification.misfit import compute_errors

# Noise may move an answer by this many standard deviations, as it does once in 2,000 times.
_NOISE_DEVIATIONS = 3.5
# A log is split into at most this many training rows per term, and at most this many held-out rows.
_MAX_TRAINING_ROWS_PER_TERM, _MAX_HELD_OUT_ROW_COUNT = 40, 2000
_HELD_OUT_FRACTION = 0.2


def measure_tested_agreement(
    verification: Verification, model: Model, observation_model: ObservationModel, context: RunContext
) -> Agreement:
    """Measure the model as it was before its test, with the transforms of the final `model`."""
    tested_model, shares = replace(verification.candidate.model, transforms=model.transforms), []
    for population in (Population.EXAMPLE, Population.UNIFORM):
        indices = np.flatnonzero(verification.populations == population)
        rows, answer_indices = verification.rows.take_rows(indices), verification.answer_indices[indices]
        shares.append(_measure_share(tested_model, rows, answer_indices, observation_model, context))
    return Agreement(*shares)


def measure_logged_agreement(
    model: Model, hypothesis: Hypothesis, observation_model: ObservationModel, context: RunContext
) -> Agreement:
    """Refit on a part of the log's distinct rows, and measure on another. A log says nothing about the domain."""
    dataset, indices = context.oracle.get_dataset(), context.rng.permutation(context.distinct_answer_indices)
    held_out_count = min(int(_HELD_OUT_FRACTION * len(indices)), _MAX_HELD_OUT_ROW_COUNT)
    # The final model has seen every repeated level, so the refit keeps a row of each.
    is_kept = np.zeros(len(indices), dtype=bool)
    for input_index in np.flatnonzero(model.schema.categorical):
        _, positions, counts = np.unique(dataset.rows[indices, input_index], return_index=True, return_counts=True)
        is_kept[positions[counts > 1]] = True
    held_out_indices, other_indices = np.split(indices[~is_kept], [held_out_count])
    training_indices = np.r_[indices[is_kept], other_indices][: _MAX_TRAINING_ROWS_PER_TERM * model.weights.shape[1]]
    if context.design is None or not len(held_out_indices):
        return Agreement()
    training_set = dataset.take_rows(np.sort(training_indices))
    estimate = fit_hypothesis(build_problem(context.design, training_set, context.options), hypothesis)
    if estimate is None or estimate.weights.shape[0] != len(model.weights):
        return Agreement()
    held_out_indices = np.sort(held_out_indices)
    rows, refitted = context.oracle.transcript.gather_rows(held_out_indices), estimate.build_model()
    refitted = replace(refitted, transforms=model.transforms)
    return Agreement(examples=_measure_share(refitted, rows, held_out_indices, observation_model, context))


def _measure_share(
    model: Model, rows: Batch, answer_indices: Ints, observation_model: ObservationModel, context: RunContext
) -> float | None:
    if not len(rows):
        return None
    all_answers, scores = context.oracle.get_answers(), model.compute_batch_scores(rows)
    answers, output_kind = all_answers.take_rows(answer_indices), model.family.output_kind
    if output_kind != "numbers":
        class_indices, is_decided = _find_decisions(model, answers)
        if output_kind == "labels" or len(np.unique(class_indices[is_decided])) > 1:
            is_correct = model.compute_outputs(scores).argmax(axis=1) == class_indices
            shares = [
                is_correct[is_decided & (class_indices == index)].mean() for index in set(class_indices[is_decided])
            ]
            return float(np.mean(shares))
    if len(model.layout.classes) not in (0, len(answers.layout.classes)):
        return 0.0  # the model lacks a class of these answers
    low, high = np.nanquantile(all_answers.values[:: 1 + len(all_answers) // 20_000], [0.01, 0.99])
    noise = observation_model.noise
    max_errors = MAX_ERROR_FRACTION * (high - low) + observation_model.get_steps(np.nanmax(answers.values, axis=1))
    if noise is not None:
        max_errors = max_errors + _NOISE_DEVIATIONS * _bound_noise(model, scores, noise.deviation, noise.on == "score")
    return float(np.mean(compute_errors(model, scores, answers) <= max_errors))


def _find_decisions(model: Model, answers: Answers) -> tuple[Ints, Mask]:
    """Return the index of each answer's class among the model's, and whether the answer is no tie."""
    values = answers.values
    if model.family.output_kind == "probabilities" and values.shape[1] == 1:
        return (values[:, 0] > model.unit / 2).astype(int), values[:, 0] != model.unit / 2
    top_labels, is_decided = extract_top_labels(answers), np.ones(len(answers), dtype=bool)
    if values.shape[1] > 1:
        is_decided = np.sum(values == np.nanmax(values, axis=1, keepdims=True), axis=1) == 1
    return find_class_indices(top_labels.layout.classes, model)[top_labels.labels], is_decided | ~is_decided.any()


def _bound_noise(model: Model, scores: Floats, deviation: float, is_on_score: bool) -> Floats | float:
    if not is_on_score:
        return deviation
    shifted_scores = scores + deviation * np.eye(1, scores.shape[1])
    return np.abs(model.compute_outputs(shifted_scores) - model.compute_outputs(scores)).max(axis=1) * model.unit
