import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.planted import round_to_significant_digits
from unlogit.observation.quantiser import infer_quantiser


def round_like_plumber(values):
    return np.where(values <= 1e-5, round_to_significant_digits(values, 5), values.round(4))


ROUNDINGS = {
    "rounded to 0.01": ("nearest", lambda p: p.round(2)),
    "rounded down to 0.001": ("down", lambda p: np.floor(p * 1000) / 1000),
    "rounded to 0.05": ("nearest", lambda p: (p * 20).round() / 20),
    "rounded to 0.015625": ("nearest", lambda p: (p * 64).round() / 64),
    "rounded to 0.1": ("nearest", lambda p: np.minimum(np.floor(p * 10), 9) / 10 + 0.05),
    "rounded to 0.001": ("nearest", lambda p: (1 - (1 - p).astype(np.float32).round(3)).astype(float)),
    "rounded to 0.0001": ("nearest", round_like_plumber),
    "rounded to steps of": ("nearest", lambda p: round_to_significant_digits(p, 2)),
}


def sample_probabilities(count, seed):
    return 1 / (1 + np.exp(np.random.default_rng(seed).normal(0, 5, count)))


@pytest.mark.parametrize("description", ROUNDINGS)
def test_step_is_inferred_from_answers(description):
    rounding, quantise = ROUNDINGS[description]
    assert (
        infer_quantiser(quantise(sample_probabilities(500, 0)), has_surplus_answers=True)
        .describe_precision(rounding)
        .startswith(description)
    )


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(sorted(ROUNDINGS)), st.integers(30, 300), st.integers(0, 9999))
def test_every_cell_contains_the_unrounded_value(description, count, seed):
    (rounding, quantise), probabilities = ROUNDINGS[description], sample_probabilities(count, seed)
    low, high = infer_quantiser(quantise(probabilities), has_surplus_answers=True).compute_probability_cells(
        quantise(probabilities), rounding, 1.0
    )
    assert np.all((low - 2e-7 <= probabilities) & (probabilities <= high + 2e-7))


def test_float64_answers_are_distinguished_from_float32():
    assert (
        infer_quantiser(sample_probabilities(5, 0), has_surplus_answers=False).describe_precision("nearest")
        == "precise"
    )
    assert (
        infer_quantiser(
            sample_probabilities(5, 0).astype(np.float32).astype(float), has_surplus_answers=False
        ).describe_precision("nearest")
        == "float32"
    )


@pytest.mark.parametrize("level_count", [1999, 2500, 6100, 9999])
def test_step_is_found_when_every_level_occurs(level_count):
    quantiser = infer_quantiser((np.arange(1, level_count + 1) / 10_000)[:, None], has_surplus_answers=True)
    assert quantiser.describe_precision("nearest") == "rounded to 0.0001"
