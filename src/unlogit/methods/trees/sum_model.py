"""A sum of boxes as a model, and the bounds on its weights."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from unlogit.methods.trees.box_sum import BoxSum
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.results.result import Bounds
from unlogit.utils.arrays import Ints

_BLOCK_SIZE = 256


def build_sum_model(box_sum: BoxSum) -> Model:
    schema, decoded, indices = box_sum.scheduler.schema, box_sum.decoder.decode_answers(), _list_term_indices(box_sum)
    boxes = (box_sum.terms[index].box for index in indices[1:].tolist())
    terms = [tuple(condition.build_factor(schema) for condition in box) for box in boxes]
    hypothesis, weights = decoded.hypothesis, box_sum.weights[indices].T
    if (baseline := box_sum.decoder.baseline) is not None:
        terms, weights = [*terms, *baseline.terms], np.hstack([weights, baseline.weights[:, 1:]])
    return Model(Terms(schema, terms), hypothesis.link, weights, decoded.answers.layout, hypothesis.unit)


def bound_sum_weights(box_sum: BoxSum, model: Model) -> Bounds:
    """The answers at the boxes' corners form a triangular system, whose inverse carries their errors to the weights."""
    indices = _list_term_indices(box_sum)
    corner_indices = np.array([box_sum.terms[index].corner_index for index in indices.tolist()])
    try:
        factorisation = splu(sparse.csc_array(box_sum.build_matrix(corner_indices, indices)))
    except RuntimeError:  # two boxes share a corner
        return Bounds.build_infinite(model.weights.shape)
    scores = box_sum.scores[corner_indices]
    centres, half_widths = factorisation.solve((scores.low + scores.high) / 2), np.zeros_like(scores.mid)
    for start in range(0, len(indices), _BLOCK_SIZE):
        block = np.eye(len(indices), min(_BLOCK_SIZE, len(indices) - start), -start)
        half_widths += np.abs(factorisation.solve(block)) @ scores.half_width[start : start + _BLOCK_SIZE]
    if (baseline := box_sum.decoder.baseline) is not None:  # a table's weight is 1, and its values have the error
        centres = np.vstack([centres, baseline.weights.T[1:]])
        half_widths = np.pad(half_widths, ((0, len(baseline.terms)), (0, 0)), constant_values=box_sum.decoder.slack)
    low, high = np.fmin((centres - half_widths).T, model.weights), np.fmax((centres + half_widths).T, model.weights)
    if not np.isfinite(half_widths).all():
        return Bounds.build_infinite(model.weights.shape)
    return Bounds(low, high, float(np.linalg.norm(high - low) / 2 / np.linalg.norm(model.weights)))


def _list_term_indices(box_sum: BoxSum) -> Ints:
    """Return the intercept, then the boxes by their number of conditions and by input."""
    indices = np.flatnonzero(box_sum.is_active).tolist()
    return np.array(sorted(indices, key=lambda index: (len(box_sum.terms[index].box), box_sum.terms[index].box)))
