"""An audit's first screen. The rows are stated here, so that no test depends on an attack's running time."""

import re
from dataclasses import replace

import pytest

from support.report_cases import build_case, get_text, parse_report
from unlogit import defences
from unlogit.results.audit import DefenceRow, Gate, GateOutcome, UtilityLoss
from unlogit.results.defence_glossary import describe_defence


def build_row(name, query_count, changed=0.0, error=0.01, query_count_999=None):
    return DefenceRow(name, f"Title of {name}", query_count, query_count_999, UtilityLoss(error, changed), "Fits.")


ROWS = (
    build_row("deployed", 31),
    build_row("round:2", 90, error=0.001),
    build_row("labels", 195, error=0.2, query_count_999=700),
    build_row("noise:0.02", 210, changed=0.03),
    build_row("reverse-sigmoid", 32),
    build_row("quota:1000", 31),
)


def parse_audit(rows=ROWS, gate=None):
    return parse_report(replace(build_case("gate"), defences=rows, gate=gate))


def build_failed_gate(query_count, agreement=0.99):
    return Gate(GateOutcome.FAILED, query_count, agreement, reached=1.0)


def test_first_screen_gives_one_action_and_one_best_figure():
    page = parse_audit()
    assert page.select_one(".action strong").text == "Return only the decision, not the probability."
    assert "195 queries instead of 31" in get_text(page.select_one(".advice"))
    assert "round each probability to the nearest 0.01" in get_text(page.select_one(".advice"))
    assert "195" in [figure.text for figure in page.select(".figures dd")]
    assert "210" not in page.header.text
    assert "Title of" not in page.header.text
    assert [tag.text for tag in page.select(".defences em")] == [
        "recommended",
        "changes over 1% of decisions",
        "little or no gain",
    ]


def test_unmeasured_defence_is_never_recommended():
    page = parse_audit((ROWS[0], build_row("labels", None), ROWS[4]))
    assert page.select_one(".action strong").text == "Limit who may query the model."
    assert page.select_one(".defences em").text.startswith("not measured")


def test_every_priced_and_public_defence_has_a_definition():
    audit = build_case("gate")
    assert all(describe_defence(row, audit.result.model).definition for row in audit.defences)
    assert all(describe_defence(build_row(f"{name}:2", 1), audit.result.model).definition for name in defences.NAMES)


@pytest.mark.parametrize("name", ["<new>:a", "round:2+quota:500", "round"])
def test_defence_without_a_definition_is_named_by_its_title(name):
    page = parse_audit((ROWS[0], build_row(name, 400)))
    assert page.select_one(".action strong").text == f"Apply the defence “Title of {name}”."
    assert page.select_one(".caveat").text == build_case("gate").recommendation


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        (build_failed_gate(500), "None of the defences tested would pass it"),
        (build_failed_gate(100), "2 could pass it, including the defence recommended here"),
        (build_failed_gate(200), "1 could pass it, namely this one: add a small random error"),
        # A count for 99% says nothing of a lower agreement, unless it is within the gate's.
        (build_failed_gate(100, 0.9), "None of the defences tested was shown to protect enough"),
        (build_failed_gate(500, 0.999), "1 could pass it, namely the defence recommended here"),
    ],
)
def test_gate_states_both_counts_and_whether_a_defence_could_pass(gate, expected):
    text = get_text(parse_audit(gate=gate).header)
    assert re.search(rf"takes more than {gate.queries} queries\. Measured today: 31\b", text)
    assert expected in text


def test_undecided_gate_does_not_read_as_a_pass():
    gate = Gate(GateOutcome.UNDECIDED, 10, 0.99, 0.995, "10 queries reach 99% agreement in 2 of 5 attempts.")
    text = get_text(parse_audit(gate=gate).select_one(".gate"))
    assert "not a pass: 10 queries reach 99% agreement in 2 of 5 attempts." in text


def test_audit_without_defences_does_not_read_as_safe():
    page = parse_audit((), Gate(GateOutcome.UNDECIDED, 10, 0.99, reason="there is no checked copy."))
    assert "does not make the model safe" in page.header.text
    assert page.select_one(".action strong").text == "Treat the model as open to copying."


@pytest.mark.parametrize(
    ("rows", "action"),
    [
        (ROWS[1:3], "Return only the decision, not the probability."),
        # Coarsening gains only by the explanation that it removes.
        ((build_row("coarse-inputs:10", 205),), "Return the decision without an explanation."),
    ],
)
def test_advice_warns_of_explanations_and_never_recommends_one(rows, action):
    explained_rows = (build_row("explain:reasons:1", 300), build_row("explain:none", 195))
    page = parse_audit((build_row("deployed", 2), *rows, *explained_rows))
    assert page.select_one(".action strong").text == f"Explain no more than you must. {action}"
    assert "assumes that they are removed" in page.select_one(".advice").text
    assert not page.select(".caveat")
