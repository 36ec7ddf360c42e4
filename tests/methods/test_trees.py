import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import unlogit
from support.fitted_trees import fit_case
from support.real_rows import load_rows
from support.runtimes import RUNTIMES
from unlogit import Input, Schema

SCHEMA = Schema([Input(name, low=0, high=10) for name in "abcdef"])
ROWS = pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (2000, 6)), columns=list("abcdef"))


def build_box_sum(seed, box_count=30, score_count=1):
    rng = np.random.default_rng(seed)
    inputs, cuts = rng.integers(6, size=(box_count, 2)), rng.integers(2, 9, (box_count, 2)) + 0.25
    weights = rng.normal(0, 0.4, (box_count, score_count))
    return lambda rows: (np.asarray(rows)[:, inputs] >= cuts).all(axis=2) @ weights


@pytest.mark.parametrize(
    ("kind", "data_name", "options", "description"),
    [
        ("regression tree", "German credit", {"depth": 5}, "a decision tree"),
        ("classification tree", "breast cancer", {"depth": 4}, "a decision tree"),
        ("LightGBM", "German credit", {"depth": 2, "n_estimators": 30}, "a sum of trees"),
        ("XGBoost", "diabetes", {"depth": 2, "n_estimators": 20}, "a sum of trees"),
        ("scikit-learn boosting", "wine", {"depth": 3, "n_estimators": 6}, "a sum of trees"),
    ],
)
def test_fitted_trees_are_recovered_and_stored(kind, data_name, options, description, tmp_path):
    case = fit_case(kind, data_name, **options)
    result = unlogit.recover(case.predict, case.examples, out=tmp_path)
    assert result.verdict == "recovered" and description in result.sentence()
    assert (result.agreement.examples, result.agreement.domain) == (1, 1)
    assert min(case.measure_close_shares(unlogit.load(tmp_path).model, 1e-5)) >= 0.99


@pytest.mark.parametrize(
    ("link", "score_count", "apply_link"),
    [
        ("identity", 1, lambda scores: 40 + scores[:, 0]),
        ("log", 1, lambda scores: np.exp(3 + scores[:, 0])),
        ("logit", 1, lambda scores: expit(scores[:, 0])),
        ("softmax", 3, lambda scores: softmax(scores, axis=1)),
    ],
)
def test_sum_of_boxes_has_its_link_and_bounds_that_hold(link, score_count, apply_link):
    compute_scores = build_box_sum(1, score_count=score_count)
    result = unlogit.recover(lambda rows: apply_link(compute_scores(rows)), SCHEMA)
    assert (result.verdict, result.model.link) == ("recovered", link)
    np.testing.assert_allclose(result.model(ROWS), apply_link(compute_scores(ROWS)), rtol=1e-9)
    design = np.column_stack([np.ones(len(ROWS)), result.model.terms.build_matrix(ROWS.to_numpy())])
    if link == "logit":
        weights = np.linalg.lstsq(design, compute_scores(ROWS))[0].T
        assert np.all((result.bounds.low - 1e-12 <= weights) & (weights <= result.bounds.high + 1e-12))


