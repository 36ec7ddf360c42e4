"""Request shapes that FastAPI and JSON Schema describe. The true slopes are 0.5, -1.25 and 0.75."""

from decimal import Decimal
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from fastapi import FastAPI
from pydantic import BaseModel, Field

import unlogit
from support.http_server import run_mock_server, serve_app
from unlogit.targets.http.openapi import find_operation

SLOPES = [0.5, -1.25, 0.75]
ROWS = pd.DataFrame({"a": [-1.9, 1.9], "b": [-1.9, 1.9], "c": [-1.9, 1.9]})
Ranged = Annotated[float, Field(ge=-2, le=2)]
app, mounted_app = FastAPI(), FastAPI()


def compute_probability(*values):
    return float(1 / (1 + np.exp(-np.dot(np.array(values, dtype=float), SLOPES) - 0.2)))


class Row(BaseModel):
    a: Ranged
    b: Ranged
    c: Ranged


class Defaults(BaseModel):
    a: Ranged = 0
    b: Ranged = 0
    c: Ranged = 0
    meta: dict | None = None


class Options(Row):
    threshold: float = 0.5


class Unions(BaseModel):
    a: int | float
    b: Ranged | None
    c: Annotated[Decimal, Field(gt=-2, lt=2)]


class Multiples(Row):
    a: Annotated[float, Field(ge=-1.9, le=2, multiple_of=0.5)]


class Applicant(BaseModel):
    a: Ranged
    b: Ranged


class Nested(BaseModel):
    applicant: Applicant
    c: Ranged
    tags: list[str]


class Wrapped(BaseModel):
    features: Row
    request_id: str


class Vector(BaseModel):
    x: tuple[Ranged, Ranged, Ranged]


def add_route(router, path, body_type, get_values=lambda row: (row.a, row.b, row.c)):
    def score_body(body):
        if isinstance(body, list):
            return [score_body(row) for row in body]
        return compute_probability(*get_values(body))

    score_body.__annotations__ = {"body": body_type}
    router.post(path)(score_body)


for route, body_class in {"defaults": Defaults, "options": Options, "unions": Unions, "multiples": Multiples}.items():
    add_route(app, f"/{route}", body_class)
add_route(app, "/nested", Nested, lambda body: (body.applicant.a, body.applicant.b, body.c))
add_route(app, "/wrapped", Wrapped, lambda body: dict(body.features).values())
add_route(app, "/tuple", Vector, lambda body: body.x)
add_route(app, "/models/{name}/predict", list[Row])
add_route(app, "/invocations", Defaults)
add_route(app, "/predict", Vector, lambda body: body.x)
add_route(mounted_app, "/predict", list[Row])
app.mount("/mounted", mounted_app)
ROUTES = [
    "defaults",
    "options",
    "multiples",
    "nested",
    "wrapped",
    "tuple",
    "models/m/predict",
    "invocations",
    "mounted/predict",
]


@pytest.fixture(scope="module")
def url():
    with serve_app(app) as address:
        yield address


def assert_slopes(result):
    assert result.verdict == "recovered"
    assert not any("refused" in note for note in result.notes)
    np.testing.assert_allclose(result.model.coef_[0], SLOPES, rtol=1e-9)


@pytest.mark.parametrize("route", [*ROUTES, "unions"])
def test_recovers_each_body_format_with_example_rows(url, route):
    result = unlogit.recover(unlogit.Endpoint(f"{url}/{route}"), ROWS)
    assert_slopes(result)
    assert result.model.schema.continuous.all()


@pytest.mark.parametrize("route", ROUTES)
def test_published_ranges_need_no_example_rows(url, route):
    result = unlogit.recover(unlogit.Endpoint(f"{url}/{route}"))
    assert_slopes(result)
    assert any("'threshold'" in note for note in result.notes) == (route == "options")


def test_dotted_names_reach_nested_fields(url):
    assert_slopes(unlogit.recover(unlogit.Endpoint(f"{url}/nested"), ROWS.set_axis(["applicant.a", "b", "c"], axis=1)))


def build_document(schema, media_type="application/json"):
    number = {"type": "number", "minimum": -2, "maximum": 2}
    return {
        "paths": {"/p": {"post": {"requestBody": {"content": {media_type: {"schema": schema}}}}}},
        "components": {"schemas": {"Number": number, "Base": {"properties": {"a": number, "b": number}}}},
    }


def test_every_part_of_all_of_applies():
    parts = [{"$ref": "#/components/schemas/Base"}, {"properties": {"c": {"$ref": "#/components/schemas/Number"}}}]
    document = build_document(
        {"allOf": [*parts, {"properties": {"a": {"minimum": 0}}}]}, "application/json; charset=utf-8"
    )
    with run_mock_server(
        lambda request: compute_probability(*map(request.json.get, "abc")), {"/openapi.json": document}
    ) as server:
        result = unlogit.recover(unlogit.Endpoint(f"{server.url}/p"))
    assert_slopes(result)
    assert result.model.schema.low.tolist() == [0, -2, -2]


@pytest.mark.parametrize(
    ("limits", "low"),
    [
        ({"minimum": 1, "exclusiveMinimum": 0}, 1),
        ({"minimum": 1, "exclusiveMinimum": True}, 2),
        ({"exclusiveMinimum": 4}, 5),
    ],
)
def test_the_tighter_of_inclusive_and_exclusive_limits_applies(limits, low):
    (column,) = find_operation(build_document({"properties": {"a": {"type": "integer", **limits}}}), "/p").columns
    assert column.low == low


def test_recursive_schema_is_not_expanded():
    document = build_document({"$ref": "#/components/schemas/Base"})
    reference = {"$ref": "#/components/schemas/Base"}
    document["components"]["schemas"]["Base"]["properties"] |= {f"child_{index}": reference for index in range(30)}
    assert [column.name for column in find_operation(document, "/p").columns] == ["a", "b"]
