"""Planted models of every family, behind every kind of answer. They share no code with the product."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

BINARY_INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda scores: 1 - np.exp(-np.exp(np.minimum(scores, 30))),
}
MULTICLASS_FAMILIES = ("softmax", "ovr", "ordinal")
FAMILIES = (*BINARY_INVERSE_LINKS, "identity", "log", "multi-identity", "ovr-unnormalised", *MULTICLASS_FAMILIES)
DOMAINS = ("box", "raw", "mixed", "lattice")
CLASS_NAMES = np.array(["ash", "birch", "cedar", "elm", "fir", "oak"])


def round_to_significant_digits(values, digits):
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values)


def expand_binary(p):
    return np.column_stack([1 - p, p]) if p.ndim == 1 else p


def format_confidence(p, decimals):
    return [{"label": int(row.argmax()), "confidence": round(float(row.max()), decimals)} for row in expand_binary(p)]


def format_top_classes(p, class_count, decimals):
    return [{str(CLASS_NAMES[k]): round(float(row[k]), decimals) for k in np.argsort(-row)[:class_count]} for row in p]


class AnswerKind(NamedTuple):
    # The families that can give this kind of answer.
    families: tuple[str, ...]
    format_outputs: Callable


PROBABILITY_FAMILIES = (*BINARY_INVERSE_LINKS, "ovr-unnormalised", *MULTICLASS_FAMILIES)
ANSWER_KINDS = {
    "precise": AnswerKind(FAMILIES, lambda p: p),
    "float32": AnswerKind(FAMILIES, lambda p: p.astype(np.float32)),
    "percent": AnswerKind(PROBABILITY_FAMILIES, lambda p: 100 * p),
    "two columns": AnswerKind(tuple(BINARY_INVERSE_LINKS), expand_binary),
    "2 decimals": AnswerKind(FAMILIES, lambda p: np.round(p, 2)),
    "4 decimals": AnswerKind(FAMILIES, lambda p: np.round(p, 4)),
    "3 significant": AnswerKind(FAMILIES, lambda p: round_to_significant_digits(p, 3)),
    "truncated": AnswerKind(FAMILIES, lambda p: np.floor(p * 100) / 100),
    "5% steps": AnswerKind(PROBABILITY_FAMILIES, lambda p: np.round(p * 20) / 20),
    "whole percent": AnswerKind(PROBABILITY_FAMILIES, lambda p: np.round(p * 100).astype(int)),
    "whole points": AnswerKind(("identity",), lambda p: np.round(p * 1).astype(int)),
    "percent text": AnswerKind(tuple(BINARY_INVERSE_LINKS), lambda p: [f"{100 * value:.1f}%" for value in p]),
    "clipped": AnswerKind(PROBABILITY_FAMILIES, lambda p: np.clip(p, 0.03, 0.95)),
    "clipped and rounded": AnswerKind(PROBABILITY_FAMILIES, lambda p: np.clip(np.round(p, 2), 0.015, 0.97)),
    "zeroed": AnswerKind((*BINARY_INVERSE_LINKS, "softmax"), lambda p: np.where(p < 0.05, 0, np.round(p, 3))),
    "confidence": AnswerKind((*BINARY_INVERSE_LINKS, "softmax", "ovr"), lambda p: format_confidence(p, 2)),
    "top 2": AnswerKind(("softmax", "ovr"), lambda p: format_top_classes(p, 2, 17)),
    "top 2 rounded": AnswerKind(("softmax",), lambda p: format_top_classes(p, 2, 3)),
    "labels": AnswerKind((*BINARY_INVERSE_LINKS, "softmax", "ordinal"), lambda p: expand_binary(p).argmax(axis=1)),
    "text labels": AnswerKind(("logit", "softmax"), lambda p: CLASS_NAMES[expand_binary(p).argmax(axis=1)]),
    "strict threshold": AnswerKind(("logit",), lambda p: p > 0.8),
}


@dataclass
class PlantedTarget:
    family: str
    kind: str
    examples: object
    # (scores, 1 + terms) in raw units, the intercept first.
    weights: np.ndarray
    query_count: int = 0

    def compute_terms(self, rows):
        if isinstance(rows, np.ndarray):
            return rows
        parts = [
            pd.get_dummies(pd.Categorical(column, sorted(self.examples[name].unique()))).iloc[:, 1:]
            if column.dtype.kind not in "fiub"
            else column.to_frame()
            for name, column in rows.items()
        ]
        return np.hstack([part.to_numpy(float) for part in parts])

    def compute_scores(self, rows):
        return self.compute_terms(rows) @ self.weights[:, 1:].T + self.weights[:, 0]

    def compute_outputs(self, rows):
        scores = self.compute_scores(rows)
        if self.family in BINARY_INVERSE_LINKS:
            return BINARY_INVERSE_LINKS[self.family](scores[:, 0])
        if self.family == "ordinal":
            return -np.diff(
                np.column_stack([np.ones(len(scores)), special.expit(scores), np.zeros(len(scores))]), axis=1
            )
        return {
            "identity": lambda: scores[:, 0],
            "log": lambda: np.exp(scores[:, 0]),
            "multi-identity": lambda: scores,
            "ovr-unnormalised": lambda: special.expit(scores),
            "softmax": lambda: special.softmax(scores, axis=1),
            "ovr": lambda: special.expit(scores) / special.expit(scores).sum(axis=1, keepdims=True),
        }[self.family]()

    def __call__(self, rows):
        assert_within_domain(rows, self.examples)
        self.query_count += len(rows)
        if self.family == "ordinal" and self.kind == "labels":
            return (self.compute_scores(rows) > 0).sum(axis=1)
        return ANSWER_KINDS[self.kind].format_outputs(self.compute_outputs(rows))

    def compute_expected_weights(self, result):
        """Return the true weights in `result`'s normalisation, or None if it observed too few classes."""
        weights, model = self.weights.copy(), result.model
        if self.kind == "strict threshold":
            weights[:, 0] -= special.logit(0.8)
        if self.kind == "labels" and self.family == "cloglog":
            weights[:, 0] -= np.log(np.log(2))
        if weights.shape != model.weights.shape or (self.family == "softmax" and model.link == "bands"):
            return None
        if self.family == "softmax":
            weights -= weights.mean(axis=0)
        if model.family.output_kind == "labels":
            terms = self.compute_terms(self.examples)
            weights /= np.abs(weights[:, 1:] * np.ptp(terms, axis=0) / 2).max()
        return weights


