"""Processing of the arguments that several workflows share."""

from typing import Any

from unlogit.inputs.schema import Schema, infer_schema
from unlogit.models.terms import Terms
from unlogit.targets.interface import Target
from unlogit.utils.errors import InputError

MISSING_INPUTS_MESSAGE = "The inputs are not known. Give example rows (--data) or a schema (--schema)."


def resolve_target_schema(
    target: Target, inputs: Any, token_pattern: str | None = None, lowercase: bool = True
) -> Schema:
    schema = target.get_schema() if inputs is None else infer_schema(inputs, token_pattern, lowercase)
    if schema is None:
        raise InputError(MISSING_INPUTS_MESSAGE)
    if (schema.low == schema.high).all():
        raise InputError(
            "No input varies, so the ranges are unknown. Give at least two example rows that span each "
            "input's range, or a schema."
        )
    return target.restrict_schema(schema)


def parse_optional_terms(terms: str | Terms | None, schema: Schema) -> Terms | None:
    if not isinstance(terms, str):
        return terms
    from unlogit.models.formula.effects import parse_terms

    return parse_terms(terms, schema)


def filter_explicit_options(**options: str | int | float | bool | None) -> dict[str, str | int | float | bool]:
    """Return the options that were passed: those that are neither None nor False."""
    return {name: value for name, value in options.items() if value is not None and value is not False}
