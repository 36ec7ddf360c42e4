"""Deciding that a floor or a ceiling is part of a fitted model.

The solvers read a suspected limit as a one-sided interval, which is safe whether or not it exists. It is established
if the model predicts a value beyond the limit for rows that were answered with it: for one row throughout its bounds,
or for many at its estimate.
"""

import math
from dataclasses import replace

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.answers.transcript import Transcript
from unlogit.models.model import Model
from unlogit.models.transforms import Clip
from unlogit.observation.quantiser import Quantiser
from unlogit.utils.arrays import Floats

# The most rows at each extreme that are scored. The latest are taken, since the test rows reach furthest.
_MAX_ROW_COUNT = 500
# An overshoot must exceed this fraction of the limit, which is well above the roundoff of a link in float32.
_RELATIVE_TOLERANCE = 1e-6
# Unless the answers are float32 numbers, it need not exceed this fraction of their range.
_MAX_RANGE_FRACTION = 1e-4
# However wide its bounds, a model needs a limit that it overshoots by this many steps on this many rows. Empirical.
_MIN_OVERSHOOT_STEP_COUNT, _MIN_OVERSHOOT_ROW_COUNT = 10, 20


def add_established_clip(
    model: Model, relative_width: float, answers: Answers, quantiser: Quantiser, transcript: Transcript
) -> Model:
    """`answers` are the transcript's, in the model's class order. `relative_width` is that of the model's bounds."""
    link, limits = model.family, [-math.inf, math.inf]
    if link.output_kind == "labels" or not math.isfinite(relative_width):
        return model
    # By the Cauchy-Schwarz inequality, since every scaled term lies in [−1, 1].
    term_count = np.count_nonzero(model.weights.any(axis=0))
    score_error = relative_width * model.compute_scaled_norm() * math.sqrt(term_count)
    output_count = model.compute_link_outputs(np.zeros((1, len(model.weights)))).shape[1]
    for end, direction, is_suspected in ((0, -1, quantiser.has_floor), (-1, 1, quantiser.has_ceiling)):
        limit = float(quantiser.output_values[end])
        if not is_suspected or (link.output_kind == "probabilities" and limit in (0, model.unit)):
            continue
        answer_indices = np.flatnonzero((answers.values[:, -output_count:] == limit).any(axis=1))[-_MAX_ROW_COUNT:]
        scores = model.compute_batch_scores(transcript.gather_rows(answer_indices))
        bounds = [_bound_outputs(model, scores, error) * model.unit for error in (-score_error, score_error)]
        outputs = np.min(bounds, axis=0) if direction > 0 else np.max(bounds, axis=0)
        is_at_limit = answers.values[answer_indices, -output_count:] == limit
        roundoff = _RELATIVE_TOLERANCE * abs(limit)
        if not quantiser.is_float32:
            roundoff = min(roundoff, _MAX_RANGE_FRACTION * np.ptp(quantiser.output_values))
        tolerance = quantiser.get_steps(np.array([limit])).item() + roundoff
        overshoots = direction * (model.compute_link_outputs(scores)[is_at_limit] * model.unit - limit)
        is_needed = np.sum(overshoots > _MIN_OVERSHOOT_STEP_COUNT * tolerance) >= _MIN_OVERSHOOT_ROW_COUNT
        if is_needed or np.any(direction * (outputs[is_at_limit] - limit) > tolerance):
            limits[end] = limit / model.unit
    return replace(model, transforms=(*model.transforms, Clip(*limits))) if np.isfinite(limits).any() else model


def _bound_outputs(model: Model, scores: Floats, score_error: float) -> Floats:
    """Return one end of the outputs' bounds. The negative of `score_error` gives the other."""
    if model.family.arrangement == "each":
        return model.compute_link_outputs(scores + score_error)
    # An error in every score changes a class's log-odds by at most twice as much.
    outputs = model.compute_link_outputs(scores)
    weighted = outputs * np.exp(np.clip(2 * score_error, -50, 50))
    return weighted / (weighted + 1 - outputs)
