import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax

import unlogit
from support.deployments import SIDE_KINDS, compare_deployment, count_logged_queries, draw_deployment
from unlogit import InputError, TargetError
from unlogit.serve import Server
from unlogit.workflows.comparison import scoring

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "age": RNG.integers(18, 80, 600),
        "income": RNG.lognormal(4.5, 0.6, 600).round(2),
        "years": RNG.poisson(4, 600),
        "home": RNG.choice(["own", "rent", "other"], 600, p=[0.6, 0.35, 0.05]),
    },
    index=range(1000, 1600),
)


def compute_score(rows):
    return (0.02 * rows.age - 0.008 * rows.income - 0.1 * rows.years + 0.6 * (rows.home == "rent")).to_numpy(float)


def predict(rows):
    return expit(compute_score(rows))


@pytest.mark.parametrize("seed", range(24))
def test_planted_faults_are_counted_exactly_and_faithful_deployments_never_differ(tmp_path, seed):
    faulty, side_kind = draw_deployment(seed, has_fault=True), SIDE_KINDS[seed % len(SIDE_KINDS)]
    comparison = compare_deployment(faulty, side_kind, tmp_path, rows_only=seed > 8)
    assert comparison.same is False
    assert comparison.differing_row_count == np.sum(faulty.compute_gaps() > comparison.tolerance) > 0
    assert compare_deployment(draw_deployment(seed, has_fault=False), side_kind, tmp_path).same is True


@pytest.mark.parametrize(
    ("select_rows", "text"),
    [
        (lambda rows: rows.years == 5, "years = 5"),
        (lambda rows: (rows.age < 30) & (rows.home == "rent"), "age <= 29 and home = rent"),
        (lambda rows: rows.age.isin([25, 35, 50]), "age = 25 or 35 or 50"),
        (lambda rows: rows.home == "other", "home = other"),
    ],
)
def test_differing_rows_are_counted_listed_and_described(select_rows, text):
    def predict_overridden(rows):
        return np.where(select_rows(rows), 0.99, predict(rows))

    comparison = unlogit.compare(predict, predict_overridden, ROWS, threshold=0.5, rows_only=True)
    expected = ROWS[select_rows(ROWS)]
    assert (comparison.same, comparison.row_count, comparison.differing_row_count) == (False, 600, len(expected))
    assert f"all {len(expected)} have {text} (no other row does)" in comparison.sentence()
    assert comparison.decisions.changed == np.sum(predict(expected) < 0.5)
    differences = comparison.differences
    assert differences.gap.is_monotonic_decreasing
    pd.testing.assert_frame_equal(differences[ROWS.columns].sort_index(), expected)
    assert differences.answer_a.sort_index().to_numpy() == pytest.approx(predict(expected))


def test_rows_that_differ_by_chance_get_no_condition():
    is_changed = pd.Series(np.random.default_rng(1).random(600) < 0.02, ROWS.income)
    comparison = unlogit.compare(
        predict, lambda rows: predict(rows) + 0.1 * rows.income.isin(is_changed.index[is_changed]), ROWS, rows_only=True
    )
    assert comparison.differing_row_count >= is_changed.sum() > 3
    assert comparison.condition is None


def test_missing_values_are_a_condition():
    rows = ROWS.assign(income=ROWS.income.mask(ROWS.age % 9 == 0))
    comparison = unlogit.compare(lambda x: predict(x.fillna(0)), lambda x: predict(x.fillna(90)), rows)
    assert (comparison.condition.text, comparison.inputs) == ("income missing", ("income",))


def test_a_rare_rule_refutes_the_copy_and_is_then_named():
    def predict_special(rows):
        return expit(compute_score(rows) + 0.5 * (rows.age == 61).to_numpy())

    comparison = unlogit.compare(predict, predict_special, ROWS)
    assert comparison.inputs == ("age",)
    assert comparison.results[1].model(ROWS) == pytest.approx(predict_special(ROWS))


@pytest.mark.parametrize(
    ("change_answers", "remark"),
    [(lambda p: np.floor(100 * p) / 100, "rounded down to 0.01"), (lambda p: np.round(20 * p) / 20, "rounded to 0.05")],
)
def test_truncation_and_coarse_steps_are_differences(change_answers, remark):
    comparison = unlogit.compare(predict, lambda rows: change_answers(predict(rows)), ROWS, rows_only=True)
    gaps = np.abs(change_answers(predict(ROWS)) - predict(ROWS))
    assert (comparison.same, comparison.largest) == (False, pytest.approx(gaps.max()))
    assert comparison.differing_row_count == np.sum(gaps > comparison.tolerance) > 550
    assert remark in comparison.sentence()


