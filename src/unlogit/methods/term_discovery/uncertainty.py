"""Structural uncertainty: the cutting-plane loop's bounds treat knots, edges and curves as known, but they are not.

Bounds with the nonlinear parameters fixed cover one slice of the feasible set, and the true model lies on another. So
the design is extended with the terms' derivatives, which span every slice to first order, and the remainder is added
to each answer's slack.
"""

from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from unlogit.methods.cutting_plane import PolytopeSolution
from unlogit.methods.term_discovery.edges import find_edge_brackets
from unlogit.methods.term_discovery.interval_regression import TERM_COST, TermFit
from unlogit.methods.term_discovery.nonlinear_parameters import bound_nonlinear_parameters
from unlogit.methods.term_discovery.rewriting import group_curves_by_input, list_curve_rewrites
from unlogit.methods.term_discovery.shapes import (
    NonlinearParameter,
    add_derivative_terms,
    compute_last_digit_unit,
    list_nonlinear_parameters,
    list_search_terms,
    substitute_parameters,
)
from unlogit.models.factors import YeoJohnson
from unlogit.models.factors.interface import collect_input_indices
from unlogit.models.factors.scaled import ScaledFunction
from unlogit.models.number_format import format_term_number
from unlogit.models.terms import Terms
from unlogit.observation.options import Options
from unlogit.results.result import Bounds
from unlogit.solvers.bounds_envelope import BoundsEnvelope
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.fitting import fit_hypothesis
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.solvers.problem import Problem
from unlogit.utils.display import format_name_list
from unlogit.verification.candidate import Caveat

# A parameter gets no note if its last digit's unit is this many times its radius, which is rare by chance.
_EXACT_DECIMAL_RATIO = 1000
# A parameter whose radius exceeds this fraction of its input's range makes the curve an approximation. Empirical.
_MAX_RELATIVE_RADIUS = 0.02
# Multiplies each radius, which is only a first-order estimate. Empirical.
_RADIUS_SAFETY_FACTOR = 1.5
# Another curve is a plausible alternative if it adds less than this description length and this loss. Empirical.
_MAX_ALTERNATIVE_LENGTH_INCREASE = 0.32
_MAX_ALTERNATIVE_LOSS_INCREASE = 3 * TERM_COST
# A bracket narrower than this, relative to its endpoint, counts as resolved. Empirical.
_RESOLVED_BRACKET_WIDTH = 1e-12

# The largest distance between each nonlinear parameter and its true value.
type ParameterRadii = dict[NonlinearParameter, float]


def add_structural_uncertainty(solution: PolytopeSolution, fit: TermFit, options: Options) -> PolytopeSolution:
    """Add notes on what is estimated to `solution`, and widen its bounds for that. `fit` must have the same terms."""
    solution = _add_parameter_uncertainty(solution, fit, options)
    solution = _add_edge_note(solution, fit)
    solution = _add_alternative_curve_notes(solution, fit)
    return _add_omitted_term_notes(solution, fit)


def _add_parameter_uncertainty(solution: PolytopeSolution, fit: TermFit, options: Options) -> PolytopeSolution:
    schema, parameters = fit.dataset.schema, list_nonlinear_parameters(fit.terms)
    if not parameters:
        return solution
    radii = bound_nonlinear_parameters(fit, parameters).max(axis=0)
    safe_radii = dict(zip(parameters, (_RADIUS_SAFETY_FACTOR * radii).tolist(), strict=True))
    solution = replace(solution, bounds=_compute_robust_bounds(safe_radii, solution.envelope, options))
    input_ranges = (schema.high - schema.low)[[parameter.input_index for parameter in parameters]]
    is_relative = [parameter.kind in ("rate", "cap", "guard") for parameter in parameters]
    input_ranges = np.where(is_relative, np.abs([parameter.value for parameter in parameters]), input_ranges)
    digit_units = [compute_last_digit_unit(parameter.value) for parameter in parameters]
    is_uncertain = np.minimum(digit_units, input_ranges) < _EXACT_DECIMAL_RATIO * radii
    if not is_uncertain.any():
        return solution
    details = "; ".join(
        f"the {parameter.kind} {format_term_number(parameter.value)} of {schema.names[parameter.input_index]} to "
        f"±{radius:.2g}"
        for parameter, radius in compress(zip(parameters, radii, strict=True), is_uncertain)
    )
    is_approximate = bool(np.any(radii > _MAX_RELATIVE_RADIUS * input_ranges))
    suffix = "The curve is only an approximation." if is_approximate else "The bounds allow for that."
    note = f"These constants are the roundest that fit, and are known only this precisely: {details}. {suffix}"
    return _append_note(solution, note, is_conclusive=not is_approximate)


