"""The same target gets the same verdict and notes, whichever method its width or container selects."""

import numpy as np
import pytest
from scipy.special import expit

import unlogit
from support.logistic_target import build_unit_box
from unlogit.models.transforms import Clip

WORDS = [f"word{first}{second}" for first in "abcde" for second in "abcd"]
each_width = pytest.mark.parametrize("width", [20, 150, 700, "text"])


def build_case(width):
    """Return the inputs, and a function from their rows to a linear score."""
    rng = np.random.default_rng(0)
    if width == "text":
        weights = dict(zip(WORDS, rng.normal(0, 0.5, len(WORDS)), strict=True))
        texts = [" ".join(rng.choice(WORDS, 8)) for _ in range(60)]
        return texts, lambda rows: np.array([sum(weights.get(word, 0) for word in row.split()) + 0.1 for row in rows])
    weights = rng.normal(size=width) * 3 / np.sqrt(width)
    return build_unit_box(width), lambda rows: rows @ weights + 0.1


@pytest.mark.parametrize("width", [20, 150, 700])
def test_clip_is_part_of_the_model(width):
    inputs, compute_scores = build_case(width)
    result = unlogit.recover(lambda rows: np.clip(expit(compute_scores(rows)), 0.2, 0.8), inputs)
    assert result.verdict == "recovered" and result.model.transforms == (Clip(0.2, 0.8),)
    assert any("stop at 0.2 and 0.8" in note for note in result.notes)


@each_width
def test_equivalent_link_is_noted(width):
    inputs, compute_scores = build_case(width)
    result = unlogit.recover(lambda rows: -np.expm1(-np.exp(compute_scores(rows) / 3)), inputs)
    assert (result.verdict, result.model.link) == ("recovered", "cloglog") and "survival" in result.notes[0]


@each_width
def test_replaced_model_is_diagnosed(width):
    (inputs, compute_scores), answered_counts = build_case(width), []

    def predict(rows):
        is_replaced = sum(answered_counts) > (len(WORDS) if width == "text" else width)
        answered_counts.append(len(rows))
        return expit(compute_scores(rows) * (0.5 if is_replaced else 1) + 0.3 * is_replaced)

    result = unlogit.recover(predict, inputs)
    assert result.verdict == "mismatch" and "changed during the run" in result.notes[0]


@each_width
def test_random_labels_are_a_mismatch(width):
    rng = np.random.default_rng(0)
    result = unlogit.recover(lambda rows: rng.choice(list("abc"), len(rows)), build_case(width)[0], 2000)
    assert result.verdict == "mismatch" and "different labels" in result.notes[0]


@each_width
def test_constant_answers_are_unverified(width):
    result = unlogit.recover(lambda rows: np.full(len(rows), 0.3141592653589), build_case(width)[0], 400)
    assert result.verdict == "unverified" and len(result.notes) == 1 and "Every answer was the same" in result.notes[0]


@pytest.mark.parametrize(("strength", "verdict"), [(0, "recovered"), (0.004, "mismatch")])
def test_faint_product_in_rounded_answers_is_detected_at_700_inputs(strength, verdict):
    inputs, compute_scores = build_case(700)

    def predict(rows):
        return expit(compute_scores(rows) / 1.5 + strength * rows[:, 0] * rows[:, 1])

    result, rows = (
        unlogit.recover(lambda rows: predict(rows).round(2), inputs),
        np.random.default_rng(1).uniform(-1, 1, (99, 700)),
    )
    assert result.verdict == verdict and np.abs(result.model(rows) - predict(rows)).max() < 0.003
