"""The contents of a run directory, and recovery from target failures."""

import json

import numpy as np
import pandas as pd
import pytest

import unlogit
from support.logistic_target import LogisticTarget
from support.planted import plant_target

ANSWER_FORMATS = {
    "precise": lambda p: p,
    "rounded": lambda p: p.round(2),
    "labels": lambda p: np.where(p > 0.5, "yes", "no"),
}


def read_log_entries(directory):
    return [json.loads(line) for line in (directory / "queries.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("family", "kind"),
    [("logit", "precise"), ("softmax", "top 2"), ("ordinal", "2 decimals"), ("logit", "text labels")],
)
def test_result_round_trips_through_save_and_load(tmp_path, family, kind):
    planted = plant_target(family, kind, "mixed")
    result = unlogit.recover(planted, planted.examples, 150)
    unlogit.save(result, tmp_path / "run")
    loaded = unlogit.load(tmp_path / "run")
    for name in ("verdict", "queries", "queries_by_phase", "check", "open", "notes", "history", "settings", "answers"):
        assert getattr(loaded, name) == getattr(result, name)
    assert np.array_equal(loaded.coef_bounds, result.coef_bounds)
    assert np.array_equal(loaded.model(planted.examples), result.model(planted.examples))
    unlogit.save(loaded, tmp_path / "again")
    assert read_log_entries(tmp_path / "again") == read_log_entries(tmp_path / "run")
    assert len(read_log_entries(tmp_path / "run")) == result.queries


def test_existing_run_directory_is_never_overwritten(tmp_path):
    model = LogisticTarget()
    first = unlogit.recover(model, model.box, out=tmp_path)
    assert unlogit.save(first, tmp_path).is_file()
    original_entries, query_count = read_log_entries(tmp_path), len(model.rows)
    with pytest.raises(unlogit.InputError, match="already holds a run"):
        unlogit.recover(model, model.box, out=tmp_path)
    assert len(model.rows) == query_count
    with pytest.raises(unlogit.InputError, match="already holds a run"):
        unlogit.save(unlogit.recover(model, model.box, seed=1), tmp_path)
    assert read_log_entries(tmp_path) == original_entries


class InterruptedLogistic(LogisticTarget):
    """Raises KeyboardInterrupt on the batch that would exceed `max_query_count` rows."""

    def __init__(self, format_answer, max_query_count):
        super().__init__()
        self.format_answer, self.max_query_count = format_answer, max_query_count

    def __call__(self, rows):
        if len(self.rows) + len(rows) > self.max_query_count:
            raise KeyboardInterrupt
        return self.format_answer(super().__call__(rows))


@pytest.mark.parametrize("has_partial_line", [False, True])
@pytest.mark.parametrize("answer_format", ANSWER_FORMATS)
def test_resumed_run_equals_an_uninterrupted_run_and_repeats_no_query(tmp_path, answer_format, has_partial_line):
    model = InterruptedLogistic(ANSWER_FORMATS[answer_format], 20)
    with pytest.raises(KeyboardInterrupt):
        unlogit.recover(model, model.box, out=tmp_path)
    assert len(read_log_entries(tmp_path)) == len(model.rows) > 0
    if has_partial_line:
        with (tmp_path / "queries.jsonl").open("a") as log:
            log.write('{"phase": "solve", "row": {"x0": 0.')
    model.max_query_count = np.inf
    resumed = unlogit.recover(model, model.box, out=tmp_path, resume=True)
    uninterrupted = unlogit.recover(InterruptedLogistic(ANSWER_FORMATS[answer_format], np.inf), model.box)
    assert resumed.queries == uninterrupted.queries == len(model.rows) == len(read_log_entries(tmp_path))
    assert np.array_equal(resumed.model.weights, uninterrupted.model.weights)


@pytest.mark.parametrize(
    "rewrite_log",
    [
        bytes.rstrip,
        lambda log: log + b"\n \n",
        lambda log: log.replace(b"\n", b"\r\n"),
        lambda log: log.replace(b"\n", b"\r"),
    ],
    ids=["no last line end", "blank lines", "CRLF", "CR"],
)
def test_resume_accepts_a_log_with_changed_line_endings(tmp_path, rewrite_log):
    model, log = InterruptedLogistic(ANSWER_FORMATS["precise"], np.inf), tmp_path / "queries.jsonl"
    unlogit.recover(model, model.box, 6, out=tmp_path)
    log.write_bytes(rewrite_log(log.read_bytes()))
    resumed = unlogit.recover(model, model.box, out=tmp_path, resume=True)
    assert resumed.queries == len(model.rows) == len(unlogit.load(tmp_path).transcript) > 6


def test_resume_rejects_a_log_with_a_row_outside_the_schema(tmp_path):
    model = InterruptedLogistic(ANSWER_FORMATS["precise"], np.inf)
    unlogit.recover(model, model.box, 6, out=tmp_path)
    first = read_log_entries(tmp_path)[0]
    (tmp_path / "queries.jsonl").write_text(json.dumps(first | {"row": first["row"] | {"x0": None}}) + "\n")
    with pytest.raises(unlogit.InputError, match="has been edited"):
        unlogit.recover(model, model.box, out=tmp_path, resume=True)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("answer_format", ANSWER_FORMATS)
def test_resume_with_a_larger_budget_reuses_every_recorded_answer(tmp_path, answer_format, seed):
    model = InterruptedLogistic(ANSWER_FORMATS[answer_format], np.inf)
    first = unlogit.recover(model, model.box, 6 if answer_format == "precise" else 60, out=tmp_path)
    recorded = set(model.rows)
    resumed = unlogit.recover(model, model.box, 300, seed=seed, out=tmp_path, resume=True)
    assert (first.verdict != "recovered", resumed.verdict) == (True, "recovered")
    assert resumed.queries == len(model.rows) == unlogit.load(tmp_path).queries
    assert not recorded & set(model.rows[first.queries :])


def test_resume_rejects_a_different_target_or_schema(tmp_path):
    model = LogisticTarget()
    unlogit.recover(model, model.box, out=tmp_path)
    with pytest.raises(unlogit.InputError, match="different target"):
        unlogit.recover(lambda rows: model(rows), model.box, out=tmp_path, resume=True)
    with pytest.raises(unlogit.InputError, match="different schema"):
        unlogit.recover(model, 2 * model.box, out=tmp_path, resume=True)


def test_model_changed_before_resume_is_reported(tmp_path):
    model = LogisticTarget()
    unlogit.recover(model, model.box, 6, out=tmp_path)
    model.intercept += 0.5
    result = unlogit.recover(model, model.box, out=tmp_path, resume=True)
    assert result.verdict == "mismatch"
    assert any("changed during the run" in note for note in result.notes)


def predict_or_raise(rows):
    if (rows.b > 0.9).any():
        raise ZeroDivisionError("b is too large")
    return rows.a / 3 + rows.b


FAULTY_TARGETS = {
    "ZeroDivisionError: b is too large": predict_or_raise,
    "answered NaN": lambda rows: (rows.a / 3 + rows.b).where(rows.b <= 0.9),
    "answered None": lambda rows: [None if b > 0.9 else a / 3 + b for a, b in rows.to_numpy()],
    "holds no number": lambda rows: [[a, b] if b > 0.9 else a / 3 + b for a, b in rows.to_numpy()],
}


@pytest.mark.parametrize("message", FAULTY_TARGETS)
def test_target_error_has_the_failing_row_and_the_log_is_kept(tmp_path, message):
    with pytest.raises(unlogit.TargetError, match=message) as raised:
        unlogit.recover(FAULTY_TARGETS[message], pd.DataFrame({"a": [0.0, 1.0], "b": [0.0, 1.0]}), out=tmp_path)
    assert raised.value.row["b"] > 0.9
    assert len(read_log_entries(tmp_path)) == len(raised.value.transcript) >= 3


@pytest.mark.parametrize(
    "build_answers", [lambda count: np.zeros(count + 1), lambda count: np.zeros((count, 2, 2)), lambda count: None]
)
def test_wrong_answer_shape_raises_target_error(build_answers):
    with pytest.raises(unlogit.TargetError, match="shape"):
        unlogit.recover(lambda rows: build_answers(len(rows)), LogisticTarget().box)


def test_per_record_function_is_recovered():
    rows = pd.DataFrame({"age": [20, 80], "group": ["a", "b"], "bmi": [18.0, 40.0]})
    result = unlogit.recover(lambda row: 0.1 * row["age"] + (row["group"] == "b") - row["bmi"], rows, per_record=True)
    assert np.allclose(result.model.coef_, [0.1, 1, -1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "budget"),
        ({"budget": 2.5}, "budget"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"seed": -1}, "seed"),
        ({"family": "logistic"}, "logit"),
        ({"answer_kind": "rounded:two"}, "rounded:0.05"),
        ({"terms": "x9"}, "x9"),
        ({"resume": True}, "--out"),
        ({"inputs": [1.0, 2.0]}, "reshape"),
        ({"inputs": [[1.0, 2.0]]}, "two example rows"),
        ({"inputs": [[1.0, np.inf], [0.0, 0.0]]}, "finite"),
        ({"target": 3}, "function"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_query(options, message):
    model = LogisticTarget()
    with pytest.raises(unlogit.InputError, match=message):
        unlogit.recover(**{"target": model, "inputs": model.box} | options)
    assert not model.rows


def test_directory_of_a_run_without_replies_is_reusable(tmp_path):
    model = LogisticTarget()
    with pytest.raises(unlogit.TargetError):
        unlogit.recover(lambda rows: 1 / 0, model.box, out=tmp_path)
    assert unlogit.recover(model, model.box, out=tmp_path).verdict == "recovered"
