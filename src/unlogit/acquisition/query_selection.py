"""Selection of the next queries: rows whose answers the current estimate cannot predict.

Candidate rows start at corners, where leverage is highest, and are projected onto thresholds. The batch is then
selected greedily by variance, conditioning on the rows already selected.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unlogit.acquisition.lattice import search_lattice
from unlogit.acquisition.level_sets import LevelSet, choose_level_set
from unlogit.acquisition.projection import project_rows
from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch
from unlogit.numerics.matrix import whiten_directions
from unlogit.observation.intervals import MAX_PAIRED_CLASSES, Intervals
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.regions import Polytope
from unlogit.solvers.system import System
from unlogit.utils.arrays import Codes, Floats, Ints, Mask
from unlogit.utils.threads import limit_blas_threads

_MIN_CANDIDATE_COUNT = 48
# Small batches benefit from two candidates per query. Large batches gain as much from this many extra candidates.
_MAX_EXTRA_CANDIDATE_COUNT = 64
# With many classes a row has many equations, and under half of the candidates reach their thresholds. Empirical.
_MANY_CLASS_CANDIDATE_FACTOR = 2
# Pool sizes for the lattice search, tried in order until enough rows are near a threshold.
_LATTICE_POOL_SIZES = (512, 8192)
# The fraction of the variance along a selected row that its answer is expected to remove.
_VARIANCE_REDUCTION = 0.9
# The pairs of examples among which rows on the boundary are selected.
_CHORD_COUNT = 60
# A copy errs on the examples nearest its boundary, so the pairs favour those within this many deviations. Empirical.
_ENDPOINT_DEVIATIONS, _MIN_ENDPOINT_WEIGHT = 0.35, 1e-6


@dataclass(frozen=True, eq=False)
class _CandidateRows:
    rows: Codes
    # The whitened gradient of each row's first equation. Its norm is the standard deviation of the row's score.
    whitened_gradients: Floats
    # Each row's distance from its level set.
    distances: Floats

    @property
    def standard_deviations(self) -> Floats:
        return np.asarray(np.linalg.norm(self.whitened_gradients, axis=1) + 1e-300)


@limit_blas_threads()
def select_queries(
    estimate: Estimate, row_count: int, is_new: Callable[[Codes], Mask], rng: np.random.Generator
) -> Codes:
    """Return up to `row_count` new rows, or an empty array if no informative row is found."""
    is_polytope = isinstance(estimate.region, Polytope)
    candidate_count = max(_MIN_CANDIDATE_COUNT, row_count + min(row_count, _MAX_EXTRA_CANDIDATE_COUNT))
    if is_polytope and len(estimate.weights) > MAX_PAIRED_CLASSES:
        candidate_count *= _MANY_CLASS_CANDIDATE_FACTOR
    for pool_size in _LATTICE_POOL_SIZES:
        candidates = _generate_candidates(estimate, candidate_count, pool_size, 0.0, rng)
        deviations = candidates.standard_deviations
        z_scores = candidates.distances / (deviations if is_polytope else 1 + deviations)
        utilities = _compute_utilities(z_scores)
        if is_polytope and estimate.problem.quantiser.is_coarse:
            utilities[z_scores > estimate.region.radius] = 0
        if not estimate.hypothesis.noise:
            utilities *= (DenseBatch(candidates.rows).find_first_occurrences() == np.arange(len(utilities))) & is_new(
                candidates.rows
            )
        if np.sum(utilities > 0.1) >= row_count / 2:
            break
    return candidates.rows[_select_by_variance(candidates.whitened_gradients, utilities, row_count)]


@limit_blas_threads()
def select_between_examples(
    estimate: Estimate, row_count: int, is_new: Callable[[Codes], Mask], rng: np.random.Generator
) -> Codes:
    """For two labels: return rows on the estimated boundary, each between two examples, or none."""
    examples, schema = estimate.design.example_rows, estimate.design.terms.schema
    scores = estimate.compute_scores(examples)[:, 0]
    if not (scores > 0).any() or not (scores < 0).any():
        return examples[:0]
    deviations = np.linalg.norm(_whiten_gradients(estimate, examples, np.ones((len(examples), 1))), axis=1)
    weights = _compute_utilities(scores / (_ENDPOINT_DEVIATIONS * deviations + 1e-300)) + _MIN_ENDPOINT_WEIGHT
    first, second = (
        rng.choice(np.flatnonzero(side), _CHORD_COUNT, p=weights[side] / weights[side].sum())
        for side in (scores > 0, scores < 0)
    )
    fractions = (scores[first] / (scores[first] - scores[second]))[:, None]
    rows = examples[first] + fractions * (examples[second] - examples[first])
    either = np.where(rng.random(rows.shape) < fractions, examples[second], examples[first])
    rows = domain.repair_rows(schema, np.where(schema.categorical | np.isnan(rows), either, rows))
    rows = rows[is_new(rows) & (DenseBatch(rows).find_first_occurrences() == np.arange(len(rows)))]
    if not len(rows):
        return rows
    gradients = _whiten_gradients(estimate, rows, np.ones((len(rows), 1)))
    z_scores = estimate.compute_scores(rows)[:, 0] / (np.linalg.norm(gradients, axis=1) + 1e-300)
    utilities = _compute_utilities(z_scores)
    return rows[_select_by_variance(gradients, utilities, row_count)]


@limit_blas_threads()
def select_rows_near_thresholds(
    estimate: Estimate, row_count: int, margin: float, rng: np.random.Generator
) -> tuple[Codes, float]:
    """Return rows `margin` standard deviations to either side of a threshold, and that distance's median in scores."""
    candidates = _generate_candidates(estimate, 3 * row_count, _LATTICE_POOL_SIZES[0], margin, rng)
    distances, deviations = candidates.distances, candidates.standard_deviations
    best_indices = np.argsort(np.maximum(distances / deviations, 0.2 * margin), kind="stable")[:row_count]
    return candidates.rows[best_indices], float(np.median(distances[best_indices] + margin * deviations[best_indices]))


