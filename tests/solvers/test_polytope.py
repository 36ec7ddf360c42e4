"""The polytope solver, compared with an independent linear programming solver."""

import gc

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import unlogit
from unlogit.answers.answers import Answers, Layout
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.links import LINKS
from unlogit.models.terms import Terms
from unlogit.numerics.analytic_centre import find_analytic_centre
from unlogit.numerics.matrix import Matrix
from unlogit.numerics.support_function import bound_directions
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.intervals import compute_score_intervals
from unlogit.observation.quantiser import infer_quantiser
from unlogit.solvers.design import Design
from unlogit.solvers.linear import fit_feasible_region
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.solvers.system import System


def build_random_polytope(seed, slack_scale=1.0):
    rng = np.random.default_rng(seed)
    parameter_count = int(rng.integers(2, 15))
    constraints = rng.normal(size=(8 * parameter_count, parameter_count))
    return constraints, constraints @ rng.normal(size=parameter_count) + slack_scale * rng.exponential(
        size=len(constraints)
    )


@pytest.mark.parametrize("seed", range(8))
def test_certified_extents_tightly_enclose_linprog_extents(seed):
    constraints, limits = build_random_polytope(seed)
    axes = np.eye(constraints.shape[1])
    decrease, increase = bound_directions(constraints, limits, 1.0, axes)
    true_decrease, true_increase = (
        [-linprog(sign * axis, constraints, limits, bounds=(None, None)).fun for axis in axes] for sign in (1, -1)
    )
    assert np.all(np.r_[decrease - true_decrease, increase - true_increase] >= -1e-9)
    assert np.sum(decrease + increase) < 1.3 * np.sum(np.add(true_decrease, true_increase))


def build_label_cone(class_count=5, column_count=32, row_count=900):
    """Build the feasible cone of random argmax labels, with enough parameters for block constraints."""
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(row_count), rng.uniform(-1, 1, (row_count, column_count - 1))])
    labels = (design @ rng.normal(size=(column_count, class_count))).argmax(axis=1)
    hypothesis = Hypothesis(LINKS["argmax"])
    answers = Answers(np.empty((row_count, 0)), labels, Layout("label", tuple(range(class_count)), 0))
    intervals = compute_score_intervals(hypothesis, answers, infer_quantiser(answers.values, has_surplus_answers=False))
    system = System(design, intervals, Parameters.from_link(hypothesis.link, class_count, column_count))
    terms = Terms.from_schema(Schema([Input(f"x{index}", low=-1) for index in range(column_count - 1)]))
    return system, fit_feasible_region(system, hypothesis, Design.from_terms(terms), is_coarse=True)


def test_block_matrix_operations_match_dense_matrix():
    system, cone = build_label_cone()
    indices = np.random.default_rng(1).permutation(len(system))[:500]
    matrix, weights = system.build_matrix(indices), np.linspace(1, 2, 500)
    dense, precision_root = matrix.to_dense(), matrix.factorise_gram(weights)
    assert not matrix.is_dense
    assert np.allclose(dense @ cone.centre, system.compute_values(cone.centre)[indices])
    assert np.allclose(matrix.multiply_by(cone.centre), dense @ cone.centre)
    assert np.allclose(matrix.multiply_transposed(weights), weights @ dense)
    assert np.allclose(precision_root.T @ precision_root, (dense.T * weights**2) @ dense)
    assert np.array_equal(matrix.take_rows(weights > 1.5).to_dense(), dense[weights > 1.5])


def test_large_cone_extents_enclose_linprog_extents_on_normalised_slice():
    _, cone = build_label_cone()
    axes, constraints = np.eye(len(cone.centre)), cone.constraints.to_dense()
    largest_index = np.argmax(np.abs(cone.centre))
    normaliser = axes[largest_index] * np.sign(cone.centre[largest_index])
    decrease, increase = cone.compute_extent(axes, 0.0, normaliser)
    assert decrease[largest_index] == increase[largest_index] == 0
    for index in np.flatnonzero(normaliser == 0)[::41]:
        minimum, maximum = (
            sign
            * linprog(
                sign * axes[index], constraints, cone.limits, [normaliser], [normaliser @ cone.centre], (None, None)
            ).fun
            for sign in (1, -1)
        )
        assert cone.centre[index] - decrease[index] <= minimum < maximum <= cone.centre[index] + increase[index]
        assert decrease[index] + increase[index] < 2 * (maximum - minimum)


def test_only_unbounded_directions_have_infinite_extent():
    decrease, increase = bound_directions(np.array([[1.0, 0], [-1, 0], [0, 1]]), np.array([2.0, 1, 3]), 1.0, np.eye(2))
    assert np.allclose([decrease[0], increase[0]], [1, 2], rtol=0.01)
    assert 3 <= increase[1] < decrease[1] == np.inf


@pytest.mark.parametrize("slack_scale", [1.0, 1e-9])
@pytest.mark.parametrize("seed", range(8))
def test_analytic_centre_converges_from_infeasible_start_or_detects_empty_polytope(seed, slack_scale):
    constraints, limits = build_random_polytope(seed, slack_scale)
    start, expected_slacks, prior = (
        np.zeros(constraints.shape[1]),
        np.ones(len(constraints)),
        np.eye(constraints.shape[1]) / 4,
    )
    centre = find_analytic_centre(Matrix.from_dense(constraints), limits, start, expected_slacks, prior)
    assert np.all(constraints @ centre.point < limits)
    assert (
        find_analytic_centre(Matrix.from_dense(constraints), limits - 10 * slack_scale, start, expected_slacks, prior)
        is None
    )


def test_fits_are_freed_without_a_garbage_collection():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=5)
    gc.collect()
    gc.disable()
    try:
        count_before = sum(isinstance(item, Problem) for item in gc.get_objects())
        result = unlogit.recover(lambda rows: expit(rows @ weights).round(2), rng.uniform(-1, 1, (50, 5)))
        leaked_count = sum(isinstance(item, Problem) for item in gc.get_objects()) - count_before
    finally:
        gc.enable()
    assert leaked_count < len(result.transcript.exchanges) / 2


def test_few_constraints_bound_only_the_directions_that_they_span():
    constraints = np.zeros((5, 200))
    constraints[[0, 1, 2, 3, 4], [0, 0, 1, 1, 2]] = [1, -1, 1, -1, 1]
    constraints[2:4, 0] = [1, -1]
    decrease, increase = bound_directions(constraints, np.array([1.0, 2.0, 0.5, 0.5, 3.0]), 1.0, np.eye(200))
    expected = np.array([2.0, 1.5, 1.0, 2.5])
    actual = np.r_[decrease[:2], increase[:2]]
    assert np.all(actual >= expected - 1e-9) and actual == pytest.approx(expected, rel=0.02)
    assert np.isinf(decrease[2:]).all() and np.isinf(increase[3:]).all() and increase[2] >= 3 - 1e-9
