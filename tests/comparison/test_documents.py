import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

import unlogit
from unlogit import InputError

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "age": RNG.integers(18, 70, 300),
        "income": RNG.lognormal(7.5, 0.5, 300).round(2),
        "home": RNG.choice(["own", "rent"], 300),
    }
)
LOGIT_TABLE = "term,coef\nintercept,-0.41237\nage,0.021346\nincome,-0.00043178\nhome=rent,0.61234\n"
CARD_TABLE = """variable,bin,points
base,,400
age,<35,5
age,35-74,20
age,75+,-30
income,"(-inf, 1488.30)",-20
income,"[1488.30, 2500)",7
income,"[2500, inf)",18
income,Missing,12
home,own,30
home,rent,11
"""


def compute_score(rows):
    return (-0.41237 + 0.021346 * rows.age - 0.00043178 * rows.income + 0.61234 * (rows.home == "rent")).to_numpy(float)


def compute_points(rows, income_edges=(1488.30, 2500), side="right", oldest=-30, missing=12):
    income_points = np.array([-20, 7, 18])[np.searchsorted(income_edges, rows.income, side)]
    age_points = np.array([5, 20, oldest])[np.digitize(rows.age, [35, 75])]
    return (
        400 + age_points + np.where(rows.income.isna(), missing, income_points) + np.where(rows.home == "own", 30, 11)
    )


@pytest.fixture(autouse=True)
def write_documents(command):
    Path("logit.csv").write_text(LOGIT_TABLE)
    Path("card.csv").write_text(CARD_TABLE)
    ROWS.to_csv("rows.csv", index=False)


@pytest.mark.parametrize(("apply_link", "name"), [(ndtr, "probit"), (lambda score: score, "identity"), (np.exp, "log")])
def test_the_other_sides_link_is_not_taken_as_the_documented_one(apply_link, name):
    def predict(rows):
        return apply_link(compute_score(rows))

    comparison = unlogit.compare("logit.csv", predict, ROWS)
    assert comparison.same is None
    assert f"--link {name}" in comparison.sentence()
    assert unlogit.compare("logit.csv", predict, ROWS, link=name).same is True
    assert unlogit.compare("logit.csv", predict, ROWS, link="logit").same is False


def test_an_assumed_link_is_stated():
    comparison = unlogit.compare("logit.csv", lambda rows: expit(compute_score(rows)), ROWS)
    assert comparison.same is True
    assert "taken as logit" in comparison.sentence()
    comparison = unlogit.compare("logit.csv", lambda rows: compute_score(rows) + 0.01 * rows.age, ROWS)
    assert (comparison.same, comparison.inputs) == (False, ("age",))


@pytest.mark.parametrize(
    ("options", "message"), [({"link": "sigmoid"}, "link must be"), ({"a": np.sum, "link": "log"}, "neither side")]
)
def test_an_unusable_link_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        unlogit.compare(**{"a": "logit.csv", "b": compute_score, "inputs": ROWS} | options)


def test_bins_that_no_row_reaches_are_listed():
    comparison = unlogit.compare("card.csv", lambda rows: compute_points(rows, oldest=0, missing=0), ROWS)
    assert (comparison.same, len(comparison.untested)) == (True, 2)
    assert "[age >= 75]" in comparison.untested
    assert "No row tested 2 documented terms" in comparison.sentence()


@pytest.mark.parametrize(
    "changes", [{"side": "left"}, {"income_edges": (1488.30, 2499.99)}, {"income_edges": (1488.32, 2500)}]
)
def test_an_edge_that_no_given_row_is_near_is_tested(changes):
    comparison = unlogit.compare("card.csv", lambda rows: compute_points(rows, **changes), ROWS)
    assert (comparison.same, comparison.differing_row_count, comparison.inputs) == (False, 0, ("income",))
    assert "printed precision" not in comparison.sentence() or changes == {"income_edges": (1488.30, 2499.99)}


@pytest.mark.parametrize("edge", [1488.2968, 1488.3032])
def test_a_rounded_edge_is_said_to_differ_only_by_its_printing(edge):
    def compute_exact_points(rows):
        return compute_points(rows, (edge, 2500))

    comparison = unlogit.compare("card.csv", compute_exact_points, ROWS)
    assert (comparison.same, comparison.largest) == (True, 0)
    assert "printed precision of model A's bin edges for income" in comparison.sentence()
    rows = pd.concat([ROWS, ROWS[:1].assign(income=(edge + 1488.30) / 2)])
    comparison = unlogit.compare("card.csv", compute_exact_points, rows)
    assert (comparison.same, comparison.differing_row_count) == (False, 1)
    assert "printed precision" in comparison.sentence()


