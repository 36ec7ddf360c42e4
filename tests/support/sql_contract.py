"""What the SQL export must do on every engine. Each check takes `run_export(model, records, column_types=...)`."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np

from support.models import NUMERIC_SCHEMA, build_all_term_kinds, build_planted_model, sample_test_codes
from unlogit.exports import export
from unlogit.inputs import containers
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.formula.effects import parse_terms
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms

COLUMN_TYPES = {"continuous": "DOUBLE PRECISION", "integer": "INTEGER", "boolean": "BOOLEAN", "categorical": "TEXT"}


def format_value(value):
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value)
    return "'" + str(value).replace("'", "''") + "'"


def run_query(execute, directory, dialect, model, records, column_types=None):
    """Return the columns that follow the intermediate ones: the label of a classifier, then the answers."""
    export(model, "sql", directory / "model.sql", overwrite=True, dialect=dialect)
    types = {
        item.name: "INTEGER" if item.levels and isinstance(item.levels[0], int) else COLUMN_TYPES[item.kind]
        for item in model.schema.inputs
    } | (column_types or {})
    columns = ", ".join(f'"{name.replace(chr(34), chr(34) * 2)}" {column_type}' for name, column_type in types.items())
    execute("DROP TABLE IF EXISTS inputs")
    execute(f"CREATE TABLE inputs (row_index INTEGER, {columns})")
    for index, record in enumerate(records):
        execute(f"INSERT INTO inputs VALUES ({index}, {', '.join(map(format_value, record.values()))})")
    query = (directory / "model.sql").read_text()
    answer_count = len(re.findall(r"END AS model_+answer", query))
    if model.family.output_kind != "numbers":
        answer_count += 1  # the label
    rows = execute(query)
    return [list(row[-answer_count:]) for row in sorted(rows, key=lambda row: row[0])]


def build_model(schema, formula, family="identity"):
    terms = parse_terms(formula, schema)
    return Model(terms, LINKS[family], np.ones((1, len(terms) + 1)))


def check_family(family, terms, scale, run_export):
    model = build_planted_model(family, terms)
    model, codes = replace(model, weights=model.weights * scale), sample_test_codes(terms.schema)
    rows, expected = (
        run_export(model, containers.convert_to_records(terms.schema, codes)),
        model.format_answers(model.compute_scores(codes)),
    )
    if model.family.output_kind == "labels":
        assert [row[0] for row in rows] == list(expected)
    else:
        answers = np.array([row if model.family.output_kind == "numbers" else row[1:] for row in rows], dtype=float)
        np.testing.assert_allclose(answers, np.reshape(expected, answers.shape), rtol=1e-11, atol=1e-12)


def check_integer_product(run_export):
    schema = Schema([Input("income", "integer", 0, 10**6), Input("loan", "integer", 0, 10**6)])
    rows = run_export(build_model(schema, "income:loan + income^2"), [{"income": 86_044, "loan": 50_000}])
    assert rows == [[1 + 86_044 * 50_000 + 86_044**2]]


def check_invalid_numbers(run_export):
    schema = Schema([Input("x", low=1, high=9), Input("y", low=1, high=9)])
    records = [{"x": x, "y": 2.0} for x in (4.0, 0.0, -1.0, None, math.nan, math.inf)] + [{"x": 4.0, "y": math.nan}]
    for formula in ("log(x) + [y >= 5]", "I(1/x) + sqrt(x) + [y >= 5]"):
        for family in ("identity", "threshold"):
            valid, *invalid = run_export(build_model(schema, formula, family), records)
            assert None not in valid
            assert invalid == [[None] * len(valid)] * 6


def check_levels_and_flags(run_export):
    schema = Schema([Input("region", "categorical", levels=("east", "west")), Input("owner", "boolean")])
    model = build_model(schema, "region + owner")
    values = [("west", "True"), ("east", "0"), ("West", "1"), ("east", "maybe")]
    records = [{"region": region, "owner": owner} for region, owner in values]
    assert run_export(model, records, column_types={"owner": "TEXT"}) == [[3], [1], [None], [None]]
    assert run_export(model, [{"region": "east", "owner": 1}], column_types={"owner": "INTEGER"}) == [[2]]


SQL_CHECKS = {
    **{family: partial(check_family, family, Terms.from_schema(NUMERIC_SCHEMA), 1) for family in LINKS},
    **{
        f"saturated {family}": partial(check_family, family, Terms.from_schema(NUMERIC_SCHEMA), 1e6)
        for family in ("logit", "softmax", "probit", "cloglog", "ordinal")
    },
    "every term": partial(check_family, "softmax", build_all_term_kinds(), 1),
    "integer product": check_integer_product,
    "invalid numbers": check_invalid_numbers,
    "levels and flags": check_levels_and_flags,
}
