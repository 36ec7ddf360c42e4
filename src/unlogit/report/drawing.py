"""Matplotlib figures as inline SVG. A figure is as wide as a phone's column, so its text is never scaled down much."""

import io
import re
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

TEXT_COLOUR, MUTED_COLOUR, AXIS_COLOUR, FILL_COLOUR = "#1c2430", "#5b6675", "#d9dee5", "#f3f5f8"
# Distinguishable under the common kinds of colour blindness. style.css lists them in the same order.
COLOURS = ("#2563b0", "#d9730d", "#1a9177", "#b8478f", "#6b5bd2", "#8a6d1d", "#3fa7d6", "#697586")

# The SVG uses the page's variables in place of these colours, so that it follows dark mode.
_CSS_VARIABLES = {TEXT_COLOUR: "ink", MUTED_COLOUR: "muted", AXIS_COLOUR: "rule", FILL_COLOUR: "wash"} | {
    colour: f"c{index}" for index, colour in enumerate(COLOURS)
}
_STYLE_COLOUR = re.compile(r"(?:(?<=fill: )|(?<=stroke: ))#[0-9a-f]{6}(?=[^<>]*>)")
# In points, which are the SVG's units. The margins leave room for the longest tick label and an axis's multiplier.
_WIDTH, _LEFT_MARGIN, _RIGHT_MARGIN, _BOTTOM_MARGIN, _TOP_MARGIN = 340, 72, 26, 42, 20
_POINTS_PER_INCH, _MAX_LABEL_LENGTH = 72, 30
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a dollar sign in a name must not start mathtext
    "font.size": 11.5,
    "text.color": TEXT_COLOUR,
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.labelcolor": MUTED_COLOUR,
    "axes.edgecolor": AXIS_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": AXIS_COLOUR,
    "grid.linewidth": 0.5,
    "xtick.color": AXIS_COLOUR,
    "ytick.color": AXIS_COLOUR,
    "xtick.labelcolor": MUTED_COLOUR,
    "ytick.labelcolor": MUTED_COLOUR,
}


@contextmanager
def create_axes(name: str, height: float) -> Generator[Axes]:
    """Yield axes that ignore the user's rcParams, and restore those on exit. `height` is in points."""
    with style.context(["default", _STYLE | {"svg.hashsalt": name}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser draws the text
        figure = Figure(figsize=(_WIDTH / _POINTS_PER_INCH, height / _POINTS_PER_INCH))
        figure.subplots_adjust(
            _LEFT_MARGIN / _WIDTH, _BOTTOM_MARGIN / height, 1 - _RIGHT_MARGIN / _WIDTH, 1 - _TOP_MARGIN / height
        )
        axes = figure.add_subplot()
        axes.yaxis.set_label_coords((14 - _LEFT_MARGIN) / (_WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN), 0.5)
        yield axes


def render_svg(axes: Axes, description: str) -> Markup:
    buffer, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Matplotlib's <style> element would apply to the whole page, so only the content after it is kept.
    svg_body = re.sub(r"\s*\n\s*", " ", buffer.getvalue().partition("</defs>")[2])
    svg_body = _STYLE_COLOUR.sub(lambda match: f"var(--{_CSS_VARIABLES.get(match[0], 'ink')})", svg_body)
    width, height = figure.get_size_inches() * _POINTS_PER_INCH
    opening_tag = Markup('<svg class="chart" role="img" aria-label="{}" viewBox="0 0 {:g} {:g}">')
    return opening_tag.format(description, width, height) + Markup(svg_body)


def format_label(name: object) -> str:
    """A chart's caption gives the whole name."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def set_query_ticks(axes: Axes) -> None:
    axes.locator_params(axis="x", integer=True, nbins=4)
    axes.xaxis.set_major_formatter("{x:,.0f}")


def set_plain_log_ticks(axis: Any, tick_format: str = "{x:g}") -> None:
    """Replace the default tick labels of a logarithmic axis, which are mathtext."""
    axis.get_major_locator().set_params(numticks=6)
    axis.set_major_formatter(tick_format)
    axis.minorticks_off()
