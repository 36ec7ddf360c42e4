"""Calibrated, graded and averaged regressions, fitted by scikit-learn and statsmodels to public data."""

import tempfile
import time
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import unlogit
from bench.cases import SEEDS, build_table_row
from bench.commands import UNLOGIT, measure_process
from bench.trust import format_counts
from support import calibrated_models as models

# The methods' constants were chosen on the other data sets, with seeds below 5. The exception is the copy's choice of
# link, which was corrected on the zero-inflated Poisson models of these two.
HELD_OUT_DATA_SETS, HELD_OUT_SEEDS = ("wine", "California schools"), range(50, 55)
WIDE_DATA_SETS = ("German credit", "breast cancer")
# By case: the model, the fraction of rows that must be within 1e-3, and the queries allowed.
CASES = {
    "Isotonic calibration": (models.fit_isotonic, 0.995, 1500),
    "A master scale of 14 PDs": (models.fit_master_scale, 0.995, 1500),
    "10 rating grades over a scorecard": (models.fit_rating_grades, 0.99, 8000),
    "`CalibratedClassifierCV`'s default": (models.fit_calibrated_ensemble, 1.0, 2000),
    "Bagged logits": (models.fit_bagged_logits, 1.0, 2000),
    "Zero-inflated Poisson": (models.fit_zero_inflated_poisson, 1.0, 2000),
}
MASTER_SCALE_SOURCE = """
import numpy as np

def predict(rows):
    weights = np.random.default_rng(0).normal(size=rows.shape[1])
    scores = np.asarray(rows) @ weights / np.linalg.norm(weights)
    return np.geomspace(0.003, 0.3, 16)[np.searchsorted(np.linspace(-1.2, 1.2, 15), scores)]
"""


def measure_run(case, seed):
    start = time.process_time()
    result = unlogit.recover(case.predict, case.rows, seed=seed)
    seconds, max_error = time.process_time() - start, max(map(np.max, models.measure_errors(result, case)))
    return str(result.verdict), (models.measure_agreement(result, case), max_error, result.queries, seconds)


def measure_case(title, fit_model, names, seeds, min_agreement, max_query_count):
    """Report each figure's median over the seeds, on the data set where it is worst."""
    verdicts, figures = zip(*(measure_run(*pair) for pair in product(map(fit_model, names), seeds)), strict=True)
    medians = np.median(np.reshape(figures, (len(names), len(seeds), -1)), axis=1)
    agreement, (max_error, query_count, seconds) = medians[:, 0].min(), medians[:, 1:].max(axis=0)
    accuracy = f"within {max_error:.0e}" if min_agreement == 1 else f"{agreement:.2%}"
    return build_table_row(
        title,
        f"1e-3 on {min_agreement:.1%} of rows, in {max_query_count:,}",
        f"**{accuracy} in {query_count:,.0f}**, {seconds:.1f} s; {format_counts(Counter(verdicts))}",
        bool(agreement >= min_agreement and query_count <= max_query_count),
    )


def measure_command(input_count):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "scale.py").write_text(MASTER_SCALE_SOURCE)
        rows = np.random.default_rng(0).uniform(-1, 1, (500, input_count))
        header = (f"x{index}" for index in range(input_count))
        np.savetxt(Path(directory, "rows.csv"), rows, delimiter=",", header=",".join(header), comments="")
        seconds, megabytes, _ = measure_process([*UNLOGIT, "recover", "scale:predict", "--data", "rows.csv"], directory)
    case = f"`unlogit recover`, a master scale over {input_count} inputs"
    return build_table_row(case, "", f"{seconds:.1f} s, {megabytes:.0f} MB")


def run_benchmark():
    tuned_names = [name for name in models.DATA_SETS if name not in HELD_OUT_DATA_SETS]
    for title, (fit_model, *targets) in CASES.items():
        if fit_model is not models.fit_rating_grades:
            yield measure_case(f"{title}, 5 to 8 inputs", fit_model, tuned_names, SEEDS, *targets)
        if fit_model is not models.fit_zero_inflated_poisson:
            fit_wide_model = partial(fit_model, has_all_inputs=True)
            yield measure_case(f"{title}, 20 inputs", fit_wide_model, WIDE_DATA_SETS, SEEDS, *targets)
        yield measure_case(f"{title}, held-out data", fit_model, HELD_OUT_DATA_SETS, HELD_OUT_SEEDS, *targets)
    yield from map(measure_command, (10, 100))
