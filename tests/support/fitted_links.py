"""Models with a rarer link, an offset, a fee or unit-norm rows, fitted by real libraries to public data."""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import GammaRegressor, LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, PowerTransformer, StandardScaler

from support.calculators import read_german_credit
from support.real_rows import load_rows
from unlogit.inputs import containers, domain
from unlogit.inputs.schema import infer_schema

links = sm.families.links


@dataclass(frozen=True)
class FittedCase:
    rows: pd.DataFrame
    predict: object
    # The intercept and the slopes, where the library reports them on the scale of the link.
    weights: object = None


def split_response(frame, response, input_names):
    return frame[list(input_names)].reset_index(drop=True), frame[response].to_numpy(float)


def load_diabetes():
    frame = datasets.load_diabetes(as_frame=True, scaled=False).frame
    return split_response(frame, "target", frame.columns[:-1])


def load_credit():
    names = (
        "duration_in_month",
        "age_in_years",
        "installment_rate_in_percentage_of_disposable_income",
        "housing",
        "job",
    )
    return split_response(read_german_credit(), "credit_amount", names)


def load_wine():
    frame = datasets.load_wine(as_frame=True).data
    return split_response(frame, "proline", frame.columns[:-1])


def load_cancer():
    frame = datasets.load_breast_cancer(as_frame=True).data
    return split_response(frame, "worst area", frame.columns[[0, 1, 4, 5, 8, 9, 11, 14]])


def load_schools():
    frame = load_rows("California schools")
    return split_response(frame, "AVSALK", frame.columns[2:].drop("AVSALK"))


def load_election():
    frame = load_rows("1996 election survey")
    return split_response(frame, "age", frame.columns.drop("age"))


# Each gives rows and a positive response.
DATA_SETS = {
    "diabetes": load_diabetes,
    "German credit": load_credit,
    "wine": load_wine,
    "breast cancer": load_cancer,
    "California schools": load_schools,
    "1996 election survey": load_election,
}


def build_encoder(rows):
    """Return a function from rows to a float matrix, with a column for each level but the first."""
    columns = pd.get_dummies(rows, drop_first=True).columns
    return lambda frame: pd.get_dummies(frame).reindex(columns=columns, fill_value=0).to_numpy(float)


def fit_glm(rows, response, family, **arguments):
    encode_rows = build_encoder(rows)
    with warnings.catch_warnings(action="ignore"):  # about links that can leave the family's domain
        fit = sm.GLM(response, sm.add_constant(encode_rows(rows)), family(), **arguments).fit()

    def predict(frame, **arguments):
        with np.errstate(invalid="ignore"):
            return fit.predict(sm.add_constant(encode_rows(frame), has_constant="add"), **arguments)

    return FittedCase(rows, predict, fit.params)


def fit_inverse_gaussian(rows, response):
    """statsmodels' iteration leaves the link's domain on a very skewed response, so a constant is added."""
    return fit_glm(rows, response + 4 * response.mean(), sm.families.InverseGaussian)


def fit_cauchit(rows, response):
    is_high = response * np.random.default_rng(0).lognormal(0, 0.4, len(rows)) > np.median(response)
    return fit_glm(rows, is_high.astype(float), partial(sm.families.Binomial, links.Cauchy()))


def fit_transformed_target(rows, response, **arguments):
    encode_rows = build_encoder(rows)
    regressor = TransformedTargetRegressor(LinearRegression(), check_inverse=False, **arguments)
    regressor.fit(encode_rows(rows), response)

    def predict(frame):
        with warnings.catch_warnings(action="ignore"):  # about scores that the transform cannot invert
            return regressor.predict(encode_rows(frame))

    return FittedCase(rows, predict)


def fit_exposure(rows, response):
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.01, 1, len(rows)).round(3)
    rates = fit_glm(rows, rng.poisson(exposure * response / response.mean()), sm.families.Poisson, exposure=exposure)
    return FittedCase(
        rows.assign(exposure=exposure),
        lambda frame: rates.predict(frame, exposure=frame["exposure"].to_numpy()),
        np.r_[rates.weights, 1],
    )


def fit_cox(rows, response):
    """Survival at three horizons, with the response as the time."""
    encode_rows = build_encoder(rows)
    fit = sm.PHReg(response, encode_rows(rows)).fit()
    hazards = fit.baseline_cumulative_hazard_function[0](np.quantile(response, [0.2, 0.5, 0.8]))
    weights = np.column_stack([np.log(hazards), np.tile(fit.params, (3, 1))])
    return FittedCase(rows, lambda frame: np.exp(-np.outer(np.exp(encode_rows(frame) @ fit.params), hazards)), weights)


def fit_weibull(rows, response):
    """Cumulative incidence at five horizons from time 0. Given its shape, it is a Poisson regression on time^shape."""
    residuals = sm.OLS(np.log(response), sm.add_constant(build_encoder(rows)(rows))).fit().resid
    shape, times = np.pi / np.sqrt(6) / residuals.std(), response / np.median(response)
    rates = fit_glm(rows, np.ones(len(rows)), sm.families.Poisson, exposure=times**shape)
    horizons = np.r_[0, np.quantile(times, [0.1, 0.3, 0.6, 0.9])]
    return FittedCase(rows, lambda frame: 1 - np.exp(-np.outer(rates.predict(frame), horizons**shape)))


