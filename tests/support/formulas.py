"""Hand-written formulas of short constants on public data, as legacy scoring functions have them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from support.real_rows import DATA_SETS, load_rows

_INVERSE_LINKS = (expit, lambda score: score, np.exp)


class Formula(NamedTuple):
    rows: pd.DataFrame
    # The intercept first.
    constants: list
    predict: object


def draw_formula(seed, decimal_count=4):
    """Return a formula of 3 to 8 inputs whose constants have two or three significant digits."""
    rng = np.random.default_rng([seed, 16])
    numbers = load_rows(DATA_SETS[seed % len(DATA_SETS)]).select_dtypes("number")
    rows = numbers[rng.choice(numbers.columns, min(numbers.shape[1], int(rng.integers(3, 9))), replace=False)]
    slopes = rng.choice([-1, 1], rows.shape[1]) * rng.uniform(0.2, 1, rows.shape[1]) * 3 / np.ptp(rows, axis=0)
    slopes = [float(f"{slope:.{rng.integers(2, 4)}g}") for slope in slopes]
    intercept = round(float(rng.normal(0, 0.5) - np.median(rows @ slopes)), 2)
    apply_inverse_link = _INVERSE_LINKS[seed % len(_INVERSE_LINKS)]

    def predict(frame):
        return apply_inverse_link(intercept + frame.to_numpy(float) @ slopes).round(decimal_count)

    return Formula(rows, [intercept, *slopes], predict)
