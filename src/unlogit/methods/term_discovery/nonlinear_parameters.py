"""Optimising, rounding and bounding the nonlinear parameters of terms: knots, powers, shifts and the like."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.interval_regression import TermFit, fit_extra_columns
from unlogit.methods.term_discovery.search_terms import SearchFactor
from unlogit.methods.term_discovery.shapes import (
    NonlinearParameter,
    compute_last_digit_unit,
    find_shortest_decimal,
    list_nonlinear_parameters,
    substitute_parameters,
)
from unlogit.models.factors import Composite
from unlogit.numerics.support_function import bound_directions
from unlogit.utils.arrays import Floats

_MAX_GAUSS_NEWTON_STEPS = 12
# The central difference step, relative to a parameter's scale. Empirical.
_DIFFERENCE_STEP = 1e-7
# The largest change in one Gauss-Newton step or one rounding, relative to a parameter's scale.
_MAX_RELATIVE_STEP = 0.15
# The fractions of a parameter's uncertainty within which `iterate_rounded_fits` looks for a short decimal.
_ROUNDING_FRACTIONS = (0.3, 0.1, 0.03, 0.01, 0.001)
# A decimal is short by design, not by chance, if its last digit's unit is this many times its uncertainty.
_MIN_SHORT_DIGIT_RATIO = 1000
# Keeps a singular R factor with unit columns invertible: a few times the float64 machine epsilon.
_DIAGONAL_REGULARISATION = 1e-15


def optimise_parameters(
    fit: TermFit, fixed: Sequence[NonlinearParameter] = (), max_steps: int = _MAX_GAUSS_NEWTON_STEPS
) -> TermFit:
    """Run Gauss-Newton on the nonlinear parameters that are not `fixed`, refitting the weights at each step."""
    for _ in range(max_steps):
        parameters = [parameter for parameter in list_nonlinear_parameters(fit.terms) if parameter not in fixed]
        if not parameters or (fit.is_feasible and fit.dataset.is_coarse):
            break
        max_step = _MAX_RELATIVE_STEP * _compute_scales(fit, parameters)
        step = np.clip(fit_extra_columns(fit, _compute_jacobian(fit, parameters)), -max_step, max_step)
        for step_size in (1.0,) if fit.is_feasible else (1.0, 0.3, 0.05):
            values = {
                parameter: float(parameter.value + step_size * delta)
                for parameter, delta in zip(parameters, step, strict=True)
            }
            trial = _refit_with_values(fit, values)
            if trial.is_feasible or (not fit.is_feasible and trial.loss < fit.loss):
                break
        else:
            break
        has_converged = fit.is_feasible or (not trial.is_feasible and fit.loss - trial.loss < 0.3)
        fit = trial
        if has_converged:
            break
    return fit


def round_parameters(fit: TermFit) -> TermFit:
    """Replace each nonlinear parameter with the shortest decimal that keeps the fit feasible."""
    originals, fixed = list_nonlinear_parameters(fit.terms), list[NonlinearParameter]()
    if not originals:
        return fit
    margins = _compute_rounding_margins(fit, originals)
    for index, (original, (below, above)) in enumerate(zip(originals, margins.T.tolist(), strict=True)):
        if len(current := list_nonlinear_parameters(fit.terms)) != len(originals):  # two knots have merged
            break
        parameter = current[index]
        for value in dict.fromkeys(
            find_shortest_decimal(original.value - fraction * below, original.value + fraction * above)
            for fraction in (1, 0.3)
        ):
            is_short = compute_last_digit_unit(value) > _MIN_SHORT_DIGIT_RATIO * max(below, above)
            if not (is_short or fit.dataset.is_low_precision or parameter.kind == "knot"):
                break  # a fitted constant has no short form, and float64 answers would show its rounding
            rounded = replace(parameter, value=value)
            trial = fit if rounded == parameter else _refit_with_values(fit, {parameter: value})
            trial = trial if trial.is_feasible else optimise_parameters(trial, [*fixed, rounded], max_steps=3)
            if trial.is_feasible:
                fit, parameter = trial, rounded
                break
        fixed.append(parameter)
    return fit


def estimate_parameters_from_scores(fit: TermFit, scores: Floats) -> dict[NonlinearParameter, float]:
    """Take one Gauss-Newton step towards `scores`, shape (rows, k), where each column has its own weights."""
    parameters, columns = list_nonlinear_parameters(fit.terms), fit.dataset.build_columns(fit.terms)
    pseudoinverse = np.linalg.pinv(columns)
    weights = pseudoinverse @ scores
    jacobians = np.array([_compute_jacobian(replace(fit, weights=column), parameters) for column in weights.T])
    jacobians -= columns @ (pseudoinverse @ jacobians)
    step = np.linalg.lstsq(np.concatenate(jacobians), (scores - columns @ weights).T.ravel(), rcond=None)[0]
    return {parameter: float(parameter.value + delta) for parameter, delta in zip(parameters, step, strict=True)}


def iterate_rounded_fits(fit: TermFit, values: dict[NonlinearParameter, float]) -> Iterator[TermFit]:
    """Yield the feasible fits whose parameters are `values`, rounded to increasing numbers of digits."""
    parameters = list(values)
    margins = _compute_rounding_margins(fit, parameters).max(axis=0)
    centres = np.array(list(values.values()))
    for rounded in dict.fromkeys(
        tuple(map(find_shortest_decimal, centres - fraction * margins, centres + fraction * margins, strict=True))
        for fraction in _ROUNDING_FRACTIONS
    ):
        trial = _refit_with_values(fit, dict(zip(parameters, rounded, strict=True)))
        if trial.is_feasible:
            yield trial


def bound_nonlinear_parameters(fit: TermFit, parameters: Sequence[NonlinearParameter]) -> Floats:
    """Return the largest feasible decrease and increase of each parameter, to first order: shape (2, parameters)."""
    dataset = fit.dataset
    columns = np.column_stack([dataset.build_columns(fit.terms), _compute_jacobian(fit, parameters)])
    if len(columns) < columns.shape[1]:
        return np.full((2, len(parameters)), np.inf)
    half_widths = np.minimum(dataset.half_widths, dataset.score_scale)
    norms = np.linalg.norm(columns / half_widths[:, None], axis=0) + 1e-30  # a knot beyond every row has a zero column
    basis, r_factor = linalg.qr(columns / half_widths[:, None] / norms, mode="economic")
    r_factor[np.diag_indices_from(r_factor)] += _DIAGONAL_REGULARISATION
    directions = (np.linalg.pinv(r_factor, rcond=1e-30) / norms[:, None])[len(fit.terms) :]
    # The worst-case error of least squares. A fit to rounded answers can lie at an endpoint, so it needs full widths.
    width_factor = 2 if dataset.is_coarse else 1
    worst_case = np.tile(np.abs(directions @ basis.T).sum(axis=1) * width_factor, (2, 1))
    if not dataset.is_coarse:
        return np.asarray(worst_case)
    # The polytope of rounded answers gives much tighter bounds.
    slacks = dataset.compute_slacks(fit.scores) / np.tile(half_widths, 2)
    is_finite = np.isfinite(slacks)
    constraints, direction_norms = np.vstack([basis, -basis])[is_finite], np.linalg.norm(directions, axis=1)
    unit_directions = directions / direction_norms[:, None]
    extents = bound_directions(constraints, slacks[is_finite], float(np.sqrt(len(basis))), unit_directions)
    return np.asarray(worst_case if extents is None else np.minimum(np.array(extents) * direction_norms, worst_case))


def _compute_jacobian(fit: TermFit, parameters: Sequence[NonlinearParameter]) -> Floats:
    """Return the scores' derivatives by central differences: shape (rows, parameters)."""
    dataset = fit.dataset
    jacobian = np.empty((len(dataset), len(parameters)))
    deltas = (_DIFFERENCE_STEP * _compute_scales(fit, parameters)).tolist()
    for column, parameter, delta in zip(jacobian.T, parameters, deltas, strict=True):
        forward = substitute_parameters(fit.terms, {parameter: parameter.value + delta})
        backward = substitute_parameters(fit.terms, {parameter: parameter.value - delta})
        term_indices = [index for index, term in enumerate(fit.terms) if forward[index] != term]
        forward_columns = dataset.build_columns([forward[index] for index in term_indices])
        difference = forward_columns - dataset.build_columns([backward[index] for index in term_indices])
        column[:] = np.nan_to_num(difference @ fit.weights[term_indices] / (2 * delta), posinf=0, neginf=0)
    return jacobian


