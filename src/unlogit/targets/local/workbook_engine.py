"""Recalculation of a workbook in memory with formualizer, and the checks that it can be trusted."""

import io
import math
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, override

import formualizer
import openpyxl
from openpyxl.utils import get_column_letter
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.utils.datetime import to_excel

from unlogit.tables.formats.workbook import MAX_UNPACKED_BYTES
from unlogit.targets.local.workbook_functions import CORRECTED_FUNCTIONS
from unlogit.utils.errors import InputError, shorten_repr

# Beyond this many precedents, every cell counts as a possible one.
_MAX_TRACED_CELLS = 100_000
# Excel stores 15 to 17 significant digits, and engines order their sums differently. Empirical.
_CACHE_RELATIVE_TOLERANCE, _CACHE_ABSOLUTE_TOLERANCE = 1e-9, 1e-12
# These compute the cells that they read.
_INDIRECT_FUNCTIONS = frozenset({"INDIRECT", "OFFSET"})
_VOLATILE_FUNCTIONS = frozenset({"NOW", "TODAY", "RAND", "RANDARRAY", "RANDBETWEEN"})
_ERROR_VALUES = {"Div": "#DIV/0!", "Na": "#N/A", "Name": "#NAME?", "Circ": "a circular reference"}
_ADDRESS = re.compile(r"(?:(?:'((?:[^']|'')+)'|(.+))!)?\$?([A-Za-z]{1,3})\$?([1-9]\d{0,6})")
_MAX_ROW, _MAX_COLUMN = 2**20, 2**14
_FUNCTION_PREFIX = re.compile(r"^(?:_xlfn\.|_xlws\.)+", re.IGNORECASE)


class Cell(NamedTuple):
    sheet: str
    row: int
    column: int

    @override
    def __str__(self) -> str:
        sheet = self.sheet if self.sheet.isidentifier() else "'" + self.sheet.replace("'", "''") + "'"
        return f"{sheet}!{get_column_letter(self.column)}{self.row}"


def parse_address(text: str) -> Cell | None:
    """Parse `B4` or `Sheet!$B$4`. Without a sheet, that field is empty."""
    if not (match := _ADDRESS.fullmatch(text)):
        return None
    row, column = coordinate_to_tuple(match[3] + match[4])
    sheet = (match[1] or "").replace("''", "'") or match[2] or ""
    return Cell(sheet, row, column) if row <= _MAX_ROW and column <= _MAX_COLUMN else None


@dataclass(frozen=True)
class Precedents:
    """The cells from which a cell is calculated."""

    cells: frozenset[Cell]
    # Those that a formula names singly, and not as part of a range.
    single_cells: frozenset[Cell]
    # False if other cells may be read too, for example through INDIRECT.
    is_complete: bool

    def may_include(self, cell: Cell) -> bool:
        return cell in self.cells or not self.is_complete


