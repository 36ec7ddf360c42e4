import numpy as np
import pytest

import unlogit
from bench.cases import compute_agreement, compute_relative_error, train_cancer_pipeline, train_classifier
from support.logistic_target import NOISES, LogisticTarget, build_unit_box, compute_weight_error
from support.planted import ANSWER_KINDS, CLASS_NAMES, draw_random_trial, is_within_bounds, plant_target


@pytest.mark.parametrize("seed", range(3 * len(ANSWER_KINDS)))
def test_bounds_contain_true_weights_for_any_budget_and_answer_kind(seed):
    target, budget = draw_random_trial(seed)
    result = unlogit.recover(target, target.examples, budget, seed=seed)
    truth = target.compute_expected_weights(result)
    assert result.verdict != "mismatch"
    assert result.queries == target.query_count <= (budget or np.inf)
    assert result.verdict != "recovered" if truth is None else is_within_bounds(result, truth)


@pytest.mark.parametrize(("budget", "max_error"), [(400, 1e-4), (650, 1e-6)])
def test_two_decimal_answers_reach_max_error_within_budget(budget, max_error):
    model = train_classifier("cancer")
    result = unlogit.recover(
        lambda rows: model.predict_proba(rows).round(2), build_unit_box(30), budget, tolerance=1e-9
    )
    assert compute_relative_error(result.model, model) < max_error
    assert result.answers == "rounded to 0.01"


@pytest.mark.parametrize(("budget", "max_error"), [(450, 1e-3), (800, 1e-6)])
def test_labels_reach_max_error_up_to_scale_within_budget(budget, max_error):
    model = train_classifier("cancer")
    result = unlogit.recover(model.predict, build_unit_box(30), budget, tolerance=1e-9)
    assert compute_relative_error(result.model, model, up_to_scale=True) < max_error
    assert np.abs(result.model.coef_).max() == pytest.approx(1)
    assert any("positive factor" in note for note in result.notes)


def test_three_classes_are_recovered_from_labels():
    model = train_classifier("wine")
    result = unlogit.recover(lambda rows: CLASS_NAMES[model.predict(rows)], build_unit_box(13))
    assert (result.verdict, result.model.link) == ("recovered", "argmax")
    assert result.model(np.zeros((1, 13)))[0] == CLASS_NAMES[model.predict(np.zeros((1, 13)))[0]]
    assert compute_relative_error(result.model, model, up_to_scale=True) < 1e-3


def test_ten_classes_are_recovered_from_two_decimals():
    model = train_classifier("digits")
    result = unlogit.recover(lambda rows: model.predict_proba(rows).round(2), build_unit_box(64), 1000)
    assert compute_relative_error(result.model, model) < 4e-3
    assert compute_agreement(result.model, model) > 0.995


def test_recovery_batches_queries_stops_at_tolerance_and_records_history():
    model, batch_sizes = LogisticTarget(20), []
    result = unlogit.recover(
        lambda rows: batch_sizes.append(len(rows)) or model(rows).round(2), model.box, tolerance=1e-2
    )
    query_counts, widths = zip(*result.history, strict=True)
    assert result.verdict == "recovered"
    assert 1e-3 < widths[-1] == result.bounds.width <= 1e-2
    assert list(query_counts) == sorted(query_counts)
    assert len(batch_sizes) < result.queries / 8
    assert np.median(result.bounds.high - result.bounds.low) / 2 < 100 * np.median(
        abs(result.model.weights - model.weights)
    )


@pytest.mark.parametrize("seed", range(3))
def test_class_covering_a_thousandth_of_the_domain_is_recovered(seed):
    model = LogisticTarget(12, seed)
    rows = np.random.default_rng(seed).uniform(-1, 1, (100_000, 12))
    model.intercept = -np.quantile(rows @ model.coef, 0.999)
    examples = np.vstack([model.box, rows[:50], rows[np.argmax(rows @ model.coef)]])
    result = unlogit.recover(lambda x: model.compute_scores(x) > 0, examples, seed=seed)
    assert result.verdict == "recovered"
    assert is_within_bounds(result, model.direction)


@pytest.mark.parametrize(
    "format_answers", [lambda p: p.round(2), lambda p: p.argmax(axis=1)], ids=["rounded", "labels"]
)
@pytest.mark.parametrize("tolerance", [1e-3, 1e-9])
def test_bounds_cover_float32_round_off_under_coarse_answers(format_answers, tolerance):
    pipeline, rows, weights = train_cancer_pipeline()
    result = unlogit.recover(
        lambda x: format_answers(pipeline.predict_proba(x.astype(np.float32))), rows, 1500, tolerance
    )
    if result.model.link == "threshold":
        weights = weights / np.abs(weights[0, 1:] * np.ptp(rows, axis=0) / 2).max()
    assert result.verdict == ("recovered" if tolerance == 1e-3 else "partial")
    assert is_within_bounds(result, weights)


def test_identity_link_bounds_cover_rounding_and_truncation():
    model = LogisticTarget(3, size=20)
    for quantise in (np.round, np.floor):
        result = unlogit.recover(lambda rows, quantise=quantise: quantise(model.compute_scores(rows)), model.box)
        assert is_within_bounds(result, model.weights)
        assert result.open[0] == "intercept"
        assert any("rounding down" in note for note in result.notes)
    explicit_result = unlogit.recover(
        lambda rows: np.floor(model.compute_scores(rows)), model.box, answer_kind="truncated:1"
    )
    assert explicit_result.verdict == "recovered"
    assert is_within_bounds(explicit_result, model.weights)


