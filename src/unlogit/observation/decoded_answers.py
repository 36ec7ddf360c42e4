"""The answers as intervals on scores, under each hypothesis that could have produced them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.hypothesis import (
    Hypothesis,
    enumerate_hypotheses,
    list_label_hypotheses,
)
from unlogit.observation.intervals import Intervals, compute_output_cells, compute_score_intervals, compute_score_slack
from unlogit.observation.labels import MAX_INFERRED_LABEL_COUNT, convert_to_labels
from unlogit.observation.options import Options
from unlogit.observation.quantiser import Quantiser, infer_quantiser
from unlogit.utils.arrays import Floats, Ints, Mask
from unlogit.utils.display import round_significant
from unlogit.utils.errors import TargetError, shorten_repr

# The point estimate of a one-sided interval is this far from its finite end: about ln 2, or half the probability.
_ONE_SIDED_OFFSET = 0.7
# A predicted score with a larger half-width allows almost any probability, so it tests nothing. Empirical.
_MAX_INFORMATIVE_HALF_WIDTH = 3.0
# An extreme answer that is this many times as frequent as its neighbours may be a floor or a ceiling. Empirical.
_CLIP_FREQUENCY_RATIO = 4

# Thresholds are taken from the score intervals that are at most this many times as wide as the narrowest.
_MAX_CELL_WIDTH_RATIO = 3


@dataclass(frozen=True, eq=False)
class DecodedAnswers:
    hypothesis: Hypothesis
    # The answers after `Hypothesis.interpret_answers`.
    answers: Answers
    quantiser: Quantiser

    @cached_property
    def intervals(self) -> Intervals:
        return compute_score_intervals(self.hypothesis, self.answers, self.quantiser)

    @property
    def score_count(self) -> int:
        return self.hypothesis.count_scores(self.answers.layout)

    @property
    def is_nonlinear(self) -> bool:
        """Whether the link is normalised one-vs-rest, where one answer does not determine its scores."""
        return self.hypothesis.link.family == "ovr"

    @property
    def clipped_ends(self) -> tuple[bool, bool]:
        """Whether the minimum answer is treated as a floor, and the maximum as a ceiling."""
        return self.quantiser.has_floor, self.quantiser.has_ceiling

    @property
    def link_roundoff_scale(self) -> float:
        """The score magnitude whose roundoff equals that of the link function: 1, or 0 for a scale-free link."""
        return float(not self.hypothesis.link.function.has_answer_scale)

    @cached_property
    def scores(self) -> IntervalArray:
        """Each answer's scores, shape (answers, scores), before any slack. Softmax's are centred."""
        if self.hypothesis.link.arrangement == "classes":
            with np.errstate(divide="ignore"):
                return _build_interval_array(
                    *np.log(compute_output_cells(self.hypothesis, self.answers, self.quantiser))
                ).centre_columns()
        intervals, scores = self.intervals, IntervalArray.create_unbounded(len(self.answers), self.score_count)
        scores[intervals.rows, intervals.scores[:, 0]] = _build_interval_array(intervals.low, intervals.high)
        return scores

    def list_thresholds(self, score_index: int) -> Floats:
        """Return the sorted scores at which an answer is known to change, where cells are narrowest."""
        intervals = self.intervals.take_subset(self.intervals.scores[:, 0] == score_index)
        widths = intervals.high - intervals.low
        # In the tails of the link, the edge of the last quantisation cell is unknown.
        intervals = intervals.take_subset(widths <= _MAX_CELL_WIDTH_RATIO * widths.min(initial=np.inf))
        thresholds = np.r_[intervals.low, intervals.high]
        return np.unique(thresholds[np.isfinite(thresholds)])

    def compute_slack(self, summands: Floats, is_float32: bool = False) -> float:
        """Bound the roundoff in a score that sums `summands` (summands, scores). `is_float32` forces float32's."""
        magnitudes = np.abs(summands.T) + self.link_roundoff_scale * np.eye(1, len(summands))
        return float(compute_score_slack(is_float32 or self.hypothesis.is_float32, magnitudes).max()) * (
            2 if self.hypothesis.link.is_centred else 1
        )

    def constrain_slopes(self, effects: IntervalArray) -> IntervalArray:
        """Return `effects` on each score as slopes. Ordered classes share one slope, so theirs are intersected."""
        if not self.hypothesis.link.has_shared_slopes:
            return effects
        narrowest_mid = effects.mid[np.arange(len(effects.mid)), effects.half_width.argmin(axis=1)]
        intersection = (effects.low.max(axis=1), narrowest_mid, effects.high.min(axis=1))
        return IntervalArray(*(np.repeat(part[:, None], self.score_count, axis=1) for part in intersection))

    def find_informative(self, predicted: IntervalArray) -> Mask:
        """Return a mask of the `predicted` intervals that are narrow enough for an answer to contradict them."""
        if self.hypothesis.link.output_kind == "labels":
            return np.asarray(~predicted.contains_zero[:, 0])
        limit = (
            _MAX_INFORMATIVE_HALF_WIDTH
            if self.link_roundoff_scale
            else np.ptp(self.quantiser.values) / 2 + self.quantiser.steps[0]
        )
        return np.asarray(predicted.half_width.min(axis=1, initial=np.inf) <= limit)

    def find_contradictions(self, rows: Ints, predicted: IntervalArray) -> Mask:
        """Return a mask of the answers at `rows` that no scores within `predicted` can produce."""
        if self.is_nonlinear:
            return self._find_nonlinear_contradictions(rows, predicted)
        index_in_rows = np.full(len(self.answers), -1)
        index_in_rows[rows] = np.arange(len(rows))
        intervals = self.intervals.take_subset(index_in_rows[self.intervals.rows] >= 0)
        summands = predicted[index_in_rows[intervals.rows][:, None], intervals.scores] * intervals.weights
        is_violated = (summands.low.sum(axis=1) > intervals.high) | (summands.high.sum(axis=1) < intervals.low)
        return np.isin(rows, intervals.rows[is_violated])

    def _find_nonlinear_contradictions(self, rows: Ints, predicted: IntervalArray) -> Mask:
        low, high = compute_output_cells(self.hypothesis, self.answers.take_rows(rows), self.quantiser)
        minimum, maximum = (self.hypothesis.link.apply_inverse_link(end) for end in (predicted.low, predicted.high))
        off_diagonal = 1 - np.eye(self.score_count)
        # A normalised probability is largest when its own sigmoid is at its maximum and the others at their minimum.
        is_violated = (maximum < low * (maximum + minimum @ off_diagonal)) | (
            minimum > high * (minimum + maximum @ off_diagonal)
        )
        return np.asarray(is_violated.any(axis=1))


