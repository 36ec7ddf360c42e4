"""Interval regression: a fast fit of possibly misspecified terms, with a measure of the misspecification.

The cutting-plane loop's polytope is empty for every incorrect list of terms, which gives a search no direction.
Here the score has Gaussian error with standard deviation `misfit`, which is estimated with the weights. For a large
`misfit` this is least squares; as it shrinks, only rows near an endpoint of their interval have any weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from unlogit.methods.term_discovery.score_dataset import ScoreDataset
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import compute_description_length
from unlogit.models.terms import Terms
from unlogit.numerics.analytic_centre import LOOSE_CENTRALITY_TOLERANCE, find_analytic_centre
from unlogit.numerics.matrix import Matrix
from unlogit.utils.arrays import Codes, Floats

# The log-likelihood that a term must gain: about the largest gain among a few thousand irrelevant terms.
TERM_COST = 7.0
# A column is linearly dependent if its distance from the others' span, over its norm, is below this. Empirical.
RANK_TOLERANCE = 1e-10
# The cost reduction for a fit that lies within every interval.
_PRECISE_FEASIBILITY_BONUS = 1e8
_COARSE_FEASIBILITY_BONUS = 4 * TERM_COST
# Misfits, in median half-widths: one that dominates the quantisation error, and one that smooths the endpoints.
_UNDERFIT_MISFIT = 2
_SMOOTHING_MISFIT = 0.25
# Below this misfit, in the same unit, an exact feasibility test is run on rounded answers. Empirical.
_FEASIBILITY_TEST_MISFIT = 0.02
_MAX_NEWTON_STEPS = 40
# The most refits in one call of `apply_improving_changes`.
_MAX_REFIT_COUNT = 28
# An interval narrower than this many standard deviations is treated as a point.
_POINT_INTERVAL_WIDTH = 1e-2


@dataclass(frozen=True, eq=False)
class TermFit:
    dataset: ScoreDataset
    # The intercept, as the empty term, comes first.
    terms: tuple[SearchTerm, ...]
    weights: Floats
    scores: Floats
    misfit: float
    # Whether every score lies within its interval.
    is_feasible: bool
    loss: float
    # Near this fit the loss is ‖residual − row_weights × change in scores‖² / 2, plus a constant.
    row_weights: Floats
    residual: Floats

    @cached_property
    def cost(self) -> float:
        bonus = _COARSE_FEASIBILITY_BONUS if self.dataset.is_coarse else _PRECISE_FEASIBILITY_BONUS
        return (-bonus if self.is_feasible else self.loss) + TERM_COST * compute_description_length(self.terms)

    @cached_property
    def is_underfit(self) -> bool:
        """Whether `misfit` dominates the answers' own error."""
        return not self.is_feasible and self.misfit > _UNDERFIT_MISFIT * self.dataset.median_half_width

    def has_lower_cost(self, other: TermFit) -> bool:
        return self.cost < other.cost - 1e-3

    def build_weighted_columns(self, terms: Sequence[SearchTerm]) -> Floats:
        return self.dataset.build_columns(list(terms)) * self.row_weights[:, None]

    def predict_scores(self, rows: Codes) -> Floats:
        matrix = Terms(self.dataset.schema, self.terms[1:]).build_matrix(rows)
        return np.asarray(matrix @ self.weights[1:] + self.weights[0])

    def refit_terms(self, terms: Sequence[SearchTerm]) -> TermFit:
        return fit_terms(self.dataset, terms, self)


@dataclass(frozen=True)
class TermChange:
    dropped: set[SearchTerm]
    added: tuple[SearchTerm, ...] = ()


class _LossExpansion(NamedTuple):
    """The negative log-likelihood and its second-order expansion, as in `TermFit`."""

    loss: float
    row_weights: Floats
    residual: Floats


def select_lower_cost(fit: TermFit, trial: TermFit) -> TermFit:
    return trial if trial.has_lower_cost(fit) else fit


def apply_improving_changes(fit: TermFit, changes: list[TermChange]) -> TermFit:
    """Apply the `changes` that lower the cost. Try all together, and bisect a batch that fails, first half first."""
    batches = [changes]
    for _ in range(_MAX_REFIT_COUNT):
        if not batches or not (batch := batches.pop()):
            break
        dropped = set[SearchTerm]().union(*(change.dropped for change in batch))
        added = [term for change in batch for term in change.added]
        trial = fit.refit_terms([*(term for term in fit.terms if term not in dropped), *added])
        if trial.has_lower_cost(fit):
            fit = trial
        elif len(batch) > 1:
            batches += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
    return fit


