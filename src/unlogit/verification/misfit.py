"""How far a model is from answers that it does not fit."""

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.answers.transcript import to_reply_list
from unlogit.inputs.batch import Batch
from unlogit.models.model import Model
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.labels import extract_top_labels
from unlogit.results.result import Misfit
from unlogit.utils.arrays import Floats
from unlogit.verification.agreement import find_class_indices

_MAX_COUNTEREXAMPLE_COUNT = 10
# Errors are capped so that their squares stay finite.
_MAX_ERROR = 1e100


def compute_errors(model: Model, scores: Floats, answers: Answers) -> Floats:
    """Return each answer's absolute error. A wrong label counts 1, plus the margin by which the model chose it."""
    with np.errstate(all="ignore"):
        outputs = model.compute_outputs(scores) * model.unit
        if model.family.output_kind == "labels":
            top_labels = extract_top_labels(answers)
            expected_indices = find_class_indices(top_labels.layout.classes, model)[top_labels.labels]
            margins = np.ptp(scores, axis=1) if scores.shape[1] > 1 else np.abs(scores[:, 0])
            return np.where(outputs.argmax(axis=1) == expected_indices, 0.0, 1 + margins)
        order = model.layout.classes if model.layout.classes != answers.layout.classes else ()
        values = Hypothesis(model.family, order=order).interpret_answers(answers).values
        errors = np.nanmax(np.abs(outputs[:, -values.shape[1] :] - values), axis=1)
    return np.minimum(np.nan_to_num(errors), _MAX_ERROR)


def measure_misfit(model: Model, rows: Batch, answers: Answers) -> Misfit:
    scores = model.compute_batch_scores(rows)
    errors = compute_errors(model, scores, answers)
    worst_indices = np.argsort(-errors, kind="stable")[: min(_MAX_COUNTEREXAMPLE_COUNT, np.count_nonzero(errors))]
    if model.family.output_kind == "labels":
        typical_error = max_error = float(np.mean(errors > 0))
    else:
        typical_error, max_error = float(np.sqrt(np.mean(errors**2))), float(errors.max())
    predicted = to_reply_list(model.format_answers(scores[worst_indices]))
    answered = answers.take_rows(worst_indices).to_plain_values()
    return Misfit(typical_error, max_error, rows.take_rows(worst_indices), answered, predicted)
