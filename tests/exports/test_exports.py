from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from support.models import (
    INJECTION_SCHEMA,
    NUMERIC_SCHEMA,
    build_all_term_kinds,
    build_planted_model,
    sample_test_codes,
)
from support.runtimes import RUNTIMES
from support.sql_contract import build_model
from unlogit.answers.answers import Layout
from unlogit.exports import FORMATS, export
from unlogit.inputs import containers
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.results.result import Result, Verdict
from unlogit.utils.errors import InputError

NOT_IN_SKLEARN = ("probit", "cloglog", "loglog", "ordinal", "ordinal-probit")
LINEAR_TERMS = Terms.from_schema(NUMERIC_SCHEMA)


@pytest.fixture
def run_export(tmp_path):
    def export_and_run(model, to, records):
        export(model, to, tmp_path / "model", overwrite=True)
        return RUNTIMES[to.partition("-")[0]](tmp_path / "model", model, records)

    return export_and_run


def assert_export_matches(run_export, model, to, codes=None):
    codes = sample_test_codes(model.schema) if codes is None else codes
    actual, expected = (
        run_export(model, to, containers.convert_to_records(model.schema, codes)),
        model.format_answers(model.compute_scores(codes)),
    )
    if model.family.output_kind == "labels":
        assert list(actual) == list(expected)
        assert set(expected) == set(model.classes_)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("to", RUNTIMES)
@pytest.mark.parametrize("family", LINKS)
def test_every_family_matches_model_in_each_runtime(run_export, family, to):
    model = build_planted_model(family, LINEAR_TERMS)
    if to == "skops" and (family in NOT_IN_SKLEARN or LINKS[family].base_family):
        with pytest.raises(InputError, match="Export to onnx, python, sql or csv"):
            assert_export_matches(run_export, model, to)
    else:
        assert_export_matches(run_export, model, to)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("to", RUNTIMES)
