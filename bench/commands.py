"""Time and peak memory of every command, each in its own process, on models of 30 and 300 inputs."""

import gzip
import json
import re
import subprocess
import sys
import tempfile
from itertools import batched
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.cases import build_table_row

UNLOGIT = [sys.executable, "-m", "unlogit"]
MODELS_SOURCE = """
import numpy as np
from scipy.special import expit

def precise(rows):
    return expit(np.asarray(rows) @ np.load("weights.npy") + 0.2)

def rounded(rows):
    return precise(rows).round(2)

def labels(rows):
    return (precise(rows) > 0.5).astype(int)

def padded(rows):
    shift = 1.5 * (rows.group == " Private") + 0.5 * (rows.owner == "TRUE")
    return expit(np.asarray(rows.iloc[:, :-2]) @ np.load("weights.npy") + shift.to_numpy())

def drifted(rows):
    return expit(np.log(precise(rows) / (1 - precise(rows))) + 0.1 * np.asarray(rows)[:, 3])
"""
LIBRARY_FIT_SOURCE = """
import time, numpy as np, unlogit, models
rows = np.random.default_rng(0).uniform(-1, 1, (1_000_000, 30))
answers, start = models.rounded(rows), time.perf_counter()
print(unlogit.fit(rows, answers).verdict, time.perf_counter() - start)
"""
LIBRARY_RANKING_SOURCE = """
import time, pandas as pd, unlogit
log, start = pd.read_parquet("access.parquet"), time.perf_counter()
exposure = unlogit.rank_clients(log.filter(like="x"), log.p, log.client, times=log.time)
assert exposure.clients_above_threshold
print(time.perf_counter() - start)
"""
ACCESS_LOG_ROW_COUNTS = (2000, 200_000)
# A process's peak memory starts at that of its parent, so a minimal launcher process is the parent.
LAUNCHER_SOURCE = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss / 1024}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure_process(arguments, directory, expected_exit_code=0):
    """Return the seconds, peak megabytes and output of one process."""
    command = [sys.executable, "-S", "-c", LAUNCHER_SOURCE, *arguments]
    process = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if process.returncode != expected_exit_code:
        raise RuntimeError(
            f"{arguments} exited with {process.returncode}, expected {expected_exit_code}:\n{process.stdout}"
        )
    output, figures = process.stdout.rstrip().rsplit("\n", 1)
    seconds, megabytes = map(float, figures.split())
    return seconds, megabytes, output


def write_inputs(directory, input_count, log_row_count):
    rng = np.random.default_rng(input_count)
    weights = rng.normal(size=input_count) * 3 / np.sqrt(input_count)
    np.save(directory / "weights.npy", weights)
    (directory / "models.py").write_text(MODELS_SOURCE)
    rows = pd.DataFrame(rng.uniform(-1, 1, (log_row_count, input_count)).round(6)).add_prefix("x")
    rows[:200].to_csv(directory / "rows.csv", index=False)
    padded = rows[:200].assign(group=[" Federal", " Private"] * 100, owner=["TRUE"] * 50 + ["FALSE"] * 150)
    padded.to_csv(directory / "padded.csv", index=False)
    log = rows.assign(p=expit(rows @ weights + 0.2).round(2), client=rng.geometric(0.3, log_row_count).astype(str))
    log.to_csv(directory / "clients.csv", index=False)
    log.drop(columns="client").to_csv(directory / "log.csv", index=False)


def write_access_log(directory, row_count, batch_size=10):
    """Write a log of 30 skewed inputs, newest first, with a fallback answer in every 500 rows."""
    rng = np.random.default_rng(row_count)
    rows = pd.DataFrame(rng.lognormal(0, 0.5, (row_count, 30)).round(3)).add_prefix("x")
    answers = expit((rows - rows.mean()) @ rng.normal(0, 0.5, 30)).round(3).to_numpy(copy=True)
    answers[::500] = 0.5
    batch_count = row_count // batch_size
    clients = rng.geometric(0.3, batch_count).astype(str)
    times = pd.date_range("2026-01-01", periods=batch_count, freq="s")[::-1]
    log = rows.assign(p=answers, client=clients.repeat(batch_size), time=times.repeat(batch_size))
    log.to_parquet(directory / "access.parquet")
    with gzip.open(directory / "access.log.gz", "wt", compresslevel=1) as file:
        for index, records in enumerate(batched(rows.to_dict("records"), batch_size, strict=True)):
            line = {
                "time": times[index].isoformat(),
                "client": clients[index],
                "request": {"body": {"dataframe_records": records}},
                "response": {"predictions": answers[index * batch_size :][:batch_size].tolist()},
            }
            print(json.dumps(line), file=file)


