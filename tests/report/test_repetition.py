"""The command and the Python program on each kind of page repeat its run."""

import importlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.linear_model import LogisticRegression

import unlogit
from support.report_cases import parse_report
from unlogit.serialization.schema_file import write_schema
from unlogit.serve import Server

MODULE_SOURCE = """
from scipy.special import expit

def score(rows):
    return expit(0.04 * rows["age"] - 2e-5 * rows["income"] - 1)

def score_again(rows):
    return expit(0.05 * rows["age"] - 2e-5 * rows["income"] - 1)

def score_array(rows):
    return rows[:, 0] * 2 + rows[:, 1]

def score_texts(texts):
    return [expit(text.count("Good") - 0.7 * text.count("dull")) for text in texts]

class Scorer:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, rows):
        return self.factor * rows["age"]
"""
_RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"age": _RNG.integers(18, 80, 60), "income": _RNG.uniform(1e4, 9e4, 60).round(2)})
CLIENTS = ["shop"] * 58 + ["app"] * 2
TEXTS = ["Good film here", "dull film here", "Good plot too", "very dull plot"]


@pytest.fixture
def models(command):
    Path("models.py").write_text(MODULE_SOURCE)
    module = importlib.import_module("models")
    ROWS.to_csv("rows.csv", index=False)
    ROWS.assign(p=module.score(ROWS)).to_csv("log.csv", index=False)
    ROWS.assign(p=module.score_again(ROWS), loan=[f"L{index}" for index in ROWS.index]).to_csv("it's.csv", index=False)
    write_schema(unlogit.Schema.from_examples(ROWS), "schema.json")
    for directory, predict in (("old", module.score), ("new", module.score_again)):
        unlogit.save(result := unlogit.recover(predict, ROWS), directory)
        unlogit.export(result, "csv", f"{directory}/card.csv")
    return module


def read_code(directory):
    page = BeautifulSoup(Path(directory, "report.html").read_text(), "html.parser")
    return [block.text for block in page.select("#reproduction pre")]


def read_run(directory):
    """Return the rows that were sent, in any order, and the findings. An audit's counts depend on its time limit."""
    run = {
        str(path.relative_to(directory)): sorted(str(json.loads(line)["row"]) for line in path.read_text().splitlines())
        for path in Path(directory).rglob("queries.jsonl")
    }
    for name in ("result", "comparison", "clients"):
        if (path := Path(directory, f"{name}.json")).exists():
            run[name] = json.loads(path.read_text())["summary"]
    if (path := Path(directory, "audit.json")).exists():
        audit = json.loads(path.read_text())
        run["audit"] = [audit["rate"], audit["threshold"], audit["gate"] and audit["gate"]["queries"]]
    return run


def run_page_command(command, directory):
    [line] = read_code(directory)
    return command(f"{line.removeprefix('unlogit ')} --out again")


@pytest.mark.parametrize(
    "arguments",
    [
        "recover models:score --data rows.csv --seed 3 --budget 90 --tolerance 0.01 --terms 'age + income'",
        "recover models:score --schema schema.json --per-record --check-rows 40 --no-coefficients",
        "recover models:score_array --data rows.csv --as-array",
        """recover models:score --data "it's.csv" --drop p --drop loan""",
        "recover old --data rows.csv",
        "audit models:score --data rows.csv --fail-under 100 --threshold 0.3 --opponent-rate 2 --time-limit 1",
        "fit log.csv --answer p --family logit",
        "compare models:score models:score_again --data rows.csv --threshold 0.5 --tolerance 0.001 --budget 900",
        "compare old/card.csv new/card.csv --data rows.csv",
        "compare old new --data rows.csv --rows-only",
        """compare old/card.csv "it's.csv" --answer p --id loan""",
    ],
)
def test_command_repeats_a_command_line_run(command, models, arguments):
    first = command(f"{arguments} --out first")
    assert first.code in (0, 1), first
    assert run_page_command(command, "first").code == first.code
    assert read_run("again") == read_run("first")


def test_command_repeats_a_ranking_of_clients(command, models):
    pd.read_csv("log.csv").assign(client=CLIENTS).to_csv("log.csv", index=False)
    assert command("fit log.csv --answer p --by client --agreement 0.9 --out first").code == 0
    assert run_page_command(command, "first").code == 0
    assert read_run("again") == read_run("first")


def test_command_repeats_a_run_on_texts(command, models):
    pd.DataFrame({"review": TEXTS, "stars": 1}).to_csv("rows.csv", index=False)
    assert command("recover models:score_texts --data rows.csv --text review --keep-case --out first").code == 0
    assert run_page_command(command, "first").code == 0
    assert read_run("again") == read_run("first")


def test_command_repeats_a_run_on_a_server(command, models):
    with Server(models.score, ROWS) as server:
        assert command(f"recover {server.url} --data rows.csv -H 'X-Api-Key: hunter2' --out first").code == 0
        assert "hunter2" not in Path("first/report.html").read_text()
        assert run_page_command(command, "first").code == 0
    assert read_run("again") == read_run("first")


@pytest.mark.parametrize(
    ("call", "has_command"),
    [
        ("recover(estimator, inputs, seed=2)", False),
        ("recover(estimator.predict_proba, inputs)", False),
        ("recover(models.Scorer(0.5), inputs)", False),
        ("recover(lambda rows: rows.age, inputs)", False),
        ("recover(models.score, inputs, 80)", True),
        ("audit(models.score, inputs, tolerance=0.01, time_limit=1)", False),
        ("compare(estimator, models.score, inputs, threshold=0.5)", False),
        ("compare(unlogit.load('old'), 'new/card.csv', inputs)", False),
        ("compare('old/card.csv', inputs.assign(p=models.score(inputs)), answer='p')", False),
        ("fit(rows, answers, 0.01)", True),
        ("rank_clients(rows, answers, clients, 0.9)", True),
    ],
)
def test_program_repeats_a_python_run(models, call, has_command):
    estimator = LogisticRegression().fit(ROWS, ROWS.age > 50)
    variables = {"inputs": ROWS, "rows": ROWS, "answers": models.score(ROWS), "clients": CLIENTS}
    scope = {"unlogit": unlogit, "models": models, "estimator": estimator, **variables}
    arguments = eval(f"(lambda *arguments, **_: arguments)({call.partition('(')[2]}", scope)
    unlogit.save(eval(f"unlogit.{call}", scope), "first")
    *commands, program = read_code("first")
    assert bool(commands) == has_command
    exec(program, {**variables, "target": arguments[0], "model_a": arguments[0], "model_b": arguments[1]})
    assert read_run("repeated-run") == read_run("first")


def test_recorded_flags_replace_the_placeholders(models):
    flags = {"": ["models:score"], "--data": "my rows.csv", "--drop": ["a", "b"], "--per-record": False}
    [block] = parse_report(unlogit.load("old"), flags=flags).select("#reproduction pre")
    assert block.text == "unlogit recover models:score --data 'my rows.csv' --drop a --drop b --seed 0"
