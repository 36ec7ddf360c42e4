"""A pipeline fitted to the German credit data, with integer, float, boolean and text columns."""

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

CREDIT_ROWS = pd.read_csv("credit.csv")


def fit_credit_pipeline(server_name):
    """Fit the pipeline, and write its probabilities for the test to compare with."""
    columns = make_column_transformer(
        (StandardScaler(), ["duration", "amount", "age"]),
        (OneHotEncoder(handle_unknown="ignore"), ["purpose", "housing"]),
        remainder="passthrough",
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(CREDIT_ROWS, pd.read_csv("outcome.csv").bad)
    pd.Series(pipeline.predict_proba(CREDIT_ROWS)[:, 1]).to_csv(f"expected-{server_name}.csv", index=False)
    return pipeline
