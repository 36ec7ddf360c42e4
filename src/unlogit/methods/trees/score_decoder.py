"""The answers as intervals on scores, under each link that a sum of trees may have."""

from dataclasses import dataclass, replace

import numpy as np

from unlogit.models.model import Model
from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis, enumerate_hypotheses
from unlogit.observation.options import Options
from unlogit.observation.quantiser import Quantiser, infer_quantiser
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Ints

# The links of boosting libraries' objectives. A forest averages its trees' answers.
_FAMILIES = ("logit", "softmax", "identity", "log")
# The roundoff of a sum of hundreds of leaves, relative to the scores' size, in float64 and float32. Empirical.
_FLOAT64_SLACK, _FLOAT32_SLACK = 1e-13, 6e-7


@dataclass(frozen=True, eq=False)
class ScoreDecoder:
    oracle: Oracle
    hypothesis: Hypothesis
    quantiser: Quantiser
    # The target's own roundoff in a score.
    slack: float = 0.0
    # The part of the scores that is known already, and is subtracted from them.
    baseline: Model | None = None

    def decode_answers(self, indices: Ints | slice = slice(None)) -> DecodedAnswers:
        return DecodedAnswers(self.hypothesis, self.oracle.get_answers().take_rows(indices), self.quantiser)

    def decode_scores(self, indices: Ints | slice = slice(None)) -> IntervalArray:
        scores = self.decode_answers(indices).scores.widen_by(self.slack)
        if self.baseline is None:
            return scores
        known_scores = self.baseline.compute_scores(self.oracle.get_dataset().rows[indices])
        return scores - IntervalArray.from_midpoint(known_scores)


def list_decoders(oracle: Oracle, options: Options) -> list[ScoreDecoder]:
    """Return a decoder for each link that could give the answers. Ties are no sign of a floor or a ceiling here."""
    answers = oracle.get_answers()
    quantiser = replace(infer_quantiser(answers.values, False, options.step), has_floor=False, has_ceiling=False)
    hypotheses = enumerate_hypotheses(answers, quantiser, np.ones((len(answers), 1)))
    decoders = dict[str, ScoreDecoder]()
    for hypothesis in options.filter_hypotheses(hypotheses):
        if (family := hypothesis.link.family) in _FAMILIES and family not in decoders:
            decoder = ScoreDecoder(oracle, hypothesis, quantiser)
            size = max(float(np.abs(decoder.decode_scores().mid).max()), float(family != "identity"))
            slack = size * (_FLOAT32_SLACK if hypothesis.is_float32 else _FLOAT64_SLACK)
            decoders[family] = replace(decoder, slack=slack)
    return list(decoders.values())
