"""Concurrency, rate limits, retries, timeouts and rejected rows."""

import gzip
import itertools
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

import unlogit
from support.http_server import (
    SCHEMA,
    RawResponse,
    Refusal,
    Reply,
    collect_replies,
    compute_expected_scores,
    query_endpoint,
    respond_to_instances,
    respond_to_record,
    run_mock_server,
    sample_rows,
)
from unlogit.targets.http import Endpoint
from unlogit.utils.errors import InputError, TargetError
from unlogit.utils.limits import MAX_REPLY_BYTES

V1_PATH = "/v1/models/m:predict"


def list_batch_sizes(server):
    return [len(request.json["instances"]) for request in server.requests]


def test_posts_flat_records_over_one_connection_with_its_user_agent():
    with run_mock_server(respond_to_record) as server:
        endpoint = Endpoint(server.url, concurrency=1)
        assert query_endpoint(endpoint, 20) == [{"probability": p} for p in compute_expected_scores(20)]
    assert [request.json for request in server.requests] == sample_rows(20).to_records(SCHEMA)
    assert len({request.client_port for request in server.requests}) == 1
    assert server.requests[0].headers["user-agent"].startswith("unlogit/")
    assert endpoint.get_notes() == []


def test_peak_requests_in_flight_equal_concurrency():
    barrier, active, active_counts = threading.Barrier(5, timeout=10), [], []

    def handle_request(request):
        active.append(request)
        active_counts.append(len(active))
        if len(server.requests) > 1:
            barrier.wait()
        active.remove(request)
        return respond_to_record(request)

    with run_mock_server(handle_request) as server:
        assert len(query_endpoint(Endpoint(server.url, concurrency=5), 21)) == 21
    assert max(active_counts) == 5


def test_request_rate_does_not_exceed_the_limit():
    with run_mock_server(respond_to_record) as server:
        start = time.monotonic()
        query_endpoint(Endpoint(server.url, rate=50, concurrency=8), 11)
    assert time.monotonic() - start >= 10 / 50


@pytest.mark.parametrize("status", [413, 400, 500])
def test_batch_size_is_reduced_to_the_server_limit(status):
    with run_mock_server(
        lambda request: Reply(b"", status) if len(request.json["instances"]) > 10 else respond_to_instances(request)
    ) as server:
        endpoint = Endpoint(server.url + V1_PATH, concurrency=1)
        assert query_endpoint(endpoint, 300) == compute_expected_scores(300)
        assert sum(size for size in list_batch_sizes(server) if size <= 10) == 300
        server.requests.clear()
        query_endpoint(endpoint, 100)
    assert 5 <= max(list_batch_sizes(server)) <= 10


def test_rejected_row_is_isolated_and_other_rows_are_answered_once():
    invalid_record = sample_rows(100).to_records(SCHEMA)[57]
    answered = []

    def handle_request(request):
        if invalid_record in request.json["instances"]:
            return Reply(b"cannot score", 500)
        answered.extend(request.json["instances"])
        return respond_to_instances(request)

    with run_mock_server(handle_request) as server:
        replies = query_endpoint(Endpoint(server.url + V1_PATH), 100)
    assert replies.pop(57) == Refusal("HTTP 500 'cannot score'")
    assert replies == compute_expected_scores(100)[:57] + compute_expected_scores(100)[58:]
    assert len(answered) == 99
    assert len(server.requests) < 25


def test_rejected_first_row_does_not_end_the_run():
    invalid_record = sample_rows(5).to_records(SCHEMA)[0]
    with run_mock_server(
        lambda request: {"error": "too old"} if request.json == invalid_record else respond_to_record(request)
    ) as server:
        first, *rest = query_endpoint(Endpoint(server.url), 5)
    assert "too old" in first.reason
    assert rest == [{"probability": p} for p in compute_expected_scores(5)[1:]]


def test_error_quotes_the_server_when_every_row_is_rejected():
    with run_mock_server(lambda request: Reply({"detail": "field height is required"}, 422)) as server:
        for count in (1, 500):
            with pytest.raises(TargetError, match=r"(?s)every row.*height is required.*--dry-run.*Row: "):
                query_endpoint(Endpoint(server.url), count)
    assert len(server.requests) == 6


