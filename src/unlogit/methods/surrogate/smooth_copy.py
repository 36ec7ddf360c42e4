"""A close copy of a smooth target that has no exact form, such as an average of regressions."""

from dataclasses import dataclass, replace
from itertools import count
from typing import cast, override

import numpy as np

from unlogit.acquisition.mixed_rows import sample_row_mixture
from unlogit.inputs import domain
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.surrogate.tanh_network import TanhNetwork
from unlogit.models.factors import UnaryFactor
from unlogit.models.factors.ridge import Ridge
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.models.transforms.interpolation import Interpolation
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.quantiser import infer_quantiser
from unlogit.observation.scalar_answers import (
    extract_scalar_answers,
    infer_scalar_step,
    infer_scalar_unit,
    rank_by_middle,
)
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Codes, Floats, Ints
from unlogit.utils.display import round_significant
from unlogit.utils.threads import limit_blas_threads
from unlogit.verification.candidate import Approximation, Proposals, Refutation
from unlogit.verification.context import RunContext
from unlogit.verification.verifier import count_reserved_rows

# A step of the fit is cubic in the units times the terms.
MAX_TERM_COUNT = 64
_MAX_UNIT_COUNT, _MAX_PARAMETER_COUNT = 16, 600
# After the first rounds, no round takes the run beyond this many queries.
_MIN_ROUND_COUNT, _MAX_QUERY_COUNT = 3, 1750
_MIN_BATCH_SIZE, _BATCH_SIZE, _POOL_FACTOR = 60, 300, 12
_SELECTED_FRACTION = 2 / 3
_STEP_COUNT, _ROBUST_ITERATION_COUNT = 40, 30
# As fractions of the answers' range: the held-out error at which the fit ends, and the largest rounding step.
_TARGET_ERROR, _MAX_STEP = 2e-4, 0.02
# The plain terms explain an average of regressions up to this median error, as a fraction of the range. Empirical.
_MAX_LINEAR_ERROR = 0.08
# With this many rows a parameter, the units cut a smooth target's held-out error to this fraction. Empirical.
_ROWS_PER_PARAMETER, _MAX_ERROR_RATIO = 2, 0.3
# Precise answers that repeat more often than this come from a function with flat regions, such as a tree.
_MAX_TIE_FRACTION = 0.25
# Outputs are kept this far inside the link's domain, and a row's weight is at least this fraction of the largest.
_MIN_OUTPUT, _MIN_RELATIVE_WEIGHT = 1e-9, 0.01
# Under the log link, a larger weight would spend the units on answers near 0, whose logarithms are far out. Empirical.
_MIN_LOG_WEIGHT = 1e-5
# Positive answers that span this ratio take the log link, even if the plain terms fit better without. Empirical.
_MIN_LOG_RATIO = 20
# Over this fraction of the domain, a smooth target's slope changes by more than this fraction. Empirical.
_SHORT_LINE_FRACTION, _MAX_RELATIVE_CURVATURE = 5e-5, 1e-9
# Errors are capped so that their squares stay finite.
_MAX_ERROR = 1e6
# Undoes the logit link, so that the model gives probabilities and its score is the probability.
_SCORE_AS_PROBABILITY = Interpolation((0.0, 1.0), (0.0, 1.0), is_on_logit=True)
_SIGNIFICANT_DIGITS = 7


class SmoothCopyMethod(RecoveryMethod):
    """A linear score plus tanh units. It has no bounds, so it only ever improves the model of a mismatch."""

    activity = "training an approximate copy"

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        oracle = context.oracle
        if context.design is None or context.behaviour != "steady":
            return "the dense method has not refuted the terms on a steady target"
        if context.has_stated_terms or context.options.family or context.options.kind in ("labels", "noisy"):
            return "the terms, the link or the kind of answer is stated"
        if not 1 < context.design.column_count <= 1 + MAX_TERM_COUNT:
            return f"the terms are not between 1 and {MAX_TERM_COUNT}"
        if (values := extract_scalar_answers(oracle.get_answers())) is None:
            return "the answers are not single numbers"
        step = infer_scalar_step(oracle.get_answers(), context.options.step)
        if step >= _MAX_STEP * np.ptp(values):
            return "the answers are too coarse"
        if not step and len(np.unique(values)) < (1 - _MAX_TIE_FRACTION) * len(values):
            return "the target has flat regions"
        has_queries = oracle.remaining_query_count >= count_reserved_rows(context) + 2 * _MIN_BATCH_SIZE
        return None if has_queries else "too few queries are left"

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Refutation | None]:
        yield from ()  # a model without bounds is no candidate
        assert context.design is not None
        with limit_blas_threads():
            return _CopyTrainer.from_context(context, context.design).train_copy()


