"""A monotone function of a linear score as a model with bounds, and as a candidate for the verifier."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from unlogit.acquisition.mixed_rows import sample_row_mixture
from unlogit.answers.answers import Answers
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.input import Label
from unlogit.methods.monotone.cone import SCORE_SLACK, Cone
from unlogit.methods.monotone.row_search import POOL_SIZE, LinearScore, find_boundary_rows
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.transforms.tabulated import TabulatedTransform
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.quantiser import Quantiser
from unlogit.observation.scalar_answers import infer_scalar_unit
from unlogit.results.result import Bounds
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Codes, Floats, Mask
from unlogit.verification.agreement import find_class_indices
from unlogit.verification.candidate import BoundaryRows, Candidate, Population, Verification

# As many as term discovery checks, since a table of knots can also absorb a wrong form.
CHECK_ROW_COUNT = 200
# The uncertainty of a score is the largest over this many rows on boundaries.
_MARGIN_SAMPLE_SIZE = 24
# A test row lies this many such uncertainties from its boundary.
_TEST_MARGIN_FACTOR = 1.5
# Roundoff in a true score moves the answers of far fewer rows than this by this fraction of their range. Empirical.
_MAX_UNSTABLE_FRACTION, _JUMP_FRACTION = 0.02, 0.01
# A curve mispredicts a row if it is off by this fraction of the answers' range.
_VALUE_FRACTION = 1e-3


@dataclass(frozen=True, eq=False)
class ConeBounds:
    """The extents of a cone, with its largest weight fixed."""

    design: Design
    cone: Cone
    # The decrease and the increase, shape (2, weights).
    weight_extents: Floats
    # The same for the raw intercept less each boundary's score. It is computed only for grades.
    intercept_extents: Floats
    # How far a row's margin from a boundary may be from its estimate.
    margin_error: float

    @classmethod
    def from_cone(cls, design: Design, cone: Cone, has_grades: bool, rng: np.random.Generator) -> ConeBounds:
        pool = sample_row_mixture(design.terms.schema, POOL_SIZE, rng)
        margins = rng.permutation(find_boundary_rows(design, cone, pool, rng)[1])[:_MARGIN_SAMPLE_SIZE]
        boundary_indices = np.arange(len(cone.boundaries) if has_grades else 0)
        blocks = [
            np.eye(cone.weight_count, len(cone.centre)),
            cone.build_margin_directions(design.raw_intercept_row[None, 1:], boundary_indices),
            margins,
        ]
        # The answers cannot show whether the target computes in float32, so the bounds allow for it.
        slack = float(design.bound_roundoff(np.r_[0.0, cone.weights][None], is_float32=True)[0])
        extents = np.array(cone.bound_products(np.vstack(blocks), int(np.abs(cone.weights).argmax()), slack))
        weight_extents, intercept_extents, margin_extents = np.split(
            extents, np.cumsum([*map(len, blocks)])[:2], axis=1
        )
        return cls(design, cone, weight_extents, intercept_extents, float(margin_extents.max(initial=SCORE_SLACK)))

    @property
    def pivot_index(self) -> int:
        return int(np.abs(self.cone.weights).argmax())

    @property
    def scale(self) -> float:
        """The factor from the cone's scores to the model's."""
        return 1 / abs(float(self.cone.weights[self.pivot_index]))

    @property
    def width(self) -> float:
        return float(np.linalg.norm(self.weight_extents.mean(axis=0)))

    def build_bounds(self, model: Model) -> Bounds:
        design, scale = self.design, self.scale
        slope_ends = scale * (self.cone.weights + self.weight_extents * [[-1], [1]])
        # Without grades, the origin of the score is a convention: the knots move with it.
        intercept_extents = self.intercept_extents if self.intercept_extents.size else np.zeros((2, 1))
        intercept_ends = model.weights[:, 0] + scale * intercept_extents * [[-1], [1]]
        low, high = (
            design.assemble_weights(intercept_ends[end, :], np.tile(slope_ends[end], (len(model.weights), 1)), 0.0)
            for end in (0, 1)
        )
        low[:, design.undetermined], high[:, design.undetermined] = -np.inf, np.inf
        return Bounds(np.minimum(low, model.weights), np.maximum(high, model.weights), self.width)

    def build_grade_model(self, answers: Answers, order: tuple[Label, ...]) -> tuple[Model, Hypothesis]:
        hypothesis = Hypothesis(LINKS["bands"], order=order, is_clipped=False)
        scaled_weights = [[-threshold, *self.cone.weights] for threshold in self.cone.boundary_scores]
        weights = self.design.unscale_weights(self.scale * np.array(scaled_weights))
        return Model(
            self.design.terms, hypothesis.link, weights, hypothesis.interpret_answers(answers).layout
        ), hypothesis

    def build_table_model(
        self, answers: Answers, weights: Floats, table_type: type[TabulatedTransform], table: tuple[Floats, Floats]
    ) -> tuple[Model, Hypothesis]:
        """`table` is the knots on the scale of `weights`, and the values in the answers' unit."""
        unit, (knots, values) = infer_scalar_unit(answers), table
        hypothesis = Hypothesis(LINKS["identity" if unit is None else "logit"], unit or 1.0, is_clipped=False)
        # The knots are centred, since the logit of a probability near 1 has few digits.
        origin = float(np.median(knots))
        transform = table_type(
            tuple((self.scale * (knots - origin)).tolist()),
            tuple((values / hypothesis.unit).tolist()),
            unit is not None,
        )
        raw_weights = self.design.unscale_weights(self.scale * np.r_[-origin, weights][None])
        model = Model(self.design.terms, hypothesis.link, raw_weights, answers.layout, hypothesis.unit)
        return replace(model, transforms=(transform,)), hypothesis