def test_printed_decimals_are_allowed_for_unless_a_decision_changes():
    def predict_rounded(rows):
        return predict(rows).round(2)

    comparison = unlogit.compare(predict, predict_rounded, ROWS, rows_only=True)
    assert comparison.same is True
    assert "agree to within 0.005" in comparison.sentence()
    comparison = unlogit.compare(predict, predict_rounded, ROWS, rows_only=True, threshold=0.5)
    changed_count = np.sum((predict(ROWS) >= 0.5) != (predict_rounded(ROWS) >= 0.5))
    assert (comparison.same, comparison.decisions.changed) == (False, changed_count)
    assert unlogit.compare(predict, predict_rounded, ROWS, rows_only=True, tolerance=0).differing_row_count == 600


def test_a_fraction_of_a_point_on_some_rows_is_not_rounding():
    def compute_points(rows):
        return 400 + 100 * (rows.age > 40) + 60 * (rows.years > 3)

    comparison = unlogit.compare(
        compute_points, lambda x: compute_points(x) + 0.4 * (x.home == "rent"), ROWS, rows_only=True
    )
    assert comparison.differing_row_count == np.sum(ROWS.home == "rent")


def test_default_tolerance_follows_the_given_rows():
    def compute_premium(rows):
        return 200 * np.exp(0.012 * rows.income + 0.3 * rows.years).to_numpy()

    assert (
        unlogit.compare(compute_premium, lambda x: compute_premium(x) + 5 * (x.age > 70), ROWS, rows_only=True).same
        is False
    )
    assert unlogit.compare(lambda x: 1e-5 * predict(x), lambda x: 2e-5 * predict(x), ROWS, rows_only=True).same is False


def test_zero_tolerance_asks_for_equality():
    assert unlogit.compare(predict, predict, ROWS, tolerance=0).same is True
    assert unlogit.compare(predict, lambda rows: predict(rows) + 1e-12, ROWS, tolerance=0).differing_row_count == 600


def test_rows_only_sends_each_distinct_row_once_and_says_what_it_claims():
    def predict_irregular(rows):
        return np.sin(rows.age * rows.income).to_numpy()

    comparison = unlogit.compare(predict_irregular, predict_irregular, pd.concat([ROWS, ROWS]), rows_only=True)
    assert (comparison.same, comparison.row_count, comparison.queries, comparison.results) == (
        True,
        1200,
        1200,
        (None, None),
    )
    assert "those rows alone" in comparison.sentence()


def test_constant_answers_establish_nothing():
    assert unlogit.compare(lambda x: np.zeros(len(x)), lambda x: np.zeros(len(x)), ROWS, rows_only=True).same is None
    assert (
        unlogit.compare(lambda x: predict(x) / 3, lambda x: np.zeros(len(x), dtype=int), ROWS, rows_only=True).same
        is False
    )


def test_a_row_that_only_one_side_answers_differs():
    comparison = unlogit.compare(predict, lambda rows: np.where(rows.years == 0, np.nan, predict(rows)), ROWS)
    assert (comparison.same, comparison.differing_row_count) == (False, np.sum(ROWS.years == 0))
    assert comparison.differences.answer_b.isna().all()


def test_a_server_is_sent_a_limited_number_of_rows(monkeypatch):
    monkeypatch.setattr(scoring, "DEFAULT_REMOTE_ROW_COUNT", 100)
    with Server(predict, ROWS) as server:
        comparison = unlogit.compare(predict, unlogit.Endpoint(server.url), ROWS, rows_only=True)
        assert (comparison.same, comparison.row_count) == (None, 100)
        assert "the 100 rows that both models scored (out of 600" in comparison.sentence()
        assert unlogit.compare(predict, unlogit.Endpoint(server.url), ROWS, rows_only=True, budget=1200).same is True


def predict_classes(rows):
    return softmax(np.column_stack([compute_score(rows), 0 * rows.age, 0.1 * rows.years - 0.5]), axis=1)


