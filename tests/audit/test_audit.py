import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

import unlogit
from support.models import INJECTION_SCHEMA, build_planted_model
from support.planted import plant_target
from unlogit import defences
from unlogit.models.terms import Terms
from unlogit.verification.agreement import EvaluationSet
from unlogit.workflows.audit.deployment import simulate_deployment
from unlogit.workflows.audit.lattice import Lattice
from unlogit.workflows.audit.reverse_sigmoid import find_preimages

WEIGHTS = np.array([2.0, -1.5, 1.0, 0.7, -2.2])
RANGE_ROWS = np.array([[-1.0] * 5, [1.0] * 5])
EXAMPLES = np.vstack([RANGE_ROWS, np.random.default_rng(0).uniform(-1, 1, (400, 5))])
UNIFORM_ROWS = np.random.default_rng(1).uniform(-1, 1, (200_000, 5))
# The gate needs only the target as deployed.
SHORT_TIME_LIMIT = {"time_limit": 0.5}


def predict_probability(rows):
    return special.expit(rows @ WEIGHTS + 0.311)


def predict_label(rows):
    return (predict_probability(rows) > 0.5).astype(int)


def index_defences(audit):
    return {row.name.partition(":")[0]: row for row in audit.defences}


def compute_balanced_accuracy(model, predict_expected):
    expected, actual = predict_expected(UNIFORM_ROWS), model.predict(UNIFORM_ROWS)
    return np.mean([np.mean(actual[expected == class_index] == class_index) for class_index in (0, 1)])


class AuditedRun(NamedTuple):
    audit: unlogit.Audit
    query_count: int
    directory: Path


@pytest.fixture(scope="module")
def audited_run(tmp_path_factory) -> AuditedRun:
    batch_sizes, directory = [], tmp_path_factory.mktemp("audit")

    def predict_and_count(rows):
        batch_sizes.append(len(rows))
        return predict_probability(rows)

    audit = unlogit.audit(predict_and_count, EXAMPLES, rate=2, cost=0.5, out=directory)
    return AuditedRun(audit, sum(batch_sizes), directory)


def test_every_defence_is_priced_without_extra_live_queries(audited_run: AuditedRun):
    audit = audited_run.audit
    rows = index_defences(audit)
    assert audited_run.query_count == audit.result.queries <= 6 + 64
    assert set(rows) == {"deployed", *defences.NAMES}
    assert all(row.queries_99 <= row.queries_999 for row in rows.values())
    assert (
        rows["deployed"].queries_99 < rows["round"].queries_999 < rows["labels"].queries_999 < rows["noise"].queries_999
    )


def test_invertible_defences_barely_increase_the_query_count(audited_run: AuditedRun):
    rows = index_defences(audited_run.audit)
    assert [rows[name].queries_999 for name in ("deployed", "confidence", "coarse-inputs", "quota")] == [6] * 4
    assert rows["reverse-sigmoid"].queries_999 == 7
    assert rows["keyed-noise"].queries_999 == rows["noise"].queries_999
    assert "reverse sigmoid" in audited_run.audit.recommendation.partition("Little or nothing")[2]


def test_utility_loss_is_measured_on_the_example_rows(audited_run: AuditedRun):
    rows, exact = index_defences(audited_run.audit), predict_probability(EXAMPLES)
    coarsened = predict_probability(np.round(EXAMPLES * 5) / 5)
    assert rows["round"].loss.error == pytest.approx(np.abs(exact.round(2) - exact).mean())
    assert rows["labels"].loss.error == pytest.approx(np.abs(exact.round() - exact).mean())
    assert rows["coarse-inputs"].loss.changed == pytest.approx(np.mean((coarsened > 0.5) != (exact > 0.5)))
    assert (rows["confidence"].loss.error, rows["labels"].loss.changed) == (0, 0)


def test_output_directory_contains_the_live_run_and_the_audit(audited_run: AuditedRun):
    audit, directory = audited_run.audit, audited_run.directory
    stored = json.loads((directory / "audit.json").read_text())
    assert stored == audit.to_json()
    assert (stored["defences"][0]["seconds_99"], stored["defences"][0]["price_99"]) == (3, 3)
    assert audit.build_table().cells[0][1:5] == ("6", "6", "3 s", "3.00")
    assert unlogit.load(directory).queries == audit.queries


def test_multiclass_query_counts_are_ordered_by_defence():
    rows = index_defences(
        unlogit.audit(lambda x: special.softmax(x @ [[3, -2, 0], [1, 2.2, -3]], axis=1), RANGE_ROWS[:, :2])
    )
    min_query_count = 3
    assert rows["deployed"].queries_99 == min_query_count < rows["confidence"].queries_99 <= rows["labels"].queries_99
    assert rows["reverse-sigmoid"].queries_999 <= 2 * min_query_count


def test_regression_audit_omits_classifier_defences():
    target = plant_target("identity", "whole points", "mixed")
    audit = unlogit.audit(target, target.examples)
    rows = index_defences(audit)
    assert not {"labels", "confidence", "reverse-sigmoid"} & set(rows)
    assert rows["none"].queries_99 == target.weights.size < rows["noise"].queries_99
    assert rows["round"].loss.changed is None
    assert "1% of the answers' range" in audit.measure


def test_gate_is_undecided_if_only_the_terms_protect_the_model():
    audit = unlogit.audit(
        lambda x: predict_probability(np.maximum(x, [0.2, -1, -1, -1, -1])), RANGE_ROWS, fail_under=12, time_limit=0.5
    )
    assert audit.defences[0].queries_99 <= 12
    assert audit.gate.outcome == "undecided"
    assert "knows or guesses the model's terms" in audit.gate.reason
    assert "once its formula's terms are known" in audit.sentence()


