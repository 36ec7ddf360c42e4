"""Weight intervals from the contrast log.

Each query is compared with a row that differs from it in one term, so the difference of their scores bounds that
term's weight alone. No linear system is solved: time and memory are linear in the queries.

Slopes have shape (terms, scores), and base scores (1, scores). `slack` bounds the rounding error of one score.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from unlogit.methods.high_dimensional.base_row import get_max_change_count
from unlogit.methods.high_dimensional.contrast_log import ContrastLog
from unlogit.methods.high_dimensional.interval_fit import IntervalFit
from unlogit.models.model import Model
from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.results.result import BoundsKind
from unlogit.solvers.one_vs_rest import fit_term_blocks
from unlogit.utils.arrays import Floats, Ints, Mask, Sparse

# Effects within a group can partly cancel, so an inactive term's bound is this many detection limits. Empirical.
_CANCELLATION_FACTOR = 4
# An effect below this many detection limits suggests that similar effects went undetected. Empirical.
_WEAK_EFFECT_RATIO = 30
# An inactive term's bound is at least this many times the largest such effect. Empirical.
_WEAK_EFFECT_SAFETY_FACTOR = 2
# A sum of independent uniform errors is assumed to be within this many standard deviations (normal tail: 6e-5).
_MAX_STANDARD_DEVIATIONS = 4
# The slack of a score difference along a line, in slacks of one score near the base row. Empirical.
_LINE_SLACK_FACTOR = 4
# The relative rounding error of one summand of a score is the slack of a unit score divided by this. Empirical.
SUMMAND_SLACK_DIVISOR = 4


class WeightFit(NamedTuple):
    fit: IntervalFit
    is_refuted: bool


def fit_weights(contrast_log: ContrastLog, decoded_answers: DecodedAnswers, allow_float32: bool) -> WeightFit:
    """Bound the weights under one hypothesis. With `allow_float32`, the slack covers an undetected float32 cast."""
    rough_base_scores = _bound_base_scores(contrast_log, decoded_answers, 0.0)
    rough_slopes = _bound_slopes(contrast_log, decoded_answers, rough_base_scores, 0.0).mid
    slack = decoded_answers.compute_slack(
        _estimate_summands(contrast_log, decoded_answers, rough_slopes), allow_float32
    )
    base_scores = _bound_base_scores(contrast_log, decoded_answers, slack)
    slopes = _bound_slopes(contrast_log, decoded_answers, base_scores, slack)
    has_inactive_terms = _bound_inactive_terms(contrast_log, decoded_answers, slopes, slack)
    answer_indices, predicted = _predict_test_scores(
        contrast_log, decoded_answers, base_scores, slopes, slack, allow_float32
    )
    is_refuted = (
        base_scores.is_empty
        or slopes.is_empty
        or _has_nonlinear_scores(contrast_log, decoded_answers, slack)
        or bool(decoded_answers.find_contradictions(answer_indices, predicted).any())
        or _has_infeasible_pair(contrast_log, decoded_answers, base_scores, slopes, slack)
    )
    is_tested = decoded_answers.find_informative(predicted[np.isin(answer_indices, contrast_log.check_answer_indices)])
    fit = _build_fit(contrast_log, decoded_answers, base_scores, slopes, has_inactive_terms, is_tested)
    return WeightFit(fit, is_refuted)


def _bound_base_scores(contrast_log: ContrastLog, decoded_answers: DecodedAnswers, slack: float) -> IntervalArray:
    if decoded_answers.is_nonlinear:
        scores = IntervalArray.create_unbounded(1, decoded_answers.score_count)
    else:
        scores = decoded_answers.scores[[contrast_log.base_answer_index]].widen_by(slack)
    reference_weights = (
        contrast_log.reference_inputs.get_weights(decoded_answers.hypothesis) if contrast_log.reference_inputs else None
    )
    return scores.intersect_with(reference_weights[:1].widen_by(slack)) if reference_weights else scores


def _bound_slopes(
    contrast_log: ContrastLog, decoded_answers: DecodedAnswers, base_scores: IntervalArray, slack: float
) -> IntervalArray:
    if decoded_answers.is_nonlinear:
        slopes = _fit_one_vs_rest_slopes(contrast_log, decoded_answers, slack)
    else:
        slopes = _intersect_contrasts(contrast_log, decoded_answers, base_scores, slack)
    reference_inputs = contrast_log.reference_inputs
    if reference_inputs and (reference_weights := reference_inputs.get_weights(decoded_answers.hypothesis)):
        term_indices = reference_inputs.term_indices
        reference_slopes = reference_weights[1:].widen_by(slack / contrast_log.half_ranges[term_indices, None])
        slopes[term_indices] = slopes[term_indices].intersect_with(reference_slopes)
        # After bisection the true weight is anywhere in its interval, so the midpoint is the best estimate.
        is_bounded = np.isfinite(slopes.half_width)
        slopes.mid[is_bounded] = slopes.low[is_bounded] + slopes.half_width[is_bounded]
        if slopes.contains_zero.mean() > 0.5:
            slopes.mid[slopes.contains_zero & is_bounded] = 0.0
    # Setting a numeric input to missing also removes that input's contribution to the score.
    is_missing_indicator = ~contrast_log.is_numeric & ~contrast_log.terms.schema.categorical[contrast_log.input_indices]
    for term_index in np.flatnonzero(is_missing_indicator):
        input_index = contrast_log.input_indices[term_index]
        numeric_indices = np.flatnonzero(contrast_log.terms.raw_input_indices == input_index)
        slopes[[term_index]] = slopes[[term_index]] + slopes[numeric_indices] * contrast_log.base[input_index]
    return slopes


def _fit_one_vs_rest_slopes(contrast_log: ContrastLog, decoded_answers: DecodedAnswers, slack: float) -> IntervalArray:
    """Fit each term to its two answers: one step from the base row, and one with reference offsets."""
    plain = contrast_log.get_latest_contrasts(with_offsets=False)
    shifted = contrast_log.get_latest_contrasts(with_offsets=True)
    slopes = IntervalArray.create_unbounded(len(contrast_log.terms), decoded_answers.score_count)
    term_indices = np.flatnonzero(plain.deltas * shifted.deltas)
    term_count = len(term_indices)
    if contrast_log.reference_inputs is None or shifted.reference_offsets is None or not term_count:
        return slopes
    offsets = shifted.reference_offsets[term_indices]
    paired_offsets = np.stack([0 * offsets, offsets], axis=1).reshape(2 * term_count, -1)
    before_scores = contrast_log.reference_inputs.predict_scores(decoded_answers.hypothesis, paired_offsets)
    intercepts, uncertainties = (
        part.reshape(term_count, 2, -1) for part in (before_scores.mid, before_scores.half_width)
    )
    plain_deltas, plain_answer_indices = plain.deltas[term_indices], plain.after_indices[term_indices]
    delta_ratios = np.column_stack([np.ones(term_count), shifted.deltas[term_indices] / plain_deltas])[:, :, None]
    initial_effects = (
        decoded_answers.scores.mid[plain_answer_indices] - decoded_answers.scores.mid[contrast_log.base_answer_index]
    )
    answer_indices = np.column_stack([plain_answer_indices, shifted.after_indices[term_indices]])

    def compute_scores(parameters: Floats) -> Floats:
        return intercepts + delta_ratios * parameters[..., None, :]

    effects = fit_term_blocks(compute_scores, initial_effects, decoded_answers, answer_indices, uncertainties + slack)
    slopes[term_indices] = effects * (1 / plain_deltas[:, None])
    return slopes


def _intersect_contrasts(
    contrast_log: ContrastLog, decoded_answers: DecodedAnswers, base_scores: IntervalArray, slack: float
) -> IntervalArray:
    """Intersect each term's slope intervals. The point estimate is their precision-weighted mean."""
    shape = len(contrast_log.terms), decoded_answers.score_count
    intersection = IntervalArray.create_unbounded(*shape)
    weighted_sums, total_precisions = np.zeros((2, *shape))
    for batch_index, contrasts in enumerate(contrast_log.contrasts):
        if contrast_log.reference_inputs and contrasts.reference_offsets is not None:
            before_scores = contrast_log.reference_inputs.predict_scores(
                decoded_answers.hypothesis, contrasts.reference_offsets
            )
        else:
            before_scores = decoded_answers.scores[contrasts.before_indices].widen_by(slack)
            before_scores[contrasts.before_indices == contrast_log.base_answer_index] = base_scores
        after_scores = decoded_answers.scores[contrasts.after_indices].widen_by(slack)
        slopes = decoded_answers.constrain_slopes(after_scores - before_scores) * (1 / contrasts.deltas[:, None])
        term_indices = contrasts.term_indices
        intersection[term_indices] = intersection[term_indices].intersect_with(slopes)
        # Among unbounded estimates a later one gets more weight, since its base row was chosen using the earlier ones.
        precisions = np.clip(slopes.half_width, 1e-100, 1e100 / 10.0 ** min(batch_index, 50)) ** -2.0
        weighted_sums[term_indices] += precisions * slopes.mid
        total_precisions[term_indices] += precisions
    return intersection.intersect_with(
        IntervalArray.from_midpoint(weighted_sums / np.maximum(total_precisions, 1e-300), np.inf)
    )