def assert_within_domain(rows, examples):
    assert type(rows) is type(examples)
    if isinstance(rows, np.ndarray):
        assert rows.dtype == examples.dtype
        assert ((rows >= examples.min(axis=0)) & (rows <= examples.max(axis=0))).all()
        return
    assert rows.dtypes.equals(examples.dtypes)
    for name, column in examples.items():
        is_numeric = column.dtype.kind in "fi"
        assert (rows[name].between(column.min(), column.max()) if is_numeric else rows[name].isin(column)).all()


def draw_example_rows(domain, rng):
    input_count = int(rng.integers(2, 7))
    if domain == "box":
        return np.array([[-1.0] * input_count, [1.0] * input_count])
    if domain == "raw":
        scale = 10 ** rng.uniform(-3, 4, input_count)
        return (rng.normal(size=(30, input_count)) + rng.uniform(-3, 10, input_count)) * scale
    columns = {
        "age": rng.integers(18, 90, 30),
        "visits": rng.integers(0, 400, 30),
        "owner": np.arange(30) % 2 == 0,
        "region": np.resize(["east", "north", "west"], 30),
    }
    if domain == "mixed":
        columns |= {"income": rng.uniform(1e4, 2e5, 30), "ratio": rng.uniform(0, 0.02, 30)}
    return pd.DataFrame(columns)


def plant_target(family, kind="precise", domain="box", seed=0):
    rng = np.random.default_rng(seed)
    target = PlantedTarget(family, kind, draw_example_rows(domain, rng), np.empty(0))
    terms = target.compute_terms(target.examples)
    score_count = 1 if family in (*BINARY_INVERSE_LINKS, "identity", "log") else int(rng.integers(3, 6))
    weight_scale = {"identity": 20, "log": 0.5, "probit": 1.2, "cloglog": 1.2}.get(family, 2.5) * rng.uniform(0.6, 1.6)
    slopes = rng.normal(size=(score_count, terms.shape[1])) * weight_scale / np.sqrt(terms.shape[1])
    intercepts = rng.normal(size=score_count) * weight_scale / 8
    if family == "ordinal":
        slopes[:] = slopes[0]
        intercepts += np.linspace(0.5, -0.5, score_count) * np.abs(slopes[0]).sum()
        intercepts = np.sort(intercepts)[::-1]
    slopes /= np.ptp(terms, axis=0) / 2
    middle = (terms.max(axis=0) + terms.min(axis=0)) / 2
    target.weights = np.column_stack([intercepts - slopes @ middle, slopes])
    return target


def draw_random_trial(seed):
    """Return a target and a budget, over all answer kinds, compatible families and domains."""
    rng = np.random.default_rng([seed, 1])
    kind = list(ANSWER_KINDS)[seed % len(ANSWER_KINDS)]
    target = plant_target(str(rng.choice(ANSWER_KINDS[kind].families)), kind, str(rng.choice(DOMAINS)), seed)
    return target, None if rng.random() < 0.5 else int(10 ** rng.uniform(1, 2.8))


def is_within_bounds(result, truth):
    return bool(np.all((result.bounds.low <= truth) & (truth <= result.bounds.high)))
