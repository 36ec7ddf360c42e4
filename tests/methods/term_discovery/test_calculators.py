"""Discovery on calculators and scorecards from third-party packages."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, PolynomialFeatures, SplineTransformer

import unlogit
from support import calculators
from support.calculators import CalculatorCase
from unlogit.models.equation import equation
from unlogit.models.points import points_table


@pytest.mark.parametrize("budget", [600, None])
def test_prevent_is_recovered_exactly(budget):
    case = calculators.load_pyprevent()
    result = unlogit.recover(case.function, case.schema, budget)
    assert (result.verdict, result.model.link) == ("recovered", "logit")
    assert result.queries <= 600
    assert case.compute_max_error(result.model) < 1e-6
    text = equation(result.model)
    assert "score[sex=female]" in text and "max(systolic_bp, 110)" in text and "min(egfr, 60)" in text
    assert "systolic_bp in mmHg" in text and "bmi" not in text


@pytest.mark.parametrize("budget", [600, None])
def test_scorecard_edges_and_points_are_recovered(budget):
    scorecard, (rows, _) = calculators.fit_german_scorecard(), calculators.load_german_credit()
    result = unlogit.recover(scorecard.score, rows, budget)
    assert result.verdict == "recovered"
    assert result.queries <= 600
    for name in rows.select_dtypes("number"):
        values = np.arange(rows[name].min(), rows[name].max() + 1)
        line_rows = rows.iloc[np.zeros(len(values), dtype=int)].assign(**{name: values})
        assert result.model(line_rows) == pytest.approx(scorecard.score(line_rows), abs=1e-8)
    assert result.model(rows) == pytest.approx(scorecard.score(rows), abs=1e-8)
    table = points_table(result.model)
    assert all(row.points == round(row.points) for row in table)
    assert "35 <= age_in_years < 37" in [row.bin for row in table]


def test_link_is_identified_from_scorecard_probabilities():
    scorecard, (rows, _) = calculators.fit_german_scorecard(), calculators.load_german_credit()
    result = unlogit.recover(scorecard.predict_proba, rows)
    assert (result.verdict, result.model.link) == ("recovered", "logit")
    assert result.model(rows) == pytest.approx(scorecard.predict_proba(rows), abs=1e-12)


@pytest.mark.parametrize("load_case", [calculators.load_framingham, calculators.load_score2])
def test_survival_calculators_are_recovered_with_cloglog_link(load_case):
    case = load_case()
    result = unlogit.recover(case.function, case.schema)
    assert (result.verdict, result.model.link, result.model.unit) == ("recovered", "cloglog", 100)
    assert case.compute_max_error(result.model, 500) < 1e-9


def test_four_group_equations_are_recovered_from_rounded_percentages():
    case = calculators.plant_pooled_cohorts()
    result = unlogit.recover(case.round_answers(1).function, case.schema, budget=4000)
    assert (result.verdict, result.model.link) == ("recovered", "cloglog")
    assert case.compute_max_error(result.model, 20_000) < 0.15


@pytest.mark.parametrize(
    "features", [SplineTransformer(), PolynomialFeatures(3), KBinsDiscretizer(4, strategy="uniform")], ids=repr
)
def test_sklearn_feature_pipelines_are_recovered(features):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (500, 3))
    labels = np.sin(3 * rows[:, 0]) + rows[:, 1] * rows[:, 2] + rng.logistic(size=500) > 0
    pipeline = make_pipeline(features, LogisticRegression()).fit(rows, labels)
    result = unlogit.recover(pipeline, rows)
    assert result.verdict == "recovered"
    assert CalculatorCase(pipeline.predict_proba, result.model.schema).compute_max_error(result.model) < 1e-9
