"""Replacing the weights by short decimals, where those reproduce every answer and that is no coincidence.

The bounds stay as they are, and contain the short weights.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from unlogit.models.model import Model
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.observation_model import ObservationModel
from unlogit.observation.quantiser import Rounding
from unlogit.results.result import Bounds
from unlogit.utils.arrays import Codes, Floats

SHORT_CONSTANTS_NOTE = (
    "Coefficients with few digits lie within the bounds and reproduce every answer, so those are shown."
)
# With more weights or answers than this, a model was fitted and not written by hand, or takes too long to test.
MAX_WEIGHT_COUNT, MAX_CELL_COUNT = 200, 2_000_000
# Arbitrary weights have decimals this short within their bounds with this probability. Only then are they tried.
_SIGNIFICANCE_LEVEL = 0.02
# A weight is fixed before the others are bounded again if its own probability is below this. Empirical.
_MAX_FIXING_PROBABILITY = 0.3
# That takes two linear programs for each weight, in each of these rounds, on at most this many cells.
_MAX_ROUND_COUNT, _MAX_PROGRAM_CELL_COUNT = 3, 60_000
# An output this near a rounding threshold, relative to its size, may have been rounded either way.
_TIE_TOLERANCE = 1e-11
# On precise answers, the true weights may leave this multiple of a least-squares fit's largest error. Empirical.
_MAX_ERROR_FACTOR = 16
# Coarse answers have at most this many digits.
_MAX_EXACT_DECIMAL_COUNT = 8


class ShortModel(NamedTuple):
    model: Model
    rounding: Rounding


def find_short_constants(
    model: Model,
    bounds: Bounds,
    rows: Codes,
    decoded: DecodedAnswers,
    observation_model: ObservationModel,
    roundings: Sequence[Rounding],
) -> ShortModel | None:
    """`model` has one score. `roundings` are the modes that the answers allow, the preferred first."""
    low, high = bounds.low[0].copy(), bounds.high[0].copy()
    if not np.isfinite(high - low).all():
        return None
    matrix = np.column_stack([np.ones(len(rows)), model.terms.build_matrix(rows)])
    observation_model = observation_model.simplify_steps(decoded.answers.values)
    if observation_model.is_rounded and (exact_weights := _fit_unrounded_answers(model, matrix, decoded)) is not None:
        return ShortModel(replace(model, weights=exact_weights[None]), roundings[0])
    scales = model.compute_scaled_norm() / np.r_[1.0, np.maximum(np.ptp(model.terms.ranges, axis=0), 1e-300)]
    weights, probabilities = _find_shortest_decimals(low, high, scales)
    if special.chdtrc(2 * len(weights), -2 * np.log(probabilities).sum()) > _SIGNIFICANCE_LEVEL:
        return None
    for _ in range(_MAX_ROUND_COUNT + 1):
        short_model = replace(model, weights=weights[None])
        for rounding in roundings:
            if _reproduces_answers(short_model, model, matrix, decoded, replace(observation_model, rounding=rounding)):
                return ShortModel(short_model, rounding)
        is_fixed = (probabilities < _MAX_FIXING_PROBABILITY) & (low < high)
        if not (observation_model.is_rounded and is_fixed.any()) or matrix.size > _MAX_PROGRAM_CELL_COUNT:
            return None
        low[is_fixed] = high[is_fixed] = weights[is_fixed]
        if (ranges := _bound_weights(matrix, decoded, low, high)) is None:
            return None
        low, high = ranges
        weights, probabilities = _find_shortest_decimals(low, high, scales)
    return None


def _fit_unrounded_answers(model: Model, matrix: Floats, decoded: DecodedAnswers) -> Floats | None:
    """Short constants on integer inputs give short answers, which look rounded although they are exact."""
    if model.link != "identity" or model.transforms or len(matrix) < 2 * matrix.shape[1]:
        return None
    answers = decoded.answers.values[:, -1]
    weights, _, rank, _ = np.linalg.lstsq(matrix, answers)
    weights = weights.round(_MAX_EXACT_DECIMAL_COUNT) + 0.0
    is_exact = np.abs(matrix @ weights - answers).max() <= _TIE_TOLERANCE * np.abs(answers).max()
    return weights if is_exact and rank == len(weights) else None


def _find_shortest_decimals(low: Floats, high: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Return the number of fewest digits in each interval, and how often an interval so wide holds one so short."""
    weights, probabilities = low.copy(), np.ones(len(low))
    for index, (start, end) in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        if start <= 0 <= end:
            weights[index], step = 0.0, scales[index] / 10
        else:
            decimal_count = -math.floor(math.log10(max(abs(start), abs(end))))
            while not start <= (value := round((start + end) / 2, decimal_count)) <= end:
                decimal_count += 1
            weights[index], step = value, 10.0**-decimal_count
        probabilities[index] = np.clip((end - start) / (step + 1e-300), 1e-16, 1)
    return weights, probabilities


def _reproduces_answers(
    model: Model, fitted_model: Model, matrix: Floats, decoded: DecodedAnswers, observation_model: ObservationModel
) -> bool:
    answers = decoded.answers.values[:, -1]
    outputs, fitted_outputs = (
        item.compute_outputs(matrix @ item.weights.T)[:, -1] * item.unit for item in (model, fitted_model)
    )
    slack = _TIE_TOLERANCE * np.abs(outputs).max()
    if not observation_model.is_rounded:
        return bool(
            np.abs(outputs - answers).max() <= _MAX_ERROR_FACTOR * np.abs(fitted_outputs - answers).max() + slack / 1000
        )
    steps = observation_model.get_steps(outputs)
    low, high = (
        observation_model.quantise_outputs(outputs + sign * np.maximum(slack, 1e-6 * steps)) for sign in (-1, 1)
    )
    is_reproduced = (low - steps / 4 <= answers) & (answers <= high + steps / 4)
    return bool(np.all(is_reproduced | (outputs == answers)))  # a limit need not be a multiple of the step


def _bound_weights(matrix: Floats, decoded: DecodedAnswers, low: Floats, high: Floats) -> tuple[Floats, Floats] | None:
    """Return the range of each weight within [`low`, `high`] that the answers allow, or None if there is none."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    centre, half_widths, scores = (low + high) / 2, (high - low) / 2, decoded.scores
    if not (is_free := half_widths > 0).any():
        return None
    scaled = matrix[:, is_free] * half_widths[is_free]
    scale, offsets = np.abs(scaled).sum(axis=1).max(), matrix @ centre
    constraint = LinearConstraint(
        scaled / scale, (scores.low[:, 0] - offsets) / scale, (scores.high[:, 0] - offsets) / scale
    )
    ends = np.zeros((2, len(low)))
    for direction, index in zip(np.eye(is_free.sum()), np.flatnonzero(is_free).tolist(), strict=True):
        for end, sign in enumerate((1, -1)):
            solution = milp(sign * direction, constraints=constraint, bounds=Bounds(-1, 1))
            if not solution.success:
                return None
            ends[end, index] = np.clip(solution.x @ direction - sign * 1e-6, -1, 1)
    return np.maximum(low, centre + ends[0] * half_widths), np.minimum(high, centre + ends[1] * half_widths)