def _compute_scales(fit: TermFit, parameters: Sequence[NonlinearParameter]) -> Floats:
    return np.array([_compute_scale(fit.dataset.schema, parameter) for parameter in parameters])


def _compute_scale(schema: Schema, parameter: NonlinearParameter) -> float:
    """Return the size of a large change in `parameter`."""
    spec = schema.inputs[parameter.input_index]
    if parameter.kind in ("knot", "limit", "offset"):
        return spec.high - spec.low
    if parameter.kind in ("rate", "cap", "guard"):
        return 3 * abs(parameter.value)
    return 3.0 if parameter.kind == "power" else 5 * abs(spec.low + parameter.value)


def _compute_rounding_margins(fit: TermFit, parameters: Sequence[NonlinearParameter]) -> Floats:
    max_step = _MAX_RELATIVE_STEP * _compute_scales(fit, parameters)
    return np.asarray(np.minimum(bound_nonlinear_parameters(fit, parameters), max_step))


def _refit_with_values(fit: TermFit, values: dict[NonlinearParameter, float]) -> TermFit:
    """Substitute `values` and refit, dropping any term that is then undefined at an endpoint of a range."""
    schema, terms = fit.dataset.schema, substitute_parameters(fit.terms, values)
    return fit.refit_terms([term for term in terms if all(_is_defined(factor, schema) for factor in term)])


def _is_defined(factor: SearchFactor, schema: Schema) -> bool:
    if isinstance(factor, Composite):
        return factor.is_defined_on(schema)
    return bool(np.isfinite(factor.evaluate_rows(np.array([schema.low, schema.high]))).all())
