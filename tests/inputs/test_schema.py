import numpy as np
import pandas as pd
import pytest

from unlogit import Constraint, Input, InputError, Schema
from unlogit.inputs import domain
from unlogit.inputs.containers import convert_from_codes, convert_to_codes

EXAMPLES = {
    "frame": pd.DataFrame(
        {
            7: np.array([0.1, 0.7], dtype="float32"),
            "count": np.array([2, 200], dtype="uint8"),
            "nullable": pd.array([1, 5], dtype="Int64"),
            "flag": [True, False],
            "maybe": pd.array([True, False], dtype="boolean"),
            "text": ["b", "a"],
            "object": pd.Series(["x", 3], dtype=object),
            "ordered": pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True),
        }
    ),
    "float32": np.array([[0.1, -3.3], [0.7, 9.1]], dtype="float32"),
    "integers": np.array([[1, -3], [4, 9]]),
    "objects": np.array([[1.5, "a", 2], [2.5, "b", 9]], dtype=object),
    "records": [{"age": 20, "region": "a"}, {"age": 60, "region": "b"}],
}


@pytest.mark.parametrize("sample_rows", [domain.sample_uniform, domain.sample_stratified, domain.sample_corners])
@pytest.mark.parametrize("name", EXAMPLES)
def test_sampled_rows_keep_the_container_type_and_are_in_the_domain(name, sample_rows):
    examples = EXAMPLES[name]
    schema = Schema.from_examples(examples)
    codes = sample_rows(schema, 50, np.random.default_rng(0))
    rows = convert_from_codes(schema, codes)
    assert type(rows) is type(examples)
    assert (
        rows.dtypes.equals(examples.dtypes)
        if name == "frame"
        else getattr(rows, "dtype", 0) == getattr(examples, "dtype", 0)
    )
    assert np.array_equal(convert_to_codes(schema, rows), codes)
    assert domain.is_in_domain(schema, codes).all()


def test_levels_are_sorted_or_in_category_order_without_unused_levels():
    schema = Schema.from_examples(EXAMPLES["frame"])
    assert (schema["text"].levels, schema["ordered"].levels) == (("a", "b"), ("low", "high"))


def test_stratified_sample_includes_both_endpoints_of_every_range():
    schema = Schema([Input("a", low=-2, high=3), Input("b", "integer", 0, 1000)])
    rows = domain.sample_stratified(schema, 32, np.random.default_rng(0))
    assert (rows.min(axis=0).tolist(), rows.max(axis=0).tolist()) == ([-2, 0], [3, 1000])


def test_samples_satisfy_a_tight_constraint_and_have_full_rank():
    inputs = [Input(name, "integer", 0, 100) for name in "abcdef"]
    schema = Schema(inputs, [Constraint(dict.fromkeys("abcdef", 1), 30)])
    for sample_rows in (domain.sample_uniform, domain.sample_corners):
        rows = sample_rows(schema, 200, np.random.default_rng(0))
        assert rows.sum(axis=1).max() <= 30
        assert np.linalg.matrix_rank(rows) == 6


@pytest.mark.parametrize(
    ("build_invalid", "message"),
    [
        (lambda: Input("a", low=2, high=1), "low <= high"),
        (lambda: Input("a", "categorical"), "levels"),
        (lambda: Input("a", "float"), "continuous"),
        (lambda: Schema([Input("a"), Input("a")]), "must be unique"),
        (lambda: Schema([Input("a")], [Constraint({"b": 1})]), "not a numeric input"),
        (lambda: domain.compute_central_row(Schema([Input("a")], [Constraint({"a": 1}, -1)])), "infeasible"),
        (lambda: Schema.from_examples(pd.DataFrame({"on": pd.to_datetime(["2020-01-01"])})), "numbers"),
        (lambda: Schema.from_examples([[1, 2], [3]]), "differ in length"),
    ],
)
def test_invalid_schema_raises_input_error_with_the_cause(build_invalid, message):
    with pytest.raises(InputError, match=message):
        build_invalid()
