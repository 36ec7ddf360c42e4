"""The method for many inputs: find a base row, measure every term, test, and refine what is still too wide.

It takes few queries if few weights are non-zero, and linear time if not. Where the dense method is feasible, whatever
this one does not settle is left to it.
"""

from dataclasses import replace
from typing import override

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import DeltaBatch
from unlogit.methods.high_dimensional.base_row import find_base_row, get_max_change_count
from unlogit.methods.high_dimensional.candidate import (
    MAX_COARSE_SCORE,
    HighDimensionalCandidate,
    select_strongest_terms,
)
from unlogit.methods.high_dimensional.contrast_log import ContrastLog
from unlogit.methods.high_dimensional.group_testing import SPARSITY_SAMPLE_SIZE
from unlogit.methods.high_dimensional.interval_fit import IntervalFit
from unlogit.methods.high_dimensional.many_labels import train_label_surrogate
from unlogit.methods.high_dimensional.measurement import (
    MIN_TERM_COUNT,
    measure_one_vs_rest,
    measure_terms,
    prefers_bisection,
    repeat_group_testing,
)
from unlogit.methods.high_dimensional.reference_inputs import fit_reference_inputs
from unlogit.methods.high_dimensional.refinement import refine_bounds
from unlogit.methods.high_dimensional.search import SearchState
from unlogit.methods.interface import RecoveryMethod
from unlogit.observation.labels import are_declared_labels
from unlogit.oracle.oracle import Oracle
from unlogit.results.result import Verdict
from unlogit.utils.limits import MAX_DENSE_TERMS
from unlogit.verification.candidate import Approximation, Caveat, Proposals, Refutation, Solution
from unlogit.verification.context import RunContext
from unlogit.verification.smoothness import assumes_hidden_float32
from unlogit.verification.verdict import decide_verdict
from unlogit.verification.verifier import count_due_rows, is_refuted, is_smoothness_test_due

# The dense method's time is cubic in the parameters.
_MAX_DENSE_PARAMETER_COUNT = 2_500
_MAX_TERMS_BESIDE_LEVELS = 100
_THIRD_LABEL_NOTE = (
    "The rows that score highest or lowest get a third label. Only the boundary between two is modelled."
)
_PLAIN_TERMS_NOTE = (
    f"Bins, curves and products are searched for only up to {MAX_DENSE_TERMS // 2} inputs and, except beside one "
    f"large category, {MAX_DENSE_TERMS} terms."
)


class HighDimensionalMethod(RecoveryMethod):
    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.first_row is None or context.has_stated_terms:
            return "it needs a live target of rows, with plain terms"
        if not _is_dense_feasible(context):
            return None
        oracle, term_count, answer_kind = context.oracle, len(context.terms), context.options.kind
        if term_count < MIN_TERM_COUNT and term_count < max(oracle.budget, 2 * SPARSITY_SAMPLE_SIZE):
            return "the terms are few"
        if answer_kind == "noisy" or not oracle.answer_count or are_declared_labels(oracle.get_answers(), answer_kind):
            return "the dense method needs fewer queries for labels and noise"
        return None

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        oracle, terms = context.oracle, context.terms
        assert context.first_row is not None
        base = find_base_row(oracle, terms.schema, context.first_row, context.options, context.rng)
        is_dense_feasible = _is_dense_feasible(context)
        if base.has_labels and is_dense_feasible:
            return None
        oracle.raise_default_budget(len(terms) * _count_scores(oracle))
        explored = DeltaBatch.from_rows(base.row, base.explored_rows), base.explored_answer_indices
        contrast_log = ContrastLog(oracle, terms, base.row, base.answer_index, test_batches=[explored])
        search = SearchState(context, contrast_log, base.has_labels)
        if base.has_labels:
            if base.opposite_row is not None and oracle.get_answers().distinct_count == 2:
                contrast_log.reference_inputs = fit_reference_inputs(
                    contrast_log, context.rng.random(len(terms)), base.opposite_row, context.options, context.rng
                )
            if contrast_log.reference_inputs is None:
                return (yield from train_label_surrogate(contrast_log, context))
        elif not oracle.get_answers().has_hidden_classes and not measure_terms(search, is_dense_feasible):
            return None
        fit = None if oracle.get_answers().has_hidden_classes else (yield from _refine_fit(search, is_dense_feasible))
        if is_dense_feasible:
            return _accept_if_final(search, fit)
        if fit is None and not search.is_checked and not _has_more_classes(search):
            yield from _test_fit(search, _fit_each_link(search)[0])  # rows on which to measure the misfit
        if _has_more_classes(search):
            return (yield from train_label_surrogate(contrast_log, context))
        if fit is not None:
            candidate = HighDimensionalCandidate(fit, contrast_log)
            if is_smoothness_test_due(candidate, context):
                yield candidate
            if not is_refuted(candidate, context):
                return _build_solution(search, fit)
        is_precise = not search.has_labels and not search.decode_answers().quantiser.is_coarse
        return None if is_precise and _has_few_inputs_with_many_levels(context) else _build_refutation(search)


