import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import unlogit
from bench.cases import compute_relative_error, train_cancer_pipeline, train_classifier
from support.logistic_target import LogisticTarget, build_unit_box, compute_weight_error
from support.planted import DOMAINS, FAMILIES, is_within_bounds, plant_target


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    st.sampled_from(FAMILIES), st.sampled_from(["precise", "float32"]), st.sampled_from(DOMAINS), st.integers(0, 9999)
)
def test_every_family_is_identified_and_bounds_contain_true_weights(family, kind, domain, seed):
    target = plant_target(family, kind, domain, seed)
    result = unlogit.recover(target, target.examples, seed=seed)
    assert result.model.family.family == family.removeprefix("multi-")
    is_ambiguous = kind == "float32" and (family == "ovr" or any("also fit" in note for note in result.notes))
    assert result.verdict == "recovered" or is_ambiguous
    assert is_within_bounds(result, target.compute_expected_weights(result))
    assert result.queries == target.query_count == sum(result.queries_by_phase.values())
    assert np.allclose(result.model(target.examples), target.compute_outputs(target.examples), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["cancer", "digits"])
def test_solving_takes_input_count_plus_one_queries_and_checking_32_plus_the_examples(name):
    model = train_classifier(name)
    input_count = model.coef_.shape[1]
    unchecked, checked = (
        unlogit.recover(model, build_unit_box(input_count), budget) for budget in (input_count + 1, None)
    )
    assert (unchecked.verdict, unchecked.queries, unchecked.check) == ("unverified", input_count + 1, None)
    assert (checked.verdict, checked.queries) == ("recovered", input_count + 1 + 32 + 2)
    assert max(compute_relative_error(unchecked.model, model), compute_relative_error(checked.model, model)) < 1e-12
    assert checked.model.coef_.shape == model.coef_.shape == checked.coef_bounds[0].shape


def test_statsmodels_probit_is_identified():
    data = sm.datasets.fair.load_pandas().data
    rows = data.drop(columns="affairs")
    family = sm.families.Binomial(sm.families.links.Probit())
    fitted = sm.GLM((data.affairs > 0).astype(float), sm.add_constant(rows), family=family).fit()
    result = unlogit.recover(lambda frame: fitted.predict(sm.add_constant(frame, has_constant="add")), rows)
    assert (result.verdict, result.model.link) == ("recovered", "probit")
    assert result.queries <= len(rows.columns) + 1 + 64
    assert compute_weight_error(result, fitted.params.to_numpy()[None]) < 1e-9


def test_scaled_pipeline_is_recovered_in_raw_units():
    pipeline, rows, weights = train_cancer_pipeline()
    result = unlogit.recover(pipeline, rows)
    assert result.verdict == "recovered"
    assert result.queries <= 100
    assert np.allclose(result.model.weights, weights, rtol=1e-9, atol=0)


@pytest.mark.parametrize("budget", [31, 150])
def test_bounds_cover_internal_float32_cast(budget):
    pipeline, rows, weights = train_cancer_pipeline()
    result = unlogit.recover(lambda x: pipeline.predict_proba(x.astype(np.float32).astype(float)), rows, budget)
    assert result.verdict == ("recovered" if budget == 150 else "unverified")
    assert is_within_bounds(result, weights)


@pytest.mark.parametrize("zipmap", [True, False])
def test_float32_onnx_model_is_recovered(tmp_path, zipmap):
    from skl2onnx import to_onnx

    pipeline, rows, weights = train_cancer_pipeline()
    path = tmp_path / "model.onnx"
    path.write_bytes(to_onnx(pipeline, rows[:1].astype(np.float32), options={"zipmap": zipmap}).SerializeToString())
    result = unlogit.recover(path, rows, budget=150)
    assert result.verdict == "recovered"
    assert is_within_bounds(result, weights)
    assert np.abs(result.model.predict_proba(rows) - pipeline.predict_proba(rows)).max() < 1e-4


def build_customer_rows(row_count=200):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count).astype("int32"),
            "income": rng.uniform(1e4, 1e7, row_count),
            "ratio": rng.uniform(0, 1e-3, row_count),
            "owner": rng.random(row_count) < 0.5,
            "region": pd.Categorical(rng.choice(["east", "north", "west"], row_count)),
            "year": 2026,
        }
    )