def test_rounded_weights_are_said_to_differ_only_by_their_printing():
    Path("short.csv").write_text("term,coef\nintercept,-0.4124\nage,0.0213\nincome,-0.0004\nhome=rent,0.6123\n")
    comparison = unlogit.compare(lambda rows: expit(compute_score(rows)), "short.csv", ROWS, rows_only=True)
    assert comparison.same is False
    assert "only by the printed precision of model B's weights" in comparison.sentence()
    comparison = unlogit.compare(
        lambda rows: expit(compute_score(rows) + 0.01 * (rows.home == "rent")), "short.csv", ROWS
    )
    assert comparison.same is False
    assert "printed precision" not in comparison.sentence()


def test_differing_inputs_do_not_depend_on_the_order_of_the_sides():
    Path("ratios.csv").write_text(
        "term,estimate,link\nintercept,0.662,logit\nage,1.0216,\nincome,0.99957,\nhome=rent,1.8447,\n"
    )
    sides = "ratios.csv", lambda rows: expit(compute_score(rows))
    assert unlogit.compare(*sides, ROWS).inputs == unlogit.compare(*sides[::-1], ROWS).inputs == tuple(ROWS)


@pytest.mark.parametrize(
    ("changes", "condition"),
    [({}, None), ({"oldest": 0}, "age >= 75"), ({"missing": 0}, "income missing"), ({"side": "left"}, "income = ")],
)
def test_a_scored_deck_shows_a_fault_in_any_documented_bin(command, changes, condition):
    assert command("deck card.csv --data rows.csv --output deck.csv").code == 0
    deck = pd.read_csv("deck.csv")
    assert list(deck) == list(ROWS) and 100 < len(deck) < 400
    assert {34, 35, 74, 75} <= set(deck.age) and {1488.29, 1488.3, 2499.99, 2500} <= set(deck.income)
    assert deck.income.equals(deck.income.round(2))
    deck.assign(points=compute_points(deck, **changes)).to_csv("scored.csv", index=False)
    completed = command("compare card.csv scored.csv --answer points --json")
    document = json.loads(completed.out)
    assert (completed.code, document["untested"]) == (1 if changes else 0, [])
    assert document["differing_row_count"] == np.sum(compute_points(deck) != compute_points(deck, **changes))
    assert condition is None or document["inputs"] == [condition.split()[0]]


def test_a_deck_keeps_to_a_schema_and_reaches_narrow_products():
    Path("product.csv").write_text(
        "term,points\nintercept,1\n[age >= 68] * [income < 500] * home=rent,5\n[income / age > 20],2\n"
    )
    schema = unlogit.Schema.from_examples(ROWS)
    deck = unlogit.deck("product.csv", schema)
    assert deck.dtypes.equals(ROWS.dtypes) and deck.age.max() == ROWS.age.max()
    assert {67, 68} <= set(deck.age[(deck.income < 500) & (deck.home == "rent")])
    assert np.sort(np.abs(deck.income / deck.age - 20))[1] < 0.01
    with pytest.raises(InputError, match="Recover a live target first"):
        unlogit.deck(compute_points, ROWS)


def test_an_extract_is_reconciled_by_id_and_an_empty_answer_differs(command):
    extract = ROWS.assign(loan=[f"{index:05}" for index in range(300)], score=compute_points(ROWS).astype(float))
    extract.loc[extract.age == 35, "score"] -= 15
    extract.loc[7, "score"] = np.nan
    extract.to_csv("extract.csv", index=False, sep=";")
    completed = command("compare card.csv extract.csv --answer Score --id loan --out run")
    assert completed.code == 1
    assert set(pd.read_csv("run/differences.csv", dtype=str).loan) == {"00007", *extract.loan[extract.age == 35]}
    assert unlogit.compare("card.csv", extract, answer="score", ids="loan").differences.loan.iloc[0] == "00007"
    assert "--answer" in command("compare card.csv extract.csv").err
    assert "--answer" in command("compare card.csv extract.csv --data rows.csv").err


def test_two_extracts_are_matched_by_their_inputs():
    first = ROWS.assign(score=compute_points(ROWS))
    second = first.assign(score=first.score + (first.age == 40))[::-1]
    assert unlogit.compare(first, second, answer="score").differing_row_count == np.sum(ROWS.age == 40)
    comparison = unlogit.compare(first, first[:100], answer="score")
    assert (comparison.same, comparison.row_count) == (None, 100)


def test_a_log_that_fits_no_form_is_compared_on_its_rows():
    log = unlogit.fit(ROWS, compute_points(ROWS))
    comparison = unlogit.compare("card.csv", log)
    assert (log.verdict, comparison.same, comparison.row_count) == ("mismatch", True, 300)


