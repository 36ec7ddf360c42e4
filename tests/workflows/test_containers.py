"""The target receives rows with the examples' container type and dtypes, and may answer in those types."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import skops.io

import unlogit

FRAME = pd.DataFrame(
    {
        "age": [18, 40, 90, None],
        "income": [1.5, None, 3.25, 2.0],
        "owner": [True, False, None, True],
        "region": ["east", None, "west", "east"],
    }
)
DECIMALS = FRAME.assign(income=[Decimal("1.5"), None, Decimal("3.25"), Decimal(2)])
EXAMPLES = {
    "NaN": FRAME,
    "None": FRAME.assign(region=pd.Series(["east", None, "west", "east"], dtype=object)),
    "nullable": FRAME.convert_dtypes(),
    "Arrow-backed": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "Decimal": DECIMALS,
    "Arrow decimal": pa.table(DECIMALS).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow dictionary": pa.table(FRAME.astype({"region": "category"})).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow table": pa.table(FRAME.convert_dtypes()),
}


def describe_types(rows):
    if isinstance(rows, pa.Table):
        return set(rows.schema)
    cell_types = {(name, type(cell)) for name in rows if rows[name].dtype == object for cell in rows[name]}
    return {*rows.dtypes.items(), *cell_types}


def compute_probabilities(rows):
    frame = rows.to_pandas() if isinstance(rows, pa.Table) else rows
    age, income, owner, region = ([0 if pd.isna(cell) else cell for cell in frame[name]] for name in FRAME)
    effects = [{"east": 0, "west": 0.2, 0: 0.5}[level] for level in region]
    return 1 / (1 + np.exp(1 - np.array([age, income, owner], dtype=float).T @ [0.02, -0.3, 0.4] - effects))


@pytest.mark.parametrize("name", EXAMPLES)
def test_queries_keep_example_dtypes_and_the_skops_export_accepts_them(tmp_path, name):
    examples = EXAMPLES[name]

    def predict(rows):
        assert describe_types(rows) <= describe_types(examples)
        return compute_probabilities(rows)

    result = unlogit.recover(predict, examples)
    assert (result.verdict, result.model.schema.names) == ("recovered", tuple(FRAME))
    unlogit.export(result, "skops", tmp_path / "model.skops")
    estimator = skops.io.load(tmp_path / "model.skops")
    for probabilities in (result.model(examples), estimator.predict_proba(examples)[:, 1]):
        np.testing.assert_allclose(probabilities, compute_probabilities(examples), rtol=1e-9)
    with pytest.raises(ValueError, match="unknown categories"):
        estimator.predict_proba(FRAME.assign(region="typo"))


@pytest.mark.parametrize(
    "convert_answers",
    [pa.array, lambda values: pa.table({"score": values}), lambda values: pd.Series(values, dtype="double[pyarrow]")],
)
def test_answers_may_be_arrow_values(convert_answers):
    result = unlogit.recover(lambda rows: convert_answers(0.7317 * rows[:, 0]), np.array([[0.0], [1.0]]))
    assert result.model.coef_.ravel() == pytest.approx([0.7317])


def test_na_answer_raises_target_error():
    with pytest.raises(unlogit.TargetError, match="answered None"):
        unlogit.recover(lambda rows: [pd.NA] * len(rows), FRAME)


@pytest.mark.parametrize(
    "convert_answers", [lambda values: values, lambda values: values.round(2), lambda values: values > 0.5]
)
def test_every_query_is_a_multiple_of_an_inputs_step(convert_answers):
    schema = unlogit.Schema([unlogit.Input("x", low=-1.05, high=3, step=0.1), unlogit.Input("y", low=-9, high=9)])
    values = set()

    def predict(rows):
        values.update(rows.x)
        return convert_answers(1 / (1 + np.exp(0.3 * rows.y - 1.7 * rows.x + 0.2)))

    weights = unlogit.recover(predict, schema).model.coef_[0]
    assert weights[0] / weights[1] == pytest.approx(-1.7 / 0.3, rel=1e-2)
    assert values <= {multiple / 10 for multiple in range(-10, 31)}


def test_bounds_hold_for_a_high_dimensional_model_with_steps_and_rounded_answers():
    schema = unlogit.Schema([unlogit.Input(f"x{index}", high=10, step=0.1) for index in range(700)], container="array")
    weights = np.random.default_rng(0).normal(size=700) / 90
    result = unlogit.recover(lambda rows: (1 / (1 + np.exp((5 - rows) @ weights))).round(2), schema, 4000)
    low, high = result.coef_bounds
    assert np.all((low <= weights) & (weights <= high))
    assert np.corrcoef(result.model.coef_[0], weights)[0, 1] > 0.99
