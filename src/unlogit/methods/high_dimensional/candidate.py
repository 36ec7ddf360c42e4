"""A high-dimensional fit as a candidate for the verifier.

Uniform rows test it only loosely: they are often saturated, and the errors of their many terms add up. So it proposes
rows that change fewer inputs and, for coarse answers, antipodal pairs, in whose sum those errors cancel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DeltaBatch, concatenate_batches
from unlogit.methods.high_dimensional.base_row import get_max_change_count, sample_varied_rows
from unlogit.methods.high_dimensional.contrast_log import ContrastLog
from unlogit.methods.high_dimensional.interval_fit import IntervalCandidate
from unlogit.methods.high_dimensional.weights import bound_total_effects, can_test_pairs
from unlogit.observation.options import DEFAULT_CHECK_ROWS
from unlogit.utils.arrays import Codes, Floats, Ints
from unlogit.verification.candidate import BoundaryRows, Population, SmoothnessTest

# Answers are informative for scores within this distance of the link's centre. Empirical.
_MAX_PRECISE_SCORE, MAX_COARSE_SCORE = 9.0, 3.5
# The cells that are sampled at once.
_CHUNK_CELLS = 1_000_000
# A prediction's bounds are about this multiple of the root sum of squares of its terms' half-widths. Empirical.
_UNCERTAINTY_FACTOR = 5
# Scores that follow a parabola to this fraction of one float32 roundoff were not computed in float32. Empirical.
_MAX_ROUGHNESS_IN_ROUNDOFFS, _FLOAT32_ROUNDOFF = 1e-3, 2.0**-24
# The fraction of the boundary rows that form pairs. Each pair reveals a product of two inputs half the time.
_PAIRED_FRACTION = 7 / 8
# That gives 14 pairs, which miss such a product once in 16,000 runs.
_PAIRED_TEST_ROW_COUNT = 64
# A pair's rows lie just further from their thresholds than the bounds allow them to cross together.
_PAIR_MARGIN_FACTOR = 1.1


@dataclass(eq=False)
class HighDimensionalCandidate(IntervalCandidate):
    contrast_log: ContrastLog

    @property
    @override
    def default_row_count(self) -> int:
        return _PAIRED_TEST_ROW_COUNT if can_test_pairs(self.contrast_log, self.decoded_answers) else DEFAULT_CHECK_ROWS

    @override
    def sample_rows(self, population: Population, row_count: int, rng: np.random.Generator) -> Batch:
        return self._sample_in_chunks(row_count, lambda row, _: row, rng)

    @override
    def propose_boundary_rows(self, test_row_count: int, rng: np.random.Generator) -> BoundaryRows:
        row_count = test_row_count // 2
        pairs = self._propose_antipodal_pairs(int(_PAIRED_FRACTION * row_count) // 2, rng)
        change_counts = np.geomspace(3, 4 * len(self.terms.schema), row_count - len(pairs)).astype(int)
        partial_rows = self._sample_in_chunks(
            len(change_counts), lambda row, index: self._keep_informative_changes(row, change_counts[index], rng), rng
        )
        return BoundaryRows(
            concatenate_batches([partial_rows, DeltaBatch.from_rows(self.contrast_log.base, pairs)]), 0.0
        )

    @override
    def plan_smoothness_test(self) -> SmoothnessTest | None:
        log, schema = self.contrast_log, self.terms.schema
        slopes = np.abs(self.fit.scaled.mid[1:]).max(axis=1) * schema.continuous_without_step[log.input_indices]
        input_indices = log.input_indices[select_strongest_terms(slopes, log)]
        if self.decoded_answers.is_nonlinear or not len(input_indices):
            return None
        score_size = self.decoded_answers.link_roundoff_scale + np.abs(self.fit.base.mid).max()
        max_roughness = _MAX_ROUGHNESS_IN_ROUNDOFFS * _FLOAT32_ROUNDOFF * float(score_size)
        return SmoothnessTest(log.base, np.isin(np.arange(len(schema)), input_indices), max_roughness)

    def _sample_in_chunks(
        self, row_count: int, edit_row: Callable[[Floats, int], Floats], rng: np.random.Generator
    ) -> Batch:
        schema, base, batches = self.terms.schema, self.contrast_log.base, []
        chunk_count = max(1, min(row_count, 1 + row_count * len(schema) // _CHUNK_CELLS))
        for indices in np.array_split(np.arange(row_count), chunk_count):
            rows = sample_varied_rows(schema, base, len(indices), rng)
            for offset, index in enumerate(indices.tolist()):
                rows[offset] = edit_row(rows[offset], index)
            batches.append(DeltaBatch.from_rows(base, rows))
        return concatenate_batches(batches)

    def _keep_informative_changes(self, row: Floats, max_change_count: int, rng: np.random.Generator) -> Floats:
        """Return the base row with as many of `row`'s values, up to `max_change_count`, as keep it informative."""
        log, fit, link = self.contrast_log, self.fit, self.hypothesis.link
        deltas = log.compute_row_deltas(row[None]).toarray()[0]
        deltas = np.divide(deltas, log.half_ranges, out=np.zeros_like(deltas), where=log.half_ranges > 0)
        term_effects = fit.scaled[1:] * deltas[:, None]
        effects, uncertainties = np.zeros((len(row), term_effects.mid.shape[1])), np.zeros(len(row))
        np.add.at(effects, log.input_indices, term_effects.mid)
        np.add.at(uncertainties, log.input_indices, term_effects.half_width.max(axis=1))
        changed_indices = rng.permutation(np.flatnonzero(row != log.base))
        # Inputs with a known effect come first, so that short prefixes test how they combine.
        is_uninformative = ~effects[changed_indices].any(axis=1) | np.isinf(uncertainties[changed_indices])
        order = changed_indices[np.argsort(is_uninformative, kind="stable")][:max_change_count]
        change_count = len(order)
        if link.output_kind != "numbers" and len(order) >= 3:
            scores = fit.base.mid + np.cumsum(effects[order], axis=0)
            distances = np.ptp(scores, axis=1) / 2 if link.arrangement == "classes" else np.abs(scores).min(axis=1)
            if link.output_kind == "labels":  # just outside the bounds, where a wrong model errs on every other row
                root_sums = _UNCERTAINTY_FACTOR * np.sqrt(np.cumsum(uncertainties[order] ** 2))
                gaps = distances - np.minimum(np.cumsum(uncertainties[order]), root_sums) - fit.base.half_width.max()
                change_count = 2 + int(np.argmin(np.where(gaps > 0, gaps, np.inf)[1:]))
            else:
                max_score = MAX_COARSE_SCORE if self.is_imprecise else _MAX_PRECISE_SCORE
                change_count = max(2, 1 + int(np.flatnonzero(distances < max_score).max(initial=0)))
        mixed_row = log.base.copy()
        mixed_row[order[:change_count]] = row[order[:change_count]]
        return np.asarray(domain.repair_rows(self.terms.schema, mixed_row[None], log.base)[0])

    def _propose_antipodal_pairs(self, pair_count: int, rng: np.random.Generator) -> Codes:
        """Return consecutive pairs of nearly opposite corners, both just on one side of a threshold.

        A product of two inputs has the same value at opposite corners, so it moves both rows across their thresholds.
        Errors in the weights move them in opposite directions.
        """
        log, fit, schema = self.contrast_log, self.fit, self.terms.schema
        is_movable = log.is_free & schema.continuous_without_step[log.input_indices] & (fit.scaled.mid[1:, 0] != 0)
        if not can_test_pairs(log, self.decoded_answers) or not is_movable.any() or not np.isfinite(fit.width):
            return np.empty((0, len(schema)))
        inverse_ranges = np.divide(1, log.half_ranges, out=np.zeros(len(is_movable)), where=log.half_ranges > 0)
        slopes, thresholds = fit.scaled[1:] * inverse_ranges[:, None], self.decoded_answers.list_thresholds(0)
        corners = domain.sample_corners(schema, pair_count, rng)
        corners = np.where(schema.categorical | np.isnan(corners), log.base, corners)
        opposites = domain.repair_rows(
            schema, np.where(schema.categorical, corners, schema.low + schema.high - corners)
        )
        rows = np.stack([corners, opposites], axis=1).reshape(-1, len(schema))
        scores = fit.base.mid[0, 0] + log.compute_row_deltas(rows) @ slopes.mid[:, 0]
        targets = thresholds[np.abs(scores[:, None] - thresholds).argmin(axis=1)]
        orders = [rng.permutation(np.flatnonzero(is_movable)) for _ in range(len(rows))]
        moved = self._shift_scores(rows, targets - scores, slopes.mid[:, 0], orders)
        deltas = log.compute_row_deltas(moved)
        central_deltas = log.compute_central_deltas()
        asymmetries = deltas[::2] + deltas[1::2] - 2 * central_deltas[np.zeros(pair_count, dtype=int)]
        central_error = (fit.base + bound_total_effects(log, slopes, central_deltas)).half_width[0, 0]
        # Pairs can contradict each other even if the score at the centre is too uncertain for them to contradict it.
        row_error = np.linalg.norm(fit.scaled.half_width[1:]) / np.sqrt(3)
        margins = bound_total_effects(log, slopes, asymmetries).half_width[:, 0] / 2 + min(central_error, row_error / 2)
        if self.hypothesis.link.output_kind == "labels":
            # The base row is then near a corner, where a product moves only one row of a pair. So every other two
            # pairs lie outside their own rows' bounds.
            row_errors = (fit.base + bound_total_effects(log, slopes, deltas)).half_width.reshape(-1, 2).max(axis=1)
            margins = np.where(np.arange(pair_count) % 4 < 2, row_errors, margins)
        margins *= _PAIR_MARGIN_FACTOR
        shifts = targets - scores + np.repeat(margins * (-1.0) ** np.arange(pair_count), 2)
        return self._shift_scores(rows, shifts, slopes.mid[:, 0], orders)

    def _shift_scores(self, rows: Codes, shifts: Floats, slopes: Floats, term_orders: list[Ints]) -> Codes:
        """Change each row's score by its shift, moving one input after another as far as needed."""
        schema, rows = self.terms.schema, rows.copy()
        for row_index, (shift, term_indices) in enumerate(zip(shifts.tolist(), term_orders, strict=True)):
            indices, row_slopes = self.contrast_log.input_indices[term_indices], slopes[term_indices]
            moves = (
                np.where(shift * row_slopes > 0, schema.high[indices], schema.low[indices]) - rows[row_index, indices]
            )
            capacities = np.abs(moves * row_slopes)
            remainders = abs(shift) - np.cumsum(capacities) + capacities
            rows[row_index, indices] += moves * np.clip(remainders / np.maximum(capacities, 1e-300), 0, 1)
        return domain.snap_rows(schema, rows)


def select_strongest_terms(slopes: Floats, contrast_log: ContrastLog) -> Ints:
    """Return the indices of the largest non-zero `slopes`, at most as many as one row may change."""
    max_count = min(get_max_change_count(contrast_log.terms.schema), int(np.count_nonzero(slopes)))
    return np.argsort(-np.abs(slopes))[:max_count]
