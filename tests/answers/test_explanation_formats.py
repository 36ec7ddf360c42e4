"""The layouts in which services return explanations, through the library, HTTP, the command and a stored run."""

import json
from pathlib import Path

import numpy as np
import pytest

import unlogit
from support.explained_models import (
    build_box_rows,
    count_solving_queries,
    plant_linear_model,
    serve_contributions,
    serve_reasons,
)
from support.http_server import run_mock_server
from unlogit.answers.transcript import Exchange, Transcript
from unlogit.inputs.batch import DenseBatch

NAMES = ["age", "income", "credit_score", "debtRatio", "loan amount", "term"]
MODEL = plant_linear_model(build_box_rows(6).set_axis(NAMES, axis=1))


def keep_largest(values):
    return dict(sorted(values.items(), key=lambda item: -abs(item[1]))[:3])


# Each takes the contributions by input name and the queried row. The number is the most queries before the check.
CONTRIBUTION_LAYOUTS = {
    "nested": (lambda c, x: {"meta": {"explanation": {"shap": {"values": c}}}}, 4),
    "positional": (lambda c, x: {"shap_values": [list(c.values())]}, 4),
    "flat keys": (lambda c, x: {f"shap_{name}": value for name, value in c.items()}, 4),
    "pairs": (lambda c, x: {"attributions": sorted(c.items(), key=lambda item: item[1])}, 4),
    "parallel lists": (lambda c, x: {"explanation": {"features": list(c), "values": list(c.values())}}, 4),
    "records": (lambda c, x: {"features": [{"name": k, "value": x[k], "contribution": v} for k, v in c.items()]}, 4),
    "by input": (lambda c, x: {"details": {k: {"value": x[k], "impact": v} for k, v in c.items()}}, 4),
    "JSON in a string": (lambda c, x: {"contributions": json.dumps(c)}, 4),
    "one for each class": (lambda c, x: {"shap_values": [[-value, value] for value in c.values()]}, 4),
    "renamed features": (lambda c, x: {"shap": {f"woe{index}": v for index, v in enumerate(c.values())}}, 12),
    "largest three": (lambda c, x: {"reasons": [{"feature": k, "impact": v} for k, v in keep_largest(c).items()]}, 16),
}
REASON_LAYOUTS = {
    "sentences": lambda names: {"reasons": [f"Your {name.replace('_', ' ')} counted against you" for name in names]},
    "numbered keys": lambda names: {f"reason_{rank}": name for rank, name in enumerate(names, 1)},
    "ranked records": lambda names: {"adverse_action": [{"rank": i, "factor": n} for i, n in enumerate(names)][::-1]},
    "one text": lambda names: {"why": ", ".join(names)},
}


def rearrange_contributions(format_explanation):
    def predict(frame):
        pairs = zip(serve_contributions(MODEL)(frame), frame.to_dict("records"), strict=True)
        return [{**reply, "shap_values": None} | format_explanation(reply["shap_values"], row) for reply, row in pairs]

    return predict


def assert_confirmed(result, max_query_count):
    assert result.verdict == "recovered" and MODEL.measure_error(result)[1]
    assert result.leaks[0].status == "confirmed" and count_solving_queries(result) <= max_query_count


@pytest.mark.parametrize("layout", CONTRIBUTION_LAYOUTS)
def test_contributions_are_recognised_unaided(layout):
    format_explanation, max_query_count = CONTRIBUTION_LAYOUTS[layout]
    result = unlogit.recover(rearrange_contributions(format_explanation), MODEL.rows)
    assert_confirmed(result, max_query_count)
    assert len(result.leaks) == 1


@pytest.mark.parametrize("layout", REASON_LAYOUTS)
def test_reasons_are_recognised_unaided(layout):
    def predict(frame):
        replies = serve_reasons(MODEL, 3)(frame)
        return [{"decision": reply["decision"]} | REASON_LAYOUTS[layout](reply["reasons"]) for reply in replies]

    assert_confirmed(unlogit.recover(predict, MODEL.rows), 60)


def test_contributions_to_each_replys_own_label_are_recognised():
    def predict(frame):
        replies = serve_contributions(MODEL)(frame)
        for reply in replies:
            sign = 1 if reply["decision"] == "decline" else -1
            reply["base_value"] *= sign
            reply["shap_values"] = {name: sign * value for name, value in reply["shap_values"].items()}
        return replies

    assert_confirmed(unlogit.recover(predict, MODEL.rows), 10)


@pytest.mark.parametrize("format_values", [dict, lambda values: list(values.values())], ids=["mapping", "list"])
def test_unnamed_values_are_reported_and_used_once_their_kind_is_stated(format_values):
    predict = rearrange_contributions(lambda c, x: {"extra": {"v": format_values(c)}})
    (leak,) = unlogit.recover(predict, MODEL.rows).leaks
    assert (leak.kind, leak.path, leak.status) == (None, "extra.v", "unused")
    for explanation in ("contributions", "contributions:extra.v"):
        assert_confirmed(unlogit.recover(predict, MODEL.rows, explanation=explanation), 4)


def test_command_recovers_over_http_and_resumes_without_repeating_a_query(command):
    codes = {f"R{index}": name for index, name in enumerate(NAMES)}
    predict = serve_reasons(MODEL, 3, on_refusals_only=True, names=list(codes))
    MODEL.rows.to_csv("rows.csv", index=False)
    option = ";".join(f"{code}={name}" for code, name in codes.items())
    with run_mock_server(lambda request: predict(type(MODEL.rows)([request.json]))[0]) as server:
        arguments = f"recover {server.url} --data rows.csv --out run --reason-codes '{option}'"
        assert command(f"{arguments} --budget 10").code == 0
        outcome = command(f"{arguments} --resume")
        bodies = [request.body for request in server.requests]
    assert outcome.code == 0 and "Note: The replies hold ranked reasons (reasons). That leaks the model" in outcome.out
    result = unlogit.load("run")
    assert_confirmed(result, 80)
    assert len(set(bodies)) == len(bodies) == result.queries
    assert '"reasons": ["R' in Path("run/queries.jsonl").read_text()
    assert json.loads(Path("run/result.json").read_text())["leaks"] == [result.leaks[0].to_json()]


def test_transcript_length_follows_every_change_to_its_exchanges():
    exchanges = [Exchange("solve", DenseBatch(np.zeros((count, 1))), np.zeros(count)) for count in (1, 2, 4)]
    transcript, lengths = Transcript(exchanges[:2]), []
    for change in (lambda: None, transcript.exchanges.pop, lambda: transcript.exchanges.append(exchanges[2])):
        change()
        lengths.append(len(transcript))
    transcript.exchanges[-1] = exchanges[1]
    assert [*lengths, len(transcript)] == [3, 1, 5, 3]
