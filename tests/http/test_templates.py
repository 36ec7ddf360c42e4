"""Pasted requests and body templates."""

import contextlib
import csv
import email
import io
import json
import shlex
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unlogit
from support.http_server import (
    NUMERIC_SCHEMA,
    SCHEMA,
    Reply,
    compute_expected_scores,
    compute_score,
    query_endpoint,
    run_mock_server,
    sample_rows,
)
from unlogit.answers.field_selection import choose_reader
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.targets.http import Endpoint
from unlogit.targets.http.templates.request_parser import parse_request
from unlogit.targets.http.templates.shell import split_command
from unlogit.utils.errors import InputError

RECORD = '{"age": 40, "income": 52.1, "region": "west"}'
FIELDS = "age=40&income=52.1&region=west"
FUZZ_SETTINGS = settings(max_examples=500, derandomize=True, deadline=None)


def parse_csv_body(request):
    return list(csv.reader(io.StringIO(request.body.decode(), newline="")))


def parse_multipart_body(request):
    message = email.message_from_bytes(
        f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode() + request.body
    )
    return {part.get_param("name", header="content-disposition"): part.get_payload() for part in message.get_payload()}


def build_text_reply(values):
    return Reply("\n".join(map(str, values)).encode())


def query_numbers(endpoint, count):
    replies = query_endpoint(endpoint, count)
    return list(map(choose_reader(replies).read_answer, replies))


SINGLE_ROW_CASES = {
    "browser": (
        f"curl 'URL/p' \\\n  -H 'accept: */*' \\\n  -H 'content-type: application/json' \\\n"
        f"  -H 'Content-Length: 3' -b 'a=1' \\\n  --data-raw $'{RECORD}\\n' \\\n  --compressed | jq .",
        lambda request: compute_score(**request.json),
    ),
    "windows": (
        'curl ^"URL/p^" ^\r\n  -H ^"Content-Type: application/json^" ^\r\n'
        '  --data-raw ^"^{^\\^"age^\\^":1,^\\^"income^\\^":2,^\\^"region^\\^":^\\^"west^\\^"^}^"',
        lambda request: compute_score(**request.json),
    ),
    "nested": (
        f'$ curl -sSXPUT URL --json \'{{"mode": 1, "a": {{"b": {RECORD}}}}}\'',
        lambda request: request.method == "PUT" and request.json["mode"] * compute_score(**request.json["a"]["b"]),
    ),
    "other case": (
        """curl URL -d '{"AGE": "1", "Income": 2, "region ": "x"}'""",
        lambda request: isinstance(request.json["AGE"], str) and compute_score(*request.json.values()),
    ),
    "name and value": (
        f"curl URL -d '{json.dumps([{'name': name, 'value': value} for name, value in json.loads(RECORD).items()])}'",
        lambda request: compute_score(**{item["name"]: item["value"] for item in request.json}),
    ),
    "list": (
        """curl URL -d '{"shape": [1, 1, 3], "x": [1, 2, "a"]}'""",
        lambda request: compute_score(*request.json["x"]),
    ),
    "form": (
        "curl URL -d age=4 -d income=5 --data-urlencode 'region=a b'",
        lambda request: compute_score(**request.form),
    ),
    "json in a form": (
        f"curl URL --data-urlencode 'row={RECORD}'",
        lambda request: compute_score(**json.loads(request.form["row"])),
    ),
    "multipart": (
        "curl URL -F age=4 -F income=5 -F region=a",
        lambda request: compute_score(**parse_multipart_body(request)),
    ),
    "query": (f"curl URL/p?{FIELDS}", lambda request: request.method == "GET" and compute_score(**request.query)),
    "get": (f"curl -sG URL/p -d '{FIELDS}'", lambda request: compute_score(**request.query)),
    "path": ("curl 'URL/{{age}}/{{income}}/{{region}}'", lambda request: compute_score(*request.target.split("/")[1:])),
    "raw": (
        f"\ufeffPOST /p HTTP/1.1\r\nHost: HOST\r\nContent-Length: 1\r\nAccept-Encoding: br\r\n\r\n{RECORD}\r\n",
        lambda request: compute_score(**request.json),
    ),
    "raw form": (f"### Score\nPOST URL/p\n\n{FIELDS}\n", lambda request: compute_score(**request.form)),
    "placeholders": (
        """curl URL -d '{"a": {{ age }}, "b": ["{{income}}", "in {{region}}"]}'""",
        lambda request: compute_score(request.json["a"] + 0, request.json["b"][0] + "", request.json["b"][1][3:]),
    ),
    "record": ("""curl URL -d '{"a":{{record}}}'""", lambda request: compute_score(**request.json["a"])),
}
BATCH_CASES = {
    "records": (
        f'{{"rows": [{RECORD}, {RECORD}]}}',
        lambda request: {"id": 1, "p": [compute_score(**record) for record in request.json["rows"]]},
    ),
    "matrix": ('[[1, 2, "a"]]', lambda request: [{"p": compute_score(*row)} for row in request.json]),
    "columns": (
        '{"age": [1], "income": [2], "region": ["a"]}',
        lambda request: [compute_score(*row) for row in zip(*request.json.values(), strict=True)],
    ),
    "fields as text": (
        '{"fields": ["region", "income", "age"], "rows": [["a", "2", "1"]]}',
        lambda request: {"fields": ["p"], "score": [[str(compute_score(*row[::-1]))] for row in request.json["rows"]]},
    ),
    "placeholders": (
        '{"c": {{columns}}, "d": "{{rows}}"}',
        lambda request: [compute_score(**dict(zip(request.json["c"], row, strict=True))) for row in request.json["d"]],
    ),
    "encoded twice": (
        '{"data": [[1, 2, "a"]]}',
        lambda request: json.dumps({"result": [compute_score(*row) for row in request.json["data"]]}),
    ),
    "csv": (
        "region,income,age\na,2,1\n",
        lambda request: build_text_reply(compute_score(*row[::-1]) for row in parse_csv_body(request)[1:]),
    ),
    "bare csv": (
        "1,2,a",
        lambda request: Reply(",".join(str(compute_score(*row)) for row in parse_csv_body(request)).encode()),
    ),
    "csv placeholders": (
        "{{columns}}\n{{rows}}",
        lambda request: Reply(
            ("id,p\n" + "".join(f"a,{compute_score(*row)}\n" for row in parse_csv_body(request)[1:])).encode(),
            headers={"Content-Type": "text/csv"},
        ),
    ),
}


