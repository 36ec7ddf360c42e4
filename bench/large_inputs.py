"""Seconds and peak memory of wide audits and of logs with many levels, each in a process of its own."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process, write_inputs

LIBRARY_AUDIT_SOURCE = """
import time, numpy as np
from scipy.special import expit
from unlogit import audit
weights = np.load("weights.npy")
rows, start = np.random.default_rng(1).uniform(-1, 1, (1000, len(weights))), time.perf_counter()
assert all(row.queries_99 for row in audit(lambda rows: expit(rows @ weights + 0.2), rows).defences)
print(time.perf_counter() - start)
"""
LIBRARY_FIT_SOURCE = """
import time, pandas as pd
from unlogit import fit
log, start = pd.read_csv("levels.csv", float_precision="round_trip"), time.perf_counter()
assert fit(log.drop(columns="p"), log.p).verdict in ("recovered", "partial")
print(time.perf_counter() - start)
"""


def measure_interfaces(title, source, arguments, directory, limits=None):
    """`limits` are seconds and megabytes."""
    _, megabytes, output = measure_process([sys.executable, "-c", source], directory)
    figures = {"library": (float(output.split()[-1]), megabytes)}
    figures["command"] = measure_process([*UNLOGIT, *arguments.split()], directory)[:2]
    for interface, figure in figures.items():
        target, measured = ("{:.1f} s, {:,.0f} MB".format(*pair) if pair else "" for pair in (limits, figure))
        yield build_table_row(f"{title}, {interface}", target, measured, limits and all(np.less(figure, limits)))


def run_benchmark():
    with tempfile.TemporaryDirectory() as name:
        directory, rng = Path(name), np.random.default_rng(2027)
        for input_count in (100, 300):
            write_inputs(directory, input_count, 200)
            arguments = "audit models:precise --data rows.csv"
            yield from measure_interfaces(f"`audit`, {input_count} inputs", LIBRARY_AUDIT_SOURCE, arguments, directory)
        codes, amounts = rng.integers(1000, size=200_000), rng.lognormal(size=200_000).round(2)
        log = pd.DataFrame({"amount": amounts, "region": [f"L{code}" for code in codes]})
        answers = expit(0.2 * amounts + rng.normal(size=1000)[codes] - 1)
        for kind, values, limits in (("precise", answers, (10, 1000)), ("4 decimals", answers.round(4), None)):
            log.assign(p=values).to_csv(directory / "levels.csv", index=False)
            title = f"`fit`, 200,000 rows with 1,000 levels, {kind}"
            yield from measure_interfaces(title, LIBRARY_FIT_SOURCE, "fit levels.csv --answer p", directory, limits)
