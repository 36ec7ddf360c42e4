"""Inverting the reverse sigmoid defence.

The defence maps each probability through a function with three monotone branches, so an answer has a few preimages,
and they can be enumerated. Only one assignment of preimages to rows makes the scores linear. Short steps from a base
row stay on that row's branches, so d + 2 queries determine a plain model of d terms. For further rows the attacker
takes the preimage nearest to the current estimate, and refits.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from unlogit.acquisition.initial_design import choose_initial_row, compute_coordinate_steps
from unlogit.answers.answers import Layout
from unlogit.defences.outputs import Predict
from unlogit.defences.sigmoid import apply_reverse_sigmoid, perturb_probability
from unlogit.inputs import domain
from unlogit.inputs.batch import DeltaBatch, DenseBatch
from unlogit.models.links import Link, expand_binary_probabilities
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.solvers.design import Design
from unlogit.solvers.parameters import Parameters
from unlogit.utils.arrays import Floats, Ints, Mask
from unlogit.workflows.audit.defended_fit import fit_defended_answers

# Enumerating the preimages takes 2 ** class_count combinations of branches.
MAX_INVERTIBLE_CLASSES = 12
# The lookup table inverts the defence to about 1e-8, over the log-odds that a float64 probability resolves.
_MAX_LOG_ODDS, _TABLE_SIZE = 60.0, 400_001
# The search for the normalising constant: the points that bracket its roots, and the bisection steps on each.
_BRACKET_POINT_COUNT, _BISECTION_STEPS = 400, 36
# Empirical: a bracket whose probabilities sum further than this from 1 holds a discontinuity, not a root.
_ROOT_TOLERANCE = 1e-6
# An initial step, as a fraction of the distance to the far end of the input's range.
_STEP_FRACTION = 0.02
_ROUND_COUNT, _MAX_ASSIGNMENT_ITERATIONS = 14, 6
# The number of best assignments that are refined on the defended answers, and the unit of those residuals.
_REFINED_START_COUNT, _RESIDUAL_SCALE = 3, 1e-7


class _Branch(NamedTuple):
    """A monotone branch of the defence: increasing output values, and the log-odds that give them."""

    outputs: Floats
    log_odds: Floats


class _Brackets(NamedTuple):
    low: Floats
    high: Floats
    # Indices in `_list_branch_choices`.
    choice_indices: Ints
    is_positive_at_low: Mask


class _AssignmentFit(NamedTuple):
    relative_error: float
    # (design columns, scores), in the design's scaled units.
    weights: Floats


def iterate_inverted_models(
    terms: Terms, link: Link, predict: Predict, rng: np.random.Generator
) -> Iterator[tuple[int, Model]]:
    """Yield the query count and the attacker's model after each round. Each round adds about 20% more queries."""
    schema, design = terms.schema, Design.from_terms(terms)
    base_row = choose_initial_row(schema, rng)
    step_rows = DeltaBatch.from_single_entries(
        base_row, *compute_coordinate_steps(schema, base_row, _STEP_FRACTION)
    ).to_codes()
    # One redundant row makes a wrong branch detectable.
    extra_row = base_row + _STEP_FRACTION * (domain.sample_uniform(schema, 1, rng) - base_row) * schema.continuous
    rows = np.vstack([base_row, step_rows, domain.repair_rows(schema, np.nan_to_num(extra_row, nan=0.0), base_row)])
    answers = predict(DenseBatch(rows).to_container(schema))
    candidate_scores = [_convert_to_scores(link, preimages) for preimages in find_preimages(answers)]
    parameters = Parameters.from_link(link, candidate_scores[0].shape[1], design.column_count)

    def compute_answers(scores: Floats) -> Floats:
        return apply_reverse_sigmoid(expand_binary_probabilities(link.compute_outputs(scores)))

    best_parameters: Floats | None = None
    for _ in range(_ROUND_COUNT):
        matrix = design.build_matrix(rows)
        inverse = np.linalg.pinv(matrix, rcond=1e-9)
        # Initialise every row at a preimage of the base row, on the inner branch, or at the previous estimate.
        initial_scores, starts = [*candidate_scores[0], np.zeros(1)], list[Floats]()
        if best_parameters is not None:
            initial_scores.append(matrix @ parameters.expand_to_weights(best_parameters).T)
            starts.append(best_parameters)
        assignments = sorted(
            (_fit_assignment(matrix, inverse, candidate_scores, scores) for scores in initial_scores),
            key=lambda assignment: assignment.relative_error,
        )
        starts += [
            parameters.extract_from_weights(assignment.weights.T) for assignment in assignments[:_REFINED_START_COUNT]
        ]
        fits = [
            fit_defended_answers(compute_answers, matrix, parameters, answers, start, _RESIDUAL_SCALE)
            for start in starts
        ]
        best_parameters = min(fits, key=lambda fit: fit.squared_error).free_parameters
        weights = design.unscale_weights(parameters.expand_to_weights(best_parameters))
        yield len(rows), Model(terms, link, weights, Layout("columns", column_count=answers.shape[1]))
        new_rows = domain.sample_stratified(schema, max(2, len(rows) // 5), rng)
        rows, answers = (
            np.vstack([rows, new_rows]),
            np.vstack([answers, predict(DenseBatch(new_rows).to_container(schema))]),
        )
        candidate_scores += [
            _convert_to_scores(link, preimages) for preimages in find_preimages(answers[len(candidate_scores) :])
        ]


def find_preimages(answers: Floats) -> list[Floats]:
    """Return, for each of `answers` (rows, classes), every probability vector that the defence maps to it."""
    branch_choices = _list_branch_choices(answers.shape[1])
    brackets = [_bracket_totals(answer) for answer in answers]
    row_indices = np.repeat(np.arange(len(answers)), [len(bracket.low) for bracket in brackets])
    low, high, choice_indices, is_positive_at_low = map(np.concatenate, zip(*brackets, strict=True))
    probabilities = np.empty((0, answers.shape[1]))
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        probabilities = _invert_outputs(middle[:, None] * answers[row_indices], branch_choices[choice_indices])
        has_sign_of_low = (probabilities.sum(axis=1) > 1) == is_positive_at_low
        low, high = np.where(has_sign_of_low, middle, low), np.where(has_sign_of_low, high, middle)
    is_root = np.abs(probabilities.sum(axis=1) - 1) < _ROOT_TOLERANCE
    groups = np.split(probabilities[is_root], np.searchsorted(row_indices[is_root], np.arange(1, len(answers))))
    return [group if len(group) else answer[None] for group, answer in zip(groups, answers, strict=True)]


def _bracket_totals(answer: Floats) -> _Brackets:
    """Bracket the candidates for the constant by which the defence normalised its outputs."""
    _, inner_branch, _ = _build_branch_tables()
    totals = np.linspace(
        inner_branch.outputs[0] / answer.min(), inner_branch.outputs[-1] / answer.max(), _BRACKET_POINT_COUNT
    )
    inner, outer = _invert_outputs(np.outer(totals, answer), np.array([False, True])[:, None, None])
    excess = inner.sum(axis=1, keepdims=True) + (outer - inner) @ _list_branch_choices(len(answer)).T - 1
    indices, choice_indices = np.nonzero((excess[:-1] > 0) != (excess[1:] > 0))
    return _Brackets(totals[indices], totals[indices + 1], choice_indices, excess[indices, choice_indices] > 0)


def invert_inner_branch(answers: Floats) -> Floats:
    """Return the probabilities of two classes, assuming that none is extreme enough to lie on an outer branch."""
    return _invert_outputs(answers, np.array(False))


def _invert_outputs(outputs: Floats, is_outer: Floats | Mask) -> Floats:
    lower, inner, upper = (np.interp(outputs, branch.outputs, branch.log_odds) for branch in _build_branch_tables())
    return np.asarray(special.expit(np.where(is_outer, np.where(outputs < 0.5, lower, upper), inner)))


@cache
def _build_branch_tables() -> list[_Branch]:
    """Return the lower, inner and upper branch."""
    log_odds = np.linspace(-_MAX_LOG_ODDS, _MAX_LOG_ODDS, _TABLE_SIZE)
    outputs = perturb_probability(log_odds)
    min_index, max_index = int(outputs.argmin()), int(outputs.argmax())
    slices = (np.s_[min_index::-1], np.s_[min_index : max_index + 1], np.s_[: max_index - 1 : -1])
    return [_Branch(outputs[indices].copy(), log_odds[indices].copy()) for indices in slices]


@cache
def _list_branch_choices(class_count: int) -> Floats:
    """Return (2 ** class_count, class_count), with 0 for the inner branch and 1 for an outer one."""
    return np.array(list(product((0.0, 1.0), repeat=class_count)))


def _convert_to_scores(link: Link, probabilities: Floats) -> Floats:
    """For normalised one-vs-rest the scores are approximate, which suffices to distinguish preimages."""
    if link.arrangement == "classes":
        log_probabilities = np.log(np.maximum(probabilities, 1e-300))
        return np.asarray(log_probabilities - log_probabilities.mean(axis=1, keepdims=True))
    tail_probabilities = np.cumsum(probabilities[:, :0:-1], axis=1)[:, ::-1]
    return link.apply_link(np.clip(tail_probabilities, 1e-300, 1 - 1e-16))


def _fit_assignment(
    matrix: Floats, inverse: Floats, candidate_scores: list[Floats], initial_scores: Floats
) -> _AssignmentFit:
    """Alternate between assigning each row its nearest candidate and a least-squares fit by `matrix`'s `inverse`."""
    predicted = np.broadcast_to(initial_scores, (len(matrix), candidate_scores[0].shape[1]))
    assigned_indices: list[int] = []
    for _ in range(_MAX_ASSIGNMENT_ITERATIONS):
        nearest_indices = [
            int(np.abs(candidates - row_scores).sum(axis=1).argmin())
            for candidates, row_scores in zip(candidate_scores, predicted, strict=True)
        ]
        if nearest_indices == assigned_indices:
            break
        assigned_indices = nearest_indices
        scores = np.array(
            [candidates[index] for candidates, index in zip(candidate_scores, assigned_indices, strict=True)]
        )
        weights = inverse @ scores
        predicted = matrix @ weights
    relative_error = np.abs(predicted - scores).sum() / (np.abs(scores - scores[0]).sum() + 1e-300)
    return _AssignmentFit(float(relative_error), weights)
