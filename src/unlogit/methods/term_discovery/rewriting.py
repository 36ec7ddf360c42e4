"""Expressing the same scores in other terms: another curve, one knot in place of two, one term in place of several."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from unlogit.methods.term_discovery.interval_regression import (
    TERM_COST,
    TermChange,
    TermFit,
    apply_improving_changes,
    select_lower_cost,
    smooth_loss,
)
from unlogit.methods.term_discovery.nonlinear_parameters import optimise_parameters
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import (
    add_derivative_terms,
    build_hinge,
    clip_shape,
    compute_description_length,
    compute_term_penalty,
    is_numeric,
    list_common_shapes,
    list_nonlinear_parameters,
    list_parametric_shapes,
    list_steps,
    multiply_terms,
    remove_input,
    split_into_shapes,
    substitute_parameters,
)
from unlogit.methods.term_discovery.stepwise import (
    build_product_mask,
    factorise_least_squares,
    list_parent_terms,
    sketch_product_norms,
)
from unlogit.models.factors import Curve, YeoJohnson
from unlogit.utils.arrays import Floats

# All of an input's shapes may be replaced together if they have at most this many distinct cofactors.
_MAX_COFACTOR_COUNT = 3
# The grid positions tried for a knot in such a replacement.
_KNOT_GRID_SIZE = 13
# Knots closer than this fraction of the input's range may be one knot.
_PRECISE_KNOT_MERGE_DISTANCE = 0.05
_COARSE_KNOT_MERGE_DISTANCE = 0.2
# A term with less than this fraction of its squared norm outside the current terms' span may replace some of them.
_COLLINEARITY_THRESHOLD = 1e-3
_INITIAL_YEO_JOHNSON_POWER = 0.1
# With more curved inputs, optimising all their knots after each input's rewrite would take most of the search's time.
_MAX_JOINTLY_OPTIMISED_INPUT_COUNT = 12


@dataclass(frozen=True)
class Rewrite:
    terms: list[SearchTerm]
    # The change in description length, in terms.
    length_increase: float
    # The change in loss, estimated from the quadratic expansion.
    loss_increase: float

    @property
    def cost_increase(self) -> float:
        return TERM_COST * self.length_increase + self.loss_increase


def replace_curves(fit: TermFit) -> TermFit:
    """Give each input the curves with the lowest cost."""
    for input_index in group_curves_by_input(fit):
        rewrites = list_curve_rewrites(fit, input_index)
        if fit.is_feasible:
            rewrites = [rewrite for rewrite in rewrites if rewrite.length_increase < 0]
        max_cost_increase = TERM_COST if fit.is_feasible else 0.0
        for rewrite in sorted(rewrites, key=lambda rewrite: rewrite.cost_increase)[:3]:
            if rewrite.cost_increase < max_cost_increase:
                trial = _refit_input(fit, rewrite.terms, input_index, max_steps=5)
                if trial.has_lower_cost(fit):
                    fit = trial
                    break
        # Several smooth curves may be approximating one curve with an unlisted power or shift.
        curves, spec = group_curves_by_input(fit).get(input_index, []), fit.dataset.schema.inputs[input_index]
        parameters = list_nonlinear_parameters(curves)
        # A free power that needs further curves may be a power of 1 + x.
        powers = [parameter.value for parameter in parameters if parameter.kind == "power" and len(curves) > 1]
        shapes: list[SearchTerm] = []
        if len(curves) > 2 and not parameters:
            shapes, powers = list_parametric_shapes(input_index, spec.low, spec.high)[:2], [_INITIAL_YEO_JOHNSON_POWER]
        for shape in [*shapes, *((YeoJohnson(input_index, power),) for power in powers)]:
            terms = _substitute_shapes(list(fit.terms), dict.fromkeys(curves, shape))
            fit = select_lower_cost(fit, _refit_input(fit, terms, input_index, max_steps=8))
    return fit


def _refit_input(fit: TermFit, terms: list[SearchTerm], input_index: int, max_steps: int) -> TermFit:
    """Fit `terms`, in which one input's curves have changed. In a large model the other inputs keep their knots."""
    parameters = list_nonlinear_parameters(terms)
    others = [parameter for parameter in parameters if parameter.input_index != input_index]
    fixed = others if len(group_curves_by_input(fit)) > _MAX_JOINTLY_OPTIMISED_INPUT_COUNT else []
    return optimise_parameters(fit.refit_terms(terms), fixed, max_steps)


def group_curves_by_input(fit: TermFit) -> dict[int, list[SearchTerm]]:
    curves: dict[int, list[SearchTerm]] = {}
    for shape in dict.fromkeys(shape for term in fit.terms for shape in split_into_shapes(term)):
        if isinstance(shape[0], Curve) and is_numeric(fit.dataset.schema.inputs[shape[0].input_index]):
            curves.setdefault(shape[0].input_index, []).append(shape)
    return curves


