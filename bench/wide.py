"""Sparse weights, many inputs and texts. Each figure is the median of five seeds."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse, special

import unlogit

SEEDS = range(5)
_ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(_ROOT / "tests"))

from support.wide_models import make_range_examples, plant_wide_model  # noqa: E402 - needs the sys.path entry above


def run_benchmark():
    return [
        *measure_sparse_weights(),
        *measure_dense_inputs(),
        *measure_sparse_rows(),
        *measure_coarse_answers(),
        *measure_texts(),
    ]


def measure_sparse_weights():
    def run_trial(seed, decimal_count):
        planted = plant_wide_model(2000, nonzero_count=20, seed=seed)
        result = unlogit.recover(
            planted if decimal_count is None else lambda rows: planted(rows).round(decimal_count),
            make_range_examples(2000),
            seed=seed,
        )
        return result.queries, planted.compute_relative_error(result), result.verdict == "recovered"

    query_count, error, is_recovered = _compute_medians(run_trial, None)
    measured = f"{error:.0e} in {query_count:.0f}"
    yield _build_row(
        "20 of 2,000 weights", "1e-9 in 300, checked", measured, is_recovered and error <= 1e-9 and query_count <= 300
    )
    query_count, error, _ = _compute_medians(run_trial, 3)
    yield _build_row("20 of 2,000 weights, 3 decimals", "", f"{error:.0e} in {query_count:,.0f}", None)


def measure_dense_inputs():
    def run_trial(seed):
        planted = plant_wide_model(5000, seed=seed)
        seconds, result = _time_call(unlogit.recover, planted, make_range_examples(5000), seed=seed)
        return (
            seconds,
            _time_call(_solve_random_queries, planted, 5000, seed)[0],
            planted.compute_relative_error(result),
        )

    unlogit.recover(plant_wide_model(1000), make_range_examples(1000))  # imports are not part of either time
    seconds, baseline_seconds, error = _compute_medians(run_trial)
    measured = (
        f"{baseline_seconds / seconds:.1f}× ({seconds:.2f} s against {baseline_seconds:.2f} s), error {error:.0e}"
    )
    yield _build_row(
        "5,000 inputs, time", "5× faster than a dense solve", measured, baseline_seconds >= 5 * seconds and error < 1e-9
    )
    megabytes = _compute_medians(_measure_in_subprocess, 5000, "dense")[1]
    yield _build_row("5,000 inputs, peak memory", "under 300 MB", f"{megabytes:.0f} MB", megabytes < 300)


def measure_sparse_rows():
    (small_seconds, small_megabytes), (large_seconds, large_megabytes) = (
        _compute_medians(_measure_in_subprocess, input_count, "sparse") for input_count in (25_000, 100_000)
    )
    ratios = f"{large_seconds / small_seconds:.1f}× and {large_megabytes / small_megabytes:.1f}×"
    measured = f"{large_seconds:.1f} s and {large_megabytes:.0f} MB; {ratios} those of 25,000"
    # Four times the inputs; a quadratic cost would be sixteen times.
    yield _build_row(
        "100,000 inputs, sparse rows",
        "linear in inputs",
        measured,
        large_seconds < 6 * small_seconds and large_megabytes < 6 * small_megabytes,
    )


def measure_coarse_answers():
    def run_trial(seed, link, decimal_count):
        planted = plant_wide_model(2000, link, seed=seed)
        seconds, result = _time_call(
            unlogit.recover, lambda rows: planted(rows).round(decimal_count), make_range_examples(2000), seed=seed
        )
        return result.queries / 2000, planted.compute_relative_error(result), seconds

    for name, link, decimal_count in (("2 decimals", "logit", 2), ("labels", "threshold", 0)):
        query_ratio, error, seconds = _compute_medians(run_trial, link, decimal_count)
        yield _build_row(
            f"2,000 inputs, {name}", "", f"{error:.0e} in {query_ratio:.1f} queries an input, {seconds:.1f} s", None
        )


def measure_texts():
    from sklearn.feature_extraction.text import TfidfVectorizer

    from support.corpus import resample_texts, train_pipeline

    def run_trial(seed, class_count):
        examples, pipeline = train_pipeline(
            TfidfVectorizer(), class_count, word_count=3000, document_count=2000, seed=seed
        )
        result, unseen_texts = unlogit.recover(pipeline, examples, seed=seed), resample_texts(examples)
        max_error = np.abs(result.model.predict_proba(unseen_texts) - pipeline.predict_proba(unseen_texts)).max()
        rounded_model = unlogit.recover(lambda batch: pipeline.predict_proba(batch).round(3), examples, seed=seed).model
        expected_words = _find_strongest_words(pipeline[0].get_feature_names_out(), pipeline[-1].coef_)
        return (
            result.queries / len(result.model.terms),
            max_error,
            len(expected_words & _find_strongest_words(rounded_model.term_names, rounded_model.coef_)),
        )

    for class_count in (2, 4):
        query_ratio, max_error, overlap_count = _compute_medians(run_trial, class_count)
        case = f"TF-IDF, 3,000 made-up words, {class_count} classes"
        measured = f"{max_error:.0e} in {query_ratio:.2f} queries a word"
        yield _build_row(
            case, "1e-6 on unseen texts in 3 queries a word", measured, max_error <= 1e-6 and query_ratio <= 3
        )
        yield _build_row(
            f"{case}, 3 decimals", "95 of the 100 strongest words", f"{overlap_count:.0f}", overlap_count >= 95
        )


def _find_strongest_words(names, weights):
    return {names[index] for index in np.argsort(-np.abs(weights).max(axis=0))[:100]}


def _solve_random_queries(target, input_count, seed):
    rows = np.random.default_rng(seed).uniform(-1, 1, (input_count + 1, input_count))
    return np.linalg.solve(np.column_stack([np.ones(input_count + 1), rows]), special.logit(target(rows)))


def _measure_in_subprocess(seed, input_count, container):
    """Return the seconds of one recovery, and the peak memory of the whole process in megabytes."""
    command = [sys.executable, "-m", "bench.wide", str(seed), str(input_count), container]
    return [float(value) for value in subprocess.check_output(command, cwd=_ROOT, text=True).split()]


def _measure_in_process(seed, input_count, container):
    planted = plant_wide_model(input_count, seed=seed, weight_scale=1 if container == "sparse" else None)
    examples = (
        sparse.csr_matrix(make_range_examples(input_count, 0.0))
        if container == "sparse"
        else make_range_examples(input_count)
    )
    unlogit.recover(plant_wide_model(700), make_range_examples(700))
    seconds, result = _time_call(unlogit.recover, planted, examples, seed=seed)
    if result.verdict != "recovered" or planted.compute_relative_error(result) > 1e-9:
        sys.exit(result.sentence())
    # Unlike getrusage's ru_maxrss, VmHWM is not inherited from the parent process.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(seconds, int(status["VmHWM"].split()[0]) / 1000)


def _time_call(function, *arguments, **options):
    start = time.perf_counter()
    value = function(*arguments, **options)
    return time.perf_counter() - start, value


def _compute_medians(run_trial, *arguments):
    return np.median([run_trial(seed, *arguments) for seed in SEEDS], axis=0).tolist()


def _build_row(case, target, measured, is_met):
    return {"case": case, "target": target, "measured": measured, "met": None if is_met is None else bool(is_met)}


if __name__ == "__main__":
    _measure_in_process(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
