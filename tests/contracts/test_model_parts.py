"""The contract of every link, factor and output transform. A new factor or transform needs an entry in EXAMPLES."""

import json
from dataclasses import replace

import numpy as np
import pytest

import unlogit
from support.models import NUMERIC_SCHEMA, build_planted_model, sample_test_codes
from support.runtimes import RUNTIMES
from unlogit import Input, InputError, Schema
from unlogit.importers.coefficient_table import read_coefficients
from unlogit.inputs import containers
from unlogit.models.factors import (
    FACTOR_TYPES,
    AnyOf,
    Bin,
    Composite,
    Curve,
    Exponential,
    Gaussian,
    Level,
    Missing,
    Piecewise,
    Sinusoid,
    UnitComponent,
    YeoJohnson,
)
from unlogit.models.factors.ridge import Ridge
from unlogit.models.links import LINKS
from unlogit.models.terms import Terms
from unlogit.models.transforms import TRANSFORM_TYPES, Affine, Clip
from unlogit.models.transforms.interpolation import Interpolation
from unlogit.models.transforms.steps import Steps
from unlogit.serialization.model_parts import decode_factor, decode_transform, encode_part

SCHEMA = Schema(
    [
        Input("debt", low=0, high=900),
        Input("net income (€)", low=0, high=80, missing=True),
        Input("age", "integer", 18, 90),
        Input("home", "categorical", levels=("own", "rent")),
    ]
)
EXAMPLES = {
    Curve: [Curve(2, low=40, centre=40), Curve(0, centre=300.5, power=2), Curve(1, log=True, shift=1)],
    Bin: [Bin(2, 25, 35), Bin(1, high=30, includes_high=True)],
    Level: [Level(3, 0)],
    Missing: [Missing(1)],
    Composite: [
        Composite(Curve(0, high=12), (1.0,), ((Curve(0), Curve(1, low=1, power=-1)),)),
        Composite(Curve(0, log=True, shift=200), (1.0, -2.0), ((Curve(0),), (Curve(2),))),
        Composite(Curve(0, power=2), (-1.0, 0.5), ((Curve(0),), (Curve(2),))),
        Composite(Bin(0, low=0), (1.0, -10.0), ((Curve(0),), (Curve(2),))),
    ],
    AnyOf: [AnyOf(2, (Level(2, 30), Bin(2, low=50))), AnyOf(1, (Bin(1, low=30), Missing(1)))],
    Gaussian: [Gaussian((-0.5, -1.0, 0.0), (0.002, 0.02, 0.7), (Curve(0), Curve(2), Level(3, 1)))],
    Ridge: [
        Ridge(-0.5, (0.002, -0.01, 0.7), (Curve(0), Curve(2), Level(3, 1))),
        Ridge(0.25, (0.02, -0.4), (Curve(1), Missing(1))),
    ],
    Steps: [Steps((0.3, 0.6), (0.1, 0.4, 0.9)), Steps((-1.0, 0.2, 1.5), (0.0, 0.25, 0.5, 0.75), is_on_logit=True)],
    Interpolation: [
        Interpolation((0.2, 0.4, 0.5, 0.9), (0.1, 0.3, 0.3, 0.8)),
        Interpolation((-2.0, 0.0, 0.5, 3.0), (0.0, 0.4, 0.4, 1.0), is_on_logit=True),
    ],
    UnitComponent: [UnitComponent(0, (0, 2)), UnitComponent(2, (0, 2), order=1)],
    Exponential: [Exponential(1, -0.05), Exponential(2, 0.1, 54)],
    Sinusoid: [Sinusoid(0), Sinusoid(1, 0.03, -2.5, is_cosine=True)],
    YeoJohnson: [YeoJohnson(1, -0.37), YeoJohnson(0, 0.0)],
    Piecewise: [
        Piecewise(2, "steps", (18, 30, 31, 65), ((0.5,), (-1.0,), (0.0,), (2.0,))),
        Piecewise(1, "spline", (0, 22.5, 60), ((0, 0.1, -0.01, 1e-4), (1, 0, 0, 0), (-1, 0.2, 0, -1e-3))),
    ],
    Clip: [Clip(0.3, 0.6), Clip(low=0.25), Clip(high=0.5)],
    Affine: [Affine(0.9, 0.05)],
}
FACTORS = [factor for factor_type in FACTOR_TYPES for factor in EXAMPLES[factor_type]]
TRANSFORMS = [transform for transform_type in TRANSFORM_TYPES for transform in EXAMPLES[transform_type]]
ROWS = sample_test_codes(SCHEMA)


def build_factor_model(factor):
    return build_planted_model("logit", Terms(SCHEMA, [(Curve(0),), (factor,)]))


