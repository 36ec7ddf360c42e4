"""Identification: keep the hypotheses that the answers have not refuted, and select the most probable."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from unlogit.answers.answers import Dataset
from unlogit.observation.hypothesis import Hypothesis, enumerate_hypotheses, list_label_hypotheses
from unlogit.observation.intervals import MAX_PAIRED_CLASSES
from unlogit.observation.labels import convert_to_labels
from unlogit.observation.options import Options
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.fitting import build_problem, can_test_exactness, fit_exact_plane, fit_hypothesis
from unlogit.solvers.form_resolver import FormResolver
from unlogit.solvers.linearisation import is_nonlinear
from unlogit.solvers.problem import Problem
from unlogit.solvers.regions import InitialGuess
from unlogit.solvers.softmax_limit import fit_tangent_one_vs_rest, is_softmax_limit, measure_one_vs_rest_curvature
from unlogit.utils.threads import limit_blas_threads

# Alternative hypotheses are refitted each time the dataset has grown by this factor.
_REFIT_GROWTH_FACTOR = 1.5
# A noisy hypothesis is excluded if its log-likelihood is this far below the best: a ratio of about 3,000. Empirical.
_LOG_LIKELIHOOD_MARGIN = 8.0
# Hypotheses within this log-evidence of the best are tied, and the order of preference decides. Empirical.
_LOG_EVIDENCE_MARGIN = 3
# Added to that margin for each parameter, unless the answers are noisy. Empirical.
_LOG_EVIDENCE_MARGIN_PER_PARAMETER = 0.15
# Above this many parameters, one-vs-rest is too slow to fit beside another form, and only its curvature is compared.
_MAX_RIVAL_PARAMETERS = 100
# With many classes, hypotheses are compared from this many values per parameter, which refute most by least squares.
_SLOW_COMPARISON_FACTOR = 12


class HypothesisSet:
    """The hypotheses for one design. It is refitted on a growing dataset, and caches estimates and refutations."""

    def __init__(self, design: Design, options: Options, is_noisy: bool = False) -> None:
        self.design, self.options, self.is_noisy = design, options, is_noisy or options.kind == "noisy"
        self._estimates: dict[Hypothesis, Estimate] = {}
        # For each refuted hypothesis, the answer count at which it is tried again; infinite for never.
        self._retry_answer_counts: dict[Hypothesis, float] = {}
        self._problem: Problem | None = None
        self._answer_signature: object = None
        self._best_hypothesis: Hypothesis | None = None
        self._next_comparison_count = 0.0
        self.assumes_clip = False
        may_be_identity = options.family in (None, "identity") and not options.forms
        self._may_be_exact = not self.is_noisy and options.kind is None and may_be_identity
        self._form_resolver = FormResolver()

    def replace_design(self, design: Design) -> None:
        """Use `design`, whose roundoff is at most that of the current one, so that refutations still hold."""
        self.design, self._problem = design, None

    def assume_clip(self, is_assumed: bool) -> None:
        """Set whether the extreme answers may be a floor and a ceiling even if each has occurred only once."""
        self.assumes_clip, self._problem = is_assumed, None

    def list_hypotheses(self, problem: Problem) -> list[Hypothesis]:
        answers = problem.dataset.answers
        if self.options.kind == "labels":
            hypotheses = list_label_hypotheses(convert_to_labels(answers), problem.matrix)
        else:
            hypotheses = enumerate_hypotheses(answers, problem.quantiser, problem.matrix, self.is_noisy)
        return self._form_resolver.resolve_hypotheses(problem, self.options.filter_hypotheses(hypotheses))

    @limit_blas_threads()
    def fit_best_hypothesis(self, dataset: Dataset, force_comparison: bool = False) -> Estimate | None:
        """Return the estimate of the most probable hypothesis that fits all of `dataset`, or None.

        `force_comparison` compares it with the alternative hypotheses now, even if the dataset has not grown enough.
        """
        if self._problem is None or self._problem.dataset.answers is not dataset.answers:
            self._problem = build_problem(self.design, dataset, self.options)
            if self.assumes_clip:
                quantiser = replace(self._problem.quantiser, has_floor=True, has_ceiling=True)
                self._problem = replace(self._problem, quantiser=quantiser)
        problem = self._problem
        if self._may_be_exact and can_test_exactness(problem):
            if exact_estimate := fit_exact_plane(problem, self.options):
                return exact_estimate
            self._may_be_exact = False
        hypotheses = self.list_hypotheses(problem)
        has_label_hypothesis = any(hypothesis.link.output_kind == "labels" for hypothesis in hypotheses)
        signature = (
            dataset.answers.layout,
            problem.quantiser.signature,
            len(problem.quantiser.values) if has_label_hypothesis else 0,
        )
        if signature != self._answer_signature:  # refutations under another layout or quantiser no longer hold
            self._answer_signature, self._retry_answer_counts, self._best_hypothesis = signature, {}, None
        if _prefers_unclipped(problem) and not self.is_noisy:
            hypotheses = [
                replace(hypothesis, is_clipped=False)
                for hypothesis in hypotheses
                if hypothesis.link.output_kind != "labels"
            ] + hypotheses
        # Float32 hypotheses come last, since their wide intervals refute little.
        if not self.is_noisy:
            hypotheses += [
                replace(hypothesis, is_float32=True) for hypothesis in hypotheses if not hypothesis.is_float32
            ]
        incumbent = [
            hypothesis
            for hypothesis in hypotheses
            if hypothesis == self._best_hypothesis and hypothesis.link.output_kind == hypotheses[0].link.output_kind
        ]
        if incumbent and incumbent[0].link.family == "argmax":  # more answers may have corrected the order of the bands
            incumbent = [hypothesis for hypothesis in hypotheses[:1] if hypothesis.order] + incumbent
        feasible_estimates = filter(
            None, (self._fit_cached(problem, hypothesis) for hypothesis in incumbent + hypotheses)
        )
        if (best_estimate := next(feasible_estimates, None)) is None:
            return None
        # A later hypothesis may fit with certain bounds.
        if isinstance(best_estimate.region, InitialGuess) and not problem.quantiser.is_coarse:
            best_estimate = next(
                (estimate for estimate in feasible_estimates if estimate.is_exact and estimate.kind == "certain"),
                best_estimate,
            )
        if self._can_compare(best_estimate) and (
            force_comparison or self._best_hypothesis is None or len(dataset) >= self._next_comparison_count
        ):
            self._next_comparison_count = _REFIT_GROWTH_FACTOR * len(dataset)
            comparable = [
                alternative
                for alternative in self.fit_alternatives(best_estimate)
                if alternative.hypothesis.is_clipped == best_estimate.hypothesis.is_clipped
            ]
            if self.is_noisy:  # the lack-of-fit test is weaker than a comparison of likelihoods
                comparable += self._fit_other_structures(best_estimate)
            best_estimate = self._select_most_probable([best_estimate, *comparable], hypotheses)
        self._best_hypothesis = best_estimate.hypothesis
        return best_estimate

    @limit_blas_threads()
    def fit_alternatives(self, best_estimate: Estimate) -> list[Estimate]:
        """Return the estimates of the other feasible hypotheses whose weights are comparable with `best_estimate`'s."""
        problem, hypothesis, alternatives = best_estimate.problem, best_estimate.hypothesis, list[Estimate]()
        # Fitting without a floor or ceiling rules none out if answers are coarse, or one output never leaves them.
        is_at_limit = problem.quantiser.find_clipped_answers(problem.dataset.answers.values)
        has_hidden_output = not hypothesis.link.has_horizons and bool(is_at_limit.all(axis=0).any())
        may_be_clipped = problem.quantiser.is_coarse or has_hidden_output
        clipping_options = {hypothesis.is_clipped, hypothesis.is_clipped or may_be_clipped}
        for other, is_clipped in product(self.list_hypotheses(problem), sorted(clipping_options)):
            other = replace(other, is_float32=hypothesis.is_float32, is_clipped=is_clipped)
            if (
                other != hypothesis
                and _is_comparable(other, best_estimate)
                and (self.is_noisy or other not in self._retry_answer_counts)
            ):
                estimate = self._fit_cached(problem, other, best_estimate)
                if estimate is not None:
                    alternatives.append(estimate)
        best_log_likelihood = max(estimate.log_likelihood for estimate in [best_estimate, *alternatives])
        return [
            estimate
            for estimate in alternatives
            if estimate.log_likelihood > best_log_likelihood - _LOG_LIKELIHOOD_MARGIN
        ]

    @limit_blas_threads()
    def list_incomparable_hypotheses(self, best_estimate: Estimate) -> list[Hypothesis]:
        """Return the hypotheses on class probabilities that also fit, with weights that mean something else."""
        min_log_likelihood = best_estimate.log_likelihood - _LOG_LIKELIHOOD_MARGIN
        hypotheses = [
            estimate.hypothesis
            for estimate in self._fit_other_structures(best_estimate)
            if estimate.log_likelihood > min_log_likelihood
        ]
        if best_estimate.hypothesis.link.family == "softmax" and measure_one_vs_rest_curvature(best_estimate) < 1:
            hypotheses += [item for item in self.list_hypotheses(best_estimate.problem) if item.link.family == "ovr"]
        return list({hypothesis.link: hypothesis for hypothesis in hypotheses}.values())

    def _fit_other_structures(self, best_estimate: Estimate) -> list[Estimate]:
        """Fit whichever of softmax, ordinal and normalised one-vs-rest `best_estimate` is not."""
        problem, best, estimates = best_estimate.problem, best_estimate.hypothesis, list[Estimate]()
        if not _is_distribution(best):
            return estimates
        is_large = problem.dataset.answers.values.shape[1] * self.design.column_count > _MAX_RIVAL_PARAMETERS
        for other in self.list_hypotheses(problem):
            other = replace(other, is_float32=best.is_float32, is_clipped=best.is_clipped)
            if (
                not _is_distribution(other)
                or _is_comparable(other, best_estimate)
                or (other.link.family == "ovr" and is_large)
                or other.rounding != best.rounding
            ):
                continue
            if other.link.family == "ovr" and best.link.family == "softmax":
                estimate = fit_tangent_one_vs_rest(best_estimate, other)
            else:
                estimate = self._fit_cached(problem, other)
            if estimate is not None and not is_softmax_limit(estimate):
                estimates.append(estimate)
        return estimates

    def _can_compare(self, best_estimate: Estimate) -> bool:
        """Whether there are enough coarse or noisy answers to rank hypotheses. Precise answers refute them instead."""
        quantiser = best_estimate.problem.quantiser
        is_informative = self.is_noisy or (
            quantiser.is_coarse and len(quantiser.values) > 1 and math.isfinite(best_estimate.region.radius)
        )
        score_value_count = len(best_estimate.answers) * len(best_estimate.weights)
        parameter_count = len(best_estimate.parameters)
        is_slow = len(best_estimate.weights) > MAX_PAIRED_CLASSES and not self.is_noisy
        return is_informative and score_value_count >= (_SLOW_COMPARISON_FACTOR if is_slow else 2) * parameter_count

    def _fit_cached(
        self, problem: Problem, hypothesis: Hypothesis, best_estimate: Estimate | None = None
    ) -> Estimate | None:
        if len(problem.dataset) < self._retry_answer_counts.get(hypothesis, 0):
            return None
        previous = self._estimates.get(hypothesis) or self._estimates.get(replace(hypothesis, is_float32=False))
        if previous is not None and previous.problem is problem and previous.hypothesis == hypothesis:
            return previous
        if (
            previous is None
            and best_estimate is not None
            and best_estimate.kind == "first-order"
            and best_estimate.hypothesis.link is hypothesis.link
        ):
            previous = best_estimate
        is_screened = previous is None and problem.sample is not problem and not hypothesis.noise
        if is_screened:
            previous = fit_hypothesis(problem.sample, hypothesis)
        estimate = None if is_screened and previous is None else fit_hypothesis(problem, hypothesis, previous)
        if estimate is None:
            # A linear refutation is a proof. A non-linear fit may just have found a local minimum.
            if hypothesis.noise:
                growth = 1
            elif is_nonlinear(hypothesis, problem.dataset.answers):
                growth = _REFIT_GROWTH_FACTOR
            else:
                growth = np.inf
            self._retry_answer_counts[hypothesis] = growth * len(problem.dataset) + 1
            self._estimates.pop(hypothesis, None)
        else:
            self._estimates[hypothesis] = estimate
        return estimate

    def _select_most_probable(self, estimates: list[Estimate], preference: list[Hypothesis]) -> Estimate:
        """Select by evidence: a hypothesis with a larger feasible volume is more probable (Occam factor)."""

        def compute_log_evidence(estimate: Estimate) -> float:
            if self.is_noisy:
                return estimate.log_likelihood - len(estimate.parameters)  # Akaike's criterion
            slope_norm = estimate.slope_norm + 1e-100
            return float(-np.log(np.abs(estimate.region.precision_root.diagonal()) * slope_norm).sum())

        best_log_evidence, margin = max(map(compute_log_evidence, estimates)), _LOG_EVIDENCE_MARGIN
        if not self.is_noisy:
            margin += _LOG_EVIDENCE_MARGIN_PER_PARAMETER * len(estimates[0].parameters)
        near_best = [estimate for estimate in estimates if compute_log_evidence(estimate) >= best_log_evidence - margin]
        return min(near_best, key=lambda estimate: preference.index(estimate.hypothesis))


def _is_distribution(hypothesis: Hypothesis) -> bool:
    return hypothesis.link.arrangement != "each" and hypothesis.link.output_kind == "probabilities"


def _is_comparable(hypothesis: Hypothesis, best_estimate: Estimate) -> bool:
    def get_structure(candidate: Hypothesis) -> tuple[object, ...]:
        link = candidate.link
        return (
            link.arrangement,
            link.is_centred,
            link.output_kind == "labels",
            candidate.order,
            candidate.count_scores(best_estimate.answers.layout),
        )

    return get_structure(hypothesis) == get_structure(best_estimate.hypothesis)


def _prefers_unclipped(problem: Problem) -> bool:
    """Whether to try hypotheses without clipping first. With few distinct answers, each extreme is needed."""
    quantiser, values = problem.quantiser, problem.quantiser.values
    if not (quantiser.has_floor or quantiser.has_ceiling):
        return False
    are_sparse = (
        len(values) <= 2 * problem.design.column_count + 2 and np.ptp(values) > 3 * len(values) * quantiser.steps[0]
    )
    return not quantiser.is_coarse or bool(are_sparse and len(problem.dataset) >= 2 * problem.design.column_count)
