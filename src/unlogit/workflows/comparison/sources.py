"""Opening the arguments of `compare` as sides over one schema."""

from collections.abc import Sequence
from dataclasses import replace
from os.path import isdir, isfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unlogit.answers.answers import UnusableAnswerError
from unlogit.answers.reply_parser import convert_to_replies
from unlogit.importers.documents import is_document, read_document, read_document_schema
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.frames import is_frame
from unlogit.inputs.schema import Schema, infer_schema
from unlogit.inputs.spelling import match_names
from unlogit.models.model import Model
from unlogit.results.result import Result
from unlogit.serialization import run_directory
from unlogit.serialization.given_answers import RowReplies
from unlogit.tables.scored_table import ScoredTable, read_scored_table, split_scored_frame
from unlogit.targets.interface import Target
from unlogit.targets.resolve import is_url, resolve_target
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.workflows.arguments import MISSING_INPUTS_MESSAGE, resolve_target_schema
from unlogit.workflows.comparison.given_rows import convert_examples
from unlogit.workflows.comparison.link_choice import apply_link
from unlogit.workflows.comparison.live_side import gather_answered_rows, parse_replies
from unlogit.workflows.comparison.rebinding import rebind_model, rebind_rows
from unlogit.workflows.comparison.sides import Records, Side
from unlogit.workflows.spellings import adopt_spellings

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".pq", ".jsonl", ".ndjson", ".json")


class StoredResult(NamedTuple):
    result: Result
    directory: Path


# A `Path` is a documented model.
type Source = Model | Result | StoredResult | ScoredTable | Path | Target


def is_table_file(text: str) -> bool:
    return not is_url(text) and isfile(text) and Path(text.lower().removesuffix(".gz")).suffix in _TABLE_SUFFIXES


def is_stored_side(text: str) -> bool:
    """Whether `text` names a document, a table or a result directory, which is read instead of queried."""
    if is_url(text) or text.startswith("cmd:") or ("#" in text and not isfile(text) and not isdir(text)):
        return False
    return isdir(text) or is_table_file(text) or is_document(text)


def open_source(
    argument: Any, answer: str | None, id_column: str | None, per_record: bool, trusted_types: Sequence[str]
) -> Source:
    if isinstance(argument, Result | Model | ScoredTable):
        return argument
    if is_frame(argument):
        return split_scored_frame(argument, answer, id_column)
    if not (isinstance(argument, str | Path) and is_stored_side(str(argument))):
        return resolve_target(argument, per_record, trusted_types=trusted_types)
    path = Path(argument)
    if isdir(path):
        return StoredResult(run_directory.read_result(path), path)
    return (read_scored_table(path, answer, id_column) if answer and is_table_file(str(path)) else None) or path


def resolve_shared_schema(sources: Sequence[Source], inputs: Any, answer: str | None = None) -> Schema:
    """Return the schema whose examples are the given rows: a scored table's, else `inputs`, else a log's."""
    results = [source.result if isinstance(source, StoredResult) else source for source in sources]
    models = [source.model if isinstance(source, Result) else source for source in results]
    model_schemas = [model.schema for model in models if isinstance(model, Model)]
    targets = [source for source in sources if isinstance(source, Target)]
    if table := find_scored_table(sources):
        inputs = _infer_table_schema(table, None if inputs is None else infer_schema(inputs))
    if inputs is None:
        logs = [result for result in results if isinstance(result, Result) and "recorded" in result.queries_by_phase]
        inputs = next(
            (replace(log.model.schema, examples=gather_answered_rows(log.transcript).to_codes()) for log in logs), None
        )
    if inputs is None:
        inputs = next(iter(model_schemas), None) or next(
            filter(None, (target.get_schema() for target in targets)), None
        )
    if inputs is None:
        inputs = next(
            filter(None, (read_document_schema(source) for source in sources if isinstance(source, Path))), None
        )
    if inputs is None:
        has_table = any(isinstance(source, Path) and is_table_file(str(source)) for source in sources)
        advice = f" {_format_table_advice(answer)}" if has_table else ""
        raise InputError(MISSING_INPUTS_MESSAGE + advice)
    schema = infer_schema(inputs)
    for model_schema in model_schemas:
        schema = adopt_spellings(schema, model_schema)
    for target in targets:
        schema = resolve_target_schema(target, schema)
    return schema


def find_scored_table(sources: Sequence[Source]) -> ScoredTable | None:
    return next((source for source in sources if isinstance(source, ScoredTable)), None)


