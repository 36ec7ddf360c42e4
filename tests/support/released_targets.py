"""The targets behind the stored runs in tests/released. They use only unlogit's documented names."""

import numpy as np
import pandas as pd

ROWS = pd.DataFrame({"age": [18, 90, 40], "bmi": [16.0, 45.0, np.nan], "region": ["east", "north", "west"]})
WIDE_ROWS = np.array([[0.0] * 700, [1.0] * 700])
TEXTS = ["a good film", "a bad film", "good good fun", "dull and bad"]
TEMPLATE = '{"age": 1, "bmi": 2.5, "region": "east", "model": "risk", "auth": {"user": "tester"}}'


def compute_score(rows):
    return 0.04 * rows.age + 0.05 * rows.bmi.fillna(20) + 0.7 * (rows.region == "north") - 4


def predict_precise(rows):
    return 1 / (1 + np.exp(-compute_score(rows)))


def predict_rounded(rows):
    return predict_precise(rows).round(2)


def predict_floored(rows):
    return np.floor(np.maximum(predict_precise(rows), 0.2) * 1000) / 1000


def predict_shifted(rows):
    return predict_precise(rows.assign(age=1.2 * rows.age))


def predict_labels(rows):
    return np.where(compute_score(rows) > 0, "yes", "no")


def predict_classes(rows):
    exponentials = np.exp(np.column_stack([compute_score(rows), 0.01 * rows.age, np.zeros(len(rows))]))
    return pd.DataFrame(exponentials / exponentials.sum(axis=1, keepdims=True), columns=["high", "mid", "low"])


def predict_points(rows):
    return 500 + 25 * (rows.age >= 65) + 2 * np.maximum(rows.bmi.fillna(20) - 30, 0) + 0.1 * rows.age


def predict_wave(rows):
    return np.sin(rows.age * rows.bmi.fillna(20))


def predict_sparse(rows):
    return 0.3 * rows[:, 5] - 1.7 * rows[:, 611] + 0.1


def predict_text(texts):
    return [
        1 / (1 + np.exp(0.9 * text.split().count("bad") - 1.3 * text.split().count("good") + 0.1)) for text in texts
    ]


def respond_with_score(request):
    return {"probability": float(predict_precise(pd.DataFrame([request.json]).astype({"bmi": float})).iloc[0])}


# By directory: the target, its inputs, and the budget that the stored run had.
RUNS = {
    "precise": (predict_precise, ROWS, None),
    "rounded": (predict_rounded, ROWS, 30),
    "labels": (predict_labels, ROWS, 30),
    "classes": (predict_classes, ROWS, None),
    "points": (predict_points, ROWS, None),
    "mismatch": (predict_wave, ROWS, 60),
    "sparse": (predict_sparse, WIDE_ROWS, None),
    "text": (predict_text, TEXTS, None),
}
