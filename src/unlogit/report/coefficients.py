"""The report's section on the coefficients: their table, how to read it, and the scorecard or equation."""

import math
from dataclasses import dataclass, replace

import numpy as np

from unlogit.models.description import count_boxes, describe_copy, has_short_equation, is_flexible
from unlogit.models.equation import equation
from unlogit.models.model import Model
from unlogit.models.points import PointsRow, points_table
from unlogit.models.terms import Terms
from unlogit.models.transforms.interpolation import Interpolation
from unlogit.models.transforms.steps import Steps
from unlogit.report.tables import Bar, PageRow, PageTable, describe_omission
from unlogit.results.answer_format import format_decimal
from unlogit.results.result import Result
from unlogit.results.result_wording import describe_score
from unlogit.results.row_display import format_input_name

_MAX_WEIGHT_COUNT, _MAX_MINOR_WEIGHT_COUNT, _MAX_CARD_TERM_COUNT = 50, 20, 400
_POINTS_DIGIT_COUNT = 8
_BOUNDS_DESCRIPTIONS = {
    "certain": "each true coefficient lies between its lowest and highest value, if the model has this form.",
    "first-order": "the lowest and highest value of each coefficient are close estimates, not guarantees.",
    "statistical": "the true coefficients all lie between their lowest and highest values with 99% confidence, "
    "since the answers are noisy.",
    "sparse": "each true coefficient lies between its lowest and highest value, if the inputs that showed no effect "
    "have none.",
}
_HEADINGS = {"Low": "Lowest", "High": "Highest"}


@dataclass(frozen=True)
class Scorecard:
    table: PageTable
    # The first bin of each input, added up and converted.
    example: str


@dataclass(frozen=True)
class CoefficientSection:
    # What a reader must know before using any number in the table.
    caveats: list[str]
    explanation: str
    # None for a copy whose coefficients mean nothing one by one.
    table: PageTable | None
    # The answer in terms of the score.
    answer_formula: str
    scorecard: Scorecard | None = None
    equation: str = ""


def build_coefficient_section(result: Result) -> CoefficientSection:
    model = result.model
    is_text = model.schema.container == "text"
    has_table = not (is_flexible(model) and describe_copy(model) and not count_boxes(model))
    scorecard = None if is_text else _build_scorecard(model)
    has_equation = not (is_text or scorecard or model.terms.is_linear_in_inputs) and has_short_equation(model)
    sentences = [
        "To get the score, start from the intercept and add each term times its coefficient.",
        "A term is a word’s count, weighted as the notes say."
        if is_text
        else "Inputs are in their own units. A category or a condition counts as 1 if it applies, and otherwise as 0.",
        "Each class or output has its own score." if len(model.weights) > 1 else describe_score(model),
        describe_bounds(result),
    ]
    return CoefficientSection(
        _list_caveats(result),
        " ".join(filter(None, sentences)),
        _build_weight_table(result) if has_table else None,
        _format_answer_formula(model),
        scorecard,
        _format_equation(model) if has_equation else "",
    )


def describe_bounds(result: Result) -> str:
    if result.bounds is None:
        return ""
    sentence = result.bounds.sentence()
    text = _BOUNDS_DESCRIPTIONS.get(result.bounds.kind, sentence[0].lower() + sentence[1:])
    if _has_arbitrary_scale(result.model):
        return f"The coefficients are known only up to a positive factor. On the scale that unlogit chose, {text}"
    return text[0].upper() + text[1:]


def _has_arbitrary_scale(model: Model) -> bool:
    has_monotone_map = any(isinstance(transform, Interpolation | Steps) for transform in model.transforms)
    return model.family.output_kind == "labels" or has_monotone_map


def _list_caveats(result: Result) -> list[str]:
    model, caveats = result.model, []
    if result.bounds is None:
        caveats.append("These numbers belong to an approximate copy. They are not the model’s own coefficients.")
    elif model.family.output_kind == "labels":
        caveats.append(
            "The model returns only decisions, so these weights are known only up to a positive factor: multiplying "
            "them all by the same positive number gives the same decisions. Rely on their signs and ratios, not their "
            "sizes. The model’s own threshold is part of the intercept."
        )
    elif _has_arbitrary_scale(model):
        caveats.append(
            "The model passes its score through a curve or a scale, so these weights are known only up to a positive "
            "factor, and the intercept not at all. Rely on the weights’ signs and ratios, not their sizes."
        )
    if model.family.is_centred and result.bounds is not None:
        caveats.append(
            "Only the differences between classes are known: adding the same number to a term’s coefficient in every "
            "class changes no answer. Here each term’s coefficients add up to zero."
        )
    return caveats


