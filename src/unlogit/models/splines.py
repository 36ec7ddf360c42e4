"""Piecewise factors from the definitions that libraries use: B-splines and the quantile transform."""

import numpy as np
from scipy import special

from unlogit.inputs.schema import Schema
from unlogit.models.factors import Piecewise
from unlogit.utils.arrays import Floats


def extend_knots(breakpoints: Floats, degree: int) -> Floats:
    """Return the knot vector of the B-splines of `degree` on the intervals between `breakpoints`."""
    return np.pad(breakpoints, degree, mode="edge")


def convert_spline(input_index: int, label: str, knots: Floats, weights: Floats, degree: int) -> Piecewise:
    """Return the sum of the B-splines on the knot vector `knots`, each times its weight."""
    from scipy.interpolate import BSpline

    spline, starts = BSpline(knots, weights, degree), np.unique(knots)[:-1]
    derivatives = np.column_stack([spline(starts, order) for order in range(degree + 1)])
    return Piecewise.from_arrays(input_index, label, starts, derivatives / special.factorial(np.arange(degree + 1)))


def build_spline_basis(schema: Schema, input_index: int, basis_size: int) -> list[Piecewise]:
    """Return `basis_size` cubic B-splines with equally spaced knots over the input's range."""
    knots = extend_knots(np.linspace(schema.low[input_index], schema.high[input_index], basis_size - 2), 3)
    return [
        convert_spline(input_index, f"spline_{index}", knots, weights, 3)
        for index, weights in enumerate(np.eye(basis_size))
    ]


def build_quantile_transform(schema: Schema, input_index: int) -> Piecewise | None:
    """Return scikit-learn's uniform `QuantileTransformer` as fitted to the examples. None if they do not vary."""
    from sklearn.preprocessing import QuantileTransformer

    column = schema.dense_examples[:, [input_index]]
    if len(np.unique(column[np.isfinite(column)])) < 2:
        return None
    transformer = QuantileTransformer(subsample=None).fit(column)
    quantiles, ranks = transformer.quantiles_[:, 0], transformer.references_
    values, first_indices, counts = np.unique(quantiles, return_index=True, return_counts=True)
    # A tied value maps to the middle of its ranks, so it is a piece of its own.
    left_limits, right_limits = ranks[first_indices], ranks[first_indices + counts - 1]
    slopes = np.r_[(left_limits[1:] - right_limits[:-1]) / np.diff(values), 0.0]
    pieces = {values[0] - np.ptp(values): (0.0, 0.0)}
    for value, rank, right_limit, slope, count in zip(
        values, transformer.transform(values[:, None])[:, 0], right_limits, slopes, counts, strict=True
    ):
        if count > 1:
            pieces[value] = (rank, 0.0)
        pieces[np.nextafter(value, np.inf) if count > 1 else value] = (right_limit, slope)
    return Piecewise.from_arrays(input_index, "quantile", np.array(list(pieces)), np.array(list(pieces.values())))
