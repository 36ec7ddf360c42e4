"""When the cutting-plane loop starts axis cuts, and when it gives them up."""

import math
from dataclasses import dataclass, field

from unlogit.acquisition.axis_cuts import AxisDesign, supports_axis_cuts
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.utils.arrays import Codes

# Axis cuts start while the width is between these multiples of the target. Later ones cannot pay for the base row's
# cuts, and earlier ones would leave few dense rows in which another form can show. Empirical.
_MIN_WIDTH_RATIO, _MAX_LABEL_WIDTH_RATIO = 8, 350
# Rounded values start later, since until then a dense row's value gives several bits. Empirical.
_MAX_VALUE_WIDTH_RATIO = 70
# Axis cuts are given up if this many batches leave this fraction of the width. They usually leave a sixth.
_STALL_BATCH_COUNT, _STALL_FRACTION = 3, 0.8


def are_axis_cuts_due(
    estimate: Estimate, width_ratio: float, max_row_count: int, hypothesis_set: HypothesisSet
) -> bool:
    """`width_ratio` is the bounds' width over the target width."""
    max_ratio = _MAX_VALUE_WIDTH_RATIO if estimate.normaliser is None else _MAX_LABEL_WIDTH_RATIO
    return (
        supports_axis_cuts(estimate)
        and _MIN_WIDTH_RATIO < width_ratio < max_ratio
        # If the budget ends first, dense rows leave the smaller error.
        and max_row_count > len(estimate.parameters) * math.log2(width_ratio)
        # Axis cuts meet too few thresholds to tell links apart.
        and all(
            other.hypothesis.link == estimate.hypothesis.link for other in hypothesis_set.fit_alternatives(estimate)
        )
    )


@dataclass
class AxisPhase:
    design: AxisDesign
    # The width before each batch.
    _widths: list[float] = field(default_factory=list)

    def select_queries(self, estimate: Estimate, width: float, target_width: float) -> Codes:
        """Return no rows if the design no longer suits `estimate`, or has stopped narrowing it."""
        self._widths.append(width)
        recent_widths = self._widths[1:][-_STALL_BATCH_COUNT - 1 :]  # the first was estimated from the dense spread
        is_stalled = len(recent_widths) > _STALL_BATCH_COUNT and width > _STALL_FRACTION * recent_widths[0]
        if is_stalled or self.design.hypothesis != estimate.hypothesis or not supports_axis_cuts(estimate):
            return self.design.rows[:0]
        return self.design.select_queries(estimate, target_width)
