"""A program as a target: it reads a CSV on standard input, and writes one answer for each row."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any, override

import numpy as np
import pyarrow as pa

from unlogit.answers.identity import Identity
from unlogit.inputs.schema import Schema
from unlogit.targets.interface import Replies
from unlogit.targets.local.command_line import CommandLine
from unlogit.targets.local.output_table import build_replies, drop_echoed_inputs, require_answer_column
from unlogit.targets.local.process import ProcessOutput, run_process
from unlogit.targets.local.program_csv import (
    OutputFormatError,
    OutputParser,
    encode_csv,
    find_reordered_input,
)
from unlogit.targets.local.table_target import ScoringError, TableTarget, format_row_count
from unlogit.utils.errors import InputError, TargetError
from unlogit.utils.limits import MAX_REPLY_BYTES

_PREFIX = "cmd:"
# A program may repeat its input, quoted or with more digits.
_MAX_ECHO_FACTOR = 3
_MAX_STDERR_CHARACTERS = 1500


class Program(TableTarget):
    """A program that reads a CSV on standard input and writes one answer for each row. No shell is used.

    command: the program and its arguments, quoted as in a shell. `${NAME}` is read from the environment.
    timeout: the seconds that one run may take. By default 60.
    batch_size: the maximum number of rows in one run. By default 50,000.
    """

    def __init__(self, command: str, *, timeout: float | None = None, batch_size: int | None = None) -> None:
        super().__init__(timeout, batch_size)
        self._command, self._parser = CommandLine(command.removeprefix(_PREFIX)), OutputParser()
        self.name, self.source_path = _PREFIX + self._command.redacted_text, self._command.find_source_path()
        # Decided by the first output, so that every reply has the same form.
        self._has_class_column: bool | None = None

    @override
    def compute_identity(self, schema: Schema) -> Identity:
        return self._command.compute_identity()

    @override
    def _score_table(self, schema: Schema, inputs: Any) -> list[Replies]:
        output = self._run_program(inputs)
        text = output.stdout.decode("utf-8-sig", errors="replace")
        redacted_text = self._command.secrets.redact_value(text)
        try:
            outputs = self._parse_output(text, inputs)
        except OutputFormatError as error:
            # The message quotes truncated lines, in which a credential would no longer be recognised.
            problem = self._command.secrets.redact_value(str(error))
            try:
                self._parse_output(redacted_text, inputs)
            except OutputFormatError as redacted_error:
                problem = str(redacted_error)
            raise TargetError(f"{self.name} {problem}{self._format_stderr(output)}") from None
        require_answer_column(outputs, inputs, self.name)
        # A header such as 0,1 gives no more than the order of the columns.
        has_names = bool(self._parser.has_header) and outputs.column_names != list(map(str, range(outputs.num_columns)))
        if self._has_class_column is None:
            # Integers beside floats are a class and its score, which an array of outputs would not tell apart.
            self._has_class_column = set(outputs.schema.types) == {pa.int64(), pa.float64()}
        if self._has_class_column and not has_names and self.answer_path is None:
            names = [f"column_{number}" for number in range(1, outputs.num_columns + 1)]
            outputs, has_names = outputs.rename_columns(names), True
        reason = "The program wrote a missing or non-finite answer."
        parts = build_replies(outputs, np.arange(len(inputs)), self.answer_path, has_names, reason)
        return [
            self._finish_replies(part, text.lstrip().startswith(("{", "[")), redacted_text != text) for part in parts
        ]

    def _run_program(self, inputs: Any) -> ProcessOutput:
        content = encode_csv(inputs)
        max_bytes = MAX_REPLY_BYTES + _MAX_ECHO_FACTOR * len(content)
        try:
            output = run_process(self._command.arguments, content, self._timeout, max_bytes)
        except OSError as error:
            raise InputError(
                f"Cannot start {self.name}: {error.strerror}. If it is a script, check its #! line or name its "
                "interpreter."
            ) from None
        if output.has_timed_out:
            raise TargetError(self._describe_timeout(len(inputs)) + self._format_stderr(output))
        if len(output.stdout) > max_bytes:
            raise TargetError(
                f"{self.name} wrote more than the limit of {max_bytes:,} bytes for {format_row_count(len(inputs))}, "
                f"and was stopped. Write only the answers, or lower --batch-size.{self._format_stderr(output)}"
            )
        if code := output.exit_code:
            ending = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
            raise ScoringError(
                f"{self.name} {ending}. Fix the program, or narrow the inputs to rows that it can answer."
                + self._format_stderr(output)
            )
        return output

    def _parse_output(self, text: str, inputs: Any) -> Any:
        outputs = self._parser.parse_output(text, len(inputs))
        if self._parser.has_header:
            if name := find_reordered_input(outputs, inputs):
                raise OutputFormatError(
                    f"wrote the rows in another order than it read them, as its column {name!r} shows. Keep the order."
                )
            outputs = drop_echoed_inputs(outputs, inputs.column_names, self.answer_path)
        return pa.table(
            list(map(self._parser.convert_column, outputs.column_names, outputs.columns, strict=True)),
            names=outputs.column_names,
        )

    def _finish_replies(self, part: Replies, may_be_json: bool, may_hold_secret: bool) -> Replies:
        values = part.values
        if part.refused or isinstance(values, np.ndarray):
            return part
        if may_be_json:
            with suppress(ValueError, TypeError, RecursionError):
                values = list(map(json.loads, values))
        if may_hold_secret:
            values = [self._command.secrets.redact_reply(value, self.answer_path) for value in values]
        return replace(part, values=values)

    def _format_stderr(self, output: ProcessOutput) -> str:
        # Truncation comes second, so that it splits no credential.
        text = self._command.secrets.redact_value(output.stderr.decode(errors="replace")).strip()
        return f"\nThe end of its standard error:\n{text[-_MAX_STDERR_CHARACTERS:]}" if text else ""
