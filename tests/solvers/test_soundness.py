"""Bounds hold, `mismatch` is true and loops end, on models that are hard to fit."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import unlogit
from support.awkward_models import Outcome, compute_ordinal_probabilities, run_awkward_trial
from support.planted import is_within_bounds
from unlogit.models.transforms import Clip
from unlogit.numerics.support_function import bound_directions
from unlogit.observation.quantiser import infer_quantiser
from unlogit.solvers.hypothesis_set import HypothesisSet

BOX = np.array([[-1.0] * 3, [1.0] * 3])
SLOPES = np.array([1.5, -2.0, 0.7])


def compute_one_vs_rest(scores):
    return expit(scores) / expit(scores).sum(axis=1, keepdims=True)


def test_awkward_models_get_true_bounds_and_verdicts():
    outcomes = Counter(run_awkward_trial(seed) for seed in range(20))
    assert set(outcomes) <= {Outcome.HELD, Outcome.OTHER_FORM}
    assert outcomes[Outcome.HELD] >= 16


@pytest.mark.parametrize("round_score", [np.round, np.floor])
@pytest.mark.parametrize("decimal_count", [2, 4])
def test_bounds_hold_on_two_rounded_totals(round_score, decimal_count):
    schema = unlogit.Schema([unlogit.Input("flag", "boolean"), unlogit.Input("age", "integer", 18, 78)])
    weights, unit = np.array([[-0.06874283, -0.49393609, 0]]), 10.0**decimal_count
    result = unlogit.recover(
        lambda rows: round_score(unit * (weights[0, 0] + weights[0, 1] * rows.flag)) / unit, schema
    )
    assert result.verdict == ("recovered" if decimal_count == 4 else "partial")
    assert is_within_bounds(result, weights[:, : result.model.weights.shape[1]])


@pytest.mark.parametrize("seed", [401526, 401541, 600202, 601102, 601286, 601495])
def test_bounds_hold_where_an_output_takes_only_two_values(seed):
    assert run_awkward_trial(seed) in (Outcome.HELD, Outcome.OTHER_FORM)


@pytest.mark.parametrize(
    "seed", [600520, 600632, 600726], ids=["one-sided weight", "nearly constant one-vs-rest", "ceiling near 1"]
)
def test_bounds_and_limits_hold_at_extreme_scales(seed):
    assert run_awkward_trial(seed) is Outcome.HELD


@pytest.mark.parametrize("seed", [400226, 401687, 500777])
def test_noise_or_a_limit_is_not_excused_as_float32_roundoff_under_a_small_budget(seed):
    assert run_awkward_trial(seed) in (Outcome.HELD, Outcome.OTHER_FORM)


@pytest.mark.parametrize(("scale", "intercept"), [(0.2, 4), (0.2, 7), (0.02, -4)])
def test_saturated_one_vs_rest_is_recovered(scale, intercept):
    weights = scale * np.random.default_rng(0).normal(size=(4, 4)) + [intercept, 0, 0, 0]
    result = unlogit.recover(lambda x: compute_one_vs_rest(x @ weights[:, 1:].T + weights[:, 0]), BOX)
    assert (result.verdict, result.model.link) == ("recovered", "ovr")
    assert is_within_bounds(result, weights)


def test_bounds_cover_one_vs_rest_that_rounding_makes_look_like_softmax():
    weights = 0.02 * np.random.default_rng(1).normal(size=(3, 4))
    result = unlogit.recover(lambda x: compute_one_vs_rest(x @ weights[:, 1:].T + weights[:, 0]).round(3), BOX, 80)
    assert result.verdict == "partial"
    assert is_within_bounds(result, weights)
    assert "one-vs-rest" in " ".join(result.notes)


def test_noisy_ordinal_answers_are_not_read_as_softmax():
    rng, intercepts = np.random.default_rng(0), np.array([0.4, 0.0, -0.3])

    def predict(x):
        probabilities = compute_ordinal_probabilities(expit(0.2 * (x @ SLOPES)[:, None] + intercepts))
        return probabilities + rng.normal(0, 0.003, probabilities.shape)

    result = unlogit.recover(predict, BOX, 200)
    assert result.model.link == "ordinal"
    assert is_within_bounds(result, np.column_stack([intercepts, np.tile(0.2 * SLOPES, (3, 1))]))


def test_bounds_are_infinite_if_no_answer_tests_the_link():
    def predict(x):
        return ndtr(x @ SLOPES / 2)

    untested, stated = (unlogit.recover(predict, BOX, 4, family=family) for family in (None, "probit"))
    assert (untested.verdict, untested.bounds.width) == ("unverified", np.inf)
    assert "--family" in " ".join(untested.notes)
    assert stated.bounds.width < 1e-4
    assert is_within_bounds(stated, [np.r_[0, SLOPES / 2]])


def test_noise_is_diagnosed_within_a_tight_budget():
    rng = np.random.default_rng(0)
    result = unlogit.recover(lambda x: x @ SLOPES + rng.normal(0, 0.01, len(x)), BOX, 12)
    assert result.answers.startswith("noisy")
    assert is_within_bounds(result, [np.r_[0, SLOPES]])


def test_effect_below_the_noise_is_not_a_mismatch():
    rng = np.random.default_rng(0)
    result = unlogit.recover(lambda x: expit(6.5 + 0.02 * x @ SLOPES) + rng.normal(0, 0.003, len(x)), BOX, 200)
    assert result.verdict == "partial"
    assert is_within_bounds(result, [np.r_[6.5, 0.02 * SLOPES]])


@pytest.mark.parametrize("seed", range(3))
def test_noise_on_large_answers_is_not_read_as_float32(seed):
    rng = np.random.default_rng(seed)
    result = unlogit.recover(lambda x: 6e7 + 1e4 * x @ SLOPES + rng.normal(0, 300, len(x)), BOX, 200, seed=seed)
    assert result.answers.startswith("noisy")
    assert is_within_bounds(result, [np.r_[6e7, 1e4 * SLOPES]])


TIMESTAMP_ROWS = pd.DataFrame({"time": [1.7e9 + 0.5, 1.7e9 + 3600.5], "age": [18.5, 90.5]})


def compute_timestamp_scores(x):
    return -2 + 2 * (x.time.to_numpy() - 1.7e9) / 3600 + 0.02 * x.age.to_numpy()


def test_timestamp_input_does_not_excuse_a_step():
    def predict(x):
        return expit(compute_timestamp_scores(x) + 0.3 * (x.age.to_numpy() >= 65)).round(4)

    result, rows = unlogit.recover(predict, TIMESTAMP_ROWS, 700), pd.DataFrame({"time": 1.7e9 + 9, "age": [64, 66]})
    assert result.verdict == "recovered"
    assert np.allclose(result.model(rows), predict(rows), atol=1e-3)


def test_float32_answers_of_float64_timestamps_are_recovered():
    result = unlogit.recover(lambda x: expit(compute_timestamp_scores(x)).astype(np.float32), TIMESTAMP_ROWS)
    assert result.verdict == "recovered"
    assert is_within_bounds(result, [[-2 - 2 * 1.7e9 / 3600, 2 / 3600, 0.02]])


def test_timestamps_cast_to_float32_are_partial_with_true_bounds():
    result = unlogit.recover(
        lambda x: expit(compute_timestamp_scores(x.astype(np.float32).astype(float))), TIMESTAMP_ROWS, 150
    )
    assert result.verdict == "partial"
    assert "float32 roundoff" in " ".join(result.notes)
    assert is_within_bounds(result, [[-2 - 2 * 1.7e9 / 3600, 2 / 3600, 0.02]])


@pytest.mark.parametrize("decimals", [17, 4])
@pytest.mark.parametrize("clip", [Clip(low=0.1), Clip(high=0.7), Clip(0.2, 0.95), Clip(0.123456789, 0.612345678)])
def test_clip_on_the_second_of_two_columns_is_recovered(clip, decimals):
    def compute_columns(x):
        probabilities = np.clip(expit(x @ SLOPES), clip.low, clip.high)
        return np.column_stack([1 - probabilities, probabilities])

    result = unlogit.recover(lambda x: compute_columns(x).round(decimals), BOX)
    rows = np.random.default_rng(0).choice([-1, -0.3, 0.3, 1], (200, 3))
    assert (result.verdict, result.model.term_names) == ("recovered", ("x0", "x1", "x2"))
    assert np.allclose(result.model(rows), compute_columns(rows), atol=1e-3)
    assert is_within_bounds(result, [np.r_[0, SLOPES]])


def test_clip_that_one_logged_answer_shows_is_partial():
    rows = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    scores = rows @ SLOPES
    result = unlogit.fit(rows, np.maximum(scores, np.sort(scores)[:2].mean()))
    assert result.verdict == "partial"
    assert "single answer" in " ".join(result.notes)
    assert is_within_bounds(result, [np.r_[0, SLOPES]])


@pytest.mark.parametrize("seed", range(2))
def test_flags_that_depend_on_the_batch_are_a_mismatch(seed):
    rows, labels = load_iris(return_X_y=True)
    model = LogisticRegression(max_iter=2000).fit(rows, labels)
    result = unlogit.recover(
        lambda x: np.tile(np.isin([0, 1, 2], model.predict(x)), (len(x), 1)).astype(np.float32), rows, 400, seed=seed
    )
    assert result.verdict == "mismatch"


def test_cell_just_above_a_power_of_ten_has_the_step_of_its_own_decade():
    values = np.array([0.9874, 0.9986, 0.9991, 1.0, 1.001, 1.007, 1.012, 1.039])
    low, high = infer_quantiser(values[:, None], False).compute_cells(values[3:5], "nearest")
    assert np.allclose([low, high], [[0.99995, 1.0005], [1.0005, 1.0015]], rtol=0, atol=1e-9)


@pytest.mark.parametrize("max_gap", [1e-11, 1e-12, 1e-13])
def test_thin_polytope_with_an_unbounded_direction_keeps_its_points(max_gap):
    for rng in map(np.random.default_rng, range(40)):
        thin = rng.uniform(-1, 1, (60, 5))
        thin[:, 0] = rng.choice([-1, 1], 60)
        thin[:, 4] = -thin[:, 0]  # so the polytope contains (t, 0, 0, 0, t) for every t ≤ 5
        constraints, gaps = np.vstack([thin, [1, 0, 0, 0, 1]]), np.r_[max_gap * rng.uniform(0.1, 1, 60), 10]
        decrease, increase = bound_directions(constraints, gaps, 50.0, np.eye(5))
        assert np.all(increase >= [5, 0, 0, 0, 5])
        assert np.all(decrease >= [np.inf, 0, 0, 0, np.inf])


def test_zero_between_two_small_answers_has_a_whole_cell():
    values = np.array([-0.05, 0.0, 0.05])
    low, high = infer_quantiser(values[:, None], False).compute_cells(values[1:2], "nearest")
    assert np.allclose([low, high], [[-0.025], [0.025]])


def test_log_with_many_levels_gets_finite_bounds():
    rng, levels = np.random.default_rng(0), [f"P{index:03}" for index in range(150)]
    effects = np.r_[0, rng.normal(0, 0.5, 149)]
    rows = pd.DataFrame({"age": rng.uniform(18, 90, 3000), "postcode": np.resize(levels, 3000)})
    result = unlogit.fit(rows, expit(-2 + 0.03 * rows.age.to_numpy() + np.resize(effects, 3000)).round(4))
    assert result.bounds.width < 0.01
    assert is_within_bounds(result, [np.r_[-2, 0.03, effects[1:]]])


def test_loop_ends_if_every_comparison_changes_the_hypothesis(monkeypatch):
    fit_best_hypothesis, comparison_counts = HypothesisSet.fit_best_hypothesis, Counter()

    def select_alternative(self, dataset, force_comparison=False):
        estimate = fit_best_hypothesis(self, dataset)
        comparison_counts[len(dataset)] += force_comparison
        assert comparison_counts[len(dataset)] < 100
        return self.fit_alternatives(estimate)[0] if force_comparison else estimate

    monkeypatch.setattr(HypothesisSet, "fit_best_hypothesis", select_alternative)
    result = unlogit.recover(lambda x: (x @ SLOPES).round(2), BOX)
    assert is_within_bounds(result, [np.r_[0, SLOPES]])