def list_curve_rewrites(fit: TermFit, input_index: int) -> list[Rewrite]:
    """Return the lists of terms in which one or all of the input's curves are replaced by a common shape."""
    input_terms = [term for term in fit.terms if any(factor.input_index == input_index for factor in term)]
    other_terms = [term for term in fit.terms if all(factor.input_index != input_index for factor in term)]
    alternatives = [
        terms
        for substitution in _list_curve_substitutions(fit, input_index)
        if (terms := _substitute_shapes(input_terms, substitution)) != input_terms
    ]
    cofactors = dict.fromkeys(remove_input(term, input_index) for term in input_terms)
    spec = fit.dataset.schema.inputs[input_index]
    if len(cofactors) <= _MAX_COFACTOR_COUNT and len(input_terms) > 1 and not spec.missing:
        alternatives += [
            [multiply_terms(cofactor, shape) for cofactor in cofactors for shape in basis]
            for basis in _list_replacement_bases(fit, input_index, input_terms)
        ]
    # Derivative terms stand for optimising the nonlinear parameters, to first order.
    linearised = [add_derivative_terms(terms) for terms in (input_terms, *alternatives)]
    # Near feasibility few rounded answers have weight, and those alone would accept many wrong curves.
    expansions = [fit, smooth_loss(fit)] if fit.dataset.is_coarse and not fit.is_underfit else [fit]
    current_error, *squared_errors = np.sum(
        [_compute_squared_errors(expansion, other_terms, linearised) for expansion in expansions], axis=0
    ).tolist()
    current_length = compute_description_length(input_terms)
    return [
        Rewrite([*other_terms, *terms], compute_description_length(terms) - current_length, (error - current_error) / 2)
        for terms, error in zip(alternatives, squared_errors, strict=True)
    ]


def _list_curve_substitutions(fit: TermFit, input_index: int) -> list[dict[SearchTerm, SearchTerm]]:
    curves, low = group_curves_by_input(fit).get(input_index, []), fit.dataset.schema.low[input_index]
    common_shapes = list_common_shapes(input_index, low)
    substitutions = [{old: new} for old in curves[:6] for new in common_shapes if old != new]
    if len(curves) > 1:
        substitutions += [dict.fromkeys(curves, new) for new in common_shapes]
    if low > 0:  # exchange a polynomial in x for one in ln(x), and the reverse
        factors = [shape[0] for shape in curves if len(shape) == 1 and isinstance(shape[0], Curve)]
        monomials = [curve for curve in factors if curve.power in (1, 2, 3)]
        substitutions += [
            {(old,): (replace(old, log=is_log, centre=0.0, shift=0.0),) for old in monomials}
            for is_log in (True, False)
        ]
    return substitutions


def _list_replacement_bases(fit: TermFit, input_index: int, input_terms: list[SearchTerm]) -> list[list[SearchTerm]]:
    """Return simple bases that `input_terms` may be approximating: a quadratic, a clip, or a piecewise linear curve."""
    spec = fit.dataset.schema.inputs[input_index]
    linear, logarithm = (Curve(input_index),), (Curve(input_index, log=True),)
    bases: list[list[SearchTerm]] = [[linear, (Curve(input_index, power=2.0),)]]
    if spec.low > 0:
        bases.append([logarithm, (Curve(input_index, log=True, power=2.0),)])
    knots = [
        parameter.value
        for parameter in list_nonlinear_parameters(input_terms)
        if (parameter.input_index, parameter.kind) == (input_index, "knot")
    ][:2]
    limits = [*knots, *(step.low for step in list_steps(input_terms)[:1] if step.input_index == input_index)]
    for shape in [linear, logarithm] if spec.low > 0 else [linear]:
        for limit in limits:
            bases += [[clip_shape(shape, low=limit)], [clip_shape(shape, high=limit)]]
    for position in np.linspace(spec.low, spec.high, _KNOT_GRID_SIZE + 2)[1:-1].tolist():
        bases.append([linear, build_hinge(input_index, position)])
        bases += [[clip_shape(linear, *sorted((position, knot)))] for knot in knots]
    return bases


def merge_knots(fit: TermFit) -> TermFit:
    """Replace two adjacent knots with one between them, where that lowers the cost."""
    input_ranges = fit.dataset.schema.high - fit.dataset.schema.low
    max_distance = _COARSE_KNOT_MERGE_DISTANCE if fit.dataset.is_coarse else _PRECISE_KNOT_MERGE_DISTANCE
    knots = [parameter for parameter in list_nonlinear_parameters(fit.terms) if parameter.kind == "knot"]
    distances = {
        (lower, upper): (upper.value - lower.value) / input_ranges[lower.input_index]
        for lower, upper in itertools.pairwise(knots)
        if lower.input_index == upper.input_index
    }
    for lower, upper in sorted(distances, key=distances.__getitem__)[:3]:
        if distances[lower, upper] < max_distance and {lower, upper} <= set(list_nonlinear_parameters(fit.terms)):
            midpoint = (lower.value + upper.value) / 2
            terms = substitute_parameters(fit.terms, {lower: midpoint, upper: midpoint})
            fit = select_lower_cost(fit, optimise_parameters(fit.refit_terms(terms), max_steps=6))
    return fit


