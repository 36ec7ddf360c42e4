"""Other Python versions, for the tests that build their own environments."""

import subprocess
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
ENVIRONMENTS_DIRECTORY = REPOSITORY_ROOT / ".servers"


def find_python(version):
    return subprocess.check_output([REPOSITORY_ROOT / "scripts/find-python", version], text=True).strip()