def _is_dense_feasible(context: RunContext) -> bool:
    term_count = len(context.terms)
    return term_count <= MAX_DENSE_TERMS and term_count * _count_scores(context.oracle) <= _MAX_DENSE_PARAMETER_COUNT


def _has_few_inputs_with_many_levels(context: RunContext) -> bool:
    """Whether the slow dense methods are still worth trying, since levels add no shape to the search for terms."""
    other_term_count = len(context.terms) - max(len(item.levels) for item in context.terms.schema.inputs)
    return other_term_count <= _MAX_TERMS_BESIDE_LEVELS and _count_scores(context.oracle) == 1


def _count_scores(oracle: Oracle) -> int:
    """Return about how many independent scores the answers so far show."""
    layout = oracle.get_answers().layout if oracle.answer_count else None
    return 1 if layout is None else max(layout.column_count, len(layout.classes), 2) - 1


def _has_more_classes(search: SearchState) -> bool:
    answers = search.context.oracle.get_answers()
    return answers.has_hidden_classes or (search.has_labels and answers.distinct_count > 2)


def _refine_fit(search: SearchState, is_dense_feasible: bool) -> Proposals[IntervalFit | None]:
    """Precise answers are tested once they fix every weight, and coarse ones last, when a test is sharpest."""
    fit = search.fit_best_hypothesis()
    if fit is not None and not fit.decoded_answers.quantiser.is_coarse:
        fit = yield from _test_and_refit(search, refine_bounds(search, fit) if np.isinf(fit.width) else fit)
    elif fit is not None and not search.has_labels and search.available_query_count > 0:
        _query_link_probes(search.contrast_log, fit)
        fit = search.fit_best_hypothesis()
    if fit is not None and fit.width > search.options.tolerance:
        prefers_dense = is_dense_feasible and fit.decoded_answers.quantiser.is_coarse and fit.kind != "sparse"
        fit = fit if prefers_dense and not prefers_bisection(search) else refine_bounds(search, fit)
    fit = yield from _test_and_refit(search, fit)
    if fit is None and not is_dense_feasible and measure_one_vs_rest(search):
        fit = yield from _test_and_refit(search, search.fit_best_hypothesis())
    return fit


def _test_and_refit(search: SearchState, fit: IntervalFit | None) -> Proposals[IntervalFit | None]:
    if fit is None or not (yield from _test_fit(search, fit)):
        return fit
    refitted = search.fit_best_hypothesis()
    if refitted is None and fit.kind == "sparse":  # integer weights can cancel in two rounds of group testing
        repeat_group_testing(search, np.arange(len(search.context.terms)))
        refitted = search.fit_best_hypothesis()
    return refitted


def _test_fit(search: SearchState, fit: IntervalFit) -> Proposals[bool]:
    """Have `fit` tested if that is due, and return whether it was."""
    context, contrast_log = search.context, search.contrast_log
    candidate = HighDimensionalCandidate(fit, contrast_log)
    if not count_due_rows(candidate, context):
        return False
    yield candidate
    assert context.verification is not None
    contrast_log.test_batches.append((context.verification.rows, context.verification.answer_indices))
    contrast_log.check_answer_indices = context.verification.answer_indices
    return True


def _accept_if_final(search: SearchState, fit: IntervalFit | None) -> Solution | None:
    """Return the solution, unless the dense method has the queries to do better."""
    context = search.context
    if fit is None:
        return None
    # Over many terms, an assumed float32 cast would excuse a large deviation.
    if context.options.kind is None and assumes_hidden_float32(HighDimensionalCandidate(fit, search.contrast_log)):
        return None
    solution = _build_solution(search, fit)
    has_queries_left = context.oracle.remaining_query_count > len(context.terms) // 4
    return None if has_queries_left and decide_verdict(solution, context) is not Verdict.RECOVERED else solution


