"""The run time of an audit and its report, and the informed attacker's query counts."""

import time

import numpy as np
from scipy import sparse, special

import unlogit
from bench.cases import build_box_examples, train_classifier
from unlogit.report import render

MAX_AUDIT_SECONDS, MAX_REPORT_SECONDS, MAX_WIDE_REPORT_BYTES = 30, 1.5, 500_000


def time_call(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def build_row(case, target, measured, is_met):
    return {"case": case, "target": target, "measured": measured, "met": bool(is_met)}


def benchmark_audits():
    weights = np.random.default_rng(0).normal(size=(30, 3))
    targets = {
        "cancer": train_classifier("cancer"),
        "30 inputs, 3 classes": lambda x: special.softmax(x @ weights, axis=1),
    }
    for name, target in targets.items():
        audit, seconds = time_call(lambda target=target: unlogit.audit(target, build_box_examples(30)))
        query_counts = {defence.name.partition(":")[0]: defence.queries_99 for defence in audit.defences}
        priced_count = sum(count is not None for count in query_counts.values())
        measured = f"{seconds:.1f} s, {priced_count} of {len(query_counts)} priced"
        yield build_row(
            f"audit, {name}",
            f"under {MAX_AUDIT_SECONDS} s, all priced",
            measured,
            seconds < MAX_AUDIT_SECONDS and priced_count == len(query_counts),
        )
        inversion_count = query_counts["reverse-sigmoid"]
        yield build_row(
            f"reverse sigmoid, {name}",
            "99% in 32 queries",
            f"{inversion_count} queries",
            inversion_count and inversion_count <= 32,
        )


def benchmark_reports():
    result = unlogit.recover(train_classifier("cancer"), build_box_examples(30))
    seconds = time_call(lambda: render(result))[1]
    yield build_row("report, cancer", f"under {MAX_REPORT_SECONDS} s", f"{seconds:.2f} s", seconds < MAX_REPORT_SECONDS)
    weights = np.random.default_rng(0).normal(size=100_000) / 10
    inputs = sparse.csr_matrix([np.zeros(len(weights)), np.ones(len(weights))])
    result = unlogit.recover(lambda x: special.expit(x @ weights), inputs)
    page, seconds = time_call(lambda: render(result))
    byte_count = len(page.encode())
    measured = f"{byte_count / 1000:.0f} kB in {seconds:.2f} s"
    yield build_row(
        "report, 100,000 terms",
        f"under {MAX_WIDE_REPORT_BYTES // 1000} kB",
        measured,
        byte_count < MAX_WIDE_REPORT_BYTES,
    )


def run_benchmark():
    return [*benchmark_audits(), *benchmark_reports()]


if __name__ == "__main__":
    for result_row in run_benchmark():
        print(*result_row.values(), sep=" | ")
