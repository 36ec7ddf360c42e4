"""Recovery from explanations: its cost, and that only the answers decide what is claimed."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import unlogit
from support.calculators import read_german_credit
from support.explained_models import (
    assign_labels,
    build_box_rows,
    count_solving_queries,
    plant_linear_model,
    plant_scorecard,
    serve_contributions,
    serve_counterfactual,
    serve_gradient,
    serve_reasons,
)
from support.real_rows import load_rows

MODEL = plant_linear_model(build_box_rows(30))
SMALL_MODEL = plant_linear_model(build_box_rows(8))


def assert_recovered(model, result, max_error, max_query_count):
    error, is_bounded = model.measure_error(result)
    assert result.verdict == "recovered" and is_bounded
    assert error <= max_error and count_solving_queries(result) <= max_query_count


@pytest.mark.parametrize(
    ("predict", "explanation", "kind", "max_error", "max_query_count"),
    [
        (serve_contributions(MODEL), None, "contributions", 1e-12, 4),
        (serve_gradient(MODEL), None, "gradient", 1e-12, 3),
        (serve_counterfactual(MODEL, "l2"), "counterfactual-l2", "counterfactual", 1e-9, 1),
        (serve_counterfactual(MODEL, "l1"), "counterfactual-l1", "counterfactual", 1e-9, 31),
        (serve_counterfactual(MODEL, "l2"), None, "counterfactual", 1e-9, 3),
        (serve_counterfactual(MODEL, "l1", overshoot=0.01), None, "counterfactual", 1e-9, 40),
        (serve_reasons(MODEL), None, "reasons", 4e-4, 110),
        (serve_reasons(MODEL, on_refusals_only=True), None, "reasons", 4e-4, 170),
    ],
)
def test_each_kind_of_explanation_gives_the_model_in_few_queries(
    predict, explanation, kind, max_error, max_query_count
):
    result = unlogit.recover(predict, MODEL.rows, explanation=explanation)
    assert_recovered(MODEL, result, max_error, max_query_count)
    (leak,) = result.leaks
    assert (leak.kind, leak.status, leak.query_count) == (kind, "confirmed", count_solving_queries(result))
    assert result.bounds.kind == "confirmed" and result.notes[0] == leak.sentence()
    assert result.agreement.examples == result.agreement.domain == 1


def test_one_reason_gives_a_close_model_within_170_queries():
    result = unlogit.recover(serve_reasons(MODEL, 1), MODEL.rows, budget=170, check_rows=0)
    assert result.verdict == "unverified" and MODEL.measure_error(result)[0] < 5e-3


def test_unchecked_model_has_infinite_bounds():
    result = unlogit.recover(serve_counterfactual(MODEL, "l2"), MODEL.rows, budget=1, explanation="counterfactual-l2")
    assert result.verdict == "unverified" and np.isinf(result.bounds.width)
    assert abs(np.corrcoef(result.model.coef_[0], MODEL.weights)[0, 1]) > 1 - 1e-12


@pytest.mark.parametrize(
    "options",
    [
        {"ranking": "decision"},
        {"ranking": "magnitude"},
        {"reference": SMALL_MODEL.encode_rows(SMALL_MODEL.rows[:20]).mean(axis=0)},
    ],
    ids=["towards the decision", "by magnitude", "unknown reference"],
)
def test_other_conventions_of_ranking_are_identified(options):
    result = unlogit.recover(serve_reasons(SMALL_MODEL, 3, **options), SMALL_MODEL.rows)
    assert_recovered(SMALL_MODEL, result, 1e-4, 100)
    assert result.leaks[0].status == "confirmed"


def test_reason_codes_are_used_once_their_inputs_are_stated():
    codes = {f"R{index:02}": name for index, name in enumerate(SMALL_MODEL.rows)}
    predict = serve_reasons(SMALL_MODEL, 3, names=list(codes))
    (leak,) = unlogit.recover(predict, SMALL_MODEL.rows).leaks
    assert (leak.kind, leak.status, leak.is_attributed) == ("reasons", "unused", False)
    assert_recovered(SMALL_MODEL, unlogit.recover(predict, SMALL_MODEL.rows, reason_codes=codes), 1e-4, 70)


@pytest.mark.parametrize("name", ["breast cancer", "German credit"])
def test_contributions_give_a_model_of_real_rows_in_its_own_unit(name):
    model = plant_linear_model(name)
    result = unlogit.recover(serve_contributions(model), model.rows)
    assert_recovered(model, result, 1e-12, 4 if name == "breast cancer" else 12)
    assert result.model.coef_[0] * result.leaks[0].scale == pytest.approx(model.weights, rel=1e-9)


def test_rounded_contributions_and_a_moved_threshold_cost_few_queries():
    assert_recovered(
        SMALL_MODEL, unlogit.recover(serve_contributions(SMALL_MODEL, decimals=3), SMALL_MODEL.rows), 1e-4, 60
    )
    predict = serve_contributions(MODEL, replace(MODEL, intercept=MODEL.intercept + 0.85))
    assert_recovered(MODEL, unlogit.recover(predict, MODEL.rows), 1e-4, 30)


@pytest.mark.parametrize("error", [1e-7, 1e-6, 1e-5, 1e-4, 1e-2, 1.0])
@pytest.mark.parametrize("changed_count", [1, 8])
def test_bounds_hold_if_the_contributions_describe_another_model(error, changed_count):
    changes = error * np.random.default_rng(0).normal(size=8) * (np.arange(8) < changed_count)
    explainer = replace(SMALL_MODEL, weights=SMALL_MODEL.weights + changes)
    result = unlogit.recover(serve_contributions(SMALL_MODEL, explainer), SMALL_MODEL.rows)
    assert_recovered(SMALL_MODEL, result, 1e-3, 250)
    assert error < 1e-2 or result.leaks[0].status == "contradicted"


def test_bounds_hold_if_the_contributions_are_wrong_for_one_rare_level():
    rows = build_box_rows(4).assign(region=np.resize([*"aaaabbbccddeefg"], 400))
    model = plant_linear_model(rows)
    explainer = replace(model, weights=model.weights + 0.01 * np.eye(len(model.weights))[-1])
    explainer = replace(explainer, intercept=model.intercept)
    result = unlogit.recover(serve_contributions(model, explainer), rows)
    assert model.measure_error(result)[1] and result.leaks[0].status == "contradicted"


def test_rule_that_the_explanation_omits_is_not_recovered():
    def predict(frame):
        replies = serve_contributions(SMALL_MODEL)(frame)
        return [
            reply | {"decision": "decline"} if x > 0.6 else reply for reply, x in zip(replies, frame.f0, strict=True)
        ]

    result = unlogit.recover(predict, SMALL_MODEL.rows, budget=400)
    assert result.verdict == "mismatch" and result.leaks[0].status == "contradicted"


@pytest.mark.parametrize(("shows_total", "decimals"), [(True, 0), (True, 6), (False, 6)])
def test_points_give_a_scorecard(shows_total, decimals):
    card = plant_scorecard("German credit", decimals=decimals)
    result = unlogit.recover(card.serve_points(shows_total), card.rows)
    expected = card.compute_answers(card.rows, shows_total)
    assert result.verdict == "recovered" and result.queries < 220
    assert result.model(card.rows).tolist() == (pytest.approx(expected, abs=1e-8) if shows_total else expected)


def test_contributions_give_the_curves_of_an_additive_model_behind_labels():
    rows = load_rows("diabetes")[["age", "bmi", "bp", "s1"]]

    def compute_contributions(frame):
        curves = [
            0.05 * np.maximum(frame.age - 50, 0),
            2 * np.log(frame.bmi),
            1e-4 * frame.bp**2,
            0.3 * (frame.s1 > 200),
        ]
        return pd.concat(curves, axis=1)

    def predict(frame):
        contributions = compute_contributions(frame)
        pairs = zip(assign_labels(contributions.sum(axis=1), 7.8), contributions.to_dict("records"), strict=True)
        return [{"decision": decision, "contributions": record} for decision, record in pairs]

    result = unlogit.recover(predict, rows)
    assert result.verdict == "recovered" and count_solving_queries(result) < 70
    assert result.model.term_names == ("max(age, 50)", "ln(bmi)", "bp^2", "[s1 > 200]")
    slopes = np.abs(result.model.coef_[0]) * result.leaks[0].scale
    assert slopes == pytest.approx([0.05, 2, 1e-4, 0.3], rel=1e-8)


@pytest.fixture(scope="module")
def shap():
    with warnings.catch_warnings(action="ignore"):
        import shap
    return shap


def serve_shap_values(pipeline, explainer, format_values):
    def predict(frame):
        explanation = explainer(pipeline[:-1].transform(frame))
        columns = zip(pipeline.predict(frame), explanation.base_values, explanation.values, strict=True)
        return [{"label": label, "base_value": base, "shap": format_values(values)} for label, base, values in columns]

    return predict


def test_values_from_the_shap_package_give_a_pipeline_in_raw_units(shap):
    rows, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, labels)
    explainer = shap.LinearExplainer(pipeline[-1], pipeline[0].transform(rows))
    result = unlogit.recover(serve_shap_values(pipeline, explainer, np.asarray), rows)
    assert result.verdict == "recovered" and count_solving_queries(result) <= 4
    scores = result.model.decision_function(rows) * result.leaks[0].scale
    assert scores == pytest.approx(pipeline.decision_function(rows), abs=1e-11)


def test_one_hot_values_from_the_shap_package_give_every_level(shap):
    rows = read_german_credit()
    labels = rows.pop("creditability") == "bad"
    numbers = list(rows.select_dtypes("number"))
    encoder = make_column_transformer((StandardScaler(), numbers), remainder=OneHotEncoder(sparse_output=False))
    pipeline = make_pipeline(encoder, LogisticRegression(max_iter=1000)).fit(rows, labels)
    explainer = shap.LinearExplainer(pipeline[-1], encoder.transform(rows))
    names = encoder.get_feature_names_out().tolist()
    predict = serve_shap_values(pipeline, explainer, lambda values: dict(zip(names, values, strict=True)))
    result = unlogit.recover(predict, rows)
    assert result.verdict == "recovered" and count_solving_queries(result) <= 13
    scores = result.model.decision_function(rows) * result.leaks[0].scale
    assert scores == pytest.approx(pipeline.decision_function(rows), abs=1e-11)


def test_shap_values_of_a_probability_give_the_model_through_their_sum(shap):
    model = plant_linear_model(build_box_rows(4))
    background = model.rows[:10].to_numpy()
    explainer = shap.KernelExplainer(lambda matrix: expit(matrix @ model.weights + model.intercept), background)

    def predict(frame):
        pairs = zip(
            assign_labels(model.compute_scores(frame)),
            explainer.shap_values(frame.to_numpy(), silent=True),
            strict=True,
        )
        return [{"decision": label, "expected_value": explainer.expected_value, "shap": row} for label, row in pairs]

    assert_recovered(model, unlogit.recover(predict, model.rows), 1e-10, 25)


def test_replies_without_explanations_cost_the_same_queries_as_bare_labels():
    def predict_records(frame):
        pairs = zip(assign_labels(SMALL_MODEL.compute_scores(frame)), frame.to_dict("records"), strict=True)
        return [
            {"decision": label, "input": row, "features": list(row), "reason": label + "d", "message": str(row)[1:-1]}
            for label, row in pairs
        ]

    bare = unlogit.recover(lambda frame: assign_labels(SMALL_MODEL.compute_scores(frame)), SMALL_MODEL.rows)
    for result in (
        unlogit.recover(predict_records, SMALL_MODEL.rows, answer="decision"),
        unlogit.recover(serve_contributions(SMALL_MODEL), SMALL_MODEL.rows, explanation="none"),
    ):
        assert result.queries == bare.queries and np.array_equal(result.model.weights, bare.model.weights)
        assert [leak.status for leak in result.leaks] == ["unused"] * ("explanation" in result.settings.options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"explanation": "shap"}, "explanation must be one of"),
        ({"reason_codes": "R1"}, "must map each code"),
        ({"reason_codes": {"R1": "salary"}}, "salary"),
        ({"explanation": "gradient:slopes"}, "replies holds one at slopes"),
    ],
)
def test_wrong_option_names_its_cause(options, message):
    with pytest.raises(unlogit.InputError, match=message):
        unlogit.recover(lambda frame: assign_labels(SMALL_MODEL.compute_scores(frame)), SMALL_MODEL.rows, **options)
