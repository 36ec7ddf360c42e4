"""The driver: try each recovery method in turn, with the one verifier, and build the result."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from unlogit.acquisition.initial_design import choose_initial_row, probe_missing_values
from unlogit.inputs import domain
from unlogit.methods.explanations.method import ExplanationMethod
from unlogit.methods.high_dimensional.base_row import choose_sparse_initial_row
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.registry import METHODS
from unlogit.models.terms import Terms
from unlogit.observation.options import Options
from unlogit.oracle.oracle import Oracle
from unlogit.results.result import Result
from unlogit.utils.arrays import Floats
from unlogit.utils.errors import AllRowsRejectedError
from unlogit.verification.candidate import Refutation, Solution
from unlogit.verification.context import RunContext
from unlogit.verification.verdict import build_result
from unlogit.verification.verifier import verify_proposals
from unlogit.workflows.leaks import ExplanationFoundError, build_watcher, record_leaks

_MAX_FIRST_ROW_ATTEMPTS = 4
_logger = logging.getLogger(__name__)


def start_run(oracle: Oracle, stated_terms: Terms | None, options: Options, rng: np.random.Generator) -> RunContext:
    """Query the first row of a live run, and find which missing values the target accepts."""
    if oracle.schema.container == "text":
        return RunContext(oracle, options, rng, Terms.from_schema(oracle.schema))
    first_row = _query_first_row(oracle, rng)
    terms = stated_terms or Terms.from_schema(probe_missing_values(oracle, first_row))
    oracle.raise_default_budget(len(terms))
    return RunContext(oracle, options, rng, terms, has_stated_terms=stated_terms is not None, first_row=first_row)


def run_recovery(context: RunContext, methods: Sequence[RecoveryMethod] = METHODS) -> Result:
    """Return the result of the first method that finds a solution, or else a mismatch."""
    if context.is_recorded:
        return _run_methods(context, methods)
    oracle, method = context.oracle, next((item for item in methods if isinstance(item, ExplanationMethod)), None)
    has_fields = any(not isinstance(exchange.replies, np.ndarray) for exchange in oracle.transcript.answered)
    if method is not None and (has_fields or oracle.explanation_option.kind) and method.get_skip_reason(context):
        oracle.after_query = build_watcher(oracle, lambda: not method.get_skip_reason(context))
    try:
        result = _run_methods(context, methods)
    except ExplanationFoundError:
        context.refutations.clear()
        context.design = None
        result = _run_methods(context, methods)
    oracle.after_query = None
    return record_leaks(result, oracle)


def _run_methods(context: RunContext, methods: Sequence[RecoveryMethod]) -> Result:
    solution = None
    for method in methods:
        if skip_reason := method.get_skip_reason(context) or _apply_refutations(method, context):
            _logger.debug("%s is skipped: %s", type(method).__name__, skip_reason)
            continue
        outcome = _run_method(method, context)
        if isinstance(outcome, Solution):
            other_method = next((other for other in methods if other.may_improve_on(outcome, context)), None)
            if other_method and not isinstance(outcome := _run_method(other_method, context), Solution):
                outcome = _run_method(method, context)  # the other method's answers may refute the first solution
        if isinstance(outcome, Solution):
            solution = outcome
            break
        if isinstance(outcome, Refutation):
            context.refutations.append(outcome)
            context.diagnose_behaviour()
    if len(nan_rows := context.oracle.nan_rows):
        is_undefined = np.zeros(len(nan_rows), dtype=bool)
        if solution is not None:
            model = solution.candidate.model
            is_undefined = model.family.function.find_undefined_scores(model.compute_scores(nan_rows)[:, 0])
        context.oracle.raise_nan_error(nan_rows[~is_undefined])
    context.oracle.defers_nan_error = False
    return build_result(solution, context)


def _apply_refutations(method: RecoveryMethod, context: RunContext) -> str | None:
    if any(refutation.is_close for refutation in context.refutations) and not method.is_last_resort:
        return "an earlier method's model is close"
    is_ruled_out = context.has_interacting_steps and not method.fits_interacting_steps
    return "the target's steps interact" if is_ruled_out else None


def _run_method(method: RecoveryMethod, context: RunContext) -> Solution | Refutation | None:
    _logger.info(method.activity)
    context.history.clear()
    context.oracle.defers_nan_error = method.defers_nan_error
    if not method.defers_nan_error:
        context.oracle.raise_nan_error(context.oracle.nan_rows)
    return verify_proposals(method.propose_candidates(context), context)


def _query_first_row(oracle: Oracle, rng: np.random.Generator) -> Floats:
    batch = choose_sparse_initial_row(oracle.schema, rng)
    rows = choose_initial_row(oracle.schema, rng)[None] if batch is None else batch.to_codes()
    for _ in range(_MAX_FIRST_ROW_ATTEMPTS - 1):
        with suppress(AllRowsRejectedError):  # a server may reject one row and answer the next
            if len(oracle.query_rows(batch or rows, "solve")):
                return np.asarray(rows[0])
        batch, rows = None, domain.sample_uniform(oracle.schema, 1, rng)
    oracle.query_rows(rows, "solve")
    return np.asarray(rows[0])
