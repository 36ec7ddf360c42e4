"""What a reader can learn from a page, and cannot from one made to be shared."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import unlogit
from support import report_cases as cases
from support.report_cases import CASE_NAMES, build_case, get_text, parse_report
from unlogit import Input, Schema
from unlogit.results.row_display import MAX_INPUT_COUNT

ROWS = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (40, 2)), columns=["x", "y"])


def read_displayed_row(article):
    return {item.dt.text: item.dd.text for item in article.select(".values div")}


@pytest.mark.parametrize("name", CASE_NAMES)
def test_page_avoids_internal_terms(name):
    page = parse_report(build_case(name))
    assert not re.search(r"of its size|known in full|the solver|opponent|the line of|drawn evenly", page.main.text)
    assert not re.search(r"\de-\d", get_text(page.header))


@pytest.mark.parametrize(
    ("name", "predict_a", "predict_b"),
    [
        ("twenty inputs", cases.predict_twenty_inputs, cases.predict_twenty_inputs_with_product),
        ("two cards", cases.predict_card_with_lower_edge, cases.predict_card),
    ],
)
def test_displayed_rows_are_whole_and_replay_the_difference(name, predict_a, predict_b):
    comparison = build_case(name)
    articles = parse_report(comparison).select("article.row")
    assert len(articles) >= 3
    for article in articles:
        record, values = json.loads(article.pre.text), read_displayed_row(article)
        assert list(values) == list(comparison.schema.names)
        assert {key: type(record[key])(text) for key, text in values.items()} == record
        answers = [predict(pd.DataFrame([record]))[0] for predict in (predict_a, predict_b)]
        assert [float(item.text) for item in article.select(".answers dd")] == pytest.approx(answers, rel=1e-12)
        assert abs(answers[0] - answers[1]) > comparison.tolerance


def test_truncated_rows_and_tables_say_so():
    rows = np.random.default_rng(0).random((30, MAX_INPUT_COUNT + 7))
    page = parse_report(unlogit.compare(lambda x: x.sum(axis=1), lambda x: x[:, 0], rows, rows_only=True))
    assert "7 more inputs are not shown" in page.article.text
    assert page.article.pre is None
    assert "Not shown: 10 more rows" in page.select_one("#given-rows").text


def test_side_effects_of_a_changed_product_are_marked():
    rows = parse_report(build_case("twenty inputs")).select("#terms tbody tr")
    tag = "may just follow from mean radius * mean smoothness"
    assert {row.span.text: row.em and row.em.text for row in rows} == {
        "mean radius * mean smoothness": None,
        "mean radius": tag,
        "mean smoothness": tag,
        "intercept": tag,
    }


def test_change_that_no_centring_explains_is_not_marked():
    def predict(rows, change=0):
        return expit(rows.x - rows.y + change * (rows.x * (rows.y - 1.5) + 0.5 * rows.y))

    comparison = unlogit.compare(predict, lambda rows: predict(rows, 1), ROWS)
    assert {term.term: term.follows_from for term in comparison.terms} == {"x * y": "", "x": "x * y", "y": ""}


def test_sides_with_one_name_are_distinguished():
    page = parse_report(unlogit.compare(lambda rows: rows.x, lambda rows: rows.y, ROWS, rows_only=True))
    assert len({name.text for name in page.select(".subject code")}) == 2


def test_close_answers_and_coefficients_are_not_displayed_as_equal():
    comparison = unlogit.compare(lambda rows: 2 * rows.x, lambda rows: 2.0000001 * rows.x, ROWS, tolerance=0)
    page = parse_report(comparison)
    assert [cell.text for cell in page.select("#terms tbody td")[1:3]] == ["2", "2.0000001"]
    assert all(row("td")[1].text != row("td")[2].text for row in page.select("#given-rows tbody tr"))


def test_differing_rows_have_their_ids():
    comparison = build_case("scored table")
    page = parse_report(comparison)
    assert page.select("#given-rows th")[1].text == "loan_id"
    assert [row("td")[1].text for row in page.select("#given-rows tbody tr")] == comparison.differences.loan_id.tolist()
    assert comparison.differences.loan_id.iloc[0] in page.article.h3.text


def test_answers_have_class_names_and_units():
    pipeline, rows = cases.fit_cancer_pipeline(), cases.load_rows("breast cancer")
    other = unlogit.recover(pipeline, rows).model
    page = parse_report(unlogit.compare(pipeline, replace(other, weights=other.weights / 2), rows, rows_only=True))
    for answer in page.select(".answers dd"):
        assert re.fullmatch(r"benign: \S+; malignant: \S+", answer.text)
    schema = Schema([Input("x", low=1, high=2, unit="kg")])
    page = parse_report(
        unlogit.compare(*(lambda rows, k=k: [f"{100 * p:.4f}%" for p in expit(k * rows.x)] for k in (1, 2)), schema)
    )
    assert all(answer.text.endswith("%") for answer in page.select(".answers dd"))
    assert list(read_displayed_row(page.article)) == ["x (kg)"]


@pytest.mark.parametrize("name", ["labels", "calibrated"])
def test_unknown_scale_is_stated_before_the_table(name):
    page = parse_report(build_case(name))
    assert "known only up to a positive factor" in page.select_one("#coefficients .caveat").text
    assert all("positive factor" in item.text for item in page.select("p, li") if "lies between" in item.text)


def test_label_formula_names_the_classes():
    assert "benign, malignant" in parse_report(build_case("labels")).select_one("#coefficients pre").text


def test_scorecard_instructions_reproduce_the_answers():
    section, rows = parse_report(build_case("scorecard")).select_one("#scorecard"), cases.load_card_rows()
    (_, _, base), *lines = ([cell.text for cell in row("td")] for row in section.select("tbody tr"))
    scores = float(base) + sum(
        float(points) * (rows.eval(condition) if name in condition else rows[name] == condition)
        for name, condition, points in lines
    )
    formula = section.pre.text.removeprefix("probability = ")
    answers = [eval(formula, {"exp": math.exp, "score": score}) for score in scores]
    assert answers == pytest.approx(cases.predict_card(rows))
    assert f"the formula gives {expit(0.3):.6g}" in section.text


def test_each_level_is_beside_its_own_value():
    figure = parse_report(build_case("scorecard")).find("figcaption", string="purpose").parent
    values = {line.span.text: float(line("span")[-1].text) for line in figure("p")}
    assert values.keys() == set(cases.load_card_rows().purpose)
    assert max(values, key=values.get) == "car (new)"


def test_omitted_levels_are_counted():
    rows = pd.DataFrame({"shop": [f"s{index}" for index in range(30)]})
    page = parse_report(unlogit.recover(lambda batch: batch.shop.str[1:].astype(float) ** 1.1, rows))
    assert len(page.select(".categories p")) == 12
    assert "18 more categories" in page.select_one(".categories").text


def test_mismatch_does_not_read_as_a_fault_of_the_model():
    header = parse_report(build_case("learned copy")).header
    assert "mismatch" not in (header.select_one(".badge").text + header.h1.text).lower()
    assert "No model form that unlogit tried reproduces the answers" in header.text
    assert "does not mean that the model is faulty or differs from its documentation" in header.text


@pytest.mark.parametrize("name", CASE_NAMES)
def test_shared_page_has_no_coefficient_row_or_client(name):
    item = build_case(name)
    page, full_page = parse_report(item, coefficients=False), parse_report(item)
    private_elements = full_page.select(".weights td, .values dd, .answers dd, #terms td, #given-rows td")
    private_numbers = {number for tag in private_elements for number in re.findall(r"\d+\.\d{4,}", tag.text)}
    assert not private_numbers & set(re.findall(r"\d+\.\d+", page.main.text))
    assert not page.select(".weights, .points, article, figure, .words")
    assert not any(text in str(page) for text in (*cases.CLIENT_NAMES, "L-0", "12499", "12500", "awful"))
    assert page.select_one(".withheld") and page.time.text


def test_full_page_names_the_clients():
    assert all(name in parse_report(build_case("clients")).main.text for name in cases.CLIENT_NAMES)


def test_shared_comparison_of_texts_has_no_word():
    comparison = unlogit.compare(cases.fit_text_pipeline(), cases.fit_text_pipeline(("neg", "pos") * 2), cases.TEXTS)
    assert "awful" in parse_report(comparison).header.text
    assert "awful" not in str(parse_report(comparison, coefficients=False))


def test_shared_ranking_omits_the_notes_that_it_took_from_the_fit():
    exposure, note = build_case("clients"), "The knot is at 141.732."
    exposure = replace(exposure, result=replace(exposure.result, notes=(note,)), notes=(note,))
    assert note in parse_report(exposure).text
    assert note not in parse_report(exposure, coefficients=False).text
