"""Credential redaction, TLS certificates, proxies and AWS signatures."""

import base64
import hashlib
import hmac
import logging
import os
import ssl
import subprocess
import traceback
from pathlib import Path

import pytest
import trustme

import unlogit
from support.http_server import (
    SCHEMA,
    Reply,
    compute_expected_scores,
    compute_score,
    query_endpoint,
    respond_to_record,
    run_mock_server,
    sample_rows,
)
from unlogit.targets.http import Endpoint
from unlogit.targets.http.transport import find_system_proxy
from unlogit.utils.errors import TargetError

SECRET = "hunter2/s3cr+t"
BODY = '{"age": 1, "income": 2, "region": "east", "apiKey": "%s"}'
ENDPOINT_FACTORIES = {
    "bearer": lambda url: Endpoint(url, headers={"Authorization": f"Bearer {SECRET}"}),
    "any header": lambda url: Endpoint(url, headers=[f"X-Tenant: {SECRET}"]),
    "variable": lambda url: Endpoint(url, headers=["X-Tenant: a ${HIDE_ME}"]),
    "cookie": lambda url: Endpoint(url, headers=[f"Cookie: theme=1; visitor={SECRET}"]),
    "query": lambda url: Endpoint(url + "/?k=hunter2%2Fs3cr%2Bt"),
    "query variable": lambda url: Endpoint(url + "/?k=${HIDE_ME}"),
    "password": lambda url: Endpoint(url.replace("//", "//me:${HIDE_ME}@")),
    "curl user": lambda url: Endpoint.from_request(f"curl -u me:{SECRET} -XPOST {url}"),
    "body": lambda url: Endpoint(url, template=BODY % SECRET),
    "body variable": lambda url: Endpoint(url, template=BODY.replace("apiKey", "k") % "${HIDE_ME}"),
}


def format_request(request):
    basic = request.headers.get("authorization", "").partition("Basic ")[2]
    return f"{request.headers} {request.target} {request.query} {request.body} {base64.b64decode(basic)}"


@pytest.mark.parametrize("status", [200, 302, 400, 401])
@pytest.mark.parametrize("location", ENDPOINT_FACTORIES)
def test_echoed_credential_is_redacted_from_all_output(location, status, monkeypatch, caplog):
    monkeypatch.setenv("HIDE_ME", SECRET)
    caplog.set_level(logging.DEBUG)
    with run_mock_server(
        lambda request: Reply({"p": 0.5, "you": format_request(request)}, status, {"Location": f"/{SECRET}"})
    ) as server:
        endpoint = ENDPOINT_FACTORIES[location](server.url)
        outputs = [endpoint.name, repr(endpoint), endpoint.format_preview(SCHEMA, sample_rows(1))]
        try:
            outputs.append(query_endpoint(endpoint, 2))
        except TargetError as error:
            outputs += traceback.format_exception(error)
    assert SECRET in format_request(server.requests[0])
    text = f"{outputs} {endpoint.get_notes()} {caplog.text}"
    assert "hunter2" not in text
    assert base64.b64encode(f"me:{SECRET}".encode()).decode() not in text


def test_no_credential_is_written_to_the_run_directory(tmp_path):
    with run_mock_server(lambda request: respond_to_record(request) | {"debug": format_request(request)}) as server:
        result = unlogit.recover(ENDPOINT_FACTORIES["bearer"](server.url), SCHEMA, out=tmp_path / "run")
    assert result.verdict == "recovered"
    written = "".join(path.read_text() for path in (tmp_path / "run").iterdir())
    assert "Authorization" in written
    assert "hunter2" not in written


def test_redaction_does_not_change_an_answer():
    with run_mock_server(
        lambda request: {"text": "0.71234567", "p": 0.1234567, "label": "north", "key": 1234567}
    ) as server:
        endpoint = Endpoint(server.url, headers={"X-Key": "1234567", "Cookie": "a=0; b=north"})
        assert query_endpoint(endpoint, 1) == [{"text": "0.71234567", "p": 0.1234567, "label": "north", "key": "***"}]


def test_endpoint_name_depends_on_the_model_parameter_but_not_the_key():
    names = [Endpoint(f"http://127.0.0.1/p?{query}").name for query in ("model=a&k=1", "model=a&k=2", "model=b&k=1")]
    assert names[0] == names[1] != names[2]


def test_a_preview_sends_nothing_and_shows_the_first_request():
    with run_mock_server(lambda request: {"predictions": [0.5]}) as server:
        endpoint = Endpoint(server.url + "/invocations")
        preview = endpoint.format_preview(SCHEMA, sample_rows(3))
        assert server.requests == []
        query_endpoint(endpoint, 1)
    assert f"POST {server.url}/invocations\n" in preview
    assert server.requests[-1].body.decode() in preview