def fit_terms(dataset: ScoreDataset, terms: Sequence[SearchTerm], warm_start: TermFit | None = None) -> TermFit:
    """Fit `terms`, omitting any that depend linearly on earlier ones. `warm_start` must be a fit to `dataset`."""
    independent_terms, basis, r_factor = _orthogonalise_terms(dataset, list(dict.fromkeys([(), *terms])))
    initial_scores = dataset.midpoints if warm_start is None or not dataset.is_coarse else warm_start.scores
    fit = _minimise_loss(dataset, basis, initial_scores)
    weights = linalg.solve_triangular(r_factor, fit.weights, check_finite=False)
    return replace(fit, terms=tuple(independent_terms), weights=weights)


def fit_extra_columns(fit: TermFit, columns: Floats) -> Floats:
    """Return the weights of `columns`, shape (rows, k), in a joint fit with `fit.terms`."""
    basis = linalg.qr(fit.dataset.build_columns(fit.terms), mode="economic", check_finite=False)[0]
    norms = np.linalg.norm(columns, axis=0) + 1e-300
    left, singular_values, right = np.linalg.svd((columns - basis @ (basis.T @ columns)) / norms, full_matrices=False)
    is_independent = singular_values > RANK_TOLERANCE
    joint_fit = _minimise_loss(fit.dataset, np.column_stack([basis, left[:, is_independent]]), fit.scores)
    coordinates = joint_fit.weights[len(fit.terms) :]
    return np.asarray((coordinates / singular_values[is_independent]) @ right[is_independent] / norms)


def smooth_loss(fit: TermFit) -> TermFit:
    """Return `fit` with its loss expanded at a misfit large enough to give every row some weight."""
    misfit = max(fit.misfit, _SMOOTHING_MISFIT * fit.dataset.median_half_width)
    loss, row_weights, residual = _expand_loss(fit.dataset, fit.scores, misfit)
    return replace(fit, misfit=misfit, loss=loss, row_weights=row_weights, residual=residual)


def _minimise_loss(dataset: ScoreDataset, basis: Floats, initial_scores: Floats) -> TermFit:
    """Run Newton's method on the weights of the orthonormal `basis`, updating the misfit after each step."""
    scale = dataset.score_scale
    initial_row_weights = 1 / np.hypot(np.minimum(dataset.half_widths, 1e3 * scale), 0.01 * scale)
    initial_row_weights[np.isinf(dataset.low) & np.isinf(dataset.high)] *= 1e-6
    weights = _solve_newton_step(basis, initial_row_weights, initial_scores * initial_row_weights)
    scores, min_misfit = basis @ weights, 0.01 * dataset.arithmetic_error.min()
    misfit = float(np.sqrt(np.mean(dataset.compute_violations(scores) ** 2)) + 0.3 * dataset.median_half_width)
    for _ in range(_MAX_NEWTON_STEPS):
        previous_loss, row_weights, residual = _expand_loss(dataset, scores, misfit)
        weight_step = _solve_newton_step(basis, row_weights, residual)
        score_step = basis @ weight_step
        for step_size in 0.3 ** np.arange(6):
            loss, row_weights, residual = _expand_loss(dataset, scores + step_size * score_step, misfit)
            if loss <= previous_loss + 1e-6:
                break
        weights, scores = weights + step_size * weight_step, scores + step_size * score_step
        is_feasible, is_negligible = not dataset.compute_violations(scores).any(), misfit < 10 * min_misfit
        ratio = _compute_misfit_ratio(row_weights, residual, misfit)
        has_converged = previous_loss - loss < 0.05 and (abs(ratio - 1) < 0.03 or is_negligible)
        if has_converged or (is_feasible and (dataset.is_coarse or is_negligible)):
            break
        misfit = max(misfit * float(np.clip(ratio, 0.3 if dataset.is_coarse else 1e-6, 3)), min_misfit)
    if dataset.is_coarse and not is_feasible and misfit < _FEASIBILITY_TEST_MISFIT * dataset.median_half_width:
        correction = _find_feasible_step(dataset, basis, scores, misfit)
        if correction is not None:
            weights, scores, is_feasible = weights + correction, scores + basis @ correction, True
            loss, row_weights, residual = _expand_loss(dataset, scores, misfit)
    return TermFit(dataset, (), weights, scores, misfit, is_feasible, loss, row_weights, residual)


