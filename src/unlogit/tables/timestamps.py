"""The times of a log's requests."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from unlogit.utils.arrays import Ints
from unlogit.utils.errors import InputError, shorten_repr

# ISO 8601, the Common Log Format, and HTTP dates.
_FORMATS = ("ISO8601", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %Z")
# The formats of spreadsheets. They count only if one parses more times than the others, which 01/02/2026 does not.
_LOCAL_FORMATS = tuple(
    date + time for date in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y") for time in (" %H:%M:%S", " %H:%M", "")
)
# Unix times from 2001 to 2096, in seconds. The range is narrow enough to identify the unit.
_MIN_UNIX_SECONDS, _MAX_UNIX_SECONDS = 1e9, 4e9
_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Python's logging module writes a comma before the milliseconds.
_DECIMAL_COMMA = re.compile(r"(?<=:\d\d),")


@dataclass(frozen=True, eq=False)
class Timeline:
    # The row indices, oldest first.
    order: Ints
    # A Series of each row's time: the text of the log, or a Timestamp. It is null where the time is invalid.
    labels: Any

    @classmethod
    def from_times(cls, times: Any) -> Timeline:
        """Sort by `times`. A row without a valid time stays next to its neighbour."""
        values = pd.Series(times).reset_index(drop=True)
        parsed = parse_times(values)
        if parsed is None:
            raise InputError(
                f"times must be datetimes, ISO 8601 texts or Unix times, got {shorten_repr(values[:3].tolist())}. "
                "Convert them, or omit them if the rows are in chronological order."
            )
        instants = parsed.ffill().bfill().dt.tz_localize(None).to_numpy()
        indices = np.arange(len(instants))
        if instants[0] > instants[-1]:  # newest first, so that is also the order of equal times
            indices = indices[::-1]
        labels = parsed if pd.to_numeric(values[:100].astype(str), errors="coerce").notna().any() else values
        return cls(indices[np.argsort(instants[indices], kind="stable")], labels.where(parsed.notna()))

    def format_time(self, row_index: int) -> str | None:
        label = self.labels.iloc[row_index]
        return None if pd.isna(label) else label if isinstance(label, str) else label.isoformat()


def parse_times(values: Any) -> Any:
    """Return a Series as UTC times, NaT where invalid, or None unless most are valid."""
    if values.dtype.kind == "M":
        return pd.to_datetime(values, utc=True) if values.notna().any() else None
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    for unit, factor in _UNITS_PER_SECOND.items():
        is_valid = numbers.between(_MIN_UNIX_SECONDS * factor, _MAX_UNIX_SECONDS * factor)
        if is_valid.mean() > 0.5:
            return pd.to_datetime(numbers.where(is_valid), unit=unit, utc=True).dt.round("us")
    texts = values.where(numbers.isna()).astype("string").str.strip("[]").str.replace(_DECIMAL_COMMA, ".", regex=True)
    for time_format in _FORMATS:
        parsed = pd.to_datetime(texts, format=time_format, errors="coerce", utc=True)
        if parsed.notna().mean() > 0.5:
            return parsed
    candidates = [
        pd.to_datetime(texts, format=time_format, errors="coerce", utc=True) for time_format in _LOCAL_FORMATS
    ]
    *_, runner_up, best = sorted(candidates, key=lambda parsed: parsed.count())
    return best if best.count() > max(runner_up.count(), len(best) / 2) else None