def test_timeout_is_reported_as_not_established():
    audit = unlogit.audit(predict_probability, RANGE_ROWS, time_limit=1e-6)
    assert index_defences(audit)["labels"].queries_99 is None
    assert "not established" in audit.build_table().cells[1]
    assert "do not count on it" in audit.recommendation


@pytest.mark.parametrize(
    ("target", "budgets"),
    [
        (predict_probability, (2, 6)),
        (lambda rows: predict_probability(rows).round(1), (3, 100)),
        (predict_label, (12, 150)),
    ],
    ids=["precise", "rounded", "labels"],
)
def test_gate_outcome_matches_recover_with_the_same_budget(target, budgets):
    for budget, outcome in zip(budgets, ("passed", "failed"), strict=True):
        expected_agreement = compute_balanced_accuracy(
            unlogit.recover(target, RANGE_ROWS, budget, check_rows=0).model, predict_label
        )
        gate = unlogit.audit(target, RANGE_ROWS, fail_under=budget, **SHORT_TIME_LIMIT).gate
        assert gate.outcome == outcome == ("failed" if expected_agreement >= 0.99 else "passed")
        assert gate.reached >= min(expected_agreement, 0.99) - 0.01


def test_agreement_is_macro_averaged_over_classes():
    def predict_rare_label(rows):
        return (rows @ WEIGHTS > 0.8 * np.abs(WEIGHTS).sum()).astype(int)

    examples = np.vstack([RANGE_ROWS, np.sign(WEIGHTS)])
    assert 0 < predict_rare_label(UNIFORM_ROWS).mean() < 0.001
    # After three queries the estimate always answers 0, which is correct on 99.9% of the rows.
    audit = unlogit.audit(predict_rare_label, examples, fail_under=3)
    assert (audit.gate.outcome, audit.gate.reached) == ("passed", 0.5)
    model = audit.result.model
    evaluation_set = EvaluationSet.from_model(model, np.random.default_rng(0))
    assert evaluation_set.measure_agreement(replace(model, weights=model.weights - [9, 0, 0, 0, 0, 0])) == 0.5


@pytest.mark.parametrize(
    ("target", "budget"),
    [(lambda x: np.sin(9 * x[:, 0] * x[:, 1]), 300), (predict_probability, 6), (lambda x: np.zeros(len(x), int), 200)],
    ids=["mismatch", "unverified", "one class"],
)
def test_gate_is_undecided_without_a_verified_model(target, budget):
    audit = unlogit.audit(target, RANGE_ROWS, budget, fail_under=3)
    assert (audit.gate.outcome, audit.defences) == ("undecided", ())
    assert "treat the model as exposed" in audit.recommendation


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        ("probit", "3 significant"),
        ("logit", "truncated"),
        ("logit", "clipped and rounded"),
        ("logit", "percent text"),
        ("identity", "whole points"),
        ("softmax", "confidence"),
        ("softmax", "top 2 rounded"),
        ("softmax", "text labels"),
    ],
)
def test_simulated_deployment_reproduces_the_target_answers(family, kind):
    target = plant_target(family, kind, seed=3)
    deployment = simulate_deployment(unlogit.recover(target, target.examples), np.random.default_rng(0))
    rows = np.random.default_rng(0).uniform(-1, 1, (200, target.examples.shape[1]))

    def normalise_answer(answer):
        if isinstance(answer, dict):
            return {name: normalise_answer(value) for name, value in answer.get("probabilities", answer).items()}
        if str(answer).endswith("%"):
            return round(float(answer.rstrip("%")), 9)
        return np.round(answer, 9) if isinstance(answer, float) else answer

    assert deployment.is_faithful
    pairs = zip(deployment.predict(rows), target(rows), strict=True)
    assert np.mean([normalise_answer(actual) == normalise_answer(expected) for actual, expected in pairs]) > 0.8


def test_simulated_deployment_reproduces_the_noise_level():
    result = unlogit.recover(defences.fresh_noise(predict_probability, 0.03, seed=0, clip=False), RANGE_ROWS, 600)
    deployment = simulate_deployment(result, np.random.default_rng(0))
    assert np.std(deployment.predict(EXAMPLES) - predict_probability(EXAMPLES)) == pytest.approx(0.03, rel=0.2)


def test_reverse_sigmoid_preimages_include_the_true_probabilities():
    probabilities = special.softmax(np.random.default_rng(0).normal(size=(20, 5)) * 3, axis=1)
    answers = defences.reverse_sigmoid(lambda rows: rows)(probabilities)
    for preimages, expected in zip(find_preimages(answers), probabilities, strict=True):
        assert np.abs(preimages - expected).max(axis=1).min() < 1e-5


def test_lattice_model_converts_to_raw_units():
    model, lattice = build_planted_model("logit", Terms.from_schema(INJECTION_SCHEMA)), Lattice(INJECTION_SCHEMA)
    lattice_model = unlogit.recover(lattice.wrap_predict(model), lattice.schema).model
    assert np.allclose(lattice.convert_to_raw_units(lattice_model, model.terms).weights, model.weights)


@pytest.mark.parametrize(
    "arguments",
    [{"fail_under": 0}, {"agreement": 99}, {"rate": 0}, {"cost": -1}, {"time_limit": "1"}, {"threshold": "0.3"}],
)
def test_invalid_arguments_are_rejected_before_any_query(arguments):
    with pytest.raises(unlogit.InputError):
        unlogit.audit(lambda rows: pytest.fail("The target was queried."), RANGE_ROWS, **arguments)
