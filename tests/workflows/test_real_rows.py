"""Verdicts on example rows that are skewed, hold special codes or meet rules that uniform rows do not."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import unlogit
from bench.trust import classify_card_run, classify_rule_run
from support.real_rows import ANSWER_KINDS, DATA_SETS, build_linear_score, load_rows
from support.runtimes import RUNTIMES
from unlogit import Constraint, Input, InputError, Schema
from unlogit.inputs import containers, domain
from unlogit.models.transforms import Clip
from unlogit.serialization.schema_file import read_schema, write_schema


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("name", "answer_kind"), list(zip(DATA_SETS, [*ANSWER_KINDS] * 3, strict=False)))
def test_rule_on_real_rows_is_never_wrongly_recovered(name, answer_kind):
    assert classify_rule_run(name, answer_kind, seed=0) != "wrong"


@pytest.mark.parametrize("name", DATA_SETS)
def test_card_with_long_tails_and_special_codes_is_recovered(name):
    assert classify_card_run(name, seed=0)[0] == "recovered"


@pytest.mark.parametrize("name", DATA_SETS)
def test_plain_model_is_checked_on_both_populations_with_64_queries(name, rng):
    rows = load_rows(name)
    compute_score = build_linear_score(rows, rng)
    result = unlogit.recover(lambda frame: expit(compute_score(frame)), rows)
    assert result.verdict == "recovered" and result.queries <= len(result.model.terms) + 1 + 64
    assert result.check.example_row_count == 32 and (result.agreement.examples, result.agreement.domain) == (1, 1)


def test_rule_that_only_example_rows_meet_is_a_mismatch_with_its_agreement(rng, tmp_path):
    bills = rng.uniform(1e3, 1e5, 500).round(2)
    rows = pd.DataFrame({"bill": bills, "paid": np.where(rng.random(500) < 0.3, bills, bills * rng.random(500))})
    result = unlogit.recover(lambda x: 1e-5 * (x.bill - 2 * x.paid) - (x.paid == x.bill), rows, out=tmp_path)
    assert result.verdict == "mismatch" and result.agreement.examples < 0.8
    assert "of example rows" in result.sentence() and unlogit.load(tmp_path).agreement == result.agreement


@pytest.mark.parametrize(("code", "dtype"), [(0, float), (-999, float), (99, int), (12.5, float)])
def test_special_code_becomes_one_term_in_every_export(code, dtype, rng, tmp_path):
    values = np.where(rng.random(800) < 0.2, code, rng.uniform(-50, 400, 800)).astype(dtype)
    rows = pd.DataFrame({"age": rng.uniform(18, 90, 800), "days": values})

    def predict(frame):
        return 0.02 * frame.age + 0.003 * frame.days + 1.5 * (frame.days == code)

    model = unlogit.recover(predict, rows).model
    assert model.term_names == ("age", "days", f"days={code}")
    records = containers.convert_to_records(model.schema, model.schema.examples[:50])
    for to, run_export in RUNTIMES.items():
        unlogit.export(model, to, tmp_path / to)
        np.testing.assert_allclose(run_export(tmp_path / to, model, records), predict(rows[:50]), atol=1e-9)
    unlogit.export(model, "csv", tmp_path / "model.csv")
    assert unlogit.compare(tmp_path / "model.csv", model).same


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_stated_special_value_is_queried_but_not_the_gap_beside_it(suffix, tmp_path):
    write_schema(Schema([Input("score", low=300, high=850, special=(-999,)), Input("x")]), tmp_path / f"s{suffix}")
    queried_scores = []

    def predict(frame):
        queried_scores.extend(frame.score)
        return np.where(frame.score == -999, 2.0, 0.01 * frame.score) + frame.x

    result = unlogit.recover(predict, read_schema(tmp_path / f"s{suffix}"))
    assert result.verdict == "recovered" and "score=-999" in result.model.term_names
    assert all(score == -999 or 300 <= score <= 850 for score in queried_scores)


@pytest.mark.parametrize("arguments", [{"special": 3}, {"special": (np.nan,)}, {"kind": "integer", "special": (0.5,)}])
def test_invalid_special_values_are_refused(arguments):
    with pytest.raises(InputError, match="special="):
        Input("x", **arguments)


@pytest.mark.parametrize("level_count", [50, 150])
def test_check_visits_every_level(level_count, rng):
    rows = pd.DataFrame({"state": np.resize(np.arange(level_count).astype(str), 900), "age": rng.uniform(18, 90, 900)})
    result = unlogit.recover(lambda x: 0.02 * x.age + np.sqrt(x.state.astype(int)), rows)
    checked = np.vstack([item.batch.to_codes() for item in result.transcript.answered if item.phase == "check"])
    assert result.verdict == "recovered" and len(set(checked[:, 0])) == level_count
    assert level_count > 64 or len(checked) == 64


def test_budget_that_leaves_a_level_unvisited_is_partial(rng):
    rows = pd.DataFrame({"state": np.resize(np.arange(60).astype(str), 300), "age": rng.uniform(18, 90, 300)})
    result = unlogit.recover(lambda x: 0.02 * x.age + np.sqrt(x.state.astype(int)), rows, budget=90)
    assert result.verdict == "partial" and any("every level of state" in note for note in result.notes)


@pytest.mark.parametrize("slack", [0, 1e-3])
def test_rows_are_spread_evenly_over_a_simplex(slack, rng):
    limits = [Constraint(dict.fromkeys("abc", 1), 1 + slack), Constraint(dict.fromkeys("abc", -1), slack - 1)]
    schema = Schema([Input(name) for name in "abc"], limits)
    rows = domain.sample_uniform(schema, 1000, rng)
    assert domain.is_in_domain(schema, rows).all()
    np.testing.assert_allclose(np.mean(rows > 0.4, axis=0), 0.6**2, atol=0.07)


@pytest.mark.parametrize("min_sum", [0, 1])
def test_rows_visit_every_indicator_column(min_sum, rng):
    names = [f"d{index}" for index in range(30)]
    limits = [Constraint(dict.fromkeys(names, 1), 1), Constraint(dict.fromkeys(names, -1), -min_sum)]
    rows = domain.sample_uniform(Schema([Input(name, "boolean") for name in names], limits), 1500, rng)
    assert rows.sum(axis=1).max() == 1 and np.all((rows.sum(axis=0) > 15) & (rows.sum(axis=0) < 100))


@pytest.mark.parametrize("decimals", [2, 12])
def test_floor_that_few_rows_reach_is_part_of_the_model(decimals):
    schema = Schema([Input(f"x{index}", low=-1, high=1) for index in range(6)], container="array")
    result = unlogit.recover(lambda x: np.maximum(500 + 37.1 * x.sum(axis=1), 341.37).round(decimals), schema)
    assert result.model.transforms == (Clip(low=341.37),)
    assert replace(result.model, transforms=())(-np.ones((1, 6))) == pytest.approx(277.4, abs=0.1)


@pytest.mark.parametrize("points", [(60.5, 75.25, 80.5, 66), (60, 75, 80, 66), (0, 10, 5, 0), (60.4, 75.2, 80.5, 66)])
def test_card_with_four_totals_is_recovered_as_points(points):
    rows = pd.DataFrame({"age": [20, 35, 70], "home": ["own", "rent", "free"]})
    result = unlogit.recover(lambda x: np.where(x.age < 30, *points[:2]) + np.where(x.home == "own", *points[2:]), rows)
    assert (result.verdict, result.model.link) == ("recovered", "identity")
    assert result.model.term_names == ("[age >= 30]", "home=own")


def test_numbered_bands_of_a_linear_score_stay_bands():
    result = unlogit.recover(
        lambda x: np.array([10, 25, 70])[np.digitize(x @ [1, 0.7], [-0.4, 0.5])], [[-1, -1.0], [1, 1]]
    )
    assert (result.verdict, result.model.link) == ("recovered", "bands")


def test_fit_speaks_only_for_rows_like_the_log(rng):
    rows = np.vstack([[[-1.0] * 3, [1.0] * 3], rng.uniform(-1, -0.8, (300, 3))])
    result = unlogit.fit(rows, expit(rows @ [1, -2, 0.5]).round(4), tolerance=0.01)
    assert result.verdict == "recovered" and "only for rows like those supplied" in result.sentence()
    assert (result.check.rules_out, result.agreement.examples, result.agreement.domain) == (1, 1, None)


def test_rare_exception_to_a_rule_on_a_special_code_is_found(rng):
    rows = pd.DataFrame(
        {"fee": np.where(rng.random(900) < 0.2, 0, rng.normal(0, 50, 900)), "age": rng.uniform(18, 90, 900)}
    )
    rows["staff"] = np.arange(900) < 3
    result = unlogit.recover(lambda x: 0.01 * x.fee + 0.02 * x.age + 2 * ((x.fee == 0) & ~x.staff), rows)
    assert result.verdict == "recovered" and any("fee=0 * staff" in name for name in result.model.term_names)
