"""The link of a card with few distinct answers.

Such a card is searched as exact points, under which any table of answers fits with enough products. A logistic
scorecard or a multiplicative tariff needs none under its own link.
"""

from dataclasses import replace

from unlogit.methods.term_discovery.interval_regression import TermFit, fit_terms
from unlogit.methods.term_discovery.local_search import prune_terms
from unlogit.methods.term_discovery.sampler import DiscoverySampler
from unlogit.methods.term_discovery.score_dataset import ScoreProjection, enumerate_projections
from unlogit.methods.term_discovery.shapes import list_input_indices, split_into_shapes
from unlogit.observation.labels import are_point_sized
from unlogit.observation.options import Options
from unlogit.observation.quantiser import infer_quantiser


def find_additive_link(
    sampler: DiscoverySampler, fit: TermFit, options: Options
) -> tuple[ScoreProjection, TermFit, Options] | None:
    """Return a projection under which `fit` needs no product, the fit without them, and the options to verify it."""
    if all(len(list_input_indices(term)) < 2 for term in fit.terms):
        return None
    answers, main_effects = sampler.oracle.get_answers(), [shape for t in fit.terms for shape in split_into_shapes(t)]
    may_be_rounded = infer_quantiser(answers.values, True).is_coarse and not are_point_sized(answers.values)
    for answer_kind in ("precise", "rounded") if may_be_rounded and options.kind is None else ("precise",):
        stated = replace(options, answer_kind=answer_kind)
        stated_sampler = sampler.replace_options(stated)
        for hypothesis in (projection.hypothesis for projection in enumerate_projections(answers, stated)):
            if hypothesis.link.family == "identity":
                continue
            projection = ScoreProjection(replace(hypothesis, is_clipped=False), is_literal=answer_kind == "precise")
            dataset = stated_sampler.build_dataset(projection)
            if dataset.is_bounded.all() and (additive_fit := fit_terms(dataset, main_effects)).is_feasible:
                return projection, prune_terms(additive_fit), stated
    return None
