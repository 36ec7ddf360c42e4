"""The first measurement of every term: group testing if a sample shows sparsity, else one step per term."""

from dataclasses import replace

import numpy as np

from unlogit.acquisition.initial_design import compute_relative_score_widths
from unlogit.inputs import domain
from unlogit.methods.high_dimensional.base_row import sample_varied_rows
from unlogit.methods.high_dimensional.group_testing import (
    MAX_GROUP_SIZE,
    MIN_DENSE_FRACTION,
    SPARSITY_SAMPLE_SIZE,
    compute_effect_sizes,
    find_active_terms,
)
from unlogit.methods.high_dimensional.reference_inputs import (
    build_offset_schema,
    fit_reference_inputs,
    query_offset_steps,
)
from unlogit.methods.high_dimensional.refinement import OPTIMAL_EFFECT_SIZE, query_resized_steps
from unlogit.methods.high_dimensional.search import SearchState
from unlogit.utils.arrays import Ints

# With very many terms, the sample grows to one term in this many.
_TERMS_PER_SAMPLE = 500
# The number of groups in the first pass of group testing, and in the later passes that confirm it.
_FIRST_PASS_GROUP_COUNT = 16
_LATER_PASS_GROUP_COUNT = 8
_MAX_PASS_COUNT = 8
# From this many terms, group testing can save more queries than its first sample costs, and the dense method's cubic
# time exceeds that of bisection. Empirical.
MIN_TERM_COUNT = 100
# With a smaller budget than this, the dense method gets nearer. Empirical.
_BISECTION_QUERIES_PER_TERM = 14
# The first step, as a fraction of the distance to an input's farther limit. It equals that of the initial design,
# so that the dense method can reuse the answers.
_STEP_FRACTIONS = {"precise": 0.25, "float32": 1.0, "coarse": 1.0}
# In the first pass the effects within a group add up, and their sum must stay unsaturated.
_GROUP_STEP_FRACTIONS = {"precise": 0.03, "float32": 0.25, "coarse": 1.0}


