"""Queries, round trips and processor time at the sizes where one method hands over to another."""

import time
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import unlogit
from bench.cases import SEEDS, build_box_examples, build_table_row, build_target, train_classifier
from bench.trust import format_counts
from support import calculators
from support.fitted_trees import fit_case


def measure_runs(build_case, seeds=SEEDS):
    """Return the median queries, round trips and seconds, and the verdicts. A case is a function and its examples."""
    figures, verdicts = [], Counter()
    for seed in seeds:
        predict, examples = build_case(seed)
        start = time.process_time()
        result = unlogit.recover(predict, examples, seed=seed)
        figures.append((result.queries, len(result.transcript.exchanges), time.process_time() - start))
        verdicts[str(result.verdict)] += 1
    return *np.median(figures, axis=0), verdicts


def plant_wide_logit(input_count, seed):
    weights = np.random.default_rng(seed).normal(size=input_count) * 3 / np.sqrt(input_count)
    return lambda rows: expit(rows @ weights + 0.2).round(2), build_box_examples(input_count)


def plant_postcodes(level_count, seed, decimal_count=3, age_step=0.0):
    rng = np.random.default_rng(seed)
    effects = pd.Series(rng.normal(0, 0.5, level_count), [f"P{index:04d}" for index in range(level_count)])
    row_count = 4 * level_count
    rows = pd.DataFrame(
        {
            "postcode": np.resize(effects.index, row_count),
            "age": rng.integers(18, 80, row_count),
            "income": rng.lognormal(10, 0.5, row_count),
        }
    )

    def predict(frame):
        scores = effects[frame.postcode].to_numpy() + 0.02 * (frame.age - 45) - 1e-5 * frame.income
        probabilities = expit(scores + age_step * (frame.age >= 60)).to_numpy()
        return probabilities if decimal_count is None else probabilities.round(decimal_count)

    return predict, rows


def plant_classes(class_count, seed):
    weights = np.random.default_rng(seed).normal(0, 0.5, (11, class_count))
    return lambda rows: softmax(rows @ weights[1:] + weights[0], axis=1).round(3), build_box_examples(10)


def build_cancer_case(kind):
    return lambda seed: (build_target(train_classifier("cancer", seed), kind), build_box_examples(30))


def load_scorecard_case(seed):
    case = calculators.load_scorecard_case()
    return case.function, case.schema


def measure_case(title, build_case, seeds=SEEDS, max_queries=np.inf, max_round_trips=np.inf, max_seconds=np.inf):
    query_count, round_trip_count, seconds, verdicts = measure_runs(build_case, seeds)
    limits = {"queries": max_queries, "round trips": max_round_trips, "s": max_seconds}
    return build_table_row(
        title,
        ", ".join(["recovered", *(f"{limit:,.0f} {unit}" for unit, limit in limits.items() if limit < np.inf)]),
        f"{query_count:,.0f} queries, {round_trip_count:.0f} round trips, {seconds:.1f} s; {format_counts(verdicts)}",
        bool(
            2 * verdicts["recovered"] > len(seeds)
            and np.all(np.array([query_count, round_trip_count, seconds]) <= list(limits.values()))
        ),
    )


def measure_label_copy(data_name, budget, min_agreement=None):
    agreements = []
    for seed in SEEDS:
        case = fit_case("logistic labels", data_name, seed)
        agreements.append(
            case.measure_balanced_agreement(unlogit.recover(case.predict, case.examples, budget, seed=seed).model)
        )
    return build_table_row(
        f"Labels of a logistic model, {data_name}, {budget} queries",
        f"{min_agreement:.0%} of held-out rows" if min_agreement else "",
        f"{np.median(agreements):.1%}",
        min_agreement and bool(np.median(agreements) >= min_agreement),
    )


def run_benchmark():
    yield measure_label_copy("breast cancer", 60, 0.99)
    yield measure_label_copy("wine", 60)
    yield measure_label_copy("California schools", 60)
    yield measure_case("cancer, 2 decimals", build_cancer_case("2 decimals"), max_queries=230, max_round_trips=16)
    yield measure_case("cancer, labels", build_cancer_case("labels"), max_queries=420, max_round_trips=25)
    yield measure_case("optbinning scorecard", load_scorecard_case, max_round_trips=40)
    for count in (150, 300, 450, 590, 610):
        yield measure_case(f"{count} inputs, 2 decimals", lambda seed, count=count: plant_wide_logit(count, seed))
    for count in (160, 200, 1000):
        title = f"One category of {count:,} levels, 3 decimals"
        yield measure_case(title, lambda seed, count=count: plant_postcodes(count, seed), max_queries=15 * count)
    for count in (290, 310, 1000):
        title = f"One age step beside {count:,} levels"
        yield measure_case(title, lambda seed, count=count: plant_postcodes(count, seed, None, 0.4))
    for count in (30, 100):
        title = f"{count} classes, 10 inputs, 3 decimals"
        yield measure_case(title, lambda seed, count=count: plant_classes(count, seed), max_seconds=30)
