import pytest

from support.documents import read_document_text
from unlogit.importers.documents import is_document
from unlogit.importers.printouts import MAX_PRINTOUT_LENGTH
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.utils.errors import InputError

SCHEMA = Schema([Input("age", "integer", 18, 90)])


@pytest.mark.parametrize("name", ["card.CSV", "card.tsv", "card.xlsx", "model.pmml", "model.xml"])
def test_suffix_identifies_a_document(name):
    assert is_document(name)


@pytest.mark.parametrize(
    "name",
    [
        "book.xlsx#B4",
        "score.sql",
        "model.pkl",
        "models:predict",
        "absent.txt",
        "cmd:score a.csv",
        "http://127.0.0.1/a.csv",
    ],
)
def test_other_target_is_no_document(name):
    assert not is_document(name)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"Model 3\nterm\tpoints\nage\t2\n", True),
        (b"curl http://127.0.0.1/score --data-binary '\nname,points\nAda,3'", False),
        (b'POST /score HTTP/1.1\nHost: 127.0.0.1\n\n{\n"name": "a",\n"points": 3\n}', False),
        (b"\x80\x04\x00\x00\x01", False),
        (b"", False),
    ],
)
def test_content_identifies_a_text_file(tmp_path, content, expected):
    (tmp_path / "model.txt").write_bytes(content)
    assert is_document(tmp_path / "model.txt") == expected


def test_table_below_a_title_like_a_summary_is_read_as_a_table(tmp_path):
    documented = read_document_text(tmp_path, "Dependent Variable: default\nterm,coef\nconst,1\nage,2\n", SCHEMA)
    assert documented.model.weights.tolist() == [[1, 2]]


@pytest.mark.parametrize("suffix", [".pmml", ".XML"])
def test_pmml_is_dispatched_by_suffix(tmp_path, suffix):
    text = (
        '<PMML version="4.4"><RegressionModel functionName="regression"><RegressionTable intercept="1.5">'
        '<NumericPredictor name="age" coefficient="0.2"/></RegressionTable></RegressionModel></PMML>'
    )
    assert read_document_text(tmp_path, text, SCHEMA, suffix).model.weights.tolist() == [[1.5, 0.2]]


def test_oversized_printout_is_refused(tmp_path):
    with pytest.raises(InputError, match="more than the limit"):
        read_document_text(tmp_path, "Call:\nlm()\n" + "x\n" * (MAX_PRINTOUT_LENGTH // 2), SCHEMA, ".txt")
