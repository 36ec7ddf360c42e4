"""Ratios, curves and hundreds of bins before the score, in models that the real libraries fit to public data."""

import pickle
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.preprocessing import PowerTransformer, QuantileTransformer, SplineTransformer

import unlogit
from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from bench.trust import format_counts

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import fitted_curves as curves
from support.real_rows import DATA_SETS, plant_rule

INPUT_COUNT = 4
# Each run has its own data set and seed. No tuning used the second group.
RUNS = {
    "": [("diabetes", 1), ("breast cancer", 2), ("German credit", 3), ("diabetes", 4), ("breast cancer", 5)],
    ", other data": [
        ("wine", 21),
        ("California schools", 22),
        ("RAND health insurance", 23),
        ("1996 election survey", 24),
        ("California schools", 25),
    ],
}
MAX_SEARCH_SECONDS = 10
TARGET_SOURCE = """
import pathlib, pickle
estimator = pickle.loads(pathlib.Path("estimator.pkl").read_bytes())
def predict(rows):
    return estimator.predict_proba(rows)[:, 1]
"""

fit_engineered, fit_transformed = curves.fit_engineered_logit, curves.fit_transformed_logit
# Name, fitting function, largest error, the share of the rows that must be within it, and most queries.
CASES = [
    ("`min(a / max(b, g), c)`", partial(fit_engineered, curves.compute_capped_ratio), 1e-9, 1, 1500),
    ("`ln(a − b + c)`", partial(fit_engineered, curves.compute_log_difference), 1e-9, 1, 1500),
    ("`exp(x)`", partial(fit_engineered, curves.compute_exponential), 1e-6, 1, 600),
    ("`sin(x)`", partial(fit_engineered, curves.compute_sinusoid), 1e-6, 1, 600),
    ("`PowerTransformer`", partial(fit_transformed, PowerTransformer()), 1e-6, 1, 600),
    ("`SplineTransformer`, 20 B-splines", partial(fit_transformed, SplineTransformer(n_knots=18)), 1e-6, 1, 600),
    ("`tanh` of every input", partial(fit_engineered, curves.compute_sigmoids), 1e-6, 1, 600),
    ("`QuantileTransformer`", partial(fit_transformed, QuantileTransformer()), 1e-2, 0.99, 3000),
    ("The same, given half its training rows", curves.fit_quantile_logit_to_other_rows, 1e-2, 0.99, 3000),
    ("Explainable Boosting Machine", curves.fit_boosting_machine, 1e-12, 1, 2500),
]


def time_recovery(predict, rows, seed):
    start = time.process_time()
    return unlogit.recover(predict, rows, seed=seed), time.process_time() - start


def measure_case(name, fit_case, max_error, row_share, max_query_count, runs):
    figures, verdicts = [], Counter()
    for data_set, seed in runs:
        case = fit_case(data_set, INPUT_COUNT, seed)
        result, seconds = time_recovery(case.predict, case.rows, seed)
        error = np.quantile(case.compute_errors(result.model), row_share)
        figures.append((error, result.queries, seconds))
        verdicts["wrong" if result.verdict == "recovered" and error > max_error else str(result.verdict)] += 1
    error, query_count, seconds = np.median(figures, axis=0)
    return build_table_row(
        name,
        f"{max_error:g}{f' on {row_share:.0%} of rows' if row_share < 1 else ''} in {max_query_count:,}",
        f"{error:.0e} in {query_count:,.0f}, {seconds:.1f} s; {format_counts(verdicts)}",
        bool(error <= max_error and query_count <= max_query_count and not verdicts["wrong"]),
    )


def measure_scaling(input_count):
    """Breast cancer's 30 inputs are the most among the data sets."""
    rows, outcome = curves.select_columns("breast cancer", input_count, 0)
    estimator = curves.build_transformed_logit(PowerTransformer())
    case = curves.fit_classifier(estimator, rows, outcome)
    result, seconds = time_recovery(case.predict, rows, 0)
    error = case.compute_errors(result.model).max()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        rows.to_csv(directory / "rows.csv", index=False)
        (directory / "estimator.pkl").write_bytes(pickle.dumps(estimator))
        (directory / "target.py").write_text(TARGET_SOURCE)
        arguments = [*UNLOGIT, "recover", "target.py:predict", "--data", "rows.csv"]
        command_seconds, megabytes, _ = measure_process(arguments, directory)
    return build_table_row(
        f"`PowerTransformer`, {input_count} inputs",
        f"1e-06 in {150 * input_count:,}",
        f"{error:.0e} in {result.queries:,}, {seconds:.1f} s; the command {command_seconds:.1f} s, {megabytes:.0f} MB",
        bool(error <= 1e-6 and result.queries <= 150 * input_count),
    )


def measure_rule_search(answer_kind, seeds):
    cases = [(plant_rule(name, answer_kind, seed), seed) for name in DATA_SETS for seed in seeds]
    seconds = [time_recovery(case.predict, case.rows, seed)[1] for case, seed in cases]
    return build_table_row(
        f"The search on {len(cases)} planted rules, {answer_kind}",
        f"under {MAX_SEARCH_SECONDS} s",
        f"median {np.median(seconds):.1f} s, longest {max(seconds):.1f} s",
        max(seconds) < MAX_SEARCH_SECONDS,
    )


def run_benchmark():
    for suffix, runs in RUNS.items():
        for name, *case in CASES:
            yield measure_case(name + suffix, *case, runs)
    yield from map(measure_scaling, (3, 30))
    yield measure_rule_search("precise", range(100, 104))
    yield measure_rule_search("2 decimals", range(100, 102))
