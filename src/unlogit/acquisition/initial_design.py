"""The initial queries, made before the model or its kind of answer is known.

For precise answers, one step per input from an unsaturated row determines a plain model in d + 1 queries
(Tramèr et al. 2016). For coarse answers, a few diverse rows initialise the cutting-plane loop.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs import domain
from unlogit.inputs.batch import DeltaBatch
from unlogit.inputs.schema import Schema
from unlogit.models.terms import Terms
from unlogit.observation.hypothesis import enumerate_hypotheses
from unlogit.observation.intervals import compute_score_intervals
from unlogit.observation.quantiser import infer_quantiser
from unlogit.observation.units import guess_probability_unit
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Codes, Floats, Ints

# The widest score interval that qualifies a row as a base row, by kind of answer.
_MAX_BASE_SCORE_WIDTH = {"precise": 1e-10, "float32": 1e-4, "rounded": 4e-3}
# That limit is multiplied by this when the budget leaves no query to search for a better base row.
LOW_BUDGET_WIDTH_FACTOR = 1e7
# A step whose relative score width exceeds this is saturated, and is repeated with a shorter length.
_SATURATED_RELATIVE_WIDTH = 100
_MAX_BISECTION_COUNT = 14
# A target that gives the same answer to this many diverse rows is treated as constant. Empirical.
_MAX_EXPLORATION_ROW_COUNT = 2000


def choose_initial_row(schema: Schema, rng: np.random.Generator) -> Floats:
    """Return a row near the centre of the examples, jittered because answers to round numbers look rounded."""
    jitter = (schema.high - schema.low) * rng.uniform(-0.01, 0.01, len(schema))
    return np.asarray(
        domain.repair_rows(schema, (domain.compute_central_row(schema) + jitter * schema.continuous)[None])[0]
    )


def probe_missing_values(oracle: Oracle, base: Floats) -> Schema:
    """Return the schema with `missing=False` on each input whose missing value the target rejects.

    Costs one query per input that may be missing.
    """
    schema, inputs = oracle.schema, list(oracle.schema.inputs)
    for input_index in np.flatnonzero(schema.may_be_missing).tolist():
        probe_row = np.where(np.arange(len(base)) == input_index, np.nan, base)[None]
        if oracle.remaining_query_count and not oracle.probe_row(probe_row, "solve"):
            inputs[input_index] = replace(inputs[input_index], missing=False)
    return schema if tuple(inputs) == schema.inputs else replace(schema, inputs=inputs)


def query_initial_design(oracle: Oracle, terms: Terms, rng: np.random.Generator) -> None:
    """Query rows after the first until the dataset is large and varied enough to fit."""
    diverse_rows = _generate_diverse_rows(terms.schema, rng)
    base = _find_unsaturated_row(oracle, diverse_rows, len(terms))
    if base is not None and terms.is_linear_in_inputs:
        _query_coordinate_steps(oracle, terms.schema, base)
        return
    # For labels, random rows are at first as informative as selected rows, and they reveal the classes.
    min_query_count = max(8, min(len(terms) // 2, oracle.budget // 8))
    while oracle.remaining_query_count and oracle.query_count < _MAX_EXPLORATION_ROW_COUNT:
        previous_distinct_count = _count_distinct_answers(oracle)
        batch_size = max(min_query_count - oracle.query_count, oracle.query_count // 2, 4)
        rows = oracle.filter_unqueried(_take_rows(diverse_rows, batch_size))
        if not len(rows):
            return
        oracle.query_rows(rows, "identify")
        distinct_count = _count_distinct_answers(oracle)
        if distinct_count > 1 and (
            distinct_count in (previous_distinct_count, 2) or not _may_have_unseen_classes(oracle.get_answers())
        ):
            return


def compute_relative_score_widths(answers: Answers) -> Floats:
    """Return each answer's widest score interval under the first hypothesis, divided by `_MAX_BASE_SCORE_WIDTH`.

    A value of at most 1 qualifies the row as a base row. It is infinite if the answer does not bound the scores.
    """
    quantiser = infer_quantiser(answers.values, has_surplus_answers=False)
    hypotheses = enumerate_hypotheses(answers, quantiser, np.ones((len(answers), 1)))
    if (
        not hypotheses
        or hypotheses[0].link.output_kind == "labels"
        or (_is_partial_distribution(answers) and answers.labels is None)
    ):
        return np.full(len(answers), np.inf)
    if (answers.labels is not None and np.nanmin(answers.values) < 0.5) or answers.has_hidden_classes:
        return np.full(len(answers), np.inf)
    hypothesis = hypotheses[0]
    intervals = compute_score_intervals(hypothesis, hypothesis.interpret_answers(answers), quantiser)
    widths, interval_counts = np.zeros(len(answers)), np.bincount(intervals.rows, minlength=len(answers))
    np.maximum.at(widths, intervals.rows, intervals.high - intervals.low)
    if hypothesis.link.family == "identity":
        widths /= np.abs(answers.values).max() + 1e-300
    max_width = _MAX_BASE_SCORE_WIDTH[
        "rounded" if quantiser.is_coarse else "float32" if quantiser.is_float32 else "precise"
    ]
    # Among many classes, some are always in the tail of the link.
    if len(intervals) > 2 * len(answers) and not quantiser.is_coarse:
        max_width = max(max_width, 1e-7)
    return np.where(interval_counts > 0, widths / max_width, np.inf)


def compute_coordinate_steps(schema: Schema, base: Floats, fraction: Floats | float) -> tuple[Ints, Floats]:
    """Return one change to `base` per plain term, as input indices and new values.

    A numeric input moves `fraction` (a scalar, or one value per input) of the distance to its farther limit.
    """
    far_limits = np.where(schema.high - base >= base - schema.low, schema.high, schema.low)
    distances = (far_limits - base) * fraction
    stepped_row = domain.snap_rows(
        schema, base + np.where(schema.continuous, distances, np.sign(distances) * np.ceil(np.abs(distances)))
    )
    numeric_indices = np.flatnonzero(~schema.categorical & (stepped_row != base))
    discrete_changes = [
        (input_index, float(code))
        for input_index in np.flatnonzero(schema.categorical).tolist()
        for code in range(len(schema.inputs[input_index].levels))
        if code != base[input_index]
    ]
    discrete_changes += [(input_index, np.nan) for input_index in np.flatnonzero(schema.may_be_missing).tolist()]
    input_indices = np.r_[numeric_indices, [input_index for input_index, _ in discrete_changes]].astype(int)
    values = np.r_[stepped_row[numeric_indices], [value for _, value in discrete_changes]]
    if schema.constraints:
        is_constrained = np.abs(schema.inequalities[0]).sum(axis=0) > 0
        # A constraint can block one direction, so try both and keep the longer feasible step.
        for step_index in np.flatnonzero(is_constrained[input_indices] & ~np.isnan(values)):
            input_index = input_indices[step_index]
            trial_rows = np.tile(base, (2, 1))
            trial_rows[:, input_index] = values[step_index], 2 * base[input_index] - values[step_index]
            feasible_values = domain.repair_rows(schema, trial_rows, base)[:, input_index]
            values[step_index] = feasible_values[np.argmax(np.abs(feasible_values - base[input_index]))]
    return input_indices, values


def _query_coordinate_steps(oracle: Oracle, schema: Schema, base: Floats) -> None:
    """Query one step per term, and repeat saturated steps with a shorter length, at most twice."""
    quantiser = infer_quantiser(oracle.get_answers().values, has_surplus_answers=False)
    # Float64 has enough precision for short steps, which avoid saturation.
    fraction = 1.0 if quantiser.is_coarse or quantiser.is_float32 else 0.25
    needs_step = np.ones(len(schema), dtype=bool)
    for _ in range(3):
        input_indices, values = compute_coordinate_steps(schema, base, fraction)
        is_pending = needs_step[input_indices] & oracle.is_new(
            DeltaBatch.from_single_entries(base, input_indices, values)
        )
        if not is_pending.any():
            return
        answered_indices = oracle.query_rows(
            DeltaBatch.from_single_entries(base, input_indices[is_pending], values[is_pending]), "solve"
        )
        if not len(answered_indices):
            return
        relative_widths = compute_relative_score_widths(oracle.get_answers())[-len(answered_indices) :]
        saturated_indices = input_indices[is_pending][answered_indices][relative_widths > _SATURATED_RELATIVE_WIDTH]
        needs_step = np.isin(np.arange(len(schema)), saturated_indices)
        fraction /= 12


def _find_unsaturated_row(oracle: Oracle, diverse_rows: Iterator[Floats], term_count: int) -> Floats | None:
    """Return a row that qualifies as a base row, or None.

    Tries the first row, then a few of `diverse_rows`, then bisects between two rows with different answers.
    """
    for attempt in range(3 + _MAX_BISECTION_COUNT):
        if oracle.answer_count:
            dataset = oracle.get_dataset()
            has_missing_value = np.isnan(dataset.rows).any(axis=1)
            relative_widths = np.where(has_missing_value, np.inf, compute_relative_score_widths(dataset.answers))
            if relative_widths.min() <= (1 if oracle.remaining_query_count > term_count else LOW_BUDGET_WIDTH_FACTOR):
                return np.asarray(dataset.rows[np.argmin(np.maximum(relative_widths, 1))])
            if not _may_be_saturated(dataset.answers):
                return None
            values = dataset.answers.values
            classes = values.argmax(axis=1) if values.shape[1] > 1 else values[:, 0] > max(values.max() / 2, 0.25)
            if len(opposite_indices := np.flatnonzero(classes != classes[-1])):
                midpoint = domain.repair_rows(
                    oracle.schema, (dataset.rows[-1:] + dataset.rows[opposite_indices[-1]]) / 2
                )
                if not oracle.is_new(midpoint)[0]:
                    return None
                oracle.query_rows(midpoint, "identify")
                continue
        if attempt > 3 or not oracle.remaining_query_count:
            break
        oracle.query_rows(oracle.filter_unqueried(_take_rows(diverse_rows, 2**attempt)), "identify")
    return None


def _may_be_saturated(answers: Answers) -> bool:
    """Return whether every answer is a probability within 1e-3 of 0 or 1."""
    values = answers.values
    if answers.labels is not None or answers.layout.is_integer or np.isnan(values).any():
        return False
    probabilities = values / guess_probability_unit(answers)
    is_extreme = np.minimum(probabilities, 1 - probabilities) < 1e-3
    return bool(np.all((probabilities >= 0) & (probabilities <= 1) & is_extreme))


def _count_distinct_answers(oracle: Oracle) -> int:
    """Count the classes seen if the answers name classes, else the distinct answers."""
    if not oracle.answer_count:
        return 0
    answers = oracle.get_answers()
    if _may_have_unseen_classes(answers):
        return max(len(answers.layout.classes), min(answers.distinct_count, 2))
    return answers.distinct_count


def _may_have_unseen_classes(answers: Answers) -> bool:
    return answers.labels is not None or _is_partial_distribution(answers)


def _is_partial_distribution(answers: Answers) -> bool:
    """Return whether some mapping of class probabilities sums to less than 1 (or 100%)."""
    totals = answers.values.sum(axis=1)
    return answers.layout.shape == "mapping" and not np.all(totals > 0.9999 * guess_probability_unit(answers))


def _take_rows(rows: Iterator[Floats], row_count: int) -> Codes:
    return np.array(list(islice(rows, row_count)))


def _generate_diverse_rows(schema: Schema, rng: np.random.Generator) -> Iterator[Floats]:
    """Interleave random corners with the examples, farthest from the centre first.

    Once the examples are exhausted, uniform rows and opposite corners replace them.
    """
    examples = schema.dense_examples[domain.is_in_domain(schema, schema.dense_examples)]
    squared_distances = np.nansum(
        ((examples - domain.compute_central_row(schema)) / np.maximum(schema.high - schema.low, 1e-300)) ** 2, axis=1
    )
    remaining_examples = iter(examples[np.argsort(-squared_distances, kind="stable")])
    while True:
        corner = domain.sample_corners(schema, 1, rng)
        yield next(remaining_examples, domain.sample_uniform(schema, 1, rng)[0])
        yield corner[0]
        yield next(remaining_examples, domain.repair_rows(schema, schema.low + schema.high - corner)[0])
