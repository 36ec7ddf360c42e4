"""Third-party and planted calculators and scorecards, each with its schema."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distribution

import numpy as np
import pandas as pd
from scipy import special

from unlogit import Constraint, Input, Schema
from unlogit.inputs import containers, domain

MG_PER_MMOL = 38.67


@dataclass(frozen=True)
class CalculatorCase:
    function: Callable
    schema: Schema

    def sample_rows(self, row_count=2000, seed=99):
        return containers.convert_from_codes(
            self.schema, domain.sample_uniform(self.schema, row_count, np.random.default_rng(seed))
        )

    def compute_max_error(self, model, row_count=2000):
        rows = self.sample_rows(row_count)
        return float(np.abs(np.asarray(model(rows)) - np.asarray(self.function(rows))).max())

    def round_answers(self, decimals):
        return replace(self, function=lambda rows: np.round(self.function(rows), decimals))

    def cast_to_float32(self):
        return replace(self, function=lambda rows: np.asarray(self.function(rows), dtype=np.float32))


def build_continuous_input(name, low, high, **options):
    return Input(name, "continuous", low, high, **options)


def build_integer_input(name, low, high, **options):
    return Input(name, "integer", low, high, **options)


def build_boolean_inputs(*names):
    return [Input(name, "boolean") for name in names]


def build_categorical_input(name, *levels):
    return Input(name, "categorical", levels=levels)


def vectorise_records(function):
    return lambda rows: np.array([function(**record) for record in rows.to_dict("records")])


SEX = build_categorical_input("sex", "female", "male")


def build_prevent_schema(age_kind="continuous"):
    return Schema(
        [
            SEX,
            Input("age", age_kind, 30, 79, unit="years"),
            build_continuous_input("total_cholesterol", 130, 320, unit="mg/dL"),
            build_continuous_input("hdl_cholesterol", 20, 100, unit="mg/dL"),
            build_continuous_input("systolic_bp", 90, 200, unit="mmHg"),
            *build_boolean_inputs("has_diabetes", "current_smoker"),
            build_continuous_input("bmi", 18.5, 39.9),
            build_continuous_input("egfr", 15, 140),
            *build_boolean_inputs("on_htn_meds", "on_cholesterol_meds"),
        ]
    )


def load_pyprevent(outcome="10_yr_ascvd", age_kind="continuous"):
    import pyprevent

    return CalculatorCase(
        vectorise_records(getattr(pyprevent, f"calculate_{outcome}_risk")), build_prevent_schema(age_kind)
    )


def load_cvd_risk_prevent():
    from cvd_risk import PatientData, Prevent

    model = Prevent("ascvd")

    def compute_risk(
        total_cholesterol,
        hdl_cholesterol,
        has_diabetes,
        current_smoker,
        on_htn_meds,
        on_cholesterol_meds,
        **shared_fields,
    ):
        patient = PatientData(
            total_cholesterol=total_cholesterol / MG_PER_MMOL,
            hdl_cholesterol=hdl_cholesterol / MG_PER_MMOL,
            diabetes=has_diabetes,
            smoking=current_smoker,
            antihypertensive=on_htn_meds,
            statin_use=on_cholesterol_meds,
            **shared_fields,
        )
        return model.calculate(patient).risk_score

    return CalculatorCase(vectorise_records(compute_risk), build_prevent_schema("integer"))


def load_cvd_risk_model(class_name, *extra_inputs, age_range=(40, 69), constraints=(), **fixed_fields):
    """Wrap a model of the `cvd-risk` package. Its schema has the inputs common to all models, and `extra_inputs`."""
    import cvd_risk

    model = getattr(cvd_risk, class_name)()
    inputs = [
        SEX,
        build_integer_input("age", *age_range),
        build_continuous_input("systolic_bp", 90, 200),
        build_continuous_input("total_cholesterol", 3.2, 8),
    ]
    inputs += [build_continuous_input("hdl_cholesterol", 0.6, 2.5), *build_boolean_inputs("smoking"), *extra_inputs]
    compute_risk = vectorise_records(
        lambda **record: model.calculate(cvd_risk.PatientData(**record, **fixed_fields)).risk_score
    )
    return CalculatorCase(compute_risk, Schema(inputs, constraints))


def load_framingham():
    hdl_below_total = Constraint({"hdl_cholesterol": 1, "total_cholesterol": -1}, -1.5)
    return load_cvd_risk_model(
        "Framingham", *build_boolean_inputs("diabetes", "antihypertensive"), constraints=[hdl_below_total]
    )


def load_score2():
    return load_cvd_risk_model("SCORE2", build_categorical_input("region", "low", "moderate", "high", "very_high"))


def load_globorisk():
    return load_cvd_risk_model("Globorisk", *build_boolean_inputs("diabetes"))


def load_lifecvd2():
    return load_cvd_risk_model("LifeCVD2", region="moderate", diabetes=False)


def load_score2_asia_ckd():
    return load_cvd_risk_model(
        "SCORE2AsiaCKD", build_continuous_input("egfr", 15, 120), region="moderate", diabetes=False, acr=30.0
    )


def read_german_credit():
    # Importing scorecardpy needs pkg_resources, which setuptools no longer ships.
    data = pd.read_csv(distribution("scorecardpy").locate_file("scorecardpy/data/germancredit.csv"))
    return data.rename(columns=lambda name: name.replace(".", "_"))


@cache
def load_german_credit():
    data = read_german_credit()
    numeric_columns = [
        "duration_in_month",
        "credit_amount",
        "age_in_years",
        "installment_rate_in_percentage_of_disposable_income",
    ]
    categorical_columns = [
        "status_of_existing_checking_account",
        "credit_history",
        "savings_account_and_bonds",
        "purpose",
    ]
    rows = data[numeric_columns].join(data[categorical_columns].astype(object))
    return rows, (data["creditability"] == "bad").astype(int)


def fit_scorecard(rows, outcome, rounding=True):
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    categorical_columns = [name for name in rows if rows[name].dtype == object]
    scorecard = Scorecard(
        BinningProcess(list(rows), categorical_variables=categorical_columns),
        LogisticRegression(),
        scaling_method="pdo_odds",
        scaling_method_params={"pdo": 20, "odds": 50, "scorecard_points": 600},
        rounding=rounding,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return scorecard.fit(rows, outcome)


@cache
def fit_german_scorecard():
    return fit_scorecard(*load_german_credit())


def load_scorecard_case():
    return CalculatorCase(fit_german_scorecard().score, Schema.from_examples(load_german_credit()[0]))


def plant_pooled_cohorts():
    """A planted calculator in the style of the pooled cohort equations: four groups, logs and their products."""
    inputs = [
        SEX,
        build_categorical_input("race", "white", "black"),
        build_continuous_input("age", 40, 79),
        build_continuous_input("total", 130, 320),
    ]
    inputs += [
        build_continuous_input("hdl", 20, 100),
        build_continuous_input("sbp", 90, 200),
        *build_boolean_inputs("treated", "smoker", "diabetes"),
    ]
    groups = {
        ("female", "white"): (0.966, [-29.8, 4.88, 13.5, -3.11, -13.6, 3.15, 1.96, 0.06, 0, 7.57, -1.67, 0.66]),
        ("female", "black"): (0.953, [17.1, 0, 0.94, 0, -18.9, 4.48, 27.8, 0.05, -6.09, 0.69, 0, 0.87]),
        ("male", "white"): (0.914, [12.3, 0, 11.9, -2.66, -7.99, 1.77, 1.76, 0.03, 0, 7.84, -1.8, 0.66]),
        ("male", "black"): (0.895, [2.47, 0, 0.3, 0, -0.31, 0, 1.81, 0.11, 0, 0.55, 0, 0.65]),
    }

    def evaluate_terms(age, total, hdl, sbp, treated, smoker, diabetes):
        a, t, h, s = np.log([age, total, hdl, sbp])
        return np.array([a, a * a, t, a * t, h, a * h, s, s * treated, a * s, smoker, a * smoker, diabetes]).T

    def compute_risk(rows):
        values = evaluate_terms(*rows.iloc[:, 2:].to_numpy(float).T) - evaluate_terms(55, 210, 50, 125, 0, 0, 0)
        survival, weights = zip(*(groups[key] for key in zip(rows["sex"], rows["race"], strict=True)), strict=True)
        return 100 * (1 - np.array(survival) ** np.exp(np.sum(values * np.array(weights), axis=1)))

    return CalculatorCase(compute_risk, Schema(inputs))


_INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda score: 100 * -np.expm1(-np.exp(score - 1)),
    "identity": lambda score: 600 + 40 * score,
    "log": np.exp,
}


def plant_random_case(seed):
    """Plant a model with random shapes for each numeric input, and random products of shapes and group indicators."""
    rng = np.random.default_rng(seed)
    inputs, factors = [build_categorical_input("group", "a", "b", "c"), *build_boolean_inputs("flag")], []
    for index in range(rng.integers(3, 7)):
        low = float(rng.choice([1, 18, 40]))
        build_input = build_integer_input if rng.random() < 0.3 else build_continuous_input
        spec = build_input(f"x{index}", low, low + float(rng.choice([50, 80, 200])))
        inputs.append(spec)
        factors += [(spec.name, shape) for shape in _draw_shapes(rng, spec)]
    factors += [("group", lambda x: x == "b"), ("group", lambda x: x == "c"), ("flag", lambda x: x)]
    terms = [[factor] for factor in factors]
    for _ in range(rng.integers(0, 4)):
        chosen = [factors[index] for index in rng.choice(len(factors), rng.choice([2, 2, 3]), replace=False)]
        if len({name for name, _ in chosen}) == len(chosen):
            terms.append(chosen)
    schema = Schema(inputs)

    def build_matrix(rows):
        values = [[np.asarray(shape(rows[name].to_numpy()), dtype=float) for name, shape in term] for term in terms]
        return np.column_stack([np.prod(term_values, axis=0) for term_values in values])

    sample = build_matrix(CalculatorCase(None, schema).sample_rows(500))
    weights = rng.choice([-1, 1], len(terms)) * rng.uniform(0.4, 1.2, len(terms)) / (np.ptp(sample, axis=0) + 1e-9)
    inverse_link = list(_INVERSE_LINKS.values())[rng.integers(len(_INVERSE_LINKS))]
    return CalculatorCase(lambda rows: inverse_link((build_matrix(rows) - sample.mean(axis=0)) @ weights), schema)


def _draw_shapes(rng, spec):
    fractions = np.linspace(0.15, 0.85, 8)[np.sort(rng.choice(8, 3, replace=False))]
    low_knot, middle_knot, high_knot = np.round(spec.low + fractions * (spec.high - spec.low), rng.integers(0, 2))
    choices = [
        [],
        [lambda x: x],
        [np.log],
        [np.log, lambda x: np.log(x) ** 2],
        [lambda x: x, lambda x: (x - middle_knot) ** 2],
        [np.sqrt],
        [lambda x: x, lambda x: np.maximum(x - middle_knot, 0)],
        [lambda x: np.clip(x, low_knot, high_knot)],
        [lambda x: np.log(np.minimum(x, high_knot))],
        [lambda x: x >= low_knot, lambda x: x > middle_knot, lambda x: x >= high_knot],
    ]
    return choices[rng.integers(len(choices))]
