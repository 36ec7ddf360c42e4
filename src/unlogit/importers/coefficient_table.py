"""Reading and writing a model as a table of coefficients or points: unlogit's exports, and documented models."""

import json
import math
import re
from collections import defaultdict
from typing import Any

import numpy as np

from unlogit.answers.answers import Layout
from unlogit.importers.bands import Coefficient
from unlogit.importers.coefficient_rows import REFERENCE_NOTE, read_table_contents
from unlogit.importers.design_names import DesignNameParser
from unlogit.importers.documented_model import DocumentedModel
from unlogit.importers.model_statement import HAZARD_NOTE, ModelStatement
from unlogit.importers.reference_terms import insert_reference_terms
from unlogit.importers.table_columns import Measure, select_columns
from unlogit.importers.term_rows import get_intercept_name
from unlogit.inputs.input import Input, Label
from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import match_label, normalise_spelling
from unlogit.models.formula.syntax import NUMBER_PATTERN
from unlogit.models.links import LINKS, Link
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.models.transforms import OutputTransform
from unlogit.results.result import Bounds
from unlogit.serialization.model_parts import decode_transform, encode_part
from unlogit.tables.fixed_header import format_labels, get_cell_texts, parse_labels
from unlogit.tables.formats import read_sheet, write_table
from unlogit.tables.sheet import Sheet
from unlogit.utils.disk import FilePath
from unlogit.utils.errors import InputError, shorten_repr

_LINK_ALIASES = {"logistic": "logit", "linear": "identity", "points": "identity", "multinomial": "softmax"}
# What the heading of the numbers says about the link of a single score.
_STATEMENTS_BY_MEASURE: dict[Measure, ModelStatement] = {
    "points": ModelStatement(LINKS["identity"], is_link_stated=False),
    "odds ratio": ModelStatement(LINKS["logit"]),
    "rate ratio": ModelStatement(LINKS["log"]),
    "hazard ratio": ModelStatement(LINKS["log"], is_link_stated=False, notes=(HAZARD_NOTE,)),
}


def write_coefficients(model: Model, bounds: Bounds | None, path: FilePath, overwrite: bool = False) -> None:
    """Write one row per term and class. Reference levels and bins have the coefficient 0, as in a points table."""
    listed_terms = insert_reference_terms(model.terms)
    names = [get_intercept_name(model.schema), *Terms(model.schema, [term for term, _ in listed_terms]).names]
    column_indices = [0, *(None if term_index is None else term_index + 1 for _, term_index in listed_terms)]
    arrays = [model.weights] if bounds is None else [model.weights, bounds.low, bounds.high]
    numbers, bound_padding = np.stack(arrays, axis=-1).tolist(), [None] * (3 - len(arrays))
    has_shared_slopes = model.family.has_shared_slopes
    rows: list[list[Any]] = []
    for score_index, label in enumerate(model.score_names):
        for name, column_index in zip(names, column_indices, strict=True):
            is_shared_slope = has_shared_slopes and column_index != 0
            if is_shared_slope and score_index > 0:
                break
            cells = (
                [0, None, None, REFERENCE_NOTE]
                if column_index is None
                else [*numbers[score_index][column_index], *bound_padding, None]
            )
            has_class = len(numbers) > 1 and not is_shared_slope
            rows.append([name, label if has_class else None, *cells, None, None, None])
    rows[0][-3:] = model.family.family, model.unit, format_labels(model.layout.classes) or None
    header = ["term", "class", "coefficient", "low", "high", "note", "link", "unit", "classes"]
    if (weighting := model.weighting) is not None:
        header += ["idf", "weighting"]
        idf = dict(zip(model.term_names, weighting.idf.tolist(), strict=True))
        rows = [[*row, idf.get(row[0]), weighting.description if row is rows[0] else None] for row in rows]
    if model.transforms:
        header.append("transforms")
        cell = json.dumps([encode_part(transform) for transform in model.transforms])
        rows = [[*row, cell if row is rows[0] else None] for row in rows]
    write_table(path, header, rows, overwrite)


