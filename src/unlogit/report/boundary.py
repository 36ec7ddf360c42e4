"""The decision boundary and the queries. With more than two inputs, it is a slice along the two of largest effect."""

from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.report.drawing import (
    COLOURS,
    MUTED_COLOUR,
    TEXT_COLOUR,
    create_axes,
    format_label,
    render_svg,
    set_plain_log_ticks,
    set_query_ticks,
)
from unlogit.report.effects import MAX_CLASS_COUNT, InputSweep, compute_plotted_values, describe_quantity
from unlogit.results.result import Result
from unlogit.results.row_display import format_input_name
from unlogit.utils.arrays import Codes, Floats, Ints

_MESH_SIZE = 121
# Limits on the plotted queries, and on the size of the dense matrix that holds them.
_MAX_QUERY_COUNT, _MAX_CELL_COUNT = 400, 5_000_000
# Smaller margins are round-off, and are plotted at this value.
_MIN_MARGIN = 1e-12
_REGION_OPACITY = 0.13
# A slice is balanced if `_BALANCED_FRACTION` of it lies outside its majority class.
_BALANCED_FRACTION, _MAX_SLICE_COUNT = 0.25, 40
_TITLES = {
    "labels": "Where the decision changes",
    "probabilities": "Where the likeliest class changes",
    "numbers": "The answer across two inputs",
}


@dataclass(frozen=True)
class BoundaryChart:
    title: str
    # (chart, caption)
    panels: list[tuple[Markup, str]]
    # The names of the classes, in the order of `COLOURS`.
    class_names: list[str]
    omission: str


def draw_boundary_chart(result: Result, sweep: InputSweep) -> BoundaryChart | None:
    model = sweep.model
    is_classifier = model.family.output_kind != "numbers"
    axis_indices = [
        index for index in sweep.indices_by_effect if model.schema.inputs[index].kind in ("continuous", "integer")
    ][:2]
    query_numbers, queried_rows = _sample_queries(result)
    scores = result.model.compute_scores(queried_rows)
    classes = model.compute_outputs(scores).argmax(axis=1) if is_classifier else np.full(len(queried_rows), -1)
    colours = [COLOURS[min(class_index, len(COLOURS) - 1)] for class_index in classes.tolist()]
    margins, panels = _compute_margins(model, scores), []
    if len(axis_indices) == 2:
        panels.append(_draw_slice_panel(sweep, axis_indices, queried_rows[:, sweep.input_indices], margins, colours))
    if is_classifier and len(queried_rows):
        panels.append(_draw_margin_panel(query_numbers, margins, colours))
    if not panels:
        return None
    names = [f"class {name}" for name in model.classes_[:MAX_CLASS_COUNT]] if is_classifier else []
    if is_classifier and len(model.classes_) > MAX_CLASS_COUNT:
        names[-1] += " and the rest"
    is_sampled = len(queried_rows) < result.queries
    omission = f"{len(queried_rows):,} of the {result.queries:,} queries are drawn." if is_sampled else ""
    return BoundaryChart(_TITLES[model.family.output_kind], panels, names, omission)


def _draw_slice_panel(
    sweep: InputSweep, axis_indices: list[int], rows: Codes, margins: Floats, colours: list[str]
) -> tuple[Markup, str]:
    model = sweep.model
    x_name, y_name = (
        format_input_name(item.name, item.unit) for item in (model.schema.inputs[index] for index in axis_indices)
    )
    with create_axes("boundary", 290) as axes:
        axes.set(xlabel=format_label(x_name), ylabel=format_label(y_name))
        base_rows = [sweep.base_row, *rows[np.argsort(margins)[:_MAX_SLICE_COUNT]]]
        has_regions = _draw_slice(axes, model, axis_indices, base_rows)
        axes.scatter(
            *rows[:, axis_indices].T, s=11, c=colours or None, alpha=0.75, linewidths=0, clip_on=False, zorder=3
        )
        svg = render_svg(axes, f"The queries by {x_name} and {y_name}")
    sentences = [f"Each dot is a query, placed by {x_name} (across) and {y_name} (up)."]
    if has_regions:
        sentences.append("The shading is the likeliest class.")
    else:
        sentences.append(f"Along each line, {describe_quantity(model)} is constant.")
    if sweep.varying_count > 2:
        sentences.append("These are the two strongest numeric inputs, and the others are held fixed")
        sentences[-1] += ", so a dot can lie in another class’s shading." if has_regions else "."
    return svg, " ".join(sentences)


