"""Group testing on coarse answers, where an unchanged answer alone gives only a loose bound.

Bisection first finds a narrow bracket: two nearly equal rows with different answers. If changing a group of terms
changes neither answer, the group's effect is less than the bracket's width. Other groups are halved, as in
`find_active_terms`.
"""

from typing import NamedTuple

import numpy as np

from unlogit.inputs.batch import DeltaBatch
from unlogit.methods.high_dimensional.contrast_log import BracketedGroups, ContrastLog, ReferenceInputs
from unlogit.methods.high_dimensional.group_testing import MAX_GROUP_SIZE, MIN_DENSE_FRACTION, SPARSITY_SAMPLE_SIZE
from unlogit.methods.high_dimensional.reference_inputs import build_offset_rows
from unlogit.methods.high_dimensional.search import SearchState
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.utils.arrays import Floats, Ints, Mask

_MIN_GROUP_COUNT = 16
# The initial bracket is halved this many times.
BRACKET_BISECTION_COUNT = 12


class _Bracket(NamedTuple):
    """Two rows of reference offsets with different answers."""

    offsets: Floats
    answer_indices: Ints


class _GroupChange(NamedTuple):
    input_indices: Ints
    values: Floats


def exclude_inactive_terms(
    search: SearchState, reference_inputs: ReferenceInputs, term_indices: Ints, bracket_offsets: Floats
) -> None:
    """Record which of `term_indices` have no detectable effect.

    `bracket_offsets`, shape (2, reference inputs), lie on either side of a threshold, and are narrowed in place.
    """
    contrast_log = search.contrast_log
    if (bracket := _narrow_bracket(contrast_log, reference_inputs, bracket_offsets)) is None:
        return
    shuffled_indices = search.rng.permutation(term_indices)
    values, deltas = contrast_log.compute_steps(shuffled_indices, search.rng.uniform(0.5, 1, len(shuffled_indices)))
    # Groups hold positions in `shuffled_indices`. The first round tests a sample of single terms.
    groups = list(np.arange(min(SPARSITY_SAMPLE_SIZE, len(shuffled_indices)))[:, None])
    no_positions = np.empty(0, dtype=int)
    untested_positions = np.arange(len(groups), len(shuffled_indices))
    while groups and search.available_query_count > 2 * len(groups):
        changes = [_GroupChange(contrast_log.input_indices[shuffled_indices[group]], values[group]) for group in groups]
        is_inactive = _find_inactive_groups(contrast_log, reference_inputs, bracket, changes)
        active_groups = [groups[index] for index in np.flatnonzero(~is_inactive)]
        if len(untested_positions) and len(active_groups) >= MIN_DENSE_FRACTION * len(groups):
            return
        positions = np.concatenate([no_positions, *(groups[index] for index in np.flatnonzero(is_inactive))])
        contrast_log.bracketed_groups.append(
            BracketedGroups(shuffled_indices[positions], deltas[positions], bracket.offsets[1] - bracket.offsets[0])
        )
        if untested_count := len(untested_positions):
            group_count = min(untested_count, max(_MIN_GROUP_COUNT, untested_count // MAX_GROUP_SIZE))
            groups, untested_positions = np.array_split(untested_positions, group_count), no_positions
        else:
            groups = [half for group in active_groups if len(group) > 1 for half in np.array_split(group, 2)]


def _narrow_bracket(contrast_log: ContrastLog, reference_inputs: ReferenceInputs, offsets: Floats) -> _Bracket | None:
    """Bisect between the two rows of `offsets`. Return None if their answers are equal or a query gets no answer."""
    oracle, term_indices = contrast_log.oracle, reference_inputs.term_indices
    _, answer_indices = query_with_indices(oracle, build_offset_rows(contrast_log, term_indices, offsets), "refine")
    if len(answer_indices) < 2 or _is_same_answer(contrast_log, answer_indices[:1], answer_indices[1])[0]:
        return None
    for _ in range(BRACKET_BISECTION_COUNT):
        midpoint = offsets.mean(axis=0, keepdims=True)
        _, midpoint_indices = query_with_indices(
            oracle, build_offset_rows(contrast_log, term_indices, midpoint), "refine"
        )
        if not len(midpoint_indices):
            return None
        end_index = 0 if _is_same_answer(contrast_log, midpoint_indices, answer_indices[0])[0] else 1
        offsets[end_index], answer_indices[end_index] = midpoint[0], midpoint_indices[0]
    return _Bracket(offsets, answer_indices)


def _find_inactive_groups(
    contrast_log: ContrastLog, reference_inputs: ReferenceInputs, bracket: _Bracket, group_changes: list[_GroupChange]
) -> Mask:
    """Return which groups change neither answer of `bracket`. One that changes the first needs no second query."""
    inactive_indices = np.arange(len(group_changes))
    for offsets, end_answer_index in zip(bracket.offsets, bracket.answer_indices.tolist(), strict=True):
        end_row = build_offset_rows(contrast_log, reference_inputs.term_indices, offsets[None]).changes
        changes = [group_changes[index] for index in inactive_indices]
        # The empty slices keep the dtypes when no group is left.
        input_indices = np.concatenate(
            [end_row.indices[:0], *(np.r_[end_row.indices, change.input_indices] for change in changes)]
        )
        values = np.concatenate([end_row.data[:0], *(np.r_[end_row.data, change.values] for change in changes)])
        change_counts = [end_row.nnz + len(change.input_indices) for change in changes]
        batch = DeltaBatch.from_entries(contrast_log.base, input_indices, values, change_counts)
        row_indices, answer_indices = query_with_indices(contrast_log.oracle, batch, "refine")
        is_unchanged = _is_same_answer(contrast_log, answer_indices, end_answer_index)
        inactive_indices = inactive_indices[row_indices[is_unchanged]]
    return np.isin(np.arange(len(group_changes)), inactive_indices)


def _is_same_answer(contrast_log: ContrastLog, answer_indices: Ints, other_index: int) -> Mask:
    table = contrast_log.oracle.get_answers().to_matrix()
    return np.asarray((table[answer_indices] == table[other_index]).all(axis=1))
