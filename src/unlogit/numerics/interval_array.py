"""Interval arithmetic on arrays. It replaces the polytope where each answer constrains a single weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unlogit.utils.arrays import Floats, Mask, Sparse

# Negative powers of zero are capped here, so that products of a few of them stay within float64's range.
_MAX_FINITE_POWER = 1e100


@dataclass(frozen=True, eq=False)
class IntervalArray:
    """Intervals [`low`, `high`], possibly infinite, with a finite point estimate `mid`. Empty where `low` > `high`."""

    low: Floats
    mid: Floats
    high: Floats

    @classmethod
    def from_midpoint(cls, mid: Any, half_width: Any = 0.0) -> IntervalArray:
        mid = np.array(mid, dtype=float)
        return cls(mid - half_width, mid, mid + half_width)

    @classmethod
    def create_unbounded(cls, *shape: int) -> IntervalArray:
        return cls.from_midpoint(np.zeros(shape), np.inf)

    @classmethod
    def create_empty(cls, mid: Floats) -> IntervalArray:
        """Return intervals that contain no value, with finite ends and the point estimate `mid`."""
        return cls(mid + 1, mid, mid - 1)

    @classmethod
    def from_concatenation(cls, *arrays: IntervalArray) -> IntervalArray:
        return cls(
            *(np.concatenate(parts) for parts in zip(*(intervals._components for intervals in arrays), strict=True))
        )

    @property
    def half_width(self) -> Floats:
        return (self.high - self.low) / 2

    @property
    def max_magnitude(self) -> Floats:
        """The largest absolute value in each interval."""
        return np.maximum(-self.low, self.high)

    @property
    def contains_zero(self) -> Mask:
        return (self.low <= 0) & (self.high >= 0)

    @property
    def is_empty(self) -> bool:
        return bool(np.any(self.low > self.high))

    def __getitem__(self, index: Any) -> IntervalArray:
        return IntervalArray(self.low[index], self.mid[index], self.high[index])

    def __setitem__(self, index: Any, intervals: IntervalArray) -> None:
        self.low[index], self.mid[index], self.high[index] = intervals._components

    def __add__(self, other: IntervalArray) -> IntervalArray:
        return IntervalArray(self.low + other.low, self.mid + other.mid, self.high + other.high)

    def __sub__(self, other: IntervalArray) -> IntervalArray:
        return IntervalArray(self.low - other.high, self.mid - other.mid, self.high - other.low)

    def __mul__(self, other: IntervalArray | Floats | float) -> IntervalArray:
        ends, mid = ((other.low, other.high), other.mid) if isinstance(other, IntervalArray) else ((other,), other)
        with np.errstate(invalid="ignore"):
            products = np.array([own_end * end for own_end in (self.low, self.high) for end in ends])
        products[np.isnan(products)] = 0.0  # 0 × inf is 0 here, since the zero is exact
        low, high, is_empty = products.min(axis=0), products.max(axis=0), self.low > self.high
        mid = self.mid * mid
        # An empty interval stays empty, with finite ends.
        inverted_ends = np.where(np.isfinite(high), high, mid + 1), np.where(np.isfinite(low), low, mid - 1)
        return IntervalArray(np.where(is_empty, inverted_ends[0], low), mid, np.where(is_empty, inverted_ends[1], high))

    def __pow__(self, power: float) -> IntervalArray:
        """Raise a non-negative quantity to `power`. A `mid` of zero stays zero."""
        with np.errstate(divide="ignore"):
            low, mid, high = (np.maximum(part, 0) ** power for part in self._components)
        return (
            IntervalArray(low, mid, high)
            if power > 0
            else IntervalArray(np.minimum(high, _MAX_FINITE_POWER), np.where(mid < _MAX_FINITE_POWER, mid, 0.0), low)
        )

    def widen_by(self, slack: Floats | float) -> IntervalArray:
        return IntervalArray(self.low - slack, self.mid, self.high + slack)

    def intersect_with(self, other: IntervalArray) -> IntervalArray:
        """Return the intersection, with `other.mid` clipped into it."""
        low, high = np.maximum(self.low, other.low), np.minimum(self.high, other.high)
        return IntervalArray(low, np.clip(other.mid, low, high), high)

    def compute_hull(self, other: IntervalArray) -> IntervalArray:
        """Return the convex hull of both, with `self.mid`."""
        return IntervalArray(np.minimum(self.low, other.low), self.mid, np.maximum(self.high, other.high))

    def left_multiply(self, matrix: Sparse) -> IntervalArray:
        """Return `matrix @ self`. `matrix` is sparse, so its zeros do not multiply infinite ends."""
        positive_part, negative_part = matrix.maximum(0), matrix.minimum(0)
        return IntervalArray(
            positive_part @ self.low + negative_part @ self.high,
            matrix @ self.mid,
            positive_part @ self.high + negative_part @ self.low,
        )

    def centre_columns(self) -> IntervalArray:
        """Subtract the mean of all columns from each column."""
        from scipy import sparse

        column_count = self.mid.shape[1]
        transposed = IntervalArray(self.low.T, self.mid.T, self.high.T).left_multiply(
            sparse.csr_array(np.eye(column_count) - 1 / column_count)
        )
        return IntervalArray(transposed.low.T, transposed.mid.T, transposed.high.T)

    @property
    def _components(self) -> tuple[Floats, Floats, Floats]:
        return self.low, self.mid, self.high
