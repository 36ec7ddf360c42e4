"""Bin edges: bracketing them from existing answers, and bisecting the brackets down to adjacent values."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.interval_regression import TermFit, fit_terms
from unlogit.methods.term_discovery.sampler import DiscoverySampler, UnresolvedEdge, choose_bisection_value
from unlogit.methods.term_discovery.score_dataset import ScoreDataset, ScoreProjection
from unlogit.methods.term_discovery.search_terms import SearchFactor, SearchTerm
from unlogit.methods.term_discovery.shapes import build_step, find_shortest_decimal, list_steps, substitute_steps
from unlogit.models.factors import Bin
from unlogit.utils.arrays import Codes, Floats, Ints, Mask

# An answer excludes one side of an edge if it misses that side's score by this fraction of the jump. Empirical.
_EXCLUSION_MARGIN = 0.15
# A predicted score explains an answer if it is within this fraction of the smallest gap between predictions.
_COARSE_MATCH_TOLERANCE = 0.5  # at most half, so that the prediction is the nearest one
_PRECISE_MATCH_TOLERANCE = 1e-3  # empirical
# The most edges that one row probes. Every subset of their jumps must have a distinct sum.
_MAX_EDGES_PER_ROW = 6
_BASE_ROW_COUNT = 32
# Scores are distinguishable if they are this many half-widths apart: one interval width, plus a margin.
_MIN_SEPARATION = 3
# The bisection of a bracket stops after this many consecutive ambiguous answers.
_MAX_AMBIGUOUS_ANSWER_COUNT = 4
# A round of at most this many rows also probes the quartiles of brackets of this many integers, if this many queries
# are left. That takes half as many round trips and a half more queries. Empirical.
_MAX_QUARTERED_PROBE_COUNT, _MIN_QUARTERED_WIDTH, _MIN_QUARTERING_BUDGET = 6, 16, 500


@dataclass(eq=False)
class EdgeBracket:
    """`step` is 0 at `low` and 1 at `high`."""

    step: Bin
    low: float
    high: float
    ambiguous_count: int = 0

    def choose_probe_value(self, schema: Schema) -> float | None:
        return choose_bisection_value(schema, self.step.input_index, self.low, self.high)

    def is_open(self, schema: Schema) -> bool:
        return self.ambiguous_count < _MAX_AMBIGUOUS_ANSWER_COUNT and self.choose_probe_value(schema) is not None


@dataclass(frozen=True, eq=False)
class _Probe:
    """A row that bisects `brackets`, with the predicted score for each combination of their steps' states."""

    row: Floats
    brackets: list[EdgeBracket]
    predicted_scores: Floats


def choose_step_between(schema: Schema, input_index: int, low: float, high: float) -> Bin:
    """Return the step that is 0 at `low` and 1 at `high` and whose edge is the shortest decimal."""
    if not schema.continuous[input_index]:
        return build_step(input_index, float(np.clip(np.ceil(find_shortest_decimal(low + 1, high)), low + 1, high)))
    edge = find_shortest_decimal(low, high)
    if choose_bisection_value(schema, input_index, low, high) is None:
        # x > low and x >= high are equivalent here. Prefer the inclusive edge unless `low` is much shorter to write.
        is_float32 = schema.float32_mask[input_index]
        low_length, high_length = (len(str(np.float32(value) if is_float32 else value)) for value in (low, high))
        edge = low if low_length + 2 < high_length else high
    return build_step(input_index, edge, includes_edge=edge > low)


def find_edge_brackets(fit: TermFit) -> list[EdgeBracket]:
    """Return, for each step, the interval of edge positions that minimises the loss on the existing answers."""
    dataset, brackets = fit.dataset, []
    for step in list_steps(fit.terms):
        x = dataset.rows[:, step.input_index]
        jumps, is_on = _compute_jumps(fit, step), step(x) > 0
        variance = (0.0 if fit.is_feasible else fit.misfit**2) + (_EXCLUSION_MARGIN * jumps) ** 2 + 1e-300
        loss_if_off, loss_if_on = (
            dataset.compute_violations(fit.scores + jumps * (state - is_on)) ** 2 / variance for state in (0.0, 1.0)
        )
        values, value_indices = np.unique(x[np.isfinite(x)], return_inverse=True)
        # losses[i] is the loss, up to a constant, with the edge between values[i] and values[i + 1].
        losses = np.cumsum(np.bincount(value_indices, (loss_if_off - loss_if_on)[np.isfinite(x)]))[:-1]
        current_index = int(np.clip(np.sum(step(values) == 0) - 1, 0, len(losses) - 1))
        best_index = current_index if losses[current_index] <= losses.min() + 1 else int(np.argmin(losses))
        excluded = np.r_[-1, np.flatnonzero(losses > losses[best_index] + 1), len(losses)]
        low, high = values[excluded[excluded < best_index].max() + 1], values[excluded[excluded > best_index].min()]
        brackets.append(EdgeBracket(step, float(low), float(high)))
    return brackets


