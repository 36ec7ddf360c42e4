import numpy as np
import pytest
from scipy import special

import unlogit
from unlogit import defences
from unlogit.verification.agreement import EvaluationSet
from unlogit.workflows.audit.attacker import ThreatModel, iterate_attacker_models
from unlogit.workflows.audit.plain_fit import _fit_ridges

WEIGHTS = np.array([2.0, -1.5, 1.0, 0.7, -2.2])
SIGMA, BUDGET = 0.02, 40_000


def test_averaged_noisy_answers_count_every_query_and_converge():
    rng, batch_sizes = np.random.default_rng(0), []
    model = unlogit.recover(lambda rows: special.expit(rows @ WEIGHTS), np.array([[-1.0] * 5, [1.0] * 5])).model
    predict_noisy = defences.fresh_noise(model.predict_proba, SIGMA, seed=0)

    def predict_and_count(rows):
        batch_sizes.append(len(rows))
        return predict_noisy(rows)

    threat_model = ThreatModel("noisy", noise="output", clipped_noise_sigma=SIGMA)
    evaluation_set, errors = EvaluationSet.from_model(model, rng), {}
    for query_count, copy in iterate_attacker_models(
        evaluation_set, model.terms, predict_and_count, threat_model, rng, budget=BUDGET
    ):
        assert query_count == sum(batch_sizes)
        errors[query_count] = np.abs(copy.weights - model.weights).max()
    assert max(errors) == BUDGET
    # An answer on the boundary measures the score to 4σ, so the standard error of a weight is at least this.
    assert errors[BUDGET] < 10 * 4 * SIGMA / np.sqrt(BUDGET)


@pytest.mark.parametrize(("row_count", "column_count"), [(200, 20), (21, 20), (10, 20)])
def test_ridge_fit_with_a_negligible_penalty_is_the_minimum_norm_solution(row_count, column_count):
    rng = np.random.default_rng(0)
    features, scores = rng.normal(size=(row_count, column_count)), rng.normal(size=(row_count, 1))
    expected = np.linalg.lstsq(features - features.mean(axis=0), scores - scores.mean(), rcond=1e-9)[0]
    assert _fit_ridges(features, scores, np.ones(row_count), [1e-10])[0][0, 1:] == pytest.approx(
        expected[:, 0], rel=1e-5
    )
