"""The model that `unlogit demo` and a bare `unlogit serve` host."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from unlogit.utils.arrays import Floats


@dataclass(frozen=True)
class DemoModel:
    pipeline: Any
    rows: Any
    # The intercept, then one coefficient per input, in raw units. Only displayed beside the recovered weights.
    weights: Floats


def train_demo_model() -> DemoModel:
    """Fit a scaler and a logistic regression to scikit-learn's breast-cancer data. The pipeline takes raw units."""
    rows, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    scaler, regression = StandardScaler(), LogisticRegression()
    pipeline = make_pipeline(scaler, regression).fit(rows, labels)
    coef = regression.coef_[0] / scaler.scale_
    return DemoModel(pipeline, rows, np.r_[regression.intercept_ - coef @ scaler.mean_, coef])
