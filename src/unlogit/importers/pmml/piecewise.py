"""The value of a PMML field on all rows at once: a partition into regions, each with a constant or a polynomial."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum
from itertools import product

from unlogit.importers.pmml.elements import PmmlError
from unlogit.importers.pmml.polynomials import Number, Polynomial, build_number, multiply_terms, split_number
from unlogit.importers.pmml.regions import (
    MAX_CUT,
    MIN_CUT,
    Axis,
    Region,
    Subset,
    build_subset,
    convert_to_bin,
    intersect_regions,
    is_reachable,
    list_codes,
    restrict_to_domain,
    round_to_integers,
    unite_subsets,
)
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Composite, Curve, Factor, Level, Missing, Term, UnaryFactor

MAX_OPERATIONS = 3_000_000
# Merging costs the square of the axis count, and only makes a partition smaller.
_MAX_MERGED_AXES = 8
# The distance from an excluded edge at which ln(x) and 1 / x³ are finite. No real value is nearer to the edge.
_MIN_EDGE_DISTANCE = 1e-100


class Invalid(Enum):
    # The result of an operation such as a division by zero, which a document can treat as missing.
    RESULT = 0
    # An error in some evaluators and a value in others, as for a comparison with a missing argument.
    OPERATION = 1


# None is a missing value. True and false are 1.0 and 0.0.
type Leaf = Number | str | Invalid | None
type Piece = tuple[Region, Leaf]
# The regions are disjoint and cover every row.
type Piecewise = list[Piece]


def build_constant(leaf: Leaf) -> Piecewise:
    return [({}, leaf)]


class Algebra:
    """Operations on piecewise values over rows of `schema`, within a limit on their total cost."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        # The regions in which the document has no answer, each with the reason.
        self.unanswered: list[tuple[Region, str]] = []
        self._operation_count = 0

    def count_operations(self, count: int) -> None:
        self._operation_count += count
        if self._operation_count > MAX_OPERATIONS:
            raise PmmlError(
                f"Expanding the transformations takes more than the limit of {MAX_OPERATIONS:,} steps. "
                "Simplify them, or run the model in a PMML evaluator and pass that as the target."
            )

    def map_leaves(self, function: Callable[..., Leaf | Piecewise], *values: Piecewise) -> Piecewise:
        """Apply `function` to each combination of leaves that some row has. It may split the region further."""
        combinations: list[tuple[Region, tuple[Leaf, ...]]] = [({}, ())]
        for value in values:
            combinations = [
                (common, (*leaves, leaf))
                for region, leaves in combinations
                for common, leaf in self.restrict_value(value, region)
            ]
        pieces: Piecewise = []
        for region, leaves in combinations:
            result = function(*leaves)
            pieces += self.restrict_value(result, region) if isinstance(result, list) else [(region, result)]
        return _merge_pieces(pieces)

    def restrict_value(self, value: Piecewise, region: Region) -> list[Piece]:
        self.count_operations(len(value))
        return [(common, leaf) for other, leaf in value if (common := intersect_regions(region, other)) is not None]

    def partition_by_conditions(self, conditions: Iterable[Piecewise]) -> list[list[Region]]:
        """Return the regions in which each condition is the first true one, and last those in which none is true."""
        remaining: list[Region] = [{}]
        partition = []
        for condition in conditions:
            pieces = [piece for region in remaining for piece in self.restrict_value(condition, region)]
            partition.append(_merge_regions([region for region, leaf in pieces if leaf == 1.0]))
            remaining = _merge_regions([region for region, leaf in pieces if leaf != 1.0])
        return [*partition, remaining]

    def collapse_branches(self, value: Piecewise) -> Piecewise:
        """Replace the numeric pieces by one polynomial, so that a sum does not multiply the piece counts."""
        numeric = [(region, leaf) for region, leaf in value if isinstance(leaf, float | Polynomial)]
        if len(numeric) < 2:
            return value
        total = self.convert_to_number(numeric, "")
        total = replace(total, has_branches=True) if isinstance(total, Polynomial) else total
        if len(numeric) == len(value):
            return build_constant(total)
        return self.map_leaves(lambda leaf: total if isinstance(leaf, float | Polynomial) else leaf, value)

    def convert_to_number(self, value: Iterable[Piece], reason: str) -> Number:
        """Return the sum of indicator × leaf. A region without a number is recorded as unanswered for `reason`."""
        summands: list[tuple[Term, float]] = []
        for region, leaf in value:
            if not isinstance(leaf, float | Polynomial):
                self.unanswered.append((region, reason))
                continue
            for term, weight in split_number(leaf):
                summands += self._multiply_by_indicator(term, weight, region)
        return build_number(summands)

    def _multiply_by_indicator(self, term: Term, weight: float, region: Region) -> list[tuple[Term, float]]:
        if region and not all(map(self._is_defined, term)):
            if not is_reachable(region, self.schema):
                self.unanswered.append((region, "a term is undefined"))
                return []
            term = tuple(factor.map_inputs(lambda part: self._clip_to_region(part, region)) for factor in term)
        factors = [*term, *(axis for axis in region if isinstance(axis, Composite))]
        zero_if_missing = {i for factor in factors if not isinstance(factor, Missing) for i in factor.input_indices}
        indicators = [self._expand_subset(axis, subset, axis in zero_if_missing) for axis, subset in region.items()]
        self.count_operations(math.prod(map(len, indicators)))
        return [
            (
                multiply_terms(tuple(factor for part, _ in parts for factor in part), term),
                math.prod((sign for _, sign in parts), start=weight),
            )
            for parts in product(*indicators)
        ]

    def _is_defined(self, factor: Factor) -> bool:
        is_plain = isinstance(factor, Curve) and factor.power == 1 and not factor.log
        return is_plain or factor.is_defined_on(self.schema)

    def _clip_to_region(self, factor: UnaryFactor, region: Region) -> UnaryFactor:
        """Keep a curve finite outside its region, where its indicator is 0, because 0 × ln(0) is not 0."""
        index = factor.input_index
        if not isinstance(factor, Curve) or index not in region or self._is_defined(factor):
            return factor
        if not (intervals := restrict_to_domain(index, region[index], self.schema).intervals):
            return factor
        low_cut, high_cut = intervals[0][0], intervals[-1][1]
        low, high = low_cut[0], high_cut[0]
        low += max(_MIN_EDGE_DISTANCE, math.ulp(low)) * low_cut[1]
        high -= max(_MIN_EDGE_DISTANCE, math.ulp(high)) * (not high_cut[1])
        clipped, outside = replace(factor, low=min(max(factor.low, low), factor.high)), build_subset(MIN_CUT, low_cut)
        if not self._is_defined(clipped):
            clipped = replace(factor, high=max(min(factor.high, high), factor.low))
            outside = build_subset(high_cut, MAX_CUT)
        if (outside_region := intersect_regions(region, {index: outside})) is not None:
            self.unanswered.append((outside_region, "a term is undefined or beyond the inputs' ranges"))
        return clipped

    def _expand_subset(self, axis: Axis, subset: Subset, is_zero_if_missing: bool) -> list[tuple[Term, float]]:
        """Return the indicator of `subset` as a sum of terms."""
        if isinstance(axis, Composite):
            return [((replace(axis, outer=convert_to_bin(0, interval)),), 1.0) for interval in subset.intervals]
        item = self.schema.inputs[axis]
        factors: list[Factor] = []
        if item.kind in ("categorical", "boolean"):
            codes = list_codes(restrict_to_domain(axis, subset, self.schema))
            is_complete = len(codes) == item.high - item.low + 1
            factors += [Level(axis, code) for code in codes]
        else:
            is_complete = subset.intervals == ((MIN_CUT, MAX_CUT),)
            for interval in subset.intervals:
                (low, _), (high, _) = interval
                first, last = (low, high) if item.kind == "continuous" else round_to_integers(interval)
                if low == high and item.allows_code(low):
                    factors.append(Level(axis, int(low) if low.is_integer() else low))
                elif first <= last:
                    factors.append(convert_to_bin(axis, interval))
        if not is_complete:
            return [((factor,), 1.0) for factor in factors + [Missing(axis)] * subset.has_missing]
        needs_correction = item.missing and not subset.has_missing and not is_zero_if_missing
        return [((), 1.0), ((Missing(axis),), -1.0)] if needs_correction else [((), 1.0)]


def _merge_pieces(pieces: Piecewise) -> Piecewise:
    regions_by_leaf = defaultdict(list)
    for region, leaf in pieces:
        regions_by_leaf[leaf].append(region)
    return [(merged, leaf) for leaf, regions in regions_by_leaf.items() for merged in _merge_regions(regions)]


def _merge_regions(regions: list[Region]) -> list[Region]:
    """Unite the disjoint regions that differ on one axis only."""
    axes = dict.fromkeys(axis for region in regions for axis in region)
    if len(regions) < 2 or len(axes) > _MAX_MERGED_AXES:
        return regions
    if len(axes) == 1 and all(regions):
        return [{axis: unite_subsets(region[axis] for region in regions) for axis in axes}]
    for axis in axes:
        groups = defaultdict(list)
        for region in regions:
            groups[axis in region, frozenset(item for item in region.items() if item[0] != axis)].append(region)
        regions = [
            {**group[0], axis: unite_subsets(region[axis] for region in group)} if has_axis else group[0]
            for (has_axis, _), group in groups.items()
        ]
    return regions
