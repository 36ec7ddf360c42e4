"""Recovery from ONNX and skops files written by real converters."""

import numpy as np
import onnx
import pandas as pd
import pytest
import skops.io
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import unlogit

SLOPES = np.array([0.5, -1.25, 0.75])
ROWS = np.random.default_rng(0).uniform(-2, 2, (60, 3))
SCORES = ROWS @ SLOPES + np.random.default_rng(1).logistic(size=60)


def recover_graph(directory, graph, rows=ROWS):
    onnx.save(graph, directory / "model.onnx")
    result = unlogit.recover(directory / "model.onnx", rows)
    assert result.verdict == "recovered"
    return result


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ([1, 3], "float32"),
        ([8, 3], "float32"),
        ([3], "float32"),
        (None, "float32"),
        (["N", 1, 3], "float64"),
        (["N", 3], "float16"),
    ],
)
def test_onnx_input_shapes_and_float_dtypes_are_supported(tmp_path, shape, dtype):
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node("Sigmoid", ["z"], ["p"])],
        "logit",
        [helper.make_tensor_value_info("x", element_type, shape)],
        [helper.make_tensor_value_info("p", element_type, None)],
        [numpy_helper.from_array(SLOPES[:, None].astype(dtype), "w")],
    )
    result = recover_graph(
        tmp_path, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    )
    low, high = result.coef_bounds
    assert np.all((low <= SLOPES) & (high >= SLOPES))


@pytest.mark.parametrize("zipmap", [True, False, "columns"])
@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"], [3, 10, 20]])
def test_each_onnx_output_layout_preserves_classes_and_coefficient_signs(tmp_path, zipmap, classes):
    labels = np.array(classes)[np.digitize(SCORES, [0] if len(classes) == 2 else [-1, 1])]
    estimator = LogisticRegression().fit(ROWS, labels)
    result = recover_graph(tmp_path, to_onnx(estimator, ROWS[:1].astype("float32"), options={"zipmap": zipmap}))
    assert result.model.classes_.tolist() == classes
    np.testing.assert_allclose(result.model.coef_, estimator.coef_, atol=1e-4)
    assert len(classes) > 2 or f"The score is for class {classes[1]!r}" in result.sentence()


def test_onnx_inputs_are_matched_by_normalised_name(tmp_path):
    rows = pd.DataFrame({"credit score": ROWS[:, 0], "count": (ROWS[:, 1] * 5).astype(int), "group": ["u", "v"] * 30})
    columns = make_column_transformer((OneHotEncoder(), ["group"]), ("passthrough", ["credit score"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(rows, SCORES > 0)
    result = recover_graph(tmp_path, to_onnx(pipeline, rows[:1]), rows.astype({"count": float}))
    np.testing.assert_allclose(result.model.predict_proba(rows), pipeline.predict_proba(rows), atol=1e-5)
    assert result.model.schema["count"].kind == "integer"
    with pytest.raises(unlogit.InputError, match="group"):
        unlogit.recover(tmp_path / "model.onnx", rows.drop(columns="group"))


def test_onnx_export_with_a_missing_level_round_trips(tmp_path):
    rows = pd.DataFrame({"x": [0.0, 1.0, 2.0], "group": ["u", "v", None]})
    exported_result = unlogit.recover(lambda batch: 0.7317 * batch.x + 1.5 * batch.group.isna(), rows)
    unlogit.export(exported_result, "onnx", tmp_path / "model.onnx")
    np.testing.assert_allclose(
        unlogit.recover(tmp_path / "model.onnx", rows).model.coef_, [[0.7317, 0, 1.5]], atol=1e-9
    )


def test_skops_file_loads_only_with_all_trusted_types(command):
    estimator = CalibratedClassifierCV(LinearSVC(), cv=2, ensemble=False).fit(ROWS, SCORES > 0)
    skops.io.dump(estimator, "model.skops")
    pd.DataFrame(ROWS).to_csv("rows.csv", index=False)
    untrusted_run = command("recover model.skops --data rows.csv --as-array")
    flags = untrusted_run.err.partition("name them: ")[2].partition(" (")[0]
    assert (untrusted_run.code, command(f"recover model.skops --data rows.csv --as-array {flags} --out run").code) == (
        2,
        0,
    )
    with pytest.raises(unlogit.InputError, match="does not trust"):
        unlogit.recover("model.skops", ROWS, trusted_types=flags.split()[1:2])
    for result in (unlogit.load("run"), unlogit.recover("model.skops", ROWS, trusted_types=flags.split()[1::2])):
        np.testing.assert_allclose(result.model.predict_proba(ROWS), estimator.predict_proba(ROWS), atol=1e-9)


def test_notes_name_the_class_of_a_single_decision_score(tmp_path):
    estimator = LinearSVC().fit(ROWS, np.where(SCORES > 0, "yes", "no"))
    result = recover_graph(tmp_path, to_onnx(estimator, ROWS[:1].astype("float32")))
    np.testing.assert_allclose(result.model.coef_, estimator.coef_, atol=1e-5)
    assert "The score is for class 'yes'" in result.notes[-1]