def read_coefficients(path: FilePath, schema: Schema) -> DocumentedModel:
    return build_documented_model(read_sheet(path, as_text=True), ModelStatement(), schema)


def build_documented_model(table: Sheet, statement: ModelStatement, schema: Schema) -> DocumentedModel:
    """Build the model of a sheet of strings. `statement` is what the document says outside that sheet."""
    columns = select_columns(table)
    sheet = columns.sheet
    contents = read_table_contents(sheet, columns.measure, schema)
    coefficients = [*contents.coefficients, *_parse_offsets(statement.offsets, sheet.source, schema)]
    notes = [*sheet.notes, *columns.notes, *statement.notes, *contents.notes]
    class_names = list(dict.fromkeys(coefficient.score_name for coefficient in coefficients if coefficient.score_name))
    if (statement.omits_reference_class or columns.omits_reference_class) and class_names:
        # The document does not name the reference class, so the classes are identified by position.
        link, is_link_stated, classes = LINKS["softmax" if len(class_names) > 1 else "logit"], True, ()
        score_count = len(class_names) + 1 if len(class_names) > 1 else 1
        score_indices = {name: index for index, name in enumerate(class_names, score_count - len(class_names))}
        notes.append(f"The classes are, in order, the reference class and {shorten_repr(class_names, 200)}.")
    else:
        link_statement = _select_link(sheet, statement, columns.measure, len(class_names))
        link = link_statement.link or LINKS["softmax" if len(class_names) > 1 else "logit"]
        is_link_stated = link_statement.link is not None and link_statement.is_link_stated
        classes = tuple(parse_labels(_read_model_setting(sheet, "classes"))) or _infer_classes(class_names, link)
        score_count = _count_scores(classes, class_names, link)
        score_indices = _map_score_indices(sheet, class_names, classes, link)
        notes += link_statement.notes
    terms = list(dict.fromkeys(coefficient.term for coefficient in coefficients if coefficient.term))
    if not terms:
        raise InputError(f"{sheet.source} lists no terms of the inputs. Give a row to each term, with its coefficient.")
    column_indices = {term: index for index, term in enumerate([(), *terms])}
    weights, rounding_errors = np.zeros((2, score_count, len(column_indices)))
    for coefficient in coefficients:
        weight_index = score_indices.get(coefficient.score_name, slice(None)), column_indices[coefficient.term]
        weights[weight_index] += coefficient.weight
        rounding_errors[weight_index] += coefficient.rounding_error * statement.rounding_error_factor
    if link.output_kind == "labels":
        layout = Layout("label", classes, 0)
    elif link.arrangement == "ordered":
        layout = Layout("columns", classes, len(weights) + 1)
    else:
        layout = Layout("columns" if len(weights) > 1 else "number", classes, len(weights))
    return DocumentedModel(
        Model(
            Terms(schema, terms), link, weights, layout, _read_output_unit(sheet), transforms=_read_transforms(sheet)
        ),
        rounding_errors,
        is_link_stated,
        contents.edge_errors,
        tuple(dict.fromkeys(contents.unreachable_terms)),
        has_points=columns.measure == "points",
        notes=tuple(dict.fromkeys([*notes, *_describe_absent_intercept(coefficients, columns.measure)])),
    )


def _select_link(sheet: Sheet, statement: ModelStatement, measure: Measure, class_count: int) -> ModelStatement:
    """Prefer the column "link", then the printout's link, then what `measure` implies."""
    if link := _read_link(sheet):
        return ModelStatement(link)
    if statement.link is not None:
        return statement
    return _STATEMENTS_BY_MEASURE.get(measure, statement) if class_count < 2 or measure == "points" else statement


def _parse_offsets(offsets: tuple[str, ...], source: str, schema: Schema) -> list[Coefficient]:
    coefficients = []
    for text in offsets:
        try:
            scaled = DesignNameParser(schema).parse_name(text).term
        except InputError as error:
            raise InputError(f"{source} has the offset {shorten_repr(text)}, which is not a term. {error}") from error
        if scaled is not None:
            coefficients.append(Coefficient("", scaled.term, scaled.scale, 0.0, "formula", 0, text))
    return coefficients


