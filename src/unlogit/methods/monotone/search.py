"""The search for a monotone function of a score: narrow the cone of weights, tabulate the function, and verify."""

from dataclasses import dataclass, field

import numpy as np

from unlogit.acquisition.mixed_rows import sample_row_mixture
from unlogit.inputs import domain
from unlogit.methods.monotone.binning import EDGE_RESOLUTION, MAX_EDGE_COUNT, Binning
from unlogit.methods.monotone.candidate import ConeBounds, MonotoneCandidate
from unlogit.methods.monotone.cone import MAX_STEP_COUNT, MAX_TERM_COUNT, SCORE_SLACK, Cone
from unlogit.methods.monotone.curve import EXACT_SCORE_ERROR, CurvePoints, has_plateaus, polish_weights
from unlogit.methods.monotone.queries import Querier
from unlogit.methods.monotone.ranking import Ranker, count_levels, extract_keys, rank_values
from unlogit.methods.monotone.row_search import POOL_SIZE, LinearScore, find_boundary_rows, select_cuts
from unlogit.models.transforms.interpolation import Interpolation
from unlogit.models.transforms.steps import Steps
from unlogit.observation.quantiser import infer_quantiser
from unlogit.observation.scalar_answers import infer_scalar_step
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Codes, Mask
from unlogit.verification.candidate import Approximation, Caveat, Proposals, Refutation, Solution, StopReason
from unlogit.verification.context import RunContext
from unlogit.verification.verifier import get_verification

# The cone is first narrowed until no margin's extent exceeds this fraction of the tolerance. Empirical.
_EXTENT_PER_TOLERANCE = 0.03
# A larger tolerance is not used, since a wide cone also admits a score that is only nearly linear.
_MAX_TOLERANCE = 1e-3
_MAX_ROUND_COUNT, _MAX_ATTEMPT_COUNT, _MAX_TRACING_ROUND_COUNT = 250, 5, 40
_POLISHING_ROUND_COUNT = 4
# A phase ends after this many consecutive rounds without a row to query. Each draws a new pool.
_MAX_EMPTY_ROUND_COUNT = 3
# The bins are complete after this many rows beside a boundary agree with their representative rows. An edge whose
# points exceed the cone's extent would change about one in ten of them. Empirical.
_MIN_CLEAN_ROW_COUNT = 100
_MIN_BATCH_SIZE, _MAX_MISPREDICTED_ROW_COUNT = 8, 16
# As fractions of the answers' range: the tolerance of a curve of straight pieces, that of plateaus joined by
# pieces that are straight in the probability and so bend slightly in the score, and that of a smooth curve. Empirical.
_EXACT_TOLERANCE, _PLATEAU_TOLERANCE, _SMOOTH_TOLERANCE = 1e-9, 2e-5, 3e-4
# A curve with more unresolved gaps than this is no calibration.
_MAX_GAP_COUNT = 400
# A test allows each score its error, which on a steep curve admits any answer. So the estimate itself must also be
# right on all but this fraction of the random test rows: one of a usual test's example rows. Empirical.
_MAX_MISPREDICTED_FRACTION = 0.02
_MISPREDICTION_NOTE = (
    "Every answer in the check is possible within the bounds, but the copy gets {fraction:.0%} of them wrong."
)
_SCALE_NOTE = (
    "The target passes its score through a curve or a scale, which hides the link and the intercept. The "
    "coefficients are known only up to a positive factor: here {name} moves the score by 1 over half its range."
)
_CURVE_ERROR_NOTE = (
    "The copy's curve is within {value:.1g} of every answer, if each row's score may be off by up to {score:.1g}."
)
_EDGE_NOTE = f"Bin edges on continuous inputs are known to {EDGE_RESOLUTION:g} of the input's range."
_UNRESOLVED_CURVE_NOTE = "The budget ran out before every piece of the curve was located. Raise --budget."
_UNTESTED_BINS_NOTE = (
    "The budget ran out before the search for bin edges ended, so a bin may be missing. Raise --budget."
)
_SMOOTH_CURVE_NOTE = (
    "The answers rise with one linear score, but no known link or piecewise linear curve gives them exactly. The "
    "copy interpolates between the answers, and the scale of its score is arbitrary."
)


