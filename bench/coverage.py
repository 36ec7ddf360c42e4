"""Coverage of the bounds, on planted models with random families, answer kinds, domains and budgets."""

import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import unlogit
from bench.cases import build_table_row
from unlogit.inputs.containers import convert_from_codes
from unlogit.inputs.domain import sample_uniform

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.curves import SCHEMA, NonlinearTarget
from support.logistic_target import NOISES, LogisticTarget
from support.planted import draw_random_trial, is_within_bounds

# Seeds that neither the tests nor any tuning used.
SEEDS, NOISY_SEEDS, CURVED_SEEDS = range(200_000, 201_000), range(100_000, 100_600), range(300_000, 300_300)


def run_trial(seed):
    """Return the outcome, and the ratio of the bounds' half-width to the actual error."""
    target, budget = draw_random_trial(seed)
    result = unlogit.recover(target, target.examples, budget, seed=seed)
    truth = target.compute_expected_weights(result)
    if result.bounds is None:
        return "mismatch", None
    if truth is None and result.verdict == "recovered" and is_equivalent_on_predicted_classes(target, result):
        return "recovered, but for a class that never wins", None
    if truth is None:
        return f"another form, {result.verdict}", None
    half_widths = (result.bounds.high - result.bounds.low) / 2
    is_coarse = np.isfinite(half_widths).all() and result.answers.startswith(("rounded", "labels"))
    ratio = np.median(half_widths) / np.median(np.abs(result.model.weights - truth) + 1e-300) if is_coarse else None
    return "held" if is_within_bounds(result, truth) else "missed", ratio


def is_equivalent_on_predicted_classes(target, result):
    """Whether `result` has every label that `target` predicts on 100,000 rows, and agrees on over 99.9% of them."""
    schema = unlogit.Schema.from_examples(target.examples)
    rows = convert_from_codes(schema, sample_uniform(schema, 100_000, np.random.default_rng(0)))
    if result.model.family.output_kind != "labels":
        return False
    labels = target(rows)
    return set(labels) <= set(result.model.classes_) and np.mean(result.model(rows) == labels) > 0.999


def run_noisy_trial(seed):
    rng = np.random.default_rng(seed)
    model, add_noise = LogisticTarget(int(rng.integers(2, 15)), seed, 0.6), list(NOISES.values())[seed % len(NOISES)]
    budget = int(rng.integers(300, 2000))
    result = unlogit.recover(
        lambda x: add_noise(model.compute_scores(x), rng.normal(size=len(x))), model.box, budget, seed=seed
    )
    return "mismatch" if result.bounds is None else "held" if is_within_bounds(result, model.weights) else "missed"


def run_curved_trial(seed):
    target = NonlinearTarget.from_seed(seed)
    result = unlogit.recover(target, SCHEMA, seed=seed)
    if result.bounds is None:
        return "mismatch"
    truth = target.compute_true_weights(result)
    return (
        f"another form, {result.verdict}" if truth is None else "held" if is_within_bounds(result, truth) else "missed"
    )


def run_benchmark():
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        trials, noisy = list(pool.map(run_trial, SEEDS)), Counter(pool.map(run_noisy_trial, NOISY_SEEDS))
        curved = Counter(pool.map(run_curved_trial, CURVED_SEEDS))
    outcomes, ratio = Counter(outcome for outcome, _ in trials), np.median([ratio for _, ratio in trials if ratio])
    yield build_table_row(
        f"{len(SEEDS):,} noise-free trials", "no miss", format_counts(outcomes), has_no_failure(outcomes)
    )
    yield build_table_row(
        "finite bounds over the real error, coarse answers", "median within 100", f"{ratio:.1f}", ratio <= 100
    )
    coverage = noisy["held"] / (noisy["held"] + noisy["missed"])
    yield build_table_row(
        f"{len(NOISY_SEEDS)} noisy trials", "99% held", f"{coverage:.1%}: {format_counts(noisy)}", coverage >= 0.99
    )
    case = f"{len(CURVED_SEEDS)} discoveries of knots, powers and shifts that are not round"
    yield build_table_row(case, "no miss", format_counts(curved), has_no_failure(curved))


def has_no_failure(outcomes):
    return outcomes["missed"] + outcomes["another form, recovered"] == 0


def format_counts(counts):
    return "; ".join(f"{count} {name}" for name, count in counts.most_common())
