"""Testing whether an input's effect is the same whatever the other inputs are, so that one line describes it."""

from collections.abc import Sequence

import numpy as np

from unlogit.methods.term_discovery.line_scan import ScanLine
from unlogit.methods.term_discovery.score_dataset import ScoreProjection
from unlogit.utils.arrays import Floats

# The line is repeated at these quantiles of its scores.
_SCORE_QUANTILES = (0.03, 0.5, 0.97)
# The line's effect must exceed the answers' error by this factor, or the test would show nothing. Empirical.
_MIN_EFFECT_RATIO = 30


def select_separating_projections(
    line: ScanLine, anchor: Floats, projections: Sequence[ScoreProjection]
) -> list[ScoreProjection]:
    """Repeat three points of `line` at `anchor`, and return the `projections` under which the two are parallel."""
    profile, parallel_line = line.build_profile(projections[0]), ScanLine(line.sampler, anchor, line.input_index)
    if len(profile) < len(_SCORE_QUANTILES):
        return []
    parallel_line.query_values(
        profile.x[np.argsort(profile.y)[(np.array(_SCORE_QUANTILES) * len(profile)).astype(int)]]
    )
    return [projection for projection in projections if _are_parallel(line, parallel_line, projection)]


def _are_parallel(first_line: ScanLine, second_line: ScanLine, projection: ScoreProjection) -> bool:
    first, second = first_line.build_profile(projection), second_line.build_profile(projection)
    _, first_indices, second_indices = np.intersect1d(first.x, second.x, return_indices=True)
    if len(first_indices) < 2:
        return False
    offsets = first.y[first_indices] - second.y[second_indices]
    errors = first.half_widths[first_indices] + second.half_widths[second_indices]
    has_effect = np.ptp(first.y[first_indices]) > _MIN_EFFECT_RATIO * np.median(errors)
    return bool(has_effect and (offsets - errors).max() <= (offsets + errors).min())
