"""Planted models of every family and every kind of term, and test rows for them."""

import numpy as np

from unlogit.answers.answers import Layout
from unlogit.inputs import domain
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Curve, Level, Missing
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms

NUMERIC_SCHEMA = Schema([Input(f"x{i}", low=-2 * 10.0**i, high=3 * 10.0**i) for i in range(3)], container="array")
# Names and levels that would inject code, or break the syntax, if they were not escaped.
INJECTION_SCHEMA = Schema(
    [
        Input('=cmd|"a";--', "integer", 18, 90),
        Input("b'); DROP TABLE inputs; -- */", low=1, high=50),
        Input('"""\nraise SystemExit # \\', low=-5, high=5, missing=True),
        Input("label", "boolean"),
        Input("<b>région</b> * 2", "categorical", levels=("it's", "=1+1", "@{x}", "01"), missing=True),
        Input("model_score_0", "categorical", levels=(30, 10, 20)),
    ]
)


def build_all_term_kinds():
    """Return terms of every kind on INJECTION_SCHEMA."""
    curves = [
        Curve(0, low=40, centre=40),
        Curve(0, low=30, high=60, centre=45, power=3),
        Curve(0, low=50, centre=50, power=0.5),
        Curve(1, log=True),
        Curve(1, high=30, log=True, centre=2, power=2),
        Curve(1, power=-2),
        Curve(2, log=True, shift=6),
    ]
    bins = [Bin(0, 25, 35), Bin(0, low=70, includes_low=False), Bin(2, high=0), Bin(2, 0, 2.5, includes_high=True)]
    products = [(Curve(0), Level(3, 1)), (Level(4, 0), Curve(1, log=True), Bin(0, low=45)), (Missing(2), Curve(1))]
    return Terms(
        INJECTION_SCHEMA, [*Terms.from_schema(INJECTION_SCHEMA), *((factor,) for factor in curves + bins), *products]
    )


def build_planted_model(family, terms, unit=1.0, seed=0):
    """A model whose scores spread over a few units, so that every class occurs."""
    link, rng = LINKS[family], np.random.default_rng(seed)
    has_several_scores = link.arrangement != "each" or family == "ovr-unnormalised" or link.has_horizons
    design = terms.build_matrix(sample_test_codes(terms.schema))
    slopes = (
        rng.normal(size=(3 if has_several_scores else 1, len(terms))) / design.std(axis=0) / np.sqrt(len(terms)) * 2
    )
    offsets = np.zeros(len(slopes))
    if link.has_shared_slopes:
        slopes, offsets = slopes[[0, 0, 0]], np.array([1.0, 0.0, -1.0])
    if link.base_family and link.function.has_answer_scale:  # powers need positive scores
        offsets += 15
    weights = np.column_stack([offsets - slopes @ design.mean(axis=0), slopes])
    class_count = len(weights) + 1 if link.arrangement == "ordered" or not has_several_scores else len(weights)
    classes = () if link.output_kind == "numbers" else ("'no'", "=yes", 'z"<i>', "é")[:class_count]
    classes = (12, 36, 60) if link.has_horizons else classes
    layout = Layout("columns", classes, class_count) if has_several_scores else Layout("number", classes)
    return Model(terms, link, weights, Layout("label", classes, 0) if link.output_kind == "labels" else layout, unit)


def sample_test_codes(schema, row_count=200):
    """Coded rows over the whole domain, corners included."""
    rng = np.random.default_rng(1)
    return np.vstack([domain.sample_stratified(schema, row_count, rng), domain.sample_corners(schema, 8, rng)])
