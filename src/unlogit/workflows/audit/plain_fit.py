"""An attacker who needs no special method: least squares or logistic regression on rows that are easy to choose.

The informed attacker queries corners, which suits the box that the ranges span. On skewed inputs those answers are
saturated, and a plain fit to typical rows gets further with few queries.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from unlogit.answers.answers import Layout
from unlogit.defences.outputs import Predict
from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DenseBatch
from unlogit.inputs.containers import count_terms
from unlogit.inputs.frames import is_sparse
from unlogit.inputs.schema import Schema
from unlogit.methods.surrogate.classifier import train_classifier
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.numerics.matrix import solve_gram
from unlogit.utils.arrays import Codes, Floats, Ints, Mask
from unlogit.utils.threads import limit_blas_threads
from unlogit.verification.agreement import EvaluationSet, is_high_dimensional, list_classes
from unlogit.workflows.audit.attack_runs import AttackRounds, TracePoint
from unlogit.workflows.audit.attacker import ThreatModel
from unlogit.workflows.audit.observed_answers import ObservedAnswers, observe_answers

# The size of the largest matrix of term values that is fitted.
_MAX_CELL_COUNT = 4_000_000
# Central rows deviate from the mean by this many standard deviations, which rarely saturates an answer. Empirical.
_CENTRAL_SPREAD = 0.5
# Ridge penalties on standardised terms. The first only selects the minimum norm; the second suits about as many
# imprecise answers as terms, where an interpolating fit is unstable.
_MIN_NORM_PENALTY, _RIDGE_PENALTY = 1e-10, 0.1
# Shrinking the terms strengthens the classifier's penalty: 0.03 makes it about scikit-learn's default.
_CLASSIFIER_SCALES = (1.0, 0.03)
# The step in the score with which the link's slope is measured.
_SLOPE_STEP = 1e-3
# Normal equations this well conditioned keep 8 digits, and are ten times as fast as a singular value decomposition.
_MIN_RECIPROCAL_CONDITION = 1e-8


class TrainingRows(NamedTuple):
    rows: Batch
    # The example rows that are among `rows` or were blended into them. Agreement is measured on the others.
    is_fitted_example: Mask | None = None


@dataclass(frozen=True, eq=False)
class PlainAttacker:
    """Fits `terms` to the answers of `predict`."""

    evaluation_set: EvaluationSet
    terms: Terms
    predict: Predict
    threat_model: ThreatModel

    def iterate_fits(self, row_count: int, rng: np.random.Generator) -> AttackRounds:
        """Yield the agreement of each kind of fit to one sample of each kind, of at most `row_count` rows."""
        for copy, (rows, is_fitted_example) in self._iterate_copies(row_count, rng, self.evaluation_set.has_decisions):
            yield TracePoint(len(rows), self.evaluation_set.measure_populations(copy, is_fitted_example))

    def find_regression(self, row_count: int, agreement: float, rng: np.random.Generator) -> TracePoint | None:
        """Return the first least-squares fit to at most `row_count` rows that reaches `agreement`."""
        for copy, (rows, is_fitted_example) in self._iterate_copies(row_count, rng, uses_classifier=False):
            if self.evaluation_set.may_reach(copy, agreement, is_fitted_example):
                point = TracePoint(len(rows), self.evaluation_set.measure_populations(copy, is_fitted_example))
                if point.agreement >= agreement:
                    return point
        return None

    def _iterate_copies(
        self, row_count: int, rng: np.random.Generator, uses_classifier: bool
    ) -> Iterator[tuple[Model, TrainingRows]]:
        for sample in self._iterate_samples(row_count, rng):
            observed, features = self.query_rows(sample.rows), self.build_features(sample.rows)
            for copy in () if observed.outputs is None else self._iterate_regressions(features, observed.outputs):
                yield copy, sample
            for scale in _CLASSIFIER_SCALES if uses_classifier else ():
                yield self.fit_classifier(features, observed.class_indices, scale=scale), sample

    def query_rows(self, rows: Batch) -> ObservedAnswers:
        evaluation_set = self.evaluation_set
        return observe_answers(
            evaluation_set.true_model, self.predict, self.threat_model, rows, evaluation_set.threshold
        )

    def build_features(self, rows: Batch) -> Any:
        """Return the terms' values (rows, terms). They are sparse for texts and for wide sparse rows."""
        model, schema = self.evaluation_set.true_model, self.terms.schema
        if model.weighting is not None:
            return model.weighting(count_terms(schema, rows.to_container(schema)))
        if is_high_dimensional(model) and schema.container == "sparse" and (self.terms.raw_input_indices >= 0).all():
            return rows.to_container(schema).tocsr()[:, self.terms.raw_input_indices].astype(float)
        return self.terms.build_matrix(rows.to_codes())

    def fit_classifier(
        self, features: Any, class_indices: Ints, reference_features: Any = None, scale: float = 1.0
    ) -> Model:
        """Fit a logistic regression, on terms whose deviation in `reference_features` (or `features`) is `scale`."""
        model = self.evaluation_set.true_model
        seen_indices, labels = np.unique(class_indices, return_inverse=True)
        scaler = _Scaler.from_features(features if reference_features is None else reference_features)
        weights = train_classifier(scale * scaler.scale_features(features), labels)
        weights = scaler.unscale_weights(weights * np.r_[1.0, np.full(features.shape[1], scale)])
        layout = Layout("label", tuple(list_classes(model)[index] for index in seen_indices.tolist()), 0)
        link = LINKS["threshold" if len(weights) == 1 else "argmax"]
        return Model(self.terms, link, weights, layout, weighting=model.weighting)

    def _iterate_samples(self, row_count: int, rng: np.random.Generator) -> Iterator[TrainingRows]:
        schema, examples = self.terms.schema, self.evaluation_set.examples
        is_wide = is_high_dimensional(self.evaluation_set.true_model)
        if not is_wide:
            row_count = min(row_count, _MAX_CELL_COUNT // (len(self.terms) + 1))
            yield TrainingRows(DenseBatch(_sample_central_rows(schema, row_count, rng)))
            yield TrainingRows(DenseBatch(domain.sample_uniform(schema, row_count, rng)))
        if examples is not None and (is_selected := examples.split_rows(row_count, rng)).any():
            rows = examples.rows.take_rows(np.flatnonzero(is_selected))
            if not is_wide and len(rows) < row_count:
                codes, blend_count = rows.to_codes(), row_count - len(rows)
                first, second = codes[rng.integers(len(codes), size=(2, blend_count))]
                rows = DenseBatch(np.vstack([codes, blend_rows(schema, first, second, rng.random(blend_count))]))
            yield TrainingRows(rows, is_selected)

    def _iterate_regressions(self, features: Any, outputs: Floats) -> Iterator[Model]:
        """Yield least-squares fits on the link's scale: plain, ridge, and weighted by the answers' precision."""
        model = self.evaluation_set.true_model
        link = LINKS["softmax"] if model.family.arrangement == "classes" else model.family
        if link.arrangement == "ordered":
            outputs = np.cumsum(outputs[:, ::-1], axis=1)[:, -2::-1]
        outputs = outputs[:, -len(model.weights) :]
        with np.errstate(all="ignore"):
            scores = link.apply_link(outputs)
            slopes = np.abs(link.apply_inverse_link(scores + _SLOPE_STEP) - outputs).min(axis=1)
        is_usable = np.isfinite(scores).all(axis=1) & np.isfinite(slopes)
        for extreme in (outputs.min(axis=0), outputs.max(axis=0)) if model.transforms else ():
            is_usable &= ~((outputs == extreme) & ((outputs == extreme).sum(axis=0) > 1)).any(axis=1)
        if not is_usable.any():
            return
        row_indices = np.flatnonzero(is_usable)
        features, scores, slopes = features[row_indices], scores[row_indices], slopes[row_indices]
        scaler, equal_weights = _Scaler.from_features(features), np.ones(len(scores))
        settings = [(equal_weights, [_MIN_NORM_PENALTY, _RIDGE_PENALTY])]
        if slopes.max() > 2 * slopes.min():
            settings.append((slopes / slopes.max(), [_MIN_NORM_PENALTY]))
        features = scaler.scale_features(features)
        for row_weights, penalties in settings:
            for weights in _fit_ridges(features, scores, row_weights, penalties):
                yield replace(model, terms=self.terms, family=link, weights=scaler.unscale_weights(weights))


def blend_rows(schema: Schema, first: Codes, second: Codes, fractions: Floats) -> Codes:
    """Return rows `fractions` of the way from `first` to `second`. A level or a missing value is the nearer row's."""
    blended = first + fractions[:, None] * (second - first)
    nearer = np.where(fractions[:, None] < 0.5, first, second)
    return domain.repair_rows(schema, np.where(schema.categorical | np.isnan(blended), nearer, blended))


def _sample_central_rows(schema: Schema, row_count: int, rng: np.random.Generator) -> Codes:
    centre, uniform_rows = domain.compute_central_row(schema), domain.sample_uniform(schema, row_count, rng)
    reference_rows = schema.dense_examples if len(schema.dense_examples) > 2 else uniform_rows
    spreads = _CENTRAL_SPREAD * np.sqrt(np.mean(np.nan_to_num(reference_rows - centre) ** 2, axis=0))
    rows = centre + np.where(schema.continuous, spreads, np.maximum(spreads, 1)) * rng.normal(size=uniform_rows.shape)
    return domain.repair_rows(schema, np.where(schema.categorical | np.isnan(uniform_rows), uniform_rows, rows))


class _Scaler(NamedTuple):
    """Standardises dense features. Sparse ones stay as they are."""

    means: Floats
    scales: Floats

    @classmethod
    def from_features(cls, features: Any) -> _Scaler:
        if is_sparse(features):
            return cls(np.zeros(features.shape[1]), np.ones(features.shape[1]))
        return cls(features.mean(axis=0), np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), np.inf))

    def scale_features(self, features: Any) -> Any:
        return features if is_sparse(features) else (features - self.means) / self.scales

    def unscale_weights(self, weights: Floats) -> Floats:
        slopes = weights[:, 1:] / self.scales
        return np.column_stack([weights[:, 0] - slopes @ self.means, slopes])


