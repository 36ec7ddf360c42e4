"""The JSON document that `--json` prints and result.json stores. docs/files.md describes the keys."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from unlogit.answers.transcript import Transcript
from unlogit.inputs.batch import DenseBatch, TextBatch
from unlogit.inputs.schema import Schema
from unlogit.inputs.text import Weighting
from unlogit.models.factors import Factor
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.observation.observation_model import ObservationModel
from unlogit.results.result import Bounds, BoundsKind, Misfit, Result, Verdict
from unlogit.serialization.documents import (
    StoredRecord,
    decode_value,
    encode_numbers,
    encode_value,
    validate_document,
)
from unlogit.serialization.model_parts import decode_factor, decode_transform, encode_part
from unlogit.serialization.schema_file import decode_schema, encode_schema
from unlogit.serialization.stored_records import (
    AgreementRecord,
    CheckRecord,
    LayoutRecord,
    LeakRecord,
    NoiseRecord,
    ObservationRecord,
    SettingsRecord,
    WeightingRecord,
)
from unlogit.utils.arrays import Floats
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_DENSE_TERMS

_VERSION = 2
type _Numbers = list[list[float]] | list[float] | float
_RESTORE_ADVICE = "Use the result.json that unlogit wrote, unedited."


class _RangeRecord(StoredRecord):
    low: _Numbers
    high: _Numbers


class _MisfitRecord(StoredRecord):
    typical: float
    worst: float
    # The rows, as codes or as texts.
    codes: list[list[float]] = Field(default_factory=list)
    texts: list[str] = Field(default_factory=list)
    answered: list[Any]
    predicted: list[Any]


class _ResultDocument(StoredRecord):
    """The keys that are loaded. The other stored keys are derived from these, for users and scripts."""

    model_config = ConfigDict(extra="ignore")

    format: str
    version: Literal[1, 2]
    verdict: Verdict
    answers: str
    noise: NoiseRecord | None = None
    family: str
    unit: float
    coef: _Numbers
    intercept: _Numbers
    coef_bounds: _RangeRecord | None
    intercept_bounds: _RangeRecord | None
    bounds_width: float | None
    bounds_kind: BoundsKind | None
    open: tuple[str, ...]
    check: CheckRecord | None
    misfit: _MisfitRecord | None
    notes: tuple[str, ...]
    history: tuple[tuple[int, float], ...]
    settings: SettingsRecord
    layout: LayoutRecord
    factors: Literal["plain"] | list[list[dict[str, Any]]]
    weighting: WeightingRecord | None = None
    # Since version 2.
    transforms: tuple[dict[str, Any], ...] = ()
    observation: ObservationRecord = ObservationRecord()
    agreement: AgreementRecord = AgreementRecord()
    leaks: tuple[LeakRecord, ...] = ()
    domain: dict[str, Any] = Field(alias="schema")


def encode_result(result: Result) -> dict[str, Any]:
    model, bounds, misfit = result.model, result.bounds, result.misfit
    has_counterexample_records = misfit is not None and (
        len(model.schema) <= MAX_DENSE_TERMS or model.weighting is not None
    )
    return {
        "format": "unlogit-result",
        "version": _VERSION,
        "verdict": result.verdict.value,
        "summary": result.sentence(),
        "queries": result.queries,
        "queries_by_phase": result.queries_by_phase,
        "answers": result.answers,
        "noise": None if result.noise is None else encode_value(NoiseRecord.from_noise(result.noise).model_dump()),
        "observation": _encode_observation_model(result.observation_model),
        "link": model.link,
        "family": model.family.family,
        "unit": float(model.unit),
        "classes": None if model.family.output_kind == "numbers" else encode_value(model.classes_),
        "terms": list(model.term_names),
        "coef": encode_numbers(model.coef_),
        "intercept": encode_numbers(model.intercept_),
        "coef_bounds": _encode_range(result.coef_bounds),
        "intercept_bounds": _encode_range(result.intercept_bounds),
        "bounds_width": None if bounds is None else encode_numbers(bounds.width),
        "bounds_kind": None if bounds is None else bounds.kind,
        "open": list(result.open),
        "check": None
        if result.check is None
        else CheckRecord.from_check(result.check).model_dump(exclude_defaults=True),
        "agreement": AgreementRecord.from_agreement(result.agreement).model_dump(),
        "leaks": [leak.to_json() for leak in result.leaks],
        "counterexamples": encode_value(misfit.rows.to_records(model.schema))
        if misfit and has_counterexample_records
        else None,
        "misfit": None if misfit is None else _encode_misfit(misfit),
        "notes": list(result.notes),
        "history": [[int(query_count), encode_numbers(width)] for query_count, width in result.history],
        "settings": SettingsRecord.from_settings(result.settings).model_dump(),
        "layout": encode_value(LayoutRecord.from_layout(model.layout).model_dump()),
        "factors": _encode_terms(model.terms),
        "weighting": None if model.weighting is None else _encode_weighting(model.weighting),
        "transforms": [encode_part(transform) for transform in model.transforms],
        "schema": encode_schema(model.schema),
    }


def decode_result(data: Any, transcript: Transcript | None = None) -> Result:
    document = validate_document(_ResultDocument, data, "result", _RESTORE_ADVICE, _VERSION)
    schema = _restore_array_template(decode_schema(document.domain))
    try:
        return _build_result(document, schema, Transcript() if transcript is None else transcript)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise InputError(f"The result is corrupt: {shorten_repr(error)}. {_RESTORE_ADVICE}") from error


def _build_result(document: _ResultDocument, schema: Schema, transcript: Transcript) -> Result:
    terms = _decode_terms(document.factors, schema)
    weights = _join_weights(document.coef, document.intercept, len(terms))
    model = Model(
        terms,
        LINKS[document.family],
        weights,
        document.layout.build_layout(),
        document.unit,
        _decode_weighting(document.weighting, schema),
        tuple(map(decode_transform, document.transforms)),
    )
    if len(model.score_names) != len(weights):
        raise ValueError("the classes do not match the coefficients")
    return Result(
        document.verdict,
        model,
        _decode_bounds(document, weights.shape),
        document.answers,
        None if document.check is None else document.check.build_check(),
        None if document.misfit is None else _decode_misfit(document.misfit, schema),
        document.open,
        document.notes,
        document.history,
        document.settings.build_settings(),
        transcript,
        document.observation.build_observation_model(document.noise.build_noise() if document.noise else None),
        document.agreement.build_agreement(),
        tuple(record.build_leak() for record in document.leaks),
    )


def _encode_observation_model(model: ObservationModel) -> dict[str, Any]:
    record = ObservationRecord.from_observation_model(model).model_dump()
    return record | {key: encode_numbers(record[key]) for key in ("steps", "noise_limits")}


def _encode_range(bounds: tuple[Any, Any] | None) -> dict[str, Any] | None:
    return None if bounds is None else {"low": encode_numbers(bounds[0]), "high": encode_numbers(bounds[1])}


def _join_weights(coef: _Numbers, intercept: _Numbers, term_count: int) -> Floats:
    """Invert `Model.split`. Ordered classes share one row of slopes."""
    intercepts, slopes = np.array(intercept, dtype=float).reshape(-1, 1), np.array(coef, dtype=float, ndmin=2)
    if slopes.shape[1:] != (term_count,) or not len(intercepts):
        raise ValueError("the coefficients do not match the terms")
    return np.hstack([intercepts, np.broadcast_to(slopes, (len(intercepts), term_count))])


def _encode_weighting(weighting: Weighting) -> dict[str, Any]:
    return WeightingRecord.from_weighting(weighting).model_dump() | {"idf": encode_numbers(weighting.idf)}


def _decode_weighting(record: WeightingRecord | None, schema: Schema) -> Weighting | None:
    if (record is not None) != (schema.container == "text"):
        raise ValueError(f"weighting must be set if and only if container is 'text', got {schema.container!r}")
    return None if record is None else record.build_weighting(len(schema))


def _decode_bounds(document: _ResultDocument, shape: tuple[int, ...]) -> Bounds | None:
    coef, intercept = document.coef_bounds, document.intercept_bounds
    if coef is None and intercept is None:
        return None
    if coef is None or intercept is None or document.bounds_width is None or document.bounds_kind is None:
        raise ValueError("coef_bounds, intercept_bounds, bounds_width and bounds_kind must be set together")
    low = _join_weights(coef.low, intercept.low, shape[1] - 1).reshape(shape)
    high = _join_weights(coef.high, intercept.high, shape[1] - 1).reshape(shape)
    return Bounds(low, high, document.bounds_width, document.bounds_kind)


def _encode_misfit(misfit: Misfit) -> dict[str, Any]:
    rows = misfit.rows
    return {
        "typical": encode_numbers(misfit.typical),
        "worst": encode_numbers(misfit.worst),
        **({"texts": list(rows.texts)} if isinstance(rows, TextBatch) else {"codes": encode_numbers(rows.to_codes())}),
        "answered": encode_value(misfit.answered),
        "predicted": encode_value(misfit.predicted),
    }


def _decode_misfit(record: _MisfitRecord, schema: Schema) -> Misfit:
    codes = np.array(record.codes, dtype=float).reshape(len(record.codes), len(schema))
    rows = TextBatch(schema, record.texts) if schema.container == "text" else DenseBatch(codes)
    return Misfit(record.typical, record.worst, rows, decode_value(record.answered), decode_value(record.predicted))


def _encode_terms(terms: Terms) -> Any:
    if list(terms) == list(Terms.from_schema(terms.schema)):
        return "plain"
    return [[encode_part(factor) for factor in term] for term in terms]


def _decode_terms(stored_terms: Literal["plain"] | list[list[dict[str, Any]]], schema: Schema) -> Terms:
    if stored_terms == "plain":
        return Terms.from_schema(schema)
    if not all(stored_terms):
        raise ValueError("a term has no factors")
    return Terms(schema, [tuple(_decode_valid_factor(record, schema) for record in term) for term in stored_terms])


def _decode_valid_factor(record: dict[str, Any], schema: Schema) -> Factor:
    factor = decode_factor(record)
    factor.validate_against(schema)
    return factor


def _restore_array_template(schema: Schema) -> Schema:
    """Restore the template of an array schema from its inputs' common dtype, in which rows are returned."""
    dtypes = {item.dtype for item in schema.inputs}
    if schema.container != "array" or len(dtypes) > 1 or "" in dtypes:
        return schema
    return replace(schema, template=np.empty((0, len(schema)), dtype=dtypes.pop()))
