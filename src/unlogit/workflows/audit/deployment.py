"""Simulating the live target: the recovered model with the target's reply layout, rounding, clipping and noise."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from unlogit.answers.answers import Answers, Layout
from unlogit.defences.outputs import Predict
from unlogit.models.model import Model
from unlogit.observation.observation_model import ObservationModel
from unlogit.results.result import Result
from unlogit.utils.arrays import Floats, Ints
from unlogit.verification.agreement import find_class_indices
from unlogit.workflows.audit.attacker import ThreatModel

# The maximum number of live answers that a simulation is compared with.
_MAX_COMPARED_ROWS = 2000
# Empirical: the fraction of the live answers that a faithful simulation reproduces.
_MIN_MATCH_FRACTION = 0.9
# Empirical: the tolerance of a match, relative to the largest output, or to the step if the answers are quantised.
_MATCH_RELATIVE_TOLERANCE, _MATCH_STEP_FRACTION = 1e-4, 0.25


@dataclass(frozen=True, eq=False)
class Deployment:
    predict: Predict
    threat_model: ThreatModel
    # Whether `predict` reproduces the live answers. If not, the live target may leak more than the simulation.
    is_faithful: bool
    # Whether the answers are the model's complete outputs at full precision.
    is_undefended: bool = False


def simulate_deployment(result: Result, rng: np.random.Generator) -> Deployment:
    model = result.model
    if model.family.output_kind == "labels":
        return Deployment(model, ThreatModel("labels"), is_faithful=model.layout.shape != "confidence")
    answer_kind = cast("str | None", result.settings.options.get("answer_kind"))
    live_answers = result.parse_answers(result.transcript.answered)
    layout = live_answers.layout
    model_outputs = _compute_outputs(model, _compute_transcript_scores(result), layout)
    observation_model, noise = result.observation_model, result.noise
    # Individual noisy answers cannot be reproduced.
    is_faithful = noise is not None or _reproduces_answers(observation_model, model_outputs, live_answers)
    visible_column_count = int(np.isfinite(live_answers.values).sum(axis=1).max())

    def predict(rows: Any) -> Any:
        scores = model.decision_function(rows).reshape(-1, len(model.weights))
        outputs = _compute_outputs(model, scores + observation_model.sample_noise("score", scores.shape, rng), layout)
        output_noise = observation_model.sample_noise("output", outputs.shape, rng)
        is_binary = outputs.shape[1] == 2 and len(model.weights) == 1 and model.family.output_kind != "numbers"
        outputs = outputs + (output_noise[:, :1] * [-1, 1] if is_binary else output_noise)
        top_class_indices = np.argsort(-outputs, axis=1)[:, :visible_column_count]
        return _format_replies(observation_model.quantise_outputs(outputs), top_class_indices, layout)

    is_top_k = visible_column_count < model_outputs.shape[1]
    is_undefended = not (noise or observation_model.is_rounded or is_top_k)
    return Deployment(
        predict, ThreatModel(answer_kind, model.unit, noise.on if noise else None), is_faithful, is_undefended
    )


def _compute_transcript_scores(result: Result) -> Floats:
    """Return the recovered model's scores on the first `_MAX_COMPARED_ROWS` answered rows."""
    answer_count = min(_MAX_COMPARED_ROWS, sum(map(len, result.transcript.answered)))
    return result.model.compute_batch_scores(result.transcript.gather_rows(np.arange(answer_count)))


def _compute_outputs(model: Model, scores: Floats, layout: Layout) -> Floats:
    """Return the outputs in the target's unit and in the columns of `layout`."""
    outputs = model.compute_outputs(scores) * model.unit
    if layout.shape in ("mapping", "confidence") and model.family.output_kind != "numbers":
        return outputs[:, find_class_indices(layout.classes, model)]
    return outputs[:, -layout.column_count :]


def _reproduces_answers(observation_model: ObservationModel, model_outputs: Floats, live_answers: Answers) -> bool:
    if observation_model.is_rounded:
        tolerance = _MATCH_STEP_FRACTION * observation_model.get_steps(model_outputs)
    else:
        tolerance = _MATCH_RELATIVE_TOLERANCE * np.abs(model_outputs).max()
    errors = np.abs(observation_model.quantise_outputs(model_outputs) - live_answers.values[: len(model_outputs)])
    # The negated comparison counts a hidden class (NaN) as a match.
    return bool(np.mean(~(errors > tolerance)) >= _MIN_MATCH_FRACTION)


def _format_replies(values: Floats, top_class_indices: Ints, layout: Layout) -> Any:
    if layout.shape in ("number", "columns"):
        numbers = np.round(values).astype(int) if layout.is_integer else values
        if layout.shape == "columns":
            return numbers
        return np.char.add(numbers[:, 0].astype(str), "%") if layout.percent else numbers[:, 0]
    rows = zip(values.tolist(), top_class_indices.tolist(), strict=True)
    if layout.shape == "confidence":
        return [{"label": layout.classes[indices[0]], "confidence": row[indices[0]]} for row, indices in rows]
    mappings = [{layout.classes[index]: row[index] for index in sorted(indices)} for row, indices in rows]
    if top_class_indices.shape[1] < layout.column_count:
        # Top-k probabilities do not sum to 1, so the parser needs the key to identify them in the first reply.
        return [{"probabilities": mapping} for mapping in mappings]
    return mappings
