"""Export a model in formats that run without unlogit. To add one, write its `encode_model` and list it here."""

from importlib import import_module
from pathlib import Path

from unlogit.exports.rounding import RoundedModel
from unlogit.models.description import describe_model
from unlogit.models.expansion import expand_piecewise_factors
from unlogit.models.model import Model
from unlogit.results.result import Bounds, Result
from unlogit.utils.disk import FilePath, write_atomically
from unlogit.utils.errors import InputError, shorten_repr

# Each format's module, and the function in it that serialises a model.
_ENCODERS = {
    "onnx": ("onnx_graph", "encode_model"),
    "onnx-float32": ("onnx_graph", "encode_model_float32"),
    "skops": ("estimator", "encode_model"),
    "python": ("python_source", "encode_model"),
    "pmml": ("pmml_document", "encode_model"),
    "sql": ("sql_query", "encode_model"),
}
_TABLE_FORMATS = ("csv", "xlsx")
_ROUNDING_FORMATS = ("python", "sql", "onnx", "onnx-float32")
FORMATS = (*_ENCODERS, *_TABLE_FORMATS)


def export(
    source: Result | Model,
    to: str,
    output: FilePath,
    overwrite: bool = False,
    *,
    dialect: str | None = None,
    rounded: bool = False,
) -> None:
    """Write a model in the format `to`. An existing file with other content is replaced only with `overwrite`.

    `dialect` names the engine for "sql", such as "bigquery". With `rounded`, the export also rounds as the target does.
    """
    model, bounds = (source.model, source.bounds) if isinstance(source, Result) else (source, None)
    if to not in FORMATS:
        raise InputError(f"There is no format {shorten_repr(to)}. Use one of {', '.join(FORMATS)}.")
    if dialect is not None and to != "sql":
        raise InputError(f"dialect applies only to the format sql, not to {to}. Leave it out, or export to sql.")
    if model.schema.container == "text" and to not in ("python", *_TABLE_FORMATS):
        raise InputError(f"A model of texts cannot be exported to {to}. Use python, csv or xlsx.")
    if rounded:
        model = _add_rounding(source, to)
    if to in _TABLE_FORMATS:
        _write_table(model, bounds, to, output, overwrite)
        return
    module_name, function_name = _ENCODERS[to]
    try:
        encode_model = getattr(import_module(f"{__name__}.{module_name}"), function_name)
    except ModuleNotFoundError as error:
        extra = to.partition("-")[0]
        raise InputError(f"Exporting to {to} needs {error.name}. Install unlogit with [{extra}].") from error
    description = (
        source.sentence()
        if isinstance(source, Result)
        else f"{describe_model(model).capitalize()}. {model.describe_score()}".strip()
    )
    options = {} if dialect is None else {"dialect_name": dialect}
    write_atomically(output, encode_model(model, f"Exported by unlogit. {description}", **options), overwrite)


def _add_rounding(source: Result | Model, to: str) -> Model:
    if not isinstance(source, Result):
        raise InputError("rounded needs a result, since a model does not know how its target rounds. Pass the result.")
    if not source.observation_model.is_rounded or source.model.family.output_kind == "labels":
        return source.model
    if to not in _ROUNDING_FORMATS:
        raise InputError(f"The format {to} cannot round. Leave out rounded, or use {', '.join(_ROUNDING_FORMATS)}.")
    return RoundedModel.from_result(source)


def _write_table(model: Model, bounds: Bounds | None, to: str, output: FilePath, overwrite: bool) -> None:
    from unlogit.importers.coefficient_table import write_coefficients

    if to == "xlsx" and Path(output).suffix.lower() != ".xlsx":
        raise InputError(f"output must end in .xlsx for the format xlsx, got {output}. Rename the output file.")
    expanded_model = expand_piecewise_factors(model)
    write_coefficients(expanded_model, bounds if expanded_model is model else None, output, overwrite)