def iterate_decodings(answers: Answers, options: Options, are_labels: bool = False) -> Iterator[DecodedAnswers]:
    """Yield decodings in order of preference, then with float32 arithmetic, then with a floor or ceiling."""
    quantiser, sample = _infer_clipped_quantiser(answers.values, options), answers
    if (
        len(quantiser.values) <= MAX_INFERRED_LABEL_COUNT
    ):  # repeats would suggest labels, but here they mean zero weights
        sample = answers.take_rows(np.unique(answers.to_matrix(), axis=0, return_index=True)[1])
    design = np.column_stack([np.ones(len(sample)), np.nan_to_num(sample.values)])  # orders named classes
    unrestricted = (
        list_label_hypotheses(convert_to_labels(sample), design)
        if are_labels
        else enumerate_hypotheses(sample, quantiser, design)
    )
    hypotheses = [
        hypothesis
        for hypothesis in options.filter_hypotheses(unrestricted)
        if (hypothesis.link.output_kind == "labels") == are_labels
    ]
    hypotheses += [replace(hypothesis, is_float32=True) for hypothesis in hypotheses if not hypothesis.is_float32]
    yield from (
        DecodedAnswers(hypothesis, hypothesis.interpret_answers(answers), quantiser) for hypothesis in hypotheses
    )
    clipped_quantiser = infer_quantiser(answers.values, True, options.step)
    if not are_labels and (clipped_quantiser.has_floor, clipped_quantiser.has_ceiling) != (
        quantiser.has_floor,
        quantiser.has_ceiling,
    ):
        yield from (
            DecodedAnswers(hypothesis, hypothesis.interpret_answers(answers), clipped_quantiser)
            for hypothesis in hypotheses
        )


def decode_answers(answers: Answers, options: Options, are_labels: bool = False) -> DecodedAnswers:
    """Return the preferred decoding, ignoring `options.family`. It is used to detect which answers differ."""
    decoded_answers = next(iterate_decodings(answers, replace(options, family=None), are_labels), None)
    if decoded_answers is None:
        raise TargetError(
            f"Answers such as {shorten_repr(answers.to_plain_values()[0])} are neither probabilities nor one number "
            "for each output. Pass the path of the answer within a reply (--answer)."
        )
    return decoded_answers


def _infer_clipped_quantiser(values: Floats, options: Options) -> Quantiser:
    """Infer the quantiser, treating an extreme as clipped only on evidence, since each answer determines a weight.

    The evidence is few significant digits among precise answers, or a high frequency among coarse ones.
    """
    quantiser = infer_quantiser(values, False, options.step)
    outputs = values if quantiser.positive_class_values is None else values[:, 1]
    counts = np.unique(outputs[np.isfinite(outputs)], return_counts=True)[1]
    if quantiser.is_coarse and len(counts) > 2 * _CLIP_FREQUENCY_RATIO:
        is_clipped = [
            _CLIP_FREQUENCY_RATIO * counts[neighbours].max() < counts[end] < counts.max()
            for end, neighbours in ((0, [1, 2]), (-1, [-2, -3]))
        ]
    else:
        is_clipped = [round_significant(end, 5) == end for end in quantiser.output_values[[0, -1]]]
        is_clipped = [quantiser.has_floor and is_clipped[0], quantiser.has_ceiling and is_clipped[1]]
    return replace(quantiser, has_floor=bool(is_clipped[0]), has_ceiling=bool(is_clipped[1]))


def _build_interval_array(low: Floats, high: Floats) -> IntervalArray:
    with np.errstate(invalid="ignore"):
        mid = np.where(
            np.isinf(high), low + _ONE_SIDED_OFFSET, np.where(np.isinf(low), high - _ONE_SIDED_OFFSET, (low + high) / 2)
        )
    return IntervalArray(low, np.where(np.isfinite(mid), mid, 0.0), high)
