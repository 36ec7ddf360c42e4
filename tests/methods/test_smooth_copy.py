"""Close copies of averages of regressions."""

import numpy as np
import pytest
from scipy.special import expit

import unlogit
from support import calibrated_models as models
from unlogit.methods.dense import DenseMethod
from unlogit.methods.surrogate.smooth_copy import SmoothCopyMethod
from unlogit.workflows import driver

ROWS = np.random.default_rng(0).uniform(-1, 1, (300, 4))


@pytest.mark.parametrize(
    ("fit_model", "name"),
    [(models.fit_calibrated_ensemble, "German credit"), (models.fit_zero_inflated_poisson, "wine")],
)
def test_average_is_a_close_copy_without_bounds(fit_model, name):
    case = fit_model(name)
    result = unlogit.recover(case.predict, case.rows, seed=0)
    assert result.verdict == "mismatch" and result.bounds is None
    assert "approximate copy" in result.sentence() and "tanh units" in result.sentence()
    assert result.queries <= 2000 and models.measure_agreement(result, case) == 1


@pytest.fixture
def without_discovery(monkeypatch):
    monkeypatch.setattr(driver.run_recovery, "__defaults__", ((DenseMethod(), SmoothCopyMethod()),))


def test_bagged_logits_that_mostly_saturate_are_copied(without_discovery):
    case = models.fit_bagged_logits("breast cancer", has_all_inputs=True)
    result = unlogit.recover(case.predict, case.rows, seed=0)
    assert result.queries <= 2000 and models.measure_agreement(result, case) == 1


@pytest.mark.parametrize(
    "predict",
    [
        lambda rows: expit(rows.sum(axis=1) + (rows[:, 0] > 0.5) * (rows[:, 1] > 0)),
        lambda rows: np.sin(1e4 * rows @ [1.0, 2.0, 3.0, 4.0]),
    ],
    ids=["override rule", "random function"],
)
def test_search_gives_up_early_on_a_target_that_is_not_smooth(predict, without_discovery):
    result = unlogit.recover(predict, ROWS, seed=0)
    assert result.verdict == "mismatch" and "tanh" not in result.sentence() and result.queries < 300
