"""The constraints that any answers put on the scores, under an estimate's hypothesis and quantiser."""

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.observation.intervals import compute_output_cells, compute_score_intervals
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.levenberg_marquardt import Outputs
from unlogit.solvers.linearisation import is_nonlinear
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats, Mask

# How far a probability may lie outside [0, 1]: several float32 roundoffs. Empirical.
_RANGE_TOLERANCE = 1e-6


def build_score_system(estimate: Estimate, matrix: Floats, answers: Answers) -> System:
    """Return the system of the interpreted `answers` to the design rows `matrix`, with the slack for roundoff.

    A non-linear hypothesis is linearised at the estimate.
    """
    hypothesis, quantiser, parameters = estimate.hypothesis, estimate.problem.quantiser, estimate.parameters
    if is_nonlinear(hypothesis, answers):
        low, high = compute_output_cells(hypothesis, answers, quantiser)
        rows, columns = np.nonzero(np.isfinite(answers.values))
        outputs = Outputs(matrix, parameters, hypothesis.link.compute_outputs, rows, columns, False)
        system = outputs.linearise_at(estimate.region.centre, low[rows, columns], high[rows, columns])
    else:
        system = System(matrix, compute_score_intervals(hypothesis, answers, quantiser), parameters)
    return system.widen_by(estimate.design.bound_roundoff(estimate.weights, hypothesis.is_float32))


def find_impossible_answers(estimate: Estimate, answers: Answers) -> Mask:
    """Return the answers that the link cannot give, although some scores would satisfy their intervals."""
    hypothesis, quantiser = estimate.hypothesis, estimate.problem.quantiser
    link, values = hypothesis.link, answers.values
    if link.output_kind == "labels" or link.family == "identity":
        return np.zeros(len(values), dtype=bool)
    maximum = hypothesis.unit if link.output_kind == "probabilities" else np.inf
    is_impossible = ((values < -_RANGE_TOLERANCE) | (values > maximum * (1 + _RANGE_TOLERANCE))).any(axis=1)
    if link.output_kind == "probabilities" and link.family != "ovr-unnormalised" and values.shape[1] > 1:
        # The likeliest class has at least an even share, so it is 0 only if the step is larger than that.
        has_fine_step = quantiser.get_steps(np.array([maximum / values.shape[1]]))[0] <= maximum / values.shape[1]
        is_impossible |= (values == 0).all(axis=1) & has_fine_step
    return np.asarray(is_impossible)
