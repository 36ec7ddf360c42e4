import numpy as np
import pandas as pd
import pytest
from scipy import special
from scipy.special import expit

import unlogit
from support.logistic_target import LogisticTarget, compute_weight_error
from support.planted import ANSWER_KINDS, is_within_bounds, plant_target

RNG = np.random.default_rng


def test_worked_example_is_solved_from_three_rows():
    result = unlogit.fit([[1, 5], [3, 2], [3, 4]], expit([-4.5, -1.1, -3.1]))
    assert np.allclose(result.model.coef_, [[0.2, -1]], atol=1e-12)
    assert np.allclose(result.model.intercept_, [0.3], atol=1e-12)
    assert (result.verdict, result.model.link, result.queries) == ("unverified", "logit", 3)


def test_only_distinct_surplus_rows_count_as_check_rows():
    model, rows = LogisticTarget(4), RNG(0).uniform(-1, 1, (40, 4))
    assert unlogit.fit(rows, model(rows)).check.rows == 35
    repeated = np.tile(rows[:5], (8, 1))
    assert unlogit.fit(repeated, model(repeated)).verdict == "unverified"


def test_collinear_columns_are_unbounded_and_others_determined():
    rows = pd.DataFrame(RNG(0).normal(size=(60, 3)), columns=["a", "b", "c"]).assign(total=lambda x: x.a + 2 * x.b)
    result = unlogit.fit(rows, expit(rows @ [0.5, -1, 0.25, 0.1] + 0.3))
    assert (result.verdict, result.open) == ("partial", ("a", "b", "total"))
    assert np.isfinite(result.coef_bounds[0][0]).tolist() == [False, False, True, False]
    assert result.model.coef_[0, 2] == pytest.approx(0.25)
    assert result.model.intercept_[0] == pytest.approx(0.3)


@pytest.mark.parametrize("kind", ANSWER_KINDS)
def test_bounds_contain_true_weights_for_every_answer_kind(kind):
    target = plant_target(ANSWER_KINDS[kind].families[0], kind)
    rows = np.vstack([target.examples, RNG(0).uniform(-1, 1, (600, target.examples.shape[1]))])
    result = unlogit.fit(rows, target(rows))
    assert result.verdict in ("recovered", "partial")
    assert is_within_bounds(result, target.compute_expected_weights(result))
    assert result.bounds.width < 0.2


def test_many_rounded_rows_narrow_the_bounds_in_proportion():
    model, rows = LogisticTarget(10), RNG(0).uniform(-1, 1, (50_000, 10))
    result = unlogit.fit(rows, model(rows).round(2))
    assert result.verdict == "recovered"
    assert is_within_bounds(result, model.weights)
    assert compute_weight_error(result, model.weights) < 3e-5


def test_one_wrong_answer_among_many_is_a_mismatch():
    model, rows = LogisticTarget(4), RNG(0).uniform(-1, 1, (5000, 4))
    for answers in (model(rows), model(rows).round(3)):
        answers[1234] = 1 - answers[1234]
        result = unlogit.fit(rows, answers)
        assert result.verdict == "mismatch"
        assert (result.counterexamples[0] == rows[1234]).all()


def test_noise_requires_repeated_rows_or_answer_kind():
    model, rows = LogisticTarget(4), RNG(0).uniform(-1, 1, (500, 4))
    duplicated_rows = np.vstack([rows, rows])
    answers = model(duplicated_rows) + RNG(1).normal(0, 0.02, 1000)
    assert unlogit.fit(rows, answers[:500]).verdict == "mismatch"
    for result in (unlogit.fit(duplicated_rows, answers), unlogit.fit(rows, answers[:500], answer_kind="noisy")):
        assert result.bounds.kind == "statistical"
        assert is_within_bounds(result, model.weights)


def test_rounded_inputs_note_requires_small_residuals():
    model, rows = LogisticTarget(4), RNG(0).uniform(-1, 1, (200, 4))
    near, far = unlogit.fit(rows.round(3), model(rows)), unlogit.fit(rows.round(3), model(rows**3))
    assert near.verdict == far.verdict == "mismatch"
    assert [any("rounded inputs" in note for note in result.notes) for result in (near, far)] == [True, False]


def test_terms_formula_is_fitted():
    rows = pd.DataFrame(RNG(0).uniform(1, 5, (80, 2)), columns=["a", "b"])
    result = unlogit.fit(rows, expit(np.log(rows.a) - 0.1 * rows.a * rows.b), terms="log(a) + a:b")
    assert result.verdict == "recovered"
    assert np.allclose(result.model.coef_, [[1, -0.1]])


@pytest.mark.parametrize(
    ("answers", "message"), [([0.1, 0.2], "3 rows and 2 answers"), ([0.1, np.nan, 0.3], "row 2"), (0.5, "0 answers")]
)
def test_invalid_answers_error_names_the_cause(answers, message):
    with pytest.raises(unlogit.InputError, match=message):
        unlogit.fit([[1, 5], [3, 2], [3, 4]], answers)


@pytest.mark.parametrize("seed", range(6))
def test_underdetermined_one_vs_rest_has_infinite_bounds(seed):
    rng = np.random.default_rng(seed)
    rows = rng.uniform(-1, 1, (8, 5))
    probabilities = special.expit(rows @ rng.normal(size=(5, 3)) + rng.normal(size=3))
    result = unlogit.fit(rows, probabilities / probabilities.sum(axis=1, keepdims=True))
    assert result.model.link == "ovr"
    assert np.isinf(result.coef_bounds).all()
