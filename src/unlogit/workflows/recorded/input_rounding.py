"""Inputs that may have been rounded when the log was written.

Rounding moves a row's score by up to Σ |weight| × step / 2. A few coarse answers can still fit exactly, in a region
that excludes the true weights. So an input that looks rounded counts as exact only if its rounding would have pushed
more scores out of their intervals than a fit can absorb. For the other inputs, every interval is widened.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from unlogit.inputs.schema import Schema
from unlogit.methods.cutting_plane import PolytopeSolution
from unlogit.models.terms import Terms
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.intervals import compute_score_intervals
from unlogit.observation.options import Options
from unlogit.observation.quantiser import Quantiser, infer_quantiser
from unlogit.results.result import Bounds
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.solvers.least_squares import LeastSquaresFit, fit_least_squares
from unlogit.solvers.linear import fit_feasible_region
from unlogit.solvers.linearisation import is_nonlinear
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.solvers.regions import Ellipsoid
from unlogit.solvers.system import System
from unlogit.utils.arrays import Codes, Floats, Ints
from unlogit.utils.display import format_name_list
from unlogit.utils.threads import limit_blas_threads
from unlogit.verification.candidate import Caveat
from unlogit.verification.context import RunContext
from unlogit.workflows.recorded.score_system import build_score_system

# Integers that span at most this much are counts, flags or codes, which nobody rounds. Documented.
_MAX_CODE_RANGE = 10
# An input is exact if rounded values would have fitted with a probability below exp(−this), about 1e-6.
_MIN_LOG_EVIDENCE = 14.0
# A fit absorbs up to 2 violations a parameter (Wendel's theorem). The strongest row for each is omitted too.
_ABSORBED_EVIDENCE_PER_PARAMETER = 2.0
# A row with this evidence has an interval 1,000 times narrower than the rounding, so absorbing it takes a parameter.
_DECISIVE_ROW_EVIDENCE = 7.0
# The slack depends on the weights, so it is computed from this multiple of their bounds, and then verified.
_WEIGHT_MARGIN, _MAX_SLACK_ITERATIONS = 1.1, 6
# The evidence is summed over this many intervals, those whose ends are nearest the fitted scores.
_EVIDENCE_INTERVAL_COUNT = 4000
# The values of a column from which its step is inferred. Fewer values can only overestimate it.
_STEP_SAMPLE_SIZE, _MIN_DISTINCT_SAMPLE_SIZE = 200, 20
# Rows per column of the subset that refutes most hypotheses before all rows are fitted.
_SCREENING_ROWS_PER_COLUMN, _MIN_SCREENING_ROW_COUNT = 3, 300
# Beyond this widening, it is worth averaging the errors, which is tighter than adding up their worst cases.
_MAX_WIDENING = 2
# With more rows the worst case is tighter anyway, and the slight bias of the intervals' midpoints would matter.
_MAX_AVERAGED_ROW_COUNT = 20_000
# A sum of independent uniform errors exceeds this many standard deviations with a probability below 1e-6.
_AVERAGE_DEVIATION_COUNT = 5.3
# The residuals' variance may exceed that of uniform errors by this fraction, besides chance. Empirical.
_MAX_EXCESS_VARIANCE = 0.2
# Twice the ratio of a uniform error's maximum to its median magnitude.
_MAX_ERROR_PER_MEDIAN_RESIDUAL = 4
# The note is given if rounding widens the bounds by this factor.
_NOTABLE_WIDENING = 1.2
# Keeps the normal equations non-singular.
_RIDGE_PENALTY = 1e-12


@dataclass(frozen=True, eq=False)
class RoundedInput:
    """An input whose logged values look rounded, and the terms that read it."""

    index: int
    quantiser: Quantiser
    terms: Terms
    term_indices: Ints

    def compute_term_shifts(self, rows: Codes) -> Floats:
        """Return how far each term moves if the input rises by half a step, and if it falls: (2, rows, terms)."""
        values, schema = rows[:, self.index], self.terms.schema
        shifts = np.where(np.isnan(values), 0.0, self.quantiser.get_steps(values) / 2) * [[1], [-1]]
        if self.terms.raw_input_indices.tolist() == [self.index]:
            return shifts[:, :, None]
        moved_rows, matrix, term_shifts = rows.copy(), self.terms.build_matrix(rows), []
        for shift in shifts:
            moved_rows[:, self.index] = np.clip(values + shift, schema.low[self.index], schema.high[self.index])
            term_shifts.append(self.terms.build_matrix(moved_rows) - matrix)
        return np.array(term_shifts)


def list_rounded_inputs(terms: Terms, rows: Codes) -> list[RoundedInput]:
    schema, term_indices_by_input = terms.schema, dict[int, list[int]]()
    for term_index, term in enumerate(terms):
        for input_index in {index for factor in term for index in factor.input_indices}:
            term_indices_by_input.setdefault(input_index, []).append(term_index)
    return [
        RoundedInput(index, quantiser, Terms(schema, [terms.items[i] for i in term_indices]), np.array(term_indices))
        for index, term_indices in sorted(term_indices_by_input.items())
        if (quantiser := _infer_input_quantiser(schema, index, rows[:, index]))
    ]


@limit_blas_threads()
def allow_for_rounded_inputs(solution: PolytopeSolution, context: RunContext) -> PolytopeSolution:
    """Return `solution` with bounds that also hold if the inputs that are not proven exact were rounded."""
    envelope, estimate = solution.envelope, solution.envelope.best_estimate
    rows = estimate.problem.dataset.rows
    inputs = list_rounded_inputs(estimate.design.terms, rows)
    if not inputs or not np.isfinite(solution.bounds.low).any():
        return solution
    if not (inputs := _filter_unproven_inputs(estimate, inputs, context.distinct_answer_indices)):
        return solution
    term_errors = _bound_term_errors(inputs, estimate.design.terms, rows)
    if not term_errors.any():
        return solution
    # Rounding may be all that refuted the true link or rounding mode.
    restored_estimates = _fit_with_rounding(
        estimate.problem, _list_refuted_hypotheses(solution, context.options), term_errors
    )

    def compute_bounds(other: Estimate, slack: float) -> Bounds:
        exact = envelope.own_bounds if other is estimate else other.compute_bounds(slack)
        widened = _compute_widened_bounds(other, slack, term_errors, np.maximum(np.abs(exact.low), np.abs(exact.high)))
        if other is not estimate and other not in solution.envelope.alternative_estimates:
            return _tighten_by_averaging(other, None, widened, term_errors, context)
        if widened.width < _MAX_WIDENING * exact.width:
            return widened
        return _tighten_by_averaging(other, exact, widened, term_errors, context)

    envelope = replace(envelope, alternative_estimates=(*envelope.alternative_estimates, *restored_estimates))
    bounds, caveats = envelope.compute_bounds_with(compute_bounds), solution.caveats
    if bounds.width > _NOTABLE_WIDENING * solution.bounds.width:
        note = (
            f"These inputs may have been rounded in the log: {format_input_names(inputs)}. The answers do not rule "
            "that out, so the bounds allow for it."
        )
        caveats += (Caveat(note),)
    return replace(solution, bounds=bounds, alternatives=envelope.alternative_hypotheses, caveats=caveats)


@limit_blas_threads()
def allow_for_attenuation(solution: PolytopeSolution) -> PolytopeSolution:
    """Return a noisy `solution` with bounds that allow for Sheppard's bias, if the noise may be rounded inputs."""
    estimate, bounds = solution.envelope.best_estimate, solution.bounds
    design, problem = estimate.design, estimate.problem
    if not np.isfinite(bounds.width) or not (inputs := list_rounded_inputs(design.terms, problem.dataset.rows)):
        return solution
    system = build_score_system(estimate, problem.matrix, estimate.answers)
    midpoints = np.nan_to_num(system.intervals.low) / 2 + np.nan_to_num(system.intervals.high) / 2
    residuals = (midpoints - system.compute_values(estimate.region.centre))[system.intervals.is_two_sided]
    term_errors = _bound_term_errors(inputs, design.terms, problem.dataset.rows)
    errors = np.r_[0, term_errors[design.term_indices] / design.half_ranges]
    # A uniform error has a median magnitude of half its maximum, so one far above the residuals did not occur.
    max_error = _MAX_ERROR_PER_MEDIAN_RESIDUAL * np.median(np.abs(residuals)) if len(residuals) else np.inf
    variances = np.where(errors * np.abs(estimate.weights).max(axis=0) < max_error, errors**2 / 3, 0)
    inverse_moments = np.linalg.pinv(problem.matrix.T @ problem.matrix / len(problem.matrix))
    # Row k holds the bias that the k-th column's rounding causes for a unit weight, in raw units.
    biases = np.abs(estimate.weights) * variances @ np.abs(design.unscale_weights(inverse_moments))
    low, high = bounds.low - biases, bounds.high + biases
    scaled_biases = np.abs(estimate.weights) * variances @ np.abs(inverse_moments)
    width = bounds.width + float(np.linalg.norm(scaled_biases)) / estimate.weight_norm
    return replace(solution, bounds=replace(bounds, low=low, high=high, width=width))


