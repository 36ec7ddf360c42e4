"""Finding the cell of each input in a workbook.

A label is not enough: a model's coefficients and lookup tables have the same labels as its inputs. So a cell must also
be read by the answer, and hold a value that the input could have.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from unlogit.inputs.input import Input
from unlogit.inputs.spelling import find_name, match_label, normalise_name_spelling
from unlogit.targets.local.workbook_engine import Cell, Precedents, WorkbookEngine, parse_address
from unlogit.utils.errors import InputError, shorten_repr

# A unit, a note or a merged label can lie between a label and its value.
_MAX_LABEL_DISTANCE = 3
# A unit in brackets, and punctuation.
_LABEL_DECORATION = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|[:?*=.-]")
# The cell's own value may lie outside the examples' range by this factor. Empirical.
_RANGE_FACTOR = 2
_TRUTH_WORDS = (("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("0", "1"))
_MAX_LISTED_COUNT = 8


def resolve_reference(engine: WorkbookEngine, reference: str, default_sheet: str = "") -> Cell:
    """Return the cell that an address or a defined name refers to.

    An address without a sheet is on `default_sheet`, or else on the only sheet that has a formula there.
    """
    reference = reference.strip()
    cells = [cell for name, cell in engine.list_named_cells() if name.casefold() == reference.casefold()]
    if not cells:
        if (cell := parse_address(reference)) is None:
            names = sorted({name for name, _ in engine.list_named_cells()})
            raise InputError(
                f"{shorten_repr(reference)} is not a cell of {engine.source}. Give an address such as B4 or Sheet1!B4"
                + (f", or one of the defined names {shorten_repr(names)}." if names else ".")
            )
        sheet = (cell.sheet or default_sheet).casefold()
        cells = [cell._replace(sheet=name) for name in engine.sheet_names if sheet in ("", name.casefold())]
        if not cells:
            raise InputError(f"{engine.source} has no sheet {cell.sheet!r}. Use one of {engine.sheet_names}.")
        cells = [cell for cell in cells if cell in engine.formulas] or cells[:1]
    if len(cells) > 1:
        raise InputError(f"{reference} is ambiguous in {engine.source}. Give one of {_format_cells(cells)}.")
    return cells[0]


class InputLocator:
    def __init__(self, engine: WorkbookEngine, answer_cell: Cell, precedents: Precedents) -> None:
        self._engine, self._answer_cell, self._precedents = engine, answer_cell, precedents
        self._label_cells, self._named_cells = defaultdict[str, list[Cell]](list), defaultdict[str, list[Cell]](list)
        for cell, value in engine.stored_values.items():
            if isinstance(value, str):
                self._label_cells[_normalise_label(value)].append(cell)
        for name, cell in engine.list_named_cells():
            self._named_cells[_normalise_label(name)].append(cell)

    def locate_inputs(self, inputs: list[Input], references: Mapping[str, str]) -> dict[str, Cell]:
        """Return each input's cell. `references` gives some, where an empty one means that the input has no cell."""
        names = [item.name for item in inputs]
        given = {find_name(name, names, "--cell", "input"): reference for name, reference in references.items()}
        label_cells = {cell for name in names for cell in self._label_cells.get(_normalise_label(name), ())}
        cells, problems = dict[str, Cell](), list[str]()
        for item in inputs:
            try:
                if item.name not in given:
                    cells[item.name] = self._find_cell(item, label_cells)
                elif given[item.name].strip():
                    cell = resolve_reference(self._engine, given[item.name], self._answer_cell.sheet)
                    cells[item.name] = self._require_constant(cell)
            except InputError as error:
                problems.append(f"\n  {item.name}: {error}")
        names_by_cell = dict[Cell, str]()
        for name, cell in cells.items():
            if (other_name := names_by_cell.setdefault(cell, name)) != name:
                problems.append(f"\n  {name}: {cell} is also the cell of {other_name}.")
        if problems:
            remainder = f"\n  and {len(problems) - _MAX_LISTED_COUNT} more" * (len(problems) > _MAX_LISTED_COUNT)
            raise InputError(
                f"Cannot tell which cells of {self._engine.source} hold these inputs:"
                f"{''.join(problems[:_MAX_LISTED_COUNT])}{remainder}\nGive each with --cell NAME=B2, or with --cell "
                'NAME= if the workbook does not use it (in Python, unlogit.Workbook(..., cells={"NAME": "B2"})).'
            )
        return cells

    def _find_cell(self, item: Input, label_cells: set[Cell]) -> Cell:
        key = _normalise_label(item.name)
        named_cells = self._named_cells.get(key, [])
        labelled_cells = [
            cell for label in self._label_cells.get(key, ()) for cell in self._iterate_neighbours(label, label_cells)
        ]
        if not named_cells and key not in self._label_cells:
            raise InputError("no label or defined name matches it.")
        read_cells = [cell for cell in dict.fromkeys([*named_cells, *labelled_cells]) if self._is_read(cell)]
        constants = [cell for cell in read_cells if cell not in self._engine.formulas]
        candidates = [cell for cell in constants if self._is_plausible(item, cell)]
        for preferred_cells in (named_cells, self._precedents.single_cells):
            candidates = [cell for cell in candidates if cell in preferred_cells] or candidates
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise InputError(f"its label is ambiguous: it could be {_format_cells(candidates)}.")
        for cell in read_cells:
            self._require_constant(cell)
        if constants:
            value = shorten_repr(self._engine.stored_values.get(constants[0]), 60)
            raise InputError(f"{constants[0]} has its name, but holds {value}, which is unlike the input's values.")
        location = _format_cells(named_cells or self._label_cells[key])
        raise InputError(
            f"its name is at {location}, but {self._answer_cell} depends on no single cell there or beside it."
        )

    def _iterate_neighbours(self, label: Cell, label_cells: set[Cell]) -> Iterator[Cell]:
        """Yield the cells to the right of `label`, and the one below it unless that starts a table's column."""
        for distance in range(1, _MAX_LABEL_DISTANCE + 1):
            if (cell := label._replace(column=label.column + distance)) in label_cells:
                break
            yield cell
            if cell in self._engine.formulas:
                break
        below, second_below = (label._replace(row=label.row + distance) for distance in (1, 2))
        is_table = (
            below not in self._precedents.single_cells
            and second_below in self._engine.stored_values
            and second_below not in self._engine.formulas
            and self._is_read(second_below)
        )
        if below not in label_cells and not is_table:
            yield below

    def _is_read(self, cell: Cell) -> bool:
        is_filled = cell in self._engine.stored_values or cell in self._engine.formulas
        return cell in self._precedents.cells or (is_filled and not self._precedents.is_complete)

    def _is_plausible(self, item: Input, cell: Cell) -> bool:
        value = self._engine.stored_values.get(cell)
        if value is None:
            return True
        if item.kind == "categorical":
            is_text_input = isinstance(value, str) and cell in self._precedents.single_cells
            return is_text_input or match_label(str(value), item.levels) is not None
        if item.is_binary:
            return match_label(str(value), (0, 1)) is not None
        if isinstance(value, str | bool) or (item.kind == "integer" and value % 1):
            return False
        low, high = (
            min(item.low / _RANGE_FACTOR, item.low * _RANGE_FACTOR),
            max(item.high / _RANGE_FACTOR, item.high * _RANGE_FACTOR),
        )
        return value == 0 or value in item.special or low <= value <= high

    def _require_constant(self, cell: Cell) -> Cell:
        if formula := self._engine.formulas.get(cell):
            raise InputError(f"{cell} holds the formula {shorten_repr(formula, 60)}, but an input must be a constant.")
        return cell


def convert_to_cell_value(value: Any, stored_value: Any, is_binary: bool) -> Any:
    """Return a category or flag in the type of the cell's `stored_value`. In a formula, TRUE, 1 and "1" all differ."""
    if value is None or stored_value is None:
        return value
    if isinstance(stored_value, str):
        pair = next((pair for pair in _TRUTH_WORDS if stored_value.strip().lower() in pair), None)
        return pair[int(value)] if pair and is_binary and not isinstance(value, str) else str(value)
    if isinstance(stored_value, bool):
        index = match_label(str(value), (0, 1))
        return value if index is None else bool(index)
    with suppress(ValueError):
        return float(value)
    return value


def _normalise_label(text: str) -> str:
    return normalise_name_spelling(_LABEL_DECORATION.sub("", text))


def _format_cells(cells: list[Cell]) -> str:
    return " or ".join(map(str, cells[:_MAX_LISTED_COUNT]))
