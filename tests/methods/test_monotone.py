"""Monotone functions of a linear score: calibrations, master scales and rating grades."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import unlogit
from support import calibrated_models as models
from unlogit.methods.dense import DenseMethod
from unlogit.methods.monotone.method import GradedScoreMethod, MonotoneMethod
from unlogit.models.transforms.steps import Steps
from unlogit.workflows import driver

WEIGHTS = np.array([1.0, -2.0, 0.5, 0.8])
ROWS = np.random.default_rng(0).uniform(-1, 1, (300, 4))
CUTOFFS, PDS = np.linspace(-2, 2, 15), np.geomspace(0.003, 0.3, 16)
CURVES = {
    "steps": lambda scores: PDS[np.searchsorted(CUTOFFS, scores)],
    "decreasing steps": lambda scores: PDS[::-1][np.searchsorted(CUTOFFS, scores)],
    "plateaus": lambda scores: np.interp(scores, CUTOFFS, PDS[2 * (np.arange(15) // 2)]),
    "straight pieces": lambda scores: np.interp(scores, [-4, -1, 0, 0.5, 4], [100, 150, 300, 320, 900]),
}


@pytest.fixture
def without_discovery(monkeypatch):
    """Term discovery takes seconds to fail, and could itself explain a planted rule."""
    monkeypatch.setattr(driver.run_recovery, "__defaults__", ((DenseMethod(), GradedScoreMethod(), MonotoneMethod()),))


@pytest.mark.parametrize(
    ("fit_model", "name", "description"),
    [
        (models.fit_isotonic, "German credit", "a monotone calibration"),
        (models.fit_isotonic, "breast cancer", "a monotone calibration"),
        (models.fit_master_scale, "diabetes", "a scale of 14 values"),
        (models.fit_master_scale, "RAND health insurance", "a scale of"),  # the dense method fits it as labels
    ],
)
def test_fitted_calibration_is_recovered(fit_model, name, description):
    case = fit_model(name)
    result = unlogit.recover(case.predict, case.rows, seed=0)
    assert result.verdict == "recovered" and description in result.sentence()
    assert result.queries <= 1500 and models.measure_agreement(result, case) >= 0.995


def test_grades_over_a_scorecard_of_20_inputs_are_recovered():
    case = models.fit_rating_grades("German credit")
    result = unlogit.recover(case.predict, case.rows, seed=0)
    assert result.verdict == "recovered" and result.model.layout.classes in (models.GRADES, models.GRADES[::-1])
    assert result.queries <= 8000 and models.measure_agreement(result, case) >= 0.99


@pytest.mark.parametrize("curve_name", CURVES)
def test_bounds_contain_the_true_direction(curve_name, without_discovery):
    result = unlogit.recover(lambda rows: CURVES[curve_name](rows @ WEIGHTS), ROWS, seed=1)
    expected = WEIGHTS * result.model.weights[0, 2] / WEIGHTS[1]
    assert result.verdict == "recovered"
    assert np.all((result.bounds.low[0, 1:] - 1e-12 <= expected) & (expected <= result.bounds.high[0, 1:] + 1e-12))


@pytest.mark.parametrize("curve_name", ["steps", "plateaus"])
@pytest.mark.parametrize(
    "compute_shift",
    [lambda rows: 0.4 * (rows[:, 0] > 0.6) * (rows[:, 2] > 0.5), lambda rows: 0.01 * rows[:, 0] * rows[:, 1]],
    ids=["rare rule", "weak product"],
)
def test_score_that_is_not_linear_is_a_mismatch(curve_name, compute_shift, without_discovery):
    result = unlogit.recover(lambda rows: CURVES[curve_name](rows @ WEIGHTS + compute_shift(rows)), ROWS, seed=0)
    assert result.verdict == "mismatch"


def test_scale_that_fits_only_within_roundoff_is_rejected(without_discovery):
    """No weights order these 96 rows, but some tie the rows that are out of order to within `SCORE_SLACK`."""
    rows = pd.DataFrame(np.indices((3, 4, 4, 2)).reshape(4, -1).T, columns=list("abcd")).astype({"a": str, "b": str})
    weights = np.random.default_rng(13).normal(size=4)

    def predict(frame):
        codes = frame.astype(int).to_numpy()
        scores = codes @ weights + (codes[:, 0] == 1) * (codes[:, 2] < 2)
        return np.interp(scores, np.linspace(-4, 4, 16), np.linspace(0.05, 0.9, 8).repeat(2)).round(4)

    assert unlogit.recover(predict, rows, seed=0).verdict == "mismatch"


def test_logistic_regression_on_few_totals_is_left_to_term_discovery(monkeypatch):
    monkeypatch.setattr(driver.run_recovery, "__defaults__", ((DenseMethod(), GradedScoreMethod()),))
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(2, size=(200, 10))).add_prefix("x").assign(age=rng.integers(20, 90, 200))

    def predict(frame):
        return expit(0.4 * (frame.drop(columns="age").sum(axis=1) + 2 * (frame.age >= 65)) - 3).to_numpy()

    result = unlogit.recover(predict, rows, seed=0)
    assert result.queries < 250 and not result.model.transforms


def test_stated_terms_are_recovered_under_a_scale():
    rows = pd.DataFrame(ROWS[:, :3] + 1.2, columns=list("abc"))

    def predict(frame):
        return CURVES["steps"](frame.a * frame.b + np.log(frame.c) - 1)

    result = unlogit.recover(predict, rows, terms="a:b + log(c)", seed=0)
    assert result.verdict == "recovered" and np.mean(result.model(rows) == predict(rows)) >= 0.995


def test_small_budget_is_kept_and_gives_no_recovered_verdict():
    result = unlogit.recover(lambda rows: CURVES["steps"](rows @ WEIGHTS), ROWS, budget=180, seed=0)
    assert result.queries <= 180 and result.verdict in ("partial", "unverified")
    assert isinstance(result.model.transforms[0], Steps)


def test_smooth_calibration_is_a_close_copy():
    case = models.fit_beta_calibration("German credit")
    result = unlogit.recover(case.predict, case.rows, seed=0)
    assert result.verdict == "mismatch" and result.bounds is None and "monotone calibration" in result.sentence()
    assert models.measure_agreement(result, case) == 1


def test_named_grades_are_bands_although_their_first_order_is_wrong():
    case = models.fit_linear_grades("diabetes")
    result = unlogit.recover(case.predict, case.rows, seed=0)
    assert result.verdict == "recovered" and result.model.family.family == "bands" and result.queries < 600
