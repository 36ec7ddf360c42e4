import gzip
import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from unlogit.tables.logs import read_log
from unlogit.tables.timestamps import Timeline
from unlogit.utils import disk
from unlogit.utils.errors import InputError

RECORDS = [{"age": 20 + index, "income": 1000.5 + 7 * index} for index in range(60)]
SCORES = [index / 64 for index in range(60)]
NESTED_LINES = [
    json.dumps(
        {
            "@timestamp": f"2026-01-01T10:{index:02}:00Z",
            "caller": {"name": "ab"[index % 2], "ip": f"10.0.0.{index}"},
            "request": {"method": "POST", "headers": {"host": "api"}, "body": json.dumps(record)},
            "response": {"status": 200, "body": {"p": score, "label": int(score > 0.5)}},
            "took": index % 7,
        }
    )
    for index, (record, score) in enumerate(zip(RECORDS, SCORES, strict=True))
]
CSV_LINES = pd.DataFrame(RECORDS).assign(p=SCORES, client="a").to_csv(index=False).splitlines()
BATCH_ENCODERS = {
    "records": lambda frame: {"dataframe_records": frame.to_dict("records")},
    "split": lambda frame: {"dataframe_split": frame.to_dict("split")},
    "columns": lambda frame: {"inputs": frame.to_dict("list")},
    "bare list": lambda frame: frame.to_dict("records"),
    "arrays": lambda frame: {"instances": frame.to_numpy().tolist()},
}


@pytest.fixture
def write_lines(tmp_path):
    def write_file(lines, name="log.jsonl"):
        content = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines).encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize("answer", ["p", "body.p", "response.body.p"])
@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.gz", "access.log", "access.log.2.gz"])
def test_nested_log_gives_only_the_request_body(write_lines, name, answer):
    log = read_log(write_lines(NESTED_LINES, name), answer, by="caller.name")
    assert (log.rows.to_dict("records"), log.answers.tolist()) == (RECORDS, SCORES)
    assert (log.clients[:2].tolist(), log.times[1]) == (["a", "b"], "2026-01-01T10:01:00Z")


def test_keep_adds_a_column_outside_the_request_body(write_lines):
    assert list(read_log(write_lines(NESTED_LINES), "p", keep=["took"]).rows) == ["age", "income", "took"]


@pytest.mark.parametrize("answer", ["response", "response.predictions"])
@pytest.mark.parametrize("encoding", BATCH_ENCODERS)
def test_batches_are_expanded(write_lines, encoding, answer):
    frame, edges = pd.DataFrame(RECORDS), [0, 1, 3, 6, 30, 60]
    lines = [
        {
            "client": f"c{start}",
            "request": BATCH_ENCODERS[encoding](frame[start:end]),
            "response": {"predictions": SCORES[start:end]},
        }
        for start, end in pairwise(edges)
    ]
    lines.insert(2, {**lines[2], "response": {"predictions": [0.5]}})
    log = read_log(write_lines(lines), answer, by="client")
    assert (log.rows.to_numpy().tolist(), log.answers.tolist()) == (frame.to_numpy().tolist(), SCORES)
    assert log.clients[:4].tolist() == ["c0", "c1", "c1", "c3"]
    assert "each row of their batch, on lines [3]" in log.notes[0]


def test_one_batch_among_single_requests_is_expanded(write_lines):
    lines = [
        {"client": "a", "request": record, "p": score} for record, score in zip(RECORDS[:40], SCORES, strict=False)
    ]
    lines.append({"client": "b", "request": {"instances": RECORDS[40:]}, "p": SCORES[40:]})
    log = read_log(write_lines(lines), "p", by="client")
    assert (log.rows.to_dict("records"), log.answers.tolist()) == (RECORDS, SCORES)
    assert log.clients.value_counts().to_dict() == {"a": 40, "b": 20}


def test_large_batch_is_not_copied_for_each_of_its_rows(write_lines):
    line = {"request": {"instances": RECORDS * 500}, "response": {"p": SCORES * 500, "labels": ["no"] * 30_000}}
    assert read_log(write_lines([line, line]), "p").rows.shape == (60_000, 2)


