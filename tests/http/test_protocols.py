"""The request formats that servers document, against mocks. tests/servers runs the real servers."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from support.http_server import (
    NUMERIC_SCHEMA,
    SCHEMA,
    Reply,
    collect_replies,
    compute_expected_scores,
    compute_score,
    query_endpoint,
    run_mock_server,
    sample_rows,
)
from unlogit.inputs.batch import DeltaBatch, DenseBatch
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.targets.http import Endpoint
from unlogit.utils.errors import InputError, TargetError

V1_PATH, V2_PATH = "/v1/models/m:predict", "/v2/models/m/infer"
SIGNATURE = "['age': long (required), 'income': float (required), 'region': string (required)]"


def respond_to_named_lists(request):
    return {
        "predictions": [
            compute_score(**{name: values[0] for name, values in item.items()}) for item in request.json["instances"]
        ]
    }


def respond_to_positional_rows(request):
    return {"predictions": [compute_score(*row) for row in request.json["instances"]]}


def respond_to_dataframe_split(request):
    frame = request.json["dataframe_split"]
    if not frame["data"]:
        return Reply({"message": f"Failed to enforce schema '{SIGNATURE}'"}, 400)
    return {"predictions": [compute_score(**dict(zip(frame["columns"], row, strict=True))) for row in frame["data"]]}


def respond_to_tensors(request):
    if request.method == "GET" or "outputs" in request.json:
        return Reply({"error": "unknown"}, 400)
    values = [compute_score(*row) for row in zip(*(tensor["data"] for tensor in request.json["inputs"]), strict=True)]
    return {"outputs": [{"name": "output-0", "shape": [len(values), 1], "data": values}]}


def respond_to_azure_frame(request):
    frame = request.json["input_data"]
    assert len(frame["index"]) == len(frame["data"])
    return [compute_score(*row) for row in frame["data"]]


@pytest.mark.parametrize(
    ("path", "protocol", "handle_request"),
    [
        (V1_PATH, None, respond_to_named_lists),
        (V1_PATH, None, respond_to_positional_rows),
        ("/invocations", None, respond_to_dataframe_split),
        ("/any", "Databricks", respond_to_dataframe_split),
        (V2_PATH, None, respond_to_tensors),
    ],
)
def test_dialect_negotiation_has_no_row_answered_twice(path, protocol, handle_request):
    answered_counts = []

    def respond_and_count(request):
        reply = handle_request(request)
        if isinstance(reply, dict):
            answered_counts.append(len(reply.get("predictions") or reply["outputs"][0]["data"]))
        return reply

    with run_mock_server(respond_and_count) as server:
        endpoint = Endpoint(server.url + path, protocol=protocol)
        assert query_endpoint(endpoint, 50) == compute_expected_scores(50)
    assert answered_counts == [1, 2, 47]
    assert any("without names" in note for note in endpoint.get_notes()) == (
        handle_request is respond_to_positional_rows
    )


def test_azure_protocol_sends_an_input_data_frame():
    with run_mock_server(respond_to_azure_frame) as server:
        assert query_endpoint(Endpoint(server.url + "/score", protocol="azure"), 9) == [
            [p] for p in compute_expected_scores(9)
        ]


@pytest.mark.parametrize(
    ("url", "expected_text"),
    [
        ("https://a.region.inference.ml.azure.com/score", '{"input_data":{"columns"'),
        ("https://runtime.sagemaker.eu-west-1.amazonaws.com/endpoints/a/invocations", "signed for AWS in eu-west-1"),
        ("https://runtime.sagemaker.eu-west-1.api.aws/endpoints/a/invocations", "AWS in eu-west-1"),
        ("https://vpce-0a-b.runtime.sagemaker.us-east-2.vpce.amazonaws.com/endpoints/a/invocations", "in us-east-2"),
        ("https://a.invalid/v1/projects/p/locations/l/endpoints/1:rawPredict", '{"instances"'),
        ("https://a.invalid/serving-endpoints/a/invocations", '{"dataframe_split"'),
        ("https://a.invalid/v1/projects/p/locations/l/endpoints/1:predict", '{"instances"'),
        ("https://a.invalid/v2/models/m/versions/2/infer", '"predict_proba"'),
    ],
)
def test_a_preview_shows_that_hosted_services_are_recognised(url, expected_text):
    assert expected_text in Endpoint(url).format_preview(SCHEMA, sample_rows(1))


def test_positional_values_are_not_sent_to_a_model_that_validates_names():
    def handle_request(request):
        if isinstance(request.json["instances"][0], dict):
            return Reply({"error": "The feature names should match those that were passed during fit."}, 400)
        return respond_to_positional_rows(request)

    with run_mock_server(handle_request) as server, pytest.raises(TargetError, match="feature names"):
        query_endpoint(Endpoint(server.url + V1_PATH), 1)


def test_follows_v2_metadata():
    metadata = {
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": "X", "datatype": "FP32", "shape": [-1, 3]}],
        "outputs": [{"name": "label"}, {"name": "probabilities"}],
    }

    def handle_request(request):
        (tensor,) = request.json["inputs"]
        assert (tensor["name"], tensor["datatype"], "outputs" in request.json) == ("X", "FP32", False)
        data = np.reshape(tensor["data"], tensor["shape"])
        label = {"name": "label", "shape": [len(data)], "data": [1] * len(data)}
        return {"outputs": [label, {"name": "probabilities", "shape": [len(data), 2], "data": data[:, :2].tolist()}]}

    with run_mock_server(handle_request, {"/v2/models/m": metadata}) as server:
        endpoint = Endpoint(server.url + V2_PATH)
        replies = query_endpoint(endpoint, 9, NUMERIC_SCHEMA)
    assert replies == [{"label": 1, "probabilities": row[:2]} for row in sample_rows(9, NUMERIC_SCHEMA).array.tolist()]
    assert endpoint.restrict_schema(NUMERIC_SCHEMA).float32_mask.all()
    assert endpoint.draft().missing == [f"x{index}: low and high" for index in range(3)]
    assert len(server.requests) == 3


def test_fraction_is_never_sent_to_an_integer_column():
    continuous_schema = replace(SCHEMA, inputs=[Input("Age", low=18, high=80), *SCHEMA.inputs[1:]])
    with run_mock_server(respond_to_dataframe_split) as server:
        endpoint = Endpoint(server.url + "/invocations")
        with pytest.raises(InputError, match="whole numbers for 'age'"):
            query_endpoint(endpoint, 1, continuous_schema)
        refined = endpoint.restrict_schema(continuous_schema)
        assert "whole numbers for ['Age']" in endpoint.get_notes()[0]
        assert [(item.kind, item.dtype) for item in refined.inputs[:2]] == [("integer", ""), ("continuous", "float32")]
        assert query_endpoint(endpoint, 3, refined) == [
            compute_score(*row.values()) for row in sample_rows(3, refined).to_records(refined)
        ]


def test_reads_an_mlmodel_file(tmp_path):
    inputs = [
        {"type": "long", "name": "age"},
        {"type": "boolean", "name": "owner"},
        {"type": "string", "name": "region"},
    ]
    (tmp_path / "MLmodel").write_text(f"flavors: {{}}\nsignature:\n  inputs: '{json.dumps(inputs)}'\n")
    endpoint = Endpoint("http://127.0.0.1/invocations", mlmodel=tmp_path)
    assert endpoint.get_schema() is None
    assert endpoint.draft().missing == ["age: low and high", "region: levels"]


def test_reply_outside_the_protocol_raises_target_error():
    with (
        run_mock_server(lambda request: Reply(b"<html>Welcome</html>")) as server,
        pytest.raises(TargetError, match="--protocol"),
    ):
        query_endpoint(Endpoint(server.url + V1_PATH), 1)


def test_batch_size_is_limited_by_the_value_count():
    schema = Schema([Input(f"x{index}") for index in range(10_000)], container="sparse")
    batch = DeltaBatch(np.zeros(10_000), sparse.eye_array(20, 10_000, format="csr"))
    with run_mock_server(
        lambda request: {"predictions": [row.index(1) for row in request.json["instances"]]}
    ) as server:
        replies = collect_replies(Endpoint(server.url + V1_PATH).query_batch(schema, batch), {})
    assert replies == {index: index for index in range(20)}
    assert max(len(request.json["instances"]) for request in server.requests) == 5


TEXTS = ['say "hi"', "{{text}} ${HOME}", "a&b=c\n<é>"]


class TextBatch(DenseBatch):
    def take_rows(self, positions):
        return TextBatch(self.array[positions])

    def to_records(self, schema):
        return [TEXTS[int(row[0])] for row in self.array]


@pytest.mark.parametrize(
    ("path", "template", "handle_request"),
    [
        ("/", None, lambda request: [request.json["text"]]),
        ("/", '{"doc": "{{text}}"}', lambda request: [request.json["doc"]]),
        ("/", '{"lang": "en", "docs": ["an example"]}', lambda request: request.json["docs"]),
        ("/", "review=good&lang=en", lambda request: [request.form["review"]]),
        ("/", "{{text}}", lambda request: [request.body.decode()]),
        (V1_PATH, None, lambda request: {"predictions": [[text] for text in request.json["instances"]]}),
    ],
)
def test_texts_arrive_unchanged(path, template, handle_request):
    schema = Schema([Input("word")], container="text")
    with run_mock_server(handle_request) as server:
        replies = collect_replies(
            Endpoint(server.url + path, template=template).query_batch(schema, TextBatch(np.arange(3)[:, None])), {}
        )
    assert replies == {index: [text] for index, text in enumerate(TEXTS)}


def test_sagemaker_falls_back_from_csv_to_positional_json():
    def handle_request(request):
        if request.headers["content-type"] == "text/csv":
            return Reply(b"Expected 2D array, got 1D array instead", 424)
        return [compute_score(*row) for row in request.json]

    with run_mock_server(handle_request) as server:
        assert query_endpoint(Endpoint(server.url, protocol="sagemaker"), 9) == [
            [p] for p in compute_expected_scores(9)
        ]


def test_tensorflow_serving_gets_booleans_as_numbers():
    schema = Schema([Input("x"), Input("flag", "boolean")])

    def handle_request(request):
        if b"true" in request.body or b"false" in request.body or b"flag" in request.body:
            return Reply({"error": "JSON Value is not of expected type: float"}, 400)
        return {"predictions": [sum(row) for row in request.json["instances"]]}

    with run_mock_server(handle_request) as server:
        assert (
            query_endpoint(Endpoint(server.url + V1_PATH), 9, schema)
            == sample_rows(9, schema).array.sum(axis=1).tolist()
        )
