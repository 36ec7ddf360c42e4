"""SQL files as targets."""

from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest

import unlogit
from support import released_targets
from support.calculators import read_german_credit
from support.local_targets import (
    EXPECTED,
    SAMPLE,
    SQL_PROBABILITY,
    assert_recovers_model,
    list_refusals,
    query_target,
    write_query,
)
from support.released_targets import ROWS
from unlogit import InputError, TargetError
from unlogit.targets.local.sql_query import SqlQuery
from unlogit.targets.local.sql_text import DIALECTS

LOOKUP = "(VALUES ('west', 0), ('north', 0.7), ('east', 0))"
LOOKUP_PROBABILITY = "1 / (1 + EXP(4 - 0.04 * age - 0.05 * COALESCE(bmi, 20) - shift))"
QUERIES = {
    "comments": f"-- größe; x\nselect {SQL_PROBABILITY} /* ; */ from INPUTS; -- end\n",
    "sorted": f"SELECT {SQL_PROBABILITY} AS p FROM inputs ORDER BY p DESC",
    "distinct, limit": f"SELECT DISTINCT {SQL_PROBABILITY} FROM inputs LIMIT 10",
    "lookup": f"SELECT {LOOKUP_PROBABILITY} FROM {LOOKUP} v(region, shift) JOIN inputs USING (region)",
    "star": f"WITH v(r, shift) AS {LOOKUP} "
    f"SELECT i.*, {LOOKUP_PROBABILITY} AS y FROM inputs i LEFT JOIN v ON r = region",
    "union": " UNION ALL ".join(f"SELECT {SQL_PROBABILITY} FROM inputs WHERE age {op} 50" for op in (">", "<=")),
    "absent columns": f"SELECT i.customer_id AS k, surname, age, {SQL_PROBABILITY} AS y FROM inputs i ORDER BY surname",
    "grouped by id": f"""
        WITH parts AS (SELECT id, {SQL_PROBABILITY} - age AS part FROM inputs UNION ALL SELECT id, age FROM inputs)
        SELECT id, SUM(part) AS y FROM parts GROUP BY id""",
    "joined on id": f"""
        WITH a AS (SELECT loan_id, age FROM inputs), b AS (SELECT loan_id, bmi, region FROM inputs)
        SELECT a.loan_id, {SQL_PROBABILITY} AS y FROM a JOIN b ON a.loan_id = b.loan_id""",
    "other table": f'SELECT {SQL_PROBABILITY} FROM risk.dbo."Loan Applicants"',
    "qualified columns": f"SELECT {SQL_PROBABILITY.replace('age', 'dbo.loans.age')} FROM dbo.loans",
    "latest row of an id": f"SELECT {SQL_PROBABILITY} FROM inputs QUALIFY row_number() OVER (PARTITION BY id) = 1",
    "overwritten input": f"SELECT *, {SQL_PROBABILITY} AS bmi FROM inputs",
    "tsql": "-- dialect: tsql\n"
    f"SELECT TOP 5 {SQL_PROBABILITY.replace('COALESCE(bmi', 'ISNULL(CAST([bmi] AS FLOAT)')} FROM [dbo].[t]",
    "bigquery": f"-- Dialect: BigQuery\nSELECT {SQL_PROBABILITY} FROM `project.risk.applicants`",
}


@pytest.mark.parametrize("name", QUERIES)
def test_answers_are_matched_to_their_rows(tmp_path, name):
    np.testing.assert_allclose(query_target(write_query(tmp_path, QUERIES[name])), EXPECTED, rtol=1e-11)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_file_encodings(tmp_path, encoding):
    path = write_query(tmp_path, "SELECT (city = 'Köln')::INT FROM inputs\r\n", encoding)
    assert query_target(path, pd.DataFrame({"city": ["Köln", "x'; DROP TABLE inputs; --"]})) == [1, 0]


def test_answer_is_chosen_among_several_columns(tmp_path):
    columns = f"row_number() OVER () AS row_id, NULL AS reason, DATE '2020-01-01' AS run_date, {SQL_PROBABILITY} AS pd"
    assert_recovers_model(write_query(tmp_path, f"SELECT *, {columns} FROM inputs"))
    assert_recovers_model(write_query(tmp_path, f"SELECT age * bmi a, {SQL_PROBABILITY} b FROM inputs"), answer="b")


