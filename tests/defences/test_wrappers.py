import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

from unlogit import Constraint, Input, InputError, Schema, defences
from unlogit.inputs.containers import convert_to_codes
from unlogit.inputs.domain import is_in_domain

ROWS = np.random.default_rng(0).uniform(-1, 1, (2000, 3))
SCHEMA = Schema.from_examples(ROWS)


def predict_probability(rows):
    return special.expit(np.asarray(rows) @ [2.0, -1.0, 0.5])


def predict_softmax(rows):
    return special.softmax(3 * np.asarray(rows), axis=1)


def predict_mapping(rows):
    return [dict(zip(("no", "maybe", "yes"), row, strict=True)) for row in predict_softmax(rows).tolist()]


@pytest.mark.parametrize("predict", [predict_probability, predict_softmax, predict_mapping])
@pytest.mark.parametrize("name", defences.NAMES)
def test_every_defence_preserves_row_count_and_most_decisions(name, predict):
    def get_decisions(answers):
        if isinstance(answers[0], dict):
            return [row.get("label", max(row, key=lambda key: key != "label" and row[key])) for row in answers]
        answers = np.asarray(answers)
        return answers.argmax(axis=1) if answers.ndim == 2 else answers > 0.5 if answers.dtype == float else answers

    answers = defences.defend(predict, name, SCHEMA)(ROWS[:500])
    assert len(answers) == 500
    assert np.mean(np.array(get_decisions(answers)) == np.array(get_decisions(predict(ROWS[:500])))) > 0.85


def test_coarse_answer_defences_return_expected_values():
    probabilities = np.array([[0.876, 0.124], [0.3, 0.7], [0.0, 1.0]])
    assert defences.round_answers(lambda _: probabilities, 1)(probabilities).tolist() == [
        [0.9, 0.1],
        [0.3, 0.7],
        [0, 1],
    ]
    assert defences.bands(lambda _: probabilities[:, 1])(probabilities).tolist() == [0.125, 0.625, 0.875]
    assert defences.labels_only(lambda _: probabilities, ["no", "yes"])(probabilities) == ["no", "yes", "yes"]
    assert defences.winner_only(lambda _: probabilities[:, 1])(probabilities)[0] == {"label": 0, "confidence": 0.876}
    assert defences.defend(lambda _: [130.0, 9e9], "bands:2:100:200")(probabilities).tolist() == [125, 175]


def test_reverse_sigmoid_follows_the_published_formula():
    p = predict_probability(ROWS)
    assert np.allclose(
        defences.reverse_sigmoid(predict_probability)(ROWS), p - (special.expit(0.1 * special.logit(p)) - 0.5)
    )


@pytest.mark.parametrize("defence", [defences.fresh_noise, defences.keyed_noise])
def test_noise_has_requested_sigma_and_keeps_probabilities_valid(defence):
    assert np.std(defence(lambda rows: 50 + rows[:, 0], 2.0)(ROWS) - 50 - ROWS[:, 0]) == pytest.approx(2, rel=0.1)
    noisy = defence(predict_softmax, 0.1)(ROWS)
    assert noisy.min() >= 0
    assert np.allclose(noisy.sum(axis=1), 1)


def test_only_keyed_noise_is_deterministic_per_row():
    fresh, keyed = (
        defence(lambda rows: np.full(rows.shape[0], 0.5)) for defence in (defences.fresh_noise, defences.keyed_noise)
    )
    assert (fresh(ROWS) != fresh(ROWS)).all()
    assert (keyed(ROWS)[5:9] == keyed(ROWS[5:9])).all()
    assert (keyed(ROWS) != keyed(ROWS + 1e-9)).all()
    assert (keyed(sparse.csr_matrix(ROWS))[:2] == keyed(sparse.csc_array(ROWS[:2]))).all()
    assert keyed(pd.DataFrame({"a": [1], "b": ["x"]})) == keyed(pd.DataFrame({"b": ["x"], "a": [1.0]}))


def test_keyed_noise_depends_on_its_key():
    first, same_key, other_key = (
        defences.keyed_noise(predict_probability, key=key)(ROWS) for key in (b"a", b"a", b"b")
    )
    assert (first == same_key).all()
    assert (first != other_key).mean() > 0.9


def test_coarse_inputs_stay_in_the_domain_and_keep_categories():
    inputs = [
        Input("age", "integer", 18, 90),
        Input("x", low=0, high=100),
        Input("c", "categorical", levels=("u", "v")),
    ]
    schema = Schema(inputs, [Constraint({"x": 1, "age": -1})])
    rows = pd.DataFrame({"age": [20, 90, 45], "x": [14.0, 3.0, 45.0], "c": ["v", "u", "v"]})
    received_rows = defences.coarse_inputs(lambda coarse: coarse, schema)(rows)
    assert received_rows[:2].to_dict("list") == {"age": [18, 90], "x": [10, 0], "c": ["v", "u"]}
    assert is_in_domain(schema, convert_to_codes(schema, received_rows)).all()


def test_a_quota_counts_rows_and_not_calls():
    limited = defences.quota(predict_probability, 10)
    limited(ROWS[:7])
    with pytest.raises(defences.QuotaExceededError, match="3 left"):
        limited(ROWS[:4])
    assert len(limited(ROWS[:3])) == 3


def test_spec_applies_innermost_defence_first():
    assert defences.defend(lambda _: np.array([0.876]), "Round:1+confidence")(ROWS[:1]) == [
        {"label": 1, "confidence": 0.9}
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("blur", "Use one of round"),
        ("round:two", r"round\[:DECIMALS\]"),
        ("confidence:3", "Cannot read"),
        ("round:1.5", "decimals"),
        ("noise:-1", "positive"),
        ("noise:nan", "positive"),
        ("bands:1", "at least 2"),
        ("quota:0", "at least 1"),
    ],
)
def test_invalid_spec_error_names_the_cause(spec, message):
    with pytest.raises(InputError, match=message):
        defences.defend(predict_probability, spec, SCHEMA)


def test_incompatible_answers_raise_input_error():
    with pytest.raises(InputError, match="needs probabilities"):
        defences.labels_only(lambda rows: 100 * predict_probability(rows))(ROWS)
    with pytest.raises(InputError, match="changes numbers"):
        defences.round_answers(lambda rows: ["yes"] * len(rows))(ROWS)
