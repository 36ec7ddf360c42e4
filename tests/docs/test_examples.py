"""Run the documentation's examples, and compare them with the documented output and exit codes."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unlogit
from unlogit.serve import Server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guide-*.md"))
EXAMPLE_PATTERN = re.compile(r"```python\n((?:(?!```).)*)```\n\n```text\n(.*?)```", re.DOTALL)
SCORING_SOURCE = """
from scipy.special import expit

def predict(rows, age=0.04):
    return expit(age * rows.age - 3e-5 * rows.income + 0.7 * (rows.region == "west") - 1)
"""


@pytest.fixture
def server_url(command):
    """Write the files that the guides refer to, and serve their model."""
    Path("scoring.py").write_text(SCORING_SOURCE)
    from scoring import predict

    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"age": rng.integers(18, 80, 80), "income": rng.uniform(1e4, 9e4, 80), "region": ["east", "west"] * 40}
    )
    rows.to_csv("rows.csv", index=False)
    rows.assign(probability=predict(rows), client=["shop"] * 78 + ["app"] * 2).to_csv("access.csv", index=False)
    unlogit.export(unlogit.recover(lambda x: predict(x, age=0.05), rows), "csv", "documented.csv")
    with Server(predict, rows, "round:2") as server:
        yield server.url


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE_PATTERN.search(page.read_text())], ids=lambda page: page.name
)
def test_python_examples_print_documented_output(page, server_url, capsys):
    for code, expected_output in EXAMPLE_PATTERN.findall(page.read_text()):
        exec(code, {})
        assert capsys.readouterr().out == expected_output


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_guide_commands_return_documented_exit_codes(page, server_url, command):
    lines = re.findall(r"^unlogit (.*?)(?:  # exits (\d))?$", page.read_text(), re.MULTILINE)
    assert lines
    for arguments, exit_code in lines:
        outcome = command(arguments.replace("$URL", server_url))
        assert outcome.code == int(exit_code or 0), (arguments, outcome)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.is_file()
        assert not anchor or re.search(rf"^#+ {anchor.replace('-', '.')}$", path.read_text(), re.I | re.M)