def assert_survives_every_format(model, directory):
    """Exports answer as the model does, and a coefficient table reads back as the same function."""
    rows = sample_test_codes(model.schema)
    records = containers.convert_to_records(model.schema, rows)
    expected = model.format_answers(model.compute_scores(rows))
    for to, run_export in RUNTIMES.items():
        try:
            unlogit.export(model, to, directory / to)
        except InputError as error:
            assert to == "skops" and "Export to onnx" in str(error)
        else:
            np.testing.assert_allclose(run_export(directory / to, model, records), expected, rtol=1e-9, atol=1e-11)
    unlogit.export(model, "csv", directory / "model.csv")
    loaded = read_coefficients(directory / "model.csv", model.schema).model
    np.testing.assert_allclose(
        loaded.compute_outputs(loaded.compute_scores(rows)), model.compute_outputs(model.compute_scores(rows)), 1e-9
    )


@pytest.mark.parametrize("family", LINKS)
def test_link_is_identified_from_its_own_answers(family):
    model = build_planted_model(family, Terms.from_schema(NUMERIC_SCHEMA))
    if family == "scaled-logit":  # without an amount it is the logit link
        model = replace(model, transforms=(Affine(4500.0, 120.0),))
    result = unlogit.recover(model, NUMERIC_SCHEMA)
    assert (result.verdict, result.model.family.family) == ("recovered", family)
    assert model.family.formula in unlogit.equation(result.model)


@pytest.mark.parametrize("link", [link for link in LINKS.values() if link.output_kind != "labels"], ids=repr)
def test_link_is_monotone_and_invertible(link):
    is_power = link.base_family and link.function.has_answer_scale
    scores = np.linspace(0.1 if is_power else -2, 2, 41)
    outputs = link.apply_inverse_link(scores)
    assert np.all(np.diff(outputs) * (-1 if link.function.is_decreasing else 1) > 0)
    np.testing.assert_allclose(link.apply_link(outputs), scores, atol=1e-10)


@pytest.mark.parametrize("factor", FACTORS, ids=repr)
def test_factor_stays_in_its_range_and_reads_only_its_inputs(factor):
    values, (low, high) = factor.evaluate_rows(ROWS), factor.compute_range(SCHEMA)
    is_complete = ~np.isnan(ROWS[:, factor.input_indices]).any(axis=1)
    assert np.ptp(values) > 0 and np.all((low <= values[is_complete]) & (values[is_complete] <= high))
    assert isinstance(factor, Missing | Ridge | AnyOf) or not values[~is_complete].any()
    other_rows = np.where(np.isin(np.arange(len(SCHEMA)), factor.input_indices), ROWS, ROWS[::-1])
    assert np.array_equal(factor.evaluate_rows(other_rows), values)


@pytest.mark.parametrize("factor", FACTORS, ids=repr)
def test_factor_is_stored_and_exported(factor, tmp_path):
    assert decode_factor(json.loads(json.dumps(encode_part(factor), allow_nan=False))) == factor
    assert_survives_every_format(build_factor_model(factor), tmp_path)


@pytest.mark.parametrize("factor", FACTORS, ids=repr)
def test_factor_is_compared_by_input_name(factor):
    model, reversed_schema = build_factor_model(factor), Schema(SCHEMA.inputs[::-1])
    changed = replace(model, weights=model.weights * [1, 1, 2])
    assert unlogit.compare(model, model, reversed_schema).same
    assert unlogit.compare(model, changed, reversed_schema).same is False


@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
def test_transform_is_monotone_and_its_inverse_contains_the_outputs(transform):
    outputs = np.linspace(0, 1, 201)
    transformed = transform.transform_outputs(outputs)
    low, high = transform.invert_intervals(transformed - 1e-9, transformed + 1e-9)
    assert np.all(np.diff(transformed) >= 0) and not np.array_equal(transformed, outputs)
    assert np.all((low <= outputs) & (outputs <= high)) and np.min(high - low) < 0.5


@pytest.mark.parametrize("family", ["identity", "log", "logit", "ovr-unnormalised", "softmax", "ordinal"])
@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
def test_transform_is_stored_and_exported(transform, family, tmp_path):
    plain_model = build_planted_model(family, Terms.from_schema(SCHEMA))
    model = replace(plain_model, transforms=(transform,))
    assert decode_transform(json.loads(json.dumps(encode_part(transform), allow_nan=False))) == transform
    assert unlogit.equation(model) != unlogit.equation(plain_model)
    assert unlogit.compare(model, plain_model).same is False
    assert_survives_every_format(model, tmp_path)


def test_stated_terms_of_several_inputs_are_recovered():
    def predict(rows):
        ratio = np.minimum(rows["debt"] / np.maximum(rows["income"], 1), 12)
        return (
            3 + 0.4 * ratio - 2 * np.log(rows["debt"] - rows["income"] + 100) + 5 * (rows["debt"] > 9 * rows["income"])
        )

    schema = Schema([Input("debt", low=0, high=900), Input("income", low=0, high=80)])
    terms = "min(debt / max(income, 1), 12) + log(debt - income + 100) + [debt > 9 * income]"
    result = unlogit.recover(predict, schema, terms=terms)
    assert result.verdict == "recovered"
    np.testing.assert_allclose(result.model.weights[0], [3, 0.4, -2, 5], rtol=1e-9)
