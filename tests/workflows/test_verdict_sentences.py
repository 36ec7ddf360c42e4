"""Each verdict's sentence gives its figures and its limits."""

import numpy as np
import pandas as pd
from scipy.special import expit

import unlogit

ROWS = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (80, 2)), columns=["x", "y"])


def predict(rows):
    return expit(0.8137 * rows.x - 1.2931 * rows.y + 0.2)


def test_recovered_sentence_gives_the_uncertainty_and_the_check():
    result = unlogit.recover(predict, ROWS)
    assert result.sentence().startswith(
        "Recovered: logistic regression from 67 answers. Taken together, the coefficients have a relative uncertainty "
        f"of {result.bounds.width:.2g}. The copy passed a check on 64 held-out answers, 32 of them for example rows."
    )


def test_partial_sentence_gives_the_tolerance_and_limits_the_check_to_the_bounds():
    sentence = unlogit.fit(ROWS, predict(ROWS).round(2), tolerance=1e-6).sentence()
    assert sentence.startswith("Partial: ") and "above the tolerance of 1e-06" in sentence
    assert "Within its bounds, the copy passed" in sentence and "only for rows like those supplied" in sentence


def test_unverified_sentence_names_the_budget_only_if_it_is_used_up():
    assert "not checked, and the budget is used up." in unlogit.recover(predict, ROWS, budget=3).sentence()
    assert "not checked. It assumes" in unlogit.recover(predict, ROWS, budget=500, check_rows=0).sentence()


def test_mismatch_sentence_is_about_the_copy_and_not_the_documentation():
    result = unlogit.recover(lambda rows: np.sin(5 * rows.x * rows.y), ROWS, terms="x + y")
    assert result.sentence().startswith("Mismatch: unlogit could build only an approximate copy")
    assert f"off by up to {result.misfit.worst:.3g}" in result.sentence()
    assert "to test the target against its documentation, use compare" in result.sentence()