@limit_blas_threads()
def _fit_ridges(features: Any, scores: Floats, row_weights: Floats, penalties: list[float]) -> list[Floats]:
    """For each penalty: weights (scores, 1 + terms) that minimise the weighted squares plus penalty × ‖slopes‖²."""
    if is_sparse(features):
        from sklearn.linear_model import Ridge

        fits = (Ridge(item, solver="lsqr", tol=1e-8).fit(features, scores, row_weights**2) for item in penalties)
        return [np.column_stack([np.ravel(fit.intercept_), np.atleast_2d(fit.coef_)]) for fit in fits]
    feature_means, score_means = (row_weights**2 @ array / np.sum(row_weights**2) for array in (features, scores))
    matrix, targets = features - feature_means, (scores - score_means) * row_weights[:, None]
    matrix *= row_weights[:, None]
    gram = matrix.T @ matrix
    solutions = (_solve_ridge(matrix, gram + penalty * np.eye(len(gram)), targets, penalty) for penalty in penalties)
    return [np.column_stack([score_means - slopes @ feature_means, slopes]) for slopes in solutions]


def _solve_ridge(matrix: Floats, penalised_gram: Floats, targets: Floats, penalty: float) -> Floats:
    root, failed = lapack.dpotrf(penalised_gram)
    if (
        len(root)
        and not failed
        and lapack.dpocon(root, np.linalg.norm(penalised_gram, 1))[0] > _MIN_RECIPROCAL_CONDITION
    ):
        return solve_gram(root, matrix.T @ targets).T
    left, singular_values, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray((targets.T @ left * singular_values / (singular_values**2 + penalty)) @ right)
