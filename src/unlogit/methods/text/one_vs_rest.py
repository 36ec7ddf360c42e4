"""Normalised one-vs-rest on texts. One answer does not determine its scores, so each term is fitted to 2 or 3 texts."""

import numpy as np

from unlogit.methods.text.query_log import NO_INDEX
from unlogit.methods.text.weights import TermWeights
from unlogit.numerics.interval_array import IntervalArray
from unlogit.solvers.one_vs_rest import fit_term_blocks
from unlogit.utils.arrays import Floats, Ints, Mask

# Initial values come from softmax scores, which are the one-vs-rest scores shrunk by about one class's probability,
# less an unknown constant.
_SOFTMAX_SCALE = 1.4
_INITIAL_INTERCEPT_SHIFTS = (0.0, -1.0, 1.0, -2.0)
# The cap on the uncertainty that a text's other terms add to its scores, which keeps the fit finite. Empirical.
_MAX_SCORE_UNCERTAINTY = 1.0


def solve_one_vs_rest(weights: TermWeights, anchors_only: bool) -> None:
    """Solve `weights` in place: the intercept and the primary anchors or, once those are solved, every other term."""
    query_log = weights.query_log
    initial_scores = _SOFTMAX_SCALE * weights.decoded_answers.scores.mid[query_log.answer_indices]
    initial_intercept = initial_scores[query_log.baseline_index]
    initial_weights = initial_scores[query_log.single_term_indices] - initial_intercept
    if anchors_only:
        _fit_anchors(weights, query_log.primary_anchors, initial_intercept, initial_weights)
        return
    for group in query_log.group_remaining_terms():
        weights.weight.mid[group] = initial_weights[group] if group[0] < query_log.word_count else 0.0
        term_indices = group[query_log.pair_text_indices[group, 0] != NO_INDEX]
        text_indices = np.column_stack(
            [query_log.single_term_indices[term_indices], query_log.pair_text_indices[term_indices]]
        )
        has_effect_alone = _has_effect(weights, term_indices, text_indices[:, 0])
        is_active = has_effect_alone | _has_effect(weights, term_indices, text_indices[:, 1])
        inactive_indices = term_indices[~is_active]
        weights.weight[inactive_indices] = weights.product[inactive_indices] = IntervalArray.from_midpoint(0.0)
        weights.mark_ignored(inactive_indices)
        required_text_count = 3 if weights.norm else 2
        is_ready = is_active & (text_indices[:, required_text_count - 1] != NO_INDEX)
        if is_ready.any():
            _fit_terms(weights, term_indices[is_ready], text_indices[is_ready, :required_text_count])


def _has_effect(weights: TermWeights, term_indices: Ints, text_indices: Ints) -> Mask:
    """Return whether each text's answer differs from the prediction without its term."""
    predicted = weights.predict_scores(weights.get_frequencies_without(text_indices, term_indices))
    return np.asarray(
        weights.decoded_answers.find_contradictions(weights.query_log.answer_indices[text_indices], predicted)
    )


def _fit_anchors(
    weights: TermWeights, anchor_indices: Ints, initial_intercept: Floats, initial_weights: Floats
) -> None:
    """Fit the intercept and the anchors jointly, to the texts that contain no other term.

    The parameters are the (1 + anchors, classes) coefficients, then the log IDF of each anchor but the root.
    """
    query_log, norm, class_count = weights.query_log, weights.norm, len(initial_intercept)
    text_indices = query_log.find_anchor_texts()
    term_frequencies = weights.term_frequencies[text_indices][:, anchor_indices].toarray()
    coefficient_count = class_count * (1 + len(anchor_indices))

    def compute_scores(parameters: Floats) -> Floats:
        coefficients = parameters[..., :coefficient_count].reshape(*parameters.shape[:-1], -1, class_count)
        log_idf = np.concatenate([0 * parameters[..., :1], parameters[..., coefficient_count:]], axis=-1)
        tf_idf = term_frequencies * np.exp(log_idf)[..., None, :]
        norms = np.maximum(np.linalg.norm(tf_idf, norm, axis=-1, keepdims=True), 1e-300) if norm else 1
        return np.asarray(coefficients[..., :1, :] + tf_idf / norms @ coefficients[..., 1:, :])

    initial_log_idf = np.zeros(len(anchor_indices) - 1 if norm else 0)
    anchor_weights = initial_weights[anchor_indices].ravel()
    starts = np.array(
        [
            np.r_[initial_intercept + shift - np.log(class_count - 1), anchor_weights, initial_log_idf]
            for shift in _INITIAL_INTERCEPT_SHIFTS
        ]
    )
    answer_indices = np.tile(query_log.answer_indices[text_indices], (len(starts), 1))
    solutions = fit_term_blocks(compute_scores, starts, weights.decoded_answers, answer_indices, weights.slack)
    is_empty = solutions.low[:, 0] > solutions.high[:, 0]
    solution = solutions[int(np.argmin(np.where(is_empty, np.inf, np.minimum(solutions.half_width[:, 0], 1))))]
    coefficients = solution[np.arange(coefficient_count).reshape(-1, class_count)]
    log_idf = IntervalArray.from_concatenation(IntervalArray.from_midpoint([0.0]), solution[coefficient_count:])[
        :, None
    ]
    weights.intercept = coefficients[:1]
    _store_solution(weights, anchor_indices, coefficients[1:], log_idf)


def _fit_terms(weights: TermWeights, term_indices: Ints, text_indices: Ints) -> None:
    """Fit each term to its row of `text_indices`. Its parameters are one weight per class, then its log IDF."""
    norm, shape = weights.norm, (*text_indices.shape, -1)
    other_frequencies = weights.get_frequencies_without(
        text_indices.ravel(), np.repeat(term_indices, text_indices.shape[1])
    )
    other_sums = weights.product.left_multiply(other_frequencies).mid.reshape(shape)
    other_norm_powers = weights.compute_norms(other_frequencies).mid.reshape(shape) ** norm if norm else 0
    uncertainties = np.minimum(
        weights.predict_scores(other_frequencies).half_width.reshape(shape), _MAX_SCORE_UNCERTAINTY
    )
    class_count = other_sums.shape[2]

    def compute_scores(parameters: Floats) -> Floats:
        idf = np.exp(np.clip(parameters[..., None, class_count:], -20, 20)) if norm else 1
        norms = (other_norm_powers + idf**norm) ** (1 / norm) if norm else 1
        return np.asarray(weights.intercept.mid + (other_sums + idf * parameters[..., None, :class_count]) / norms)

    start = np.c_[weights.weight.mid[term_indices], np.zeros((len(term_indices), 1 if norm else 0))]
    answer_indices = weights.query_log.answer_indices[text_indices]
    solutions = fit_term_blocks(compute_scores, start, weights.decoded_answers, answer_indices, uncertainties)
    _store_solution(weights, term_indices, solutions[:, :class_count], solutions[:, class_count:])


def _store_solution(weights: TermWeights, term_indices: Ints, weight: IntervalArray, log_idf: IntervalArray) -> None:
    if weights.norm:
        weights.idf[term_indices] = IntervalArray(np.exp(log_idf.low), np.exp(log_idf.mid), np.exp(log_idf.high))
    weights.weight[term_indices] = weight
    weights.product[term_indices] = weight * weights.idf[term_indices]
