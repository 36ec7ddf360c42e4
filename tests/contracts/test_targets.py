"""The contract of every kind of target that a string can name. A new kind needs a branch in `target_text`."""

import numpy as np
import pandas as pd
import pytest

import unlogit
from support.http_server import collect_replies, run_mock_server
from support.local_targets import MODEL_CELLS, SQL_PROBABILITY, write_program, write_query, write_workbook
from support.released_targets import ROWS, predict_precise, predict_shifted, respond_with_score
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.domain import sample_uniform
from unlogit.inputs.schema import infer_schema
from unlogit.serve import Server
from unlogit.targets.resolve import TARGET_KINDS, resolve_target

SCHEMA = infer_schema(ROWS)


@pytest.fixture(params=[*TARGET_KINDS, "pmml"])
def target_text(request, tmp_path):
    """The string that names `predict_precise` as a target of each kind."""
    match request.param:
        case "url":
            with run_mock_server(respond_with_score) as server:
                yield server.url
        case "result":
            unlogit.recover(predict_precise, ROWS, out=tmp_path / "run")
            yield str(tmp_path / "run")
        case "model file":
            unlogit.export(unlogit.recover(predict_precise, ROWS), "skops", tmp_path / "model.skops")
            yield str(tmp_path / "model.skops")
        case "pmml":
            unlogit.export(unlogit.recover(predict_precise, ROWS), "pmml", tmp_path / "model.pmml")
            yield str(tmp_path / "model.pmml")
        case "program":
            yield write_program(tmp_path, "for row in rows: print(score(row))")
        case "sql":
            yield write_query(tmp_path, f"SELECT {SQL_PROBABILITY} FROM inputs")
        case "workbook":
            yield write_workbook(tmp_path, {"Model": MODEL_CELLS}) + "#B4"
        case "function":
            yield "support.released_targets:predict_precise"


def test_target_answers_each_row_once_and_again_after_closing(target_text):
    target, batch = resolve_target(target_text), DenseBatch(sample_uniform(SCHEMA, 9, np.random.default_rng(0)))
    first_replies = collect_replies(target.query_batch(SCHEMA, batch), {})
    target.close()
    np.testing.assert_equal(collect_replies(target.query_batch(SCHEMA, batch), {}), first_replies)
    target.close()
    assert sorted(first_replies) == list(range(9))


def test_target_is_recovered_and_resumes_without_new_queries(target_text, tmp_path):
    result = unlogit.recover(target_text, ROWS, out=tmp_path / "out")
    assert result.verdict == "recovered"
    np.testing.assert_allclose(result.model.predict_proba(ROWS)[:, 1], predict_precise(ROWS), rtol=1e-9)
    assert unlogit.recover(target_text, ROWS, out=tmp_path / "out", resume=True).queries == result.queries


def test_target_is_compared(target_text):
    assert unlogit.compare(target_text, predict_precise, ROWS, rows_only=True).same is True
    assert unlogit.compare(predict_shifted, target_text, ROWS, rows_only=True).differing_row_count == len(ROWS)


def test_target_is_served(target_text):
    record = {"age": 40, "bmi": 22.5, "region": "north"}
    with Server(target_text, ROWS) as server:
        prediction = server.build_reply(record)["prediction"]
    assert str(predict_precise(pd.DataFrame([record]))[0])[:10] in str(prediction)
