import contextlib
import csv

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.models import INJECTION_SCHEMA, build_all_term_kinds, build_planted_model, sample_test_codes
from unlogit.importers.coefficient_table import DocumentedModel, read_coefficients, write_coefficients
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.formula.effects import parse_terms
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.results.result import Bounds
from unlogit.utils.errors import InputError

SCHEMA = Schema(
    [
        Input("age", "integer", 18, 90),
        Input("debt ratio", high=5, missing=True),
        Input("home", "categorical", levels=("own", "rent", "other")),
    ]
)


@pytest.fixture(scope="module")
def table_reader(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "model.csv"

    def read_table_text(text):
        path.write_text(text, encoding="utf-8")
        return read_coefficients(path, SCHEMA)

    return read_table_text


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("family", LINKS)
def test_model_round_trips(tmp_path, family, suffix):
    model = build_planted_model(family, build_all_term_kinds(), unit=100.0)
    write_coefficients(model, Bounds(model.weights - np.inf, model.weights + 1, np.inf), tmp_path / f"m.{suffix}")
    documented = read_coefficients(tmp_path / f"m.{suffix}", INJECTION_SCHEMA)
    assert (documented.model.family, documented.model.unit, documented.model.layout) == (
        model.family,
        100,
        model.layout,
    )
    assert documented.is_link_stated
    assert set(documented.model.terms) == set(model.terms)
    np.testing.assert_allclose(
        documented.model.compute_scores(sample_test_codes(INJECTION_SCHEMA)),
        model.compute_scores(sample_test_codes(INJECTION_SCHEMA)),
        atol=1e-12,
    )
    assert documented.rounding_errors.max() < 1e-10


def test_no_cell_is_a_formula(tmp_path):
    for suffix in ("csv", "xlsx"):
        write_coefficients(build_planted_model("softmax", build_all_term_kinds()), None, tmp_path / f"m.{suffix}")
    assert {cell.data_type for row in openpyxl.load_workbook(tmp_path / "m.xlsx").active for cell in row} == {"s", "n"}
    with open(tmp_path / "m.csv", encoding="utf-8-sig", newline="") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row[:2])


def test_binned_model_is_written_with_reference_rows(tmp_path):
    terms = parse_terms("bins(age, 25, 40) + home", SCHEMA)
    write_coefficients(Model(terms, LINKS["identity"], np.array([[500.0, 10, 25, -5, 2]])), None, tmp_path / "m.csv")
    assert (tmp_path / "m.csv").read_text().splitlines() == [
        "term,class,coefficient,low,high,note,link,unit,classes",
        "intercept,,500.0,,,,identity,1.0,",
        "[age < 25],,0,,,reference,,,",
        "[25 <= age < 40],,10.0,,,,,,",
        "[age >= 40],,25.0,,,,,,",
        "home=own,,0,,,reference,,,",
        "home=rent,,-5.0,,,,,,",
        "home=other,,2.0,,,,,,",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "term,coefficient\nintercept,500\n[25 <= age < 40],10\nage >= 40,25\nhome=rent,-5\nhome=other,-5\n"
        "missing(debt ratio),3\n",
        "Scorecard v2\n\nTerm;Points\nHOME: Own;5,0\nAge [18, 25);-10\n"
        "age 25-39;ref\nage 40+;15\n(Intercept);505\nDebt_Ratio=missing;3\n",
        'variable,bin,points\nbasepoints,,490\nage,"[-inf,25.0)",5\n,"(24,39]",15\n,≥ 40,30\nhome,own,5\n'
        'home,"rent%,%other",0\ndebt ratio,missing,3\n',
        "term,coef\nconst,500\nage<25,0\n25<=age<40,10\n[age>39],25\nhome[T.rent],-5\nhome_other,-5\n"
        "missing(`debt ratio`) / 2,6\n",
    ],
)
def test_scorecard_notations_give_the_same_scores(table_reader, text):
    age, debt, home = (codes := sample_test_codes(SCHEMA)).T
    points = 500 + 10 * (age >= 25) + 15 * (age >= 40) - 5 * (home > 0) + 3 * np.isnan(debt)
    assert np.array_equal(table_reader(text).model.compute_scores(codes)[:, 0], points)


def test_rounding_is_half_the_last_digit_written(table_reader):
    documented: DocumentedModel = table_reader(
        "term,coefficient\nintercept,-3\nage / 10,0.250\ndebt ratio,1.5e-3\nhome=rent,0\n"
    )
    np.testing.assert_allclose(documented.rounding_errors, [[0.5, 5e-5, 5e-5, 5e-5]])
    assert (documented.is_link_stated, documented.model.link) == (False, "logit")


def test_short_number_in_an_unrounded_table_is_exact(table_reader):
    documented: DocumentedModel = table_reader("term,coefficient\nintercept,0.1234567890123456\nage,1\n")
    assert documented.rounding_errors.max() < 1e-10


def test_rows_may_be_unordered_and_omit_the_reference_class(table_reader):
    documented: DocumentedModel = table_reader(
        "class,term,coefficient,link,classes\nc,age,2,,\nb,age,1,Softmax,a | b | c\nC,intercept,5,,\n"
    )
    assert documented.model.weights.tolist() == [[0, 0], [0, 1], [5, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("term,coefficient\nagee,1\n", "line 2.*Did you mean 'age'"),
        ("term,coefficient\nage,1\nAge,2\n", "line 3.*line 2 has too"),
        ("term,coefficient\nage,1\nhome=rent,\n", "line 3.*an empty cell"),
        ("term,coefficient\ndebt ratio 1-2,1\n", "which ends belong"),
        ("term,coefficient\nlog(debt ratio),1\n", "no finite value"),
        ("term,coefficient,link\nage,1,logit\nhome=rent,1,probit\n", "line 3.*State it once"),
        ("term,coefficient,link\nage,1,robit\n", "Use one of logit"),
        ("term,importance\nage,1.1\n", "no column 'coefficient'"),
    ],
)
def test_invalid_table_raises_with_the_cause(table_reader, text, message):
    with pytest.raises(InputError, match=message):
        table_reader(text)


TERMS = st.lists(st.sampled_from(["age", "home", "rent", "intercept", *" =:[]()<,-+25"]), max_size=6).map("".join)
NUMBERS = st.sampled_from(["", "1", "-0.5", "1e999", "0e9999999999999999999999", "ref", "5%", "x"])
CLASSES = st.sampled_from(["", "a", "b", "1", "above a"])
SETTINGS = st.sampled_from(["\t", "\t", "softmax\ta | b", "ordinal\ta | b | c", "\t[[1], {}]", "log\t1", "argmax\t"])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.just("age") | TERMS, NUMBERS, CLASSES, SETTINGS).map("\t".join), min_size=1, max_size=3))
def test_any_table_gives_a_valid_model_or_an_input_error(table_reader, rows):
    with contextlib.suppress(InputError):
        model = table_reader("term\tcoefficient\tclass\tlink\tclasses\n" + "\n".join(rows)).model
        assert len(model.score_names) == len(model.weights)
        assert len(model.format_answers(model.compute_scores(sample_test_codes(SCHEMA, 2)))) == 10