def _bound_inactive_terms(
    contrast_log: ContrastLog, decoded_answers: DecodedAnswers, slopes: IntervalArray, slack: float
) -> bool:
    """Bound each unmeasured term in `slopes`, in place, by its last inactive group. Return whether there is any."""
    scores = decoded_answers.scores
    is_measured, max_slopes = contrast_log.is_measured, np.full(slopes.mid.shape, np.inf)
    detected_effects = np.abs(slopes.mid) * contrast_log.half_ranges[:, None] * ~slopes.contains_zero
    for contrasts, detection_limit in contrast_log.inactive_groups:
        # The difference of two scores has twice the slack of one.
        max_effects = (scores[contrasts.after_indices] - scores[contrasts.before_indices]).max_magnitude + 2 * slack
        base_magnitude = (
            np.abs(scores.mid[contrast_log.base_answer_index]).max() + decoded_answers.link_roundoff_scale + 1e-300
        )
        max_effects += detection_limit * base_magnitude
        is_weak = detected_effects < _WEAK_EFFECT_RATIO * max_effects.min(initial=np.inf)
        max_weak_effect = detected_effects[is_weak].max(initial=0)
        effect_bounds = np.maximum(_CANCELLATION_FACTOR * max_effects, _WEAK_EFFECT_SAFETY_FACTOR * max_weak_effect)
        max_slopes[contrasts.term_indices] = effect_bounds / np.abs(contrasts.deltas[:, None])
    reference_inputs = contrast_log.reference_inputs
    if reference_inputs and (reference_weights := reference_inputs.get_weights(decoded_answers.hypothesis)):
        is_measured[reference_inputs.term_indices] = True
        for groups in contrast_log.bracketed_groups:
            term_indices = groups.term_indices
            max_effects = (reference_weights[1:] * groups.bracket_width[:, None]).max_magnitude.sum(axis=0) + 2 * slack
            max_slopes[term_indices] = _CANCELLATION_FACTOR * max_effects / np.abs(groups.deltas[:, None])
            # A term's own coarse step is kept only if it excludes zero or gives a narrower interval.
            is_narrower = (slopes.half_width < max_slopes)[term_indices, 0]
            is_measured[term_indices] &= ~slopes[term_indices].contains_zero.all(axis=1) | is_narrower
    is_inactive = ~is_measured & np.isfinite(max_slopes).all(axis=1)
    if is_inactive.any():
        slopes[is_inactive] = IntervalArray.from_midpoint(
            np.zeros_like(max_slopes[is_inactive]), max_slopes[is_inactive]
        )
        slopes.mid[slopes.contains_zero.all(axis=1) & np.isfinite(slopes.half_width).all(axis=1)] = 0.0
    return bool(is_inactive.any())