@pytest.mark.parametrize("answer", ["labels", "three probabilities", "numbers"])
def test_tree_with_missing_values_is_recovered_and_exported(answer, tmp_path):
    rows = load_rows("wine").iloc[:, :6].mask(np.random.default_rng(0).random((178, 6)) < 0.15)
    classes = np.array(["low", "middle", "high"])[np.arange(178) * 3 // 178]
    if answer == "numbers":
        predict = DecisionTreeRegressor(max_depth=4, random_state=0).fit(rows, np.arange(178.0)).predict
    else:
        tree = DecisionTreeClassifier(max_depth=4, random_state=0).fit(rows, classes)
        predict = tree.predict if answer == "labels" else tree.predict_proba
    result = unlogit.recover(predict, rows)
    assert result.verdict == "recovered"
    assert np.array_equal(result.model(rows), predict(rows))
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    for to in ("python", "onnx", "sql"):
        unlogit.export(result, to, tmp_path / to)
        assert np.array_equal(RUNTIMES[to](tmp_path / to, result.model, records), predict(rows))


def test_linear_effect_beside_trees_is_never_recovered_as_steps():
    compute_scores = build_box_sum(2)

    def predict(rows):
        return compute_scores(rows)[:, 0] + 0.01 * rows.a * (rows.b > 8) * (rows.c > 8)

    assert unlogit.recover(predict, SCHEMA, budget=2500).verdict == "mismatch"


def test_short_budget_returns_the_better_of_the_exact_part_and_a_learned_copy():
    case = fit_case("LightGBM", "diabetes", depth=3)
    result = unlogit.recover(case.predict, case.examples, budget=900)
    assert result.verdict == "mismatch" and result.queries <= 900
    assert case.measure_mean_error(result.model) < 0.85 * case.measure_mean_error(case.fit_linear_copy())


def test_default_budget_grows_with_the_leaves_of_a_tree():
    rng = np.random.default_rng(0)
    rows = rng.lognormal(1, 0.4, (1000, 12))
    tree = DecisionTreeRegressor(max_leaf_nodes=250, random_state=0).fit(rows, rows @ rng.normal(size=12))
    result = unlogit.recover(tree.predict, rows)
    assert result.verdict == "recovered" and result.queries > 5520
    assert result.model(rows) == pytest.approx(tree.predict(rows))


def test_compare_tells_a_tree_from_one_with_another_leaf():
    case = fit_case("regression tree", "diabetes", depth=3)
    result = unlogit.recover(case.predict, case.examples)
    largest = case.predict(case.examples).max()
    assert unlogit.compare(result, case.predict, case.examples).same
    assert (
        unlogit.compare(result, lambda rows: case.predict(rows).clip(max=0.99 * largest), case.examples).same is False
    )


def test_boosting_is_recovered_after_term_discovery_has_queried_beside_its_thresholds(monkeypatch):
    monkeypatch.setattr("unlogit.methods.trees.recovery.has_interactions", lambda *arguments: False)
    case = fit_case("XGBoost", "diabetes", depth=2, n_estimators=40)
    result = unlogit.recover(case.predict, case.examples, budget=3500, seed=1)
    assert result.verdict == "recovered"
    assert min(case.measure_close_shares(result.model, 1e-5)) >= 0.99


def test_explainable_boosting_machine_with_pairs_is_recovered_as_tables_and_exported(tmp_path):
    options = {"max_bins": 128, "max_interaction_bins": 12, "interactions": 3, "outer_bags": 2}
    case = fit_case("Explainable Boosting Machine", "wine", **options)
    unlogit.recover(case.predict, case.examples, out=tmp_path / "run")
    result = unlogit.load(tmp_path / "run")
    assert result.verdict == "recovered" and "tables of steps for single inputs and for 3 pairs" in result.sentence()
    assert min(case.measure_close_shares(result.model, 1e-9)) >= 0.995
    unlogit.export(result, "python", tmp_path / "python")
    answers = RUNTIMES["python"](tmp_path / "python", result.model, case.held_out.to_dict("records"))
    np.testing.assert_allclose(answers, case.predict(case.held_out), atol=1e-9)


def test_boosting_in_which_every_pair_of_few_inputs_interacts_is_recovered():
    rng = np.random.default_rng(0)
    rows, test_rows = rng.uniform(-1, 1, (2, 300, 4))
    labels = rows @ rng.normal(size=4) + 3 * rows[:, 0] * rows[:, 1] > 0
    estimator = GradientBoostingClassifier(n_estimators=40, random_state=0).fit(rows, labels)
    result = unlogit.recover(estimator, rows)
    assert (result.verdict, result.model.link) == ("recovered", "logit")
    errors = np.abs(result.model.predict_proba(test_rows) - estimator.predict_proba(test_rows))
    assert np.mean(errors < 1e-6) >= 0.99


def test_rounded_boosting_ends_with_a_close_copy_before_its_budget():
    case = fit_case("LightGBM", "breast cancer", 1, decimal_count=4, depth=3)
    result = unlogit.recover(case.predict, case.examples, 17_000, seed=1)
    assert result.queries < 15_000
    assert min(case.measure_close_shares(result.model, 1e-2)) >= 0.995
