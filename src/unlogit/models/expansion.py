"""A model with each piecewise factor written out, one term for each bin and power."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from unlogit.models.factors import Piecewise, Term
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.utils.arrays import Floats


def list_piecewise_factors(model: Model) -> list[Piecewise]:
    if model.terms.is_linear_in_inputs:
        return []
    return list(dict.fromkeys(factor for term in model.terms for factor in term if isinstance(factor, Piecewise)))


def expand_piecewise_factors(model: Model) -> Model:
    """Return the same function without piecewise factors, or `model` itself if it has none."""
    if not list_piecewise_factors(model):
        return model
    weights: dict[Term, Floats] = defaultdict(lambda: np.zeros(len(model.weights)))
    for term, column in zip(model.terms, model.weights.T[1:], strict=True):
        sums = [factor.expand_to_terms() if isinstance(factor, Piecewise) else [(1.0, (factor,))] for factor in term]
        for summands in itertools.product(*sums):
            expanded_term = tuple(factor for _, factors in summands for factor in factors)
            weights[expanded_term] += column * math.prod(weight for weight, _ in summands)
    return replace(
        model,
        terms=Terms(model.schema, list(weights)),
        weights=np.column_stack([model.weights[:, 0], *weights.values()]),
    )
