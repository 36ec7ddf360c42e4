"""The SQL export on SQLite and DuckDB, and its translations. tests/servers runs it on PostgreSQL."""

import sqlite3
from contextlib import closing
from functools import partial

import duckdb
import pytest
import sqlglot

import unlogit
from support.models import NUMERIC_SCHEMA, build_all_term_kinds, build_planted_model
from support.sql_contract import SQL_CHECKS, build_model, run_query
from unlogit.exports.sql_dialects import DIALECTS
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.terms import Terms

ENGINES = {"sqlite": partial(sqlite3.connect, ":memory:"), "duckdb": duckdb.connect}
PERSON_SCHEMA = Schema(
    [Input("age", "integer", 18, 90), Input("city", "categorical", levels=("Bern", "Zürich", "a\\'b"))]
)


@pytest.mark.parametrize("check", SQL_CHECKS.values(), ids=SQL_CHECKS)
@pytest.mark.parametrize("engine", ENGINES)
def test_sql_export_on_embedded_engines(tmp_path, engine, check):
    with closing(ENGINES[engine]()) as database:
        check(partial(run_query, lambda statement: database.execute(statement).fetchall(), tmp_path, engine))


@pytest.mark.parametrize("column_type", ["REAL", "TEXT", ""])
def test_text_in_sqlite_numeric_column_is_parsed_or_null(tmp_path, column_type):
    model, records = build_model(Schema([Input("x", high=99)]), "x"), [{"x": x} for x in ("34", "", "n/a", "3o")]
    with closing(sqlite3.connect(":memory:")) as database:
        rows = run_query(
            lambda text: database.execute(text).fetchall(), tmp_path, None, model, records, {"x": column_type}
        )
    assert rows == [[35], [None], [None], [None]]


def export_sql(directory, model, dialect):
    unlogit.export(model, "sql", directory / "model.sql", overwrite=True, dialect=dialect)
    return (directory / "model.sql").read_text()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_parses_and_keeps_levels_as_literals(tmp_path, dialect):
    terms = build_all_term_kinds()
    (tree,) = sqlglot.parse(export_sql(tmp_path, build_planted_model("ordinal-probit", terms), dialect), dialect)
    strings = {node.name for node in tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert {level for item in terms.schema.inputs for level in item.levels if isinstance(level, str)} <= strings


@pytest.mark.parametrize(
    ("dialect", "fragments"),
    [
        ("tsql", ["POWER(CAST(inputs.[age] AS FLOAT)", "LOG(", "N'Zürich'", "COLLATE"]),
        ("BigQuery", ["CAST(inputs.`age` AS FLOAT64)", "LN("]),
        ("snowflake", ['inputs."AGE"']),
        ("mysql", ["CAST(inputs.`city` AS BINARY)", "'a\\\\''b'"]),
    ],
)
def test_dialects_use_engine_specific_syntax(tmp_path, dialect, fragments):
    query = export_sql(tmp_path, build_model(PERSON_SCHEMA, "age^2 + log(age) + city"), dialect)
    assert [fragment for fragment in fragments if fragment not in query] == []
    assert "MATERIALIZED" not in export_sql(
        tmp_path, build_planted_model("softmax", Terms.from_schema(NUMERIC_SCHEMA)), dialect
    )


def test_a_wide_model_is_translated(tmp_path):
    terms = Terms.from_schema(Schema([Input(f"x{index}") for index in range(900)]))
    assert "`x899`" in export_sql(tmp_path, build_planted_model("logit", terms), "bigquery")


@pytest.mark.parametrize(("to", "dialect", "message"), [("sql", "cobol", "bigquery"), ("python", "tsql", "only")])
def test_invalid_dialect_raises_input_error(tmp_path, to, dialect, message):
    with pytest.raises(unlogit.InputError, match=message):
        unlogit.export(build_model(PERSON_SCHEMA, "age"), to, tmp_path / "model", dialect=dialect)
