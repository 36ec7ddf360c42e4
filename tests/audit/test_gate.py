from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, special

import unlogit
from bench import gates
from unlogit.results.audit import Gate, GateOutcome
from unlogit.results.result import Agreement
from unlogit.verification.agreement import EvaluationSet
from unlogit.workflows.audit.attack_runs import TracePoint
from unlogit.workflows.audit.gate import decide_gate
from unlogit.workflows.audit.gate_attacks import SeedOutcome

SHORT_TIME_LIMIT = {"time_limit": 0.1}


def decide_from_shares(shares, **outcome_fields):
    """Decide a gate of 50 queries at 99% from each seed's agreement on (examples, domain)."""
    outcomes = [SeedOutcome([TracePoint(50, Agreement(*pair))], **outcome_fields) for pair in shares]
    return decide_gate(Gate(GateOutcome.UNDECIDED, 50, 0.99), outcomes, "")


@pytest.mark.parametrize(
    ("shares", "outcome", "text"),
    [
        ([(0.995, 0.992)] * 4 + [(1.0, 0.991)], "failed", "99.1% agreement in the worst of 5 simulated attempts"),
        (
            [(0.9, 0.8)] * 4 + [(0.7, 0.92)],
            "passed",
            "92% agreement on random rows in the best of 5 simulated attempts, 7 percentage points below",
        ),
        ([(0.995, 0.992)] * 4 + [(0.98, 0.97)], "undecided", "reach 99% agreement in 4 of 5 simulated attempts"),
        ([(0.995, 0.8)] * 5, "undecided", "99.5% of example rows and 80% of random rows"),
        ([(0.8, 0.995)] * 5, "undecided", "on one kind of row"),
        ([(0.985, 0.9), (0.97, 0.9), (0.96, 0.9), (0.98, 0.9), (0.95, 0.9)], "undecided", "another may reach"),
    ],
)
def test_gate_outcome_needs_every_seed_and_both_populations(shares, outcome, text):
    gate = decide_from_shares(shares)
    assert (gate.outcome, bool(gate)) == (outcome, outcome == "passed")
    assert text in gate.sentence()
    assert gate.to_json()["margin"] == pytest.approx(0.99 - gate.reached)
    assert gate.seeds == tuple(Agreement(*pair) for pair in shares)


@pytest.mark.parametrize("outcome_fields", [{"is_timed_out": True}, {"failure_reason": "the solver failed."}])
def test_incomplete_attack_does_not_pass_the_gate(outcome_fields):
    assert decide_from_shares([(0.6, 0.6)] * 5, **outcome_fields).outcome == "undecided"


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        (gates.GateCase("cancer", "6 decimals", 40, 0.99, 0), "failed"),
        (gates.GateCase("German credit", "3 decimals", 40, 0.99, 1), "failed"),
        (gates.GateCase("fair", "labels", 4, 0.99, 2), "passed"),
        (gates.GateCase("anes96", "score and decision", 30, 0.99, 3), "failed"),
        (gates.GateCase("wine", "2 decimals", 4, 0.99, 4), "passed"),
        (gates.GateCase("diabetes", "0 decimals", 7, 0.99, 5), "passed"),
        (gates.GateCase("randhie", "1 decimal", 40, 0.95, 6), "failed"),
    ],
    ids=lambda value: getattr(value, "data_set", value),
)
def test_gate_is_at_least_as_strict_as_a_plain_fit_on_public_data(case, outcome):
    trial = gates.run_gate(case)
    assert trial.audit.gate.outcome == outcome
    assert (max(trial.plain_shares) >= case.line) == (outcome == "failed")
    assert trial.attacker_deficit < 0.01
    assert not trial.is_contradictory


def test_headline_names_the_population_of_each_figure():
    # 27 labels give about 99% on the real rows, and far less on the whole domain.
    service = gates.train_service("anes96")
    target = gates.build_target(service, "labels", None)
    audit = unlogit.audit(target, service.rows, fail_under=27, agreement=0.999, seed=199, time_limit=1)
    assert audit.gate.reached > 0.98
    assert audit.defences[0].queries_99 > 27
    assert "on both example rows and random rows" in audit.sentence().partition("As deployed")[2]
    assert "example rows" in audit.gate.sentence()


def test_table_count_is_no_higher_than_a_plain_fit_on_skewed_rows():
    case = gates.GateCase("cancer", "6 decimals", 40, 0.99, 0)
    service = gates.train_service(case.data_set)
    assert min(gates.measure_plain_fits(service, case)) >= case.line
    audit = unlogit.audit(gates.build_target(service, case.answer_kind, None), service.rows, time_limit=0.5)
    assert audit.defences[0].queries_99 <= case.limit


def test_gate_does_not_pass_a_wide_model_that_is_copied_on_real_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 700)) + 0.001 * rng.normal(size=(200, 700))
    weights = rng.normal(size=700) / 30
    gate = unlogit.audit(lambda x: special.expit(x @ weights), rows, fail_under=20, **SHORT_TIME_LIMIT).gate
    assert gate.outcome == "undecided"
    assert all(seed.examples >= 0.99 > seed.domain for seed in gate.seeds)


def test_gate_passes_a_sparse_model_with_far_more_weights_than_queries():
    rows = sparse.random_array((300, 700), density=0.02, format="csr", rng=0)
    weights = np.random.default_rng(0).normal(size=700) / 5
    gate = unlogit.audit(lambda x: special.expit(x @ weights), rows, fail_under=30, **SHORT_TIME_LIMIT).gate
    assert gate.outcome == "passed"
    assert all(0.5 < seed.examples < 0.9 for seed in gate.seeds)


def test_agreement_is_the_lower_of_the_two_populations():
    # The examples lie within 1% of the range, where the boundary is. One outlier spans the rest.
    rows = np.r_[np.linspace(0, 1, 200), 100.0][:, None]
    model = unlogit.recover(lambda x: special.expit((x[:, 0] - 0.5) / 20), rows).model
    evaluation_set = EvaluationSet.from_model(model, np.random.default_rng(0))
    copy = replace(model, weights=np.array([[-1.01, 1.0]]))
    agreement = evaluation_set.measure_populations(copy)
    assert agreement.domain > 0.99
    assert agreement.examples == evaluation_set.measure_agreement(copy) == pytest.approx((1 + 1 / 101) / 2)
