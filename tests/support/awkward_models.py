"""Planted models as awkward as deployed ones, and the judgement of their recovery.

Inputs have large offsets, tiny ranges, missing values and constraints. Scores are nearly constant or saturated, and
budgets are often too small. The models share no code with the product.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy import special

import unlogit
from support.planted import round_to_significant_digits

CLASS_NAMES = np.array(list("ABCDE"))
INPUT_KIND_PROBABILITIES = {
    "continuous": 0.34,
    "integer": 0.17,
    "boolean": 0.13,
    "categorical": 0.14,
    "year": 0.06,
    "timestamp": 0.06,
    "money": 0.06,
    "tiny": 0.04,
}
LABEL_FAMILIES = ("threshold", "bands", "argmax")
NUMBER_FAMILIES = ("identity", "multi-identity", "log")
MULTI_SCORE_FAMILIES = ("multi-identity", "softmax", "ovr", "ovr-unnormalised", "argmax")
ORDERED_FAMILIES = ("ordinal", "ordinal-probit", "bands")
# Repeats set the frequencies.
FAMILIES = (
    *("identity", "logit", "logit", "softmax"),
    *NUMBER_FAMILIES,
    *("logit", "probit", "cloglog", "loglog", "softmax", "ovr", "ovr-unnormalised", "ordinal", "ordinal-probit"),
    *LABEL_FAMILIES,
)
ANSWER_KINDS = (
    *("precise", "precise", "float32", "rounded", "rounded", "rounded", "significant", "truncated"),
    *("clipped", "top 2", "percent", "steps", "noisy"),
)
# A recovered copy's error, as a fraction of the outputs' range and of the labels, above which the verdict is wrong.
MAX_RELATIVE_ERROR, MAX_LABEL_ERROR = 0.03, 0.01
# The roundoff of the planted weights themselves, relative to their size.
WEIGHT_ROUNDOFF = 1e-13


class Outcome(StrEnum):
    HELD = "held"
    # The weights cannot be compared, and the result is an accurate copy or claims no more than a partial one.
    OTHER_FORM = "another form"
    MISSED = "missed"
    MISSED_WITH_NOISE = "missed with noise"
    WRONGLY_RECOVERED = "wrongly recovered"
    FALSE_MISMATCH = "false mismatch"


def compute_ordinal_probabilities(cumulative):
    return -np.diff(np.pad(cumulative, [(0, 0), (1, 1)], constant_values=(1, 0)), axis=1)


INVERSE_LINKS = {
    "identity": lambda scores: scores[:, 0],
    "multi-identity": lambda scores: scores,
    "log": lambda scores: np.exp(scores[:, 0]),
    "logit": lambda scores: special.expit(scores[:, 0]),
    "probit": lambda scores: special.ndtr(scores[:, 0]),
    "cloglog": lambda scores: -np.expm1(-np.exp(np.minimum(scores[:, 0], 700))),
    "loglog": lambda scores: np.exp(-np.exp(np.minimum(-scores[:, 0], 700))),
    "softmax": lambda scores: special.softmax(scores, axis=1),
    "ovr": lambda scores: special.softmax(special.log_expit(scores), axis=1),
    "ovr-unnormalised": special.expit,
    "ordinal": lambda scores: compute_ordinal_probabilities(special.expit(scores)),
    "ordinal-probit": lambda scores: compute_ordinal_probabilities(special.ndtr(scores)),
    "threshold": lambda scores: CLASS_NAMES[(scores[:, 0] > 0).astype(int)],
    "bands": lambda scores: CLASS_NAMES[(scores > 0).sum(axis=1)],
    "argmax": lambda scores: CLASS_NAMES[scores.argmax(axis=1)],
}


@dataclass
class AwkwardTarget:
    schema: unlogit.Schema
    family: str
    kind: str
    # (scores, 1 + terms) in raw units, the intercept first.
    weights: np.ndarray
    # The size of a linear model's outputs, which scales its rounding and noise.
    magnitude: float
    digit_count: int
    noise_rng: np.random.Generator
    limits: tuple[float, float] | None = None

    def compute_outputs(self, rows):
        scores = build_term_matrix(self.schema, rows).to_numpy() @ self.weights[:, 1:].T + self.weights[:, 0]
        outputs = INVERSE_LINKS[self.family](scores)
        return outputs if self.limits is None else np.clip(outputs, *self.limits)

    def __call__(self, rows):
        outputs, decimals = self.compute_outputs(rows), self.digit_count - round(np.log10(self.magnitude))
        match self.kind:
            case "float32":
                return outputs.astype(np.float32)
            case "rounded":
                return np.round(outputs, decimals)
            case "integer":
                return np.round(outputs).astype(int) if np.abs(outputs).max() < 1e17 else np.round(outputs)
            case "significant":
                return round_to_significant_digits(outputs, self.digit_count)
            case "truncated":
                return np.floor(outputs * 10.0**decimals) / 10.0**decimals
            case "percent":
                return np.round(100 * outputs, self.digit_count - 2)
            case "steps":
                return np.round(outputs / (0.05 * self.magnitude)) * 0.05 * self.magnitude
            case "noisy":
                return outputs + self.noise_rng.normal(0, 0.003 * self.magnitude, outputs.shape)
            case "top 2":
                return [{str(CLASS_NAMES[k]): float(row[k]) for k in np.argsort(-row)[:2]} for row in outputs]
        return outputs


def build_term_matrix(schema, rows):
    columns = {}
    for item in schema.inputs:
        column = rows[item.name]
        if item.kind == "categorical":
            columns |= {f"{item.name}={level}": column == level for level in item.levels[1:]}
        else:
            columns[item.name] = np.nan_to_num(column.to_numpy(float, na_value=np.nan))
        if item.missing:
            columns[f"missing({item.name})"] = column.isna()
    return pd.DataFrame({name: np.asarray(values, float) for name, values in columns.items()})


def draw_input(name, rng):
    kind = rng.choice(list(INPUT_KIND_PROBABILITIES), p=list(INPUT_KIND_PROBABILITIES.values()))
    if kind == "boolean":
        return unlogit.Input(name, "boolean")
    if kind == "categorical":
        return unlogit.Input(name, "categorical", levels=tuple("abcde"[: rng.integers(2, 6)]))
    low, extent = {
        "continuous": (3 * rng.normal(), 10 ** rng.uniform(-1, 2)),
        "integer": (rng.integers(20), rng.choice([2, 5, 60, 1000])),
        "year": (1990, 35),
        "timestamp": (1.7e9, rng.choice([3600, 30 * 86400, 3e7])),
        "money": (0, 10 ** rng.integers(4, 10)),
        "tiny": (1e-7, 8e-7),
    }[kind]
    may_be_missing = kind in ("continuous", "integer", "money") and rng.random() < 0.12
    input_kind = "integer" if kind in ("integer", "year") else "continuous"
    return unlogit.Input(name, input_kind, float(low), float(low + extent), missing=bool(may_be_missing))


def draw_schema(rng):
    inputs = [draw_input(f"v{index}", rng) for index in range(rng.integers(2, 13 if rng.random() < 0.4 else 6))]
    numeric_inputs = [item for item in inputs if item.kind in ("continuous", "integer")]
    if len(numeric_inputs) < 2 or rng.random() > 0.2:
        return unlogit.Schema(inputs)
    first, second = numeric_inputs[:2]
    coefficients = {first.name: 1 / (first.high - first.low), second.name: -1 / (second.high - second.low)}
    limit = coefficients[first.name] * first.low + coefficients[second.name] * second.low + rng.uniform(-0.3, 0.3)
    return unlogit.Schema(inputs, [unlogit.Constraint(coefficients, at_most=limit)])


def sample_rows(schema, row_count, rng):
    """Return those of `row_count` uniform rows that meet the constraints."""
    columns = {}
    for item in schema.inputs:
        if item.kind in ("boolean", "categorical"):
            values = rng.choice(item.levels if item.kind == "categorical" else [False, True], row_count)
        elif item.kind == "integer":
            values = rng.integers(item.low, item.high + 1, row_count)
        else:
            values = rng.uniform(item.low, item.high, row_count)
        columns[item.name] = np.where(rng.random(row_count) < 0.1, np.nan, values) if item.missing else values
    rows = pd.DataFrame(columns)
    for constraint in schema.constraints:
        total = sum(rows[name] * coefficient for name, coefficient in constraint.weights.items())
        rows = rows[~(total > constraint.at_most)]
    return rows


def draw_scaled_weights(family, term_count, rng):
    """Return the weights of terms in [−1, 1], the intercept first."""
    class_count, scale = rng.integers(3, 6), rng.choice([0.02, 0.5, 1, 1, 2, 8])
    weights = scale * rng.normal(size=(class_count if family in MULTI_SCORE_FAMILIES else 1, 1 + term_count))
    weights *= np.r_[0.4, np.full(term_count, 1.5 / np.sqrt(term_count))]
    if rng.random() < 0.25:
        weights[:, 1 + rng.integers(term_count)] *= 10 ** rng.choice([-6, -3, 1.3])
    if rng.random() < 0.15:
        weights[:, 1 + rng.integers(term_count)] = 0
    if rng.random() < 0.15 and family not in LABEL_FAMILIES:
        weights[:, 0] += rng.choice([-1, 1]) * rng.uniform(3, 7)
    if family in ORDERED_FAMILIES:
        weights = np.repeat(weights, class_count - 1, axis=0)
        weights[:, 0] -= np.sort(rng.normal(0, 0.7 * max(scale, 0.3), class_count - 1))
    return weights - weights.mean(axis=0) if family in ("softmax", "argmax") else weights


def draw_awkward_trial(seed):
    """Return a target, a budget and rows on which to judge a copy."""
    rng = np.random.default_rng([seed, 2])
    schema, family, kind = draw_schema(rng), str(rng.choice(FAMILIES)), str(rng.choice(ANSWER_KINDS))
    if family in LABEL_FAMILIES:
        kind = "labels"
    elif kind == "top 2" and family != "softmax":
        kind = "rounded"
    elif kind == "percent" and family in NUMBER_FAMILIES:
        kind = "integer"
    rows = sample_rows(schema, 1500, rng)
    terms = build_term_matrix(schema, rows)
    ranges = {item.name: (item.low, item.high) for item in schema.inputs if item.kind != "categorical"}
    low, high = np.array([ranges.get(name, (-1, 1)) for name in terms], float).T
    weights, magnitude = draw_scaled_weights(family, len(low), rng), 1.0
    if family.endswith("identity"):
        magnitude = 10.0 ** rng.choice([-4, 0, 0, 2, 5])
        weights[:, 0] += rng.choice([0, 0, 600])
    weights *= magnitude / np.r_[1, (high - low) / 2]
    weights[:, 0] -= weights[:, 1:] @ (high + low) / 2
    target = AwkwardTarget(schema, family, kind, weights, magnitude, int(rng.integers(2, 6)), rng)
    if kind == "clipped":
        target.limits = tuple(np.quantile(target.compute_outputs(rows), [0.1, 0.9]))
    budget = [None, None, None, len(low) + 1, len(low) + 8, 50, 120, 400][rng.integers(8)]
    return target, 600 if budget is None and kind == "noisy" else budget, rows


def is_accurate_copy(target, model, rows):
    expected, predicted = target.compute_outputs(rows), model(rows)
    if target.kind == "labels":
        return np.mean(predicted != expected) <= MAX_LABEL_ERROR
    if target.kind == "top 2":
        predicted = [[row.get(name, 0) for name in CLASS_NAMES[: expected.shape[1]]] for row in predicted]
    predicted = np.asarray(predicted, float) / (100 if target.kind == "percent" else 1)
    # Rounding that leaves few distinct answers is copied as labels, which are those answers.
    if model.family.output_kind == "labels":
        return np.mean(model(rows) != target(rows)) <= MAX_LABEL_ERROR
    return np.abs(predicted - expected).max() <= MAX_RELATIVE_ERROR * np.ptp(expected)


def compute_comparable_weights(target, result, rows):
    """Return the true weights as `result` normalises them, or None if its weights mean something else."""
    model, weights = result.model, target.weights
    term_names = list(build_term_matrix(target.schema, rows[:1]))
    if not set(model.term_names) <= set(term_names) or len(model.weights) != len(weights):
        return None
    weights = weights[:, [0, *(1 + term_names.index(name) for name in model.term_names)]]
    if target.kind == "top 2":
        return weights[[CLASS_NAMES.tolist().index(name) for name in model.classes_]]
    if model.family.output_kind != "labels":
        return weights
    if model.link != target.family or model.classes_.tolist() != sorted(model.classes_.tolist()):
        return None
    low, high = model.terms.ranges
    return weights / np.abs(weights[:, 1:] * (high - low) / 2).max()


def is_softmax_limit(target, result, rows):
    """Whether one-vs-rest with low scores, which is then softmax with a common shift, was reported as softmax."""
    if (target.family, result.model.link) != ("ovr", "softmax"):
        return False
    scores = build_term_matrix(target.schema, rows).to_numpy() @ target.weights[:, 1:].T + target.weights[:, 0]
    return np.median(special.expit(scores).sum(axis=1)) < 0.3


def run_awkward_trial(seed):
    target, budget, rows = draw_awkward_trial(seed)
    result = unlogit.recover(target, target.schema, budget, seed=seed)
    if result.verdict == "mismatch":
        return Outcome.FALSE_MISMATCH
    if result.verdict == "recovered" and not is_accurate_copy(target, result.model, rows):
        return Outcome.WRONGLY_RECOVERED
    weights = compute_comparable_weights(target, result, rows)
    if weights is None or is_softmax_limit(target, result, rows):
        return Outcome.OTHER_FORM
    roundoff = WEIGHT_ROUNDOFF * np.abs(weights)
    if np.all((result.bounds.low <= weights + roundoff) & (weights - roundoff <= result.bounds.high)):
        return Outcome.HELD
    return Outcome.MISSED_WITH_NOISE if result.bounds.kind == "statistical" else Outcome.MISSED