def _describe_absent_intercept(coefficients: list[Coefficient], measure: Measure) -> list[str]:
    """Describe a table that seems to omit its intercept, as tables of ratios and optbinning's `intercept_based` do."""
    if measure in ("coefficient", "hazard ratio") or not all(coefficient.term for coefficient in coefficients):
        return []
    min_weights: dict[tuple[int, ...], float] = defaultdict(lambda: math.inf)
    for coefficient in coefficients:
        key = coefficient.term[0].input_indices
        min_weights[key] = min(min_weights[key], coefficient.weight)
    if measure == "points" and any(min_weights.values()):
        return []
    return ["The document has no intercept, so it is 0. If the model has one, add a row named intercept."]


def _read_model_setting(sheet: Sheet, heading: str) -> str:
    """Return the model-wide value in the column `heading`. Any row may hold it, and all that do must agree."""
    cells = get_cell_texts(sheet, heading)
    value = next(filter(None, cells), "")
    for row_index, cell in enumerate(cells):
        if cell and normalise_spelling(cell) != normalise_spelling(value):
            raise sheet.build_cell_error(
                heading, row_index, f", but an earlier row has {shorten_repr(value)}. State it once."
            )
    return value


def _read_link(sheet: Sheet) -> Link | None:
    name = normalise_spelling(_read_model_setting(sheet, "link"))
    name = _LINK_ALIASES.get(name, name)
    if name and name not in LINKS:
        raise InputError(f"{sheet.source} has the link {shorten_repr(name)}. Use one of {', '.join(LINKS)}.")
    return LINKS[name] if name else None


def _read_output_unit(sheet: Sheet) -> float:
    """Return the output unit, such as 100 for percent. A cell such as mmHg describes a term and is ignored."""
    for cell in get_cell_texts(sheet, "unit"):
        if re.fullmatch(NUMBER_PATTERN, text := normalise_spelling(cell).replace(",", ".").replace("percent", "100")):
            return float(text)
    return 1.0


def _read_transforms(sheet: Sheet) -> tuple[OutputTransform, ...]:
    text = _read_model_setting(sheet, "transforms")
    try:
        return tuple(map(decode_transform, json.loads(text or "[]")))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(
            f"{sheet.source} has the transforms {shorten_repr(text)}, which are invalid. "
            'Write them as in [{"clip": {"low": 200, "high": 900}}].'
        ) from error


def _infer_classes(class_names: list[str], link: Link) -> tuple[Label, ...]:
    """Infer the classes of a table without a `classes` cell from its class column, or return () if it cannot."""
    if len(class_names) < 2 or link.arrangement == "ordered":
        return ()
    return tuple(sorted(map(int, class_names)) if all(map(str.isdecimal, class_names)) else sorted(class_names))


def _count_scores(classes: tuple[Label, ...], class_names: list[str], link: Link) -> int:
    if link.arrangement == "ordered":
        return max(len(classes) - 1, len(class_names), 1)
    return max(len(classes), len(class_names)) if len(class_names) > 1 or link.arrangement == "classes" else 1


def _map_score_indices(sheet: Sheet, class_names: list[str], classes: tuple[Label, ...], link: Link) -> dict[str, int]:
    """Map each name in the class column to its row index in the weights. A blank class applies to every row."""
    score_count = _count_scores(classes, class_names, link)
    if link.arrangement == "classes" and (score_count < 2 or not class_names):
        raise InputError(f"{sheet.source} has the link {link.family}. Give each row's class in a column 'class'.")
    empty_model = Model(Terms(Schema([Input("")]), []), link, np.zeros((score_count, 1)), Layout(classes=classes))
    score_names = empty_model.score_names
    score_indices: dict[str, int] = {}
    if not classes and score_count <= 1:
        return score_indices
    for name in class_names:
        score_index = match_label(name, score_names)
        if score_index is None:
            row_index = get_cell_texts(sheet, "class").index(name)
            raise sheet.build_cell_error(
                "class", row_index, f". Use one of {shorten_repr(score_names)}, or correct the column 'classes'."
            )
        score_indices[name] = score_index
    return score_indices
