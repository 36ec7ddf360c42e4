"""Whether hand-written formulas come back with their own constants, and their rounded exports with equal answers."""

import tempfile
from pathlib import Path

import numpy as np

import unlogit
from bench.cases import build_table_row
from support.formulas import draw_formula

# Seeds that neither the tests nor any tuning used.
SEEDS = range(1000, 1105)


def migrate_formula(seed, decimal_count):
    formula = draw_formula(seed, decimal_count)
    result = unlogit.recover(formula.predict, formula.rows, seed=seed)
    with tempfile.TemporaryDirectory() as directory:
        unlogit.export(result, "sql", path := Path(directory, "score.sql"), rounded=True)
        comparison = unlogit.compare(formula.predict, path, formula.rows, tolerance=0, rows_only=True)
    is_exact = result.model.weights[0].tolist() == formula.constants
    return result.model.link, is_exact, comparison.differing_row_count, comparison.row_count, result.queries


def run_benchmark():
    for decimal_count in (4, 2):
        runs = [migrate_formula(seed, decimal_count) for seed in SEEDS]
        for case, is_linear in (("logit and log", False), ("linear", True)):
            selected = [run[1:] for run in runs if (run[0] == "identity") == is_linear]
            exact_count, differing_count, row_count, _ = np.sum(selected, axis=0)
            yield build_table_row(
                f"{len(selected)} {case} formulas, {decimal_count} decimals",
                "those constants; no row differs" if decimal_count == 4 else "",
                f"{exact_count} with their constants; {differing_count:,} of {row_count:,} rows differ; "
                f"{np.median(selected, axis=0)[3]:.0f} queries",
                exact_count == len(selected) and not differing_count if decimal_count == 4 else None,
            )
