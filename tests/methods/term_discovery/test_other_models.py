"""Term discovery must reject models that are not regressions."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVR

import unlogit

# Well below the default budget, which is at least 5,000 queries.
MAX_QUERY_COUNT = 1500


def build_range_examples(input_count):
    return np.array([[-1.0] * input_count, [1.0] * input_count])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "input_count"),
    [
        (RandomForestClassifier(20, random_state=0), 30),
        (MLPClassifier((20,), max_iter=60, random_state=0), 30),
        (MLPClassifier((8,), activation="tanh", max_iter=60, random_state=0), 4),
        (SVR(), 30),
    ],
    ids=lambda value: type(value).__name__,
)
def test_forests_networks_and_kernels_are_mismatches(model, input_count):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (300, input_count))
    model.fit(rows, (rows @ rng.normal(size=input_count) + 3 * rows[:, 0] * rows[:, 1] > 0).astype(int))
    result = unlogit.recover(model, build_range_examples(input_count))
    assert result.verdict == "mismatch"
    assert result.queries_by_phase.get("discover", 0) < MAX_QUERY_COUNT


@pytest.mark.parametrize("input_count", [2, 30])
@pytest.mark.parametrize(
    "perturb_output",
    [
        lambda x, score: expit(score + 1e-4 * np.sin(5 * x[:, 0] + 4 * x[:, 1] ** 2)),
        lambda x, score: expit(score + 1e-4 * np.sin(3 * x[:, 0])).astype(np.float32),
        lambda x, score: np.where(x[:, 0] > 0.5, 0.9, expit(score)),
        lambda x, score: np.where((x[:, 0] > 0) & (x[:, 1] > 0), 0.0, expit(score)),
        lambda x, score: np.where(x[:, 0] + x[:, 1] > 0.6, 0.5, expit(score)),
    ],
    ids=["sinusoid of two inputs", "float32 sinusoid", "rule", "rule on two inputs", "oblique rule"],
)
def test_sinusoidal_residuals_and_override_rules_are_mismatches(perturb_output, input_count):
    weights = 0.6 * np.random.default_rng(1).normal(size=input_count)
    result = unlogit.recover(lambda rows: perturb_output(rows, rows @ weights + 0.3), build_range_examples(input_count))
    assert result.verdict == "mismatch"
    assert result.queries_by_phase.get("discover", 0) < MAX_QUERY_COUNT


def test_discovery_is_skipped_for_labels():
    result = unlogit.recover(lambda rows: (rows[:, 0] ** 2 + rows[:, 1] > 0.3).astype(int), build_range_examples(2))
    assert result.verdict == "mismatch"
    assert "discover" not in result.queries_by_phase
