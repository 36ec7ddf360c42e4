"""Cards in which many steps have the same points, so that a product fits the scan lines as well as two steps do."""

import numpy as np
import pytest

import unlogit


def plant_card(seed):
    rng = np.random.default_rng(seed)
    rows, jumps = rng.lognormal(1, 0.4, (1000, 10)).round(3), rng.integers(2, 15, (4, 10))
    edges = np.quantile(rows, [0.2, 0.4, 0.6, 0.8], axis=0).round(1)
    return rows, edges, lambda codes: 300.0 + ((codes[:, None] >= edges) * jumps).sum(axis=(1, 2))


@pytest.mark.parametrize("seed", range(3))
def test_steps_with_equal_points_stay_additive(seed):
    rows, edges, predict = plant_card(seed)
    result = unlogit.recover(predict, rows)
    assert result.verdict == "recovered" and result.queries < 900
    assert len(result.model.terms) == edges.size
    assert result.model(rows) == pytest.approx(predict(rows), abs=1e-8)
