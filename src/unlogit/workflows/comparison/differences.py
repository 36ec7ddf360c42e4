"""Finding the terms whose weights differ between two models.

Both models are first rewritten in one basis of linearly independent terms, so a different reference level or an
equivalent parametrisation of a hinge is not reported.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Level, Term
from unlogit.models.factors.interface import collect_input_indices
from unlogit.models.model import Model
from unlogit.models.points import partition_by_edges
from unlogit.models.terms import Terms
from unlogit.results.comparison import TermDifference
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Codes, Floats
from unlogit.utils.limits import MAX_DENSE_TERMS

# Empirical: least squares leaves a weight below this fraction of the largest where a model lacks the term.
_ZERO_WEIGHT_TOLERANCE = 1e-11


class _AlignedWeights(NamedTuple):
    """Two models' weights in the same terms, each (scores, 1 + terms)."""

    terms: Terms
    weights_a: Floats
    weights_b: Floats


def align_coefficients(a: Model, b: Model, rows: Codes, reference: Model) -> list[TermDifference]:
    """Return every term with its weight on both sides. The scores must be aligned.

    Reference bins and levels keep the weights that they have in `reference`, so that a document's figures reappear.
    """
    if len(a.terms) > MAX_DENSE_TERMS or len(b.terms) > MAX_DENSE_TERMS:
        terms = Terms(a.schema, list(dict.fromkeys([*a.terms, *b.terms])))
        weights_a, weights_b = _embed_weights(a, terms), _embed_weights(b, terms)
        effects = np.abs(weights_a - weights_b) * np.r_[1, np.diff(terms.ranges, axis=0)[0]]
    else:
        terms, weights_a, weights_b = _project_on_shared_basis(a, b, rows, reference)
        effects = _compute_effects(terms, weights_b - weights_a, rows)
    column_names, column_terms = ("intercept", *terms.names), ((), *terms)
    input_indices = [sorted(collect_input_indices(term)) for term in column_terms]
    order = sorted(range(len(column_terms)), key=lambda index: _get_listing_key(column_terms[index]))
    return [
        TermDifference(
            column_names[column_index],
            tuple(a.schema.names[index] for index in input_indices[column_index]),
            float(weights_a[score_index, column_index]),
            float(weights_b[score_index, column_index]),
            float(effects[score_index, column_index]),
            a.score_names[score_index] if len(weights_a) > 1 else "",
            factors=column_terms[column_index],
        )
        for score_index in range(len(weights_a))
        for column_index in order
    ]


def align_word_weights(a: Model, b: Model) -> list[TermDifference]:
    """As `align_coefficients`, for models of text, whose vocabularies may differ."""
    weights_a, weights_b = (
        dict(zip((None, *model.term_names), model.weights.T.tolist(), strict=True)) for model in (a, b)
    )
    zeros = [0.0] * len(a.weights)
    return [
        TermDifference(
            word or "intercept",
            (word,) if word else (),
            weight_a,
            weight_b,
            abs(weight_a - weight_b),
            name if len(zeros) > 1 else "",
        )
        for word in weights_a | weights_b
        for name, weight_a, weight_b in zip(
            a.score_names, weights_a.get(word, zeros), weights_b.get(word, zeros), strict=True
        )
    ]


def _get_listing_key(term: Term) -> tuple[int, list[int], float]:
    first = term[0] if term else None
    position = first.low if isinstance(first, Bin) else first.code if isinstance(first, Level) else np.inf
    return len(term), sorted(collect_input_indices(term)), position


def rank_differences(differences: list[TermDifference], schema: Schema) -> list[TermDifference]:
    """Sort `differences` by descending effect, with the intercept last."""
    # A changed product of centred numeric inputs also changes its lower-order terms, so those rank after it.
    numeric_names = {item.name for item in schema.inputs if item.kind in ("continuous", "integer")}
    input_sets = {frozenset(numeric_names.intersection(difference.inputs)) for difference in differences}
    products = [names for names in input_sets if len(names) > 1]

    def compute_sort_key(difference: TermDifference) -> tuple[bool, bool, float]:
        is_intercept = not difference.inputs
        is_lower_order = any(numeric_names.intersection(difference.inputs) < product for product in products)
        return is_intercept, is_lower_order, -difference.effect

    return sorted(differences, key=compute_sort_key)


def match_weight_scale(model: Model, reference: Model, rows: Codes) -> Model:
    """Scale `model` to match `reference`, since labels determine the weights only up to a positive factor."""
    scores, reference_scores = (
        values - values.mean(axis=0) for values in (model.compute_scores(rows), reference.compute_scores(rows))
    )
    least_squares_factor = np.sum(scores * reference_scores) / (np.sum(scores**2) + 1e-300)
    reference_weights = dict(zip(reference.terms, reference.weights[:, 1:].T, strict=True))
    ratios = [
        np.dot(reference_weights[term], weights) / np.dot(weights, weights)
        for term, weights in zip(model.terms, model.weights[:, 1:].T, strict=True)
        if term in reference_weights and weights.any()
    ]
    # With the median ratio, one changed weight gives one difference.
    factor = float(np.median(ratios)) if len(ratios) > 2 else least_squares_factor
    return replace(model, weights=model.weights * (factor if factor > 0 else 1.0))