@dataclass
class MonotoneSearch:
    """With a `binning`, its bins replace the terms of `design` and grow during the search."""

    context: RunContext
    querier: Querier
    design: Design
    binning: Binning | None = None
    _ranker: Ranker = field(default_factory=Ranker)
    _score: LinearScore | None = None
    _clean_row_count: int = 0
    # Whether the latest table reproduces the answers, and whether the budget sufficed for it.
    _is_table_exact: bool = True
    _is_table_complete: bool = True

    def propose_candidates(self) -> Proposals[Solution | Refutation | None]:
        context, oracle, tolerance = self.context, self.context.oracle, self.context.options.tolerance
        max_extent = _EXTENT_PER_TOLERANCE * min(tolerance, _MAX_TOLERANCE) * self._measure_example_spread()
        candidate = None
        for attempt_index in range(_MAX_ATTEMPT_COUNT):
            if (cone := self._narrow_cone(max_extent)) is None:
                return None
            bounds = ConeBounds.from_cone(self.design, cone, self._has_grades(), context.rng)
            context.record_width(bounds.width)
            can_narrow = max_extent > SCORE_SLACK and self.querier.remaining_query_count and attempt_index < 2
            if bounds.width > tolerance and can_narrow:
                max_extent *= max(tolerance / bounds.width / 2, 0.1)
                continue
            if np.sum(np.abs(cone.weights) > bounds.weight_extents.max(axis=0)) < 2 and bounds.width < 1:
                return None  # a function of one input is a term, not a calibration
            if (candidate := self._build_candidate(bounds)) is None or candidate.is_degenerate(context.rng):
                return None
            if not self._is_table_exact:
                break
            yield candidate
            # The test's answers must fit the model as it was, and also be jointly feasible with the earlier ones.
            dataset = oracle.get_dataset()
            if not candidate.find_contradictions(dataset.rows, dataset.answers).any() and self._fit_all_answers():
                return self._build_solution(candidate)
            if get_verification(candidate, context) is None or not self.querier.remaining_query_count:
                break
            self._clean_row_count = 0
        if candidate is None:
            return None
        approximation = Approximation(candidate.model, candidate.decoded_answers)
        if not self._is_table_exact and self._fit_all_answers():
            return Refutation(lambda: [approximation], (_SMOOTH_CURVE_NOTE,), is_close=True)
        return Refutation(lambda: [approximation])

    def _measure_example_spread(self) -> float:
        """Return about the spread of the examples' scores, up to 1. Skewed rows cover a small part of the ranges."""
        examples = self.design.terms.schema.dense_examples
        if self.binning or len(examples) < _MIN_BATCH_SIZE or (cone := self._fit_all_answers()) is None:
            return 1.0
        scores = LinearScore(self.design, cone.weights).compute_scores(examples[:: 1 + len(examples) // POOL_SIZE])
        return float(np.clip(2 * np.ptp(np.quantile(scores, [0.25, 0.75])), 0.01, 1.0))

    def _has_grades(self) -> bool:
        answers = self.context.oracle.get_answers()
        is_integer = answers.layout.is_integer and answers.values.shape[1] == 1
        return answers.layout.shape == "label" or (is_integer and count_levels(answers) <= MAX_STEP_COUNT)

    def _fit_rows(self, is_included: Mask | slice) -> Cone | None:
        dataset = self.context.oracle.get_dataset().take_rows(is_included)
        previous_scores = None if self._score is None else self._score.compute_scores(dataset.rows)
        cone = self._ranker.fit_answers(self.design.build_matrix(dataset.rows)[:, 1:], dataset.answers, previous_scores)
        if cone is not None:
            self._score = LinearScore(self.design, cone.weights)
        return cone

    def _fit_all_answers(self) -> Cone | None:
        return self._fit_rows(slice(None))

    def _sample_pool(self) -> Codes:
        rng = self.context.rng
        pool = sample_row_mixture(self.design.terms.schema, POOL_SIZE, rng)
        return self.binning.insert_bin_ends(pool, rng) if self.binning else pool

    def _narrow_cone(self, max_extent: float) -> Cone | None:
        """Query rows on the boundaries until their margins are certain to `max_extent`. None refutes the form."""
        oracle, querier, binning, empty_round_count = self.context.oracle, self.querier, self.binning, 0
        has_queried_extremes = False
        for _ in range(_MAX_ROUND_COUNT):
            if not querier.remaining_query_count:
                break
            if (cone := self._fit_binned_rows(binning) if binning else self._fit_all_answers()) is None:
                return None
            rows, directions = find_boundary_rows(self.design, cone, self._sample_pool(), self.context.rng)
            cut_rows = binning.map_to_representatives(rows) if binning else rows
            is_new = oracle.is_new(cut_rows)
            batch_size = max(_MIN_BATCH_SIZE, len(cone.centre) // 2)
            indices = select_cuts(cone, directions[is_new], batch_size, max(max_extent, SCORE_SLACK))[0]
            previous_count = oracle.answer_count
            querier.query_indices(cut_rows[is_new][indices])
            if oracle.answer_count == previous_count and not has_queried_extremes:  # they may show a further grade
                querier.query_indices(self._find_extreme_rows(LinearScore(self.design, cone.weights)))
                has_queried_extremes = True
            empty_round_count = empty_round_count + 1 if oracle.answer_count == previous_count else 0
            if binning:
                # The last rounds test rows that are nearest to a boundary, where the smallest points show.
                nearest = np.argsort(np.abs(directions @ cone.centre))[: _MIN_CLEAN_ROW_COUNT // 2]
                self._search_edges(
                    binning, rows[nearest] if empty_round_count else rows[is_new][indices[::2]], empty_round_count > 0
                )
            if empty_round_count >= _MAX_EMPTY_ROUND_COUNT and (
                not binning or self._clean_row_count >= _MIN_CLEAN_ROW_COUNT
            ):
                break
        if binning:
            self.design = Design.from_terms(binning.build_terms())
        return self._fit_all_answers()

    def _fit_binned_rows(self, binning: Binning) -> Cone | None:
        """Fit the rows of representatives. The first calls query until those have several answers."""
        oracle = self.context.oracle
        for _ in range(_MAX_EMPTY_ROUND_COUNT):
            self.design, rows = Design.from_terms(binning.build_terms()), oracle.get_dataset().rows
            if max(binning.edge_counts) > MAX_EDGE_COUNT or len(self.design.terms) > MAX_TERM_COUNT:
                return None
            is_representative = ~(np.abs(binning.map_to_representatives(rows) - rows) > 0).any(axis=1)
            if is_representative.any() and count_levels(oracle.get_answers().take_rows(is_representative)) > 1:
                return self._fit_rows(is_representative)
            binning.locate_edges(self._sample_pool()[: 2 * _MIN_BATCH_SIZE], self.querier)
            self.querier.query_indices(binning.map_to_representatives(self._sample_pool()[: 2 * _MIN_BATCH_SIZE]))
        return None

    def _search_edges(self, binning: Binning, rows: Codes, is_final: bool) -> None:
        """Compare `rows`, and earlier rows whose answers are out of order, with their representative rows."""
        edge_counts, mispredicted = binning.edge_counts, self._find_mispredicted_rows(binning)
        binning.locate_edges(np.vstack([mispredicted, rows]), self.querier)
        is_clean = is_final and binning.edge_counts == edge_counts and self.querier.remaining_query_count > 0
        self._clean_row_count = self._clean_row_count + max(len(rows), _MIN_BATCH_SIZE) if is_clean else 0

    def _find_mispredicted_rows(self, binning: Binning) -> Codes:
        """Return the rows whose scores lie furthest inside the scores of representative rows with other answers."""
        assert self._score is not None
        dataset = self.context.oracle.get_dataset()
        rows, scores = dataset.rows, self._score.compute_scores(dataset.rows)
        if (keys := extract_keys(dataset.answers)) is None:
            return rows[:0]
        is_representative = ~(np.abs(binning.map_to_representatives(rows) - rows) > 0).any(axis=1)
        order = np.flatnonzero(is_representative)[np.argsort(scores[is_representative])]
        positions = np.searchsorted(scores[order], scores)
        below, above = (order[np.clip(positions + offset, 0, len(order) - 1)] for offset in (-1, 0))
        is_wrong = ~is_representative & (keys != keys[below]) & (keys != keys[above])
        return self.context.rng.permutation(rows[is_wrong])[:_MAX_MISPREDICTED_ROW_COUNT]

    def _build_candidate(self, bounds: ConeBounds) -> MonotoneCandidate | None:
        answers, cone = self.context.oracle.get_answers(), bounds.cone
        self._is_table_exact = self._is_table_complete = True
        if count_levels(answers) > MAX_STEP_COUNT:
            return None if answers.layout.shape == "label" else self._trace_curve(bounds)
        if self._has_grades():
            if count_levels(answers) != len(answers.layout.classes) and answers.layout.shape == "label":
                return None
            model, hypothesis = bounds.build_grade_model(answers, self._ranker.order)
        else:
            values = answers.values[:, -1]
            _, indices, counts = np.unique(rank_values(values), return_index=True, return_counts=True)
            if np.sum(counts[1:-1] == 1) > 1 or np.any(np.diff(cone.boundary_scores) <= 0):
                return self._trace_curve(bounds)
            model, hypothesis = bounds.build_table_model(
                answers, cone.weights, Steps, (cone.boundary_scores, values[indices])
            )
        quantiser = infer_quantiser(answers.values, False, 0.0)
        rows = self.context.oracle.get_dataset().rows
        return MonotoneCandidate(model, hypothesis, rows, answers, quantiser, bounds, bounds.margin_error)

    def _trace_curve(self, bounds: ConeBounds) -> MonotoneCandidate | None:
        """Query inside each gap of the curve until it is straight, then refit the weights and find the knots."""
        oracle, rng, empty_round_count = self.context.oracle, self.context.rng, 0
        for round_index in range(_MAX_TRACING_ROUND_COUNT):
            if extract_keys(oracle.get_answers()) is None:
                return None
            score, points = self._measure_curve(bounds)
            lows, targets, highs = points.plan_queries(rng)
            if round_index < _POLISHING_ROUND_COUNT and points.score_error > EXACT_SCORE_ERROR:
                self.querier.query_indices(self._find_sloped_rows(score, points))
            if len(targets) > _MAX_GAP_COUNT:
                return None
            if empty_round_count >= _MAX_EMPTY_ROUND_COUNT or not self.querier.remaining_query_count:
                break
            rows, indices = score.find_rows(self._sample_pool(), targets, 1, rng)
            scores = score.compute_scores(rows)
            is_inside = (lows[indices] + points.score_error < scores) & (scores < highs[indices] - points.score_error)
            previous_count = oracle.answer_count
            self.querier.query_indices(np.vstack([rows[is_inside], self._find_extreme_rows(score)]))
            empty_round_count = empty_round_count + 1 if oracle.answer_count == previous_count else 0
        else:
            score, points = self._measure_curve(bounds)
        self._is_table_complete = bool(points.is_resolved.all()) or empty_round_count >= _MAX_EMPTY_ROUND_COUNT
        answers = oracle.get_answers()
        table = points.find_knots(points.tolerance / 2, has_corners=self._is_table_exact)
        model, hypothesis = bounds.build_table_model(answers, score.weights, Interpolation, table)
        quantiser = infer_quantiser(answers.values, False, self.context.options.step)
        # Between two lattice rows, or within `SCORE_SLACK`, the position of a knot stays open.
        score_error = 4 * max(points.score_error, SCORE_SLACK / 4) if points.is_resolved.all() else bounds.margin_error
        rows = oracle.get_dataset().rows
        return MonotoneCandidate(model, hypothesis, rows, answers, quantiser, bounds, score_error, 2 * points.tolerance)

    def _measure_curve(self, bounds: ConeBounds) -> tuple[LinearScore, CurvePoints]:
        dataset = self.context.oracle.get_dataset()
        matrix, values = self.design.build_matrix(dataset.rows)[:, 1:], dataset.answers.values[:, -1]
        weights, score_error = polish_weights(bounds.cone, matrix, values)
        is_exact, score_error = (
            score_error == EXACT_SCORE_ERROR,
            min(score_error, bounds.margin_error / 4, _MAX_TOLERANCE),
        )
        scores, step = matrix @ weights, infer_scalar_step(dataset.answers, self.context.options.step)
        self._is_table_exact = is_exact or has_plateaus(scores, values, step)
        fraction = _PLATEAU_TOLERANCE if self._is_table_exact else _SMOOTH_TOLERANCE
        tolerance = max(step, (_EXACT_TOLERANCE if is_exact else fraction) * np.ptp(values))
        return LinearScore(self.design, weights), CurvePoints.from_answers(scores, values, score_error, tolerance)

    def _find_sloped_rows(self, score: LinearScore, points: CurvePoints) -> Codes:
        """Return rows on the curve's straight slopes, enough of which determine the weights exactly."""
        targets = points.sample_sloped_scores(len(score.weights) + _MIN_BATCH_SIZE, self.context.rng)
        return score.find_rows(self._sample_pool(), targets, 1, self.context.rng)[0]

    def _find_extreme_rows(self, score: LinearScore) -> Codes:
        """Return the rows with the lowest and the highest score, by coordinate search, to find the curve's ends."""
        schema, pool = self.design.terms.schema, self._sample_pool()[: POOL_SIZE // 10]
        known_rows = self.context.oracle.get_dataset().rows
        known_scores = score.compute_scores(known_rows)
        rows = known_rows[[known_scores.argmin(), known_scores.argmax()]]
        for row, sign in ((rows[0, :], -1), (rows[1, :], 1)):
            for index in range(len(schema)):
                values = np.unique(np.r_[pool[:, index], schema.low[index], schema.high[index]])
                trials = np.tile(row, (len(values), 1))
                trials[:, index] = values
                trials = np.vstack([row, trials[domain.is_in_domain(schema, trials)]])
                gains = sign * score.compute_scores(trials)
                row[:] = trials[gains.argmax() if gains.max() > gains[0] + SCORE_SLACK else 0]
        return rows

    def _build_solution(self, candidate: MonotoneCandidate) -> Solution:
        bounds, design, caveats = candidate.cone_bounds, self.design, []
        if candidate.model.transforms:
            caveats.append(Caveat(_SCALE_NOTE.format(name=design.terms.names[design.term_indices[bounds.pivot_index]])))
        if candidate.value_error:
            score_error = candidate.score_error * bounds.scale
            caveats.append(Caveat(_CURVE_ERROR_NOTE.format(value=candidate.value_error, score=score_error)))
        if not self._is_table_complete:
            caveats.append(Caveat(_UNRESOLVED_CURVE_NOTE, prevents_recovered=True))
        if verification := get_verification(candidate, self.context):
            fraction = candidate.measure_mispredicted_fraction(verification, self.context.oracle.get_answers())
            if fraction > _MAX_MISPREDICTED_FRACTION:
                caveats.append(Caveat(_MISPREDICTION_NOTE.format(fraction=fraction), prevents_recovered=True))
        if self.binning and design.terms.schema.continuous.any():
            caveats.append(Caveat(_EDGE_NOTE))
        if self.binning and self._clean_row_count < _MIN_CLEAN_ROW_COUNT:
            caveats.append(Caveat(_UNTESTED_BINS_NOTE, prevents_recovered=True))
        if bounds.width <= self.context.options.tolerance:
            stop_reason = StopReason.TOLERANCE
        elif not self.querier.remaining_query_count:
            stop_reason = StopReason.BUDGET
        else:
            is_lattice = self.binning or not design.terms.schema.continuous.any()
            stop_reason = StopReason.LATTICE if is_lattice else StopReason.STALLED
        return Solution(candidate, bounds.build_bounds(candidate.model), stop_reason, caveats=tuple(caveats))
