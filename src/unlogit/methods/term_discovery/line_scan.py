"""Scanning one input with the others fixed, until the scores along that line are fully segmented.

Whatever products a model has, its score along a line is a linear combination of that input's shapes. So lines identify
the shapes, and scattered rows then identify their products.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unlogit.inputs.special_values import sample_evenly
from unlogit.methods.term_discovery.edges import choose_step_between
from unlogit.methods.term_discovery.interval_regression import TermFit, fit_terms
from unlogit.methods.term_discovery.named_curves import iterate_named_fits
from unlogit.methods.term_discovery.nonlinear_parameters import optimise_parameters, round_parameters
from unlogit.methods.term_discovery.sampler import (
    DiscoverySampler,
    UnresolvedEdge,
    choose_bisection_value,
    find_adjacent_value,
    snap_input_values,
)
from unlogit.methods.term_discovery.score_dataset import ScoreDataset, ScoreProjection
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.segmentation import LineProfile, Segment, locate_breakpoint, segment_profile
from unlogit.methods.term_discovery.shapes import (
    build_hinge,
    clip_shape,
    compute_description_length,
    list_nonlinear_parameters,
    list_parametric_shapes,
)
from unlogit.models.factors import Bin, Level
from unlogit.utils.arrays import Floats, Ints

# A scan locates a jump or a kink to this fraction of the range. `bisect_edges` finishes later, several per query.
_RELATIVE_RESOLUTION = 1 / 100
# It also continues while a jump's bracket holds more than this fraction of the examples.
_MAX_BRACKET_FRACTION = 0.02
# Examples crowd in an interval if their median is further than this fraction of its width from its middle.
_MAX_MEDIAN_OFFSET = 0.3
# A scan fails when more points than this lie on no segment, or when it needs more segments than this.
_MAX_ISOLATED_POINT_COUNT = 56
_MAX_SEGMENT_COUNT = 64
_MAX_ROUND_COUNT = 60
_LONG_LINE_VALUE_COUNT = 32
# A named curve is tried if the scores' standard deviation is this many half-widths. Below it, many fit. Empirical.
_MIN_NAMED_CURVE_RESOLUTION = 100
# The description length of one named curve with its parameter.
_MIN_NAMED_CURVE_LENGTH = 3.2
# The redundant points that confirm known shapes on a new line.
_CONFIRMING_POINT_COUNT = 3


@dataclass(frozen=True, eq=False)
class ScanLine:
    """The rows that equal `anchor` in every input except `input_index`."""

    sampler: DiscoverySampler
    anchor: Floats
    input_index: int
    # The steps that earlier lines found in this input.
    known_steps: tuple[Bin, ...] = ()
    # A fit that is exact almost everywhere. Its scores are subtracted, so the line shows only the residual.
    baseline: TermFit | None = None

    @property
    def input_range(self) -> float:
        return float(self.sampler.schema.high[self.input_index] - self.sampler.schema.low[self.input_index])

    def query_values(self, values: Sequence[float] | Floats) -> int:
        """Query the line at `values`, and return the number of new answers."""
        rows = np.tile(self.anchor, (len(values), 1))
        rows[:, self.input_index] = self.snap_values(values)
        return len(self.sampler.query_rows(rows))

    def snap_values(self, values: Sequence[float] | Floats) -> Floats:
        return snap_input_values(self.sampler.schema, self.input_index, np.array(values))

    def find_row_indices(self) -> Ints:
        """Return the indices of the line's rows in the oracle's dataset, sorted by the scanned input."""
        rows = self.sampler.oracle.get_dataset().rows
        is_match = (rows == self.anchor) | (np.isnan(rows) & np.isnan(self.anchor))
        is_match[:, self.input_index] = np.isfinite(rows[:, self.input_index])
        indices = np.flatnonzero(is_match.all(axis=1))
        return indices[np.unique(rows[indices, self.input_index], return_index=True)[1]]

    def find_queried_values(self) -> Floats:
        return self.sampler.oracle.get_dataset().rows[self.find_row_indices(), self.input_index]

    def build_dataset(self, projection: ScoreProjection) -> ScoreDataset:
        """Return the line's bounded score intervals at ordinary values, minus the scores of `baseline`."""
        dataset = self.sampler.build_dataset(projection, self.find_row_indices())
        is_special = np.isin(dataset.rows[:, self.input_index], [level.code for level in self.list_special_levels()])
        dataset = dataset.select_rows(dataset.is_bounded & ~is_special)
        if self.baseline is None:
            return dataset
        scores = self.baseline.predict_scores(dataset.rows)
        error = np.maximum(dataset.arithmetic_error, self.baseline.dataset.median_half_width)
        return replace(dataset, low=dataset.low - scores, high=dataset.high - scores, arithmetic_error=error)

    @cached_property
    def sorted_examples(self) -> Floats:
        values = sample_evenly(self.sampler.schema.dense_examples)[:, self.input_index]
        return np.sort(values[np.isfinite(values)])

    def list_special_levels(self) -> list[Level]:
        return [level for level in self.sampler.special_levels if level.input_index == self.input_index]

    def find_examples_between(self, low: float, high: float) -> Floats:
        examples = self.sorted_examples
        return examples[np.searchsorted(examples, low, "right") : np.searchsorted(examples, high)]

    def choose_value_between(self, low: float, high: float) -> float | None:
        """Bisect by the examples' ranks where they crowd into a small part of the interval, else by value."""
        schema, examples = self.sampler.schema, self.find_examples_between(low, high)
        if len(examples) > 2 and abs(np.median(examples) - (low + high) / 2) > _MAX_MEDIAN_OFFSET * (high - low):
            return float(examples[len(examples) // 2])
        return choose_bisection_value(schema, self.input_index, low, high)

    def find_known_step(self, low: float, high: float) -> Bin | None:
        return next((step for step in self.known_steps if np.ptp(step(np.array([low, high])))), None)

    def build_profile(self, projection: ScoreProjection) -> LineProfile:
        dataset = self.build_dataset(projection)
        x = dataset.rows[:, self.input_index]
        return LineProfile(self.input_index, x, dataset.midpoints, dataset.half_widths, dataset.is_coarse)

    def find_segments(self, profile: LineProfile) -> list[Segment]:
        return segment_profile(profile, float(self.sampler.schema.low[self.input_index]))

    def query_initial_points(self, point_count: int) -> None:
        """Query both endpoints and a jittered grid between them, so that the line has about `point_count` points."""
        low, high = self._compute_feasible_range()
        interior = np.arange(1, point_count - 1) + self.sampler.rng.uniform(-0.25, 0.25, point_count - 2)
        grid = low + (high - low) * np.r_[0, interior / (point_count - 1), 1]
        queried = self.find_queried_values()
        is_covered = np.abs(grid[:, None] - queried).min(axis=1, initial=np.inf) < 0.45 * (high - low) / point_count
        is_covered[[0, -1]] = False
        values = np.r_[grid[~is_covered], self.sampler.schema.inputs[self.input_index].special]
        self.query_values(np.r_[values, self._find_uncovered_quantiles(np.r_[queried, values], point_count)])

    def _find_uncovered_quantiles(self, values: Floats, quantile_count: int) -> Floats:
        """Return the examples' quantiles with none of `values` near in rank. Bins and knots often lie at quantiles."""
        sorted_examples = self.sorted_examples
        if len(sorted_examples) < 4 * quantile_count:
            return np.empty(0)
        probabilities = (np.arange(quantile_count) + 0.5) / quantile_count
        ranks = np.searchsorted(sorted_examples, values) / len(sorted_examples)
        is_uncovered = np.abs(probabilities[:, None] - ranks).min(axis=1, initial=np.inf) > 0.8 / quantile_count
        return np.asarray(sorted_examples[(probabilities[is_uncovered] * len(sorted_examples)).astype(int)])

    def _compute_feasible_range(self) -> tuple[float, float]:
        """Return the range of the scanned input that satisfies the schema's constraints at `anchor`."""
        schema, input_index = self.sampler.schema, self.input_index
        low, high = float(schema.low[input_index]), float(schema.high[input_index])
        matrix, limits = schema.inequalities
        for constraint_index, limit in enumerate(limits.tolist()):
            weights = matrix[constraint_index]
            weight = weights[input_index]
            offset = np.where((weights != 0) & (np.arange(len(weights)) != input_index), self.anchor, 0.0) @ weights
            if weight and math.isfinite(offset):
                endpoint = (limit - offset) / weight - 1e-9 * self.input_range * np.sign(weight)
                low, high = (low, min(high, endpoint)) if weight > 0 else (max(low, endpoint), high)
        return (low, high) if schema.continuous[input_index] else (math.ceil(low - 1e-6), math.floor(high + 1e-6))


@dataclass(frozen=True)
class ScanResult:
    shapes: list[SearchTerm]
    # The line's description length under each projection.
    costs: dict[ScoreProjection, float]


def confirm_known_shapes(line: ScanLine, projection: ScoreProjection, shapes: Sequence[SearchTerm]) -> bool:
    """Query `line`, including both sides of each known edge, and return whether `shapes` fit it."""
    if line.baseline is None:
        line.query_values(np.ravel(_list_known_brackets(line)))
    for point_count in (5, 8, 12, 18, 27):
        line.query_initial_points(point_count)
        redundant_count = line.build_profile(projection).count_redundant_points(shapes)
        if redundant_count is None:
            return False
        if redundant_count >= _CONFIRMING_POINT_COUNT:
            break
    return True


def scan_line(
    line: ScanLine, projections: Sequence[ScoreProjection], should_stop: Callable[[ScanLine], bool] | None = None
) -> ScanResult | None:
    """Query `line` until every point lies on a segment and every breakpoint is located.

    Return None if a limit is reached, or if `should_stop`, which is called on a long curved line, returns True.
    """
    has_tried_parametric, all_projections = False, projections
    for _ in range(_MAX_ROUND_COUNT):
        profiles = {projection: line.build_profile(projection) for projection in projections}
        segmentations = {projection: line.find_segments(profile) for projection, profile in profiles.items()}
        costs = {projection: sum(segment.cost for segment in segmentations[projection]) for projection in profiles}
        projection = min(costs, key=costs.__getitem__)
        profile, segments = profiles[projection], segmentations[projection]
        if sum(segment.point_count for segment in segments if segment.basis == ()) > len(profile) / 2:
            # A piecewise constant line is the same under every projection.
            projections = [projection]
        if _probe_special_values(line, profile, segments):
            continue
        isolated_count = sum(segment.basis is None for segment in segments)
        if isolated_count > 12 and not has_tried_parametric:
            has_tried_parametric = True
            if result := _fit_whole_curve(line, all_projections):
                return result
        if isolated_count > _MAX_ISOLATED_POINT_COUNT or len(segments) - isolated_count > _MAX_SEGMENT_COUNT:
            return None
        is_long_curve = isolated_count and len(np.unique(profile.y)) >= _LONG_LINE_VALUE_COUNT
        if should_stop and is_long_curve and should_stop(line):
            return None
        if not line.query_values(_choose_next_values(line, profile, segments)):
            shapes = _convert_segments_to_shapes(line, profile, segments)
            # Within float32 error, a few standard curves can approximate one curve with an unlisted power or shift.
            is_ambiguous = len(shapes) > 2 and not profile.is_coarse and line.build_dataset(projection).is_low_precision
            if is_ambiguous and not has_tried_parametric and (result := _fit_whole_curve(line, all_projections)):
                return result
            if profile.is_coarse and (result := _find_shorter_named_shapes(line, projection, shapes)):
                return result
            costs = dict.fromkeys(all_projections, costs[projection]) | costs
            return ScanResult(_refine_knots(line, projection, shapes), costs)
    return None


def fit_named_shapes(line: ScanLine, projections: Sequence[ScoreProjection]) -> ScanResult | None:
    """Fit an exponential, a sinusoid, a power transform or a quantile transform. None if none fits."""
    datasets = [line.build_dataset(projection) for projection in projections]
    if datasets[0].score_scale < _MIN_NAMED_CURVE_RESOLUTION * datasets[0].median_half_width:
        return None
    for projection, fit in zip(projections, iterate_named_fits(datasets, line.input_index), strict=True):
        if fit is not None:
            return ScanResult(
                list(fit.terms[1:]), {other: 0 if other == projection else math.inf for other in projections}
            )
    return None


def _fit_whole_curve(line: ScanLine, projections: Sequence[ScoreProjection]) -> ScanResult | None:
    return _fit_parametric_curve(line, projections) or fit_named_shapes(line, projections)


def _find_shorter_named_shapes(
    line: ScanLine, projection: ScoreProjection, shapes: list[SearchTerm]
) -> ScanResult | None:
    """Within rounding, a few polynomial pieces fit any smooth curve. Return a named curve that is shorter to write."""
    max_length = compute_description_length(shapes)
    if max_length < _MIN_NAMED_CURVE_LENGTH:
        return None
    result = fit_named_shapes(line, [projection])
    return result if result and compute_description_length(result.shapes) < max_length else None


def _list_known_brackets(line: ScanLine) -> list[tuple[float, float]]:
    """Return a value on each side of every edge that is known in the scanned input."""
    brackets = [(edge.low, edge.high) for edge in line.sampler.unresolved_edges if edge.input_index == line.input_index]
    edges = np.array([step.low for step in line.known_steps])
    for edge in edges.tolist():
        if any(low <= edge <= high for low, high in brackets):
            continue
        if line.sampler.schema.continuous[line.input_index]:
            gap = np.abs(edges[edges != edge] - edge).min(initial=_RELATIVE_RESOLUTION * line.input_range)
            brackets.append((edge - gap / 4, edge + gap / 4))
        else:  # an integer edge is itself the first value at which the step is 1
            brackets.append((edge - 1, edge))
    return brackets


def _probe_special_values(line: ScanLine, profile: LineProfile, segments: list[Segment]) -> bool:
    """Query the neighbours of each special value that lies on no segment, or record it once they lie on one.

    Return whether the line has changed.
    """
    schema, input_index, has_changed = line.sampler.schema, line.input_index, False
    for index, segment in enumerate(segments):
        value = float(profile.x[segment.first_index])
        if segment.basis is not None or value not in schema.inputs[input_index].special:
            continue
        adjacent_values = [find_adjacent_value(schema, input_index, value, limit) for limit in (-math.inf, math.inf)]
        neighbours = segments[max(index - 1, 0) : index] + segments[index + 1 : index + 2]
        if line.query_values(adjacent_values):
            has_changed = True
        elif neighbours and all(neighbour.basis is not None for neighbour in neighbours):
            line.sampler.special_levels.append(Level.from_value(input_index, value))
            has_changed = True
    return has_changed


def _choose_next_values(line: ScanLine, profile: LineProfile, segments: list[Segment]) -> list[float]:
    resolution = _RELATIVE_RESOLUTION * line.input_range
    values: list[float | None] = []
    for left, right in itertools.pairwise(segments):
        low, high = float(profile.x[left.last_index]), float(profile.x[right.first_index])
        # Narrow bins need a finer resolution.
        joint_width = float(profile.x[right.last_index] - profile.x[left.first_index])
        if left.basis is None and right.basis is None:
            is_crowded = len(line.find_examples_between(low, high)) > 2
            values.append(line.choose_value_between(low, high) if is_crowded else (low + high) / 2)
        elif left.basis is None or right.basis is None:
            values.append(line.choose_value_between(low, high))
        elif (junction := locate_breakpoint(profile, left, right)).order == 1:  # a jump fits distant points too
            values += [
                value
                for value in (junction.x - resolution / 2, junction.x + resolution / 2)
                if low + resolution / 4 < value < high - resolution / 4
            ]
        elif junction.order == 0:
            is_crowded = (
                len(line.find_examples_between(low, high)) > _MAX_BRACKET_FRACTION * len(line.sorted_examples) + 2
            )
            if is_crowded or high - low > min(resolution, joint_width / 4):
                values.append(line.choose_value_between(low, high))
    queried = line.find_queried_values()
    has_isolated_points = any(segment.basis is None for segment in segments)
    if 0 < len(profile) < min(len(queried), 7) or (len(queried) > len(profile) and has_isolated_points):
        # Some answers are saturated, so the unsaturated part of the line needs more points.
        is_bounded = np.isin(queried, profile.x)
        midpoints = (queried[1:] + queried[:-1]) / 2
        values += midpoints[(is_bounded[1:] | is_bounded[:-1]) & (np.diff(queried) > resolution)].tolist()
    return [value for value in values if value is not None]


def _convert_segments_to_shapes(line: ScanLine, profile: LineProfile, segments: list[Segment]) -> list[SearchTerm]:
    """Return shapes that span `segments`, and record each new jump in the sampler's `unresolved_edges`."""
    schema, input_index = line.sampler.schema, line.input_index
    covers_every_integer = len(profile) > line.input_range > 0 and not schema.continuous[input_index]
    if covers_every_integer and len(profile) - len(segments[0].basis or ()) < 3:  # too few values to identify a curve
        segments = [Segment(index, index, None) for index in range(len(profile))]
    junctions = [locate_breakpoint(profile, left, right) for left, right in itertools.pairwise(segments)]
    boundaries = [-math.inf, *(junction.x for junction in junctions), math.inf]
    shapes: list[SearchTerm] = []
    for index, junction in enumerate(junctions):
        if junction.order == 0:
            low, high = float(profile.x[segments[index].last_index]), float(profile.x[segments[index + 1].first_index])
            if (step := line.find_known_step(low, high)) is None:
                step = choose_step_between(schema, input_index, low, high)
                line.sampler.unresolved_edges.append(UnresolvedEdge(input_index, low, high))
            shapes.append((step,))
            boundaries[index + 1] = step.low
    if any(junction.order > 1 for junction in junctions):  # a spline, in the truncated power basis
        shapes += segments[0].basis or ()
        for junction, knot, left, right in zip(junctions, boundaries[1:], segments, segments[1:], strict=False):
            degree = max(len(left.basis or ()), len(right.basis or ()))
            powers = range(max(junction.order, 1), degree + 1)
            shapes += [build_hinge(input_index, knot, float(power)) for power in powers]
        return shapes
    for segment, low, high in zip(segments, boundaries, boundaries[1:], strict=False):
        shapes += [clip_shape(shape, low, high) for shape in segment.basis or ()]
    return shapes


def _refine_knots(line: ScanLine, projection: ScoreProjection, shapes: list[SearchTerm]) -> list[SearchTerm]:
    """Return `shapes` with their knots fitted jointly to the whole line, and rounded."""
    if not list_nonlinear_parameters(shapes):
        return shapes
    fit = optimise_parameters(fit_terms(line.build_dataset(projection), shapes))
    return list(round_parameters(fit).terms[1:]) if fit.is_feasible else shapes


def _fit_parametric_curve(line: ScanLine, projections: Sequence[ScoreProjection]) -> ScanResult | None:
    """Fit one curve with a free power or shift. Return None if none fits under any of `projections`."""
    spec = line.sampler.schema.inputs[line.input_index]
    initial_shapes = list_parametric_shapes(line.input_index, spec.low, spec.high)
    for projection, shape in itertools.product(projections, initial_shapes):
        fit = optimise_parameters(fit_terms(line.build_dataset(projection), [shape]), max_steps=25)
        if fit.is_feasible and len(fit.terms) > 1:
            costs = {other: 0 if other == projection else math.inf for other in projections}
            return ScanResult(list(round_parameters(fit).terms[1:]), costs)
    return None
