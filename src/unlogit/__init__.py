"""unlogit recovers a regression model's parameters from its answers alone, and says how sure it is.

This is the whole public API. Each name is imported on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unlogit import defences as defences
    from unlogit.exports import export as export
    from unlogit.inputs.input import Input as Input
    from unlogit.inputs.schema import Constraint as Constraint
    from unlogit.inputs.schema import Schema as Schema
    from unlogit.models.equation import equation as equation
    from unlogit.models.model import Model as Model
    from unlogit.models.points import points_table as points_table
    from unlogit.models.text_words import ignored_words as ignored_words
    from unlogit.models.text_words import strongest_words as strongest_words
    from unlogit.results.audit import Audit as Audit
    from unlogit.results.comparison import Comparison as Comparison
    from unlogit.results.exposure import Exposure as Exposure
    from unlogit.results.leak import Leak as Leak
    from unlogit.results.result import Result as Result
    from unlogit.results.result import Verdict as Verdict
    from unlogit.serialization.schema_file import read_schema as read_schema
    from unlogit.serialization.schema_file import write_schema as write_schema
    from unlogit.storage import load as load
    from unlogit.storage import save as save
    from unlogit.targets.http import Endpoint as Endpoint
    from unlogit.targets.local.program import Program as Program
    from unlogit.targets.local.sql_query import SqlQuery as SqlQuery
    from unlogit.targets.local.workbook import Workbook as Workbook
    from unlogit.utils.errors import InputError as InputError
    from unlogit.utils.errors import TargetError as TargetError
    from unlogit.utils.errors import UnlogitError as UnlogitError
    from unlogit.workflows.audit import audit as audit
    from unlogit.workflows.audit.clients import rank_clients as rank_clients
    from unlogit.workflows.compare import compare as compare
    from unlogit.workflows.deck import deck as deck
    from unlogit.workflows.fit import fit as fit
    from unlogit.workflows.recover import recover as recover

__version__ = "0.1.0"

_EXPORTS_BY_MODULE = {
    "results.audit": ("Audit",),
    "results.comparison": ("Comparison",),
    "models.equation": ("equation",),
    "utils.errors": ("InputError", "TargetError", "UnlogitError"),
    "results.exposure": ("Exposure",),
    "models.model": ("Model",),
    "models.points": ("points_table",),
    "results.leak": ("Leak",),
    "results.result": ("Result", "Verdict"),
    "inputs.input": ("Input",),
    "inputs.schema": ("Constraint", "Schema"),
    "models.text_words": ("ignored_words", "strongest_words"),
    "exports": ("export",),
    "serialization.schema_file": ("read_schema", "write_schema"),
    "storage": ("load", "save"),
    "targets.http": ("Endpoint",),
    "targets.local.program": ("Program",),
    "targets.local.sql_query": ("SqlQuery",),
    "targets.local.workbook": ("Workbook",),
    "workflows.audit": ("audit",),
    "workflows.audit.clients": ("rank_clients",),
    "workflows.compare": ("compare",),
    "workflows.deck": ("deck",),
    "workflows.fit": ("fit",),
    "workflows.recover": ("recover",),
}

__all__ = ["defences"]
__all__ += [name for names in _EXPORTS_BY_MODULE.values() for name in names]


def __getattr__(name: str) -> object:
    if name == "defences":
        return import_module(f"{__name__}.defences")
    for module_name, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