def test_result_types_keep_their_precision(tmp_path):
    decimals = query_target(write_query(tmp_path, f"SELECT CAST({SQL_PROBABILITY} AS DECIMAL(38, 4)) FROM inputs"))
    assert decimals == [float(Decimal(value).quantize(Decimal("1e-4"), ROUND_HALF_UP)) for value in EXPECTED]
    integers = np.array(query_target(write_query(tmp_path, "SELECT age::HUGEINT * 1000000007 FROM inputs")))
    assert integers.dtype.kind == "i" and integers.tolist() == (SAMPLE.age * 1000000007).tolist()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("SELECT bmi + 1 FROM inputs", "NULL"),
        ("SELECT bmi + 1 AS score, 'C' AS band FROM inputs", "NULL"),
        ("SELECT age + 1 FROM inputs WHERE bmi > 0", "no row"),
    ],
)
def test_null_answers_and_dropped_rows_are_rejected(tmp_path, text, reason):
    replies = query_target(write_query(tmp_path, text))
    assert list_refusals(replies) == SAMPLE.bmi.isna().tolist()
    assert reason in str(replies[SAMPLE.bmi.isna().argmax()])


def test_recovery_reports_rejected_rows(tmp_path):
    result = unlogit.recover(write_query(tmp_path, f"SELECT {SQL_PROBABILITY} FROM inputs WHERE age < 85"), ROWS)
    assert any("refused" in note and "no row" in note for note in result.notes)
    with pytest.raises(TargetError, match="NULL"):
        unlogit.recover(write_query(tmp_path, "SELECT NULL + age FROM inputs"), ROWS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-- nothing", "is empty"),
        ("SELECT 1; SELECT 2", "exactly one SELECT"),
        ("DELETE FROM inputs", "exactly one SELECT"),
        ("SET enable_external_access = true", "exactly one SELECT"),
        ("SELECT TOP 1 [age] FROM inputs", "-- dialect: tsql"),
        ("SELECT [age] * 0.5 FROM inputs", "-- dialect: tsql"),
        ("SELECT dbo_score(age) FROM inputs", "dbo_score"),
        ("-- dialect: cobol\nSELECT 1", "Use one of"),
        ("-- dialect: tsql\nSELECT (", "Cannot translate"),
        ("SELECT age + income FROM inputs", "column 'income', which is not one of the inputs"),
        ("SELECT income FROM inputs", "selects only income"),
        ("SELECT x * 2 FROM (SELECT income FROM inputs) t(x)", "column 'income'"),
        ("SELECT x * 2 FROM (SELECT age AS x FROM inputs UNION ALL SELECT loan_no FROM inputs)", "column 'loan_no'"),
        ("SELECT income, income * 2 FROM inputs", "column 'income'"),
        ("SELECT f FROM inputs LEFT JOIN (VALUES (1, 2)) v(zone, f) USING (zone)", "column 'zone'"),
        ("SELECT f FROM inputs i LEFT JOIN (VALUES (1, 2)) v(k, f) ON k = i.zone_id", "column 'zone_id'"),
        ("SELECT f FROM inputs LEFT JOIN (VALUES (1, 2)) v(zone_id, f) USING (zone_id)", "column 'zone_id'"),
        ("SELECT f FROM inputs JOIN rates USING (region)", "tables inputs, rates"),
        ("SELECT f FROM inputs, (VALUES (1), (2)) v(f)", "several rows for one input row"),
        ("SELECT age - AVG(age) OVER () FROM inputs", "depends on the other rows"),
        ("SELECT * FROM inputs", "inputs and nothing else"),
        ("SELECT AVG(age) FROM inputs", "depends on the other rows"),
        ("SELECT age + 1 FROM inputs WHERE age > (SELECT AVG(age) FROM inputs)", "depends on the other rows"),
        ("SELECT CAST(region AS INT) FROM inputs", "(?s)Conversion Error.*Row: "),
    ],
)
def test_invalid_queries_are_named(tmp_path, text, message):
    with pytest.raises(unlogit.UnlogitError, match=message):
        query_target(write_query(tmp_path, text))


