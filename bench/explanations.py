"""Explanations beside a label: the error and the queries before the check, against labels alone."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import unlogit
from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from support import explained_models as planted

# The method was developed on lower seeds, on the box, breast cancer and German credit.
SEEDS = range(100, 105)
INPUT_COUNT = 30
HELD_OUT_SETS = ("wine", "California schools")
# By title: the target as a function of the model, the option, and the largest error within a number of queries.
CASES = {
    "Contributions": (planted.serve_contributions, None, 1e-12, 4),
    "A gradient, with the probability": (planted.serve_gradient, None, 1e-12, 3),
    "Counterfactual, L2": (lambda model: planted.serve_counterfactual(model, "l2"), "counterfactual-l2", 1e-9, 1),
    "Counterfactual, L1": (lambda model: planted.serve_counterfactual(model, "l1"), "counterfactual-l1", 1e-9, 31),
    "Four reasons": (planted.serve_reasons, None, 4e-4, 110),
    "Four reasons, on refusals only": (lambda model: planted.serve_reasons(model, 4, True), None, 5e-3, 170),
    "One reason": (lambda model: planted.serve_reasons(model, 1), None, 5e-3, 170),
    "Contributions to 4 decimals": (lambda model: planted.serve_contributions(model, decimals=4), None, None, None),
    "Four reasons, unknown reference": (
        lambda model: planted.serve_reasons(model, reference=model.encode_rows(model.rows[:50]).mean(axis=0)),
        None,
        None,
        None,
    ),
    "No explanation": (lambda model: lambda rows: planted.assign_labels(model.compute_scores(rows)), None, None, None),
}
TARGETED_TITLES = list(CASES)[:7]
MODULE_SOURCE = """
import sys
sys.path[:0] = {paths!r}
from bench.explanations import CASES, plant_model
predict = CASES[{title!r}][0](plant_model({input_count}, {seed}))
"""


def plant_model(data, seed):
    return planted.plant_linear_model(planted.build_box_rows(data, seed) if isinstance(data, int) else data, seed)


def measure_run(title, data, seed, **options):
    """Return the error, the queries before the check and in all, the seconds, and whether the claims hold."""
    (serve_model, explanation, _, _), model = CASES[title], plant_model(data, seed)
    start = time.process_time()
    result = unlogit.recover(serve_model(model), model.rows, seed=seed, explanation=explanation, **options)
    seconds, (error, is_bounded) = time.process_time() - start, model.measure_error(result)
    return (
        error,
        planted.count_solving_queries(result),
        result.queries,
        seconds,
        result.verdict == "recovered",
        is_bounded,
    )


def measure_case(title, data):
    runs = np.array([measure_run(title, data, seed) for seed in SEEDS])
    error, query_count, total_count, seconds = np.median(runs[:, :4], axis=0)
    max_error, max_query_count = CASES[title][2:] if data == INPUT_COUNT else (None, None)
    measured = f"{error:.1g} in {query_count:,.0f}"
    if max_error is not None and query_count > max_query_count:  # it went on to a far smaller error
        limited_errors = [measure_run(title, data, seed, budget=max_query_count, check_rows=0)[0] for seed in SEEDS]
        error, query_count = np.median(limited_errors), max_query_count
        measured = f"{error:.1g} in a budget of {query_count}; by default {measured}"
    recovered_count, bounded_count = runs[:, 4:].sum(axis=0).astype(int)
    return build_table_row(
        f"{title}; {f'{data} inputs' if isinstance(data, int) else data}",
        "" if max_error is None else f"{max_error:g} in {max_query_count}",
        f"**{measured}**; {total_count:,.0f} with the check, {seconds:.1f} s; "
        f"recovered in {recovered_count} and bounds hold in {bounded_count} of {len(runs)}",
        (max_error and bool(error <= max_error)) if bounded_count == len(runs) else False,
    )


def measure_command(title, input_count):
    explanation, runs = CASES[title][1], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as directory:
            source = MODULE_SOURCE.format(paths=sys.path, title=title, input_count=input_count, seed=seed)
            Path(directory, "service.py").write_text(source)
            plant_model(input_count, seed).rows.to_csv(Path(directory, "rows.csv"), index=False)
            command = [
                *UNLOGIT,
                "recover",
                "service:predict",
                "--data",
                "rows.csv",
                "--seed",
                str(seed),
                "--out",
                "run",
            ]
            seconds, megabytes, _ = measure_process(
                command + ["--explanation", explanation] * bool(explanation), directory
            )
            result = unlogit.load(Path(directory, "run"))
        runs.append((planted.count_solving_queries(result), seconds, megabytes, result.verdict == "recovered"))
    query_count, seconds, megabytes, _ = np.median(runs, axis=0)
    recovered_count = sum(run[-1] for run in runs)
    measured = f"{query_count:,.0f} queries, {seconds:.1f} s, {megabytes:.0f} MB; recovered in {recovered_count} of 5"
    return build_table_row(
        f"Command: {title.lower()}; {input_count} inputs", "recovered", measured, recovered_count == 5
    )


def measure_scorecard(shows_total):
    runs = []
    for seed in SEEDS:
        card = planted.plant_scorecard("German credit", seed, decimals=6)
        result = unlogit.recover(card.serve_points(shows_total), card.rows, seed=seed)
        answers, expected = result.model(card.rows), np.array(card.compute_answers(card.rows, shows_total))
        is_exact = np.allclose(answers, expected, rtol=0, atol=1e-5) if shows_total else (answers == expected).all()
        runs.append((planted.count_solving_queries(result), result.queries, result.verdict == "recovered" and is_exact))
    query_count, total_count, _ = np.median(runs, axis=0)
    return build_table_row(
        f"A card's points beside its {'total' if shows_total else 'decision'}; German credit",
        "",
        f"**{query_count:.0f}**; {total_count:.0f} with the check; recovered in {sum(run[2] for run in runs)} of 5",
    )


def run_benchmark():
    yield from (measure_case(title, INPUT_COUNT) for title in CASES)
    for name in ("breast cancer", *HELD_OUT_SETS):
        yield from (measure_case(title, name) for title in (*TARGETED_TITLES, "No explanation"))
    yield from (measure_case(title, "German credit") for title in ("Contributions", "Four reasons", "No explanation"))
    yield from map(measure_scorecard, (True, False))
    yield from (measure_case(title, 10 * INPUT_COUNT) for title in TARGETED_TITLES[:4])
    yield measure_case("Four reasons", 100)  # the part `scaling` times 300 inputs
    yield from (measure_command(title, INPUT_COUNT) for title in ("Contributions", "Four reasons"))
    yield measure_command("Contributions", 10 * INPUT_COUNT)