def test_a_pipeline_gives_raw_effects_against_the_reference_level():
    rows = build_customer_rows()
    columns = make_column_transformer((OneHotEncoder(), ["region"]), remainder=StandardScaler())
    labels = np.random.default_rng(1).random(len(rows)) < expit((rows.age - 50) / 10 + (rows.region == "west"))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(rows, labels)
    result = unlogit.recover(pipeline, rows)
    coef = dict(zip(result.model.term_names, result.model.coef_[0], strict=True))
    scaled_coef = pipeline[-1].coef_[0]
    assert result.verdict == "recovered"
    assert coef["region=west"] == pytest.approx(scaled_coef[2] - scaled_coef[0])
    assert coef["income"] == pytest.approx(scaled_coef[4] / rows.income.std(ddof=0))
    assert "year" in result.open
    assert np.isinf(result.coef_bounds[1][0, -1])
    assert np.allclose(result.model.predict_proba(rows), pipeline.predict_proba(rows), atol=1e-12)
    assert (result.model.predict(rows) == pipeline.predict(rows)).all()


@pytest.mark.parametrize(
    ("estimator", "link"),
    [(LinearRegression(), "identity"), (PoissonRegressor(), "log"), (OneVsRestClassifier(LogisticRegression()), "ovr")],
)
def test_estimators_keep_their_shapes(estimator, link):
    rows, labels = load_wine(return_X_y=True)
    rows = StandardScaler().fit_transform(rows)
    result = unlogit.recover(estimator.fit(rows, labels), rows)
    coef = np.vstack([binary.coef_ for binary in estimator.estimators_]) if link == "ovr" else estimator.coef_
    assert (result.verdict, result.model.link, result.model.coef_.shape) == ("recovered", link, coef.shape)
    assert np.allclose(result.model.coef_, coef, atol=1e-8)


@pytest.mark.parametrize("weight_scale", [30, 300])
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_mostly_saturated_target_is_recovered(weight_scale, dtype):
    model = LogisticTarget(10, size=weight_scale)
    model.intercept = 2.0 * weight_scale
    result = unlogit.recover(lambda rows: model(rows).astype(dtype), model.box)
    assert result.verdict == "recovered"
    assert result.queries < 160
    assert is_within_bounds(result, model.weights)


def test_constraints_hold_in_every_query():
    inputs = [unlogit.Input("total", low=100, high=300), unlogit.Input("hdl", "integer", 20, 280)]
    schema = unlogit.Schema(inputs, [unlogit.Constraint({"hdl": 1, "total": -1}, -20)])

    def predict(rows):
        assert (rows.hdl - rows.total <= -20).all()
        return expit(0.01 * rows.total - 0.03 * rows.hdl)

    for target in (predict, lambda rows: predict(rows).round(2)):
        result = unlogit.recover(target, schema)
        assert result.verdict == "recovered"
        assert is_within_bounds(result, [[0, 0.01, -0.03]])


def test_exhausted_budget_returns_determined_coefficients():
    model = LogisticTarget(8)
    result = unlogit.recover(model, model.box, budget=4, family="logit")
    assert (result.verdict, result.queries) == ("unverified", 4)
    assert np.allclose(result.model.coef_[0, :3], model.coef[:3])
    assert np.isfinite(result.coef_bounds[1][0]).tolist() == [True] * 3 + [False] * 5
    assert set(result.open) == {"intercept", "x3", "x4", "x5", "x6", "x7"}


def test_family_argument_is_assumed_and_wrong_family_is_a_mismatch():
    target = plant_target("probit")
    assert unlogit.recover(target, target.examples, len(target.weights[0]), family="probit").model.link == "probit"
    assert unlogit.recover(target, target.examples, 300, family="cloglog", terms=".").verdict == "mismatch"


def test_integer_weights_on_integer_inputs_are_exact():
    rows = pd.DataFrame({"age": [18, 90], "visits": [0, 30], "cars": [0, 9], "rooms": [1, 12], "pets": [0, 5]})
    result = unlogit.recover(lambda x: 3 * x.age - 2 * x.visits + 7 * x.cars + x.rooms + 4 * x.pets + 40, rows)
    assert result.verdict == "recovered"
    assert np.allclose(result.model.weights, [[40, 3, -2, 7, 1, 4]], atol=1e-9)
    assert result.queries < 80


