"""Stepwise regression: forward selection among products of selected terms and shapes, then backward elimination.

Both use the least-squares expansion of a fit. Selection deliberately adds too many terms: once they include the true
ones the residual vanishes, and elimination then drops the others without raising the loss.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from unlogit.methods.term_discovery.interval_regression import RANK_TOLERANCE, TERM_COST, TermFit
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import (
    compute_term_penalty,
    count_crossed_steps,
    is_reference_level,
    list_input_indices,
    list_nonlinear_parameters,
    list_steps,
    multiply_terms,
    remove_input,
    split_into_shapes,
)
from unlogit.utils.arrays import Floats, Mask

# The terms that are scored exactly in one pass, and the random projections that preselect them.
_SHORTLIST_SIZE = 120
_SKETCH_SIZE = 12
# Selection stops at this many terms. The largest calculators have about a third as many.
_MAX_TERM_COUNT = 400
# It also stops at this many products of a step and another number. Empirical.
_MAX_CROSSED_STEP_COUNT = 30
# The most multiplications per random projection. Beyond this, only the first and the last parents are tried.
_MAX_SKETCH_OPERATIONS = 3e7
# A term with more steps than this describes a tree, not a regression.
_MAX_STEPS_PER_TERM = 2


class LeastSquaresFactors(NamedTuple):
    """The least-squares weights are `r_inverse @ coordinates`, with covariance `r_inverse @ r_inverse.T`."""

    r_inverse: Floats
    coordinates: Floats
    squared_error: float


def add_terms(fit: TermFit, shapes: Sequence[SearchTerm], main_effects: Sequence[SearchTerm] = ()) -> list[SearchTerm]:
    """Return `fit.terms` extended by forward selection. `main_effects` are tried only alone, not in products."""
    terms = list(fit.terms)
    basis = linalg.qr(fit.build_weighted_columns(fit.terms), mode="economic", check_finite=False)[0]
    residual, likelihood = _project_out_basis(basis, fit.residual), _ProfileLikelihood(fit)
    max_term_count = min(likelihood.effective_row_count - likelihood.scattered_row_count // 3, _MAX_TERM_COUNT)
    stalled_count = 0
    while (
        len(terms) < max_term_count and stalled_count < 6 + len(terms) // 3 and not likelihood.is_negligible(residual)
    ):
        if count_crossed_steps(terms, fit.dataset.schema) > _MAX_CROSSED_STEP_COUNT:
            break
        shortlist = _build_shortlist(fit, terms, basis, residual, shapes, main_effects)
        if not shortlist:
            break
        columns = _project_out_basis(basis, _normalise_columns(fit.build_weighted_columns(shortlist)))
        penalties, previous_count = np.array([compute_term_penalty(term) for term in shortlist]), len(terms)
        for _ in range(min(max_term_count - previous_count, 3 + previous_count // 6)):
            reductions = _compute_error_reductions(columns, residual)
            gains = likelihood.compute_gains(reductions, float(residual @ residual), len(terms))
            best_index = int(np.argmax(np.where(reductions > 0, gains - TERM_COST * penalties / 2, -np.inf)))
            if reductions[best_index] <= 0 or likelihood.is_negligible(residual):
                break
            if gains[best_index] > TERM_COST:
                stalled_count = 0
            else:
                stalled_count += 1 if likelihood.noise_fraction < 0.3 else 4
            direction = _normalise_columns(_project_out_basis(basis, columns[:, best_index]))
            basis, residual = np.column_stack([basis, direction]), residual - direction * (direction @ residual)
            columns -= np.outer(direction, direction @ columns)
            terms.append(shortlist[best_index])
        if len(terms) == previous_count:
            break
    return terms


def find_best_additions(
    fit: TermFit, shapes: Sequence[SearchTerm], main_effects: Sequence[SearchTerm], max_count: int = 4
) -> list[SearchTerm]:
    """Return the terms that, each added alone, reduce the loss most per unit of description length."""
    basis = linalg.qr(fit.build_weighted_columns(fit.terms), mode="economic", check_finite=False)[0]
    residual = _project_out_basis(basis, fit.residual)
    shortlist = _build_shortlist(fit, fit.terms, basis, residual, shapes, main_effects)
    columns = _project_out_basis(basis, _normalise_columns(fit.build_weighted_columns(shortlist)))
    reductions = _compute_error_reductions(columns, residual)
    lengths = [
        1 + compute_term_penalty(term) + len(list_steps([term])) + len(list_nonlinear_parameters([term]))
        for term in shortlist
    ]
    ratios = reductions / np.array(lengths)
    return [shortlist[index] for index in np.argsort(-ratios)[:max_count] if reductions[index] > 0]


def find_redundant_terms(fit: TermFit, term_cost: float, protected: Sequence[SearchTerm] = ()) -> Iterator[SearchTerm]:
    """Yield, by backward elimination, the terms whose gain in log-likelihood does not exceed their cost."""
    r_inverse, coordinates, squared_error = factorise_least_squares(fit)
    costs = term_cost * np.array(
        [1 + compute_term_penalty(term) if term and term not in protected else np.inf for term in fit.terms]
    )
    likelihood, term_count = _ProfileLikelihood(fit), len(fit.terms)
    while np.isfinite(costs).any():
        variances = np.einsum("ij,ij->i", r_inverse, r_inverse) + 1e-300
        error_increases = (r_inverse @ coordinates) ** 2 / variances
        ratios = likelihood.compute_gains(error_increases, squared_error + error_increases, term_count) / costs
        worst_index = int(np.argmin(np.where(np.isinf(costs), np.inf, ratios)))
        if ratios[worst_index] > 1:
            return
        yield fit.terms[worst_index]
        direction = r_inverse[worst_index] / np.sqrt(variances[worst_index])
        r_inverse -= np.outer(r_inverse @ direction, direction)
        costs[worst_index] = np.inf
        squared_error, term_count = squared_error + error_increases[worst_index], term_count - 1


def factorise_least_squares(fit: TermFit) -> LeastSquaresFactors:
    columns, term_count = fit.build_weighted_columns(fit.terms), len(fit.terms)
    ridge = np.diag(1e-14 * np.linalg.norm(columns, axis=0) + 1e-100)
    augmented = np.vstack([np.column_stack([columns, fit.residual]), np.pad(ridge, ((0, 1), (0, 1)))])
    augmented_r = linalg.qr(augmented, mode="r", check_finite=False)[0]
    r_factor = augmented_r[:term_count, :term_count]
    coordinates = r_factor @ fit.weights + augmented_r[:term_count, term_count]
    r_inverse = linalg.solve_triangular(r_factor, np.eye(term_count))
    return LeastSquaresFactors(r_inverse, coordinates, float(augmented_r[term_count, term_count] ** 2))


def _build_shortlist(
    fit: TermFit,
    terms: Sequence[SearchTerm],
    basis: Floats,
    residual: Floats,
    shapes: Sequence[SearchTerm],
    main_effects: Sequence[SearchTerm],
) -> list[SearchTerm]:
    """Return the new terms whose components orthogonal to `basis` are most correlated with `residual`."""
    parents = list_parent_terms(terms)
    max_parent_count = max(20, int(_MAX_SKETCH_OPERATIONS / (len(residual) * len(shapes))))
    if len(parents) > max_parent_count:
        parents = parents[: max_parent_count // 2] + parents[-max_parent_count // 2 :]
    parent_columns, shape_columns = fit.build_weighted_columns(parents), fit.dataset.build_columns(list(shapes))
    orthogonal, total = sketch_product_norms(parent_columns, shape_columns, basis)
    reductions = ((parent_columns * residual[:, None]).T @ shape_columns) ** 2 / (orthogonal + 1e-300)
    reductions[~(orthogonal > RANK_TOLERANCE**2 * total) | ~build_product_mask(parents, shapes)] = 0
    single_shapes = [shape for shape in shapes[:_SHORTLIST_SIZE] if not is_reference_level(shape[0])]
    shortlist = dict.fromkeys([*main_effects, *single_shapes])
    max_size = len(shortlist) + _SHORTLIST_SIZE + len(terms) // 2
    ranked_indices = np.unravel_index(np.argsort(-reductions, axis=None)[: 4 * max_size], reductions.shape)
    for parent_index, shape_index in zip(*ranked_indices, strict=True):
        if reductions[parent_index, shape_index] > 0 and len(shortlist) < max_size:
            shortlist[multiply_terms(parents[parent_index], shapes[shape_index])] = None
    return list(shortlist)


def sketch_product_norms(left: Floats, right: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Return two squared norms for each product of a column of `left` and one of `right`, shape (left, right).

    The first is a randomised estimate for the component orthogonal to `basis`. The second is the exact total.
    """
    probes = _project_out_basis(basis, np.random.default_rng(basis.shape).normal(size=(len(basis), _SKETCH_SIZE)))
    orthogonal = sum((left.T @ (right * probe[:, None])) ** 2 for probe in probes.T) / _SKETCH_SIZE
    return np.asarray(orthogonal), (left**2).T @ right**2


