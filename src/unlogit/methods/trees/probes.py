"""Random rows that show whether a sum of boxes is complete."""

from dataclasses import dataclass, field

import numpy as np

from unlogit.acquisition.mixed_rows import sample_row_mixture
from unlogit.inputs import domain
from unlogit.methods.trees.box_sum import BoxSum
from unlogit.methods.trees.scheduler import NO_ANSWER, encode_missing
from unlogit.utils.arrays import Floats, Mask

# A sum is complete once this many probes in a row, in batches of this size, agree with it. Empirical.
_CLEAN_PROBE_COUNT, _BATCH_SIZE = 100, 25
# Probes of rounded answers come in larger batches, which are drawn from a pool this many times as large.
_COARSE_BATCH_SIZE, _POOL_FACTOR = 100, 8
# The search ends if, among this many probes, at most this many err by over this fraction of the answers' range,
_WINDOW_SIZE, _MAX_FAR_COUNT, _MAX_RELATIVE_ERROR = 200, 2, 0.005
# while at least this many contradict the sum. Empirical.
_MIN_WRONG_COUNT = 6
_MAX_FAR_ROW_COUNT = 10


@dataclass(eq=False)
class Prober:
    box_sum: BoxSum
    _clean_count: int = 0
    # For each probe of rounded answers: whether the sum contradicted it, and whether by far.
    _outcomes: list[tuple[bool, bool]] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return self._clean_count >= _CLEAN_PROBE_COUNT

    @property
    def has_only_hidden_boxes(self) -> bool:
        """Whether the errors are many but small. Rounding hides such boxes at their corners, so few would be found."""
        if len(self._outcomes) < _WINDOW_SIZE:
            return False
        wrong_count, far_count = np.sum(self._outcomes[-_WINDOW_SIZE:], axis=0)
        return bool(wrong_count >= _MIN_WRONG_COUNT and far_count <= _MAX_FAR_COUNT)

    @property
    def is_nearly_complete(self) -> bool:
        """Whether the sum misses few rounded answers by far, so that probes are due although small errors remain."""
        return self.box_sum.decoder.quantiser.is_coarse and bool(self._find_far_errors().sum() <= _MAX_FAR_ROW_COUNT)

    def query_probes(self, rng: np.random.Generator) -> None:
        box_sum, oracle = self.box_sum, self.box_sum.scheduler.oracle
        is_coarse, start_count = box_sum.decoder.quantiser.is_coarse, oracle.query_count
        rows = self._sample_precise_rows(rng) if is_coarse else self._sample_rows(_BATCH_SIZE, rng)
        indices = box_sum.scheduler.query_rows(rows)
        indices = indices[indices != NO_ANSWER]
        is_wrong = box_sum.find_errors(indices)
        # In a small domain, no probe may be new.
        self._clean_count = 0 if is_wrong.any() and oracle.query_count > start_count else self._clean_count + len(rows)
        if is_coarse:
            self._outcomes += zip(is_wrong.tolist(), self._find_far_errors()[indices].tolist(), strict=True)

    def _find_far_errors(self) -> Mask:
        box_sum, compute_outputs = self.box_sum, self.box_sum.decoder.hypothesis.compute_outputs
        outputs = compute_outputs(box_sum.scores.mid)
        errors = np.abs(compute_outputs(box_sum.predictions) - outputs).max(axis=1)
        return box_sum.find_errors() & (errors > _MAX_RELATIVE_ERROR * np.ptp(outputs))

    def _sample_rows(self, row_count: int, rng: np.random.Generator) -> Floats:
        """A corner lies in a box of k numeric conditions with probability 2^−k, however small the box is."""
        schema, corner_count = self.box_sum.scheduler.schema, row_count // 2
        corners = domain.sample_corners(schema, corner_count, rng)
        return encode_missing(np.vstack([corners, sample_row_mixture(schema, row_count - corner_count, rng)]))

    def _sample_precise_rows(self, rng: np.random.Generator) -> Floats:
        """Rounding hides the errors of a saturated answer, so rows are drawn by the precision that they will have."""
        box_sum, pool = self.box_sum, self._sample_rows(_POOL_FACTOR * _COARSE_BATCH_SIZE, rng)
        order, scores = np.argsort(box_sum.predictions[:, 0]), box_sum.evaluate_terms(pool) @ box_sum.weights[:, 0]
        precisions = 1 / np.interp(scores, box_sum.predictions[order, 0], box_sum.scores.half_width[order, 0]) + 1e-9
        return pool[rng.choice(len(pool), _COARSE_BATCH_SIZE, replace=False, p=precisions / precisions.sum())]
