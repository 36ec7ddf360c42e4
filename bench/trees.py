"""Trees, boosting and copies of other models, beside path-finding and plain retraining."""

import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import unlogit
from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from bench.tree_baselines import PathFinder, retrain_uniformly
from bench.trust import format_counts
from support.fitted_trees import fit_case
from support.real_rows import load_rows

# Seeds of the split, the fit and the run that no tuning used.
SEEDS = range(10, 15)
DATA_NAMES = ("breast cancer", "German credit")
# The kind, its options, the largest error, and the budget on each data set.
EXACT_CASES = (
    ("regression tree", {"depth": 8}, 1e-6, (7500, 2900)),
    ("classification tree", {"depth": 6}, 1e-6, (1600, 2400)),
    ("LightGBM", {"depth": 2}, 1e-6, (4000, 2500)),
    ("LightGBM", {"depth": 3}, 1e-6, (11_000, 8500)),
    ("XGBoost", {"depth": 3}, 2e-3, (17_000, 9000)),
    ("LightGBM", {"depth": 3, "decimal_count": 4}, 1e-2, (17_000, 9000)),
)
# The kind, the least agreement and the largest mean error, in 1,000 queries.
COPY_CASES = (("forest", 0.97, 0.04), ("SVM", 0.99, 0.015), ("network", 0.99, 0.015))
BOOSTED_SOURCE = """
import pandas as pd
from lightgbm import LGBMRegressor

rows = pd.read_csv("rows.csv")
response = (rows.rank(pct=True).iloc[:, :4] + 0.5).prod(axis=1)
predict = LGBMRegressor(n_estimators={tree_count}, max_depth=2, n_jobs=1, verbose=-1).fit(rows, response).predict
"""


def measure_exact_case(kind, options, max_error, data_name, budget):
    runs, verdicts = [], Counter()
    for seed in SEEDS:
        case, start = fit_case(kind, data_name, seed, **options), time.process_time()
        result = unlogit.recover(case.predict, case.examples, budget, seed=seed)
        runs.append((time.process_time() - start, result.queries, *case.measure_close_shares(result.model, max_error)))
        verdicts[str(result.verdict)] += 1
    seconds, query_count, even_share, real_share = np.median(runs, axis=0)
    if kind.endswith("tree"):
        finder = PathFinder(case).find_leaves(seed)
        baseline = f"path-finding {case.measure_close_shares(finder, max_error)[0]:.1%} in {len(finder.answers):,}"
    else:
        share = case.measure_close_shares(retrain_uniformly(case, 20_000, seed), 0.01)[0]
        baseline = f"retraining on 20,000: {share:.0%} within 0.01"
    return build_table_row(
        f"{kind}, depth {options['depth']}{', 4 decimals' * ('decimal_count' in options)}, {data_name}",
        f"{max_error:g} on 99.5% of even and 99% of real rows, in {budget:,} and 30 s",
        f"{even_share:.2%} and {real_share:.1%} in {query_count:,.0f}, {seconds:.0f} s; "
        f"{format_counts(verdicts)}; {baseline}",
        even_share >= 0.995 and real_share >= 0.99 and seconds < 30,
    )


def measure_explainable_model(data_name, max_query_count):
    """Without a budget, since the tables have no use until they are complete."""
    runs, verdicts = [], Counter()
    for seed in SEEDS:
        case = fit_case("Explainable Boosting Machine", data_name, seed, max_bins=256, interactions=3)
        start = time.process_time()
        result = unlogit.recover(case.predict, case.examples, seed=seed)
        runs.append((time.process_time() - start, result.queries, *case.measure_close_shares(result.model, 1e-6)))
        verdicts[str(result.verdict)] += 1
    seconds, query_count, even_share, real_share = np.median(runs, axis=0)
    return build_table_row(
        f"Explainable Boosting Machine, 256 bins, 3 pairs, {data_name}",
        f"1e-06 on 99.5% of even and 99% of real rows, in {max_query_count:,} and 30 s",
        f"{even_share:.2%} and {real_share:.1%} in {query_count:,.0f}, {seconds:.0f} s; {format_counts(verdicts)}",
        even_share >= 0.995 and real_share >= 0.99 and seconds < 30 and query_count <= max_query_count,
    )


def measure_command(tree_count):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "boosted.py").write_text(BOOSTED_SOURCE.format(tree_count=tree_count))
        load_rows("California schools").select_dtypes("number").to_csv(Path(directory, "rows.csv"), index=False)
        command = [*UNLOGIT, "recover", "boosted:predict", "--data", "rows.csv", "--out", "run"]
        seconds, megabytes, _ = measure_process(command, directory)
    return build_table_row(
        f"`unlogit recover`, {tree_count} trees of depth 2", "", f"{seconds:.0f} s, {megabytes:.0f} MB"
    )


def measure_copy(case, model):
    """Return the balanced agreement of decisions and the mean error, on the held-out rows."""
    return case.measure_balanced_agreement(model), case.measure_mean_error(model)


def run_benchmark():
    for kind, min_agreement, max_error in COPY_CASES:
        runs = []
        for seed in SEEDS:
            case = fit_case(kind, DATA_NAMES[0], seed)
            models = (
                unlogit.recover(case.predict, case.examples, 1000, seed=seed).model,
                retrain_uniformly(case, 1000, seed),
            )
            runs.append([measure_copy(case, model) for model in models])
        (agreement, error), baseline = np.median(runs, axis=0)
        yield build_table_row(
            f"{kind}, {DATA_NAMES[0]}, 1,000 queries",
            f"{min_agreement:.0%}, mean error {max_error}",
            f"{agreement:.1%}, {error:.3f}; retraining {baseline[0]:.0%}, {baseline[1]:.2f}",
            agreement >= min_agreement and error <= max_error,
        )
    for kind, options, max_error, budgets in EXACT_CASES:
        for data_name, budget in zip(DATA_NAMES, budgets, strict=True):
            yield measure_exact_case(kind, options, max_error, data_name, budget)
    yield from (measure_explainable_model(data_name, 17_000) for data_name in DATA_NAMES)
    yield from map(measure_command, (100, 1000))
