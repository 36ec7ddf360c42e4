"""Logs whose matrix, with a column for each level, is too large to hold."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import unlogit


def build_log(row_count, level_count):
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.arange(row_count) % level_count)
    rows = pd.DataFrame({"amount": rng.lognormal(size=row_count), "region": [f"L{code:04d}" for code in codes]})
    return rows, expit(0.1 * rows.amount.to_numpy() + np.sin(codes))


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr("unlogit.workflows.fit.MAX_SUBSET_CELLS", 100_000)
    monkeypatch.setattr("unlogit.workflows.fit.MAX_LOG_CELLS", 200_000)


def test_log_with_a_thousand_levels_is_recovered():
    rows, answers = build_log(200_000, 1000)
    result = unlogit.fit(rows, answers)
    assert result.verdict == "recovered" and result.queries == 200_000 and result.agreement.examples == 1
    assert np.abs(result.model(rows) - answers).max() < 1e-12


@pytest.mark.usefixtures("low_limits")
def test_rounded_answers_outside_the_subset_are_reproduced():
    rows, answers = build_log(20_000, 70)
    result = unlogit.fit(rows, answers.round(4))
    assert result.verdict == "recovered" and "of the 20,000 rows" in result.notes[-1]
    assert np.mean(result.model(rows).round(4) == answers.round(4)) > 0.999
    expected = np.r_[0.0, 0.1, np.sin(np.arange(1, 70))]
    assert np.all((result.bounds.low <= expected) & (expected <= result.bounds.high))


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("decimal_count", [4, 16])
def test_one_wrong_row_prevents_recovered(decimal_count):
    rows, answers = build_log(20_000, 70)
    answers[12_345] += 0.001
    with pytest.raises(unlogit.InputError, match=r"fits all 20,000 rows.*Give at most 2,816 rows"):
        unlogit.fit(rows, answers.round(decimal_count))


def test_log_within_the_limit_is_diagnosed_in_full(monkeypatch):
    monkeypatch.setattr("unlogit.workflows.fit.MAX_SUBSET_CELLS", 100_000)
    rows, answers = build_log(3000, 70)
    answers[1234] += 0.001
    result = unlogit.fit(rows, answers)
    assert result.verdict == "mismatch" and "1,235" in " ".join(result.notes)


@pytest.mark.parametrize("saturated_count", [0, 2])
def test_bounds_from_rounded_answers_cover_each_of_many_levels(saturated_count):
    rng = np.random.default_rng(1)
    codes = np.r_[np.arange(150), np.minimum(rng.geometric(0.02, 3000), 149)]
    level_weights = np.r_[0.0, rng.normal(size=149 - saturated_count), np.full(saturated_count, 30.0)]
    rows = pd.DataFrame({"amount": rng.uniform(size=len(codes)), "region": [f"L{code:04d}" for code in codes]})
    result = unlogit.fit(rows, expit(0.3 + rows.amount.to_numpy() + level_weights[codes]).round(4))
    expected, bounds = np.r_[0.3, 1.0, level_weights[1:]], result.bounds
    assert np.all((bounds.low <= expected) & (expected <= bounds.high))
    assert np.isinf(bounds.high).sum() == saturated_count
    assert np.median(bounds.high - bounds.low) < 2e-3


def test_collinear_categories_of_many_levels_are_undetermined():
    rows, answers = build_log(3000, 150)
    rows["district"] = np.where(rows.region < "L0075", "north", "south")
    result = unlogit.fit(rows, answers)
    assert np.abs(result.model(rows) - answers).max() < 1e-9
    assert np.isinf(result.bounds.high).sum() == 76
