"""A model's kind, in the words of its field."""

import numpy as np

from unlogit.inputs import domain
from unlogit.models.factors import AnyOf, Bin, Gaussian, Level, Missing, Piecewise
from unlogit.models.factors.ridge import Ridge
from unlogit.models.model import Model
from unlogit.models.transforms.interpolation import Interpolation
from unlogit.models.transforms.steps import Steps

_CARD_DESCRIPTIONS = {"identity": "a points card", "logit": "a logistic scorecard", "log": "a multiplicative tariff"}
# A card lists every term, so a model with more is none.
_MAX_CARD_TERM_COUNT = 5000
# With fewer products of indicators, a model is a card with interactions.
_MIN_BOX_COUNT = 12
_PARTITION_ROW_COUNT = 16
# An equation of more weights is not displayed. Boxes and kernels have long names.
_MAX_EQUATION_WEIGHT_COUNT, _MAX_FLEXIBLE_EQUATION_WEIGHT_COUNT = 200, 20


def describe_model(model: Model) -> str:
    if description := describe_copy(model):
        return description
    family = model.family
    if _is_partition(model):
        return f"a decision tree of {len(model.terms):,} leaves"
    link_text = "" if family.name == "identity" or family.output_kind == "labels" else f" under the {family.name} link"
    if pair_count := _count_table_pairs(model):
        return f"tables of steps for single inputs and for {pair_count:,} pair{'s' * (pair_count > 1)}{link_text}"
    if box_count := count_boxes(model):
        return f"a sum of trees, as {box_count:,} boxes{link_text}"
    return (
        _CARD_DESCRIPTIONS[family.family]
        if family.family in _CARD_DESCRIPTIONS and _is_card(model)
        else family.description
    )


def describe_copy(model: Model) -> str | None:
    """Return the name of a form that is flexible enough to imitate a target, or None for any other."""
    if unit_count := sum(isinstance(factor, Ridge) for term in model.terms for factor in term):
        return f"a linear part plus {unit_count} tanh units"
    if kernel_count := sum(isinstance(factor, Gaussian) for term in model.terms for factor in term):
        return f"a linear part plus {kernel_count} Gaussian kernels"
    for transform in model.transforms:
        if isinstance(transform, Interpolation):
            return "a linear score with a monotone calibration"
        if isinstance(transform, Steps):
            return f"a linear score mapped to a scale of {len(transform.values)} values"
    return None


def has_short_equation(model: Model) -> bool:
    max_count = _MAX_FLEXIBLE_EQUATION_WEIGHT_COUNT if is_flexible(model) else _MAX_EQUATION_WEIGHT_COUNT
    return model.weights.size <= max_count


def is_flexible(model: Model) -> bool:
    """Whether the model consists of trees, kernels or tanh units, and so is no regression that has terms to know."""
    has_units = any(isinstance(term[0], Gaussian | Ridge) for term in model.terms)
    return has_units or count_boxes(model) > 0 or _count_table_pairs(model) > 0


def _count_table_pairs(model: Model) -> int:
    """Return the number of pairs of inputs whose joint effect is a table of steps."""
    return len(
        {
            (term[0].input_indices, term[1].input_indices)
            for term in model.terms
            if len(term) == 2
            and isinstance(term[0], Bin)
            and isinstance(term[1], Piecewise)
            and term[1].label == "steps"
        }
    )


def count_boxes(model: Model) -> int:
    """Return the number of terms of a tree or a sum of trees, or 0 for any other model."""
    if not all(isinstance(factor, Bin | Level | Missing | AnyOf) for term in model.terms for factor in term):
        return 0
    product_count = sum(len(term) > 1 for term in model.terms)
    return len(model.terms) if product_count >= _MIN_BOX_COUNT or _is_partition(model) else 0


def _is_partition(model: Model) -> bool:
    """Whether each row lies in exactly one of several boxes, as it does in one of a tree's leaves."""
    if model.weights[:, 0].any() or model.weighting is not None or all(len(term) == 1 for term in model.terms):
        return False
    rows = domain.sample_uniform(model.schema, _PARTITION_ROW_COUNT, np.random.default_rng(0))
    return bool(np.all(model.terms.build_matrix(rows).sum(axis=1) == 1))


def _is_card(model: Model) -> bool:
    """Whether the score adds a constant for each bin or level. Levels alone must give whole points."""
    if len(model.weights) > 1 or not 0 < len(model.terms) <= _MAX_CARD_TERM_COUNT or model.weighting is not None:
        return False
    terms = [term for term, weight in zip(model.terms, model.weights[0, 1:].tolist(), strict=True) if weight]
    factors = [term[0] for term in terms]
    are_indicators = all(len(term) == 1 for term in terms) and all(
        isinstance(factor, Bin | Level | Missing)
        or all(model.schema.inputs[index].is_binary for index in factor.input_indices)
        for factor in factors
    )
    has_whole_points = model.link == "identity" and np.allclose(model.weights, model.weights.round(), rtol=0, atol=1e-9)
    return are_indicators and bool(factors) and (has_whole_points or any(isinstance(factor, Bin) for factor in factors))
