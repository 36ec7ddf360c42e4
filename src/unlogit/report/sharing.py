"""Removing from a result's free text what a page without coefficients must not show."""

from dataclasses import replace

from unlogit.results.audit import Audit
from unlogit.results.comparison import Comparison
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result

_OMITTED_NOTES_NOTE = "The technical notes of the run are left out, because they can quote coefficients and rows."


def redact_item(item: Result | Comparison | Audit | Exposure) -> Result | Comparison | Audit | Exposure:
    """Return `item` without notes, term names, answers and client names. The page never reads its weights."""
    if isinstance(item, Result):
        return _redact_result(item)
    if isinstance(item, Comparison):
        inputs = () if item.schema.container == "text" else item.inputs  # words come from the example texts
        return replace(item, condition=None, answers_a=[], answers_b=[], inputs=inputs, notes=_redact_notes(item.notes))
    notes = tuple(note for note in item.notes if note not in item.result.notes)
    if isinstance(item, Audit):
        return replace(item, result=_redact_result(item.result), notes=notes)
    # Any client name may be a key, an address or a person.
    clients = tuple(replace(row, client=f"Client {number}") for number, row in enumerate(item.clients, 1))
    return replace(item, result=_redact_result(item.result), clients=clients, notes=notes)


def _redact_result(result: Result) -> Result:
    return replace(result, notes=_redact_notes(result.notes), open=("",) * len(result.open))


def _redact_notes(notes: tuple[str, ...]) -> tuple[str, ...]:
    return (_OMITTED_NOTES_NOTE,) if notes else ()