def _estimate_summands(contrast_log: ContrastLog, decoded_answers: DecodedAnswers, slopes: Floats) -> Floats:
    """Return the summands of a score near the base row, shape (2 + terms, scores), which determine its slack."""
    terms = contrast_log.terms
    base_values = terms.build_matrix(contrast_log.base[None])[0]
    magnitudes = np.abs(base_values)
    if terms.schema.container != "sparse":  # a target may centre dense inputs first
        magnitudes = np.maximum(magnitudes, contrast_log.half_ranges / 2)
    intercepts = decoded_answers.scores.mid[contrast_log.base_answer_index] - base_values @ slopes
    max_summands = (np.abs(slopes) * np.abs(terms.ranges).max(axis=0)[:, None]).max(axis=0)
    return np.vstack([intercepts, max_summands, slopes * magnitudes[:, None]])


def _has_nonlinear_scores(contrast_log: ContrastLog, decoded_answers: DecodedAnswers, slack: float) -> bool:
    """Return whether no single slope fits the scores along one of the `line_probes`."""
    if decoded_answers.is_nonlinear:
        return False
    for positions, answer_indices in contrast_log.line_probes:
        differences = decoded_answers.scores[answer_indices[1:]] - decoded_answers.scores[answer_indices[:1]]
        slopes = decoded_answers.constrain_slopes(differences.widen_by(_LINE_SLACK_FACTOR * slack)) * (
            1 / positions[1:, None]
        )
        if np.any(slopes.low.max(axis=0, initial=-np.inf) > slopes.high.min(axis=0, initial=np.inf)):
            return True
    return False


