"""Whether `compare` is right on planted faults and on faithful deployments, and its time on many rows."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from support.deployments import SIDE_KINDS, compare_deployment, draw_deployment

# Seeds that neither the tests nor any tuning used.
SEEDS = range(5000, 5300)
ROW_COUNTS = (100_000, 1_000_000)
MODEL_SOURCE = """
import numpy as np
from scipy.special import expit

def predict(rows):
    return expit(np.asarray(rows) @ np.load("weights.npy") + 0.2 + (np.asarray(rows)[:, 3] > 2.5))
"""
LIBRARY_SOURCE = """
import time, pandas as pd, unlogit, deployed
start = time.perf_counter()
assert unlogit.compare("documented.csv", deployed.predict, pd.read_parquet("rows.parquet"), rows_only=True).condition
print(time.perf_counter() - start)
"""


def compare_seed(seed, has_fault):
    deployment = draw_deployment(seed, has_fault)
    with tempfile.TemporaryDirectory() as directory:
        return deployment, compare_deployment(deployment, SIDE_KINDS[seed % len(SIDE_KINDS)], directory, seed=seed)


def measure_verdicts(seeds=SEEDS):
    verdicts, miscount = Counter(), 0
    for seed in seeds:
        deployment, comparison = compare_seed(seed, has_fault=True)
        verdicts[comparison.same] += 1
        miscount += comparison.differing_row_count != np.sum(deployment.compute_gaps() > comparison.tolerance)
        miscount += not comparison.differing_row_count
    yield build_table_row(
        f"{len(seeds)} planted faults",
        "none `Same`; the count of rows exact",
        f"{verdicts[True]} `Same`; {verdicts[False]} `Different`; {verdicts[None]} not established; {miscount} "
        "miscounted",
        not verdicts[True] + miscount,
    )
    verdicts = Counter(compare_seed(seed, has_fault=False)[1].same for seed in seeds)
    yield build_table_row(
        f"{len(seeds)} faithful deployments",
        "none `Different`",
        f"{verdicts[False]} `Different`; {verdicts[True]} `Same`; {verdicts[None]} not established",
        not verdicts[False],
    )


def write_inputs(directory, row_count):
    """Write skewed rows, a documented logit, and a deployment with a rule on 3% of the rows."""
    rng = np.random.default_rng(row_count)
    rows = pd.DataFrame(rng.lognormal(0, 0.5, (row_count, 30)).round(4)).add_prefix("x")
    weights = rng.normal(0, 0.3, 30)
    weights -= weights.mean()
    np.save(directory / "weights.npy", weights)
    (directory / "deployed.py").write_text(MODEL_SOURCE)
    pd.Series([0.2, *weights], ["intercept", *rows], name="coefficient").to_csv(
        directory / "documented.csv", index_label="term"
    )
    rows.to_parquet(directory / "rows.parquet")
    scores = expit(rows @ weights + 0.2 + (rows.x3 > 2.5))
    rows.assign(loan_id=np.arange(row_count), score=scores).to_parquet(directory / "scored.parquet")


def measure_seconds():
    commands = {
        "a function": "documented.csv deployed:predict --data rows.parquet --rows-only",
        "a scored table": "documented.csv scored.parquet --answer score --id loan_id --rows-only",
        "a function, with recovery": "documented.csv deployed:predict --data rows.parquet",
    }
    for row_count in ROW_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            setup = f"from bench.compare import *; write_inputs(Path({directory!r}), {row_count})"
            measure_process([sys.executable, "-c", setup], Path(__file__).parents[1])
            _, megabytes, output = measure_process([sys.executable, "-c", LIBRARY_SOURCE], directory)
            figures = {"a function, library": (float(output.split()[-1]), megabytes)}
            for side, arguments in commands.items():
                figures[f"{side}, command"] = measure_process([*UNLOGIT, "compare", *arguments.split()], directory, 1)[
                    :2
                ]
            figures["`deck`, command"] = measure_process(
                [*UNLOGIT, "deck", "documented.csv", "--data", "rows.parquet"], directory
            )[:2]
            for case, (seconds, megabytes) in figures.items():
                has_target = row_count == ROW_COUNTS[-1] and "recovery" not in case and "deck" not in case
                yield build_table_row(
                    f"{row_count:,} rows × 30 from Parquet, {case}",
                    "10 s, 1.5 GB" if has_target else "",
                    f"{seconds:.1f} s, {megabytes:,.0f} MB",
                    seconds < 10 and megabytes < 1500 if has_target else None,
                )


def run_benchmark():
    yield from measure_verdicts()
    yield from measure_seconds()
