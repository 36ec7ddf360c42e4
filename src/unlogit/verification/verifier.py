"""The only verifier: when a candidate is due for a test, on which rows, and what the answers establish."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DenseBatch, TextBatch, concatenate_batches
from unlogit.models.model import Model
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.options import DEFAULT_CHECK_ROWS, DEFAULT_EXAMPLE_ROW_COUNT
from unlogit.results.result import Check
from unlogit.utils.arrays import Ints
from unlogit.verification.candidate import Approximation, Candidate, Population, Proposals, Verification
from unlogit.verification.context import RunContext
from unlogit.verification.row_selection import (
    add_term_values,
    count_examples,
    find_extreme_corners,
    find_unvisited_values,
    insert_unvisited_values,
    sample_mixed_rows,
    sample_rare_regions,
    select_example_rows,
)
from unlogit.verification.sampling import sample_evaluation_rows
from unlogit.verification.smoothness import LINE_ROW_COUNT, assumes_hidden_float32, has_smooth_residuals

# One in this many of the remaining rows mixes the examples' values. For texts, such passages also reveal bigrams.
_MIXED_ROW_DIVISOR, _PASSAGE_DIVISOR = 8, 3
# Up to one in this many lies in a rare region in which a term of the model applies.
_RARE_REGION_DIVISOR = 3
# Two rows at each extreme, since only a repeated answer marks a limit that is not a round number.
_EXTREME_ROW_COUNT = 4
# If this many uniform draws leave no row unqueried, the unseen part of the domain is below 0.1%, by the rule of three.
_EXHAUSTIVE_DRAW_COUNT = 3000
# A domain of more inputs is too large to exhaust.
_MAX_EXHAUSTIBLE_INPUT_COUNT = 1000
# Noise hides small deviations, so its test takes this fraction of the budget, up to this many rows. Empirical.
_NOISY_BUDGET_FRACTION, _MAX_NOISY_ROW_COUNT = 0.04, 100
# A copy is measured on one row for this many queries of the run, up to this many rows.
_APPROXIMATION_ROW_DIVISOR, _MAX_APPROXIMATION_ROW_COUNT = 12, 400


@dataclass(eq=False)
class _ApproximateCandidate(Candidate):
    approximation: Approximation

    @property
    @override
    def model(self) -> Model:
        return self.approximation.model

    @property
    @override
    def decoded_answers(self) -> DecodedAnswers:
        return self.approximation.decoded_answers

    @override
    def sample_rows(self, population: Population, row_count: int, rng: np.random.Generator) -> Batch:
        schema = self.terms.schema
        if population is Population.EXAMPLE:
            return TextBatch(
                schema, [schema.examples[index] for index in rng.permutation(len(schema.examples))[:row_count]]
            )
        return sample_evaluation_rows(schema, row_count if population is Population.UNIFORM else 0, rng)


def verify_proposals[Outcome](proposals: Proposals[Outcome], context: RunContext) -> Outcome:
    """Test each candidate that a method yields, and return the method's outcome."""
    context.verification = None
    while True:
        try:
            candidate = next(proposals)
        except StopIteration as stop:
            return stop.value
        context.verification = verify_candidate(candidate, context)


def verify_candidate(candidate: Candidate, context: RunContext) -> Verification | None:
    """Run the test that is due: test rows, or after them the smoothness test."""
    if row_count := count_due_rows(candidate, context):
        return _query_test_rows(candidate, row_count, context)
    verification = get_verification(candidate, context)
    if verification and is_smoothness_test_due(candidate, context):
        test = candidate.plan_smoothness_test()
        is_smooth = test is not None and has_smooth_residuals(candidate, test, context.oracle, context.rng)
        return replace(verification, has_smooth_residuals=is_smooth)
    return verification


def verify_approximation(approximation: Approximation, context: RunContext) -> Verification | None:
    """Query fresh rows on which to measure the agreement of a model without bounds, if the budget allows."""
    candidate, context.verification = _ApproximateCandidate(approximation), None
    candidate.requested_row_count = count_approximation_rows(context)
    candidate.has_many_regions = len(candidate.terms) > candidate.requested_row_count
    row_count = count_due_rows(candidate, context)
    return _query_test_rows(candidate, row_count, context) if row_count else None