def test_array_of_inputs_with_as_many_probabilities_is_one_row(write_lines):
    lines = [{"request": {"x": [index, index / 2]}, "p": [score, 1 - score]} for index, score in enumerate(SCORES)]
    log = read_log(write_lines(lines), "p")
    assert (log.rows.shape, log.answers[1]) == ((60, 2), [1 / 64, 63 / 64])


def test_few_unreadable_lines_are_dropped_with_their_numbers(write_lines):
    failed = {"request": {"body": json.dumps(RECORDS[0])}, "response": {"body": "Bad Gateway"}}
    truncated = {"request": {"body": '{"age": 3'}, "response": {"body": {"p": 0.5}}}
    lines = ["[2026-01-01] Listening at :8000", failed, *NESTED_LINES, truncated, NESTED_LINES[0][:50]]
    log = read_log(write_lines(lines, "access.log"), "p")
    assert (log.rows.to_dict("records"), log.answers.tolist()) == (RECORDS, SCORES)
    assert [note.partition(" on lines ")[2] for note in log.notes if " on lines " in note] == [
        "[1, 64].",
        "[2].",
        "[63].",
    ]


def test_error_replies_are_dropped(write_lines):
    lines = [{"x": 1.5, "reply": {"error": "overloaded"}}, *({"x": score, "reply": {"p": score}} for score in SCORES)]
    assert read_log(write_lines(lines), "reply").answers == [{"p": score} for score in SCORES]


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
def test_few_bad_csv_rows_are_dropped_for_a_ranking_but_text_answers_stop_a_fit(write_lines, name):
    path = write_lines([*CSV_LINES, "33,12.5,timeout,a", "33,n0pe,0.5,a", "33,1"], name)
    log = read_log(path, "p", by="client")
    assert (log.rows.to_dict("records"), log.answers.tolist()) == (RECORDS, SCORES)
    with pytest.raises(InputError, match="line 62: column 'p' has 'timeout'"):
        read_log(path, "p")


@pytest.mark.parametrize(
    ("lines", "name", "message"),
    [(NESTED_LINES, "log.jsonl", "line 61: 'oops' is not JSON"), (CSV_LINES, "log.csv", "line 62: 'oops' has 1 cells")],
)
def test_many_unreadable_lines_raise(write_lines, lines, name, message):
    with pytest.raises(InputError, match=message):
        read_log(write_lines([*lines, *["oops"] * 5], name), "p")


def test_truncated_or_oversized_gzip_raises(write_lines, monkeypatch):
    path = write_lines(NESTED_LINES, "log.jsonl.gz")
    monkeypatch.setattr(disk, "MAX_FILE_BYTES", 2 * path.stat().st_size)
    with pytest.raises(InputError, match="decompresses to more than the limit"):
        read_log(path, "p")
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match="truncated or corrupt gzip"):
        read_log(path, "p")


@pytest.mark.parametrize(
    ("times", "first_time"),
    [
        (["2026-01-01T09:30:00Z", "2026-01-01T10:00:00+01:00", "2026-01-01T09:40:00.5Z"], "2026-01-01T10:00:00+01:00"),
        (["2026-01-01 10:00:00,200", "2026-01-01 10:00:00,100", "2026-01-02 00:00:00,000"], "2026-01-01 10:00:00,100"),
        (
            ["01/Feb/2026:00:00:00 +0000", "31/Jan/2026:00:00:00 +0000", "01/Apr/2026:00:00:00 +0000"],
            "31/Jan/2026:00:00:00 +0000",
        ),
        (["02/03/2026 10:00", "13/02/2026 10:00", "01/04/2026 10:00"], "13/02/2026 10:00"),
        ([1767225601, 1767225600, 1767225602], "2026-01-01T00:00:00+00:00"),
        (["1767225600900", "1767225600250", "1767225602000"], "2026-01-01T00:00:00.250000+00:00"),
        (np.array(["2026-01-02", "2026-01-01", "2026-01-03"], "datetime64[s]"), "2026-01-01T00:00:00"),
    ],
)
def test_times_are_sorted_by_instant(times, first_time):
    timeline = Timeline.from_times(times)
    assert (timeline.order.tolist(), timeline.format_time(1)) == ([1, 0, 2], first_time)


def test_ambiguous_dates_are_not_guessed():
    with pytest.raises(InputError, match="ISO 8601"):
        Timeline.from_times(["01/02/2026", "02/01/2026"])
