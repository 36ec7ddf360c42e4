"""Edge cases of the table readers: encodings, JSON orientations and size limits."""

import json

import openpyxl
import pandas as pd
import pytest

import unlogit
from unlogit.tables.formats import read_sheet, write_table
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.readers import read_examples, read_table
from unlogit.targets.http.templates.request_parser import parse_request

FRAME = pd.DataFrame({"age": [34, 51, 29], "income": [1.5, 2.25, 3.0], "city": ["Bern", "Basel", "Bern"]})


def format_csv(*levels):
    return "age,city\n" + "".join(f"{20 + index},{levels[index % len(levels)]}\n" for index in range(12))


@pytest.mark.parametrize(
    ("encoding", "levels"),
    [
        ("cp1251", ("Москва", "Казань")),
        ("gbk", ("北京", "上海")),
        ("cp1252", ("Zürich", "Genève", "São Paulo")),
        ("utf-8", ("≥ high", "£ low")),
        ("utf-8", ("Αθήνα", "Πάτρα")),
        ("utf-16", ("Zürich", "北京")),
    ],
)
def test_levels_are_decoded(tmp_path, encoding, levels):
    (tmp_path / "rows.csv").write_bytes(format_csv(*levels).encode(encoding))
    examples = read_examples(tmp_path / "rows.csv")
    assert set(examples.frame.city) == set(levels)
    assert any("not UTF-8" in note for note in examples.notes) == (not encoding.startswith("utf"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_all_readers_detect_the_encoding(tmp_path, encoding):
    texts = {
        "rows.jsonl": '{"age": 3, "city": "Zürich"}\n{"age": 5, "city": "Köln"}\n',
        "schema.json": '{"inputs": [{"name": "city", "levels": ["Zürich", "Köln"]}]}',
        "body.txt": "city=Zürich&other=Köln",
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_table(tmp_path / "rows.jsonl").city.tolist() == ["Zürich", "Köln"]
    assert unlogit.read_schema(tmp_path / "schema.json")["city"].levels == ("Zürich", "Köln")
    assert parse_request(f"curl 127.0.0.1 -d @{tmp_path / 'body.txt'}")["template"] == texts["body.txt"]


def test_the_encoding_is_detected_from_the_whole_file(tmp_path):
    (tmp_path / "rows.csv").write_bytes(("age,city\n" + "31,Bern\n" * 600_000 + "50,Zürich\n").encode("cp1252"))
    assert read_table(tmp_path / "rows.csv").city.iloc[-1] == "Zürich"


def test_mixed_encodings_raise_with_the_line_number(tmp_path):
    (tmp_path / "rows.csv").write_bytes(format_csv("Zürich", "Köln").encode() + "33,Genève\n".encode("cp1252"))
    with pytest.raises(unlogit.InputError, match="line 14: this line is not UTF-8"):
        read_table(tmp_path / "rows.csv")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records", "list"])
def test_every_json_orientation_of_pandas_is_read(tmp_path, orient, indent):
    text = (
        json.dumps(FRAME.to_dict("list"), indent=indent)
        if orient == "list"
        else FRAME.to_json(orient=orient, indent=indent)
    )
    (tmp_path / "rows.json").write_text(text)
    pd.testing.assert_frame_equal(read_examples(tmp_path / "rows.json").frame, FRAME)


def test_single_column_file_may_contain_delimiters(tmp_path):
    frame = pd.DataFrame({"text": [*(f"review {index} was fun" for index in range(9)), "a ; b", "c, d", "e | f"]})
    frame.to_csv(tmp_path / "texts.csv", index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "texts.csv"), frame)


def test_wide_table_fast_path_matches_the_arrow_reader(tmp_path):
    cells = [["0.1", "7", "-1e-05", "3"], ["2.0", "-8", "1e+20", "4.5"]]
    for name, repeat_count in (("narrow.csv", 1), ("wide.csv", 300)):
        rows = [[f"v{index}" for index in range(4 * repeat_count)], *(row * repeat_count for row in cells)]
        (tmp_path / name).write_text("".join(",".join(row) + "\n" for row in rows))
    pd.testing.assert_frame_equal(read_table(tmp_path / "wide.csv").iloc[:, :4], read_table(tmp_path / "narrow.csv"))


def test_an_uncalculated_formula_is_not_a_missing_value(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["age", "income"], [30, 1.5], [40, "=B2*2"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "rows.xlsx")
    with pytest.raises(unlogit.InputError, match="cell B3: the formula has no stored value"):
        read_table(tmp_path / "rows.xlsx")


def test_workbook_round_trips_float64(tmp_path):
    values = [0.1 + 0.2, 1 / 3 * 1e-20, -123456.78901234567]
    write_table(tmp_path / "table.xlsx", ["x"], [[value] for value in values], overwrite=False)
    assert read_table(tmp_path / "table.xlsx").x.tolist() == values


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_the_cell_limit_is_checked_by_each_format(tmp_path, suffix):
    row_count, path = 600_000 if suffix == "csv" else 10, tmp_path / f"rows.{suffix}"
    write_table(path, ["a", "b"], [[1.25, 2.25]] * row_count, overwrite=False)
    with pytest.raises(unlogit.InputError, match="cells or more; the limit is"):
        read_sheet(path, limit=SizeLimit(2 * row_count - 1))
    assert len(read_sheet(path, limit=SizeLimit(row_count + 1, exempt_column_count=1))) == row_count


def test_fit_counts_each_level_towards_its_limit():
    levels = [f"L{index}" for index in range(1000)] * 60
    rows = pd.DataFrame({"amount": range(60_000), **dict.fromkeys("abcd", levels)})
    with pytest.raises(unlogit.InputError, match="limit of 1,500 inputs or of 200,000,000 cells"):
        unlogit.fit(rows, rows.amount / 7)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "gbk"])
@pytest.mark.parametrize("padding", range(3))
def test_encoding_is_detected_when_the_sample_splits_a_character(tmp_path, encoding, padding):
    (tmp_path / "rows.csv").write_bytes(
        (f"{'x' * padding}age,city\n" + "31,北京市\n45,上海\n" * 100_000).encode(encoding)
    )
    assert set(read_table(tmp_path / "rows.csv").city) == {"北京市", "上海"}