def _build_solution(search: SearchState, fit: IntervalFit) -> Solution:
    context, schema, caveats = search.context, search.context.terms.schema, []
    if fit.kind == "sparse":
        active_count = np.count_nonzero(fit.model.weights[:, 1:].any(axis=0))
        basis = "The check confirmed that." if fit.is_tested.any() else "No check has confirmed that."
        caveats.append(
            Caveat(
                f"Only {active_count:,} of the {len(context.terms):,} terms were found to matter. The others changed "
                f"no answer when varied in groups, and their bounds assume that they have no effect. {basis}"
            )
        )
    if search.is_checked and (max_change_count := get_max_change_count(schema)) < len(schema):
        caveats.append(
            Caveat(f"Each row of the check changed at most about {max_change_count:,} inputs, chosen at random.")
        )
    candidate = HighDimensionalCandidate(fit, search.contrast_log)
    solution = candidate.build_solution(search.fit_alternatives(fit), caveats, context)
    if search.has_labels and search.is_checked and _find_third_label(search.contrast_log, fit):
        return replace(solution, caveats=(*solution.caveats, Caveat(_THIRD_LABEL_NOTE, prevents_recovered=True)))
    return solution


def _build_refutation(search: SearchState) -> Refutation:
    fits = [*filter(None, [search.last_feasible_fit]), *_fit_each_link(search)]
    answer_indices = np.unique(np.concatenate([indices for _, indices in search.contrast_log.test_batches]))
    approximations = [Approximation(fit.model, fit.decoded_answers) for fit in fits]
    return Refutation(lambda: approximations, (_PLAIN_TERMS_NOTE,), answer_indices)


def _fit_each_link(search: SearchState) -> list[IntervalFit]:
    """Return an unchecked fit for each link, from the single steps alone."""
    log = search.contrast_log
    if not search.has_labels:
        log.reference_inputs = None
        log.contrasts = [contrasts for contrasts in log.contrasts if contrasts.reference_offsets is None]
    first_by_link = {}
    for decoded_answers in search.list_decodings():
        if not decoded_answers.is_nonlinear:
            first_by_link.setdefault(decoded_answers.hypothesis.link, decoded_answers)
    return [search.fit_unchecked(item) for item in first_by_link.values()] or [search.fit_unchecked()]


def _query_link_probes(log: ContrastLog, fit: IntervalFit) -> None:
    """Query two lines from the base row far across the link. Only under the right link are their scores linear.

    Unlike a test row, a line is not affected by errors in the weights.
    """
    schema, slopes = log.terms.schema, fit.scaled.mid[1:]
    is_movable = log.is_free & schema.continuous_without_step[log.input_indices]
    slopes = slopes[:, np.argmax(np.linalg.norm(slopes, axis=0))] * is_movable
    term_indices, positions = select_strongest_terms(slopes, log), np.array([0.25, 0.5, 1.0])
    input_indices, slopes = log.input_indices[term_indices], slopes[term_indices]
    for sign in (1, -1):
        limits = np.where(sign * slopes > 0, schema.high[input_indices], schema.low[input_indices])
        moves = limits - log.base[input_indices]
        if max_effect := np.abs(slopes * moves / log.half_ranges[term_indices]).sum():
            rows = np.tile(log.base, (len(positions), 1))
            rows[:, input_indices] += np.outer(positions, moves) * min(1.0, MAX_COARSE_SCORE / max_effect)
            row_indices = log.query_test_rows(domain.snap_rows(schema, rows), "identify")
            answer_indices = np.r_[log.base_answer_index, log.test_batches[-1][1]]
            log.line_probes.append((np.r_[0, positions[row_indices]], answer_indices))


def _find_third_label(log: ContrastLog, fit: IntervalFit) -> bool:
    """Query the lowest-scoring and the highest-scoring row. With many inputs, no random row reaches a band there."""
    schema, slopes = log.terms.schema, fit.scaled.mid[1:, 0] * log.is_numeric
    term_indices, label_count = select_strongest_terms(slopes, log), log.oracle.get_answers().distinct_count
    input_indices, rows = log.input_indices[term_indices], np.tile(log.base, (2, 1))
    is_raised = np.outer([-1, 1], slopes[term_indices]) > 0
    rows[:, input_indices] = np.where(is_raised, schema.high[input_indices], schema.low[input_indices])
    log.query_test_rows(domain.repair_rows(schema, rows, log.base), "check")
    return log.oracle.get_answers().distinct_count > label_count