def _compute_utilities(z_scores: Floats) -> Floats:
    return np.asarray(np.exp(-(np.clip(z_scores, -30, 30) ** 2) / 2))


def _generate_candidates(
    estimate: Estimate, row_count: int, pool_size: int, margin: float, rng: np.random.Generator
) -> _CandidateRows:
    terms = estimate.design.terms
    schema = terms.schema
    # Check rows (margin > 0), non-linear terms and constraints need interior rows, not only corners.
    if margin:
        interior_count = row_count
    elif terms.is_linear_in_inputs and not schema.constraints:
        interior_count = 0
    else:
        interior_count = row_count // 2
    corner_rows = domain.sample_corners(schema, row_count - interior_count, rng)
    rows = np.vstack([corner_rows, domain.sample_uniform(schema, interior_count, rng)])
    is_varying = schema.high > schema.low
    is_numeric, is_continuous = is_varying & ~schema.categorical, is_varying & schema.continuous
    level_set = choose_level_set(estimate, row_count, int(is_continuous.sum()), rng)
    if level_set is None:
        gradients = np.eye(len(estimate.weights))[rng.integers(len(estimate.weights), size=row_count)]
        return _CandidateRows(rows, _whiten_gradients(estimate, rows, gradients), np.zeros(row_count))
    # Noise has no threshold, so a score near the steep one will do.
    is_rough = estimate.hypothesis.noise and not margin and len(estimate.weights) == 1 and schema.continuous.all()
    rows = project_rows(estimate, rows, level_set, is_numeric, max_iterations=8, tolerance=0.2 if is_rough else 0.02)
    rows = domain.repair_rows(schema, rows)
    if is_rough:
        return _evaluate_candidates(estimate, rows, level_set)
    level_set.snap_to_thresholds(estimate.compute_scores(rows))
    tolerance = 1e-3
    if np.isfinite(estimate.spread):
        tolerance = 1e-3 * estimate.spread * float(np.linalg.norm(estimate.weights))
    sampled_rows = rows if margin else rows[:_MIN_CANDIDATE_COUNT]
    deviations = _evaluate_candidates(estimate, sampled_rows, level_set).standard_deviations
    if margin:
        level_set.offsets += margin * deviations[:, None] * rng.choice([-1, 1], level_set.offsets.shape)
    tolerance = min(tolerance, 0.02 * float(np.median(deviations)))
    rows = project_rows(estimate, rows, level_set, is_continuous, max_iterations=12, tolerance=tolerance)
    rows = domain.repair_rows(schema, rows)
    candidates = _evaluate_candidates(estimate, rows, level_set)
    max_distances = candidates.standard_deviations + (0 if isinstance(estimate.region, Polytope) else 1)
    is_unconverged = candidates.distances > max_distances
    if is_unconverged.mean() > 0.6 and not (schema.continuous.all() and terms.is_linear_in_inputs):
        rows = np.where(is_unconverged[:, None], search_lattice(estimate, rows, level_set, pool_size, rng), rows)
        if not margin:
            level_set.snap_to_thresholds(estimate.compute_scores(rows))
        rows = project_rows(estimate, rows, level_set, is_continuous, max_iterations=6, tolerance=tolerance)
        candidates = _evaluate_candidates(estimate, domain.repair_rows(schema, rows), level_set)
    return candidates


def _evaluate_candidates(estimate: Estimate, rows: Codes, level_set: LevelSet) -> _CandidateRows:
    scores = estimate.compute_scores(rows)
    jacobians, residuals = level_set.linearise_equations(scores, np.arange(len(rows)))
    whitened_gradients = _whiten_gradients(estimate, rows, jacobians[:, 0])
    return _CandidateRows(rows, whitened_gradients, level_set.compute_distances(scores, residuals))


def _whiten_gradients(estimate: Estimate, rows: Codes, gradients: Floats) -> Floats:
    """Map `gradients` by the scores, shape (rows, scores), to whitened gradients by the parameters."""
    row_indices, zeros = np.arange(len(rows)), np.zeros(len(rows))
    score_indices = np.tile(np.arange(gradients.shape[1]), (len(rows), 1))
    equations = Intervals(row_indices, score_indices, gradients, zeros, zeros)
    system = System(estimate.design.build_matrix(rows), equations, estimate.parameters)
    return whiten_directions(estimate.region.precision_root, system.build_matrix(row_indices).to_dense())


def _select_by_variance(whitened_gradients: Floats, utilities: Floats, row_count: int) -> Ints:
    """Pivoted Cholesky on the candidates' covariance, removing only `_VARIANCE_REDUCTION` of each pivot's variance."""
    scaled_gradients = whitened_gradients / (np.abs(whitened_gradients).max() + 1e-300)
    covariance = scaled_gradients @ scaled_gradients.T
    variances, utilities = covariance.diagonal().copy(), utilities.copy()
    factor, selected_indices = np.zeros((row_count, len(variances))), []
    for rank in range(row_count):
        pivot = int(np.argmax(utilities * variances))
        if utilities[pivot] * variances[pivot] <= 0:
            break
        conditional_covariance = covariance[pivot] - factor[:rank, pivot] @ factor[:rank]
        factor[rank] = conditional_covariance * np.sqrt(_VARIANCE_REDUCTION / variances[pivot])
        variances = variances - factor[rank] ** 2
        utilities[pivot] = 0
        selected_indices.append(pivot)
    return np.array(selected_indices, dtype=int)