def name_classes(probabilities, order):
    return [{"abc"[index]: row[index] for index in order} for row in probabilities]


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        (
            lambda x: name_classes(predict_classes(x), [0, 1, 2]),
            lambda x: name_classes(predict_classes(x), [2, 0, 1]),
            True,
        ),
        (predict_classes, lambda x: predict_classes(x)[:, ::-1], False),
        (predict_classes, lambda x: predict_classes(x).argmax(axis=1), True),
        (
            lambda x: name_classes(predict_classes(x), [0, 1, 2]),
            lambda x: np.array(list("abc"))[predict_classes(x).argmax(axis=1)],
            True,
        ),
        (predict_classes, predict, False),
        (predict, lambda x: np.where(predict(x) >= 0.5, "yes", "no"), True),
        (predict, lambda x: np.where(predict(x) >= 0.6, "yes", "no"), False),
        (predict, lambda x: np.where(predict(x) >= 0.5, 1, -1), True),
        (predict, lambda x: predict(x) >= 0.5, True),
        (lambda x: predict(x) >= 0.5, lambda x: (predict(x) >= 0.5).astype(int), True),
        (lambda x: np.where(predict(x) >= 0.5, "yes", "no"), lambda x: np.where(predict(x) >= 0.5, "no", "YES"), False),
        (predict, lambda x: 1 - predict(x), False),
        (predict, lambda x: [{"label": "ny"[int(p >= 0.5)], "confidence": max(p, 1 - p)} for p in predict(x)], True),
    ],
)
def test_answers_of_different_kinds_are_aligned_in_either_order(a, b, same):
    assert [unlogit.compare(*sides, ROWS, rows_only=True).same for sides in ((a, b), (b, a))] == [same, same]


def test_labels_against_scores_need_a_threshold():
    def predict_decision(rows):
        return np.where(500 + 40 * compute_score(rows) >= 490, "pass", "fail")

    with pytest.raises(InputError, match="threshold is required"):
        unlogit.compare(lambda rows: 500 + 40 * compute_score(rows), predict_decision, ROWS, rows_only=True)
    assert (
        unlogit.compare(lambda rows: 500 + 40 * compute_score(rows), predict_decision, ROWS, threshold=490).same is True
    )


def test_text_models_are_compared_by_word():
    def build_classifier(weights):
        return lambda texts: expit([sum(weights.get(word, 0) for word in text.split()) for text in texts])

    weights = {"clean": 1.1, "noisy": -0.8, "room": 0.1, "bar": 0.3, "view": 0.7}
    texts = [" ".join(RNG.choice(list(weights), 2)) for _ in range(60)]
    comparison = unlogit.compare(build_classifier(weights), build_classifier(weights | {"clean": 0.2}), texts)
    assert (comparison.same, comparison.inputs, comparison.condition.text) == (False, ("clean",), "the word 'clean'")
    assert sorted(comparison.differences.text) == sorted(text for text in texts if "clean" in text)
    assert unlogit.compare(build_classifier(weights), build_classifier(weights), texts).same is True


def test_sparse_rows_are_compared():
    rows, weights = sparse.random_array((80, 30), density=0.1, rng=0, format="csr"), RNG.normal(size=30)
    comparison = unlogit.compare(lambda x: x @ weights, lambda x: x @ (weights + np.eye(30)[7]), rows)
    assert (comparison.inputs, comparison.differing_row_count) == (("x7",), rows[:, [7]].nnz)


def test_identifiers_reach_the_differences_as_text(tmp_path):
    rows = ROWS.assign(loan=[f"=L{index}" for index in range(600)])
    comparison = unlogit.compare(
        predict, lambda x: predict(x) + (x.years == 9), rows, ids="loan", out=tmp_path, rows_only=True
    )
    expected = rows[rows.years == 9]
    assert sorted(comparison.differences.loan) == sorted(expected.loan)
    written = pd.read_csv(tmp_path / "differences.csv").sort_values("row")
    assert written.loan.tolist() == ("'" + expected.loan).tolist()
    assert written.row.tolist() == (expected.index - 999).tolist()
    assert json.loads((tmp_path / "comparison.json").read_text())["differing_row_count"] == len(expected)


@pytest.mark.parametrize("failing_call", [2, 3, 5, 7])
def test_resuming_repeats_no_query(tmp_path, failing_call):
    sizes = []

    def predict_until_failure(rows):
        if len(sizes) + 1 == failing_call and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise KeyboardInterrupt
        sizes.append(len(rows))
        return predict(rows).round(5)

    directory = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        unlogit.compare(predict, predict_until_failure, ROWS, out=directory)
    with pytest.raises(InputError, match="--resume"):
        unlogit.compare(predict, predict_until_failure, ROWS, out=directory)
    with pytest.raises(InputError, match="different"):
        unlogit.compare(predict, predict_until_failure, ROWS[::-1], out=directory, resume=True)
    resumed = unlogit.compare(predict, predict_until_failure, ROWS, out=directory, resume=True)
    assert count_logged_queries(directory / "b") == sum(sizes)
    assert (resumed.same, resumed.queries) == (
        True,
        unlogit.compare(predict, lambda x: predict(x).round(5), ROWS).queries,
    )


def test_a_target_without_answers_is_sent_few_rows():
    sizes = []

    def reply_with_error(rows):
        sizes.append(len(rows))
        return [None] * len(rows)

    with pytest.raises(TargetError, match="answered none"):
        unlogit.compare(predict, reply_with_error, ROWS)
    assert sum(sizes) <= 64
