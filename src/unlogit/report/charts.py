"""The chart of the bounds' width against the number of queries."""

import numpy as np
from markupsafe import Markup

from unlogit.report.drawing import COLOURS, FILL_COLOUR, create_axes, render_svg, set_plain_log_ticks, set_query_ticks
from unlogit.results.result import Result

_MAX_POINT_COUNT = 200
# Relative bounds outside this range are plotted at its lower end, or not at all.
_MIN_PLOTTED_WIDTH, _MAX_PLOTTED_WIDTH = 1e-17, 100


def draw_convergence_chart(result: Result) -> Markup | None:
    points = [(count, max(width, _MIN_PLOTTED_WIDTH)) for count, width in result.history if width < _MAX_PLOTTED_WIDTH]
    if not points:
        return None
    query_counts, widths = np.array(points[:: -(1 + len(points) // _MAX_POINT_COUNT)][::-1]).T
    percentages, tolerance = 100 * widths, 100 * (result.settings.tolerance or widths[-1])
    y_max, x_max = 10 * max(percentages.max(), tolerance, 10), 1.04 * max(result.queries, query_counts[-1])
    with create_axes("convergence", 200) as axes:
        axes.set(yscale="log", xlabel="Queries sent", ylabel="Uncertainty (%)")
        axes.set(xlim=(0, x_max), ylim=(min(percentages.min(), tolerance) / 20, y_max))
        axes.axvspan(0, query_counts[0], color=FILL_COLOUR, linewidth=0)
        axes.axhline(tolerance, color=COLOURS[1], linestyle="--", linewidth=1)
        x_values, y_values = np.r_[query_counts[0], query_counts], np.r_[y_max, percentages]
        axes.plot(x_values, y_values, color=COLOURS[0], linewidth=1.8, drawstyle="steps-post")
        axes.plot(query_counts[-1], percentages[-1], "o", color=COLOURS[0])
        set_query_ticks(axes)
        set_plain_log_ticks(axes.yaxis)
        axes.grid(axis="y")
        return render_svg(axes, "The uncertainty of the coefficients against the number of queries")
