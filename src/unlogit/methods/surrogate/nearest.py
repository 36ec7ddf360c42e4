"""The model that comes nearest to answers that refute every hypothesis."""

import numpy as np

from unlogit.methods.surrogate.classifier import train_classifier
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis, enumerate_hypotheses
from unlogit.observation.labels import MAX_INFERRED_LABEL_COUNT, convert_to_labels, extract_top_labels
from unlogit.solvers.design import Design
from unlogit.solvers.fitting import build_problem
from unlogit.solvers.noise import fit_outputs
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.utils.threads import limit_blas_threads
from unlogit.verification.candidate import Approximation, Refutation
from unlogit.verification.context import RunContext
from unlogit.verification.misfit import compute_errors

# The nearest model is fitted to about this many numbers, and measured on all.
_MAX_FITTED_VALUE_COUNT = 20_000


def refute_design(design: Design, context: RunContext) -> Refutation:
    """Return a refutation whose approximation is fitted to all the answers at the end of the run."""
    return Refutation(
        lambda: [_fit_nearest_model(build_problem(design, context.oracle.get_dataset(), context.options))]
    )


@limit_blas_threads()
def _fit_nearest_model(problem: Problem) -> Approximation:
    answers = problem.dataset.answers
    hypotheses = enumerate_hypotheses(answers, problem.quantiser, problem.matrix)
    has_few_values = len(problem.quantiser.values) <= MAX_INFERRED_LABEL_COUNT and answers.labels is None
    if (
        not hypotheses
        or hypotheses[0].link.output_kind == "labels"
        or (hypotheses[-1].link.family == "argmax" and has_few_values)
    ):
        model = _fit_classifier(problem.subsample_rows(_MAX_FITTED_VALUE_COUNT))
    else:
        sample = problem.subsample_rows(_MAX_FITTED_VALUE_COUNT // max(answers.values.shape[1], 1))
        plain_hypotheses = {
            (hypothesis.link, hypothesis.unit): Hypothesis(hypothesis.link, hypothesis.unit, order=hypothesis.order)
            for hypothesis in hypotheses
            if hypothesis.link.output_kind != "labels"
        }
        models = [_fit_least_squares(sample, hypothesis) for hypothesis in plain_hypotheses.values()]
        model = min(models, key=lambda model: _compute_squared_error(model, sample))
    return Approximation(model, DecodedAnswers(Hypothesis(model.family, model.unit), answers, problem.quantiser))


def _compute_squared_error(model: Model, problem: Problem) -> float:
    dataset = problem.dataset
    return float(np.mean(compute_errors(model, model.compute_scores(dataset.rows), dataset.answers) ** 2))


def _fit_least_squares(problem: Problem, hypothesis: Hypothesis) -> Model:
    layout, design = hypothesis.interpret_answers(problem.dataset.answers).layout, problem.design
    parameters = Parameters.from_link(hypothesis.link, hypothesis.count_scores(layout), design.column_count)
    weights = parameters.expand_to_weights(fit_outputs(problem, hypothesis, parameters))
    return Model(design.terms, hypothesis.link, design.unscale_weights(weights), layout, hypothesis.unit)


def _fit_classifier(problem: Problem) -> Model:
    answers, design = problem.dataset.answers, problem.design
    labelled = convert_to_labels(answers) if answers.labels is not None else extract_top_labels(answers)
    labels, class_count = np.asarray(labelled.labels), len(labelled.layout.classes)
    weights = np.zeros((1 if class_count <= 2 else class_count, design.column_count))
    if len(np.unique(labels)) == class_count > 1 and design.column_count > 1:
        weights = train_classifier(problem.matrix[:, 1:], labels)
    weights = weights / (np.abs(weights[:, 1:]).max(initial=0) or 1)
    link = LINKS["threshold" if class_count <= 2 else "argmax"]
    return Model(design.terms, link, design.unscale_weights(weights), labelled.layout)
