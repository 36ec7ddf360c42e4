"""Curves of one input that have a name and a free parameter, or that the examples define."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.interval_regression import TermFit, fit_terms
from unlogit.methods.term_discovery.nonlinear_parameters import optimise_parameters, round_parameters
from unlogit.methods.term_discovery.score_dataset import ScoreDataset
from unlogit.methods.term_discovery.search_terms import SearchFactor
from unlogit.methods.term_discovery.shapes import find_shortest_decimal
from unlogit.methods.term_discovery.variable_projection import FactorBuilder, ProjectedProblem
from unlogit.models.factors import Curve, Exponential, Sinusoid, YeoJohnson
from unlogit.models.splines import build_quantile_transform
from unlogit.utils.arrays import Floats

# A curve must fit this many more points than it has weights, of which its parameter uses one.
_MIN_REDUNDANT_POINT_COUNT = 7
# Only a curve within this multiple of the answers' own squared error is fitted in full. Empirical.
_MAX_NOISE_RATIO = 100
# Initial powers, and initial changes of an exponent over the input's range.
_INITIAL_POWERS = (-30.0, -12.0, -5.0, -2.3, -1.2, -0.4, 0.3, 0.8, 1.3, 2.3, 5.0)
_INITIAL_EXPONENT_CHANGES = (-25.0, -10.0, -4.0, -1.0, 1.0, 4.0, 10.0, 25.0)
# An exponential is centred if its exponent would exceed this, to keep its weight readable and far from underflow.
_MAX_UNCENTRED_EXPONENT = 30
# The spacing of a sinusoid's initial rates, in radians over the input's range.
_ANGLE_SPACING = 2.0


def iterate_named_fits(datasets: list[ScoreDataset], input_index: int) -> Iterator[TermFit | None]:
    """Yield, for the scan line under each projection, a feasible fit of one named curve or else None."""
    transform = build_quantile_transform(datasets[0].schema, input_index)
    for dataset in datasets:
        if len(dataset) <= _MIN_REDUNDANT_POINT_COUNT:
            yield None
        elif transform and (fit := fit_terms(dataset, [(transform,)])).is_feasible and len(fit.terms) > 1:
            yield fit
        else:
            yield _fit_best_family(dataset, input_index)


def _fit_best_family(dataset: ScoreDataset, input_index: int) -> TermFit | None:
    """Return the first family that fits, with a linear term only if none fits alone."""
    for linear_terms in ([], [(Curve(input_index),)]):
        problem = ProjectedProblem.from_terms(dataset, linear_terms)
        for build_factors, starts in _iterate_families(dataset.schema, input_index, len(dataset)):
            values, squared_error = problem.minimise_error(build_factors, starts)
            factors = build_factors(values)
            is_overdetermined = problem.redundant_row_count - len(factors) >= _MIN_REDUNDANT_POINT_COUNT
            if squared_error < _MAX_NOISE_RATIO * problem.max_noise and is_overdetermined:
                fit = optimise_parameters(fit_terms(dataset, [*linear_terms, *((factor,) for factor in factors)]))
                if fit.is_feasible and len(fit.terms) > 1:
                    return round_parameters(fit)
    return None


def _iterate_families(
    schema: Schema, input_index: int, point_count: int
) -> Iterator[tuple[FactorBuilder, list[list[float]]]]:
    """Yield each family's builder with its initial parameters."""
    low, high = float(schema.low[input_index]), float(schema.high[input_index])
    yield lambda values: [YeoJohnson(input_index, float(values[0]))], [[power] for power in _INITIAL_POWERS]
    if low >= 0:
        yield lambda values: [Curve(input_index, power=float(values[0]))], [[power] for power in _INITIAL_POWERS]
    rates = [[change / (high - low)] for change in _INITIAL_EXPONENT_CHANGES]
    yield partial(_build_exponential, input_index, low, high), rates
    # Up to the Nyquist rate of the points.
    rates = [[angle / (high - low)] for angle in np.arange(1.0, np.pi * point_count, _ANGLE_SPACING).tolist()]
    yield partial(_build_sinusoids, input_index), rates


def _build_exponential(input_index: int, low: float, high: float, values: Floats) -> list[SearchFactor]:
    rate = float(values[0])
    is_centred = abs(max(rate * low, rate * high)) > _MAX_UNCENTRED_EXPONENT
    return [Exponential(input_index, rate, find_shortest_decimal(low, high) if is_centred else 0.0)]


def _build_sinusoids(input_index: int, values: Floats) -> list[SearchFactor]:
    return [Sinusoid(input_index, abs(float(values[0])), is_cosine=is_cosine) for is_cosine in (False, True)]
