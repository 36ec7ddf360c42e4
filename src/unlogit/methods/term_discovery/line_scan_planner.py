"""Choosing the lines to scan: first one per numeric input, then lines through rows that the fit mispredicts."""

from dataclasses import dataclass, field, replace

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.term_discovery.curve_tables import find_regular_spline, fit_exact_spline, tabulate_curve
from unlogit.methods.term_discovery.interval_regression import TermFit
from unlogit.methods.term_discovery.line_scan import (
    ScanLine,
    ScanResult,
    confirm_known_shapes,
    fit_named_shapes,
    scan_line,
)
from unlogit.methods.term_discovery.local_search import build_shape_pool
from unlogit.methods.term_discovery.sampler import DiscoverySampler
from unlogit.methods.term_discovery.score_dataset import ScoreProjection
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.segmentation import Segment
from unlogit.methods.term_discovery.separability import select_separating_projections
from unlogit.methods.term_discovery.shapes import (
    is_numeric,
    list_composites,
    list_nonlinear_parameters,
    list_shape_variants,
    list_steps,
)
from unlogit.methods.term_discovery.step_tables import is_step_function, tabulate_steps
from unlogit.models.factors import Curve
from unlogit.models.links import LINKS
from unlogit.observation.hypothesis import Hypothesis
from unlogit.utils.arrays import Floats
from unlogit.verification.smoothness import build_short_line, measure_roughness

LITERAL_PROJECTION = ScoreProjection(Hypothesis(LINKS["identity"]), is_literal=True)

# Inputs are scanned in blocks of this size, so that an unsupported target is rejected early.
_BLOCK_SIZE = 8
# The initial points of a line in the first two blocks, and in later blocks.
_INITIAL_POINT_COUNT = 9
_LATER_POINT_COUNT = 6
# A projection is dropped when its description length exceeds the shortest by this many parameters. Empirical.
_PROJECTION_COST_MARGIN = 3.5
# A forest or network is assumed when inputs with moving breakpoints outnumber those with fixed ones by this. Empirical.
_MAX_MOVING_INPUT_EXCESS = 2
# A segment with this many distinct answers is a curve, not a sequence of bins.
_MIN_CURVE_VALUE_COUNT = 7
# Relative roughness above this, on an interval too short to show curvature, implies float32 arithmetic. Empirical.
_FLOAT32_ROUGHNESS = 3e-10
# Shapes estimated from one line are inexact, so a parallel line may miss them by this many half-widths. Empirical.
_PARALLEL_LINE_TOLERANCE = 4
# The most inputs that are scanned through one mispredicted row.
_MAX_LINES_PER_ROW = 3
# The most rescans that may contradict the known knots and edges, plus one per four numeric inputs. Empirical.
_MAX_CONTRADICTION_COUNT = 5
# An input is separable if its line is parallel to those at this many other anchors.
_SEPARABILITY_ANCHOR_COUNT = 2
# An input with more steps than this becomes one table, since the search is cubic in the number of terms.
_MAX_STEPS_PER_INPUT = 32
# So does a spline with more knots than this.
_MAX_KNOTS_PER_INPUT = 6
# With the initial points, a grid of this many more points than pieces determines and confirms a spline.
_SPLINE_GRID_SURPLUS = 10


class UnsupportedModelError(Exception):
    """The target is not a regression model in any terms that the search supports."""


