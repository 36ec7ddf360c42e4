"""Small wrappers to put in front of a predict function. Each takes one and returns one, so they stack."""

from unlogit.defences.coarse_answers import bands, labels_only, round_answers, winner_only
from unlogit.defences.coarse_rows import coarse_inputs
from unlogit.defences.limit import QuotaExceededError, quota
from unlogit.defences.noise import fresh_noise, keyed_noise
from unlogit.defences.sigmoid import reverse_sigmoid
from unlogit.defences.specs import NAMES, defend

__all__ = [
    "NAMES",
    "QuotaExceededError",
    "bands",
    "coarse_inputs",
    "defend",
    "fresh_noise",
    "keyed_noise",
    "labels_only",
    "quota",
    "reverse_sigmoid",
    "round_answers",
    "winner_only",
]
