"""The target's rounding as an expression, for `export(..., rounded=True)`."""

import math
from dataclasses import dataclass, field, fields
from typing import Literal

import numpy as np

from unlogit.inputs.batch import Batch, concatenate_batches
from unlogit.models.expressions import Expression, apply_operator, build_negation, clip_below
from unlogit.models.model import Model
from unlogit.observation.observation_model import ObservationModel
from unlogit.results.result import Result
from unlogit.utils.arrays import Floats

type TieRule = Literal["away from zero", "up", "to even"]

# A value this many steps from a threshold lies on it: far above the roundoff of a sum, and far below any real distance.
_TIE_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class RoundedModel(Model):
    """A model whose exported answers are rounded. Its labels are those of the unrounded outputs."""

    observation_model: ObservationModel = field(kw_only=True)
    tie_rule: TieRule = field(kw_only=True)

    @classmethod
    def from_result(cls, result: Result) -> RoundedModel:
        values = {item.name: getattr(result.model, item.name) for item in fields(Model)}
        exchanges = result.transcript.answered
        if not exchanges:
            return cls(**values, observation_model=result.observation_model, tie_rule="away from zero")
        answers = result.parse_answers(exchanges).values
        observation_model = result.observation_model.simplify_steps(answers)
        rows = concatenate_batches([exchange.batch for exchange in exchanges])
        tie_rule = _infer_tie_rule(result.model, observation_model, rows, answers[:, -1])
        return cls(**values, observation_model=observation_model, tie_rule=tie_rule)

    def build_rounding(self, value: Expression) -> Expression:
        """The step can depend on the decade of `value`, as with significant digits."""
        steps, magnitude = self.observation_model.steps, clip_below(value, build_negation(value))
        rounded = self._round_to_step(value, steps[0])
        for index in range(1, len(steps)):
            if not math.isclose(steps[index], steps[index - 1]):
                is_below = apply_operator("<", magnitude, 10.0 ** (self.observation_model.first_decade + index))
                rounded = apply_operator("if", is_below, rounded, self._round_to_step(value, steps[index]))
        return rounded

    def _round_to_step(self, value: Expression, step: float) -> Expression:
        offset, reciprocal = self.observation_model.offset, float(f"{1 / step:.9g}")
        value = apply_operator("-", value, offset) if offset else value
        # Dividing by an integer gives the float nearest to the decimal: 0.3, not 0.30000000000000004.
        if reciprocal.is_integer():
            rounded = apply_operator("/", self._round_to_integer(apply_operator("*", value, reciprocal)), reciprocal)
        else:
            step = float(f"{step:.9g}")
            rounded = apply_operator("*", self._round_to_integer(apply_operator("/", value, step)), step)
        return apply_operator("+", rounded, offset) if offset else rounded

    def _round_to_integer(self, value: Expression) -> Expression:
        rounding = self.observation_model.rounding
        shift = _TIE_TOLERANCE + (0.5 if rounding == "nearest" else 0.0)
        floored = apply_operator("floor", apply_operator("+", value, shift))
        mirrored = build_negation(apply_operator("floor", apply_operator("-", shift, value)))
        if rounding == "nearest" and self.tie_rule == "to even":  # the two differ only on a tie
            is_odd = apply_operator(
                "<", apply_operator("*", 2.0, apply_operator("floor", apply_operator("/", floored, 2.0))), floored
            )
            return apply_operator("if", is_odd, mirrored, floored)
        if rounding == "toward zero" or (rounding == "nearest" and self.tie_rule == "away from zero"):
            return apply_operator("if", apply_operator("<", value, 0.0), mirrored, floored)
        return mirrored if rounding == "up" else floored


def _infer_tie_rule(model: Model, observation_model: ObservationModel, rows: Batch, answers: Floats) -> TieRule:
    """Return the rule that fits most of the answers whose unrounded value lies halfway between two steps."""
    if len(model.weights) > 1 or model.weighting is not None:
        return "away from zero"
    outputs = model.compute_outputs(model.compute_batch_scores(rows))[:, -1] * model.unit
    steps = observation_model.get_steps(outputs)
    counts, answers = outputs / steps, np.round(answers / steps)
    is_tie = np.abs(counts % 1 - 0.5) < _TIE_TOLERANCE
    ties = np.floor(counts[is_tie]) + 0.5
    predictions: dict[TieRule, object] = {
        "away from zero": ties + np.sign(ties) / 2,
        "up": ties + 0.5,
        "to even": np.round(ties),
    }
    return max(predictions, key=lambda rule: int(np.sum(answers[is_tie] == predictions[rule])))