def _add_edge_note(solution: PolytopeSolution, fit: TermFit) -> PolytopeSolution:
    schema = fit.dataset.schema
    details = "; ".join(
        f"{schema.names[bracket.step.input_index]} between {format_term_number(bracket.low)} and "
        f"{format_term_number(bracket.high)}"
        for bracket in find_edge_brackets(fit)
        if bracket.choose_probe_value(schema) is not None
        if bracket.high - bracket.low > _RESOLVED_BRACKET_WIDTH * abs(bracket.high)
    )
    if not details:
        return solution
    return _append_note(solution, f"These bin edges were not located exactly: {details}.", is_conclusive=False)


def _add_alternative_curve_notes(solution: PolytopeSolution, fit: TermFit) -> PolytopeSolution:
    if not fit.dataset.is_coarse:
        return solution
    schema = fit.dataset.schema
    factors = {factor for term in fit.terms for factor in term if isinstance(factor, ScaledFunction | YeoJohnson)}
    if names := [schema.names[index] for index in sorted({factor.input_index for factor in factors})]:
        note = f"Rounded answers do not determine the curve of {format_name_list(names)}: another kind may fit as well."
        solution = _append_note(solution, note, is_conclusive=False)
    for input_index in group_curves_by_input(fit):
        rewrites = [
            rewrite
            for rewrite in list_curve_rewrites(fit, input_index)
            if rewrite.length_increase < _MAX_ALTERNATIVE_LENGTH_INCREASE
            if rewrite.loss_increase < _MAX_ALTERNATIVE_LOSS_INCREASE
        ]
        for rewrite in sorted(rewrites, key=lambda rewrite: rewrite.loss_increase)[:3]:
            has_different_span = len(fit.refit_terms([*fit.terms, *rewrite.terms]).terms) > len(fit.terms)
            if has_different_span and fit.refit_terms(rewrite.terms).is_feasible:
                term_name = Terms(schema, [term for term in rewrite.terms if term not in fit.terms]).names[0]
                input_name = schema.names[input_index]
                note = f"The answers do not determine the curve of {input_name}: one with {term_name} fits as well."
                solution = _append_note(solution, note, is_conclusive=False)
                break
    return solution


def _add_omitted_term_notes(solution: PolytopeSolution, fit: TermFit) -> PolytopeSolution:
    schema, used_indices = fit.dataset.schema, {index for term in fit.terms for index in collect_input_indices(term)}
    unused_names = [
        spec.name for index, spec in enumerate(schema.inputs) if index not in used_indices and spec.high > spec.low
    ]
    if unused_names:
        note = f"No answer showed any effect of {', '.join(unused_names)}."
        solution = _append_note(solution, note, is_conclusive=True)
    if fit.dataset.is_coarse:
        note = "These are the fewest terms that fit. A term whose effect is smaller than the rounding may be missing."
        solution = _append_note(solution, note, is_conclusive=True)
    return solution


def _append_note(solution: PolytopeSolution, note: str, is_conclusive: bool) -> PolytopeSolution:
    return replace(solution, caveats=(*solution.caveats, Caveat(note, prevents_recovered=not is_conclusive)))


