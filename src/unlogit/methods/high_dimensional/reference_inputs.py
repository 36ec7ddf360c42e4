"""Reference inputs: a few inputs that the dense method fits while the others stay at the base row.

The fit identifies the hypothesis. Its weights then let later queries shift the score by any known amount.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import override

import numpy as np

from unlogit.acquisition.initial_design import query_initial_design
from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DeltaBatch
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.methods.cutting_plane import run_cutting_plane
from unlogit.methods.high_dimensional.contrast_log import ContrastLog, Contrasts, ReferenceInputs
from unlogit.models.terms import Terms
from unlogit.numerics.interval_array import IntervalArray
from unlogit.observation.options import Options
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.oracle.oracle import Oracle
from unlogit.solvers.design import Design
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.targets.interface import Replies, Target
from unlogit.utils.arrays import Floats, Ints
from unlogit.verification.context import RunContext
from unlogit.verification.verifier import verify_proposals

_CONTINUOUS_REFERENCE_COUNT = 8
# More integer inputs are needed to approximate an arbitrary score.
_DISCRETE_REFERENCE_COUNT = 24
# Every later weight inherits the summed error of the reference weights, so their tolerance is divided by this.
_TOLERANCE_DIVISOR = 100
_MAX_QUERY_COUNT = 2_000


class _RestrictedTarget(Target):
    """The target as a function of the reference inputs' offsets from the base row."""

    name = "reference inputs"

    def __init__(self, contrast_log: ContrastLog, term_indices: Ints) -> None:
        self._contrast_log = contrast_log
        self._term_indices = term_indices
        self.classes = contrast_log.oracle.get_answers().layout.classes

    @override
    def query_batch(self, schema: Schema, batch: Batch) -> Iterator[Replies]:
        oracle = self._contrast_log.oracle
        full_rows = build_offset_rows(self._contrast_log, self._term_indices, batch.to_codes())
        row_indices, answer_indices = query_with_indices(oracle, full_rows, "refine")
        if len(answer_indices):
            answers = oracle.get_answers().take_rows(answer_indices)
            if answers.layout.shape in ("number", "columns"):
                yield Replies(
                    row_indices, np.array(answers.to_plain_values(), dtype=int if answers.layout.is_integer else float)
                )
            else:
                yield Replies(row_indices, answers.to_plain_values())
        if len(refused_indices := np.setdiff1d(np.arange(len(batch)), row_indices)):
            yield Replies(refused_indices, ["no answer"] * len(refused_indices), refused=True)


def build_offset_rows(contrast_log: ContrastLog, term_indices: Ints, offsets: Floats) -> DeltaBatch:
    """Return the base row with the inputs of `term_indices` moved by each row of `offsets`."""
    schema, input_indices, base = contrast_log.terms.schema, contrast_log.input_indices[term_indices], contrast_log.base
    restricted_schema = Schema([schema.inputs[index] for index in input_indices])
    values = domain.snap_rows(restricted_schema, base[input_indices] + offsets)
    return DeltaBatch.from_entries(
        base, np.tile(input_indices, len(values)), values.ravel(), [len(input_indices)] * len(values)
    )


def query_offset_steps(
    contrast_log: ContrastLog, reference_inputs: ReferenceInputs, term_indices: Ints, fractions: Floats, offsets: Floats
) -> int:
    """Query one step per term, with the reference inputs moved by its row of `offsets`. Return the answer count."""
    step_values, deltas = contrast_log.compute_steps(term_indices, fractions)
    reference_count = len(reference_inputs.term_indices)
    offset_rows = build_offset_rows(contrast_log, reference_inputs.term_indices, offsets).changes
    values = np.column_stack([offset_rows.data.reshape(-1, reference_count), step_values]).ravel()
    input_indices = np.column_stack(
        [offset_rows.indices.reshape(-1, reference_count), contrast_log.input_indices[term_indices]]
    ).ravel()
    batch = DeltaBatch.from_entries(contrast_log.base, input_indices, values, [reference_count + 1] * len(term_indices))
    nonzero_indices = np.flatnonzero(deltas)
    row_indices, answer_indices = query_with_indices(contrast_log.oracle, batch.take_rows(nonzero_indices), "refine")
    step_indices = nonzero_indices[row_indices]
    contrast_log.contrasts.append(
        Contrasts(
            term_indices[step_indices], deltas[step_indices], answer_indices, answer_indices, offsets[step_indices]
        )
    )
    return len(answer_indices)