class WorkbookEngine:
    def __init__(self, content: bytes, source: str) -> None:
        self.source = source
        # The constants and the cached results of formulas, as the file stores them.
        self.stored_values: dict[Cell, Any] = {}
        self.formulas: dict[Cell, str] = {}
        self._name_definitions: dict[str, str] = {}
        try:
            byte_count = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
            if byte_count > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{source} decompresses to {byte_count:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}. Remove the "
                    "sheets that the answer does not need."
                )
            self._workbook: Any = formualizer.Workbook.from_bytes(content, enable_changelog=False)
            self._workbook.set_temporal_egress("serial")
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
                self._read_cells(content)
        except InputError:
            raise
        except Exception as error:  # neither library has one base class for a bad file
            raise InputError(f"{source} is not a readable xlsx file: {shorten_repr(error)}. Save it again.") from None
        for name, function in CORRECTED_FUNCTIONS.items():
            self._workbook.register_function(name, function, allow_override_builtin=True)
        self.sheet_names: list[str] = self._workbook.sheet_names
        self.cancel: Callable[[], None] = self._workbook.cancel
        self.reset_cancellation: Callable[[], None] = self._workbook.reset_cancel

    def _read_cells(self, content: bytes) -> None:
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
        if workbook.calculation and workbook.calculation.fullPrecision is False:
            raise InputError(
                f"{self.source} has the setting 'precision as displayed', which is not supported. Turn it off, and "
                "round with ROUND."
            )
        self.formulas = {
            cell: str(getattr(item.value, "text", item.value))
            for cell, item in _iterate_cells(workbook)
            if item.data_type == "f"
        }
        for scope in (workbook, *workbook.worksheets):
            names = getattr(scope, "defined_names", {})
            self._name_definitions |= {name.upper(): f"={item.attr_text}" for name, item in names.items()}
        for cell, item in _iterate_cells(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)):
            self.stored_values[cell] = to_excel(item.value, workbook.epoch) if item.data_type == "d" else item.value

    def list_named_cells(self) -> list[tuple[str, Cell]]:
        """Return the defined names that refer to a single cell."""
        return [
            (entry["name"], Cell(entry["sheet"], entry["start_row"], entry["start_col"]))
            for entry in self._workbook.get_named_ranges()
            if "sheet" in entry and (entry["start_row"], entry["start_col"]) == (entry["end_row"], entry["end_col"])
        ]

    def write_cells(self, cells: Iterable[Cell], values: Iterable[Any]) -> None:
        """Set constants. Text that starts with = stays text."""
        patches = defaultdict[str, list[tuple[int, int, Any]]](list)
        for (sheet, row, column), value in zip(cells, values, strict=True):
            patches[sheet].append((row, column, value))
        for sheet, patch in patches.items():
            self._workbook.set_cells(sheet, patch)

    def evaluate_cell(self, cell: Cell) -> Any:
        try:
            return self._workbook.evaluate_cell(*cell)
        except formualizer.ExcelEvaluationError as error:
            raise InputError(
                f"Cannot calculate {cell} in {self.source}: {shorten_repr(str(error))}. Replace links to other "
                "workbooks with their values, and correct undefined names."
            ) from None

    def trace_precedents(self, root: Cell) -> Precedents:
        limit = _MAX_TRACED_CELLS
        graph = self._workbook.trace(
            [str(root)],
            max_depth=limit,
            max_nodes=limit,
            max_links=10 * limit,
            max_work=100 * limit,
            range_member_budget=10 * limit,
            include_values=False,
        ).to_dict()
        single_addresses, is_complete = set[str](), not graph["truncation"]["incomplete"]
        for address, node in graph["nodes"].items():
            for link in node["links"]:
                resolution = (link["reference"]["resolution"] or {}).get("kind")
                if resolution == "Unresolved":
                    raise InputError(
                        f"{self.source}, cell {address}: the name {link['reference']['name']!r} is not defined, or its "
                        "definition is not supported. Replace it with a reference."
                    )
                is_complete &= resolution != "Formula"
                if len(link["targets"]) == 1:
                    single_addresses.add(link["targets"][0]["node"])
        cells, single_cells = (
            frozenset(filter(None, map(parse_address, item))) for item in (graph["nodes"], single_addresses)
        )
        is_indirect = any(_INDIRECT_FUNCTIONS & _list_functions(self.formulas.get(cell, "")) for cell in cells)
        return Precedents(cells, single_cells, is_complete and not is_indirect)

    def verify_formulas(self, root: Cell, precedents: Precedents) -> list[str]:
        """Raise InputError unless the unchanged workbook is calculated as its own program did. Return notes.

        An unknown function is rejected even if `root` has a value, since IFERROR or an untaken branch can hide it.
        """
        formulas = {f"cell {cell}": text for cell, text in self.formulas.items() if precedents.may_include(cell)}
        if not precedents.is_complete:
            formulas |= {f"name {name}": text for name, text in self._name_definitions.items()}
        volatile_names = set[str]()
        for location, formula in formulas.items():
            function_names = _list_functions(formula) - self._name_definitions.keys()
            volatile_names |= function_names & _VOLATILE_FUNCTIONS
            if unknown_names := sorted(name for name in function_names if not _is_supported(name)):
                raise InputError(
                    f"{self.source}, {location}: the function {unknown_names[0]} is not supported. Replace it, or run "
                    "the workbook in its own program behind a cmd: target."
                )
        cached_cells = [cell for cell in self.formulas if cell in self.stored_values]
        # Some writers store 0 as the result of every formula.
        has_cache = root in self.stored_values and any(self.stored_values[cell] != 0 for cell in cached_cells)
        if volatile_names or not has_cache:
            cause = f"uses {', '.join(sorted(volatile_names))}" if volatile_names else "has no stored results"
            return [f"{self.source} {cause}, so its recalculation was not checked against a spreadsheet program's."]
        for cell in [*(cell for cell in cached_cells if cell in precedents.cells and cell != root), root]:
            value, stored_value = self.evaluate_cell(cell), self.stored_values[cell]
            if not _is_reproduced(value, stored_value):
                raise InputError(
                    f"{self.source}, cell {cell}: {shorten_repr(self.formulas[cell])} gives "
                    f"{describe_error(value) or shorten_repr(value)}, but the file has {shorten_repr(stored_value)}. "
                    "Recalculate and save the file. If they still differ, the formula cannot be reproduced: run the "
                    "workbook in its own program behind a cmd: target."
                )
        return []

    def find_error_origin(self, root: Cell) -> Cell:
        """Return the precedent in which the error value of `root` arose."""
        visited_cells = {root}
        while True:
            addresses = self._workbook.trace([str(root)], max_depth=1, include_values=False).to_dict()["nodes"]
            cells = (cell for cell in map(parse_address, addresses) if cell in self.formulas)
            origin = next(
                (cell for cell in cells if cell not in visited_cells and describe_error(self.evaluate_cell(cell))), None
            )
            if origin is None:
                return root
            visited_cells.add(root := origin)


