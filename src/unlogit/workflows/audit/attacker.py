"""A simulated attacker who knows the model's link, its terms and the defence, but no coefficient.

The attacker spends no query on verification. Its estimate is evaluated after every round, so a reported query count
is the first at which the estimate reached the agreement.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, override

import numpy as np

from unlogit.acquisition.initial_design import choose_initial_row, query_initial_design
from unlogit.acquisition.query_selection import select_queries
from unlogit.answers.answers import Dataset
from unlogit.defences.outputs import Predict
from unlogit.inputs import domain
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.observation.hypothesis import Hypothesis, Noise
from unlogit.observation.options import Options
from unlogit.observation.output_forms import list_model_forms
from unlogit.oracle.oracle import Oracle
from unlogit.results.audit import AGREEMENT_99, AGREEMENT_999
from unlogit.results.result import Result
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.solvers.problem import Problem
from unlogit.targets.function import FunctionTarget
from unlogit.utils.arrays import Codes, Floats
from unlogit.verification.agreement import EvaluationSet
from unlogit.verification.sampling import find_extreme_rows
from unlogit.workflows.audit.attack_runs import CpuDeadline
from unlogit.workflows.audit.defended_fit import compute_clipped_noise_mean, fit_defended_answers
from unlogit.workflows.recover import recover

# The attacker's budget. Quantised answers typically take about ten queries per parameter.
_MAX_QUERIES_PER_PARAMETER, _MAX_NOISY_QUERIES = 60, 100_000
# From this many queries per design column, a fit is near enough to start one that allows for clipping. Empirical.
_MAX_BIASED_QUERIES_PER_COLUMN = 5
# A round's size as a fraction of the queries so far, which is the relative resolution of a reported query count.
# Noisy answers converge more slowly.
_ROUND_FRACTION, _NOISY_ROUND_FRACTION = 0.03, 0.15
# While noisy answers are far from the next reported agreement, a round goes this fraction of the predicted way to it,
# and at most multiplies the queries by this factor: a lower one in the first rounds, whose error falls faster.
_NOISY_SKIP_FRACTION, _MAX_NOISY_GROWTH, _MAX_EARLY_GROWTH = 0.4, 2.5, 1.5
# The cost of `select_queries` is cubic in the number of rows that it selects.
_SELECTION_BATCH_SIZE = 200
# Consecutive rounds without a feasible hypothesis that end the attack.
_MAX_INFEASIBLE_ROUNDS = 6
# A refit stops once a step reduces χ² by less than this per parameter, so moves less than the estimate's own error.
_MIN_CHI_SQUARE_DECREASE = 0.5
# A perturbation by this fraction of each range draws new keyed noise, and changes the model's output negligibly.
_JITTER_FRACTION = 1e-4


@dataclass(frozen=True)
class ThreatModel:
    """What the attacker knows about the answers."""

    # As the argument of `recover`.
    answer_kind: str | None = None
    unit: float = 1.0
    noise: Noise | None = None
    # Whether the noise is a deterministic function of the row, and no input is continuous.
    is_keyed: bool = False
    # The standard deviation of the noise if noisy answers are clipped to [0, 1], otherwise 0.
    clipped_noise_sigma: float = 0.0

    @property
    def is_label_only(self) -> bool:
        return self.answer_kind == "labels"


def iterate_attacker_models(
    evaluation_set: EvaluationSet,
    terms: Terms,
    predict: Predict,
    threat_model: ThreatModel,
    rng: np.random.Generator,
    transform_rows: Callable[[Codes], Codes] = lambda rows: rows,
    budget: int | None = None,
) -> Iterator[tuple[int, Model]]:
    """Yield the query count and the attacker's model after each round.

    Only the family, its limits and the classes are read from `evaluation_set`, and the agreement so far, which sets
    the size of a noisy round. `transform_rows` maps the queried rows to those that the defence passes to the model.
    """
    schema, true_model = terms.schema, evaluation_set.true_model
    design = Design.from_terms(terms) if terms.is_linear_in_inputs else Design.from_domain_sample(terms, rng)
    parameter_count = design.column_count * len(true_model.weights)
    if budget is None:
        budget = _MAX_NOISY_QUERIES if threat_model.noise else _MAX_QUERIES_PER_PARAMETER * (parameter_count + 20)
    averager = _AnswerAverager(predict)
    oracle = Oracle(FunctionTarget(averager.predict_means, classes=true_model.layout.classes), schema, budget)
    if threat_model.noise:
        # Noise dominates most classes in a single answer, and a fit to too few rows diverges irrecoverably.
        oracle.query_rows(
            domain.sample_stratified(schema, (design.column_count + parameter_count) // 2 + 2, rng), "solve"
        )
    else:
        oracle.query_rows(choose_initial_row(schema, rng)[None], "solve")
        query_initial_design(oracle, terms, rng)
    hypothesis_set = _InformedHypothesisSet(design, true_model, threat_model)
    estimate: Estimate | None = None
    sigma, infeasible_round_count = threat_model.clipped_noise_sigma, 0
    while infeasible_round_count < _MAX_INFEASIBLE_ROUNDS:
        dataset = oracle.get_dataset()
        is_debiased = sigma and oracle.query_count > _MAX_BIASED_QUERIES_PER_COLUMN * design.column_count
        if estimate is not None and is_debiased:
            estimate = _correct_clipping_bias(estimate, dataset, averager.repeat_counts, true_model, sigma)
        else:
            estimate = hypothesis_set.fit_best_hypothesis(Dataset(transform_rows(dataset.rows), dataset.answers))
        if estimate is None:  # a small sample can give a wrong quantiser or omit a class
            rows = domain.sample_stratified(schema, max(4, oracle.query_count // 4), rng)
            infeasible_round_count += 1
        else:
            model = estimate.posterior.build_model()
            # A floor or a ceiling shows in the answers, so the attacker knows it.
            transforms = true_model.transforms if model.family is true_model.family else ()
            query_count = sum(averager.repeat_counts)
            yield query_count, (model := replace(model, transforms=transforms))
            if query_count >= budget:
                return
            if sigma and not threat_model.is_keyed:
                max_growth = _MAX_NOISY_GROWTH if is_debiased else _MAX_EARLY_GROWTH
                row_count = _count_distant_rows(query_count, evaluation_set.measure_agreement(model), max_growth)
                row_count = min(row_count, budget - query_count)
                rows = select_queries(estimate, min(row_count, _SELECTION_BATCH_SIZE), oracle.is_new, rng)
                averager.repeat_count = max(1, row_count // _SELECTION_BATCH_SIZE) if is_debiased else 1
            else:
                rows = _select_next_rows(estimate.posterior, oracle, threat_model, rng)
            infeasible_round_count = 0
            if 0 < len(estimate.answers.layout.classes) < evaluation_set.class_count:
                # An unobserved class lies at the extremes of the domain.
                outer_rows = np.vstack([find_extreme_rows(model), domain.sample_corners(schema, 2 + len(rows), rng)])
                rows = np.vstack([rows, outer_rows[oracle.is_new(outer_rows)][: 2 + len(rows)]])
        if not len(rows) or not oracle.remaining_query_count:
            return
        oracle.query_rows(rows, "refine")


def simulate_recovery(
    predict: Predict, true_model: Model, inputs: Any, deadline: CpuDeadline, **options: Any
) -> Result:
    """Run `recover` on a simulated target with `check_rows=0`, so that every query is used for solving."""
    target = FunctionTarget(predict, classes=true_model.layout.classes)
    return recover(target, inputs, check_rows=0, progress=deadline.raise_if_expired, **options)


def _select_next_rows(estimate: Estimate, oracle: Oracle, threat_model: ThreatModel, rng: np.random.Generator) -> Codes:
    schema = oracle.schema
    if not threat_model.noise:
        cuts_per_query = 1 if estimate.hypothesis.link.output_kind == "labels" else max(1, len(estimate.weights) // 2)
        row_count = max(1, len(estimate.parameters) // (3 * cuts_per_query), int(_ROUND_FRACTION * oracle.query_count))
        rows = select_queries(estimate, min(row_count, 2 * _SELECTION_BATCH_SIZE), oracle.is_new, rng)
        if not len(rows):  # the estimate may not represent the remaining uncertainty
            rows = np.unique(domain.sample_uniform(schema, max(row_count, oracle.query_count // 4), rng), axis=0)
        return rows[oracle.is_new(rows)]
    row_count = _count_noisy_rows(oracle.query_count)
    selected_rows = select_queries(estimate, min(row_count, _SELECTION_BATCH_SIZE), oracle.is_new, rng)
    rows = np.tile(selected_rows, (max(1, row_count // _SELECTION_BATCH_SIZE), 1))
    inward = np.where(rows > (schema.low + schema.high) / 2, -1, 1) * (schema.high - schema.low) * schema.continuous
    rows = domain.repair_rows(schema, rows + _JITTER_FRACTION * inward * rng.random(rows.shape))
    if threat_model.is_keyed:
        # Discrete rows cannot be jittered, and a repeated row gets the same noise.
        rows = np.vstack([np.unique(rows, axis=0), domain.sample_uniform(schema, row_count // 4, rng)])
        return rows[oracle.is_new(rows)]
    return rows


def _count_noisy_rows(query_count: int) -> int:
    return max(4, int(_NOISY_ROUND_FRACTION * query_count))


def _count_distant_rows(query_count: int, agreement: float, max_growth: float) -> int:
    """Skip rounds that cannot reach the next reported agreement. The error falls as 1 / √`query_count`."""
    error_ratio = (1 - agreement) / (1 - (AGREEMENT_99 if agreement < AGREEMENT_99 else AGREEMENT_999))
    growth = min(_NOISY_SKIP_FRACTION * error_ratio**2, max_growth)
    return max(_count_noisy_rows(query_count), int((growth - 1) * query_count))


def _correct_clipping_bias(
    estimate: Estimate, dataset: Dataset, repeat_counts: list[int], true_model: Model, sigma: float
) -> Estimate:
    """Refit to the mean of the noisy probabilities, which clipping and normalisation shift by a known amount."""
    link, answers = true_model.family, dataset.answers.values
    is_normalised = link.arrangement != "each"

    def compute_mean_answers(scores: Floats) -> Floats:
        means = compute_clipped_noise_mean(link.compute_outputs(scores), sigma)
        return means / means.sum(axis=1, keepdims=True) if is_normalised else means

    matrix = estimate.design.build_matrix(dataset.rows)
    observed = answers[:, -1:] if estimate.hypothesis.is_binary else answers
    scales = sigma / np.sqrt(repeat_counts)
    tolerance = _MIN_CHI_SQUARE_DECREASE * len(estimate.parameters) / observed.size
    fit = fit_defended_answers(
        compute_mean_answers, matrix, estimate.parameters, observed, estimate.region.centre, scales, tolerance
    )
    return replace(estimate, region=replace(estimate.region, centre=fit.free_parameters))


@dataclass(eq=False)
class _AnswerAverager:
    """Queries each row `repeat_count` times. Least squares needs only the mean, so the dataset stays small."""

    predict: Predict
    repeat_count: int = 1
    # The number of queries behind each answer so far.
    repeat_counts: list[int] = field(default_factory=list)

    def predict_means(self, rows: Any) -> Any:
        answers = [self.predict(rows) for _ in range(self.repeat_count)]
        self.repeat_counts += [self.repeat_count] * len(answers[0])
        return answers[0] if self.repeat_count == 1 else np.mean(answers, axis=0)


class _InformedHypothesisSet(HypothesisSet):
    """The hypotheses that match the true link and the threat model."""

    def __init__(self, design: Design, true_model: Model, threat_model: ThreatModel) -> None:
        answer_kind = "noisy" if threat_model.noise else threat_model.answer_kind
        forms = () if threat_model.is_label_only else list_model_forms(true_model)
        super().__init__(design, Options(answer_kind=answer_kind, forms=forms))
        self._true_link, self._threat_model = true_model.family, threat_model

    @override
    def list_hypotheses(self, problem: Problem) -> list[Hypothesis]:
        link, threat_model, hypotheses = self._true_link, self._threat_model, super().list_hypotheses(problem)
        if threat_model.is_label_only:
            is_ordered = link.arrangement == "ordered"
            return [item for item in hypotheses if item.is_binary or (item.link.arrangement == "ordered") == is_ordered]
        # While some classes are unobserved, the answers may be compatible only with another link.
        matching = [item for item in hypotheses if item.link is link] or hypotheses[:1]
        return [item for item in matching if (item.unit, item.noise) == (threat_model.unit, threat_model.noise)]
