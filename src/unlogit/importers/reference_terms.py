"""The reference levels and bins that a model's terms omit."""

import math
from collections import defaultdict
from itertools import pairwise

from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Factor, Level, Term
from unlogit.models.terms import Terms


def insert_reference_terms(terms: Terms) -> list[tuple[Term, int | None]]:
    """Return (term, index) pairs, with the reference levels and bins inserted in order with the index None."""
    groups: dict[object, list[tuple[Term, int | None]]] = defaultdict(list)
    for term_index, term in enumerate(terms):
        is_indicator = len(term) == 1 and isinstance(term[0], Bin | Level)
        groups[(type(term[0]), term[0].input_indices) if is_indicator else term_index].append((term, term_index))
    listed_terms = []
    for group in groups.values():
        if references := find_reference_factors([term[0] for term, _ in group if len(term) == 1], terms.schema):
            group = sorted(
                [*group, *(((factor,), None) for factor in references)], key=lambda pair: _get_sort_key(pair[0][0])
            )
        listed_terms += group
    return listed_terms


def _get_sort_key(factor: Factor) -> tuple[float, float]:
    if isinstance(factor, Bin):
        return factor.low, factor.high
    return (factor.code if isinstance(factor, Level) else 0), 0


def find_reference_factors(factors: list[Factor], schema: Schema) -> list[Factor]:
    """Return the levels, or the gaps between bins, that `factors` of one input do not cover."""
    if not factors or not isinstance(factors[0], Bin | Level):
        return []
    input_index = factors[0].input_index
    input_spec = schema.inputs[input_index]
    if isinstance(factors[0], Level):
        return sorted(
            {Level(input_index, code) for code in range(len(input_spec.levels))} - set(factors), key=_get_sort_key
        )
    bins = sorted((factor for factor in factors if isinstance(factor, Bin)), key=_get_sort_key)
    if any(below.high > above.low for below, above in pairwise(bins)):
        return []  # overlapping, so cumulative steps rather than bins
    padded_bins = [Bin(input_index, high=-math.inf), *bins, Bin(input_index, low=math.inf)]
    gaps = [
        Bin(input_index, below.high, above.low, not below.includes_high, not above.includes_low)
        for below, above in pairwise(padded_bins)
    ]
    return [gap for gap in gaps if gap.low < gap.high and gap.low < input_spec.high and gap.high > input_spec.low]