def _sample_queries(result: Result) -> tuple[Ints, Codes]:
    """Return the 1-based numbers and the codes of evenly spaced queries."""
    input_count, start = len(result.model.schema), 0
    probe_count = len(result.transcript.probes)  # those rows are outside the model's schema
    query_count = result.queries - probe_count
    sample_count = min(query_count, _MAX_QUERY_COUNT, max(1, _MAX_CELL_COUNT // input_count))
    query_numbers, rows = (
        np.linspace(0, query_count - 1, sample_count).round().astype(int),
        [np.empty((0, input_count))],
    )
    for exchange in result.transcript.exchanges:
        first, last = np.searchsorted(query_numbers, [start, start + len(exchange)])
        if last > first:
            rows.append(exchange.batch.take_rows(query_numbers[first:last] - start).to_codes())
        start += len(exchange)
    return query_numbers + 1, np.vstack(rows)


def _compute_margins(model: Model, scores: Floats) -> Floats:
    """Return each row's distance to the decision boundary, on the score scale."""
    if model.family.output_kind == "numbers":
        return np.zeros(len(scores))
    if model.family.output_kind == "probabilities" and model.link not in (
        "logit",
        "softmax",
    ):  # whose scores are log-odds
        return LINKS["softmax"].compute_margins(np.log(np.maximum(model.compute_outputs(scores), 1e-300)))
    return model.family.compute_margins(scores)


def _draw_slice(axes: Axes, model: Model, axis_indices: list[int], base_rows: list[Floats]) -> bool:
    """Draw the classes' regions through the first balanced row of `base_rows` and return True, or else contours."""
    inputs = [model.schema.inputs[index] for index in axis_indices]
    x_mesh, y_mesh = np.meshgrid(*(np.linspace(item.low, item.high, _MESH_SIZE) for item in inputs))
    axes.set(xlim=(inputs[0].low, inputs[0].high), ylim=(inputs[1].low, inputs[1].high))
    axes.locator_params(nbins=4)

    def build_slice_rows(base_row: Floats, stride: int = 1) -> Codes:
        points = np.column_stack([x_mesh[::stride, ::stride].ravel(), y_mesh[::stride, ::stride].ravel()])
        rows = np.tile(base_row, (len(points), 1))
        rows[:, axis_indices] = points
        return rows

    def compute_class_balance(base_row: Floats) -> float:
        predicted_classes = model.compute_outputs(model.compute_scores(build_slice_rows(base_row, stride=10))).argmax(
            axis=1
        )
        return float(min(_BALANCED_FRACTION, 1 - np.bincount(predicted_classes).max() / len(predicted_classes)))

    base_row = max(base_rows, key=compute_class_balance)
    if model.family.output_kind == "numbers" or (
        model.family.output_kind == "probabilities" and not compute_class_balance(base_row)
    ):
        answers = compute_plotted_values(model, build_slice_rows(base_rows[0]))[:, 0].reshape(x_mesh.shape)
        if np.isfinite(answers).all() and np.ptp(answers) > 0:
            lines = axes.contour(x_mesh, y_mesh, answers, 5, colors=COLOURS[0], linewidths=0.9, linestyles="solid")
            axes.clabel(lines, fmt="%g", colors=MUTED_COLOUR)
        return False
    class_scores = _compute_class_scores(model, model.compute_scores(build_slice_rows(base_row)))
    predicted_classes = np.unique(class_scores.argmax(axis=1)).tolist()
    for class_index in predicted_classes:
        colour = COLOURS[min(class_index, len(COLOURS) - 1)]
        if len(predicted_classes) == 1:
            axes.set_facecolor((colour, _REGION_OPACITY))
            continue
        class_margin = (
            class_scores[:, class_index] - np.delete(class_scores, class_index, axis=1).max(axis=1)
        ).reshape(x_mesh.shape)
        axes.contourf(x_mesh, y_mesh, class_margin, [0, np.inf], colors=[colour], alpha=_REGION_OPACITY)
        axes.contour(x_mesh, y_mesh, class_margin, [0], colors=TEXT_COLOUR, linewidths=1.2)
    return True


def _compute_class_scores(model: Model, scores: Floats) -> Floats:
    """Return continuous scores whose argmax is the predicted class, so that the contours are smooth."""
    if model.family.output_kind == "probabilities":
        return model.compute_outputs(scores)
    if model.family.arrangement == "classes":
        return scores
    return np.cumsum(np.column_stack([np.zeros(len(scores)), scores]), axis=1)


def _draw_margin_panel(query_numbers: Ints, margins: Floats, colours: list[str]) -> tuple[Markup, str]:
    distances = np.maximum(margins, _MIN_MARGIN)
    with create_axes("margins", 290) as axes:
        axes.scatter(query_numbers, distances, s=11, c=colours, alpha=0.75, linewidths=0)
        axes.set(xlabel="Query number", ylabel="Distance from the boundary", yscale="log")
        axes.set_ylim(10 ** np.floor(np.log10(distances.min() / 1.2)), 10 ** np.ceil(np.log10(distances.max() * 1.2)))
        set_query_ticks(axes)
        set_plain_log_ticks(axes.yaxis)
        axes.grid(axis="y")
        svg = render_svg(axes, "The distance of each query from the decision boundary")
    return svg, (
        "How far each query’s score was from the boundary between classes. "
        "Many queries close to it are a sign of an attack on a model that hides its probabilities."
    )
