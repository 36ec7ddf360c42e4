"""An MLflow signature, from an MLmodel file or as the server prints it in an error."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unlogit.targets.columns import Column
from unlogit.targets.tensors import Tensor, build_column, list_columns
from unlogit.utils.disk import FilePath
from unlogit.utils.encoding import open_text
from unlogit.utils.errors import InputError

_PRINTED_NAME = r"""(?:('[^']*'|"[^"]*"|\d+): |(?<=\[)|(?<=, ))"""
_PRINTED_COLUMN = re.compile(rf"{_PRINTED_NAME}(\w+) \((?:required|optional)\)")
_PRINTED_TENSOR = re.compile(rf"{_PRINTED_NAME}Tensor\('(\w+)', \(((?:-?\d{{1,9}},? ?)+)\)\)")
_DTYPES = {"long": "int64", "integer": "int32", "float": "float32", "double": "float64", "object": "str"}


@dataclass(frozen=True)
class Signature:
    """The inputs that a server or a file declares. If `tensors` is not empty, `columns` is derived from it."""

    columns: Sequence[Column] = ()
    tensors: Sequence[Tensor] = ()
    # The column labels of a table, which may be integers. Empty if the columns are unlabelled.
    labels: Sequence[str | int] = ()


def read_mlmodel(path: FilePath) -> Signature:
    import yaml

    with open_text(Path(path, "MLmodel") if Path(path).is_dir() else path) as file:
        try:
            entries = json.loads(yaml.safe_load(file)["signature"]["inputs"])
            if specs := [(entry.get("name", ""), entry["tensor-spec"]) for entry in entries if "tensor-spec" in entry]:
                return _build_tensor_signature([(name, spec["dtype"], spec["shape"]) for name, spec in specs])
            return _build_table_signature([(entry.get("name"), entry["type"]) for entry in entries])
        except yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError, RecursionError:
            raise InputError(
                f"{path} is not an MLmodel file with an input signature. Give example rows or a schema instead."
            ) from None


def parse_signature(message: str) -> Signature:
    """Parse the first signature in an MLflow error `message`, which may repeat it."""
    try:
        if matches := _find_first_list(_PRINTED_TENSOR, message):
            return _build_tensor_signature(
                [(ast.literal_eval(match[1] or "''"), match[2], re.findall(r"-?\d+", match[3])) for match in matches]
            )
        matches = _find_first_list(_PRINTED_COLUMN, message)
        return _build_table_signature([(ast.literal_eval(match[1] or "None"), match[2]) for match in matches])
    except SyntaxError, ValueError:
        return Signature()


def _find_first_list(pattern: re.Pattern[str], message: str) -> list[re.Match[str]]:
    matches = []
    for match in pattern.finditer(message):
        matches.append(match)
        if message.startswith("]", match.end()):
            break
    return matches


def _build_tensor_signature(specs: list[tuple[str, str, Any]]) -> Signature:
    tensors = [Tensor(name, _DTYPES.get(dtype, dtype), tuple(map(int, shape))) for name, dtype, shape in specs]
    return Signature(list_columns(tensors), tensors)


def _build_table_signature(specs: list[tuple[str | int | None, str]]) -> Signature:
    columns = [build_column(str(label), _DTYPES.get(dtype, dtype)) for label, dtype in specs]
    labels = [label for label, _ in specs if label is not None]
    if not any(isinstance(label, str) for label in labels):
        columns = [replace(column, name=f"x{index}", anonymous=True) for index, column in enumerate(columns)]
    return Signature(columns, labels=labels)