@pytest.mark.parametrize("accepts_missing", [True, False])
def test_missing_value_is_modelled_if_target_accepts_it(accepts_missing):
    rows = pd.DataFrame({"a": [1.0, 5.0, np.nan], "b": [0.0, 1.0, 0.5]})
    result = unlogit.recover(lambda x: expit(0.5 * (x.a.fillna(2.5) if accepts_missing else x.a) - x.b), rows)
    assert result.verdict == "recovered"
    assert np.allclose(result.model.coef_, [[0.5, -1, 1.25] if accepts_missing else [0.5, -1]])


def test_same_seed_queries_same_rows():
    first, second = LogisticTarget(), LogisticTarget()
    for model in (first, second):
        unlogit.recover(lambda rows, model=model: model(rows).round(2), model.box, seed=3)
    assert first.rows == second.rows


def test_small_domain_is_checked_exhaustively_without_repeats():
    model = LogisticTarget(3)
    result = unlogit.recover(model, np.array([[False] * 3, [True] * 3]))
    assert (result.verdict, result.queries, len(set(model.rows))) == ("recovered", 8, 8)


def test_repeated_extremes_from_unused_inputs_are_not_clipping():
    rows = pd.DataFrame({"smoker": [False, True], "male": [False, True], "height": [1.5, 2.0], "id": [0, 99]})
    for format_answers in (lambda p: p, lambda p: p.round(3)):
        result = unlogit.recover(
            lambda x, format_answers=format_answers: format_answers(expit(0.8 * x.smoker + 0.33 * x.male - 1.1)), rows
        )
        assert np.allclose(result.model.weights, [[-1.1, 0.8, 0.33, 0, 0]], atol=0.01)
        assert is_within_bounds(result, [[-1.1, 0.8, 0.33, 0, 0]])


def test_small_integer_score_is_not_treated_as_class_labels():
    flags = ("heart_failure", "hypertension", "diabetes", "stroke", "vascular", "female")
    rows = pd.DataFrame({"age": [30, 95]} | {name: [False, True] for name in flags})
    result = unlogit.recover(lambda x: x[list(flags)].sum(axis=1) + x.stroke + (x.age >= 65) + (x.age >= 75), rows)
    assert (result.verdict, result.model.link) == ("recovered", "identity")


def test_system_exit_in_target_raises_target_error():
    with pytest.raises(unlogit.TargetError, match="SystemExit"):
        unlogit.recover(lambda rows: sys.exit(0), np.eye(2))


def test_nullable_boolean_column_is_passed_as_booleans():
    def predict(rows):
        assert all(isinstance(value, bool) for value in rows.flag.dropna())
        return rows.x + rows.flag.astype("Float64").fillna(0.3).astype(float)

    result = unlogit.recover(predict, pd.DataFrame({"x": [0.0, 1, 2], "flag": [True, False, None]}))
    assert np.allclose(result.model.coef_, [1, 1, 0.3])


def test_wide_model_has_no_bounds_without_a_surplus_answer():
    weights = np.random.default_rng(0).normal(size=700) / 30
    result = unlogit.recover(lambda rows: expit(rows @ weights), build_unit_box(700), budget=701)
    assert (result.verdict, result.bounds.width) == ("unverified", np.inf)
    assert np.allclose(result.model.coef_[0], weights)


def test_shares_that_sum_to_one_leave_other_inputs_bounded():
    ones = dict.fromkeys("abc", 1)
    schema = unlogit.Schema(
        [*(unlogit.Input(name, low=0, high=1) for name in ones), unlogit.Input("age", low=18, high=90)],
        [unlogit.Constraint(ones, at_most=1), unlogit.Constraint(dict.fromkeys(ones, -1), at_most=-1)],
    )
    result = unlogit.recover(lambda rows: expit(rows.a - rows.b + 0.02 * rows.age), schema)
    low, high = (bounds[0] for bounds in result.coef_bounds)
    assert result.verdict == "recovered"
    assert np.isinf(high[:3]).all()
    assert 0.0199 < low[3] <= 0.02 <= high[3] < 0.0201


def test_rounded_probabilities_of_one_flag_are_not_exact_points():
    result = unlogit.recover(lambda rows: np.where(rows.flag, 0.755, 0.571), pd.DataFrame({"flag": [False, True]}))
    assert result.answers != "precise"