def measure_terms(search: SearchState, is_dense_feasible: bool) -> bool:
    """Measure every term. Return False instead if `is_dense_feasible` and the dense method would do better."""
    contrast_log = search.contrast_log
    oracle, schema = contrast_log.oracle, contrast_log.terms.schema
    varying_indices = search.rng.permutation(np.flatnonzero(contrast_log.half_ranges > 0))
    is_low_budget = oracle.remaining_query_count < len(varying_indices)
    fraction = _STEP_FRACTIONS[_classify_precision(search)]
    sample_size = min(
        max(SPARSITY_SAMPLE_SIZE, len(varying_indices) // _TERMS_PER_SAMPLE), max(oracle.remaining_query_count // 8, 3)
    )
    sample_indices, remaining_indices = varying_indices[:sample_size], varying_indices[sample_size:]
    contrast_log.query_steps(sample_indices, fraction, "solve")
    sample_contrasts = contrast_log.contrasts[-1]
    effect_sizes = compute_effect_sizes(
        search.decode_answers(), sample_contrasts.after_indices, sample_contrasts.before_indices
    )
    # One distinct round answer does not determine the precision of the others.
    if not effect_sizes.any() and _classify_precision(search) == "coarse":
        contrast_log.query_test_rows(sample_varied_rows(schema, contrast_log.base, 4, search.rng), "identify")
    is_coarse, active_count = _classify_precision(search) == "coarse", int(np.count_nonzero(effect_sizes))
    # Group tests on coarse answers give loose bounds unless `exclude_inactive_terms` can follow, which needs one
    # score and continuous inputs.
    can_bracket = (
        search.decode_answers().score_count == 1 and schema.continuous_without_step.all() and active_count <= 1
    )
    is_informative = (
        not is_coarse
        or can_bracket
        or compute_relative_score_widths(oracle.get_answers())[contrast_log.base_answer_index] <= 1
    )
    if active_count < MIN_DENSE_FRACTION * len(effect_sizes) and (is_low_budget or is_informative):
        group_size = len(remaining_indices) // min(_FIRST_PASS_GROUP_COUNT, oracle.remaining_query_count // 8 + 1)
        if active_count:
            group_size = min(group_size, 2 * len(effect_sizes) // active_count)
        repeat_group_testing(search, remaining_indices, group_size)
        is_unbounded = np.isinf(search.fit_unchecked().weights.half_width[1 + remaining_indices]).any(axis=1)
        remaining_indices = remaining_indices[~contrast_log.is_measured[remaining_indices] & is_unbounded]
    elif is_dense_feasible and (is_low_budget or (is_coarse and not prefers_bisection(search))):
        return False
    elif not is_dense_feasible or is_coarse:
        can_saturate = search.decode_answers().hypothesis.link.family != "identity" and active_count > 0
        fraction = min(1.0, fraction * OPTIMAL_EFFECT_SIZE / effect_sizes.max()) if can_saturate else 1.0
    contrast_log.query_steps(remaining_indices, fraction, "solve")
    return True


def prefers_bisection(search: SearchState) -> bool:
    """Whether coarse answers are better bisected weight by weight than solved for all weights at once."""
    terms = search.contrast_log.terms
    return (
        len(terms) >= MIN_TERM_COUNT
        and not terms.schema.constraints
        and search.decode_answers().score_count == 1
        and search.context.oracle.remaining_query_count >= _BISECTION_QUERIES_PER_TERM * len(terms)
    )


def repeat_group_testing(search: SearchState, term_indices: Ints, first_group_size: int | None = None) -> None:
    """Repeat group testing until a pass after the first finds no active term.

    The first pass uses short steps. Later passes use full steps in new groups, to find effects that were too small
    or that cancelled.
    """
    contrast_log, fraction = search.contrast_log, _GROUP_STEP_FRACTIONS[_classify_precision(search)]
    for pass_index in range(_MAX_PASS_COUNT):
        is_later_pass = pass_index > 0
        term_indices = term_indices[contrast_log.is_free[term_indices] & ~contrast_log.is_measured[term_indices]]
        is_low_budget = contrast_log.oracle.remaining_query_count < _LATER_PASS_GROUP_COUNT + SPARSITY_SAMPLE_SIZE
        if not len(term_indices) or (is_later_pass and is_low_budget):
            return
        if is_later_pass or first_group_size is None:
            group_size = len(term_indices) // _LATER_PASS_GROUP_COUNT + 1
        else:
            group_size = first_group_size
        group_size = int(np.clip(group_size, 1, MAX_GROUP_SIZE))
        has_active_term = find_active_terms(
            contrast_log, term_indices, group_size, fraction, search.options, search.rng
        )
        if is_later_pass and not has_active_term:
            return
        fraction = 1.0


def measure_one_vs_rest(search: SearchState) -> bool:
    """Repeat each step with the scores shifted by a known amount, which determines the one-vs-rest normaliser.

    Return False if the answers are not normalised one-vs-rest.
    """
    contrast_log = search.contrast_log
    may_be_one_vs_rest = any(decoded_answers.is_nonlinear for decoded_answers in search.list_decodings())
    if contrast_log.reference_inputs is not None or not may_be_one_vs_rest:
        return False
    rough_fit = search.fit_unchecked()
    effect_sizes = np.linalg.norm(rough_fit.scaled.mid[1:], axis=1)
    reference_inputs = fit_reference_inputs(
        contrast_log, effect_sizes, None, replace(search.options, family="ovr"), search.rng
    )
    contrast_log.reference_inputs = reference_inputs
    if reference_inputs is None:
        return False
    hypothesis = next(iter(reference_inputs.weights))
    term_indices = np.setdiff1d(np.flatnonzero(contrast_log.is_measured), reference_inputs.term_indices)
    has_no_step = contrast_log.get_latest_contrasts(with_offsets=False).deltas[term_indices] == 0
    query_resized_steps(contrast_log, rough_fit, term_indices[has_no_step])
    corners = domain.sample_corners(build_offset_schema(contrast_log, reference_inputs.term_indices), 100, search.rng)
    base_scores = reference_inputs.predict_scores(hypothesis, 0 * corners).mid
    shifts = reference_inputs.predict_scores(hypothesis, corners).mid - base_scores
    best_corner = corners[np.argmin(np.abs(np.ptp(shifts, axis=1) - OPTIMAL_EFFECT_SIZE))]
    latest_deltas = contrast_log.get_latest_contrasts(with_offsets=False).deltas[term_indices]
    fractions = np.abs(latest_deltas / contrast_log.compute_steps(term_indices, 1.0).deltas)
    offsets = np.tile(best_corner, (len(term_indices), 1))
    query_offset_steps(contrast_log, reference_inputs, term_indices, fractions, offsets)
    return True


def _classify_precision(search: SearchState) -> str:
    quantiser = search.decode_answers().quantiser
    return "coarse" if quantiser.is_coarse else "float32" if quantiser.is_float32 else "precise"
