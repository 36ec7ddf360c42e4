"""The defence that quantises the inputs before they reach the model."""

from typing import Any

import numpy as np

from unlogit.defences.outputs import Predict
from unlogit.inputs import containers, domain
from unlogit.inputs.schema import Schema, infer_schema
from unlogit.observation.options import require_count
from unlogit.utils.arrays import Codes, Floats
from unlogit.utils.errors import InputError

DEFAULT_STEP_COUNT = 10
# Far above float64 round-off, which could otherwise make floor() drop the last step of an exact division.
_STEP_COUNT_TOLERANCE = 1e-9


def coarse_inputs(predict: Predict, inputs: Any, steps: int = DEFAULT_STEP_COUNT) -> Predict:
    """Round each number to one of `steps` equal steps over its range. `inputs` is example rows or a schema."""
    require_count("steps", steps)
    schema = infer_schema(inputs)
    if schema.container == "text":
        raise InputError("coarse_inputs needs numeric inputs, but inputs holds texts. Choose another defence.")
    return lambda rows: predict(
        containers.convert_from_codes(schema, quantise_codes(schema, containers.convert_to_codes(schema, rows), steps))
    )


def compute_step_sizes(schema: Schema, steps: int = DEFAULT_STEP_COUNT) -> Floats:
    """Return each input's step size: an integer for an integer input, and 1 for a categorical or constant one."""
    sizes = (schema.high - schema.low) / steps
    return np.where(schema.categorical | (sizes == 0), 1.0, np.where(schema.continuous, sizes, np.ceil(sizes)))


def compute_last_step_indices(schema: Schema, steps: int = DEFAULT_STEP_COUNT) -> Floats:
    """Return the number of whole steps in each input's range."""
    return np.asarray(np.floor((schema.high - schema.low) / compute_step_sizes(schema, steps) + _STEP_COUNT_TOLERANCE))


def quantise_codes(schema: Schema, codes: Codes, steps: int = DEFAULT_STEP_COUNT) -> Codes:
    sizes = compute_step_sizes(schema, steps)
    step_indices = np.clip(np.round((codes - schema.low) / sizes), 0, compute_last_step_indices(schema, steps))
    return domain.repair_rows(schema, schema.low + step_indices * sizes)
