"""The gate and the table of prices for a service that explains its decisions."""

import json
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from scipy.special import expit

import unlogit
from support.explained_models import (
    assign_labels,
    build_box_rows,
    plant_linear_model,
    serve_contributions,
    serve_reasons,
)
from unlogit.report import render

MODEL = plant_linear_model(build_box_rows(10))
# Labels alone pass the gate at this count.
QUERY_COUNT = 20


def audit_gate(predict, **options):
    return unlogit.audit(predict, MODEL.rows, fail_under=QUERY_COUNT, time_limit=0.01, **options)


def add_to_decisions(format_explanation):
    def predict(frame):
        pairs = zip(
            assign_labels(MODEL.compute_scores(frame)), MODEL.compute_contributions(frame).tolist(), strict=True
        )
        return [{"decision": decision} | format_explanation(values) for decision, values in pairs]

    return predict


def test_gate_passes_the_decisions_alone():
    audit = audit_gate(add_to_decisions(lambda values: {"model": "v2"}))
    assert audit.gate and not audit.leaks
    assert not any(row.name.startswith("explain") for row in audit.defences)


def serve_noisy_contributions():
    rng = np.random.default_rng(0)
    return add_to_decisions(lambda values: {"base_value": 0.0, "shap": values + rng.normal(0, 1e-3, 10)})


def serve_noisy_probabilities():
    rng = np.random.default_rng(0)

    def predict(frame):
        probabilities = expit(MODEL.compute_scores(frame) + rng.normal(0, 0.5, len(frame)))
        pairs = zip(serve_contributions(MODEL)(frame), probabilities, strict=True)
        return [{"probability": p, "base_value": r["base_value"], "shap": r["shap_values"]} for r, p in pairs]

    return predict


@pytest.mark.parametrize(
    "build_predict",
    [
        lambda: serve_contributions(MODEL),
        lambda: serve_contributions(MODEL, decimals=3),
        lambda: serve_contributions(MODEL, replace(MODEL, weights=1.001 * MODEL.weights + 1e-3)),
        serve_noisy_contributions,
    ],
    ids=["exact", "rounded", "of an earlier model", "sampled"],
)
def test_gate_fails_if_contributions_give_a_copy(build_predict):
    audit = audit_gate(build_predict())
    assert audit.gate.outcome == "failed" and audit.defences[0].queries_99 <= QUERY_COUNT
    assert audit.leaks[0].sentence() in audit.notes and audit.to_json()["leaks"][0]["kind"] == "contributions"


def test_noise_on_the_answers_does_not_protect_against_exact_contributions():
    audit = audit_gate(serve_noisy_probabilities(), budget=3000)
    assert audit.gate.outcome == "failed" and audit.leaks[0].status == "unconfirmed"


@pytest.mark.parametrize(
    ("predict", "options"),
    [
        (add_to_decisions(lambda values: {"a": [{"b": {"c": values}}]}), {}),
        (add_to_decisions(lambda values: {"extra": dict(zip(MODEL.rows, values, strict=True))}), {}),
        (
            add_to_decisions(lambda values: {"extra": {f"k{index}": v for index, v in enumerate(values)}}),
            {"answer": "decision"},
        ),
        (add_to_decisions(lambda values: {"codes": [f"C{index}" for index in np.argsort(values)[:4]]}), {}),
        (add_to_decisions(lambda values: {"reason_codes": np.argsort(values)[:4] + 100}), {}),
        (
            add_to_decisions(lambda values: {"note": ", ".join(f"f{i}: {v:+.4f}" for i, v in enumerate(values))}),
            {"answer": "decision"},
        ),
        (serve_contributions(MODEL), {"explanation": "none"}),
    ],
    ids=["nested list", "unnamed mapping", "unknown keys", "unnamed codes", "numeric codes", "prose", "ignored"],
)
def test_gate_never_passes_an_explanation_that_it_cannot_use(predict, options):
    audit = audit_gate(predict, **options)
    assert audit.gate.outcome == "undecided" and audit.leaks[0].path in audit.gate.reason


def test_resumed_run_that_was_stored_without_leaks_does_not_pass(tmp_path):
    predict = add_to_decisions(lambda values: {"extra": values})
    unlogit.recover(predict, MODEL.rows, tolerance=1e-5, out=tmp_path)
    document = json.loads((tmp_path / "result.json").read_text())
    del document["leaks"]
    (tmp_path / "result.json").write_text(json.dumps(document))
    audit = audit_gate(predict, budget=100, out=tmp_path, resume=True)
    assert audit.result.bounds.width <= 1e-5 and audit.gate.outcome == "undecided" and audit.leaks[0].path == "extra"


def test_audit_prices_each_choice_of_explanation():
    audit = unlogit.audit(serve_reasons(MODEL), MODEL.rows)
    prices = {row.name: row.queries_99 for row in audit.defences}
    counts = [prices[f"explain:{name}"] for name in ("contributions", "reasons:4", "reasons:1", "none")]
    assert counts == sorted(set(counts)) and counts[0] == 2
    assert prices["explain:reasons:4"] <= prices["explain:reasons:4:refusals"] < prices["explain:none"]
    assert prices["deployed"] < prices["explain:none"] / 2 and "2 with contributions" in audit.recommendation


def test_page_names_the_leak():
    audit = audit_gate(serve_contributions(MODEL))
    text = BeautifulSoup(render(audit), "html.parser").get_text(" ")
    assert audit.leaks[0].sentence() in text