def count_approximation_rows(context: RunContext) -> int:
    """Return the queries on which a model without bounds is measured: more, the more the run has spent."""
    if context.options.check_rows is not None:
        return context.options.check_rows
    row_count = min(context.oracle.query_count // _APPROXIMATION_ROW_DIVISOR, _MAX_APPROXIMATION_ROW_COUNT)
    return max(_add_example_rows(DEFAULT_CHECK_ROWS, context), row_count)


def get_verification(candidate: Candidate, context: RunContext) -> Verification | None:
    """Return the latest test of the candidate's terms. In a log, the distinct rows are the test rows."""
    if context.is_recorded:
        indices, oracle = context.distinct_answer_indices, context.oracle
        return Verification(
            candidate,
            oracle.transcript.answered[0].batch,
            indices,
            np.full(len(indices), Population.EXAMPLE),
            np.inf if candidate.decoded_answers.quantiser.is_coarse else 0.0,
            duplicate_count=oracle.answer_count - len(indices),
        )
    verification = context.verification
    return verification if verification and verification.candidate.terms is candidate.terms else None


def count_due_rows(candidate: Candidate, context: RunContext) -> int:
    """Return the queries to reserve for a test: none if the last one covers `candidate`, or too few are left."""
    if context.is_recorded or not candidate.is_testable:
        return 0
    if (verification := get_verification(candidate, context)) and candidate.is_covered_by(verification):
        return 0
    oracle = context.oracle
    available_count = oracle.remaining_query_count - max(0, candidate.min_row_count - oracle.answer_count)
    row_count = max(0, min(_count_requested_rows(candidate, context), available_count))
    has_enough_rows = row_count >= context.options.get_min_check_row_count(candidate.is_imprecise)
    return row_count if has_enough_rows or candidate.is_exact else 0


def count_reserved_rows(context: RunContext) -> int:
    """Return the queries to reserve for a test of coarse answers, before there is a candidate."""
    requested_count = context.options.check_rows
    if requested_count is None:
        requested_count = _add_example_rows(DEFAULT_CHECK_ROWS, context)
    row_count = min(requested_count, context.oracle.remaining_query_count)
    return row_count if row_count >= context.options.get_min_check_row_count(True) else 0


def is_smoothness_test_due(candidate: Candidate, context: RunContext) -> bool:
    if context.options.kind is not None or context.oracle.remaining_query_count < LINE_ROW_COUNT:
        return False
    verification = get_verification(candidate, context)
    return verification is not None and verification.has_smooth_residuals is None and assumes_hidden_float32(candidate)


def is_refuted(candidate: Candidate, context: RunContext) -> bool:
    """Whether a test has refuted `candidate`, although a refit on the test's answers succeeds."""
    verification = get_verification(candidate, context)
    return verification is not None and bool(verification.has_smooth_residuals)


def summarise_check(candidate: Candidate, context: RunContext) -> Check | None:
    """Return the test rows that bear on `candidate`, or None if they are too few to count."""
    verification = get_verification(candidate, context)
    if verification is None or not candidate.is_testable:
        return None
    if verification.covers_domain:
        return Check(len(verification.answer_indices), _EXHAUSTIVE_DRAW_COUNT)
    populations = verification.populations[candidate.find_informative_rows(verification)]
    if len(populations) < context.options.get_min_check_row_count(candidate.is_imprecise):
        return None
    counts = np.bincount(populations, minlength=1 + max(Population)).tolist()
    return Check(len(populations), counts[Population.UNIFORM], counts[Population.EXAMPLE])


def is_test_conclusive(candidate: Candidate, context: RunContext) -> bool:
    """Whether the test was aimed at this hypothesis, and not only at one that it refuted."""
    verification = get_verification(candidate, context)
    if verification is None:
        return False
    return verification.candidate.hypothesis == candidate.hypothesis or candidate.is_covered_by(verification)


def _count_requested_rows(candidate: Candidate, context: RunContext) -> int:
    for row_count in (candidate.requested_row_count, context.options.check_rows):
        if row_count is not None:
            return row_count
    row_count = candidate.default_row_count
    if candidate.hypothesis.noise is not None:
        row_count = int(np.clip(_NOISY_BUDGET_FRACTION * context.oracle.budget, row_count, _MAX_NOISY_ROW_COUNT))
    return _add_example_rows(row_count, context)


def _add_example_rows(row_count: int, context: RunContext) -> int:
    row_count += min(DEFAULT_EXAMPLE_ROW_COUNT, count_examples(context.oracle.schema))
    return max(row_count, *map(len, context.required_values.values()), 0)


def _query_test_rows(candidate: Candidate, query_count: int, context: RunContext) -> Verification:
    oracle, rng, schema = context.oracle, context.rng, candidate.terms.schema
    repeat_count = 2 if candidate.hypothesis.noise and query_count > 1 else 1  # repeats measure the noise
    parts, resolution = _sample_populations(candidate, query_count // repeat_count, context)
    rows, populations = _join_parts(parts)
    row_count = max(len(rows), query_count // repeat_count)
    max_row_count = oracle.remaining_query_count // repeat_count if context.options.check_rows is None else row_count
    rows, populations = _visit_required_values(candidate, rows, populations, max_row_count, context)
    row_count = max(row_count, len(rows))
    indices, covers_domain = np.tile(np.arange(len(rows)), repeat_count), False
    if repeat_count == 1 and len(indices := _find_new_rows(rows, context)) < row_count:
        # On a small lattice, sampled rows have often been queried, and there may be no others.
        can_exhaust = schema.container != "text" and len(schema) <= _MAX_EXHAUSTIBLE_INPUT_COUNT
        draw_count = _EXHAUSTIVE_DRAW_COUNT if can_exhaust else 3 * (row_count - len(indices))
        draws = candidate.sample_rows(Population.UNIFORM, draw_count, rng)
        rows, populations = concatenate_batches([rows, draws]), np.r_[populations, [Population.UNIFORM] * len(draws)]
        indices = _find_new_rows(rows, context)
        indices, covers_domain = indices[:row_count], can_exhaust and len(indices) <= row_count
    answered = indices[oracle.query_rows(rows.take_rows(indices), "check")]
    answer_indices = np.arange(oracle.answer_count - len(answered), oracle.answer_count)
    populations = populations[answered].astype(int)
    if repeat_count > 1:  # a repeat covers no more of a population
        populations[len(answered) // repeat_count :] = Population.BOUNDARY
    covers_domain = covers_domain and len(answered) == len(indices)
    unvisited = find_unvisited_values(rows.take_rows(indices), context.required_values) if not covers_domain else {}
    return Verification(
        candidate,
        rows.take_rows(answered),
        answer_indices,
        populations,
        resolution,
        covers_domain,
        unvisited_inputs=tuple(index for index in unvisited if schema.categorical[index]),
    )


def _sample_populations(
    candidate: Candidate, row_count: int, context: RunContext
) -> tuple[list[tuple[Population, Batch]], float]:
    """Return about `row_count` rows by population, and the resolution of the boundary rows."""
    schema, rng = candidate.terms.schema, context.rng
    is_text = schema.container == "text"
    example_count = min(row_count // 2, max(DEFAULT_EXAMPLE_ROW_COUNT, row_count // 3))
    example_count = max(example_count, min(2 * row_count // 3, row_count - candidate.domain_row_count))
    if is_text:
        examples = candidate.sample_rows(Population.EXAMPLE, example_count, rng)
    else:
        examples = select_example_rows(schema, example_count, context.oracle.is_new, rng)
    row_count -= len(examples)
    has_extremes = candidate.model.family.arrangement != "classes" and row_count >= 4 * _EXTREME_ROW_COUNT
    extremes = find_extreme_corners(candidate.model, _EXTREME_ROW_COUNT if has_extremes else 0, rng)
    extremes = context.oracle.filter_unqueried(extremes)
    boundary = candidate.propose_boundary_rows(row_count - 2 * len(extremes), rng)
    row_count -= len(extremes) + len(boundary.rows)
    if is_text:
        mixed = candidate.sample_rows(Population.MIXED, row_count // _PASSAGE_DIVISOR, rng)
    else:
        mixed_rows = sample_mixed_rows(schema, row_count // _MIXED_ROW_DIVISOR, rng)
        if not (candidate.terms.is_linear_in_inputs or candidate.has_many_regions):
            known_rows, max_count = context.oracle.get_dataset().rows, row_count // _RARE_REGION_DIVISOR
            mixed_rows = np.vstack([mixed_rows, sample_rare_regions(candidate.terms, known_rows, max_count, rng)])
        mixed = DenseBatch(mixed_rows)
    parts = [
        (Population.UNIFORM, candidate.sample_rows(Population.UNIFORM, row_count - len(mixed), rng)),
        (Population.EXAMPLE, examples),
        (Population.MIXED, mixed),
        (Population.BOUNDARY, boundary.rows),
    ]
    return [*parts, (Population.BOUNDARY, DenseBatch(extremes))] if len(extremes) else parts, boundary.resolution


def _visit_required_values(
    candidate: Candidate, rows: Batch, populations: Ints, max_row_count: int, context: RunContext
) -> tuple[Batch, Ints]:
    """Write each unvisited level and common value into a random row, and add rows if those are too few."""
    required, schema = context.required_values, candidate.terms.schema
    required = required if candidate.has_many_regions else add_term_values(required, candidate.terms)
    if not find_unvisited_values(rows, required):
        return rows, populations
    original_codes = rows.to_codes()
    codes = insert_unvisited_values(
        original_codes, np.isin(populations, [Population.UNIFORM, Population.MIXED]), required, context.rng
    )
    # Another level leaves a row uniform. A common value does not.
    is_changed = (np.nan_to_num(codes) != np.nan_to_num(original_codes))[:, ~schema.categorical].any(axis=1)
    populations = np.where(is_changed, Population.MIXED, populations)
    missing_count = max(map(len, find_unvisited_values(DenseBatch(codes), required).values()), default=0)
    if extra_count := max(0, min(missing_count, max_row_count - len(codes))):
        codes = np.vstack([codes, domain.sample_uniform(schema, extra_count, context.rng)])
        codes = insert_unvisited_values(codes, np.arange(len(codes)) >= len(original_codes), required, context.rng)
        populations = np.r_[populations, [Population.MIXED] * extra_count]
    return DenseBatch(domain.repair_rows(schema, codes)), populations


def _join_parts(parts: list[tuple[Population, Batch]]) -> tuple[Batch, Ints]:
    populations = np.concatenate([np.full(len(batch), population) for population, batch in parts])
    return concatenate_batches([batch for _, batch in parts]), populations


def _find_new_rows(rows: Batch, context: RunContext) -> Ints:
    """Return the indices of the distinct `rows` that have not been queried."""
    return np.flatnonzero(context.oracle.is_new(rows) & (rows.find_first_occurrences() == np.arange(len(rows))))
