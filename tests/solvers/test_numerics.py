"""Block matrices against dense ones, and a polytope's moments against rejection sampling."""

import numpy as np
import pytest

from unlogit.numerics.analytic_centre import find_analytic_centre
from unlogit.numerics.blocks import PairBlock
from unlogit.numerics.indicator_matrix import IndicatorMatrix
from unlogit.numerics.matrix import Matrix, compute_axes
from unlogit.numerics.polytope_moments import approximate_moments


def test_pair_block_acts_as_its_dense_matrix():
    rng = np.random.default_rng(0)
    values, range_indices = rng.normal(size=(80, 3)), np.sort(rng.integers(5, size=(80, 2)), axis=1)
    expected = np.zeros((80, 5, 3))
    expected[np.arange(80), range_indices[:, 1]] = -values
    expected[np.arange(80), range_indices[:, 0]] = values
    extra_rows, is_kept = rng.normal(size=(2, 15)), rng.random(82) < 0.8
    expected = np.vstack([expected.reshape(80, 15), extra_rows])[is_kept]
    matrix = Matrix([PairBlock(slice(0, 80), values, range_indices, 5)], (80, 15))
    matrix = matrix.append_rows(extra_rows).take_rows(is_kept)
    right, left, weights = rng.normal(size=(15, 4)), rng.normal(size=(len(expected), 4)), rng.random(len(expected))
    assert matrix.to_dense() == pytest.approx(expected)
    assert matrix.multiply_by(right) == pytest.approx(expected @ right)
    assert matrix.multiply_transposed(left) == pytest.approx(expected.T @ left)
    root = matrix.factorise_gram(weights)
    assert root.T @ root == pytest.approx((expected.T * weights**2) @ expected)


def test_indicator_matrix_acts_as_its_dense_matrix():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(600), rng.uniform(-1, 1, 600), 2 * np.eye(150)[np.arange(600) % 150, 1:] - 1])
    row_indices, factors, extra_rows = rng.integers(600, size=900), rng.normal(size=900), rng.normal(size=(2, 151))
    is_kept = rng.random(902) < 0.8
    expected = np.vstack([design[row_indices] * factors[:, None], extra_rows])[is_kept]
    matrix = IndicatorMatrix.from_design(design).gather_rows(row_indices, factors)
    matrix = matrix.append_rows(extra_rows).take_rows(is_kept)
    right, left, weights = rng.normal(size=(151, 4)), rng.normal(size=(len(expected), 4)), rng.random(len(expected))
    assert matrix.to_dense() == pytest.approx(expected)
    assert matrix.multiply_by(right) == pytest.approx(expected @ right)
    assert matrix.multiply_transposed(left) == pytest.approx(expected.T @ left)
    prior = np.eye(151) + right @ right.T
    root = matrix.factorise_gram(weights, prior)
    assert root.T @ root == pytest.approx((expected.T * weights**2) @ expected + prior)
    assert not np.tril(root, -1).any()
    assert IndicatorMatrix.from_design(np.column_stack([np.ones(600), rng.uniform(-1, 1, (600, 150))])) is None


def test_moments_are_nearer_to_the_mean_than_the_analytic_centre_is():
    rng = np.random.default_rng(0)
    # A cube, cut through its middle, with redundant constraints on one side.
    constraints = np.vstack([np.eye(4), -np.eye(4), rng.normal(size=(2, 4)), np.tile(np.eye(4)[0], (6, 1))])
    limits, prior = np.r_[np.ones(8), 0.0, 0.0, np.linspace(2, 4, 6)], 1e-4 * np.eye(4)
    samples = rng.uniform(-1, 1, (200_000, 4))
    samples = samples[(samples @ constraints.T <= limits).all(axis=1)]
    centre = find_analytic_centre(Matrix.from_dense(constraints), limits, np.zeros(4), np.ones(16), prior)
    moments = approximate_moments(constraints, limits, centre, prior)
    errors = [np.linalg.norm(item.point - samples.mean(axis=0)) for item in (moments, centre)]
    assert errors[0] < errors[1] / 3
    assert np.linalg.norm(compute_axes(moments.precision_root), axis=1) == pytest.approx(samples.std(axis=0), rel=0.3)
