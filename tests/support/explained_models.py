"""Planted logistic models and scorecards whose replies hold explanations, written without unlogit's own code."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from support.real_rows import load_rows


def build_box_rows(input_count, seed=0):
    values = np.random.default_rng([seed, input_count]).uniform(-1, 1, (400, input_count))
    return pd.DataFrame(values, columns=[f"f{index}" for index in range(input_count)])


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The score is `encode_rows(frame) @ weights + intercept`. A category has a column for each level but the first."""

    rows: pd.DataFrame
    weights: np.ndarray
    intercept: float

    @cached_property
    def columns(self):
        """(input name, level or None) of each weight."""
        return list_columns(self.rows)

    def encode_rows(self, frame):
        return encode_columns(frame, self.columns)

    def compute_scores(self, frame):
        return self.encode_rows(frame) @ self.weights + self.intercept

    @cached_property
    def means(self):
        return self.encode_rows(self.rows).mean(axis=0)

    def compute_contributions(self, frame, reference=None):
        """Return shape (rows, inputs): each input's terms, less their value at `reference` or else their mean."""
        summands = (self.encode_rows(frame) - (self.means if reference is None else reference)) * self.weights
        return summands @ self.owners

    @cached_property
    def owners(self):
        return np.array([name for name, _ in self.columns])[:, None] == np.array(list(self.rows))

    def measure_error(self, result, positive_class="decline"):
        """Return the relative error of the scaled weights, up to scale for labels, and whether the bounds hold."""
        model = result.model
        low, high = model.terms.ranges
        truth = np.r_[self.intercept, self.weights]
        if model.family.output_kind == "labels":
            truth = truth / np.abs(self.weights * (high - low) / 2).max()
            truth = truth if model.classes_[-1] == positive_class else -truth

        def scale_weights(weights):
            return np.r_[weights[0] + weights[1:] @ (high + low) / 2, weights[1:] * (high - low) / 2]

        estimate, expected = scale_weights(model.weights[0]), scale_weights(truth)
        if model.family.output_kind == "labels":
            estimate = estimate * np.linalg.norm(expected) / np.linalg.norm(estimate)
        bounds = result.bounds
        is_bounded = bounds is not None and bool(np.all((bounds.low[0] <= truth) & (truth <= bounds.high[0])))
        return float(np.linalg.norm(estimate - expected) / np.linalg.norm(expected)), is_bounded


def list_columns(rows):
    columns = []
    for name, column in rows.items():
        if pd.api.types.is_numeric_dtype(column):
            columns.append((name, None))
        else:
            levels = column.cat.categories if column.dtype == "category" else sorted(column.unique())
            columns += [(name, level) for level in levels[1:]]
    return columns


def encode_columns(frame, columns):
    if all(level is None for _, level in columns):
        return frame.to_numpy(float)
    arrays = {name: frame[name].to_numpy() for name in frame}
    return np.column_stack([arrays[name] if level is None else arrays[name] == level for name, level in columns]) * 1.0


def plant_linear_model(rows, seed=0):
    """`rows` may be the name of a data set. The score has a standard deviation of 2 on them, and both signs."""
    rows, rng = load_rows(rows) if isinstance(rows, str) else rows, np.random.default_rng([seed, 7])
    rows = rows.apply(lambda column: column.cat.remove_unused_categories() if column.dtype == "category" else column)
    matrix = encode_columns(rows, list_columns(rows))
    weights = rng.normal(size=matrix.shape[1]) / np.maximum(matrix.std(axis=0), 0.3 * (np.ptp(matrix, axis=0) == 1))
    weights *= 2 / np.std(matrix @ weights)
    return LinearModel(rows, weights, float(-np.quantile(matrix @ weights, rng.uniform(0.5, 0.7))))


def assign_labels(scores, threshold=0.0):
    return np.where(scores > threshold, "decline", "approve").tolist()