@pytest.mark.parametrize("source", ["read_csv('{}')", "read_text('{}')", "'{}'", "glob('{}')"])
def test_query_cannot_read_files(tmp_path, source):
    (tmp_path / "rates.csv").write_text("a\n1\n")
    with pytest.raises(InputError, match="without access to files"):
        query_target(write_query(tmp_path, f"SELECT * FROM {source.format(tmp_path / 'rates.csv')}"))


def test_configuration_is_restricted_and_locked(tmp_path):
    names = ["enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"]
    settings = ", ".join(f"current_setting('{name}')" for name in [*names, "lock_configuration", "memory_limit"])
    replies = query_target(write_query(tmp_path, f"SELECT concat_ws(' ', {settings}) FROM inputs"))
    assert replies[0] == "false false false true 2.0 GiB"


def test_timeout_interrupts_the_query(tmp_path):
    path = write_query(tmp_path, "SELECT age + (SELECT SUM(SIN(i)) FROM range(1000000000000) t(i)) FROM inputs")
    with pytest.raises(TargetError, match=r"timeout of 0\.2 s"):
        query_target(SqlQuery(path, timeout=0.2))


def test_integer_division_follows_the_declared_dialect(tmp_path):
    text = "SELECT age / 10 FROM inputs"
    assert query_target(write_query(tmp_path, f"-- dialect: postgres\n{text}")) == (SAMPLE.age // 10).tolist()
    target = SqlQuery(write_query(tmp_path, text))
    assert query_target(target) == (SAMPLE.age / 10).tolist()
    assert "divides integers" in target.get_notes()[0]


@pytest.mark.parametrize(
    ("dialect", "column", "expected"),
    [
        ("postgres", "t", [1, 0]),
        ("mysql", "t", [1, 1]),
        ("tsql", "t", [1, 1]),
        ("tsql", "t COLLATE Latin1_General_BIN2", [1, 0]),
    ],
)
def test_letter_case_follows_the_declared_dialect(tmp_path, dialect, column, expected):
    path = write_query(
        tmp_path, f"-- dialect: {dialect}\nSELECT CASE WHEN {column} = 'a' THEN 1 ELSE 0 END FROM inputs"
    )
    assert query_target(path, pd.DataFrame({"t": ["a", "A"]})) == expected


def test_flags_can_be_multiplied(tmp_path):
    path = write_query(tmp_path, "SELECT 2 * smoker + CASE WHEN smoker THEN 1 ELSE 0 END FROM inputs")
    assert query_target(path, pd.DataFrame({"smoker": [True, False]})) == [3, 0]


@pytest.mark.parametrize("name", ["precise", "classes", "labels", "points"])
def test_own_export_answers_as_the_model(tmp_path, name):
    model = unlogit.recover(getattr(released_targets, f"predict_{name}"), ROWS, budget=400).model
    unlogit.export(model, "sql", tmp_path / "model.sql")
    replies, expected = query_target(tmp_path / "model.sql"), np.asarray(model(SAMPLE))
    if name == "labels":
        assert replies == expected.tolist()
    else:
        np.testing.assert_allclose(replies, model.predict_proba(SAMPLE) if name == "classes" else expected, rtol=1e-9)


def test_own_export_in_each_dialect_scores_german_credit(tmp_path):
    rows = read_german_credit().iloc[:, [1, 3, 12, 14]]
    model = unlogit.recover(lambda x: np.exp(0.01 * x.age_in_years + 0.3 * (x.housing == "own")), rows).model
    for dialect in sorted(set(DIALECTS) - {"oracle", "teradata"}):
        unlogit.export(model, "sql", path := tmp_path / f"{dialect}.sql", dialect=dialect)
        path.write_text(f"-- dialect: {dialect}\n{path.read_text()}")
        np.testing.assert_allclose(query_target(path, rows), model(rows), rtol=1e-9, err_msg=dialect)


def test_resume_refuses_an_edited_query(tmp_path):
    assert_recovers_model(write_query(tmp_path, QUERIES["sorted"]), out=tmp_path / "run")
    with pytest.raises(InputError, match="different query"):
        unlogit.recover(write_query(tmp_path, QUERIES["lookup"]), ROWS, out=tmp_path / "run", resume=True)


def test_audit_gate_fails_for_precise_answers(command, tmp_path):
    SAMPLE.to_csv("rows.csv", index=False)
    write_query(tmp_path, QUERIES["lookup"])
    assert command("audit score.sql --data rows.csv --fail-under 100 --time-limit 1").code == 1
