"""A simulated target's answers, read as a client of it would read them."""

from typing import NamedTuple

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.answers.reply_parser import ReplyParser, convert_to_replies
from unlogit.answers.transcript import Exchange
from unlogit.defences.outputs import Predict
from unlogit.inputs.batch import Batch
from unlogit.models.links import expand_binary_probabilities
from unlogit.models.model import Model
from unlogit.observation.labels import convert_to_labels
from unlogit.utils.arrays import Floats, Ints
from unlogit.verification.agreement import find_class_indices
from unlogit.verification.sampling import decide_classes
from unlogit.workflows.audit.attacker import ThreatModel


class ObservedAnswers(NamedTuple):
    # Shaped like the model's outputs. None if the answers are labels.
    outputs: Floats | None
    # Each row's decision, as an index among the model's classes.
    class_indices: Ints


def observe_answers(
    model: Model, predict: Predict, threat_model: ThreatModel, rows: Batch, threshold: float | None
) -> ObservedAnswers:
    """Query `predict`, which is `model` behind a defence, on `rows`."""
    schema = model.schema
    batches = (rows.take_rows(row_indices) for row_indices in rows.iterate_chunks(schema))
    answers = ReplyParser(schema).parse_exchanges(
        [Exchange("check", batch, convert_to_replies(predict(batch.to_container(schema)))) for batch in batches]
    )
    if threat_model.is_label_only:
        answers = convert_to_labels(answers)
        return ObservedAnswers(None, find_class_indices(answers.layout.classes, model)[np.asarray(answers.labels)])
    outputs = _convert_to_outputs(answers, model, threat_model.unit)
    return ObservedAnswers(outputs, decide_classes(outputs, threshold))


def _convert_to_outputs(answers: Answers, model: Model, unit: float) -> Floats:
    """Hidden classes share the remaining probability."""
    values = answers.values / unit
    if model.family.output_kind == "numbers":
        return values
    if answers.layout.shape in ("number", "columns"):
        return expand_binary_probabilities(values)
    outputs = np.full((len(values), len(model.classes_)), np.nan)
    outputs[:, find_class_indices(answers.layout.classes, model)] = values
    is_hidden = np.isnan(outputs)
    hidden_probability = (1 - np.nansum(outputs, axis=1)) / np.maximum(is_hidden.sum(axis=1), 1)
    # A hidden class ranks strictly below every visible one.
    hidden_probability = np.minimum(hidden_probability, np.nanmin(outputs, axis=1) * (1 - 1e-12))
    return np.where(is_hidden, hidden_probability[:, None], outputs)
