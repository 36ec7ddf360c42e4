import contextlib
import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from unlogit.inputs import domain
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Curve, Level, Missing
from unlogit.models.formula.effects import parse_scaled_term, parse_terms
from unlogit.models.formula.names import parse_term_name
from unlogit.models.terms import Terms
from unlogit.utils.errors import InputError

SCHEMA = Schema(
    [
        Input("age", "integer", 18, 90),
        Input("bmi", low=15, high=50),
        Input("sbp", low=90, high=200),
        Input("smoker", "boolean"),
        Input("sex", "categorical", levels=("f", "m")),
        Input("region", "categorical", levels=("north", "south", "far east")),
        Input("income", low=0, high=1e5, missing=True),
        Input("mean radius", low=-1, high=1),
        Input("a+`b", "integer", 0, 2),
    ]
)


@pytest.mark.parametrize(
    ("formula", "expected_names"),
    [
        ("y ~ age + log(bmi) + age:smoker", "age; ln(bmi); age * smoker"),
        ("max(sbp - 110, 0) + max(0, 110 - sbp)", "(max(sbp, 110) - 110); (min(sbp, 110) - 110)"),
        ("I(age^2) + age**3 + bmi² + sqrt(bmi) + I(1/bmi)", "age^2; age^3; bmi^2; bmi^0.5; bmi^-1"),
        ("(age - 1)^2 + (age - 55)/10", "(age - 1)^2; (age - 55)"),
        ("region + missing(income)", "region=south; region=far east; missing(income)"),
        ("[age >= 65] + I(30 < bmi <= 35) + (65 > age)", "[age >= 65]; [30 < bmi <= 35]; [age < 65]"),
        ("bins(age, 50, 30)", "[30 <= age < 50]; [age >= 50]"),
        ("sex*(age + bmi)", "sex=m; age; bmi; sex=m * age; sex=m * bmi"),
        ("age:sex", "age * sex=f; age * sex=m"),
        ("sex:smoker + smoker", "sex=m * smoker; smoker"),
        ("sex:C(smoker)", "smoker=True; sex=m; sex=m * smoker=True"),
        ("(age + bmi + sbp)^2 - bmi:age", "age; bmi; sbp; age * sbp; bmi * sbp"),
        ("age + Age + age:age + bmi:age + I(age*bmi) - 1", "age; bmi * age"),
        ("mean radius + C(`a+``b`)", "mean radius; a+`b=1; a+`b=2"),
        ("region='Far East' + I(sex == m)", "region=far east; sex=m"),
        ("poly(age, 2) + np.log1p(income)", "age; age^2; ln(income + 1)"),
        ("clip(bmi, 20, 30) + log(min(bmi, 30))^2", "min(max(bmi, 20), 30); ln(min(bmi, 30))^2"),
    ],
)
def test_formula_expands_to_expected_terms(formula, expected_names):
    assert "; ".join(parse_terms(formula, SCHEMA).names) == expected_names


def test_dot_expands_to_default_terms():
    assert parse_terms(".", SCHEMA).items == Terms.from_schema(SCHEMA).items


@pytest.mark.parametrize(
    ("text", "compute_expected"),
    [
        ("(min(bmi, 30) - 25) / 5", lambda x: (np.minimum(x, 30) - 25) / 5),
        ("max(2 - bmi / 10, 0)^3", lambda x: np.maximum(2 - x / 10, 0) ** 3),
        ("log10(2 * bmi + 3) - 1", lambda x: np.log10(2 * x + 3) - 1),
        ("min(ln(bmi / 20), 0.5)", lambda x: np.minimum(np.log(x / 20), 0.5)),
        ("max(min(bmi, 20), 30)", lambda x: 30 + 0 * x),
        ("-3 / sqrt(bmi) * [bmi > 20]", lambda x: -3 / np.sqrt(x) * (x > 20)),
    ],
)
def test_scaled_term_evaluates_to_its_expression(text, compute_expected):
    codes = domain.sample_uniform(SCHEMA, 50, np.random.default_rng(0))
    value = parse_scaled_term(text, SCHEMA)
    actual = value.scale * Terms(SCHEMA, [value.term]).build_matrix(codes)[:, 0]
    np.testing.assert_allclose(actual, compute_expected(codes[:, 1]), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("agee", "Did you mean 'age'"),
        ("age +", "ends too soon"),
        ("age $ bmi", "at character 5"),
        ("log(income)", "no finite value"),
        ("sqrt(mean radius)", "no finite value"),
        ("I(1 / mean radius)", "no finite value"),
        ("sqrt(mean radius^2)", "is not a term"),
        ("log(log(age + bmi))", "is not a term"),
        ("log(region)", "is a category"),
        ("region=west", "does not take"),
        ("missing(age)", "never missing"),
        ("[50 < age < 30]", "is not a range"),
        ("exec(age)", "not a known function"),
        ("age / 0", "cannot be computed"),
        ("1", "has no terms"),
        pytest.param("(" * 5000 + "age" + ")" * 5000, "nested more than", id="deep"),
        pytest.param("age + " * 40_000, "the limit is", id="long"),
        pytest.param("*".join(f"[age > {n}]" for n in range(30)), "past the limit", id="large"),
    ],
)
def test_invalid_formula_raises_specific_error(formula, message):
    with pytest.raises(InputError, match=message):
        parse_terms(formula, SCHEMA)


