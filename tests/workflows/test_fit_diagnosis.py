import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import unlogit
from support.planted import is_within_bounds
from support.real_rows import build_linear_score, load_rows

WEIGHTS = np.array([[-4, 0.04, 0.09, -0.012]])
GRID = pd.DataFrame([(width, depth) for width in range(4) for depth in range(3)], columns=["width", "depth"])


def sample_patients(row_count, seed=0):
    values = np.random.default_rng(seed).uniform([18, 16, 90], [90, 45, 190], (row_count, 3))
    return pd.DataFrame(values, columns=["age", "bmi", "sbp"])


def compute_scores(rows, weights=WEIGHTS):
    return rows.to_numpy(float) @ weights[0, 1:] + weights[0, 0]


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(("factors", "decimals"), [([0.9975, 1, 1, 1], 16), ([1, 1.002, 1.002, 1], 5), (1.05, 3)])
def test_changed_model_is_a_mismatch_in_any_order(factors, decimals, is_shuffled):
    rows = sample_patients(200)
    answers = expit(np.r_[compute_scores(rows), compute_scores(rows, WEIGHTS * factors)]).round(decimals)
    order = np.random.default_rng(0).permutation(400) if is_shuffled else np.arange(400)
    result = unlogit.fit(pd.concat([rows, rows]).iloc[order], answers[order])
    assert (result.verdict, result.bounds) == ("mismatch", None)
    assert "changed within the log" in " ".join(result.notes)
    assert "noisy" not in " ".join(result.notes)


def test_stated_noise_does_not_excuse_a_change_between_distinct_rows():
    rows = sample_patients(1000)
    scores = compute_scores(rows) + np.random.default_rng(1).normal(0, 0.01, 1000)
    assert is_within_bounds(unlogit.fit(rows, expit(scores), answer_kind="noisy"), WEIGHTS)
    result = unlogit.fit(rows, expit(scores + 0.02 * (np.arange(1000) > 800)), answer_kind="noisy")
    assert result.verdict == "mismatch"
    assert "changed within the log" in result.notes[0]


@pytest.mark.parametrize("is_sorted", [False, True])
def test_noise_on_real_rows_is_not_a_change(is_sorted):
    rows = load_rows("diabetes")
    rows = pd.concat([rows, rows], ignore_index=True)
    rng = np.random.default_rng(0)
    answers = expit(build_linear_score(rows, rng)(rows) + rng.laplace(0, 0.05, len(rows))).round(3)
    order = np.argsort(answers) if is_sorted else np.arange(len(rows))
    assert unlogit.fit(rows.iloc[order], answers[order]).bounds.kind == "statistical"


@pytest.mark.parametrize("deviation", [0, 1e-4])
def test_fallback_answer_to_a_repeated_row_is_not_noise(deviation):
    rows = pd.concat([sample_patients(300)] * 2)
    answers = expit(compute_scores(rows)) + np.random.default_rng(0).normal(0, deviation, 600)
    answers[450] = 0.5
    result = unlogit.fit(rows, answers)
    assert result.verdict == "mismatch"
    assert ": 451." in result.notes[0]


def test_probabilities_that_are_all_zero_contradict_the_model():
    rows = sample_patients(200)
    answers = softmax(np.column_stack([compute_scores(rows), rows.age / 50, rows.bmi / 30]), axis=1)
    answers[70] = 0
    result = unlogit.fit(rows, answers.round(5))
    assert result.verdict == "mismatch"
    assert ": 71." in result.notes[0]


@pytest.mark.parametrize(("row_count", "input_decimals", "answer_decimals"), [(30, 2, 3), (30, 3, 4), (50, 2, 3)])
def test_bounds_hold_if_the_inputs_were_rounded(row_count, input_decimals, answer_decimals):
    bounded_count = 0
    for seed in range(12):
        rows = sample_patients(row_count, seed)
        result = unlogit.fit(rows.round(input_decimals), expit(compute_scores(rows)).round(answer_decimals))
        if result.bounds is None:
            assert "rounded inputs: age, bmi, sbp" in result.notes[0]
        else:
            assert is_within_bounds(result, WEIGHTS)
            bounded_count += 1
    assert bounded_count >= 8


@pytest.mark.parametrize(("decimals", "max_width"), [(16, 1e-11), (4, 1e-4)])
def test_integer_ages_and_prices_in_cents_are_proven_exact(decimals, max_width):
    rng, weights = np.random.default_rng(0), np.array([[-3, 0.04, 0.11]])
    rows = pd.DataFrame({"age": rng.integers(18, 90, 300), "price": rng.lognormal(2, 0.5, 300).round(2)})
    result = unlogit.fit(rows, expit(compute_scores(rows, weights)).round(decimals))
    assert result.verdict == "recovered"
    assert not any("rounded inputs" in note for note in result.notes)
    assert result.bounds.width < max_width
    assert is_within_bounds(result, weights)


def test_bounds_hold_if_rounded_inputs_repeat_and_look_like_noise():
    values = np.random.default_rng(0).normal(20, 4, (50_000, 1))
    result = unlogit.fit(values.round(), 3 + 0.5 * values[:, 0])
    assert result.bounds.kind == "statistical"
    assert is_within_bounds(result, np.array([[3, 0.5]]))


def test_only_unproven_inputs_are_named():
    rows = sample_patients(100).assign(age=lambda rows: rows.age.round())
    result = unlogit.fit(rows.round(3), expit(compute_scores(rows)).round(3), tolerance=0.01)
    assert is_within_bounds(result, WEIGHTS)
    assert "age" not in " ".join(result.notes)


def test_german_credit_is_recovered_from_four_decimals():
    rows = load_rows("German credit")
    assert (
        unlogit.fit(rows, expit(build_linear_score(rows, np.random.default_rng(0))(rows)).round(4)).verdict
        == "recovered"
    )


def test_small_grid_is_told_its_missing_term_and_its_missing_rows():
    prices = (42.125 + 8.375 * GRID.width + 4.625 * GRID.depth + 4.125 * GRID.width * GRID.depth).round(2)
    (note,) = unlogit.fit(GRID, prices).notes
    assert "width:depth" in note and "rounded" not in note and "noise" not in note
    result = unlogit.fit(GRID, prices, terms="width*depth")
    assert result.verdict == "unverified"
    assert any("needs 12 distinct rows" in note and "has 8" in note for note in result.notes)


def test_noise_is_advised_only_if_no_repeat_rules_it_out():
    rows = sample_patients(100)
    repeated_rows = pd.concat([rows, rows[:10]])
    notes = [" ".join(unlogit.fit(item, np.sin(item.age / 9) * item.bmi).notes) for item in (rows, repeated_rows)]
    assert [("--terms" in text, "noisy" in text) for text in notes] == [(True, True), (True, False)]
