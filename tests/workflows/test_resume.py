"""A run directory has one writer and one target, and resuming it loses nothing."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import unlogit
from support.http_server import SCHEMA, Reply, respond_to_record, run_mock_server
from support.released_targets import ROWS, predict_precise, predict_rounded, predict_wave
from unlogit.serialization.run_lock import lock_directory

BODY = '{"age": 1, "income": 2, "region": "east", "options": {"%s": "%s"}}'
FIRST_ID, SECOND_ID = "3fa85f64-5717-4562-b3fc-2c963f66afa6", "9b2e4c1d-0a7f-4e55-8c21-77d0c3f1be90"


def build_endpoint(url, location, name, value):
    return {
        "query": lambda: unlogit.Endpoint(f"{url}/score?{name}={value}"),
        "path": lambda: unlogit.Endpoint(f"{url}/{name}/{value}/score"),
        "header": lambda: unlogit.Endpoint(f"{url}/score", headers={name: value}),
        "cookie": lambda: unlogit.Endpoint(f"{url}/score", headers={"Cookie": f"{name}={value}"}),
        "body": lambda: unlogit.Endpoint(f"{url}/score", template=BODY % (name, value)),
    }[location]()


def respond_to_inputs(request):
    return respond_to_record(type("Request", (), {"json": {name: request.json[name] for name in SCHEMA.names}}))


@pytest.mark.parametrize("is_saved_afterwards", [False, True])
@pytest.mark.parametrize(
    ("location", "name", "first", "second"),
    [
        ("query", "country", "de", "fr"),
        ("query", "code", "de", "fr"),
        ("query", "deployment", FIRST_ID, SECOND_ID),
        ("path", "endpoints", FIRST_ID, SECOND_ID),
        ("header", "x-model", "a", "b"),
        ("header", "x-model-key", "champion", "challenger"),
        ("cookie", "tier", "gold", "basic"),
        ("body", "deployment", FIRST_ID, SECOND_ID),
    ],
)
def test_resume_rejects_a_different_model_at_the_same_url(tmp_path, location, name, first, second, is_saved_afterwards):
    with run_mock_server(respond_to_inputs) as server:
        result = unlogit.recover(
            build_endpoint(server.url, location, name, first), SCHEMA, 6, out=None if is_saved_afterwards else tmp_path
        )
        unlogit.save(result, tmp_path)
        with pytest.raises(unlogit.InputError, match=f"different .*{location}"):
            unlogit.recover(build_endpoint(server.url, location, name, second), SCHEMA, out=tmp_path, resume=True)
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("location", "name", "second"),
    [
        ("query", "api_key", SECOND_ID),
        ("header", "authorization", SECOND_ID),
        ("header", "x-request-id", SECOND_ID),
        ("cookie", "visitor", SECOND_ID),
        ("body", "token", SECOND_ID),
        ("path", "hooks", "${API_TOKEN}"),
        ("header", "x-tenant", "${API_TOKEN}"),
    ],
)
def test_resume_accepts_new_credentials(tmp_path, monkeypatch, location, name, second):
    monkeypatch.setenv("API_TOKEN", SECOND_ID)
    with run_mock_server(respond_to_inputs) as server:
        unlogit.recover(build_endpoint(server.url, location, name, FIRST_ID), SCHEMA, 6, out=tmp_path)
        result = unlogit.recover(build_endpoint(server.url, location, name, second), SCHEMA, out=tmp_path, resume=True)
    assert (result.verdict, result.queries) == ("recovered", len(server.requests))


def test_resume_distinguishes_estimators_and_lambdas_with_the_same_name(tmp_path):
    rows = np.array([[0.0], [1.0]])
    pairs = [
        [LinearRegression().fit(rows, [0.1, end]) for end in (1.3, 2.7)],
        [lambda rows: 1.3 * rows[:, 0], lambda rows: 2.7 * rows[:, 0]],
    ]
    for index, (first, second) in enumerate(pairs):
        unlogit.recover(first, rows, out=tmp_path / str(index))
        with pytest.raises(unlogit.InputError, match=r"different (estimator|target function)"):
            unlogit.recover(second, rows, out=tmp_path / str(index), resume=True)
        assert unlogit.recover(first, rows, out=tmp_path / str(index), resume=True).verdict == "recovered"


WRITERS = {
    "recover": lambda out: unlogit.recover(predict_precise, ROWS, out=out),
    "resume": lambda out: unlogit.recover(predict_precise, ROWS, out=out, resume=True),
    "audit": lambda out: unlogit.audit(predict_precise, ROWS, out=out),
    "compare": lambda out: unlogit.compare(predict_precise, predict_rounded, ROWS, out=out),
    "save": lambda out: unlogit.save(unlogit.recover(predict_precise, ROWS), out),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_locked_directory_is_rejected(tmp_path, writer):
    with lock_directory(tmp_path), ThreadPoolExecutor() as executor, pytest.raises(unlogit.InputError, match="in use"):
        executor.submit(WRITERS[writer], tmp_path).result()
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_a_run_locks_out_other_processes_until_it_ends(tmp_path):
    script = (
        "import sys; from unlogit.serialization.run_lock import lock_directory\nwith lock_directory(sys.argv[1]): pass"
    )
    messages = []

    def try_lock(exchange=None):
        if exchange is None or not messages:
            messages.append(subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True).stderr)

    unlogit.recover(predict_precise, ROWS, out=tmp_path, progress=try_lock)
    try_lock()
    assert [b"in use by another run" in messages[0], messages[1]] == [True, b""]


@pytest.mark.parametrize(
    "options", [{"budget": 5}, {"tolerance": 0.1}, {"family": "probit", "budget": 400}, {"check_rows": 0, "seed": 3}]
)
def test_resume_keeps_the_stronger_result(tmp_path, options):
    first = unlogit.recover(predict_rounded, ROWS, out=tmp_path)
    resumed = unlogit.recover(predict_rounded, ROWS, out=tmp_path, resume=True, **options)
    unlogit.save(resumed, tmp_path)
    for result in (resumed, unlogit.load(tmp_path)):
        assert result.verdict == "recovered"
        assert result.bounds.width <= first.bounds.width


def test_resume_with_a_small_budget_does_not_hide_a_mismatch(tmp_path):
    unlogit.recover(predict_wave, ROWS, 100, out=tmp_path)
    assert unlogit.recover(predict_wave, ROWS, 3, out=tmp_path, resume=True).verdict == "mismatch"


def test_a_stored_result_is_replaced_when_new_answers_refute_it(tmp_path):
    offsets = [0.0]

    def predict(rows):
        return predict_precise(rows.assign(age=rows.age + offsets[0]))

    unlogit.recover(predict, ROWS, out=tmp_path)
    offsets[0] = 9.0
    unlogit.recover(predict, ROWS, seed=1, out=tmp_path, resume=True)
    assert unlogit.load(tmp_path).verdict == "mismatch"


@pytest.mark.parametrize(
    ("failure", "first_index", "last_index"),
    [
        ({"notice": "try later"}, 20, 20),
        (Reply({"error": "db down"}, 500), 11, 10**6),
        (Reply(b"<p>The CSRF token has expired.</p><footer>From 5.9% APR</footer>"), 1, 10**6),
        ({"event_id": "a6e564216ab64a3d9dbeada801a5eee3"}, 1, 10**6),
    ],
)
def test_resume_queries_rows_with_unusable_replies_again(tmp_path, failure, first_index, last_index):
    with run_mock_server(
        lambda request: failure if first_index <= len(server.requests) <= last_index else respond_to_record(request)
    ) as server:
        try:
            unlogit.recover(unlogit.Endpoint(server.url, concurrency=1), SCHEMA, 40, out=tmp_path)
        except unlogit.TargetError:
            assert not (tmp_path / "result.json").exists()
        server.respond = respond_to_record
        resumed = unlogit.recover(unlogit.Endpoint(server.url), SCHEMA, 40, out=tmp_path, resume=True)
        uninterrupted = unlogit.recover(unlogit.Endpoint(server.url), SCHEMA, 40)
    assert (resumed.verdict, resumed.queries) == ("recovered", uninterrupted.queries)
    assert unlogit.load(tmp_path).queries == resumed.queries


def test_resume_discards_only_an_unusable_first_reply(tmp_path):
    with run_mock_server(
        lambda request: respond_to_record(request) if len(server.requests) > 1 else {"notice": "try later"}
    ) as server:
        with pytest.raises(unlogit.TargetError):
            unlogit.recover(unlogit.Endpoint(server.url), SCHEMA, out=tmp_path)
        result = unlogit.recover(unlogit.Endpoint(server.url), SCHEMA, out=tmp_path, resume=True)
    assert (result.verdict, result.queries) == ("recovered", len(server.requests) - 1)
    assert json.loads((tmp_path / "discarded.jsonl").read_text())["answer"] == {"notice": "try later"}


def test_a_wrong_answer_path_discards_nothing(tmp_path):
    with run_mock_server(respond_to_record) as server:
        unlogit.recover(unlogit.Endpoint(server.url), SCHEMA, 6, out=tmp_path)
        with pytest.raises(unlogit.TargetError, match="no match"):
            unlogit.recover(unlogit.Endpoint(server.url), SCHEMA, out=tmp_path, resume=True, answer="typo")
    assert len((tmp_path / "queries.jsonl").read_text().splitlines()) == 6


def test_a_failed_write_names_the_file_and_the_next_step(tmp_path):
    def block_log(exchange):
        (tmp_path / "queries.jsonl").rename(tmp_path / "moved.jsonl")
        (tmp_path / "queries.jsonl").mkdir()

    with pytest.raises(unlogit.InputError, match=r"Cannot write .*queries\.jsonl.*--resume") as raised:
        unlogit.recover(predict_precise, ROWS, out=tmp_path, progress=block_log)
    assert len(raised.value.transcript) > len((tmp_path / "moved.jsonl").read_text().splitlines())


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_resume_preserves_the_no_coefficients_flag(command, is_interrupted):
    pd.DataFrame({"age": [18.0, 90.0]}).to_csv("rows.csv", index=False)
    Path("model.py").write_text(
        "import os\ndef score(rows):\n"
        "    assert len(rows) < 9 or not os.path.exists('down')\n    return 0.7317 * rows.age"
    )
    if is_interrupted:
        Path("down").touch()
    assert command("recover model:score --data rows.csv --out run --no-coefficients --budget 30").code == (
        4 if is_interrupted else 0
    )
    Path("down").unlink(missing_ok=True)
    assert command("recover model:score --data rows.csv --out run --resume").code == 0
    assert json.loads(Path("run/result.json").read_text())["coef"] == pytest.approx([0.7317])
    assert "0.7317" not in Path("run/report.html").read_text()