def _compute_robust_bounds(radii: ParameterRadii, envelope: BoundsEnvelope, options: Options) -> Bounds:
    """Return bounds on the weights that hold for any nonlinear parameters within `radii`."""
    term_count = len(envelope.best_estimate.design.terms)
    # Precise answers give such small radii that adding slack, without derivatives, hardly widens the bounds.
    linearised = (
        _fit_linearised_envelope(radii, envelope, options)
        if envelope.best_estimate.problem.quantiser.is_coarse
        else None
    )
    bounds = (linearised or envelope).compute_bounds_with(partial(_bound_perturbed_weights, radii, term_count))
    return replace(bounds, low=bounds.low[:, : 1 + term_count], high=bounds.high[:, : 1 + term_count])


def _fit_linearised_envelope(
    radii: ParameterRadii, envelope: BoundsEnvelope, options: Options
) -> BoundsEnvelope | None:
    """Refit the same answers with the derivative terms added. Return None if that is underdetermined or infeasible."""
    problem, terms = envelope.best_estimate.problem, envelope.best_estimate.design.terms
    # The linearisation is invalid for a row that a knot may cross.
    is_differentiable = np.ones(len(problem.dataset), dtype=bool)
    for parameter, radius in radii.items():
        if parameter.kind == "knot":
            is_differentiable &= ~(np.abs(problem.dataset.rows[:, parameter.input_index] - parameter.value) <= radius)
    if is_differentiable.sum() < problem.design.column_count:
        return None
    dataset = problem.dataset.take_rows(np.flatnonzero(is_differentiable))
    full_design = Design.from_terms(Terms(terms.schema, add_derivative_terms(list_search_terms(terms))))
    # A collinear derivative is dropped, and `_bound_perturbed_weights` attributes its effect to the other terms.
    design = replace(full_design, term_indices=full_design.drop_collinear_columns(dataset.rows).term_indices)
    if not np.isin(problem.design.term_indices, design.term_indices).all():
        return None
    estimate = fit_hypothesis(
        Problem(design, dataset, design.build_matrix(dataset.rows), problem.quantiser),
        envelope.best_estimate.hypothesis,
    )
    if estimate is None:
        return None
    return BoundsEnvelope.from_estimate(estimate, HypothesisSet(design, options), envelope.resolution, is_checked=True)


def _bound_perturbed_weights(radii: ParameterRadii, term_count: int, estimate: Estimate, slack: float) -> Bounds:
    """Bound the weights when the parameters of the first `term_count` terms vary within `radii`.

    The part of the score change in the design's column space shifts the weights. The remainder is added to `slack`.
    """
    design, rows, matrix = estimate.design, estimate.problem.dataset.rows, estimate.problem.matrix
    schema, terms = design.terms.schema, list_search_terms(design.terms)[:term_count]
    weights = design.unscale_weights(estimate.weights)[:, 1 : 1 + term_count]
    columns, pseudoinverse = Terms(schema, terms).build_matrix(rows), np.linalg.pinv(matrix)
    max_shift, remainder = np.zeros((len(weights), 1 + len(design.terms))), np.zeros((len(rows), 1))
    for parameter, radius in radii.items():
        with np.errstate(all="ignore"):
            extremes = [
                substitute_parameters(terms, {parameter: parameter.value + delta}) for delta in (-radius, radius)
            ]
            column_changes = np.array([Terms(schema, extreme).build_matrix(rows) - columns for extreme in extremes])
            score_changes = column_changes @ weights.T
        if not (np.isfinite(radius) and np.isfinite(score_changes).all()):
            return Bounds(max_shift - np.inf, max_shift + np.inf, np.inf, estimate.kind)
        weight_changes = pseudoinverse @ score_changes
        max_shift += np.abs([design.unscale_weights(change.T) for change in weight_changes]).max(axis=0)
        remainder = remainder + np.abs(score_changes - matrix @ weight_changes).max(axis=0)
    # Centred scores are constrained through differences of two scores, and each has its own remainder.
    bounds = estimate.compute_bounds(slack + float(remainder.max()) * (2 if estimate.parameters.is_centred else 1))
    max_shift[:, 1 + term_count :] = 0  # the derivatives' weights are not reported
    width = bounds.width + estimate.compute_relative_width(-max_shift, max_shift)
    return replace(bounds, low=bounds.low - max_shift, high=bounds.high + max_shift, width=width)
