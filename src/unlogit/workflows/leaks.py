"""Watching a run for explanations, and recording them in its result."""

from collections.abc import Callable
from dataclasses import replace

from unlogit.oracle.oracle import Oracle
from unlogit.results.leak import ExplanationUse, Leak, LeakStatus
from unlogit.results.result import Result
from unlogit.utils.errors import InputError

# Reasons that come only with refusals are absent from the first replies. They are awaited for this many answers.
_MAX_WATCHED_ANSWER_COUNT = 256
# A stated explanation that is absent from this many answers, not all alike, is taken to be misstated.
_MAX_UNEXPLAINED_ANSWER_COUNT = 32


class ExplanationFoundError(Exception):
    """Interrupts a method that was chosen while the replies held no explanation."""


def build_watcher(oracle: Oracle, has_usable_explanation: Callable[[], bool]) -> Callable[[], None]:
    """Return a callback for `Oracle.after_query` that raises ExplanationFoundError once, if an explanation appears."""

    def watch_replies() -> None:
        if has_usable_explanation():
            oracle.after_query = None
            raise ExplanationFoundError
        if oracle.answer_count < _MAX_UNEXPLAINED_ANSWER_COUNT or oracle.get_answers().is_constant:
            return
        option = oracle.explanation_option
        if option.kind and not any(item.kind == option.kind for item in oracle.list_explanations()):
            location = f" at {option.path}" if option.path else ""
            raise InputError(
                f"explanation is {option.kind!r}, but none of {oracle.answer_count:,} replies holds one{location}. "
                f"Give the field's keys, as in {option.kind}:details.values, or leave the option out."
            )
        if oracle.answer_count > _MAX_WATCHED_ANSWER_COUNT:
            oracle.after_query = None

    return watch_replies


def record_leaks(result: Result, oracle: Oracle) -> Result:
    """Return `result` with a leak and a note for each explanation in the replies."""
    leaks: dict[tuple[str | int, ...], Leak] = {}
    for item in oracle.list_explanations():
        use = oracle.explanation_uses.get(item.key, ExplanationUse())
        # Noisy answers contradict even the true model.
        status = LeakStatus.UNCONFIRMED if result.noise and use.status is LeakStatus.CONTRADICTED else use.status
        leak = Leak(
            item.kind,
            item.path,
            status,
            len(item.entries),
            max(map(len, item.entries)),
            item.is_attributed,
            use.query_count,
            use.scale,
            tuple(use.estimates),
        )
        # The columns of one list of records are one leak.
        if item.container not in leaks or (leaks[item.container].status is LeakStatus.UNUSED and use.estimates):
            leaks[item.container] = leak
    notes = tuple(leak.sentence() for leak in leaks.values())
    return replace(result, leaks=tuple(leaks.values()), notes=(*notes, *result.notes)) if leaks else result