def _predict_test_scores(
    contrast_log: ContrastLog,
    decoded_answers: DecodedAnswers,
    base_scores: IntervalArray,
    slopes: IntervalArray,
    slack: float,
    allow_float32: bool,
) -> tuple[Ints, IntervalArray]:
    """Return the answer indices of all test rows, and their predicted scores."""
    deltas = contrast_log.compute_test_deltas()
    relative_error = decoded_answers.compute_slack(np.ones((1, 1)), allow_float32) / SUMMAND_SLACK_DIVISOR
    row_slacks = slack + relative_error * (abs(deltas) @ np.abs(slopes.mid))
    answer_indices = np.concatenate([indices for _, indices in contrast_log.test_batches])
    return answer_indices, (base_scores + bound_total_effects(contrast_log, slopes, deltas)).widen_by(row_slacks)


def can_test_pairs(contrast_log: ContrastLog, decoded_answers: DecodedAnswers) -> bool:
    """Whether the answers are one coarse score, and a row may change every input."""
    schema, is_coarse = contrast_log.terms.schema, decoded_answers.quantiser.is_coarse
    return is_coarse and decoded_answers.score_count == 1 and get_max_change_count(schema) >= len(schema)


def _has_infeasible_pair(
    contrast_log: ContrastLog,
    decoded_answers: DecodedAnswers,
    base_scores: IntervalArray,
    slopes: IntervalArray,
    slack: float,
) -> bool:
    """Whether two consecutive test rows have an impossible sum of scores. For opposite rows, that test is sharp."""
    answer_indices = contrast_log.check_answer_indices
    if len(answer_indices) < 2 or not can_test_pairs(contrast_log, decoded_answers):
        return False
    test_indices = np.concatenate([indices for _, indices in contrast_log.test_batches])
    deltas = contrast_log.compute_test_deltas()[np.flatnonzero(np.isin(test_indices, answer_indices))]
    relative_error = decoded_answers.compute_slack(np.ones((1, 1)), True) / SUMMAND_SLACK_DIVISOR
    observed = decoded_answers.scores[answer_indices].widen_by(
        slack + relative_error * (abs(deltas) @ np.abs(slopes.mid))
    )
    # Every pair measures the same quantity, twice the score at the centre, up to the effect of its asymmetry.
    central_deltas = contrast_log.compute_central_deltas()
    asymmetries = deltas[:-1] + deltas[1:] - 2 * central_deltas[np.zeros(len(answer_indices) - 1, dtype=int)]
    measured = observed[:-1] + observed[1:] - bound_total_effects(contrast_log, slopes, asymmetries)
    predicted = (base_scores + bound_total_effects(contrast_log, slopes, central_deltas)) * np.array(2.0)
    return bool(max(measured.low.max(), predicted.low.max()) > min(measured.high.min(), predicted.high.min()))


