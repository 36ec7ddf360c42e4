import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import unlogit
from unlogit.serve import Server
from unlogit.targets.rate_limiter import RateLimiter

MODELS_SOURCE = """
import numpy as np
from scipy.special import expit

def score(rows):
    print("scoring")
    return expit(0.04 * rows.age - 2e-5 * rows.income + 0.7 * (rows.region == "west") - 1)

def drifted(rows):
    return expit(0.05 * rows.age - 2e-5 * rows.income + 0.7 * (rows.region == "west") - 1)

def labels(rows):
    return score(rows) > 0.5

def wavy(rows):
    return expit(np.sin(rows.age * rows.income))

def broken(rows):
    raise RuntimeError("no database \\x1b[31m")

def words(texts):
    return expit([2 * text.split().count("good") - text.split().count("bad") + 0.123456789 for text in texts])
"""


@pytest.fixture(autouse=True)
def rows(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"age": rng.integers(18, 80, 60), "income": rng.uniform(1e4, 9e4, 60), "region": ["east", "west"] * 30}
    )
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "models.py").write_text(MODELS_SOURCE)
    return rows


def predict_probability(rows):
    return expit(0.04 * rows.age - 2e-5 * rows.income + 0.7 * (rows.region == "west") - 1)


def test_recover_prints_a_table_and_writes_the_run_directory(command):
    completed = command("recover models:score --data rows.csv --out run")
    assert completed.code == 0
    assert ["region=west", "0.7"] in [line.split()[:2] for line in completed.out.splitlines()]
    assert "Verdict: recovered" in completed.out
    assert {path.name for path in Path("run").glob("[!.]*")} == {
        "run.json",
        "queries.jsonl",
        "result.json",
        "report.html",
    }
    assert command("recover models:score --data rows.csv --out run").code == 2
    assert command("recover run --json").code == 0


def test_json_flag_prints_only_json_and_run_is_saved_to_a_default_directory(command):
    document = json.loads(command("recover models:score --data rows.csv --json").out)
    (directory,) = Path("unlogit-runs").iterdir()
    assert document == json.loads((directory / "result.json").read_text())
    assert (document["verdict"], document["queries"]) == ("recovered", 68)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("recover models:wavy --data rows.csv --budget 150", 3, "Counterexample"),
        ("recover models:broken --data rows.csv", 4, "no database ?[31m"),
        ("recover models:absent --data rows.csv", 2, "absent"),
        ("recover model.pkl --data rows.csv", 2, "not a URL"),
        ("recover models.py --data rows.csv", 2, "Pickles"),
        ("recover models:score --data absent.csv", 2, "absent.csv"),
        ("recover models:score", 2, "--data"),
        ("recover models:score --data rows.csv --budget 0", 2, "budget"),
        ("recover models:score --data rows.csv --out rows.csv", 2, "rows.csv"),
        ("recover models:score --data rows.csv --resume", 2, "--out"),
        ("recover models:score --data rows.csv --bogus", 2, "--bogus"),
        ("fit rows.csv --answer p", 2, "--answer"),
        ("export . --to sql --output model.sql", 2, "result.json"),
        ("serve --defence moat", 2, "moat"),
        ("compare models:score models:score --data rows.csv", 0, "Same"),
        ("compare models:score models:drifted --data rows.csv --threshold 0.5", 1, "differ in age"),
        ("compare models:score models:score --data rows.csv --budget 8", 3, "Not established"),
        ("audit models:score --data rows.csv --fail-under 100", 1, "Gate failed"),
        ("audit models:labels --data rows.csv --fail-under 4", 0, "Gate passed"),
        ("audit models:wavy --data rows.csv --fail-under 100 --budget 150", 3, "undecided"),
    ],
)
def test_exit_codes(command, arguments, exit_code, message):
    completed = command(arguments)
    assert completed.code == exit_code, completed
    assert message in (completed.err if exit_code in (2, 4) else completed.out), completed


def test_fit_reads_a_log_and_ranks_its_clients(command, rows):
    log = rows.assign(p=predict_probability(rows))
    log.to_csv("log.csv", index=False)
    log.assign(client=["busy"] * 58 + ["idle"] * 2).to_csv("access.csv", index=False)
    assert np.allclose(json.loads(command("fit log.csv --answer p --json --out run").out)["coef"], [[0.04, -2e-5, 0.7]])
    assert unlogit.load("run").queries == 60
    assert "1 of 2 clients has seen enough" in command("fit access.csv --answer p --by client").out


def test_a_schema_is_generated_edited_and_used(command):
    assert command("schema --data rows.csv --output schema.json").code == 0
    Path("schema.json").write_text(Path("schema.json").read_text().replace('"high": 79', '"high": 120'))
    assert command("recover models:score --schema schema.json --out run").code == 0
    assert unlogit.load("run").model.schema["age"].high == 120


