import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.models import INJECTION_SCHEMA
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Constraint, Schema
from unlogit.serialization.schema_file import (
    decode_schema,
    encode_schema,
    read_schema,
    write_draft_schema,
    write_schema,
)
from unlogit.utils.errors import InputError

SUFFIXES = ["json", "csv", "tsv", "xlsx", "parquet", "jsonl"]
LIPIDS = [Input("total", "integer", 130, 320), Input("hdl", "integer", 20, 100), Input("mean bp", high=200)]


def parse_lipid_constraints(text):
    return decode_schema(encode_schema(Schema(LIPIDS)) | {"constraints": [text]}).constraints


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_schema_round_trips(tmp_path, suffix):
    extra_inputs = [
        Input("dose", low=-0.1, high=1e-7, unit="µg", dtype="float32"),
        Input("digits", "categorical", levels=("1", "2")),
        Input("mixed", "categorical", levels=("a | b", "NA", 1.5, True)),
        Input("constant", "boolean", 1, 1),
        *(Input(f"x{index}") for index in range(150)),
    ]
    constraints = [
        Constraint({"hdl": 1, "total": -1}, -20),
        Constraint({INJECTION_SCHEMA.names[0]: -0.1, "dose": -3}, 2),
    ]
    schema = Schema([*INJECTION_SCHEMA.inputs, *LIPIDS, *extra_inputs], constraints, "records")
    write_schema(schema, tmp_path / f"schema.{suffix}")
    assert repr(read_schema(tmp_path / f"schema.{suffix}").inputs) == repr(schema.inputs)
    assert read_schema(tmp_path / f"schema.{suffix}") == schema


def test_identical_numbered_inputs_are_compressed_to_one_entry():
    schema = Schema([Input(f"x{index}") for index in range(20_000)])
    assert len(json.dumps(encode_schema(schema))) < 250
    assert decode_schema(encode_schema(schema)) == schema


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_unedited_draft_raises_with_the_missing_keys(tmp_path, suffix):
    write_draft_schema(
        ["age", {"name": "bmi", "low": 10}, {"name": "sex", "kind": "categorical"}], tmp_path / f"s.{suffix}"
    )
    with pytest.raises(InputError, match=r"low and high for \['age'\]; high for \['bmi'\]; levels for \['sex'\]"):
        read_schema(tmp_path / f"s.{suffix}")


def test_schema_table_accepts_aliases_and_decimal_commas(tmp_path):
    (tmp_path / "s.csv").write_text(
        "Our inputs\nName;Type;Min;Max;Levels;Missing\nbmi;Float;18,5;40;;Yes\nsex;;;;f, m;no\ntotal;int;0;9;;\n"
    )
    expected = [Input("bmi", low=18.5, high=40, missing=True), Input("sex", "categorical", levels=("f", "m"))]
    assert read_schema(tmp_path / "s.csv") == Schema([*expected, Input("total", "integer", 0, 9)])


def test_an_edited_schema_is_not_overwritten(tmp_path):
    write_schema(Schema(LIPIDS), tmp_path / "s.json")
    with pytest.raises(InputError, match="exists already"):
        write_draft_schema(["age"], tmp_path / "s.json")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hdl <= total - 20", [({"hdl": 1, "total": -1}, -20)]),
        ("Total/2 ≥ 3 hdl + mean bp", [({"hdl": 3, "mean bp": 1, "total": -0.5}, 0)]),
        ("-5 <= hdl < total", [({"hdl": -1}, 5), ({"hdl": 1, "total": -1}, -1)]),
    ],
)
def test_constraints_are_parsed(text, expected):
    assert parse_lipid_constraints(text) == tuple(Constraint(*pair) for pair in expected)


def test_constraint_is_formatted_with_positive_weights():
    schema = Schema(LIPIDS, [Constraint({"hdl": 1, "total": -1}, -20)])
    assert encode_schema(schema)["constraints"] == ["hdl <= total - 20"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade unlogit"),
        ({"inputs": [{"name": "a", "lo": 0}]}, r"inputs\[0\].lo"),
        ({"inputs": [{"name": "a", "low": 0, "high": 0.5, "dtype": "int64"}]}, "cannot hold its values"),
        ({"inputs": [{"name": "x0", "count": 10**12}]}, "Give between 1 and"),
        ({"constraints": ["hdl * total <= 3"]}, "cannot be read"),
        ({"constraints": ["hdl = total"]}, "cannot be read"),
        ({"constraints": ["hld <= total"]}, "Did you mean 'hdl'"),
    ],
)
def test_invalid_schema_raises_with_the_cause(change, message):
    with pytest.raises(InputError, match=message):
        decode_schema(encode_schema(Schema(LIPIDS)) | change)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"<>=+-*/` 0.2", "<=", "<=", "hdl", "total", "1e999"]), max_size=8).map("".join))
def test_any_parsed_constraint_round_trips(text):
    with contextlib.suppress(InputError):
        schema = Schema(LIPIDS, parse_lipid_constraints(text))
        assert decode_schema(encode_schema(schema)) == schema
