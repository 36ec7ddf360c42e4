"""Curl commands are parsed as curl and the shell would parse them."""

import json

import pytest

import unlogit
from support.http_server import (
    SCHEMA,
    compute_expected_scores,
    compute_score,
    query_endpoint,
    respond_to_record,
    run_mock_server,
)
from unlogit.targets.http.templates.formats import parse_body
from unlogit.targets.http.templates.request_parser import parse_request

URL = "http://127.0.0.1/score"


@pytest.mark.parametrize(
    "command",
    [
        f'curl ^"{URL}^" ^\n  --data-raw ^"^{{^"^"city^"^":^"^"Genève 50^%^"^",^"^"note^"^":^"^"^"^"^}}^"',
        f'curl ^"{URL}^" ^\n  --data-raw ^"^{{^\\^"city^\\^":^\\^"Genève 50^%^\\^",^\\^"note^\\^":^\\^"^\\^"^}}^"',
        f"""curl '{URL}' --data-raw $'{{"city":"Gen\\xe8ve 50%","note":""}}'""",
        f"""curl '{URL}' --data-raw $'{{"city":"Gen\\xc3\\xa8ve 50%","note":""}}'""",
        f"""curl.exe "{URL}" `\n  --data-raw '{{"city":"Genève 50%","note":""}}'""",
        f'curl.exe "{URL}" `\r\n  -d "{{`"city`":`"Genève 50%`",`"note`":`"`"}}"',
    ],
    ids=["cmd doubled", "cmd escaped", "Safari", "bash", "PowerShell single", "PowerShell double"],
)
def test_quoting_of_each_shell_parses_to_the_same_body(command):
    parsed_request = parse_request(command)
    assert (parsed_request["url"], json.loads(parsed_request["template"])) == (URL, {"city": "Genève 50%", "note": ""})


def test_form_strips_quotes_and_form_string_keeps_them():
    parsed_request = parse_request(f"""curl {URL} --form 'a="b;\\"c"' --form-string 'd="e"' -F 'f=1;type=text/plain'""")
    fields = parse_body(parsed_request["template"], parsed_request["headers"]["content-type"]).tree
    assert fields == ({"a": 'b;"c'}, {"d": '"e"'}, {"f": "1"})


@pytest.mark.parametrize(("option", "query"), [("", "x[0]=1"), ("-g", r"x\[0\]=1"), ("--globoff", r"x\[0\]=1")])
def test_escaped_brackets_are_unescaped_unless_globbing_is_off(option, query):
    assert parse_request(rf"curl {option} '{URL}?x\[0\]=1'")["url"] == f"{URL}?{query}"


def test_cookies_are_joined_and_read_from_a_file(tmp_path):
    entries = [("#HttpOnly_127.0.0.1", "session", "abc"), ("other.invalid", "foreign", "x")]
    lines = (f"{domain}\tFALSE\t/\tFALSE\t0\t{name}\t{value}\n" for domain, name, value in entries)
    (tmp_path / "jar").write_text("# Netscape HTTP Cookie File\n" + "".join(lines))
    assert parse_request(f"curl {URL} -b a=1 -b {tmp_path / 'jar'} -b b=2")["headers"] == {
        "cookie": "a=1; session=abc; b=2"
    }


@pytest.mark.parametrize("is_pasted", [True, False])
def test_bodyless_post_sends_inputs_in_the_query_string(is_pasted):
    with run_mock_server(lambda request: compute_score(*(request.query[name] for name in SCHEMA.names))) as server:
        url = f"{server.url}/predict?age=30&income=50&region=east&lang=en"
        endpoint = unlogit.Endpoint.from_request(f"curl -X POST '{url}'") if is_pasted else unlogit.Endpoint(url)
        assert query_endpoint(endpoint, 5) == compute_expected_scores(5)
    assert {(request.method, request.body, request.query["lang"]) for request in server.requests} == {
        ("POST", b"", "en")
    }


def test_inputs_go_in_the_body_if_the_query_string_names_none():
    with run_mock_server(respond_to_record) as server:
        assert query_endpoint(unlogit.Endpoint(f"{server.url}/predict?lang=en"), 2) == [
            {"probability": p} for p in compute_expected_scores(2)
        ]