@dataclass
class LineScanPlanner:
    sampler: DiscoverySampler
    # The projections that the scans have not excluded, by increasing description length.
    projections: list[ScoreProjection]
    shapes: list[SearchTerm] = field(default_factory=list)
    # Whether the rounded answers come from steps alone, so that every change marks an edge.
    is_piecewise_constant: bool = False
    # The inputs that a composite reads. Their knots move with each other, so they are not scanned.
    composite_inputs: set[int] = field(default_factory=set)
    # The input of the latest line, which is the one that caused an `UnsupportedModelError`.
    latest_input_index: int | None = None
    # The inputs whose curve is only interpolated, and the number of edges in tables that are only bracketed.
    interpolated_inputs: list[int] = field(default_factory=list)
    open_edge_count: int = 0
    _initial_anchor: Floats = field(init=False)
    _scanned_inputs: set[int] = field(default_factory=set)
    _separable_inputs: set[int] = field(default_factory=set)
    # The lines whose steps are tabulated together, after the others have been scanned.
    _step_lines: list[ScanLine] = field(default_factory=list)
    # The pieces of the latest spline with regular knots.
    _spline_piece_count: int = 0
    _contradiction_count: int = 0
    _projection_costs: dict[ScoreProjection, float] = field(default_factory=dict)
    # How many inputs' breakpoints moved, and how many stayed fixed, on a parallel line.
    _moving_input_count: int = 0
    _fixed_input_count: int = 0

    @property
    def numeric_indices(self) -> list[int]:
        return [index for index, spec in enumerate(self.sampler.schema.inputs) if is_numeric(spec)]

    def scan_initial_lines(self) -> None:
        """Scan each numeric input once. After an `UnsupportedModelError`, another call resumes."""
        sampler, is_resumed = self.sampler, bool(self._scanned_inputs)
        if not is_resumed:
            self._initial_anchor = self._choose_anchor()
        pending_indices = sorted(set(self.numeric_indices) - self._scanned_inputs - self.composite_inputs)
        lines = [ScanLine(sampler, self._initial_anchor, input_index) for input_index in pending_indices]
        for start in range(0, len(lines), _BLOCK_SIZE):
            block = lines[start : start + _BLOCK_SIZE]
            for line in block:
                line.query_initial_points(_INITIAL_POINT_COUNT if start < 2 * _BLOCK_SIZE else _LATER_POINT_COUNT)
            if start == 0 and not is_resumed:
                if not self.is_piecewise_constant and self._detect_float32_arithmetic(block):
                    self.projections = [
                        projection.replace_precision(is_float32=True) for projection in self.projections
                    ]
                self._rank_projections(
                    {projection: _compute_block_cost(block, projection) for projection in self.projections}
                )
            self._scan_block(block)
            if start == 0 and not is_resumed and sampler.get_quantiser().is_coarse and self._has_only_steps(block):
                self.is_piecewise_constant, self.shapes, sampler.unresolved_edges = True, [], []
                self._moving_input_count = self._fixed_input_count = 0
                self._scan_block(block)
        if self._step_lines:
            factors, self.open_edge_count = tabulate_steps(self._step_lines, self._get_table_projection())
            self.shapes += [(factor,) for factor in factors]

    def exclude_inputs(self, input_indices: set[int]) -> None:
        """Stop scanning `input_indices`, since a composite explains why their breakpoints move."""
        self.composite_inputs |= input_indices
        self._moving_input_count = self._contradiction_count = 0

    def scan_other_group(self, projection: ScoreProjection, fit: TermFit) -> list[SearchTerm]:
        """Rescan with every flag and category changed, since a group can have its own shapes. Return new shapes."""
        schema, numeric_indices, known_count = self.sampler.schema, self.numeric_indices, len(self.shapes)
        anchor = np.where(self._initial_anchor < schema.high, self._initial_anchor + 1, schema.low)
        anchor[numeric_indices] = self._initial_anchor[numeric_indices]
        has_groups = len(numeric_indices) < len(schema)
        if has_groups and len(numeric_indices) <= 2 * _BLOCK_SIZE and not self.is_piecewise_constant:
            for input_index in numeric_indices:
                self._rescan_input(ScanLine(self.sampler, anchor, input_index), projection, fit)
        return self.shapes[known_count:]

    def scan_through_row(self, projection: ScoreProjection, fit: TermFit, row_index: int) -> list[SearchTerm]:
        """Scan through a mispredicted row, along the inputs that most change its error. Return new shapes."""
        sampler, numeric_indices, known_count = self.sampler, self.numeric_indices, len(self.shapes)
        anchor = sampler.oracle.get_dataset().rows[row_index]
        perturbed = np.tile(anchor, (len(numeric_indices), 1))
        distant_values = _sample_distant_row(sampler, anchor)[numeric_indices]
        perturbed[np.arange(len(numeric_indices)), numeric_indices] = distant_values
        if not np.isnan(anchor).any():
            perturbed = domain.repair_rows(sampler.schema, perturbed, anchor)
        perturbed_indices = sampler.query_rows(perturbed)
        dataset = sampler.build_dataset(projection).select_rows(np.r_[row_index, perturbed_indices])
        errors = dataset.compute_violations(fit.predict_scores(dataset.rows))
        error_changes = np.abs(errors[1:] - errors[0])
        quantisation_error = dataset.half_widths[0] / 2 if dataset.is_bounded[0] and dataset.is_coarse else 0
        for index in np.argsort(-error_changes)[:_MAX_LINES_PER_ROW]:
            if error_changes[index] > max(0.1 * abs(errors[0]), quantisation_error):
                row = dataset.rows[1 + index]
                input_index = int(np.argmax((row != anchor) & np.isfinite(row)))
                self._rescan_input(ScanLine(sampler, anchor, input_index), projection, fit)
        return self.shapes[known_count:]

    def _rescan_input(self, line: ScanLine, projection: ScoreProjection, fit: TermFit) -> None:
        if any(line.input_index in factor.input_indices for factor in list_composites(fit.terms)):
            return
        pool = build_shape_pool(fit, self.shapes)
        known_shapes = [shape for shape in pool if shape[0].input_indices == (line.input_index,)]
        is_exact = fit.is_feasible and not fit.dataset.is_coarse
        line = replace(line, known_steps=tuple(list_steps(known_shapes)), baseline=fit if is_exact else None)
        expected_shapes: list[SearchTerm] = (
            [(Curve(line.input_index),)] if is_exact and line.known_steps else known_shapes
        )
        line_projection = LITERAL_PROJECTION if self.is_piecewise_constant else projection
        if not confirm_known_shapes(line, line_projection, expected_shapes):
            line.query_initial_points(_INITIAL_POINT_COUNT)
            shapes = self._scan_and_record(line, projection)
            if _count_breakpoints(shapes) > 0 and not fit.is_feasible:
                self._contradiction_count += 1
        if self._contradiction_count > _MAX_CONTRADICTION_COUNT + len(self.numeric_indices) // 4:
            raise UnsupportedModelError

    def _scan_block(self, lines: list[ScanLine]) -> None:
        extra_test_count = 2 if len(self.numeric_indices) > _BLOCK_SIZE else 0
        for line in lines:
            self._scanned_inputs.add(line.input_index)
            shapes = self._scan_and_record(line)
            is_undecided = self._fixed_input_count <= self._moving_input_count + extra_test_count
            if is_undecided and _count_breakpoints(shapes) > 1:
                self._check_parallel_line(line, shapes)

    def _scan_and_record(self, line: ScanLine, projection: ScoreProjection | None = None) -> list[SearchTerm]:
        """Scan `line` and add its shapes to `shapes`. Without `projection`, precise answers also rank `projections`."""
        if self.is_piecewise_constant:
            projections = [LITERAL_PROJECTION]
        elif projection is not None:
            projections = [projection]
        else:
            projections = self.projections[:1] if self.sampler.get_quantiser().is_coarse else self.projections
        self.latest_input_index = line.input_index
        result = scan_line(line, projections) if projection else self._scan_or_tabulate(line, projections)
        if result is None:
            raise UnsupportedModelError
        if projection is None and not self.sampler.get_quantiser().is_coarse:
            self._projection_costs = {
                scanned: self._projection_costs.get(scanned, 0.0) + cost for scanned, cost in result.costs.items()
            }
            self._rank_projections(self._projection_costs)
        self.shapes = list(
            dict.fromkeys([*self.shapes, *result.shapes, *((level,) for level in line.list_special_levels())])
        )
        return result.shapes

    def _scan_or_tabulate(self, line: ScanLine, projections: list[ScoreProjection]) -> ScanResult | None:
        """Describe `line` by shapes, or else by a table if its input is separable."""
        # After one input with many steps, the others probably have them too, and share its queries.
        is_stepped = bool(self._step_lines) and is_step_function(line, self._get_table_projection())
        is_table = is_stepped or self._has_known_spline(line)
        result = None if is_table else scan_line(line, projections, self._is_separable_spline)
        if result is not None and len(list_steps(result.shapes)) <= _MAX_STEPS_PER_INPUT:
            return self._merge_spline_shapes(line, result)
        if not self._retain_separating_projections(line):
            return result
        sampler, projection, shapes = self.sampler, self._get_table_projection(), list[SearchTerm]()
        sampler.unresolved_edges = [edge for edge in sampler.unresolved_edges if edge.input_index != line.input_index]
        # The first attempt had too few points for a fast sinusoid.
        if not is_stepped and (named := fit_named_shapes(line, [projection])):
            shapes = named.shapes
        elif is_stepped or is_step_function(line, projection):
            self._step_lines.append(line)
        else:
            pending_count = 1 + len(set(self.numeric_indices) - self._scanned_inputs)
            table = tabulate_curve(line, projection, sampler.remaining_query_count // (2 * pending_count))
            if table is None:
                return None
            shapes = [(table.factor,)]
            if table.is_exact:
                self._spline_piece_count = len(table.factor.knots)
            else:
                self.interpolated_inputs.append(line.input_index)
        return ScanResult(shapes, dict.fromkeys(self.projections, 0.0))

    def _has_known_spline(self, line: ScanLine) -> bool:
        """A library gives each input the same number of knots, so after one spline a grid tests for the next."""
        if not self._spline_piece_count or not any(s.basis is None for s in self._find_segments(line)):
            return False
        spec = self.sampler.schema.inputs[line.input_index]
        line.query_values(np.linspace(spec.low, spec.high, self._spline_piece_count + _SPLINE_GRID_SURPLUS))
        return self._is_separable_spline(line)

    def _find_segments(self, line: ScanLine) -> list[Segment]:
        return line.find_segments(line.build_profile(self.projections[0]))

    def _is_separable_spline(self, line: ScanLine) -> bool:
        splines = (find_regular_spline(line, line.build_profile(projection)) for projection in self.projections)
        spline = next(filter(None, splines), None)
        return (
            spline is not None
            and len(spline.knots) > 1 + _MAX_KNOTS_PER_INPUT
            and self._retain_separating_projections(line)
        )

    def _merge_spline_shapes(self, line: ScanLine, result: ScanResult) -> ScanResult:
        """Return `result` as one table if it is a spline with many knots."""
        knots = [parameter.value for parameter in list_nonlinear_parameters(result.shapes) if parameter.kind == "knot"]
        if len(knots) <= _MAX_KNOTS_PER_INPUT or self.sampler.get_quantiser().is_coarse:
            return result
        spline = fit_exact_spline(
            line, line.build_profile(min(result.costs, key=result.costs.__getitem__)), np.array(knots)
        )
        if spline is None or not self._retain_separating_projections(line):
            return result
        return replace(result, shapes=[(spline,)])

    def _retain_separating_projections(self, line: ScanLine) -> bool:
        """Return whether the input of `line` is separable under some projection, and if so drop the others."""
        if line.input_index in self._separable_inputs:
            return True
        answers = self.sampler.oracle.get_answers()
        if any(projection.hypothesis.count_scores(answers.layout) > 1 for projection in self.projections):
            return False  # each score would need its own table
        projections = [LITERAL_PROJECTION] if self.is_piecewise_constant else self.projections
        for _ in range(_SEPARABILITY_ANCHOR_COUNT):
            anchor = _sample_distant_row(self.sampler, line.anchor)
            if not (projections := select_separating_projections(line, anchor, projections)):
                return False
        self.projections = projections
        self._separable_inputs.add(line.input_index)
        return True

    def _get_table_projection(self) -> ScoreProjection:
        return LITERAL_PROJECTION if self.is_piecewise_constant else self.projections[0]

    def _rank_projections(self, costs: dict[ScoreProjection, float]) -> None:
        max_cost = min(costs.values()) + _PROJECTION_COST_MARGIN
        retained = [projection for projection in self.projections if costs[projection] <= max_cost]
        self.projections = sorted(retained, key=costs.__getitem__)

    def _choose_anchor(self) -> Floats:
        """Return the first row if its interval is narrow, else a central row with a typical narrow-interval score."""
        dataset = self.sampler.build_dataset(self.projections[0])
        is_usable = dataset.is_bounded & np.isfinite(dataset.rows).all(axis=1)
        if not is_usable.any():
            raise UnsupportedModelError
        is_narrow = is_usable & (dataset.half_widths <= 2 * dataset.half_widths[is_usable].min())
        if is_narrow[0] and dataset.is_bounded.mean() > 0.8:
            return np.asarray(dataset.rows[0])
        schema = self.sampler.schema
        unit_rows = (dataset.rows - schema.low) / (schema.high - schema.low + 1e-300)
        centre_distances = np.abs(unit_rows - 0.5)[:, self.numeric_indices].sum(axis=1)
        score_distances = np.abs(dataset.midpoints - np.median(dataset.midpoints[is_narrow])) / dataset.score_scale
        return np.asarray(dataset.rows[np.argmin(np.where(is_narrow, score_distances + centre_distances / 4, np.inf))])

    def _check_parallel_line(self, line: ScanLine, shapes: list[SearchTerm]) -> None:
        """Test `shapes` at another anchor: in a regression, knots and edges do not depend on the other inputs."""
        has_many_knots = len(list_nonlinear_parameters(shapes)) > _MAX_KNOTS_PER_INPUT
        if has_many_knots and len(self.numeric_indices) > _BLOCK_SIZE:  # so many would fit any parallel line
            is_fixed = self._retain_separating_projections(line)
        else:
            is_fixed = self._fits_parallel_line(line, shapes)
        self._fixed_input_count += is_fixed
        self._moving_input_count += not is_fixed
        if self._moving_input_count >= _MAX_MOVING_INPUT_EXCESS + self._fixed_input_count:
            raise UnsupportedModelError

    def _fits_parallel_line(self, line: ScanLine, shapes: list[SearchTerm]) -> bool:
        anchor = line.anchor.copy()
        anchor[self.numeric_indices] = _sample_distant_row(self.sampler, anchor)[self.numeric_indices]
        parallel_line = ScanLine(self.sampler, anchor, line.input_index)
        variants = [variant for shape in shapes for variant in list_shape_variants(shape)]
        projection = LITERAL_PROJECTION if self.is_piecewise_constant else self.projections[0]
        x = line.build_profile(projection).x
        parallel_line.query_values(x[np.linspace(0, len(x) - 1, 3 * len(shapes) + _INITIAL_POINT_COUNT).astype(int)])
        profile = parallel_line.build_profile(projection)
        shapes = [(Curve(line.input_index),), *variants]
        return profile.count_redundant_points(shapes, _PARALLEL_LINE_TOLERANCE) is not None

    def _detect_float32_arithmetic(self, lines: list[ScanLine]) -> bool:
        """Query closely spaced points: they lie on a parabola unless the target computes in float32."""
        projection, schema = self.projections[0], self.sampler.schema
        if projection.hypothesis.is_float32 or self.sampler.get_quantiser().is_coarse:
            return False
        if any(
            segment.basis
            for other in self.projections
            for line in lines
            for segment in line.find_segments(line.build_profile(other))
        ):
            return False
        float64_lines = [
            line
            for line in lines
            if schema.continuous_without_step[line.input_index] and not schema.float32_mask[line.input_index]
            if len(line.build_profile(projection)) > 2
        ]
        if not float64_lines:
            return False
        line = max(float64_lines, key=lambda line: len(np.unique(line.build_profile(projection).y)))
        x, start_row = line.build_profile(projection).x, line.anchor.copy()
        start_row[line.input_index] = (x[len(x) // 2] + x[len(x) // 2 - 1]) / 2
        is_varied = np.arange(len(schema)) == line.input_index
        values = build_short_line(schema, start_row, is_varied, self.sampler.rng)[1][:, line.input_index]
        line.query_values(values)
        profile = line.build_profile(projection)
        is_probe = np.isin(profile.x, values)
        if is_probe.sum() < len(values):
            return False
        positions = (profile.x[is_probe] - values[0]) / np.ptp(values)
        return measure_roughness(positions, profile.y[is_probe]) > _FLOAT32_ROUGHNESS * float(np.abs(profile.y).max())

    def _has_only_steps(self, lines: list[ScanLine]) -> bool:
        for line in lines:
            profile = line.build_profile(self.projections[0])
            for segment in line.find_segments(profile):
                if len(np.unique(profile.y[segment.first_index : segment.last_index + 1])) >= _MIN_CURVE_VALUE_COUNT:
                    return False
        if self.projections[0].hypothesis.affine_error:  # an uncertain fee hides small steps from the scan
            return all(
                2 * len(np.unique(line.build_profile(LITERAL_PROJECTION).y)) < _INITIAL_POINT_COUNT + 2
                for line in lines
            )
        return bool(list_steps(self.shapes)) or bool(np.all(self.sampler.get_quantiser().values % 1 == 0))


def _count_breakpoints(shapes: list[SearchTerm]) -> int:
    return len(list_steps(shapes)) + len(list_nonlinear_parameters(shapes))


def _compute_block_cost(lines: list[ScanLine], projection: ScoreProjection) -> float:
    return sum(sum(segment.cost for segment in line.find_segments(line.build_profile(projection))) for line in lines)


def _sample_distant_row(sampler: DiscoverySampler, row: Floats) -> Floats:
    """Return a row of the domain with no missing value, and with most values far from those of `row`."""
    schema = sampler.schema
    samples = domain.sample_uniform(schema, 8, sampler.rng)
    distance_order = np.argsort(np.nan_to_num(np.abs(samples - row), nan=-1), axis=0)
    distant = np.take_along_axis(samples, distance_order[-2:-1], axis=0)
    return np.asarray(
        domain.repair_rows(schema, np.where(np.isnan(distant), domain.compute_central_row(schema), distant))[0]
    )
