import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import unlogit
from support.real_rows import build_linear_score, load_rows

WEIGHTS = np.array([2.0, -1.5, 1.0, 0.7, -2.2, 0.4])


def predict_probability(rows):
    return special.expit(rows @ WEIGHTS + 0.3)


def predict_label(rows):
    return np.where(predict_probability(rows) > 0.5, "yes", "no")


def sample_uniform_rows(row_count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (row_count, 6))


def rank_named_clients(target, **clients) -> unlogit.Exposure:
    names = np.repeat(list(clients), [len(rows) for rows in clients.values()])
    rows = np.vstack(list(clients.values()))
    return unlogit.rank_clients(rows, target(rows), names)


def test_precise_answers_reach_the_threshold_at_the_minimum_row_count():
    exposure = rank_named_clients(
        predict_probability,
        insufficient=sample_uniform_rows(3),
        repeated=np.tile(sample_uniform_rows(2, 1), (200, 1)),
        sufficient=sample_uniform_rows(30, 2),
    )
    assert [(row.client, row.crossed_at, row.log_row) for row in exposure.clients_above_threshold] == [
        ("sufficient", 7, 410)
    ]
    assert exposure.clients[0].client == "sufficient"
    assert exposure.pooled.log_row == 405
    assert "sufficient (at its request 7)" in exposure.sentence()
    assert json.loads(json.dumps(exposure.to_json()))["clients"][0]["crossed_at"] == 7


def test_adaptive_queries_rank_above_a_larger_random_sample():
    result = unlogit.recover(predict_label, np.array([[-1.0] * 6, [1.0] * 6]))
    adaptive_rows = np.vstack([exchange.batch.to_codes() for exchange in result.transcript.exchanges])
    attacker, legitimate = rank_named_clients(
        predict_label, legitimate=sample_uniform_rows(len(adaptive_rows) + 10), attacker=adaptive_rows
    ).clients
    assert (attacker.client, legitimate.crossed_at) == ("attacker", None)
    observed_rows, rows = adaptive_rows[: attacker.crossed_at], sample_uniform_rows(50_000, 9)
    assert (
        np.mean(unlogit.fit(observed_rows, predict_label(observed_rows)).model.predict(rows) == predict_label(rows))
        > 0.98
    )


def test_pooled_clients_reach_the_threshold_when_no_single_client_does():
    exposure = rank_named_clients(
        predict_probability, **{f"client {number}": sample_uniform_rows(3, number) for number in range(6)}
    )
    assert exposure.clients_above_threshold == ()
    assert exposure.pooled.crossed_at == 7


def test_single_client_agreement_is_capped_by_the_pooled_uncertainty():
    exposure = rank_named_clients(predict_label, only=sample_uniform_rows(40))
    assert exposure.clients[0].agreement < 0.97
    assert exposure.pooled.crossed_at is None


def test_mismatched_log_leaves_every_agreement_not_established():
    exposure = rank_named_clients(
        lambda rows: np.sin(9 * rows[:, 0] * rows[:, 1]), a=sample_uniform_rows(50), b=sample_uniform_rows(80, 1)
    )
    assert [(row.client, row.agreement) for row in exposure.clients] == [("b", None), ("a", None)]
    assert "does not clear any client" in exposure.sentence()


def test_client_names_are_normalised_and_their_count_is_validated():
    exposure = unlogit.rank_clients(
        sample_uniform_rows(12), predict_probability(sample_uniform_rows(12)), [7, None, 7] * 4
    )
    assert [row.client for row in exposure.clients] == ["7", "(no client)"]
    with pytest.raises(unlogit.InputError, match="12 rows and 2 clients"):
        unlogit.rank_clients(sample_uniform_rows(12), predict_probability(sample_uniform_rows(12)), ["a", "b"])


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        ("caller", ["sk_madeup_AAAA1111bbbb2222", "sk_madeup_CCCC3333dddd2222"]),
        ("caller", ["Bearer 9f8a7c6e5d4b3a2918273645", "3fa85f64-5717-4562-b3fc-2c963f66afa6"]),
        ("api_key", ["opensesame", "letmeinplease"]),
    ],
)
@pytest.mark.parametrize("by", ["{column}", "team"])
def test_keys_are_masked_in_every_output_and_remain_distinct(command, column, keys, by):
    ages = np.random.default_rng(0).uniform(18, 90, 40)
    log = {"age": ages, "score": 0.04 * ages, column: keys * 20, "team": ["customer_00012345", "acme"] * 20}
    pd.DataFrame(log).to_csv("log.csv", index=False)
    completed = command(f"fit log.csv --answer score --by {by.format(column=column)} --out run")
    outputs = completed.out + completed.err + "".join(path.read_text() for path in Path("run").iterdir())
    assert (completed.code, [key for key in keys if key in outputs]) == (0, [])
    clients = {row["client"] for row in json.loads(Path("run/clients.json").read_text())["clients"]}
    digests = {hashlib.sha256(key.encode()).hexdigest()[:8] for key in keys}
    assert {name.rpartition("#")[2] for name in clients} == (set(log["team"]) if by == "team" else digests)