@dataclass(frozen=True, eq=False)
class _CopyTrainer:
    context: RunContext
    design: Design
    hypothesis: Hypothesis

    @classmethod
    def from_context(cls, context: RunContext, design: Design) -> _CopyTrainer:
        """Probabilities take the logit link. Other numbers take the log link, or whichever suits the plain terms."""
        dataset = context.oracle.get_dataset()
        if unit := infer_scalar_unit(dataset.answers):
            return cls(context, design, Hypothesis(LINKS["logit"], unit))
        values = dataset.answers.values
        if 0 < _MIN_LOG_RATIO * values.min() < values.max():
            return cls(context, design, Hypothesis(LINKS["log"]))
        families = ("identity", "log") if values.min() > 0 else ("identity",)
        trainers = (cls(context, design, Hypothesis(LINKS[family])) for family in families)
        return min(trainers, key=lambda trainer: np.mean(trainer._measure_linear_errors(slice(None)) ** 2))

    def train_copy(self) -> Refutation | None:
        """Return None if the target is not smooth."""
        oracle, rng, column_count = self.context.oracle, self.context.rng, self.design.column_count
        trainers = (self,) if self._is_average else (self, replace(self, hypothesis=Hypothesis(LINKS["identity"])))
        if min(np.median(trainer._measure_linear_errors(slice(None))) for trainer in trainers) > _MAX_LINEAR_ERROR:
            return None
        if self._is_locally_linear():
            return None
        row_count = min(_MIN_BATCH_SIZE + 2 * column_count, oracle.remaining_query_count // 2)
        indices = self._query_rows(self._sample_rows(row_count), row_count)
        if len(indices) <= column_count or self._is_piecewise_linear(indices):
            return None
        unit_count = min(_MAX_UNIT_COUNT, _MAX_PARAMETER_COUNT // column_count)
        required_count = _ROWS_PER_PARAMETER * unit_count * column_count
        row_count = min(min(required_count, 2 * _BATCH_SIZE) - len(indices), oracle.remaining_query_count // 2)
        own_count = len(indices) + len(self._query_rows(self._sample_rows(max(row_count, 0)), row_count))
        initialise = TanhNetwork.initialise_average if self._is_average else TanhNetwork.initialise_near
        network = self._fit_network(initialise(self._build_matrix(), self._fit_linear(), unit_count, rng))
        errors, error_ratio = np.zeros(0), np.inf
        # Each round measures the network on new rows before it is refitted to them.
        for round_index in count():
            row_count = min(_BATCH_SIZE, _MAX_QUERY_COUNT - oracle.query_count) if round_index else _MIN_BATCH_SIZE
            if 0 < round_index < _MIN_ROUND_COUNT:
                row_count = max(row_count, _BATCH_SIZE // 2)
            if row_count < _MIN_BATCH_SIZE:
                break
            rows = self._select_rows(network, row_count) if round_index else self._sample_rows(row_count)
            if len(indices := self._query_rows(rows, row_count)) < _MIN_BATCH_SIZE // 2:
                break
            errors = self._measure_errors(self._compute_outputs(network, self._build_matrix(indices)), indices)
            # The selected rows are those on which the network errs most, so only the random ones judge it.
            is_random = np.arange(len(indices)) >= (_SELECTED_FRACTION * len(indices) if round_index else 0)
            linear_error = _compute_rms(self._measure_linear_errors(indices[is_random]))
            error_ratio = (_compute_rms(errors[is_random]) - self._get_step() / 2) / (linear_error or _MIN_OUTPUT)
            if own_count >= required_count and error_ratio > _MAX_ERROR_RATIO:
                return None
            network, own_count = self._fit_network(network), own_count + len(indices)
            if round_index and errors.max() <= _TARGET_ERROR + self._get_step():
                break
        answers = oracle.get_answers()
        if not error_ratio < 1 or extract_scalar_answers(answers) is None:
            return None
        quantiser = infer_quantiser(answers.values, False, self.context.options.step)
        model = self._build_model(network.prune_weights())
        approximation = Approximation(model, DecodedAnswers(self.hypothesis, answers, quantiser))
        note = (
            "The target's answers change smoothly, as those of an average of regressions do. The copy's coefficients "
            "are not the target's, and have no bounds. Before its last refit, the copy was off by at most "
            f"{errors.max() * np.ptp(self._get_values()):.2g} on {len(errors)} new answers."
        )
        return Refutation(lambda: [approximation], (note,), is_close=True)

    @property
    def _is_average(self) -> bool:
        """Whether the network gives the probability itself, so that each unit can be one logistic regression."""
        return self.hypothesis.link.family == "logit"

    def _get_step(self) -> float:
        """Return the answers' rounding step as a fraction of their range."""
        step = infer_scalar_step(self.context.oracle.get_answers(), self.context.options.step)
        return step / float(np.ptp(self._get_values()))

    def _get_values(self) -> Floats:
        return self.context.oracle.get_answers().values[:, -1]

    def _sample_rows(self, row_count: int) -> Codes:
        """Return random rows. Saturated probabilities say little, so rows are drawn by the link's slope."""
        schema, rng = self.design.terms.schema, self.context.rng
        if not self._is_average or not row_count:
            return sample_row_mixture(schema, row_count, rng)
        pool = sample_row_mixture(schema, _POOL_FACTOR * row_count, rng)
        slopes = self._compute_slopes(self.design.build_matrix(pool) @ self._fit_linear())
        return pool[rng.choice(len(pool), row_count, replace=False, p=slopes / slopes.sum())]

    def _query_rows(self, rows: Codes, max_row_count: int) -> Ints:
        """Return the indices of the new answers."""
        oracle = self.context.oracle
        row_count = max(0, min(max_row_count, oracle.remaining_query_count - count_reserved_rows(self.context)))
        previous_count = oracle.answer_count
        if len(rows := oracle.filter_unqueried(rows)[:row_count]):
            oracle.query_rows(rows, "refine")
        return np.arange(previous_count, oracle.answer_count)

    def _build_matrix(self, indices: Ints | slice = slice(None)) -> Floats:
        return self.design.build_matrix(self.context.oracle.get_dataset().rows[indices])

    def _select_rows(self, network: TanhNetwork, row_count: int) -> Codes:
        """Return the rows that the network is least certain of, and then random ones."""
        pool = sample_row_mixture(self.design.terms.schema, _POOL_FACTOR * row_count, self.context.rng)
        matrix, pool_matrix = self._build_matrix(), self.design.build_matrix(pool)
        weights, pool_weights = (
            np.ones(len(item)) if self._is_average else self._compute_slopes(network.compute_scores(item))
            for item in (matrix, pool_matrix)
        )
        selected_count = int(_SELECTED_FRACTION * row_count)
        indices = network.select_uncertain_rows(matrix, weights, pool_matrix, pool_weights, selected_count)
        return np.vstack([pool[indices], self._sample_rows(row_count)])

    def _compute_slopes(self, scores: Floats) -> Floats:
        """Return the link's relative slopes, which turn errors in scores into errors in answers."""
        link = self.hypothesis.link
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = link.apply_inverse_link(scores + 0.5) - link.apply_inverse_link(scores - 0.5)
        slopes = np.nan_to_num(slopes, posinf=0)
        return np.maximum(slopes / (slopes.max() or 1.0), _MIN_RELATIVE_WEIGHT if self._is_average else _MIN_LOG_WEIGHT)

    def _compute_link_scores(self) -> Floats:
        link, outputs = self.hypothesis.link, self._get_values() / self.hypothesis.unit
        if link.family == "identity":
            return outputs
        margin = max(self._get_step() / 4, _MIN_OUTPUT) * np.ptp(outputs)
        return link.apply_link(np.clip(outputs, margin, 1 - margin if self._is_average else np.inf))

    def _fit_linear(self, indices: Ints | slice = slice(None), weights: Floats | float = 1.0) -> Floats:
        scores = self._compute_link_scores()[indices]
        weights = weights * self._compute_slopes(scores)
        return np.linalg.lstsq(self._build_matrix(indices) * weights[:, None], scores * weights)[0]

    def _is_locally_linear(self) -> bool:
        """Whether precise scores are linear along a short line, as those of a network with ReLU units are."""
        schema, dataset = self.design.terms.schema, self.context.oracle.get_dataset()
        if self._get_step() or not schema.continuous_without_step.any():
            return False
        row = dataset.rows[rank_by_middle(dataset.answers.values)[0]]
        direction = np.nan_to_num(domain.sample_uniform(schema, 1, self.context.rng.spawn(1)[0])[0] - row)
        # The line starts beside the row, which a scan may have placed on a kink.
        rows = row + np.outer([500, 501, 502], _SHORT_LINE_FRACTION * direction * schema.continuous_without_step)
        indices = self._query_rows(rows[domain.is_in_domain(schema, rows)], len(rows))
        if len(indices) < len(rows):
            return False
        first, second = np.diff(self._compute_link_scores()[indices])
        return bool(abs(second - first) < _MAX_RELATIVE_CURVATURE * abs(first))

    def _is_piecewise_linear(self, indices: Ints) -> bool:
        """Whether a robust fit gives many answers exactly, as it does for a regression with an override rule."""
        matrix, weights = self._build_matrix(indices), np.ones(len(indices))
        # The fit can pass through one answer for each column.
        rank = (len(indices) + matrix.shape[1]) // 2
        for _ in range(_ROBUST_ITERATION_COUNT):
            errors = self._measure_errors(
                self.hypothesis.link.compute_outputs(matrix @ self._fit_linear(indices, weights)), indices
            )
            weights = 1 / (errors + np.sort(errors)[rank] / 2 + _MIN_OUTPUT)
        return bool(np.sort(errors)[rank] <= max(self._get_step() / 2, _MIN_OUTPUT))

    def _fit_network(self, network: TanhNetwork) -> TanhNetwork:
        scores = self._get_values() / self.hypothesis.unit if self._is_average else self._compute_link_scores()
        weights = np.ones(len(scores)) if self._is_average else self._compute_slopes(scores)
        return network.fit_scores(self._build_matrix(), scores, weights, _STEP_COUNT)

    def _compute_outputs(self, network: TanhNetwork, matrix: Floats) -> Floats:
        scores = network.compute_scores(matrix)
        return scores.clip(0, 1) if self._is_average else self.hypothesis.link.compute_outputs(scores)

    def _measure_errors(self, outputs: Floats, indices: Ints | slice) -> Floats:
        """Return absolute errors as fractions of the answers' range."""
        values = self._get_values()
        return np.minimum(np.abs(outputs * self.hypothesis.unit - values[indices]) / np.ptp(values), _MAX_ERROR)

    def _measure_linear_errors(self, indices: Ints | slice) -> Floats:
        outputs = self.hypothesis.link.compute_outputs(self._build_matrix(indices) @ self._fit_linear())
        return self._measure_errors(outputs, indices)

    def _build_model(self, network: TanhNetwork) -> Model:
        design, ridges = self.design, []
        parts = tuple(cast("UnaryFactor", design.terms.items[index][0]) for index in design.term_indices)
        for unit in network.hidden:
            slopes = np.array(
                [round_significant(slope, _SIGNIFICANT_DIGITS) for slope in unit[1:] / design.half_ranges]
            )
            bias = round(float(unit[0] - slopes @ design.midpoints), _SIGNIFICANT_DIGITS)
            ridges.append((Ridge(bias, tuple(slopes.tolist()), parts),))
        weights = np.hstack([design.unscale_weights(network.linear[None]), network.output[None]])
        terms, layout = Terms(design.terms.schema, [*design.terms, *ridges]), self.context.oracle.get_answers().layout
        transforms = (_SCORE_AS_PROBABILITY,) if self._is_average else ()
        return Model(terms, self.hypothesis.link, weights, layout, self.hypothesis.unit, transforms=transforms)


def _compute_rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2)))
