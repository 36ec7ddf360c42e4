import numpy as np
import pytest

import unlogit
from support.wide_models import PlantedWideModel, make_range_examples, plant_wide_model


@pytest.mark.parametrize(("link", "score_count"), [("logit", 1), ("probit", 1), ("identity", 1), ("softmax", 4)])
def test_20_of_2000_weights_take_under_300_queries(link, score_count):
    planted = plant_wide_model(2000, link, nonzero_count=20, score_count=score_count)
    result = unlogit.recover(planted, make_range_examples(2000))
    assert (result.verdict, result.model.link, result.bounds.kind) == ("recovered", link, "sparse")
    assert result.queries <= 300 and planted.compute_relative_error(result) < 1e-9 and planted.is_within_bounds(result)
    assert np.array_equal(result.model.weights != 0, planted.weights != 0)
    assert any("assume that they have no effect" in note for note in result.notes)


@pytest.mark.parametrize("magnitude", [1e-4, 1e-8, 1e-11, 1e-13, 1e-15])
@pytest.mark.parametrize("tiny_weight_count", [1, 60])
def test_tiny_weights_are_found_or_bounded(magnitude, tiny_weight_count):
    planted = plant_wide_model(1000, nonzero_count=10)
    zero_indices = np.flatnonzero(planted.weights[0] == 0)[:tiny_weight_count]
    planted.weights[0, zero_indices] = magnitude * np.random.default_rng(0).choice([-1, 1], tiny_weight_count)
    result = unlogit.recover(planted, make_range_examples(1000))
    assert result.verdict == "recovered" and planted.is_within_bounds(result)


@pytest.mark.parametrize("seed", range(4))
def test_equal_and_opposite_boolean_weights_do_not_cancel(seed):
    planted = plant_wide_model(1000, nonzero_count=30, seed=seed)
    planted.weights[:, 1:] = np.sign(planted.weights[:, 1:])
    result = unlogit.recover(planted, make_range_examples(1000, False, True), seed=seed)
    assert result.verdict == "recovered" and result.queries < 400 and planted.is_within_bounds(result)


def test_saturating_float32_weights_are_recovered():
    planted = plant_wide_model(1000, nonzero_count=10, weight_scale=20)
    weights = planted.weights.astype(np.float32)
    result = unlogit.recover(lambda rows: PlantedWideModel(weights)(rows.astype(np.float32)), make_range_examples(1000))
    assert result.verdict == "recovered" and result.queries < 400 and planted.is_within_bounds(result)


def test_sparse_model_is_recovered_with_fewer_queries_than_inputs():
    planted = plant_wide_model(60, nonzero_count=2)
    result = unlogit.recover(planted, make_range_examples(60), budget=45)
    assert result.verdict == "recovered" and planted.compute_relative_error(result) < 1e-9


def test_insufficient_budget_is_unverified_and_bounds_hold():
    planted = plant_wide_model(2000, nonzero_count=20)
    result = unlogit.recover(planted, make_range_examples(2000), budget=100)
    assert result.verdict == "unverified" and result.queries == 100 and planted.is_within_bounds(result)
    assert 0 < planted.compute_relative_error(result) < 1


@pytest.mark.parametrize("input_count", [50, 150, 1000])
def test_dense_model_takes_one_query_per_input(input_count):
    planted = plant_wide_model(input_count)
    result = unlogit.recover(planted, make_range_examples(input_count), budget=input_count + 1, family="logit")
    assert result.verdict == "unverified" and planted.compute_relative_error(result) < 1e-12
    assert result.bounds.width < 1e-3 and planted.is_within_bounds(result)
    assert unlogit.recover(planted, make_range_examples(input_count)).queries == input_count + 1 + 32 + 2