def serve_contributions(model, explainer=None, decimals=None, threshold=0.0):
    """`explainer` is the model that the contributions describe, if that is another."""
    explainer = explainer or model
    base_value = float(explainer.means @ explainer.weights + explainer.intercept)
    base_value = base_value if decimals is None else round(base_value, decimals)

    def predict(frame):
        contributions = explainer.compute_contributions(frame)
        contributions = contributions if decimals is None else contributions.round(decimals)
        return [
            {"decision": decision, "base_value": base_value, "shap_values": dict(zip(frame, values, strict=True))}
            for decision, values in zip(
                assign_labels(model.compute_scores(frame), threshold), contributions.tolist(), strict=True
            )
        ]

    return predict


def serve_gradient(model):
    def predict(frame):
        return [
            {"probability": p, "gradient": dict(zip(frame, (p * (1 - p) * model.weights).tolist(), strict=True))}
            for p in expit(model.compute_scores(frame)).tolist()
        ]

    return predict


def serve_counterfactual(model, norm, overshoot=0.0):
    """The nearest point, in raw units, whose score is `overshoot` beyond zero."""
    weights = model.weights
    direction = weights if norm == "l2" else np.eye(len(weights))[np.argmax(np.abs(weights))]

    def predict(frame):
        scores = model.compute_scores(frame)
        points = frame.to_numpy(float) - np.outer(
            scores + overshoot * np.sign(scores), direction / (direction @ weights)
        )
        return [
            {"decision": decision, "counterfactual": dict(zip(frame, point, strict=True))}
            for decision, point in zip(assign_labels(scores), points.tolist(), strict=True)
        ]

    return predict


def serve_reasons(model, count=4, on_refusals_only=False, reference=None, ranking="adverse", names=None):
    """`ranking` orders the contributions: "adverse", towards each reply's "decision", or by "magnitude"."""
    names = np.array(list(model.rows) if names is None else names)

    def predict(frame):
        scores, contributions = model.compute_scores(frame), model.compute_contributions(frame, reference)
        signs = {"adverse": 1, "decision": np.sign(scores)[:, None], "magnitude": np.sign(contributions)}[ranking]
        reasons = names[np.argsort(-signs * contributions, axis=1, kind="stable")[:, :count]].tolist()
        return [
            {"decision": decision} | ({} if on_refusals_only and decision == "approve" else {"reasons": items})
            for decision, items in zip(assign_labels(scores), reasons, strict=True)
        ]

    return predict


@dataclass(frozen=True, eq=False)
class Scorecard:
    rows: pd.DataFrame
    # By input name: the edges of a number, and the points of each bin or level.
    edges: dict
    points: dict

    def compute_points(self, frame):
        return pd.DataFrame(
            {
                name: self.points[name][np.searchsorted(self.edges[name], frame[name], "right")]
                if name in self.edges
                else frame[name].astype(object).map(self.points[name]).to_numpy(float)
                for name in frame
            }
        )

    @cached_property
    def cutoff(self):
        return float(self.compute_points(self.rows).sum(axis=1).median()) + 1e-3

    def compute_answers(self, frame, shows_total):
        totals = self.compute_points(frame).sum(axis=1).to_numpy()
        return totals.tolist() if shows_total else assign_labels(totals, self.cutoff)

    def serve_points(self, shows_total):
        def predict(frame):
            records = self.compute_points(frame).to_dict("records")
            return [
                {"score" if shows_total else "decision": answer, "contributions": record}
                for answer, record in zip(self.compute_answers(frame, shows_total), records, strict=True)
            ]

        return predict


def plant_scorecard(rows, seed=0, decimals=12):
    rows, rng = load_rows(rows) if isinstance(rows, str) else rows, np.random.default_rng([seed, 11])
    edges, points = {}, {}
    for name, column in rows.items():
        if pd.api.types.is_numeric_dtype(column):
            quantiles = column.quantile(np.linspace(0, 1, rng.integers(4, 8))[1:-1])
            edges[name] = np.unique([float(f"{value:.3g}") for value in quantiles])
            points[name] = (30 + np.cumsum(rng.uniform(2, 9, len(edges[name]) + 1)) * rng.choice([-1, 1])).round(
                decimals
            )
        else:
            levels = column.astype("category").cat.categories
            points[name] = dict(zip(levels, rng.normal(30, 6, len(levels)).round(decimals).tolist(), strict=True))
    return Scorecard(rows, edges, points)


def count_solving_queries(result):
    return result.queries - result.queries_by_phase.get("check", 0)
