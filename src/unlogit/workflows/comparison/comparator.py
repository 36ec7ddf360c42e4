"""The steps of a comparison. Models only propose rows; the sides' answers decide."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from unlogit.inputs.batch import Batch, DenseBatch, TextBatch
from unlogit.models.description import is_flexible
from unlogit.models.model import Model
from unlogit.results.result import Settings
from unlogit.utils.arrays import Codes, Floats, Mask
from unlogit.utils.errors import TargetError
from unlogit.utils.limits import MAX_DENSE_TERMS
from unlogit.workflows.comparison.counterexample_search import generate_candidate_rows, maximise_over_rows
from unlogit.workflows.comparison.link_choice import LinkChoice, LinkFit, assume_link, choose_link
from unlogit.workflows.comparison.live_side import LiveSide, gather_answered_rows
from unlogit.workflows.comparison.printed_precision import (
    EdgeErrors,
    find_rows_near_edges,
    list_edge_limits,
    select_negligible_edges,
)
from unlogit.workflows.comparison.scored_rows import ScoredRows
from unlogit.workflows.comparison.scoring import Assessment, Scorer
from unlogit.workflows.comparison.side_recovery import (
    Hint,
    fit_table_side,
    recover_live_side,
    refute_contradicted_side,
)
from unlogit.workflows.comparison.sides import Side
from unlogit.workflows.comparison.term_coverage_rows import build_term_rows
from unlogit.workflows.comparison.tolerance import MIN_SPREAD_ROW_COUNT

MAX_COUNTEREXAMPLES = 10
# Until a difference is seen, both sides score this many uniform rows.
_UNIFORM_ROW_COUNT = 200
# Each set of test rows takes at most this fraction of the budget that is left.
_TEST_BUDGET_FRACTION = 0.2
# This many of the rows that differ most are asked again, to tell noise from a difference.
_REPEATED_ROW_COUNT = 8
# Empirical: noise may separate two answers by this multiple of the largest gap between repeats.
_NOISE_SAFETY_FACTOR = 3
# Empirical: a live side is recovered to `tolerance` over this factor, within this range, so that its bounds do not
# hide a small difference.
_RECOVERY_SAFETY_FACTOR = 30
_MIN_RECOVERY_TOLERANCE, _MAX_RECOVERY_TOLERANCE = 1e-7, 1e-4
# Two answers are equal but for floating-point error if their gap is below this fraction of the default tolerance.
_ROUNDOFF_FRACTION = 1e-5
_MAX_LINK_SAMPLE_SIZE = 2000
_logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Comparator:
    scorer: Scorer
    seed: int
    is_rows_only: bool
    link_choices: dict[str, LinkChoice] = field(default_factory=dict)
    # The largest gap to expect between two answers of one side to the same row.
    noise_bound: float = 0.0
    # The largest gap between the two models, beyond their uncertainties.
    model_gap: float = 0.0
    notes: list[str] = field(default_factory=list)
    _has_tested_every_edge: bool = False
    _has_measured_noise: bool = False

    @property
    def covers_domain(self) -> bool:
        """Whether both sides can answer rows other than the given ones."""
        is_limited = (side.kind == "table" or (side.is_log and not side.is_verified) for side in self.scorer.sides)
        return not (self.is_rows_only or any(is_limited))

    @cached_property
    def negligible_edges(self) -> EdgeErrors:
        documents = [side.document for side in self.scorer.sides if side.document]
        errors = {key: error for document in documents for key, error in document.edge_errors.items()}
        return select_negligible_edges(errors, self.scorer.schema)

    @cached_property
    def candidate_rows(self) -> Codes:
        """Rows that span the domain and both models' bins. It is valid once the sides are recovered."""
        terms = [term for side in self.scorer.sides if side.model for term in side.model.terms]
        return generate_candidate_rows(self.scorer.schema, terms, np.random.default_rng([self.seed, 2]))

    def run_steps(self, given_rows: Batch) -> None:
        scorer = self.scorer
        _logger.info("scoring the rows")
        self._assume_links(given_rows)
        scorer.score_given_rows(given_rows, self.is_rows_only)
        try:
            if self.covers_domain:
                self._score_initial_test_rows()
            self._choose_links()
            if self.covers_domain and not scorer.assess_rows().has_difference:
                scorer.score_uniform_rows(_UNIFORM_ROW_COUNT, _TEST_BUDGET_FRACTION)
            self._measure_noise()
            if not self.is_rows_only:
                self._recover_sides()
            if self.covers_domain:
                _logger.info("searching for the largest difference")
                self._score_proposed_rows()
                self._measure_noise()
        except TargetError as error:
            if error.row is None or not scorer.assess_rows().has_difference:
                raise
            self.notes.append(f"The search for the cause of the difference stopped early. {str(error).splitlines()[0]}")

    def _assume_links(self, given_rows: Batch) -> None:
        for side in self.scorer.sides:
            if side.model and side.document and not side.document.is_link_stated:
                rows = given_rows if len(given_rows) else DenseBatch(self.candidate_rows)
                side.model = assume_link(side.model, _sample_rows(rows))
        vars(self).pop("candidate_rows", None)

    def _choose_links(self) -> None:
        scorer = self.scorer
        for index, (letter, side) in enumerate(zip("ab", scorer.sides, strict=True)):
            if side.model and side.document and not side.document.is_link_stated:
                choice = choose_link(
                    side.model, letter, lambda model, index=index: self._measure_link_fit(index, model)
                )
                self.link_choices[letter] = choice
                if choice.model is not side.model:
                    side.model = choice.model
                    scorer.rescore_rows()

    def _measure_link_fit(self, side_index: int, model: Model) -> LinkFit:
        sides, samples = list(self.scorer.sides), []
        sides[side_index] = replace(sides[side_index], model=model)
        for scored in self.scorer.scored:
            rows = _sample_rows(scored.rows)
            samples.append(ScoredRows(rows, (sides[0].answer_rows(rows), sides[1].answer_rows(rows))))
        assessment = self.scorer.assess_rows(samples)
        gaps = np.concatenate([item.gaps[item.is_covered] for item in assessment.measurements])
        differing_count = sum(map(len, assessment.find_differing_rows()))
        return LinkFit(float(np.quantile(gaps, 0.75, method="lower")) if len(gaps) else 0.0, differing_count)

    def _score_initial_test_rows(self) -> None:
        """Score the rows that stored sides have answered, each documented term, and enough rows to set the scale."""
        scorer = self.scorer
        for side in scorer.sides:
            for records in side.records if not isinstance(side, LiveSide) else ():
                reversed_rows = records.rows.take_rows(np.arange(len(records.rows))[::-1])  # the last refute most
                query_limit = (
                    0
                    if side.is_verified
                    else scorer.count_rows_within_budget(_UNIFORM_ROW_COUNT, _TEST_BUDGET_FRACTION)
                )
                scorer.score_test_rows(reversed_rows, query_limit)
        self._has_tested_every_edge = True
        for side in scorer.sides:
            if side.model and side.is_predictable and _has_few_terms(side.model):
                edge_errors = side.document.edge_errors if side.document else {}
                rows = DenseBatch(build_term_rows(side.model, scorer.rng, extra_values=list_edge_limits(edge_errors)))
                query_limit = scorer.count_rows_within_budget(len(rows), 2 * _TEST_BUDGET_FRACTION)
                self._has_tested_every_edge &= query_limit == len(rows)
                scorer.score_test_rows(rows, query_limit)
        if len(scorer.scored[0].rows) < MIN_SPREAD_ROW_COUNT:
            scorer.score_uniform_rows(MIN_SPREAD_ROW_COUNT, _TEST_BUDGET_FRACTION)

    def _measure_noise(self) -> None:
        scorer, assessment = self.scorer, self.scorer.assess_rows()
        differing = zip(assessment.measurements, assessment.find_differing_rows(), strict=True)
        measurement, indices = max(differing, key=lambda pair: len(pair[1]))
        indices = indices[np.isfinite(measurement.gaps[indices])]
        indices = np.sort(indices[: scorer.count_rows_within_budget(_REPEATED_ROW_COUNT, _TEST_BUDGET_FRACTION)])
        if not len(indices) or self._has_measured_noise:
            return
        self._has_measured_noise, rows = True, measurement.scored.rows.take_rows(indices)
        for side_index, side in enumerate(scorer.sides):
            if isinstance(side, LiveSide):
                first = (measurement.a, measurement.b)[side_index].values[indices]
                for part in side.repeat_rows(scorer.schema, rows):
                    assert part.answers is not None
                    second = assessment.scale.convert_answers(side_index, part.answers)
                    gaps = assessment.scale.compute_gaps(first[part.row_indices], second)
                    if (gap := float(np.nan_to_num(gaps).max())) > assessment.default_tolerance.base / 10:
                        self.noise_bound += _NOISE_SAFETY_FACTOR * gap
            elif side.result is not None and side.result.noise is not None:
                self.noise_bound += 2 * _NOISE_SAFETY_FACTOR * side.result.noise.deviation

    def _recover_sides(self) -> None:
        scorer, assessment = self.scorer, self.scorer.assess_rows()
        tolerance = (scorer.requested_tolerance or 1) / _RECOVERY_SAFETY_FACTOR
        tolerance = float(np.clip(tolerance, _MIN_RECOVERY_TOLERANCE, _MAX_RECOVERY_TOLERANCE))
        pending_count = len(scorer.live_sides)
        for side, other in (scorer.sides, scorer.sides[::-1]):
            if isinstance(side, LiveSide):
                budget, pending_count = self._allocate_budget(pending_count), pending_count - 1
                hint = _build_hint(other, assessment) if self._has_tested_every_edge and other.is_predictable else None
                hint = hint if hint and not hint.terms.is_linear_in_inputs else None
                if budget != 0:
                    _logger.info("recovering %s", "A" if side is scorer.sides[0] else "B")
                    settings = Settings(side.name, budget, tolerance, self.seed, _list_options(side))
                    recover_live_side(side, scorer.schema, settings, hint, self._find_exempt_rows)
        for side, other in (scorer.sides, scorer.sides[::-1]):
            if side.kind == "table" and scorer.schema.container != "text":
                fit_table_side(side, scorer.schema, tolerance, _build_hint(other, assessment))

    def _allocate_budget(self, pending_side_count: int) -> int | None:
        """Return the next live side's share, reserving some queries to confirm counterexamples."""
        if (remaining_count := self.scorer.remaining_query_count) is None:
            return None
        reserved_count = min(4 * MAX_COUNTEREXAMPLES, max(2, remaining_count // 20))
        return max(0, remaining_count - reserved_count) // pending_side_count

    def _score_proposed_rows(self) -> None:
        """Score the rows of the recoveries, and those on which the models differ most or a model is wrong."""
        scorer = self.scorer
        if all(side.is_verified for side in scorer.sides):
            worst_rows = self._search_worst_rows(scorer.assess_rows())
            scorer.score_test_rows(worst_rows, MAX_COUNTEREXAMPLES)
        for side in scorer.live_sides:
            if side.result is not None and side.result.misfit is not None:
                scorer.score_test_rows(side.result.misfit.rows)
        for side in scorer.live_sides:
            if side.result is not None and side.recovery_transcript.answered and len(scorer.schema) <= MAX_DENSE_TERMS:
                scorer.score_test_rows(gather_answered_rows(side.recovery_transcript), 0)
            refute_contradicted_side(side, self._find_exempt_rows)

    def _search_worst_rows(self, assessment: Assessment) -> Batch:
        scorer, schema = self.scorer, self.scorer.schema

        def compute_excess_gaps(rows: Batch) -> Floats:
            parts_a, parts_b = ([side.predict_rows(rows, is_quantised=False)] for side in scorer.sides)
            excess = ScoredRows(rows, (parts_a, parts_b)).measure_gaps(assessment.scale).excess_gaps
            return np.where(self._find_exempt_rows(rows), -np.inf, np.nan_to_num(excess, posinf=1e300))

        if schema.container == "text":
            words = TextBatch(
                schema,
                list(dict.fromkeys(name for side in scorer.sides if side.model for name in side.model.term_names)),
            )
            rows = words.take_rows(np.argsort(-compute_excess_gaps(words), kind="stable")[:MAX_COUNTEREXAMPLES])
        else:
            rng = np.random.default_rng([self.seed, 3])
            rows = DenseBatch(
                maximise_over_rows(
                    schema, self.candidate_rows, lambda codes: compute_excess_gaps(DenseBatch(codes)), rng
                )
            )
        self.model_gap = float(compute_excess_gaps(rows).max())
        return rows

    def _find_exempt_rows(self, rows: Batch) -> Mask:
        """Mark the rows between a printed edge and wherever its rounding allows the real one to be."""
        if not self.negligible_edges:
            return np.zeros(len(rows), dtype=bool)
        return find_rows_near_edges(rows.to_codes(), self.negligible_edges)


def _sample_rows(rows: Batch) -> Batch:
    if len(rows) <= _MAX_LINK_SAMPLE_SIZE:
        return rows
    return rows.take_rows(np.linspace(0, len(rows) - 1, _MAX_LINK_SAMPLE_SIZE).astype(int))


def _has_few_terms(model: Model) -> bool:
    return model.schema.container != "text" and max(len(model.terms), len(model.schema)) <= MAX_DENSE_TERMS


def _list_options(side: LiveSide) -> dict[str, str]:
    return {} if side.target.answer_path is None else {"answer": side.target.answer_path}


def _build_hint(other: Side, assessment: Assessment) -> Hint | None:
    if other.model is None or not other.is_verified or not _has_few_terms(other.model):
        return None
    if is_flexible(other.model):  # the search for trees is far faster than the solver on their boxes
        return None
    gaps = np.concatenate([item.gaps[item.is_covered] for item in assessment.measurements])
    # Whole points look rounded, or like classes. Answers that equal the document's are neither.
    are_equal = len(gaps) and np.median(gaps) <= _ROUNDOFF_FRACTION * assessment.default_tolerance.base
    if are_equal and other.is_documented and other.model.link == "identity":
        return Hint(other.model.terms, "identity", "precise")
    return Hint(other.model.terms)
