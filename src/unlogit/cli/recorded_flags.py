"""The flags that a result does not record, for the report's command. None of them can hold a credential."""

from os.path import exists, isfile
from typing import Any

from unlogit.cli import flags

_SERVER_FIELDS = ("request", "protocol", "method", "rate", "concurrency", "batch_size", "mlmodel")

type _Flags = dict[str, str | bool | list[str]]


def record_flags(positional_arguments: list[str], **values: Any) -> _Flags:
    recorded: _Flags = {"": positional_arguments}
    for name, value in values.items():
        if value is not None:
            flag = f"--{name.replace('_', '-')}"
            recorded[flag] = value if isinstance(value, bool | list) else str(value)
    return recorded


def record_target_flags(
    names_by_spec: list[tuple[str, str]], inputs: flags.InputOptions, server: flags.ServerOptions, **values: Any
) -> _Flags:
    """A target is recorded as typed if it is a path, and otherwise by its name, which has no credentials."""
    return record_flags(
        [spec if exists(spec) else name for spec, name in names_by_spec],
        **{name: value for name, value in vars(inputs).items() if name != "cells"},  # the result records those
        **{name: getattr(server, name) for name in _SERVER_FIELDS},
        template=server.template if server.template and isfile(server.template) else None,
        **values,
    )
