"""docs/files.md names every top-level key of the stored documents."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each is listed once for all the documents.
SHARED_KEYS = {"format", "version", "summary", "notes"}
COMMANDS = {
    "result.json": "recover scoring:predict --data rows.csv",
    "audit.json": "audit scoring:predict --data rows.csv --time-limit 0.1",
    "clients.json": "fit log.csv --answer score --by client",
    "comparison.json": "compare scoring:predict scoring:predict --data rows.csv --rows-only",
}


@pytest.mark.parametrize("file_name", COMMANDS)
def test_every_stored_key_is_documented(file_name, command):
    Path("scoring.py").write_text("def predict(rows):\n    return 0.37 * rows.x\n")
    Path("rows.csv").write_text("x\n0.5\n9.5\n")
    Path("log.csv").write_text("x,score,client\n" + "".join(f"{x / 7},{0.37 * x / 7},a\n" for x in range(30)))
    command(f"{COMMANDS[file_name]} --out run")
    section = (ROOT / "docs/files.md").read_text().partition(f"## {file_name}\n")[2].partition("\n## ")[0]
    documented_keys = SHARED_KEYS | set(re.findall(r"`(\w+)`", section))
    assert set(json.loads(Path("run", file_name).read_text())) <= documented_keys
