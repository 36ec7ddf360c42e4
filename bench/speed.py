"""Run time through the library, beside a baseline measured in the same run."""

import json
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

import unlogit
from bench import baselines
from bench.cases import (
    SEEDS,
    build_box_examples,
    build_table_row,
    compute_agreement,
    compute_relative_error,
    get_weights,
    time_call,
    train_classifier,
)
from bench.queries import recover_with_budget

# `make bench-art` installs ART here. Without it, those rows show unlogit alone.
ART_PYTHON = Path(__file__).parents[1] / ".venv-art/bin/python"
# Adaptive retraining's speed depends strongly on the queries per round, so the fastest of these counts.
ROUND_SIZES = (1000, 2000, 3250)


def measure_art(model):
    """ART's median seconds and error at 100 queries."""
    weights = get_weights(model)
    weights = np.vstack([-weights, weights]) / 2 if len(weights) == 1 else weights
    job = json.dumps({"weights": weights.tolist(), "queries": 100, "seeds": list(SEEDS)})
    script = Path(__file__).with_name("art_peer.py")
    process = subprocess.run([ART_PYTHON, "-I", script], input=job, capture_output=True, text=True, check=True)
    runs = json.loads(process.stdout.splitlines()[-1])
    estimates = [np.diff(run["weights"], axis=0) if len(weights) == 2 else np.array(run["weights"]) for run in runs]
    errors = [
        compute_relative_error(baselines.LinearModel(estimate[:, 1:], estimate[:, 0]), model) for estimate in estimates
    ]
    return median(run["seconds"] for run in runs), median(errors)


def measure_full_precision(name):
    model = train_classifier(name)
    examples = build_box_examples(model.coef_.shape[1])
    unlogit_seconds = median(
        time_call(lambda seed=seed: unlogit.recover(model, examples, 100, seed=seed))[1] for seed in SEEDS
    )
    case, target = f"{name}, full precision, checked", "10× faster than ART at 100 queries"
    if not ART_PYTHON.exists():
        return build_table_row(case, target, f"{unlogit_seconds:.3f} s; ART is not installed")
    seconds, median_error = measure_art(model)
    measured = (
        f"**{seconds / unlogit_seconds:.0f}×**: {unlogit_seconds:.3f} s; ART {seconds:.2f} s, error {median_error:.0e}"
    )
    return build_table_row(case, target, measured, seconds >= 10 * unlogit_seconds)


def measure_digits_labels():
    """Time each method until it reaches 99.9% agreement, excluding the time to measure the agreement."""
    model = train_classifier("digits")
    for budget in range(3000, 8001, 250):
        if (
            median(compute_agreement(recover_with_budget(model, "labels", budget, seed).model, model) for seed in SEEDS)
            >= 0.999
        ):
            break
    unlogit_times, baseline_runs = [], {round_size: [] for round_size in ROUND_SIZES}
    for seed in SEEDS:  # interleaved, so that changes in machine load affect both methods
        unlogit_times.append(time_call(lambda seed=seed: recover_with_budget(model, "labels", budget, seed))[1])
        for round_size, runs in baseline_runs.items():
            runs.append(time_retraining(model, round_size, seed))
    unlogit_seconds, baseline_medians = (
        median(unlogit_times),
        {round_size: np.median(runs, axis=0) for round_size, runs in baseline_runs.items()},
    )
    ratio = min(seconds for seconds, _ in baseline_medians.values()) / unlogit_seconds
    baseline_text = ", ".join(
        f"{seconds:.1f} s and {query_count:,.0f} in rounds of {round_size:,}"
        for round_size, (seconds, query_count) in baseline_medians.items()
    )
    measured = f"**{ratio:.1f}×**: {unlogit_seconds:.1f} s and {budget:,} queries; adaptive retraining {baseline_text}"
    return build_table_row("digits, labels, to 99.9%", "2× faster than adaptive retraining", measured, ratio >= 2)


@threadpool_limits.wrap(limits=1)  # contention between NumPy's and SciPy's thread pools makes it several times slower
def time_retraining(model, round_size, seed):
    seconds, start = 0.0, time.perf_counter()
    for query_count, estimate in baselines.iterate_retraining_rounds(
        model.predict, 64, round_size, 40, np.random.default_rng(seed)
    ):
        seconds += time.perf_counter() - start
        if compute_agreement(estimate, model) >= 0.999:
            return seconds, query_count
        start = time.perf_counter()
    return np.inf, query_count


def run_benchmark():
    yield from map(measure_full_precision, ("cancer", "digits"))
    model = train_classifier("cancer")
    for kind, budget in (("2 decimals", 650), ("labels", 800)):
        runs = [time_call(lambda s=seed, k=kind, b=budget: recover_with_budget(model, k, b, s)) for seed in SEEDS]
        seconds, median_error = (
            median(t for _, t in runs),
            median(compute_relative_error(r.model, model, kind == "labels") for r, _ in runs),
        )
        yield build_table_row(
            f"cancer, {kind}, to 1e-6",
            "under 1 s",
            f"**{seconds:.2f} s**, error {median_error:.0e}",
            seconds < 1 and median_error < 1e-6,
        )
    yield measure_digits_labels()
