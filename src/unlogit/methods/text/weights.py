"""Each term's weight and IDF from its own texts, by interval arithmetic.

A text's score is b + Σ tf·idf·w / ‖tf·idf‖. A word alone therefore gives b + w. Paired with an anchor of weight a it
gives b + w sin θ + a cos θ, where tan θ is the ratio of their IDFs; θ is unique if w and a differ in sign.
A bigram is solved in the same way, once the contributions of its words are known.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unlogit.inputs.text import Frequency, compute_term_frequencies
from unlogit.methods.high_dimensional.weights import SUMMAND_SLACK_DIVISOR
from unlogit.methods.text.query_log import NO_INDEX, TextQueryLog
from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.utils.arrays import Floats, Ints, Mask, Sparse

# A term with no effect counts as ignored if its IDF is below this fraction of an anchor's. IDF is
# 1 + ln(documents / documents with the term), so it spans little more than a factor of ten. The values are empirical.
_MIN_COARSE_IDF = 0.4
_MIN_PRECISE_IDF = 0.01
# Far beyond that span, so only a wrong hypothesis needs such a ratio of IDFs.
_MAX_IDF_RATIO = 1e6
# Widens an IDF ratio for the rounding errors of computing it. Empirical: about 45 float64 epsilons.
_RATIO_RELATIVE_SLACK = 1e-14


@dataclass(frozen=True, eq=False)
class TextHypothesis:
    decoded_answers: DecodedAnswers
    frequency: Frequency
    # The order of the norm, or 0 for none.
    norm: int


class _TermIntervals(NamedTuple):
    weight: IntervalArray
    idf: IntervalArray
    product: IntervalArray


class TermWeights:
    """Intervals for the intercept, and for each term's `weight`, `idf` and their `product`. They start unbounded."""

    def __init__(self, query_log: TextQueryLog, hypothesis: TextHypothesis, allow_float32: bool) -> None:
        decoded_answers = hypothesis.decoded_answers
        term_count, score_count = len(query_log.terms), decoded_answers.score_count
        self.query_log = query_log
        self.hypothesis = hypothesis
        self.decoded_answers = decoded_answers
        self.norm = hypothesis.norm
        self.term_frequencies = compute_term_frequencies(query_log.term_counts, hypothesis.frequency)
        self.weight = IntervalArray.create_unbounded(term_count, score_count)
        self.product = IntervalArray.create_unbounded(term_count, score_count)
        ones = np.ones((term_count, 1))
        self.idf = IntervalArray(0 * ones, ones, np.inf * ones) if self.norm else IntervalArray.from_midpoint(ones)
        # Whether some term's own texts refute the hypothesis.
        self.is_infeasible = False
        self.is_ignored: Mask = np.zeros(term_count, dtype=bool)
        baseline_scores = decoded_answers.scores[query_log.answer_indices[[query_log.baseline_index]]]
        single_term_answer_indices = query_log.answer_indices[
            query_log.single_term_indices[query_log.single_term_indices != NO_INDEX]
        ]
        max_scores = np.abs(decoded_answers.scores.mid[single_term_answer_indices]).max(axis=0, initial=0)
        self.slack = decoded_answers.compute_slack(np.vstack([baseline_scores.mid, max_scores]), allow_float32)
        self.intercept = baseline_scores.widen_by(self.slack)
        self._relative_error = decoded_answers.compute_slack(np.ones((1, 1)), allow_float32) / SUMMAND_SLACK_DIVISOR

    def solve_terms(self, anchors_only: bool) -> None:
        """Solve the primary anchors one by one or, once those are solved, every other term."""
        groups = self.query_log.primary_anchors[:, None] if anchors_only else self.query_log.group_remaining_terms()
        for term_indices in groups:
            self._solve_group(term_indices)

    def predict_scores(self, term_frequencies: Sparse) -> IntervalArray:
        """Map `term_frequencies`, shape (texts, terms), to scores, shape (texts, scores)."""
        sums = self.product.left_multiply(term_frequencies)
        inverse_norms = self.compute_norms(term_frequencies) ** -1 if self.norm else IntervalArray.from_midpoint(1.0)
        slack = self.slack + self._relative_error * (term_frequencies @ np.abs(self.product.mid)) * inverse_norms.mid
        return (self.intercept + sums * inverse_norms).widen_by(slack)

    def compute_norms(self, term_frequencies: Sparse) -> IntervalArray:
        return (self.idf**self.norm).left_multiply(term_frequencies.power(self.norm)) ** (1 / self.norm)

    def get_frequencies_without(self, text_indices: Ints, term_indices: Ints) -> Sparse:
        """Return the term frequencies of each text `text_indices[i]`, with term `term_indices[i]` removed."""
        remaining = self.term_frequencies[text_indices]
        remaining.data[remaining.indices == np.repeat(term_indices, np.diff(remaining.indptr))] = 0
        remaining.eliminate_zeros()
        return remaining

    def mark_ignored(self, term_indices: Ints) -> None:
        self.is_ignored[term_indices] = True
        self.weight.mid[term_indices] = self.product.mid[term_indices] = 0
        if self.norm:
            self.idf[term_indices] = self.product[term_indices] = IntervalArray.from_midpoint(0.0)
            self.weight[term_indices[term_indices >= self.query_log.word_count]] = IntervalArray.from_midpoint(0.0)

    def _compute_effects(self, text_indices: Ints) -> IntervalArray:
        """Return each text's scores less the intercept."""
        scores = self.decoded_answers.scores[self.query_log.answer_indices[text_indices]].widen_by(self.slack)
        return self.decoded_answers.constrain_slopes(scores - self.intercept)

    def _solve_group(self, term_indices: Ints) -> None:
        """Solve terms that do not depend on each other: all words, or all bigrams."""
        query_log, is_coarse = self.query_log, self.decoded_answers.quantiser.is_coarse
        is_word_group = term_indices[0] < query_log.word_count
        weight, idf, product = self._solve_from_pair(term_indices, pair_index=0)
        self.weight[term_indices], self.idf[term_indices], self.product[term_indices] = weight, idf, product
        if self.norm:
            min_idf = _MIN_COARSE_IDF if is_coarse else _MIN_PRECISE_IDF
            if not is_word_group:  # bigrams are rarer than words, so they have the IDF of the rarer words
                min_idf *= max(1.0, float(np.median(self.idf.mid[self.idf.low > 0])))
            is_zero = (idf.low <= 0) & (idf.high < min_idf) & product.contains_zero & weight.contains_zero
        elif is_coarse and is_word_group:
            # Adjacent quantisation cells share an edge, so their difference contains zero although the answers differ.
            is_zero = weight.contains_zero & (weight.mid == 0)
        else:
            is_zero = weight.contains_zero
        self.mark_ignored(term_indices[is_zero.all(axis=1)])
        # A large weight saturates the answer to its term alone, and is measured better together with its anchors.
        has_extra_pair = query_log.pair_text_indices[term_indices, 1 if self.norm else 0] != NO_INDEX
        retry_indices = term_indices[has_extra_pair & ~self.is_ignored[term_indices]]
        retry_indices = np.setdiff1d(retry_indices, query_log.primary_anchors)
        if len(retry_indices):
            solution = self._solve_from_pair(retry_indices, pair_index=1)
            is_narrower = solution.weight.half_width.max(axis=1) < self.weight[retry_indices].half_width.max(axis=1)
            improved_indices = retry_indices[is_narrower]
            for stored, intervals in zip((self.weight, self.idf, self.product), solution, strict=True):
                stored[improved_indices] = stored[improved_indices].intersect_with(intervals[is_narrower])

    def _solve_from_pair(self, term_indices: Ints, pair_index: int) -> _TermIntervals:
        """Solve each term from its text before and after anchor number `pair_index` was appended."""
        query_log = self.query_log
        text_indices = query_log.get_prefix_indices(term_indices, pair_index)
        effects = self._compute_effects(text_indices)
        other_frequencies = self.get_frequencies_without(text_indices, term_indices)
        other_sums = self.product.left_multiply(other_frequencies)
        if not self.norm or term_indices[0] == query_log.primary_anchors[0]:
            unit_idf = IntervalArray.from_midpoint(np.ones((len(term_indices), 1)))
            return _TermIntervals(effects - other_sums, unit_idf, effects - other_sums)
        norms = self._bound_text_norms(term_indices, effects, pair_index)
        other_norms = self.compute_norms(other_frequencies)
        self.is_infeasible |= norms.is_empty or bool(
            np.any((norms.high < other_norms.low) | (norms.low > _MAX_IDF_RATIO / 2))
        )
        if (
            not self.decoded_answers.quantiser.is_coarse
        ):  # a bigram with no effect on a precise answer needs no paired text
            is_absent = (effects * other_norms - other_sums).contains_zero.all(axis=1) & ~other_sums.contains_zero.all(
                axis=1
            )
            is_absent &= query_log.pair_text_indices[term_indices, 0] == NO_INDEX
            norms[is_absent] = other_norms[is_absent]
        idf = (norms**self.norm - other_norms**self.norm) ** (1 / self.norm)
        product = effects * norms - other_sums
        return _TermIntervals(product * idf**-1 if other_frequencies.nnz else effects, idf, product)

    def _bound_text_norms(self, term_indices: Ints, effects: IntervalArray, pair_index: int) -> IntervalArray:
        """Bound the norm of each term's text by how much the appended anchor changes its score."""
        has_pair = self.query_log.pair_text_indices[term_indices, pair_index] != NO_INDEX
        anchor_indices = self.query_log.pair_anchors[term_indices[has_pair], pair_index]
        pair_effects = self._compute_effects(self.query_log.pair_text_indices[term_indices[has_pair], pair_index])
        ratios = _bound_norm_ratios(effects[has_pair], self.weight[anchor_indices], pair_effects, self.norm)
        measured = ratios * self.idf[anchor_indices]
        median_norm = np.median(measured.mid[measured.low > 0]) if np.any(measured.low > 0) else 1.0
        # Without an upper bound the estimate is unstable, so it is capped at the median.
        capped_estimates = np.maximum(np.minimum(measured.mid, median_norm), measured.low)
        measured.mid[:] = np.where(np.isinf(measured.high), capped_estimates, measured.mid)
        # A term without a pair has any non-negative norm. The power clips the interval at zero.
        norms = IntervalArray.from_midpoint(np.full((len(term_indices), 1), median_norm), np.inf) ** 1
        norms[has_pair] = measured
        return norms


