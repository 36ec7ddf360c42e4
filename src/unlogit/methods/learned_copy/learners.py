"""Flexible regressions whose fits are ordinary terms and weights, so that every export and format serves them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from unlogit.methods.term_discovery.shapes import find_shortest_decimal
from unlogit.methods.trees.boxes import Condition, build_path_term
from unlogit.methods.trees.scheduler import MISSING
from unlogit.models.factors import Gaussian, Term, UnaryFactor
from unlogit.models.links import LINKS, PROBABILITY_LINK
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.models.transforms import Clip
from unlogit.utils.arrays import Codes, Floats
from unlogit.utils.display import round_significant

# Shared among the scores. Empirical, as are the other settings of both learners.
_TREE_COUNT, _MIN_TREE_COUNT, _LEAF_COUNT, _TOTAL_LEARNING_RATE = 200, 40, 8, 16.0
_MAX_CENTRE_COUNT = 300
# Multiples of 1 / the number of terms, on standardised terms.
_KERNEL_WIDTHS = (0.1, 0.35, 1.0)
_PENALTIES = (1e-7, 1e-5, 1e-3, 1e-1)
_SIGNIFICANT_DIGITS = 10
# Probabilities are kept this far from 0 and 1 for their logits, and a row weighs at least this much.
_MIN_PROBABILITY, _MIN_ROW_WEIGHT = 1e-7, 1e-3


class Fit(NamedTuple):
    terms: Terms
    # Shape (scores, 1 + terms).
    weights: Floats


type ScoreFitter = Callable[[Terms, Codes, Floats, Floats, int], Fit]


def fit_copy(
    template: Model, fit_scores: ScoreFitter, rows: Codes, scores: Floats, is_on_logit: bool, seed: int
) -> Model:
    """`template` has the plain terms and a link that leaves `scores` unchanged. `is_on_logit` is for probabilities."""
    link, row_weights, transforms = template.family, np.ones(len(rows)), tuple[Clip, ...]()
    if link is PROBABILITY_LINK and is_on_logit:
        link, probabilities = LINKS["logit" if scores.shape[1] == 1 else "softmax"], scores
        scores = link.apply_link(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        scores -= scores.mean(axis=1, keepdims=True) * link.is_centred
        row_weights = np.maximum(4 * (probabilities * (1 - probabilities)).max(axis=1), _MIN_ROW_WEIGHT)
    elif link is PROBABILITY_LINK:
        transforms = (Clip(0.0, 1.0),)
    terms, weights = fit_scores(template.terms, rows, scores, row_weights, seed)
    return replace(template, terms=terms, family=link, weights=weights, transforms=transforms)


def fit_boosting(
    plain_terms: Terms, rows: Codes, scores: Floats, row_weights: Floats, seed: int, total_tree_count: int = _TREE_COUNT
) -> Fit:
    """Gradient boosting. Each split is one term: the box of its second child, weighted by the children's difference."""
    from sklearn.ensemble import GradientBoostingRegressor

    schema = plain_terms.schema
    features = [
        (index, level) for index, item in enumerate(schema.inputs) for level in range(len(item.levels)) or [None]
    ]
    # Trees compute in float32, so they are fitted to ranks. A missing value ranks last.
    values = [np.unique(np.nan_to_num(column, nan=MISSING, posinf=MISSING)) for column in rows.T]
    matrix = np.column_stack(
        [
            np.searchsorted(values[index], rows[:, index]).clip(max=len(values[index]) - 1)
            if level is None
            else rows[:, index] == level
            for index, level in features
        ]
    )

    def build_condition(feature_index: int, rank: float) -> Condition:
        index, level = features[feature_index]
        if level is not None:
            return Condition(index, level, level)
        below, above = values[index][int(rank) : int(rank) + 2].tolist()
        cut = above if above == MISSING else find_shortest_decimal(below + (above - below) / 10, above)
        return Condition(index, cut if below < cut <= above else above, MISSING)

    tree_count, weights = max(_MIN_TREE_COUNT, total_tree_count // scores.shape[1]), dict[Term, Floats]()
    for column, unit in zip(scores.T, np.eye(scores.shape[1]), strict=True):
        booster = GradientBoostingRegressor(
            n_estimators=tree_count,
            learning_rate=_TOTAL_LEARNING_RATE / tree_count,
            max_depth=None,
            max_leaf_nodes=_LEAF_COUNT,
            subsample=0.7,
            max_features=0.4,
            random_state=seed,
        ).fit(matrix, column, sample_weight=row_weights)
        weights[()] = weights.get((), 0.0) + unit * np.average(column, weights=row_weights)
        for estimator in booster.estimators_[:, 0]:
            for path, weight in _list_tree_terms(estimator.tree_):
                steps = [(build_condition(feature, rank), is_met) for feature, rank, is_met in path]
                term = build_path_term(steps, schema)
                weights[term] = weights.get(term, 0.0) + unit * weight * booster.learning_rate
    return Fit(Terms(schema, list(weights)[1:]), np.array(list(weights.values())).T)


def _list_tree_terms(tree: Any) -> list[tuple[list[tuple[int, float, bool]], float]]:
    """Return paths of (feature, threshold, is above) with weights, whose indicators sum to scikit-learn's `tree`."""
    left, right, values = tree.children_left, tree.children_right, tree.value[:, 0, 0]

    def get_first_value(node: int) -> float:
        return float(values[node]) if left[node] < 0 else get_first_value(left[node])

    terms, stack = [([], get_first_value(0))], [(0, list[tuple[int, float, bool]]())]
    while stack:
        node, path = stack.pop()
        if left[node] >= 0:
            below, above = ([*path, (int(tree.feature[node]), tree.threshold[node], side)] for side in (False, True))
            terms.append((above, get_first_value(right[node]) - get_first_value(left[node])))
            stack += [(left[node], below), (right[node], above)]
    return terms


def fit_kernel_ridge(plain_terms: Terms, rows: Codes, scores: Floats, row_weights: Floats, seed: int) -> Fit:
    """The plain terms plus Gaussian kernels at k-means centres. Width and penalty minimise the leave-one-out error."""
    from sklearn.cluster import kmeans_plusplus

    schema, matrix = plain_terms.schema, plain_terms.build_matrix(rows)
    reference = plain_terms.build_matrix(schema.dense_examples) if len(schema.dense_examples) > 1 else matrix
    deviations = np.where(reference.std(axis=0) > 0, reference.std(axis=0), 1.0)
    standardised = (matrix - reference.mean(axis=0)) / deviations
    # Far rows would take every centre, so distances are compressed for the selection.
    norms = np.linalg.norm(standardised, axis=1, keepdims=True) / np.sqrt(matrix.shape[1])
    centre_count = min(_MAX_CENTRE_COUNT, max(1, len(rows) // 2))
    centre_indices = kmeans_plusplus(standardised / (1 + norms**2), centre_count, random_state=seed)[1]
    distances, roots = cdist(standardised, standardised[centre_indices], "sqeuclidean"), np.sqrt(row_weights)[:, None]
    trials = []
    for width in np.array(_KERNEL_WIDTHS) / matrix.shape[1]:
        design = np.column_stack([np.ones(len(rows)), standardised, np.exp(-width * distances)])
        u, singular_values, vt = linalg.svd(design * roots, full_matrices=False)
        projections = u.T @ (scores * roots)
        for penalty in np.array(_PENALTIES) * row_weights.mean():
            shrinkage = singular_values**2 / (singular_values**2 + penalty)
            errors = (scores * roots - u @ (shrinkage[:, None] * projections)) / (1 - u**2 @ shrinkage)[:, None]
            solution = vt.T @ ((singular_values / (singular_values**2 + penalty))[:, None] * projections)
            trials.append((float(np.abs(errors).mean()), float(width), solution))
    _, width, solution = min(trials, key=lambda trial: trial[0])
    slopes = np.array([round_significant(slope, _SIGNIFICANT_DIGITS) for slope in np.sqrt(width) / deviations])
    parts = tuple(cast("UnaryFactor", term[0]) for term in plain_terms)
    kernels = [
        (Gaussian(tuple((-centre * slopes).round(_SIGNIFICANT_DIGITS).tolist()), tuple(slopes.tolist()), parts),)
        for centre in matrix[centre_indices]
    ]
    intercept, linear, kernel_weights = np.split(solution, [1, 1 + len(parts)])
    linear = linear / deviations[:, None]
    weights = np.vstack([intercept - reference.mean(axis=0) @ linear, linear, kernel_weights])
    return Fit(Terms(schema, [*plain_terms, *kernels]), weights.T)
