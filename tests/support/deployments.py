"""Documented models on public data, each with a deployment that is faithful or has one planted fault."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import unlogit
from support.real_rows import DATA_SETS, load_rows

SHARED_FAULTS = ("override", "special value", "cap", "truncation", "offset on a segment", "no answer", "swapped inputs")
LOGIT_FAULTS = (*SHARED_FAULTS, "weight", "link", "capped input")
CARD_FAULTS = (*SHARED_FAULTS, "points", "edge", "closed side")
SIDE_KINDS = ("function", "scored table", "two functions")


@dataclass(frozen=True)
class Deployment:
    rows: pd.DataFrame
    document: str
    # Each maps rows to answers.
    documented: object
    deployed: object
    fault: str | None

    def compute_gaps(self):
        return np.nan_to_num(np.abs(self.deployed(self.rows) - self.documented(self.rows)), nan=np.inf)


@dataclass(frozen=True)
class _Logit:
    intercept: float
    weights: pd.Series
    link: object = expit

    def __call__(self, rows):
        return self.link(rows[self.weights.index].to_numpy(float) @ self.weights.to_numpy() + self.intercept)

    def format_table(self):
        lines = [f"intercept,{self.intercept!r}", *(f"{name},{weight!r}" for name, weight in self.weights.items())]
        return "\n".join(["term,coefficient", *lines])


@dataclass(frozen=True)
class _Card:
    edges: dict
    points: dict
    # The inputs whose bins include their upper edge.
    closed_above: tuple = ()

    def __call__(self, rows):
        sides = {name: "left" if name in self.closed_above else "right" for name in self.edges}
        return sum(self.points[name][np.searchsorted(self.edges[name], rows[name], sides[name])] for name in self.edges)

    def format_table(self):
        lines = ["variable,bin,points"]
        for name, edges in self.edges.items():
            ends = [-np.inf, *edges.tolist(), np.inf]
            bins = zip(ends[:-1], ends[1:], self.points[name].tolist(), strict=True)
            lines += [f'{name},"[{low!r}, {high!r})",{points!r}' for low, high, points in bins]
        return "\n".join(lines)


def draw_deployment(seed, has_fault):
    """Return a deployment whose fault, if it has one, changes some row's answer by 0.1% of the range or more."""
    rng = np.random.default_rng([seed, has_fault])
    numbers = load_rows(DATA_SETS[seed % len(DATA_SETS)]).select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > 3]
    rows = numbers[rng.choice(numbers.columns, int(rng.integers(2, 6)), replace=False)]
    rows = rows.set_axis([f"v{index}" for index in range(rows.shape[1])], axis=1)
    model = _draw_card(rows, rng) if rng.random() < 0.5 else _draw_logit(rows, rng)
    if not has_fault:
        output_format = _draw_output_format(rng)
        return Deployment(rows, model.format_table(), model, lambda frame: output_format(model(frame)), None)
    while True:
        fault = str(rng.choice(CARD_FAULTS if isinstance(model, _Card) else LOGIT_FAULTS))
        deployment = Deployment(rows, model.format_table(), model, _plant_fault(model, rows, fault, rng), fault)
        if deployment.compute_gaps().max() > 1e-3 * np.ptp(model(rows)):
            return deployment


def compare_deployment(deployment, side_kind, directory, **options):
    path, rows = Path(directory, "documented.csv"), deployment.rows
    path.write_text(deployment.document)
    if side_kind == "scored table":
        rows.assign(answer=deployment.deployed(rows)).to_csv(scored_path := Path(directory, "scored.csv"), index=False)
        return unlogit.compare(path, scored_path, answer="answer", **options)
    return unlogit.compare(
        path if side_kind == "function" else deployment.documented, deployment.deployed, rows, **options
    )


def _draw_logit(rows, rng):
    weights = rng.normal(size=rows.shape[1]) / rows.std()
    weights *= 1.5 / (rows @ weights).std()
    return _Logit(float(rng.normal() - (rows @ weights).median()), weights)


def _draw_card(rows, rng):
    """A quarter of the cards give each bin 0 or 1 point more than the last, so that they have few totals."""
    is_small, edges, points = rng.random() < 0.25, {}, {}
    for name, values in rows.items():
        distinct = np.unique(values)[1:]
        edges[name] = np.sort(
            rng.choice(distinct, min(len(distinct), 1 if is_small else int(rng.integers(1, 5))), replace=False)
        )
        bin_count = len(edges[name]) + 1
        points[name] = (
            np.arange(2.0) if is_small else (100 + np.cumsum(rng.normal(0, 12, bin_count))).round(rng.integers(3))
        )
    return _Card(edges, points)


def _draw_output_format(rng):
    formats = [lambda answers: answers, lambda answers: answers.astype(np.float32).astype(float)]
    formats += [lambda answers: answers.round(4), lambda answers: answers.round(6)]
    return formats[rng.integers(len(formats))]


def _plant_fault(model, rows, fault, rng):
    first, second = rng.choice(rows.columns, 2, replace=False)
    answers = model(rows)
    spread, common_value = np.ptp(answers), rng.choice(rows[first])
    limits = rows[[first, second]].quantile(rng.uniform(0.02, 0.3))
    step = 10.0 ** np.floor(np.log10(spread / 20))

    def is_in_segment(frame):
        return (frame[[first, second]] <= limits).all(axis=1).to_numpy()

    faults = {
        "override": lambda frame: np.where(is_in_segment(frame), answers.max(), model(frame)),
        "special value": lambda frame: model(frame) + 0.05 * spread * (frame[first] == common_value).to_numpy(),
        "cap": lambda frame: np.minimum(model(frame), np.quantile(answers, 0.97)),
        "truncation": lambda frame: np.floor(model(frame) / step) * step,
        "offset on a segment": lambda frame: model(frame) + 0.002 * spread * is_in_segment(frame),
        "no answer": lambda frame: np.where(is_in_segment(frame), np.nan, model(frame)),
        "swapped inputs": lambda frame: model(frame.rename(columns={first: second, second: first})),
        "capped input": lambda frame: model(
            frame.assign(**{first: frame[first].clip(upper=rows[first].quantile(0.98))})
        ),
        "closed side": lambda frame: replace(model, closed_above=(first,))(frame),
        "link": lambda frame: replace(model, link=ndtr)(frame),
    }
    if fault == "weight":
        return replace(model, weights=model.weights * np.where(model.weights.index == first, 1.02, 1))
    if fault == "points":
        changes = np.eye(len(model.points[first]))[rng.integers(len(model.points[first]))]
        return replace(model, points=model.points | {first: model.points[first] + changes})
    if fault == "edge":
        distinct, edges = np.unique(rows[first]), model.edges[first].copy()
        edges[0] = distinct[np.searchsorted(distinct, edges[0]) - 1]
        return replace(model, edges=model.edges | {first: edges})
    return faults[fault]


def count_logged_queries(directory):
    paths = [path for name in ("queries", "spellings", "answers") for path in Path(directory).rglob(f"{name}.jsonl")]
    return sum(len(json.loads(line).get("rows", [0])) for path in paths for line in path.read_text().splitlines())
