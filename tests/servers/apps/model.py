"""The model that every Python server serves. It runs in the server's environment, without unlogit."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

ROWS = pd.DataFrame({"age": [18, 80, 40], "income": [10.0, 150.0, 52.5], "region": ["east", "north", "west"]})
# For age, income, and the regions north and west.
COEFFICIENTS, INTERCEPT = [0.04, -0.025, 0.7, -0.45], 0.2


def set_weights(classifier):
    classifier.coef_, classifier.intercept_ = np.array([COEFFICIENTS]), np.array([INTERCEPT])
    return classifier


def build_pipeline():
    columns = make_column_transformer(("passthrough", ["age", "income"]), (OneHotEncoder(drop="first"), ["region"]))
    model = make_pipeline(columns, LogisticRegression()).fit(ROWS, [0, 1, 0])
    set_weights(model[-1])
    return model


def build_array_model():
    return set_weights(LogisticRegression().fit(np.eye(4), [0, 1, 0, 1]))
