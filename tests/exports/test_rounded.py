from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import unlogit
from support.formulas import draw_formula
from support.runtimes import RUNTIMES
from unlogit import InputError
from unlogit.verification.short_constants import SHORT_CONSTANTS_NOTE

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"age": RNG.integers(18, 80, 400), "debt": RNG.lognormal(1, 0.5, 400).round(1)})


def compute_score(rows):
    return (0.155 * rows.debt - 0.025 * rows.age + 0.4).to_numpy()


def round_decimal(rows, rounding):
    exact = (
        Decimal("0.155") * Decimal(repr(debt)) - Decimal("0.025") * age + Decimal("0.4")
        for age, debt in zip(rows.age, rows.debt, strict=True)
    )
    return np.array([float(value.quantize(Decimal("0.001"), rounding)) for value in exact])


TARGETS = {
    "4 decimals": lambda rows: expit(compute_score(rows)).round(4),
    "percent": lambda rows: (100 * expit(compute_score(rows))).round(1),
    "two columns": lambda rows: expit(np.outer(compute_score(rows), [-1, 1])).round(3),
    "truncated": lambda rows: np.floor(1000 * expit(compute_score(rows))) / 1000,
    "multiples of 5": lambda rows: 5 * np.round(np.exp(7 + compute_score(rows)) / 5),
    "significant digits": lambda rows: np.array([float(f"{value:.4g}") for value in np.exp(2 + compute_score(rows))]),
    "minimum": lambda rows: np.maximum(np.exp(6 + compute_score(rows)), 200).round(2),
    "ties away from zero": lambda rows: round_decimal(rows, ROUND_HALF_UP),
    "ties to even": lambda rows: round_decimal(rows, ROUND_HALF_EVEN),
}


@pytest.mark.parametrize("name", TARGETS)
def test_no_row_differs_after_a_rounded_export(tmp_path, name):
    unlogit.recover(TARGETS[name], ROWS, out=tmp_path / "run")
    result = unlogit.load(tmp_path / "run")
    assert np.ravel(result.model.coef_).tolist() == [-0.025, 0.155]
    for to in ("python", "sql", "onnx"):
        unlogit.export(result, to, tmp_path / to, rounded=True)
        answers = RUNTIMES[to](tmp_path / to, result.model, ROWS.to_dict("records"))
        np.testing.assert_array_equal(answers, TARGETS[name](ROWS))


@pytest.mark.parametrize("seed", range(6))
def test_short_constants_are_reported_inside_their_bounds(seed):
    formula = draw_formula(seed)
    result = unlogit.recover(formula.predict, formula.rows, seed=seed)
    assert (result.verdict, result.model.weights[0].tolist()) == ("recovered", formula.constants)
    assert np.all((result.bounds.low <= result.model.weights) & (result.model.weights <= result.bounds.high))


def test_arbitrary_weights_are_not_shortened():
    for seed in range(12):
        weights = np.random.default_rng(seed).normal(size=3) * [0.02, 0.1, 1]
        result = unlogit.recover(lambda rows, w=weights: expit(rows.to_numpy() @ w[:2] + w[2]).round(3), ROWS)
        assert SHORT_CONSTANTS_NOTE not in result.notes


def test_rounding_needs_a_result_and_a_format_that_can_round(tmp_path, command):
    result = unlogit.recover(TARGETS["percent"], ROWS, out="run")
    with pytest.raises(InputError, match="Pass the result"):
        unlogit.export(result.model, "sql", "model.sql", rounded=True)
    assert "cannot round" in command("export run --to skops --output model.skops --rounded").err
    assert command("export run --to sql --output model.sql --rounded").code == 0
    assert unlogit.compare(TARGETS["percent"], "model.sql", ROWS, tolerance=0).same is True


@pytest.mark.parametrize(
    ("predict", "description"),
    [
        (lambda rows: 500 + 20 * (rows.age >= 40) - 35 * (rows.debt > 3), "a points card"),
        (lambda rows: expit(0.31 * (rows.age >= 40) - 0.72 * (rows.debt > 3) + 0.4 * (rows.debt > 5)), None),
        (compute_score, "linear regression"),
    ],
)
def test_a_result_is_described_in_the_words_of_its_field(predict, description):
    sentence = unlogit.recover(predict, ROWS, family=None if description else "logit").sentence()
    assert sentence.startswith(f"Recovered: {description or 'a logistic scorecard'} from")


def test_fixed_decimals_hold_for_answers_larger_than_any_seen(tmp_path):
    result = unlogit.recover(lambda rows: np.exp(compute_score(rows)).round(4), ROWS)
    unlogit.export(result, "python", tmp_path / "python", rounded=True)
    rows = pd.DataFrame({"age": 20, "debt": np.arange(30.0, 60.0)})
    answers = RUNTIMES["python"](tmp_path / "python", result.model, rows.to_dict("records"))
    np.testing.assert_array_equal(answers, np.exp(compute_score(rows)).round(4))


def test_exact_answers_that_look_rounded_give_their_constants():
    rows = pd.DataFrame(np.random.default_rng(0).integers(0, [4, 2, 4], (200, 3)), columns=["a", "b", "c"])
    result = unlogit.recover(lambda frame: (0.76 + frame @ [0.3, -2.3, 0.52]).round(4), rows)
    assert result.model.weights[0].tolist() == [0.76, 0.3, -2.3, 0.52]
