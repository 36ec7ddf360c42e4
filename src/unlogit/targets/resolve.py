"""Resolution of the `target` argument to a `Target`."""

import importlib
import os.path
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from unlogit.models.model import Model
from unlogit.results.result import Result
from unlogit.targets.function import FunctionTarget, wrap_estimator
from unlogit.targets.interface import Target
from unlogit.targets.model_file import open_model_file
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.keys import mask_keys

_WORKBOOK = re.compile(r".+?\.(?:xls[xmb]?|ods)#.*", re.IGNORECASE)


class LocalOptions(NamedTuple):
    """The settings of a program, query or workbook that a string names."""

    timeout: float | None = None
    batch_size: int | None = None
    cells: Mapping[str, str] | None = None


def resolve_target(
    target: Any,
    per_record: bool = False,
    name: str | None = None,
    trusted_types: Sequence[str] = (),
    local_options: LocalOptions | None = None,
) -> Target:
    """Accept a function, estimator, model, result or endpoint, or a string in the command line's TARGET syntax."""
    if isinstance(target, Target):
        return target
    if isinstance(target, str | Path):
        trusted_types = [trusted_types] if isinstance(trusted_types, str) else trusted_types
        return _resolve_string(str(target), _TextOptions(per_record, trusted_types, local_options or LocalOptions()))
    if isinstance(target, Result):
        target = target.model
    if isinstance(target, Model):
        return FunctionTarget(target, name=name or repr(target), classes=target.layout.classes)
    if hasattr(target, "predict_proba") or hasattr(target, "predict"):
        return wrap_estimator(target, name)
    if callable(target):
        return FunctionTarget(target, per_record, name)
    raise InputError(
        f"target must be a function, a fitted estimator or an unlogit.Endpoint, got {shorten_repr(target, 80)}."
    )


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_local_target(text: str) -> bool:
    """Whether `text` names a program, a SQL query or a workbook's cell, whatever suffix it ends in."""
    return not is_url(text) and any(TARGET_KINDS[kind].matches(text) for kind in ("program", "sql", "workbook"))


class _TextOptions(NamedTuple):
    per_record: bool
    trusted_types: Sequence[str]
    local: LocalOptions


class TargetKind(NamedTuple):
    """A kind of target that a string can name."""

    # How the error for an unknown target lists it.
    description: str
    matches: Callable[[str], bool]
    open_target: Callable[[str, _TextOptions], Target]


def _open_endpoint(url: str, _: _TextOptions) -> Target:
    from unlogit.targets.http import Endpoint

    return Endpoint(url)


def _open_result(directory: str, _: _TextOptions) -> Target:
    from unlogit.serialization.run_directory import read_result

    return resolve_target(read_result(Path(directory)), name=directory)


def _open_program(command: str, options: _TextOptions) -> Target:
    from unlogit.targets.local.program import Program

    return Program(command, timeout=options.local.timeout, batch_size=options.local.batch_size)


def _open_sql_query(path: str, options: _TextOptions) -> Target:
    from unlogit.targets.local.sql_query import SqlQuery

    return SqlQuery(path, timeout=options.local.timeout, batch_size=options.local.batch_size)


def _open_workbook(reference: str, options: _TextOptions) -> Target:
    from unlogit.targets.local.workbook import Workbook

    return Workbook(reference, options.local.cells, timeout=options.local.timeout, batch_size=options.local.batch_size)


def _open_model_file(path: str, options: _TextOptions) -> Target:
    if _WORKBOOK.fullmatch(f"{path}#"):
        return _open_workbook(path, options)  # its error asks for the answer cell
    target = open_model_file(Path(path), options.trusted_types)
    target.source_path = Path(path)
    return target


# In order of precedence. To add a kind, implement `Target` and list it here.
TARGET_KINDS = {
    "url": TargetKind("a URL (starting with http:// or https://)", is_url, _open_endpoint),
    "program": TargetKind("cmd:PROGRAM", lambda text: text.startswith("cmd:"), _open_program),
    "result": TargetKind("a run directory", os.path.isdir, _open_result),
    "sql": TargetKind("a .sql file", lambda text: text.lower().endswith(".sql"), _open_sql_query),
    "workbook": TargetKind("book.xlsx#CELL", lambda text: bool(_WORKBOOK.fullmatch(text)), _open_workbook),
    "model file": TargetKind("an existing model file", os.path.isfile, _open_model_file),
    "function": TargetKind(
        "module:function",
        lambda text: bool(re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", text)),
        lambda text, options: resolve_target(_import_attribute(text), options.per_record, text),
    ),
}


def _resolve_string(text: str, options: _TextOptions) -> Target:
    for kind in TARGET_KINDS.values():
        if kind.matches(text):
            return kind.open_target(text, options)
    *descriptions, last_description = (kind.description for kind in TARGET_KINDS.values())
    # "@" and "?" can introduce the credentials of a mistyped URL, and " -" those of a command.
    detail = "" if re.search(r"[@?]| -", text) else f": {shorten_repr(mask_keys(text))}"
    raise InputError(f"The target is not {', '.join(descriptions)} or {last_description}{detail}. Check its spelling.")


def _import_attribute(text: str) -> Any:
    module, _, attribute = text.partition(":")
    if "" not in sys.path:
        sys.path.insert(0, "")  # as `python -m` does, so that a module in the working directory is found
    try:
        return reduce(getattr, attribute.split("."), importlib.import_module(module.removesuffix(".py")))
    except (Exception, SystemExit) as error:  # importing runs the user's code
        raise InputError(
            f"Cannot load {text}: {type(error).__name__}: {error}. "
            "Run from the module's directory, and check the module and function names."
        ) from error
