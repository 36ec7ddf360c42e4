"""The value with which answers represent a probability of 1: 1, 100 or 1,000."""

import numpy as np

from unlogit.answers.answers import Answers, Layout

# A probability may exceed its unit by this factor, through rounding or noise. Empirical.
_MAX_OVERSHOOT = 1.01


def list_probability_units(layout: Layout, max_answer: float) -> tuple[float, float]:
    """Return the units to try, the more likely first."""
    if layout.percent:
        return 100.0, 1.0
    return 1.0, 100.0 if max_answer <= 100 * _MAX_OVERSHOOT else 1000.0


def guess_probability_unit(answers: Answers) -> float:
    """Return 100 if the answers are marked as percentages or exceed 1, else 1. For use before any fit."""
    return 100.0 if answers.layout.percent or np.nanmax(answers.values, initial=0) > _MAX_OVERSHOOT else 1.0