def describe_error(value: Any) -> str | None:
    """Return a cell's error value as a spreadsheet shows it, or None if `value` is no error."""
    if not isinstance(value, dict):
        return None
    return _ERROR_VALUES.get(value["kind"], f"#{value['kind'].upper()}!")


def _iterate_cells(workbook: Any) -> Iterator[tuple[Cell, Any]]:
    for worksheet in workbook.worksheets:
        worksheet.reset_dimensions()  # the stated size is often wrong
        for row in worksheet.iter_rows():
            yield from ((Cell(worksheet.title, item.row, item.column), item) for item in row if item.value is not None)


def _list_functions(formula: str) -> set[str]:
    code = re.sub(r"\"[^\"]*\"|'[^']*'|\[[^\[\]]*\]", " ", formula)
    names = (_FUNCTION_PREFIX.sub("", name).upper() for name in re.findall(r"(?<![\w.])([^\W\d][\w.]*)\(", code))
    return {name for name in names if not name.startswith("_XLPM.")}  # the variables of LET and LAMBDA


@cache
def _is_supported(function_name: str) -> bool:
    """formualizer does not list its functions, but only an unknown one gives #NAME?."""
    workbook = formualizer.Workbook()
    workbook.add_sheet("Sheet1")
    workbook.set_formula("Sheet1", 1, 1, f"={function_name}(1)")
    return function_name in CORRECTED_FUNCTIONS or describe_error(workbook.evaluate_cell("Sheet1", 1, 1)) != "#NAME?"


def _is_reproduced(value: Any, stored_value: Any) -> bool:
    if describe_error(value):
        return isinstance(stored_value, str) and stored_value.startswith("#")
    if isinstance(value, int | float) and isinstance(stored_value, int | float):
        return math.isclose(value, stored_value, rel_tol=_CACHE_RELATIVE_TOLERANCE, abs_tol=_CACHE_ABSOLUTE_TOLERANCE)
    return bool(value == stored_value)
