"""The package as a user gets it: built, installed outside the checkout, and run there."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.pythons import find_python

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]


def run_command(*command, cwd):
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("version", ["3.14", "3.15"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_package_installs_and_runs_demo(tmp_path, source, version):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(*UV, "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run_command(*UV, "venv", "--python", find_python(version), "env", cwd=tmp_path)
    run_command(*UV, "pip", "install", "--python", "env/bin/python", requirement, cwd=tmp_path)
    output = run_command(tmp_path / "env/bin/unlogit", "demo", "--out", "run", cwd=tmp_path)
    assert "Verdict: recovered" in output
    assert (tmp_path / "run/report.html").is_file()
    assert list(tmp_path.glob("env/lib/*/site-packages/unlogit/py.typed"))
