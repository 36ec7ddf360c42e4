"""A workbook's answer cell as a target. The file is read once and recalculated in memory."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

import numpy as np

from unlogit.answers.identity import Identity, compute_digest
from unlogit.answers.reply_parser import pack_numeric_replies
from unlogit.inputs.schema import Schema
from unlogit.targets.interface import Replies
from unlogit.targets.local.output_table import reject_rows
from unlogit.targets.local.table_target import TableTarget
from unlogit.targets.local.workbook_cells import InputLocator, convert_to_cell_value, resolve_reference
from unlogit.targets.local.workbook_engine import Cell, WorkbookEngine, describe_error
from unlogit.utils.disk import FilePath, open_binary
from unlogit.utils.errors import InputError, shorten_repr

_REFERENCE = re.compile(r"(.+?\.xls[xm])#(.+)", re.IGNORECASE)
# Finding where an error value arose costs more than a row, so it is done for this many rows of a batch.
_MAX_TRACED_ERROR_COUNT = 10


class Workbook(TableTarget):
    """A workbook's answer cell: "book.xlsx#B4", "book.xlsx#Sheet!B4" or "book.xlsx#DefinedName".

    cells: the cell of each input that its label or a defined name does not identify, such as {"age": "B2"}. An empty
        string means that the workbook does not use the input.
    timeout: the seconds that one batch may take. By default 60.
    batch_size: the maximum number of rows in one batch. By default 250.
    """

    default_batch_size = 250

    def __init__(
        self,
        reference: FilePath,
        cells: Mapping[str, str] | None = None,
        *,
        timeout: float | None = None,
        batch_size: int | None = None,
    ) -> None:
        super().__init__(timeout, batch_size)
        self.name = os.fspath(reference)
        if not (match := _REFERENCE.fullmatch(self.name)):
            raise InputError(
                f"{shorten_repr(self.name)} does not name a workbook's answer cell. Save the file as .xlsx, and add "
                "the cell: book.xlsx#B4, book.xlsx#Sheet1!B4 or book.xlsx#DefinedName."
            )
        if not (isinstance(cells, Mapping | None) and all(isinstance(cell, str) for cell in (cells or {}).values())):
            raise InputError(f"cells must map inputs to addresses, such as {{'age': 'B2'}}, got {shorten_repr(cells)}.")
        self.source_path, self._references = Path(match[1]), dict(cells or {})
        with open_binary(self.source_path) as file:
            content = file.read()
        self._digest, self._engine = compute_digest(content), WorkbookEngine(content, match[1])
        self._answer_cell = resolve_reference(self._engine, match[2])
        if self._answer_cell not in self._engine.formulas:
            raise InputError(f"{match[1]} has no formula in {self._answer_cell}. Name the cell that has the answer.")
        self._precedents = self._engine.trace_precedents(self._answer_cell)
        with self._enforce_timeout(self._engine.cancel, 1):
            self._notes = self._engine.verify_formulas(self._answer_cell, self._precedents)
        self._locator = InputLocator(self._engine, self._answer_cell, self._precedents)
        # The inputs that were last located, and their cells. Copies of this target share the engine, and so this too.
        self._cells_by_names: dict[tuple[str, ...], dict[str, Cell]] = {}

    @override
    def restrict_schema(self, schema: Schema) -> Schema:
        self._locate_inputs(schema)  # so that an unknown cell is reported before a run starts
        return schema

    @override
    def compute_identity(self, schema: Schema) -> Identity:
        cells = sorted(self._locate_inputs(schema).items())
        return Identity({"workbook": self._digest, "input cells": compute_digest(repr(cells))})

    @override
    def get_options(self) -> dict[str, str]:
        return {f"cell {name}": reference for name, reference in self._references.items()}

    @override
    def get_notes(self) -> list[str]:
        notes = list(self._notes)
        for cells in self._cells_by_names.values():
            notes.append(f"The input cells: {', '.join(f'{name} = {cell}' for name, cell in cells.items())}.")
            notes += [
                f"{self._answer_cell} does not depend on {cell}, the cell of {name}."
                for name, cell in cells.items()
                if not self._precedents.may_include(cell)
            ]
        return notes

    @override
    def _score_table(self, schema: Schema, inputs: Any) -> list[Replies]:
        cells, engine = self._locate_inputs(schema), self._engine
        columns = [self._convert_column(schema, name, inputs[name].to_pylist(), cell) for name, cell in cells.items()]
        answers, rejections = dict[int, Any](), list[Replies]()
        engine.reset_cancellation()
        with self._enforce_timeout(engine.cancel, len(inputs)):
            for row_index in range(len(inputs)):
                engine.write_cells(cells.values(), [column[row_index] for column in columns])
                value = engine.evaluate_cell(self._answer_cell)
                if reason := self._describe_rejection(value, len(rejections) < _MAX_TRACED_ERROR_COUNT):
                    rejections += reject_rows(np.array([row_index]), reason)
                else:
                    answers[row_index] = value
        if not answers:
            return rejections
        return [Replies(np.array(list(answers)), pack_numeric_replies(list(answers.values()))), *rejections]

    def _locate_inputs(self, schema: Schema) -> dict[str, Cell]:
        if schema.container == "text":
            raise InputError(f"{self.name} cannot score texts. Give a table of inputs, with a column for each cell.")
        if (names := tuple(schema.names)) not in self._cells_by_names:
            cells = self._locator.locate_inputs(list(schema.inputs), self._references)
            written_cells = [cell for previous in self._cells_by_names.values() for cell in previous.values()]
            self._engine.write_cells(written_cells, map(self._engine.stored_values.get, written_cells))
            self._cells_by_names.clear()
            self._cells_by_names[names] = cells
        return self._cells_by_names[names]

    def _convert_column(self, schema: Schema, name: str, values: list[Any], cell: Cell) -> list[Any]:
        item, stored_value = schema[name], self._engine.stored_values.get(cell)
        if item.kind != "categorical" and not item.is_binary:
            return values
        return [convert_to_cell_value(value, stored_value, item.is_binary) for value in values]

    def _describe_rejection(self, value: Any, should_trace: bool) -> str | None:
        if error := describe_error(value):
            origin = self._engine.find_error_origin(self._answer_cell) if should_trace else self._answer_cell
            detail = f", from {shorten_repr(self._engine.formulas[origin], 80)} in {origin}" if should_trace else ""
            return f"{self._answer_cell} is {error}{detail}."
        if value is None or value == "" or (isinstance(value, float) and not math.isfinite(value)):
            return f"{self._answer_cell} is empty or not finite."
        return None
