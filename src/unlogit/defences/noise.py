"""Defences that add Gaussian noise to each answer."""

import hashlib
import math
import secrets
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from unlogit.defences.outputs import Predict, Predictions, require_parameter, wrap_predict
from unlogit.inputs.frames import is_frame, is_sparse
from unlogit.utils.arrays import Floats

# Empirical: rounded or float32 class probabilities sum to 1 within about this much.
_PROBABILITY_SUM_TOLERANCE = 1e-3


def fresh_noise(predict: Predict, sigma: float = 0.02, seed: int | None = None, clip: bool = True) -> Predict:
    """Add independent noise on every call. With `clip`, probabilities stay within [0, 1]."""
    rng = np.random.default_rng(seed)
    return _wrap_with_noise(predict, sigma, clip, lambda _, shape: rng.normal(size=shape))


def keyed_noise(predict: Predict, sigma: float = 0.02, key: bytes | None = None, clip: bool = True) -> Predict:
    """Add noise that is a deterministic function of the row and `key`. Keep `key` secret; the default is random."""
    secret = secrets.token_bytes(32) if key is None else key

    def draw_noise(rows: Any, shape: tuple[int, ...]) -> Floats:
        digests = (
            hashlib.shake_256(secret + repr(row).encode()).digest(4 * shape[1]) for row in _canonicalise_rows(rows)
        )
        bits = np.frombuffer(b"".join(digests), dtype="<u4").reshape(shape)
        return np.asarray(special.ndtri((bits + 0.5) / 2**32))

    return _wrap_with_noise(predict, sigma, clip, draw_noise)


def _wrap_with_noise(
    predict: Predict, sigma: float, clip: bool, draw_noise: Callable[[Any, tuple[int, ...]], Floats]
) -> Predict:
    require_parameter(0 < sigma < math.inf, "The noise's sigma", sigma, "positive and finite, such as 0.02")

    def add_noise(rows: Any, predictions: Predictions) -> Floats:
        clean = predictions.values
        noise = sigma * draw_noise(rows, clean.shape)
        is_probability = clip & ((clean >= 0) & (clean <= 1)).all(axis=1)
        is_distribution = (
            is_probability & (np.abs(clean.sum(axis=1) - 1) < _PROBABILITY_SUM_TOLERANCE) & (clean.shape[1] > 1)
        )
        if clean.shape[1] == 2:  # two probabilities have one degree of freedom
            noise[is_distribution, 0] = -noise[is_distribution, 1]
        noisy = clean + noise
        noisy[is_probability] = np.clip(noisy[is_probability], 0, 1)
        noisy[is_distribution] /= np.maximum(noisy[is_distribution].sum(axis=1, keepdims=True), 1e-300)
        return noisy

    return wrap_predict(predict, add_noise)


def _canonicalise_rows(rows: Any) -> list[Any]:
    """Normalise `rows`, so that 1.0 in place of 1, or another field order, gives the same hash and the same noise."""
    if is_sparse(rows):
        table = rows.tolil()
        return [
            [(index, _canonicalise_value(value)) for index, value in zip(*row, strict=True) if value]
            for row in zip(table.rows, table.data, strict=True)
        ]
    if is_frame(rows):
        rows = rows.to_dict("records")
    return [_canonicalise_row(row) for row in (rows.tolist() if hasattr(rows, "tolist") else rows)]


def _canonicalise_row(row: Any) -> Any:
    if isinstance(row, Mapping):
        row = [row[name] for name in sorted(row, key=str)]
    return row if isinstance(row, str) else [_canonicalise_value(value) for value in row]


def _canonicalise_value(value: Any) -> Any:
    if value is None:
        return math.nan
    return float(value) + 0.0 if isinstance(value, float | Real) else value  # adding 0.0 turns -0.0 into 0.0
