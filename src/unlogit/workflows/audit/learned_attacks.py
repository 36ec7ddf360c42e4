"""An attacker of trees, kernel machines and networks, who trains a flexible model on the answers."""

from dataclasses import replace
from functools import partial

import numpy as np

from unlogit.answers.answers import Layout
from unlogit.defences.outputs import Predict
from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch
from unlogit.methods.learned_copy.learners import fit_boosting, fit_copy, fit_kernel_ridge
from unlogit.models.description import describe_copy
from unlogit.models.links import LINKS, PROBABILITY_LINK
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.utils.arrays import Codes, Floats, Mask
from unlogit.utils.threads import limit_blas_threads
from unlogit.verification.agreement import EvaluationSet, list_classes
from unlogit.workflows.audit.attack_runs import AttackRounds, TracePoint
from unlogit.workflows.audit.attacker import ThreatModel
from unlogit.workflows.audit.observed_answers import ObservedAnswers, observe_answers
from unlogit.workflows.audit.plain_fit import blend_rows

_ROW_COUNTS = (100, 300, 1000, 3000)
# Pricing fits four copies for each defence, so they have fewer trees. A gate's copy has the usual number.
_PRICING_TREE_COUNT = 70
_MAX_ROW_COUNT = 10_000
_UNIFORM_FRACTION = 0.3


def iterate_learned_copies(
    evaluation_set: EvaluationSet,
    predict: Predict,
    threat_model: ThreatModel,
    rng: np.random.Generator,
    budget: int | None = None,
) -> AttackRounds:
    """Yield the agreement of a copy on ever more rows. The attacker knows whether the target is made of trees."""
    model = evaluation_set.true_model
    fit_trees = partial(fit_boosting, total_tree_count=_PRICING_TREE_COUNT) if budget is None else fit_boosting
    fit_scores = fit_kernel_ridge if describe_copy(model) else fit_trees
    for row_count in _ROW_COUNTS if budget is None else [min(budget, _MAX_ROW_COUNT)]:
        rows, is_fitted_example = _sample_rows(evaluation_set, row_count, rng)
        observed = observe_answers(model, predict, threat_model, DenseBatch(rows), evaluation_set.threshold)
        template, scores = _build_template(model, observed)
        with limit_blas_threads():
            copy = fit_copy(template, fit_scores, rows, scores, model.link == "logit", int(rng.integers(2**31)))
        yield TracePoint(row_count, evaluation_set.measure_populations(copy, is_fitted_example))


def _sample_rows(evaluation_set: EvaluationSet, row_count: int, rng: np.random.Generator) -> tuple[Codes, Mask | None]:
    """Return the rows, and which examples they were made from."""
    schema, examples = evaluation_set.true_model.schema, evaluation_set.examples
    rows, blend_count = domain.sample_uniform(schema, row_count, rng), round((1 - _UNIFORM_FRACTION) * row_count)
    if examples is None or not (is_selected := examples.split_rows(blend_count, rng)).any():
        return rows, None
    codes = examples.rows.to_codes()[is_selected]
    first, second = codes[rng.integers(len(codes), size=(2, blend_count - len(codes)))]
    rows[:blend_count] = np.vstack([codes, blend_rows(schema, first, second, rng.random(len(first)))])
    return rows, is_selected


def _build_template(model: Model, observed: ObservedAnswers) -> tuple[Model, Floats]:
    """Return a model of the plain terms whose scores are its outputs, and the scores that were observed."""
    template = replace(model, terms=Terms.from_schema(model.schema), transforms=())
    if observed.outputs is not None and model.family.output_kind == "numbers":
        return replace(template, family=LINKS["identity"]), observed.outputs
    if observed.outputs is not None:
        scores = observed.outputs[:, 1:] if len(model.weights) == 1 else observed.outputs
        return replace(template, family=PROBABILITY_LINK), scores
    classes = tuple(list_classes(model))
    is_class = observed.class_indices[:, None] == np.arange(len(classes))
    link, scores = ("threshold", 2.0 * is_class[:, 1:] - 1) if len(classes) == 2 else ("argmax", 1.0 * is_class)
    return replace(template, family=LINKS[link], layout=Layout("label", classes, 0), unit=1.0), scores
