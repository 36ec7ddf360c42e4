"""Building the sides and rows of `compare` from command-line flags."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from unlogit.cli import flags
from unlogit.cli.sources import open_target, read_input_schema
from unlogit.cli.terminal import print_diagnostic
from unlogit.inputs.schema import infer_schema
from unlogit.inputs.spelling import find_name
from unlogit.tables.scored_table import ScoredTable, read_ids, read_scored_table
from unlogit.utils.errors import InputError
from unlogit.workflows.comparison.sources import is_stored_side, is_table_file


def open_compared_sides(
    a: str, b: str, id_column: str | None, inputs: flags.InputOptions, server: flags.ServerOptions
) -> dict[str, Any]:
    """Return those keyword arguments of `compare`. With a scored table, --answer names its column and nothing else."""
    tables = [_read_scored_side(spec, server.answer, id_column, inputs) for spec in (a, b)]
    arguments: dict[str, Any] = {}
    if is_stored_side(a) and is_stored_side(b):  # so that an error can name the column that no table has
        arguments["answer"] = server.answer
    if any(tables):
        arguments["answer"], server = server.answer, replace(server, answer=None)
    elif id_column is not None:
        if inputs.data is None:
            raise InputError("--id names a column of the supplied rows, and there are none. Give them with --data.")
        arguments["ids"] = read_ids(inputs.data, id_column)
        inputs = replace(inputs, drop=[*(inputs.drop or ()), id_column])
    for letter, spec, table in zip("ab", (a, b), tables, strict=True):
        arguments[letter] = table or (Path(spec) if is_stored_side(spec) else open_target(spec, server, inputs))
    if inputs.text is not None and (table := next(filter(None, tables), None)):
        return arguments | {
            "inputs": infer_schema(table.rows.iloc[:, 0].dropna().tolist(), inputs.token_pattern, not inputs.keep_case)
        }
    return arguments | {"inputs": read_input_schema(inputs)}


def _read_scored_side(
    spec: str, answer: str | None, id_column: str | None, inputs: flags.InputOptions
) -> ScoredTable | None:
    if answer is None or not is_table_file(spec):
        return None
    kept_names = [*(inputs.keep or ()), *filter(None, [inputs.text])]
    table = read_scored_table(Path(spec), answer, id_column, inputs.drop or (), kept_names)
    if table is not None and inputs.text is not None:
        table = replace(table, rows=table.rows[[find_name(inputs.text, table.rows.columns, "--text", "column")]])
    for note in table.notes if table else ():
        print_diagnostic(f"Note: {note}")
    return table
