"""Query counts at the sizes where one method hands over to another, and under a small budget."""

import numpy as np
import pytest
from scipy.special import expit, ndtr

import unlogit
from bench.cases import build_box_examples
from bench.efficiency import build_cancer_case, plant_classes, plant_postcodes, plant_wide_logit
from support.fitted_trees import fit_case


def test_sixty_labels_copy_a_logistic_model_on_real_rows():
    """Rows aimed at the whole domain reach 93%. One held-out row is worth over half a point, so the mean is tested."""
    agreements = []
    for seed in range(10):
        case = fit_case("logistic labels", "breast cancer", seed)
        result = unlogit.recover(case.predict, case.examples, budget=60, seed=seed)
        agreements.append(case.measure_balanced_agreement(result.model))
    assert np.mean(agreements) >= 0.985


def test_a_check_does_not_take_most_of_a_middling_label_budget():
    """With the full check, 90 labels leave an error of 5%, which is more than 60 labels do."""
    cases = [fit_case("logistic labels", "wine", seed) for seed in range(6)]
    models = [unlogit.recover(case.predict, case.examples, budget=90).model for case in cases]
    assert np.mean([case.measure_balanced_agreement(model) for case, model in zip(cases, models, strict=True)]) > 0.975


@pytest.mark.parametrize(("kind", "max_queries", "max_round_trips"), [("2 decimals", 255, 16), ("labels", 440, 28)])
def test_coarse_answers_take_few_queries_and_round_trips(kind, max_queries, max_round_trips):
    """Dense cuts alone take about 300 and 515 queries."""
    results = [unlogit.recover(*build_cancer_case(kind)(seed), seed=seed) for seed in range(3)]
    assert all(result.verdict == "recovered" for result in results)
    assert np.mean([result.queries for result in results]) <= max_queries
    assert np.mean([len(result.transcript.exchanges) for result in results]) <= max_round_trips


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize(
    "compute_deviation",
    [lambda rows: rows[:, 0] * rows[:, 1], lambda rows: rows[:, 0] ** 2, lambda rows: (rows[:, :2] > -0.2).all(axis=1)],
    ids=["product", "square", "rule"],
)
def test_axis_cuts_do_not_hide_a_small_term(has_labels, compute_deviation):
    """The term is 2% of the weights' norm. Its terms are stated, so that no other method can add it."""
    weights = np.random.default_rng(0).normal(size=12)
    weights *= 4 / np.linalg.norm(weights)

    def predict(rows):
        scores = rows @ weights + 0.5 + 0.08 * compute_deviation(rows)
        return (scores > 0).astype(int) if has_labels else expit(scores).round(2)

    terms = " + ".join(f"x{index}" for index in range(12))
    assert unlogit.recover(predict, build_box_examples(12), terms=terms).verdict != "recovered"


def test_bounds_hold_for_every_one_of_many_classes():
    predict, examples = plant_classes(24, seed=0)
    result = unlogit.recover(predict, examples)
    weights = np.random.default_rng(0).normal(0, 0.5, (11, 24)).T
    weights -= weights.mean(axis=0)
    assert result.verdict == "recovered" and result.queries < 650
    assert np.all((result.bounds.low <= weights) & (weights <= result.bounds.high))


@pytest.mark.parametrize("input_count", [150, 590])
def test_rounded_answers_take_about_ten_queries_an_input(input_count):
    result = unlogit.recover(*plant_wide_logit(input_count, seed=0))
    assert result.verdict == "recovered" and result.queries < 10.5 * input_count


def test_rounded_answers_take_few_queries_a_level():
    result = unlogit.recover(*plant_postcodes(200, seed=0))
    assert result.verdict == "recovered" and result.queries < 8 * 200


def test_step_is_found_beside_hundreds_of_levels():
    predict, rows = plant_postcodes(310, seed=0, decimal_count=None, age_step=0.4)
    result = unlogit.recover(predict, rows)
    assert result.verdict == "recovered"
    assert result.model(rows) == pytest.approx(predict(rows), abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("link", "decimal_count"), [("probit", 2), ("logit", 1)])
def test_weak_model_with_few_distinct_answers_is_recovered(link, decimal_count, seed):
    """Links are then hard to tell apart, and several axis cuts can fall on one threshold."""
    weights, compute_probabilities = (
        np.random.default_rng(seed).normal(0, 0.2, 9),
        {"probit": ndtr, "logit": expit}[link],
    )
    result = unlogit.recover(
        lambda rows: compute_probabilities(rows @ weights[1:] + weights[0]).round(decimal_count), build_box_examples(8)
    )
    assert (result.verdict, result.model.link) == ("recovered", link)
    assert np.all((result.bounds.low <= weights) & (weights <= result.bounds.high))


@pytest.mark.parametrize("seed", range(3))
def test_steep_model_is_not_cut_in_its_tails(seed):
    weights = np.random.default_rng(seed).normal(0, 4, 20)
    result = unlogit.recover(lambda rows: expit(rows @ weights + 9).round(2), build_box_examples(20), seed=seed)
    assert result.verdict == "recovered" and result.queries < 280
