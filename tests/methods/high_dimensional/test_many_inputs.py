import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import unlogit
from support.wide_models import make_range_examples, plant_wide_model
from unlogit.inputs.batch import DeltaBatch
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Constraint, Schema


@pytest.mark.parametrize(
    ("link", "score_count", "max_queries_per_input"),
    [("logit", 1, 1), ("probit", 1, 1), ("log", 1, 1), ("softmax", 10, 1), ("ordinal", 3, 1), ("ovr", 3, 2.1)],
)
def test_each_link_is_recovered_in_linear_query_count(link, score_count, max_queries_per_input):
    planted = plant_wide_model(784, link, score_count=score_count)
    result = unlogit.recover(planted, make_range_examples(784, 0.0))
    assert (result.verdict, result.model.link) == ("recovered", link)
    assert (
        result.queries <= 784 * max_queries_per_input + 60
        and planted.compute_relative_error(result) < 1e-9
        and planted.is_within_bounds(result)
    )


def test_unchecked_bounds_cover_an_undetected_float32_cast():
    planted = plant_wide_model(1000)
    for budget in (1001, None):
        result = unlogit.recover(
            lambda rows: planted(rows.astype(np.float32)), make_range_examples(1000), budget=budget
        )
        assert result.model.link == "logit" and planted.is_within_bounds(result)
    assert result.verdict == "recovered"


def test_mostly_saturated_model_is_recovered():
    planted = plant_wide_model(800, weight_scale=3)
    planted.weights[0, 0] = 60
    result = unlogit.recover(planted, make_range_examples(800))
    assert result.verdict == "recovered" and result.queries < 900 and planted.compute_relative_error(result) < 1e-9


def test_sparse_examples_get_sparse_batches_and_a_compact_log(tmp_path):
    input_count, nonzero_counts = 20_000, []
    planted = plant_wide_model(input_count, weight_scale=1)

    def predict(rows):
        assert isinstance(rows, sparse.csr_matrix) and rows.dtype == np.int64
        nonzero_counts.append(rows.nnz)
        return planted(rows)

    result = unlogit.recover(predict, sparse.csr_matrix(make_range_examples(input_count, 0, 3)), out=tmp_path)
    assert (
        result.verdict == "recovered"
        and planted.compute_relative_error(result) < 1e-9
        and planted.is_within_bounds(result)
    )
    assert sum(nonzero_counts) < 3 * input_count and (tmp_path / "queries.jsonl").stat().st_size < 150 * input_count
    assert np.array_equal(unlogit.load(tmp_path).model.coef_, result.model.coef_)


def test_resumed_run_repeats_no_query(tmp_path):
    planted, batch_sizes = plant_wide_model(700), []

    def predict(rows):
        batch_sizes.append(len(rows))
        if len(batch_sizes) > 2 and not (tmp_path / "target_restored").exists():
            raise ConnectionError
        return planted(rows)

    with pytest.raises(unlogit.TargetError):
        unlogit.recover(predict, make_range_examples(700), out=tmp_path)
    (tmp_path / "target_restored").touch()
    first_run_call_count = len(batch_sizes)
    result = unlogit.recover(predict, make_range_examples(700), out=tmp_path, resume=True)
    assert (
        result.verdict == "recovered"
        and sum(batch_sizes[:2]) + sum(batch_sizes[first_run_call_count:]) == result.queries == 735
    )


def test_levels_missing_values_constants_and_constraints_are_recovered():
    numeric_inputs = [Input(f"x{index}", low=0, high=2, missing=index == 5) for index in range(650)]
    inputs = [*numeric_inputs, Input("fixed", low=3, high=3), Input("kind", "categorical", levels=("a", "b", "c"))]
    planted = plant_wide_model(650)

    def predict(frame):
        assert (frame.x0 <= frame.x1).all()
        score = frame.iloc[:, :650].fillna(1.5).to_numpy() @ planted.weights[0, 1:]
        return score + frame.kind.map({"a": 0, "b": 0.5, "c": -1}).to_numpy(dtype=float) + frame.fixed.to_numpy()

    result = unlogit.recover(predict, Schema(inputs, [Constraint({"x0": 1, "x1": -1})]))
    expected = np.r_[planted.weights[0, 1:], 0, 0.5, -1, 1.5 * planted.weights[0, 6]]
    assert result.verdict == "recovered" and result.open == ("intercept", "fixed")
    assert np.allclose(result.model.coef_, expected, rtol=0, atol=1e-9)
    assert np.all((result.coef_bounds[0] <= expected) & (expected <= result.coef_bounds[1]))


@pytest.mark.parametrize("nonzero_count", [None, 10])
def test_one_small_interaction_is_a_mismatch(nonzero_count):
    planted, weights = (
        plant_wide_model(1000, nonzero_count=nonzero_count),
        plant_wide_model(1000, nonzero_count=nonzero_count).weights,
    )

    def predict(rows):
        return planted.apply_inverse_link(rows @ weights[:, 1:].T + 1e-2 * rows[:, 7:8] * rows[:, 900:901])

    result = unlogit.recover(predict, make_range_examples(1000))
    assert (result.verdict, result.bounds, result.model.link) == ("mismatch", None, "logit")
    max_error = np.abs(result.model(result.counterexamples) - predict(result.counterexamples)).max()
    assert 0 < max_error == pytest.approx(result.misfit.worst)


def test_noisy_answers_are_a_mismatch_with_a_note():
    planted, rng = plant_wide_model(700, "identity"), np.random.default_rng(0)
    result = unlogit.recover(lambda rows: planted(rows) + rng.normal(0, 0.01, len(rows)), make_range_examples(700))
    assert result.verdict == "mismatch" and "Repeated rows" in result.notes[0]


def test_fit_rejects_too_many_inputs_and_texts():
    with pytest.raises(unlogit.InputError, match="use recover"):
        unlogit.fit(sparse.eye(5000, format="csr"), np.arange(5000.0))
    with pytest.raises(unlogit.InputError, match="recorded texts"):
        unlogit.fit(["one text", "another"], [0.2, 0.3])


def test_dataframe_batches_keep_column_names_and_dtypes():
    planted, examples = (
        plant_wide_model(700),
        pd.DataFrame(make_range_examples(700), dtype=np.float32).add_prefix("gene"),
    )

    def predict(frame):
        assert frame.dtypes.equals(examples.dtypes)
        return planted(frame.to_numpy())

    result = unlogit.recover(predict, examples)
    assert result.verdict == "recovered" and planted.is_within_bounds(result)


@pytest.mark.parametrize(("index", "value"), [(0, 1.5), (0, np.nan), (1, 0.5), (2, 0.1)])
def test_changes_outside_the_domain_are_detected(index, value):
    schema = Schema([Input("a"), Input("b", "integer"), Input("c", dtype="float32")])
    assert DeltaBatch.from_single_entries(np.zeros(3), np.array([index]), np.array([1.0])).is_in_domain(schema)
    assert not DeltaBatch.from_single_entries(np.zeros(3), np.array([index]), np.array([value])).is_in_domain(schema)
