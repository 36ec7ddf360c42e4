"""The models that the benchmark recovers, and the metrics for a recovered model."""

import time
from functools import cache

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SEEDS = range(5)
NOISE_SIGMA = 0.02


@cache
def train_classifier(name, split=0):
    """`cancer` and `wine` standardised, `digits` as x/8 − 1; each trained on a stratified 70%."""
    loader = {"cancer": datasets.load_breast_cancer, "digits": datasets.load_digits, "wine": datasets.load_wine}[name]
    rows, labels = loader(return_X_y=True)
    rows = rows / 8 - 1 if name == "digits" else StandardScaler().fit_transform(rows)
    rows, _, labels, _ = train_test_split(rows, labels, train_size=0.7, stratify=labels, random_state=split)
    return LogisticRegression(max_iter=1000).fit(rows, labels)


def build_box_examples(input_count):
    return np.array([[-1.0] * input_count, [1.0] * input_count])


def get_weights(model):
    weights = np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])
    return weights - weights.mean(axis=0) if len(weights) > 1 else weights


def compute_relative_error(estimate, truth, up_to_scale=False):
    """Return the relative L2 error of all weights; with `up_to_scale`, after the best positive scaling."""
    estimated_weights, true_weights = get_weights(estimate).ravel(), get_weights(truth).ravel()
    if up_to_scale:
        estimated_weights = estimated_weights * max(
            estimated_weights @ true_weights / (estimated_weights @ estimated_weights), 0
        )
    return float(np.linalg.norm(estimated_weights - true_weights) / np.linalg.norm(true_weights))


def compute_agreement(estimate, truth):
    rows = np.random.default_rng(99).uniform(-1, 1, (100_000, truth.coef_.shape[1]))
    return float(np.mean(estimate.predict(rows) == truth.predict(rows)))


@cache
def train_cancer_pipeline():
    """Return a scaler and logistic regression, the rows in raw units, and the true weights in raw units."""
    rows, labels = datasets.load_breast_cancer(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, labels)
    coef = pipeline[1].coef_ / pipeline[0].scale_
    return pipeline, rows, np.column_stack([pipeline[1].intercept_ - coef @ pipeline[0].mean_, coef])


def build_table_row(case, target, measured, met=None):
    return {"case": case, "target": target, "measured": measured, "met": met}


def build_target(model, kind, seed=0):
    """Return a predict function for `model` that gives the `kind` of answer."""
    rng = np.random.default_rng([seed, 7])
    return {
        "full": model.predict_proba,
        "2 decimals": lambda rows: model.predict_proba(rows).round(2),
        "labels": model.predict,
        "noise": lambda rows: model.predict_proba(rows)[:, 1] + rng.normal(0, NOISE_SIGMA, len(rows)),
    }[kind]


def time_call(function):
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start