def exchange_terms(fit: TermFit, shapes: list[SearchTerm]) -> TermFit:
    """Swap in terms that are nearly in the current span, where one replaces several terms or a more complex one."""
    r_inverse, columns = factorise_least_squares(fit).r_inverse, fit.build_weighted_columns(fit.terms)
    new_terms = _find_nearly_collinear_terms(fit, columns, shapes)
    new_columns = fit.build_weighted_columns(new_terms)
    # Regress each new column on the current ones: shape (current terms, new terms).
    coefficients = r_inverse @ ((columns @ r_inverse).T @ new_columns)
    loadings = np.abs(coefficients) * np.linalg.norm(columns, axis=0)[:, None] / np.linalg.norm(new_columns, axis=0)
    squared_errors = np.sum((new_columns - columns @ coefficients) ** 2, axis=0)
    standard_errors = np.linalg.norm(r_inverse, axis=1)
    use_counts = Counter(shape for term in fit.terms for shape in split_into_shapes(term))

    def compute_term_length(term: SearchTerm, extra_use_count: int) -> float:
        """Return the term's part of the description length. A shape's penalty is divided among its uses."""
        shape_penalty = sum(
            compute_term_penalty(shape) / (use_counts[shape] + extra_use_count) for shape in split_into_shapes(term)
        )
        return 1 + compute_term_penalty(term) / 2 + shape_penalty

    lengths = np.array([0, *(compute_term_length(term, 0) for term in fit.terms[1:])])
    proposals: list[tuple[float, TermChange]] = []
    for term, coefficient, loading, error in zip(new_terms, coefficients.T, loadings.T, squared_errors, strict=True):
        indices = np.flatnonzero(loading > 1e-3)
        # Each of these weights for the new term cancels one current term, and perhaps others.
        new_weights = fit.weights[indices] / coefficient[indices]
        remaining_weights = fit.weights[indices] - new_weights[:, None] * coefficient[indices]
        is_cancelled = np.abs(remaining_weights) < 3 * standard_errors[indices]
        savings = (
            is_cancelled @ lengths[indices] - compute_term_length(term, 1) - new_weights**2 * error / (8 * TERM_COST)
        )
        if savings.max(initial=0) > 1e-3:
            dropped = {fit.terms[index] for index in indices[is_cancelled[np.argmax(savings)]]}
            proposals.append((savings.max(), TermChange(dropped, (term,))))
    changes: list[TermChange] = []
    for _, change in sorted(proposals, key=lambda proposal: -proposal[0]):
        if not any(change.dropped & accepted.dropped for accepted in changes):
            changes.append(change)
    return apply_improving_changes(fit, changes)


def _find_nearly_collinear_terms(fit: TermFit, columns: Floats, shapes: list[SearchTerm]) -> list[SearchTerm]:
    parents, basis = list_parent_terms(fit.terms), linalg.qr(columns, mode="economic")[0]
    orthogonal, total = sketch_product_norms(
        fit.build_weighted_columns(parents), fit.dataset.build_columns(shapes), basis
    )
    fractions = np.where(build_product_mask(parents, shapes) & (total > 0), orthogonal / (total + 1e-300), np.inf)
    ranked_indices = np.unravel_index(np.argsort(fractions, axis=None)[: 20 * len(fit.terms)], fractions.shape)
    products = dict.fromkeys(
        multiply_terms(parents[parent_index], shapes[shape_index])
        for parent_index, shape_index in zip(*ranked_indices, strict=True)
        if fractions[parent_index, shape_index] < _COLLINEARITY_THRESHOLD
    )
    current_terms = set(fit.terms)
    return [term for term in products if term not in current_terms]


def _substitute_shapes(terms: list[SearchTerm], substitution: dict[SearchTerm, SearchTerm]) -> list[SearchTerm]:
    return list(
        dict.fromkeys(
            multiply_terms(*(substitution.get(shape, shape) for shape in split_into_shapes(term))) for term in terms
        )
    )


def _compute_squared_errors(
    fit: TermFit, shared_terms: list[SearchTerm], alternatives: list[list[SearchTerm]]
) -> list[float]:
    """Return the residual sum of squares of `shared_terms` together with each of `alternatives`."""
    is_active = fit.row_weights > 1e-4 * np.quantile(fit.row_weights, 0.99)
    basis = linalg.qr(fit.build_weighted_columns(shared_terms)[is_active], mode="economic", check_finite=False)[0]
    column_indices = {term: index for index, term in enumerate(dict.fromkeys(itertools.chain(*alternatives)))}
    response = fit.residual + fit.row_weights * fit.scores
    columns = np.column_stack([fit.build_weighted_columns(list(column_indices)), response])[is_active]
    columns[:, ~np.isfinite(columns).all(axis=0)] = 0  # a curve that is undefined on some row explains nothing
    columns = np.asarray(np.linalg.qr(columns - basis @ (basis.T @ columns), mode="r"))
    squared_errors = []
    for terms in alternatives:
        r_factor = np.asarray(np.linalg.qr(columns[:, [*map(column_indices.__getitem__, terms), -1]], mode="r"))
        squared_errors.append(float(np.sum(r_factor[len(terms) :, -1] ** 2)))
    return squared_errors
