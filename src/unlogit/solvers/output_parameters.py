"""The free parameters of an output form, such as a fee or a Box-Cox λ.

With them fixed, the answers constrain the weights linearly. So they are found by a profile least-squares search, and
then bounded jointly with the weights, in a system that has a column for the scores' derivative by each.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import linalg

from unlogit.models.links import MAX_POWER
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.intervals import build_single_score_intervals, compute_output_cells
from unlogit.solvers.least_squares import fit_least_squares
from unlogit.solvers.linear import fit_feasible_region
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.solvers.regions import Region
from unlogit.solvers.system import System
from unlogit.utils.arrays import Floats

_MAX_SEARCH_ROW_COUNT, _MAX_SEARCH_EVALUATION_COUNT, _MAX_NEWTON_STEP_COUNT = 1000, 60, 8
_INITIAL_POWERS = (-3.0, -2.0, -1.0, -0.5, -0.2, 0.1, 0.3, 0.6, 0.9, 1.2, 2.0, 3.0)
# The logarithm of the gap between an extreme answer and the link's asymptote, relative to the answers' spread.
_INITIAL_LOG_GAPS, _MAX_LOG_GAP = (-12.0, -7.0, -4.0, -2.0, -0.5, 1.0, 3.0), 30.0
_DIFFERENCE_STEP = 1e-7
# Successive linearisations widen each interval by these fractions of its width.
_SLACK_FRACTIONS = (0.2, 0.02, 0.0)
# A form is dropped if its mean squared residual exceeds this many squared half-widths. Rounding down or up moves
# each answer by one half-width, which gives at most 4.
_MAX_MEAN_SQUARED_RESIDUAL = 9.0
# Multiplies each parameter's radius, which is a first-order estimate, in bounding the remainder. Empirical.
_RADIUS_SAFETY_FACTOR = 1.5


@dataclass(frozen=True, eq=False)
class JointRegion:
    """The weights, followed by each free parameter's distance from `values` in multiples of its entry in `units`."""

    region: Region
    values: Floats
    units: Floats

    @property
    def centre(self) -> Floats:
        return self.values + self.units * self.region.centre[-len(self.values) :]

    def bound_values(self) -> tuple[Floats, Floats]:
        directions = np.eye(len(self.region.centre))[-len(self.values) :]
        decrease, increase = self.region.compute_extent(directions, 0.0, None)
        return self.centre - self.units * decrease, self.centre + self.units * increase

    def compute_extent(self, directions: Floats, slack: float, centre: Floats) -> tuple[Floats, Floats]:
        """As `Region.compute_extent`, for `directions` in the weights alone and measured from their `centre`."""
        padded = np.pad(directions, ((0, 0), (0, len(self.values))))
        decrease, increase = self.region.compute_extent(padded, slack, None)
        shift = padded @ self.region.centre - directions @ centre
        return np.maximum(decrease - shift, 0), np.maximum(increase + shift, 0)


def search_free_values(problem: Problem, form: Hypothesis) -> Floats | None:
    """Return the least-squares values of the free parameters, or None if no rounding or roundoff explains the rest."""
    problem = problem.subsample_rows(_MAX_SEARCH_ROW_COUNT + 4 * problem.design.column_count)
    form = replace(form, rounding="nearest", is_float32=True, is_clipped=True)
    values = _search_profile(problem, form)
    if values is None:
        return None
    mean_squared_residual = _take_newton_steps(problem, form.replace_free_values(values))[1]
    return values if mean_squared_residual <= _MAX_MEAN_SQUARED_RESIDUAL else None


def list_feasible_values(problem: Problem, hypothesis: Hypothesis) -> list[Floats]:
    """Return values of the free parameters near those of `hypothesis` that fit to first order, the shortest first."""
    # Newton's steps ignore that the intervals' widths change too, which biases them on coarse answers.
    is_coarse, joint = problem.quantiser.is_coarse, None
    values = hypothesis.get_free_values() if is_coarse else _take_newton_steps(problem, hypothesis)[0]
    # Queries at rounding thresholds make the region so thin that only a linearisation from within it is feasible.
    for slack_fraction in _SLACK_FRACTIONS if is_coarse else (0.0, 0.0):
        trial = hypothesis.replace_free_values(values)
        widths = np.diff(_compute_score_ends(problem, trial), axis=0)[0]
        joint = _fit_linearised_region(problem, trial, slack_fraction * np.nan_to_num(widths, posinf=0.0))
        if joint is None or not _are_valid(hypothesis, values := joint.centre):
            return []
    assert joint is not None
    distances = np.array(joint.bound_values()) - values
    # A value at the very edge of the bounds leaves the weights no region, so shorter ranges are tried too.
    trials = [
        np.array(list(map(_round_within, values.tolist(), *(values + fraction * distances).tolist(), strict=True)))
        for fraction in (1.0, 0.5, 0.1)
    ]
    return [trial for trial in [*trials, values] if _are_valid(hypothesis, trial)]


