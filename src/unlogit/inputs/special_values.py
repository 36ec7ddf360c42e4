"""Values that example rows hold far more often than their neighbours, such as 0 or the code −999."""

import re

import numpy as np

from unlogit.utils.arrays import Codes, Floats

# Fewer rows than this do not show a distribution.
MIN_EXAMPLE_COUNT = 20
# Values are counted on an evenly spaced sample of this many rows, in tables of up to this many columns.
_MAX_SAMPLE_SIZE, MAX_INPUT_COUNT = 5000, 2000
# A spike holds at least this fraction of the rows, and this multiple of each adjacent value's count. Empirical.
_MIN_SPIKE_FRACTION, _MIN_SPIKE_RATIO = 0.004, 4
# An extreme is isolated if its gap to the next value exceeds this multiple of the other values' range. Empirical.
_MIN_GAP_RATIO = 2
# An input with at most this many distinct values needs no special ones, because every value is common.
_MAX_ORDINAL_VALUE_COUNT = 6
_MAX_SPECIAL_VALUE_COUNT = 8
_CONVENTIONAL_CODE = re.compile(r"0|-1|-?9{2,}[6-9]?|-9")
# A common value holds at least this fraction of the rows. At most this many of each input are listed.
_MIN_COMMON_FRACTION, _MAX_COMMON_VALUE_COUNT = 0.02, 16


def sample_evenly(examples: Codes) -> Codes:
    return examples[:: 1 + len(examples) // _MAX_SAMPLE_SIZE]


def find_special_values(column: Floats) -> tuple[float, ...]:
    """Return the spikes, the isolated extremes and the conventional codes among the repeated values of `column`."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(values) <= _MAX_ORDINAL_VALUE_COUNT or counts.max() < 2:
        return ()
    adjacent_counts = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    is_special = (counts >= _MIN_SPIKE_RATIO * adjacent_counts) & (counts >= _MIN_SPIKE_FRACTION * len(column))
    is_special[0] |= values[1] - values[0] > _MIN_GAP_RATIO * (values[-1] - values[1])
    is_special[-1] |= values[-1] - values[-2] > _MIN_GAP_RATIO * (values[-2] - values[0])
    for index in np.flatnonzero((counts > 1) & (values % 1 == 0)).tolist():
        is_special[index] |= _CONVENTIONAL_CODE.fullmatch(str(int(values[index]))) is not None
    indices = np.flatnonzero(is_special & (counts > 1))
    most_frequent = indices[np.argsort(-counts[indices], kind="stable")][:_MAX_SPECIAL_VALUE_COUNT]
    return tuple(sorted(values[most_frequent].tolist()))


def find_common_values(column: Floats) -> Floats:
    """Return the most frequent values of `column`."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MAX_COMMON_VALUE_COUNT]
    return values[order[counts[order] >= max(2, _MIN_COMMON_FRACTION * len(column))]]
