"""The cutting-plane loop's choice of the next batch: how many rows, and which kind."""

from dataclasses import dataclass

import numpy as np

from unlogit.acquisition.axis_cuts import AxisDesign, estimate_box_width
from unlogit.acquisition.query_selection import select_between_examples, select_queries
from unlogit.inputs import domain
from unlogit.methods.axis_phase import AxisPhase, are_axis_cuts_due
from unlogit.methods.polytope_candidate import PolytopeCandidate
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.utils.arrays import Codes
from unlogit.verification.context import RunContext

# Aiming a row at a threshold takes time quadratic in the inputs of a norm, so wider norms get random rows.
_MAX_AIMED_INPUT_COUNT = 64
# With more cuts for each query than this, a batch may grow to this fraction of the queries so far. Empirical.
_MANY_CUTS, _BATCH_GROWTH_FRACTION = 6, 0.1
# Above this width most classes miss their thresholds, so a batch loses little by growing faster. Empirical.
_MAX_AIMED_WIDTH, _EARLY_GROWTH_FRACTION = 0.03, 0.35
# Such a batch may always have a row for this many parameters, since a refit takes cubic time. Empirical.
_PARAMETERS_PER_ROW = 25
# Labels cannot give `recovered` with fewer queries than this for each parameter, plus this many. Empirical.
_MIN_LABEL_QUERIES_PER_PARAMETER, _MIN_EXTRA_LABEL_QUERIES = 10, 40
# With such a budget, the first queries are asked among the examples: this many for each parameter. Empirical.
_EXAMPLE_QUERIES_PER_PARAMETER = 4
# A batch of those has a row for this many parameters. Empirical.
_PARAMETERS_PER_EXAMPLE_ROW = 16
# Axis cuts meet no interaction, and of a test on labels only the rows beside the boundary can, so these are added.
_EXTRA_BOUNDARY_ROW_COUNT = 8
# Test rows cut the corners of the box that axis cuts leave, which narrows the bounds by about this factor. Empirical.
_TEST_NARROWING_FACTOR = 1.25
# The estimated width is lowered by a factor: by less if the parameters are so many that the bounds take seconds.
_LOW_WIDTH_FACTOR, _SLOW_WIDTH_FACTOR, _SLOW_BOUNDS_PARAMETER_COUNT = 0.7, 0.9, 700


def has_short_label_budget(estimate: Estimate, context: RunContext) -> bool:
    """Whether two labels come with examples, and with too small a budget to learn the whole domain."""
    min_budget = _MIN_LABEL_QUERIES_PER_PARAMETER * len(estimate.parameters) + _MIN_EXTRA_LABEL_QUERIES
    return context.oracle.budget < min_budget and estimate.parameters.column_metric is not None