def test_integer_lattice_gives_partial_verdict_with_note():
    rows = np.array([[0, 0, 0], [3, 3, 3]])
    result = unlogit.recover(lambda x: x @ [1.0, 0.62, -0.37] > 1.9, rows)
    assert result.verdict == "partial"
    assert any("inputs are discrete" in note for note in result.notes)
    assert result.queries < 150
    assert is_within_bounds(result, np.array([[-1.9, 1.0, 0.62, -0.37]]) / 1.5)


def test_a_constant_label_is_not_a_recovery():
    result = unlogit.recover(lambda rows: np.zeros(len(rows), dtype=int), build_unit_box(3), budget=200)
    assert result.verdict in ("partial", "unverified")
    assert np.isinf(result.coef_bounds).all()
    assert any("the same" in note for note in result.notes)


@pytest.mark.parametrize("budget", [2, 3, 4])
def test_model_fitted_to_one_label_predicts_only_that_label(budget):
    result = unlogit.recover(lambda rows: np.full(len(rows), "no"), build_unit_box(5), budget)
    assert set(result.model(np.random.default_rng(0).uniform(-1, 1, (10_000, 5)))) == {"no"}


def test_label_and_confidence_layout_is_preserved():
    target = plant_target("logit", "confidence")
    result = unlogit.recover(target, target.examples)
    actual, expected = result.model(target.examples)[0], target(target.examples)[0]
    assert actual == {"label": expected["label"], "confidence": pytest.approx(expected["confidence"], abs=0.006)}


def test_twenty_integer_labels_are_recovered_as_classes():
    weights = np.random.default_rng(0).normal(size=(20, 6))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    result = unlogit.recover(lambda rows: (rows @ weights.T).argmax(axis=1), build_unit_box(6), tolerance=0.05)
    rows = np.random.default_rng(1).uniform(-1, 1, (2000, 6))
    assert np.mean(result.model(rows) == (rows @ weights.T).argmax(axis=1)) > 0.99


@pytest.mark.parametrize("noise", NOISES)
def test_statistical_bounds_contain_true_weights_under_noise(noise):
    model, rng = LogisticTarget(5), np.random.default_rng(0)
    result = unlogit.recover(lambda x: NOISES[noise](model.compute_scores(x), rng.normal(size=len(x))), model.box, 1500)
    assert (result.verdict, result.bounds.kind) == ("partial", "statistical")
    assert is_within_bounds(result, model.weights)
    assert compute_weight_error(result, model.weights) < 0.03


def test_noisy_softmax_is_recovered():
    target, rng = plant_target("softmax"), np.random.default_rng(0)

    def predict_noisy(rows):
        probabilities = target(rows)
        return probabilities + 0.01 * rng.normal(size=probabilities.shape)

    result = unlogit.recover(predict_noisy, target.examples, 1500, tolerance=0.05)
    assert (result.verdict, result.model.link) == ("recovered", "softmax")
    assert is_within_bounds(result, target.compute_expected_weights(result))


@pytest.mark.parametrize("names", [[10, 20, 30, 40], [101, 205, 340, 999]])
def test_arbitrary_integers_can_be_class_labels(names):
    weights = np.array([[1, 0.2, 0], [-1, 0.3, 0.1], [0.1, 1, 0.5], [0, -1, -0.3]])
    result = unlogit.recover(lambda rows: np.array(names)[(rows @ weights.T).argmax(axis=1)], build_unit_box(3))
    assert (result.verdict, result.model.classes_.tolist()) == ("recovered", names)


def test_few_unevenly_spaced_integers_are_recovered_as_scorecard():
    rows = np.array([[100, 18], [20_000, 80]])
    result = unlogit.recover(
        lambda x: 500 + 33 * (x[:, 0] >= 3447) - 12 * (x[:, 0] >= 9000) + 7 * (x[:, 1] >= 35), rows
    )
    assert (result.verdict, result.model.link) == ("recovered", "identity")


@pytest.mark.parametrize(
    ("kind", "seed", "budget"), [("truncated", 59, 230), ("truncated", 73, 202), ("5% steps", 201776, 331)]
)
def test_one_vs_rest_bounds_hold_where_a_class_saturates(kind, seed, budget):
    target = plant_target("ovr", kind, "lattice", seed)
    result = unlogit.recover(target, target.examples, budget, seed=seed)
    assert result.model.link == "ovr"
    assert is_within_bounds(result, target.compute_expected_weights(result))


@pytest.mark.parametrize("seed", [200167, 200209, 200289, 200310, 200671])
def test_clipped_or_hidden_classes_do_not_refute_one_vs_rest(seed):
    target, budget = draw_random_trial(seed)
    result = unlogit.recover(target, target.examples, budget, seed=seed)
    assert target.family == "ovr"
    assert result.verdict != "mismatch"
    assert result.verdict == "unverified" or is_within_bounds(result, target.compute_expected_weights(result))
