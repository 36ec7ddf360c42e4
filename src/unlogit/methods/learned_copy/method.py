"""The best copy of a target that fits no exact form, chosen on answers that no candidate was fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import override

import numpy as np

from unlogit.acquisition.mixed_rows import sample_example_blends
from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.learned_copy.learners import ScoreFitter, fit_boosting, fit_copy, fit_kernel_ridge
from unlogit.methods.trees.tree_model import convert_to_leaf_scores, decode_leaf_answers
from unlogit.models.links import PROBABILITY_LINK
from unlogit.models.model import Model
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.quantiser import infer_quantiser
from unlogit.utils.arrays import Codes, Ints
from unlogit.utils.threads import limit_blas_threads
from unlogit.verification.candidate import Approximation, Proposals, Refutation
from unlogit.verification.context import RunContext
from unlogit.verification.misfit import compute_errors
from unlogit.verification.verifier import count_approximation_rows

# The kernel's fit is cubic in the terms, and boosting fits each class by itself.
_MAX_TERM_COUNT, _MAX_SCORE_COUNT = 500, 20
_MIN_BATCH_SIZE, _FIRST_BATCH_SIZE = 40, 260
# The learners are fitted to the copy's own rows, and to this many of the other methods'.
_MAX_ROW_COUNT, _MAX_EARLIER_ROW_COUNT = 20_000, 500
# Without a budget, the rounds end when the held-out error does not fall to this fraction, or is below this.
_REQUIRED_ERROR_RATIO, _MIN_ERROR = 0.8, 0.002
# A learner replaces an earlier method's model, which is easier to read, only if its error is this much smaller.
_MAX_RELATIVE_ERROR = 0.9
# Of the rows, where there are examples. The domain is larger, but the users' rows matter more.
_UNIFORM_FRACTION = 0.3
_POOL_FACTOR = 6
# A copy needs this many scattered answers. If no query is left, one in this many of them validates it.
_MIN_ROW_COUNT, _VALIDATION_STRIDE = 150, 4

type Learner = Callable[[Ints], Approximation]


class LearnedCopyMethod(RecoveryMethod):
    """It has no bounds, so it only ever improves the model of a mismatch."""

    activity = "training an approximate copy"
    fits_interacting_steps = is_last_resort = True

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.design is None or context.behaviour != "steady" or context.is_recorded:
            return "the dense method has not refuted the terms on a steady, live target"
        if context.has_stated_terms or context.options.family:
            return "the terms or the link are stated"
        answers = context.oracle.get_answers()
        if (
            len(context.terms) > _MAX_TERM_COUNT
            or max(len(answers.layout.classes), answers.values.shape[1]) > _MAX_SCORE_COUNT
        ):
            return f"there are more than {_MAX_TERM_COUNT} terms or {_MAX_SCORE_COUNT} classes"
        if answers.has_hidden_classes or answers.is_constant:
            return "the answers omit classes, or are all equal"
        available_count = max(0, _count_spare_queries(context)) + len(_find_scattered_answers(context))
        return None if available_count >= _MIN_ROW_COUNT else "too few answers are scattered or left to query"

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Refutation | None]:
        yield from ()  # a model without bounds is no candidate
        with limit_blas_threads():
            return _CopyTrainer(context, context.oracle.answer_count).train_copy()


def _count_spare_queries(context: RunContext) -> int:
    return context.oracle.remaining_query_count - count_approximation_rows(context)


def _find_scattered_answers(context: RunContext) -> Ints:
    """Return the answers that lie on no line through an earlier row. Those on lines say little about the whole."""
    rows = np.nan_to_num(context.oracle.get_dataset().rows[:_MAX_ROW_COUNT], nan=np.inf)
    is_scattered = np.ones(len(rows), dtype=bool)
    for index in range(rows.shape[1] if rows.shape[1] > 1 else 0):
        is_scattered &= DenseBatch(np.delete(rows, index, axis=1)).find_first_occurrences() == np.arange(len(rows))
    return np.flatnonzero(is_scattered)


@dataclass(frozen=True, eq=False)
class _CopyTrainer:
    context: RunContext
    # The index of the first answer that this method asked for.
    start_index: int

    def train_copy(self) -> Refutation | None:
        context, oracle = self.context, self.context.oracle
        earlier = [item for refutation in context.refutations for item in refutation.build_approximations()]
        if _count_spare_queries(context) < 2 * _MIN_BATCH_SIZE:
            return self._train_without_queries(earlier)
        if not len(indices := self._query_rows(self._sample_rows(_MIN_BATCH_SIZE))):
            return None
        best = min(earlier, key=lambda item: self._measure_error(item, indices))
        error, learner = self._measure_error(best, indices), None
        if error > _MIN_ERROR:
            self._query_rows(self._sample_rows(min(_FIRST_BATCH_SIZE, _count_spare_queries(context) // 2)))
        while error > _MIN_ERROR and (spare_count := _count_spare_queries(context)) >= _MIN_BATCH_SIZE:
            own_count, training_indices = oracle.answer_count - self.start_index, self._select_training_rows()
            copies = {learner: learner(training_indices) for learner in self._list_learners()}
            row_count = min(own_count, spare_count, _MAX_ROW_COUNT - own_count)
            if len(indices := self._query_rows(self._sample_rows(row_count // 2))) < _MIN_BATCH_SIZE // 2:
                break
            errors = {learner: self._measure_error(copy, indices) for learner, copy in copies.items()}
            learner, previous_error = min(errors, key=errors.__getitem__), error
            self._query_rows(self._select_uncertain_rows(list(copies.values()), row_count - row_count // 2))
            if (error := errors[learner]) > _MAX_RELATIVE_ERROR * (earlier_error := self._measure_error(best, indices)):
                learner, error = None, earlier_error
            if oracle.has_default_budget and error > _REQUIRED_ERROR_RATIO * previous_error:
                break
        best = best if learner is None else learner(self._select_training_rows())
        return Refutation(lambda: [best], is_validated=True)

    def _train_without_queries(self, earlier: list[Approximation]) -> Refutation:
        """Validate on some of the answers so far, which favours the `earlier` models that were fitted to them."""
        indices, training_indices = (
            _find_scattered_answers(self.context)[::_VALIDATION_STRIDE],
            self._select_training_rows(),
        )
        errors = {
            learner: self._measure_error(learner(np.setdiff1d(training_indices, indices)), indices)
            for learner in self._list_learners()
        }
        learner, best = (
            min(errors, key=errors.__getitem__),
            min(earlier, key=lambda item: self._measure_error(item, indices)),
        )
        if errors[learner] < _MAX_RELATIVE_ERROR * self._measure_error(best, indices):
            best = learner(training_indices)
        return Refutation(lambda: [best], is_validated=True)

    def _sample_rows(self, row_count: int) -> Codes:
        schema, rng = self.context.oracle.schema, self.context.rng
        blends = sample_example_blends(schema, round((1 - _UNIFORM_FRACTION) * row_count), rng)
        return rng.permutation(np.vstack([blends, domain.sample_uniform(schema, row_count - len(blends), rng)]))

    def _select_uncertain_rows(self, copies: list[Approximation], row_count: int) -> Codes:
        """Return the rows on which the copies disagree most, the examples' population first."""
        schema, rng = self.context.oracle.schema, self.context.rng
        pool = sample_example_blends(schema, _POOL_FACTOR * row_count, rng)
        pool = pool if len(pool) else domain.sample_uniform(schema, _POOL_FACTOR * row_count, rng)
        outputs = np.array([copy.model.compute_outputs(copy.model.compute_scores(pool)) for copy in copies])
        return pool[np.argsort(-np.ptp(outputs, axis=0).max(axis=1), kind="stable")[:row_count]]

    def _query_rows(self, rows: Codes) -> Ints:
        """Return the indices of the new answers."""
        oracle, previous_count = self.context.oracle, self.context.oracle.answer_count
        if len(rows := oracle.filter_unqueried(rows)):
            oracle.query_rows(rows, "refine")
        return np.arange(previous_count, oracle.answer_count)

    def _select_training_rows(self) -> Ints:
        """Most of the other methods' rows lie on a few lines, so only some of them are used."""
        own_indices = np.arange(self.start_index, self.context.oracle.answer_count)
        return np.r_[self._earlier_indices, own_indices]

    @cached_property
    def _earlier_indices(self) -> Ints:
        scattered = _find_scattered_answers(self.context)
        spaced = np.linspace(0, self.start_index - 1, min(self.start_index, _MAX_EARLIER_ROW_COUNT)).astype(int)
        return np.union1d(scattered[scattered < self.start_index][-2 * _MAX_EARLIER_ROW_COUNT :], spaced)

    def _measure_error(self, copy: Approximation, indices: Ints) -> float:
        """Return the share of wrong labels, or the mean error as a fraction of the answers' range."""
        dataset, model = self.context.oracle.get_dataset(), copy.model
        errors = compute_errors(model, model.compute_scores(dataset.rows[indices]), dataset.answers.take_rows(indices))
        if model.family.output_kind == "labels":
            return float(np.mean(errors > 0))
        return float(errors.mean() / np.ptp(dataset.answers.values))

    def _list_learners(self) -> list[Learner]:
        decoded = decode_leaf_answers(self.context.oracle.get_answers(), self.context.options)
        scales = (False, True) if decoded.hypothesis.link is PROBABILITY_LINK else (False,)
        return [partial(self._fit_copy, fit, scale) for fit in (fit_boosting, fit_kernel_ridge) for scale in scales]

    def _fit_copy(self, fit_scores: ScoreFitter, is_on_logit: bool, indices: Ints) -> Approximation:
        dataset, context = self.context.oracle.get_dataset(), self.context
        decoded = decode_leaf_answers(dataset.answers, context.options)
        hypothesis, scores = decoded.hypothesis, convert_to_leaf_scores(decoded, indices)
        template = Model(context.terms, hypothesis.link, np.zeros((0, 0)), decoded.answers.layout, hypothesis.unit)
        seed = int(context.rng.integers(2**31))
        model = fit_copy(template, fit_scores, dataset.rows[indices], scores, is_on_logit, seed)
        quantiser = infer_quantiser(dataset.answers.values, False, context.options.step)
        return Approximation(model, DecodedAnswers(replace(hypothesis, link=model.family), decoded.answers, quantiser))
