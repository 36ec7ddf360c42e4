"""The terms of an additive model, from its contributions.

An input's contribution is a line scan of that input whatever the other inputs are, so one query extends every scan.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from unlogit.answers.explanations.log import ExplanationField
from unlogit.inputs import domain
from unlogit.methods.explanations.contributions import bound_contribution_errors
from unlogit.methods.term_discovery.edges import choose_step_between
from unlogit.methods.term_discovery.line_scan import ScanLine, scan_line
from unlogit.methods.term_discovery.sampler import DiscoverySampler, UnresolvedEdge, choose_bisection_value
from unlogit.methods.term_discovery.score_dataset import FLOAT32_RELATIVE_ERROR, ScoreDataset, ScoreProjection
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import is_numeric, list_plain_shapes
from unlogit.models.factors import Bin, Curve
from unlogit.models.links import LINKS
from unlogit.models.terms import Terms
from unlogit.observation.hypothesis import Hypothesis
from unlogit.utils.arrays import Floats, Ints, Mask
from unlogit.verification.context import RunContext

_INITIAL_POINT_COUNT = 12
_MAX_ROUND_COUNT = 200
# The arithmetic error of a contribution, relative to the input's largest. It covers a spline's summands. Empirical.
_RELATIVE_ERROR = 2e-12
_PROJECTION = ScoreProjection(Hypothesis(LINKS["identity"]))


class _MissingValuesError(Exception):
    """A scan needs the contributions at `values`. It starts again once they have been queried."""

    def __init__(self, values: Floats) -> None:
        super().__init__()
        self.values = values


@dataclass(frozen=True, eq=False)
class _ContributionLine(ScanLine):
    """The distinct values of one input in ascending order, with their contributions."""

    x: Floats = field(kw_only=True)
    y: Floats = field(kw_only=True)
    half_widths: Floats = field(kw_only=True)
    # The values that have been requested before. A constraint or a refusal may have kept them from being answered.
    requested_values: set[float] = field(kw_only=True)

    @override
    def query_values(self, values: Sequence[float] | Floats) -> int:
        new_values = np.setdiff1d(self.snap_values(values), [*self.x, *self.requested_values])
        if len(new_values):
            raise _MissingValuesError(new_values)
        return 0

    @override
    def find_queried_values(self) -> Floats:
        return self.x

    @override
    def build_dataset(self, projection: ScoreProjection) -> ScoreDataset:
        is_used = ~np.isin(self.x, [level.code for level in self.list_special_levels()])
        rows = np.tile(self.anchor, (int(is_used.sum()), 1))
        rows[:, self.input_index], y, half_widths = self.x[is_used], self.y[is_used], self.half_widths[is_used]
        scale = np.abs(self.y).max() + 1e-100
        is_coarse = bool(np.median(half_widths) > FLOAT32_RELATIVE_ERROR * scale)
        errors, is_scattered = np.full(len(y), _RELATIVE_ERROR * scale), np.zeros(len(y), dtype=bool)
        return ScoreDataset(
            self.sampler.schema, rows, y - half_widths, y + half_widths, errors, is_scattered, is_coarse
        )


@dataclass(eq=False)
class _InputScan:
    sampler: DiscoverySampler
    input_index: int
    requested_values: set[float] = field(default_factory=set)
    # Once the line has been segmented: its points, and the brackets of its jumps.
    segmented_values: Floats | None = None
    edges: list[UnresolvedEdge] = field(default_factory=list)

    def find_shapes(self, x: Floats, y: Floats, half_widths: Floats) -> list[SearchTerm] | None:
        """Return the input's shapes, or None if none fit. Raise _MissingValuesError while more points are needed."""
        schema, index = self.sampler.schema, self.input_index
        if self.segmented_values is None:
            line = self._build_line(x, y, half_widths, np.ones(len(x), dtype=bool))
            if not self.requested_values:
                line.query_initial_points(_INITIAL_POINT_COUNT)
            if scan_line(line, [_PROJECTION]) is None:
                return None
            self.segmented_values = x
            self.edges = [edge for edge in self.sampler.unresolved_edges if edge.input_index == index]
        self.edges = [_narrow_edge(edge, x, y) for edge in self.edges]
        values = [choose_bisection_value(schema, index, edge.low, edge.high) for edge in self.edges]
        line = self._build_line(x, y, half_widths, np.isin(x, self.segmented_values))
        line.query_values([value for value in values if value is not None])
        steps = tuple(choose_step_between(schema, index, edge.low, edge.high) for edge in self.edges)
        result = scan_line(replace(line, known_steps=steps), [_PROJECTION])
        return None if result is None else [*result.shapes, *((level,) for level in line.list_special_levels())]

    def _build_line(self, x: Floats, y: Floats, half_widths: Floats, is_used: Mask) -> _ContributionLine:
        return _ContributionLine(
            self.sampler,
            self.sampler.schema.low,
            self.input_index,
            x=x[is_used],
            y=y[is_used],
            half_widths=half_widths[is_used],
            requested_values=self.requested_values,
        )


