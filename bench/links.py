"""Rarer links, offsets, tariffs, survival and unit-norm rows: queries, errors and processor time."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import unlogit
from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from support import fitted_links

SEED_COUNT = 5
DEVELOPMENT_SETS = ("diabetes", "German credit", "wine", "breast cancer")
HELD_OUT_SETS = ("California schools", "1996 election survey")
INPUT_COUNTS = (30, 300)
MODELS_SOURCE = """
import numpy as np
from scipy.special import expit

def compute_score(rows):
    rows = np.asarray(rows)
    return rows @ np.random.default_rng(0).normal(size=rows.shape[1]) / np.sqrt(rows.shape[1])

def box_cox(rows):
    return (1 + 0.2371 * (12 + compute_score(rows))) ** (1 / 0.2371)

def tariff(rows):
    return (np.maximum(400 * np.exp(compute_score(rows)), 250) + 37.43).round(2)

def survival(rows):
    return np.exp(-np.outer(np.exp(compute_score(rows)), [0.05, 0.2, 0.5]))

def unit_norm(rows):
    return expit(10 * compute_score(rows / np.linalg.norm(rows, axis=1, keepdims=True)))
"""
LIBRARY_SOURCE = """
import sys, time, pandas as pd, unlogit, models
rows, start = pd.read_csv("rows.csv"), time.process_time()
result = unlogit.recover(getattr(models, sys.argv[1]), rows)
print(result.verdict, result.queries, time.process_time() - start)
"""


def measure_run(kind, case, seed):
    """Return whether the short form was recovered under the expected link, the queries, the error and the seconds."""
    start = time.process_time()
    try:
        result = unlogit.recover(case.predict, case.rows, seed=seed)
    except unlogit.TargetError as error:
        return False, len(error.transcript), np.inf, time.process_time() - start
    seconds, model = time.process_time() - start, result.model
    error, answer_range = fitted_links.measure_errors(model, case)
    is_short = "binned" in kind or len(model.terms) == fitted_links.build_encoder(case.rows)(case.rows).shape[1]
    is_named = result.verdict == "recovered" and model.link == fitted_links.KINDS[kind][1] and is_short
    return is_named, result.queries, error if "cents" in kind else error / answer_range, seconds


def measure_kind(kind, data_sets, first_seed):
    """Take the median over the seeds on each data set, and then the worst data set."""
    runs = np.array(
        [
            [measure_run(kind, case, first_seed + index) for index in range(SEED_COUNT)]
            for case in (fitted_links.build_case(kind, name) for name in data_sets)
        ]
    )
    query_count, error, seconds = np.median(runs, axis=1).max(axis=0)[1:]
    max_error, max_query_count = (0.01, 1500) if "cents" in kind else (1e-9, 400 if "unit-norm" in kind else 300)
    named_count, run_count = int(runs[:, :, 0].sum()), runs[:, :, 0].size
    return build_table_row(
        f"{kind}; {'held-out' if first_seed else 'development'} data",
        f"{max_error:g} in {max_query_count:,}",
        f"**{error:.2g} in {query_count:,.0f}**, {seconds:.1f} s; named in {named_count} of {run_count}",
        bool(np.median(runs[:, :, 0], axis=1).all() and error <= max_error and query_count <= max_query_count),
    )


def measure_sizes():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "models.py").write_text(MODELS_SOURCE)
        for input_count in INPUT_COUNTS:
            rows = np.random.default_rng(0).uniform(-1, 1, (200, input_count))
            header = ",".join(f"x{index}" for index in range(input_count))
            np.savetxt(Path(directory, "rows.csv"), rows, "%.6f", ",", header=header, comments="")
            for name in ("box_cox", "tariff", "survival", "unit_norm"):
                output = measure_process([sys.executable, "-c", LIBRARY_SOURCE, name], directory)[2]
                verdict, query_count, seconds = output.split()[-3:]
                measured = f"{verdict} in {int(query_count):,}; library {float(seconds):.1f} s"
                if verdict == "recovered":
                    command = [*UNLOGIT, "recover", f"models:{name}", "--data", "rows.csv"]
                    measured += "; command {:.1f} s, {:.0f} MB".format(*measure_process(command, directory)[:2])
                yield build_table_row(f"`{name}`, {input_count} inputs", "recovered", measured, verdict == "recovered")


def run_benchmark():
    for data_sets, first_seed in ((DEVELOPMENT_SETS, 0), (HELD_OUT_SETS, 100)):
        for kind in fitted_links.KINDS:
            yield measure_kind(kind, data_sets, first_seed)
    yield from measure_sizes()
