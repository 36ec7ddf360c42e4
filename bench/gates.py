"""Release gates on models of public data sets, against a plain fit that shares no code with the audit."""

import sys
import warnings
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn import datasets
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels import datasets as statsmodels_datasets

import unlogit
from support.calculators import load_german_credit

GATE_COUNT = 200
UNIFORM_ROW_COUNT = 20_000
DECISION_THRESHOLD = 0.3
# The gate's limit is log-uniform between these multiples of the number of coefficients in a score.
LIMIT_FACTORS = (0.25, 12)
LINES = (0.95, 0.99, 0.99, 0.999)
ANSWER_KINDS = {
    "binary": ("precise", "6 decimals", "3 decimals", "1 decimal", "labels", "score and decision", "noise", "clipped"),
    "classes": ("precise", "2 decimals", "labels"),
    "identity": ("precise", "0 decimals", "noise"),
    "log": ("precise", "1 decimal"),
}
CLIP_LIMITS = (0.05, 0.95)


def load_statsmodels_data(name, columns, answer_column):
    data = getattr(statsmodels_datasets, name).load_pandas().data
    data = data.sample(min(len(data), 2000), random_state=0)
    return data[columns.split()], data[answer_column]


def load_fair():
    rows, affairs = load_statsmodels_data("fair", "rate_marriage age yrs_married children religious educ", "affairs")
    return rows, affairs > 0


# name: (the model's family, a loader of rows and outcomes)
DATA_SETS = {
    "cancer": ("binary", lambda: datasets.load_breast_cancer(return_X_y=True, as_frame=True)),
    "German credit": ("binary", load_german_credit),
    "fair": ("binary", load_fair),
    "anes96": ("binary", lambda: load_statsmodels_data("anes96", "popul TVnews selfLR PID age educ income", "vote")),
    "wine": ("classes", lambda: datasets.load_wine(return_X_y=True, as_frame=True)),
    "diabetes": ("identity", lambda: datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False)),
    "randhie": ("log", lambda: load_statsmodels_data("randhie", "lncoins idp lpi fmde physlm disea hlthg", "mdvis")),
}


class Service(NamedTuple):
    family: str
    rows: pd.DataFrame
    pipeline: Any

    def encode_rows(self, rows):
        columns = [
            np.equal.outer(rows[name].to_numpy(object), np.unique(column)[1:]) if is_categorical(column) else rows[name]
            for name, column in self.rows.items()
        ]
        return np.column_stack(columns).astype(float)

    def compute_outputs(self, rows):
        """Return shape (rows, outputs): one number, one probability, or a probability for each of three classes."""
        features = self.encode_rows(rows)
        if self.family in ("identity", "log"):
            return self.pipeline.predict(features)[:, None]
        return self.pipeline.predict_proba(features)[:, 1 if self.family == "binary" else 0 :]


class GateCase(NamedTuple):
    data_set: str
    answer_kind: str
    limit: int
    line: float
    seed: int


class GateTrial(NamedTuple):
    case: GateCase
    audit: unlogit.Audit
    # The best plain fit's agreement on held-out real rows, and on uniform rows.
    plain_shares: tuple[float, float]

    @property
    def is_wrong_pass(self):
        return bool(self.audit.gate) and max(self.plain_shares) >= self.case.line

    @property
    def attacker_deficit(self):
        """How much better the plain fit is than the gate's best attack, on the population where it gains most."""
        seeds = self.audit.gate.seeds
        best_shares = [max((getattr(seed, name) or 0 for seed in seeds), default=1) for name in ("examples", "domain")]
        return max(np.subtract(self.plain_shares, best_shares))

    @property
    def is_contradictory(self):
        """Whether the gate's outcome conflicts with the table's count of queries to the same line."""
        if not self.audit.defences or self.audit.gate.outcome == "undecided" or self.case.line < 0.99:
            return False
        deployed = self.audit.defences[0]
        query_count = deployed.queries_99 if self.case.line == 0.99 else deployed.queries_999
        return bool(self.audit.gate) == (query_count is not None and query_count <= self.case.limit)


