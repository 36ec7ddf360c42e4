import contextlib
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from support.models import NUMERIC_SCHEMA, build_all_term_kinds, build_planted_model, sample_test_codes
from unlogit.answers.transcript import Exchange, Transcript
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.schema import Schema
from unlogit.models.links import LINKS
from unlogit.models.terms import Terms
from unlogit.results.result import Bounds, Check, Misfit, Result, Settings, Verdict
from unlogit.serialization.result_file import decode_result, encode_result
from unlogit.utils.errors import InputError


def build_full_result(model) -> Result:
    rows = DenseBatch(sample_test_codes(model.schema, 4))
    return Result(
        Verdict.PARTIAL,
        model,
        Bounds(model.weights - np.inf, model.weights + 1 / 3, np.inf, "statistical"),
        "rounded to 0.01",
        Check(32, 16),
        Misfit(0.1, np.inf, rows, [{1: 0.5, "$number": "Infinity"}, "NaN"], [np.inf, [True, None]]),
        ("intercept",),
        ("A note.",),
        ((3, np.inf), (9, 0.1)),
        Settings("f", 100, 1e-6, 7, {"rate": np.inf, "terms": "a + b", "single": True}),
        Transcript([Exchange("solve", rows, np.zeros(len(rows)))]),
    )


def round_trip_result(result: Result) -> Result:
    return decode_result(json.loads(json.dumps(encode_result(result), allow_nan=False)), result.transcript)


@pytest.mark.parametrize("family", LINKS)
def test_result_round_trips(family):
    result = build_full_result(build_planted_model(family, build_all_term_kinds(), unit=100.0))
    loaded = round_trip_result(result)
    assert loaded.verdict == result.verdict
    assert loaded.answers == result.answers
    assert loaded.check == result.check
    assert loaded.open == result.open
    assert loaded.notes == result.notes
    assert loaded.history == result.history
    assert loaded.settings == result.settings
    assert loaded.queries == result.queries
    assert loaded.model.schema == result.model.schema
    assert loaded.model.family == result.model.family
    assert loaded.model.layout == result.model.layout
    assert loaded.model.unit == result.model.unit
    assert loaded.model.terms.items == result.model.terms.items
    np.testing.assert_equal(loaded.model.weights, result.model.weights)
    np.testing.assert_equal(vars(loaded.bounds), vars(result.bounds))
    assert (loaded.misfit.answered, loaded.misfit.predicted) == (result.misfit.answered, result.misfit.predicted)
    assert loaded.counterexamples.equals(result.counterexamples)


@pytest.mark.parametrize("classes", [(False, True), (0, 1), (0.0, 1.0), ("0", "1")])
def test_classes_keep_their_type(classes):
    model = build_planted_model("logit", Terms.from_schema(NUMERIC_SCHEMA))
    result = Result(Verdict.UNVERIFIED, replace(model, layout=replace(model.layout, classes=classes)), None, "")
    assert repr(round_trip_result(result).model.layout.classes) == repr(classes)


@pytest.mark.parametrize("examples", [np.eye(3, dtype=np.float32), sparse.csr_matrix(np.eye(3))])
def test_loaded_rows_keep_their_container(examples):
    result = build_full_result(build_planted_model("logit", Terms.from_schema(Schema.from_examples(examples))))
    loaded = round_trip_result(result)
    assert (type(loaded.counterexamples), loaded.counterexamples.dtype) == (type(examples), examples.dtype)
    assert np.array_equal(loaded.model(examples), result.model(examples))


def test_top_level_keys_are_plain_json():
    model = build_planted_model("identity", Terms.from_schema(NUMERIC_SCHEMA))
    data = encode_result(build_full_result(model))
    assert (data["verdict"], data["link"], data["queries_by_phase"]) == ("partial", "identity", {"solve": 12})
    assert dict(zip(data["terms"], data["coef"], strict=True))["x1"] == model.coef_[1]
    assert data["intercept_bounds"] == {"low": "-Infinity", "high": model.intercept_ + 1 / 3}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "Upgrade unlogit"),
        ({"format": "other"}, "not an unlogit result"),
        ({"coef": [[1.0]]}, "do not match the terms"),
        ({"coef": [[1.0, None, 2.0]]}, "invalid at coef"),
        ({"factors": [[{"curve": {"input": 3}}]]}, "input index 3 is out of range"),
        ({"verdict": "fine"}, "invalid at verdict"),
    ],
)
def test_corrupt_or_newer_result_raises_with_the_cause(change, message):
    with pytest.raises(InputError, match=message):
        decode_result(
            encode_result(build_full_result(build_planted_model("logit", Terms.from_schema(NUMERIC_SCHEMA)))) | change
        )


def test_corrupt_key_raises_only_input_error():
    data = encode_result(build_full_result(build_planted_model("softmax", build_all_term_kinds())))
    for key in data:
        for value in (None, -1, "x", [], [[]], {}, {"low": 1, "high": {}}):
            with contextlib.suppress(InputError):
                assert decode_result(data | {key: value}).sentence()
