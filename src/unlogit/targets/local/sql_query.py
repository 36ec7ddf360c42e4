"""A SQL query as a target, run in an embedded DuckDB that has no access to files, the network or extensions.

SQL promises no row order, and a query need not select a key. So the query runs inside a lateral join, in which its
table holds one row at a time. DuckDB decorrelates that join, so it costs little more than the query itself.
"""

import os
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self, override

import duckdb
import numpy as np
import pyarrow as pa

from unlogit.answers.identity import Identity, compute_digest
from unlogit.answers.reply_parser import convert_to_replies
from unlogit.answers.transcript import to_reply_list
from unlogit.inputs.schema import Schema
from unlogit.targets.interface import Replies
from unlogit.targets.local.output_table import (
    ECHO_CHECK_ROW_COUNT,
    build_replies,
    drop_echoed_inputs,
    is_numeric,
    list_answer_columns,
    reject_rows,
    require_answer_column,
)
from unlogit.targets.local.sql_text import DIALECTS, INPUT_TABLE, parse_query
from unlogit.targets.local.table_target import ScoringError, TableTarget
from unlogit.utils.disk import FilePath
from unlogit.utils.encoding import read_text
from unlogit.utils.errors import InputError, TargetError, shorten_repr

MAX_QUERY_BYTES = 2**22
_MEMORY_LIMIT = "2GiB"
# See "Securing DuckDB" in its operations manual. Without a temporary directory, nothing spills to disk.
_CONFIGURATION = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": _MEMORY_LIMIT,
    "lock_configuration": True,
}
_ROW_TABLE, _ROW_INDEX = "unlogit_rows", "unlogit_row_index"
_MISSING_COLUMN = re.compile(r'(?:Referenced column|does not have a column named|Column) (?:"(.+?)"|(.+?) not found)')
# The answer columns of unlogit's own export, which also selects its intermediate values.
_EXPORTED_ANSWER, _EXPORTED_LABEL = re.compile(r"model_+answer(_\d+)?"), re.compile(r"model_+label")
# The number of rows on which the query is checked against a run on all of them at once.
_CHECK_ROW_COUNT = 200
# The two runs may add in different orders. Empirical.
_CHECK_TOLERANCE = 1e-9
_DIALECT_ADVICE = (
    f"If it is not written for DuckDB, add a line such as `-- dialect: tsql`, with one of {', '.join(DIALECTS)}."
)


