"""Programs, queries and workbooks that compute `released_targets.predict_precise`."""

import re
import shlex
import sys
import zipfile

import numpy as np
import openpyxl
from openpyxl.workbook.defined_name import DefinedName

import unlogit
from support.http_server import Refusal, collect_replies
from support.released_targets import ROWS, predict_precise
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.containers import convert_to_codes
from unlogit.inputs.domain import sample_uniform
from unlogit.inputs.schema import infer_schema
from unlogit.targets.resolve import resolve_target

SAMPLE = DenseBatch(sample_uniform(infer_schema(ROWS), 40, np.random.default_rng(0))).to_container(infer_schema(ROWS))
EXPECTED = predict_precise(SAMPLE).to_numpy()
PROGRAM_PREAMBLE = """
import csv, math, sys
rows = list(csv.DictReader(sys.stdin))
def score(row):
    z = 0.04 * int(row["age"]) + 0.05 * float(row["bmi"] or 20) + 0.7 * (row["region"] == "north") - 4
    return 1 / (1 + math.exp(-z))
"""
SQL_SCORE = "0.04 * age + 0.05 * COALESCE(bmi, 20) + CASE WHEN region = 'north' THEN 0.7 ELSE 0 END - 4"
SQL_PROBABILITY = f"1 / (1 + EXP(-({SQL_SCORE})))"
MODEL_CELLS = {
    "A1": "Age (years):",
    "B1": 40,
    "A2": "BMI",
    "B2": 20,
    "A3": "Region",
    "B3": "east",
    "A4": "Probability",
    "B4": '=1/(1+EXP(-(0.04*B1+0.05*IF(B2="",20,B2)+0.7*(B3="north")-4)))',
}


def write_program(directory, body):
    (directory / "score.py").write_text(PROGRAM_PREAMBLE + body)
    return "cmd:" + shlex.join([sys.executable, "-S", "-E", str(directory / "score.py")])


def write_query(directory, text, encoding="utf-8"):
    (directory / "score.sql").write_text(text, encoding)
    return str(directory / "score.sql")


def write_workbook(directory, sheets, names=(), stored_results=None):
    """`stored_results` gives the cached values of formulas on the first sheet, which openpyxl cannot write."""
    workbook, path = openpyxl.Workbook(), directory / "book.xlsx"
    workbook.remove(workbook.active)
    for title, cells in sheets.items():
        worksheet = workbook.create_sheet(title)
        for address, value in cells.items():
            worksheet[address] = value
    for name, reference in dict(names).items():
        workbook.defined_names[name] = DefinedName(name, attr_text=reference)
    workbook.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    for address, value in (stored_results or {}).items():
        member, pattern = "xl/worksheets/sheet1.xml", rf'(<c r="{address}".*?</f>)<v ?(?:/>|></v>)'
        members[member], count = re.subn(pattern, rf"\1<v>{value!r}</v>", members[member])
        assert count == 1
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return str(path)


def query_target(target, rows=SAMPLE, examples=None):
    """Return the reply to each of `rows`, or its `Refusal`."""
    schema = infer_schema(rows if examples is None else examples)
    batch = DenseBatch(convert_to_codes(schema, rows))
    replies = collect_replies(resolve_target(target).query_batch(schema, batch), {})
    return [replies[index] for index in range(len(rows))]


def list_refusals(replies):
    return [isinstance(reply, Refusal) for reply in replies]


def assert_recovers_model(target, rtol=1e-9, **options):
    result = unlogit.recover(target, ROWS, **options)
    assert result.verdict == "recovered"
    np.testing.assert_allclose(result.model.predict_proba(SAMPLE)[:, 1], EXPECTED, rtol=rtol)
    return result