def _project_on_shared_basis(a: Model, b: Model, rows: Codes, reference: Model) -> _AlignedWeights:
    schema = a.schema
    # Sorted, so that the basis does not depend on the order of the sides.
    all_terms = sorted(
        {tuple(sorted(term, key=lambda factor: factor.input_indices)) for term in (*a.terms, *b.terms)},
        key=lambda term: (len(repr(term)), repr(term)),
    )
    bins_by_input, categorical_indices = _build_common_bins(all_terms), _find_categorical_inputs(a, all_terms)
    basis: list[Term] = [(bin_factor,) for bins in bins_by_input.values() for bin_factor in bins[1:]]
    basis += [term for term in all_terms if not (len(term) == 1 and isinstance(term[0], Bin))]
    basis += [
        (Level(index, code),) for index in categorical_indices for code in range(1, len(schema.inputs[index].levels))
    ]
    basis.sort(key=lambda term: (len(collect_input_indices(term)), term[0] == Level(term[0].input_indices[0], 0)))
    design = Design.from_terms(Terms(schema, list(dict.fromkeys(basis)))).drop_collinear_columns(rows)
    matrix, column_indices = design.build_matrix(rows), np.r_[0, 1 + design.term_indices]
    weights_a, weights_b = (
        design.unscale_weights(np.asarray(np.linalg.lstsq(matrix, model.compute_scores(rows))[0].T, dtype=float))[
            :, column_indices
        ]
        for model in (a, b)
    )
    reference_terms: list[Term] = [(bins[0],) for bins in bins_by_input.values()]
    reference_terms += [(Level(index, 0),) for index in categorical_indices]
    terms = [design.terms.items[index] for index in design.term_indices] + reference_terms
    weights_a, weights_b = (np.pad(weights, ((0, 0), (0, len(reference_terms)))) for weights in (weights_a, weights_b))
    # Move each input's median change into the intercept, so that a changed reference bin or level is reported once,
    # and not as a change in all the others.
    own_weights = dict(zip(reference.terms, reference.weights[:, 1:].T, strict=True))
    for (factor,) in reference_terms:
        group_indices = [
            1 + index
            for index, term in enumerate(terms)
            if [(type(other), other.input_indices) for other in term] == [(type(factor), factor.input_indices)]
        ]
        changes = np.sort((weights_b - weights_a)[:, group_indices], axis=1)
        medians = changes[:, [(len(group_indices) - 1) // 2, len(group_indices) // 2]]
        shift = np.take_along_axis(medians, np.abs(medians).argmin(axis=1, keepdims=True), axis=1)
        weights_b[:, group_indices] -= shift
        weights_b[:, :1] += shift
        moved = weights_a if reference is a else weights_b
        offset = own_weights.get((factor,), 0.0) - moved[:, group_indices[-1]]
        for weights in (weights_a, weights_b):
            weights[:, group_indices] += offset[:, None]
            weights[:, 0] -= offset
    return _AlignedWeights(Terms(schema, terms), _zero_roundoff(weights_a), _zero_roundoff(weights_b))


def _build_common_bins(terms: Sequence[Term]) -> dict[int, list[Bin]]:
    """Return, by input index, the partition of each binned input at the edges of both models."""
    bins = [term[0] for term in terms if len(term) == 1 and isinstance(term[0], Bin)]
    input_indices = sorted({factor.input_index for factor in bins})
    return {
        index: partition_by_edges(index, [factor for factor in bins if factor.input_index == index])
        for index in input_indices
    }


def _find_categorical_inputs(model: Model, terms: Sequence[Term]) -> list[int]:
    input_indices = {index for term in terms if len(term) == 1 for index in term[0].input_indices}
    return sorted(index for index in input_indices if model.schema.categorical[index])


def _compute_effects(terms: Terms, weight_changes: Floats, rows: Codes) -> Floats:
    """Return the range of each weight change's effect on a score, after regressing out the lower-order terms."""
    matrix, indices_by_inputs = terms.build_matrix(rows), defaultdict(list)
    for index, term in enumerate(terms):
        indices_by_inputs[collect_input_indices(term)].append(index)
    effects = np.abs(weight_changes)
    for inputs, term_indices in indices_by_inputs.items():
        lower_indices = [index for others, indices in indices_by_inputs.items() if others < inputs for index in indices]
        lower_matrix = np.column_stack([np.ones(len(rows)), matrix[:, lower_indices]])
        coefficients = np.linalg.lstsq(lower_matrix, matrix[:, term_indices], rcond=1e-12)[0]
        residuals = matrix[:, term_indices] - lower_matrix @ coefficients
        columns = 1 + np.array(term_indices)
        # Two nearly equal curves, one from each side, cancel, so the joint effect caps each term's.
        joint_effect = np.ptp(residuals @ weight_changes[:, columns].T, axis=0)
        effects[:, columns] = np.minimum(effects[:, columns] * np.ptp(residuals, axis=0), joint_effect[:, None])
    score_changes = weight_changes[:, :1] + weight_changes[:, 1:] @ matrix.T
    effects[:, 0] = np.minimum(effects[:, 0], np.abs(score_changes).max(axis=1))
    return np.asarray(effects)


def _embed_weights(model: Model, terms: Terms) -> Floats:
    """Return the model's weights in a superset of its terms."""
    weights = np.zeros((len(model.weights), 1 + len(terms)))
    column_by_term = {term: index for index, term in enumerate(terms, 1)}
    weights[:, [0, *(column_by_term[term] for term in model.terms)]] = model.weights
    return weights


def _zero_roundoff(weights: Floats) -> Floats:
    return np.where(np.abs(weights) < _ZERO_WEIGHT_TOLERANCE * np.abs(weights).max(initial=0), 0.0, weights)