def test_a_single_example_row_gives_a_schema_to_edit(command, rows):
    rows[:1].to_csv("one.csv", index=False)
    completed = command("recover models:score --data one.csv")
    assert (completed.code, "--schema schema.json" in completed.err) == (2, True)
    assert [entry["name"] for entry in json.loads(Path("schema.json").read_text())["inputs"]] == list(rows)


def test_exported_table_compares_equal_to_the_target(command):
    command("recover models:score --data rows.csv --out run")
    assert command("export run --to csv --output table.csv").code == 0
    assert command("compare table.csv models:score --data rows.csv").code == 0
    assert command("compare run models:drifted --data rows.csv").code == 1


def test_recover_accepts_a_skops_file(command, rows):
    from skops import io

    numbers = rows[["age", "income"]]
    model = LogisticRegression().fit(numbers, predict_probability(rows) > 0.5)
    io.dump(model, "model.skops")
    document = json.loads(command("recover model.skops --data rows.csv --drop region --json").out)
    assert np.allclose(document["coef"], model.coef_)


@pytest.mark.parametrize("data", ["texts.txt", "texts.csv --text review", "prose.csv"])
def test_recover_reads_example_texts(command, data):
    Path("texts.txt").write_text("good film\nbad plot\n")
    Path("prose.csv").write_text("review\na good film\nit was bad\n")
    Path("texts.csv").write_text("id,review\n1,good film\n2,bad plot\n")
    assert command(f"recover models:words --data {data} --out run").code == 0
    model = unlogit.load("run").model
    assert dict(zip(model.term_names, model.coef_[0], strict=True))["good"] == pytest.approx(2)


def test_a_dry_run_sends_nothing_and_shows_no_secret(command, rows):
    queried_rows = []

    def record_and_score(rows):
        queried_rows.append(rows)
        return predict_probability(rows)

    with Server(record_and_score, rows) as server:
        completed = command(f"recover {server.url} --data rows.csv --dry-run -H 'Authorization: Bearer hunter2hunter2'")
    assert (completed.code, queried_rows) == (0, [])
    assert '"region"' in completed.out
    assert "68 queries" in completed.out
    assert "Example rows will be sent" in completed.out
    assert "hunter2" not in completed.out + completed.err


def test_a_server_that_publishes_its_inputs_needs_no_data(command, rows):
    with Server(predict_probability, rows, "round:2") as server:
        completed = command(f"recover {server.url}")
    assert "Verdict: recovered" in completed.out
    assert "rounded to 0.01" in completed.out


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT])
def test_killed_run_resumes_without_repeating_recorded_queries(command, rows, stop_signal):
    queried_rows, log_path = [], Path("run/queries.jsonl")

    def predict_rounded(rows):
        queried_rows.extend(rows.to_dict("records"))
        return predict_probability(rows).round(2)

    with Server(predict_rounded, rows) as server:
        arguments = f"recover {server.url} --data rows.csv --out run"
        with subprocess.Popen([sys.executable, "-m", "unlogit", *arguments.split(), "--rate", "20"]) as process:
            while len(queried_rows) < 15 and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(stop_signal)
        recorded, initial_query_count = (
            [json.loads(line)["row"] for line in log_path.read_text().splitlines()],
            len(queried_rows),
        )
        completed = command(f"{arguments} --resume")
    assert process.returncode == (130 if stop_signal == signal.SIGINT else -stop_signal)
    assert len(recorded) >= initial_query_count - (0 if stop_signal == signal.SIGINT else 4)
    assert "Verdict: recovered" in completed.out
    assert not [row for row in queried_rows[initial_query_count:] if row in recorded]


def test_cli_import_does_not_load_large_dependencies():
    script = "import sys, unlogit.cli.main; print({'numpy', 'pandas', 'scipy', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_demo_recovers_and_audits_its_model(command):
    completed = command("demo --out run")
    assert completed.code == 0
    for expected in ("worst fractal dimension", "Verdict: recovered", "Queries: 95", "Labels only"):
        assert expected in completed.out
    assert completed.out.splitlines()[-1] == "Report: run/report.html"


@pytest.mark.parametrize("target", ["clock:score --per-record", "clock:score", "stored"])
def test_rate_limit_applies_to_local_targets(command, monkeypatch, target):
    pd.DataFrame({"age": [18.0, 90.0]}).to_csv("rows.csv", index=False)
    Path("clock.py").write_text("def score(rows):\n    return 0.7317 * rows['age']")
    command("recover clock:score --data rows.csv --out stored")
    rates, wait_for_turn = [], RateLimiter.wait_for_turn

    def record_rate(limiter: RateLimiter):
        rates.append(limiter.rate)
        return wait_for_turn(limiter)

    monkeypatch.setattr(RateLimiter, wait_for_turn.__name__, record_rate)
    completed = command(f"recover {target} --data rows.csv --rate 500 --budget 9 --json")
    assert rates == [500] * (json.loads(completed.out)["queries"] if "per-record" in target else 3)
