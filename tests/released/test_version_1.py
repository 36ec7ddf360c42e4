"""The files that commit 9921a3c stored, in `version_1/`, load completely and resume. They are never regenerated."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer

import unlogit
from support.http_server import run_mock_server
from support.released_targets import (
    ROWS,
    RUNS,
    TEMPLATE,
    predict_floored,
    predict_precise,
    predict_rounded,
    predict_shifted,
    respond_with_score,
)
from unlogit.cli.main import app
from unlogit.models.transforms import Clip
from unlogit.serialization.result_file import encode_result

STORED_DIRECTORY = Path(__file__).with_name("version_1")
MODEL_FORM_PATTERN = re.compile(r"\w+ regression|a linear score against a threshold")
NUMBER_PATTERN = re.compile(r"\d+(?:\.\d+)?(?:e-\d+)?")
RESULT_DIRECTORIES = sorted(
    str(path.parent.relative_to(STORED_DIRECTORY)) for path in STORED_DIRECTORY.rglob("result.json")
)


def read_query_log(directory):
    return [json.loads(line) for line in (directory / "queries.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", RESULT_DIRECTORIES)
def test_every_stored_key_and_query_is_loaded(tmp_path, name):
    stored, result = (
        json.loads((STORED_DIRECTORY / name / "result.json").read_text()),
        unlogit.load(STORED_DIRECTORY / name),
    )
    loaded = json.loads(json.dumps(encode_result(result)))
    # The summary is derived on loading, so its wording may change, but not its verdict, model form or figures.
    stored_summary = stored.pop("summary")
    assert loaded["summary"].startswith(f"{stored['verdict'].capitalize()}: ")
    assert MODEL_FORM_PATTERN.findall(stored_summary)[0] in loaded["summary"]
    assert set(NUMBER_PATTERN.findall(stored_summary)) <= set(NUMBER_PATTERN.findall(loaded["summary"]))
    assert {key: loaded[key] for key in stored} == stored | {"version": 2}
    unlogit.save(result, tmp_path)
    assert read_query_log(tmp_path) == read_query_log(STORED_DIRECTORY / name)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes_with_all_its_answers(tmp_path, name):
    (target, inputs, _), directory = RUNS[name], shutil.copytree(STORED_DIRECTORY / name, tmp_path / name)
    result = unlogit.recover(target, inputs, 600, out=directory, resume=True)
    stored_lines = read_query_log(STORED_DIRECTORY / name)
    assert read_query_log(directory)[: len(stored_lines)] == stored_lines
    assert name == "mismatch" or result.bounds.width <= unlogit.load(STORED_DIRECTORY / name).bounds.width
    assert result.queries == len(read_query_log(directory))
    assert result.verdict == {"mismatch": "mismatch", "labels": "partial"}.get(name, "recovered")


def test_a_stored_audit_resumes(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "audit", tmp_path / "audit")
    audit = unlogit.audit(predict_precise, ROWS, fail_under=100, time_limit=1, out=directory, resume=True)
    assert (
        audit.gate.outcome
        == json.loads((STORED_DIRECTORY / "audit/audit.json").read_text())["gate"]["outcome"]
        == "failed"
    )
    np.testing.assert_allclose(
        audit.result.model.weights, unlogit.load(STORED_DIRECTORY / "audit").model.weights, atol=1e-12
    )


def test_stored_endpoint_run_requires_same_request_and_redacts_token(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "endpoint", tmp_path / "endpoint")
    with run_mock_server(respond_with_score) as server:
        run_file = directory / "run.json"
        run_file.write_text(run_file.read_text().replace("http://127.0.0.1:48321", server.url))
        url = f"{server.url}/hooks/Zq7madeUp91xTokenAb/score?country=de"
        with pytest.raises(unlogit.InputError, match="different request body"):
            unlogit.recover(
                unlogit.Endpoint(url, template=TEMPLATE.replace("risk", "price")), ROWS, out=directory, resume=True
            )
        result = unlogit.recover(unlogit.Endpoint(url, template=TEMPLATE), ROWS, out=directory, resume=True)
    assert (result.verdict, len(server.requests)) == ("recovered", result.queries - 12)
    assert not any("Zq7madeUp91xTokenAb" in path.read_text() for path in directory.iterdir())


@pytest.mark.parametrize("suffix", ["json", "csv", "xlsx"])
def test_a_stored_schema_is_read(suffix):
    inputs = unlogit.Schema.from_examples(ROWS).inputs
    expected = unlogit.Schema(inputs, [unlogit.Constraint({"bmi": 1, "age": -1}, 20)])
    assert unlogit.read_schema(STORED_DIRECTORY / f"schema.{suffix}") == expected


def list_key_paths(value, path=()):
    if isinstance(value, list):
        return {key_path for item in value for key_path in list_key_paths(item, path)}
    if isinstance(value, dict):
        return {
            key_path for key, item in value.items() for key_path in {(*path, key), *list_key_paths(item, (*path, key))}
        }
    return set()


DOCUMENT_WRITERS = {
    "audit/audit.json": lambda: unlogit.audit(predict_precise, ROWS, fail_under=100, time_limit=1),
    "comparison/comparison.json": lambda: unlogit.compare(predict_precise, predict_rounded, ROWS),
    "difference/comparison.json": lambda: unlogit.compare(predict_precise, predict_shifted, ROWS, threshold=0.5),
    "clients/clients.json": lambda: unlogit.rank_clients(ROWS, predict_precise(ROWS), ["a", "b", "a"]),
}


@pytest.mark.parametrize("name", DOCUMENT_WRITERS)
def test_documents_keep_every_released_key(name):
    assert list_key_paths(json.loads((STORED_DIRECTORY / name).read_text())) <= list_key_paths(
        DOCUMENT_WRITERS[name]().to_json()
    )


def test_commands_keep_every_released_flag_and_default():
    commands = typer.main.get_command(app).commands
    for name, defaults in json.loads((STORED_DIRECTORY / "flags.json").read_text()).items():
        options = (option for option in commands[name].params if option.param_type_name == "option")
        assert defaults.items() <= {flag: str(option.default) for option in options for flag in option.opts}.items()


def test_floor_and_rounding_are_migrated_from_the_transcript():
    result = unlogit.load(STORED_DIRECTORY / "floored")
    assert result.model.transforms == (Clip(low=0.2),) and result.observation_model.rounding == "down"
    np.testing.assert_allclose(result.model(ROWS), predict_floored(ROWS), atol=1.5e-3)
