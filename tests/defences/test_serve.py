import http.client
import json
from urllib.parse import urlsplit

import numpy as np
import pytest

import unlogit
from support.models import INJECTION_SCHEMA, build_planted_model
from unlogit.models.terms import Terms
from unlogit.serve import Server
from unlogit.serve.listener import MAX_REQUEST_BYTES
from unlogit.serve.records import MAX_REQUEST_ROWS

SCHEMA = unlogit.Schema(
    [
        unlogit.Input("age", "integer", 18, 90),
        unlogit.Input("income", low=1e4, high=2e5),
        unlogit.Input("owner", "boolean"),
        unlogit.Input("region", "categorical", levels=("north", "south")),
    ]
)
MODEL = build_planted_model("logit", Terms.from_schema(SCHEMA))
RECORD = {"age": 40, "income": 5e4, "owner": True, "region": "south"}


def open_connection(server):
    address = urlsplit(server.url)
    return http.client.HTTPConnection(address.hostname, address.port, timeout=10)


def post_json(connection, body):
    connection.request("POST", "/predict", body if isinstance(body, bytes) else json.dumps(body))
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


@pytest.fixture(scope="module")
def server():
    with Server(MODEL) as running:
        yield running


def test_record_and_list_requests_share_a_connection(server):
    connection, expected = open_connection(server), {"prediction": pytest.approx(MODEL([RECORD])[0])}
    assert server.url.startswith("http://127.0.0.1:")
    assert post_json(connection, RECORD) == (200, expected)
    socket = connection.sock
    assert post_json(connection, [RECORD, RECORD]) == (200, [expected, expected])
    assert connection.sock is socket


@pytest.mark.parametrize("family", ["logit", "softmax", "identity"])
def test_openapi_document_suffices_for_recovery(family):
    model = build_planted_model(family, Terms.from_schema(SCHEMA))
    with Server(model) as server:
        result = unlogit.recover(server.url)
    assert result.verdict == "recovered"
    assert (result.model.schema.names, result.model.schema.high.tolist()) == (SCHEMA.names, SCHEMA.high.tolist())
    expected = model.coef_ - model.coef_.mean(axis=0) if family == "softmax" else model.coef_
    assert np.allclose(
        np.sort(np.abs(result.model.coef_), axis=None),
        np.sort(np.abs(expected), axis=None),
    )


def test_special_characters_and_missing_values_are_served():
    model = build_planted_model("logit", Terms.from_schema(INJECTION_SCHEMA))
    with Server(model) as server:
        assert np.allclose(unlogit.recover(server.url, INJECTION_SCHEMA).model.weights, model.weights)


@pytest.mark.parametrize(("defence", "answers"), [("round:2", "rounded to 0.01"), ("labels", "labels only")])
def test_defence_is_applied_to_answers(defence, answers):
    with Server(MODEL, defence=defence) as server:
        assert unlogit.recover(server.url, tolerance=0.05).answers == answers


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{not json", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (7, 422, "Send an object"),
        ([], 422, "0 records"),
        ([{}] * (MAX_REQUEST_ROWS + 1), 422, "10,001 records"),
        ({"age": 40}, 422, "income"),
        (RECORD | {"extra": 1}, 422, "extra"),
        (RECORD | {"age": 200}, 422, "'age' is 200"),
        (RECORD | {"age": 40.5}, 422, "'age' is 40.5"),
        (RECORD | {"age": "40"}, 422, "'age' is '40'"),
        (RECORD | {"income": float("nan")}, 422, "'income' is nan"),
        (RECORD | {"region": ["north"]}, 422, "'region'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_body_is_rejected_and_connection_stays_open(server, body, status, cause):
    connection = open_connection(server)
    actual_status, reply = post_json(connection, body)
    assert actual_status == status
    assert cause in reply["error"]
    assert post_json(connection, RECORD)[0] == 200


def test_oversized_body_is_rejected_before_it_is_read(server):
    connection = open_connection(server)
    connection.request("POST", "/predict", headers={"Content-Length": str(MAX_REQUEST_BYTES + 1)})
    assert connection.getresponse().status == 413


def test_loopback_server_rejects_other_host_headers(server):
    connection = open_connection(server)
    connection.request("GET", "/openapi.json", headers={"Host": "elsewhere.invalid"})
    assert connection.getresponse().status == 421


def test_exhausted_quota_returns_403():
    with Server(MODEL, defence="quota:2") as server:
        assert [post_json(open_connection(server), RECORD)[0] for _ in range(3)] == [200, 200, 403]


def test_model_exception_returns_500():
    with Server(lambda rows: 1 / 0, SCHEMA) as server:
        assert post_json(open_connection(server), RECORD)[0] == 500


def test_incompatible_defence_or_used_port_fails_in_constructor(server):
    with pytest.raises(unlogit.InputError, match="needs probabilities"):
        Server(lambda rows: rows["income"], SCHEMA, "labels")
    with pytest.raises(unlogit.InputError, match="Cannot listen"):
        Server(MODEL, port=urlsplit(server.url).port)


def test_context_exit_closes_keep_alive_connections():
    with Server(MODEL) as server:
        connection = open_connection(server)
        assert post_json(connection, RECORD)[0] == 200
    with pytest.raises(ConnectionError):
        post_json(connection, RECORD)
