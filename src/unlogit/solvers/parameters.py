"""Which of a model's weights are free: a softmax's sum to zero, and ordered classes and horizons share their slopes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unlogit.models.links import Link
from unlogit.utils.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Parameters:
    """`index[score, column]` is the index of that weight's free parameter, or −1 if the weight is fixed at zero."""

    index: Ints
    is_centred: bool
    # Replaces the identity as the metric of one score's weights.
    column_metric: Floats | None = None

    @classmethod
    def from_link(cls, link: Link, score_count: int, column_count: int) -> Parameters:
        index = np.arange(score_count * column_count).reshape(score_count, column_count)
        if link.is_centred:
            index = np.maximum(index - column_count, -1)
        elif link.has_shared_slopes:
            index[:, 0], index[:, 1:] = np.arange(score_count), score_count + np.arange(column_count - 1)
        return cls(index, link.is_centred)

    def __len__(self) -> int:
        return int(self.index.max()) + 1

    def expand_to_weights(self, theta: Floats) -> Floats:
        """Convert the free parameters `theta` to scaled weights (scores, columns). Trailing axes are kept."""
        weights = np.concatenate([theta, np.zeros_like(theta[:1])])[self.index]
        return np.asarray(weights - weights.mean(axis=0) if self.is_centred else weights)

    def extract_from_weights(self, weights: Floats) -> Floats:
        theta = np.zeros(len(self) + 1)
        theta[self.index] = weights - weights[0] if self.is_centred else weights
        return theta[:-1]

    @cached_property
    def weight_jacobian(self) -> Floats:
        """Each scaled weight as a linear function of the free parameters: (scores, columns, parameters)."""
        return self.expand_to_weights(np.eye(len(self)))

    @cached_property
    def is_distinct(self) -> Mask:
        """A mask of the scaled weights that count towards a model's norm: shared slopes count once."""
        is_distinct = np.ones(self.index.shape, dtype=bool)
        if not self.is_centred:
            is_distinct[1:] = self.index[1:] != self.index[0]
        return is_distinct

    @cached_property
    def metric(self) -> Floats:
        """G such that θᵀ G θ is the squared norm of the scaled weights."""
        if self.column_metric is not None:
            return self.column_metric
        if not self.is_centred:
            return np.eye(len(self))
        score_count, column_count = self.index.shape
        return np.asarray(np.kron(np.eye(score_count - 1) - 1 / score_count, np.eye(column_count)), dtype=float)