def fit_joint_region(problem: Problem, hypothesis: Hypothesis) -> JointRegion | None:
    """Return the region of weights and free parameters, allowing for the remainder of the linearisation."""
    if (joint := _fit_linearised_region(problem, hypothesis)) is None:
        return None
    radii = _RADIUS_SAFETY_FACTOR * np.abs(np.array(joint.bound_values()) - joint.values).max(axis=0)
    ends, remainder = _compute_score_ends(problem, hypothesis), np.zeros(len(problem.dataset))
    derivatives = _compute_derivatives(problem, hypothesis)
    for signs in product((-1, 1), repeat=len(radii)):
        if not _are_valid(hypothesis, joint.values + signs * radii):
            return None
        with np.errstate(invalid="ignore"):
            changes = _compute_score_ends(problem, hypothesis.replace_free_values(joint.values + signs * radii)) - ends
            errors = np.where(np.isfinite(ends), np.abs(changes - derivatives @ (signs * radii)), 0.0)
        remainder = np.maximum(remainder, np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(axis=0))
    return _fit_linearised_region(problem, hypothesis, remainder)


def _search_profile(problem: Problem, form: Hypothesis) -> Floats | None:
    """Maximise Box and Cox's profile likelihood: the scores' residuals over the geometric mean of the link's slope."""
    from scipy import optimize  # slow to import, and seldom needed

    quantiser, answers = problem.quantiser, problem.dataset.answers.values
    is_used = ~quantiser.find_clipped_answers(answers)[:, 0]
    if form.link.name == "box-cox":
        is_used &= answers[:, 0] > 0
    answers, matrix = answers[is_used, 0], problem.matrix[is_used]
    if len(np.unique(answers)) <= 2 + len(form.free_parameters):
        return None
    basis, minimum, maximum = linalg.orth(matrix), answers.min(), answers.max()
    spreads = np.abs(np.array([minimum, maximum]) - np.median(answers)) + 1e-9 * (maximum - minimum)

    def convert_to_values(point: Floats) -> Floats:
        if form.free_parameters == ("power",):
            return np.clip(point, -MAX_POWER, MAX_POWER)
        gaps = spreads[: len(point)] * np.exp(np.clip(point, -_MAX_LOG_GAP, _MAX_LOG_GAP))
        return np.r_[[maximum - minimum + gaps.sum()][: len(point) - 1], minimum - gaps[0]]

    def compute_residuals(point: Floats) -> Floats:
        hypothesis = form.replace_free_values(convert_to_values(point))
        link, affine = hypothesis.link, hypothesis.affine
        outputs, (low, high) = (answers - affine.offset) / affine.scale, link.function.output_range
        steps = 1e-4 * np.minimum(np.minimum(outputs - low, high - outputs), 1 + np.abs(outputs))
        scores = link.apply_link(outputs)
        slopes = (link.apply_link(outputs + steps) - scores) / steps / affine.scale
        residuals = (scores - basis @ (basis.T @ scores)) / np.exp(np.log(slopes).mean()) / spreads.sum()
        return residuals if np.isfinite(residuals).all() and np.isfinite(slopes).all() else np.full(len(answers), 1e30)

    grid = _INITIAL_POWERS if form.free_parameters == ("power",) else _INITIAL_LOG_GAPS
    with np.errstate(all="ignore"):
        points = np.array(list(product(grid, repeat=len(form.free_parameters))))
        start = min(points, key=lambda point: float(np.linalg.norm(compute_residuals(point))))
        fit = optimize.least_squares(
            compute_residuals,
            start,
            method="lm",
            ftol=1e-6,
            xtol=1e-14,
            gtol=1e-14,
            max_nfev=_MAX_SEARCH_EVALUATION_COUNT,
        )
    return convert_to_values(fit.x) if np.isfinite(fit.x).all() else None


def _take_newton_steps(problem: Problem, hypothesis: Hypothesis) -> tuple[Floats, float]:
    """Weight each answer by its precision. Return the values and the mean squared residual, in half-widths."""
    values, best = hypothesis.get_free_values(), (hypothesis.get_free_values(), np.inf)
    for _ in range(_MAX_NEWTON_STEP_COUNT):
        system, units = _build_linearised_system(problem, hypothesis.replace_free_values(values))
        indices = np.flatnonzero(system.intervals.is_two_sided)
        if not len(indices):
            break
        scale = np.abs(system.intervals.high[indices]).max()
        fit = fit_least_squares(system.widen_by(np.array([_get_score_roundoff(hypothesis) * scale])), indices)
        if not fit.is_determined:
            return values, 0.0
        values, residual = values + units * fit.region.centre[-len(values) :], 1 + fit.excess / len(indices)
        if not _are_valid(hypothesis, values):
            break
        has_converged, best = not residual < 0.9 * best[1], (values, residual)
        if has_converged:
            break
    return best


