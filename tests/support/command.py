"""Running the CLI in the test process."""

import shlex
import sys
from dataclasses import dataclass

import pytest

from unlogit.cli.main import main


@dataclass
class CommandResult:
    code: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """A function that runs `unlogit ARGUMENTS` in an empty working directory that is on `sys.path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run_command(arguments):
        monkeypatch.setattr(sys, "argv", ["unlogit", *shlex.split(arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    yield run_command
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)
