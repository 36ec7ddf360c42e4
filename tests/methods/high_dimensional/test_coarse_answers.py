import numpy as np
import pytest

import unlogit
from support.wide_models import make_range_examples, plant_wide_model


@pytest.mark.parametrize(
    ("link", "decimal_count", "max_queries_per_input"), [("logit", 2, 12), ("probit", 2, 12), ("logit", 4, 5)]
)
def test_rounded_answers_are_bisected(link, decimal_count, max_queries_per_input):
    planted = plant_wide_model(700, link)
    result = unlogit.recover(lambda rows: np.round(planted(rows), decimal_count), make_range_examples(700))
    assert (result.verdict, result.model.link) == ("recovered", link)
    assert (
        result.queries < 700 * max_queries_per_input
        and planted.compute_relative_error(result) < 1e-3
        and planted.is_within_bounds(result)
    )


def test_bounds_hold_for_truncated_answers():
    planted = plant_wide_model(700)
    result = unlogit.recover(lambda rows: np.floor(planted(rows) * 100) / 100, make_range_examples(700))
    assert (
        result.verdict in ("recovered", "partial")
        and planted.compute_relative_error(result) < 0.02
        and planted.is_within_bounds(result)
    )


def test_labels_are_bisected():
    planted = plant_wide_model(700, "threshold")
    result = unlogit.recover(lambda rows: np.array(["no", "yes"])[planted(rows)], make_range_examples(700))
    assert result.verdict == "recovered" and result.queries < 700 * 16
    assert planted.compute_relative_error(result) < 2e-3 and planted.is_within_bounds(result)


@pytest.mark.parametrize(
    ("link", "decimal_count", "max_query_count"), [("logit", 2, 800), ("logit", 5, 500), ("threshold", 0, 1500)]
)
@pytest.mark.parametrize("small_weight", [0, 1e-6, 3e-4])
def test_sparse_weights_need_few_coarse_queries(link, decimal_count, max_query_count, small_weight):
    planted = plant_wide_model(2000, link, nonzero_count=20)
    planted.weights[0, np.flatnonzero(planted.weights[0] == 0)[:3]] = small_weight
    result = unlogit.recover(lambda rows: np.round(planted(rows), decimal_count), make_range_examples(2000))
    assert (result.verdict, result.bounds.kind) == ("recovered", "sparse")
    assert (
        result.queries < max_query_count
        and planted.compute_relative_error(result) < 2e-3
        and planted.is_within_bounds(result)
    )


def test_nonlinear_decision_boundary_is_a_mismatch():
    planted = plant_wide_model(700, "threshold")
    result = unlogit.recover(lambda rows: planted(rows + 0.5 * rows**2), make_range_examples(700))
    assert result.verdict == "mismatch"


@pytest.mark.parametrize(("link", "score_count"), [("softmax", 5), ("ordinal", 3)])
def test_bounds_hold_for_rounded_multiclass_answers(link, score_count):
    planted = plant_wide_model(700, link, score_count=score_count, weight_scale=0.2)
    result = unlogit.recover(lambda rows: np.round(planted(rows), 3), make_range_examples(700))
    assert result.model.link == link and result.verdict in ("recovered", "partial")
    assert planted.compute_relative_error(result) < 0.05 and planted.is_within_bounds(result)


def test_small_budget_is_respected_and_bounds_hold():
    planted = plant_wide_model(700)
    result = unlogit.recover(lambda rows: np.round(planted(rows), 2), make_range_examples(700), budget=3000)
    assert result.verdict == "partial" and result.queries <= 3000 and planted.is_within_bounds(result)


def test_multiclass_labels_give_an_unverified_surrogate():
    planted, rows = plant_wide_model(620, "argmax", score_count=3), np.random.default_rng(0).uniform(-1, 1, (1000, 620))
    result = unlogit.recover(planted, make_range_examples(620), budget=2000)
    assert result.verdict == "unverified" and np.isinf(result.bounds.width)
    assert np.mean(result.model(rows) == planted(rows)) > 0.65


def test_third_label_at_extreme_scores_gives_a_partial_verdict():
    planted = plant_wide_model(700, "identity")
    upper_threshold = np.abs(planted.weights[0, 1:]).sum() / 2
    result = unlogit.recover(lambda rows: np.digitize(planted(rows), [0, upper_threshold]), make_range_examples(700))
    assert result.verdict == "partial"
    assert any("third label" in note for note in result.notes)


@pytest.mark.parametrize("seed", range(3))
def test_rare_class_in_top_class_answers_is_included_in_the_surrogate(seed):
    planted = plant_wide_model(650, "softmax", score_count=3, seed=seed)
    planted.weights[2, 0] -= 1

    def predict_top_class(rows):
        return [{"label": int(row.argmax()), "confidence": round(row.max(), 2)} for row in planted(rows)]

    result = unlogit.recover(predict_top_class, make_range_examples(650), budget=900, seed=seed)
    assert (result.verdict, len(result.model.classes_)) == ("unverified", 3)
