"""Query count and maximum error of term discovery on third-party calculators and scorecards."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import unlogit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import calculators

SEEDS = range(5)
# `make bench-operon` installs pyoperon here. Without it, its rows are left out.
OPERON_PYTHON = Path(__file__).parents[1] / ".venv-operon/bin/python"


def measure_recovery(name, case, max_error, max_query_count=None, rounded_case=None):
    """Query `rounded_case` if given, else `case`. The error is the maximum against `case` on 5,000 uniform rows."""
    results = [unlogit.recover((rounded_case or case).function, case.schema, seed=seed) for seed in SEEDS]
    error = np.median([case.compute_max_error(result.model, 5000) for result in results])
    query_count = np.median([result.queries for result in results])
    recovered_count = sum(result.verdict == "recovered" for result in results)
    is_within_budget = max_query_count is None or query_count <= max_query_count
    return {
        "case": name,
        "target": f"within {max_error:g}" + (f" in {max_query_count:,} queries" if max_query_count else ""),
        "measured": f"{error:.1g} in {query_count:,.0f}; {recovered_count} of {len(results)} recovered",
        "met": bool(error <= max_error and is_within_budget and recovered_count > len(results) / 2),
    }


def compare_prevent_implementations():
    first, second = calculators.load_pyprevent(age_kind="integer"), calculators.load_cvd_risk_prevent()
    comparisons = [unlogit.compare(first.function, second.function, first.schema, seed=seed) for seed in SEEDS]
    correct_count = sum(
        comparison.same is False
        and set(comparison.inputs) == {"sex", "age", "egfr"}
        and comparison.terms[0].inputs == ("age", "egfr")
        for comparison in comparisons
    )
    query_count, max_difference = np.median(
        [(comparison.queries, comparison.largest) for comparison in comparisons], axis=0
    )
    return {
        "case": "PREVENT: pyprevent against cvd-risk",
        "target": "names age × eGFR, and no other input but sex",
        "measured": (
            f"{correct_count} of {len(comparisons)}, in {query_count:,.0f} queries; "
            f"largest gap {max_difference:.1f} points"
        ),
        "met": correct_count == len(comparisons),
    }


def measure_nearest_copy(name, case):
    """For calculators that no supported form fits: the verdict must say so, and the copy's error is reported."""
    results = [unlogit.recover(case.function, case.schema, seed=seed) for seed in SEEDS]
    errors = [case.compute_max_error(result.model) for result in results]
    verdicts = sorted({str(result.verdict) for result in results})
    return {
        "case": name,
        "target": "`recovered` only within 1e-06",
        "measured": f"{np.median(errors):.1g} in {np.median([r.queries for r in results]):,.0f}; {', '.join(verdicts)}",
        "met": all(error <= 1e-6 for error, r in zip(errors, results, strict=True) if r.verdict == "recovered"),
    }


def run_operon(case, query_count, seed):
    """Return Operon's errors on 2,000 uniform rows and its seconds, after `query_count` other uniform rows."""
    rows, test_rows = case.sample_rows(query_count, seed), case.sample_rows()
    matrix = pd.get_dummies(pd.concat([rows, test_rows]), drop_first=True).to_numpy(float).tolist()
    answers = np.asarray(case.function(rows), dtype=float).tolist()
    job = json.dumps({"rows": matrix[: len(rows)], "answers": answers, "test_rows": matrix[len(rows) :], "seed": seed})
    script = Path(__file__).with_name("operon_peer.py")
    process = subprocess.run([OPERON_PYTHON, "-I", script], input=job, capture_output=True, text=True, check=True)
    run = json.loads(process.stdout.splitlines()[-1])
    return np.nan_to_num(np.abs(run["predictions"] - case.function(test_rows)), nan=np.inf), run["seconds"]


def compare_with_operon(name, case, seeds=SEEDS):
    figures = []
    for seed in seeds:
        start = time.process_time()
        result = unlogit.recover(case.function, case.schema, seed=seed)
        seconds = time.process_time() - start
        peer_errors, peer_seconds = run_operon(case, result.queries, seed)
        own_figures = result.queries, case.compute_max_error(result.model), seconds
        figures.append((*own_figures, peer_errors.max(), np.median(peer_errors), peer_seconds))
    query_count, error, seconds, peer_error, peer_median_error, peer_seconds = np.median(figures, axis=0)
    return {
        "case": f"{name}, beside pyoperon",
        "target": "a smaller error at equal queries",
        "measured": (
            f"{query_count:,.0f} queries: {error:.1g} in {seconds:.1f} s; "
            f"pyoperon {peer_error:.2g} (median row {peer_median_error:.2g}) in {peer_seconds:.0f} s"
        ),
        "met": bool(error < peer_error),
    }


def run_benchmark():
    cohorts, prevent = calculators.plant_pooled_cohorts(), calculators.load_pyprevent()
    peer_cases = {
        "PREVENT": prevent,
        "Framingham": calculators.load_framingham(),
        "SCORE2": calculators.load_score2(),
        "optbinning scorecard": calculators.load_scorecard_case(),
    }
    yield measure_recovery("PREVENT (pyprevent), in points", prevent, 1e-6, 600)
    yield measure_recovery("PREVENT (cvd-risk), in points", calculators.load_cvd_risk_prevent(), 1e-6, 600)
    yield compare_prevent_implementations()
    yield measure_recovery("optbinning scorecard, German credit", calculators.load_scorecard_case(), 1e-6, 600)
    yield measure_recovery(
        "Planted four-group calculator, percent to 0.1", cohorts, 0.15, 4000, cohorts.round_answers(1)
    )
    yield measure_recovery("PREVENT, percent to 0.1", prevent, 0.15, rounded_case=prevent.round_answers(1))
    yield measure_recovery("Framingham (cvd-risk), in points", calculators.load_framingham(), 1e-6)
    yield measure_recovery("SCORE2 (cvd-risk), four regions, in points", calculators.load_score2(), 1e-6)
    yield measure_nearest_copy("Globorisk (cvd-risk), in points", calculators.load_globorisk())
    yield measure_nearest_copy("LifeCVD2 (cvd-risk), in points", calculators.load_lifecvd2())
    yield measure_nearest_copy("SCORE2-Asia-CKD (cvd-risk), in points", calculators.load_score2_asia_ckd())
    yield from (compare_with_operon(name, case) for name, case in peer_cases.items() if OPERON_PYTHON.exists())
