"""`rank_clients`: how much of the model each client's answers in an access log determine."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from unlogit.answers.answers import Dataset
from unlogit.numerics.matrix import sample_displacements
from unlogit.results.exposure import ClientRow, Exposure
from unlogit.results.result import Result, Verdict
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.fitting import fit_hypothesis
from unlogit.solvers.problem import Problem
from unlogit.tables.timestamps import Timeline
from unlogit.utils.arrays import Ints, Mask
from unlogit.utils.errors import InputError
from unlogit.utils.keys import find_keys, is_credential_name, mask_key
from unlogit.utils.limits import MAX_DENSE_TERMS
from unlogit.verification.agreement import EvaluationSet, is_high_dimensional, require_agreement
from unlogit.workflows.audit.traffic import Traffic
from unlogit.workflows.fit import fit, fit_log, refit_result
from unlogit.workflows.recorded.diagnosis import LogDiagnosis, format_row_numbers
from unlogit.workflows.recorded.input_rounding import format_input_names

_POOLED_CLIENT, _UNNAMED_CLIENT = "All clients pooled", "(no client)"
_ALTERNATIVE_MODEL_COUNT = 16
# The distance of the alternative models from the estimate, in units of `region.root`.
# Empirical: on planted models, the true parameters lie at about this distance.
_ALTERNATIVE_MODEL_RADIUS = 1.5
_logger = logging.getLogger(__package__)


def rank_clients(
    rows: Any, answers: Any, clients: Any, agreement: float = 0.99, *, times: Any = None, **options: Any
) -> Exposure:
    """Rank the clients of a log by the agreement of a model fitted to their answers alone.

    `clients` names the client of each row, and `agreement` is the threshold at which a client counts as having a
    copy. Without `times`, the rows are oldest first. The other arguments are those of `fit`. Names that look like keys
    are masked, and so are all values of a Series with a name such as `api_key`.
    """
    require_agreement(agreement)
    names = _normalise_client_names(clients)
    timeline = None if times is None else _build_timeline(times, len(names))
    _logger.info("all clients pooled")
    result, diagnosis = fit_log(rows, answers, **options)
    if len(names) != result.queries:
        raise InputError(
            f"clients must have one name per row, got {result.queries:,} rows and {len(names):,} clients. "
            "Name one client for each row."
        )
    reference = _fit_reference(result, diagnosis, options)
    evaluator = _ClientEvaluator.from_result(reference.result, float(agreement))
    fitted_indices = np.cumsum(reference.is_fitted) - 1

    def rank_client(name: str, row_indices: Ints) -> ClientRow:
        positions = np.flatnonzero(reference.is_fitted[row_indices])
        if evaluator is None or 2 * len(positions) <= len(row_indices):  # the client may see another model
            return ClientRow(name, len(row_indices), None)
        client_agreement, sufficient_count = evaluator.evaluate_rows(fitted_indices[row_indices[positions]])
        if sufficient_count is None:
            return ClientRow(name, len(row_indices), client_agreement)
        position = int(positions[sufficient_count - 1])
        row_index = int(row_indices[position])
        crossed_time = timeline.format_time(row_index) if timeline else None
        return ClientRow(name, len(row_indices), client_agreement, position + 1, row_index + 1, crossed_time)

    order = timeline.order if timeline else np.arange(len(names))
    unique_names, client_indices = np.unique(names[order], return_inverse=True)
    groups = np.split(order[np.argsort(client_indices, kind="stable")], np.cumsum(np.bincount(client_indices))[:-1])
    is_key_column = is_credential_name(str(getattr(clients, "name", "")))
    ranked: list[ClientRow] = []
    for name, row_indices in zip(unique_names.tolist(), groups, strict=True):
        _logger.info("client %d of %d", len(ranked) + 1, len(groups))
        ranked.append(rank_client(_mask_client(name, is_key_column), row_indices))
    ranks = np.argsort(order)
    ranked.sort(
        key=lambda row: (
            row.log_row is None,
            -round(row.agreement or 0, 4),
            -row.requests if row.log_row is None else ranks[row.log_row - 1],
        )
    )
    pooled = _include_client_results(rank_client(_POOLED_CLIENT, order), ranked, ranks)
    notes = _build_notes(reference.result, evaluator) + (reference.notes if evaluator else result.notes)
    return Exposure(result, tuple(ranked), pooled, float(agreement), notes, evaluator.measure if evaluator else "")


@dataclass(frozen=True, eq=False)
class _Reference:
    """The fit against which the clients are measured, and the rows of the log that it used."""

    result: Result
    is_fitted: Mask
    notes: tuple[str, ...] = ()


def _fit_reference(result: Result, diagnosis: LogDiagnosis, options: dict[str, Any]) -> _Reference:
    """Return the fit to the whole log or, after a mismatch, one that allows for a few bad rows or rounded inputs."""
    is_fitted, (exchange,) = np.ones(result.queries, dtype=bool), result.transcript.answered
    if result.verdict is not Verdict.MISMATCH or is_high_dimensional(result.model):
        return _Reference(result, is_fitted)
    if (bad_row_indices := diagnosis.bad_row_indices) is not None:
        is_fitted[bad_row_indices] = False
        note = (
            f"The model does not fit {len(bad_row_indices):,} of the {result.queries:,} rows, so the ranking leaves "
            f"them out: {format_row_numbers(bad_row_indices)}. If they follow a rule of the model, copies lack it."
        )
    elif inputs := diagnosis.rounded_inputs:
        options = {**options, "answer_kind": "noisy"}
        note = (
            f"A model fits only if these inputs were rounded in the log: {format_input_names(inputs)}. The clients "
            "had the unrounded values, so their copies may be better than shown."
        )
    else:
        return _Reference(result, is_fitted)
    exchange = exchange.take_rows(np.flatnonzero(is_fitted))
    rows = exchange.batch.to_container(result.model.schema)
    return _Reference(fit(rows, exchange.replies, **options), is_fitted, (note,))


def _include_client_results(pooled: ClientRow, clients: list[ClientRow], ranks: Ints) -> ClientRow:
    """The pool has every answer of each client, although a fit to more answers can be worse by chance."""
    if pooled.agreement is None:
        return pooled
    pooled = replace(pooled, agreement=max(row.agreement or 0.0 for row in (pooled, *clients)))
    crossings = [(int(ranks[row.log_row - 1]), row) for row in (pooled, *clients) if row.log_row is not None]
    if not crossings:
        return pooled
    rank, first = min(crossings, key=lambda crossing: crossing[0])
    return replace(pooled, crossed_at=rank + 1, log_row=first.log_row, crossed_time=first.crossed_time)


@dataclass(frozen=True, eq=False)
class _ClientEvaluator:
    """Evaluates subsets of the log, with the estimate from the whole log as the reference model.

    A copy of either population, the log's traffic or the whole domain, is a copy, so the higher agreement counts.
    """

    pooled_estimate: Estimate
    evaluation_set: EvaluationSet
    required_agreement: float

    @classmethod
    def from_result(cls, result: Result, required_agreement: float) -> _ClientEvaluator | None:
        pooled_estimate = None if result.verdict is Verdict.MISMATCH else refit_result(result)
        if pooled_estimate is None:
            return None
        evaluation_set = EvaluationSet.from_model(pooled_estimate.build_model(), np.random.default_rng(0))
        if result.model.family.output_kind == "labels" and not evaluation_set.has_decisions:
            return None
        return cls(pooled_estimate, evaluation_set, required_agreement)

    @property
    def measure(self) -> str:
        return f"{self.evaluation_set.measure} The share of the log's other rows counts instead if it is higher."

    def evaluate_rows(self, row_indices: Ints) -> tuple[float | None, int | None]:
        """Return the agreement that these rows give, and the length of their shortest sufficient prefix, if any."""
        agreement, row_count = self._compute_agreement(row_indices), len(row_indices)
        if (prefix_count := self._traffic.count_testable_rows(row_indices)) < row_count:
            # Too little traffic is left to test a fit to all these rows, so a prefix is tested on the rest.
            prefix_agreement = self._compute_agreement(row_indices[:prefix_count]) if prefix_count else None
            if (prefix_agreement or 0) > (agreement or 0):
                agreement, row_count = prefix_agreement, prefix_count
        if agreement is None or agreement < self.required_agreement:
            return agreement, None
        # Exponential search, then bisection, for the shortest sufficient prefix: `low` rows fail and `high` suffice.
        # Precise answers suffice at the minimum row count, so that count and its predecessor are tested first.
        low, high = 0, min(self.pooled_estimate.min_row_count, row_count)
        while high < row_count and not self._is_sufficient(row_indices[:high]):
            low, high = high, min(2 * high, row_count)
        while high - low > 1:
            middle = (low + high) // 2 if low else high - 1
            low, high = (low, middle) if self._is_sufficient(row_indices[:middle]) else (middle, high)
        return agreement, high

    @cached_property
    def _traffic(self) -> Traffic:
        rows = self.pooled_estimate.problem.dataset.rows
        return Traffic.from_rows(self.evaluation_set, rows, self.required_agreement)

    def _is_sufficient(self, row_indices: Ints) -> bool:
        return (self._compute_agreement(row_indices) or 0) >= self.required_agreement

    def _compute_agreement(self, row_indices: Ints) -> float | None:
        """Return the agreement of a fit to these rows alone, or None if that fit is infeasible."""
        pooled_problem = self.pooled_estimate.problem
        if len(row_indices) == len(pooled_problem.dataset):
            return self._max_agreement
        # The pooled answers keep the classes that this client never observed.
        dataset = Dataset(pooled_problem.dataset.rows, self.pooled_estimate.answers).take_rows(row_indices)
        problem = Problem(pooled_problem.design, dataset, pooled_problem.matrix[row_indices], pooled_problem.quantiser)
        if (estimate := fit_hypothesis(problem, self.pooled_estimate.hypothesis)) is None:
            return None
        model = estimate.build_model()
        domain_agreement = min(self.evaluation_set.measure_agreement(model), self._max_agreement)
        return max(domain_agreement, self._traffic.measure_agreement(model, row_indices))

    @cached_property
    def _max_agreement(self) -> float:
        """The mean agreement between the pooled estimate and alternative models that also fit the whole log.

        It caps every client's agreement, which is otherwise inflated where the pooled estimate depends on that
        client's own answers.
        """
        estimate, region = self.pooled_estimate, self.pooled_estimate.region
        centres = (
            region.centre
            + _ALTERNATIVE_MODEL_RADIUS * sample_displacements(region.precision_root, _ALTERNATIVE_MODEL_COUNT).T
        )
        alternatives = (replace(estimate, region=replace(region, centre=centre)).build_model() for centre in centres)
        return float(np.mean([self.evaluation_set.measure_agreement(model) for model in alternatives]))


def _build_timeline(times: Any, row_count: int) -> Timeline:
    if np.shape(times) != (row_count,):
        raise InputError(
            f"times must have one time per client name, got shape {np.shape(times)} for {row_count:,} names. "
            "Pass a list or a column with one time for each row."
        )
    return Timeline.from_times(times)


def _normalise_client_names(clients: Any) -> Any:
    if np.ndim(clients) != 1:
        raise InputError(
            f"clients must be one-dimensional, got {np.ndim(clients)} dimensions. "
            "Pass a list or a column with one client for each row."
        )
    column = pd.Series(clients).convert_dtypes().astype(object)  # a missing value must not turn client 7 into 7.0
    return column.where(column.notna(), "").map(lambda name: str(name).strip() or _UNNAMED_CLIENT).to_numpy(object)


def _mask_client(name: str, is_key: bool) -> str:
    return mask_key(name) if name != _UNNAMED_CLIENT and (is_key or find_keys(name)) else name


def _build_notes(result: Result, evaluator: _ClientEvaluator | None) -> tuple[str, ...]:
    if evaluator is None:
        if is_high_dimensional(result.model):
            return (f"Clients are ranked only for tables of up to {MAX_DENSE_TERMS} terms.",)
        return (
            "No model fits the whole log, or all its answers are equal, so the clients are listed by their request "
            "counts.",
        )
    notes = ["This shows who could copy the model, not who did. An ordinary client's answers reveal the model too."]
    if result.verdict is not Verdict.RECOVERED:
        notes.append("The whole log does not determine the model exactly, so the figures are estimates.")
    if evaluator.pooled_estimate.design.undetermined[1:].any():
        notes.append("Some inputs always change together in this log, so agreement ignores their separate effects.")
    return tuple(notes)
