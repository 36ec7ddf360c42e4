"""Passing discovered terms to the cutting-plane loop, which refines their weights and checks them on fresh rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

from unlogit.methods.cutting_plane import PolytopeSolution, build_solution, run_cutting_plane
from unlogit.methods.term_discovery.canonical import build_canonical_terms
from unlogit.methods.term_discovery.interval_regression import TermFit, fit_terms
from unlogit.methods.term_discovery.nonlinear_parameters import (
    estimate_parameters_from_scores,
    iterate_rounded_fits,
    optimise_parameters,
    round_parameters,
)
from unlogit.methods.term_discovery.sampler import DiscoverySampler
from unlogit.methods.term_discovery.score_dataset import ScoreProjection
from unlogit.methods.term_discovery.shapes import add_derivative_terms, list_nonlinear_parameters, list_search_terms
from unlogit.methods.term_discovery.uncertainty import add_structural_uncertainty
from unlogit.models.terms import Terms
from unlogit.observation.options import Options
from unlogit.solvers.design import Design
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.verification.candidate import Caveat, Proposals, Solution, StopReason
from unlogit.verification.context import RunContext
from unlogit.verification.row_selection import count_examples
from unlogit.verification.verifier import summarise_check

# The check visits every 1/200 of each input's range, and so every value of a typical integer input.
CHECK_ROW_COUNT = 200
# Up to this many rows are added for the examples.
_MAX_EXAMPLE_ROW_COUNT = 60
# A shorter check could miss a narrow bin, so the verdict stays partial. Empirical.
MIN_CONCLUSIVE_ROW_COUNT = 60
# The most runs of the cutting-plane loop. Each rerun has a tighter tolerance, to offset the knots' uncertainty.
_MAX_ATTEMPT_COUNT = 3
# A loop that stalled at more than this many tolerances will not reach one in a rerun. Empirical.
_MAX_STALLED_WIDTH_RATIO = 10
_SHORT_CHECK_NOTE = "The budget left too few rows to check the terms that were found. Raise --budget."


def verify_terms(
    context: RunContext, sampler: DiscoverySampler, projection: ScoreProjection, fit: TermFit
) -> Proposals[tuple[Solution | None, ScoreProjection]]:
    """Return the solution, or None if `fit.terms` are refuted, and the projection with which to continue."""
    oracle, requested = sampler.oracle, sampler.options
    options = replace(requested, answer_kind="precise") if projection.is_literal else requested
    if projection.hypothesis.link.is_centred:  # otherwise one-vs-rest, with its extra parameters, fits refuted terms
        options = replace(options, family=projection.hypothesis.link.name)
    if projection.hypothesis.free_parameters:
        options = replace(options, forms=(projection.hypothesis,))
    previous_width, example_count = math.inf, min(count_examples(sampler.schema), _MAX_EXAMPLE_ROW_COUNT)
    for _ in range(_MAX_ATTEMPT_COUNT):
        if requested.check_rows is None:  # a failed check should leave queries for revising the terms
            affordable_count = max(
                oracle.remaining_query_count // 2, min(oracle.remaining_query_count, 2 * MIN_CONCLUSIVE_ROW_COUNT)
            )
            options = replace(options, check_rows=min(CHECK_ROW_COUNT + example_count, affordable_count))
        if fit.dataset.is_coarse and list_nonlinear_parameters(fit.terms):
            checked, fit = yield from _verify_with_free_parameters(context, sampler, projection, fit, options)
        else:
            checked = yield from _fit_design(context, Design.from_terms(build_canonical_terms(fit)), options)
            fit = fit_terms(sampler.build_dataset(projection), fit.terms)
        if checked is None:
            return None, projection.tighten_tolerance() if fit.is_feasible else projection
        if not fit.is_feasible and not fit.dataset.is_coarse:  # the loop attributed a model error to float32
            return None, projection
        if projection.hypothesis.is_float32 and not checked.candidate.hypothesis.is_float32:
            # The search allowed for float32, which the loop has ruled out. It would inflate the knots' uncertainty.
            float64_fit = fit_terms(sampler.build_dataset(projection.replace_precision(is_float32=False)), fit.terms)
            fit = float64_fit if float64_fit.is_feasible else fit
        solution = add_structural_uncertainty(checked, fit, options)
        width = solution.bounds.width
        if (
            not 0 < requested.tolerance < width < 0.8 * previous_width
            or (
                checked.stop_reason is not StopReason.TOLERANCE
                and width > _MAX_STALLED_WIDTH_RATIO * requested.tolerance
            )
            or oracle.remaining_query_count < 2 * CHECK_ROW_COUNT
        ):
            break
        previous_width = width
        options = replace(options, tolerance=options.tolerance * max(requested.tolerance / width / 2, 0.1))
    # A small domain can also shorten a check, but then nearly every row of it has been queried.
    check = summarise_check(solution.generalisation or solution.candidate, context)
    is_short_check = check is None or check.rows < MIN_CONCLUSIVE_ROW_COUNT
    if requested.check_rows is None and is_short_check and oracle.remaining_query_count < MIN_CONCLUSIVE_ROW_COUNT:
        solution = replace(solution, caveats=(*solution.caveats, Caveat(_SHORT_CHECK_NOTE, prevents_recovered=True)))
    return solution, projection


def _verify_with_free_parameters(
    context: RunContext, sampler: DiscoverySampler, projection: ScoreProjection, fit: TermFit, options: Options
) -> Proposals[tuple[PolytopeSolution | None, TermFit]]:
    """Verify a linearised design, because adaptively selected rows would refute any point estimate of a knot.

    The nonlinear parameters are then fitted to all answers and the weights refitted, with no further query.
    """
    checked = yield from _fit_design(context, _build_linearised_design(sampler, fit), options)
    fit = optimise_parameters(fit_terms(sampler.build_dataset(projection), fit.terms))
    if checked is None or not fit.is_feasible:
        return None, fit

    def fit_without_queries(design: Design) -> PolytopeSolution | None:
        hypothesis_set = HypothesisSet(design, options)
        estimate = hypothesis_set.fit_best_hypothesis(context.oracle.get_dataset(), force_comparison=True)
        if estimate is None or estimate.hypothesis.link.output_kind == "labels":
            return None
        return build_solution(estimate, hypothesis_set, checked.stop_reason, context)

    def iterate_trials() -> Iterator[TermFit]:
        yield round_parameters(fit)
        # A mixture of scores constrains the parameters less than the cutting-plane loop, which fits each score.
        has_several_scores = len(checked.envelope.best_estimate.weights) > 1
        if has_several_scores and (linearised := fit_without_queries(_build_linearised_design(sampler, fit))):
            scores = linearised.envelope.best_estimate.compute_scores(fit.dataset.rows)
            yield from iterate_rounded_fits(fit, estimate_parameters_from_scores(fit, scores))

    for trial in iterate_trials():
        if solution := fit_without_queries(Design.from_terms(build_canonical_terms(trial))):
            return replace(solution, generalisation=checked.candidate), trial
    return None, fit


def _build_linearised_design(sampler: DiscoverySampler, fit: TermFit) -> Design:
    return Design.from_domain_sample(
        Terms(fit.dataset.schema, add_derivative_terms(list_search_terms(build_canonical_terms(fit)))), sampler.rng
    )


def _fit_design(context: RunContext, design: Design, options: Options) -> Proposals[PolytopeSolution | None]:
    solution = yield from run_cutting_plane(context, HypothesisSet(design, options))
    return None if solution is None or solution.candidate.hypothesis.link.output_kind == "labels" else solution
