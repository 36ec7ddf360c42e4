"""The contract of every recovery method. A new method needs an entry in CASES: a target that only it solves."""

import ast
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import unlogit
from support.explained_models import build_box_rows, plant_linear_model, serve_contributions
from support.logistic_target import build_unit_box
from support.released_targets import (
    ROWS,
    TEXTS,
    WIDE_ROWS,
    predict_points,
    predict_precise,
    predict_sparse,
    predict_text,
)
from unlogit.inputs.schema import infer_schema
from unlogit.methods.dense import DenseMethod, ManyClassesMethod, NoiseMethod
from unlogit.methods.explanations.method import ExplanationMethod
from unlogit.methods.high_dimensional.method import HighDimensionalMethod
from unlogit.methods.learned_copy.method import LearnedCopyMethod
from unlogit.methods.monotone.method import GradedScoreMethod, MonotoneMethod
from unlogit.methods.offsets import OffsetMethod
from unlogit.methods.output_forms import OutputFormDiscoveryMethod, OutputFormMethod
from unlogit.methods.registry import METHODS
from unlogit.methods.surrogate.smooth_copy import SmoothCopyMethod
from unlogit.methods.term_discovery.method import PointsCardMethod, TermDiscoveryMethod
from unlogit.methods.text.method import TextMethod
from unlogit.methods.trees.method import NearlyAdditiveTreeMethod, TreeMethod
from unlogit.methods.unit_norm import UnitNormMethod
from unlogit.observation.options import Options
from unlogit.oracle.oracle import Oracle
from unlogit.targets.function import FunctionTarget
from unlogit.workflows.driver import run_recovery, start_run


def build_noisy_target():
    rng = np.random.default_rng(0)
    return lambda rows: expit(rows @ [1.0, -2.0]) + rng.normal(0, 0.002, len(rows))


def predict_nearest_direction(rows):
    directions = np.random.default_rng(0).normal(size=(3, 14))
    return (rows @ (directions / np.linalg.norm(directions, axis=0))).argmax(axis=1)


def predict_total(rows):
    return 400 + 12 * (rows.age >= 65) + 7 * (rows.bmi > 30)


def predict_master_scale(rows):
    return np.geomspace(0.003, 0.3, 16)[np.searchsorted(np.linspace(-2, 1, 15), rows @ [1.0, -2.0, 0.5])]


def predict_binned_grade(rows):
    points = (rows > 0.3) @ [1.0, -2.1, 0.6] + (rows > 0.8) @ [-1.7, 1.4, 2.5]
    return np.array(list("ABCD"))[np.searchsorted([-1.2, 0.2, 1.3], points)]


def predict_leaf(rows):
    a, b, c = np.asarray(rows).T
    return np.where(a < 0.3, np.where(b < 0.6, 0.0, 0.37), np.where(c < 0.45, 1.0, 0.81))


def predict_average(rows):
    return expit(rows @ [[1.0, 2.0], [-2.0, -1.0], [0.5, 1.5]]).mean(axis=1)


EXPLAINED_MODEL = plant_linear_model(build_box_rows(5))
# By method: a factory of its target, the inputs and the tolerance.
CASES = {
    TextMethod: (lambda: predict_text, TEXTS, 1e-3),
    ExplanationMethod: (lambda: serve_contributions(EXPLAINED_MODEL), EXPLAINED_MODEL.rows, 1e-3),
    HighDimensionalMethod: (lambda: predict_sparse, WIDE_ROWS, 1e-3),
    DenseMethod: (lambda: predict_precise, ROWS, 1e-3),
    NoiseMethod: (build_noisy_target, build_unit_box(2), 0.01),
    PointsCardMethod: (lambda: predict_total, ROWS, 1e-3),
    OutputFormMethod: (lambda: lambda rows: np.exp(rows.age / 40 + rows.bmi / 30) + 35, ROWS, 1e-3),
    OffsetMethod: (lambda: lambda rows: rows.bmi * np.exp(rows.age / 40), ROWS, 1e-3),
    UnitNormMethod: (lambda: lambda rows: rows @ [1, -2, 3] / np.linalg.norm(rows, axis=1), build_unit_box(3), 1e-3),
    OutputFormDiscoveryMethod: (lambda: lambda rows: 1 / (1 + (rows.age >= 50) + rows.bmi / 30), ROWS, 1e-3),
    TermDiscoveryMethod: (lambda: predict_points, ROWS, 1e-3),
    ManyClassesMethod: (lambda: predict_nearest_direction, build_unit_box(3), 0.1),
    GradedScoreMethod: (lambda: predict_master_scale, build_unit_box(3), 1e-3),
    MonotoneMethod: (lambda: predict_binned_grade, build_unit_box(3), 10.0),
    TreeMethod: (lambda: predict_leaf, build_unit_box(3), 1e-3),
    NearlyAdditiveTreeMethod: (lambda: predict_leaf, build_unit_box(3), 1e-3),
    LearnedCopyMethod: (lambda: lambda rows: np.sin(3 * np.prod(np.asarray(rows), axis=1)), build_unit_box(3), 1e-3),
    SmoothCopyMethod: (lambda: predict_average, build_unit_box(3), 1e-3),
}
each_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)


def start_case(method, budget=3000, check_rows=None):
    build_target, inputs, tolerance = CASES[type(method)]
    oracle = Oracle(FunctionTarget(build_target()), infer_schema(inputs), budget)
    return start_run(oracle, None, Options(tolerance, check_rows=check_rows), np.random.default_rng(0))


# A copy has no bounds, so it is never a solution. The tests in tests/methods measure it.
@pytest.mark.parametrize(
    "method",
    [item for item in METHODS if type(item) not in (SmoothCopyMethod, LearnedCopyMethod)],
    ids=lambda method: type(method).__name__,
)
def test_method_solves_its_case_after_a_test_by_the_verifier(method):
    context = start_case(method)
    result = run_recovery(context, METHODS[: METHODS.index(method) + 1])
    assert result.verdict == "recovered" and result.check.rows <= len(context.verification.answer_indices)
    assert set(context.oracle.get_phases()[context.verification.answer_indices]) == {"check"}
    assert result.history[-1] == (context.oracle.query_count, result.bounds.width)


@each_method
def test_method_is_unverified_without_test_rows(method):
    result = run_recovery(start_case(method, check_rows=0))
    assert result.verdict != "recovered" and result.check is None


@each_method
@pytest.mark.parametrize("budget", [1, 7, 45, 150])
def test_method_ends_with_a_result_within_any_budget(method, budget):
    context = start_case(method, budget)
    result = run_recovery(context)
    assert context.oracle.query_count <= budget and np.isfinite(result.model.weights).all()


@each_method
def test_skip_reason_makes_no_query(method):
    for other in METHODS:
        context = start_case(other)
        query_count = context.oracle.query_count
        method.get_skip_reason(context)
        assert context.oracle.query_count == query_count


def test_only_the_verdict_module_and_the_file_reader_construct_a_result():
    source_directory = Path(unlogit.__file__).parent
    paths = {
        path.relative_to(source_directory).as_posix()
        for path in source_directory.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Result"
    }
    assert paths == {"verification/verdict.py", "serialization/result_file.py"}
