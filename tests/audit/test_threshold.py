import numpy as np
import pytest
from scipy import special

import unlogit
from unlogit import defences
from unlogit.report import render
from unlogit.workflows.audit.threshold import resolve_threshold

ROWS = np.random.default_rng(0).normal(size=(400, 3))
WEIGHTS = np.array([1.0, -0.5, 0.7])


def predict_probability(rows):
    return special.expit(rows @ WEIGHTS - 1)


def build_target(build_reply):
    return lambda rows: [build_reply(probability) for probability in predict_probability(rows).tolist()]


predict_with_decision = build_target(lambda p: {"probability": p, "decision": "decline" if p >= 0.3 else "approve"})


@pytest.mark.parametrize(
    ("target", "options", "threshold"),
    [
        (predict_with_decision, {}, 0.3),
        (lambda rows: [f"{100 * p:.10f}%" for p in predict_probability(rows)], {"threshold": 30}, 30),
    ],
    ids=["from the replies", "stated in percent"],
)
def test_defences_are_priced_at_the_decision_threshold(target, options, threshold):
    audit = unlogit.audit(target, ROWS, **options)
    rows, exact = {row.name: row for row in audit.defences}, predict_probability(ROWS)
    assert audit.threshold == audit.to_json()["threshold"] == threshold
    assert all(row.queries_99 for row in audit.defences)
    assert rows[f"labels:{threshold}"].loss.changed == 0
    assert rows["bands:4"].loss.changed == pytest.approx(np.mean((exact >= 0.25) & (exact < 0.3)))
    assert f"threshold={threshold}" in render(audit)


@pytest.mark.parametrize(
    ("build_reply", "threshold"),
    [
        (lambda p: {"score": round(p, 1), "approved": p < 0.27}, pytest.approx(0.27, abs=0.015)),
        (lambda p: {"risk": f"{100 * p:.0f}%", "prediction": int(p >= 0.15)}, 15),
        (lambda p: {"result": {"probability": p, "queue": "manual" if p >= 0.2 else "automatic"}}, 0.2),
        (lambda p: {"score": (points := round(600 + 40 * special.logit(p))), "decision": points >= 580}, 580),
        (lambda p: {"probability": p, "result": "ok", "cached": int(p * 1e6) % 2 == 0}, None),
    ],
    ids=["before rounding", "percent", "unnamed", "after rounding", "no decision"],
)
def test_threshold_is_read_from_the_replies(build_reply, threshold):
    actual = resolve_threshold(unlogit.recover(build_target(build_reply), ROWS), None)
    assert (actual.value, actual.is_established) == (threshold, True)


@pytest.mark.parametrize(
    "decide", [lambda p: "approve", lambda p: "abc"[(p > 0.2) + (p > 0.6)]], ids=["constant", "three values"]
)
def test_gate_is_undecided_until_an_unreadable_threshold_is_stated(decide):
    target = build_target(lambda p: {"probability": p, "decision": decide(p)})
    gate = unlogit.audit(target, ROWS, fail_under=1, time_limit=0.1).gate
    assert gate.outcome == "undecided"
    assert "Pass it (--threshold)" in gate.reason
    assert unlogit.audit(target, ROWS, fail_under=1, time_limit=0.1, threshold=0.2).gate


def test_exact_decision_beside_a_noisy_score_counts_against_the_gate():
    # Averaging out this noise takes hundreds of queries.
    rng = np.random.default_rng(0)
    target = build_target(lambda p: {"score": p + rng.normal(0, 0.1), "decision": p >= 0.3})
    assert unlogit.audit(target, ROWS, 1000, fail_under=60, time_limit=0.1).gate.outcome == "failed"


def test_regression_with_a_threshold_has_decisions():
    audit = unlogit.audit(lambda rows: 600 + 40 * rows @ WEIGHTS, ROWS, threshold=620, time_limit=4)
    rows = {row.name: row for row in audit.defences}
    assert (rows["labels:620"].loss.error, rows["labels:620"].loss.changed) == (None, 0)
    assert rows["labels:620"].queries_99 > rows["deployed"].queries_99 == 4
    assert "takes the same decision" in audit.measure


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (predict_probability, "less than 1"),
        (lambda rows: special.softmax(rows, axis=1), "one score"),
    ],
)
def test_threshold_that_cannot_apply_is_rejected(target, message):
    with pytest.raises(unlogit.InputError, match=message):
        unlogit.audit(target, ROWS, threshold=30)


def test_labels_defence_decides_at_its_threshold():
    predict = defences.defend(lambda rows: np.array(rows), "labels:0.3", classes=("approve", "decline"))
    assert predict([0.29, 0.3, 0.45]) == ["approve", "decline", "decline"]
    with pytest.raises(unlogit.InputError, match="one number or two classes"):
        predict([[0.2, 0.3, 0.5]])
