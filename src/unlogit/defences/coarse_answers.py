"""Defences that reduce the precision of each answer."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unlogit.defences.outputs import Predict, Predictions, require_parameter, wrap_predict
from unlogit.inputs.input import Label
from unlogit.observation.options import require_count, require_number
from unlogit.utils.arrays import Floats

# A float64 has at most 17 significant digits.
_MAX_DECIMALS = 17


def round_answers(predict: Predict, decimals: int = 2) -> Predict:
    """Round every number. Negative `decimals` round to tens, hundreds and so on."""
    expected = f"an integer from {-_MAX_DECIMALS} to {_MAX_DECIMALS}"
    require_parameter(decimals in range(-_MAX_DECIMALS, _MAX_DECIMALS + 1), "decimals", decimals, expected)
    return wrap_predict(predict, lambda _, predictions: np.round(predictions.values, int(decimals)))


def bands(predict: Predict, count: int = 4, low: float = 0.0, high: float = 1.0) -> Predict:
    """Split [`low`, `high`] into `count` equal bands and return the band's midpoint. The outer bands are unbounded."""
    require_count("count", count, minimum=2)
    require_parameter(0 < high - low < math.inf, "The band range (low, high)", (low, high), "finite, with low < high")
    band_width = (high - low) / count

    def compute_midpoints(_: Any, predictions: Predictions) -> Floats:
        return np.asarray(low + band_width * (np.clip((predictions.values - low) // band_width, 0, count - 1) + 0.5))

    return wrap_predict(predict, compute_midpoints)


def winner_only(predict: Predict, classes: Sequence[Label] = ()) -> Predict:
    """Return `{"label": ..., "confidence": ...}` for the most probable class. `classes` names unnamed columns."""

    def predict_defended(rows: Any) -> list[dict[str, Label]]:
        predictions = Predictions.from_output(predict(rows))
        pairs = zip(
            predictions.predict_labels(classes), predictions.get_class_probabilities().max(axis=1).tolist(), strict=True
        )
        return [{"label": label, "confidence": confidence} for label, confidence in pairs]

    return predict_defended


def labels_only(predict: Predict, classes: Sequence[Label] = (), threshold: float | None = None) -> Predict:
    """Return only the most probable class, or the second of two from `threshold` up. `classes` names the columns."""
    require_number("threshold", threshold)
    return lambda rows: Predictions.from_output(predict(rows)).predict_labels(classes, threshold)
