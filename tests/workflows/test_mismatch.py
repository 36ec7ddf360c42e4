import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import unlogit
from support.logistic_target import LogisticTarget

MODEL = LogisticTarget(6)
ANSWER_FORMATTERS = {"precise": lambda p: p, "rounded": lambda p: p.round(2), "labels": lambda p: (p > 0.5).astype(int)}


def fit_target(estimator):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (400, 6))
    estimator.fit(rows, rng.random(400) < expit(2 * MODEL.compute_scores(rows) + 3 * rows[:, 0] * rows[:, 1]))
    return lambda x: estimator.predict_proba(x)[:, 1]


TARGET_BUILDERS = {
    "forest": lambda: fit_target(RandomForestClassifier(20, random_state=0)),
    "network": lambda: fit_target(MLPClassifier((12,), solver="lbfgs", alpha=1, max_iter=2000, random_state=0)),
    "kernel machine": lambda: fit_target(
        make_pipeline(Nystroem(gamma=0.5, random_state=0), LogisticRegression(alpha=0.1))
    ),
    "override": lambda: lambda x: np.where((x[:, 0] > 0) & (x[:, 1] > 0), 0.01, MODEL(x)),
}


@pytest.mark.parametrize("kind", ANSWER_FORMATTERS)
@pytest.mark.parametrize("name", TARGET_BUILDERS)
def test_non_regression_target_is_a_mismatch(name, kind):
    target = TARGET_BUILDERS[name]()
    result = unlogit.recover(lambda rows: ANSWER_FORMATTERS[kind](target(rows)), MODEL.box, budget=1000)
    rows = result.counterexamples
    assert (result.verdict, result.coef_bounds, result.intercept_bounds) == ("mismatch", None, None)
    assert np.abs(result.model(rows[:1]) - ANSWER_FORMATTERS[kind](target(rows[:1]))) > 0.01
    assert result.misfit.worst >= result.misfit.typical > 0


@pytest.mark.parametrize("amplitude", [1e-3, 1e-5, 1e-6])
def test_small_sinusoid_is_not_attributed_to_round_off_or_noise(amplitude):
    result = unlogit.recover(
        lambda x: expit(MODEL.compute_scores(x) + amplitude * np.sin(9 * x.sum(axis=1))), MODEL.box, 600
    )
    assert result.verdict == "mismatch"
    assert np.allclose(result.model.coef_[0, :1], MODEL.coef[:1], atol=0.01)


def test_quadratic_term_under_noise_is_a_mismatch():
    rng = np.random.default_rng(0)
    result = unlogit.recover(
        lambda x: expit(MODEL.compute_scores(x) + 0.4 * x[:, 0] ** 2) + rng.normal(0, 0.01, len(x)), MODEL.box, 1500
    )
    assert result.verdict == "mismatch"


@pytest.mark.parametrize(
    "draw_labels", [lambda rng, n: rng.integers(0, 2, n), lambda rng, n: rng.choice(list("abc"), n)]
)
def test_random_labels_end_in_a_mismatch(draw_labels):
    rng = np.random.default_rng(0)
    result = unlogit.recover(lambda rows: draw_labels(rng, len(rows)), MODEL.box)
    assert result.verdict == "mismatch"
    assert result.queries < 300


@pytest.mark.parametrize(("kind", "swap_query_count"), [("precise", 7), ("rounded", 40), ("labels", 60)])
def test_a_model_swapped_in_mid_run_is_reported(kind, swap_query_count):
    old, new = LogisticTarget(6), LogisticTarget(6, seed=1)
    result = unlogit.recover(
        lambda x: ANSWER_FORMATTERS[kind]((old if len(old.rows) < swap_query_count else new)(x)), old.box
    )
    assert result.verdict == "mismatch"
    assert any("changed during the run" in note for note in result.notes)


@pytest.mark.parametrize("input_count", [120, 1000])
def test_wide_model_tolerates_float32_cast_but_not_small_sinusoid(input_count):
    model = LogisticTarget(input_count, size=3 / np.sqrt(input_count))
    cast = unlogit.recover(lambda x: model(x.astype(np.float32)), model.box)
    perturbed = unlogit.recover(
        lambda x: expit(model.compute_scores(x) + 1e-4 * np.sin(5 * x[:, 3])), model.box, input_count + 100
    )
    assert (cast.verdict, perturbed.verdict) == ("recovered", "mismatch")