def list_parent_terms(terms: Sequence[SearchTerm]) -> list[SearchTerm]:
    """Return `terms`, their shapes, and each term with one of its inputs removed."""
    parents: dict[SearchTerm, None] = {}
    for term in terms:
        parents |= dict.fromkeys([term, *split_into_shapes(term)])
        parents |= dict.fromkeys(remove_input(term, input_index) for input_index in list_input_indices(term))
    return list(parents)


def build_product_mask(parents: Sequence[SearchTerm], shapes: Sequence[SearchTerm]) -> Mask:
    """Return which products of a parent and a shape are valid terms: shape (parents, shapes)."""
    shape_indices_by_input = defaultdict(list)
    for shape_index, shape in enumerate(shapes):
        shape_indices_by_input[shape[0].input_index].append(shape_index)
    is_step = np.array([bool(list_steps([shape])) for shape in shapes])
    is_valid = np.ones((len(parents), len(shapes)), dtype=bool)
    for row, parent in zip(is_valid, parents, strict=True):
        row[[index for factor in parent for index in shape_indices_by_input[factor.input_index]]] = False
        if len(list_steps([parent])) >= _MAX_STEPS_PER_TERM:
            row[is_step] = False
        if not parent:
            row[[is_reference_level(shape[0]) for shape in shapes]] = False
    return is_valid


