"""What the transforms that are given by a table of knots and values have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from unlogit.models.expressions import Expression, apply_operator
from unlogit.models.links import LINKS
from unlogit.models.stored_fields import StoredField
from unlogit.models.transforms.interface import OutputTransform
from unlogit.utils.arrays import Floats


@dataclass(frozen=True)
class TabulatedTransform(OutputTransform):
    """The table's argument is the output or, with `is_on_logit`, its logit: the score of a logistic link."""

    knots: tuple[float, ...]
    values: tuple[float, ...]
    is_on_logit: bool = False

    stored_fields = (
        StoredField("knots", "knots", tuple[float, ...]),
        StoredField("values", "values", tuple[float, ...]),
        StoredField("on_logit", "is_on_logit", bool, False),
    )

    def _validate_table(self, value_count: int) -> None:
        if not self.knots or len(self.values) != value_count:
            raise ValueError(f"{len(self.knots)} knots need {max(value_count, 1)} values, got {len(self.values)}")
        is_finite = np.isfinite([*self.knots, *self.values]).all()
        if not is_finite or np.any(np.diff(self.knots) <= 0) or np.any(np.diff(self.values) < 0):
            raise ValueError("knots must be finite and increase, and values must be finite and never decrease")

    def _convert_to_arguments(self, outputs: Floats) -> Floats:
        return special.logit(np.clip(outputs, 0, 1)) if self.is_on_logit else outputs

    def _convert_to_outputs(self, arguments: Floats) -> Floats:
        return np.where(np.isfinite(arguments), special.expit(arguments), arguments) if self.is_on_logit else arguments

    def _format_argument(self, output: str) -> str:
        if not self.is_on_logit:
            return output
        return "score" if output == LINKS["logit"].formula else f"logit({output})"

    def _select_piece(self, output: Expression, pieces: Sequence[Expression]) -> Expression:
        """Return piece i from knot i − 1 up to knot i. A binary search keeps the nesting shallow for every runtime."""
        cutoffs = self._convert_to_outputs(np.array(self.knots, dtype=float)).tolist()

        def build_search(start: int, stop: int) -> Expression:
            if stop - start == 1:
                return pieces[start]
            middle = (start + stop) // 2
            is_below = apply_operator("<", output, cutoffs[middle - 1])
            return apply_operator("if", is_below, build_search(start, middle), build_search(middle, stop))

        return build_search(0, len(pieces))
