"""Processor time and peak memory of each feature at a usual size and at ten times that, with one seed.

Each run has a process of its own. The library's time is that of the call; the command's includes imports, building the
target and writing the report. `python -m bench.scaling WORD ...` runs the cases whose titles contain a word.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import unlogit
from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from bench.local_targets import get_processor_seconds
from support import explained_models
from support.calibrated_models import GRADES

SEED = 2027
# The command must end as the library did.
EXIT_CODES = {"mismatch": 3, "undecided": 3, "failed": 1, "Different": 1}
MODULE_SOURCE = """
import sys
sys.path[:0] = {paths!r}
from bench.scaling import build_target, measure_library
rows, predict = build_target({title!r}, {size})
if __name__ == "__main__":
    measure_library({title!r}, rows, predict)
"""


def sample_rows(input_count, rng):
    return pd.DataFrame(rng.lognormal(1, 0.4, (1000, input_count)).round(3)).add_prefix("x")


def plant_score(input_count, rng):
    """Return rows, and a linear score whose standard deviation on them is about 1."""
    rows = sample_rows(input_count, rng)
    means, weights = rows.mean().to_numpy(), rng.normal(size=input_count) / rows.std().to_numpy() / input_count**0.5
    return rows, lambda frame: (frame.to_numpy() - means) @ weights


def plant_logit(input_count, rng, decimals=15):
    rows, compute_scores = plant_score(input_count, rng)
    return rows, lambda frame: expit(2 * compute_scores(frame)).round(decimals)


def plant_cauchit(input_count, rng):
    rows, compute_scores = plant_score(input_count, rng)
    return rows, lambda frame: stats.cauchy.cdf(compute_scores(frame))


def plant_curves(input_count, rng):
    rows, weights = sample_rows(input_count, rng), rng.normal(size=input_count) / input_count**0.5
    curves = np.resize([np.log, np.sqrt, np.square, lambda x: np.exp(-x / 3), np.tanh], input_count)
    return rows, lambda frame: weights @ [curve(x) for curve, x in zip(curves, frame.to_numpy().T, strict=True)]


def plant_grades(input_count, rng):
    rows, compute_scores = plant_score(input_count, rng)
    cutoffs = np.quantile(compute_scores(rows), np.arange(1, len(GRADES)) / len(GRADES))
    return rows, lambda frame: np.array(GRADES)[np.searchsorted(cutoffs, compute_scores(frame))]


def plant_scorecard(input_count, rng):
    rows, jumps = sample_rows(input_count, rng), rng.integers(2, 15, (4, input_count))
    edges = rows.quantile([0.2, 0.4, 0.6, 0.8]).round(1).to_numpy()
    return rows, lambda frame: 300.0 + ((frame.to_numpy()[:, None] >= edges) * jumps).sum(axis=(1, 2))


def plant_explanation(serve_model):
    def plant_model(input_count, rng):
        model = explained_models.plant_linear_model(sample_rows(input_count, rng), SEED)
        return model.rows, serve_model(model)

    return plant_model


def fit_isotonic(input_count, rng):
    from sklearn.isotonic import IsotonicRegression

    rows, compute_scores = plant_score(input_count, rng)
    labels = 2 * compute_scores(rows) > rng.logistic(size=len(rows))
    calibrator = IsotonicRegression(out_of_bounds="clip").fit(compute_scores(rows), labels)
    return rows, lambda frame: calibrator.predict(compute_scores(frame))


def fit_boosting(tree_count, rng):
    from lightgbm import LGBMRegressor

    rows = sample_rows(12, rng)
    response = np.log(rows.iloc[:, :4]).prod(axis=1) + np.sqrt(rows).sum(axis=1) + rng.normal(0, 0.3, len(rows))
    return rows, LGBMRegressor(n_estimators=tree_count, max_depth=2, n_jobs=1, verbose=-1).fit(rows, response).predict


def fit_tree(leaf_count, rng):
    from sklearn.tree import DecisionTreeRegressor

    rows, compute_scores = plant_score(12, rng)
    return rows, DecisionTreeRegressor(max_leaf_nodes=leaf_count, random_state=0).fit(
        rows, compute_scores(rows)
    ).predict


def fit_kernel_model(input_count, rng):
    from sklearn.kernel_ridge import KernelRidge

    rows, compute_scores = plant_score(input_count, rng)
    return rows, KernelRidge(kernel="rbf", gamma=0.3 / input_count).fit(rows, np.tanh(compute_scores(rows))).predict


class Case(NamedTuple):
    build_target: Callable
    size: int
    unit: str = "inputs"
    workflow: str = "recover"
    options: tuple[tuple[str, object], ...] = ()


CASES = {
    "One tree": Case(fit_tree, 30, "leaves"),
    "Boosting of depth 2": Case(fit_boosting, 100, "trees"),
    "Learned copy of a kernel model": Case(fit_kernel_model, 10, options=(("budget", 2000),)),
    "Contributions": Case(plant_explanation(explained_models.serve_contributions), 30),
    "Gradient": Case(plant_explanation(explained_models.serve_gradient), 30),
    "Counterfactual": Case(
        plant_explanation(lambda model: explained_models.serve_counterfactual(model, "l2")),
        30,
        options=(("explanation", "counterfactual-l2"),),
    ),
    "Four ranked reasons": Case(plant_explanation(explained_models.serve_reasons), 30),
    "Cauchit link": Case(plant_cauchit, 10),
    "A curve in each input": Case(plant_curves, 5),
    "Isotonic calibration": Case(fit_isotonic, 6),
    "Ten rating grades": Case(plant_grades, 10),
    "Scorecard": Case(plant_scorecard, 10),
    "`compare`, a scorecard with itself": Case(plant_scorecard, 10, workflow="compare"),
    "`audit`, logistic": Case(plant_logit, 30, workflow="audit"),
    "`audit` with a gate, 2 decimals": Case(
        lambda size, rng: plant_logit(size, rng, 2), 30, workflow="audit", options=(("fail_under", 20),)
    ),
}


def build_target(title, size):
    return CASES[title].build_target(size, np.random.default_rng([SEED, size]))


def measure_library(title, rows, predict):
    """Print the seconds and the outcome."""
    case = CASES[title]
    workflow, targets = getattr(unlogit, case.workflow), [predict] * (2 if case.workflow == "compare" else 1)
    start = time.process_time()
    outcome = workflow(*targets, rows, **dict(case.options))
    seconds = time.process_time() - start
    if case.workflow == "recover":
        summary = f"`{outcome.verdict}` in {outcome.queries:,}"
    elif case.workflow == "compare":
        summary = outcome.sentence().partition(":")[0]
    else:
        priced_count = sum(row.queries_99 is not None for row in outcome.defences)
        summary = outcome.gate.outcome if outcome.gate else f"{priced_count} of {len(outcome.defences)} priced"
    print(f"{seconds:.1f} s, {summary}")


def measure_case(title, size):
    case = CASES[title]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "service.py").write_text(MODULE_SOURCE.format(paths=sys.path, title=title, size=size))
        build_target(title, size)[0].to_csv(Path(directory, "rows.csv"), index=False)
        library_summary = measure_process([sys.executable, "service.py"], directory)[2].splitlines()[-1]
        command = [*UNLOGIT, case.workflow, *["service:predict"] * (2 if case.workflow == "compare" else 1)]
        command += ["--data=rows.csv", *(f"--{name.replace('_', '-')}={value}" for name, value in case.options)]
        exit_code = next((code for word, code in EXIT_CODES.items() if word in library_summary), 0)
        start = get_processor_seconds()
        _, megabytes, _ = measure_process(command, directory, exit_code)
    measured = f"library {library_summary}; command {get_processor_seconds() - start:.1f} s, {megabytes:,.0f} MB"
    return build_table_row(f"{title}, {size:,} {case.unit}", "", measured)


def run_benchmark(titles=CASES):
    return (measure_case(title, factor * CASES[title].size) for title in titles for factor in (1, 10))


if __name__ == "__main__":
    for row in run_benchmark([title for title in CASES if any(word in title for word in sys.argv[1:])]):
        print(f"| {row['case']} | {row['measured']} |", flush=True)
