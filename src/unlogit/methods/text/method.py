"""The method for text classifiers: each word alone, then beside an anchor if there is a norm, then bigrams if single
words fail the test. That takes one query per term for counts, and two for TF-IDF.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from unlogit.inputs.batch import Batch, TextBatch
from unlogit.methods.high_dimensional.group_testing import compute_effect_sizes
from unlogit.methods.high_dimensional.interval_fit import IntervalCandidate
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.text.anchors import PROBE_TEXT_COUNT, find_anchors, query_with_anchors
from unlogit.methods.text.identification import TextFit, TextHypothesisSet
from unlogit.methods.text.labels import has_label_answers, train_text_surrogate
from unlogit.methods.text.notes import build_text_notes
from unlogit.methods.text.query_log import NO_INDEX, TextQueryLog, TextStyle
from unlogit.methods.text.text_generator import sample_passages, sample_word_lists
from unlogit.methods.text.weights import TextHypothesis
from unlogit.observation.decoded_answers import DecodedAnswers, decode_answers
from unlogit.utils.errors import InputError, TargetError
from unlogit.verification.candidate import Approximation, Caveat, Population, Proposals, Refutation, Solution
from unlogit.verification.context import RunContext
from unlogit.verification.verifier import count_due_rows

# The number of texts, the longest, on which an approximation is chosen and measured.
_MISFIT_TEXT_COUNT = 64
_STYLE_BY_POPULATION = {
    Population.UNIFORM: TextStyle.COMPOSED,
    Population.MIXED: TextStyle.CONTIGUOUS,
    Population.EXAMPLE: TextStyle.VERBATIM,
}
_OTHER_TOKENISATION_NOTE = (
    "The copy fits the texts that unlogit generated, but not the examples as they are. The target probably splits "
    "texts into words in another way: state its token pattern (--token-pattern), and whether it keeps capitals "
    "(--keep-case)."
)
_OTHER_FEATURES_NOTE = (
    "The answers do not follow from counts or TF-IDF of words and bigrams. Stemming, character n-grams, longer "
    "n-grams and non-linear classifiers all look like this."
)
_AMBIGUOUS_WEIGHTING_NOTE = "The answers do not show how the target weighs terms, so the copy may differ on long texts."


class TextMethod(RecoveryMethod):
    activity = "measuring words"

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        return None if context.oracle.schema.container == "text" else "the inputs are not texts"

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation]:
        if context.options.kind == "noisy":
            raise InputError(
                "answer_kind='noisy' is not supported for texts. Average the answers in the target, or omit the option."
            )
        return _TextSearch(context).propose_candidates()


@dataclass(eq=False)
class _TextCandidate(IntervalCandidate):
    query_log: TextQueryLog
    words_by_example: dict[str, list[str]]

    @override
    def sample_rows(self, population: Population, row_count: int, rng: np.random.Generator) -> Batch:
        """Return examples as given, passages from them, or random combinations of the measured terms."""
        log = self.query_log
        if population is Population.EXAMPLE:
            examples = [text for text in self.words_by_example if log.is_new(text)]
            texts = [examples[index] for index in rng.permutation(len(examples))[:row_count]]
        elif population is Population.MIXED:
            passages = sample_passages(list(self.words_by_example.values()), row_count, rng)
            texts = [log.generator.join_adjacent(words) for words in passages]
        else:
            term_texts = [log.term_texts[index] for index in np.flatnonzero(log.single_term_indices != NO_INDEX)]
            word_lists = sample_word_lists(term_texts, row_count, rng) if term_texts else []
            texts = [log.generator.join_separated(words) for words in word_lists]
        return TextBatch(log.oracle.schema, texts)


class _TextSearch:
    def __init__(self, context: RunContext) -> None:
        schema = context.oracle.schema
        self._context, self._log, self._split_words = context, TextQueryLog(context.oracle), schema.splitter.split_words
        # The examples in which two words are adjacent.
        self._words_by_example = {
            text: words for text in schema.examples or () if len(words := self._split_words(text)) > 1
        }
        self._hypothesis_set = TextHypothesisSet(self._log, context.options)
        self._was_tested = False

    def propose_candidates(self) -> Proposals[Solution | Refutation]:
        context = self._context
        self._query_words()
        if has_label_answers(context.oracle.get_answers(), context.options):
            return (yield from train_text_surrogate(self._log, context))
        find_anchors(self._log, self._decode_answers())
        fit = self._refine_fit(TextStyle.VERBATIM)
        if fit is not None:
            yield from self._test_fit(fit)
            fit = self._refine_fit(TextStyle.VERBATIM)
        if fit is None and self._needs_bigrams() and (fit := self._add_bigrams()):
            yield from self._test_fit(fit)
            fit = self._refine_fit(TextStyle.VERBATIM)
        return (yield from self._build_refutation()) if fit is None else self._build_solution(fit)

    @property
    def _allows_float32(self) -> bool:
        """Only a test on precise answers rules out a float32 cast."""
        is_coarse = self._was_tested and self._decode_answers().quantiser.is_coarse
        return self._context.options.kind != "precise" and (not self._was_tested or is_coarse)

    def _decode_answers(self) -> DecodedAnswers:
        return decode_answers(self._context.oracle.get_answers(), self._context.options)

    def _fit_best_hypothesis(self, max_style: TextStyle) -> TextFit | None:
        hypotheses = self._hypothesis_set.list_hypotheses()
        return next(self._hypothesis_set.iterate_feasible_fits(hypotheses, self._allows_float32, max_style), None)

    def _query_words(self) -> None:
        """Query the most frequent words first, in case the budget does not reach them all."""
        log, names = self._log, self._context.oracle.schema.names
        log.baseline_index = int(log.query_texts([log.generator.filler], "solve")[0])
        if log.baseline_index == NO_INDEX:
            raise TargetError(
                "The target refused a text of one unknown word. unlogit needs that answer to find the intercept."
            )
        counts = Counter(word for words in self._words_by_example.values() for word in words)
        order = sorted(range(len(names)), key=lambda index: -counts[names[index]])
        indices = np.array([index for index in order if self._split_words(names[index]) == [names[index]]], dtype=int)
        if (remaining_count := log.oracle.remaining_query_count) < len(indices):
            indices = indices[: remaining_count - min(PROBE_TEXT_COUNT, remaining_count // 3)]
        log.query_single_terms(indices)

    def _refine_fit(self, max_style: TextStyle) -> TextFit | None:
        """Return the best fit, after querying the further texts that it needs."""
        log, oracle = self._log, self._context.oracle
        while (fit := self._fit_best_hypothesis(max_style)) and oracle.remaining_query_count:
            self._context.record_width(fit.interval_fit.width)
            needs_query = fit.is_undetermined & (log.single_term_indices != NO_INDEX)
            needs_query[log.primary_anchors] = False
            is_paired, previous_query_count = log.pair_anchors != NO_INDEX, oracle.query_count
            term_indices, pair_index = np.flatnonzero(needs_query & ~is_paired[:, 0]), 0
            if not len(term_indices) and fit.hypothesis.norm:
                has_first_pair = log.pair_text_indices[:, 0] != NO_INDEX
                term_indices, pair_index = np.flatnonzero(needs_query & has_first_pair & ~is_paired[:, 1]), 1
            term_indices = term_indices[np.argsort(log.single_term_indices[term_indices])]
            query_with_anchors(log, self._decode_answers(), term_indices, pair_index)
            if oracle.query_count == previous_query_count:
                break
        return fit

    def _build_candidate(self, fit: TextFit) -> _TextCandidate:
        return _TextCandidate(fit.interval_fit, self._log, self._words_by_example)

    def _test_fit(self, fit: TextFit) -> Proposals[None]:
        candidate, context = self._build_candidate(fit), self._context
        if count_due_rows(candidate, context):
            yield candidate
            assert context.verification is not None
            texts = context.verification.rows.to_records(context.oracle.schema)
            styles = [_STYLE_BY_POPULATION[population] for population in context.verification.populations.tolist()]
            self._log.check_indices = self._log.add_texts(texts, context.verification.answer_indices, styles)
            self._was_tested |= bool(texts)

    def _needs_bigrams(self) -> bool:
        """Whether single words fail only where they are adjacent, however the examples are spelled."""
        log = self._log
        if not log.generator.can_separate or self._refine_fit(TextStyle.COMPOSED) is None:
            return False
        if self._fit_best_hypothesis(TextStyle.CONTIGUOUS) is not None:
            examples = [log.texts[index] for index in np.flatnonzero(log.styles == TextStyle.VERBATIM)]
            respelled = [log.generator.join_adjacent(self._split_words(text)) for text in examples]
            log.query_texts(respelled, "discover", TextStyle.CONTIGUOUS)
        return self._fit_best_hypothesis(TextStyle.CONTIGUOUS) is None

    def _add_bigrams(self) -> TextFit | None:
        """Query the bigrams of active words first. One of them reveals the stop words, which decide the rest."""
        log, word_fit = self._log, self._fit_best_hypothesis(TextStyle.COMPOSED)
        log.check_indices = np.empty(0, dtype=int)
        ignored_words = {log.term_texts[index] for index in np.flatnonzero(word_fit.is_ignored)} if word_fit else set()
        fit = self._query_bigrams(frozenset(), ignored_words)
        stop_words = self._find_stop_words(fit, sorted(ignored_words)) if fit else frozenset()
        if fit and fit.hypothesis.norm:  # a word too rare for the vocabulary is in none of its bigrams
            self._query_bigrams(stop_words, ignored_words)
            if fit := self._fit_best_hypothesis(TextStyle.VERBATIM):
                return fit
        self._query_bigrams(stop_words, set())
        return self._fit_best_hypothesis(TextStyle.VERBATIM)

    def _query_bigrams(self, stop_words: frozenset[str], excluded_words: set[str]) -> TextFit | None:
        splitter = replace(self._log.terms.schema.splitter, skipped=stop_words)
        counts = Counter(pair for words in self._words_by_example.values() for pair in splitter.list_bigrams(words))
        pairs = [pair for pair, _ in counts.most_common() if excluded_words.isdisjoint(pair)]
        self._log.query_single_terms(self._log.add_bigrams(pairs, stop_words))
        return self._refine_fit(TextStyle.COMPOSED)

    def _find_stop_words(self, fit: TextFit, ignored_words: list[str]) -> frozenset[str]:
        """A stop word is removed before bigrams are formed, so inside a bigram it changes no answer."""
        log = self._log
        magnitudes = np.abs(fit.interval_fit.weights.mid[1 + log.word_count :]).max(axis=1)
        magnitudes = magnitudes * ~fit.is_undetermined[log.word_count :]
        if not magnitudes.any():
            return frozenset()
        bigram_index = log.word_count + int(np.argmax(magnitudes))
        left, right = self._split_words(log.term_texts[bigram_index])
        texts = [log.generator.join_adjacent((left, word, right)) for word in ignored_words]
        text_indices = log.query_texts(texts, "discover", TextStyle.AUXILIARY)
        bigram_answers = np.full(len(texts), log.answer_indices[log.single_term_indices[bigram_index]])
        effects = compute_effect_sizes(self._decode_answers(), log.answer_indices[text_indices], bigram_answers)
        is_stop_word = ~(effects > 0) & (text_indices != NO_INDEX)
        return frozenset(ignored_words[index] for index in np.flatnonzero(is_stop_word))

    def _build_solution(self, fit: TextFit) -> Solution:
        log, best = self._log, fit.hypothesis
        hypotheses = [
            other
            for other in self._hypothesis_set.list_hypotheses()
            if fit.interval_fit.is_comparable(other.decoded_answers, any_link=len(log.check_indices) > 0)
            if bool(other.norm) == bool(best.norm)
            if other.decoded_answers.is_nonlinear == best.decoded_answers.is_nonlinear
        ]
        fits = list(self._hypothesis_set.iterate_feasible_fits(hypotheses, self._allows_float32, TextStyle.VERBATIM))
        notes = build_text_notes(log, fit, fits, has_multiword_examples=bool(self._words_by_example))
        caveats = [Caveat(note) for note in notes]
        if (
            len({(other.hypothesis.frequency, other.hypothesis.norm) for other in fits}) > 1
            and not fit.is_ignored.all()
        ):
            caveats.append(Caveat(_AMBIGUOUS_WEIGHTING_NOTE, prevents_recovered=True))
        return self._build_candidate(fit).build_solution([other.interval_fit for other in fits], caveats, self._context)

    def _build_refutation(self) -> Proposals[Refutation]:
        log, first_by_key = self._log, {}
        for hypothesis in self._hypothesis_set.list_hypotheses():
            if not hypothesis.decoded_answers.is_nonlinear:
                key = hypothesis.decoded_answers.hypothesis.link, hypothesis.frequency, hypothesis.norm
                first_by_key.setdefault(key, hypothesis)
        hypotheses = list(first_by_key.values()) or [TextHypothesis(self._decode_answers(), "count", 0)]
        fits = [self._hypothesis_set.fit_unchecked(hypothesis) for hypothesis in hypotheses]
        yield from self._test_fit(fits[0])  # texts on which to measure the misfit
        text_indices = np.flatnonzero(log.styles < TextStyle.AUXILIARY)
        order = np.argsort(-np.diff(log.term_counts.indptr)[text_indices], kind="stable")[:_MISFIT_TEXT_COUNT]
        note = _OTHER_TOKENISATION_NOTE if self._fit_best_hypothesis(TextStyle.CONTIGUOUS) else _OTHER_FEATURES_NOTE
        approximations = [Approximation(fit.interval_fit.model, fit.interval_fit.decoded_answers) for fit in fits]
        return Refutation(lambda: approximations, (note,), np.sort(log.answer_indices[text_indices[order]]))
