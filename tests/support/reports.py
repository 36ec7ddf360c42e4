"""Results to render, with names that would inject HTML or mathtext if they were not escaped."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special

import unlogit

SCRIPT_NAME, MATHTEXT_NAME, CLASS_NAME = (
    "</text><script>document.title='x'</script>",
    r"cost $\frac$ 价",
    "<img src=x>$a^$",
)
# Digit sequences that are unlikely to occur in a page by chance.
SLOPE, KNOT = 0.0371293, 141.732

_RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        SCRIPT_NAME: _RNG.uniform(90, 200, 60),
        MATHTEXT_NAME: _RNG.integers(30, 80, 60),
        "region": _RNG.choice(["<b>north</b>", "south"], 60),
    }
)


def predict_risk(rows, slope=SLOPE):
    score = (
        -3
        + slope * np.maximum(rows[SCRIPT_NAME] - KNOT, 0)
        + 0.04 * rows[MATHTEXT_NAME]
        + 0.4 * (rows["region"] == "south")
    )
    return [{"low": 1 - probability, CLASS_NAME: probability} for probability in special.expit(score)]


@cache
def build_report_item(kind):
    if kind == "audit":
        return unlogit.audit(predict_risk, ROWS, fail_under=5, time_limit=2)
    if kind == "comparison":
        return unlogit.compare(predict_risk, lambda rows: predict_risk(rows, 0.01), ROWS)
    if kind == "exposure":
        terms = f"max(`{SCRIPT_NAME}`, {KNOT}) + `{MATHTEXT_NAME}` + region"
        return unlogit.rank_clients(ROWS, predict_risk(ROWS), [SCRIPT_NAME, CLASS_NAME] * 30, terms=terms)
    if kind == "mismatch":
        return unlogit.recover(lambda rows: np.sin(rows[SCRIPT_NAME] * rows[MATHTEXT_NAME] / 99), ROWS, 200)
    return unlogit.recover(predict_risk, ROWS)


REPORT_KINDS = ("result", "mismatch", "audit", "comparison", "exposure")
