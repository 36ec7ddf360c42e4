"""Terms as scikit-learn's own transformers, so that loading them does not need unlogit.

The pipeline has three steps: `inputs` gives numbers and one-hot levels, `pieces` gives every distinct elementary factor
(a curve or a step function), and `terms` multiplies those. The scalers' parameters are assigned, and then frozen.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, MissingIndicator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from unlogit.inputs.frames import get_missing_value, is_frame
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Curve, Factor, Level, Missing, UnaryFactor
from unlogit.models.terms import Terms
from unlogit.utils.arrays import Floats
from unlogit.utils.errors import InputError

_FLOAT_MAX, _FLOAT_MIN_NORMAL = float(np.finfo(float).max), float(np.finfo(float).tiny)


def get_feature_names(schema: Schema) -> list[str] | None:
    return list(schema.names) if schema.container in ("frame", "records") else None


def build_term_steps(terms: Terms) -> list[tuple[str, Any]]:
    """Return the pipeline steps from rows to terms, or an empty list if the terms are the raw inputs."""
    schema = terms.schema
    if terms.raw_input_indices.tolist() == list(range(len(schema))) and not schema.may_be_missing.any():
        return []
    input_step, columns = _build_input_step(schema)
    products = [[elementary for factor in term for elementary in _decompose_factor(factor, schema)] for term in terms]
    factor_indices = {
        elementary: index
        for index, elementary in enumerate(dict.fromkeys(elementary for term in products for elementary in term))
    }
    factor_step = _build_column_transformer(
        [_build_factor_transformer(elementary, columns, schema) for elementary in factor_indices]
    )
    term_step = _build_column_transformer(
        [
            (_build_product_transformer(len(term)), [factor_indices[elementary] for elementary in term])
            for term in products
        ]
    )
    steps = [("inputs", input_step), ("pieces", factor_step), ("terms", term_step)]
    Pipeline(steps).fit(_build_sample_rows(schema))
    return steps


def _build_input_step(schema: Schema) -> tuple[Any, dict[UnaryFactor, int]]:
    """Return the `inputs` step and each factor's column index in its output. A missing number stays NaN."""
    numeric_indices = np.flatnonzero(~schema.categorical).tolist()
    optional_indices = [index for index, item in enumerate(schema.inputs) if item.missing and _has_text_levels(item)]
    categorical_indices = [
        index for index in np.flatnonzero(schema.categorical).tolist() if index not in optional_indices
    ]
    as_floats = StandardScaler(with_mean=False, with_std=False)
    one_hot = OneHotEncoder(sparse_output=False)
    parts = [("numbers", as_floats, numeric_indices), ("levels", one_hot, categorical_indices)]
    step = ColumnTransformer(
        parts + [(f"optional_{index}", *_build_optional_text_encoder(schema, index)) for index in optional_indices]
    )
    step.fit(_build_sample_rows(schema))
    columns: list[UnaryFactor] = [Curve(index) for index in numeric_indices]
    categories = step.named_transformers_["levels"].categories_ if categorical_indices else []
    for index, values in zip(categorical_indices, categories, strict=True):
        levels = schema.inputs[index].levels
        columns += [Missing(index) if pd.isna(value) else Level(index, levels.index(value)) for value in values]
    for index in optional_indices:
        columns += [*(Level(index, code) for code in range(len(schema.inputs[index].levels))), Missing(index)]
    return step, {factor: column for column, factor in enumerate(columns)}


def _has_text_levels(item: Input) -> bool:
    return bool(item.levels) and all(isinstance(level, str) for level in item.levels)


def _get_missing_marker(schema: Schema, index: int) -> Any:
    """Return pandas' NA if the examples mark a missing text so, else NaN."""
    template = schema.template
    if not is_frame(template) or not _has_text_levels(schema.inputs[index]):
        return np.nan
    marker = get_missing_value(schema.names[index], template.dtypes.iloc[index], template.attrs)
    return pd.NA if marker is pd.NA else np.nan


def _build_optional_text_encoder(schema: Schema, index: int) -> tuple[Any, Any]:
    """Return a transformer to a column for each level and one for missing, and the input column that it reads."""
    levels, marker = list(schema.inputs[index].levels), _get_missing_marker(schema, index)
    codes = np.arange(len(levels) + 1.0)
    if marker is not pd.NA:
        ordinal = OrdinalEncoder(categories=[[*levels, None, np.nan]], encoded_missing_value=len(levels) + 1)
        merge = FrozenEstimator(build_affine_transformer(high=len(levels)))
        return make_pipeline(ordinal, merge, OneHotEncoder(categories=[codes], sparse_output=False)), [index]
    # skops does not trust NA itself, so each cell is matched by its text. An unknown one gets the code 0, which raises.
    codes_by_text = dict(zip(levels, codes + 1, strict=False))
    codes_by_text = dict.fromkeys(("<NA>", "None"), len(codes)) | codes_by_text
    matcher = CountVectorizer(
        preprocessor=str, token_pattern=r"(?s).+", vocabulary=list(codes_by_text), lowercase=False
    )
    to_code = TruncatedSVD(1)
    to_code.components_ = np.array([list(codes_by_text.values())], dtype=float)
    one_hot = OneHotEncoder(categories=[codes + 1], sparse_output=False)
    return make_pipeline(matcher, FrozenEstimator(to_code), one_hot), index