def test_server_failure_is_not_recorded_as_row_refusals():
    replies = {}
    with run_mock_server(
        lambda request: respond_to_record(request) if len(server.requests) <= 10 else Reply(b"", 500)
    ) as server:
        with pytest.raises(TargetError, match=r"consecutive rows.*--resume"):
            collect_replies(Endpoint(server.url, concurrency=1).query_batch(SCHEMA, sample_rows(500)), replies)
        assert list(replies.values()) == [{"probability": p} for p in compute_expected_scores(500)[:10]]


@pytest.mark.parametrize(
    "fault",
    [
        Reply(b"", 503),
        Reply(b"", 500),
        Reply(b"", 429, {"Retry-After": "0"}),
        Reply(b"", 429, {"Retry-After": "soon"}),
        RawResponse(),
        RawResponse([b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n0.1"]),
        RawResponse([b"nonsense\r\n\r\n"]),
    ],
)
def test_transient_fault_is_retried_and_reported(fault):
    with run_mock_server(
        lambda request: fault if len(server.requests) in (1, 5) else respond_to_record(request)
    ) as server:
        endpoint = Endpoint(server.url)
        assert query_endpoint(endpoint, 8) == [{"probability": p} for p in compute_expected_scores(8)]
    assert "2 after" in endpoint.get_notes()[0]


@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_waits_for_retry_after(header):
    times = []

    def handle_request(request):
        times.append(time.monotonic())
        return Reply(b"", 429, {"Retry-After": header()}) if len(times) == 1 else respond_to_record(request)

    with run_mock_server(handle_request) as server:
        query_endpoint(Endpoint(server.url), 2)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("fault", "message", "request_count"),
    [
        (Reply(b"no", 401), "HTTP 401.*credentials", 1),
        (Reply(b"no", 403), "HTTP 403", 1),
        (Reply(b"", 404), "URL's path", 1),
        (Reply(b"", 307, {"Location": "/login?next=1"}), "redirects.*'/login'", 1),
        (Reply(b"", 429, {"Retry-After": "0"}), "--rate", 3),
        (Reply(b"", 503, {"Retry-After": "86400"}), "Retry-After of 86,400 s", 1),
        (Reply(b"[" * 100_000), "nesting", 1),
        (Reply(b"[" * 40 + b"]" * 40), "nesting", 1),
        (Reply(b'{"p": 0.', headers={"Content-Type": "application/json"}), "neither valid JSON", 1),
        (Reply(b"\x89PNG\0"), "neither valid JSON", 1),
        (Reply(b"", headers={"Content-Length": 10**12}), "larger than the limit", 1),
        (RawResponse(itertools.chain([b"HTTP/1.1 200 OK\r\n\r\n"], itertools.repeat(b"1" * 2**20))), "larger than", 1),
        (Reply(gzip.compress(bytes(2 * MAX_REPLY_BYTES), 1), headers={"Content-Encoding": "gzip"}), "larger", 1),
    ],
)
def test_persistent_fault_raises_target_error(fault, message, request_count):
    with run_mock_server(lambda request: fault) as server, pytest.raises(TargetError, match=message):
        query_endpoint(Endpoint(server.url, retries=2), 50)
    assert len(server.requests) == request_count


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 200 OK\r\nX-Slow: "])
def test_slowly_streamed_response_times_out(start):
    def stream_slowly():
        yield start
        while True:
            time.sleep(0.02)
            yield b"1"

    with (
        run_mock_server(lambda request: RawResponse(stream_slowly())) as server,
        pytest.raises(TargetError, match=r"within 0\.3 s.*--timeout"),
    ):
        query_endpoint(Endpoint(server.url, timeout=0.3), 1)


def test_retries_until_a_restarted_server_responds():
    with run_mock_server(lambda request: Reply(respond_to_record(request), headers={"Connection": "close"})) as server:
        endpoint = Endpoint(server.url)
        query_endpoint(endpoint, 1)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(query_endpoint, endpoint, 5)
        time.sleep(0.3)
        with run_mock_server(respond_to_record, port=server.server_port):
            assert future.result() == [{"probability": p} for p in compute_expected_scores(5)]
    assert "lost connection" in endpoint.get_notes()[0]


def test_resumed_run_repeats_no_answered_query(tmp_path):
    with run_mock_server(
        lambda request: Reply(b"", 403) if len(server.requests) == 20 else respond_to_record(request)
    ) as server:
        with pytest.raises(TargetError):
            unlogit.recover(Endpoint(server.url, concurrency=1), SCHEMA, out=tmp_path)
        result = unlogit.recover(Endpoint(server.url), SCHEMA, out=tmp_path, resume=True)
    assert result.verdict == "recovered"
    assert len(server.requests) == result.queries + 1


def test_refused_connection_raises_target_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(TargetError, match=r"could not be reached.*Check the address"):
            query_endpoint(Endpoint(f"http://127.0.0.1:{reserved.getsockname()[1]}/"), 1)


@pytest.mark.parametrize("error_type", [TargetError, KeyboardInterrupt])
def test_in_flight_replies_are_yielded_before_an_error_or_interrupt(error_type):
    barrier, answered, replies = threading.Barrier(4, timeout=10), [], {}

    def handle_request(request):
        if len(server.requests) > 1:
            if barrier.wait() == 0:
                if error_type is TargetError:
                    return Reply(b"", 403)
                os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.4)
        answered.append(request)
        return respond_to_record(request)

    with run_mock_server(handle_request) as server, pytest.raises(error_type):
        collect_replies(Endpoint(server.url, concurrency=4).query_batch(SCHEMA, sample_rows(100)), replies)
    assert len(server.requests) == 5
    assert len(replies) == len(answered) >= 4
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    "options",
    [
        {"url": "ftp://127.0.0.1/"},
        {"url": "http://127.0.0.1:port/"},
        {"url": "http://[::1/"},
        {"rate": 0},
        {"rate": float("nan")},
        {"concurrency": 10**6},
        {"timeout": "long"},
        {"protocol": "soap"},
        {"headers": ["no colon"]},
        {"headers": {"a": "b\r\nHost: other"}},
        {"headers": {"a": "${UNLOGIT_UNSET}"}},
        {"proxy": "socks5://127.0.0.1:1"},
        {"url": "https://127.0.0.1/", "ca_bundle": "absent.pem"},
        {"url": "https://127.0.0.1/", "client_cert": __file__},
        {"mlmodel": __file__},
        {"template": '{"a": '},
    ],
)
def test_invalid_option_raises_input_error_on_construction(options):
    with pytest.raises(InputError):
        Endpoint(**{"url": "http://127.0.0.1/"} | options)


