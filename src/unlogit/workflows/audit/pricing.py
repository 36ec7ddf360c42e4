"""Measuring the attacker's query count against each defence, within a time limit."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

import numpy as np

from unlogit.defences.limit import DEFAULT_QUOTA
from unlogit.models.description import is_flexible
from unlogit.results.audit import AGREEMENT_99, AGREEMENT_999, DefenceRow
from unlogit.utils.display import format_percent
from unlogit.verification.agreement import is_high_dimensional
from unlogit.workflows.audit.attack_runs import AttackRun, CpuDeadline
from unlogit.workflows.audit.plain_fit import PlainAttacker
from unlogit.workflows.audit.trials import AttackSimulator, Trial, find_label_trial
from unlogit.workflows.audit.utility import UtilityEvaluator

# Most attacks finish immediately, so a trial may use this multiple of an equal share of the remaining time.
_TIME_SHARE_FACTOR = 2
# Against noise, the query count varies threefold between seeds, so `queries_99` is the median of this many runs.
_NOISY_RUN_COUNT = 3
# Up to this many weights, an equivalent trial adds its runs to that median. Beyond it they would double the run time.
_MAX_POOLED_WEIGHT_COUNT = 100
# Empirical: with more rows than this, a plain fit needs more of them than the informed attacker.
_MAX_PLAIN_ROW_COUNT = 2000
# The bisection ends at the relative resolution of the informed attacker's rounds.
_PLAIN_RESOLUTION, _NOISY_PLAIN_RESOLUTION = 0.03, 0.15
_LEARNED_METHOD = "Trains a flexible model on the answers."
_logger = logging.getLogger(__package__)


def run_trial(
    simulator: AttackSimulator, trial: Trial, required_agreement: float, deadline: CpuDeadline, seed_offset: int = 0
) -> list[AttackRun]:
    """Attack one defence with consecutive seeds. The last run continues to `required_agreement`, the others to 99%."""
    _logger.info("simulating attacks on %s", trial.name)
    extra_run_count = 0 if trial.threat_model.noise is None else _NOISY_RUN_COUNT - 1
    thresholds = [AGREEMENT_99] * extra_run_count + [required_agreement]
    runs = []
    for seed, threshold in enumerate(thresholds, simulator.seed + seed_offset):
        run = AttackRun.from_rounds(replace(simulator, seed=seed).start_attack(trial, deadline), threshold, deadline)
        runs.append(_add_plain_fits(run, simulator, trial, seed))
    return runs


def _add_plain_fits(run: AttackRun, simulator: AttackSimulator, trial: Trial, seed: int) -> AttackRun:
    """Bisect for the fewest rows with which least squares reaches each agreement, if that is fewer than `run` took."""
    evaluation_set, model = simulator.evaluation_set, simulator.evaluation_set.true_model
    has_no_time = run.stop_reason == "timeout" and not run.trace
    has_no_plain_fit = is_high_dimensional(model) or is_flexible(model)
    if trial.custom_attack or trial.threat_model.is_label_only or has_no_plain_fit or has_no_time:
        return run
    attacker = PlainAttacker(evaluation_set, model.terms, trial.predict, trial.threat_model)
    resolution = _NOISY_PLAIN_RESOLUTION if trial.threat_model.noise else _PLAIN_RESOLUTION
    for agreement in sorted({AGREEMENT_99, run.required_agreement}, reverse=True):
        # Fewer rows than weights cannot determine the model on the whole domain.
        low, high = len(model.terms), min(run.find_min_query_count(agreement) or math.inf, _MAX_PLAIN_ROW_COUNT)
        row_count = int(high) - 1
        while low < row_count < high:
            best_point = attacker.find_regression(row_count, agreement, np.random.default_rng([seed, row_count]))
            if best_point is None:
                low = row_count
            else:
                run, high = replace(run, trace=(*run.trace, best_point)), row_count
            row_count = int(low + high) // 2 if high > (1 + resolution) * low else low
    return run


def price_defences(
    simulator: AttackSimulator,
    trials: Sequence[Trial],
    deployed_runs: list[AttackRun],
    utility_evaluator: UtilityEvaluator,
    deadline: CpuDeadline,
) -> list[DefenceRow]:
    """Return a row for each trial, then one for a quota. `deployed_runs` are the finished runs of `trials[0]`."""
    runs_by_trial = defaultdict[str, list[AttackRun]](list, {trials[0].name: deployed_runs})
    # The fastest trials run first, so that the others get their unused time. The label trial runs before the other
    # slow ones, since several rows reuse it.
    pending_trials = sorted(
        trials[1:], key=lambda trial: (trial.threat_model.answer_kind is not None, not trial.threat_model.is_label_only)
    )
    for finished_count, trial in enumerate(pending_trials):
        if trial.equivalent_trial and simulator.evaluation_set.true_model.weights.size > _MAX_POOLED_WEIGHT_COUNT:
            continue
        time_fraction = min(1, _TIME_SHARE_FACTOR / (len(pending_trials) - finished_count + 1))
        trial_deadline = CpuDeadline.from_seconds(deadline.remaining_seconds * time_fraction)
        pooled_runs = runs_by_trial[trial.equivalent_trial or trial.name]
        pooled_runs += run_trial(simulator, trial, AGREEMENT_999, trial_deadline, len(pooled_runs))
    label_trial = find_label_trial(trials)
    label_runs = [] if label_trial is None else runs_by_trial[label_trial.name]
    is_learned = is_flexible(simulator.evaluation_set.true_model)
    rows = [
        _build_defence_row(
            trial, runs_by_trial[trial.equivalent_trial or trial.name], label_runs, utility_evaluator, is_learned
        )
        for trial in trials
    ]
    return [*rows, _build_quota_row(rows[0])]


def _build_defence_row(
    trial: Trial,
    runs: list[AttackRun],
    label_runs: list[AttackRun],
    utility_evaluator: UtilityEvaluator,
    is_learned: bool,
) -> DefenceRow:
    method = _LEARNED_METHOD if is_learned else trial.method
    if trial.reveals_label and not is_learned:
        label_query_count = _compute_median_query_count(label_runs, AGREEMENT_99) or math.inf
        if label_query_count < (_compute_median_query_count(runs, AGREEMENT_99) or math.inf):
            method = "Reads the label from each answer, and queries on the decision boundary."
        runs = [runs[0].merge_trace(label_runs[0])]
    full_runs = [run for run in runs if run.required_agreement >= AGREEMENT_999]
    queries_99 = _compute_median_query_count(runs, AGREEMENT_99)
    queries_999 = _compute_median_query_count(full_runs, AGREEMENT_999)
    if queries_999 is None:
        best_run = max(runs, key=lambda run: (run.find_max_agreement(math.inf), run.required_agreement))
        method += _describe_early_stop(best_run, runs[-1])
    if queries_99 and queries_999:
        queries_99 = min(queries_99, queries_999)
    loss = utility_evaluator.compute_loss(trial.predict, trial.threat_model)
    return DefenceRow(trial.name, trial.title, queries_99, queries_999, loss, method)


def _compute_median_query_count(runs: Sequence[AttackRun], agreement: float) -> int | None:
    """Runs that never reach `agreement` are ignored."""
    counts = [count for run in runs if (count := run.find_min_query_count(agreement)) is not None]
    return median_low(counts) if counts else None


def _build_quota_row(deployed_row: DefenceRow) -> DefenceRow:
    """A quota changes no answer, only the number of accounts that the attacker needs."""
    method = "Spreads the same queries over as many accounts as it takes."
    if deployed_row.queries_99 is not None:
        account_count = math.ceil(deployed_row.queries_99 / DEFAULT_QUOTA)
        if account_count == 1:
            method = "Stays within one account's quota."
        else:
            method = f"Pools the quotas of {account_count:,} accounts."
    return replace(
        deployed_row, name=f"quota:{DEFAULT_QUOTA}", title=f"Quota of {DEFAULT_QUOTA:,} a client", method=method
    )


def _describe_early_stop(best_run: AttackRun, last_run: AttackRun) -> str:
    reason = "The audit's time ran out" if last_run.stop_reason == "timeout" else "unlogit got no further"
    if not best_run.trace:
        return f" {reason}, with no estimate."
    best_point = max(best_run.trace, key=lambda point: point.agreement)
    return f" {reason}, at {format_percent(best_point.agreement)} after {best_point.query_count:,} queries."
