"""The search's interface to the oracle: sampling rows, querying them, and projecting the answers onto scores."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.interval_regression import TermFit
from unlogit.methods.term_discovery.score_dataset import ScoreDataset, ScoreProjection, infer_discovery_quantiser
from unlogit.methods.term_discovery.shapes import compute_last_digit_unit, find_shortest_decimal
from unlogit.models.factors import Level
from unlogit.observation.options import Options
from unlogit.observation.quantiser import Quantiser
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Codes, Floats, Ints, Mask

# A bracket's endpoint is probably the edge itself if the unit of its last digit is this many bracket widths.
_ROUND_ENDPOINT_RATIO = 12
# The fraction of the scattered rows that are examples, which meet rules that few uniform rows do.
_EXAMPLE_ROW_FRACTION = 0.3


class UnresolvedEdge(NamedTuple):
    """An edge lies between `low` and `high`, so rows in that open interval cannot yet constrain a fit."""

    input_index: int
    low: float
    high: float

    def contains_rows(self, rows: Codes) -> Mask:
        return (self.low < rows[:, self.input_index]) & (rows[:, self.input_index] < self.high)


@dataclass
class DiscoverySampler:
    oracle: Oracle
    schema: Schema
    options: Options
    rng: np.random.Generator
    # Queries reserved for the final check.
    reserved_query_count: int
    unresolved_edges: list[UnresolvedEdge] = field(default_factory=list)
    # The special values that a scan has shown to be scored unlike their neighbours.
    special_levels: list[Level] = field(default_factory=list)
    _targeted_indices: list[int] = field(default_factory=list)
    _quantiser_cache: dict[tuple[int, bool], Quantiser] = field(default_factory=dict)

    @property
    def remaining_query_count(self) -> int:
        return max(0, self.oracle.remaining_query_count - self.reserved_query_count)

    @property
    def is_scattered(self) -> Mask:
        mask = np.asarray(self.oracle.get_phases() != "solve")
        mask[self._targeted_indices] = False
        return mask

    def replace_options(self, options: Options) -> DiscoverySampler:
        return replace(self, options=options, _quantiser_cache={})

    def query_rows(self, rows: Codes, is_scattered: bool = False) -> Ints:
        """Query those `rows` that are new and in the domain, and return their indices in the oracle's dataset."""
        rows = self.oracle.filter_unqueried(rows[domain.is_in_domain(self.schema, rows)])[: self.remaining_query_count]
        answer_count = len(self.oracle.query_rows(rows, "discover")) if len(rows) else 0
        indices = np.arange(self.oracle.answer_count - answer_count, self.oracle.answer_count)
        if not is_scattered:
            self._targeted_indices += indices.tolist()
        return indices

    def get_quantiser(self, for_line: bool = False) -> Quantiser:
        key = self.oracle.answer_count, for_line
        if key not in self._quantiser_cache:
            dataset = self.oracle.get_dataset()
            self._quantiser_cache[key] = infer_discovery_quantiser(dataset, self.options, self.is_scattered, for_line)
        return self._quantiser_cache[key]

    def build_dataset(self, projection: ScoreProjection, line_indices: Ints | None = None) -> ScoreDataset:
        """Project all answers, or only those of the scan line at `line_indices`."""
        selection = slice(None) if line_indices is None else line_indices
        answered = self.oracle.get_dataset().take_rows(selection)
        quantiser = self.get_quantiser(for_line=line_indices is not None)
        dataset = projection.project_answers(self.schema, answered, quantiser, self.is_scattered[selection])
        if line_indices is None:
            is_unresolved = self.find_unresolved_rows(dataset.rows)
            dataset.low[is_unresolved], dataset.high[is_unresolved] = -np.inf, np.inf
        return dataset

    def find_unresolved_rows(self, rows: Codes) -> Mask:
        is_unresolved = np.zeros(len(rows), dtype=bool)
        for edge in self.unresolved_edges:
            is_unresolved |= edge.contains_rows(rows)
        return is_unresolved

    def sample_rows(self, row_count: int, fit: TermFit | None = None) -> Codes:
        """Sample the whole domain. With `fit`, replace most rows whose predicted interval is wide with narrow ones."""
        rows = self._sample_mixture(row_count)
        if fit is not None:
            pool = self._sample_mixture(8 * row_count)
            row_widths = fit.dataset.interpolate_half_widths(fit.predict_scores(rows))
            pool_widths = fit.dataset.interpolate_half_widths(fit.predict_scores(pool))
            narrow_indices = np.flatnonzero(pool_widths <= 3 * np.quantile(pool_widths, 0.1))
            wide_indices = np.flatnonzero(row_widths > 10 * np.quantile(pool_widths, 0.1))
            replaced_count = min(len(narrow_indices), 3 * len(wide_indices) // 4)
            rows[wide_indices[:replaced_count]] = pool[narrow_indices[:replaced_count]]
        return rows

    def _sample_mixture(self, row_count: int) -> Codes:
        """Return example rows, and stratified rows with some values replaced by range endpoints or example values."""
        schema, rng, examples = self.schema, self.rng, self.schema.dense_examples
        rows, selector = domain.sample_stratified(schema, row_count, rng), rng.random((row_count, len(schema)))
        rows = np.where(selector < 0.08, domain.sample_corners(schema, row_count, rng), rows)
        if len(examples) > 10:
            values = np.take_along_axis(examples, rng.integers(len(examples), size=rows.shape), axis=0)
            rows = np.where((selector > 0.6) & np.isfinite(values), values, rows)
            # Only every other example is used, so that the verifier finds unseen ones.
            whole_rows = examples[2 * rng.integers((len(examples) + 1) // 2, size=row_count)]
            is_replaced = (rng.random(row_count) < _EXAMPLE_ROW_FRACTION) & self.oracle.is_new(whole_rows)
            is_replaced &= domain.is_in_domain(schema, whole_rows)
            rows[is_replaced] = whole_rows[is_replaced]
        for edge in self.unresolved_edges:
            rows[edge.contains_rows(rows), edge.input_index] = edge.high
        return domain.repair_rows(schema, rows)


def snap_input_values(schema: Schema, input_index: int, values: Floats) -> Floats:
    """Return the nearest `values` that the input can take."""
    rows = np.tile(schema.low, (len(values), 1))
    rows[:, input_index] = values
    return domain.snap_rows(schema, rows)[:, input_index]


def find_adjacent_value(schema: Schema, input_index: int, value: float, direction: float) -> float:
    """Return the representable value next to `value` towards `direction`, ignoring the input's range."""
    if not schema.continuous_without_step[input_index]:
        return value + math.copysign(schema.steps[input_index] or 1.0, direction - value)
    dtype = np.float32 if schema.float32_mask[input_index] else np.float64
    return float(np.nextafter(dtype(value), dtype(direction)))


def choose_bisection_value(schema: Schema, input_index: int, low: float, high: float) -> float | None:
    """Return the value to query for an edge between `low` and `high`, or None if the input has no value there.

    Edges are usually short decimals. Bisecting at short decimals hits such an edge, and the adjacent representable
    value then shows which side includes it.
    """
    width, is_continuous = high - low, schema.continuous[input_index]
    proposals = [low + width / 2]
    if is_continuous or width >= 20:
        proposals.insert(0, find_shortest_decimal(low + 0.3 * width, high - 0.3 * width))
    input_range = schema.high[input_index] - schema.low[input_index]
    for endpoint, opposite in ((low, high), (high, low)):
        if min(compute_last_digit_unit(endpoint), input_range) > _ROUND_ENDPOINT_RATIO * width:
            proposals.insert(0, find_adjacent_value(schema, input_index, endpoint, opposite))
    values = snap_input_values(schema, input_index, np.array(proposals))
    return next((float(value) for value in values if low < value < high), None)
