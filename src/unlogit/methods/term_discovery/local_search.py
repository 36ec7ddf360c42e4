"""Local search over lists of terms on the existing answers: add, drop and rewrite terms while the cost falls."""

import itertools
from collections.abc import Sequence

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.edges import refit_edges
from unlogit.methods.term_discovery.groups import complete_group_equations
from unlogit.methods.term_discovery.interval_regression import (
    TERM_COST,
    TermChange,
    TermFit,
    apply_improving_changes,
    select_lower_cost,
    smooth_loss,
)
from unlogit.methods.term_discovery.nonlinear_parameters import optimise_parameters
from unlogit.methods.term_discovery.rewriting import exchange_terms, group_curves_by_input, merge_knots, replace_curves
from unlogit.methods.term_discovery.sampler import snap_input_values
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import (
    build_hinge,
    build_step,
    is_numeric,
    list_common_shapes,
    list_nonlinear_parameters,
    list_plain_shapes,
    list_shape_variants,
    list_steps,
    multiply_terms,
    split_into_shapes,
    substitute_parameters,
)
from unlogit.methods.term_discovery.stepwise import add_terms, find_best_additions, find_redundant_terms
from unlogit.models.factors import Curve, Level
from unlogit.models.factors.interface import NumericFactor
from unlogit.utils.limits import MAX_DENSE_TERMS

_MAX_SIMPLIFICATION_PASS_COUNT = 12
# A full second-degree model is tried directly if it has more terms than this.
_MIN_QUADRATIC_TERM_COUNT = 100
# Pruning relies on the quadratic expansion alone if more than this fraction of the intervals are bounded.
_MIN_BOUNDED_FRACTION = 0.97
# The grid positions tried for a knot or an edge that no scan found.
_KNOT_GRID_SIZE = 11
# The largest error that a scan of low-precision answers can miss, in median half-widths.
_SCAN_DETECTION_LIMIT = 15
# A misfit below this fraction of `score_scale` may come from the last digits of a knot.
_KNOT_ROUNDING_MISFIT = 1e-7
# And one below this fraction, from a curve of the wrong family. Empirical.
_WRONG_CURVE_MISFIT = 0.1


def improve_terms(fit: TermFit, scanned_shapes: Sequence[SearchTerm], max_pass_count: int) -> TermFit:
    """Search for a feasible fit, or failing that for one with a lower cost."""
    fit = prune_terms(_refit_breakpoints(fit), scanned_shapes)
    if not fit.is_feasible and (quadratic_terms := _list_quadratic_terms(fit, scanned_shapes)):
        quadratic_fit = fit.refit_terms(quadratic_terms)
        if quadratic_fit.is_feasible:
            return prune_terms(quadratic_fit)
    for _ in range(max_pass_count):
        previous = fit
        if not fit.is_feasible:
            trial = fit.refit_terms(add_terms(fit, build_shape_pool(fit, scanned_shapes), _list_undetected_shapes(fit)))
            trial = trial if trial.is_feasible else prune_terms(trial, scanned_shapes)
            trial = prune_terms(_refit_breakpoints(trial), scanned_shapes)
            fit = trial if trial.is_underfit and trial.loss < fit.loss else select_lower_cost(fit, trial)
        if _is_below_scan_detection_limit(fit):
            fit = merge_knots(replace_curves(fit))
        if fit.dataset.is_coarse and not fit.is_feasible and not fit.is_underfit:
            grouped_fit = complete_group_equations(fit)
            fit = grouped_fit if grouped_fit.is_feasible else _add_best_term(fit, scanned_shapes)
        if fit.is_feasible or (fit.cost > previous.cost - TERM_COST and fit.misfit > 0.8 * previous.misfit):
            break
    return fit


def simplify_terms(fit: TermFit, scanned_shapes: Sequence[SearchTerm]) -> TermFit:
    """Shorten the description of a feasible `fit` to a local minimum."""
    for _ in range(_MAX_SIMPLIFICATION_PASS_COUNT):
        previous, fit = fit, prune_terms(exchange_terms(fit, build_shape_pool(fit, scanned_shapes)))
        fit = merge_knots(replace_curves(fit) if _is_below_scan_detection_limit(fit) else fit)
        if not fit.has_lower_cost(previous):
            break
    return fit


def list_initial_terms(schema: Schema, scanned_shapes: Sequence[SearchTerm]) -> list[SearchTerm]:
    """Return `scanned_shapes` and the plain shapes that they do not replace."""
    scanned_inputs = {shape[0].input_index for shape in scanned_shapes if isinstance(shape[0], NumericFactor)}
    plain_shapes = [
        shape
        for shape in list_plain_shapes(schema)
        if shape[0].input_index not in scanned_inputs or not isinstance(shape[0], Curve)
    ]
    return [*scanned_shapes, *plain_shapes]


