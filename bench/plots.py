"""Draws the figures in docs/images."""

from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

import unlogit
from bench.cases import SEEDS, build_table_row, compute_relative_error, train_classifier
from bench.queries import compute_baseline_errors, recover_with_budget

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs/images"
QUERIES, LOGITS = np.array([[1.0, 5], [3, 2], [3, 4]]), np.array([-4.5, -1.1, -3.1])


def draw_worked_example():
    model = unlogit.fit(QUERIES, expit(LOGITS)).model
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    curve_axes, plane_axes = figure.subplots(1, 2)
    scores = np.linspace(-6, 6, 200)
    curve_axes.plot(scores, expit(scores))
    curve_axes.plot(LOGITS, expit(LOGITS), "ko")
    curve_axes.set(xlabel="score w·x + b", ylabel="probability", title="Each answer gives its score")
    mesh = np.stack(np.meshgrid(np.linspace(0, 5, 100), np.linspace(-3, 6, 100)), axis=-1)
    probabilities = model(mesh.reshape(-1, 2)).reshape(100, 100)
    contours = plane_axes.contourf(
        *mesh.transpose(2, 0, 1), probabilities, np.linspace(0, 1, 11), cmap="RdBu", alpha=0.7
    )
    plane_axes.contour(*mesh.transpose(2, 0, 1), probabilities, [0.5], colors="k")
    plane_axes.plot(*QUERIES.T, "ko")
    plane_axes.set(xlabel="x₁", ylabel="x₂", title="Three scores give the boundary")
    for query, logit in zip(QUERIES, LOGITS, strict=True):
        curve_axes.annotate(f"{logit}", (logit, expit(logit)), (-18, 8), textcoords="offset points")
        plane_axes.annotate(f"({query[0]:g}, {query[1]:g})", query, (6, 4), textcoords="offset points")
    figure.colorbar(contours, label="probability")
    return figure


def draw_error_against_queries():
    model, budgets = train_classifier("cancer"), (100, 200, 300, 450, 650, 800)
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), ("2 decimals", "labels"), strict=True):
        errors = [
            median(
                compute_relative_error(recover_with_budget(model, kind, budget, seed).model, model, kind == "labels")
                for seed in SEEDS
            )
            for budget in budgets
        ]
        axes.semilogy(budgets, errors, "o-", label="unlogit, check included", linewidth=2.5)
        baseline_errors = [compute_baseline_errors(model, kind, budget) for budget in budgets]
        for name in baseline_errors[0]:
            axes.semilogy(budgets, [by_name[name] for by_name in baseline_errors], "s--", label=name)
        axes.set(xlabel="queries", ylabel="relative error", title=f"30 inputs, {kind}")
        axes.legend(loc="lower left")
        axes.grid(alpha=0.3)
    return figure


def run_benchmark():
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    figures = {"worked-example.png": draw_worked_example, "error-against-queries.png": draw_error_against_queries}
    for name, draw_figure in figures.items():
        draw_figure().savefig(IMAGE_DIRECTORY / name, dpi=110, metadata={"Software": None})
        yield build_table_row(name, "", "drawn")
