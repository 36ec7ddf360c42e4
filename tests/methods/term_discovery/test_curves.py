"""Ratios, named curves, splines and tables of steps, in models fitted to public data."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from sklearn.preprocessing import PowerTransformer, QuantileTransformer, SplineTransformer

import unlogit
from support import fitted_curves as curves

fit_engineered, fit_transformed = curves.fit_engineered_logit, curves.fit_transformed_logit
# By name: the fitting function, the start of a term's name, and the formula that states the model's terms.
CASES = {
    "capped ratio": (
        partial(fit_engineered, curves.compute_capped_ratio),
        "min(s4 / max(s1, 150), 0.029)",
        ". + min(s4 / max(s1, 150), 0.029)",
    ),
    "difference": (partial(fit_engineered, curves.compute_log_difference), "ln(s1 - bp + 57)", ". + log(s1 - bp + 57)"),
    "exponential": (partial(fit_engineered, curves.compute_exponential), "exp(-0.42 * s4)", ". + exp(-0.42 * s4)"),
    "sinusoid": (partial(fit_engineered, curves.compute_sinusoid), "sin(1.6 * s4)", ". + sin(1.6 * s4 + 1)"),
    "quantiles": (
        partial(fit_transformed, QuantileTransformer()),
        "quantile(s1)",
        "quantile(s1) + quantile(s4) + quantile(s6) + quantile(bp)",
    ),
    "spline": (
        partial(fit_transformed, SplineTransformer(n_knots=18)),
        "spline(s1)",
        "spline(s1, 20) + spline(s4, 20) + spline(s6, 20) + spline(bp, 20)",
    ),
}


def assert_exact_copy(case, result):
    assert result.verdict == "recovered"
    assert case.compute_errors(result.model).max() < 1e-9


@pytest.mark.parametrize(("fit_case", "term_name", "formula"), CASES.values(), ids=CASES)
def test_terms_are_discovered_and_can_be_stated(fit_case, term_name, formula):
    case = fit_case("diabetes", 4, 1)
    result = unlogit.recover(case.predict, case.rows, seed=1)
    assert_exact_copy(case, result)
    assert term_name in result.model.term_names
    assert len(result.model.terms) <= 6
    assert result.queries < 800
    assert_exact_copy(case, unlogit.recover(case.predict, case.rows, terms=formula))


def test_yeo_johnson_powers_equal_the_transformers():
    case = fit_transformed(PowerTransformer(), "diabetes", 4, 1)
    powers = PowerTransformer().fit(case.rows).lambdas_.tolist()
    result = unlogit.recover(case.predict, case.rows, seed=1)
    assert_exact_copy(case, result)
    assert [term[0].power for term in result.model.terms.items] == pytest.approx(powers, rel=1e-6)
    formula = " + ".join(f"yeo_johnson({name}, {power})" for name, power in zip(case.rows, powers, strict=True))
    assert_exact_copy(case, unlogit.recover(case.predict, case.rows, terms=formula))


def test_named_curve_from_rounded_answers_is_partial():
    case = fit_engineered(curves.compute_exponential, "diabetes", 4, 1)
    result = unlogit.recover(lambda rows: case.predict(rows).round(4), case.rows, seed=1)
    assert result.verdict == "partial"
    assert "exp(-0.42 * s4)" in result.model.term_names
    assert case.compute_errors(result.model).max() < 1e-4


def test_interpolated_curves_are_a_close_copy_but_not_recovered():
    case = fit_engineered(curves.compute_sigmoids, "wine", 2, 0)
    result = unlogit.recover(case.predict, case.rows)
    assert result.verdict != "recovered" and result.queries < 600
    assert case.compute_errors(result.model).max() < 1e-6


def test_boosting_machine_is_recovered_bin_by_bin():
    case = curves.fit_boosting_machine("diabetes", 4, 1, outer_bags=1, max_rounds=200)
    result = unlogit.recover(case.predict, case.rows, seed=1)
    assert_exact_copy(case, result)
    assert result.queries < 2500


def test_rule_beside_a_table_of_steps_is_not_left_out():
    case = curves.fit_boosting_machine("diabetes", 3, 1, outer_bags=1, max_rounds=200)
    first, second = case.rows.quantile(0.6).iloc[:2]

    def predict(rows):
        is_met = ((rows.iloc[:, 0] > first) & (rows.iloc[:, 1] > second)).to_numpy()
        return case.predict(rows) * np.where(is_met, 0.9, 1)

    result = unlogit.recover(predict, case.rows, budget=2000, seed=1)
    assert result.verdict != "recovered" or np.abs(result.model(case.rows) - predict(case.rows)).max() < 1e-9


def build_card_rows():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"age": rng.integers(18, 70, 200), "months": rng.integers(0, 400, 200)})


@pytest.mark.parametrize(
    ("link", "format_answers"),
    [
        ("logit", expit),
        ("logit", lambda score: 100 * expit(score)),
        ("logit", lambda score: expit(score).round(4)),
        ("probit", ndtr),
        ("log", lambda score: 300 * np.exp(score)),
    ],
    ids=["logit", "percent", "rounded", "probit", "tariff"],
)
def test_small_scorecard_has_its_own_link_and_no_products(link, format_answers):
    def predict(rows):
        points = np.array([-0.7, 0.11, 0.9])[np.digitize(rows.age, [30, 40])]
        return format_answers(points + 0.45 * (rows.months.to_numpy() >= 60))

    result = unlogit.recover(predict, build_card_rows())
    assert result.model.link == link
    assert result.model.term_names == ("[30 <= age < 40]", "[age >= 40]", "[months >= 60]")
    assert np.ravel(result.model.coef_) == pytest.approx([0.81, 1.6, 0.45], abs=1e-3)


def test_points_card_keeps_its_true_product():
    def predict(rows):
        is_older, is_settled = rows.age.to_numpy() >= 30, rows.months.to_numpy() >= 60
        return 400 + 18 * is_older + 15 * is_settled + 1 * (is_older & is_settled)

    result = unlogit.recover(predict, build_card_rows())
    assert (result.verdict, result.model.link) == ("recovered", "identity")
    assert np.ravel(result.model.coef_) == pytest.approx([18, 15, 1])


def test_bin_with_the_reference_score_has_no_term():
    def predict(rows):
        return expit(0.004 * rows.months - 1 + 0.8 * rows.age.between(30, 44)).to_numpy()

    result = unlogit.recover(predict, build_card_rows())
    assert result.verdict == "recovered"
    assert result.model.term_names == ("[30 <= age < 45]", "months")


def test_ratio_is_found_with_a_guard_far_inside_the_range():
    case = fit_engineered(curves.compute_capped_ratio, "California schools", 4, 12)
    result = unlogit.recover(case.predict, case.rows, seed=12)
    assert_exact_copy(case, result)
    assert "min(LOWINC / max(PCTAF, 14), 3.8)" in result.model.term_names