def build_offset_schema(contrast_log: ContrastLog, term_indices: Ints) -> Schema:
    """Return the domain of the offsets from the base row, for the inputs of `term_indices`."""
    offset_inputs = []
    for input_index in contrast_log.input_indices[term_indices]:
        original, base_value = contrast_log.terms.schema.inputs[input_index], contrast_log.base[input_index]
        kind = "continuous" if original.kind == "continuous" else "integer"
        low, high = original.low - base_value, original.high - base_value
        offset_inputs.append(Input(original.name, kind, low, high, step=original.step))
    return Schema(offset_inputs, container="array")


def fit_reference_inputs(
    contrast_log: ContrastLog,
    effect_sizes: Floats,
    opposite_row: Floats | None,
    options: Options,
    rng: np.random.Generator,
) -> ReferenceInputs | None:
    """Fit the free inputs with the largest `effect_sizes`. Return None unless a hypothesis fits with finite bounds.

    For labels, `opposite_row` has the other label than the base row. Costs at most `_MAX_QUERY_COUNT` queries.
    """
    oracle, base = contrast_log.oracle, contrast_log.base
    term_indices = _select_reference_terms(contrast_log, effect_sizes, opposite_row)
    if not len(term_indices) or not oracle.remaining_query_count:
        return None
    known_rows = np.array([base, base if opposite_row is None else opposite_row])[
        :, contrast_log.input_indices[term_indices]
    ]
    offset_schema = replace(build_offset_schema(contrast_log, term_indices), examples=known_rows - known_rows[0])
    restricted_oracle = Oracle(
        _RestrictedTarget(contrast_log, term_indices),
        offset_schema,
        min(_MAX_QUERY_COUNT, oracle.remaining_query_count),
    )
    restricted_oracle.query_rows(np.unique(domain.snap_rows(offset_schema, offset_schema.examples), axis=0), "solve")
    query_initial_design(restricted_oracle, Terms.from_schema(offset_schema), rng)
    strict_options = replace(options, tolerance=options.tolerance / _TOLERANCE_DIVISOR, check_rows=None)
    hypothesis_set = HypothesisSet(Design.from_terms(Terms.from_schema(offset_schema)), strict_options)
    context = RunContext(restricted_oracle, strict_options, rng, hypothesis_set.design.terms)
    solution = verify_proposals(run_cutting_plane(context, hypothesis_set), context)
    contrast_log.is_reference_fit_refuted = solution is None
    if solution is None or not np.isfinite(solution.bounds.width):
        return None
    weights, best_estimate = {}, solution.envelope.best_estimate
    for estimate in [best_estimate, *hypothesis_set.fit_alternatives(best_estimate)]:
        may_hide_float32 = options.kind != "precise" and estimate.problem.quantiser.is_coarse
        bounds = estimate.compute_bounds(estimate.float32_slack if may_hide_float32 else 0.0)
        weights[replace(estimate.hypothesis, is_float32=False)] = IntervalArray(
            bounds.low.T, estimate.build_model().weights.T, bounds.high.T
        )
    return ReferenceInputs(term_indices, weights)


def _select_reference_terms(contrast_log: ContrastLog, effect_sizes: Floats, opposite_row: Floats | None) -> Ints:
    """Rank first the input that changes the label, then continuous inputs if there are enough, then by effect size."""
    is_free, input_indices = contrast_log.is_free, contrast_log.input_indices
    is_continuous = is_free & contrast_log.terms.schema.continuous_without_step[input_indices] & (effect_sizes > 0)
    if is_continuous.sum() >= _CONTINUOUS_REFERENCE_COUNT:
        is_preferred, reference_count = is_continuous, _CONTINUOUS_REFERENCE_COUNT
    else:
        is_preferred, reference_count = is_free, _DISCRETE_REFERENCE_COUNT
    changes_label = np.zeros_like(is_free)
    if opposite_row is not None:
        changes_label = is_free & (opposite_row != contrast_log.base)[input_indices]
    ranked_indices = np.lexsort((-effect_sizes, ~is_preferred, ~changes_label))
    return ranked_indices[: min(reference_count, is_free.sum())]