def test_remote_host_has_low_default_rate_and_concurrency():
    assert "2 at a time, at most 10 a second" in Endpoint("https://model.invalid/").format_preview(
        SCHEMA, sample_rows(1)
    )


def test_mutual_tls_requires_ca_bundle_and_client_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("client.invalid")
    files = {
        "ca_bundle": authority.cert_pem,
        "client_cert": client.cert_chain_pems[0],
        "client_key": client.private_key_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(tmp_path / name)
    with run_mock_server(respond_to_record, tls=context) as server:
        with pytest.raises(TargetError, match="--ca-bundle"):
            query_endpoint(Endpoint.from_request(f"curl --insecure -X POST {server.url}"), 1)
        with pytest.raises(TargetError):
            query_endpoint(Endpoint(server.url, ca_bundle=tmp_path / "ca_bundle"), 1)
        assert server.requests == []
        replies = query_endpoint(Endpoint(server.url, **{name: tmp_path / name for name in files}), 3)
    assert replies == [{"probability": p} for p in compute_expected_scores(3)]


def test_requests_go_through_the_proxy():
    with run_mock_server(respond_to_record) as origin, run_mock_server(respond_to_record) as proxy:
        query_endpoint(Endpoint(origin.url + "/p", proxy=proxy.url.replace("//", "//me:pw@")), 1)
    assert origin.requests == []
    assert proxy.requests[0].target == origin.url + "/p"
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6cHc="


def compute_signature(request, secret, signed_headers):
    """Compute AWS Signature Version 4 from the received request, independently of botocore."""
    timestamp = request.headers["x-amz-date"]
    scope = [timestamp[:8], "eu-west-1", "sagemaker", "aws4_request"]
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in signed_headers.split(";"))
    canonical_request = "\n".join(
        ["POST", request.target, "", headers, signed_headers, hashlib.sha256(request.body).hexdigest()]
    )
    message = ["AWS4-HMAC-SHA256", timestamp, "/".join(scope), hashlib.sha256(canonical_request.encode()).hexdigest()]
    key = f"AWS4{secret}".encode()
    for part in [*scope, "\n".join(message)]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def test_sagemaker_requests_are_signed(monkeypatch):
    keys = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": "hunter2-token"}
    for name, value in (keys | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)

    def handle_request(request):
        fields = dict(part.split("=") for part in request.headers["authorization"].split(", "))
        assert fields["Signature"] == compute_signature(request, SECRET, fields["SignedHeaders"])
        scores = [{"score": compute_score(*line.split(","))} for line in request.body.decode().splitlines()]
        return {"predictions": scores, "token": request.headers["x-amz-security-token"]}

    with run_mock_server(handle_request) as server:
        url = server.url + "/endpoints/risk/invocations"
        replies = query_endpoint(Endpoint(url, protocol="sagemaker", aws_region="eu-west-1"), 9)
    assert replies == [{"predictions": [{"score": p}], "token": "***"} for p in compute_expected_scores(9)]
    assert len(server.requests) == 3


TOKEN = "Zq7madeUp91xTokenAb"
INPUTS = '"age": 1, "income": 2, "region": "east"'


@pytest.mark.parametrize(
    ("secret", "path", "template"),
    [
        (TOKEN, f"/{TOKEN}/score", None),
        (TOKEN, f"/bot123:{TOKEN}/score", None),
        ("3fa85f64-5717-4562-b3fc-2c963f66afa6", "/v1/3fa85f64-5717-4562-b3fc-2c963f66afa6/score", None),
        ("opensesame", "/hooks/opensesame", None),
        ("hunter-two", "/", f'{{{INPUTS}, "auth": {{"login": [{{"value": "hunter-two"}}]}}}}'),
        ("hunter-two", "/", f'{{{INPUTS}, "extra": [{{"name": "api_key", "value": "hunter-two"}}]}}'),
        ("hunter-two", "/", f'{{{INPUTS}, "callback": "x?password=hunter-two&b=1"}}'),
        (TOKEN, "/", f'{{{INPUTS}, "meta": {{"header": "Bearer {TOKEN}"}}}}'),
    ],
)
def test_token_in_the_path_or_a_nested_body_field_is_redacted(tmp_path, secret, path, template):
    def handle_request(request):
        if len(server.requests) > 30:
            return Reply(f"{request.target} {request.body}".encode(), 403)
        return {
            "p": compute_score(*(request.json[name] for name in SCHEMA.names)),
            "request": request.json,
            "url": request.target,
        }

    with run_mock_server(handle_request) as server:
        endpoint = Endpoint(server.url + path, template=template)
        result = unlogit.recover(endpoint, SCHEMA, 20, out=tmp_path)
        unlogit.save(result, tmp_path)
        with pytest.raises(TargetError) as raised:
            query_endpoint(endpoint, 20)
    assert result.verdict == "recovered"
    assert secret in f"{server.requests[0].target} {server.requests[0].body}"
    outputs = [
        str(raised.value),
        endpoint.format_preview(SCHEMA, sample_rows(1)),
        *map(Path.read_text, tmp_path.iterdir()),
    ]
    assert [text for text in outputs if secret in text] == []