def fit_unit_norm(rows, response, norm="l2"):
    rows = rows.select_dtypes("number")
    pipeline = make_pipeline(Normalizer(norm), LogisticRegression(alpha=0.03, max_iter=500))
    pipeline.fit(rows, response > np.median(response))
    weights = np.r_[pipeline[-1].intercept_, pipeline[-1].coef_[0]]
    return FittedCase(rows, lambda frame: pipeline.predict_proba(frame)[:, 1], weights)


def fit_tariff(rows, response, finish_premiums, is_binned=False, decimals=2):
    """A gamma regression, on quartiles of the numbers if `is_binned`, then `finish_premiums(premiums, low, high)`."""
    rows = rows.iloc[:, :6] if is_binned else rows
    numbers = rows.select_dtypes("number") if is_binned else {}
    edges = {
        name: np.unique([float(f"{edge:.2g}") for edge in rows[name].quantile([0.25, 0.5, 0.75])]) for name in numbers
    }

    def bin_rows(frame):
        return frame.assign(**{name: np.searchsorted(edges[name], frame[name], "right").astype(str) for name in edges})

    encode_rows = build_encoder(bin_rows(rows))
    regressor = make_pipeline(StandardScaler(), GammaRegressor(alpha=0.01)).fit(encode_rows(bin_rows(rows)), response)
    low, high = np.quantile(regressor.predict(encode_rows(bin_rows(rows))), [0.15, 0.95]).round(-1)

    def predict(frame):
        premiums = finish_premiums(regressor.predict(encode_rows(bin_rows(frame))), low, high)
        return premiums if decimals is None else premiums.round(decimals)

    return FittedCase(rows, predict)


def fit_expected_loss(rows, response):
    probabilities = fit_glm(rows, (response > np.median(response)).astype(float), sm.families.Binomial)
    return FittedCase(rows, lambda frame: (4500 * probabilities.predict(frame) + 120).round(2), probabilities.weights)


def add_fee(premiums, low, high):
    return premiums + 35


def add_fee_after_minimum(premiums, low, high):
    return 1.12 * np.maximum(premiums, low) + 37.43


def add_fee_before_limits(premiums, low, high):
    return np.clip(premiums + 12.5, low, high)


# By kind: a function of the rows and the response, and the name of the link that should be reported.
KINDS = {
    "inverse link": (partial(fit_glm, family=sm.families.Gamma), "inverse"),
    "inverse-square link": (fit_inverse_gaussian, "inverse-square"),
    "square-root link": (partial(fit_glm, family=partial(sm.families.Poisson, links.Sqrt())), "sqrt"),
    "cauchit link": (fit_cauchit, "cauchit"),
    "log1p target": (partial(fit_transformed_target, func=np.log1p, inverse_func=np.expm1), "log1p"),
    "Box-Cox target": (partial(fit_transformed_target, transformer=PowerTransformer("box-cox")), "box-cox"),
    "Yeo-Johnson target": (partial(fit_transformed_target, transformer=PowerTransformer()), "yeo-johnson"),
    "Poisson with exposure": (fit_exposure, "log"),
    "Cox at three horizons": (fit_cox, "survival"),
    "Weibull at five horizons": (fit_weibull, "incidence"),
    "fee, precise": (partial(fit_tariff, finish_premiums=add_fee_after_minimum, decimals=None), "log"),
    "fee, in cents": (partial(fit_tariff, finish_premiums=add_fee), "log"),
    "minimum, tax and fee, in cents": (partial(fit_tariff, finish_premiums=add_fee_after_minimum), "log"),
    "fee, minimum and cap, in cents": (partial(fit_tariff, finish_premiums=add_fee_before_limits), "log"),
    "binned tariff, minimum, tax and fee, in cents": (
        partial(fit_tariff, finish_premiums=add_fee_after_minimum, is_binned=True),
        "log",
    ),
    "probability times an amount plus a fee, in cents": (fit_expected_loss, "logit"),
    "unit-norm rows": (fit_unit_norm, "logit"),
    "unit-norm rows, L1": (partial(fit_unit_norm, norm="l1"), "logit"),
}


def build_case(kind, data_set):
    return KINDS[kind][0](*DATA_SETS[data_set]())


def measure_errors(model, case):
    """Return the worst error over the examples and uniform rows that the target answers, and the answers' range."""
    schema = infer_schema(case.rows)
    uniform_rows = containers.convert_from_codes(schema, domain.sample_uniform(schema, 1000, np.random.default_rng(99)))
    rows = pd.concat([case.rows, uniform_rows], ignore_index=True)
    answers = np.asarray(case.predict(rows))
    return float(np.nanmax(np.abs(model(rows) - answers))), float(np.nanmax(answers) - np.nanmin(answers))