def bound_total_effects(contrast_log: ContrastLog, slopes: IntervalArray, deltas: Sparse) -> IntervalArray:
    """Bound `deltas @ slopes` statistically: the worst case over a thousand terms would let a wrong hypothesis pass.

    Errors are treated as independent, plus a bias shared by terms with the same weight sign and step direction.
    """
    terms = contrast_log.terms
    worst_case = slopes.left_multiply(deltas)
    errors = np.minimum(np.maximum(slopes.mid - slopes.low, slopes.high - slopes.mid), 1e100)
    is_upward_step = (np.mean(terms.ranges, axis=0) >= terms.build_matrix(contrast_log.base[None])[0])[:, None]
    is_positive = slopes.mid > 0
    biases = sum(
        np.abs(deltas @ (errors * (has_direction & has_sign)))
        for has_direction in (~is_upward_step, is_upward_step)
        for has_sign in (~is_positive, is_positive)
    )
    # An error uniform on [-e, e] has variance e² / 3.
    half_widths = biases + _MAX_STANDARD_DEVIATIONS * np.sqrt(deltas.power(2) @ errors**2 / 3)
    half_widths = np.where(np.isfinite(worst_case.half_width), half_widths, np.inf)
    return worst_case.intersect_with(IntervalArray.from_midpoint(worst_case.mid, half_widths))


def _build_fit(
    contrast_log: ContrastLog,
    decoded_answers: DecodedAnswers,
    base_scores: IntervalArray,
    slopes: IntervalArray,
    has_inactive_terms: bool,
    is_tested: Mask,
) -> IntervalFit:
    terms, hypothesis = contrast_log.terms, decoded_answers.hypothesis
    base_values = terms.build_matrix(contrast_log.base[None])
    weights = IntervalArray.from_concatenation(
        base_scores - slopes.left_multiply(sparse.csr_array(base_values)), slopes
    )
    scaled_weights = IntervalArray.from_concatenation(base_scores, slopes * contrast_log.half_ranges[:, None])
    if terms.schema.container != "sparse":
        # `tolerance` applies to the score at the centre of the ranges, which accumulates the slopes' errors.
        centre_deltas = np.mean(terms.ranges, axis=0) - base_values[0]
        error_norms = np.linalg.norm((slopes * centre_deltas[:, None]).half_width, axis=0)
        centre_scores = base_scores + IntervalArray.from_midpoint(centre_deltas @ slopes.mid)
        scaled_weights[:1] = centre_scores.widen_by(error_norms * _MAX_STANDARD_DEVIATIONS / np.sqrt(3))
    if hypothesis.link.output_kind == "labels":  # labels do not determine the scale, so normalise by the largest slope
        min_magnitudes = np.maximum(scaled_weights.low, -scaled_weights.high)
        magnitudes = min_magnitudes, np.abs(scaled_weights.mid), scaled_weights.max_magnitude
        weights = weights * IntervalArray(*(magnitude[1:].max(keepdims=True) for magnitude in magnitudes)) ** -1
    model = Model(terms, hypothesis.link, weights.mid.T.copy(), decoded_answers.answers.layout, hypothesis.unit)
    is_constant = contrast_log.half_ranges == 0
    is_unidentifiable = np.r_[np.any(base_values[0, is_constant]), is_constant]
    kind: BoundsKind = "sparse" if has_inactive_terms else "first-order" if decoded_answers.is_nonlinear else "certain"
    return IntervalFit(decoded_answers, model, weights, scaled_weights, base_scores, is_unidentifiable, is_tested, kind)
