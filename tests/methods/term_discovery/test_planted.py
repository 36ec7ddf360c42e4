"""Discovery on planted models: the terms, the bounds and the budget."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import unlogit
from support.calculators import (
    CalculatorCase,
    build_boolean_inputs,
    build_continuous_input,
    build_integer_input,
    plant_random_case,
)
from support.curves import SCHEMA, SHAPES, NonlinearTarget
from support.planted import is_within_bounds
from unlogit import Constraint, Schema

CONTINUOUS_SCHEMA = Schema([build_continuous_input(name, 1, 100) for name in "abc"])


def build_case(score, inverse_link=expit, schema=CONTINUOUS_SCHEMA):
    return CalculatorCase(lambda rows: inverse_link(score(*rows.to_numpy(float).T)), schema)


def compute_relative_error(case, model):
    return case.compute_max_error(model, 5000) / np.ptp(case.function(case.sample_rows(200)))


@settings(max_examples=8, phases=[Phase.generate], deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10_000), st.booleans())
def test_random_models_are_recovered(seed, is_float32):
    case = plant_random_case(seed)
    result = unlogit.recover((case.cast_to_float32() if is_float32 else case).function, case.schema, seed=seed)
    assert result.verdict == "recovered"
    assert compute_relative_error(case, result.model) < (1e-4 if is_float32 else 1e-10)


@pytest.mark.parametrize("seed", [1, 9])
def test_random_models_are_recovered_from_rounded_answers(seed):
    case = plant_random_case(seed)
    result = unlogit.recover(case.round_answers(3).function, case.schema)
    assert result.verdict == "recovered"
    assert case.compute_max_error(result.model) < 1e-3


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (lambda a, b, c: 0.3 * np.log(a) - 0.1 * np.log(a) ** 2, {"ln(a)": 0.3, "ln(a)^2": -0.1}),
        (lambda a, b, c: 0.5 * np.log(np.minimum(a, 80)) - 0.1 * b**0.5, {"ln(min(a, 80))": 0.5, "b^0.5": -0.1}),
        (lambda a, b, c: 5e-4 * a**1.7 - np.log(b + 7.5), {"a^1.7": 5e-4, "ln(b + 7.5)": -1}),
        (lambda a, b, c: 2e-6 * a * b * c, {"a * b * c": 2e-6}),
        (lambda a, b, c: 4e-4 * np.maximum(a - 37.3219, 0) * b, {"(max(a, 37.3219) - 37.3219) * b": 4e-4}),
        (
            lambda a, b, c: 0.5 * (a > 20) + 0.25 * (a >= 62.5) + b / 100,
            {"[20 < a < 62.5]": 0.5, "[a >= 62.5]": 0.75, "b": 0.01},
        ),
        (
            lambda a, b, c: 0.3 * (a > 50) * (a < 51) + np.log(b) / 4,
            {"[50 < a < 51]": 0.3, "ln(b)": 0.25},
        ),
    ],
)
def test_term_names_match_and_bounds_contain_true_weights(score, expected):
    result = unlogit.recover(build_case(score).function, CONTINUOUS_SCHEMA)
    assert result.verdict == "recovered"
    assert result.model.term_names == tuple(expected)
    low, high = result.coef_bounds
    assert np.all((low <= list(expected.values())) & (list(expected.values()) <= high))


@pytest.mark.parametrize("seed", range(16))
def test_bounds_include_knot_uncertainty_from_rounded_answers(seed):
    case = build_case(lambda a, b, c: 0.01 * a + 0.03 * np.maximum(a - 41.2837, 0) - 0.02 * b + 0.01 * c - 1)
    result = unlogit.recover(case.round_answers(2).function, CONTINUOUS_SCHEMA, seed=seed)
    assert len(result.model.terms) == 4
    assert any("knot" in note for note in result.notes)
    low, high = result.coef_bounds
    true_weights = np.array([0.01, 0.03, -0.02, 0.01])
    assert np.all((low <= true_weights) & (true_weights <= high))
    assert result.intercept_bounds[0] <= -1 <= result.intercept_bounds[1]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("link", "precision"),
    [("logit", "2 decimals"), ("probit", "float32"), ("softmax", "3 decimals"), ("logit", "float64")],
)
def test_bounds_contain_true_weights_for_arbitrary_nonlinear_parameters(shape, link, precision):
    target = NonlinearTarget(shape, link, precision, seed=0)
    result = unlogit.recover(target, SCHEMA)
    assert result.verdict == "recovered"
    assert is_within_bounds(result, target.compute_true_weights(result))


@pytest.mark.parametrize("class_index", range(3))
def test_knot_in_a_single_class_is_found(class_index):
    def compute_scores(a, b, c):
        return np.column_stack([a, b, c]) / 50 + np.outer(np.maximum(a - 60, 0), np.eye(3)[class_index]) / 30

    case = build_case(compute_scores, lambda scores: softmax(scores, axis=1))
    result = unlogit.recover(case.function, CONTINUOUS_SCHEMA)
    assert result.verdict == "recovered"
    assert case.compute_max_error(result.model) < 1e-9


def test_bin_with_a_single_integer_is_found():
    schema = Schema([build_integer_input(name, 1, 100) for name in "abc"])
    case = build_case(
        lambda a, b, c: 2 * (a == 37) + 5 * (a > 60) + (b > 20) + 3 * (c >= 90), lambda score: score, schema
    )
    result = unlogit.recover(case.function, schema)
    assert result.verdict == "recovered"
    assert "[37 <= a < 38]" in result.model.term_names
    assert case.compute_max_error(result.model) < 1e-9


def test_link_is_identified_with_a_product_of_booleans():
    case = build_case(
        lambda a, b, c, *rest: 0.3 * a - 0.71 * b + 1.3 * a * b * c + 0.113 * sum(rest),
        schema=Schema(build_boolean_inputs(*"abcdef")),
    )
    result = unlogit.recover(case.function, case.schema)
    assert (result.verdict, result.model.link, result.model.term_names[-1]) == ("recovered", "logit", "a * b * c")


def test_missing_value_interaction_is_found():
    schema = Schema(
        [
            build_continuous_input("a", 1, 40, missing=True),
            build_continuous_input("b", 0, 10, missing=True),
            build_continuous_input("c", 0, 9),
        ]
    )
    case = build_case(lambda a, b, c: np.where(np.isnan(a), 0.1 * c, np.log(a) - 2) + 0.9 * (b >= 5), schema=schema)
    result = unlogit.recover(case.function, schema)
    assert result.verdict == "recovered"
    assert "missing(a) * c" in result.model.term_names
    assert case.compute_max_error(result.model) < 1e-12


def test_softmax_classes_share_terms():
    weights = np.random.default_rng(0).normal(size=(3, 4))
    case = build_case(
        lambda a, b, c: np.c_[np.log(a) / 3, np.maximum(b - 30, 0) / 50, b * c / 5000] @ weights,
        lambda scores: softmax(scores, axis=1),
    )
    result = unlogit.recover(case.function, CONTINUOUS_SCHEMA)
    assert (result.verdict, result.model.link, len(result.model.terms)) == ("recovered", "softmax", 3)
    assert case.compute_max_error(result.model) < 1e-12


def test_line_scans_satisfy_constraints():
    schema = Schema(CONTINUOUS_SCHEMA.inputs, [Constraint({"a": 1, "b": -1}, -5)])

    def compute_score(a, b, c):
        assert np.all(a <= b - 5)
        return np.maximum(a - 70, 0) / 20 + np.log(b) / 3 - c / 50

    result = unlogit.recover(build_case(compute_score).function, schema)
    assert result.verdict == "recovered"
    assert build_case(compute_score, schema=schema).compute_max_error(result.model) < 1e-12


@pytest.mark.parametrize("budget", [45, 60, 90, 130, 200])
def test_small_budget_is_respected_without_a_false_recovered_verdict(budget):
    case, batch_sizes = plant_random_case(2), []

    def record_and_predict(rows):
        batch_sizes.append(len(rows))
        return case.function(rows)

    result = unlogit.recover(record_and_predict, case.schema, budget)
    assert sum(batch_sizes) == result.queries <= budget
    assert result.verdict != "recovered" or case.compute_max_error(result.model) < 1e-9


@pytest.mark.parametrize("seed", [20044, 20264])
def test_early_overfit_with_step_products_is_not_classified_as_a_rule(seed):
    case = plant_random_case(seed)
    result = unlogit.recover(case.function, case.schema, seed=seed)
    assert result.verdict == "recovered"
    assert compute_relative_error(case, result.model) < 1e-10
