"""Converting a fit to canonical terms, and detecting override rules, which are not regression terms."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.interval_regression import TermFit
from unlogit.methods.term_discovery.search_terms import SearchFactor, SearchTerm
from unlogit.methods.term_discovery.shapes import is_numeric, list_input_indices, list_steps
from unlogit.models.factors import Bin, Curve, Level
from unlogit.models.terms import Terms
from unlogit.utils.arrays import Floats

# A step that multiplies more numeric inputs than this switches the whole model, like a rule or a tree. Empirical.
_MAX_INPUTS_PER_STEP = 3
# This many scattered rows with equal scores in one region show that a rule overrides the model there. Empirical.
_MIN_OVERRIDDEN_ROW_COUNT = 8
# A bin whose weight is below this fraction of the jump into it is tested for having none.
_CANCELLATION_RATIO = 0.02


def build_canonical_terms(fit: TermFit) -> Terms:
    """Convert steps to disjoint bins with the first as reference, and sort by input count, then by schema order."""
    schema, terms = fit.dataset.schema, list[SearchTerm]()
    step_groups: dict[tuple[int, SearchTerm], list[Bin]] = defaultdict(list)
    for term in fit.terms[1:]:
        if len(steps := list_steps([term])) == 1:
            step_groups[steps[0].input_index, tuple(factor for factor in term if factor != steps[0])].append(steps[0])
        else:
            terms.append(term)
    weights = {frozenset(term): weight for term, weight in zip(fit.terms, fit.weights.tolist(), strict=True)}
    small_terms: list[SearchTerm] = []
    for (_, cofactors), steps in step_groups.items():
        steps.sort(key=lambda step: (step.low, not step.includes_low))
        bins = [
            replace(lower, high=upper.low, includes_high=not upper.includes_low)
            for lower, upper in itertools.pairwise(steps)
        ]
        bin_terms = [(*cofactors, indicator) for indicator in (*bins, steps[-1])]
        jumps = np.array([weights[frozenset((*cofactors, step))] for step in steps])
        small_terms += itertools.compress(bin_terms, np.abs(np.cumsum(jumps)) < _CANCELLATION_RATIO * np.abs(jumps))
        terms += bin_terms
    # A bin with the reference's score, such as the one above a band, needs no term.
    for small_term in small_terms if fit.is_feasible else ():
        if fit.refit_terms(other_terms := [term for term in terms if term != small_term]).is_feasible:
            terms = other_terms
    terms = [tuple(sorted(term, key=lambda factor: _build_sort_key(schema, factor))) for term in terms]
    terms.sort(key=lambda term: (len(list_input_indices(term)), [_build_sort_key(schema, f)[1:] for f in term]))
    return Terms(schema, terms)


def has_override_rule(fit: TermFit, is_validated: bool = False) -> bool:
    """Whether a rule replaces the model in some region. `is_validated`: `fit` has predicted held-out rows."""
    dataset, schema = fit.dataset, fit.dataset.schema
    for step in list_steps(fit.terms):
        input_indices = {factor.input_index for term in fit.terms if step in term for factor in term}
        numeric_count = sum(is_numeric(schema.inputs[index]) for index in input_indices)
        if numeric_count > 1 + _MAX_INPUTS_PER_STEP and not fit.is_underfit and (is_validated or not fit.is_feasible):
            return True
    if fit.is_feasible and all(len(term) < 2 for term in fit.terms) and not dataset.is_bounded.all():
        return False  # a region of equal answers lies at the floor or ceiling of an additive model
    rows, scores = dataset.rows[dataset.is_scattered], dataset.midpoints[dataset.is_scattered]
    has_varied_scores = len(np.unique(scores)) > 2 * _MIN_OVERRIDDEN_ROW_COUNT
    for steps in {tuple(list_steps([term])) for term in fit.terms} - {()}:
        step_inputs = {step.input_index for step in steps}
        if all(isinstance(factor, Bin) and factor.input_index in step_inputs for term in fit.terms for factor in term):
            continue
        region_codes = sum(2**bit * step(rows[:, step.input_index]) for bit, step in enumerate(steps))
        for is_inside in (region_codes == code for code in np.unique(region_codes)):
            if has_varied_scores and is_inside.sum() >= _MIN_OVERRIDDEN_ROW_COUNT and np.ptp(scores[is_inside]) == 0:
                return True
    return not fit.is_feasible and any(
        _has_jump_from_constant(sign * column, scores) for column in rows.T for sign in (1, -1)
    )


def _has_jump_from_constant(x: Floats, scores: Floats) -> bool:
    """Whether `scores` are constant below some value of `x`, and far from that constant just above it."""
    sorted_scores = scores[np.argsort(x, kind="stable")]
    constant_count = int(np.argmax(sorted_scores != sorted_scores[0]))
    if constant_count < 2 * _MIN_OVERRIDDEN_ROW_COUNT or len(np.unique(x[np.isfinite(x)])) < _MIN_OVERRIDDEN_ROW_COUNT:
        return False
    adjacent_scores = sorted_scores[constant_count : constant_count + _MIN_OVERRIDDEN_ROW_COUNT]
    return bool(
        len(np.unique(adjacent_scores)) > _MIN_OVERRIDDEN_ROW_COUNT / 2
        and np.median(np.abs(adjacent_scores - sorted_scores[0])) > np.std(sorted_scores[constant_count:])
    )


def _build_sort_key(schema: Schema, factor: SearchFactor) -> tuple[float, ...]:
    """Within a product, numeric factors precede the group indicators that they multiply."""
    prefix = (not is_numeric(schema.inputs[factor.input_index]), factor.input_index)
    if isinstance(factor, Curve):
        knot = factor.low if math.isfinite(factor.low) else factor.high if math.isfinite(factor.high) else -math.inf
        return (*prefix, 0, knot, math.isfinite(factor.low), factor.log, factor.power)
    if isinstance(factor, Bin):
        return (*prefix, 1, factor.low)
    return (*prefix, 2, factor.code) if isinstance(factor, Level) else (*prefix, 3)