class _ProfileLikelihood:
    """Converts a reduction in squared error to a gain in log-likelihood, with the misfit re-estimated."""

    def __init__(self, fit: TermFit) -> None:
        dataset, is_bounded = fit.dataset, fit.dataset.is_bounded
        self.scattered_row_count = int(np.sum(is_bounded & dataset.is_scattered))
        # The scan lines count as one row per single-input term.
        single_input_count = sum(len(list_input_indices(term)) < 2 for term in fit.terms)
        self.effective_row_count = self.scattered_row_count + single_input_count + 3
        # The fraction of the residual variance that is the answers' own error, which no term can remove.
        variances = np.minimum(dataset.half_widths[is_bounded] ** 2 / 3, 1e200)
        self.noise_fraction = float(np.mean(variances / (variances + fit.misfit**2))) if is_bounded.any() else 1.0
        # If the answers' own error dominates, the variance is known and is not re-estimated.
        self._is_variance_known = not self.noise_fraction < 0.9
        self._initial_error = max(float(fit.residual @ fit.residual), 1e-300)
        self._is_coarse = dataset.is_coarse

    def compute_gains(self, reductions: Floats, squared_error: Floats | float, term_count: int) -> Floats:
        if self._is_variance_known:
            return reductions / 2
        degrees_of_freedom = max(self.effective_row_count - term_count, 1)
        min_error = self.noise_fraction * self._initial_error * degrees_of_freedom / self.effective_row_count + 1e-300
        remaining_errors = np.maximum(squared_error - reductions, min_error)
        return np.asarray(degrees_of_freedom / 2 * np.log1p(reductions / remaining_errors))

    def is_negligible(self, residual: Floats) -> bool:
        if self._is_coarse or self._is_variance_known:
            return False
        return float(residual @ residual) < 0.01 * self.noise_fraction * self._initial_error


def _compute_error_reductions(columns: Floats, residual: Floats) -> Floats:
    """Return each column's reduction in squared error. `columns` had unit norm before the basis was projected out."""
    squared_norms = np.einsum("ij,ij->j", columns, columns)
    is_independent = squared_norms > (100 * RANK_TOLERANCE) ** 2
    return np.where(is_independent, (residual @ columns) ** 2 / (squared_norms + 1e-300), 0.0)


def _project_out_basis(basis: Floats, columns: Floats) -> Floats:
    for _ in range(2):  # the second pass removes the first one's roundoff
        columns = columns - basis @ (basis.T @ columns)
    return columns


def _normalise_columns(columns: Floats) -> Floats:
    return np.asarray(columns / (np.linalg.norm(columns, axis=0) + 1e-300))
