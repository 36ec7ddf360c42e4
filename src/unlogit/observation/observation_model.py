"""How a model's outputs become the target's answers: noise, then rounding, then the number type."""

import math
from dataclasses import dataclass, replace

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.observation.hypothesis import Noise
from unlogit.observation.quantiser import Quantiser, Rounding, get_steps_by_decade
from unlogit.utils.arrays import Floats

_ROUNDING_FUNCTIONS = {"nearest": np.round, "down": np.floor, "up": np.ceil, "toward zero": np.trunc}
# A level within this many steps of a multiple of the step is that multiple. It covers float32 storage error.
_MULTIPLE_TOLERANCE = 1e-2
# Decimals kept of a value in steps, so that 200 / 0.01 = 19999.999999999996 is not rounded down. Float64 has 15.
_STEP_COUNT_DECIMALS = 7
# A noisy extreme that occurs more often than this is a limit that is applied after the noise. Empirical.
_MAX_CHANCE_REPEAT_COUNT = 2
# This many answers all end in a zero by chance once in 10,000 runs.
_MIN_COARSER_ANSWER_COUNT = 4


@dataclass(frozen=True)
class NoiseEstimate:
    """Independent noise in the answers. `deviation` is its standard deviation, in their unit if `on` is "output"."""

    deviation: float
    on: Noise


@dataclass(frozen=True)
class ObservationModel:
    """The default is exact answers. All values are in the answers' unit."""

    # The rounding step in each decade from `first_decade` up. Empty if the answers are not rounded.
    steps: tuple[float, ...] = ()
    first_decade: int = 0
    rounding: Rounding = "nearest"
    # A level that the rounding produces.
    offset: float = 0.0
    is_float32: bool = False
    noise: NoiseEstimate | None = None
    # The limits of noisy answers. Without noise, a limit is a `Clip` in the model.
    noise_limits: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def from_answers(
        cls, answers: Answers, quantiser: Quantiser, rounding: Rounding = "nearest", noise: NoiseEstimate | None = None
    ) -> ObservationModel:
        if not answers.values.size:
            return cls()
        limits = [-math.inf, math.inf]
        for end in (0, -1) if noise else ():
            if np.sum(answers.values == quantiser.values[end]) > _MAX_CHANCE_REPEAT_COUNT:
                limits[end] = float(quantiser.values[end])
        level = quantiser.values[[len(quantiser.values) // 2]]
        step_count = (level / quantiser.get_steps(level)).item()
        has_offset = quantiser.is_coarse and abs(step_count - round(step_count)) > _MULTIPLE_TOLERANCE
        return cls(
            tuple(quantiser.steps.tolist()) if quantiser.is_coarse else (),
            quantiser.first_decade if quantiser.is_coarse else 0,
            rounding,
            level.item() if has_offset else 0.0,
            quantiser.is_float32,
            noise,
            (limits[0], limits[1]),
        )

    @property
    def is_rounded(self) -> bool:
        return bool(self.steps)

    def get_steps(self, values: Floats) -> Floats:
        """Return the rounding step at each of `values`, or 0."""
        return get_steps_by_decade(np.array(self.steps or [0.0]), self.first_decade, values)

    def simplify_steps(self, values: Floats) -> ObservationModel:
        """Return a fixed step, unless enough of the answers' `values` show that it grows with their size.

        `steps` are upper bounds, which grow tenfold with each decade that has no answers.
        """
        steps, counts = np.unique(self.get_steps(np.unique(values[np.isfinite(values)])), return_counts=True)
        has_coarser_step = counts[steps > 2 * min(self.steps, default=0)].sum() >= _MIN_COARSER_ANSWER_COUNT
        return self if has_coarser_step else replace(self, steps=self.steps[:1])

    def quantise_outputs(self, outputs: Floats) -> Floats:
        if self.is_rounded:
            steps = self.get_steps(outputs)
            step_counts = np.round((outputs - self.offset) / steps, _STEP_COUNT_DECIMALS)
            outputs = self.offset + steps * _ROUNDING_FUNCTIONS[self.rounding](step_counts)
        outputs = np.clip(outputs, *self.noise_limits)
        return outputs.astype(np.float32).astype(float) if self.is_float32 else outputs

    def sample_noise(self, location: Noise, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return the noise that is added at `location`: zeros, without a random draw, if there is none."""
        if self.noise is None or self.noise.on != location:
            return np.zeros(shape)
        return self.noise.deviation * rng.normal(size=shape)
