"""End-to-end runs against a real FastAPI app."""

from typing import Annotated, Literal

import numpy as np
import pytest
from fastapi import Body, FastAPI, Form, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

import unlogit
from support.http_server import SCHEMA, compute_expected_scores, compute_score, query_endpoint, serve_app
from unlogit.targets.http import Endpoint

app = FastAPI()


class Person(BaseModel):
    age: int = Field(gt=17, le=80)
    income: float = Field(ge=10, le=150)
    region: Literal["east", "north", "west"]


class People(BaseModel):
    people: list[Person]
    explain: bool = False


@app.post("/score")
async def score_person(person: Person):
    probability = compute_score(**dict(person))
    return {"input": person, "prediction": round(probability), "probability": probability, "version": 3}


@app.post("/batch")
async def score_batch(body: People):
    return {"results": [{"risk": compute_score(**dict(person))} for person in body.people]}


@app.post("/page", response_class=HTMLResponse)
async def render_page(person: Annotated[Person, Form()]):
    return f"<h1>Calculator</h1><p>Age: {person.age}</p><p>Predicted: {compute_score(**dict(person)):.2%}</p>"


@app.get("/query")
async def score_query(age: int, income: float, region: str):
    return compute_score(age, income, region)


@app.post("/undocumented")
async def score_undocumented_body(request: Request, verbose: bool = False):
    return compute_score(**await request.json())


@app.post("/defaults")
async def score_with_defaults(age: int = 40, income: float = 50, region: str = "east"):
    return compute_score(age, income, region)


@app.post("/vector")
async def score_vector(features: Annotated[list[float | str], Body(embed=True)]):
    return compute_score(*features)


@app.post("/raising")
async def score_or_raise(person: Person):
    assert person.age % 4, "an unhandled exception, after which uvicorn drops the connection"
    return compute_score(**dict(person))


@pytest.fixture(scope="module")
def url():
    with serve_app(app) as address:
        yield address


@pytest.mark.parametrize("route", ["/score", "/batch", "/page"])
def test_the_schema_comes_from_openapi(url, route):
    assert Endpoint(url + route).get_schema() == SCHEMA


def test_draft_lists_ranges_and_levels_missing_from_openapi(url):
    endpoint = Endpoint(url + "/query")
    assert endpoint.get_schema() is None
    assert endpoint.draft().missing == ["age: low and high", "income: low and high", "region: levels"]


@pytest.mark.parametrize(
    ("route", "tolerance"), [("/score", 1e-9), ("/batch", 1e-9), ("/query", 1e-9), ("/raising", 1e-9), ("/page", 3e-3)]
)
def test_recovers_from_the_url_alone(url, route, tolerance):
    result = unlogit.recover(Endpoint(url + route), SCHEMA if route == "/query" else None)
    assert result.verdict == "recovered"
    np.testing.assert_allclose(result.model.coef_, [[0.04, -0.025, 0.7, 0]], atol=tolerance)


@pytest.mark.parametrize("route", ["/undocumented", "/defaults", "/vector"])
def test_rows_are_sent_in_the_location_that_the_route_reads(url, route):
    assert query_endpoint(Endpoint(url + route), 5) == compute_expected_scores(5)