def test_client_who_copies_the_traffic_is_flagged_without_a_rare_level():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(sample_uniform_rows(1000)).add_prefix("x")
    rows["home"] = rng.choice(["own", "rent", "rare"], 1000, p=[0.6, 0.397, 0.003])
    answers = special.expit(rows.iloc[:, :6] @ WEIGHTS + 0.3 * (rows.home == "rent") + 3 * (rows.home == "rare"))
    clients = np.where(rows.home == "rare", "other", "heavy")
    heavy, other = unlogit.rank_clients(rows, answers.round(3), clients).clients
    assert (heavy.client, other.crossed_at) == ("heavy", None)
    assert 8 <= heavy.crossed_at <= 20


def test_popular_row_does_not_count_as_the_traffic():
    exposure = rank_named_clients(
        predict_probability, monitor=np.tile(sample_uniform_rows(2, 1), (5000, 1)), user=sample_uniform_rows(30)
    )
    assert [row.client for row in exposure.clients_above_threshold] == ["user"]


@pytest.mark.parametrize("bad_answer", [0.5, 0.0, -1.0])
@pytest.mark.parametrize("decimals", [2, 16])
def test_few_bad_rows_do_not_hide_a_client_on_real_rows(bad_answer, decimals):
    rows = load_rows("German credit").iloc[:, :8]
    answers = special.expit(build_linear_score(rows, np.random.default_rng(0))(rows)).round(decimals)
    answers[5::50] = bad_answer
    exposure = unlogit.rank_clients(rows, answers, ["small"] * 4 + ["heavy"] * 996)
    assert exposure.result.verdict == "mismatch"
    assert [row.client for row in exposure.clients_above_threshold] == ["heavy"]
    assert "leaves them out: 6, 56" in exposure.notes[-1]


def test_flipped_labels_do_not_hide_a_client():
    rows = sample_uniform_rows(3000)
    labels = predict_label(rows)
    labels[::300] = "no"
    exposure = unlogit.rank_clients(rows, labels, ["small"] * 30 + ["heavy"] * 2970)
    assert (exposure.result.verdict, [row.client for row in exposure.clients_above_threshold]) == (
        "mismatch",
        ["heavy"],
    )


def test_client_of_another_model_is_not_cleared():
    rows = sample_uniform_rows(500)
    answers = np.r_[predict_probability(rows[:480]), predict_probability(-rows[480:])]
    exposure = unlogit.rank_clients(rows, answers, ["main"] * 480 + ["canary"] * 20)
    assert [(row.client, row.agreement is None) for row in exposure.clients] == [("main", False), ("canary", True)]
    assert "Not established for canary" in exposure.sentence()


def test_rounded_inputs_do_not_hide_a_client():
    rows = sample_uniform_rows(400)
    exposure = unlogit.rank_clients(rows.round(3), predict_probability(rows), ["small"] * 3 + ["heavy"] * 397)
    assert (exposure.result.verdict, [row.client for row in exposure.clients_above_threshold]) == (
        "mismatch",
        ["heavy"],
    )


@pytest.mark.parametrize(("order", "log_row"), [(np.arange(60), 46), (np.arange(60)[::-1], 15)])
def test_crossing_follows_the_time_column(command, order, log_row):
    rows = np.vstack([np.tile(sample_uniform_rows(1), (40, 1)), sample_uniform_rows(20, 1)])
    times = pd.date_range("2026-01-01", periods=30, freq="min").repeat(2)
    log = pd.DataFrame(rows).add_prefix("x").assign(p=predict_probability(rows), client="c", time=times)
    log.iloc[order].to_csv("log.csv", index=False)
    completed = command("fit log.csv --answer p --by client --json")
    (client,) = json.loads(completed.out)["clients"]
    assert (completed.code, client["crossed_at"], client["log_row"]) == (0, 46, log_row)
    assert client["crossed_time"] == "2026-01-01 00:22:00"


def test_times_must_match_the_rows():
    with pytest.raises(unlogit.InputError, match="one time per client name"):
        unlogit.rank_clients(sample_uniform_rows(2), [0.1, 0.2], ["a", "b"], times=["2026-01-01"])
