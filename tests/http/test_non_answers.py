"""Error pages, job tickets and constant replies are not treated as model answers."""

import uuid

import numpy as np
import pytest

import unlogit
from support.http_server import SCHEMA, Reply, compute_score, respond_to_record, run_mock_server

FOOTER = "<footer>Rates from 5.9% APR</footer>"


@pytest.mark.parametrize(
    ("respond", "message", "max_requests"),
    [
        (lambda request: Reply({"job_id": uuid.uuid4().hex, "status": "queued"}, 202), "job ticket", 1),
        (lambda request: {"event_id": uuid.uuid4().hex}, "job ticket", 1),
        (lambda request: {"task_id": 17, "state": "PENDING", "position": 3}, "job ticket", 1),
        (lambda request: str(uuid.uuid4()), "job ticket", 1),
        (lambda request: Reply(f"<p>The CSRF token has expired.</p>{FOOTER}".encode()), "error or a login page", 5),
        (lambda request: Reply(f"<p>Bitte melden Sie sich an.</p>{FOOTER}".encode()), "error or a login page", 20),
        (lambda request: Reply(b"<p>Bitte melden Sie sich an.</p>"), "error or a login page", 70),
        (lambda request: "'data'", "rejected every row", 5),
        (lambda request: {"message": "Quota exceeded"}, "Quota exceeded", 5),
    ],
)
def test_a_target_without_answers_is_stopped_early(respond, message, max_requests):
    with run_mock_server(respond) as server, pytest.raises(unlogit.TargetError, match=message):
        unlogit.audit(unlogit.Endpoint(server.url), SCHEMA, fail_under=500)
    assert len(server.requests) <= max_requests


@pytest.mark.parametrize(
    "respond",
    [
        lambda request: Reply(
            f"<p>Please sign in to save.</p><p>Risk: {compute_score(**request.json):.2%}</p>".encode()
        ),
        lambda request: {"event_id": uuid.uuid4().hex, "fraud": compute_score(**request.json)},
        lambda request: {"id": 7, "status": "pending" if compute_score(**request.json) > 0.5 else "approved"},
    ],
)
def test_an_answer_is_parsed_despite_error_or_job_keywords(respond):
    with run_mock_server(respond) as server:
        result = unlogit.recover(unlogit.Endpoint(server.url), SCHEMA)
    assert result.model.coef_[0, 1] / result.model.coef_[0, 0] == pytest.approx(-0.025 / 0.04, rel=1e-2)


def test_a_session_that_expires_stops_the_run():
    def render_page(request):
        text = (
            f"Risk: {compute_score(**request.json):.2%}"
            if len(server.requests) < 70
            else "Session expired. Rates: 5.9%"
        )
        return Reply(f"<p>{text}</p>".encode())

    with (
        run_mock_server(render_page) as server,
        pytest.raises(unlogit.TargetError, match=r"error page.*Session expired"),
    ):
        unlogit.recover(unlogit.Endpoint(server.url), SCHEMA, check_rows=100)


@pytest.mark.parametrize(
    ("inputs", "answer"),
    [
        (SCHEMA, -0.2029),
        (SCHEMA, 0.7312345678912),
        (SCHEMA, [0.2512345678912, 0.7487654321088]),
        (np.array([[0.0] * 700, [1.0] * 700]), 0.7312345678912),
        (["a good film", "a bad film"], 0.7312345678912),
    ],
)
def test_a_constant_is_never_recovered(inputs, answer):
    result = unlogit.recover(lambda rows: [answer] * len(rows), inputs)
    assert (result.verdict, result.bounds.width) == ("unverified", np.inf)
    assert "Every answer was the same" in result.notes[0]


def test_constant_answers_leave_the_gate_undecided_and_the_fit_unverified():
    audit = unlogit.audit(lambda rows: np.full(len(rows), 0.059), SCHEMA, fail_under=500)
    assert (audit.gate.outcome, bool(audit.gate)) == ("undecided", False)
    assert unlogit.fit(np.random.default_rng(0).random((50, 2)), [0.7312345678912] * 50).verdict == "unverified"


def test_an_answer_path_does_not_change_the_callers_endpoint():
    with run_mock_server(
        lambda request: respond_to_record(request) | {"points": 2.1 * request.json["income"]}
    ) as server:
        endpoint = unlogit.Endpoint(server.url, answer="probability")
        links = [unlogit.recover(endpoint, SCHEMA, answer=path).model.link for path in ("points", None)]
    assert links == ["identity", "logit"]
