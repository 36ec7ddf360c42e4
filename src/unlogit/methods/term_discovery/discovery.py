"""The search for terms: scan lines for shapes, combine the shapes on scattered rows, and verify the result.

Each round fits the answers so far, then queries held-out rows. The rows with the largest errors select the next lines
to scan. Only a fit that predicts the held-out rows goes to the cutting-plane loop, whose check uses fresh rows again.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from unlogit.methods.surrogate.nearest import refute_design
from unlogit.methods.term_discovery.canonical import build_canonical_terms, has_override_rule
from unlogit.methods.term_discovery.card_link import find_additive_link
from unlogit.methods.term_discovery.checking import (
    CHECK_ROW_COUNT,
    MIN_CONCLUSIVE_ROW_COUNT,
    verify_terms,
)
from unlogit.methods.term_discovery.composite_search import CompositeSearch
from unlogit.methods.term_discovery.edges import bisect_edges, refit_edges
from unlogit.methods.term_discovery.exact_steps import find_exact_steps
from unlogit.methods.term_discovery.fees import fit_fee
from unlogit.methods.term_discovery.groups import complete_group_equations
from unlogit.methods.term_discovery.interaction_screen import has_dense_interactions
from unlogit.methods.term_discovery.interval_regression import TERM_COST, TermFit, fit_terms
from unlogit.methods.term_discovery.line_scan_planner import LITERAL_PROJECTION, LineScanPlanner, UnsupportedModelError
from unlogit.methods.term_discovery.local_search import improve_terms, list_initial_terms, prune_terms, simplify_terms
from unlogit.methods.term_discovery.nonlinear_parameters import optimise_parameters, round_parameters
from unlogit.methods.term_discovery.progress import ProgressTracker
from unlogit.methods.term_discovery.sampler import DiscoverySampler
from unlogit.methods.term_discovery.score_dataset import FLOAT32_RELATIVE_ERROR, ScoreProjection, enumerate_projections
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import (
    compute_description_length,
    list_input_indices,
    list_plain_shapes,
    list_steps,
)
from unlogit.models.terms import Terms
from unlogit.observation.output_forms import FEE_FORM
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Ints
from unlogit.utils.display import format_name_list
from unlogit.utils.limits import MAX_DENSE_TERMS
from unlogit.verification.candidate import Caveat, Proposals, Refutation, Solution
from unlogit.verification.context import RunContext

# Each round queries this fraction of the scattered rows so far, within the batch size limits.
_BATCH_GROWTH_FRACTION = 0.4
_MIN_BATCH_SIZE = 24
_MAX_BATCH_SIZE = 150
_MAX_UNDERFIT_BATCH_SIZE = 500
# The most projections that get their own local search in the first rounds.
_MAX_SEARCHED_PROJECTION_COUNT = 5
# A fit identifies its link if it has this many scattered rows per product. Empirical.
_PRECISE_ROWS_PER_PRODUCT, _COARSE_ROWS_PER_PRODUCT = 4, 10
_MAX_ROUND_COUNT = 28
# Errors on less than this fraction of the rows indicate missed bins.
_SPARSE_ERROR_FRACTION = 0.08
# The most such rows that are scanned through in one round.
_MAX_SCANNED_OUTLIER_COUNT = 8
# In low-precision answers, a residual below this fraction of `score_scale` has no identifiable shape. Empirical.
_MIN_IDENTIFIABLE_RESIDUAL = 1e-3
# Steps with a misfit below this fraction of `score_scale` probably lack only a small step or a fee. Empirical.
_MAX_ADDITIVE_MISFIT = 0.05
# Two lists of terms are compared on this many rows, and this many on which they disagree are queried.
_DISAGREEMENT_POOL_SIZE, _DISAGREEMENT_ROW_COUNT = 500, 3


def discover_terms(context: RunContext, as_points: bool = False) -> Proposals[Solution | Refutation | None]:
    """Return None if no terms come nearer than the plain ones. With `as_points`, the answers are exact totals."""
    oracle, schema, options, rng = context.oracle, context.terms.schema, context.options, context.rng
    answers = oracle.get_answers()
    options = replace(options, answer_kind="precise", family="identity") if as_points else options
    check_row_count = MIN_CONCLUSIVE_ROW_COUNT if options.check_rows is None else options.check_rows
    reserved_query_count = min(check_row_count, oracle.remaining_query_count // 6)
    sampler = DiscoverySampler(oracle, schema, options, rng, reserved_query_count)
    projections = [LITERAL_PROJECTION] if as_points else enumerate_projections(answers, options)
    if not projections or len(schema) > MAX_DENSE_TERMS // 2:
        return None
    rounding = projections[0].hypothesis.rounding
    projections = [projection for projection in projections if projection.hypothesis.rounding == rounding]
    planner = LineScanPlanner(sampler, projections, is_piecewise_constant=as_points)
    search = _TermSearch(context, sampler, planner, is_card=as_points)
    try:
        outcome = yield from search.run_rounds()
    except UnsupportedModelError:
        outcome = search.build_nearest_terms()
    notes = _list_table_notes(search.planner)
    if isinstance(outcome, Terms):
        design = Design.from_terms(outcome).drop_collinear_columns(oracle.get_dataset().rows)
        return replace(refute_design(design, context), notes=notes, is_close=bool(notes))
    caveats = [Caveat(note, prevents_recovered=True) for note in notes]
    return outcome and replace(outcome, caveats=(*outcome.caveats, *caveats))


def _list_table_notes(planner: LineScanPlanner) -> tuple[str, ...]:
    notes = []
    if names := [planner.sampler.schema.names[index] for index in planner.interpolated_inputs]:
        notes.append(f"No formula fits the effect of {format_name_list(names)}, so a spline interpolates it.")
    if planner.open_edge_count:
        notes.append(f"{planner.open_edge_count:,} bin edges were narrowed to an interval, but not located exactly.")
    return tuple(notes)


@dataclass
class _TermSearch:
    context: RunContext
    sampler: DiscoverySampler
    planner: LineScanPlanner
    # Whether the answers are a few distinct values, which are searched as exact points.
    is_card: bool
    projection: ScoreProjection = field(init=False)
    latest_fit: TermFit | None = None
    has_tried_exact_steps: bool = False
    progress: ProgressTracker = field(default_factory=ProgressTracker)

    def run_rounds(self) -> Proposals[Solution | Terms | None]:
        """Return a solution or else the nearest terms, if there are any."""
        sampler, planner = self.sampler, self.planner
        if _has_unidentifiable_residual(sampler, planner.projections):
            return None
        if not self.is_card and has_dense_interactions(sampler, planner.projections):
            return None
        composite_search = CompositeSearch(sampler, planner)
        composite_search.scan_initial_lines()
        initial_row_count = max(8, 2 * _MIN_BATCH_SIZE - int(sampler.is_scattered.sum()))
        sampler.query_rows(sampler.sample_rows(initial_row_count), is_scattered=True)
        self.projection = planner.projections[0]
        initial_terms = list_initial_terms(sampler.schema, planner.shapes)
        if planner.interpolated_inputs or planner.open_edge_count:
            fit = self.latest_fit = fit_terms(sampler.build_dataset(self.projection), initial_terms)
            if not fit.is_feasible:  # further terms would only fit the tables' errors
                fit = prune_terms(fit, planner.shapes)
                return build_canonical_terms(
                    bisect_edges(sampler, self.projection, fit) if list_steps(fit.terms) else fit
                )
        fit = self._add_composites(composite_search, self._search_projections(initial_terms, search_all=True))
        new_shapes = [] if fit.is_feasible else planner.scan_other_group(self.projection, fit)
        for round_index in range(_MAX_ROUND_COUNT):
            if round_index or new_shapes:
                fit = self._search_projections([*fit.terms, *new_shapes], search_all=round_index < 2)
                fit = self._add_composites(composite_search, fit)
            # The first round's products may stand in for a fee, which the second round fits to all steps so far.
            may_lack_fee = not round_index and planner.is_piecewise_constant and not self.is_card
            if not may_lack_fee and (has_override_rule(fit) or self.progress.is_only_approximation(fit)):
                return None
            training_row_count, has_stalled = len(fit.dataset), self.progress.has_stalled(fit, planner.shapes)
            fit = self.latest_fit = self._finalise_terms(fit) if fit.is_feasible else fit
            if not has_stalled:
                sampler.query_rows(sampler.sample_rows(_choose_batch_size(fit), fit), is_scattered=True)
            if fit.is_feasible and (validated_fit := refit_edges(self._refit_on_all_answers(fit))).is_feasible:
                # Before validation, a step that multiplies many inputs may only have been overfitting a few rows.
                if has_override_rule(validated_fit, is_validated=True):
                    return None
                self.progress.record_check()
                solution = yield from self._verify_fit(validated_fit)
                if solution is not None and not self._has_shorter_description(validated_fit):
                    return solution
            elif has_stalled or sampler.oracle.answer_count == training_row_count:
                break
            if self.progress.has_exhausted_checks(fit):
                break
            new_shapes = self._scan_largest_errors(fit, np.arange(training_row_count, sampler.oracle.answer_count))
        return self.build_nearest_terms()

    def build_nearest_terms(self) -> Terms | None:
        if (fit := self.latest_fit) is None:
            return None
        if not self.sampler.remaining_query_count:  # too few rows were left to select among the scanned shapes
            initial_terms = list_initial_terms(self.sampler.schema, self.planner.shapes)
            fit = self._refit_on_all_answers(fit).refit_terms([*initial_terms, *fit.terms])
        return build_canonical_terms(fit) if len(fit.terms) > 1 else None

    def _verify_fit(self, fit: TermFit) -> Proposals[Solution | None]:
        context, sampler = self.context, self.sampler
        if self.is_card and (found := find_additive_link(sampler, fit, context.options)):
            projection, additive_fit, options = found
            solution, _ = yield from verify_terms(context, sampler.replace_options(options), projection, additive_fit)
            if solution is not None:
                return solution
        solution, self.projection = yield from verify_terms(context, sampler, self.projection, fit)
        return solution

    def _add_composites(self, composite_search: CompositeSearch, fit: TermFit) -> TermFit:
        self.projection, fit = composite_search.improve_fit(self.projection, fit)
        return fit

    def _refit_on_all_answers(self, fit: TermFit) -> TermFit:
        terms = self._refit_fee(list(fit.terms)) if self.projection.hypothesis.free_parameters else fit.terms
        return fit_terms(self.sampler.build_dataset(self.projection), terms)

    def _has_shorter_description(self, fit: TermFit) -> bool:
        """The cutting-plane loop's answers can show that one term only compensated for another's error."""
        if not fit.dataset.is_coarse or self.progress.check_count > 2:
            return False
        if self.sampler.remaining_query_count < 2 * CHECK_ROW_COUNT:
            return False
        simplified = complete_group_equations(simplify_terms(self._refit_on_all_answers(fit), self.planner.shapes))
        max_length = compute_description_length(fit.terms) - 0.5
        return simplified.is_feasible and compute_description_length(simplified.terms) < max_length

    def _search_projections(self, terms: list[SearchTerm], search_all: bool) -> TermFit:
        """Return the lowest-cost fit under any projection, and make that projection the current one.

        With `search_all`, each projection gets a local search from `terms`; otherwise only the current one does.
        Alternative projections then start from the best fit's terms.
        """
        terms = self._refit_fee(terms)
        fits = self._improve_under_projections(terms, search_all)
        best_projection = min(fits, key=lambda projection: fits[projection].cost)
        best_fit = fits[best_projection]
        alternatives = {
            projection: fit_terms(self.sampler.build_dataset(projection), best_fit.terms)
            for projection in self._list_alternative_projections(best_projection, best_fit)
        }
        eligible = [
            projection for projection, fit in alternatives.items() if fit.is_feasible or not projection.is_literal
        ]
        max_cost = best_fit.cost + 3 * TERM_COST * len(best_fit.terms) ** 0.5
        for projection in sorted(eligible, key=lambda projection: alternatives[projection].cost)[:2]:
            fit = alternatives[projection]
            if best_projection.is_literal or fit.cost < max_cost:
                fits[projection] = (
                    prune_terms(fit) if best_fit.is_feasible else improve_terms(fit, self.planner.shapes, 1)
                )
        if not best_fit.is_feasible and best_projection.is_literal and len(fits) > 1:
            del fits[best_projection]
        self.projection = min(fits, key=lambda projection: fits[projection].cost)
        return fits[self.projection]

    def _refit_fee(self, terms: list[SearchTerm]) -> list[SearchTerm]:
        """If the scanned steps fit only with a fee, or a fee is in use, put a projection with the best fee first.

        Return `terms`, or the steps that replace them if the edges had to be found again.
        """
        sampler, planner = self.sampler, self.planner
        families = {projection.hypothesis.link.family for projection in planner.projections}
        if not planner.is_piecewise_constant or "log" not in families or sampler.options.kind == "precise":
            return terms
        if sampler.oracle.get_answers().values.shape[1] != 1:
            return terms
        steps = list_initial_terms(sampler.schema, planner.shapes)
        has_fee = self.projection.hypothesis.free_parameters == FEE_FORM.free_parameters
        if not has_fee and any(fit_terms(sampler.build_dataset(p), steps).is_feasible for p in planner.projections):
            return terms
        # Products would absorb the curvature by which the fee shows.
        steps = [term for term in dict.fromkeys([*steps, *terms]) if len(list_input_indices(term)) == 1]
        hypothesis = fit_fee(sampler, steps)
        if (
            hypothesis is None
            and not self.has_tried_exact_steps
            and _is_nearly_additive(sampler, planner.projections, steps)
        ):
            self.has_tried_exact_steps = True
            if exact_steps := find_exact_steps(sampler, planner.numeric_indices):
                planner.shapes = [*(shape for shape in planner.shapes if not list_steps([shape])), *exact_steps]
                sampler.unresolved_edges, self.progress = [], ProgressTracker()
                return self._refit_fee(list_initial_terms(sampler.schema, planner.shapes))
        if hypothesis is None:
            return terms
        if self.projection.hypothesis.affine_error > 2 * hypothesis.affine_error:
            self.progress = ProgressTracker()  # the looser fee needed fewer terms
        self.projection = ScoreProjection(hypothesis)
        planner.projections = [self.projection, *(p for p in planner.projections if not p.hypothesis.free_parameters)]
        if sampler.options.forms:
            sampler.options = replace(sampler.options, forms=(hypothesis,))
        return terms

    def _improve_under_projections(self, terms: list[SearchTerm], search_all: bool) -> dict[ScoreProjection, TermFit]:
        projections = [self.projection]
        if search_all:
            if self.planner.is_piecewise_constant:
                projections.append(LITERAL_PROJECTION)
            projections += self.planner.projections
        initial_fits = {
            projection: fit_terms(self.sampler.build_dataset(projection), terms)
            for projection in dict.fromkeys(projections)
        }
        ranked = sorted(initial_fits, key=lambda projection: (not projection.is_literal, initial_fits[projection].cost))
        pass_count = 2 if len(initial_fits) > 1 else 4
        fits: dict[ScoreProjection, TermFit] = {}
        for projection in ranked[:_MAX_SEARCHED_PROJECTION_COUNT]:
            if not any(fit.is_feasible and _has_few_products(fit) for fit in fits.values()):
                fits[projection] = improve_terms(initial_fits[projection], self.planner.shapes, pass_count)
        return {
            projection: fit
            for projection, fit in fits.items()
            if fit.is_feasible or not projection.is_literal or projection == self.projection
        }

    def _list_alternative_projections(self, best: ScoreProjection, best_fit: TermFit) -> list[ScoreProjection]:
        sampler, hypothesis = self.sampler, best.hypothesis
        if best_fit.is_feasible and not best_fit.dataset.is_coarse:
            return []
        # Scans of rounded answers can rank the links wrongly, and do not identify the rounding mode.
        is_coarse = sampler.get_quantiser().is_coarse
        if is_coarse and (self.progress.stalled_rounds >= 2 or not best_fit.is_underfit):
            projections = enumerate_projections(sampler.oracle.get_answers(), sampler.options)
        else:
            projections = self.planner.projections
        alternatives = [projection.replace_precision(hypothesis.is_float32) for projection in projections]
        has_identity_link = any(other.hypothesis == LITERAL_PROJECTION.hypothesis for other in alternatives)
        if is_coarse and sampler.options.kind is None and has_identity_link:
            alternatives.append(LITERAL_PROJECTION)
        elif not is_coarse and best_fit.misfit < FLOAT32_RELATIVE_ERROR * best_fit.dataset.score_scale / 4:
            alternatives.append(best.replace_precision(is_float32=True))
        return [
            other for other in alternatives if (other.hypothesis, other.is_literal) != (hypothesis, best.is_literal)
        ]

    def _finalise_terms(self, fit: TermFit) -> TermFit:
        # A fee's uncertainty would hide a step of one cent, which a scan has seen.
        if not (self.planner.is_piecewise_constant and self.projection.hypothesis.free_parameters):
            fit = optimise_parameters(self._simplify_terms(fit))
        fit = round_parameters(complete_group_equations(fit))
        return bisect_edges(self.sampler, self.projection, fit) if list_steps(fit.terms) else fit

    def _simplify_terms(self, fit: TermFit) -> TermFit:
        """On the scan lines, two steps with equal points look like their product, so other rows must confirm it."""
        sampler, simplified = self.sampler, simplify_terms(fit, self.planner.shapes)
        has_new_product = any(len(list_input_indices(term)) > 1 for term in set(simplified.terms) - set(fit.terms))
        if not (has_new_product and self.projection.is_literal):
            return simplified
        pool = sampler.sample_rows(_DISAGREEMENT_POOL_SIZE)
        gaps = np.abs(simplified.predict_scores(pool) - fit.predict_scores(pool))
        rows = pool[gaps > _MIN_IDENTIFIABLE_RESIDUAL * fit.dataset.score_scale]
        if not len(sampler.query_rows(rows[:_DISAGREEMENT_ROW_COUNT], is_scattered=True)):
            return simplified
        refits = (self._refit_on_all_answers(item) for item in (simplified, fit))
        return next((prune_terms(refit) for refit in refits if refit.is_feasible), simplified)

    def _scan_largest_errors(self, fit: TermFit, held_out_indices: Ints) -> list[SearchTerm]:
        """Record the held-out error and, if more shapes are needed, scan through the worst rows. Return new shapes."""
        dataset = self.sampler.build_dataset(self.projection)
        errors = np.abs(dataset.compute_violations(fit.predict_scores(dataset.rows)))
        held_out_error = float(np.mean(errors[held_out_indices])) if len(held_out_indices) else math.inf
        self.progress.record_error(held_out_error / dataset.score_scale, fit)
        is_exact = fit.is_feasible and not dataset.is_coarse
        has_sparse_errors = np.mean(errors > 0.1 * errors.max()) < _SPARSE_ERROR_FRACTION
        if not (self.progress.stalled_rounds or has_sparse_errors or is_exact):
            return []
        if fit.is_feasible and refit_edges(fit_terms(dataset, fit.terms)).is_feasible:
            return []
        new_shapes: list[SearchTerm] = []
        priorities = errors / np.hypot(np.minimum(dataset.half_widths, dataset.score_scale), errors.max() / 10 + 1e-300)
        for _ in range(_MAX_SCANNED_OUTLIER_COUNT if is_exact and has_sparse_errors else 1):
            if priorities[row_index := int(np.argmax(priorities))] > 0:
                new_shapes += self.planner.scan_through_row(self.projection, fit, row_index)
                priorities[np.isclose(errors, errors[row_index], rtol=1e-3)] = 0  # equal errors share a cause
        if new_shapes:
            self.progress.record_new_shapes()
        return new_shapes


def _has_few_products(fit: TermFit) -> bool:
    """With enough products any link fits a small sample, so only a fit with few of them identifies the link."""
    product_count = sum(len(list_input_indices(term)) > 1 for term in fit.terms)
    rows_per_product = _COARSE_ROWS_PER_PRODUCT if fit.dataset.is_coarse else _PRECISE_ROWS_PER_PRODUCT
    return bool(rows_per_product * product_count < fit.dataset.is_scattered.sum())


def _choose_batch_size(fit: TermFit) -> int:
    if fit.is_feasible and not fit.dataset.is_coarse:
        return _MIN_BATCH_SIZE
    max_size = _MAX_UNDERFIT_BATCH_SIZE if fit.is_underfit else _MAX_BATCH_SIZE
    return int(np.clip(_BATCH_GROWTH_FRACTION * fit.dataset.is_scattered.sum(), _MIN_BATCH_SIZE, max_size))


def _has_unidentifiable_residual(sampler: DiscoverySampler, projections: list[ScoreProjection]) -> bool:
    """Whether the plain terms' residual is so close to the answers' own error that some curve would always fit it."""
    quantiser = sampler.get_quantiser()
    if not (quantiser.is_coarse or quantiser.is_float32):
        return False
    for projection in projections:
        fit = fit_terms(sampler.build_dataset(projection), list_plain_shapes(sampler.schema))
        threshold = _MIN_IDENTIFIABLE_RESIDUAL * fit.dataset.score_scale
        max_violation = np.abs(fit.dataset.compute_violations(fit.scores)).max()
        if 0 < max_violation < threshold and fit.dataset.median_half_width < threshold / 10:
            return True
    return False


def _is_nearly_additive(sampler: DiscoverySampler, projections: list[ScoreProjection], steps: list[SearchTerm]) -> bool:
    fits = (fit_terms(sampler.build_dataset(projection), steps) for projection in projections)
    return any(fit.misfit < _MAX_ADDITIVE_MISFIT * fit.dataset.score_scale for fit in fits)