@pytest.mark.parametrize("path", ["/v2/models/credit-risk-model-2024-v2/infer", "/CreditRiskModelV2/score"])
def test_a_models_name_in_the_path_is_shown(path):
    assert Endpoint(f"http://127.0.0.1{path}").name == f"http://127.0.0.1{path}"


@pytest.mark.parametrize("header", ["X-Tenant", "X-Api-Key"])
@pytest.mark.parametrize(
    "reply",
    [
        "standard",
        {"label": "standard"},
        {"tier": "substandard risk"},
        {"probabilities": {"standard": 0.25, "premium": 0.75}},
        [{"label": "standard", "score": 0.25}, {"label": "premium", "score": 0.75}],
        {"classes": ["standard", "premium"], "scores": [0.25, 0.75]},
        "<p>Plan: standard</p>",
    ],
)
def test_a_header_value_that_is_also_a_class_is_not_redacted(header, reply):
    with run_mock_server(lambda request: reply) as server:
        assert query_endpoint(Endpoint(server.url, headers={header: "standard"}), 1) == [reply]


def test_any_class_may_equal_a_header_that_is_no_credential():
    with run_mock_server(lambda request: {"label": "high risk (B2+)"}) as server:
        assert query_endpoint(Endpoint(server.url, headers={"X-Default": "high risk (B2+)"}), 1) == [
            {"label": "high risk (B2+)"}
        ]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"price": 1234567}, {"price": 1234567}),
        ({"tier": "gold", "password": "opensesame"}, {"tier": "gold", "password": "***"}),
        ("<p>Hello opensesame</p><p>Risk: 12.5%</p>", "<p>Hello ***</p><p>Risk: 12.5%</p>"),
    ],
)
def test_a_weak_password_is_redacted_only_where_it_is_no_answer(reply, expected):
    with run_mock_server(lambda request: reply) as server:
        assert query_endpoint(Endpoint(server.url, headers={"X-Key": "1234567", "X-Secret": "opensesame"}), 1) == [
            expected
        ]


def test_cookies_that_the_server_sets_are_returned_and_redacted():
    def handle_request(request):
        cookie = "stale=; Max-Age=0" if len(server.requests) > 1 else f"session={TOKEN}; Path=/; HttpOnly"
        return Reply({"p": 0.5, "debug": request.headers["cookie"]}, headers={"Set-Cookie": cookie})

    with run_mock_server(handle_request) as server:
        replies = query_endpoint(Endpoint(server.url, headers={"Cookie": "session=old; stale=1"}, concurrency=1), 3)
    assert [request.headers["cookie"] for request in server.requests[1:]] == [
        f"session={TOKEN}; stale=1",
        f"session={TOKEN}",
    ]
    assert TOKEN not in str(replies)


def test_ca_certificate_without_key_usage_is_accepted(tmp_path):
    commands = [
        "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=test-ca",
        "req -newkey rsa:2048 -nodes -keyout key.pem -out csr.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1",
        "x509 -req -in csr.pem -CA ca.pem -CAkey ca.key -copy_extensions copy -out cert.pem",
    ]
    for arguments in commands:
        subprocess.run(["openssl", *arguments.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    with run_mock_server(respond_to_record, tls=context) as server:
        assert query_endpoint(Endpoint(server.url, ca_bundle=tmp_path / "ca.pem"), 1) == [
            {"probability": compute_expected_scores(1)[0]}
        ]
        with pytest.raises(TargetError, match="given bundle"):
            query_endpoint(Endpoint(server.url, ca_bundle=tmp_path / "other.pem"), 1)


@pytest.mark.parametrize(
    ("no_proxy", "expected"),
    [("", "http://127.0.0.1:9"), ("a.invalid, 192.0.2.0/24", None), ("192.0.2.128/25", "http://127.0.0.1:9")],
)
def test_all_proxy_and_no_proxy_ranges_choose_the_proxy(monkeypatch, no_proxy, expected):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert find_system_proxy("https://192.0.2.7/score") == expected  # nothing is sent
