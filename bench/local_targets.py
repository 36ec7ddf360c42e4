"""Programs, SQL queries and workbooks as targets: processor time of a recovery, and of scoring many rows."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
from scipy.special import expit

import unlogit
from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.schema import infer_schema
from unlogit.targets.resolve import resolve_target

PROGRAM_SOURCE = """
import csv, math, sys
rows = csv.reader(sys.stdin)
next(rows)
for row in rows:
    print(1 / (1 + math.exp(-sum(weight * float(cell) for weight, cell in zip({weights}, row)))))
"""
SCORED_ROW_COUNTS = {"program": (100_000, 1_000_000), "SQL": (100_000, 1_000_000), "workbook": (10_000, 100_000)}


def write_targets(directory, weights):
    """Write one logistic model in each form, and return the strings that name them."""
    (directory / "score.py").write_text(PROGRAM_SOURCE.format(weights=weights.tolist()))
    score = " + ".join(f"{weight:.17e} * x{index}" for index, weight in enumerate(weights))
    (directory / "score.sql").write_text(f"SELECT 1 / (1 + EXP(-({score}))) AS pd FROM inputs ORDER BY pd")
    workbook, count = openpyxl.Workbook(), len(weights)
    for index in range(count):
        workbook.active.append([f"x{index}", 0.5])
    coefficients = workbook.create_sheet("Weights")
    for weight in weights:
        coefficients.append([weight])
    workbook.active["F1"] = f"=1/(1+EXP(-SUMPRODUCT(B1:B{count},Weights!A1:A{count})))"
    workbook.save(directory / "book.xlsx")
    return {
        "program": "cmd:" + shlex.join([sys.executable, "-S", str(directory / "score.py")]),
        "SQL": str(directory / "score.sql"),
        "workbook": f"{directory / 'book.xlsx'}#F1",
    }


def get_processor_seconds():
    """Include child processes, since a program runs in them."""
    return sum(os.times()[:4])


def measure_recovery(kind, target, rows, weights, directory):
    case, start = f"{kind}, {len(weights)} inputs", get_processor_seconds()
    result = unlogit.recover(target, rows)
    seconds, error = get_processor_seconds() - start, np.abs(np.ravel(result.model.coef_) - weights).max()
    measured = f"{result.queries} queries, {seconds:.1f} s, error {error:.0e}"
    yield build_table_row(f"`recover()`: {case}", "1e-9", measured, result.verdict == "recovered" and error < 1e-9)
    start = get_processor_seconds()
    _, megabytes, _ = measure_process([*UNLOGIT, "recover", target, "--data", "rows.csv"], directory)
    yield build_table_row(
        f"`unlogit recover`: {case}", "", f"{get_processor_seconds() - start:.1f} s, {megabytes:.0f} MB"
    )


def measure_scoring(kind, target, rows, weights, row_count):
    codes, answers = np.random.default_rng(1).uniform(-1, 1, (row_count, len(weights))), np.full(row_count, np.nan)
    start = get_processor_seconds()
    for part in resolve_target(target).query_batch(infer_schema(rows), DenseBatch(codes)):
        answers[part.row_indices] = part.values
    seconds, error = get_processor_seconds() - start, np.abs(answers - expit(codes @ weights)).max()
    case = f"Scoring {row_count:,} rows × {len(weights)}: {kind}"
    return build_table_row(case, "1e-12", f"{seconds:.1f} s, error {error:.0e}", bool(error < 1e-12))


def run_benchmark():
    for input_count in (30, 300):
        rng = np.random.default_rng(input_count)
        weights = rng.normal(size=input_count) / np.sqrt(input_count)
        rows = pd.DataFrame(rng.uniform(-1, 1, (200, input_count))).add_prefix("x")
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            rows.to_csv(directory / "rows.csv", index=False)
            for kind, target in write_targets(directory, weights).items():
                yield from measure_recovery(kind, target, rows, weights, directory)
                for row_count in SCORED_ROW_COUNTS[kind] if input_count == 30 else ():
                    yield measure_scoring(kind, target, rows, weights, row_count)
