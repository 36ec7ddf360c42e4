"""The PMML export, read back by the importer and run as a target."""

import json
from dataclasses import replace
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import pytest

import unlogit
from support.calculators import load_german_credit
from support.models import INJECTION_SCHEMA, build_all_term_kinds, build_planted_model, sample_test_codes
from support.pmml import build_document, build_element, build_table
from unlogit.answers.answers import Layout
from unlogit.importers.pmml import read_pmml
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Composite, Curve, Level
from unlogit.models.links import LINKS
from unlogit.models.terms import Terms
from unlogit.models.transforms import Clip
from unlogit.serve.server import Server

COMPOSITES = [
    Composite(Curve(0, high=12), (1.0,), ((Curve(0), Curve(1, low=2, power=-1)),)),
    Composite(Bin(0, low=0), (1.0, -5.0, 1.0), ((Curve(1),), (Curve(2),), (Bin(0, 30, 50),))),
    Composite(Curve(0, log=True, shift=100), (1.0, -1.0), ((Curve(0),), (Curve(1),))),
]
TERMS = Terms(INJECTION_SCHEMA, [*build_all_term_kinds(), *((factor,) for factor in COMPOSITES), (Level(0, 18),)])


def assert_round_trip(model, path):
    unlogit.export(model, "pmml", path)
    documented, codes = read_pmml(path, None), sample_test_codes(model.schema)
    codes[:3, 2] = 0, 2.5, -1e-300  # on the edges of bins
    assert documented.model.schema.inputs == model.schema.inputs
    assert documented.unreachable_terms == documented.notes == ()
    actual, expected = (
        item.compute_outputs(item.compute_scores(codes)) * item.unit for item in (documented.model, model)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-11)
    return documented.model


@pytest.mark.parametrize("family", [link.family for link in LINKS.values() if link.base_family])
def test_rare_link_is_written_as_an_expression_that_is_never_misread(tmp_path, family):
    unlogit.export(build_planted_model(family, TERMS), "pmml", tmp_path / "model.pmml")
    with pytest.raises(unlogit.InputError, match="OutputField 'answer"):
        read_pmml(tmp_path / "model.pmml", None)


@pytest.mark.parametrize("family", [link.family for link in LINKS.values() if not link.base_family])
def test_every_family_and_term_kind_is_read_back(tmp_path, family):
    model = build_planted_model(family, TERMS)
    actual = assert_round_trip(model, tmp_path / "model.pmml")
    assert actual.family == model.family
    if family != "ovr-unnormalised":  # separate outputs are numbered
        assert actual.layout.classes == model.layout.classes


@pytest.mark.parametrize("family", ["identity", "log", "logit", "softmax", "ordinal", "ovr", "ovr-unnormalised"])
def test_floor_ceiling_and_percent_are_read_back(tmp_path, family):
    model = replace(build_planted_model(family, TERMS, unit=100.0), transforms=(Clip(0.2, 0.7),))
    assert_round_trip(model, tmp_path / "model.pmml")


@pytest.mark.parametrize("transforms", [(), (Clip(0.2, 0.7),)])
def test_two_columns_in_percent_are_read_back(tmp_path, transforms):
    model = build_planted_model("logit", TERMS, unit=100.0)
    assert_round_trip(replace(model, layout=Layout("columns", (0, 1), 2), transforms=transforms), tmp_path / "m.pmml")


@pytest.mark.parametrize("family", ["identity", "log", "probit"])
def test_several_outputs_are_read_back(tmp_path, family):
    assert_round_trip(replace(build_planted_model("softmax", TERMS), family=LINKS[family]), tmp_path / "model.pmml")


@pytest.mark.parametrize(("levels", "message"), [(("a", "\0"), "control character"), ((1, "1"), "equal as texts")])
def test_levels_that_pmml_cannot_hold_are_refused(tmp_path, levels, message):
    model = build_planted_model("logit", Terms.from_schema(Schema([Input("a", "categorical", levels=levels)])))
    with pytest.raises(unlogit.InputError, match=message):
        unlogit.export(model, "pmml", tmp_path / "model.pmml")


@pytest.mark.parametrize("family", ["logit", "softmax", "identity", "threshold"])
def test_file_is_recovered_as_target_on_german_credit(tmp_path, family):
    rows = load_german_credit()[0].iloc[:, :5]
    model = build_planted_model(family, Terms.from_schema(Schema.from_examples(rows)))
    unlogit.export(model, "pmml", tmp_path / "model.pmml")
    result = unlogit.recover(tmp_path / "model.pmml", rows)
    assert result.verdict == "recovered" or (family, result.verdict) == ("threshold", "partial")
    if family == "identity":
        np.testing.assert_allclose(result.model(rows), model(rows), atol=1e-9)
    else:
        assert np.mean(result.model.predict(rows) == model.predict(rows)) > 0.995


def test_target_is_queried_only_on_listed_values_and_integers(tmp_path):
    schema = Schema([Input("doors", "integer"), Input("age", "integer")])
    table = build_table(1, build_element("CategoricalPredictor", name="doors", value=5, coefficient=np.e), age=np.pi)
    values = {"doors": '<Value value="2"/><Value value="5"/>'}
    (tmp_path / "model.xml").write_text(build_document(schema, "RegressionModel", table, values=values))
    rows = pd.DataFrame({"doors": [2, 5, 5], "age": [1.0, 7.5, 30.0]})
    result = unlogit.recover(tmp_path / "model.xml", rows)
    model = result.model
    assert any("listed values for ['doors', 'age']" in note for note in result.notes)
    assert dict(zip(model.term_names, model.coef_, strict=True)) == pytest.approx({"doors=5": np.e, "age": np.pi})
    assert model.schema["age"].kind == "integer"


def test_commands_take_schema_from_file(command, tmp_path):
    schema = Schema([Input("age", low=18, high=90), Input("home", "categorical", levels=("own", "rent"))])
    model = build_planted_model("identity", Terms.from_schema(schema))
    unlogit.export(model, "pmml", tmp_path / "model.pmml")
    assert command("recover model.pmml --out run").code == 0
    assert command("export run --to pmml --output copy.pmml").code == 0
    assert command("audit copy.pmml").code == 0
    row = {"age": 40, "home": "rent"}
    with Server(tmp_path / "copy.pmml") as server:
        request = Request(server.url, json.dumps(row).encode(), {"Content-Type": "application/json"})
        with urlopen(request) as reply:
            assert list(json.load(reply).values()) == pytest.approx(model([row]))


def test_compare_reads_file_as_documented_model(tmp_path):
    rows = load_german_credit()[0].iloc[:, :5]
    model = build_planted_model("logit", Terms.from_schema(Schema.from_examples(rows)))
    unlogit.export(model, "pmml", tmp_path / "model.pmml")
    assert unlogit.compare(tmp_path / "model.pmml", model, rows).same
    assert unlogit.compare(tmp_path / "model.pmml", replace(model, weights=model.weights * 1.1), rows).same is False
