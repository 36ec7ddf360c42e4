"""A model as a scikit-learn estimator in a skops file, made only of types that skops trusts by default."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import skops.io
from sklearn import linear_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import TruncatedSVD
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

from unlogit.exports.transformers import build_affine_transformer, build_term_steps, get_feature_names
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.models.transforms import Clip
from unlogit.utils.arrays import Floats
from unlogit.utils.errors import InputError


def encode_model(model: Model, description: str) -> bytes:
    build_estimator = _ESTIMATOR_BUILDERS.get(model.family.family)
    if build_estimator is None:
        raise InputError(
            f"scikit-learn has no estimator for {model.family.description}. Export to onnx, python, sql or csv."
        )
    steps = build_term_steps(model.terms)
    if model.transforms:
        clip_step, model = _split_off_clipped_scores(model, has_term_steps=bool(steps))
        steps.append(("clipped_scores", clip_step))
    estimator = build_estimator(model)
    if steps:
        estimator = Pipeline([*steps, ("model", estimator)])
    elif (names := get_feature_names(model.schema)) is not None:
        for subestimator in (estimator, getattr(estimator, "regressor_", None), *getattr(estimator, "estimators_", ())):
            if subestimator is not None and not isinstance(subestimator, TransformedTargetRegressor):
                subestimator.feature_names_in_ = np.array(names, dtype=object)
    return bytes(skops.io.dumps(estimator))


def _split_off_clipped_scores(model: Model, has_term_steps: bool) -> tuple[Any, Model]:
    """Return a transformer from terms to scores, clipped where the outputs are, and the model of those scores."""
    clip, *other_transforms = model.transforms
    if other_transforms or not isinstance(clip, Clip) or model.family.arrangement != "each":
        raise InputError(
            "scikit-learn cannot apply the steps that follow this model's link. Export to onnx, python, sql or csv."
        )
    projection = TruncatedSVD(len(model.weights))
    projection.components_, projection.n_features_in_ = np.array(model.weights[:, 1:]), len(model.terms)
    if not has_term_steps and (names := get_feature_names(model.schema)) is not None:
        projection.feature_names_in_ = np.array(names, dtype=object)
    with np.errstate(all="ignore"):  # an absent limit lies outside the link's domain
        limits = model.family.apply_link(np.array([clip.low, clip.high]))
    low, high = np.where(np.isfinite(limits), limits, [-np.inf, np.inf]).tolist()
    scaler = build_affine_transformer(shift=model.weights[:, 0], low=low, high=high)
    score_schema = Schema([Input(f"score_{index}") for index in range(len(model.weights))])
    identity = np.eye(len(model.weights), 1 + len(model.weights), 1)
    score_model = replace(model, terms=Terms.from_schema(score_schema), weights=identity, transforms=())
    return FrozenEstimator(make_pipeline(projection, scaler)), score_model


def _set_weights(estimator: Any, weights: Floats, **attributes: Any) -> Any:
    """Set the fitted attributes. One-dimensional `weights` give the shapes of a single-output regressor."""
    coef, intercept = np.array(weights[..., 1:]), np.array(weights[..., 0])[()]
    vars(estimator).update(coef_=coef, intercept_=intercept, n_features_in_=coef.shape[-1], **attributes)
    return estimator


def _configure_classifier(estimator: Any, model: Model, weights: Floats | None = None) -> Any:
    weights = model.weights if weights is None else weights
    if len(weights) == 2:  # scikit-learn keeps one score for two classes
        weights = weights[1:] - weights[:1]
    return _set_weights(estimator, weights, classes_=model.classes_)


def _build_linear_regression(model: Model, weights: Floats) -> Any:
    return _set_weights(linear_model.LinearRegression(), weights[0] if model.layout.shape == "number" else weights)


def _build_log_link_regression(model: Model) -> Any:
    """PoissonRegressor holds types that skops does not trust, and has one output only."""
    weights = model.weights.copy()
    weights[:, 0] += np.log(model.unit)
    linear = _build_linear_regression(model, weights)
    wrapper = TransformedTargetRegressor(linear_model.LinearRegression(), func=np.log, inverse_func=np.exp)
    wrapper.fit([[0.0]], np.ones((1, *np.shape(linear.intercept_))))
    wrapper.regressor_ = linear
    return wrapper


def _build_normalised_one_vs_rest(model: Model) -> Any:
    if len(model.weights) == 2:
        raise InputError("scikit-learn has no one-vs-rest for two classes. Export to onnx, python, sql or csv.")
    return _configure_classifier(linear_model.SGDClassifier(loss="log_loss"), model)


def _build_independent_logistic(model: Model) -> Any:
    """Return a binary classifier, or for several scores a multilabel one, whose probabilities are not normalised."""
    if len(model.weights) == 1:
        return _configure_classifier(linear_model.LogisticRegression(), model)
    class_count = len(model.weights)
    multilabel = OneVsRestClassifier(linear_model.LogisticRegression()).fit(
        np.eye(class_count), np.eye(class_count, dtype=int)
    )
    for subestimator, weights in zip(multilabel.estimators_, model.weights, strict=True):
        _set_weights(subestimator, weights[None])
    multilabel.n_features_in_ = len(model.terms)
    return multilabel


def _build_band_classifier(model: Model) -> Any:
    """Score each class by the sum of the boundary scores below it, so that the argmax is the row's band."""
    cumulative_weights = np.vstack([np.zeros(model.weights.shape[1]), model.weights.cumsum(axis=0)])
    return _configure_classifier(LinearSVC(), model, cumulative_weights)


_ESTIMATOR_BUILDERS: dict[str, Callable[[Model], Any]] = {
    "identity": lambda model: _build_linear_regression(model, model.weights * model.unit),
    "log": _build_log_link_regression,
    "logit": _build_independent_logistic,
    "ovr-unnormalised": _build_independent_logistic,
    "softmax": lambda model: _configure_classifier(linear_model.LogisticRegression(), model),
    "ovr": _build_normalised_one_vs_rest,
    "threshold": lambda model: _configure_classifier(LinearSVC(), model),
    "argmax": lambda model: _configure_classifier(LinearSVC(), model),
    "bands": _build_band_classifier,
}