def _get_score_roundoff(hypothesis: Hypothesis) -> float:
    """Return a typical relative roundoff of a score. It only weights a search, so no bound depends on it."""
    return 16 * float(np.finfo(np.float32 if hypothesis.is_float32 else float).eps)


def _fit_linearised_region(problem: Problem, hypothesis: Hypothesis, slack: Floats | float = 0.0) -> JointRegion | None:
    is_coarse, start = problem.quantiser.is_coarse, None
    system, units = _build_linearised_system(problem, hypothesis, slack)
    if is_coarse:
        ends = np.abs(np.r_[system.intervals.low, system.intervals.high])
        prior = system.parameters.metric / ends[np.isfinite(ends)].max(initial=1e-100) ** 2
        start = fit_least_squares(system, np.flatnonzero(system.intervals.is_two_sided), prior).region
        system, units = _build_linearised_system(problem, hypothesis, slack, has_separate_ends=True)
    region = fit_feasible_region(system, hypothesis, problem.design, is_coarse, start)
    return None if region is None else JointRegion(region, hypothesis.get_free_values(), units)


def _build_linearised_system(
    problem: Problem, hypothesis: Hypothesis, slack: Floats | float = 0.0, has_separate_ends: bool = False
) -> tuple[System, Floats]:
    """Return low ≤ weights · terms − changes · derivatives ≤ high, and the unit of each parameter's change.

    With `has_separate_ends`, each end is an inequality with its own derivatives. Otherwise the two share their mean.
    """
    ends, derivatives = _compute_score_ends(problem, hypothesis), _compute_derivatives(problem, hypothesis)
    is_usable = np.isfinite(ends) & np.isfinite(derivatives).all(axis=2) & (ends[0] <= ends[1])
    derivatives = np.where(is_usable[:, :, None], derivatives, 0.0)
    units = 1 / (np.abs(derivatives).mean(axis=(0, 1)) + 1e-100)
    low, high = np.where(is_usable[0], ends[0] - slack, -np.inf), np.where(is_usable[1], ends[1] + slack, np.inf)
    if has_separate_ends:
        matrix = np.hstack([np.tile(problem.matrix, (2, 1)), -derivatives.reshape(-1, len(units)) * units])
        low, high = np.r_[low, np.full(len(low), -np.inf)], np.r_[np.full(len(high), np.inf), high]
    else:
        means = derivatives.sum(axis=0) / np.maximum(is_usable.sum(axis=0), 1)[:, None]
        matrix = np.hstack([problem.matrix, -means * units])
    parameters = Parameters.from_link(hypothesis.link, 1, matrix.shape[1])
    return System(matrix, build_single_score_intervals(low[:, None], high[:, None]), parameters), units


def _compute_score_ends(problem: Problem, hypothesis: Hypothesis) -> Floats:
    """Return both ends of each answer's score interval: shape (2, rows)."""
    cells = compute_output_cells(hypothesis, problem.dataset.answers, problem.quantiser)
    return np.array(hypothesis.link.function.invert_intervals(*cells))[:, :, 0]


def _compute_derivatives(problem: Problem, hypothesis: Hypothesis) -> Floats:
    """Return the derivative of each interval's ends by each free parameter: shape (2, rows, parameters)."""
    values, answers, columns = hypothesis.get_free_values(), problem.quantiser.values, []
    scales = {
        "power": 1.0,
        "scale": hypothesis.affine.scale,
        "offset": np.median(np.abs(answers - hypothesis.affine.offset)) + 1e-300,
    }
    for step in np.diag([_DIFFERENCE_STEP * scales[name] for name in hypothesis.free_parameters]):
        above, below = (
            _compute_score_ends(problem, hypothesis.replace_free_values(values + item)) for item in (step, -step)
        )
        with np.errstate(all="ignore"):
            columns.append((above - below) / (2 * step.sum()))
    return np.stack(columns, axis=-1)


def _are_valid(hypothesis: Hypothesis, values: Floats) -> bool:
    limits = {"power": (-MAX_POWER, MAX_POWER), "scale": (0.0, np.inf), "offset": (-np.inf, np.inf)}
    return all(
        limits[name][0] < value < limits[name][1]
        for name, value in zip(hypothesis.free_parameters, values.tolist(), strict=True)
    )


def _round_within(value: float, low: float, high: float) -> float:
    """Return the rounding of `value` to the fewest significant digits that lies in [low, high]."""
    roundings = (0.0, *(float(f"{value:.{digits}e}") for digits in range(17)))
    return next((rounded for rounded in roundings if low <= rounded <= high), value)
