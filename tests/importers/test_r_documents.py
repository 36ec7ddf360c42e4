"""Files that R wrote, against R's fitted values. r_documents/generate.R writes them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.documents import assert_scores_within_rounding, read_document_text
from unlogit.importers.documents import is_document, read_document
from unlogit.inputs.schema import infer_schema
from unlogit.models.links import LINKS
from unlogit.utils.errors import InputError

DIRECTORY = Path(__file__).parent / "r_documents"
ROWS, EXPECTED = pd.read_csv(DIRECTORY / "rows.csv"), pd.read_csv(DIRECTORY / "expected.csv")
SCHEMA = infer_schema(ROWS)
LOGIT_TEXT = (DIRECTORY / "logit.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("file_name", "fit_name", "link", "is_link_stated"),
    [
        ("probit.txt", "probit", "probit", True),
        ("logit.txt", "logit", "logit", True),
        ("cloglog.txt", "cloglog", "cloglog", True),
        ("linear.txt", "linear", "identity", True),
        ("poisson.txt", "poisson", "log", True),
        ("negative_binomial.txt", "negative_binomial", "log", True),
        ("cox.txt", "cox", "log", False),
        ("logit_coef.csv", "logit", "logit", False),
        ("logit_coef2.csv", "logit", "logit", False),
        ("logit_vector.csv", "logit", "logit", False),
        ("logit_tibble.txt", "logit", "logit", False),
        ("probit_tidy.csv", "probit", "probit", False),
    ],
)
def test_document_gives_the_fitted_values(file_name, fit_name, link, is_link_stated):
    assert is_document(DIRECTORY / file_name)
    documented = read_document(DIRECTORY / file_name, SCHEMA)
    assert documented.is_link_stated == is_link_stated
    assert documented.model.link == ("logit" if file_name == "probit_tidy.csv" else link)
    assert (documented.unreachable_terms, documented.edge_errors, documented.has_points) == ((), {}, False)
    assert documented.rounding_errors.max() < 0.006
    assert_scores_within_rounding(documented, ROWS.head(20), LINKS[link].apply_link(EXPECTED[fit_name].to_numpy()))


def test_cut_takes_the_unrounded_edge_from_its_call():
    documented = read_document(DIRECTORY / "probit.txt", SCHEMA)
    assert {"[800 < income <= 1234.5]", "[income > 1234.5]"} < set(documented.model.term_names)
    assert any("I(2 * age)" in note and "NA" in note for note in documented.notes)


def test_cut_without_literal_breaks_has_edges_of_three_digits(tmp_path):
    documented = read_document_text(tmp_path, 'term,estimate\n"cut(income, b)(25,1e+03]",1\n', SCHEMA)
    assert documented.edge_errors == {(1, 25): 0.05, (1, 1000): 5}


def test_multinomial_table_gets_its_reference_class():
    model = read_document(DIRECTORY / "multinomial_tidy.csv", SCHEMA).model
    np.testing.assert_allclose(model.predict_proba(ROWS.head(20)), EXPECTED.filter(like="multinomial"), atol=1e-9)


def test_exponentiated_estimates_are_taken_as_written_with_a_note():
    documented = read_document(DIRECTORY / "logit_exponentiated.csv", SCHEMA)
    assert (documented.model.weights > 0).all()
    assert any("odds ratio" in note for note in documented.notes)
    assert not read_document(DIRECTORY / "logit_coef.csv", SCHEMA).notes


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: "".join(f"## {line}\n" for line in text.splitlines()),
        lambda text: "Model 7\n> summary(fit)\n" + text.replace("\n", "\r\n") + "> \n",
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("  ", "\t"),
    ],
)
def test_pasted_summary_gives_the_same_weights(tmp_path, convert_text):
    documented = read_document_text(tmp_path, convert_text(LOGIT_TEXT), SCHEMA, ".txt")
    assert documented.is_link_stated
    assert np.array_equal(documented.model.weights, read_document(DIRECTORY / "logit.txt", SCHEMA).model.weights)


@pytest.mark.parametrize("family", ["chosen_family", "binomial(link = chosen_link)"])
def test_link_in_a_variable_is_not_stated(tmp_path, family):
    text = LOGIT_TEXT.replace("family = binomial", f"family = {family}")
    assert not read_document_text(tmp_path, text, SCHEMA, ".txt").is_link_stated


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("family = binomial", "family = quasi(link = power(1/3))", r"link 'power\(1/3\)'"),
        ("family = binomial", 'contrasts = list(home = "contr.sum")', "treatment contrasts"),
        ("glm(", "polr(", "'polr', which is not supported"),
        ("\nsmokerTRUE", "\nPage 2\nsmokerTRUE", "'Page 2' is not a term followed by 4 numbers"),
        ("\nsmokerTRUE", "\n\nPage 2\nsmokerTRUE", "other text separates it"),
        ("\nsmokerTRUE", "\npoly(age, 2)1", "orthogonal"),
        ("\nsmokerTRUE", "\nns(age, 3)1", r"ns\(\) depends on the training data"),
        ("\nsmokerTRUE", "\nscale(age)", r"scale\(\) depends on the training data"),
        ("\nsmokerTRUE", "\nordered(grade).L", "polynomial contrasts"),
        ("\nsmokerTRUE", "\nhome.Q", "polynomial contrasts"),
        ("\nincome", "\nhomeValue", "neither an input nor a known level of 'home'"),
        ("\n`debt ratio`", "\nhomeValue", "neither an input nor a known level of 'home'"),
        ("\n`debt ratio`", "\nhome_value", "neither an input nor a known level of 'home'"),
        ("\nincome", "\nhomerent:agee", "Did you mean 'age'"),
        ("Estimate", "", "no table of coefficients"),
        ("AIC", LOGIT_TEXT, "a second table"),
    ],
)
def test_unsupported_summary_is_refused_by_name(tmp_path, old, new, message):
    assert old in LOGIT_TEXT
    with pytest.raises(InputError, match=message):
        read_document_text(tmp_path, LOGIT_TEXT.replace(old, new), SCHEMA, ".txt")


def test_level_that_the_schema_lacks_is_unreachable():
    documented = read_document(DIRECTORY / "logit.txt", infer_schema(ROWS[ROWS.home != "own"]))
    assert documented.unreachable_terms == ("homeown", "homeown:`debt ratio`")


def test_digit_after_an_integer_input_is_a_level_unless_the_input_is_also_a_number(tmp_path):
    documented = read_document_text(tmp_path, "term,estimate\ngrade2,1\ngrade3,2\n", SCHEMA)
    assert documented.model.term_names == ("grade=2", "grade=3")
    with pytest.raises(InputError, match="neither an input nor a known level"):
        read_document_text(tmp_path, "term,estimate\ngrade,1\ngrade2,2\n", SCHEMA)
