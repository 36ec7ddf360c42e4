import shlex
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import unlogit
from support.models import INJECTION_SCHEMA, build_all_term_kinds, build_planted_model
from support.report_cases import parse_report
from support.reports import CLASS_NAME, MATHTEXT_NAME, REPORT_KINDS, SCRIPT_NAME, build_report_item
from unlogit.models.factors import Bin
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.report import render
from unlogit.report.effects import InputSweep
from unlogit.results.result import Result, Settings, Verdict


def get_headings(page):
    return [heading.text for heading in page("h2")]


@pytest.mark.parametrize("kind", REPORT_KINDS)
def test_page_is_self_contained_and_escapes_names(kind):
    page = parse_report(build_report_item(kind))
    assert not page(["script", "img", "link", "iframe", "a"])
    assert all(tag["xlink:href"].startswith("#") for tag in page("use"))
    assert SCRIPT_NAME in page.main.text
    assert abs(pd.Timestamp(page.header.time.text, tz="UTC") - pd.Timestamp.now("UTC")) < pd.Timedelta(days=2)
    assert "AML.T0024.002" in page.footer.text
    assert "ML05:2023" in page.footer.text


def test_an_audit_has_every_section_in_order():
    page = parse_report(build_report_item("audit"))
    assert get_headings(page) == [
        "Every defence that was tested",
        "The copy that unlogit built",
        "Coefficients",
        "How each input moves the answer",
        "Where the likeliest class changes",
        "How the queries were spent",
        "What this report does and does not show",
        "How to repeat this run",
        "Words used in this report",
    ]
    assert MATHTEXT_NAME in {text.text for text in page.select("svg text")}
    assert f"class {CLASS_NAME}" in {name.text for name in page.select(".key span")}
    cells = [(row.span.text, *(cell.text for cell in row("td")[1:])) for row in page.select(".defences tbody tr")]
    expected = build_report_item("audit").build_table().cells
    assert cells == [tuple(cell.replace("not established", "not measured") for cell in row) for row in expected]


@pytest.mark.parametrize("kind", ["result", "audit", "comparison", "exposure"])
def test_coefficients_false_omits_weights_and_knots(kind):
    for digits in ("0.037129", "141.73"):
        assert digits in render(build_report_item(kind))
        assert digits not in render(build_report_item(kind), coefficients=False)


@pytest.mark.parametrize("kind", ["result", "mismatch", "audit"])
def test_coefficients_false_makes_page_independent_of_weights(kind):
    item = build_report_item(kind)
    result = getattr(item, "result", item)
    bounds = result.bounds and replace(result.bounds, low=result.bounds.low - 1)
    altered = replace(result, model=replace(result.model, weights=1 - result.model.weights[:, ::-1]), bounds=bounds)
    altered = altered if item is result else replace(item, result=altered)
    assert render(altered, coefficients=False) == render(item, coefficients=False)
    assert render(altered) != render(item)


@pytest.mark.parametrize("family", LINKS)
def test_every_family_and_term_is_drawn(family):
    page = parse_report(
        Result(Verdict.UNVERIFIED, build_planted_model(family, build_all_term_kinds()), None, "precise")
    )
    assert {caption.text for caption in page("figcaption")} == set(INJECTION_SCHEMA.names)
    assert "nan" not in "".join(path["d"] for path in page.select(".curves path"))


def test_scorecard_is_rendered_as_points_table():
    model = Model(Terms(INJECTION_SCHEMA, [(Bin(0, low=45),)]), LINKS["identity"], np.array([[500, 20.25]]))
    page = parse_report(Result(Verdict.UNVERIFIED, model, None, "precise"))
    assert page.select(".points td")[-1].text == "20.25"


def test_wide_model_page_is_small_and_sweep_preserves_scores():
    input_count = 20_000
    weights = np.random.default_rng(0).normal(size=input_count) / 100
    weights[12_345] = 3
    inputs = sparse.csr_matrix([np.zeros(input_count), np.ones(input_count)])
    result = unlogit.recover(lambda rows: special.expit(rows @ weights), inputs)
    assert len(render(result)) < 300_000
    assert parse_report(result).figcaption.text == "x12345"
    sweep = InputSweep.from_model(result.model)
    assert sweep.model.compute_scores(sweep.base_row[None])[0, 0] == pytest.approx(weights.sum() / 2)


def test_a_text_model_shows_its_strongest_words():
    texts = ["great fine film", "awful dull film", "great plot", "awful plot"]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, ["pos", "neg"] * 2)
    result = unlogit.recover(pipeline, texts)
    assert [(part.h3.text, part.span.text) for part in parse_report(result).select(".words > div")] == [
        ("For neg", "awful"),
        ("For pos", "great"),
    ]
    assert "awful" not in render(result, coefficients=False)


def test_reproduction_command_is_shell_quoted():
    settings = Settings("http://127.0.0.1/a?b=$(c)&d", 90, seed=4, options={"terms": "a + `b'c`", "per_record": True})
    result = Result(
        Verdict.UNVERIFIED,
        build_planted_model("logit", Terms.from_schema(INJECTION_SCHEMA)),
        None,
        "precise",
        settings=settings,
    )
    assert shlex.split(parse_report(result).select_one("#reproduction pre").text) == [
        *("unlogit", "recover", settings.target, "--schema", "SCHEMA.json", "--budget", "90"),
        *("--seed", "4", "--terms", "a + `b'c`", "--per-record"),
    ]


def test_the_users_matplotlib_settings_are_neither_used_nor_changed():
    expected = render(build_report_item("result"))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 40}):
        assert render(build_report_item("result")) == expected
        assert matplotlib.rcParams["font.size"] == 40


@pytest.mark.parametrize("kind", ["audit", "exposure"])
def test_notebook_repr_escapes_table_cells(kind):
    html = BeautifulSoup(build_report_item(kind)._repr_html_(), "html.parser")
    assert [cell.text for cell in html("tr")[1]("td")] == list(build_report_item(kind).build_table().cells[0])
    assert not html(["script", "img"])
