"""Results on real, skewed data for the report's tests, each computed once."""

from functools import cache

import numpy as np
from bs4 import BeautifulSoup
from scipy.special import expit
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import unlogit
from support.calibrated_models import fit_isotonic
from support.fitted_trees import fit_case
from support.real_rows import build_linear_score, load_rows
from unlogit.report import render

CLIENT_NAMES = ("jo@example.org", "192.0.2.7", "k7Qx")
TEXTS = ["great fine film", "awful dull film", "great plot", "awful plot"]
_CARD_INPUTS = ["credit_amount", "duration_in_month", "purpose", "status_of_existing_checking_account"]


def parse_report(item, **options):
    return BeautifulSoup(render(item, **options), "html.parser")


def get_text(element):
    return " ".join(element.text.split())


@cache
def fit_cancer_pipeline():
    labels = np.array(["malignant", "benign"])[datasets.load_breast_cancer().target]
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(load_rows("breast cancer"), labels)


def fit_text_pipeline(labels=("pos", "neg") * 2):
    from sklearn.feature_extraction.text import TfidfVectorizer

    return make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS, list(labels))


def load_card_rows():
    rows = load_rows("German credit")[_CARD_INPUTS]
    return rows.assign(credit_amount=rows.credit_amount + 0.25)


def predict_card(rows, edge=12_500):
    score = -1 + 0.8 * (rows.credit_amount >= edge) + 0.5 * (rows.duration_in_month >= 24)
    return expit(score + 0.4 * (rows.purpose == "car (new)")).to_numpy()


def predict_card_with_lower_edge(rows):
    return predict_card(rows, 12_499.99)


def load_twenty_inputs():
    return load_rows("breast cancer").iloc[:, :20]


def predict_twenty_inputs(rows, product_weight=0.0):
    score = build_linear_score(load_twenty_inputs(), np.random.default_rng(1))(rows)
    return expit(score + product_weight * (rows["mean radius"] - 14) * (rows["mean smoothness"] - 0.1)).to_numpy()


def predict_twenty_inputs_with_product(rows):
    return predict_twenty_inputs(rows, 3.0)


def _recover_german_credit():
    rows = load_rows("German credit")
    compute_score = build_linear_score(rows, np.random.default_rng(0))
    return unlogit.recover(lambda batch: expit(compute_score(batch)), rows)


def _recover_fitted_case(kind, budget, **options):
    case = fit_case(kind, "breast cancer", **options)
    return unlogit.recover(case.predict, case.examples, budget)


def _recover_calibrated_model():
    case = fit_isotonic("German credit")
    return unlogit.recover(case.predict, case.rows)


def _compare_scored_table():
    rows = load_card_rows()
    table = rows.assign(loan_id=[f"L-{index:04}" for index in rows.index], score=predict_card(rows, 11_000))
    return unlogit.compare(predict_card, table, answer="score", ids="loan_id", rows_only=True)


def _rank_clients():
    rows = load_rows("breast cancer")
    clients = np.random.default_rng(0).choice(CLIENT_NAMES, len(rows), p=[0.7, 0.29, 0.01])
    return unlogit.rank_clients(rows, fit_cancer_pipeline().predict_proba(rows)[:, 1], clients)


_BUILDERS = {
    "gate": lambda: unlogit.audit(fit_cancer_pipeline(), load_rows("breast cancer"), fail_under=100, time_limit=4),
    "labels": lambda: unlogit.recover(fit_cancer_pipeline().predict, load_rows("breast cancer")),
    "German credit": _recover_german_credit,
    "scorecard": lambda: unlogit.recover(predict_card, load_card_rows()),
    "calibrated": _recover_calibrated_model,
    "trees": lambda: _recover_fitted_case("scikit-learn boosting", 1500, depth=3, n_estimators=10),
    "learned copy": lambda: _recover_fitted_case("SVM", 500),
    "text": lambda: unlogit.recover(fit_text_pipeline(), TEXTS),
    "clients": _rank_clients,
    "twenty inputs": lambda: unlogit.compare(
        predict_twenty_inputs, predict_twenty_inputs_with_product, load_twenty_inputs(), threshold=0.5
    ),
    "two cards": lambda: unlogit.compare(predict_card_with_lower_edge, predict_card, load_card_rows()),
    "scored table": _compare_scored_table,
}
CASE_NAMES = tuple(_BUILDERS)


@cache
def build_case(name):
    return _BUILDERS[name]()
