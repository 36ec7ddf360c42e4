"""Narrowing the bounds of a high-dimensional model: resized steps, a balanced base row, or bisection."""

import numpy as np
from scipy import special

from unlogit.inputs import domain
from unlogit.inputs.batch import DeltaBatch
from unlogit.methods.high_dimensional.base_row import get_max_change_count
from unlogit.methods.high_dimensional.bisection import bisect_weights
from unlogit.methods.high_dimensional.contrast_log import ContrastLog
from unlogit.methods.high_dimensional.interval_fit import IntervalFit
from unlogit.methods.high_dimensional.reference_inputs import fit_reference_inputs
from unlogit.methods.high_dimensional.search import SearchState
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.utils.arrays import Ints

# The score change that an answer measures best: large, but not yet saturated.
OPTIMAL_EFFECT_SIZE = 2.5
_MAX_PASS_COUNT = 6
_MAX_BALANCING_QUERY_COUNT = 200
# A base row is balanced once every score is less than this in absolute value.
_MAX_BALANCED_SCORE = 0.4


def refine_bounds(search: SearchState, fit: IntervalFit) -> IntervalFit | None:
    """Query until the bounds stop narrowing. Return the best fit, or None if every hypothesis is refuted."""
    if fit.decoded_answers.is_nonlinear:
        return fit
    contrast_log, has_tried_reference_inputs = search.contrast_log, False
    for pass_index in range(_MAX_PASS_COUNT):
        decoded_answers = fit.decoded_answers
        has_one_slope = decoded_answers.score_count == 1 or decoded_answers.hypothesis.link.arrangement == "ordered"
        can_bisect = decoded_answers.quantiser.is_coarse and has_one_slope
        if (
            can_bisect
            and not (has_tried_reference_inputs or contrast_log.reference_inputs)
            and search.available_query_count > 0
        ):
            has_tried_reference_inputs = True
            effect_sizes = np.abs(fit.scaled.mid[1:, 0])
            contrast_log.reference_inputs = fit_reference_inputs(
                contrast_log, effect_sizes, None, search.options, search.rng
            )
            # Either that small sample gave a wrong quantiser, or the check will refute the hypothesis.
            if search.fit_best_hypothesis() is None:
                contrast_log.reference_inputs = None
        if contrast_log.reference_inputs is not None:
            return bisect_weights(search, contrast_log.reference_inputs)
        term_indices = np.flatnonzero(fit.find_wide_weights(search.options.tolerance)[1:])
        term_indices = term_indices[np.argsort(-fit.scaled.half_width[1 + term_indices].max(axis=1), kind="stable")]
        answer_count = query_resized_steps(contrast_log, fit, term_indices[: search.available_query_count])
        if (
            not answer_count
            and search.available_query_count > len(term_indices) + _MAX_BALANCING_QUERY_COUNT
            and _balance_base_row(contrast_log, fit, search.rng)
        ):
            answer_count = query_resized_steps(contrast_log, fit, term_indices)
        refined = search.fit_best_hypothesis()
        if refined is None or not answer_count or refined.width <= search.options.tolerance:
            return refined
        if pass_index > 1 and 0.8 * fit.width < refined.width and fit.width < np.inf:
            return refined
        fit = refined
    return fit


def query_resized_steps(contrast_log: ContrastLog, fit: IntervalFit, term_indices: Ints) -> int:
    """Repeat the steps whose length is not within a factor of 1.5 of the optimum. Return the number of answers."""
    previous_lengths = np.abs(contrast_log.get_latest_contrasts(with_offsets=False).deltas[term_indices])
    full_lengths = np.abs(contrast_log.compute_steps(term_indices, 1.0).deltas)
    scaled_slopes = np.abs(fit.scaled.mid[1 + term_indices]).max(axis=1)
    full_effects = (
        scaled_slopes * full_lengths / contrast_log.half_ranges[term_indices] * fit.decoded_answers.link_roundoff_scale
    )
    fractions = np.minimum(1, OPTIMAL_EFFECT_SIZE / np.maximum(full_effects, 1e-300))
    # A saturated answer gives only a lower bound on the effect.
    is_saturated = np.isinf(fit.scaled.half_width[1 + term_indices]).any(axis=1)
    fractions = np.where(is_saturated & (fractions < 1), fractions / 4, fractions)
    lengths = np.abs(contrast_log.compute_steps(term_indices, fractions).deltas)
    is_resized = (lengths > 1.5 * previous_lengths) | (lengths < previous_lengths / 1.5)
    return contrast_log.query_steps(term_indices[is_resized], fractions[is_resized], "refine")


def _balance_base_row(contrast_log: ContrastLog, fit: IntervalFit, rng: np.random.Generator) -> bool:
    """Move the base row to where the classes are about equally likely, and return whether it moved.

    There each probability has the most significant digits. The weights are approximate, so each move is queried and
    corrected. A class whose probability rounds to zero has unknown weights, so random moves search for it.
    """
    schema, oracle = contrast_log.terms.schema, contrast_log.oracle
    hypothesis, slopes = fit.decoded_answers.hypothesis, fit.scaled.mid[1:]
    term_indices = np.flatnonzero(contrast_log.is_free & ~schema.may_be_missing[contrast_log.input_indices])
    term_indices = term_indices[
        np.argsort(-np.linalg.norm(slopes[term_indices], axis=1))[: get_max_change_count(schema)]
    ]
    slopes, term_count = slopes[term_indices], len(term_indices)
    if hypothesis.link.output_kind != "probabilities" or not slopes.any():
        return False
    input_indices, pseudoinverse = contrast_log.input_indices[term_indices], np.linalg.pinv(slopes, rcond=0.1)
    scores, min_imbalance, initial_answer_index = fit.base, np.inf, contrast_log.base_answer_index
    for _ in range(_MAX_BALANCING_QUERY_COUNT):
        # Noise is added even at a balanced row, so that later answers have different rounding errors.
        move = (rng.normal(0, 0.1, len(pseudoinverse)) - rng.uniform(0.3, 1) * scores.mid[0]) @ pseudoinverse
        if not np.isfinite(scores.half_width).all():
            move += rng.normal(0, rng.uniform(0, 2), term_count) / np.linalg.norm(slopes, axis=0).max()
        dither = rng.uniform(-0.5, 0.5, term_count) * ~schema.continuous[input_indices]
        row = contrast_log.base.copy()
        row[input_indices] += move * contrast_log.half_ranges[term_indices] + dither
        row = domain.repair_rows(schema, row[None], contrast_log.base)
        _, answer_indices = query_with_indices(oracle, DeltaBatch.from_rows(contrast_log.base, row), "refine")
        if len(answer_indices):
            answers = hypothesis.interpret_answers(oracle.get_answers().take_rows(answer_indices))
            trial_scores = DecodedAnswers(hypothesis, answers, fit.decoded_answers.quantiser).scores
            if hypothesis.link.is_centred:
                imbalance = special.logsumexp(trial_scores.mid)
            else:
                imbalance = np.linalg.norm(trial_scores.mid)
            if imbalance < min_imbalance:
                scores, min_imbalance = trial_scores, float(imbalance)
                contrast_log.set_base(row[0], int(answer_indices[0]))
        if np.abs(scores.mid).max() < _MAX_BALANCED_SCORE and contrast_log.base_answer_index != initial_answer_index:
            break
    return contrast_log.base_answer_index != initial_answer_index
