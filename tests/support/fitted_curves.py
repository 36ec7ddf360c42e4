"""Models with ratios, curves or many bins before the score, fitted by the real libraries to public data."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, QuantileTransformer, StandardScaler

from support.calculators import CalculatorCase
from support.real_rows import build_linear_score, load_rows
from unlogit import Schema


@dataclass(frozen=True)
class FittedCase:
    predict: object
    rows: pd.DataFrame

    def compute_errors(self, model, rows=None):
        """Return the errors on `rows`, by default the examples and as many uniform rows, over the answers' range."""
        if rows is None:
            uniform_rows = CalculatorCase(None, Schema.from_examples(self.rows)).sample_rows(len(self.rows))
            rows = pd.concat([self.rows, uniform_rows])
        answers = self.predict(rows)
        return np.abs(np.asarray(model(rows)) - answers) / np.ptp(answers)


def select_columns(name, input_count, seed):
    """Return random numeric columns with many values, and an outcome that depends on them."""
    rng, numbers = np.random.default_rng(seed), load_rows(name).select_dtypes("number")
    names = numbers.columns[numbers.nunique() > 20]
    rows = numbers[rng.choice(names, min(input_count, len(names)), replace=False)]
    ranks = rows.rank(pct=True)
    return rows, rng.random(len(rows)) < expit(build_linear_score(ranks, rng)(ranks))


def fit_classifier(estimator, rows, outcome):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(rows, outcome)
    return FittedCase(lambda frame: estimator.predict_proba(frame)[:, 1], rows)


def build_transformed_logit(transformer):
    return make_pipeline(clone(transformer), LogisticRegression())


def fit_transformed_logit(transformer, name, input_count, seed):
    return fit_classifier(build_transformed_logit(transformer), *select_columns(name, input_count, seed))


def fit_quantile_logit_to_other_rows(name, input_count, seed):
    """The examples are half of the training rows, so they do not give the transformer's quantiles."""
    case = fit_transformed_logit(QuantileTransformer(), name, input_count, seed)
    return replace(case, rows=case.rows[::2])


def fit_engineered_logit(build_feature, name, input_count, seed):
    """Fit a logit on the inputs and on `build_feature(rows, examples)`, for arrays of both."""
    rows, outcome = select_columns(name, input_count, seed)
    examples = rows.to_numpy(float)
    add_feature = FunctionTransformer(
        lambda frame: np.column_stack([frame, build_feature(frame.to_numpy(float), examples)])
    )
    return fit_classifier(make_pipeline(add_feature, StandardScaler(), LogisticRegression()), rows, outcome)


def fit_boosting_machine(name, input_count, seed, **options):
    from interpret.glassbox import ExplainableBoostingClassifier

    estimator = ExplainableBoostingClassifier(interactions=0, n_jobs=1, random_state=seed, **options)
    return fit_classifier(estimator, *select_columns(name, input_count, seed))


def round_to_two_digits(value):
    return float(f"{value:.2g}")


def compute_capped_ratio(x, examples):
    guard = round_to_two_digits(np.quantile(examples[:, 1], 0.1)) or 1.0
    cap = round_to_two_digits(np.quantile(examples[:, 0] / np.maximum(examples[:, 1], guard), 0.9))
    return np.minimum(x[:, 0] / np.maximum(x[:, 1], guard), cap)


def compute_log_difference(x, examples):
    """The inputs are ordered by their spread, and the offset keeps the difference positive on the whole domain."""
    first, second = np.argsort(-np.ptp(examples, axis=0))[:2]
    offset = np.ceil(examples[:, second].max() - examples[:, first].min() + 0.1 * np.ptp(examples[:, first]))
    return np.log(x[:, first] - x[:, second] + offset)


def compute_exponential(x, examples):
    return np.exp(round_to_two_digits(-3 / np.ptp(examples[:, 0])) * x[:, 0])


def compute_sinusoid(x, examples):
    return np.sin(round_to_two_digits(11 / np.ptp(examples[:, 0])) * x[:, 0] + 1)


def compute_sigmoids(x, examples):
    return np.tanh((x - examples.mean(axis=0)) / examples.std(axis=0))