def refit_edges(fit: TermFit) -> TermFit:
    """Move each edge into its bracket, unless that raises the cost. Makes no query."""
    terms = _move_steps_into_brackets(fit, find_edge_brackets(fit))
    trial = fit if terms == list(fit.terms) else fit.refit_terms(terms)
    return fit if fit.has_lower_cost(trial) else trial


def bisect_edges(sampler: DiscoverySampler, projection: ScoreProjection, fit: TermFit) -> TermFit:
    """Bisect every bracket, several per query. An answer that no combination of states explains narrows nothing."""
    brackets, schema = find_edge_brackets(fit), sampler.schema
    sampler.unresolved_edges = [
        UnresolvedEdge(bracket.step.input_index, bracket.low, bracket.high) for bracket in brackets
    ]
    base_rows = sampler.sample_rows(_BASE_ROW_COUNT, fit)
    sampler.unresolved_edges = []
    while sampler.remaining_query_count and (pending := [bracket for bracket in brackets if bracket.is_open(schema)]):
        halves = _split_wide_brackets(pending, schema)
        probes = _plan_probes(fit, pending, sampler.rng.permutation(base_rows))
        if len(probes) <= _MAX_QUARTERED_PROBE_COUNT and sampler.remaining_query_count > _MIN_QUARTERING_BUDGET:
            probes += _plan_probes(fit, [half for pair in halves.values() for half in pair], base_rows)
        sampler.query_rows(np.array([probe.row for probe in probes]))
        dataset = sampler.build_dataset(projection)
        for probe in probes:
            is_equal = (dataset.rows == probe.row) | (np.isnan(probe.row) & np.isnan(dataset.rows))
            _narrow_brackets(probe, dataset.select_rows(np.flatnonzero(is_equal.all(axis=1))[:1]))
        for bracket, (lower, upper) in halves.items():
            half = lower if bracket.low < lower.high else upper
            if bracket.ambiguous_count == 0:
                bracket.low, bracket.high = max(bracket.low, half.low), min(bracket.high, half.high)
    terms = _move_steps_into_brackets(fit, brackets)
    refitted = fit_terms(sampler.build_dataset(projection), terms)
    # If the refit is infeasible, the previous weights still identify the outlying rows.
    return refitted if refitted.is_feasible else replace(fit, terms=tuple(terms))


def _split_wide_brackets(brackets: list[EdgeBracket], schema: Schema) -> dict[EdgeBracket, list[EdgeBracket]]:
    """Return the two halves of each wide bracket of an integer input. Probing them too saves a round trip."""
    halves = {}
    for bracket in brackets:
        is_wide = not schema.continuous[bracket.step.input_index] and bracket.high - bracket.low >= _MIN_QUARTERED_WIDTH
        if is_wide and not bracket.ambiguous_count and (middle := bracket.choose_probe_value(schema)) is not None:
            pair = [replace(bracket, high=middle), replace(bracket, low=middle)]
            if all(half.is_open(schema) for half in pair):
                halves[bracket] = pair
    return halves


def _plan_probes(fit: TermFit, pending: list[EdgeBracket], base_rows: Codes) -> list[_Probe]:
    """Return rows that together probe each bracket once. Empties `pending`."""
    schema, probes, predictor = fit.dataset.schema, [], _StatePredictor(fit, base_rows)
    while pending:
        probe: _Probe | None = None
        rows, is_confounded = base_rows, np.zeros(len(pending), dtype=bool)
        jumps = predictor.list_constant_jumps(pending)
        for index, bracket in enumerate(list(pending)):
            included = [] if probe is None else probe.brackets
            if len(included) >= _MAX_EDGES_PER_ROW:
                break
            if is_confounded[index] or any(
                bracket.ambiguous_count or other.ambiguous_count or bracket.step.input_index == other.step.input_index
                for other in included
            ):
                continue
            trial_rows = rows.copy()
            trial_rows[:, bracket.step.input_index] = bracket.choose_probe_value(schema)
            scores = predictor.predict_state_scores(trial_rows, [*included, bracket])
            min_gaps = np.diff(np.sort(scores, axis=1), axis=1).min(axis=1)
            half_widths = fit.dataset.interpolate_half_widths(scores).max(axis=1)
            separation = min_gaps / half_widths * domain.is_in_domain(schema, trial_rows)
            if not included or separation.max() > _MIN_SEPARATION:
                # After an ambiguous answer, vary the base row: take the first adequate one, not the best one again.
                if bracket.ambiguous_count:
                    row_index = int(np.argmax(separation >= min(_MIN_SEPARATION, separation.max())))
                else:
                    row_index = int(np.argmax(separation))
                rows, probe = trial_rows, _Probe(trial_rows[row_index], [*included, bracket], scores[row_index])
                pending.remove(bracket)
                is_confounded = predictor.find_confounded_jumps(jumps, probe.brackets)
        if probe is not None:
            probes.append(probe)
    return probes


