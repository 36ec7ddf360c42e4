"""Separate equations per group, from rounded answers.

If groups have their own equations, every weight differs between them, however slightly. A minimal list of terms would
set the small differences to zero, and the bounds would then exclude the true weights. So each group gets every term.
"""

import itertools

from unlogit.methods.term_discovery.interval_regression import TermFit
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import compute_term_penalty, list_plain_shapes, multiply_terms
from unlogit.models.equation import find_grouping_inputs
from unlogit.models.factors import Missing
from unlogit.models.terms import Terms

# With fewer scattered rows per term, the full equations would fit any answers. Empirical.
_MIN_ROWS_PER_TERM = 1.8


def complete_group_equations(fit: TermFit) -> TermFit:
    """Return a fit with a full equation per group, or `fit` if it has no groups or the full one is infeasible."""
    schema = fit.dataset.schema
    group_input_indices = find_grouping_inputs(Terms(schema, fit.terms[1:])) if fit.dataset.is_coarse else []
    if not group_input_indices:
        return fit
    shapes = [shape for shape in list_plain_shapes(schema) if not isinstance(shape[0], Missing)]
    indicators = [[(), *(shape for shape in shapes if shape[0].input_index == index)] for index in group_input_indices]
    groups = [multiply_terms(*combination) for combination in itertools.product(*indicators)]
    # Each term without its group indicators, and its products with every group.
    interactions: dict[SearchTerm, list[SearchTerm]] = {}
    for term in fit.terms:
        base_term = tuple(factor for factor in term if factor.input_index not in group_input_indices)
        interactions[base_term] = [multiply_terms(base_term, group) for group in groups]
    if _MIN_ROWS_PER_TERM * len(interactions) * len(groups) > fit.dataset.is_scattered.sum():
        return fit
    full_fit = fit.refit_terms([term for products in interactions.values() for term in products])
    if not full_fit.is_feasible:
        return fit
    # Drop the terms that only compensated for a missing difference between groups.
    original_terms = set(fit.terms)
    for base_term in sorted(filter(None, interactions), key=compute_term_penalty, reverse=True):
        products = interactions[base_term]
        if sum(term in original_terms for term in products) <= len(groups) / 2 and compute_term_penalty(base_term):
            trial = full_fit.refit_terms([term for term in full_fit.terms if term not in products])
            full_fit = trial if trial.is_feasible else full_fit
    return full_fit