@dataclass(frozen=True, eq=False)
class MonotoneCandidate(Candidate):
    fitted_model: Model
    fitted_hypothesis: Hypothesis
    fitted_rows: Codes
    answers: Answers
    quantiser: Quantiser
    cone_bounds: ConeBounds
    # The errors that a test allows: in a score on the cone's scale, and then in the answer.
    score_error: float
    value_error: float = 0.0

    @property
    @override
    def model(self) -> Model:
        return self.fitted_model

    @cached_property
    @override
    def decoded_answers(self) -> DecodedAnswers:
        hypothesis = self.fitted_hypothesis
        return DecodedAnswers(hypothesis, hypothesis.interpret_answers(self.answers), self.quantiser)

    @property
    @override
    def default_row_count(self) -> int:
        return CHECK_ROW_COUNT

    @property
    @override
    def is_imprecise(self) -> bool:
        """An answer on a plateau tests about one bit."""
        return True

    @override
    def is_covered_by(self, verification: Verification) -> bool:
        return verification.candidate is self

    @override
    def find_informative_rows(self, verification: Verification) -> Mask:
        """A row tests the model unless the bounds allow it either answer. They cannot in the bins of a fitted row."""
        rows, design = verification.rows.to_codes(), self.cone_bounds.design
        low, high = self._predict_ranges(rows, self.score_error)
        fitted_keys = {values.tobytes() for values in design.build_matrix(self.fitted_rows)}
        has_fitted_terms = np.array([values.tobytes() in fitted_keys for values in design.build_matrix(rows)], bool)
        return np.asarray((low == high) | has_fitted_terms | (self.value_error > 0))

    @override
    def find_open_terms(self, bounds: Bounds, tolerance: float) -> Mask:
        design, half_widths = self.cone_bounds.design, self.cone_bounds.weight_extents.mean(axis=0)
        is_open = design.undetermined.copy()
        if bounds.width > tolerance:
            is_open[1 + design.term_indices] |= half_widths > tolerance / np.sqrt(len(half_widths))
        return is_open

    @override
    def propose_boundary_rows(self, test_row_count: int, rng: np.random.Generator) -> BoundaryRows:
        """Return rows just beside the boundaries, where a wrong model errs on every other one."""
        design, cone, row_count = self.cone_bounds.design, self.cone_bounds.cone, max(0, test_row_count // 3)
        margin = _TEST_MARGIN_FACTOR * min(self.cone_bounds.margin_error, 1.0)
        targets = rng.choice(cone.boundary_scores, row_count) + margin * rng.choice([-1, 1], row_count) * rng.uniform(
            1, 2, row_count
        )
        pool = sample_row_mixture(design.terms.schema, POOL_SIZE, rng)
        return BoundaryRows(DenseBatch(LinearScore(design, cone.weights).find_rows(pool, targets, 1, rng)[0]), margin)

    def is_degenerate(self, rng: np.random.Generator) -> bool:
        """Whether roundoff in the score decides many answers, so that the cone is feasible only by `SCORE_SLACK`."""
        rows = sample_row_mixture(self.model.schema, POOL_SIZE, rng)
        low, high = self._predict_ranges(rows, SCORE_SLACK)
        return bool(np.mean(high - low > _JUMP_FRACTION * (high.max() - low.min())) > _MAX_UNSTABLE_FRACTION)

    def measure_mispredicted_fraction(self, verification: Verification, answers: Answers) -> float:
        """Return the fraction of example or uniform test rows, whichever is larger, that the estimate gets wrong."""
        strict = replace(self, score_error=0.0)
        if self.value_error:
            strict = replace(strict, value_error=self.value_error + _VALUE_FRACTION * np.ptp(answers.values[:, -1]))
        is_wrong = strict.find_contradictions(
            verification.rows.to_codes(), answers.take_rows(verification.answer_indices)
        )
        masks = (verification.populations == population for population in (Population.EXAMPLE, Population.UNIFORM))
        return max((float(is_wrong[mask].mean()) for mask in masks if mask.any()), default=0.0)

    def find_contradictions(self, rows: Codes, answers: Answers) -> Mask:
        """Return which `answers` lie outside what the model gives within its errors."""
        if self.model.family.output_kind == "labels":
            labelled = Hypothesis(self.model.family).interpret_answers(answers)
            values = find_class_indices(labelled.layout.classes, self.model)[labelled.labels]
        else:
            values = answers.values[:, -1]
        low, high = self._predict_ranges(rows, self.score_error)
        error = self.value_error + 4 * np.spacing(np.abs(values))
        return np.asarray((values < low - error) | (values > high + error))

    def _predict_ranges(self, rows: Codes, score_error: float) -> tuple[Floats, Floats]:
        """Return the lowest and the highest answer, or index of a grade, within `score_error` of each row's score."""
        model, error = self.model, score_error * self.cone_bounds.scale
        scores = model.compute_scores(rows)
        low, high = (model.compute_outputs(scores + shift) for shift in (-error, error))
        if model.family.output_kind == "labels":
            return low.argmax(axis=1).astype(float), high.argmax(axis=1).astype(float)
        return low[:, -1] * model.unit, high[:, -1] * model.unit
