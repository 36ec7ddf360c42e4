"""Collecting a comparison's evidence: file hashes, the ranges tested, and the rows in each bin."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np

from unlogit.importers.reference_terms import insert_reference_terms
from unlogit.inputs.schema import Schema
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.results.evidence import Evidence, SideEvidence, TermCoverage, TestedRange
from unlogit.utils.arrays import Codes, Ints, Mask
from unlogit.workflows.comparison.scored_rows import RowGaps
from unlogit.workflows.comparison.sides import Side

# With more inputs, a table of ranges would be neither read nor quick to compute.
_MAX_INPUT_COUNT = 2000


def collect_evidence(
    sides: Sequence[Side], schema: Schema, measurements: Sequence[RowGaps], differing_indices: Sequence[Ints]
) -> tuple[Evidence, tuple[str, ...]]:
    """Also return the documented terms that no row exercised. `measurements` start with that of the given rows."""
    side_a, side_b = (SideEvidence(side.name, side.kind, _hash_file(side)) for side in sides)
    header = datetime.now(UTC).isoformat(timespec="seconds"), version("unlogit"), (side_a, side_b)
    untested = [term for side in sides if side.document for term in side.document.unreachable_terms]
    if schema.container == "text" or len(schema) > _MAX_INPUT_COUNT:
        return Evidence(*header), tuple(untested)
    models = [side.model for side in sides if side.model and side.is_documented]
    has_document = bool(models)
    terms = _list_covered_terms(schema, models or [side.model for side in sides if side.model and side.is_verified])
    counts, tracker = np.zeros((3, len(terms)), dtype=int), _RangeTracker(schema)
    for index, (measurement, indices) in enumerate(zip(measurements, differing_indices, strict=True)):
        for codes, is_differing in _iterate_covered_rows(schema, measurement, indices):
            tracker.add_rows(codes)
            is_active = terms.build_matrix(codes) != 0
            counts[min(index, 1)] += is_active.sum(axis=0)
            counts[2] += is_active[is_differing].sum(axis=0)
    coverage = tuple(TermCoverage(name, *row) for name, row in zip(terms.names, counts.T.tolist(), strict=True))
    if has_document:
        documented_names = {name for model in models for name in model.term_names}
        constant_names = [
            name
            for name, is_constant in zip(schema.names, (tracker.low >= tracker.high).tolist(), strict=True)
            if is_constant
        ]
        names = [*(item.term for item in coverage if not item.given_count + item.test_count), *constant_names]
        untested += [name for name in names if name in documented_names]
    return Evidence(*header, tracker.list_ranges(), coverage), tuple(untested)


def _hash_file(side: Side) -> str | None:
    if side.path is None or not side.path.is_file():
        return None
    with side.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_covered_terms(schema: Schema, models: Sequence[Model]) -> Terms:
    """Return the terms that some rows may leave at zero, with the reference bins and levels."""
    terms = Terms(
        schema, list(dict.fromkeys(term for model in models for term, _ in insert_reference_terms(model.terms)))
    )
    return Terms(
        schema, [term for term, index in zip(terms, terms.raw_input_indices.tolist(), strict=True) if index < 0]
    )


def _iterate_covered_rows(
    schema: Schema, measurement: RowGaps, differing_indices: Ints
) -> Iterator[tuple[Codes, Mask]]:
    rows, is_covered = measurement.scored.rows, measurement.is_covered
    is_differing = np.zeros(len(rows), dtype=bool)
    is_differing[differing_indices] = True
    for chunk in rows.iterate_chunks(schema):
        if len(chunk := chunk[is_covered[chunk]]):
            yield rows.take_rows(chunk).to_codes(), is_differing[chunk]


class _RangeTracker:
    def __init__(self, schema: Schema) -> None:
        self._schema, self._has_missing = schema, np.zeros(len(schema), dtype=bool)
        self.low, self.high = np.full(len(schema), np.inf), np.full(len(schema), -np.inf)
        self._level_codes: dict[int, set[float]] = {
            index: set() for index in np.flatnonzero(schema.categorical).tolist()
        }

    def add_rows(self, codes: Codes) -> None:
        self.low, self.high = np.fmin(self.low, np.fmin.reduce(codes)), np.fmax(self.high, np.fmax.reduce(codes))
        self._has_missing |= np.isnan(codes).any(axis=0)
        for index, level_codes in self._level_codes.items():
            level_codes.update(np.unique(codes[:, index]).tolist())

    def list_ranges(self) -> tuple[TestedRange, ...]:
        ranges = []
        for index, item in enumerate(self._schema.inputs):
            levels = tuple(level for code, level in enumerate(item.levels) if code in self._level_codes[index])
            low, high = (
                None if item.levels or not math.isfinite(end) else float(end)
                for end in (self.low[index], self.high[index])
            )
            ranges.append(TestedRange(item.name, low, high, levels, bool(self._has_missing[index])))
        return tuple(ranges)