@dataclass
class QueryPlanner:
    context: RunContext
    hypothesis_set: HypothesisSet
    target_width: float
    # The bounds' width over `_measure_size`, once that has been measured.
    width_per_size: float | None = None
    _axis_phase: AxisPhase | None = None
    _allows_axis_cuts: bool = True

    def build_candidate(self, estimate: Estimate) -> PolytopeCandidate:
        check_row_count = self.hypothesis_set.options.check_rows
        has_label_cuts = self._axis_phase is not None and estimate.hypothesis.link.output_kind == "labels"
        extra_row_count = _EXTRA_BOUNDARY_ROW_COUNT if has_label_cuts and check_row_count is None else 0
        return PolytopeCandidate(estimate, check_row_count, self.width_per_size or 0.0, extra_row_count)

    def estimate_width(self, estimate: Estimate) -> float:
        """Estimate the bounds' width. Until it is measured this errs low, so that no query is spent on overshooting."""
        size = self._measure_size(estimate)
        if self.width_per_size is not None:
            return self.width_per_size * size
        if estimate.is_exact or self._axis_phase:
            return size
        is_slow_to_bound = len(estimate.parameters) > _SLOW_BOUNDS_PARAMETER_COUNT
        factor = _SLOW_WIDTH_FACTOR if is_slow_to_bound else _LOW_WIDTH_FACTOR
        return size * estimate.region.radius * (1.0 if estimate.hypothesis.noise else factor)

    def get_required_width(self, estimate: Estimate, is_test_due: bool) -> float:
        """Return the width at which to stop. The rows of a test on rounded values still narrow a box."""
        is_narrowed = is_test_due and self._axis_phase is not None and estimate.normaliser is None
        return self.target_width * (_TEST_NARROWING_FACTOR if is_narrowed else 1)

    def calibrate_width(self, estimate: Estimate, measured_width: float) -> None:
        self.width_per_size = 1.1 * measured_width / self._measure_size(estimate)

    def aim_at_alternatives(self, target_width: float) -> None:
        """Refine further with dense rows, which meet the many thresholds at which hypotheses differ."""
        self.target_width, self._allows_axis_cuts = target_width, False

    def query_batch(self, estimate: Estimate, width: float, required_width: float, max_row_count: int) -> bool:
        """Query the most informative rows, and return whether there were any."""
        oracle = self.context.oracle
        if len(rows := self._select_axis_cuts(estimate, width, required_width, max_row_count)):
            oracle.query_rows(rows, "refine")
            return True
        row_count = min(self._choose_batch_size(estimate, width), max_row_count)
        # A repeat is as informative as another row, and also measures the noise.
        repeat_count = 2 if estimate.hypothesis.noise and row_count > 1 else 1
        rows = self._select_rows(estimate.posterior, row_count // repeat_count)
        if len(rows):
            oracle.query_rows(np.tile(rows, (repeat_count, 1)), "refine")
        return len(rows) > 0

    def _measure_size(self, estimate: Estimate) -> float:
        """The spread is cheap, but is proportional to the width only while the region keeps its shape."""
        return estimate.spread if self._axis_phase is None else estimate_box_width(estimate, self.target_width)

    def _select_axis_cuts(self, estimate: Estimate, width: float, required_width: float, max_row_count: int) -> Codes:
        """Return no rows if the batch should be dense. Once axis cuts have failed, all later batches are."""
        rows = np.empty((0, 0))
        if self._axis_phase is None:
            width_ratio = width / max(self.target_width, 1e-300)
            if not (
                self._allows_axis_cuts and are_axis_cuts_due(estimate, width_ratio, max_row_count, self.hypothesis_set)
            ):
                return rows
            self._axis_phase, self.width_per_size = AxisPhase(AxisDesign.from_estimate(estimate.posterior)), None
        if self._allows_axis_cuts:
            scale = self.width_per_size or 1
            rows = self._axis_phase.select_queries(estimate, width / scale, required_width / scale)
            rows = self.context.oracle.filter_unqueried(rows[:max_row_count]) if len(rows) else rows
        if not len(rows):
            self._axis_phase, self.width_per_size, self._allows_axis_cuts = None, None, False
        return rows

    def _select_rows(self, estimate: Estimate, row_count: int) -> Codes:
        terms, oracle, rng = estimate.design.terms, self.context.oracle, self.context.rng
        is_early = oracle.query_count < _EXAMPLE_QUERIES_PER_PARAMETER * len(estimate.parameters)
        if is_early and has_short_label_budget(estimate, self.context):
            max_count = 1 + len(estimate.parameters) // _PARAMETERS_PER_EXAMPLE_ROW
            if len(rows := select_between_examples(estimate, min(row_count, max_count), oracle.is_new, rng)):
                return rows
        if any(len(factor.input_indices) > _MAX_AIMED_INPUT_COUNT for term in terms for factor in term):
            return oracle.filter_unqueried(domain.sample_uniform(terms.schema, row_count, rng))
        return select_queries(estimate, row_count, oracle.is_new, rng)

    def _choose_batch_size(self, estimate: Estimate, width: float) -> int:
        parameter_count, oracle = len(estimate.parameters), self.context.oracle
        width_ratio = min(width / max(self.target_width, 1e-300), 1e100)
        if estimate.hypothesis.noise:
            max_size = max(oracle.query_count // 2, estimate.design.column_count)
            return int(np.clip(oracle.query_count * (width_ratio**2 - 1), 16, max_size))
        if not estimate.problem.quantiser.is_coarse and estimate.hypothesis.link.output_kind != "labels":
            return max(estimate.min_row_count - oracle.answer_count, 4, estimate.min_row_count // 3)
        cuts = estimate.cuts_per_query
        size, max_size = parameter_count * np.log2(width_ratio) / cuts, max(3, parameter_count // (2 * cuts))
        if cuts > _MANY_CUTS:  # few classes are likely in any one row, so a row cuts less than `cuts` says
            is_aimed = width < _MAX_AIMED_WIDTH
            growth_fraction = _BATCH_GROWTH_FRACTION if is_aimed else _EARLY_GROWTH_FRACTION
            max_size = max(max_size, growth_fraction * oracle.query_count, parameter_count / _PARAMETERS_PER_ROW)
            size = max(2 * size, max_size / 2) if is_aimed else max_size
        return int(np.clip(size, 3, max_size))
