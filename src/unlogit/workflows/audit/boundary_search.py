"""An attack on decisions that aims at the example rows: query between two of them, on the estimated boundary.

It learns only the directions in which real rows vary, so it copies the decisions on those rows long before an attack
on the whole domain does.
"""

import numpy as np

from unlogit.inputs.batch import DenseBatch
from unlogit.models.model import Model
from unlogit.utils.arrays import Codes, Floats, Ints
from unlogit.utils.threads import limit_blas_threads
from unlogit.verification.agreement import Population
from unlogit.verification.sampling import predict_class_indices
from unlogit.workflows.audit.attack_runs import AttackRounds, TracePoint
from unlogit.workflows.audit.plain_fit import PlainAttacker, blend_rows

_INITIAL_ROW_COUNT, _CANDIDATE_COUNT, _BISECTION_COUNT = 4, 200, 7
# A round's size as a fraction of the queries so far.
_ROUND_FRACTION = 0.15
# The most example rows that are blended. Beyond about this many, more of them choose no better queries. Empirical.
_MAX_POOL_SIZE = 1000


def search_boundary(
    attacker: PlainAttacker, examples: Population, budget: int, required_agreement: float, rng: np.random.Generator
) -> AttackRounds:
    """Query until `budget` is spent, or the copy has `required_agreement` on the examples that it has not seen."""
    schema, is_in_pool = attacker.terms.schema, examples.split_rows(_MAX_POOL_SIZE, rng)
    pool = rng.permutation(examples.rows.to_codes()[is_in_pool])
    pool_features = attacker.terms.build_matrix(pool)
    means, scales = pool_features.mean(axis=0), pool_features.std(axis=0)

    def standardise_rows(codes: Codes) -> Floats:
        return np.asarray((attacker.terms.build_matrix(codes) - means) / np.where(scales > 0, scales, np.inf))

    rows, class_indices = pool[:0], np.empty(0, dtype=int)
    new_rows = pool[: min(_INITIAL_ROW_COUNT, budget)]
    while len(new_rows):
        rows = np.vstack([rows, new_rows])
        class_indices = np.r_[class_indices, attacker.query_rows(DenseBatch(new_rows)).class_indices]
        copy = attacker.fit_classifier(attacker.terms.build_matrix(rows), class_indices, pool_features)
        agreement = attacker.evaluation_set.measure_populations(copy, is_in_pool)
        yield TracePoint(len(rows), agreement)
        if (agreement.examples or 0) >= required_agreement:
            return
        row_count = min(max(2, int(_ROUND_FRACTION * len(rows))), budget - len(rows))
        pool_classes = predict_class_indices(copy, pool)
        if not row_count or np.ptp(pool_classes) == 0:  # no boundary is known yet
            new_rows = pool[len(rows) : len(rows) + row_count]
            continue
        first_indices = rng.integers(len(pool), size=_CANDIDATE_COUNT + row_count)
        is_other_class = pool_classes[first_indices, None] != pool_classes
        second_indices = (is_other_class * (1 + rng.random(is_other_class.shape))).argmax(axis=1)
        first, second = pool[first_indices], pool[second_indices]
        candidates = blend_rows(schema, first, second, _find_crossings(copy, first, second))
        new_rows = candidates[_select_by_variance(standardise_rows(candidates), standardise_rows(rows), row_count)]


def _find_crossings(copy: Model, first: Codes, second: Codes) -> Floats:
    """Return the fraction of the way from `first` to `second` at which the copy's decision changes."""
    first_classes, fractions = predict_class_indices(copy, first), np.full(len(first), 0.5)
    for step_index in range(_BISECTION_COUNT):
        is_unchanged = predict_class_indices(copy, blend_rows(copy.schema, first, second, fractions)) == first_classes
        fractions += np.where(is_unchanged, 1, -1) * 0.25 / 2**step_index
    return fractions


@limit_blas_threads()
def _select_by_variance(candidates: Floats, queried: Floats, row_count: int) -> Ints:
    """Greedily select the candidates whose scores a ridge fit to the `queried` features would predict worst."""
    covariance = np.linalg.inv(np.eye(queried.shape[1]) + queried.T @ queried)
    projections, selected_indices = candidates @ covariance, []
    # Dividing by the norm keeps outliers, which say little about typical rows, from being selected first.
    priorities = 1 / (1 + (candidates**2).sum(axis=1))
    for _ in range(row_count):
        variances = (projections * candidates).sum(axis=1)
        selected_indices.append(index := int(np.argmax(priorities * variances)))
        projections = projections - np.outer(candidates @ projections[index], projections[index]) / (
            1 + variances[index]
        )
        priorities[index] = 0
    return np.array(selected_indices, dtype=int)
