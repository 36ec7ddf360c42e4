"""A classifier trained on the answers, for labels that no method with bounds scales to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
from scipy import sparse

from unlogit.inputs.batch import Batch
from unlogit.methods.surrogate.classifier import train_classifier
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.labels import extract_top_labels
from unlogit.observation.quantiser import infer_quantiser
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.oracle.oracle import Oracle
from unlogit.results.result import Bounds
from unlogit.utils.arrays import Floats, Ints, Mask, Sparse
from unlogit.verification.candidate import (
    Approximation,
    Candidate,
    Caveat,
    Population,
    Proposals,
    Refutation,
    Solution,
    StopReason,
    Verification,
)
from unlogit.verification.context import RunContext
from unlogit.verification.misfit import measure_misfit
from unlogit.verification.verifier import get_verification

_ROUND_COUNT = 8
# Each round queries the least certain rows of a pool this many times as large.
_POOL_FACTOR = 3
_MAX_TEST_ROW_COUNT = 200
# Above this fraction of non-zero cells, training is faster on a dense matrix.
_MAX_SPARSE_DENSITY = 0.05


@dataclass(frozen=True)
class SurrogateTask:
    sample_rows: Callable[[int], Batch]
    compute_features: Callable[[Batch], Sparse]
    # Returns the model whose scores are those of the given weights on the features.
    build_model: Callable[[Floats], Model]
    max_query_count: int
    # Why there are no bounds.
    reason: str


@dataclass(eq=False)
class SurrogateCandidate(Candidate):
    trained_model: Model
    oracle: Oracle
    task: SurrogateTask
    requested_row_count: int | None = None

    @property
    @override
    def model(self) -> Model:
        return self.trained_model

    @cached_property
    @override
    def decoded_answers(self) -> DecodedAnswers:
        answers = extract_top_labels(self.oracle.get_answers())
        return DecodedAnswers(Hypothesis(self.model.family), answers, infer_quantiser(answers.values, False))

    @override
    def sample_rows(self, population: Population, row_count: int, rng: np.random.Generator) -> Batch:
        return self.task.sample_rows(row_count if population is Population.UNIFORM else 0)

    @override
    def find_informative_rows(self, verification: Verification) -> Mask:
        """Without bounds no answer is impossible, so none can verify the model."""
        return np.zeros(len(verification.answer_indices), dtype=bool)

    @override
    def find_open_terms(self, bounds: Bounds, tolerance: float) -> Mask:
        return np.zeros(1 + len(self.terms), dtype=bool)


def train_surrogate(
    context: RunContext, task: SurrogateTask, refutation_note: str | None = None
) -> Proposals[Solution | Refutation]:
    """Adaptive retraining (Tramèr et al. 2016). With `refutation_note`, a linear model is already ruled out."""
    oracle = context.oracle
    is_steady = context.diagnose_behaviour() == "steady"
    test_row_count = min(_MAX_TEST_ROW_COUNT, oracle.remaining_query_count // 10)
    query_count = min(task.max_query_count, oracle.remaining_query_count - test_row_count)
    weights = _train_adaptively(oracle, task, max(1, query_count // _ROUND_COUNT), _ROUND_COUNT if is_steady else 0)
    layout = extract_top_labels(oracle.get_answers()).layout
    model = task.build_model(weights / (np.abs(weights[:, 1:]).max() or 1))
    model = replace(model, family=LINKS["threshold" if len(weights) == 1 else "argmax"], layout=layout)
    candidate = SurrogateCandidate(model, oracle, task, test_row_count)
    yield candidate
    verification = get_verification(candidate, context)
    test_indices = verification.answer_indices if verification and len(verification.answer_indices) else None
    if not is_steady or (refutation_note and len(weights) == 1):
        notes = (refutation_note,) if refutation_note else ()
        return Refutation(lambda: [Approximation(model, candidate.decoded_answers)], notes, test_indices)
    notes = [
        f"{task.reason} The copy is therefore a classifier trained on the labels: its coefficients have no bounds, "
        "and their scale is arbitrary."
    ]
    if verification and test_indices is not None:
        misfit = measure_misfit(model, verification.rows, oracle.get_answers().take_rows(test_indices))
        notes.append(
            f"The copy agreed with {1 - misfit.typical:.1%} of {len(test_indices)} answers that it was not trained on."
        )
    if oracle.get_answers().has_hidden_classes:
        notes.append("The answers show only the likeliest classes, so only their labels were used.")
    infinite = np.full_like(weights, np.inf)
    caveats = tuple(Caveat(note) for note in notes)
    return Solution(candidate, Bounds(-infinite, infinite, np.inf), StopReason.UNBOUNDED, caveats=caveats)


def _train_adaptively(oracle: Oracle, task: SurrogateTask, batch_size: int, round_count: int) -> Floats:
    matrices = [task.compute_features(exchange.batch) for exchange in oracle.transcript.answered]
    answer_indices = np.arange(oracle.answer_count)
    weights = _fit_weights(matrices, oracle, answer_indices)
    for round_index in range(round_count):
        pool = task.sample_rows(batch_size * (_POOL_FACTOR if round_index else 1))
        scores = np.sort(_compute_class_scores(weights, task.compute_features(pool)), axis=1)
        order = np.argsort(scores[:, -1] - scores[:, -2], kind="stable")
        batch = pool.take_rows(order[oracle.is_new(pool)[order]][:batch_size])
        row_indices, new_answer_indices = query_with_indices(oracle, batch, "solve")
        matrices.append(task.compute_features(batch.take_rows(row_indices)))
        answer_indices = np.r_[answer_indices, new_answer_indices]
        weights = _fit_weights(matrices, oracle, answer_indices)
    return weights


def _fit_weights(matrices: list[Sparse], oracle: Oracle, answer_indices: Ints) -> Floats:
    matrix = sparse.vstack(matrices, format="csr")
    labels = np.asarray(extract_top_labels(oracle.get_answers()).labels)[answer_indices]
    is_dense = matrix.nnz > _MAX_SPARSE_DENSITY * np.prod(matrix.shape)
    return train_classifier(matrix.astype(np.float32).toarray() if is_dense else matrix, labels)


def _compute_class_scores(weights: Floats, matrix: Sparse) -> Floats:
    """Return a score for every class, also the first of two."""
    scores = np.asarray(matrix @ weights[:, 1:].T + weights[:, 0])
    return np.hstack([np.zeros_like(scores), scores]) if len(weights) == 1 else scores
