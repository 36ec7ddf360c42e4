"""The exception hierarchy: one root, with separate classes for the caller's errors and the target's."""

from typing import Any


class UnlogitError(Exception):
    """The base of all errors that unlogit raises deliberately. The message names the cause and the next step."""

    # The answers received before the error, so that a run without an output directory loses nothing.
    transcript: Any = None


class InputError(UnlogitError, ValueError):
    """The caller's arguments or files cannot be used."""


class TargetError(UnlogitError):
    """The target failed or returned an unusable answer. `row` is the queried row."""

    def __init__(self, message: str, row: Any = None) -> None:
        super().__init__(message if row is None else f"{message}\nRow: {shorten_repr(row, 600)}")
        self.row = row


class AllRowsRejectedError(TargetError):
    """A server has rejected every row so far. Another row may yet be answered."""


def shorten_repr(value: object, limit: int = 200) -> str:
    """Return `repr(value)`, truncated to `limit` characters, for use in a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"
