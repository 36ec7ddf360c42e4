"""Finding rows with a given score, also where no input is continuous."""

from dataclasses import dataclass

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.monotone.cone import Cone
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Codes, Floats, Ints

# The pairs of this many rows reach a score to about a millionth of the scores' spread.
POOL_SIZE = 1500
# A batch is selected from this many rows, on at most this many boundaries.
_CANDIDATE_COUNT, _MAX_BOUNDARY_COUNT = 600, 64
# A row cuts the cone if its margin is within this many extents of the barrier's ellipsoid. Empirical.
_MAX_MARGIN_RATIO = 1.5
# The variance that an answer leaves in its row's margin, as a fraction of the variance before. Empirical.
_RESIDUAL_VARIANCE = 0.3


@dataclass(frozen=True, eq=False)
class LinearScore:
    design: Design
    weights: Floats

    def compute_scores(self, rows: Codes) -> Floats:
        return np.asarray(self.design.build_matrix(rows)[:, 1:] @ self.weights)

    def find_rows(self, pool: Codes, targets: Floats, count: int, rng: np.random.Generator) -> tuple[Codes, Ints]:
        """Return up to `count` crossovers of `pool` rows near each target score, and their targets' indices.

        Meet in the middle: a row takes half of its inputs from one row, and the rest from another that completes it.
        """
        schema = self.design.terms.schema
        is_left = rng.permutation(len(schema)) % 2 == 0
        left_scores, right_scores = (self.compute_scores(np.where(mask, pool, pool[0])) for mask in (is_left, ~is_left))
        left_scores, left_indices = np.unique(left_scores - left_scores[0], return_index=True)
        right_scores, right_indices = np.unique(right_scores, return_index=True)
        remainders = targets[:, None] - left_scores
        matches = np.searchsorted((right_scores[1:] + right_scores[:-1]) / 2, remainders)
        nearest = np.argsort(np.abs(remainders - right_scores[matches]), axis=1)[:, :count]
        partners = right_indices[np.take_along_axis(matches, nearest, axis=1)]
        rows = np.where(is_left, pool[left_indices[nearest.ravel()]], pool[partners.ravel()])
        is_valid = domain.is_in_domain(schema, rows)
        return rows[is_valid], np.repeat(np.arange(len(targets)), nearest.shape[1])[is_valid]


def find_boundary_rows(design: Design, cone: Cone, pool: Codes, rng: np.random.Generator) -> tuple[Codes, Floats]:
    """Return rows near the boundaries between answers, and the directions of their margins."""
    indices = rng.permutation(len(cone.boundaries))[:_MAX_BOUNDARY_COUNT]
    score = LinearScore(design, cone.weights)
    rows, target_indices = score.find_rows(pool, cone.boundary_scores[indices], _CANDIDATE_COUNT // len(indices), rng)
    return rows, cone.build_margin_directions(design.build_matrix(rows)[:, 1:], indices[target_indices])


def select_cuts(cone: Cone, directions: Floats, max_count: int, min_extent: float) -> tuple[Ints, float]:
    """Greedily select the `directions` whose signs are least certain. Also return the largest extent among them."""
    whitened = cone.whiten_directions(directions)
    extents = np.linalg.norm(whitened, axis=1)
    is_open = (np.abs(directions @ cone.centre) < _MAX_MARGIN_RATIO * extents) & (extents > min_extent)
    indices, whitened, selected = np.flatnonzero(is_open), whitened[is_open], []
    for _ in range(min(max_count, len(indices))):
        variances = np.einsum("ij,ij->i", whitened, whitened)
        variances[selected] = 0
        selected.append(best := int(variances.argmax()))
        axis = whitened[best] / np.sqrt(variances[best])
        whitened -= (1 - _RESIDUAL_VARIANCE**0.5) * np.outer(whitened @ axis, axis)
    return indices[selected], float(extents[is_open].max(initial=0))
