"""Testing a float32 cast whose roundoff would be large enough to hide a real deviation.

The roundoff of a score grows with its summands, so it is large if an input or the answers lie far from zero. A target
that casts its inputs gives equal answers to rows that are equal in float32, and it has no noise.
"""

from enum import Enum, auto

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.schema import Schema
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Codes, Floats

MAX_PROBE_QUERY_COUNT = 3
# The rows lie this many float32 spacings to either side of a float32 number, so that both round to it.
_SPACING_FRACTION = 0.45


class ProbeOutcome(Enum):
    # Equal answers, or too few of them.
    INCONCLUSIVE = auto()
    FLOAT64_INPUTS = auto()
    NOISE = auto()


def probe_float32_cast(oracle: Oracle, schema: Schema, start_row: Floats) -> ProbeOutcome:
    """Query two rows near `start_row` that are equal in float32, and repeat the second if their answers differ."""
    rows = _build_equivalent_rows(schema, start_row)
    for row, outcome in ((rows[0], None), (rows[1], ProbeOutcome.INCONCLUSIVE), (rows[1], ProbeOutcome.FLOAT64_INPUTS)):
        # One row a batch, since roundoff can depend on a row's index in its batch.
        if not len(oracle.query_rows(row[None], "identify")):
            return ProbeOutcome.INCONCLUSIVE
        if outcome and np.array_equal(*oracle.get_answers().to_matrix()[-2:], equal_nan=True):
            return outcome
    return ProbeOutcome.NOISE


def _build_equivalent_rows(schema: Schema, start_row: Floats) -> Codes:
    with np.errstate(over="ignore", invalid="ignore"):
        cast_row = start_row.astype(np.float32)
        offsets = np.outer([-_SPACING_FRACTION, _SPACING_FRACTION], np.spacing(cast_row).astype(float))
        rows = domain.snap_rows(schema, cast_row + offsets)
        rows = np.where((rows.astype(np.float32) == cast_row).all(axis=0), rows, start_row)
    return rows if domain.is_in_domain(schema, rows).all() else np.tile(start_row, (2, 1))
