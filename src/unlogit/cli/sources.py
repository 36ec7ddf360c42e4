"""Building the library's targets and schemas from command-line flags."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from os.path import isdir, isfile  # unlike Path's methods, these accept a string too long for a path
from pathlib import Path
from typing import Any

from unlogit.cli import flags
from unlogit.cli.terminal import print_diagnostic
from unlogit.inputs.containers import convert_to_codes
from unlogit.inputs.schema import Schema, infer_schema
from unlogit.inputs.spelling import find_name
from unlogit.serialization.run_directory import read_result
from unlogit.serialization.schema_file import read_schema, write_draft_schema
from unlogit.tables.readers import read_examples, read_table
from unlogit.targets.http import Endpoint
from unlogit.targets.interface import Target
from unlogit.targets.resolve import LocalOptions, is_local_target, is_url, resolve_target
from unlogit.utils.encoding import read_text
from unlogit.utils.errors import InputError

_REQUEST_SUFFIXES = ("", ".txt", ".curl", ".http", ".sh", ".req", ".request", ".cmd")


def open_target(target_spec: str, server: flags.ServerOptions, inputs: flags.InputOptions) -> Target:
    options: dict[str, Any] = {name: value for name, value in vars(server).items() if name != "request"}
    options["timeout"] = inputs.timeout
    if server.template and isfile(server.template):
        options["template"] = read_text(server.template)
    if is_local_target(target_spec):
        local_options = LocalOptions(inputs.timeout, server.batch_size, _parse_cells(inputs.cells or []))
        return resolve_target(target_spec, local_options=local_options).copy_with(server.answer, server.rate)
    if server.request is not None:
        return Endpoint.from_request(
            read_text(server.request), url=target_spec if is_url(target_spec) else None, **options
        )
    if is_url(target_spec):
        return Endpoint(target_spec, **options)
    if target_spec.lstrip().startswith("curl "):
        return Endpoint.from_request(target_spec, **options)
    if isfile(target_spec) and Path(target_spec).suffix.lower() in _REQUEST_SUFFIXES:
        return Endpoint.from_request(read_text(target_spec), **options)
    with redirect_stdout(sys.stderr):  # importing runs the user's code
        target = resolve_target(target_spec, inputs.per_record, trusted_types=inputs.trust or ())
    return target.copy_with(server.answer, server.rate)


def read_input_schema(inputs: flags.InputOptions) -> Schema | None:
    """Return the schema given by --schema and --data, with its example rows, or None without either flag."""
    schema = None if inputs.schema is None else read_schema(inputs.schema)
    if inputs.data is not None and (texts := _read_texts(inputs.data, inputs.text)) is not None:
        return infer_schema(texts, inputs.token_pattern, not inputs.keep_case)
    if inputs.data is not None:
        examples = read_examples(inputs.data, inputs.drop or (), inputs.keep or (), schema)
        for note in examples.notes:
            print_diagnostic(f"Note: {note}")
        if schema is None and _is_prose(examples.frame):
            return infer_schema(examples.frame.iloc[:, 0].dropna().tolist(), inputs.token_pattern, not inputs.keep_case)
        if schema is None:
            schema = replace(infer_schema(examples.frame), spellings=examples.spellings)
        else:
            schema = replace(schema, examples=convert_to_codes(schema, examples.frame))
    return replace(schema, container="array", template=None) if schema is not None and inputs.as_array else schema


def resolve_schema(target_spec: str, target: Target | None, inputs: flags.InputOptions) -> Schema | None:
    """Return the schema from the flags if it has ranges, else the target's own.

    If neither has ranges but the inputs are known, write a draft schema and raise InputError.
    """
    schema = read_input_schema(inputs)
    if schema is not None and (schema.low < schema.high).any():
        return schema
    if schema is None and isdir(target_spec):
        return read_result(Path(target_spec)).model.schema
    if target is not None and (target_schema := target.get_schema()) is not None:
        return target_schema
    if entries := list_draft_entries(target, schema):
        path = next(path for number in range(1000) if not (path := Path(f"schema{number or ''}.json")).exists())
        write_draft_schema(entries, path)
        raise InputError(
            f"The ranges and levels of the inputs are missing. A draft schema was written to {path}: fill them in "
            f"there, and run again with --schema {path}; or give example rows that span each range with --data."
        )
    return schema


def list_draft_entries(target: Target | None, schema: Schema | None) -> list[Any]:
    """Return the known fields of each input, from the server or else from a single example row."""
    if isinstance(target, Endpoint) and (server_entries := target.draft().inputs):
        return server_entries
    return (
        [] if schema is None else [{"name": input_spec.name, "kind": input_spec.kind} for input_spec in schema.inputs]
    )


def _parse_cells(assignments: list[str]) -> dict[str, str]:
    cells = dict[str, str]()
    for assignment in assignments:
        name, _, reference = assignment.rpartition("=")
        if not name.strip() or name.strip() in cells:
            raise InputError(f"--cell must be INPUT=CELL, such as age=B2, once for each input; got {assignment!r}.")
        cells[name.strip()] = reference
    return cells


def _read_texts(path: Path, column: str | None) -> list[str] | None:
    """Return the texts in `column`, or the lines of a .txt file of prose. Return None for a table of inputs."""
    if column is not None:
        table = read_table(path)
        return [str(text) for text in table[find_name(column, table.columns, "--text", f"column in {path}")].dropna()]
    if path.suffix.lower() != ".txt":
        return None
    text = read_text(path)
    is_prose = "\t" not in text and sum(map(str.isdigit, text)) < len(text) / 20
    return [line for line in text.splitlines() if line.strip()] if is_prose else None


def _is_prose(frame: Any) -> bool:
    """Return whether `frame` has a single column in which most cells contain several words."""
    return frame.shape[1] == 1 and bool(frame.iloc[:, 0].astype(str).str.count(r"\s").median() >= 2)
