"""Whether `recovered` is true on real rows: planted rules and points cards on seven public data sets."""

from collections import Counter
from itertools import product

import numpy as np

import unlogit
from support.real_rows import ANSWER_KINDS, DATA_SETS, measure_wrong_fraction, plant_card, plant_rule

# A copy of rounded answers or labels may differ on this fraction of the rows: those beside a threshold.
MAX_BOUNDARY_FRACTION = 0.02


def classify_rule_run(name, answer_kind, seed):
    case = plant_rule(name, answer_kind, seed)
    result = unlogit.recover(case.predict, case.rows, seed=seed)
    if result.verdict != "recovered":
        return str(result.verdict)
    is_precise = answer_kind == "precise"
    wrong_fraction = measure_wrong_fraction(result, case.predict, case.rows, 1e-6 if is_precise else 0.01)
    return "wrong" if wrong_fraction > (0 if is_precise else MAX_BOUNDARY_FRACTION) else "recovered with the rule"


def classify_card_run(name, seed):
    rows, compute_total = plant_card(name, seed)
    result = unlogit.recover(compute_total, rows, seed=seed)
    is_wrong = result.verdict == "recovered" and measure_wrong_fraction(result, compute_total, rows, 1e-6) > 0
    return "wrong" if is_wrong else str(result.verdict), result.queries


def format_counts(counts):
    return "; ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def run_benchmark():
    for answer_kind in ANSWER_KINDS:
        seeds = range(100, 110 if answer_kind != "2 decimals" else 104)
        counts = Counter(classify_rule_run(name, answer_kind, seed) for name, seed in product(DATA_SETS, seeds))
        yield {
            "case": f"{counts.total()} rules that change 15 to 30% of the examples, {answer_kind}",
            "target": "none wrong",
            "measured": f"{counts['wrong']} wrong; {format_counts(counts)}",
            "met": not counts["wrong"],
        }
    runs = [classify_card_run(DATA_SETS[seed % len(DATA_SETS)], seed) for seed in range(1000, 1300)]
    counts = Counter(outcome for outcome, _ in runs)
    yield {
        "case": "300 additive cards with long tails, special codes and gaps",
        "target": "none wrong, 98% recovered",
        "measured": f"{counts['wrong']} wrong; {format_counts(counts)}; {np.median([n for _, n in runs]):.0f} queries",
        "met": not counts["wrong"] and counts["recovered"] >= 0.98 * len(runs),
    }