def measure_access_logs(directory):
    arguments = ["fit", "access.log.gz", "--answer", "predictions", "--by", "client"]
    for row_count in ACCESS_LOG_ROW_COUNTS:
        setup = f"from bench.commands import *; write_access_log(Path({str(directory)!r}), {row_count})"
        measure_process([sys.executable, "-c", setup], Path(__file__).parents[1])
        _, megabytes, output = measure_process([sys.executable, "-c", LIBRARY_RANKING_SOURCE], directory)
        figures = {"library": (float(output.split()[-1]), megabytes)}
        figures["command, from batched JSON Lines in gzip"] = measure_process([*UNLOGIT, *arguments], directory)[:2]
        for interface, (seconds, megabytes) in figures.items():
            case = f"Ranking clients, {row_count:,} rows × 30 with bad rows, {interface}"
            yield build_table_row(case, "", f"{seconds:.1f} s, {megabytes:,.0f} MB")


def measure_http_recovery(directory):
    """Measure `recover` against `serve`, over HTTP."""
    command = [*UNLOGIT, "serve", "run", "--port", "0"]
    with subprocess.Popen(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            return measure_process([*UNLOGIT, "recover", server.stdout.readline().split()[2]], directory)
        finally:
            server.terminate()


def run_benchmark():
    data = "--data rows.csv"
    commands = {
        f"recover models:precise {data} --out run": 0,
        f"recover models:rounded {data}": 0,
        f"recover models:labels {data}": 0,
        "fit log.csv --answer p": 0,
        "fit clients.csv --answer p --by client": 0,
        f"compare run models:drifted {data}": 1,
        f"audit models:precise {data}": 0,
        "export run --to onnx --output model.onnx": 0,
        "export run --to sql --dialect bigquery --output model.sql": 0,
        f"recover model.onnx {data}": 0,
        f"recover models:precise {data} --out run --resume": 0,
        "recover models:padded --data padded.csv": 0,
        f"schema {data}": 0,
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        small, large, long = directories = [Path(temporary_directory, name) for name in ("small", "large", "long")]
        for directory in directories:
            directory.mkdir()
        # In a process of its own, since a child's peak memory starts from its parent's.
        sizes = [(str(small), 30, 2000), (str(large), 300, 20_000), (str(long), 30, 1_000_000)]
        setup = f"from bench.commands import *; [write_inputs(Path(path), *size) for path, *size in {sizes}]"
        measure_process([sys.executable, "-c", setup], Path(__file__).parents[1])
        seconds = median(measure_process([*UNLOGIT, "--help"], small)[0] for _ in range(5))
        yield build_table_row("`unlogit --help`", "under 0.3 s", f"**{seconds:.2f} s**", seconds < 0.3)
        seconds, megabytes, _ = measure_process([*UNLOGIT, "demo"], small)
        yield build_table_row(
            "`unlogit demo`", "under a minute", f"**{seconds:.0f} s**, {megabytes:.0f} MB", seconds < 60
        )
        _, megabytes, output = measure_process([sys.executable, "-c", LIBRARY_FIT_SOURCE], long)
        figures = {"library": (float(output.split()[-1]), megabytes)}
        figures["command, from CSV"] = measure_process([*UNLOGIT, "fit", "log.csv", "--answer", "p"], long)[:2]
        for interface, (seconds, megabytes) in figures.items():
            is_met = seconds < 10 and megabytes < 1500
            yield build_table_row(
                f"`fit`, 1,000,000 rounded rows × 30, {interface}",
                "10 s, 1.5 GB",
                f"**{seconds:.1f} s, {megabytes:,.0f} MB**",
                is_met,
            )
        yield from measure_access_logs(long)
        header, low, high = (f"v{index}" for index in range(100_000)), ["0.5"] * 100_000, ["1.5"] * 100_000
        (small / "wide.csv").write_text("".join(",".join(line) + "\n" for line in (header, low, high)))
        seconds, megabytes, _ = measure_process(
            [*UNLOGIT, "schema", "--data", "wide.csv", "--output", "wide.json"], small
        )
        measured, is_met = f"**{seconds:.1f} s, {megabytes:.0f} MB**", seconds < 5 and megabytes < 400
        yield build_table_row("`schema`, a CSV of 2 rows × 100,000 columns", "5 s, 400 MB", measured, is_met)
        for command, exit_code in commands.items():
            yield build_size_row(
                re.sub(r" --(data|output|out) \S+", "", command),
                [measure_process([*UNLOGIT, *command.split()], directory, exit_code) for directory in (small, large)],
            )
        yield build_size_row(
            "recover URL, against unlogit serve", [measure_http_recovery(small), measure_http_recovery(large)]
        )


def build_size_row(command, measurements):
    figures = (
        f"{input_count} inputs: {seconds:.1f} s, {megabytes:.0f} MB"
        for input_count, (seconds, megabytes, _) in zip((30, 300), measurements, strict=True)
    )
    return build_table_row(f"`unlogit {command}`", "", "; ".join(figures))
