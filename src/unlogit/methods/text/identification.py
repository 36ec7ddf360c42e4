"""Identification for texts: which link, term frequency and norm are consistent with all the answers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unlogit.inputs.text import Frequency, Weighting
from unlogit.methods.high_dimensional.interval_fit import IntervalFit
from unlogit.methods.text.one_vs_rest import solve_one_vs_rest
from unlogit.methods.text.query_log import NO_INDEX, TextQueryLog, TextStyle
from unlogit.methods.text.weights import TermWeights, TextHypothesis
from unlogit.models.model import Model
from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.decoded_answers import iterate_decodings
from unlogit.observation.options import Options
from unlogit.results.result import BoundsKind
from unlogit.utils.arrays import Ints, Mask

_FREQUENCIES: tuple[Frequency, ...] = ("count", "sublinear", "binary")
# 0 (no norm) comes first, because it has no IDF parameters that could overfit.
_NORMS = (0, 2, 1)
# A prediction may differ from its answer by this many quantisation steps times √(1 + the text's terms). Empirical.
_MAX_ERROR_STEPS = 2
# It may differ further by this fraction of the largest answer, for float32 arithmetic. Empirical.
_MAX_RELATIVE_ERROR = 1e-4
# A hypothesis is refuted if more than this fraction of the predictions differ by more. Empirical.
_MAX_INACCURATE_FRACTION = 0.5
# An answer whose score interval has a larger half-width is too saturated to give a point estimate. Empirical.
_MAX_SCORE_HALF_WIDTH = 0.1
# A weight whose interval is this many times as wide as the median gets another query.
_MAX_WIDTH_RATIO = 8
# The floor on an estimated IDF, relative to the root anchor's. It prevents division by zero.
_MIN_IDF_ESTIMATE = 1e-3


@dataclass(frozen=True, eq=False)
class TextFit:
    hypothesis: TextHypothesis
    interval_fit: IntervalFit
    # The terms that the target ignores.
    is_ignored: Mask
    # The terms that need another query.
    is_undetermined: Mask


class TextHypothesisSet:
    """The text hypotheses, with a cache of those that the composed texts have refuted."""

    def __init__(self, query_log: TextQueryLog, options: Options) -> None:
        self._query_log = query_log
        self._options = options
        self._refuted_keys: set[object] = set()

    def list_hypotheses(self) -> list[TextHypothesis]:
        """Return all hypotheses, refuted or not, the most common first."""
        has_anchors = self._query_log.anchors is not None
        decodings = [
            decoded_answers
            for decoded_answers in iterate_decodings(self._query_log.oracle.get_answers(), self._options)
            if has_anchors or not decoded_answers.is_nonlinear
        ]
        hypotheses = [
            TextHypothesis(decoded_answers, frequency, norm)
            for norm in (_NORMS if has_anchors else _NORMS[:1])
            for decoded_answers in decodings
            for frequency in _FREQUENCIES
        ]

        def get_sort_key(hypothesis: TextHypothesis) -> tuple[bool, bool, bool]:
            decoded_answers = hypothesis.decoded_answers
            return (
                decoded_answers.quantiser is not decodings[0].quantiser,
                decoded_answers.hypothesis.is_float32,
                decoded_answers.is_nonlinear,
            )

        return sorted(hypotheses, key=get_sort_key)

    def iterate_feasible_fits(
        self, hypotheses: list[TextHypothesis], allow_float32: bool, max_style: TextStyle
    ) -> Iterator[TextFit]:
        """Yield a fit for each of `hypotheses` that is consistent with every text up to `max_style`."""
        has_linear_fit = False
        for hypothesis in hypotheses:
            decoded_answers = hypothesis.decoded_answers
            key = (
                decoded_answers.hypothesis,
                decoded_answers.answers.layout,
                decoded_answers.clipped_ends,
                hypothesis.frequency,
                hypothesis.norm,
            )
            # One-vs-rest is slow to fit, and cannot explain errors that occur only between adjacent words.
            if key in self._refuted_keys or (has_linear_fit and decoded_answers.is_nonlinear):
                continue
            weights = TermWeights(self._query_log, hypothesis, allow_float32)
            # Most hypotheses are refuted by the anchors alone, which is fast.
            if not (_try_solve(weights, anchors_only=True) and _try_solve(weights, anchors_only=False)):
                self._refuted_keys.add(key)
                continue
            has_linear_fit |= not decoded_answers.is_nonlinear
            if not any(_is_refuted(weights, style) for style in TextStyle if TextStyle.COMPOSED < style <= max_style):
                yield _build_fit(weights)

    def fit_unchecked(self, hypothesis: TextHypothesis) -> TextFit:
        """Solve for the weights under `hypothesis` without testing whether the answers refute it."""
        weights = TermWeights(self._query_log, hypothesis, allow_float32=False)
        weights.solve_terms(anchors_only=True)
        weights.solve_terms(anchors_only=False)
        return _build_fit(weights)


def _try_solve(weights: TermWeights, anchors_only: bool) -> bool:
    """Solve `weights` in place, and return whether the composed texts are consistent with them."""
    if weights.decoded_answers.is_nonlinear:
        solve_one_vs_rest(weights, anchors_only)
    else:
        weights.solve_terms(anchors_only)
    is_empty = weights.is_infeasible or weights.weight.is_empty or weights.intercept.is_empty
    return not (is_empty or _is_refuted(weights, TextStyle.COMPOSED, anchors_only))


def _is_refuted(weights: TermWeights, style: TextStyle, anchors_only: bool = False) -> bool:
    query_log = weights.query_log
    text_indices = query_log.find_anchor_texts() if anchors_only else np.flatnonzero(query_log.styles == style)
    predicted = weights.predict_scores(weights.term_frequencies[text_indices])
    if weights.decoded_answers.find_contradictions(query_log.answer_indices[text_indices], predicted).any():
        return True
    training_indices = np.r_[
        query_log.baseline_index, query_log.single_term_indices, query_log.pair_text_indices.ravel()
    ]
    return _has_inaccurate_predictions(weights, np.setdiff1d(text_indices, training_indices))


def _has_inaccurate_predictions(weights: TermWeights, text_indices: Ints) -> bool:
    """Test the point estimates, since a wrong hypothesis can avoid contradiction through very wide bounds.

    Only texts whose terms all have a complete set of unsaturated answers are tested.
    """
    query_log, decoded_answers = weights.query_log, weights.decoded_answers
    hypothesis, quantiser = decoded_answers.hypothesis, decoded_answers.quantiser
    # A norm and one-vs-rest each need one paired text per term.
    required_pair_count = sum((weights.norm > 0, decoded_answers.is_nonlinear))
    lacks_pair = (query_log.pair_text_indices[:, :required_pair_count] == NO_INDEX).any(axis=1)
    is_incomplete = ((query_log.single_term_indices == NO_INDEX) | lacks_pair) & ~weights.is_ignored
    is_incomplete[query_log.primary_anchors] = False
    if decoded_answers.link_roundoff_scale:
        half_widths = decoded_answers.scores.half_width[query_log.answer_indices[query_log.single_term_indices]].max(
            axis=1
        )
        is_incomplete |= half_widths > _MAX_SCORE_HALF_WIDTH
    text_indices = text_indices[weights.term_frequencies[text_indices] @ is_incomplete == 0]
    observed = decoded_answers.answers.values[query_log.answer_indices[text_indices]]
    if not len(text_indices) or (np.isnan(observed).any() and not hypothesis.is_binary):
        return False
    scores = weights.predict_scores(weights.term_frequencies[text_indices]).mid
    predicted = hypothesis.link.compute_outputs(scores) * hypothesis.unit
    if predicted.shape[1] < observed.shape[1]:
        predicted = np.hstack([hypothesis.unit - predicted, predicted])
    term_counts = np.diff(weights.term_frequencies.indptr)[text_indices, None]
    rounding_errors = _MAX_ERROR_STEPS * np.sqrt(1 + term_counts) * quantiser.get_steps(observed)
    max_errors = rounding_errors + _MAX_RELATIVE_ERROR * np.abs(quantiser.values).max()
    return bool(np.mean((np.abs(predicted - observed) > max_errors).any(axis=1)) > _MAX_INACCURATE_FRACTION)


def _build_fit(weights: TermWeights) -> TextFit:
    hypothesis, decoded_answers, idf = weights.hypothesis, weights.decoded_answers, weights.idf
    coefficients, is_active = IntervalArray.from_concatenation(weights.intercept, weights.weight), ~weights.is_ignored
    for intervals in (coefficients, idf):  # a refuted hypothesis can have non-finite estimates
        np.nan_to_num(intervals.mid, copy=False, posinf=0.0, neginf=0.0)
    idf_estimates = np.where(is_active, np.maximum(idf.mid[:, 0], _MIN_IDF_ESTIMATE), 0.0)
    relative_idf = idf_estimates / idf_estimates[is_active].min(initial=np.inf)
    model = Model(
        weights.query_log.terms,
        decoded_answers.hypothesis.link,
        coefficients.mid.T.copy(),
        decoded_answers.answers.layout,
        decoded_answers.hypothesis.unit,
        Weighting(hypothesis.frequency, hypothesis.norm, relative_idf),
    )
    # The IDF multiplies the weight, so its relative uncertainty is added to the weight's.
    rms_coefficient = np.sqrt(np.mean(coefficients.mid**2)) + 1e-300
    relative_uncertainties = np.vstack([[0.0], idf.half_width / np.maximum(idf.mid, _MIN_IDF_ESTIMATE)])
    scaled = coefficients.widen_by(relative_uncertainties * np.maximum(np.abs(coefficients.mid), rms_coefficient))
    is_constant = np.zeros(len(coefficients.mid), dtype=bool)
    is_tested = decoded_answers.find_informative(
        weights.predict_scores(weights.term_frequencies[weights.query_log.check_indices])
    )
    kind: BoundsKind = "first-order" if decoded_answers.is_nonlinear else "certain"
    fit = IntervalFit(decoded_answers, model, coefficients, scaled, weights.intercept, is_constant, is_tested, kind)
    half_widths = weights.weight.half_width.max(axis=1)
    is_undetermined = np.isinf(half_widths) | np.isinf(idf.half_width[:, 0])
    if decoded_answers.quantiser.is_coarse and not decoded_answers.is_nonlinear:
        median_half_width = np.median(half_widths[is_active]) if is_active.any() else 0
        is_undetermined |= half_widths > _MAX_WIDTH_RATIO * max(median_half_width, 1e-7 * rms_coefficient)
    return TextFit(hypothesis, fit, weights.is_ignored, is_undetermined)