def test_the_record_of_same_holds_the_evidence(command):
    Path("deployed.py").write_text(
        "from scipy.special import expit\n\ndef predict(rows):\n    return "
        f"expit({'-0.41237 + 0.021346 * rows.age - 0.00043178 * rows.income'} + 0.61234 * (rows.home == 'rent'))\n"
    )
    assert command("compare logit.csv deployed:predict --data rows.csv --out run").code == 0
    document, page = json.loads(Path("run/comparison.json").read_text()), Path("run/report.html").read_text()
    hashes = [hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("logit.csv", "deployed.py")]
    assert [side["sha256"] for side in document["sides"]] == hashes
    assert abs(pd.Timestamp(document["date"]) - pd.Timestamp.now("UTC")) < pd.Timedelta(hours=1)
    assert document["unlogit_version"] == unlogit.__version__
    assert (document["ranges"][0]["low"], document["ranges"][2]["levels"]) == (ROWS.age.min(), ["own", "rent"])
    assert {item["term"]: item["given_rows"] for item in document["coverage"]} == (
        "home=" + ROWS.home
    ).value_counts().to_dict()
    weights = {item["term"]: (item["a"], item["b"]) for item in document["coefficients"]}
    assert weights["age"] == pytest.approx((0.021346, 0.021346))
    for text in (*hashes, document["date"], "0.021346", "home=rent", f"{ROWS.age.min()} to {ROWS.age.max()}"):
        assert text in page


def test_coefficients_are_shown_as_the_document_prints_them():
    comparison = unlogit.compare(compute_points, "card.csv", ROWS)
    weights = {term.term: (term.a, term.b) for term in comparison.coefficients}
    for name, points in {"intercept": 400, "[age < 35]": 5, "home=own": 30, "home=rent": 11}.items():
        assert weights[name] == pytest.approx((points, points))


def test_a_shared_page_shows_no_edge_or_condition():
    comparison = unlogit.compare("card.csv", lambda rows: compute_points(rows) + (rows.income > 2777), ROWS)
    page = unlogit.save(comparison, "shared", coefficients=False).read_text()
    assert comparison.condition.text not in page and "1488.3" not in page
    assert Path("shared/differences.csv").exists()


def test_pmml_is_compared_and_gives_a_deck_on_its_own_inputs():
    rows = ROWS.assign(income=ROWS.income.mask(ROWS.age == 40))
    unlogit.export(unlogit.recover(compute_points, rows), "pmml", "card.pmml")
    assert unlogit.compare("card.pmml", compute_points, rows).same is True
    assert unlogit.compare("card.pmml", lambda x: compute_points(x, missing=0), rows).inputs == ("income",)
    assert unlogit.deck("card.pmml", ROWS).isna().any().to_dict() == {"age": False, "income": True, "home": False}


def test_a_table_of_scored_texts_is_compared(command):
    Path("classifier.py").write_text(
        "def predict(texts):\n    return [0.1 * text.count('a') + 0.01 for text in texts]\n"
    )
    texts = ["a calm bay", "too loud", "bad bar", "fine view"]
    pd.DataFrame({"stars": [5, 1, 2, 4], "review": texts, "p": [0.31, 0.01, 0.5, 0.01]}).to_csv(
        "scored.csv", index=False
    )
    completed = command("compare classifier:predict scored.csv --answer p --text review --out run")
    assert (completed.code, pd.read_csv("run/differences.csv").text.tolist()) == (1, ["bad bar"])


def test_a_result_says_when_it_is_extrapolated():
    result = unlogit.recover(lambda rows: expit(compute_score(rows)), ROWS[ROWS.age < 50])
    assert "extrapolated" in unlogit.compare("logit.csv", result, ROWS).sentence()
    assert "extrapolated" not in unlogit.compare("logit.csv", result, ROWS[ROWS.age < 50]).sentence()


@pytest.mark.parametrize("flags", ["--id loan", "--id loan --data rows.csv", "", "--data rows.csv"])
def test_scored_table_without_the_answer_column_names_that_column(command, flags):
    ROWS.assign(loan=ROWS.index, scores=compute_points(ROWS)).to_csv("scored.csv", index=False)
    completed = command(f"compare card.csv scored.csv --answer total {flags}")
    assert completed.code == 2
    assert "'total'" in completed.err
    assert "--id" not in completed.err
    with pytest.raises(unlogit.InputError, match="lacks the column 'total'"):
        unlogit.compare("card.csv", "scored.csv", answer="total")
