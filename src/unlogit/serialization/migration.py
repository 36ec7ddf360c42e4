"""Completing a result of format version 1 from its transcript."""

from dataclasses import replace

from unlogit.observation.clip_detection import add_established_clip
from unlogit.observation.observation_model import ObservationModel
from unlogit.observation.options import Options
from unlogit.observation.quantiser import Rounding, infer_quantiser
from unlogit.results.result import Result

_ROUNDINGS: tuple[Rounding, ...] = ("down", "up", "toward zero")


def migrate_result(result: Result) -> Result:
    """Add what version 1 did not store: the observation model, and a floor or ceiling that the answers establish."""
    model, exchanges = result.model, result.transcript.answered
    if model.family.output_kind == "labels" or not exchanges:
        return result
    answers, answer_kind = result.parse_answers(exchanges), result.settings.options.get("answer_kind")
    step = Options(answer_kind=None if answer_kind is None else str(answer_kind)).step
    # Answers that lie exactly on a plane were read as precise, however round they look.
    quantiser = infer_quantiser(answers.values, True, 0.0 if result.answers.startswith("precise") else step)
    rounding = next((name for name in _ROUNDINGS if result.answers.startswith(f"rounded {name}")), "nearest")
    has_same_columns = answers.layout.classes == model.layout.classes
    if result.bounds is not None and result.noise is None and has_same_columns:
        model = add_established_clip(model, result.bounds.width, answers, quantiser, result.transcript)
    observation_model = ObservationModel.from_answers(answers, quantiser, rounding, result.noise)
    return replace(result, model=model, observation_model=observation_model)