TOKENS = [*"+-*/:^~.,()[]<>=`' 012", "1e999", "0.5", "age", "bmi", "sex", "income", "m"]
FUNCTION_NAMES = ["log", "sqrt", "min", "max", "I", "C", "bins", "poly", "missing", "clip"]
EXPRESSIONS = st.recursive(
    st.sampled_from(["age", "bmi", "sex", "income", ".", "0", "2", "-1", "0.5", "1e308", "1e999"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/:^<"), inner)
        | st.builds("{}({})".format, st.sampled_from(FUNCTION_NAMES), st.lists(inner, max_size=3).map(", ".join))
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.lists(st.sampled_from(TOKENS + FUNCTION_NAMES), max_size=10).map("".join) | EXPRESSIONS)
@example("clip(0, 0, age)")
@example("age * (age + 1e308)")
def test_arbitrary_text_gives_finite_terms_or_input_error(formula):
    with contextlib.suppress(InputError):
        terms = parse_terms(formula, SCHEMA)
        assert np.isfinite(terms.build_matrix(domain.sample_corners(SCHEMA, 8, np.random.default_rng(0)))).all()


SPECIAL_FRAGMENTS = st.lists(
    st.sampled_from([" * ", "=", "^2", "ln(", ")", "[", "]", " < 3", " + 1", ", 2)", "\n", "é"])
)
NUMBERS = st.sampled_from([-2.5, 1e-7, 3.0, 1e20])
ZERO_OR_NUMBERS = st.just(0.0) | NUMBERS
FACTORS = st.one_of(
    st.builds(Curve, st.just(0), st.just(-math.inf) | NUMBERS, st.just(math.inf) | NUMBERS, centre=ZERO_OR_NUMBERS),
    st.builds(Curve, st.just(0), log=st.just(True), shift=ZERO_OR_NUMBERS, centre=ZERO_OR_NUMBERS, power=NUMBERS),
    st.builds(Bin, st.just(0), NUMBERS, NUMBERS, st.booleans(), st.booleans()),
    st.builds(Bin, st.just(0), low=NUMBERS, includes_low=st.booleans()),
    st.builds(Bin, st.just(0), high=NUMBERS, includes_high=st.booleans()),
    st.builds(Level, st.just(1), st.integers(0, 2)),
    st.builds(Level, st.just(2), st.integers(0, 1)),
    st.builds(Missing, st.integers(0, 2)),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(SPECIAL_FRAGMENTS.map(lambda parts: "".join(parts[:4])), min_size=4, max_size=4),
    st.lists(FACTORS, min_size=1, max_size=3),
)
def test_term_names_round_trip_with_special_characters(fragments, factors):
    levels = (f"{fragments[2]}L{fragments[3]}", "", 1.5)
    inputs = [
        Input(f"{fragments[0]}A{fragments[1]}"),
        Input(f"{fragments[1]}B{fragments[2]}", "categorical", levels=levels),
    ]
    schema = Schema([*inputs, Input("flag", "boolean")])
    assert parse_term_name(Terms(schema, [tuple(factors)]).names[0], schema) == tuple(factors)


def test_bin_edge_round_trips_through_term_name():
    schema, term = Schema([Input("x")]), (Bin(0, low=0.1 + 0.2),)
    assert parse_term_name(Terms(schema, [term]).names[0], schema) == term
