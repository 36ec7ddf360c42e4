"""Each level is sent in the spelling that the target accepts, regardless of its spelling in the example file."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unlogit
from support.deployments import count_logged_queries

MODULE_TEMPLATE = """
import numpy as np

ROW_COUNTS = []

def score(rows):
    ROW_COUNTS.append(len(rows))
    probabilities = 1 / (1 + np.exp(2.5 - 0.03 * rows.age - 1.5 * np.asarray({effect}, dtype=float)))
    return {answer}
"""
ANSWERS = {"precise": "probabilities", "rounded": "probabilities.round(1)", "labels": "probabilities > 0.5"}
# The file's levels, the model's indicator expression, and the term that is expected to get its weight.
CASES = {
    "trained with spaces": ([" Federal", " Private"], 'rows.group == " Private"', "group= Private"),
    "trained without spaces": ([" Federal", " Private"], 'rows.group == "Private"', "group=Private"),
    "rejects normalised": (
        [" Federal", " Private"],
        '[{" Federal": 0, " Private": 1}[x] for x in rows.group]',
        "group= Private",
    ),
    "rejects written": (
        [" Federal", " Private"],
        '[{"Federal": 0, "Private": 1}[x] for x in rows.group]',
        "group=Private",
    ),
    "one level padded": (["Federal", "Private "], 'rows.group == "Private "', "group=Private "),
    "text boolean": (["FALSE", "TRUE"], 'rows.group == "TRUE"', "group=TRUE"),
    "real boolean": (["FALSE", "TRUE"], "rows.group.astype(bool)", "group"),
    "letter case": (["North", "North", "north", "East"], 'rows.group == "north"', "group=north"),
}


def write_files(levels, effect, answer="probabilities"):
    Path("model.py").write_text(MODULE_TEMPLATE.format(effect=effect, answer=answer))
    lines = (f"{18.5 + 4 * index},{levels[index % len(levels)]}\n" for index in range(20))
    Path("rows.csv").write_text("age,group\n" + "".join(lines))


def get_effect(result, term):
    """Return the weight of `term`, rescaled by the true weight of age, because labels do not determine the scale."""
    weights = dict(zip(result.model.term_names, result.model.coef_[0], strict=True))
    return 0.03 * weights[term] / weights["age"]


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("case", CASES)
def test_the_weight_of_a_level_is_recovered(command, case, answer):
    levels, effect, term = CASES[case]
    write_files(levels, effect, ANSWERS[answer])
    completed = command("recover model:score --data rows.csv --out run")
    assert completed.code == 0, completed.err
    result = unlogit.load("run")
    assert result.queries == sum(import_module("model").ROW_COUNTS)
    assert (result.verdict, get_effect(result, term)) == ("recovered", pytest.approx(1.5, rel=1e-2))


def test_a_target_that_normalises_levels_gets_the_clean_files_result(command):
    write_files(["North", " North", "north", "East"], 'rows.group.str.strip().str.lower() == "north"')
    command("recover model:score --data rows.csv --out run")
    assert unlogit.load("run").model.term_names == ("age", "group=North")


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_a_schema_file_keeps_the_spellings(command, suffix):
    write_files(*CASES["trained with spaces"][:2])
    command(f"schema --data rows.csv --output schema.{suffix}")
    command(f"recover model:score --schema schema.{suffix} --out run")
    assert get_effect(unlogit.load("run"), "group= Private") == pytest.approx(1.5)


def test_probes_count_in_the_budget_and_are_not_repeated_on_resume(command):
    write_files(*CASES["text boolean"][:2])
    command("recover model:score --data rows.csv --out run --budget 12")
    assert sum(import_module("model").ROW_COUNTS) == 12
    command("recover model:score --data rows.csv --out run --resume")
    result = unlogit.load("run")
    assert (result.verdict, result.queries) == ("recovered", sum(import_module("model").ROW_COUNTS))
    unlogit.save(result, "copy")
    assert unlogit.load("copy").queries == result.queries


def test_compare_detects_a_level_used_by_only_one_model(command):
    write_files(*CASES["trained with spaces"][:2])
    Path("other.py").write_text(MODULE_TEMPLATE.format(effect="0 * rows.age", answer="probabilities"))
    completed = command("compare other:score model:score --data rows.csv --out run --json")
    assert (completed.code, json.loads(completed.out)["inputs"]) == (1, ["group"])
    assert count_logged_queries("run/b") == sum(import_module("model").ROW_COUNTS)


def test_fit_separates_spellings_with_different_weights(command):
    log = pd.DataFrame(
        {"age": np.random.default_rng(0).uniform(18, 90, 40), "group": ["North", "North", "north", "East"] * 10}
    )
    log.assign(score=0.03 * log.age + 1.5 * (log.group == "north")).to_csv("log.csv", index=False)
    document = json.loads(command("fit log.csv --answer score --json").out)
    assert dict(zip(document["terms"], document["coef"], strict=True))["group=north"] == pytest.approx(1.5)


@pytest.mark.parametrize("case", ["trained without spaces", "text boolean"])
def test_resume_corrects_a_spelling_left_unresolved_by_a_small_budget(command, case):
    levels, effect, term = CASES[case]
    write_files(levels, effect)
    command("recover model:score --data rows.csv --out run --budget 3")
    assert command("recover model:score --data rows.csv --out run --resume").code == 0
    assert get_effect(unlogit.load("run"), term) == pytest.approx(1.5)
    assert len(Path("run/discarded.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize("case", ["trained with spaces", "text boolean", "letter case"])
def test_a_stored_result_is_compared_in_its_own_spellings(command, case):
    write_files(*CASES[case][:2])
    command("recover model:score --data rows.csv --out run")
    assert [command(f"compare run {other} --data rows.csv").code for other in ("model:score", "run")] == [0, 0]
