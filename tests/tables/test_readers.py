import contextlib
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.tables.logs import read_log
from unlogit.tables.readers import read_examples, read_table
from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_FILE_BYTES

CLEAN_CSV = """\
age,income,région,zip,smoker,p
34,52000.5,North,02134,true,0.731
51,1250.25,NA,10001,false,0.25
,800.75,Zürich,02134,true,0.125
29,43000.0,North,94110,false,0.9
"""
FRAME = pd.DataFrame(
    {
        "age": pd.array([34, 51, None, 29], dtype="Int64"),
        "income": [52000.5, 1250.25, 800.75, 43000.0],
        "région": ["North", "NA", "Zürich", "North"],
        "zip": ["02134", "10001", "02134", "94110"],
        "smoker": [True, False, True, False],
        "p": [0.731, 0.25, 0.125, 0.9],
    }
)
EUROPEAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def file_writer(tmp_path):
    def write_file(content, name="rows.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "a row of dashes": CLEAN_CSV.replace("p\n", "p\n-,-,-,,,\n", 1),
    "bom and crlf": CLEAN_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "windows-1252": EUROPEAN_CSV.encode("cp1252"),
    "thousands": EUROPEAN_CSV.replace("52000", "52.000").replace("1250", "1 250"),
    "currency": CLEAN_CSV.replace("52000.5", '"$52,000.50"'),
    "title": "Customers, 2024\nExported by,Ann,,,,\n\n" + CLEAN_CSV,
    "empty rows and columns": "\n" + CLEAN_CSV.replace("\n", ",,\n,,,,,,,\n \n"),
    "spaces": CLEAN_CSV.replace(",", " , ").replace("Zürich", '"Zürich"'),
    "letter case": CLEAN_CSV.replace("true", "TRUE").replace("North,94110", "north,94110"),
    "placeholder": CLEAN_CSV.replace("\n,800", "\nN/A,800"),
    "header repeated": CLEAN_CSV.replace("\n29", "\n" + CLEAN_CSV.split()[0] + "\n29"),
    "total": CLEAN_CSV + "Total,97051.5,,,,\n",
    "pandas index": FRAME.astype({"age": float}).to_csv(),
    "id, time and label": FRAME.assign(ID=list("abcd"), when="2024-05-01 10:00", target=[0, 1, 1, 0]).to_csv(
        index=False
    ),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_frame(file_writer, variant):
    pd.testing.assert_frame_equal(read_examples(file_writer(CSV_VARIANTS[variant])).frame, FRAME)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet", "xlsx"])
def test_all_formats_give_the_same_frame(tmp_path, suffix):
    path = tmp_path / f"rows.{suffix}"
    if suffix.startswith("json"):
        FRAME.to_json(path, orient="records", lines=suffix == "jsonl")
    elif suffix == "xlsx":
        FRAME.to_excel(path, index=False, startrow=2, startcol=1)
        workbook = openpyxl.load_workbook(path)
        workbook.active["A1"] = "Customers"
        workbook.create_sheet("Cover", 0)["A1"] = "Confidential"
        workbook.save(path)
    else:
        FRAME.astype({"région": "category"}).to_parquet(path)
    pd.testing.assert_frame_equal(read_table(path), FRAME)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_floats_are_parsed_exactly(file_writer, suffix):
    values = np.random.default_rng(0).normal(size=(3000, 2)) * 10.0 ** np.arange(-150, 150, 0.1)[:, None]
    line = "{!r},{!r}" if suffix == "csv" else '{{"x": {!r}, "p": {!r}}}'
    header = "x,p\n" if suffix == "csv" else ""
    text = header + "\n".join(line.format(*row) for row in values.tolist())
    log = read_log(file_writer(text, f"log.{suffix}"), "P")
    assert np.array_equal(np.column_stack([log.rows, log.answers]), values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1.234;1\n2.500;2\n", r"line 2: column 'a' has '1.234', where the mark may be"),
        ('a,b\n"1,234",1\n7,2\n', r"line 2: column 'a' has '1,234', where the mark may be"),
        ("T\n\na,b\n1.5,1\n\n2.5,2\n3.o,3\n", r"line 7: column 'a' has '3.o', which is not a number"),
        ("a,b\n5%,1\n0.07,2\n", "line 3.*others have a % sign"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4: '5,6,7' has 3 cells"),
        ('a,b\n1,x\n2,"y\n3,x\n4,y\n', "line 3: a quote opens"),
        ("a,b\nr1,1,2\nr2,3,4\n", "no name in the header"),
        ("a,a\n1,2\n", "more than one column named 'a'"),
        ("1.5,red\n2.5,blue\n", "no header"),
        ("a,class\n1.5,x\n2.5,y\n", "may be the label.*--drop 'class'.*--keep 'class'"),
        ("customer_id,a\n71,1.5\n35,2.5\n", "may be an identifier"),
        ("who,a\n" + "".join(f"C{n},1.5\n" for n in range(30)), "seldom repeats"),
        ("gene,a\n" + "AA,1\nAa,2\n" * 2, "line 2.*'AA' and elsewhere 'Aa'"),
        ("a,b\n", "has no rows"),
        ("", "is empty"),
        (b"PK\x03\x04\x00\x00\x00\x01", "not a text file"),
    ],
)
def test_ambiguous_or_malformed_file_raises_with_the_cause(file_writer, content, message):
    with pytest.raises(InputError, match=message):
        read_examples(file_writer(content))


def test_non_input_columns_are_dropped_with_a_note_unless_kept(file_writer):
    path = file_writer("id,a,Label,gene\n1,0.5,x,AA\n2,1.5,y,Aa\n")
    examples = read_examples(path, drop=["GENE"])
    assert list(examples.frame) == ["a"]
    assert ["'id'" in examples.notes[0], "'Label'" in examples.notes[1]] == [True, True]
    kept = read_examples(path, keep=["label", "id", "gene"])
    assert kept.frame.to_dict("list") == {"id": [1, 2], "a": [0.5, 1.5], "Label": ["x", "y"], "gene": ["AA", "Aa"]}


def test_plausible_input_columns_are_kept(file_writer):
    path = file_writer("x,y,store_id,children,postcode\n0,1,7,1,4000\n1,2,7,3+,5000\n2,4,8,0,4000\n")
    kinds = [item.kind for item in Schema.from_examples(read_examples(path).frame).inputs]
    assert kinds == ["integer", "integer", "integer", "categorical", "categorical"]


def test_headerless_numeric_table_keeps_its_first_row(file_writer):
    assert read_examples(file_writer("0.5,2\n1.5,3\n")).frame.to_dict("list") == {"x0": [0.5, 1.5], "x1": [2, 3]}


@pytest.mark.parametrize(
    ("cells", "answers"),
    [
        (["73,20 %", "5%"], ["73.20%", "5%"]),
        (["approve", "NA"], ["approve", "NA"]),
        (["1", "0"], [1, 0]),
        (["[0.25, 0.75]", "[1, 0]"], [[0.25, 0.75], [1, 0]]),
    ],
)
def test_answer_cells_are_converted_for_fit(file_writer, cells, answers):
    log = read_log(file_writer(f"x;Answer\n0,5;{cells[0]}\n1,5;{cells[1]}\n"), "answer")
    assert list(log.answers) == answers


def test_log_reads_clients_and_answer_columns_and_drops_unanswered_rows(file_writer):
    log = read_log(file_writer("user,x,p0,p1\n7,1.5,0.25,0.75\n8,2.5,,\n07,3.5,0.5,0.5\n"), ["p0", "p1"], by="User")
    assert log.answers.tolist() == [[0.25, 0.75], [0.5, 0.5]]
    assert (list(log.rows), list(log.clients)) == (["x"], ["7", "07"])
    assert "no answer, on lines [3]" in log.notes[0]


def test_log_flattens_nested_requests_and_replies(file_writer):
    records = [{"request": {"x": x, "kind": "a"}, "reply": {"label": 1, "confidence": x / 4}} for x in (1, 2.5)]
    path = file_writer("\n".join(map(json.dumps, records)), "log.jsonl")
    log = read_log(path, "reply")
    assert log.rows.to_dict("records") == [record["request"] for record in records]
    assert log.answers == [record["reply"] for record in records]
    assert read_log(path, "reply.confidence").answers.tolist() == [0.25, 0.625]


def test_table_is_aligned_to_a_schema(file_writer):
    codes = Input("code", "categorical", levels=("01", "NA"))
    schema = Schema([Input("blood_pressure"), codes, Input("smoker", "boolean"), Input("n", missing=True)])
    text = "id,N,Smoker,CODE,Blood Pressure\n7,,Yes,1,120\n7,2,0,na,130\n"
    frame = read_examples(file_writer(text), schema=schema).frame.fillna(-1)
    assert frame.to_numpy().tolist() == [[120.0, "01", True, -1], [130.0, "NA", False, 2]]
    with pytest.raises(InputError, match="line 3: column 'CODE' has 'x', which is not one of its levels"):
        read_examples(file_writer(text.replace("na", "x")), schema=schema)
    with pytest.raises(InputError, match=r"lacks the inputs \['n'\]"):
        read_examples(file_writer(text), schema=schema, drop=["n"])


def test_exceeded_limits_and_missing_files_or_columns_raise(file_writer, tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="the limit is"):
        read_table(tmp_path / "huge.csv")
    with pytest.raises(InputError, match=r"line 1.*recursion limit"):
        read_table(file_writer('{"a":' * 100_000, "deep.jsonl"))
    with pytest.raises(InputError, match="No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="Did you mean 'income'"):
        read_log(file_writer(CLEAN_CSV), "incom")


FUZZ_TOKENS = [
    *',;\t\n\n"{}[]:%. -0179é',
    "\r\n",
    "p",
    "a",
    "id",
    "1e999",
    "nan",
    "true",
    "null",
    "9" * 30,
    '{"p":',
    "}\n",
]


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")
    FRAME.to_csv(directory / "t.csv")
    FRAME.to_json(directory / "t.jsonl", orient="records", lines=True)
    FRAME.to_parquet(directory / "t.parquet")
    FRAME.to_excel(directory / "t.xlsx")
    return {path: path.read_bytes() for path in sorted(directory.iterdir())}


@settings(derandomize=True, max_examples=400, deadline=None)
@given(data=st.data(), noise=st.lists(st.sampled_from(FUZZ_TOKENS), max_size=12).map("".join))
def test_corrupt_file_gives_a_table_or_an_input_error(sample_files, data, noise):
    path = data.draw(st.sampled_from(list(sample_files)))
    start, end = sorted(data.draw(st.integers(0, len(sample_files[path]))) for _ in range(2))
    end = data.draw(st.sampled_from([start, start + len(noise), end]))
    path.write_bytes(sample_files[path][:start] + noise.encode() + sample_files[path][end:])
    with contextlib.suppress(InputError):
        log = read_log(path, "p")
        assert len(log.rows) == len(log.answers) > 0
        Schema.from_examples(log.rows)


def test_complementary_probability_column_is_dropped(file_writer):
    log = read_log(file_writer("x,p0,p1\n1.5,0.3,0.7\n2.5,0.1,0.9\n3.5,0.4,0.6\n"), "p1")
    assert (list(log.rows), len(log.notes)) == (["x"], 1)