def test_an_asctime_retry_after_is_read_as_gmt(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    try:
        fault = Reply(b"", 429, {"Retry-After": time.asctime(time.gmtime(time.time() + 3600))})
        with (
            run_mock_server(lambda request: fault) as server,
            pytest.raises(TargetError, match=r"Retry-After of 3,[56]\d\d s"),
        ):
            query_endpoint(Endpoint(server.url), 1)
    finally:
        monkeypatch.undo()
        time.tzset()


def test_sagemakers_throttling_is_retried_and_refuses_no_row():
    throttled = Reply({"message": "Rate exceeded"}, 400, {"x-amzn-ErrorType": "ThrottlingException:detail"})
    with run_mock_server(
        lambda request: throttled if len(server.requests) in (2, 3) else respond_to_instances(request)
    ) as server:
        assert query_endpoint(Endpoint(server.url + V1_PATH), 9) == compute_expected_scores(9)
    assert list_batch_sizes(server) == [1, 2, 2, 2, 6]


def test_torchserves_503_for_a_failing_handler_refuses_only_that_row():
    failure = Reply({"code": 503, "type": "InternalServerException", "message": "Prediction failed"}, 503)
    with run_mock_server(
        lambda request: failure if request.json == sample_rows(5).to_records(SCHEMA)[2] else respond_to_record(request)
    ) as server:
        assert [isinstance(reply, Refusal) for reply in query_endpoint(Endpoint(server.url), 5)] == [0, 0, 1, 0, 0]
