"""Public data sets as example rows, with planted rules and points cards on them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import datasets
from statsmodels import datasets as statsmodels_datasets

from support.calculators import read_german_credit

_LOADERS = {
    "German credit": lambda: read_german_credit().drop(columns="creditability"),
    "breast cancer": lambda: datasets.load_breast_cancer(as_frame=True).data,
    "diabetes": lambda: datasets.load_diabetes(as_frame=True, scaled=False).data,
    "wine": lambda: datasets.load_wine(as_frame=True).data,
    "RAND health insurance": lambda: statsmodels_datasets.randhie.load_pandas().data.iloc[::10],
    "California schools": lambda: statsmodels_datasets.star98.load_pandas().data.iloc[:, :13],
    "1996 election survey": lambda: statsmodels_datasets.anes96.load_pandas().data.drop(columns="logpopul"),
}
DATA_SETS = tuple(_LOADERS)
ANSWER_KINDS = {"precise": lambda p: p, "2 decimals": lambda p: p.round(2), "labels": lambda p: (p > 0.5).astype(int)}
SPECIAL_CODES = (-999, -1, 0, 99, 9999)


@cache
def load_rows(name):
    return _LOADERS[name]().reset_index(drop=True)


@dataclass(frozen=True)
class RuleCase:
    rows: pd.DataFrame
    predict: object
    # The fraction of the rows whose answer the rule changes.
    changed_fraction: float


def build_linear_score(rows, rng):
    """Return a linear score in every input, with a standard deviation of 1.5 on `rows`."""
    columns = pd.get_dummies(rows).columns

    def encode_rows(frame):
        return pd.get_dummies(frame).reindex(columns=columns, fill_value=0).to_numpy(float)

    matrix = encode_rows(rows)
    weights = rng.normal(size=len(columns)) / (matrix.std(axis=0) + 1e-9)
    weights *= 1.5 / np.std(matrix @ weights)
    intercept = -np.median(matrix @ weights)
    return lambda frame: encode_rows(frame) @ weights + intercept


def draw_condition(rows, rng):
    """Return a test on one input: a level, its most common value, a tail or a band of quantiles."""
    name = rng.choice(rows.columns)
    column = rows[name]
    if not pd.api.types.is_numeric_dtype(column) or rng.random() < 0.15:
        value = column.sample(1, random_state=rng).iloc[0]
        return lambda frame: (frame[name] == value).to_numpy()
    low, high = np.sort(column.sample(2, random_state=rng))
    low, high = [(-np.inf, high), (low, np.inf), (low, high)][rng.integers(3)]
    return lambda frame: frame[name].between(low, high).to_numpy()


def plant_rule(name, answer_kind, seed):
    """Return a logistic model with a rule that changes the answers of 15 to 30% of the rows."""
    rows, rng = load_rows(name), np.random.default_rng([seed, DATA_SETS.index(name)])
    compute_score, format_answers = build_linear_score(rows, rng), ANSWER_KINDS[answer_kind]
    scores = compute_score(rows)
    while True:
        conditions = [draw_condition(rows, rng) for _ in range(rng.integers(1, 4))]
        shift = rng.choice([-1, 1]) * (rng.uniform(2, 5) if answer_kind == "labels" else rng.uniform(0.4, 1.5))

        def apply_rule(frame, frame_scores, conditions=conditions, shift=shift):
            is_met = np.all([condition(frame) for condition in conditions], axis=0)
            return format_answers(expit(frame_scores + shift * is_met))

        changed_fraction = np.mean(apply_rule(rows, scores) != format_answers(expit(scores)))
        if 0.15 <= changed_fraction <= 0.3:
            return RuleCase(rows, lambda frame: apply_rule(frame, compute_score(frame)), changed_fraction)


def plant_card(name, seed):
    """Return rows of up to seven inputs with long tails, special codes and gaps, and an additive card on them."""
    rng = np.random.default_rng([seed, DATA_SETS.index(name), 1])
    numbers = load_rows(name).select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > 3]
    rows = numbers[rng.choice(numbers.columns, min(7, numbers.shape[1]), replace=False)].copy()
    edges, points, codes = {}, {}, {}
    for column in rows:
        quantiles = rows[column].quantile(np.sort(rng.uniform(0.02, 0.98, rng.integers(1, 8))))
        edges[column] = np.unique([float(f"{value:.3g}") for value in quantiles])
        points[column] = (60 + np.cumsum(rng.normal(0, 4, len(edges[column]) + 3))).round(2)
        draw = rng.random()
        if draw < 0.3:  # a few outliers, thousands of times the usual value
            is_outlier = rng.random(len(rows)) < 0.01
            rows[column] = rows[column] * np.where(is_outlier, rng.integers(50, 5000, len(rows)), 1)
        elif draw < 0.6:
            codes[column] = int(rng.choice(SPECIAL_CODES))
            rows[column] = rows[column].mask(rng.random(len(rows)) < rng.uniform(0.03, 0.3), codes[column])
        elif draw < 0.7:
            rows[column] = rows[column].mask(rng.random(len(rows)) < 0.15)

    def compute_total(frame):
        total = np.zeros(len(frame))
        for column, column_points in points.items():
            values = frame[column].to_numpy(float)
            indices = np.where(values == codes.get(column), -1, np.searchsorted(edges[column], values, "right"))
            total += column_points[np.where(np.isnan(values), -2, indices)]
        return total

    return rows, compute_total


def measure_wrong_fraction(result, predict, rows, max_error):
    return float(np.mean(np.abs(np.asarray(result.model(rows), dtype=float) - predict(rows)) > max_error))