def _format_equation(model: Model) -> str:
    """Return the equation, with the names of the classes that its first paragraph refers to by position."""
    formula, separator, scores = equation(model).partition("\n\n")
    if model.family.output_kind == "labels" and model.family.arrangement != "classes":
        formula += f"\nclasses, in order: {', '.join(map(str, model.classes_))}"
    return formula + separator + scores


def _format_answer_formula(model: Model) -> str:
    """Return the first paragraph of the equation. Dropping the terms avoids formatting thousands of them."""
    return _format_equation(replace(model, terms=Terms(model.schema, []), weights=model.weights[:, :1])).partition(
        "\n\n"
    )[0]


def _build_weight_table(result: Result) -> PageTable:
    """List the intercepts, then the terms by decreasing effect across the domain."""
    model = result.model
    has_minor_terms = model.schema.container == "text" or is_flexible(model)
    table = result.build_table(_MAX_MINOR_WEIGHT_COUNT if has_minor_terms else _MAX_WEIGHT_COUNT)
    term_ranges = dict(zip(model.term_names, np.ptp(model.terms.ranges, axis=0).tolist(), strict=True))
    coefficient_column = table.headings.index("Coefficient")
    effects = [
        [float(cell) * term_ranges[row[0]] for cell in row[coefficient_column:]] if term_ranges.get(row[0]) else []
        for row in table.cells
    ]
    order = sorted(range(len(effects)), key=lambda index: -abs(effects[index][0]) if effects[index] else -math.inf)
    max_effect = max((abs(effect[0]) for effect in effects if effect), default=0) or 1.0
    units = {item.name: item.unit for item in model.schema.inputs if item.unit}
    rows = []
    for index in order:
        name, *cells = table.cells[index]
        note = f"per {units[name]}" if name in units else "The name is shortened." if name.endswith(" …") else ""
        rows.append(PageRow((name, *cells), note=note, bar=_build_effect_bar(effects[index], max_effect)))
    parameter_count = model.weights.size
    if model.family.arrangement == "ordered":  # the scores share their slopes
        parameter_count -= (len(model.weights) - 1) * len(model.terms)
    return PageTable(
        tuple(_HEADINGS.get(heading, heading) for heading in table.headings),
        rows,
        describe_omission(parameter_count - len(rows), "coefficients, all with smaller effects", "result.json"),
        "Effect on the score",
    )


def _build_effect_bar(effect: list[float], max_effect: float) -> Bar | None:
    """`effect` is a value and optionally its bounds. Zero is at the centre of the cell."""
    if not effect:
        return None
    value, *bounds = np.clip(50 + 45 * np.array(effect) / max_effect, 0, 100).round(1).tolist()
    return Bar(min(value, 50), max(value, 50), (bounds[0], bounds[1]) if bounds else None, value < 50)


def _build_scorecard(model: Model) -> Scorecard | None:
    if model.terms.is_linear_in_inputs or len(model.terms) > _MAX_CARD_TERM_COUNT:
        return None
    if (points_rows := points_table(model)) is None:
        return None
    base, *bins = points_rows
    rows = [PageRow(("Starting points", "every row", _format_points(base.points)), is_emphasised=True)]
    rows += [
        PageRow((format_input_name(row.input, model.schema[row.input].unit), row.bin, _format_points(row.points)))
        for row in bins
    ]
    return Scorecard(PageTable(("Input", "Applies to", "Points"), rows), _describe_example(model, base, bins))


def _describe_example(model: Model, base: PointsRow, bins: list[PointsRow]) -> str:
    last_points = {row.input: row.points for row in bins}
    points = [base.points, *last_points.values()]
    score = np.array([[math.fsum(points)]])
    if model.family.output_kind == "labels":
        answer = str(model.classes_[model.compute_outputs(score).argmax()])
    else:
        answer = format_decimal(float(model.compute_link_outputs(score)[0, -1]) * model.unit, 6)
    total = " + ".join(map(_format_points, points)).replace("+ -", "− ")
    return (
        f"For example, if the last line of each input applies, the score is {total} = {_format_points(score[0, 0])}, "
        f"and the formula gives {answer}."
    )


def _format_points(points: float) -> str:
    return format_decimal(points, _POINTS_DIGIT_COUNT)