def build_shape_pool(fit: TermFit, scanned_shapes: Sequence[SearchTerm]) -> list[SearchTerm]:
    """Return the shapes from which products may be formed."""
    schema = fit.dataset.schema
    fitted_shapes = [shape for term in fit.terms for shape in split_into_shapes(term)]
    # An optimised knot replaces the scan's estimate of it.
    fitted_parameters = list_nonlinear_parameters(fitted_shapes)
    updated_values = {
        old: new.value
        for old in list_nonlinear_parameters(scanned_shapes)
        for new in fitted_parameters
        if (old.input_index, old.kind) == (new.input_index, new.kind) and old not in fitted_parameters
        if abs(old.value - new.value) < 0.02 * (schema.high - schema.low)[old.input_index]
    }
    # So does a bisected edge.
    is_exact = fit.is_feasible and not fit.dataset.is_coarse
    bisected_inputs = {step.input_index for step in list_steps(fitted_shapes)} if is_exact else set()
    retained = [
        shape for shape in scanned_shapes if not (list_steps([shape]) and shape[0].input_index in bisected_inputs)
    ]
    shapes = list_initial_terms(schema, [*substitute_parameters(retained, updated_values), *fitted_shapes])
    # A reference level's indicator lets an effect apply to the first group alone.
    shapes += [
        (Level(input_index, 0),)
        for input_index, spec in enumerate(schema.inputs)
        if spec.high == 1 and spec.low == 0 and spec.kind != "continuous"
    ]
    return list(dict.fromkeys(variant for shape in shapes for variant in list_shape_variants(shape)))


def prune_terms(fit: TermFit, scanned_shapes: Sequence[SearchTerm] = ()) -> TermFit:
    """Drop the terms whose gain in log-likelihood is below their cost.

    In an underfit model the missing terms mask the others' gains, so the cost is halved and `scanned_shapes` are kept.
    """
    if fit.is_underfit:
        term_cost = TERM_COST / 2
    else:
        term_cost = 2 * TERM_COST if fit.is_feasible and fit.dataset.is_coarse else TERM_COST
    protected = scanned_shapes if fit.is_underfit and not _is_below_scan_detection_limit(fit) else ()
    redundant = list(find_redundant_terms(fit, term_cost, protected))
    # The expansion gives no weight to saturated rows or to rows well inside their intervals; those need a full refit.
    if redundant and fit.is_underfit and fit.dataset.is_bounded.mean() > _MIN_BOUNDED_FRACTION:
        return fit.refit_terms([term for term in fit.terms if term not in redundant])
    return apply_improving_changes(fit, [TermChange({term}) for term in redundant])


def _list_quadratic_terms(fit: TermFit, scanned_shapes: Sequence[SearchTerm]) -> list[SearchTerm]:
    """Return a full second-degree model if the rows can test one. Forward selection finds many small terms slowly."""
    dataset, plain_shapes = fit.dataset, list_plain_shapes(fit.dataset.schema)
    term_count = len(plain_shapes) * (len(plain_shapes) + 3) // 2
    max_term_count = min(dataset.is_scattered.sum(), MAX_DENSE_TERMS)
    if dataset.is_coarse or not _MIN_QUADRATIC_TERM_COUNT < term_count < max_term_count:
        return []
    pairs = itertools.combinations(plain_shapes, 2)
    products = [
        multiply_terms(first, second) for first, second in pairs if first[0].input_index != second[0].input_index
    ]
    return [*list_initial_terms(dataset.schema, scanned_shapes), *products]


def _add_best_term(fit: TermFit, scanned_shapes: Sequence[SearchTerm]) -> TermFit:
    """Refit each of the best additions in full: near feasibility few rows have weight, so the expansion is poor."""
    pool, undetected_shapes = build_shape_pool(fit, scanned_shapes), _list_undetected_shapes(fit)
    additions = dict.fromkeys(
        term
        for expansion in (fit, smooth_loss(fit))
        for term in find_best_additions(expansion, pool, undetected_shapes)
    )
    trials = [optimise_parameters(fit.refit_terms([*fit.terms, term]), max_steps=3) for term in additions]
    best_trial = min(trials, key=lambda trial: trial.cost, default=fit)
    return select_lower_cost(fit, prune_terms(best_trial))


def _refit_breakpoints(fit: TermFit) -> TermFit:
    fit = refit_edges(fit)
    if _is_below_scan_detection_limit(fit) or fit.misfit < _KNOT_ROUNDING_MISFIT * fit.dataset.score_scale:
        return optimise_parameters(fit)
    return fit


def _list_undetected_shapes(fit: TermFit) -> list[SearchTerm]:
    """Return shapes that a scan of low-precision answers could have missed."""
    schema, shapes = fit.dataset.schema, list[SearchTerm]()
    if not _is_below_scan_detection_limit(fit):
        curves = group_curves_by_input(fit) if _may_have_wrong_curve(fit) else {}
        curved_indices = [index for index in curves if curves[index] != [(Curve(index),)]]
        return [shape for index in curved_indices for shape in list_common_shapes(index, schema.low[index])]
    for input_index, spec in enumerate(schema.inputs):
        if is_numeric(spec):
            shapes += list_common_shapes(input_index, spec.low)
            grid = np.linspace(spec.low, spec.high, _KNOT_GRID_SIZE + 2)[1:-1]
            for knot in np.unique(snap_input_values(schema, input_index, grid)).tolist():
                shapes += [build_hinge(input_index, knot), build_hinge(input_index, knot, 3.0)]
                shapes.append((build_step(input_index, knot),))
    return shapes


def _may_have_wrong_curve(fit: TermFit) -> bool:
    """Rounded answers are scanned under one link only, and another link can need a slightly different curve."""
    is_additive = all(len(split_into_shapes(term)) < 2 for term in fit.terms)
    return fit.dataset.is_coarse and is_additive and fit.misfit < _WRONG_CURVE_MISFIT * fit.dataset.score_scale


def _is_below_scan_detection_limit(fit: TermFit) -> bool:
    """Whether the misfit is small enough to expose errors in the shapes that low precision hid from the scans."""
    dataset = fit.dataset
    return dataset.is_low_precision and (
        fit.is_feasible or fit.misfit < _SCAN_DETECTION_LIMIT * dataset.median_half_width
    )