@pytest.mark.parametrize("case", SINGLE_ROW_CASES)
def test_parsed_request_sends_one_row_per_request(case):
    text, handle_request = SINGLE_ROW_CASES[case]
    with run_mock_server(handle_request) as server:
        endpoint = Endpoint.from_request(text.replace("URL", server.url).replace("HOST", server.url[7:]))
        assert query_endpoint(endpoint, 6) == compute_expected_scores(6)
    assert len(server.requests) == 6


@pytest.mark.parametrize("case", BATCH_CASES)
def test_a_template_with_a_list_of_rows_takes_batches(case):
    template, handle_request = BATCH_CASES[case]
    with run_mock_server(handle_request) as server:
        assert query_numbers(Endpoint(server.url, template=template), 40) == compute_expected_scores(40)
    assert len(server.requests) == 3


@pytest.mark.parametrize("is_strict", [True, False])
def test_batch_size_falls_to_one_if_the_server_scores_only_the_first_row(is_strict):
    def handle_request(request):
        assert len(request.json) == 1 or not is_strict
        return [1 - compute_score(**request.json[0]), compute_score(**request.json[0])]

    with run_mock_server(handle_request) as server:
        assert query_endpoint(Endpoint(server.url, template="{{records}}"), 20) == [
            [1 - p, p] for p in compute_expected_scores(20)
        ]
    assert len(server.requests) == 21


def test_options_extend_and_override_a_parsed_request(monkeypatch):
    monkeypatch.setenv("TOKEN", "abcdef")
    with run_mock_server(lambda request: 0.5) as server:
        text = f"""curl {server.url} -H "Authorization: Bearer $TOKEN" -H 'A: 1' -A Mozilla -d '{RECORD}'"""
        query_endpoint(Endpoint.from_request(text, headers=["a: 2"], rate=None), 1)
    headers = server.requests[0].headers
    assert (headers["authorization"], headers["a"]) == ("Bearer abcdef", "2")
    assert headers["user-agent"].startswith("Mozilla unlogit/")


