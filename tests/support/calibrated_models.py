"""Calibrated, graded and averaged regressions, fitted by scikit-learn and statsmodels to public data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

from support.calculators import read_german_credit
from support.real_rows import load_rows
from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch

GRADES = ("AAA", "AA", "A", "BBB", "BB", "B", "CCC", "CC", "C", "D")
# By data set: the outcome's column, and the inputs. The outcome is whether the column exceeds its median.
_PROBLEMS = {
    "German credit": (
        None,
        [
            "duration_in_month",
            "credit_amount",
            "age_in_years",
            "installment_rate_in_percentage_of_disposable_income",
            "status_of_existing_checking_account",
            "housing",
        ],
    ),
    "diabetes": ("s5", ["age", "sex", "bmi", "bp", "s1", "s3", "s4", "s6"]),
    "breast cancer": (
        "worst area",
        ["mean texture", "mean smoothness", "mean concavity", "area error", "mean symmetry"],
    ),
    "RAND health insurance": ("mdvis", ["lncoins", "idp", "lpi", "fmde", "physlm", "disea", "hlthg"]),
    "1996 election survey": ("PID", ["TVnews", "selfLR", "ClinLR", "age", "educ", "income"]),
    "wine": ("alcohol", ["malic_acid", "ash", "magnesium", "flavanoids", "color_intensity", "hue", "proline"]),
    "California schools": ("LOWINC", ["PERASIAN", "PERBLACK", "PERHISP", "AVYRSEXP", "AVSALK", "PTRATIO"]),
}
DATA_SETS = tuple(_PROBLEMS)


@dataclass(frozen=True)
class FittedCase:
    rows: pd.DataFrame
    predict: Callable


def load_problem(name, has_all_inputs=False):
    """Return the inputs and a binary outcome."""
    rows, (outcome_name, input_names) = load_rows(name), _PROBLEMS[name]
    if outcome_name is None:
        outcome = read_german_credit().creditability.to_numpy() == "bad"
    else:
        outcome = rows[outcome_name].to_numpy() > rows[outcome_name].median()
    inputs = rows.drop(columns=outcome_name or []).iloc[:, :20] if has_all_inputs else rows[input_names]
    return inputs, outcome.astype(int)


def _build_pipeline(rows, estimator, numeric_encoder=None):
    numeric_names = list(rows.select_dtypes("number"))
    encoder = make_column_transformer(
        (numeric_encoder or StandardScaler(), numeric_names), remainder=OneHotEncoder(sparse_output=False)
    )
    return make_pipeline(encoder, estimator)


def _fit_probability(name, estimator, has_all_inputs=False):
    rows, outcome = load_problem(name, has_all_inputs)
    pipeline = _build_pipeline(rows, estimator).fit(rows, outcome)
    return FittedCase(rows, lambda frame: pipeline.predict_proba(frame)[:, 1])


def fit_logit(name, has_all_inputs=False):
    return _fit_probability(name, LogisticRegression(), has_all_inputs)


def fit_isotonic(name, has_all_inputs=False):
    calibrated = CalibratedClassifierCV(LogisticRegression(), method="isotonic", ensemble=False)
    return _fit_probability(name, calibrated, has_all_inputs)


def fit_beta_calibration(name):
    """Kull, Silva Filho and Flach (2017): a logistic regression on ln p and ln(1 - p)."""
    case = fit_logit(name)

    def compute_features(frame):
        probabilities = case.predict(frame).clip(1e-15, 1 - 1e-15)
        return np.column_stack([np.log(probabilities), -np.log1p(-probabilities)])

    calibrator = LogisticRegression().fit(compute_features(case.rows), load_problem(name)[1])
    return FittedCase(case.rows, lambda frame: calibrator.predict_proba(compute_features(frame))[:, 1])


def fit_master_scale(name, grade_count=14, has_all_inputs=False):
    """Map each PD to its grade's PD: the geometric mean of the grade's limits, to four decimals."""
    case = fit_logit(name, has_all_inputs)
    limits = np.geomspace(0.01, 1, grade_count + 1)
    grade_pds = np.sqrt(limits[1:] * limits[:-1]).round(4)
    return FittedCase(case.rows, lambda frame: grade_pds[np.searchsorted(limits[1:-1], case.predict(frame))])


def fit_rating_grades(name, grades=GRADES, has_all_inputs=True):
    """Cut the score of a logistic regression on binned inputs into grades with equal shares of the rows."""
    rows, outcome = load_problem(name, has_all_inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # tied quantiles give fewer bins
        binner = KBinsDiscretizer(4, encode="onehot-dense")
        pipeline = _build_pipeline(rows, LogisticRegression(), binner).fit(rows, outcome)
    scores = pipeline.decision_function(rows)
    cutoffs = np.quantile(scores, np.arange(1, len(grades)) / len(grades)).round(3)
    return FittedCase(rows, lambda frame: np.array(grades)[np.searchsorted(cutoffs, pipeline.decision_function(frame))])


def fit_calibrated_ensemble(name, has_all_inputs=False):
    return _fit_probability(name, CalibratedClassifierCV(LogisticRegression()), has_all_inputs)


def fit_bagged_logits(name, has_all_inputs=False):
    return _fit_probability(name, BaggingClassifier(LogisticRegression(), random_state=0), has_all_inputs)


def fit_zero_inflated_poisson(name):
    """Model the visits to a doctor or, in other data sets, counts drawn from a zero-inflated Poisson model."""
    from statsmodels.discrete.count_model import ZeroInflatedPoisson

    rows = load_problem(name)[0].select_dtypes("number")

    def build_design(frame):
        return np.column_stack([np.ones(len(frame)), (frame - rows.mean()) / rows.std()])

    design, rng = build_design(rows), np.random.default_rng(0)
    count_weights, inflation_weights = rng.normal(0, [[0.15], [0.5]], (2, design.shape[1]))
    counts = rng.poisson(np.exp(1 + design @ count_weights)) * (
        rng.random(len(rows)) < expit(design @ inflation_weights)
    )
    counts = load_rows(name).get("mdvis", counts)
    fit = ZeroInflatedPoisson(np.asarray(counts), design, exog_infl=design).fit(maxiter=500, disp=False)
    return FittedCase(rows, lambda frame: fit.predict(build_design(frame), exog_infl=build_design(frame)))


def fit_linear_grades(name, grades=GRADES, has_all_inputs=True):
    """Cut the PD of a logistic regression on the raw inputs into grades with equal shares of the rows."""
    case = fit_logit(name, has_all_inputs)
    cutoffs = np.quantile(case.predict(case.rows), np.arange(1, len(grades)) / len(grades)).round(6)
    return FittedCase(case.rows, lambda frame: np.array(grades)[np.searchsorted(cutoffs, case.predict(frame))])


def measure_errors(result, case):
    """Return the errors on the examples and on uniform rows: 1 for a wrong grade, or else a fraction of the range."""
    schema = result.model.schema
    uniform_rows = DenseBatch(domain.sample_uniform(schema, 4000, np.random.default_rng(1))).to_container(schema)
    pairs = [(case.predict(rows), np.asarray(result.model(rows))) for rows in (case.rows, uniform_rows)]
    if pairs[0][0].dtype.kind in "Ui":
        return [(expected != actual).astype(float) for expected, actual in pairs]
    return [np.abs(expected - actual) / np.ptp(expected) for expected, actual in pairs]


def measure_agreement(result, case):
    """Return the fraction of rows within 1e-3, among the examples or uniform rows, whichever is lower."""
    return min(float(np.mean(errors <= 1e-3)) for errors in measure_errors(result, case))
