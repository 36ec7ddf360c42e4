"""A floor or ceiling that only one precise answer has reached, so that no repeated value reveals it."""

import numpy as np

from unlogit.inputs import domain
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.fitting import build_problem
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.solvers.regions import InitialGuess
from unlogit.utils.arrays import Codes
from unlogit.verification.context import RunContext

SINGLE_CLIPPED_ANSWER_NOTE = (
    "The model fits only if the answers have a floor or a ceiling, and only a single answer shows that limit."
)
# The answers beyond one for each column without which any two extremes could be discarded. Empirical.
_MIN_SURPLUS_ANSWER_COUNT = 4
_POOL_SIZE = 256
# The pool's rows near an extreme answer lie this fraction of the way from it to a corner.
_NEIGHBOUR_FRACTION = 0.05


def fit_with_rare_clip(context: RunContext, hypothesis_set: HypothesisSet) -> Estimate | None:
    """After every hypothesis is refuted, fit with both extremes as limits, and query beyond them to confirm that.

    If no query is left, the limits stay assumed: see `HypothesisSet.assumes_clip`.
    """
    oracle, design = context.oracle, hypothesis_set.design
    if hypothesis_set.is_noisy or oracle.answer_count < design.column_count + _MIN_SURPLUS_ANSWER_COUNT:
        return None
    quantiser = build_problem(design, oracle.get_dataset(), hypothesis_set.options).quantiser
    if quantiser.is_coarse or (quantiser.has_floor and quantiser.has_ceiling):
        return None
    hypothesis_set.assume_clip(True)
    estimate = hypothesis_set.fit_best_hypothesis(oracle.get_dataset())
    if estimate is None or isinstance(estimate.region, InitialGuess):
        return None
    is_clipped = estimate.problem.quantiser.find_clipped_answers(oracle.get_answers().values).any(axis=1)
    if not estimate.has_surplus_values and np.sum(~is_clipped) <= design.column_count:
        return None
    if not oracle.remaining_query_count or not len(rows := _select_extreme_rows(estimate, context)):
        return estimate
    oracle.query_rows(rows, "identify")
    hypothesis_set.assume_clip(False)
    if estimate := hypothesis_set.fit_best_hypothesis(oracle.get_dataset()):
        return estimate
    if oracle.remaining_query_count:
        return None
    hypothesis_set.assume_clip(True)  # the budget may have reached only one of two limits
    return hypothesis_set.fit_best_hypothesis(oracle.get_dataset())


def _select_extreme_rows(estimate: Estimate, context: RunContext) -> Codes:
    """Return the new rows with the lowest and the highest predicted output, the further beyond its limit first."""
    schema, dataset, quantiser = estimate.design.terms.schema, estimate.problem.dataset, estimate.problem.quantiser
    corners = domain.sample_corners(schema, _POOL_SIZE, context.rng)
    clipped_rows = dataset.rows[quantiser.find_clipped_answers(dataset.answers.values).any(axis=1)]
    starts = np.resize(clipped_rows, corners.shape)
    neighbours = starts + np.nan_to_num(corners - starts) * _NEIGHBOUR_FRACTION * schema.continuous
    rows = context.oracle.filter_unqueried(np.vstack([corners, domain.repair_rows(schema, neighbours)]))
    if not len(rows):
        return rows
    outputs = estimate.hypothesis.compute_outputs(estimate.compute_scores(rows)) * estimate.hypothesis.unit
    floor, ceiling = quantiser.output_values[[0, -1]]
    overshoots = np.array([floor - outputs.min(axis=1), outputs.max(axis=1) - ceiling])
    return rows[list(dict.fromkeys(overshoots.argmax(axis=1)[np.argsort(-overshoots.max(axis=1))]))]
