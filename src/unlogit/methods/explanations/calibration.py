"""From an explained score to a model: the answers fix its link, its scale and its thresholds.

That is a regression on one input, the explained score, so the usual hypotheses and solvers do it.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import override

import numpy as np

from unlogit.acquisition.query_selection import select_queries
from unlogit.answers.answers import Answers, Dataset
from unlogit.inputs.input import Input, Label
from unlogit.inputs.schema import Schema
from unlogit.methods.explanations.interpretation import ExplainedScore, compute_label_signs, has_label_answers
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.labels import convert_to_labels
from unlogit.observation.quantiser import infer_quantiser
from unlogit.solvers.bounds_envelope import BoundsEnvelope
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.utils.arrays import Floats
from unlogit.verification.context import RunContext


@dataclass(frozen=True, eq=False)
class _LineDesign(Design):
    """The design of the explained score, whose error counts as roundoff."""

    max_error: float = field(kw_only=True)

    @override
    def bound_roundoff(self, scaled_weights: Floats, is_float32: bool, min_summand: float = 0.0) -> Floats:
        slopes = np.abs(scaled_weights[:, 1]) / self.half_ranges[0]
        return super().bound_roundoff(scaled_weights, is_float32, min_summand) + slopes * self.max_error


@dataclass(frozen=True, eq=False)
class Calibration:
    score: ExplainedScore
    # The model of the answers on the explained score. Its weights have shape (scores, 2).
    line_model: Model
    decoded_answers: DecodedAnswers
    # Both are None if the labels change where the explanation says that they do.
    estimate: Estimate | None = None
    hypothesis_set: HypothesisSet | None = None

    @property
    def has_labels(self) -> bool:
        return self.line_model.family.output_kind == "labels"

    @property
    def is_imprecise(self) -> bool:
        return self.has_labels or self.decoded_answers.quantiser.is_coarse

    @cached_property
    def line_weights(self) -> Floats:
        """(intercept, slope) of each score. With labels, the model's largest scaled slope becomes ±1."""
        weights = self.line_model.weights
        scale = abs(weights[0, 1]) * np.abs(self.score.weights[1:]).max() if self.has_labels else 1.0
        return weights / (scale or 1.0)

    @property
    def slope(self) -> float:
        return float(self.line_weights[0, 1])

    @cached_property
    def scaled_weights(self) -> Floats:
        return self._compose_weights(self.line_weights)

    @cached_property
    def model(self) -> Model:
        design = self.score.design
        return replace(self.line_model, terms=design.terms, weights=design.unscale_weights(self.scaled_weights))

    @cached_property
    def thresholds(self) -> Floats:
        """The explained scores at which an answer is known to change."""
        decoded_answers, thresholds = self.decoded_answers, [np.empty(0)]
        for score_index, (intercept, slope) in enumerate(self.line_weights.tolist() if self.slope else ()):
            scores = np.zeros(1) if self.has_labels else decoded_answers.list_thresholds(score_index)
            thresholds.append((scores - intercept) / slope)
        return np.concatenate(thresholds)

    @cached_property
    def threshold_error(self) -> float:
        """How far any of `thresholds` may be from the true one."""
        if self.estimate is None:
            return 0.0
        bounds = self.estimate.compute_bounds()
        if not (np.isfinite(bounds.high - bounds.low).all() and len(self.thresholds)):
            return np.inf
        weights = self.line_model.weights
        errors = np.maximum(weights - bounds.low, bounds.high - weights).max(axis=0)
        return float((errors[0] + errors[1] * np.abs(self.thresholds).max()) / abs(weights[0, 1]))

    def select_scores(self, rng: np.random.Generator) -> Floats:
        """Return the explained score at which an answer would improve the calibration most."""
        assert self.estimate is not None
        return select_queries(self.estimate, 1, lambda rows: np.ones(len(rows), dtype=bool), rng)[:, 0]

    def bound_weights(self) -> tuple[Floats, tuple[Hypothesis, ...]]:
        """Return the limits (2, scores, columns) of the scaled weights if the explained score is right.

        Also return the other hypotheses that fit, which the limits cover.
        """
        if self.estimate is None or self.hypothesis_set is None or self.has_labels:
            return np.array([self.scaled_weights] * 2), ()
        envelope = BoundsEnvelope.from_estimate(self.estimate, self.hypothesis_set, 0.0, is_checked=True)
        ends = np.array([envelope.bounds.low, envelope.bounds.high])
        if not np.isfinite(ends).all():
            infinite = np.full_like(self.scaled_weights, np.inf)
            return np.array([-infinite, infinite]), envelope.alternative_hypotheses
        corners = [self._compose_weights(np.column_stack([b[:, 0], a[:, 1]])) for a in ends for b in ends]
        return np.array([np.min(corners, axis=0), np.max(corners, axis=0)]), envelope.alternative_hypotheses

    def _compose_weights(self, line_weights: Floats) -> Floats:
        return line_weights[:, 1:] * self.score.weights + line_weights[:, :1] * np.eye(1, len(self.score.weights))


def calibrate_score(score: ExplainedScore, context: RunContext) -> Calibration | None:
    """Return None if no link turns `score` into the answers so far."""
    dataset, reach = context.oracle.get_dataset(), float(np.abs(score.weights[1:]).sum())
    scores, middle = score.compute_scores(dataset.rows), float(score.weights[0])
    terms = Terms.from_schema(Schema([Input("explained score", low=middle - reach, high=middle + reach)]))
    if score.has_intercept and (stated := _apply_stated_threshold(score, scores, terms, context)):
        return stated
    design = _LineDesign(terms, np.arange(1), np.zeros(2, dtype=bool), max_error=score.max_error)
    options = replace(context.options, answer_kind="labels") if has_label_answers(context) else context.options
    hypothesis_set = HypothesisSet(design, options)
    estimate = hypothesis_set.fit_best_hypothesis(Dataset(scores[:, None], dataset.answers))
    if estimate is None or (len(estimate.weights) > 1 and not estimate.hypothesis.link.has_shared_slopes):
        return None
    decoded_answers = DecodedAnswers(estimate.hypothesis, estimate.answers, estimate.problem.quantiser)
    return Calibration(score, estimate.build_model(), decoded_answers, estimate, hypothesis_set)


def _apply_stated_threshold(
    score: ExplainedScore, scores: Floats, terms: Terms, context: RunContext
) -> Calibration | None:
    """Return the model whose label changes where `score` is zero, unless an answer contradicts it."""
    if (signs := compute_label_signs(context)) is None:
        return None
    orientation = 1.0 if np.sign(scores) @ signs >= 0 else -1.0
    if np.min(orientation * signs * scores) < -score.max_error:
        return None
    raw_answers = context.oracle.get_answers()
    answers = convert_to_labels(raw_answers)
    layout = answers.layout
    if len(layout.classes) == 1:
        layout = replace(layout, classes=(*layout.classes, _name_unseen_class(layout.classes[0])))
    hypothesis = Hypothesis(LINKS["threshold"])
    decoded_answers = DecodedAnswers(
        hypothesis, Answers(answers.values, answers.labels, layout), infer_quantiser(raw_answers.values, False)
    )
    return Calibration(score, Model(terms, hypothesis.link, np.array([[0.0, orientation]]), layout), decoded_answers)


def _name_unseen_class(seen: Label) -> Label:
    if isinstance(seen, str) or seen not in (0, 1):
        return f"not {seen}"
    return type(seen)(not seen)
