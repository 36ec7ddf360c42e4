"""One input of a model: its type, and its range or levels."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, get_args

from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_INPUTS, MAX_LEVELS

type Kind = Literal["continuous", "integer", "boolean", "categorical"]
type Container = Literal["frame", "array", "records", "sparse", "text"]
type Label = str | int | float | bool


_KINDS = get_args(Kind.__value__)
# float64 represents every integer up to this magnitude.
_MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True, slots=True)
class Input:
    """One input. Numbers need `low` and `high`; a category needs `levels`, the reference first."""

    name: str
    kind: Kind = "continuous"
    low: float = 0.0
    high: float = 1.0
    levels: tuple[Label, ...] = ()
    missing: bool = False
    unit: str = ""
    # The name of a NumPy dtype, if the target needs a narrower one than the default for `kind`.
    dtype: str = ""
    # If positive, the target takes only multiples of this number.
    step: float = 0.0
    # Values that may be scored unlike their neighbours, such as 0 or −999. They may lie outside `low` and `high`.
    special: tuple[float, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise InputError(f"Input {self.name!r} has kind {self.kind!r}. Use one of {', '.join(_KINDS)}.")
        low, high = float(self.low), float(self.high)
        if self.kind == "categorical":
            object.__setattr__(self, "levels", tuple(self.levels))
            self._check_levels()
            low, high = 0.0, len(self.levels) - 1.0
        if not (math.isfinite(high - low) and low <= high):
            raise InputError(
                f"Input {self.name!r} has low={low:g} and high={high:g}. Pass finite values with low <= high."
            )
        if self.kind in ("integer", "boolean"):
            low, high = float(math.ceil(low)), float(math.floor(high))
            if low > high or max(-low, high) > _MAX_EXACT_INTEGER:
                raise InputError(
                    f"Input {self.name!r} has kind {self.kind!r}, so low={self.low!r} and high={self.high!r} must "
                    "enclose an integer and be within ±2^53. Correct them, or drop the input if it is an identifier."
                )
        if self.step:
            low, high = self._round_range_inward(low, high)
        if self.special != ():
            object.__setattr__(self, "special", self._validate_special_values())
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)

    def _round_range_inward(self, low: float, high: float) -> tuple[float, float]:
        is_valid = self.step > 0 and (self.kind == "continuous" or (self.kind == "integer" and self.step % 1 == 0))
        if is_valid and math.isfinite(self.step):
            step = Decimal(repr(float(self.step)))
            min_multiple, max_multiple = math.ceil(Decimal(repr(low)) / step), math.floor(Decimal(repr(high)) / step)
            if min_multiple <= max_multiple:
                return float(min_multiple * step), float(max_multiple * step)
        raise InputError(
            f"Input {self.name!r} has step {self.step!r}. step must be positive, have a multiple between low and high, "
            "and be an integer if kind is 'integer'. Only continuous and integer inputs take a step."
        )

    def _validate_special_values(self) -> tuple[float, ...]:
        try:
            values = tuple(sorted({float(value) for value in self.special}))
        except TypeError, ValueError:
            values = (math.nan,)
        are_valid = all(math.isfinite(value) and (self.kind == "continuous" or value.is_integer()) for value in values)
        if values and (not are_valid or self.kind not in ("continuous", "integer") or len(values) > MAX_LEVELS):
            raise InputError(
                f"Input {self.name!r} has special={shorten_repr(self.special)}. Pass a tuple of up to {MAX_LEVELS:,} "
                "finite numbers, such as (-999, 0), for a continuous input, or of integers for an integer input."
            )
        return values

    def _check_levels(self) -> None:
        if not self.levels or len(set(self.levels)) < len(self.levels):
            raise InputError(
                f"Input {self.name!r} is categorical, so levels must be non-empty and unique, "
                f"got {shorten_repr(self.levels)}."
            )
        if len(self.levels) > MAX_LEVELS:
            raise InputError(
                f"Input {self.name!r} has {len(self.levels):,} levels; the limit is {MAX_LEVELS:,}. "
                "Leave it out if it is an identifier or free text."
            )

    @property
    def is_binary(self) -> bool:
        return self.kind in ("boolean", "integer") and (self.low, self.high) == (0, 1)

    def allows_code(self, code: float) -> bool:
        is_in_range = self.low <= code <= self.high and (self.kind == "continuous" or float(code).is_integer())
        return is_in_range or code in self.special

    def decode_value(self, code: float) -> Label | None:
        """Return the Python value that `code` encodes, or None for NaN."""
        if math.isnan(code):
            return None
        if self.kind == "categorical":
            return self.levels[int(code)]
        if self.kind == "continuous":
            return float(code)
        return bool(code) if self.kind == "boolean" else int(code)


def check_input_count(input_count: int) -> None:
    if not 0 < input_count <= MAX_INPUTS:
        raise InputError(f"There are {input_count:,} inputs. Give between 1 and {MAX_INPUTS:,} columns.")