def _bound_norm_ratios(term: IntervalArray, anchor: IntervalArray, pair: IntervalArray, norm: int) -> IntervalArray:
    """Bound the r ≥ 0 with (term × r + anchor) / ‖(r, 1)‖ = pair in every score. The arguments are effects."""
    signs, may_be_zero = np.sign(anchor.mid), anchor.contains_zero
    term, anchor, pair = term * signs, anchor * signs, pair * signs
    low = np.nan_to_num(_solve_norm_ratio(term.low, anchor.low, pair.high, norm))
    low = np.where(may_be_zero | (pair.high >= anchor.low), 0, low)
    low = np.minimum(low, _MAX_IDF_RATIO) * (1 - _RATIO_RELATIVE_SLACK)
    high = np.where(may_be_zero, np.inf, _solve_norm_ratio(term.high, anchor.high, pair.low, norm))
    high = np.where(high >= 0, high * (1 + _RATIO_RELATIVE_SLACK), np.inf)
    estimates = np.nan_to_num(_solve_norm_ratio(term.mid, anchor.mid, pair.mid, norm), nan=1.0, posinf=1.0)
    best_estimate = np.take_along_axis(estimates, np.argmin(high - low, axis=1, keepdims=True), axis=1)
    low, high = low.max(axis=1, keepdims=True), high.min(axis=1, keepdims=True)
    return IntervalArray(low, np.clip(best_estimate, low, high), high)


def _solve_norm_ratio(term: Floats, anchor: Floats, pair: Floats, norm: int) -> Floats:
    """Return the largest such r for a positive `anchor`. It increases in `term` and `anchor`, and falls in `pair`."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if norm == 1:
            return np.where(pair > term, np.maximum(anchor - pair, 0) / (pair - term), np.inf)
        angle = np.arctan2(term, anchor) + np.arccos(np.clip(pair / np.hypot(term, anchor), -1, 1))
        return np.where(angle >= np.pi / 2, np.inf, np.tan(np.maximum(angle, 0)))
