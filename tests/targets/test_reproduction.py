"""The report's command repeats a run on a program, a query or a workbook."""

import html
import re
from pathlib import Path

import pytest

import unlogit
from support.local_targets import MODEL_CELLS, SAMPLE, SQL_PROBABILITY, write_program, write_query, write_workbook


@pytest.mark.parametrize(
    "arguments",
    ["recover book.xlsx#B4 --cell age=B1", "recover score.sql", "compare book.xlsx#B4 {program!r} --cell age=B1"],
)
def test_reported_command_repeats_the_run(command, tmp_path, arguments):
    SAMPLE.to_csv("ROWS.csv", index=False)
    write_workbook(tmp_path, {"S": MODEL_CELLS | {"A1": "Years"}})
    write_query(tmp_path, f"SELECT {SQL_PROBABILITY} FROM inputs")
    program = write_program(tmp_path, "for row in rows: print(score(row))")
    assert command(f"{arguments.format(program=program)} --data ROWS.csv --out run").code == 0
    reported_arguments = re.search(r"<pre>unlogit (.*?)</pre>", Path("run/report.html").read_text())[1]
    assert command(html.unescape(reported_arguments)).code == 0


def test_classes_are_public(tmp_path):
    query = unlogit.SqlQuery(write_query(tmp_path, f"SELECT {SQL_PROBABILITY} FROM inputs"), timeout=30)
    workbook = unlogit.Workbook(write_workbook(tmp_path, {"S": MODEL_CELLS}) + "#B4", cells={"age": "B1"})
    program = unlogit.Program(write_program(tmp_path, "for row in rows: print(score(row))"), batch_size=16)
    assert unlogit.compare(query, workbook, SAMPLE).same and unlogit.compare(query, program, SAMPLE).same
