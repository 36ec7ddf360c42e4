"""`deck`: rows to have scored in one batch, which exercise every term of a model and both sides of every edge."""

from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch, deduplicate_rows
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Missing
from unlogit.models.model import Model
from unlogit.observation.options import require_count
from unlogit.tables.scored_table import ScoredTable
from unlogit.targets.interface import Target
from unlogit.utils.arrays import Codes, Floats
from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_DENSE_TERMS
from unlogit.workflows.comparison.sides import Side
from unlogit.workflows.comparison.sources import (
    open_source,
    read_documented_side,
    read_stored_side,
    resolve_shared_schema,
)
from unlogit.workflows.comparison.term_coverage_rows import build_term_rows, list_breakpoints

# Beside the rows for each term: this many examples and, to overdetermine a fit, this many uniform rows plus 2 a term.
_EXAMPLE_ROW_COUNT, _UNIFORM_ROW_COUNT = 60, 100
# A column whose examples have more decimals than this is written with this many significant digits of its range.
_MAX_DECIMAL_COUNT = 6


class Deck(NamedTuple):
    schema: Schema
    rows: Codes
    # The documented terms that no row exercises.
    untested: tuple[str, ...]


def deck(model: Any, inputs: Any = None, *, seed: int = 0) -> Any:
    """Return rows, in the container of `inputs`, to have scored and then given to `compare`.

    model: a documented model's file, a result, a model or a result directory.
    inputs: example rows, whose ranges are extended to every documented bin, or a `Schema`, which is kept to.
    """
    built = build_deck(model, inputs, seed)
    return DenseBatch(built.rows).to_container(built.schema)


def build_deck(model: Any, inputs: Any, seed: int, keeps_domain: bool | None = None) -> Deck:
    """With `keeps_domain`, no row leaves the ranges of `inputs`. By default that holds for a `Schema`."""
    require_count("seed", seed, minimum=0)
    source = open_source(model, None, None, False, ())
    if isinstance(source, Target | ScoredTable):
        raise InputError("deck takes a documented model or a result. Recover a live target first, and give its result.")
    schema = resolve_shared_schema([source], inputs)
    if schema.container == "text" or len(schema) > MAX_DENSE_TERMS:
        raise InputError(
            f"deck takes at most {MAX_DENSE_TERMS} inputs, and no texts. Have your own rows scored instead."
        )
    side = read_stored_side(source, schema, None, False)
    resolutions = _choose_resolutions(schema, _get_model(side))
    if isinstance(source, Path) and not (isinstance(inputs, Schema) if keeps_domain is None else keeps_domain):
        schema = _extend_domain(source, schema, _get_model(side), resolutions)
        side = read_stored_side(source, schema, None, False)
    model, rng = _get_model(side), np.random.default_rng(seed)
    uniform_rows = _round_rows(
        schema, domain.sample_stratified(schema, _UNIFORM_ROW_COUNT + 2 * len(model.terms), rng), resolutions
    )
    examples = schema.dense_examples[rng.permutation(len(schema.dense_examples))[:_EXAMPLE_ROW_COUNT]]
    term_rows = build_term_rows(model, rng, resolutions, lambda rows: _round_rows(schema, rows, resolutions))
    rows = deduplicate_rows(np.vstack([term_rows, examples, uniform_rows]))
    rows = rows[domain.is_in_domain(schema, rows)]
    is_tested = model.terms.build_matrix(rows).any(axis=0)
    untested = [name for name, tested in zip(model.term_names, is_tested.tolist(), strict=True) if not tested]
    return Deck(schema, rows, (*(side.document.unreachable_terms if side.document else ()), *untested))


def _get_model(side: Side) -> Model:
    assert side.model is not None
    return side.model


def _choose_resolutions(schema: Schema, model: Model) -> dict[int, float]:
    """Return the last decimal of each continuous input: a batch system may store no more than the examples have."""
    resolutions, breakpoints = {}, list_breakpoints(model.terms, schema)
    for index in np.flatnonzero(schema.continuous_without_step).tolist():
        values = schema.dense_examples[:, index]
        values = values[np.isfinite(values)][:1000] if len(values) else np.array([np.pi])
        decimal_count = _count_decimals(np.r_[values, breakpoints.get(index, [])] if len(values) < 20 else values)
        if (
            decimal_count > _MAX_DECIMAL_COUNT
            or np.ptp([schema.low[index], schema.high[index]]) * 10**decimal_count < 100
        ):
            decimal_count = _MAX_DECIMAL_COUNT - int(np.ceil(np.log10(schema.high[index] - schema.low[index] or 1)))
        resolutions[index] = float(Decimal(10) ** -max(decimal_count, 0))
    return resolutions


def _count_decimals(values: Floats) -> int:
    return max(-int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in values.tolist())


def _round_rows(schema: Schema, rows: Codes, resolutions: dict[int, float]) -> Codes:
    rows = rows.copy()
    for index, resolution in resolutions.items():
        rounded = np.round(rows[:, index] / resolution) / round(1 / resolution)
        rows[:, index] = np.clip(rounded, schema.low[index], schema.high[index])
    return rows


def _extend_domain(path: Path, schema: Schema, model: Model, resolutions: dict[int, float]) -> Schema:
    """Return `schema` with both sides of every documented edge, and a missing value where the document scores one."""
    inputs = list(schema.inputs)
    for index, edges in list_breakpoints(model.terms, schema).items():
        item, step = inputs[index], resolutions.get(index, schema.steps[index] or 1.0)
        # An edge at the least example, such as 0, marks the end of the input's natural range.
        low = item.low if edges[0] >= item.low else round(edges[0] - step, 12)
        if item.kind != "boolean":
            inputs[index] = replace(item, low=low, high=max(item.high, round(edges[-1] + step, 12)))
    extended = replace(schema, inputs=inputs) if _read_model(path, replace(schema, inputs=inputs)) else schema
    all_indices = list(range(len(schema)))
    # PMML is refused if it has no answer to some missing value, so its inputs are then tried one at a time.
    missing_indices = _find_scored_missing_inputs(path, extended, all_indices)
    if missing_indices is None:
        missing_indices = [index for index in all_indices if _find_scored_missing_inputs(path, extended, [index])]
    return _allow_missing_values(extended, missing_indices)


def _read_model(path: Path, schema: Schema) -> Model | None:
    with suppress(InputError):
        return read_documented_side(path, schema, None).model
    return None


def _find_scored_missing_inputs(path: Path, schema: Schema, input_indices: list[int]) -> list[int] | None:
    """Return those of `input_indices` whose missing value has a term, or None if the document cannot be read so."""
    if (model := _read_model(path, _allow_missing_values(schema, input_indices))) is None:
        return None
    return [index for index in input_indices if (Missing(index),) in model.terms.items]


def _allow_missing_values(schema: Schema, input_indices: list[int]) -> Schema:
    inputs = [
        replace(item, missing=True) if index in input_indices else item for index, item in enumerate(schema.inputs)
    ]
    return replace(schema, inputs=inputs)
