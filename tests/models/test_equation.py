import numpy as np

from support.calculators import (
    build_boolean_inputs,
    build_categorical_input,
    build_continuous_input,
    build_integer_input,
)
from unlogit import Model, Schema
from unlogit.models.equation import equation
from unlogit.models.factors import Bin, Curve, Level, Missing
from unlogit.models.links import LINKS
from unlogit.models.points import PointsRow, points_table
from unlogit.models.terms import Terms

SCHEMA = Schema(
    [
        build_integer_input("age", 18, 80, unit="years", missing=True),
        build_categorical_input("sex", "f", "m"),
        build_continuous_input("x", 1, 9),
        *build_boolean_inputs("owner"),
    ]
)


def build_model(weights, intercept, link="identity", unit=1.0):
    return Model(Terms(SCHEMA, list(weights)), LINKS[link], np.array([[intercept, *weights.values()]]), unit=unit)


def test_equation_includes_link_names_and_units():
    text = equation(build_model({(Curve(0, log=True),): 2.5, (Level(1, 1),): -0.25}, -9.0, "cloglog", 100))
    assert text.splitlines() == [
        "probability in percent = 100 * (1 - exp(-exp(score)))",
        "",
        "score = -9",
        "    + 2.5 * ln(age)",
        "    - 0.25 * [sex=m]",
        "",
        "with age in years",
    ]


def test_each_group_has_a_separate_equation():
    shared = {(Curve(0),): 1.0, (Curve(2),): 2.0, (Curve(3),): 3.0}
    male = {(*term, Level(1, 1)): change for term, change in zip(shared, (0.5, -2.0, 1.0), strict=True)}
    _, female_part, male_part, _ = equation(build_model(shared | male | {(Level(1, 1),): 4.0}, 1.0)).split("\n\n")
    assert female_part == "score[sex=f] = 1\n    + 1 * age\n    + 2 * x\n    + 3 * owner"
    assert male_part == "score[sex=m] = 5\n    + 1.5 * age\n    + 4 * owner"


def test_points_table_lists_reference_bins_and_accumulates_steps():
    weights = {(Bin(0, 30),): 5.0, (Bin(0, 50, includes_low=False),): 2.0, (Missing(0),): -3.0, (Curve(3),): 8.0}
    assert points_table(build_model(weights, 500 + 1e-13)) == [
        PointsRow("", "base", 500),
        PointsRow("age", "age < 30", 0),
        PointsRow("age", "30 <= age <= 50", 5),
        PointsRow("age", "age > 50", 7),
        PointsRow("age", "missing", -3),
        PointsRow("owner", "False", 0),
        PointsRow("owner", "True", 8),
    ]


def test_points_table_is_none_for_linear_or_interaction_terms():
    assert points_table(build_model({(Bin(0, 30),): 5.0, (Curve(2),): 1.0}, 0.0)) is None
    assert points_table(build_model({(Bin(0, 30), Level(1, 1)): 5.0}, 0.0)) is None
