"""Probes that share rows get the same effects as probes that are queried singly, for fewer queries."""

import numpy as np
import pytest

from unlogit.methods.term_discovery.subset_sums import Probe, group_probes, measure_effects, measure_in_chains

INPUT_COUNT, VALUE_COUNT = 16, 20


def plant_probes(unlikely_fraction):
    """Return the true effects by input and value, and a probe for each. Value 0 is the anchor's."""
    rng = np.random.default_rng(0)
    likely = rng.normal(size=(INPUT_COUNT, VALUE_COUNT, 2))
    is_unlikely = rng.random(likely.shape[:2]) < unlikely_fraction
    table = np.where(is_unlikely, rng.normal(size=is_unlikely.shape), likely[..., 1])
    table[:, 0] = 0
    cells = [(index, value) for index in range(INPUT_COUNT) for value in range(1, VALUE_COUNT)]
    return table, {Probe({index: value}, tuple(likely[index, value])): table[index, value] for index, value in cells}


@pytest.mark.parametrize(
    ("measure", "group_size", "unlikely_fraction", "max_queries_per_probe"),
    [
        (measure_effects, 8, 0.02, 0.3),
        (measure_effects, 8, 1, 1),
        (measure_in_chains, 16, 0.5, 0.85),
        (measure_in_chains, 16, 1, 1),
    ],
)
def test_effects_are_exact(measure, group_size, unlikely_fraction, max_queries_per_probe):
    (table, expected), row_counts = plant_probes(unlikely_fraction), []

    def query_effects(rows):
        row_counts.append(len(rows))
        return table[np.arange(INPUT_COUNT), rows.astype(int)].sum(axis=1), np.full(len(rows), 1e-13)

    effects = measure(np.zeros(INPUT_COUNT), group_probes(expected, group_size), query_effects)
    assert {probe: effect.value for probe, effect in effects.items()} == pytest.approx(expected, abs=1e-11)
    assert sum(row_counts) <= max_queries_per_probe * len(expected)


@pytest.mark.parametrize("measure", [measure_effects, measure_in_chains])
def test_a_refused_probe_costs_no_other_its_effect(measure):
    table, expected = plant_probes(0.5)
    table[3, 5] = np.nan

    def query_effects(rows):
        return table[np.arange(INPUT_COUNT), rows.astype(int)].sum(axis=1), np.full(len(rows), 1e-13)

    effects = measure(np.zeros(INPUT_COUNT), group_probes(expected, 8), query_effects)
    expected = {probe: effect for probe, effect in expected.items() if probe.changes != {3: 5}}
    assert {probe: effect.value for probe, effect in effects.items()} == pytest.approx(expected, abs=1e-11)


def test_interacting_inputs_never_share_a_row():
    groups = group_probes(plant_probes(0)[1], INPUT_COUNT, pairs=[(2, 7)])
    assert not any({2, 7} <= {index for probe in group for index in probe.changes} for group in groups)
