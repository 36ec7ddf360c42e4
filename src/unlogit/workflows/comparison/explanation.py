"""Setting two checked models side by side, and selecting the terms that explain a difference."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.models.model import Model
from unlogit.results.comparison import TermDifference
from unlogit.utils.arrays import Codes, Floats
from unlogit.workflows.comparison.answer_scale import AnswerScale
from unlogit.workflows.comparison.differences import (
    align_coefficients,
    align_word_weights,
    match_weight_scale,
    rank_differences,
)
from unlogit.workflows.comparison.side_effects import mark_side_effects
from unlogit.workflows.comparison.sides import Side

# Empirical: a term is reported only if its effect exceeds this multiple of the sides' summed score uncertainties,
# plus an allowance for floating-point error relative to the largest score.
_UNCERTAINTY_SAFETY_FACTOR, _SCORE_RELATIVE_TOLERANCE = 2, 1e-9
# Empirical: when decisions are compared, the smallest reported effect as a fraction of the score range.
_MIN_DECISION_EFFECT_FRACTION = 1e-6
# The finite-difference step for the slope of the inverse link, relative to the largest score.
_SLOPE_RELATIVE_STEP = 1e-6


class Explanation(NamedTuple):
    coefficients: tuple[TermDifference, ...] = ()
    differences: tuple[TermDifference, ...] = ()
    notes: tuple[str, ...] = ()


def explain_sides(a: Side, b: Side, schema: Schema, rows: Codes, scale: AnswerScale, tolerance: float) -> Explanation:
    """`rows` span the domain. A difference is listed if it moves an answer by about `tolerance`."""
    if a.model is None or b.model is None or not (a.is_verified and b.is_verified):
        return Explanation()
    if len(a.model.weights) != len(b.model.weights):
        return Explanation(
            notes=("The two models have different classes or outputs, so their coefficients cannot be compared.",)
        )
    models = [a.model, _reorder_scores(b.model, a.model)]
    uncertainties, notes = [a.score_uncertainty, b.score_uncertainty], []
    has_labels = [model.family.output_kind == "labels" for model in models]
    if any(has_labels) and not (all(has_labels) or scale.compares_decisions):
        return Explanation()  # a card with few totals was read as classes
    if not any(has_labels) and models[0].link != models[1].link:
        notes.append(
            f"The links differ: model A turns its score into an answer by {models[0].link}, and model B by "
            f"{models[1].link}. Their coefficients are therefore on different scales."
        )
    if schema.container == "text":
        coefficients = align_word_weights(*models)
        largest = max(float(np.abs(model.weights).max()) for model in models)
        min_effect = tolerance
    else:
        if any(has_labels):
            models = [_shift_to_threshold(model, scale.threshold) for model in models]
            index = 1 if has_labels[1] else 0
            models[index], uncertainties[index] = _rescale_label_model(
                models[index], uncertainties[index], models[1 - index], rows
            )
        scores = [model.compute_scores(rows) for model in models]
        largest = max(float(np.abs(item).max()) for item in scores)
        slope = max(
            _estimate_max_slope(model, item) * side.factor
            for model, item, side in zip(models, scores, scale.sides, strict=True)
        )
        min_effect = _MIN_DECISION_EFFECT_FRACTION * largest if any(has_labels) else tolerance / (slope + 1e-300)
        reference = models[1] if b.is_documented and not a.is_documented else models[0]
        coefficients = align_coefficients(models[0], models[1], rows, reference)
    detection_limit = _UNCERTAINTY_SAFETY_FACTOR * sum(uncertainties) + _SCORE_RELATIVE_TOLERANCE * largest
    # Several effects below the tolerance can sum to more than it, so the largest are always reported.
    min_effect = max(detection_limit, min(min_effect, max(term.effect for term in coefficients) / 3))
    differences = mark_side_effects([term for term in coefficients if term.effect > min_effect], schema)
    differences = rank_differences(differences, schema)
    return Explanation(tuple(coefficients), tuple(differences), tuple(notes))


def _shift_to_threshold(model: Model, threshold: float) -> Model:
    """Return `model` with its intercept shifted so that the score is 0 at the threshold."""
    if model.family.output_kind == "labels" or len(model.weights) > 1 or math.isnan(threshold):
        return model
    with np.errstate(all="ignore"):
        threshold_score = np.nan_to_num(model.family.apply_link(np.array([threshold / model.unit])), posinf=0, neginf=0)
    return replace(model, weights=model.weights - np.r_[threshold_score, np.zeros(len(model.terms))])


def _rescale_label_model(model: Model, uncertainty: float, reference: Model, rows: Codes) -> tuple[Model, float]:
    """Return `model` and its score `uncertainty` on the scale of `reference`."""
    rescaled = match_weight_scale(model, reference, rows)
    return rescaled, uncertainty * float(np.abs(rescaled.weights).max() / (np.abs(model.weights).max() + 1e-300))


def _estimate_max_slope(model: Model, scores: Floats) -> float:
    """Return the largest derivative of an answer with respect to the first score, by finite differences."""
    step = _SLOPE_RELATIVE_STEP * (np.abs(scores).max() + 1e-300)
    output_changes = model.compute_outputs(scores + step * np.eye(scores.shape[1])[0]) - model.compute_outputs(scores)
    return float(np.abs(output_changes).max() * model.unit / step)


def _reorder_scores(model: Model, reference: Model) -> Model:
    """Return `model` with its scores in the order of `reference`, if both name the same classes."""
    names, reference_names = model.score_names, reference.score_names
    if names == reference_names or set(names) != set(reference_names):
        return model
    score_indices = [names.index(name) for name in reference_names]
    return replace(model, weights=model.weights[score_indices], layout=reference.layout)
