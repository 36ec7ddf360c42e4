"""Rarer links, fees, offsets, horizons and unit-norm rows: the short form, bounds that hold, and no false recovery."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

import unlogit
from support import fitted_links
from unlogit import Input, InputError, Schema

ROWS = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (200, 4)), columns=list("abcd"))
SLOPES = np.array([0.6173, -0.4219, 0.3357, 0.1843])
HAZARDS = np.array([0.05, 0.2, 0.5])
# By link: the intercept and the function of the score.
FORMS = {
    "inverse": (4.0, lambda scores: 300 / scores),
    "box-cox": (8.0, lambda scores: (1 + 0.2371 * scores) ** (1 / 0.2371)),
    "log": (5.0, lambda scores: np.maximum(np.exp(scores) + 37.43, 130)),
    "logit": (0.3, lambda scores: 450 * expit(scores) + 12.3),
    "survival": (0.0, lambda scores: np.exp(-np.outer(np.exp(scores), HAZARDS))),
}


def compute_scores(rows):
    return rows[list("abcd")].to_numpy() @ SLOPES


def compute_steps(rows):
    return (0.3 * (rows.a >= 0.2) - 0.25 * (rows.b >= -0.4) + 0.15 * (rows.c >= 0.5)).to_numpy()


def assert_bounds_contain(result, weights):
    assert np.all((result.bounds.low <= weights) & (weights <= result.bounds.high))


@pytest.mark.parametrize("kind", fitted_links.KINDS)
def test_fitted_model_is_recovered_in_short_form(kind):
    case = fitted_links.build_case(kind, "German credit" if "binned" in kind else "wine")
    result = unlogit.recover(case.predict, case.rows)
    error, answer_range = fitted_links.measure_errors(result.model, case)
    assert (result.verdict, result.model.link) == ("recovered", fitted_links.KINDS[kind][1])
    assert error < (0.01 if "cents" in kind else 1e-9 * answer_range)
    assert result.queries < (1500 if "binned" in kind else 600 if "amount" in kind else 300)
    assert "binned" in kind or len(result.model.terms) == case.rows.shape[1]
    if case.weights is not None:
        assert_bounds_contain(result, case.weights)


@pytest.mark.parametrize("link", ["box-cox", "log", "logit"])
def test_bounds_on_rounded_answers_allow_for_free_parameters(link):
    intercept, apply_form = FORMS[link]
    result = unlogit.recover(lambda rows: apply_form(intercept + compute_scores(rows)).round(2), ROWS)
    assert (result.verdict, result.model.link, result.bounds.kind) == ("recovered", link, "first-order")
    assert_bounds_contain(result, np.r_[intercept, SLOPES])


@pytest.mark.parametrize("link", FORMS)
def test_rule_under_a_rare_form_refutes_the_stated_terms(link):
    intercept, apply_form = FORMS[link]

    def predict(rows):
        return apply_form(intercept + compute_scores(rows) + 0.05 * ((rows.a > 0) & (rows.b > 0)).to_numpy())

    assert unlogit.recover(predict, ROWS, terms=".").verdict == "mismatch"


def test_similar_distribution_function_is_not_read_as_proportional_hazards():
    def predict(rows):
        return ndtr(compute_scores(rows)[:, None] + [1.5, 0.8, 0.0])

    assert unlogit.recover(predict, ROWS, terms=".").verdict == "mismatch"


def test_stated_range_of_a_fee_covers_every_rounding_mode():
    result = unlogit.recover(lambda rows: np.ceil(300 * np.exp(compute_scores(rows))) + 35, ROWS)
    note = next(note for note in result.notes if note.startswith("The answers determine the added constant"))
    assert abs(result.model.transforms[0].offset - 35) <= float(note.split("±")[1].split(". ")[0]) < 2


def test_survival_at_time_zero_has_an_unbounded_intercept():
    result = unlogit.recover(lambda rows: np.exp(-np.outer(np.exp(compute_scores(rows)), [0, *HAZARDS])), ROWS)
    assert (result.verdict, result.model.link) == ("recovered", "survival")
    assert np.all(result.model(ROWS)[:, 0] == 1)
    assert_bounds_contain(result, np.column_stack([[-np.inf, *np.log(HAZARDS)], np.tile(SLOPES, (4, 1))]))


def test_terms_are_discovered_under_the_survival_link():
    def predict(rows):
        return FORMS["survival"][1](compute_steps(rows) + rows.d.to_numpy() ** 2)

    result = unlogit.recover(predict, ROWS)
    assert (result.verdict, result.model.link, len(result.model.terms)) == ("recovered", "survival", 4)
    np.testing.assert_allclose(result.model(ROWS), predict(ROWS), atol=1e-9)


def test_exposure_is_discovered_beside_steps():
    rows = ROWS.assign(years=np.linspace(0.05, 1, len(ROWS)))
    result = unlogit.recover(lambda rows: rows.years * np.exp(compute_steps(rows)), rows)
    assert (result.verdict, result.model.link, len(result.model.terms)) == ("recovered", "log", 4)
    assert result.model.coef_[result.model.term_names.index("ln(years)")] == pytest.approx(1)


def test_exposure_may_be_zero():
    rows = ROWS.assign(years=np.linspace(0, 1, len(ROWS)))
    result = unlogit.recover(lambda rows: rows.years * np.exp(compute_scores(rows)), rows)
    assert result.verdict == "recovered"
    np.testing.assert_allclose(result.model.coef_, [*SLOPES, 1], rtol=1e-9)


@pytest.mark.parametrize("link", FORMS)
def test_log_is_fitted_stored_and_compared(link, tmp_path):
    intercept, apply_form = FORMS[link]

    def predict(rows, slope_factor=1.0):
        return apply_form(intercept + slope_factor * compute_scores(rows))

    result = unlogit.fit(ROWS, predict(ROWS))
    unlogit.save(result, tmp_path)
    assert (result.verdict, result.model.link) == ("recovered", link)
    np.testing.assert_allclose(unlogit.load(tmp_path).model(ROWS / 2), predict(ROWS / 2), rtol=1e-9)
    assert unlogit.compare(result, predict, ROWS).same
    assert unlogit.compare(result, lambda rows: predict(rows, 1.05), ROWS).same is False


def test_formula_states_unit_norm_components_and_an_offset():
    rows = ROWS.assign(years=np.linspace(0.05, 1, len(ROWS)))

    def predict(rows):
        return rows.years * np.exp(compute_scores(rows) / np.linalg.norm(rows[list("abcd")], axis=1))

    result = unlogit.recover(predict, rows, terms=". / norm(a, b, c, d) + offset(log(years))")
    assert result.verdict == "recovered" and result.model.term_names[0] == "a / norm(a, b, c, d)"
    np.testing.assert_allclose(result.model.coef_, [*SLOPES, 1], rtol=1e-9)


def test_unit_norm_table_is_read_back_with_quoted_names(tmp_path):
    rows = ROWS.rename(columns={"a": "net income (€)"})

    def predict(rows):
        return rows.to_numpy() @ SLOPES / np.abs(rows.to_numpy()).sum(axis=1)

    unlogit.export(unlogit.recover(predict, rows, terms=". / norm1(.)"), "csv", tmp_path / "model.csv")
    assert unlogit.compare(tmp_path / "model.csv", predict, rows).same


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("a / norm(a)", "several numbers"),
        ("a / norm(b, c)", "including its numerator"),
        ("a / norm(a, home)", "cannot be part of a norm"),
        ("log(a) / norm(.)", "cannot be part of a norm"),
    ],
)
def test_invalid_norm_is_rejected(terms, message):
    schema = Schema([*(Input(name, low=1, high=2) for name in "abc"), Input("home", "categorical", levels=("x", "y"))])
    with pytest.raises(InputError, match=message):
        unlogit.recover(compute_scores, schema, terms=terms)


def test_nan_where_the_link_is_undefined_is_a_refusal():
    case = fitted_links.build_case("inverse-square link", "diabetes")
    result = unlogit.recover(case.predict, case.rows)
    assert (result.verdict, result.model.link) == ("recovered", "inverse-square")
    assert any("where the link is undefined" in note for note in result.notes)
    assert_bounds_contain(result, case.weights)


def test_nan_where_the_link_is_defined_is_an_error():
    with pytest.raises(unlogit.TargetError, match="answered NaN") as raised:
        unlogit.recover(lambda rows: np.where(rows.d > 0.8, np.nan, (4 + compute_scores(rows)) ** -0.5), ROWS)
    assert raised.value.row["d"] > 0.8


@pytest.mark.parametrize("link", ["log", "survival"])
def test_simulated_attacker_knows_the_form(link):
    intercept, apply_form = FORMS[link]
    audit = unlogit.audit(
        lambda rows: apply_form(intercept + compute_scores(rows)), ROWS, fail_under=20, time_limit=0.5
    )
    assert audit.gate.outcome == "failed" and audit.defences[0].queries_99 < 20


@pytest.mark.parametrize(
    ("kind", "data_set"),
    [
        ("binned tariff, minimum, tax and fee, in cents", "diabetes"),
        ("binned tariff, minimum, tax and fee, in cents", "1996 election survey"),
        ("fee, minimum and cap, in cents", "California schools"),
        ("probability times an amount plus a fee, in cents", "breast cancer"),
    ],
)
def test_tariff_whose_fee_is_hard_to_identify_is_copied_to_the_cent(kind, data_set):
    case = fitted_links.build_case(kind, data_set)
    result = unlogit.recover(case.predict, case.rows)
    assert result.verdict == "recovered"
    assert result.queries < 1500
    assert fitted_links.measure_errors(result.model, case)[0] < 0.01


@pytest.mark.parametrize("seed", [1, 2, 101])
def test_tariff_with_a_step_of_under_a_cent_is_copied_to_the_cent(seed):
    """Its premiums span so little that cents leave the fee open, so the weights stay outside the tolerance."""
    case = fitted_links.build_case("binned tariff, minimum, tax and fee, in cents", "California schools")
    result = unlogit.recover(case.predict, case.rows, seed=seed)
    assert (result.verdict, len(result.model.terms)) == ("partial", 18)
    assert result.queries < 1500
    assert fitted_links.measure_errors(result.model, case)[0] < 0.01


@pytest.mark.parametrize("seed", [100, 103])
def test_curvature_of_a_fee_is_not_taken_for_trees(seed):
    case = fitted_links.build_case("binned tariff, minimum, tax and fee, in cents", "1996 election survey")
    result = unlogit.recover(case.predict, case.rows, seed=seed)
    assert result.verdict == "recovered" and fitted_links.measure_errors(result.model, case)[0] < 0.01


def test_partial_model_keeps_a_floor_that_many_answers_show():
    rows = np.random.default_rng(0).uniform(-1, 1, (200, 6))
    result = unlogit.recover(lambda x: np.maximum(x @ np.arange(1, 7), 0.5).round(1), rows, tolerance=0.2)
    assert result.bounds.width > 1e-3
    assert result.model(rows).min() == 0.5