def _narrow_edge(edge: UnresolvedEdge, x: Floats, y: Floats) -> UnresolvedEdge:
    """Return the two neighbouring values within `edge` between which the contribution changes most."""
    indices = np.flatnonzero((x >= edge.low) & (x <= edge.high))
    index = indices[np.argmax(np.abs(np.diff(y[indices])))]
    return UnresolvedEdge(edge.input_index, float(x[index]), float(x[index + 1]))


def are_additive(item: ExplanationField, context: RunContext) -> bool:
    """Query a row that shares about half of its values with another, and return whether those contribute the same."""
    schema, oracle, rng = context.terms.schema, context.oracle, context.rng
    base_row = oracle.get_dataset().rows[item.answer_indices[0]]
    is_shared = rng.permutation(len(schema)) < (len(schema) + 1) // 2
    row = domain.repair_rows(schema, np.where(is_shared, base_row, domain.sample_uniform(schema, 1, rng)))
    oracle.query_rows(oracle.filter_unqueried(row), "discover")
    oracle.list_explanations()
    rows, values = oracle.get_dataset().rows[item.get_answer_indices()], item.get_values()
    differences = np.abs(values - values[0])[rows == base_row]
    return bool(np.isfinite(values).all() and np.all(differences <= FLOAT32_RELATIVE_ERROR * np.abs(values).max()))


def discover_additive_terms(item: ExplanationField, context: RunContext, reserved_count: int) -> Terms | None:
    """Return terms that fit every contribution, or None. `reserved_count` queries are left unused."""
    schema, oracle, rng = context.terms.schema, context.oracle, context.rng
    sampler = DiscoverySampler(oracle, schema, context.options, rng, reserved_count)
    scans = [_InputScan(sampler, index) for index, spec in enumerate(schema.inputs) if is_numeric(spec)]
    scanned_terms = {(Curve(scan.input_index),) for scan in scans}
    terms = [term for term in list_plain_shapes(schema) if term not in scanned_terms]
    for _ in range(_MAX_ROUND_COUNT):
        oracle.list_explanations()
        rows, values = oracle.get_dataset().rows[item.get_answer_indices()], item.get_values()
        half_widths, requests = bound_contribution_errors(item, values, is_literal=False), dict[int, Floats]()
        for scan in list(scans):
            index = scan.input_index
            row_indices = _find_distinct_values(rows[:, index], values[:, index])
            x, y = rows[row_indices, index], values[row_indices, index]
            is_literal = len(np.unique(y)) < 0.8 * len(y) or not schema.continuous[index]
            is_literal = is_literal and np.array_equal(y, y.round(2))
            try:
                shapes = scan.find_shapes(x, y, half_widths[row_indices, index] * (not is_literal))
            except _MissingValuesError as error:
                requests[index] = error.values
                scan.requested_values.update(error.values.tolist())
                continue
            if shapes is None:
                return None
            terms += shapes
            scans.remove(scan)
        if not requests:
            return Terms(schema, sorted(dict.fromkeys(terms), key=_get_sort_key))
        new_rows = domain.sample_stratified(schema, max(map(len, requests.values())), rng)
        if len(new_rows) > sampler.remaining_query_count:
            return None
        for index, requested in requests.items():
            # A line that is being scanned gets only the points that it asks for.
            new_rows[:, index] = rng.permutation(np.resize(requested, len(new_rows)))
        sampler.query_rows(domain.repair_rows(schema, new_rows))
    return None


def _find_distinct_values(x: Floats, y: Floats) -> Ints:
    indices = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    return indices[np.unique(x[indices], return_index=True)[1]]


def _get_sort_key(term: SearchTerm) -> tuple[int, float]:
    return term[0].input_index, term[0].low if isinstance(term[0], Bin) else -np.inf
