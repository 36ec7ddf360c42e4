"""The methods that fit one list of terms with the polytope solver, whose time is cubic in the parameters."""

from dataclasses import replace
from typing import override

import numpy as np
from scipy import special

from unlogit.acquisition.initial_design import query_initial_design
from unlogit.methods.cutting_plane import run_cutting_plane
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.surrogate.nearest import refute_design
from unlogit.models.links import expand_binary_probabilities
from unlogit.observation.labels import are_presumed_labels, may_be_many_labels
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.verification.candidate import Proposals, Refutation, Solution
from unlogit.verification.context import RunContext

# After this many answers for each that the parameters need, a real effect shows through the noise. Empirical.
_MIN_ANSWERS_PER_REQUIRED_ROW = 30
# An effect shows if the F test against a constant model rejects that at this level.
_EFFECT_SIGNIFICANCE_LEVEL = 1e-3
# Answers that vary by less than this fraction of their size are a nearly constant model, not pure noise. Empirical.
_MAX_CONSTANT_VARIATION = 0.05
_SCREENED_CLASS_COUNT = 6


class DenseMethod(RecoveryMethod):
    """Every link and kind of answer on the plain or the stated terms."""

    defers_nan_error = True

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.oracle.schema.container == "text":
            return "the inputs are texts"
        return "the terms are too many" if context.refutations else None

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation]:
        terms = context.terms
        if context.is_recorded:
            design = Design.from_terms(terms).drop_collinear_columns(context.oracle.get_dataset().rows)
        else:
            query_initial_design(context.oracle, terms, context.rng)
            may_be_collinear = context.has_stated_terms or terms.schema.constraints
            design = Design.from_domain_sample(terms, context.rng) if may_be_collinear else Design.from_terms(terms)
        context.design = design
        solution = yield from run_cutting_plane(context, HypothesisSet(design, context.options))
        return solution or refute_design(design, context)


class NoiseMethod(RecoveryMethod):
    """The same terms by maximum likelihood, once repeated rows have got different answers."""

    activity = "fitting noisy answers"

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.design is None or context.behaviour != "noisy":
            return "the dense method has not met noise"
        answers = context.oracle.get_answers()
        # Under so coarse a rounding, any pattern of flags would pass as noise.
        are_flags = len(np.unique(answers.values)) <= 2
        return "the answers are labels" if are_flags or are_presumed_labels(answers) else None

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | None]:
        assert context.design is not None
        solution = yield from run_cutting_plane(context, HypothesisSet(context.design, context.options, is_noisy=True))
        return None if solution is None or _is_pure_noise(solution.envelope.best_estimate) else solution


class ManyClassesMethod(RecoveryMethod):
    """The same terms, with integers that fit no scale read as the codes of classes."""

    activity = "fitting many classes"

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.design is None or context.behaviour != "steady":
            return "the dense method has not refuted the terms on a steady target"
        is_applicable = context.options.kind is None and may_be_many_labels(context.oracle.get_answers())
        return None if is_applicable else "the answers do not look like the codes of many classes"

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | None]:
        assert context.design is not None
        options = replace(context.options, answer_kind="labels")
        # A model of all the classes also separates any few of them, which takes far less time to refute.
        dataset = context.oracle.get_dataset()
        codes, counts = np.unique(dataset.answers.values[:, 0], return_counts=True)
        subset = dataset.take_rows(
            np.isin(dataset.answers.values[:, 0], codes[np.argsort(-counts)[:_SCREENED_CLASS_COUNT]])
        )
        if HypothesisSet(context.design, options).fit_best_hypothesis(subset) is None:
            return None
        solution = yield from run_cutting_plane(context, HypothesisSet(context.design, options))
        # So many classes fit any few answers, so only bounds below the weights' own size count.
        return solution if solution is not None and solution.bounds.width < 1 else None


def _is_pure_noise(estimate: Estimate) -> bool:
    """Whether many answers vary greatly, and show no effect of any input."""
    values, hypothesis = estimate.answers.values / estimate.hypothesis.unit, estimate.hypothesis
    if len(values) <= _MIN_ANSWERS_PER_REQUIRED_ROW * estimate.min_row_count:
        return False
    outputs = hypothesis.link.compute_outputs(estimate.problem.matrix @ estimate.weights.T)
    if hypothesis.is_binary:
        outputs = expand_binary_probabilities(outputs)[:, -values.shape[1] :]
    errors = values - outputs
    variance, residual_variance = np.nanmean((values - np.nanmean(values, axis=0)) ** 2), np.nanmean(errors**2)
    if variance < _MAX_CONSTANT_VARIATION**2 * np.nanmean(values**2):
        return False
    slope_count = max(1, len(estimate.parameters) - len(estimate.weights))
    residual_freedom = len(values) * len(estimate.weights) - len(estimate.parameters)
    f_statistic = max(variance / residual_variance - 1, 0) * residual_freedom / slope_count
    return bool(special.fdtrc(slope_count, residual_freedom, f_statistic) > _EFFECT_SIGNIFICANCE_LEVEL)