class _StatePredictor:
    """Predicts rows that differ from `base_rows` in a few inputs, by evaluating only the terms that read those."""

    def __init__(self, fit: TermFit, base_rows: Codes) -> None:
        self._fit = fit
        self._base_contributions = self._compute_contributions(base_rows, np.arange(len(fit.terms)), [])
        # Shape (inputs, terms).
        self._is_read = np.zeros((len(fit.dataset.schema), len(fit.terms)), dtype=bool)
        for term_index, term in enumerate(fit.terms):
            self._is_read[[index for factor in term for index in factor.input_indices], term_index] = True
        interacting = {factor for term in fit.terms if len(term) > 1 for factor in term}
        self._constant_jumps = {
            term[0]: weight
            for term, weight in zip(fit.terms, fit.weights.tolist(), strict=True)
            if term and term[0] not in interacting
        }
        self._min_gap = _MIN_SEPARATION * min(fit.dataset.half_widths.min(), fit.dataset.score_scale)

    def predict_state_scores(self, rows: Codes, brackets: list[EdgeBracket]) -> Floats:
        """Return the scores for every combination of the steps' states: shape (rows, 2^brackets)."""
        steps = [bracket.step for bracket in brackets]
        is_moved = self._is_read[[step.input_index for step in steps]].any(axis=0)
        term_indices = np.flatnonzero(is_moved)
        term_has_step = np.array([[step in self._fit.terms[index] for step in steps] for index in term_indices])
        is_term_active = term_has_step @ (1 - _enumerate_states(len(steps)).T) == 0
        moved_scores = self._compute_contributions(rows, term_indices, steps).T @ is_term_active
        return np.asarray(moved_scores + (~is_moved @ self._base_contributions)[:, None])

    def list_constant_jumps(self, brackets: list[EdgeBracket]) -> Floats:
        """Return each step's jump, or NaN if that depends on the row."""
        return np.array([self._constant_jumps.get(bracket.step, np.nan) for bracket in brackets])

    def find_confounded_jumps(self, jumps: Floats, brackets: list[EdgeBracket]) -> Mask:
        """Return which of `jumps`, beside those of `brackets`, give two states the same score on every row."""
        sums = _enumerate_states(len(brackets)) @ np.nan_to_num(self.list_constant_jumps(brackets))
        differences = np.unique(sums[:, None] - sums)
        return np.asarray((np.abs(jumps[:, None] - differences) <= self._min_gap).any(axis=1))

    def _compute_contributions(self, rows: Codes, term_indices: Ints, active_steps: list[Bin]) -> Floats:
        """Return shape (terms, rows), with each of `active_steps` taken as 1."""
        factor_values: dict[SearchFactor, Floats] = dict.fromkeys(active_steps, np.ones(len(rows)))
        contributions = np.tile(self._fit.weights[term_indices, None], len(rows))
        for contribution, term_index in zip(contributions, term_indices.tolist(), strict=True):
            for factor in self._fit.terms[term_index]:
                if factor not in factor_values:
                    factor_values[factor] = factor.evaluate_rows(rows)
                contribution *= factor_values[factor]
        return contributions


def _narrow_brackets(probe: _Probe, answer: ScoreDataset) -> None:
    """Move one endpoint of each bracket whose state `answer` determines. `answer` has one row, or none."""
    scores = probe.predicted_scores
    errors = np.abs(answer.compute_violations(scores)) if len(answer) else np.zeros(len(scores))
    min_gap = float(np.diff(np.sort(scores)).min())
    possible_states = _enumerate_states(len(probe.brackets))
    if errors.min() <= min_gap * (_COARSE_MATCH_TOLERANCE if answer.is_coarse else _PRECISE_MATCH_TOLERANCE):
        possible_states = possible_states[errors <= errors.min() + _EXCLUSION_MARGIN * min_gap]
    for bracket, states in zip(probe.brackets, possible_states.T, strict=True):
        bracket.ambiguous_count = bracket.ambiguous_count + 1 if states.min() < states.max() else 0
        if states.all():
            bracket.high = float(probe.row[bracket.step.input_index])
        elif not states.any():
            bracket.low = float(probe.row[bracket.step.input_index])


def _enumerate_states(step_count: int) -> Floats:
    return np.array(list(itertools.product((0.0, 1.0), repeat=step_count)))


def _compute_jumps(fit: TermFit, step: Bin) -> Floats:
    """Return the change in each row's score when `step` goes from 0 to 1."""
    term_indices = [index for index, term in enumerate(fit.terms) if step in term]
    cofactors = [tuple(factor for factor in fit.terms[index] if factor != step) for index in term_indices]
    return np.asarray(fit.dataset.build_columns(cofactors) @ fit.weights[term_indices])


def _move_steps_into_brackets(fit: TermFit, brackets: list[EdgeBracket]) -> list[SearchTerm]:
    schema = fit.dataset.schema
    replacements = {
        bracket.step: choose_step_between(schema, bracket.step.input_index, bracket.low, bracket.high)
        for bracket in brackets
    }
    return substitute_steps(fit.terms, replacements)
