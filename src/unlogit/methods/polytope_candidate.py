"""An estimate of the polytope solver as a candidate for the verifier."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from unlogit.acquisition.query_selection import select_rows_near_thresholds
from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.intervals import compute_output_cells, compute_score_intervals
from unlogit.observation.observation_model import NoiseEstimate
from unlogit.results.result import Bounds
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.regions import InitialGuess, Polytope
from unlogit.utils.arrays import Codes, Floats, Mask
from unlogit.utils.display import format_name_list
from unlogit.verification.candidate import BoundaryRows, Candidate, Caveat, SmoothnessTest, Verification

# Beyond this score a probability has too few significant digits to test the model. Empirical.
_SATURATED_SCORE = 9.0
# A test on coarse answers is repeated once the polytope has shrunk by this factor. Empirical.
_MAX_SHRINK_FACTOR = 10
# Agreeing rows at some distance from a threshold limit the target's arithmetic error to this fraction of it. Empirical.
_RESOLUTION_FRACTION = 1 / 4
# Residuals along a short line are smooth if a parabola fits them to this fraction of the median residual. Empirical.
_MAX_ROUGHNESS_FRACTION = 0.002
# Residuals below this fraction of the float32 slack are covered by the bounds, whatever their cause. Empirical.
_NEGLIGIBLE_SLACK_FRACTION = 0.003
# A fitted log-probability may exceed its answer by this multiple of the score uncertainty. Empirical.
_HIDDEN_CLASS_SAFETY_FACTOR = 10
_CORNER_POOL_SIZE = 1024
# The verifier adds no extreme rows to a test this short, whose few random rows often miss a floor or ceiling.
_SHORT_TEST_ROW_COUNTS = range(4, 16)
# Float32 roundoff above this fraction of the slopes is probed. A year among the inputs gives about 5e-5. Empirical.
_MIN_PROBED_ROUNDOFF = 2e-4
# Above this fraction, which is the default tolerance, a deviation within the roundoff would matter.
_MAX_NEGLIGIBLE_ROUNDOFF = 1e-3


@dataclass(eq=False)
class PolytopeCandidate(Candidate):
    estimate: Estimate
    requested_row_count: int | None = None
    # The bounds' width over the region's spread, or 0 if that has not been measured.
    width_per_spread: float = 0.0
    # Test rows beside a threshold that are added to the default ones.
    extra_boundary_row_count: int = 0

    @cached_property
    @override
    def model(self) -> Model:
        return self.estimate.posterior.build_model()

    @cached_property
    @override
    def decoded_answers(self) -> DecodedAnswers:
        return DecodedAnswers(self.estimate.hypothesis, self.estimate.answers, self.estimate.problem.quantiser)

    @property
    @override
    def terms(self) -> Terms:
        return self.estimate.design.terms

    @property
    @override
    def noise(self) -> NoiseEstimate | None:
        return NoiseEstimate(self.estimate.noise, self.hypothesis.noise) if self.hypothesis.noise else None

    @property
    @override
    def is_testable(self) -> bool:
        return not isinstance(self.estimate.region, InitialGuess)

    @property
    @override
    def is_exact(self) -> bool:
        return self.estimate.is_exact

    @property
    @override
    def min_row_count(self) -> int:
        return self.estimate.min_row_count

    @property
    @override
    def default_row_count(self) -> int:
        return super().default_row_count + self.extra_boundary_row_count

    @override
    def is_covered_by(self, verification: Verification) -> bool:
        assert isinstance(verification.candidate, PolytopeCandidate)
        current, tested = self.estimate, verification.candidate.estimate
        has_same_freedom = current.hypothesis.free_parameters == tested.hypothesis.free_parameters
        if len(current.parameters) > len(tested.parameters) or not has_same_freedom:
            return False
        if current.hypothesis.noise or verification.covers_domain:
            return True
        # Free parameters are refitted after a test, as the weights are.
        is_same_hypothesis = (
            current.hypothesis.replace_free_values(tested.hypothesis.get_free_values()) == tested.hypothesis
        )
        if current.is_exact:  # the earlier rows had already fixed the parameters under every link
            return is_same_hypothesis or current.kind == "certain"
        return is_same_hypothesis and current.spread * _MAX_SHRINK_FACTOR >= tested.spread

    @override
    def find_informative_rows(self, verification: Verification) -> Mask:
        """Test rows that the parameters needed do not count."""
        surplus_count = len(self.estimate.answers) - verification.duplicate_count - self.min_row_count
        return np.arange(len(verification.answer_indices)) < surplus_count

    @override
    def find_open_terms(self, bounds: Bounds, tolerance: float) -> Mask:
        estimate = self.estimate
        is_open = estimate.design.undetermined.copy()
        if bounds.width > tolerance:
            half_widths = estimate.compute_scaled_half_widths(bounds.low, bounds.high)
            max_half_width = tolerance * estimate.weight_norm / np.sqrt(estimate.parameters.is_distinct.sum())
            is_open[np.r_[0, 1 + estimate.design.term_indices]] |= (half_widths > max_half_width).any(axis=0)
        return is_open

    @override
    def propose_boundary_rows(self, test_row_count: int, rng: np.random.Generator) -> BoundaryRows:
        """For coarse answers, rows just outside the bounds beside a threshold, where a wrong model errs on every other.

        The solver's own queries prove nothing, since either answer would have fitted them. Precise answers need such
        rows only where most random ones are saturated.
        """
        estimate, schema, row_count = (
            self.estimate,
            self.terms.schema,
            (test_row_count + self.extra_boundary_row_count) // 2,
        )
        is_polytope = isinstance(estimate.region, Polytope)
        if not is_polytope:
            margins = self._compute_margins(domain.sample_stratified(schema, test_row_count, rng))
            row_count = min(row_count, int(np.sum(margins > _SATURATED_SCORE)) - row_count)
        if row_count <= 0 and not is_polytope and test_row_count in _SHORT_TEST_ROW_COUNTS:
            return BoundaryRows(DenseBatch(self._find_extreme_rows(rng)), 0.0)
        if row_count <= 0:
            return BoundaryRows(DenseBatch(np.empty((0, len(schema)))), np.inf if is_polytope else 0.0)
        margin = max(estimate.region.radius, self.width_per_spread) if is_polytope else 1.0
        rows, distance = select_rows_near_thresholds(estimate, row_count, margin, rng)
        link = self.hypothesis.link
        if link.output_kind == "labels" and not link.is_centred and row_count > 4:
            rows[-2:] = self._find_extreme_rows(rng)
        return BoundaryRows(DenseBatch(rows), _RESOLUTION_FRACTION * distance if is_polytope else 0.0)

    @override
    def plan_smoothness_test(self) -> SmoothnessTest | None:
        estimate, schema = self.estimate, self.terms.schema
        is_moved = schema.continuous_without_step & (schema.high > schema.low)
        if not estimate.is_exact or estimate.kind != "certain" or not is_moved.any():
            return None
        hypothesis = replace(self.hypothesis, is_float32=False)
        intervals = compute_score_intervals(hypothesis, estimate.answers, estimate.problem.quantiser)
        intervals = intervals.take_subset(intervals.is_two_sided)
        scores = estimate.problem.matrix @ estimate.weights.T
        median_residual = np.median(np.abs((intervals.low + intervals.high) / 2 - intervals.evaluate_scores(scores)))
        if median_residual < _NEGLIGIBLE_SLACK_FRACTION * estimate.float32_slack:
            return None
        return SmoothnessTest(self.find_steepest_row(), is_moved, _MAX_ROUGHNESS_FRACTION * float(median_residual))

    @property
    def needs_float32_probe(self) -> bool:
        return self.is_testable and self._measure_float32_roundoff() > _MIN_PROBED_ROUNDOFF * self.estimate.slope_norm

    @property
    def hides_cast(self) -> bool:
        """Whether the fit needs a large float32 roundoff, although the answers are not float32 numbers."""
        return not self.estimate.problem.quantiser.is_float32 and self.needs_float32_probe

    def _measure_float32_roundoff(self) -> float:
        """Return the float32 roundoff that the fit allows in a typical score, including that of the link."""
        estimate = self.estimate
        if not self.hypothesis.is_float32:
            return 0.0
        if self.hypothesis.link.arrangement != "each" or self.hypothesis.link.output_kind == "labels":
            return estimate.float32_slack
        float32_low, float64_low = (
            DecodedAnswers(
                replace(self.hypothesis, is_float32=is_float32), estimate.answers, estimate.problem.quantiser
            ).scores.low
            for is_float32 in (True, False)
        )
        is_finite = np.isfinite(float32_low) & np.isfinite(float64_low)
        link_roundoffs = float64_low[is_finite] - float32_low[is_finite]
        return estimate.float32_slack + (float(np.median(link_roundoffs)) if is_finite.any() else 0.0)

    def find_steepest_row(self) -> Floats:
        """Return the answered row that is furthest from saturation, and not at a floor or ceiling if possible."""
        problem = self.estimate.problem
        is_clipped = problem.quantiser.find_clipped_answers(problem.dataset.answers.values).any(axis=1)
        return problem.dataset.rows[np.lexsort([self._compute_margins(problem.dataset.rows), is_clipped])[0]]

    def list_caveats(self, is_recorded: bool, answer_kind: str | None) -> list[Caveat]:
        estimate, caveats = self.estimate, []
        # Answers that are float32 numbers prove the roundoff of their own magnitude.
        scale = estimate.weight_norm if estimate.problem.quantiser.is_float32 else estimate.slope_norm
        roundoff = self._measure_float32_roundoff()
        if answer_kind != "float32" and roundoff > _MAX_NEGLIGIBLE_ROUNDOFF * scale > 0:
            note = (
                f"Inputs or answers are far from zero, so the fit allows for {roundoff:.2g} of float32 roundoff in a "
                "score. A real deviation of that size would go unnoticed. If the target computes in float32, state "
                "that (--answer-kind float32)."
            )
            caveats.append(Caveat(note, prevents_recovered=True))
        if self._has_unnamed_class():
            note = (
                "Some probability goes to a class that no answer names. Only the odds between the named classes are "
                "known."
            )
            caveats.append(Caveat(note, prevents_recovered=True))
        if self.hypothesis.link.output_kind == "labels" and estimate.answers.layout.shape == "confidence":
            note = "No model form fits the confidences, so only the labels were used."
            caveats.append(Caveat(note, prevents_recovered=True))
        is_collinear = estimate.design.undetermined[1:] & ~np.equal(*self.terms.ranges)
        if is_collinear.any():
            names = format_name_list([self.terms.names[index] for index in np.flatnonzero(is_collinear)])
            note = (
                f"These terms always change together on the rows given, so only their joint effect is known: {names}."
            )
            # Stated terms that are collinear on the whole domain still give an exact copy.
            caveats.append(Caveat(note, prevents_recovered=is_recorded))
        return caveats

    def _has_unnamed_class(self) -> bool:
        """Ratios between the visible classes fit even if the model lacks a class. Their probabilities do not."""
        estimate, hypothesis = self.estimate, self.hypothesis
        is_visible = np.isfinite(estimate.answers.values)
        if hypothesis.link.family != "softmax" or hypothesis.noise or is_visible.all():
            return False
        high = compute_output_cells(hypothesis, estimate.answers, estimate.problem.quantiser)[1]
        fitted = hypothesis.link.compute_outputs(estimate.problem.matrix @ estimate.weights.T)
        uncertainty = estimate.region.radius * estimate.spread * estimate.weight_norm + estimate.float32_slack
        excess = np.log(fitted[is_visible] + 1e-300) - np.log(high[is_visible])
        return bool(np.any(excess > _HIDDEN_CLASS_SAFETY_FACTOR * uncertainty))

    def _find_extreme_rows(self, rng: np.random.Generator) -> Codes:
        """Return about the lowest-scoring and the highest-scoring row, where an unseen band or limit would be."""
        corners = domain.sample_corners(self.terms.schema, _CORNER_POOL_SIZE, rng)
        return corners[np.argsort(self.estimate.compute_scores(corners)[:, 0])[[0, -1]]]

    def _compute_margins(self, rows: Codes) -> Floats:
        link = self.hypothesis.link
        if link.output_kind == "numbers":
            return np.zeros(len(rows))
        return link.compute_margins(self.estimate.compute_scores(rows))
