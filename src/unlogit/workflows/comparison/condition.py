"""The simplest condition that all differing rows meet, and few others do."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unlogit.inputs.batch import Batch, TextBatch
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.number_format import format_exact_number
from unlogit.results.row_differences import Condition
from unlogit.utils.arrays import Floats, Ints, Mask

_MAX_CLAUSE_COUNT = 3
# A clause lists at most this many values.
_MAX_LISTED_VALUE_COUNT = 5
# A clause counts only if rows chosen at random would all meet one of those tried with less than this probability.
_SIGNIFICANCE_LEVEL = 0.01
# It must also rule out this fraction of the agreeing rows that are left.
_MIN_EXCLUDED_FRACTION = 0.25
# A condition that more agreeing than differing rows meet is given only if it is one clause, on this many differing
# rows, and met by at most this fraction of the others. Empirical.
_MIN_IMPRECISE_ROW_COUNT, _MAX_IMPRECISE_FRACTION = 10, 0.15
# The search uses at most this many cells of the differing rows, and as many of the others.
_MAX_CELL_COUNT = 3_000_000


class _Clause(NamedTuple):
    input_index: int
    text: str
    test_values: Callable[[Floats], Mask]


def find_condition(
    schema: Schema, rows: Batch, differing_indices: Ints, is_covered: Mask, edges: Mapping[int, Sequence[float]]
) -> Condition | None:
    """`edges` are the documented ones by input index. Rows that all lie on those need no test of significance."""
    is_other = is_covered.copy()
    is_other[differing_indices] = False
    other_indices = np.flatnonzero(is_other)
    max_row_count = _MAX_CELL_COUNT // len(schema)
    if not len(other_indices) or not len(differing_indices):
        return None
    differing, others = (
        rows.take_rows(indices[:: len(indices) // max_row_count + 1]).to_codes()
        for indices in (differing_indices, other_indices)
    )
    is_text = isinstance(rows, TextBatch)
    candidates = [
        clause
        for index, item in enumerate(schema.inputs)
        for clause in (_list_word_clauses if is_text else _list_clauses)(index, item, differing[:, index])
    ]
    clauses = _select_clauses(candidates, others, len(differing_indices), len(other_indices))
    for index in () if clauses else edges:
        if np.isin(differing[:, index], edges[index]).all():
            clauses = [_build_value_clause(index, schema.inputs[index], np.unique(differing[:, index]))]
    if not clauses:
        return None
    is_met = np.concatenate(
        [_test_rows(clauses, rows.take_rows(chunk).to_codes()) for chunk in rows.iterate_chunks(schema)]
    )
    differing_count, other_count = (int(is_met[indices].sum()) for indices in (differing_indices, other_indices))
    is_narrow = len(clauses) == 1 and other_count <= _MAX_IMPRECISE_FRACTION * len(other_indices)
    if other_count >= differing_count and not (is_narrow and differing_count >= _MIN_IMPRECISE_ROW_COUNT):
        return None
    names = tuple(dict.fromkeys(schema.names[clause.input_index] for clause in clauses))
    return Condition(" and ".join(clause.text for clause in clauses), names, differing_count, other_count)


def _test_rows(clauses: list[_Clause], codes: Floats) -> Mask:
    is_met = np.ones(len(codes), dtype=bool)
    for clause in clauses:
        is_met &= clause.test_values(codes[:, clause.input_index])
    return is_met


def _select_clauses(candidates: list[_Clause], others: Floats, differing_count: int, other_count: int) -> list[_Clause]:
    """Add the clause that rules out most agreeing rows, while that is no coincidence, then drop the redundant ones."""
    clauses, remaining, row_weight = list[_Clause](), others, other_count / len(others)
    while candidates and len(remaining) and len(clauses) < _MAX_CLAUSE_COUNT:
        counts = [int(clause.test_values(remaining[:, clause.input_index]).sum()) for clause in candidates]
        count, best = min(counts), candidates[int(np.argmin(counts))]  # of equals, the first is the simplest
        kept_fraction = (count * row_weight + differing_count) / (len(remaining) * row_weight + differing_count)
        # The clause was made to fit the rows, so one of them is no evidence.
        log_probability = (differing_count - 1) * math.log(kept_fraction) + math.log(len(candidates))
        if log_probability > math.log(_SIGNIFICANCE_LEVEL) or count > (1 - _MIN_EXCLUDED_FRACTION) * len(remaining):
            break
        clauses.append(best)
        remaining = remaining[best.test_values(remaining[:, best.input_index])]
    for clause in list(clauses):
        shorter = [other for other in clauses if other is not clause]
        if shorter and _test_rows(shorter, others).sum() == len(remaining):
            clauses = shorter
    return sorted(clauses, key=lambda clause: clause.input_index)


def _list_word_clauses(index: int, item: Input, counts: Floats) -> Iterator[_Clause]:
    if counts.all():
        yield _Clause(index, f"the word {item.name!r}", lambda values: values > 0)


def _list_clauses(index: int, item: Input, differing_values: Floats) -> Iterator[_Clause]:
    """Yield the tightest clauses of each kind that all `differing_values` meet, the simplest first."""
    is_missing = np.isnan(differing_values)
    if is_missing.all():
        yield _Clause(index, f"{item.name} missing", np.isnan)
        return
    distinct, has_missing = np.unique(differing_values[~is_missing]), bool(is_missing.any())

    def build_clause(text: str, test_values: Callable[[Floats], Mask]) -> _Clause:
        if not has_missing:
            return _Clause(index, text, test_values)
        return _Clause(index, f"({text} or missing)", lambda values: test_values(values) | np.isnan(values))

    low, high = distinct[[0, -1]].tolist()
    is_ordered = item.kind in ("continuous", "integer")
    if is_ordered and len(distinct) > 1:
        low_text, high_text = format_exact_number(low), format_exact_number(high)
        yield build_clause(f"{item.name} >= {low_text}", lambda values: values >= low)
        yield build_clause(f"{item.name} <= {high_text}", lambda values: values <= high)
        yield build_clause(
            f"{low_text} <= {item.name} <= {high_text}", lambda values: (low <= values) & (values <= high)
        )
    # A list of numbers that each occur once only repeats the rows.
    is_repeated = len(distinct) == 1 or 3 * len(distinct) <= len(differing_values)
    if len(distinct) <= _MAX_LISTED_VALUE_COUNT and (is_repeated or not is_ordered):
        yield build_clause(*_build_value_clause(index, item, distinct)[1:])


def _build_value_clause(index: int, item: Input, codes: Floats) -> _Clause:
    texts = [
        format_exact_number(code) if item.kind == "continuous" else str(item.decode_value(code))
        for code in codes.tolist()
    ]
    return _Clause(index, f"{item.name} = {' or '.join(texts)}", lambda values: np.isin(values, codes))