def read_stored_side(
    source: Source, schema: Schema, link: str | None, has_given_rows: bool, answer: str | None = None
) -> Side:
    """`has_given_rows` is true for the table whose rows are the schema's examples."""
    assert not isinstance(source, Target)
    if isinstance(source, Path):
        return read_documented_side(source, schema, link, answer)
    if isinstance(source, ScoredTable):
        return _read_table_side(source, schema, has_given_rows)
    if isinstance(source, Model):
        return Side(repr(source), "model", rebind_model(source, schema, repr(source)))
    result, directory = (source.result, source.directory) if isinstance(source, StoredResult) else (source, None)
    name = str(directory or result.settings.target or repr(result.model))
    side = Side(name, "result", rebind_model(result.model, schema, name), result)
    side.path = directory and directory / run_directory.RESULT_FILE
    if exchanges := result.transcript.answered:
        rows = rebind_rows(gather_answered_rows(result.transcript), result.model.schema, schema)
        side.records += [] if rows is None else [Records.from_answers(rows, result.parse_answers(exchanges))]
    return side


def read_documented_side(path: Path, schema: Schema, link: str | None, answer: str | None = None) -> Side:
    if not is_document(path):
        raise InputError(f"{path} is not a documented model. {_format_table_advice(answer)}")
    try:
        document = read_document(path, schema)
    except InputError as error:
        if is_table_file(str(path)) and "line" not in str(error):
            error.add_note(_format_table_advice(answer))
        raise
    if link is not None and not document.is_link_stated:
        document = replace(document, model=apply_link(document.model, link), is_link_stated=True)
    elif document.has_points and not document.is_link_stated:
        document = replace(document, model=apply_link(document.model, "identity"), is_link_stated=True)
    elif link not in (None, document.model.family.family):
        raise InputError(
            f"{path} states the link {document.model.family.family}, but link is {shorten_repr(link)}. Leave link out."
        )
    return Side(str(path), "document", document.model, document=document, path=path)


def _format_table_advice(answer: str | None) -> str:
    if answer is None:
        return "If a table holds rows with their answers, name the answers' column with --answer."
    return f"If a table holds rows with their answers, it lacks the column {shorten_repr(answer)} that --answer names."


def _infer_table_schema(table: ScoredTable, stated: Schema | None) -> Schema:
    """The table's rows set the ranges. `stated` only selects the input columns."""
    frame = table.rows
    if stated is not None and stated.container == "text":
        return infer_schema(
            frame.iloc[:, 0].fillna("").tolist(), stated.splitter.token_pattern, stated.splitter.lowercase
        )
    if stated is not None:
        frame = _select_columns(table, stated)
    schema = infer_schema(frame)
    schema = replace(
        schema, spellings={name: item for name, item in table.spellings.items() if name in schema.input_indices}
    )
    return replace(schema, container="array", template=None) if stated and stated.container == "array" else schema


def _select_columns(table: ScoredTable, schema: Schema) -> Any:
    columns = match_names(schema.names, [str(name) for name in table.rows.columns])
    if not columns and schema.container == "array" and table.rows.shape[1] == len(schema):
        return table.rows.set_axis(schema.names, axis=1)
    if missing_names := [name for name in schema.names if name not in columns]:
        raise InputError(f"{table.name} lacks the inputs {shorten_repr(missing_names)}. Add those columns.")
    return table.rows.rename(columns=str)[[columns[name] for name in schema.names]].set_axis(schema.names, axis=1)


def _read_table_side(table: ScoredTable, schema: Schema, has_given_rows: bool) -> Side:
    if has_given_rows:
        rows = convert_examples(schema)
    else:
        own_schema = _infer_table_schema(table, schema)
        rows = rebind_rows(convert_examples(own_schema), own_schema, schema) or DenseBatch(np.empty((0, len(schema))))
        if not len(rows):
            raise InputError(f"The two tables hold different kinds of values in a column. Correct {table.name}.")
    row_indices = np.flatnonzero(table.is_answered)
    try:
        answers = parse_replies(
            schema, rows, [RowReplies(row_indices, convert_to_replies(table.replies), False)], None, ()
        )
    except UnusableAnswerError as error:
        raise InputError(
            f"In row {row_indices[error.row_index] + 1} of {table.name} the model {error}. Correct that row."
        ) from None
    answer_indices = np.where(table.is_answered, np.cumsum(table.is_answered) - 1, -1)
    return Side(table.name, "table", records=[Records(rows, answers, answer_indices)], path=table.path)