class SqlQuery(TableTarget):
    """A file with one `SELECT` from the table `inputs`, which has a column for each input.

    timeout: the seconds that one batch may take. By default 60.
    batch_size: the maximum number of rows in one batch. By default 50,000.
    """

    def __init__(self, path: FilePath, *, timeout: float | None = None, batch_size: int | None = None) -> None:
        super().__init__(timeout, batch_size)
        self.name, self.source_path = os.fspath(path), Path(path)
        if os.path.isfile(path) and (size := os.path.getsize(path)) > MAX_QUERY_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit is {MAX_QUERY_BYTES:,}. Keep only the query in it.")
        text = read_text(path)
        self._digest, self._query = compute_digest(text), parse_query(text, self.name)
        self._connection: Any = None
        self._require_single_select()
        # Columns such as an id, which the query names but the inputs lack.
        self._placeholder_names: list[str] = []
        self._column_names: list[str] = []
        self._has_integer_booleans, self._checked_row_count = False, 0
        self._notes: list[str] = []

    @override
    def compute_identity(self, schema: Schema) -> Identity:
        return Identity({"query": self._digest})

    @override
    def copy_with(self, answer_path: str | None = None, rate: float | None = None) -> Self:
        target = super().copy_with(answer_path, rate)
        target._connection = None  # each copy closes its own
        return target

    @override
    def get_notes(self) -> list[str]:
        return list(self._notes)

    @override
    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    @override
    def _score_table(self, schema: Schema, inputs: Any) -> list[Replies]:
        if self._connection is None:
            self._connection = _open_connection(self._query.settings)
        connection = self._connection
        with self._enforce_timeout(connection.interrupt, len(inputs)):
            try:
                self._bind_query(connection, inputs)
                row_indices, outputs = self._run_per_row(connection, inputs)
                if self._checked_row_count < _CHECK_ROW_COUNT and len(inputs) > 1:
                    sample = inputs[:_CHECK_ROW_COUNT]
                    self._check_sample(connection, sample, outputs.filter(pa.array(row_indices < len(sample))))
                    self._checked_row_count += len(sample)
            except duckdb.Error as error:
                raise self._convert_error(error) from None
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                    raise KeyboardInterrupt from None
                raise
        require_answer_column(outputs, inputs.take(row_indices[:ECHO_CHECK_ROW_COUNT]), self.name)
        is_export = any(map(_EXPORTED_ANSWER.fullmatch, outputs.column_names)) and self.answer_path is None
        reason = "The query's answer is NULL or not finite."
        dropped_indices = np.setdiff1d(np.arange(len(inputs)), row_indices, assume_unique=True)
        return [
            *build_replies(outputs, row_indices, self.answer_path, not is_export, reason),
            *reject_rows(dropped_indices, "The query returned no row for it: a WHERE or an inner join drops it."),
        ]

    def _require_single_select(self) -> None:
        with closing(_open_connection({})) as connection:
            try:
                statement_types = [item.type.name for item in connection.extract_statements(self._query.sql)]
            except duckdb.Error as error:
                raise InputError(
                    f"DuckDB cannot parse {self.name}. {_summarise_error(error)}\n{_DIALECT_ADVICE}"
                ) from None
        if statement_types != ["SELECT"]:
            found = f"has the statements {shorten_repr(statement_types)}" if statement_types else "is empty"
            raise InputError(f"{self.name} {found}. It must hold exactly one SELECT from {INPUT_TABLE}.")

    def _bind_query(self, connection: Any, inputs: Any) -> None:
        """Register `inputs`, and adapt that table until the query binds to it."""
        while True:
            self._register_rows(connection, inputs)
            try:
                self._column_names = connection.sql(self._format_query()).columns
                return
            except duckdb.BinderException as error:
                name = match[1] or match[2] if (match := _MISSING_COLUMN.search(str(error))) else None
                if name and name not in self._placeholder_names and self._query.is_passed_through(name):
                    self._placeholder_names.append(name)
                elif name:
                    raise InputError(
                        f"{self.name} reads the column {name!r}, which is not one of the inputs "
                        f"{shorten_repr(inputs.column_names)}. Add it to the rows, or keep it with --keep."
                    ) from None
                elif "BOOLEAN" in str(error) and not self._has_integer_booleans:
                    self._has_integer_booleans = True  # as in engines that compute with flags
                else:
                    raise

    def _register_rows(self, connection: Any, inputs: Any) -> None:
        columns = dict(zip(inputs.column_names, inputs.columns, strict=True))
        if self._has_integer_booleans:
            columns |= {name: item.cast(pa.int32()) for name, item in columns.items() if item.type == pa.bool_()}
        row_indices = np.arange(len(inputs))
        # Negative, so that they match no id that the query lists.
        placeholders = dict.fromkeys(self._placeholder_names, row_indices - len(inputs))
        connection.register(_ROW_TABLE, pa.table(placeholders | columns | {_ROW_INDEX: row_indices}))

    def _format_query(self, row_filter: str = "") -> str:
        table_name = self._query.table_name.replace('"', '""')
        return (
            f'WITH "{table_name}" AS (SELECT * EXCLUDE ({_ROW_INDEX}) FROM {_ROW_TABLE} AS unlogit_source {row_filter})'
            f"\nSELECT * FROM (\n{self._query.sql}\n)"
        )

    def _run_per_row(self, connection: Any, inputs: Any) -> tuple[Any, Any]:
        """Return the index of the input row behind each output row, and the outputs."""
        subquery = self._format_query(f"WHERE unlogit_source.{_ROW_INDEX} = unlogit_keys.{_ROW_INDEX}")
        result = connection.sql(
            f"SELECT * FROM (SELECT {_ROW_INDEX} FROM {_ROW_TABLE}) AS unlogit_keys, LATERAL ({subquery}) "
            f"LIMIT {len(inputs) + 1}"
        ).to_arrow_table()
        row_indices = result.column(0).to_numpy()
        if len(np.unique(row_indices)) < len(row_indices):
            raise ScoringError(
                f"{self.name} returns several rows for one input row, so its answer is ambiguous. Check that each join "
                "matches at most one row of its lookup table."
            )
        return row_indices, self._select_outputs(result.remove_column(0), inputs.column_names)

    def _select_outputs(self, result: Any, input_names: list[str]) -> Any:
        """Return the columns of `result` that may hold the answer, in types that a reply can have."""
        result = result.rename_columns(self._column_names)  # an unnamed column's name varies with the settings
        hidden = {name.casefold() for item in self._placeholder_names for name in self._query.list_output_names(item)}
        names = [name for name in result.column_names if name.casefold() not in hidden]
        if self.answer_path is None:
            exported_names = list(filter(_EXPORTED_ANSWER.fullmatch, names))
            names = exported_names or list(filter(_EXPORTED_LABEL.fullmatch, names)) or names
        if not names:
            raise InputError(f"{self.name} selects only {', '.join(sorted(hidden))}, which the inputs lack. Add them.")
        # DuckDB renames the second of two columns named `score` to `score_1`.
        new_names = [
            stem if (stem := name.removesuffix("_1")) in input_names and stem in names else name for name in names
        ]
        outputs = drop_echoed_inputs(result.select(names).rename_columns(new_names), input_names, self.answer_path)
        return pa.table(list(map(_convert_column, outputs.columns)), names=outputs.column_names)

    def _check_sample(self, connection: Any, sample: Any, per_row_outputs: Any) -> None:
        """Run the query on the whole `sample`, to detect answers that depend on other rows or on the engine."""
        outputs = self._run_plain_query(connection, sample)
        if not self._has_all_answers(self._run_plain_query(connection, sample), outputs):
            return  # the answers are random
        if not self._has_all_answers(per_row_outputs, outputs):
            raise InputError(
                f"The answer of {self.name} to a row depends on the other rows, through an aggregate or a window "
                "function over the inputs. Replace that statistic with the constant that production uses."
            )
        if self._query.dialect is None and "/" in self._query.sql and not self._notes:
            with (
                closing(_open_connection({"integer_division": True})) as other_connection,
                self._enforce_timeout(other_connection.interrupt, len(sample)),
                suppress(duckdb.Error),
            ):
                if not self._has_all_answers(self._run_plain_query(other_connection, sample), outputs):
                    self._notes.append(
                        f"{self.name} divides integers. DuckDB keeps the fraction, but PostgreSQL, SQL Server and "
                        "SQLite truncate it. If it runs on one of those, add a line such as `-- dialect: postgres`."
                    )

    def _run_plain_query(self, connection: Any, inputs: Any) -> Any:
        self._register_rows(connection, inputs)
        result = connection.sql(self._format_query()).limit(len(inputs)).to_arrow_table()
        return self._select_outputs(result, inputs.column_names)

    def _has_all_answers(self, outputs: Any, expected_outputs: Any) -> bool:
        """Whether each answer in `expected_outputs` occurs in `outputs`. DISTINCT or LIMIT may have removed others."""
        for name in list_answer_columns(expected_outputs, self.answer_path):
            column, expected = outputs[name].drop_null(), expected_outputs[name].drop_null()
            if is_numeric(expected):
                values, expected_values = column.to_numpy(), expected.to_numpy()[:, None]
                is_equal = np.isclose(values, expected_values, _CHECK_TOLERANCE, _CHECK_TOLERANCE**2, equal_nan=True)
                if not is_equal.any(axis=1).all():
                    return False
            elif not set(map(repr, expected.to_pylist())) <= set(map(repr, column.to_pylist())):
                return False
        return True

    def _convert_error(self, error: Exception) -> Exception:
        if isinstance(error, duckdb.PermissionException) or "extension" in str(error):
            return InputError(
                f"{self.name} runs without access to files, the network and extensions. {_summarise_error(error)}\n"
                f"Read the rows from {INPUT_TABLE}, and write lookup tables into the query as VALUES."
            )
        if isinstance(error, duckdb.OutOfMemoryException):
            return TargetError(f"{self.name} needs more than the limit of {_MEMORY_LIMIT}. Lower --batch-size.")
        if isinstance(error, duckdb.CatalogException | duckdb.ParserException):
            return InputError(f"DuckDB cannot run {self.name}. {_summarise_error(error)}\n{_DIALECT_ADVICE}")
        # A type error can be due to the spelling of one input, so it counts as a failure on a row.
        is_type_error = isinstance(error, duckdb.BinderException)
        advice = _DIALECT_ADVICE if is_type_error else "Fix the query, or narrow the inputs to rows that it can answer."
        return ScoringError(f"{self.name} failed. {_summarise_error(error)}\n{advice}")


def _open_connection(settings: Mapping[str, bool | str]) -> Any:
    return duckdb.connect(config={**settings, **_CONFIGURATION})


def _convert_column(column: Any) -> Any:
    if pa.types.is_decimal(column.type):
        # Arrow's direct cast does not always give the nearest float, which would hide the rounding of the answers.
        numbers = column.cast(pa.string()).cast(pa.float64())
        with suppress(pa.ArrowInvalid):
            return numbers if column.type.scale else numbers.cast(pa.int64())
        return numbers
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64())
    is_text = pa.types.is_temporal(column.type) or pa.types.is_dictionary(column.type)
    if is_text or pa.types.is_binary(column.type):
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_nested(column.type):
        return pa.array(to_reply_list(convert_to_replies(column)))
    return column


def _summarise_error(error: Exception) -> str:
    """Return DuckDB's message without its lists of candidates and its excerpt, whose line numbers are shifted."""
    return str(error).splitlines()[0][:500]