@pytest.mark.parametrize(("family", "unit"), [("logit", 100.0), ("softmax", 1.0), ("log", 1.0), ("bands", 1.0)])
def test_every_term_kind_is_exported_with_escaped_names(run_export, family, unit, to):
    codes = sample_test_codes(INJECTION_SCHEMA)
    codes[:3, 2] = 0, 2.5, -1e-300  # on the edges of bins
    assert_export_matches(run_export, build_planted_model(family, build_all_term_kinds(), unit), to, codes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("to", RUNTIMES)
@pytest.mark.parametrize("family", ["identity", "log", "logit"])
def test_multi_output_model_with_named_columns_is_exported(run_export, family, to):
    model = build_planted_model("softmax", Terms.from_schema(replace(NUMERIC_SCHEMA, container="frame")))
    assert_export_matches(run_export, replace(model, family=LINKS[family]), to)


@pytest.mark.parametrize("to", ["python", "sql", "onnx"])
@pytest.mark.parametrize("family", ["logit", "softmax", "probit", "cloglog", "loglog", "ordinal"])
def test_saturated_scores_do_not_overflow(run_export, family, to):
    model = build_planted_model(family, LINEAR_TERMS)
    assert_export_matches(run_export, replace(model, weights=model.weights * 1e6), to)


@pytest.mark.parametrize("to", RUNTIMES)
def test_model_with_1500_inputs_is_exported(run_export, to):
    schema = Schema([Input(f"x{i}") for i in range(1500)], container="array")
    assert_export_matches(
        run_export, build_planted_model("logit", Terms.from_schema(schema)), to, sample_test_codes(schema, 2)
    )


@pytest.mark.parametrize("to", ["sql", "onnx"])
def test_model_with_101_classes_is_exported(run_export, to):
    weights = np.random.default_rng(0).normal(size=(101, 4)) / [1, 1, 10, 100]
    assert_export_matches(
        run_export, Model(LINEAR_TERMS, LINKS["softmax"], weights, Layout("columns", column_count=101)), to
    )


@pytest.mark.parametrize("change", [{INJECTION_SCHEMA.names[4]: "unheard of"}, {INJECTION_SCHEMA.names[1]: None}])
def test_invalid_row_gives_null_nan_or_error(run_export, change):
    model = build_planted_model("logit", build_all_term_kinds())
    records = [containers.convert_to_records(INJECTION_SCHEMA, sample_test_codes(INJECTION_SCHEMA))[0] | change]
    assert run_export(model, "sql", records) == [None]
    assert np.isnan(run_export(model, "onnx", records)).all()
    with pytest.raises(ValueError, match=r"has no level|cannot be missing"):
        run_export(model, "python", records)


@pytest.mark.parametrize("shape", ["mapping", "confidence"])
def test_python_export_keeps_answer_layout(run_export, shape):
    model = build_planted_model("softmax", LINEAR_TERMS)
    model, row = replace(model, layout=replace(model.layout, shape=shape)), [0.5, 1.0, 2.0]
    assert run_export(model, "python", [row])[0] == pytest.approx(model([row])[0])


@pytest.mark.parametrize(
    ("dtype", "to", "tensor"),
    [("float64", "onnx", "double"), ("float32", "onnx", "float"), ("float64", "onnx-float32", "float")],
)
def test_onnx_input_matrix_has_dtype_of_examples(tmp_path, dtype, to, tensor):
    schema = Schema.from_examples(sample_test_codes(NUMERIC_SCHEMA).astype(dtype))
    export(build_planted_model("logit", Terms.from_schema(schema)), to, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert [(item.type, item.shape) for item in session.get_inputs()] == [(f"tensor({tensor})", ["rows", 3])]
    assert [item.type for item in session.get_outputs()] == ["tensor(string)", "tensor(double)"]


@pytest.mark.parametrize("to", FORMATS)
def test_existing_file_is_replaced_only_with_overwrite(tmp_path, to):
    path, model = tmp_path / f"model.{to}", build_planted_model("logit", LINEAR_TERMS)
    path.write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        export(model, to, path)
    assert path.read_text() == "mine"
    export(model, to, path, overwrite=True)
    assert path.read_bytes() != b"mine"
    assert list(tmp_path.iterdir()) == [path]


def test_export_header_states_verdict(tmp_path):
    export(
        Result(Verdict.UNVERIFIED, build_planted_model("logit", LINEAR_TERMS), None, "exact"), "sql", tmp_path / "m.sql"
    )
    assert "Unverified: the copy was not checked." in (tmp_path / "m.sql").read_text().splitlines()[0]


@pytest.mark.parametrize(
    ("classes", "sentinel"), [(("no", "yes"), "<invalid>"), ((0, 1), -1), ((-1, 1), -2), ((False, True), -1)]
)
def test_onnx_returns_sentinel_label_for_invalid_row(tmp_path, classes, sentinel):
    schema = Schema([Input("x", low=1, high=9), Input("group", "categorical", levels=("a", "b"))])
    model = replace(build_model(schema, "log(x) + group", "threshold"), layout=Layout("label", classes, 0))
    export(model, "onnx", tmp_path / "m.onnx")
    feed = {
        "x": np.array([[2.0, 2.0, np.nan, np.inf, 0.0]]).T,
        "group": np.array([["a", "typo", "a", "a", "a"]], object).T,
    }
    assert (
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feed)[0].tolist() == [classes[1]] + [sentinel] * 4
    )


@pytest.mark.parametrize("row", [[float("inf"), True], ["nan", True], [1.0, "False"], [1.0, 2]])
def test_python_raises_for_an_invalid_number_or_flag(run_export, row):
    model = build_model(Schema([Input("x"), Input("flag", "boolean")]), "[x >= 0.5] + flag")
    with pytest.raises(ValueError, match=r"not a finite number|has no level"):
        run_export(model, "python", [row])


@pytest.mark.parametrize("to", ["python", "sql", "onnx"])
def test_an_export_names_the_class_of_its_score(tmp_path, to):
    model = replace(build_planted_model("logit", LINEAR_TERMS), layout=Layout("columns", ("keep", 'drop"""\n'), 2))
    export(model, to, tmp_path / "model")
    assert b"The score is for class" in (tmp_path / "model").read_bytes()
    assert (
        len(
            RUNTIMES[to](
                tmp_path / "model",
                model,
                containers.convert_to_records(NUMERIC_SCHEMA, sample_test_codes(NUMERIC_SCHEMA)[:2]),
            )
        )
        == 2
    )
