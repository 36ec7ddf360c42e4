"""Processor time to read, export and recover a PMML scorecard, at a usual size and at ten times that."""

import tempfile
import time
from pathlib import Path

import numpy as np

import unlogit
from bench.cases import build_table_row
from bench.commands import UNLOGIT, measure_process
from support.pmml import build_characteristic, build_document, build_element, build_interval, build_predicate
from unlogit.importers.pmml import read_pmml
from unlogit.inputs.domain import sample_uniform
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.models.terms import Terms

INPUT_COUNTS = (30, 300)
EDGES = np.arange(10, 100, 10)


def write_scorecard(path, input_count, rng):
    """Write a card with 10 bins for each input, and return its schema and its points, (inputs, bins)."""
    schema = Schema([Input(f"x{index}", high=100) for index in range(input_count)])
    points, characteristics = rng.integers(0, 50, (input_count, len(EDGES) + 1)), []
    for name, row in zip(schema.names, points.tolist(), strict=True):
        predicates = [*(build_predicate(name, "lessThan", edge) for edge in EDGES), "<True/>"]
        characteristics.append(build_characteristic(name, *zip(predicates, row, strict=True)))
    values = dict.fromkeys(schema.names, build_interval("closedClosed", 0, 100))
    path.write_text(
        build_document(schema, "Scorecard", build_element("Characteristics", *characteristics), values=values)
    )
    return schema, points


def measure_call(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def run_benchmark():
    rng = np.random.default_rng(0)
    for input_count in INPUT_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            card_path, copy_path, logit_path = (Path(directory, f"{name}.pmml") for name in ("card", "copy", "logit"))
            schema, points = write_scorecard(card_path, input_count, rng)
            rows = sample_uniform(schema, 1000, rng)
            expected = points[np.arange(input_count), np.digitize(rows, EDGES)].sum(axis=1)
            card, read_seconds = measure_call(read_pmml, card_path, schema)
            _, export_seconds = measure_call(unlogit.export, card.model, "pmml", copy_path)
            copy, copy_seconds = measure_call(read_pmml, copy_path, schema)
            is_exact = all(np.array_equal(item.model(rows), expected) for item in (card, copy))
            yield build_table_row(
                f"PMML scorecard, {input_count} inputs × 10 bins: read; export; read the export",
                "exact on 1,000 rows",
                f"{read_seconds:.2f} s; {export_seconds:.2f} s; {copy_seconds:.2f} s",
                is_exact,
            )
            weights = rng.normal(0, 0.002, (1, input_count + 1))
            unlogit.export(Model(Terms.from_schema(schema), LINKS["logit"], weights), "pmml", logit_path)
            seconds, megabytes, _ = measure_process([*UNLOGIT, "recover", logit_path.name], directory)
            yield build_table_row(
                f"`unlogit recover model.pmml`, logistic, {input_count} inputs",
                "",
                f"{seconds:.1f} s, {megabytes:.0f} MB",
            )
