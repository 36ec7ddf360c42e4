import io
import json
import logging
import re
import sys
from importlib import import_module
from threading import Condition

import numpy as np
import pandas as pd
import pytest
from scipy import special

import unlogit
from unlogit.cli import commands, progress

# It only keeps a failing test from hanging.
TIMEOUT = 60
WEIGHTS = np.array([2.0, -1.5, 1.0])
ROWS = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (100, 3))).add_prefix("x")
TARGET_SOURCE = f"""
import logging, numpy as np
logging.basicConfig(level=logging.INFO)
predict = lambda rows: 1 / (1 + np.exp(-np.asarray(rows) @ {WEIGHTS.tolist()}))
"""


class ObservableStream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self._is_terminal, self._condition = is_terminal, Condition()

    def isatty(self):
        return self._is_terminal

    def write(self, text):
        with self._condition:
            self._condition.notify_all()
            return super().write(text)

    def wait_for_match(self, pattern):
        with self._condition:
            assert self._condition.wait_for(lambda: re.search(pattern, self.getvalue()), TIMEOUT), self.getvalue()


def replace_stderr(monkeypatch, delay, is_terminal=False):
    for name in ("_TERMINAL_DELAY", "_TERMINAL_INTERVAL", "_LOG_DELAY", "_LOG_INTERVAL"):
        monkeypatch.setattr(progress, name, delay)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := ObservableStream(is_terminal))
    return stream


@pytest.fixture
def input_files(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    ROWS.assign(p=special.expit(ROWS @ WEIGHTS)).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "progress_target.py").write_text(TARGET_SOURCE)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_activity_and_elapsed_time_are_shown_without_any_query(monkeypatch, is_terminal):
    stderr = replace_stderr(monkeypatch, 0.01, is_terminal)
    with progress.show_progress("Reading [bold]\x1b.csv"):
        logging.getLogger("unlogit.outer").info("step %d", 1)
        logging.getLogger("unlogit.inner").info("detail")
        stderr.wait_for_match(r"\[0:\d\d:\d\d\] Reading \[bold\]\?\.csv: step 1: detail")
        logging.getLogger("unlogit.outer").info("step %d", 2)
        stderr.wait_for_match(r"\.csv: step 2(?!:)")
    assert ("\x1b" in stderr.getvalue()) == is_terminal


def test_query_count_is_shown_with_the_budget(monkeypatch):
    stderr = replace_stderr(monkeypatch, 0.01)
    with progress.show_progress("Recovering", 5000) as listener:
        result = unlogit.recover(lambda rows: special.expit(rows @ WEIGHTS), ROWS, progress=listener)
        stderr.wait_for_match(rf"Recovering.* \({result.queries} of 5,000 queries\)\n")


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    ("arguments", "module", "function_name", "expected"),
    [
        ("recover progress_target:predict --data rows.csv", commands, "resolve_schema", "Reading the inputs"),
        ("recover progress_target:predict --data rows.csv", unlogit, "recover", "Recovering"),
        ("recover progress_target:predict --data rows.csv", "unlogit.storage", "save_with_flags", "Writing the report"),
        ("fit log.csv --answer p", commands, "read_log", "Reading log.csv"),
        ("fit log.csv --answer p", unlogit, "fit", "Fitting"),
        ("compare progress_target:predict log.csv --answer p --rows-only", unlogit, "compare", "Comparing"),
        ("audit progress_target:predict --data rows.csv", unlogit, "audit", "Auditing: simulating attacks on "),
    ],
)
def test_long_step_shows_progress_and_leaves_json_clean(
    command, monkeypatch, arguments, module, function_name, expected
):
    module = import_module(module) if isinstance(module, str) else module
    stderr, function = replace_stderr(monkeypatch, 0.01), getattr(module, function_name)

    def call_and_wait(*args, **kwargs):
        outcome = function(*args, **kwargs)
        stderr.wait_for_match(rf"\] {expected}")
        return outcome

    monkeypatch.setattr(module, function_name, call_and_wait)
    result = command(f"{arguments} --json")
    assert result.code == 0
    assert json.loads(result.out)


@pytest.mark.usefixtures("input_files")
def test_run_that_ends_before_the_delay_prints_no_progress(command, monkeypatch, caplog):
    stderr = replace_stderr(monkeypatch, 3600)
    assert command("audit progress_target:predict --data rows.csv --time-limit 0.5").code == 0
    assert stderr.getvalue() == ""
    assert not caplog.records


def test_library_is_silent_by_default(capsys, caplog):
    unlogit.audit(lambda rows: special.expit(rows @ WEIGHTS), ROWS, time_limit=0.5)
    assert capsys.readouterr() == ("", "")
    assert not caplog.records