def _decompose_factor(factor: Factor, schema: Schema) -> list[UnaryFactor]:
    """Split `factor` into elementary factors: a bin into two step functions, an integer power into repeats."""
    if not isinstance(factor, Curve | Bin | Level | Missing):
        raise InputError(
            f"scikit-learn has no transformer for {factor.format_name(schema)}. Export to onnx, python, sql or csv."
        )
    if isinstance(factor, Level) and not schema.categorical[factor.input_index]:
        factor = Bin(factor.input_index, factor.code, factor.code, includes_high=True)
    if isinstance(factor, Bin) and factor.low > -math.inf and factor.high < math.inf:
        return [replace(factor, high=math.inf), replace(factor, low=-math.inf)]
    if isinstance(factor, Curve) and float(factor.power).is_integer():
        return [replace(factor, power=math.copysign(1.0, factor.power))] * abs(int(factor.power))
    return [factor]


def _build_factor_transformer(
    factor: UnaryFactor, columns: dict[UnaryFactor, int], schema: Schema
) -> tuple[Any, list[int]]:
    """Return the transformer for an elementary `factor`, and the columns of the `inputs` step that it reads."""
    if factor in columns and not isinstance(factor, Curve):
        return "passthrough", [columns[factor]]
    may_be_missing = schema.inputs[factor.input_index].missing
    if isinstance(factor, Curve):
        steps = _build_curve_steps(factor)
        if may_be_missing:
            steps.append(_build_imputer(0.0))
    elif isinstance(factor, Bin):
        is_increasing = factor.high == math.inf
        edge, is_closed = (factor.low, factor.includes_low) if is_increasing else (-factor.high, factor.includes_high)
        threshold = max(math.nextafter(edge, -math.inf) if is_closed else edge, -_FLOAT_MAX)
        steps = [build_affine_transformer(1.0 if is_increasing else -1.0)]
        if may_be_missing:
            steps.append(_build_imputer(threshold))
        steps.append(Binarizer(threshold=threshold))
    else:
        steps = [MissingIndicator(features="all").fit([[0.0]])]
    return FrozenEstimator(make_pipeline(*steps)), [columns[Curve(factor.input_index)]]


def _build_curve_steps(curve: Curve) -> list[Any]:
    steps = [build_affine_transformer(low=curve.low, high=curve.high)]
    if curve.log:
        steps += [build_affine_transformer(shift=curve.shift), FunctionTransformer(np.log)]
    steps.append(build_affine_transformer(shift=-curve.centre))
    if curve.power == -1:
        steps.append(FunctionTransformer(np.reciprocal))
    elif curve.power != 1:
        steps += [
            build_affine_transformer(low=_FLOAT_MIN_NORMAL),
            FunctionTransformer(np.log),
            build_affine_transformer(curve.power),
            FunctionTransformer(np.exp),
        ]
    return steps


def build_affine_transformer(
    scale: float = 1.0, shift: float | Floats = 0.0, low: float = -math.inf, high: float = math.inf
) -> Any:
    """clip(scale × x + shift, low, high), with NaN left as it is. `shift` has one value for each column."""
    shifts = np.array(shift, dtype=float, ndmin=1)
    scaler = MinMaxScaler(clip=low > -math.inf or high < math.inf).fit([shifts])
    scaler.scale_, scaler.min_ = np.full_like(shifts, scale), shifts
    scaler.feature_range = (max(low, -_FLOAT_MAX), min(high, _FLOAT_MAX))
    return scaler


def _build_imputer(value: float) -> Any:
    """Replace NaN with `value`, the only fitted sample. SimpleImputer holds a type that skops does not trust."""
    return KNNImputer(n_neighbors=1).fit([[value]])


def _build_product_transformer(factor_count: int) -> Any:
    if factor_count == 1:
        return "passthrough"
    return PolynomialFeatures((factor_count, factor_count), interaction_only=True, include_bias=False)


def _build_column_transformer(parts: list[tuple[Any, list[int]]]) -> Any:
    return ColumnTransformer([(str(index), *part) for index, part in enumerate(parts)])


def _build_sample_rows(schema: Schema) -> Any:
    """Return rows that contain every level, and a missing value for each optional categorical input."""
    row_count, columns = max(len(item.levels) for item in schema.inputs) + 1, {}
    for index, item in enumerate(schema.inputs):
        if len({isinstance(level, str) for level in item.levels}) > 1:
            raise InputError(f"scikit-learn cannot mix text and numbers as levels of {item.name!r}. Export to onnx.")
        values = list(item.levels) or [item.low]
        if item.levels and item.missing:
            values.append(_get_missing_marker(schema, index))
        columns[item.name] = pd.Series(
            (values * row_count)[:row_count], dtype=object if _has_text_levels(item) else None
        )
    return pd.DataFrame(columns) if get_feature_names(schema) else pd.DataFrame(columns).to_numpy()