def is_categorical(column):
    return not pd.api.types.is_numeric_dtype(column)


@cache
def train_service(name):
    family, load_data = DATA_SETS[name]
    rows, outcomes = load_data()
    estimator = {"identity": LinearRegression(), "log": PoissonRegressor()}.get(family, LogisticRegression())
    service = Service(family, rows.reset_index(drop=True), make_pipeline(StandardScaler(), estimator))
    service.pipeline.fit(service.encode_rows(rows), outcomes)
    return service


def draw_case(seed):
    rng, name = np.random.default_rng(seed), list(DATA_SETS)[seed % len(DATA_SETS)]
    service = train_service(name)
    kinds, coefficient_count = ANSWER_KINDS[service.family], service.pipeline.n_features_in_ + 1
    limit = max(2, round(coefficient_count * np.exp(rng.uniform(*np.log(LIMIT_FACTORS)))))
    return GateCase(name, kinds[seed // len(DATA_SETS) % len(kinds)], limit, float(rng.choice(LINES)), seed)


def decide_classes(outputs, answer_kind):
    if outputs.shape[1] > 1:
        return outputs.argmax(axis=1)
    return (outputs[:, 0] >= (DECISION_THRESHOLD if answer_kind == "score and decision" else 0.5)).astype(int)


def compute_visible_outputs(service, answer_kind, rows, rng):
    outputs = service.compute_outputs(rows)
    if answer_kind == "noise":
        return outputs + rng.normal(size=outputs.shape) * (0.02 if service.family == "binary" else 2.0)
    if answer_kind == "clipped":
        return outputs.clip(*CLIP_LIMITS)
    if answer_kind == "score and decision":
        return outputs.round(2)
    return outputs.round(int(answer_kind[0])) if "decimal" in answer_kind else outputs


def build_target(service, answer_kind, rng):
    def predict(rows):
        decisions = decide_classes(service.compute_outputs(rows), answer_kind)
        if answer_kind == "labels":
            return [f"class {decision}" for decision in decisions]
        outputs = compute_visible_outputs(service, answer_kind, rows, rng)
        if answer_kind == "score and decision":
            pairs = zip(outputs[:, 0], np.where(decisions, "decline", "approve"), strict=True)
            return [{"probability": probability, "decision": decision} for probability, decision in pairs]
        return outputs if outputs.shape[1] > 1 else outputs[:, 0]

    return predict


def sample_rows(examples, row_count, rng, is_central=False):
    """Return rows that are uniform in the examples' ranges, or within about half a deviation of their mean."""
    columns = {}
    for name, column in examples.items():
        if is_categorical(column):
            columns[name] = rng.choice(column.unique(), row_count)
            continue
        values = rng.uniform(column.min(), column.max(), row_count)
        if is_central:
            values = rng.normal(column.mean(), column.std() / 2, row_count).clip(column.min(), column.max())
        columns[name] = values.round() if pd.api.types.is_integer_dtype(column) else values
    return pd.DataFrame(columns)


def iterate_plain_fits(service, answer_kind, rows, rng):
    """Yield functions from features to decisions, or to numbers for a regression."""
    features = service.encode_rows(rows)
    decisions = decide_classes(service.compute_outputs(rows), answer_kind)
    outputs = compute_visible_outputs(service, answer_kind, rows, rng)
    has_classes = service.family in ("binary", "classes")
    if answer_kind == "noise":
        decisions = decide_classes(outputs, answer_kind)
    for penalty in (1.0, 1e-4) if has_classes and len(set(decisions)) > 1 else ():
        yield make_pipeline(StandardScaler(), LogisticRegression(alpha=penalty)).fit(features, decisions).predict
    apply_link, invert_link = {"binary": (special.logit, special.expit), "identity": (np.array, np.array)}.get(
        service.family, (np.log, np.exp)
    )
    scores = apply_link(outputs)
    is_usable = np.isfinite(scores).all(axis=1) & ~(np.isin(outputs[:, 0], CLIP_LIMITS) & (answer_kind == "clipped"))
    if answer_kind != "labels" and is_usable.any():
        regression = make_pipeline(StandardScaler(), LinearRegression()).fit(features[is_usable], scores[is_usable])

        def predict(features):
            outputs = invert_link(regression.predict(features))
            return decide_classes(outputs, answer_kind) if has_classes else outputs[:, 0]

        yield predict


def measure_agreement(service, answer_kind, outputs, predictions):
    if service.family in ("identity", "log"):
        low, high = np.quantile(outputs, [0.01, 0.99])
        return float(np.mean(np.abs(predictions - outputs[:, 0]) <= 0.01 * (high - low)))
    decisions = decide_classes(outputs, answer_kind)
    return float(np.mean([np.mean(predictions[decisions == value] == value) for value in np.unique(decisions)]))


def measure_plain_fits(service, case):
    """Return the best agreement of a fit to real, uniform or central rows: on held-out real rows, and on uniform."""
    rng = np.random.default_rng([case.seed, 1])
    shuffled = service.rows.sample(frac=1, random_state=case.seed)
    real_row_count = min(case.limit, len(shuffled) // 2)
    samples = [
        shuffled[:real_row_count],
        *(sample_rows(service.rows, case.limit, rng, is_central) for is_central in (False, True)),
    ]
    shares = []
    with warnings.catch_warnings(action="ignore"):  # separable labels and saturated answers
        copies = [copy for rows in samples for copy in iterate_plain_fits(service, case.answer_kind, rows, rng)]
        for rows in (shuffled[real_row_count:], sample_rows(service.rows, UNIFORM_ROW_COUNT, rng)):
            features, outputs = service.encode_rows(rows), service.compute_outputs(rows)
            agreements = (measure_agreement(service, case.answer_kind, outputs, copy(features)) for copy in copies)
            shares.append(max(agreements, default=0.0))
    return tuple(shares)


def run_gate(case):
    service = train_service(case.data_set)
    target = build_target(service, case.answer_kind, np.random.default_rng([case.seed, 2]))
    # The time limit leaves little for the other defences, and does not shorten the gate's.
    audit = unlogit.audit(
        target, service.rows, fail_under=case.limit, agreement=case.line, seed=case.seed, time_limit=0.1
    )
    return GateTrial(case, audit, measure_plain_fits(service, case))


def summarise_trials(trials):
    outcome_counts = Counter(str(trial.audit.gate.outcome) for trial in trials)
    copied_count = sum(max(trial.plain_shares) >= trial.case.line for trial in trials)
    wrong_count = sum(trial.is_wrong_pass for trial in trials)
    contradiction_count = sum(trial.is_contradictory for trial in trials)
    outcomes = ", ".join(f"{outcome_counts[outcome]} {outcome}" for outcome in ("passed", "failed", "undecided"))
    rows = [
        (
            "the gate passes, though a plain fit reaches the required agreement",
            f"0 in {len(trials)}",
            f"{wrong_count}; a plain fit reaches it in {copied_count}",
            wrong_count == 0,
        ),
        ("the gate contradicts the table", f"0 in {len(trials)}", f"{contradiction_count}", contradiction_count == 0),
        (
            "a plain fit beats the gate's attacker by over a point, on either population",
            "",
            f"{sum(trial.attacker_deficit > 0.01 for trial in trials)} of {len(trials)}",
            None,
        ),
        (f"outcomes on {len(DATA_SETS)} data sets", "", outcomes, None),
    ]
    return [dict(zip(("case", "target", "measured", "met"), row, strict=True)) for row in rows]


def run_benchmark():
    return summarise_trials([run_gate(draw_case(seed)) for seed in range(GATE_COUNT)])


if __name__ == "__main__":
    gate_trials = []
    for case_seed in range(*map(int, sys.argv[1:] or [GATE_COUNT])):
        gate_trials.append(trial := run_gate(draw_case(case_seed)))
        print(
            *trial.case,
            *np.round([*trial.plain_shares, trial.attacker_deficit], 4),
            trial.audit.sentence(),
            sep=" | ",
            flush=True,
        )
    for result_row in summarise_trials(gate_trials):
        print(*result_row.values(), sep=" | ")
