"""The state that the stages of the high-dimensional method share, and the fits of its hypotheses."""

from dataclasses import dataclass

import numpy as np

from unlogit.methods.high_dimensional.contrast_log import ContrastLog
from unlogit.methods.high_dimensional.interval_fit import IntervalFit
from unlogit.methods.high_dimensional.weights import fit_weights
from unlogit.observation.decoded_answers import DecodedAnswers, decode_answers, iterate_decodings
from unlogit.observation.options import Options
from unlogit.verification.context import RunContext
from unlogit.verification.verifier import count_reserved_rows


@dataclass
class SearchState:
    context: RunContext
    contrast_log: ContrastLog
    has_labels: bool
    # The last fit that the answers allowed, which is a good approximation if later ones refute it.
    last_feasible_fit: IntervalFit | None = None

    @property
    def options(self) -> Options:
        return self.context.options

    @property
    def rng(self) -> np.random.Generator:
        return self.context.rng

    @property
    def is_checked(self) -> bool:
        return len(self.contrast_log.check_answer_indices) > 0

    @property
    def available_query_count(self) -> int:
        """The queries that are left after those reserved for the test."""
        reserved_count = 0 if self.is_checked else count_reserved_rows(self.context)
        return self.context.oracle.remaining_query_count - reserved_count

    def list_decodings(self) -> list[DecodedAnswers]:
        return list(iterate_decodings(self.context.oracle.get_answers(), self.options, self.has_labels))

    def decode_answers(self) -> DecodedAnswers:
        return decode_answers(self.context.oracle.get_answers(), self.options, self.has_labels)

    def fit_unchecked(self, decoded_answers: DecodedAnswers | None = None) -> IntervalFit:
        """Return the weights under `decoded_answers`, or the preferred decoding, even if the answers refute them."""
        return fit_weights(self.contrast_log, decoded_answers or self.decode_answers(), allow_float32=False).fit

    def fit_best_hypothesis(self) -> IntervalFit | None:
        """Return the fit of the first hypothesis that is consistent with every answer."""
        fit = next(filter(None, map(self._fit_if_feasible, self.list_decodings())), None)
        if fit is not None:
            self.last_feasible_fit = fit
            self.context.record_width(fit.width)
        return fit

    def fit_alternatives(self, fit: IntervalFit) -> list[IntervalFit]:
        """Untested answers fit any link, so until a test the link is an assumption and only the rounding is open."""
        any_link = self.is_checked or self.contrast_log.reference_inputs is not None
        decodings = [
            other
            for other in self.list_decodings()
            if fit.is_comparable(other, any_link) and other.hypothesis != fit.decoded_answers.hypothesis
        ]
        return list(filter(None, map(self._fit_if_feasible, decodings)))

    def _fit_if_feasible(self, decoded_answers: DecodedAnswers) -> IntervalFit | None:
        reference_inputs = self.contrast_log.reference_inputs
        if reference_inputs is None and decoded_answers.is_nonlinear:
            return None
        if reference_inputs is not None and reference_inputs.get_weights(decoded_answers.hypothesis) is None:
            return None
        # Only a test on precise answers rules out a float32 cast.
        allow_float32 = self.options.kind != "precise" and (not self.is_checked or decoded_answers.quantiser.is_coarse)
        fit, is_refuted = fit_weights(self.contrast_log, decoded_answers, allow_float32)
        return None if is_refuted else fit
