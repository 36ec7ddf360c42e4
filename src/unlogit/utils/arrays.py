"""Names for the array types used throughout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.intp]
type Mask = NDArray[np.bool_]
# Rows as unlogit holds them, shape (rows, inputs): a number as itself, a boolean as 0 or 1,
# a category as the index of its level, and a missing value as NaN.
type Codes = NDArray[np.float64]
# A SciPy sparse array; SciPy ships no types.
type Sparse = Any
