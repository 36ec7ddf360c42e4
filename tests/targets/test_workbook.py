"""Workbook cells as targets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unlogit
from support.local_targets import (
    EXPECTED,
    MODEL_CELLS,
    SAMPLE,
    assert_recovers_model,
    list_refusals,
    query_target,
    write_workbook,
)
from support.released_targets import ROWS
from unlogit import InputError, TargetError
from unlogit.targets.local.workbook import Workbook


def build_cells(rows):
    return {f"{'ABCDEF'[column]}{row}": value for row, line in enumerate(rows, 1) for column, value in enumerate(line)}


def build_formula(age, bmi, region):
    return f'=1/(1+EXP(-(0.04*{age}+0.05*IF({bmi}="",20,{bmi})+0.7*({region}="north")-4)))'


LAYOUTS = {
    "units before values": build_cells(
        [["AGE", "years", 40], [" bmi: ", "kg/m²"], ["Region*", None, "south"], [None, build_formula("C1", "C2", "C3")]]
    ),
    "labels above values": build_cells(
        [["age", "bmi", "region"], [40, 20, "east"], [], [None, build_formula("A2", "B2", "C2")]]
    ),
    "coefficients beside values": build_cells(
        [
            ["age", 0.04, 40, "=C1"],
            ["bmi", 0.05, 20, '=IF(C2="",20,C2)'],
            ["region", 0.7, "east", '=--(C3="north")'],
            [None, "=1/(1+EXP(4-SUMPRODUCT(B1:B3,D1:D3)))"],
        ]
    ),
    "indirect": {**MODEL_CELLS, "B4": build_formula('INDIRECT("B1")', "OFFSET(A2,0,1)", "B3")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_input_cells_are_found_by_label(tmp_path, layout):
    np.testing.assert_allclose(query_target(write_workbook(tmp_path, {"S": LAYOUTS[layout]}) + "#B4"), EXPECTED)


def test_tariff_with_lookup_tables_on_other_sheets(tmp_path):
    premium = "=ROUND(300*VLOOKUP(B1,Rates!A:B,2)*INDEX(Rates!E2:E4,MATCH(B3,Rates!D2:D4,0))+MAX(B2,18),2)"
    rates = [["Age", "Factor", None, "Region", "Factor"], [18, 1.5, None, "east", 1], [30, 1.1, None, "north", 1.23]]
    sheets = {
        "Rates": build_cells([*rates, [65, 1.3, None, "west", 0.91]]),
        "Bob's quote": {**MODEL_CELLS, "B4": premium},
    }
    path = write_workbook(tmp_path, sheets, {"Premium": "'Bob''s quote'!$B$4"})
    content = Path(path).read_bytes()
    factors = np.array([1.5, 1.1, 1.3])[np.digitize(SAMPLE.age, [30, 65])]
    factors *= SAMPLE.region.map({"east": 1, "north": 1.23, "west": 0.91}).to_numpy(float)
    for cell in ("B4", "$b$4", "Bob's quote!B4", "'Bob''s quote'!B4", "premium"):
        np.testing.assert_allclose(query_target(f"{path}#{cell}"), (300 * factors + np.fmax(SAMPLE.bmi, 18)).round(2))
    assert Path(path).read_bytes() == content


def test_input_cells_are_found_by_defined_name(tmp_path):
    cells = {"B1": 40, "B2": 20, "B3": "east", "B4": build_formula("Age", "BMI", "Region")}
    names = {"Age": "S!$B$1", "BMI": "S!$B$2", "Region": "S!$B$3"}
    result = assert_recovers_model(write_workbook(tmp_path, {"S": cells}, names) + "#B4")
    assert "The input cells: age = S!B1, bmi = S!B2, region = S!B3." in result.notes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A1": "Years"}, "age: no label or defined name"),
        ({"A6": "age", "B6": 50, "B4": "=B1+B2+B6+LEN(B3)"}, "age: .* ambiguous: it could be S!B1 or S!B6"),
        ({"B1": "=2030-D9"}, "age: S!B1 holds the formula '=2030-D9'"),
        ({"B4": "=B1+B2"}, "region: its name is at S!A3, but S!B4 depends on no"),
        ({"A1": "Years", "A6": "age", "B6": 0.04, "B4": "=B1*B6+B2+LEN(B3)"}, "S!B6 has its name, but holds 0.04"),
        ({"A1": "Years", "A6": "age", "A7": 18, "A8": 30, "B4": "=MATCH(B1,A7:A8)+B2+LEN(B3)"}, "age: its name is at"),
        ({"B4": "=IFERROR(C4,0)", "C4": "=MyMacro(B1)"}, "cell S!C4: the function MYMACRO is not supported"),
        ({"B4": "=IFERROR(B1*rate,0)"}, "'rate' is not defined"),
        ({"B4": "=B1*[1]Rates!A1+B2+LEN(B3)"}, "links to other workbooks"),
        ({"B4": 0.5}, "no formula in S!B4"),
    ],
)
def test_unusable_workbooks_are_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        unlogit.recover(write_workbook(tmp_path, {"S": MODEL_CELLS | changes}) + "#B4", ROWS)


@pytest.mark.parametrize(
    ("reference", "cells", "message"),
    [
        ("", None, "add the cell"),
        ("#B4", None, "ambiguous.*S!B4 or T!B4"),
        ("#U!B4", None, "no sheet 'U'"),
        ("#total", None, "not a cell"),
        ("#S!B4", {"aeg": "B1"}, "Did you mean 'age'"),
        ("#S!B4", {"age": "B2"}, "also the cell of age"),
        ("#S!B4", {"age": "B1:B2"}, "not a cell"),
        ("#S!B4", {"age": "T!B4"}, "holds the formula"),
        ("#S!B4", ["B1"], "cells must map"),
    ],
)
def test_invalid_references_are_named(tmp_path, reference, cells, message):
    path = write_workbook(tmp_path, {"S": MODEL_CELLS, "T": MODEL_CELLS})
    with pytest.raises(InputError, match=message):
        unlogit.recover(Workbook(path + reference, cells), ROWS)


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        unlogit.recover(f"{tmp_path}/book.xlsx#B4", ROWS)
    (tmp_path / "book.xlsx").write_text("a,b")
    with pytest.raises(InputError, match="not a readable xlsx"):
        unlogit.recover(f"{tmp_path}/book.xlsx#B4", ROWS)
    with pytest.raises(InputError, match="add the cell"):
        unlogit.recover(tmp_path / "book.xlsx", ROWS)


def test_cell_option_gives_or_omits_an_input(command, tmp_path):
    ROWS.assign(income=[1.5, 2, 3]).to_csv("rows.csv", index=False)
    write_workbook(tmp_path, {"S": MODEL_CELLS | {"A1": "Years"}})
    arguments = "recover book.xlsx#B4 --data rows.csv --out run"
    outcome = command(arguments)
    assert outcome.code == 2 and "age: no label" in outcome.err and "income: no label" in outcome.err
    assert command(f"{arguments} --cell B1").code == 2
    assert command(f"{arguments} --cell age=B1 --cell income=").code == 0
    np.testing.assert_allclose(unlogit.load("run").model(SAMPLE.assign(income=2)), EXPECTED)
    assert "different input cells" in command(f"{arguments} --cell age=B1 --cell income=B9 --resume").err
    write_workbook(tmp_path, {"S": MODEL_CELLS | {"A1": "Months"}})
    assert "different workbook" in command(f"{arguments} --cell age=B1 --cell income= --resume").err


def test_stored_results_are_checked(tmp_path):
    sheets = {"S": MODEL_CELLS | {"C4": "=B1*2", "D4": "=B4+0*C4"}}
    probability = float(1 / (1 + np.exp(1.4)))
    results = {"B4": probability, "C4": 80, "D4": probability}
    assert Workbook(write_workbook(tmp_path, sheets, stored_results=results) + "#D4").get_notes() == []
    for address in results:
        with pytest.raises(InputError, match=f"cell S!{address}: .* but the file has 0.25"):
            Workbook(write_workbook(tmp_path, sheets, stored_results=results | {address: 0.25}) + "#D4")
    for stored_results in (None, dict.fromkeys(results, 0)):
        (note,) = Workbook(write_workbook(tmp_path, sheets, stored_results=stored_results) + "#D4").get_notes()
        assert "no stored results" in note


def test_error_values_are_rejected_rows_with_their_origin(tmp_path):
    cells = MODEL_CELLS | {"C4": "=B1/B2", "B4": "=C4+LEN(B3)"}
    replies = query_target(write_workbook(tmp_path, {"S": cells}) + "#B4")
    assert list_refusals(replies) == SAMPLE.bmi.isna().tolist()
    assert "S!B4 is #DIV/0!, from '=B1/B2' in S!C4" in str(replies[SAMPLE.bmi.isna().argmax()])
    with pytest.raises(TargetError, match="circular reference"):
        unlogit.recover(write_workbook(tmp_path, {"S": cells | {"C4": "=B1+B2+B4"}}) + "#B4", ROWS)


@pytest.mark.parametrize(
    ("values", "stored_value", "formula"),
    [
        ([True, False], "No", '=IF(B1="Yes",1,0)'),
        ([True, False], 0, "=SUM(B1:B2)"),
        ([1, 0], False, "=IF(B1=TRUE,1,0)"),
        (["01", "02"], 2, "=IF(B1=1,1,0)"),
        (["01", "02"], "02", '=IF(B1="01",1,0)'),
        (["=1+1", "a"], "a", '=IF(B1="=1+1",1,0)'),
    ],
)
def test_values_are_written_in_the_type_of_their_cell(tmp_path, values, stored_value, formula):
    path = write_workbook(tmp_path, {"S": {"A1": "x", "B1": stored_value, "D4": formula}})
    assert query_target(f"{path}#D4", pd.DataFrame({"x": values})) == [1, 0]


# The expected values are those of LibreOffice Calc.
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("FLOOR(B1*0.3,0.1)", 14.4),
        ("CEILING(B1*0.1,0.1)", 4.8),
        ("FLOOR(-B1,5)", -50),
        ("CEILING(-B1,-5)", -50),
        ("_xlfn.FLOOR.MATH(B1*0.3,0.1)", 14.4),
        ("_xlfn.FLOOR.MATH(-B1,5,1)", -45),
        ("_xlfn.CEILING.MATH(-B1/10)", -4),
        ("SUMPRODUCT(FLOOR(B1:B2,5))", 45),
        ("IFERROR(FLOOR(B1,-5),-1)+IFERROR(FLOOR(B1/0,5),-1)", -2),
        ("ROUND(B1/48*1.005,2)", 1.01),
        ("-B1^2", 2304),
    ],
)
def test_rounding_agrees_with_a_spreadsheet_program(tmp_path, formula, expected):
    path = write_workbook(tmp_path, {"S": {"A1": "x", "B1": 40, "D4": f"={formula}"}})
    assert query_target(f"{path}#D4", pd.DataFrame({"x": [48, 20]}))[0] == expected


def test_timeout_stops_a_batch_and_the_target_stays_usable(tmp_path):
    slow_formula = MODEL_CELLS["B4"] + "+IF(B1>50,0*SUMPRODUCT(SIN(SEQUENCE(500,500)*B1)),0)"
    target = Workbook(write_workbook(tmp_path, {"S": MODEL_CELLS | {"B4": slow_formula}}) + "#B4", timeout=0.3)
    with pytest.raises(TargetError, match=r"timeout of 0\.3 s"):
        query_target(target, pd.concat([SAMPLE] * 6))
    np.testing.assert_allclose(query_target(target, SAMPLE[SAMPLE.age < 50], SAMPLE), EXPECTED[SAMPLE.age < 50])