def _find_feasible_step(dataset: ScoreDataset, basis: Floats, scores: Floats, misfit: float) -> Floats | None:
    """Return a change of weights that satisfies every interval, or None.

    Adaptively selected rows can leave a feasible region so thin that the likelihood's maximum lies outside it.
    """
    slacks = dataset.compute_slacks(scores)
    is_active = slacks < dataset.median_half_width
    constraints, column_count = Matrix.from_dense(np.vstack([basis, -basis])[is_active]), basis.shape[1]
    slack_scales, prior = np.full(is_active.sum(), misfit), np.eye(column_count) / (len(basis) * misfit**2)
    centre = find_analytic_centre(
        constraints, slacks[is_active], np.zeros(column_count), slack_scales, prior, LOOSE_CENTRALITY_TOLERANCE
    )
    return None if centre is None or dataset.compute_violations(scores + basis @ centre.point).any() else centre.point


def _orthogonalise_terms(dataset: ScoreDataset, terms: list[SearchTerm]) -> tuple[list[SearchTerm], Floats, Floats]:
    """Return the linearly independent terms, and the Q and R factors of their columns."""
    columns = dataset.build_columns(terms)
    is_usable = np.asarray(np.isfinite(columns).all(axis=0) & columns.any(axis=0))
    while True:
        terms, columns = [term for term, keep in zip(terms, is_usable, strict=True) if keep], columns[:, is_usable]
        basis, r_factor = linalg.qr(columns, mode="economic", check_finite=False)
        max_rank = len(r_factor)
        thresholds = RANK_TOLERANCE * np.linalg.norm(r_factor, axis=0)[:max_rank]
        is_usable = np.zeros(len(terms), dtype=bool)
        is_usable[:max_rank] = np.abs(r_factor.diagonal()) > thresholds
        if is_usable.all():
            return terms, basis, r_factor
        if len(terms) > max_rank and not is_usable[:max_rank].all():
            is_usable[max_rank:] = True


def _solve_newton_step(basis: Floats, row_weights: Floats, residual: Floats) -> Floats:
    is_active = row_weights > 1e-6 * row_weights.max()
    weighted_basis = basis[is_active] * row_weights[is_active, None]
    gram = weighted_basis.T @ weighted_basis
    gram[np.diag_indices_from(gram)] += 1e-13 * np.trace(gram) + 1e-200
    return np.asarray(np.linalg.solve(gram, residual[is_active] @ weighted_basis))


def _expand_loss(dataset: ScoreDataset, scores: Floats, misfit: float) -> _LossExpansion:
    deviation = np.hypot(misfit, dataset.arithmetic_error)
    low, high = (dataset.low - scores) / deviation, (dataset.high - scores) / deviation
    # A point contributes a density, in units of `score_scale` so that losses under different links are comparable.
    slope, curvature = (dataset.midpoints - scores) / deviation, np.ones(len(scores))
    width = 2 * dataset.half_widths if dataset.is_coarse else dataset.score_scale
    loss = slope**2 / 2 + np.log(deviation * np.sqrt(2 * np.pi) / np.minimum(width, 1e300))
    wide_indices = np.flatnonzero(high - low > _POINT_INTERVAL_WIDTH)
    if len(wide_indices):
        low, high = low[wide_indices], high[wide_indices]
        sign = np.where(low > -high, -1.0, 1.0)  # reflect into the lower tail, where log_ndtr is accurate
        upper, lower = np.maximum(sign * low, sign * high), np.minimum(sign * low, sign * high)
        excess = np.maximum(-30 - upper, 0)  # beyond 30 standard deviations the loss is extended as a quadratic
        upper, lower = np.minimum(upper + excess, 30), np.maximum(lower + excess, -60)
        log_upper_cdf = special.log_ndtr(upper)
        log_probability = log_upper_cdf + np.log1p(-np.exp(special.log_ndtr(lower) - log_upper_cdf))
        upper_density, lower_density = (
            np.exp(-(z**2) / 2 - log_probability) / np.sqrt(2 * np.pi) for z in (upper, lower)
        )
        loss[wide_indices] = excess * (30 + excess / 2) - log_probability
        slope[wide_indices] = sign * (lower_density - upper_density - excess)
        curvature[wide_indices] = np.clip(
            (lower_density - upper_density) ** 2 + upper * upper_density - lower * lower_density, 1e-30, 1
        )
    sqrt_curvature = np.sqrt(curvature)
    return _LossExpansion(float(loss.sum()), sqrt_curvature / deviation, slope / sqrt_curvature)


def _compute_misfit_ratio(row_weights: Floats, residual: Floats, misfit: float) -> float:
    """Return the update factor for `misfit`. It is 1 at a stationary point, where Σ slope² = Σ curvature."""
    curvature = (row_weights * misfit) ** 2
    return float(np.sqrt(np.sum(residual**2 * curvature) / (np.sum(curvature) + 1e-300)))