@limit_blas_threads()
def find_explaining_inputs(problem: Problem, options: Options) -> list[RoundedInput]:
    """Return the inputs that look rounded, if some hypothesis fits once their rounding is allowed for."""
    terms, rows = problem.design.terms, problem.dataset.rows
    if not (inputs := list_rounded_inputs(terms, rows)):
        return []
    term_errors = _bound_term_errors(inputs, terms, rows)
    hypotheses = HypothesisSet(problem.design, options).list_hypotheses(problem)
    return inputs if any(_fit_with_rounding(problem, hypotheses, term_errors)) else []


def format_input_names(inputs: list[RoundedInput]) -> str:
    return format_name_list([item.terms.schema.names[item.index] for item in inputs])


def _infer_input_quantiser(schema: Schema, index: int, column: Floats) -> Quantiser | None:
    if schema.categorical[index] or schema.low[index] == schema.high[index]:
        return None
    sample = column[:: len(column) // _STEP_SAMPLE_SIZE + 1]
    if len(np.unique(sample)) < _MIN_DISTINCT_SAMPLE_SIZE:
        sample = np.unique(column)
    sample = np.r_[sample[~np.isnan(sample)], schema.low[index], schema.high[index]]
    if np.ptp(sample) <= _MAX_CODE_RANGE and not (sample % 1).any():
        return None
    quantiser = infer_quantiser(sample, has_surplus_answers=False)
    return quantiser if quantiser.is_coarse else None


def _bound_term_errors(inputs: list[RoundedInput], terms: Terms, rows: Codes) -> Floats:
    """Return the most by which the rounding of `inputs` can have moved each term."""
    if terms.is_linear_in_inputs:  # the steps are largest at the extremes
        rows = np.array([terms.schema.low, terms.schema.high])
    term_errors = np.zeros(len(terms))
    for item in inputs:
        term_errors[item.term_indices] += np.abs(item.compute_term_shifts(rows)).max(axis=(0, 1))
    return term_errors


def _filter_unproven_inputs(estimate: Estimate, inputs: list[RoundedInput], row_indices: Ints) -> list[RoundedInput]:
    """Return the inputs whose rounding the answers at `row_indices` do not rule out."""
    system = build_score_system(estimate, estimate.problem.matrix, estimate.answers)
    values, intervals = system.compute_values(estimate.region.centre), system.intervals
    if estimate.is_exact:  # a least-squares fit need not lie inside every interval
        values = np.where(
            intervals.is_two_sided, np.nan_to_num(intervals.low) / 2 + np.nan_to_num(intervals.high) / 2, values
        )
    gaps = np.maximum([intervals.high - values, values - intervals.low], 0)
    indices = np.flatnonzero(np.isin(intervals.rows, row_indices, kind="table"))
    indices = indices[np.argsort(gaps.min(axis=0)[indices])[: _EVIDENCE_INTERVAL_COUNT * len(estimate.weights)]]
    indices = indices[np.unique(intervals.rows[indices], return_index=True)[1]]  # a row's intervals are dependent
    intervals, gaps = intervals.take_subset(indices), gaps[:, indices]
    rows, intervals = estimate.problem.dataset.rows[intervals.rows], replace(intervals, rows=np.arange(len(indices)))
    weights, parameter_count = estimate.design.unscale_weights(estimate.weights), estimate.min_row_count

    def is_proven_exact(item: RoundedInput) -> bool:
        score_shifts = item.compute_term_shifts(rows) @ weights[:, 1 + item.term_indices].T
        shifts = np.array([intervals.evaluate_scores(shift) for shift in score_shifts])
        # The probability that a uniform error leaves the score inside its interval.
        with np.errstate(divide="ignore", invalid="ignore"):
            inside = np.fmin(np.where(shifts > 0, gaps[0], gaps[1]) / np.abs(shifts), 1).mean(axis=0)
        # The commonest value may be exact although the others are not, as 0 is among amounts.
        distinct_values, counts = np.unique(rows[:, item.index], return_counts=True)
        if len(counts) and counts.max() > 1:
            inside[rows[:, item.index] == distinct_values[counts.argmax()]] = 1
        evidence = np.sort(-np.log(inside + 1e-300))[::-1][parameter_count:]
        return bool(
            evidence[evidence > _DECISIVE_ROW_EVIDENCE].sum() > _MIN_LOG_EVIDENCE
            or evidence.sum() > _MIN_LOG_EVIDENCE + _ABSORBED_EVIDENCE_PER_PARAMETER * len(estimate.parameters)
        )

    return [item for item in inputs if not is_proven_exact(item)]


def _list_refuted_hypotheses(solution: PolytopeSolution, options: Options) -> list[Hypothesis]:
    estimate = solution.envelope.best_estimate
    if not estimate.problem.quantiser.is_coarse:
        return []
    best, layout = estimate.hypothesis, estimate.answers.layout
    hypotheses = (
        replace(other, is_float32=best.is_float32)
        for other in HypothesisSet(estimate.design, options).list_hypotheses(estimate.problem)
        if (other.link.arrangement, other.link.is_centred) == (best.link.arrangement, best.link.is_centred)
        and other.count_scores(layout) == len(estimate.weights)
    )
    is_label_only = best.link.output_kind == "labels"
    return [other for other in hypotheses if not is_label_only and other not in (best, *solution.alternatives)]


def _fit_with_rounding(problem: Problem, hypotheses: list[Hypothesis], term_errors: Floats) -> Iterator[Estimate]:
    """Yield the estimate of each linear hypothesis that fits once each term may err by `term_errors`."""
    screening_row_count = _MIN_SCREENING_ROW_COUNT + _SCREENING_ROWS_PER_COLUMN * problem.design.column_count
    subproblems = dict.fromkeys([problem.sample.subsample_rows(screening_row_count), problem.sample, problem])
    for hypothesis in hypotheses:
        if hypothesis.link.output_kind == "labels" or is_nonlinear(hypothesis, problem.sample.dataset.answers):
            continue
        # Least squares refutes most hypotheses, and costs far less than a polytope.
        widened_systems = (_widen_system(subproblem, hypothesis, term_errors) for subproblem in subproblems)
        systems = list(filter(None, takewhile(lambda system: system is not None, widened_systems)))
        if len(systems) < len(subproblems):
            continue
        region = None
        for system in systems:
            if (region := fit_feasible_region(system, hypothesis, problem.design, True, region)) is None:
                break
        if region is not None:
            yield Estimate(
                problem,
                hypothesis,
                hypothesis.interpret_answers(problem.dataset.answers),
                systems[0].parameters,
                region,
            )


def _widen_system(problem: Problem, hypothesis: Hypothesis, term_errors: Floats) -> System | None:
    """Return the intervals widened by the worst case of rounding, or None if the residuals exceed its average."""
    design, answers = problem.design, hypothesis.interpret_answers(problem.dataset.answers)
    parameters = Parameters.from_link(hypothesis.link, hypothesis.count_scores(answers.layout), design.column_count)
    system = System(problem.matrix, compute_score_intervals(hypothesis, answers, problem.quantiser), parameters)
    indices, prior = np.flatnonzero(system.intervals.is_two_sided), _RIDGE_PENALTY * parameters.metric
    weights = design.unscale_weights(
        parameters.expand_to_weights(fit_least_squares(system, indices, prior).region.centre)
    )
    score_errors = _WEIGHT_MARGIN * np.abs(weights[:, 1:]) * term_errors
    # Terms that share an input have dependent errors.
    input_error = np.linalg.norm(score_errors, 2 if design.terms.is_linear_in_inputs else 1, axis=1).max()
    excess = _fit_midpoints(system, input_error * min(len(score_errors), 2), prior).excess
    max_excess = _MAX_EXCESS_VARIANCE * len(indices) + _AVERAGE_DEVIATION_COUNT * np.sqrt(2 * len(indices))
    return None if excess > max_excess else system.widen_by(score_errors.sum(axis=1))


def _fit_midpoints(system: System, input_error: float, prior: Floats | None = None) -> LeastSquaresFit:
    """Fit the two-sided intervals, each weighted by the deviation of its own uniform error and of the inputs'."""
    intervals = system.intervals.take_subset(system.intervals.is_two_sided)
    midpoints, half_widths = (intervals.low + intervals.high) / 2, (intervals.high - intervals.low) / 2
    deviations = np.hypot(half_widths, input_error) / np.sqrt(3)
    intervals = replace(intervals, low=midpoints - deviations, high=midpoints + deviations)
    return fit_least_squares(replace(system, intervals=intervals), np.arange(len(intervals)), prior)


def _compute_widened_bounds(estimate: Estimate, slack: float, term_errors: Floats, max_weights: Floats) -> Bounds:
    """Return bounds whose slack covers `term_errors` times any weights within them. `max_weights` is a first guess."""
    model, is_moved = estimate.build_model(), term_errors > 0
    # With labels only, the model is a multiple of the estimate. An interval on several scores has two errors.
    scale = np.abs(estimate.design.unscale_weights(estimate.weights)).max() / (np.abs(model.weights).max() or 1)
    scale *= 1 if estimate.hypothesis.link.arrangement != "classes" and estimate.kind == "certain" else 2

    def compute_slack(magnitudes: Floats) -> float:
        magnitudes = np.where(estimate.design.undetermined, np.abs(model.weights), magnitudes)
        return float(scale * (magnitudes[:, 1:][:, is_moved] @ term_errors[is_moved]).max())

    required_slack = compute_slack(max_weights)
    for _ in range(_MAX_SLACK_ITERATIONS):
        if not np.isfinite(rounding_slack := _WEIGHT_MARGIN * required_slack):
            break
        bounds = estimate.compute_bounds(slack + rounding_slack)
        if (required_slack := compute_slack(np.maximum(np.abs(bounds.low), np.abs(bounds.high)))) <= rounding_slack:
            return bounds
    infinite = np.full_like(model.weights, np.inf)
    return Bounds(-infinite, infinite, np.inf, estimate.kind)


def _tighten_by_averaging(
    estimate: Estimate, exact: Bounds | None, widened: Bounds, term_errors: Floats, context: RunContext
) -> Bounds:
    """Return `widened`, narrowed to cover just two cases: the inputs are exact, or their errors are independent.

    `exact` holds in the first, and is None if that is refuted. In the second, each interval's midpoint is the score
    plus uniform errors, which least squares averages.
    """
    design, row_indices = estimate.design, context.distinct_answer_indices
    is_applicable = len(estimate.weights) == 1 and design.terms.is_linear_in_inputs and estimate.kind == "certain"
    if not is_applicable or len(row_indices) > _MAX_AVERAGED_ROW_COUNT or design.undetermined.any():
        return widened
    system = build_score_system(estimate, estimate.problem.matrix[row_indices], estimate.answers.take_rows(row_indices))
    if system.intervals.is_two_sided.sum() <= design.column_count:
        return widened
    required_error = np.linalg.norm(estimate.build_model().weights[0, 1:] * term_errors)
    for _ in range(_MAX_SLACK_ITERATIONS):
        input_error = _WEIGHT_MARGIN * float(required_error)
        if not (fit := _fit_midpoints(system, input_error)).is_determined:
            break
        region = Ellipsoid(fit.region.centre, fit.region.precision_root, _AVERAGE_DEVIATION_COUNT)
        averaged = replace(estimate, region=region).compute_bounds()
        required_error = np.linalg.norm(np.maximum(np.abs(averaged.low), np.abs(averaged.high))[0, 1:] * term_errors)
        if required_error <= input_error:
            exact = exact or averaged
            low = np.maximum(widened.low, np.minimum(averaged.low, exact.low))
            high = np.minimum(widened.high, np.maximum(averaged.high, exact.high))
            width, averaged_width = (
                estimate.compute_relative_width(*ends) for ends in ((low, high), (averaged.low, averaged.high))
            )
            return Bounds(low, high, min(max(averaged.width * width / averaged_width, exact.width), widened.width))
    return widened
