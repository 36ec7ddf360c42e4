"""Effect curves: the answer as one input varies over its range, with the others fixed at a typical row."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.results.answer_format import AnswerFormat, format_decimal, format_distinct_pair
from unlogit.results.row_display import format_input_name
from unlogit.utils.arrays import Codes, Floats, Ints

MAX_CLASS_COUNT = 8
_MAX_CURVE_COUNT, _CURVE_POINT_COUNT, _MAX_LEVEL_COUNT = 36, 97, 12
# Each level is scored as a row of every term, so the rest of a huge category is not drawn.
_MAX_SWEPT_LEVEL_COUNT = 2000


@dataclass(frozen=True)
class EffectCurve:
    name: str
    # SVG path data for each output, in a 100 × 100 viewBox.
    svg_paths: list[str]
    # The input's lowest and highest value.
    ticks: tuple[str, str]


@dataclass(frozen=True)
class LevelEffect:
    name: str
    # For each output: its position in percent of the shared range.
    positions: list[float]
    # The output's value, or "" if there are several.
    text: str


@dataclass(frozen=True)
class CategoryEffect:
    name: str
    levels: list[LevelEffect]
    omitted_count: int


@dataclass(frozen=True)
class Effects:
    curves: list[EffectCurve]
    categories: list[CategoryEffect]
    # The plotted quantity, and its range, which all panels share.
    quantity: str
    low: str
    high: str
    series_names: tuple[str, ...]
    omitted_count: int
    omitted_series_count: int


@dataclass(frozen=True, eq=False)
class InputSweep:
    """`model` takes only the original inputs at `input_indices`; the rest are fixed at their typical values."""

    model: Model
    input_indices: Ints
    base_row: Floats
    varying_count: int

    @classmethod
    def from_model(cls, model: Model) -> InputSweep:
        schema, terms, base_row = model.schema, model.terms, domain.compute_central_row(model.schema)
        varying_count = int(np.sum(schema.high > schema.low))
        if len(schema) <= _MAX_CURVE_COUNT or not terms.is_linear_in_inputs:
            return cls(model, np.arange(len(schema)), base_row, varying_count)
        term_input_indices, effect_sizes = np.array([term[0].input_indices[0] for term in terms]), np.zeros(len(schema))
        np.maximum.at(
            effect_sizes, term_input_indices, np.abs(model.weights[:, 1:]).max(axis=0) * np.ptp(terms.ranges, axis=0)
        )
        input_indices = np.sort(np.argsort(-effect_sizes, kind="stable")[:_MAX_CURVE_COUNT])
        is_kept, new_indices = (
            np.isin(term_input_indices, input_indices),
            {int(old): new for new, old in enumerate(input_indices)},
        )
        items = [
            (terms.items[index][0].map_inputs(lambda part: replace(part, input_index=new_indices[part.input_index])),)
            for index in np.flatnonzero(is_kept).tolist()
        ]
        fixed_scores = model.weights[:, 1:] @ (terms.build_matrix(base_row[None])[0] * ~is_kept)
        weights = np.column_stack([model.weights[:, 0] + fixed_scores, model.weights[:, 1:][:, is_kept]])
        kept_terms = Terms(Schema([schema.inputs[index] for index in input_indices.tolist()]), items)
        return cls(
            replace(model, terms=kept_terms, weights=weights), input_indices, base_row[input_indices], varying_count
        )

    @cached_property
    def indices_by_effect(self) -> list[int]:
        """The indices of the non-constant inputs, by decreasing effect on a score."""
        schema = self.model.schema
        varying_indices = np.flatnonzero(schema.high > schema.low).tolist()
        return sorted(
            varying_indices,
            key=lambda index: -np.ptp(self.model.compute_scores(self._build_sweep_rows(index)), axis=0).max(),
        )

    def compute_effects(self) -> Effects | None:
        model, plotted_indices = self.model, self.indices_by_effect[:_MAX_CURVE_COUNT]
        if not plotted_indices:
            return None
        rows = [self._build_sweep_rows(index) for index in plotted_indices]
        values = [
            np.nan_to_num(compute_plotted_values(model, block)[:, :MAX_CLASS_COUNT], posinf=1e300, neginf=-1e300)
            for block in rows
        ]
        low, high = float(min(block.min() for block in values)), float(max(block.max() for block in values))
        curves, categories, suffix = [], [], AnswerFormat.from_model(model).unit_suffix
        for index, block in zip(plotted_indices, values, strict=True):
            item, fractions = model.schema.inputs[index], (block - low) / (high - low or 1)
            if item.kind in ("categorical", "boolean"):
                categories.append(_build_category_effect(item, block, fractions, suffix))
            else:
                curves.append(_build_effect_curve(item, _list_sweep_codes(item), fractions))
        is_ordinal = model.family.arrangement == "ordered" and model.family.output_kind != "labels"
        series_names = tuple(map(str, model.classes_)) if is_ordinal else model.score_names
        return Effects(
            curves,
            categories,
            describe_quantity(model),
            _format_output(low, high - low) + suffix,
            _format_output(high, high - low) + suffix,
            series_names[:MAX_CLASS_COUNT],
            self.varying_count - len(plotted_indices),
            len(series_names[MAX_CLASS_COUNT:]),
        )

    def _build_sweep_rows(self, index: int) -> Codes:
        values = _list_sweep_codes(self.model.schema.inputs[index])
        rows = np.tile(self.base_row, (len(values), 1))
        rows[:, index] = values
        return rows


def compute_plotted_values(model: Model, codes: Codes) -> Floats:
    """Return the answers, or the scores for a model of labels. Of two classes, only the second is returned."""
    scores = model.compute_scores(codes)
    return scores if model.family.output_kind == "labels" else model.compute_link_outputs(scores) * model.unit


def describe_quantity(model: Model) -> str:
    if model.family.output_kind == "numbers":
        return "the answer"
    noun = "score" if model.family.output_kind == "labels" else "probability"
    if len(model.weights) > 1:
        return f"each class’s {noun}"
    return f"the {noun} of class {model.score_names[0]}" if model.layout.classes else f"the {noun}"


def _list_sweep_codes(item: Input) -> Floats:
    if item.kind in ("categorical", "boolean"):
        return np.arange(item.low, item.high + 1)[:_MAX_SWEPT_LEVEL_COUNT]
    values = np.linspace(item.low, item.high, _CURVE_POINT_COUNT)
    return values if item.kind == "continuous" else np.unique(values.round())


def _format_output(value: float, spread: float) -> str:
    """Keep three digits of `spread`, so that values that differ visibly are not formatted alike."""
    return format_decimal(round(value, 2 - math.floor(math.log10(spread or 1))), 12)


def _build_effect_curve(item: Input, codes: Floats, heights: Floats) -> EffectCurve:
    x_positions = 100 * (codes - item.low) / (item.high - item.low)
    svg_paths = [
        "M" + " ".join(f"{x:.1f} {y:g}" for x, y in zip(x_positions, line, strict=True))
        for line in np.round(95 - 90 * heights.T, 1)
    ]
    ticks = format_distinct_pair(lambda count: (format_decimal(item.low, count), format_decimal(item.high, count)))
    return EffectCurve(format_input_name(item.name, item.unit), svg_paths, ticks)


def _build_category_effect(item: Input, values: Floats, fractions: Floats, unit_suffix: str) -> CategoryEffect:
    """Of many levels, keep those whose outputs are furthest from the median."""
    deviations = np.abs(values - np.median(values, axis=0)).max(axis=1)
    indices = np.sort(np.argsort(-deviations, kind="stable")[:_MAX_LEVEL_COUNT]).tolist()
    spread = float(np.ptp(values) / (np.ptp(fractions) or 1))
    levels = [
        LevelEffect(
            str(item.decode_value(item.low + index)),
            (100 * fractions[index]).round(1).tolist(),
            _format_output(float(values[index, 0]), spread) + unit_suffix if values.shape[1] == 1 else "",
        )
        for index in indices
    ]
    return CategoryEffect(item.name, levels, int(item.high - item.low) + 1 - len(levels))
