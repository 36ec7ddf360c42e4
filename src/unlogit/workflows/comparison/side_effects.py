"""Marking the differing terms that can be mere side effects of another differing term.

Coefficients are in raw units. If a source centres its inputs, a change δ in the weight of (x − c)(y − d) also changes
that of x by −δd, that of y by −δc and the intercept by δcd. The centres are unknown, but lie in the inputs' ranges.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from unlogit.inputs.schema import Schema
from unlogit.models.factors import Curve, Factor
from unlogit.models.terms import Terms
from unlogit.results.comparison import TermDifference
from unlogit.utils.display import format_name_list

# The subsets of a product are enumerated, so longer products are skipped.
_MAX_FACTOR_COUNT = 6
_MAX_CAUSE_COUNT = 3
# Allows for roundoff when a centre is at the end of its range, relative to the change.
_RELATIVE_TOLERANCE = 1e-6

type _TermKey = tuple[str, frozenset[Factor]]


def mark_side_effects(differences: Sequence[TermDifference], schema: Schema) -> list[TermDifference]:
    """Set `follows_from` where some choice of centres makes the higher-order changes account for a term's change."""
    if schema.container == "text":
        return list(differences)
    # For each term: the changes that other terms can induce in it, as (name of the other term, low, high).
    induced_changes = defaultdict[_TermKey, list[tuple[str, float, float]]](list)
    marked = list(differences)
    for index, difference in sorted(enumerate(differences), key=lambda pair: -len(pair[1].factors)):
        change, factors = difference.b - difference.a, frozenset(difference.factors)
        if causes := induced_changes.get((difference.score, factors)):
            names, lows, highs = zip(*causes, strict=True)
            slack = _RELATIVE_TOLERANCE * abs(change)
            if sum(lows) - slack <= change <= sum(highs) + slack:
                marked[index] = replace(difference, follows_from=format_name_list(names, _MAX_CAUSE_COUNT))
                continue
        centred_factors = [factor for factor in difference.factors if _can_be_centred(factor, schema)]
        for count in range(1, len(centred_factors) + 1) if len(factors) <= _MAX_FACTOR_COUNT else ():
            for removed in combinations(centred_factors, count):
                low, high = sorted((-1) ** count * change * float(end[0]) for end in Terms(schema, [removed]).ranges)
                induced_changes[difference.score, factors.difference(removed)].append((difference.term, low, high))
    return marked


def _can_be_centred(factor: Factor, schema: Schema) -> bool:
    return isinstance(factor, Curve) and not schema.inputs[factor.input_index].is_binary
