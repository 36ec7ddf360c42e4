"""Resuming a stored run: which replies are replayed, and whether the stored result is kept."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from unlogit.answers.answers import UnusableAnswerError
from unlogit.answers.explanations.kinds import ExplanationOption
from unlogit.answers.failures import is_static_page
from unlogit.answers.field_selection import AmbiguousReplyError
from unlogit.answers.reply_parser import ReplyParser
from unlogit.answers.transcript import Exchange, Transcript
from unlogit.inputs.schema import Schema, Spellings
from unlogit.models.terms import Terms
from unlogit.results.result import Result, Verdict
from unlogit.serialization import run_directory
from unlogit.serialization.documents import read_json
from unlogit.serialization.migration import migrate_result
from unlogit.serialization.query_log import QueryLog, append_lines, read_entries
from unlogit.serialization.result_file import decode_result
from unlogit.utils.errors import InputError
from unlogit.workflows.fit import refit_result

_VERDICT_ORDER = (Verdict.MISMATCH, Verdict.UNVERIFIED, Verdict.PARTIAL, Verdict.RECOVERED)
_RESULT_KEPT_NOTE = "Resuming gave a weaker result, so the earlier one was kept. To use other options, start a new run."


@dataclass(frozen=True)
class StoredRun:
    # The replies to replay.
    recorded: Transcript
    result: Result | None = None
    # The number of queries behind `result`, or None if the log has since lost some.
    query_count: int | None = None
    needs_migration: bool = False

    @classmethod
    def prepare_directory(
        cls, directory: Path, schema: Schema, answer_path: str | None, explanation: ExplanationOption | None = None
    ) -> Self:
        """Read the run, and move the unusable replies out of its log, so that their rows are queried again."""
        result = query_count = version = None
        with suppress(InputError):  # there is no result to keep
            document = read_json(directory / run_directory.RESULT_FILE)
            # Without its log, which is read below: a kept result takes the resumed run's transcript.
            result, query_count, version = decode_result(document), document.get("queries"), document["version"]
        recorded = run_directory.read_recorded_transcript(directory, schema).exchanges
        usable, discarded = _separate_failures(recorded, schema, answer_path, explanation)
        if Transcript(discarded).answered:
            # The first reply sets the layout for parsing the others, so it may itself be the unusable one.
            first_exchange = Transcript(recorded).answered[0]
            later_exchanges = _remove_row(recorded, first_exchange, 0)
            later_usable, later_discarded = _separate_failures(later_exchanges, schema, answer_path, explanation)
            if sum(map(len, later_usable)) >= sum(map(len, usable)):
                usable, discarded = later_usable, [first_exchange.take_rows(np.arange(1)), *later_discarded]
        if discarded:
            log = QueryLog(directory / run_directory.DISCARDED_FILE, schema)
            append_lines(
                directory / run_directory.DISCARDED_FILE, chain.from_iterable(map(log.format_lines, discarded))
            )
        run_directory.write_exchanges(directory, schema, usable)
        return cls(Transcript(usable), result, None if discarded else query_count, version == 1)

    def choose_result(self, new: Result, used_every_answer: bool) -> Result:
        """Return `new`, unless the stored result is stronger and no later answer contradicts it."""
        if self.result is None:
            return new
        model, schema = self.result.model, new.model.schema
        if schema.container != "text":  # a stored schema has no example rows
            restored_schema = replace(model.schema, examples=schema.examples, template=schema.template)
            model = replace(model, terms=Terms(restored_schema, model.terms.items))
        # A result that was stored without its leaks must not let a gate pass.
        leaks = self.result.leaks or new.leaks
        notes = tuple(dict.fromkeys((*(leak.sentence() for leak in leaks), *self.result.notes, _RESULT_KEPT_NOTE)))
        stored = replace(self.result, model=model, notes=notes, transcript=new.transcript, leaks=leaks)
        stored = migrate_result(stored) if self.needs_migration else stored
        if stored.verdict is Verdict.MISMATCH:
            return new if used_every_answer and new.verdict is not Verdict.UNVERIFIED else stored
        if _compute_strength(new) >= _compute_strength(stored):
            return new
        is_consistent = used_every_answer and new.verdict is not Verdict.MISMATCH
        return stored if is_consistent or self.query_count == new.queries or refit_result(stored) else new


def discard_other_spellings(directory: Path, schema: Schema, spellings: Spellings) -> None:
    """Discard the log and its result if they spell a level differently from `schema`, which invalidates them.

    That happens if the earlier budget was exhausted before the spellings were resolved.
    """
    other_values = [
        (name, value)
        for name, levels in spellings.items()
        for value in {*levels, *levels.values()} - set(schema[name].levels or (False, True))
    ]
    if not other_values:
        return
    entries = read_entries(directory / run_directory.LOG_FILE, dict)
    rows = (entry.get(key, {}) for entry in entries for key in ("row", "base", "changes"))
    if any(row.get(name) == value for row in rows for name, value in other_values):
        append_lines(directory / run_directory.DISCARDED_FILE, (json.dumps(entry) + "\n" for entry in entries))
        (directory / run_directory.RESULT_FILE).unlink(missing_ok=True)
        run_directory.write_exchanges(directory, schema, [])


def _compute_strength(result: Result) -> tuple[int, float]:
    return _VERDICT_ORDER.index(result.verdict), -np.inf if result.bounds is None else -result.bounds.width


def _separate_failures(
    exchanges: list[Exchange], schema: Schema, answer_path: str | None, explanation: ExplanationOption | None
) -> tuple[list[Exchange], list[Exchange]]:
    """Return the usable exchanges, and the unreadable replies with the refusals that no answer follows."""
    usable, discarded = list(exchanges), list[Exchange]()
    parser = ReplyParser(schema, answer_path, explanation)
    while answered := [exchange for exchange in usable if not exchange.refused]:
        try:
            answers = parser.parse_exchanges(answered)
            if answer_path is None and len(answers) > 1 and is_static_page(answered[0].list_replies()[0], answers):
                return [], exchanges
            break
        except AmbiguousReplyError:
            break
        except UnusableAnswerError as error:
            if error.row_index == 0 and answer_path is not None:
                break  # `answer_path` is wrong, not the replies
            exchange, index = Transcript(answered).locate_answer(error.row_index)
            usable = _remove_row(usable, exchange, index)
            discarded.append(exchange.take_rows(np.array([index])))
    while usable and usable[-1].refused:  # trailing refusals may be an outage
        discarded.append(usable.pop())
    return usable, discarded


def _remove_row(exchanges: list[Exchange], exchange: Exchange, index: int) -> list[Exchange]:
    remainder = exchange.take_rows(np.delete(np.arange(len(exchange)), index))
    return [item for item in (remainder if item is exchange else item for item in exchanges) if len(item)]
