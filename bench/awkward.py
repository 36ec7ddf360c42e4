"""Verdicts and bounds on awkward planted models: large offsets, saturation, clipping, noise and tight budgets."""

import os
import signal
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from bench.cases import build_table_row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.awkward_models import Outcome, draw_awkward_trial, run_awkward_trial

# A few of these seeds are also regression tests.
SEEDS = range(600_000, 602_000)
TIMEOUT_SECONDS = 120
TIMED_OUT = "timed out"


class TrialTimeout(BaseException):
    """Not an `Exception`, which inside the target would count as a rejected row."""


def raise_timeout(signal_number, frame):
    raise TrialTimeout


def run_trial_with_timeout(seed):
    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
    try:
        return run_awkward_trial(seed)
    except TrialTimeout:
        return TIMED_OUT
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run_benchmark():
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        outcomes = dict(zip(SEEDS, pool.map(run_trial_with_timeout, SEEDS), strict=True))
    counts = Counter(outcomes.values())
    for seed, outcome in outcomes.items():
        if outcome not in (Outcome.HELD, Outcome.OTHER_FORM):
            print(f"Seed {seed}: {outcome}", file=sys.stderr)
    noisy_count = sum(draw_awkward_trial(seed)[0].kind == "noisy" for seed in SEEDS)
    missed_count, noisy_missed_count = counts[Outcome.MISSED], counts[Outcome.MISSED_WITH_NOISE]
    yield build_table_row(
        f"bounds on {len(SEEDS):,} awkward models",
        "no miss without noise",
        f"{missed_count} missed; {counts[Outcome.HELD]:,} held; {counts[Outcome.OTHER_FORM]} in another form",
        missed_count == 0,
    )
    yield build_table_row(
        f"the {noisy_count} with noise",
        "at most 1% missed",
        f"{noisy_missed_count} missed",
        noisy_missed_count <= 0.01 * noisy_count,
    )
    wrong_count, mismatch_count = counts[Outcome.WRONGLY_RECOVERED], counts[Outcome.FALSE_MISMATCH]
    yield build_table_row("wrongly `recovered`", "none", str(wrong_count), wrong_count == 0)
    yield build_table_row("false `mismatch`", "under 0.5%", str(mismatch_count), mismatch_count < 0.005 * len(SEEDS))
    case = f"runs over {TIMEOUT_SECONDS} s of processor time"
    yield build_table_row(case, "none", str(counts[TIMED_OUT]), counts[TIMED_OUT] == 0)