def test_raw_request_to_a_remote_host_defaults_to_https():
    assert parse_request("GET /p HTTP/2\nHost: model.invalid\n")["url"] == "https://model.invalid/p"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("""curl URL -d '{"age": 1, "salary": 2}'""", r"no field for the inputs \['income', 'region'\]"),
        ("""curl URL -d '{"a": {{height}}}'""", "placeholder 'height'"),
        ("""curl URL -d '{"a": [1, 2, 3], "b": [1, 2, 3]}'""", "2 fields that could hold the inputs"),
        ("curl URL -d 'a,b,c\n1,2,3'", "no field"),
        ("curl URL -d '{", "never closed"),
        ('curl URL -H "A: $(cat key)"', "runs another command"),
        ("curl URL --resolve a", "option 'resolve'"),
        ("curl URL -F a=@b.csv", "uploads a file"),
        ("curl URL -d @absent.json", "Cannot read"),
        (f"curl URL -d '{'[' * 99}{']' * 99}'", "nesting"),
        ("POST /p HTTP/1.1\n\n{}", "no Host"),
        ("wget URL", "Copy as cURL"),
    ],
)
def test_invalid_request_raises_input_error_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        Endpoint.from_request(text.replace("URL", "http://127.0.0.1/")).format_preview(SCHEMA, sample_rows(1))


@pytest.mark.parametrize(
    ("path", "template", "extract_value"),
    [
        ("/", '{"v": "{{v}}"}', lambda request: request.json["v"]),
        ("/", "v=1", lambda request: request.form["v"]),
        ("/", "v\n1", lambda request: parse_csv_body(request)[1][0]),
        ("/?v={{v}}", None, lambda request: request.query["v"]),
        ("/{{v}}", None, lambda request: unquote(request.target[1:])),
    ],
)
def test_special_characters_in_a_value_are_escaped(path, template, extract_value):
    value = '","x":1}&a=b/../?#\r\n{{v}} ${HOME} é,\\'
    with run_mock_server(lambda request: [extract_value(request)]) as server:
        schema = Schema([Input("v", "categorical", levels=(value,))])
        assert query_endpoint(Endpoint(server.url + path, template=template), 1, schema) == [[value]]


@FUZZ_SETTINGS
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="^")), max_size=5))
def test_split_command_inverts_shlex_join(words):
    assert split_command(shlex.join(words)) == words


FUZZ_FRAGMENTS = [
    *"'\"\\ \n\t{}[],:=&$^@?/#%;\0é\ud800", "\r\n", "\r\n\r\n",
    "$'", "\\x", "\\u12", " -H ", " -d ", " -F ", " -G ", " -u ",
    " -X ", " --json ", " -", "{{", "}}", "{{age}}", "{{x0}}", "{{rows}}", "{{record}}", "{{columns}}", "${", RECORD,
    FIELDS, "[1,2,3]", '"x0"', "a", "1", "Host: 127.0.0.1", "Content-Type: text/csv", "--b",
    "Content-Type: multipart/form-data; boundary=b", "Content-Type: text/xml",
]  # fmt: skip
FUZZ_PREFIXES = [
    "curl ", "curl http://127.0.0.1/", "curl http://127.0.0.1/ -d '", "POST /p HTTP/1.1\n", "GET http://127.0.0.1/",
    "POST http://127.0.0.1/\n", "POST http://127.0.0.1/\n\n",
]  # fmt: skip


@FUZZ_SETTINGS
@given(
    st.sampled_from(FUZZ_PREFIXES),
    st.lists(st.sampled_from(FUZZ_FRAGMENTS), max_size=12),
    st.sampled_from([SCHEMA, NUMERIC_SCHEMA]),
)
def test_arbitrary_text_gives_a_request_or_input_error(prefix, fragments, schema):
    with contextlib.suppress(InputError):
        assert "a request" in Endpoint.from_request(prefix + "".join(fragments)).format_preview(
            schema, sample_rows(1, schema)
        )


def test_a_run_resumes_with_another_key_but_not_with_another_body(tmp_path):
    def run_recovery(model, key, **options):
        template = f'{{"model": "{model}", "api_key": "{key}", "row": {{{{record}}}}}}'
        return unlogit.recover(Endpoint(server.url, template=template), SCHEMA, out=tmp_path, **options)

    with run_mock_server(lambda request: compute_score(**request.json["row"])) as server:
        run_recovery("small", "first-key", budget=5)
        with pytest.raises(InputError, match="different request"):
            run_recovery("large", "first-key", resume=True)
        assert run_recovery("small", "second-key", resume=True).verdict == "recovered"
