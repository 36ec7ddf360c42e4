"""Tables of steps for single numbers and for pairs of them, as an Explainable Boosting Machine has.

A descent takes about ten queries a box, and a table little more than one for each step. The tables become the
baseline of a sum of boxes, whose search then finds the levels, the missing values and whatever the tables missed.
"""

from dataclasses import replace

import numpy as np

from unlogit.inputs import domain
from unlogit.methods.term_discovery.line_scan import ScanLine
from unlogit.methods.term_discovery.sampler import DiscoverySampler
from unlogit.methods.term_discovery.score_dataset import ScoreProjection
from unlogit.methods.term_discovery.step_tables import tabulate_steps
from unlogit.methods.trees.identification import find_numeric_inputs
from unlogit.methods.trees.pair_tables import PairTables, find_pairs
from unlogit.methods.trees.scheduler import NO_ANSWER, Scheduler
from unlogit.methods.trees.score_decoder import ScoreDecoder
from unlogit.methods.trees.thresholds import replace_value
from unlogit.models.factors import Term
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.verification.context import RunContext

# An input has many steps if the answer changes across all but this many of this many intervals. Empirical.
_MAX_MISS_COUNT, _INTERVAL_COUNT = 1, 9
# Each spans this fraction of the examples' distinct values, and at least this many.
_INTERVAL_FRACTION, _MIN_INTERVAL_VALUE_COUNT = 1 / 48, 3
_INITIAL_POINT_COUNT = 3
# A table's value is a sum of a few answers' scores, each with the target's roundoff.
_SLACK_FACTOR = 8
# A default budget allows for this many parameters in each table of one input, and in each of two.
_MAIN_PARAMETER_COUNT, _PAIR_PARAMETER_COUNT = 15, 100


def has_many_steps(scheduler: Scheduler, decoder: ScoreDecoder, base_index: int) -> bool:
    """Test the input with the most distinct values."""
    schema, examples = scheduler.schema, scheduler.schema.dense_examples
    indices = np.flatnonzero(find_numeric_inputs(schema)).tolist()
    if not indices or decoder.quantiser.is_coarse or decoder.decode_scores(slice(1)).mid.shape[1] > 1:
        return False
    sample = examples if len(examples) else domain.sample_uniform(schema, 1000, np.random.default_rng(0))
    index = max(indices, key=lambda index: len(np.unique(sample[:, index])))
    values = np.unique(sample[np.isfinite(sample[:, index]), index])
    width, miss_count = max(_MIN_INTERVAL_VALUE_COUNT, int(_INTERVAL_FRACTION * len(values))), 0
    if len(values) < _INTERVAL_COUNT * width:
        return False
    for start in (np.linspace(0.1, 0.85, _INTERVAL_COUNT) * (len(values) - width)).astype(int).tolist():
        rows = [replace_value(scheduler.rows[base_index], index, value) for value in values[[start, start + width]]]
        pair = scheduler.query_rows(np.array(rows))
        miss_count += NO_ANSWER in pair or scheduler.have_same_answer(*pair.tolist())
        if miss_count > _MAX_MISS_COUNT:
            return False
    return True


def add_tables(context: RunContext, scheduler: Scheduler, decoder: ScoreDecoder, base_index: int) -> ScoreDecoder:
    """Return `decoder` with the tables through the base row as its baseline."""
    oracle, base_row = context.oracle, scheduler.rows[base_index].copy()
    indices = np.flatnonzero(find_numeric_inputs(scheduler.schema)).tolist()
    reserved_count = oracle.budget - scheduler.query_limit

    def raise_budget(parameter_count: int) -> None:
        oracle.raise_default_budget(parameter_count)
        scheduler.query_limit = oracle.budget - reserved_count

    raise_budget(_MAIN_PARAMETER_COUNT * len(indices))
    sampler = DiscoverySampler(oracle, scheduler.schema, context.options, context.rng, reserved_count)
    lines = [ScanLine(sampler, base_row, index) for index in indices]
    for line in lines:
        line.query_initial_points(_INITIAL_POINT_COUNT)
    scheduler.read_new_rows()
    decoder = replace(decoder, slack=_SLACK_FACTOR * decoder.slack)
    pairs = find_pairs(scheduler, decoder, base_index, indices)
    raise_budget(_MAIN_PARAMETER_COUNT * len(indices) + _PAIR_PARAMETER_COUNT * len(pairs))
    factors = tabulate_steps(lines, ScoreProjection(replace(decoder.hypothesis, is_clipped=False)), pairs).factors
    scheduler.read_new_rows()
    terms: list[Term] = [(factor,) for factor in factors if len(factor.knots) > 1]
    terms += PairTables(scheduler, decoder, base_index, factors, pairs).build_terms()
    weights = np.r_[0.0, np.ones(len(terms))][None]
    baseline = Model(Terms(scheduler.schema, terms), decoder.hypothesis.link, weights, oracle.get_answers().layout)
    return replace(decoder, baseline=baseline)
