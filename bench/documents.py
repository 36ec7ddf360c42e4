"""Reading documented models of usual size and ten times that, through the library and the command."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from unlogit.importers.documents import read_document
from unlogit.inputs.schema import infer_schema

INPUT_COUNTS = (20, 200)
ROW_COUNT = 2000
LEVELS = ("north", "south", "east", "west")


def write_documents(directory, input_count):
    """Write a statsmodels summary, R's table of the same model and an optbinning card. Return the rows."""
    rng = np.random.default_rng(input_count)
    numeric_names, category_names = ([f"{prefix}{index}" for index in range(input_count // 2)] for prefix in "xc")
    rows = pd.DataFrame(
        {name: rng.lognormal(3, 0.5, ROW_COUNT).round(2) for name in numeric_names}
        | {name: rng.choice(LEVELS, ROW_COUNT) for name in category_names}
    )
    rows.to_csv(directory / "rows.csv", index=False)
    formula = " + ".join([*(f"np.log({name})" for name in numeric_names), *category_names])
    fit = smf.ols(f"y ~ {formula}", rows.assign(y=rng.normal(size=ROW_COUNT))).fit()
    (directory / "summary.txt").write_text(str(fit.summary()))
    r_names = fit.params.index.str.replace(r"np\.|\[T\.|\]", "", regex=True)
    fit.params.set_axis(r_names).to_csv(directory / "r_table.csv", header=["Estimate"])
    intervals = pd.IntervalIndex.from_breaks([-np.inf, *np.arange(10.5, 40, 4), np.inf], closed="left").astype(str)
    bins = [(name, text) for name in numeric_names for text in (*intervals, "Special", "Missing")]
    bins += [(name, text) for name in category_names for text in ("['north' 'east']", "['south' 'west']", "Missing")]
    card = pd.DataFrame(bins, columns=["Variable", "Bin"]).assign(Points=rng.integers(0, 60, len(bins)))
    card.to_csv(directory / "card.csv", index=False)
    return rows


def run_benchmark():
    for input_count in INPUT_COUNTS:
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            schema = infer_schema(write_documents(directory, input_count))
            for file_name in ("summary.txt", "r_table.csv", "card.csv"):
                read_document(directory / file_name, schema)  # so that imports are not measured
                start = time.process_time()
                term_count = len(read_document(directory / file_name, schema).model.terms)
                case = f"{file_name}, {input_count} inputs, {term_count:,} terms"
                yield build_table_row(f"{case}, library", "", f"{1000 * (time.process_time() - start):.0f} ms")
            arguments = [*UNLOGIT, "compare", "card.csv", "card.csv", "--data", "rows.csv"]
            seconds, megabytes, _ = measure_process(arguments, directory)
            case = f"card.csv against itself, {input_count} inputs, command"
            yield build_table_row(case, "", f"{seconds:.1f} s, {megabytes:,.0f} MB")
