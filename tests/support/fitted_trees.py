"""Trees, boosting and other models that are no regression, fitted by their own libraries to public data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from support.calculators import read_german_credit
from support.real_rows import build_linear_score, load_rows
from unlogit import Schema
from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch


@dataclass(frozen=True)
class FittedCase:
    examples: pd.DataFrame
    # Real rows that are not among the examples.
    held_out: pd.DataFrame
    predict: object

    def sample_uniform_rows(self, row_count=5000):
        schema = Schema.from_examples(self.examples)
        return DenseBatch(domain.sample_uniform(schema, row_count, np.random.default_rng(99))).to_container(schema)

    def measure_balanced_agreement(self, model):
        """Return the agreement of decisions on the held-out rows, averaged over the two classes."""
        is_positive, is_predicted = self.predict(self.held_out) > 0.5, model(self.held_out) > 0.5
        return (is_predicted[is_positive].mean() + 1 - is_predicted[~is_positive].mean()) / 2

    def measure_mean_error(self, model):
        return float(np.abs(model(self.held_out) - self.predict(self.held_out)).mean())

    def fit_linear_copy(self):
        """Return least squares on the answers to the examples, which must be numeric."""
        return LinearRegression().fit(self.examples, self.predict(self.examples)).predict

    def measure_close_shares(self, model, max_error):
        """Return the share of uniform rows and of real rows that `model` answers within `max_error`."""
        shares = []
        for rows in (self.sample_uniform_rows(), self.held_out):
            errors = np.abs(np.asarray(model(rows), dtype=float) - self.predict(rows)).reshape(len(rows), -1)
            shares.append(float(np.mean(errors.max(axis=1) <= max_error)))
        return shares


def load_labelled_rows(name):
    if name == "breast cancer":
        return load_rows(name), datasets.load_breast_cancer().target
    if name == "German credit":
        return load_rows(name), (read_german_credit().creditability == "bad").to_numpy(int)
    rows, rng = load_rows(name), np.random.default_rng(0)
    return rows, (build_linear_score(rows, rng)(rows) + rng.logistic(size=len(rows)) > 0).astype(int)


def _build_lightgbm(seed, depth, **options):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(max_depth=depth, random_state=seed, n_jobs=1, verbose=-1, **options)


def _build_xgboost(seed, depth, **options):
    from xgboost import XGBClassifier

    return XGBClassifier(max_depth=depth, learning_rate=0.1, random_state=seed, n_jobs=1, **options)


def _build_explainable(seed, **options):
    from interpret.glassbox import ExplainableBoostingClassifier

    return ExplainableBoostingClassifier(random_state=seed, n_jobs=1, **options)


_ESTIMATORS = {
    "regression tree": lambda seed, depth: DecisionTreeRegressor(max_depth=depth, random_state=seed),
    "classification tree": lambda seed, depth: DecisionTreeClassifier(max_depth=depth, random_state=seed),
    "LightGBM": _build_lightgbm,
    "XGBoost": _build_xgboost,
    "scikit-learn boosting": lambda seed, depth, **options: GradientBoostingClassifier(
        max_depth=depth, random_state=seed, **options
    ),
    "Explainable Boosting Machine": _build_explainable,
    "logistic labels": lambda seed: make_pipeline(StandardScaler(), LogisticRegression()),
    "forest": lambda seed: RandomForestClassifier(100, random_state=seed),
    "SVM": lambda seed: make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(), ensemble=False)),
    "network": lambda seed: make_pipeline(StandardScaler(), MLPClassifier((20,), max_iter=2000, random_state=seed)),
}


def fit_case(kind, data_name, seed=0, decimal_count=None, **options):
    """Return a model fitted to 70% of the rows, one-hot encoded, which answers the second class's probability."""
    rows, labels = load_labelled_rows(data_name)
    levels = {name: np.unique(rows[name].astype(str)) for name in rows.select_dtypes(exclude="number")}

    def encode_rows(frame):
        return np.column_stack(
            [
                frame[name].to_numpy(str)[:, None] == levels[name] if name in levels else frame[name].to_numpy(float)
                for name in rows
            ]
        )

    if kind == "regression tree":
        rng = np.random.default_rng(seed)
        labels = expit(build_linear_score(rows, rng)(rows) / 2) + rng.normal(0, 0.02, len(rows))
    examples, held_out, labels, _ = train_test_split(rows, labels, train_size=0.7, random_state=seed)
    estimator = _ESTIMATORS[kind](seed, **options).fit(encode_rows(examples), labels)

    def predict(frame):
        matrix = encode_rows(frame)
        has_probabilities = kind not in ("regression tree", "logistic labels")
        answers = estimator.predict_proba(matrix)[:, 1] if has_probabilities else estimator.predict(matrix)
        return answers if decimal_count is None else answers.astype(float).round(decimal_count)

    is_known = np.all([held_out[name].isin(set(examples[name])) for name in levels] or [[True] * len(held_out)], axis=0)
    return FittedCase(examples, held_out[is_known], predict)
