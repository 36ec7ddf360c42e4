import numpy as np
import pytest
from scipy import sparse

import unlogit
from support.explained_models import build_box_rows, count_solving_queries, plant_linear_model, serve_reasons
from unlogit.methods.explanations.equations import build_system
from unlogit.methods.explanations.sparse_system import build_inequalities


# Weights that span many orders of magnitude make the factorisation use QR.
@pytest.mark.parametrize("dense_row_weight", [1.0, 1e9])
def test_sparse_system_equals_the_dense_one(dense_row_weight):
    rng = np.random.default_rng(0)
    sparse_rows = sparse.random_array((600, 120), density=0.015, format="csr", rng=rng)
    actual = build_inequalities(sparse_rows, rng.normal(size=(20, 120)), -1.0)
    expected = build_system(actual.design, actual.intervals.low, actual.intervals.high)
    assert type(actual) is not type(expected)
    theta, extra_row = rng.normal(size=120), rng.normal(size=(1, 120))
    assert actual.compute_values(theta) == pytest.approx(expected.compute_values(theta))
    assert actual.estimate_spreads(np.eye(120)) == pytest.approx(expected.estimate_spreads(np.eye(120)))
    indices, signs = rng.permutation(620)[:500], rng.choice([-1.0, 1.0], 500)
    weights = np.r_[np.where(indices < 600, 1.0, dense_row_weight), 1.0]
    matrix, dense = (system.build_matrix(indices, signs).append_rows(extra_row) for system in (actual, expected))
    assert matrix.multiply_by(theta) == pytest.approx(dense.multiply_by(theta))
    assert matrix.multiply_transposed(weights) == pytest.approx(dense.multiply_transposed(weights))
    # A triangular factor is unique up to the signs of its rows.
    roots = [np.abs(item.factorise_gram(weights, np.eye(120))) for item in (matrix, dense)]
    assert roots[0] == pytest.approx(roots[1], rel=1e-5, abs=1e-5)


def test_reasons_recover_a_model_whose_inequalities_are_sparse():
    model = plant_linear_model(build_box_rows(110))
    result = unlogit.recover(serve_reasons(model), model.rows)
    error, is_bounded = model.measure_error(result)
    assert result.verdict == "recovered" and is_bounded and error < 1e-4
    assert count_solving_queries(result) < 4 * 110
